//! Plans FROM and JOIN, and moves each condition as near to its source as it can go.

use super::bind::Scope;
use super::schema::HOURLY_AS_QUERY;
use super::{Column, Joining, Operator, Planner, Relation, Rows, Source};
use crate::error::Checked;
use crate::expr::{Comparison, Expr, Op, parts, split};
use crate::syntax::{Join, Origin};
use crate::{Mistake, NESTING_MAX, Name, Select, Shape, Statement, parse};

impl Planner<'_> {
    pub(super) fn source(&mut self, at: usize, relation: Relation, mut columns: Vec<Column>) -> Checked<Rows> {
        let (step, index, shape) = (self.step(at, Operator::Source, &[])?, self.plan.sources.len(), relation.shape());
        let mut source = Source::new(relation, step);
        source.sensor_column = columns.iter().position(|column| column.name == "sensor");
        source.time_column = match source.relation {
            Relation::Readings | Relation::Hourly => Some(1),
            _ => columns.iter().position(|column| column.starts_window),
        };
        self.plan.sources.push(source);
        columns.iter_mut().enumerate().for_each(|(place, column)| column.origin = Some((index, place)));
        Ok(Rows { last_step: step, first_source: index, shape, columns, windowed: false })
    }

    fn nested(&mut self, at: usize, select: &Select) -> Checked<Rows> {
        if self.nesting == NESTING_MAX {
            return Err(Mistake::new(
                at,
                format!("a view reads itself, or queries are nested over {NESTING_MAX} deep"),
            ));
        } else if !select.order_by.is_empty() || select.limit.is_some() || select.skip > 0 {
            return Err(Mistake::new(at, "ORDER BY, LIMIT and OFFSET belong in the outermost query"));
        }
        self.nesting += 1;
        let rows = self.select(select);
        self.nesting -= 1;
        rows
    }

    fn view(&mut self, name: &Name) -> Checked<Rows> {
        let catalog = self.catalog;
        let Some(view) = catalog.get(&name.text) else {
            let known = Relation::BUILT_IN.map(|(name, _)| name).into_iter().chain(catalog.keys().map(String::as_str));
            return Err(Mistake::unknown(name.at, "stream or table", &name.text, known));
        };
        self.plan.views.insert(name.text.clone());
        let (steps, sources, now_at) = (self.plan.steps.len(), self.plan.sources.len(), self.plan.now_at);
        // Places in the view's own text mean nothing in this statement.
        let within_view = |Mistake { message, .. }| {
            let is_placed = message.starts_with("in `");
            Mistake::new(name.at, if is_placed { message } else { format!("in `{}`: {message}", name.text) })
        };
        let rows = self.nested(name.at, &view.select).map_err(within_view)?;
        self.plan.now_at = now_at.or(self.plan.now_at.map(|_| name.at));
        let from_stream = self.plan.sources[sources..].iter().any(|source| source.relation == Relation::Readings);
        if rows.shape == Shape::Stream || !from_stream || self.replays_tables {
            return Ok(rows);
        }
        self.plan.steps.truncate(steps);
        self.plan.sources.truncate(sources);
        self.source(name.at, Relation::View(name.text.clone()), rows.columns)
    }

    pub(super) fn origin(&mut self, origin: &Origin) -> Checked<Rows> {
        let Origin { name, subquery, as_of, alias } = origin;
        let built_in = Relation::built_in(&name.text);
        let mut rows = match (subquery, built_in.clone()) {
            (Some(select), _) => self.nested(name.at, select)?,
            (None, Some(Relation::Hourly)) if self.replays_tables && as_of.is_none() => match parse(HOURLY_AS_QUERY)? {
                Statement::Select(select) => self.nested(name.at, &select)?,
                _ => unreachable!("it is a SELECT"),
            },
            (None, Some(relation)) => self.source(name.at, relation.clone(), relation.columns())?,
            (None, None) => self.view(name)?,
        };
        if let Some(terms) = as_of {
            if built_in.is_none() || rows.shape == Shape::Stream {
                let message = "FOR SYSTEM_TIME works on latest, hourly, sensors and alerts: elsewhere, use WHERE";
                return Err(Mistake::new(name.at, message));
            }
            let moment = self.bind(terms, Scope::of(&[]))?.without_aggregates("FOR SYSTEM_TIME")?;
            let time = self.time(moment.at(), &moment.expr.evaluate(&[], &mut Vec::new()))?;
            self.plan.sources[rows.first_source].as_of = Some(time);
        }
        rows.columns.iter_mut().for_each(|column| column.table = alias.as_ref().unwrap_or(&name.text).clone());
        Ok(rows)
    }

    /// Hands a condition to the source whose columns alone it tests, if there is one.
    fn push_down(&mut self, condition: &Expr, columns: &[Column]) -> bool {
        let origin = |index: usize| columns[index].origin;
        let Some((source, _)) = condition.columns().next().and_then(origin) else { return false };
        let alone = condition.columns().all(|index| origin(index).is_some_and(|(of, _)| of == source));
        if alone {
            let condition = condition.renumbered(|index| origin(index).map_or(0, |(_, place)| place));
            self.plan.sources[source].conditions.push(condition);
        }
        alone
    }

    pub(super) fn filter(&mut self, at: usize, rows: &mut Rows, condition: &Expr) -> Checked<()> {
        let mut conditions = Vec::from_iter(parts(&condition.0, &Op::And).into_iter().map(|part| Expr(part.to_vec())));
        conditions.retain(|condition| !self.push_down(condition, &rows.columns));
        if !conditions.is_empty() {
            rows.last_step = self.step(at, Operator::Filter(conditions), &[rows.last_step])?;
        }
        Ok(())
    }

    pub(super) fn join(&mut self, left: Rows, join: &Join) -> Checked<Rows> {
        let Join { at, left_outer, within, .. } = *join;
        let (first_right_step, right) = (self.plan.steps.len(), self.origin(&join.origin)?);
        let refusal = match (left.shape, right.shape, within) {
            (Shape::Stream, Shape::Stream, None) => Some(
                "a join of two streams needs WITHIN, as in JOIN other WITHIN 30 SECONDS ON …: without it, every row \
                 would have to be kept for ever",
            ),
            (Shape::Table, Shape::Stream, _) => Some("name the stream first, and JOIN the table to it"),
            (_, Shape::Table, Some(_)) => Some("WITHIN is for a join of two streams"),
            _ if left.columns.iter().any(|column| right.columns.iter().any(|other| other.table == column.table)) => {
                Some("both sides of this join have one name: give one an alias")
            }
            _ => None,
        };
        refusal.map_or(Ok(()), |message| Err(Mistake::new(at, message)))?;
        let looked_up = (left.shape, right.shape) == (Shape::Stream, Shape::Table);
        self.plan.steps[first_right_step..].iter_mut().for_each(|step| step.looked_up |= looked_up);

        let (width, right_width) = (left.columns.len(), right.columns.len());
        let mut columns = [left.columns, right.columns].concat();
        let on = self.bind(&join.on, Scope::of(&columns))?.without_aggregates("ON")?.condition()?;
        // `Some(true)` for what uses the right side only, `Some(false)` for the left.
        let side = |expr: &Expr| {
            let right = expr.columns().next()? >= width;
            expr.columns().all(|index| (index >= width) == right).then_some(right)
        };
        let (mut keys, mut conditions) = ([Vec::new(), Vec::new()], Vec::new());
        for part in parts(&on.expr.0, &Op::And) {
            let (condition, (op, operands)) = (Expr(part.to_vec()), split(part));
            let mut operands = Vec::from_iter(operands.into_iter().map(|operand| Expr(operand.to_vec())));
            operands.sort_by_key(side);
            if *op == Op::Compare(Comparison::Equal) && operands.iter().map(side).eq([Some(false), Some(true)]) {
                keys[1].push(operands[1].renumbered(|index| index - width));
                keys[0].push(operands.swap_remove(0));
            } else if (left_outer && side(&condition) != Some(true)) || !self.push_down(&condition, &columns) {
                conditions.push(condition);
            }
        }
        for (index, column) in columns.iter_mut().enumerate() {
            column.origin.take_if(|_| left_outer && index >= width);
            column.starts_window = false;
        }
        let joining =
            Joining { keys, conditions, left_outer, right_width, of_tables: left.shape == Shape::Table, within };
        let last_step = self.step(at, Operator::Join(joining), &[left.last_step, right.last_step])?;
        Ok(Rows { last_step, columns, windowed: false, first_source: left.first_source, shape: left.shape })
    }
}
