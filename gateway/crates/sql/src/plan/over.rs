//! Plans the calls with OVER, which come after GROUP BY and HAVING.
//!
//! The step holds only what is still needed of each row. It gives a row of the calls' results and then those inputs,
//! and what the query selects and sorts by is rewritten to read that row.

use super::bind::BoundExpr;
use super::planner::{AGGREGATE_COST, Planner, Subplan};
use super::schema::Column;
use super::steps::{Operator, OverCall, OverPlan};
use crate::error::StatementError;
use crate::expr::{AggregateCall, Expr, Op, WindowFunction, last_operand, split};
use crate::syntax::Shape;
use crate::value::Type;

/// Where `item` is in the list, which gains it if need be.
fn position_in(list: &mut Vec<Expr>, item: Expr) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Planner<'_> {
    /// Adds the step, if any of `outputs` needs it.
    pub(super) fn over(
        &mut self,
        at: usize,
        rows: &mut Subplan,
        outputs: Vec<&mut BoundExpr>,
    ) -> Result<(), StatementError> {
        let mut written = Vec::new();
        for ops in outputs.iter().map(|output| &output.expr.0) {
            for end in (0..ops.len()).filter(|&end| matches!(ops[end], Op::Over(_))) {
                self.spend(at, AGGREGATE_COST)?;
                position_in(&mut written, Expr(last_operand(&ops[..=end]).to_vec()));
            }
        }
        if written.is_empty() {
            return Ok(());
        }

        let mut inputs = Vec::new();
        let calls = Vec::from_iter(written.iter().map(|call| over_call(call, &mut inputs)));
        for output in outputs {
            output.expr = rewrite(&output.expr, &written, &mut inputs);
        }
        self.spend(at, AGGREGATE_COST * inputs.len())?;

        // A condition on what every call is partitioned by drops whole partitions, so it may still reach the source.
        let is_shared_key = |index: usize| calls.iter().all(|call| call.partition.contains(&index));
        let mut columns = vec![Column::new("", Type::Null); calls.len()];
        for (index, input) in inputs.iter().enumerate() {
            let copied = input.as_column().filter(|_| is_shared_key(index));
            columns.push(copied.map_or_else(|| Column::new("", Type::Null), |column| rows.columns[column].clone()));
        }
        let by_sensor = columns.iter().any(|column| self.is_sensor_of_stream(column));
        let plan = OverPlan { inputs, calls, of_table: rows.shape == Shape::Table, by_sensor };
        rows.last_step = self.step(at, Operator::Over(plan), &[rows.last_step])?;
        rows.columns = columns;
        Ok(())
    }
}

fn over_call(written: &Expr, inputs: &mut Vec<Expr>) -> OverCall {
    let (Op::Over(call), operands) = split(&written.0) else { unreachable!("it ends with the call") };
    let (arguments, keys) = operands.split_at(call.arguments);
    let arguments = match call.function {
        WindowFunction::Aggregate(aggregator) => {
            let AggregateCall { argument, second, .. } = AggregateCall::new(aggregator, arguments);
            Vec::from_iter([argument].into_iter().chain(second))
        }
        _ => arguments.iter().map(|ops| Expr(ops.to_vec())).collect(),
    };
    let arguments = arguments.into_iter().map(|argument| position_in(inputs, argument)).collect();
    let mut keys = keys.iter().map(|ops| position_in(inputs, Expr(ops.to_vec())));
    let partition = keys.by_ref().take(call.over.partition_keys).collect();
    let order = keys.zip(call.over.order.iter().copied()).collect();
    OverCall { function: call.function, arguments, partition, order, frame: call.over.frame.clone() }
}

fn rewrite(expr: &Expr, calls: &[Expr], inputs: &mut Vec<Expr>) -> Expr {
    let mut rest = &expr.0[..];
    let mut reversed = Vec::new();
    while let Some(op) = rest.last() {
        let part = if let Op::Over(_) = op { last_operand(rest) } else { &rest[rest.len() - 1..] };
        reversed.push(match op {
            Op::Over(_) => Op::Column(calls.iter().position(|call| call.0 == part).expect("each call is listed")),
            Op::Column(index) => Op::Column(calls.len() + position_in(inputs, Expr::column(*index))),
            _ => op.clone(),
        });
        rest = &rest[..rest.len() - part.len()];
    }
    Expr(reversed.into_iter().rev().collect())
}
