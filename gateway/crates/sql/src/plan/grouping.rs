//! Plans GROUP BY: what is worked out for each row, and what for each group.
//!
//! The aggregate step gives a row of the keys, the window's bounds and the aggregates. What the query selects, sorts by
//! and tests in HAVING was bound to the input's columns, and is rewritten here to read that row.

use super::bind::BoundExpr;
use super::planner::{AGGREGATE_COST, Planner, Subplan};
use super::schema::{Column, SENSOR, SourceColumn};
use super::steps::{AggregatePlan, Operator};
use crate::error::StatementError;
use crate::expr::{AggregateCall, AggregateFunction, Expr, Op, last_operand, split};
use crate::syntax::{Emit, Select, Shape};
use crate::value::Type;

/// The row that an aggregate step gives, as far as it is known.
struct GroupRow<'a> {
    input: &'a Subplan,
    /// The input's columns, then the window's.
    scope: &'a [Column],
    /// The keys, then the window's bounds.
    leading: Vec<Expr>,
    aggregates: Vec<AggregateCall>,
}

fn uses_window(expr: &Expr, input: &Subplan) -> bool {
    expr.columns().any(|index| index >= input.columns.len())
}

/// What stands for the time of a table's row. Of a join's two, it is the left one.
fn time_of_table(table: &Subplan) -> Option<Expr> {
    let is_time =
        |column: &Column| column.kind == Type::Time && matches!(column.name.as_str(), "time" | "hour" | "windowstart");
    table.columns.iter().position(is_time).map(Expr::column)
}

impl Planner<'_> {
    /// Adds the step, and rewrites `outputs` to read its rows. `scope` is the input's columns, then the window's.
    pub(super) fn group<'b>(
        &mut self,
        select: &Select,
        input: &Subplan,
        scope: &[Column],
        mut keys: Vec<BoundExpr>,
        outputs: impl Iterator<Item = &'b mut BoundExpr>,
    ) -> Result<Subplan, StatementError> {
        // Rows are grouped by their window anyway.
        keys.retain(|key| !uses_window(&key.expr, input));
        let window_columns = input.columns.len()..scope.len();
        let mut columns = Vec::from_iter(keys.iter().map(|key| Column::new("", key.kind)));
        columns.extend_from_slice(&scope[window_columns.clone()]);

        let keys = Vec::from_iter(keys.into_iter().map(|key| key.expr));
        let mut leading = keys.clone();
        leading.extend(window_columns.map(Expr::column));
        let mut row = GroupRow { input, scope, leading, aggregates: Vec::new() };
        for output in outputs {
            output.expr = self.rewrite(output, &mut row)?;
        }
        // The outputs have their types already, so the aggregates' columns need none.
        columns.resize(row.leading.len() + row.aggregates.len(), Column::new("", Type::Null));

        let plan = AggregatePlan {
            by_sensor: keys.iter().any(|key| self.is_sensor_of_stamp(key, input)),
            keys,
            window: select.window.map(|(_, window)| window),
            aggregates: row.aggregates,
            of_table: input.shape == Shape::Table,
            only_closed: select.emit == Some(Emit::Final),
        };
        let windowed = plan.window.is_some();
        let last_step = self.step(select.at, Operator::Aggregate(plan), &[input.last_step])?;
        Ok(Subplan { last_step, columns, shape: Shape::Table, windowed, first_source: input.first_source })
    }

    /// A joined row counts as one of its leftmost sensor.
    fn is_sensor_of_stamp(&self, key: &Expr, input: &Subplan) -> bool {
        let leftmost = Some(SourceColumn { source: input.first_source, column: SENSOR });
        let column = key.as_column().map(|index| &input.columns[index]);
        column.is_some_and(|column| column.origin == leftmost && self.is_sensor_of_stream(column))
    }

    /// The same expression over the group's row, with a column in place of each key and each aggregate.
    fn rewrite(&mut self, output: &BoundExpr, row: &mut GroupRow<'_>) -> Result<Expr, StatementError> {
        let mut rest = &output.expr.0[..];
        let mut reversed = Vec::new();
        // From the end, so that the largest part that is a key or an aggregate is met first.
        while let Some(op) = rest.last() {
            let part = last_operand(rest);
            let at = output.positions[rest.len() - 1];
            let column = match op {
                Op::Aggregate(aggregator) => {
                    let (_, operands) = split(part);
                    Some(self.aggregate_column(at, AggregateCall::new(*aggregator, &operands), row)?)
                }
                _ => row.leading.iter().position(|key| key.0 == part),
            };
            match (column, op) {
                (Some(column), _) => {
                    reversed.push(Op::Column(column));
                    rest = &rest[..rest.len() - part.len()];
                }
                (None, Op::Column(index)) => {
                    let name = &row.scope[*index].name;
                    return Err(StatementError::new(
                        at,
                        format!("`{name}` must be in GROUP BY or inside an aggregate"),
                    ));
                }
                (None, _) => {
                    reversed.push(op.clone());
                    rest = &rest[..rest.len() - 1];
                }
            }
        }
        Ok(Expr(reversed.into_iter().rev().collect()))
    }

    /// The column of an aggregate in the group's row. One that is written twice is computed once.
    fn aggregate_column(
        &mut self,
        at: usize,
        mut aggregate: AggregateCall,
        row: &mut GroupRow<'_>,
    ) -> Result<usize, StatementError> {
        let function = aggregate.aggregator.function;
        if aggregate.second.iter().chain([&aggregate.argument]).any(|argument| uses_window(argument, row.input)) {
            return Err(StatementError::new(at, "a window's bounds cannot stand inside an aggregate"));
        }
        if row.input.shape == Shape::Table && function.needs_stream() {
            return Err(StatementError::new(at, "this aggregate needs a stream: a table's rows have no order"));
        }
        if row.input.shape == Shape::Table && matches!(function, AggregateFunction::First | AggregateFunction::Last) {
            let message = "first and last need a column `time`, `hour` or `windowstart`: or use arg_min and arg_max";
            aggregate.second = Some(time_of_table(row.input).ok_or_else(|| StatementError::new(at, message))?);
        }
        if let Some(index) = row.aggregates.iter().position(|known| *known == aggregate) {
            return Ok(row.leading.len() + index);
        }
        self.spend(at, AGGREGATE_COST)?;
        row.aggregates.push(aggregate);
        Ok(row.leading.len() + row.aggregates.len() - 1)
    }

    /// DISTINCT is a grouping by every column.
    pub(super) fn distinct(&mut self, at: usize, rows: &mut Subplan) -> Result<(), StatementError> {
        let plan = AggregatePlan {
            keys: (0..rows.columns.len()).map(Expr::column).collect(),
            window: None,
            aggregates: Vec::new(),
            of_table: rows.shape == Shape::Table,
            only_closed: false,
            by_sensor: false,
        };
        rows.last_step = self.step(at, Operator::Aggregate(plan), &[rows.last_step])?;
        rows.shape = Shape::Table;
        rows.windowed = false;
        for column in &mut rows.columns {
            column.origin = None;
            column.starts_window = false;
        }
        Ok(())
    }
}
