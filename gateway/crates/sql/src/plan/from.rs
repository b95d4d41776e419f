//! Plans what stands after FROM, and moves each condition as near to its source as it can go.

use super::bind::Scope;
use super::planner::{MaterializedTables, Planner, Subplan};
use super::schema::{Column, HOURLY_AS_QUERY, Relation, SENSOR, SourceColumn, TIME};
use super::source::Source;
use super::steps::Operator;
use crate::error::StatementError;
use crate::expr::{Expr, Op, parts};
use crate::limits::NESTING_MAX;
use crate::parse::parse;
use crate::syntax::{Name, Select, Shape, Statement, TableRef};

impl Planner<'_> {
    pub(super) fn table_ref(&mut self, table: &TableRef) -> Result<Subplan, StatementError> {
        let TableRef { name, subqueries, arguments, as_of, alias } = table;
        let named = self.named.iter().rposition(|(known, _)| subqueries.is_empty() && known.text == name.text);
        let built_in = Relation::built_in(&name.text).filter(|_| named.is_none());
        let built_in = built_in.filter(|it| !(it.yields_to_views() && self.catalog.contains_key(&name.text)));
        if matches!(built_in, Some(Relation::AlertLog(_))) {
            self.pull_only("the history of alerts belongs in a pull query: to follow alerts, read `alerts`");
        }
        let replays = self.materialized == MaterializedTables::Replayed;
        let mut rows = match (named, built_in.clone()) {
            _ if !subqueries.is_empty() => self.subqueries(name.at, subqueries)?,
            _ if !arguments.is_empty() => self.table_function(name, arguments)?,
            (Some(index), _) => self.named_query(name.at, index)?,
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
            let awaits_subquery = value.is_null() && self.unanswered.is_some();
            let time = if awaits_subquery { self.clock.now } else { self.time(moment.at(), &value)? };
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
        let holds_readings = relation.holds_readings();
        let mut source = Source::new(relation, step);
        // The rows of other queries have what those selected.
        if !matches!(source.relation, Relation::View(_) | Relation::Derived) {
            columns.retain(|column| column.edition <= self.edition);
        }
        source.width = columns.len();
        source.sensor_column = columns.iter().position(|column| column.name == "sensor");
        source.time_column = match source.relation {
            Relation::Readings | Relation::Hourly => Some(TIME),
            _ => columns.iter().position(|column| column.starts_window),
        };

        let source_index = self.plan.sources.len();
        self.plan.sources.push(source);
        for (index, column) in columns.iter_mut().enumerate() {
            column.origin = Some(SourceColumn { source: source_index, column: index });
            column.varies = holds_readings && index != SENSOR;
        }
        Ok(Subplan { last_step: step, first_source: source_index, shape, columns, windowed: false })
    }

    fn subqueries(&mut self, at: usize, subqueries: &[Select]) -> Result<Subplan, StatementError> {
        if let [only] = subqueries {
            return self.nested(at, only);
        }
        self.pull_only("UNION ALL belongs in a pull query: to follow several sensors, name them all in WHERE");
        let branches = subqueries.iter().map(|select| self.whole_query(select.at, select));
        let branches = branches.collect::<Result<_, _>>()?;
        self.derived(at, branches)
    }

    /// What WITH has named. It sees only the names before its own.
    fn named_query(&mut self, at: usize, index: usize) -> Result<Subplan, StatementError> {
        let hidden = self.named.split_off(index);
        let rows = self.nested(at, &hidden[0].1)?;
        self.named.extend(hidden);
        self.named_tables_read += usize::from(rows.shape == Shape::Table);
        Ok(rows)
    }

    /// A subquery, or a view's query. It is written out in place if its rows can pass one by one.
    fn nested(&mut self, at: usize, select: &Select) -> Result<Subplan, StatementError> {
        if !select.needs_all_rows() {
            return self.deeper(at, select);
        }
        self.pull_only("a subquery with ORDER BY, LIMIT, OFFSET or OVER belongs in a pull query");
        let plan = self.whole_query(at, select)?;
        self.derived(at, vec![plan])
    }

    pub(super) fn deeper(&mut self, at: usize, select: &Select) -> Result<Subplan, StatementError> {
        if self.nesting == NESTING_MAX {
            let message = format!("a view reads itself, or queries are nested over {NESTING_MAX} deep");
            return Err(StatementError::new(at, message));
        }
        self.nesting += 1;
        let outer_edition = self.edition;
        self.edition = select.edition.unwrap_or(outer_edition);
        let rows = self.select(select);
        self.edition = outer_edition;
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
        let outer_names = std::mem::take(&mut self.named);
        let named_tables_read = self.named_tables_read;
        let rows = self.nested(name.at, &view.select).map_err(|mistake| within_view(name, mistake))?;
        self.named = outer_names;
        self.named_tables_read = named_tables_read;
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
            remaining.extend(self.plan.push_down(Expr(part.to_vec()), &rows.columns));
        }
        if !remaining.is_empty() {
            rows.last_step = self.step(at, Operator::Filter(remaining), &[rows.last_step])?;
        }
        Ok(())
    }
}

/// Of views that read one another, the message names only the innermost.
fn within_view(view: &Name, mistake: StatementError) -> StatementError {
    if mistake.message.starts_with("in `") {
        StatementError::new(view.at, mistake.message)
    } else {
        StatementError::new(view.at, format!("in `{}`: {}", view.text, mistake.message))
    }
}
