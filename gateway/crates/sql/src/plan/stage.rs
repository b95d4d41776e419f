//! Plans the parts of a pull query that run to their end before the rest can start. Each is a plan of its own.
//!
//! - A **derived table** is a source whose rows such plans give: a subquery with ORDER BY, LIMIT or OVER, the branches
//!   of UNION ALL, or the right side of ASOF JOIN.
//! - A **subquery in an expression** becomes a constant, so that it narrows what is read as a literal would. Planning
//!   notes the first whose answer it lacks, and is repeated once that one has run.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bind::{Binding, Scope};
use super::planner::{MaterializedTables, Planner, Subplan};
use super::schema::{Column, Relation};
use super::steps::Plan;
use crate::error::StatementError;
use crate::expr::{Op, ValueSet};
use crate::syntax::{Select, Shape, Subquery};
use crate::value::Value;

/// What the subqueries that have run gave. One is known by its address, however often WITH repeats it.
pub(crate) type Answers = Vec<(Arc<Select>, Arc<BTreeSet<Value>>)>;

const SUBQUERY_IS_PULL_ONLY: &str = "a subquery in an expression belongs in a pull query: JOIN it instead";

impl Planner<'_> {
    /// What `build` plans, as a plan apart from the one at hand.
    pub(super) fn stage(
        &mut self,
        build: &dyn Fn(&mut Self) -> Result<Subplan, StatementError>,
    ) -> Result<Plan, StatementError> {
        let outer = std::mem::take(&mut self.plan);
        let outer_tables = std::mem::replace(&mut self.materialized, MaterializedTables::Read);
        let mut output = build(self)?;
        if self.plan.joins_materialized() {
            self.plan = Plan::default();
            self.materialized = MaterializedTables::Replayed;
            output = build(self)?;
        }
        self.materialized = outer_tables;
        let mut inner = std::mem::replace(&mut self.plan, outer);
        inner.give(output);

        self.plan.views.extend(inner.views.iter().cloned());
        self.plan.now_at = self.plan.now_at.or(inner.now_at);
        self.plan.uses_plant_zone |= inner.uses_plant_zone;
        Ok(inner)
    }

    /// With its ORDER BY, LIMIT and OFFSET.
    pub(super) fn whole_query(&mut self, at: usize, select: &Select) -> Result<Plan, StatementError> {
        let mut plan = self.stage(&|planner| planner.deeper(at, select))?;
        plan.take_order_of(select);
        Ok(plan)
    }

    /// A source with the rows of each plan in turn. The first names the columns.
    pub(super) fn derived(&mut self, at: usize, branches: Vec<Plan>) -> Result<Subplan, StatementError> {
        let mut columns = branches[0].columns.clone();
        for branch in &branches[1..] {
            if branch.columns.len() != columns.len() {
                let counts = format!("{} and {}", columns.len(), branch.columns.len());
                return Err(StatementError::new(at, format!("UNION ALL joins queries of {counts} columns")));
            }
            for (column, other) in columns.iter_mut().zip(&branch.columns) {
                let Some(kind) = column.kind.common(other.kind) else {
                    let kinds = format!("a {} and a {}", column.kind.name(), other.kind.name());
                    let message = format!("in UNION ALL, `{}` is {kinds}: CAST one of them", column.name);
                    return Err(StatementError::new(at, message));
                };
                *column = Column::new(&column.name, kind);
            }
        }
        let kinds = columns.iter().map(|column| column.kind).collect();
        let rows = self.source(at, Relation::Derived, columns)?;
        self.plan.sources[rows.first_source].set_branches(branches, kinds);
        debug_assert_eq!(rows.shape, Shape::Table);
        Ok(rows)
    }

    /// Appends the subquery's value, or the test of whether the last operand is among its values.
    pub(super) fn subquery(
        &mut self,
        binding: &mut Binding,
        at: usize,
        subquery: &Subquery,
        scope: Scope<'_>,
    ) -> Result<(), StatementError> {
        self.pull_only(SUBQUERY_IS_PULL_ONLY);
        self.outer_columns.push(scope.columns.to_vec());
        let plan = self.whole_query(at, &subquery.select)?;
        self.outer_columns.pop();
        let [Column { kind, .. }] = plan.columns[..] else {
            let message = format!("this subquery must give one column, and gives {}", plan.columns.len());
            return Err(StatementError::new(at, message));
        };

        let known = self.answers.iter().find(|(select, _)| Arc::ptr_eq(select, &subquery.select));
        let values = known.map(|(_, values)| values.clone());
        if values.is_none() && self.unanswered.is_none() {
            self.unanswered = Some((at, subquery.clone(), plan));
        }
        // Until it has run, it gives no rows. The rest is planned all the same, so that a mistake costs no reading.
        let values = values.unwrap_or_default();
        if subquery.is_list {
            return self.apply(binding, at, Op::InSet(ValueSet { kind, values }));
        }
        binding.push_constant(at, values.first().cloned().into(), kind);
        Ok(())
    }

    /// In place of "there is no column", if it is one of a query around this subquery.
    pub(super) fn correlation(&self, at: usize, table: Option<&str>, name: &str) -> Option<StatementError> {
        let is_meant = |column: &Column| column.name == name && table.is_none_or(|table| column.table == table);
        let what = format!("A subquery that reads `{name}` of the query around it");
        let advice = "use OVER (PARTITION BY …), ASOF JOIN, or a JOIN with a grouped WITH query";
        self.outer_columns.iter().flatten().any(is_meant).then(|| StatementError::unsupported(at, &what, advice))
    }
}
