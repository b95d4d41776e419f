//! Plans what stands after FROM, and moves each condition as near to its source as it can go.

use super::bind::Scope;
use super::planner::{MaterializedTables, Planner, Subplan};
use super::schema::{Column, HOURLY_AS_QUERY, Relation, SourceColumn, TIME};
use super::source::Source;
use super::steps::Operator;
use crate::error::StatementError;
use crate::expr::{Expr, Op, parts};
use crate::limits::NESTING_MAX;
use crate::parse::parse;
use crate::syntax::{Name, Select, Shape, Statement, TableRef};

impl Planner<'_> {
    pub(super) fn table_ref(&mut self, table: &TableRef) -> Result<Subplan, StatementError> {
        let TableRef { name, subquery, as_of, alias } = table;
        let built_in = Relation::built_in(&name.text);
        let replays = self.materialized == MaterializedTables::Replayed;
        let mut rows = match (subquery, built_in.clone()) {
            (Some(select), _) => self.nested(name.at, select)?,
            (None, Some(Relation::Hourly)) if replays && as_of.is_none() => {
                let Statement::Select(select) = parse(HOURLY_AS_QUERY)? else { unreachable!("it is a SELECT") };
                self.nested(name.at, &select)?
            }
            (None, Some(relation)) => self.source(name.at, relation.clone(), relation.columns())?,
            (None, None) => self.view(name)?,
        };

        if let Some(terms) = as_of {
            if built_in.is_none() || rows.shape == Shape::Stream {
                let message = "FOR SYSTEM_TIME works on latest, hourly, sensors and alerts: elsewhere, use WHERE";
                return Err(StatementError::new(name.at, message));
            }
            // With no columns in scope, it is a constant.
            let moment = self.bind(terms, Scope::of(&[]))?.without_aggregates("FOR SYSTEM_TIME")?;
            let value = moment.expr.evaluate(&[], &mut Vec::new());
            let time = self.time(moment.at(), &value)?;
            self.plan.sources[rows.first_source].as_of = Some(time);
        }

        let qualifier = alias.as_ref().unwrap_or(&name.text);
        for column in &mut rows.columns {
            column.table.clone_from(qualifier);
        }
        Ok(rows)
    }

    pub(super) fn source(
        &mut self,
        at: usize,
        relation: Relation,
        mut columns: Vec<Column>,
    ) -> Result<Subplan, StatementError> {
        let step = self.step(at, Operator::Source, &[])?;
        let shape = relation.shape();
        let mut source = Source::new(relation, step);
        source.sensor_column = columns.iter().position(|column| column.name == "sensor");
        source.time_column = match source.relation {
            Relation::Readings | Relation::Hourly => Some(TIME),
            _ => columns.iter().position(|column| column.starts_window),
        };

        let source_index = self.plan.sources.len();
        self.plan.sources.push(source);
        for (index, column) in columns.iter_mut().enumerate() {
            column.origin = Some(SourceColumn { source: source_index, column: index });
        }
        Ok(Subplan { last_step: step, first_source: source_index, shape, columns, windowed: false })
    }

    /// A subquery, or a view's query.
    fn nested(&mut self, at: usize, select: &Select) -> Result<Subplan, StatementError> {
        if self.nesting == NESTING_MAX {
            let message = format!("a view reads itself, or queries are nested over {NESTING_MAX} deep");
            return Err(StatementError::new(at, message));
        }
        if !select.order_by.is_empty() || select.limit.is_some() || select.skip > 0 {
            return Err(StatementError::new(at, "ORDER BY, LIMIT and OFFSET belong in the outermost query"));
        }
        self.nesting += 1;
        let rows = self.select(select);
        self.nesting -= 1;
        rows
    }

    fn view(&mut self, name: &Name) -> Result<Subplan, StatementError> {
        let catalog = self.catalog;
        let Some(view) = catalog.get(&name.text) else {
            let built_in = Relation::BUILT_IN.map(|(name, _)| name);
            let known = built_in.into_iter().chain(catalog.keys().map(String::as_str));
            return Err(StatementError::unknown(name.at, "stream or table", &name.text, known));
        };
        self.plan.views.insert(name.text.clone());

        let steps_before = self.plan.steps.len();
        let sources_before = self.plan.sources.len();
        let asked_for_now = self.plan.now_at.is_some();
        // Positions in the view's own text mean nothing in this statement, so its name stands for them.
        let rows = self.nested(name.at, &view.select).map_err(|mistake| within_view(name, mistake))?;
        if !asked_for_now && self.plan.now_at.is_some() {
            self.plan.now_at = Some(name.at);
        }

        let own_sources = &self.plan.sources[sources_before..];
        let reads_stream = own_sources.iter().any(|source| source.relation == Relation::Readings);
        let is_materialized = rows.shape == Shape::Table && reads_stream;
        if !is_materialized || self.materialized == MaterializedTables::Replayed {
            return Ok(rows);
        }
        // Its query was planned only to learn its columns.
        self.plan.steps.truncate(steps_before);
        self.plan.sources.truncate(sources_before);
        self.source(name.at, Relation::View(name.text.clone()), rows.columns)
    }

    /// Adds a step for the parts of a condition that no source can test.
    pub(super) fn filter(&mut self, at: usize, rows: &mut Subplan, condition: &Expr) -> Result<(), StatementError> {
        let mut remaining = Vec::new();
        for part in parts(&condition.0, &Op::And) {
            remaining.extend(self.push_down(Expr(part.to_vec()), &rows.columns));
        }
        if !remaining.is_empty() {
            rows.last_step = self.step(at, Operator::Filter(remaining), &[rows.last_step])?;
        }
        Ok(())
    }

    /// Hands a condition to the source whose columns alone it tests. Gives it back if there is none.
    pub(super) fn push_down(&mut self, condition: Expr, columns: &[Column]) -> Option<Expr> {
        let Some(source) = only_source(&condition, columns) else { return Some(condition) };
        let in_source = |index: usize| columns[index].origin.expect("each column is of that source").column;
        self.plan.sources[source].conditions.push(condition.renumbered(in_source));
        None
    }
}

/// The source that all the columns of a condition are plain copies from.
fn only_source(condition: &Expr, columns: &[Column]) -> Option<usize> {
    let source_of = |index: usize| columns[index].origin.map(|origin| origin.source);
    let first = source_of(condition.columns().next()?)?;
    condition.columns().all(|index| source_of(index) == Some(first)).then_some(first)
}

/// Of views that read one another, the message names only the innermost.
fn within_view(view: &Name, mistake: StatementError) -> StatementError {
    if mistake.message.starts_with("in `") {
        StatementError::new(view.at, mistake.message)
    } else {
        StatementError::new(view.at, format!("in `{}`: {}", view.text, mistake.message))
    }
}
