//! Plans a JOIN. Its row is the left columns and then the right, and its shape is that of the left side.
//!
//! Each part of ON becomes a key that rows are matched by, a condition of a source, or else a test of each pair.

use super::bind::Scope;
use super::planner::{Planner, Subplan};
use super::steps::{JoinPlan, Operator, Side};
use crate::error::StatementError;
use crate::expr::{Comparison, Expr, Op, parts, split};
use crate::syntax::{Join, Shape};

impl Planner<'_> {
    pub(super) fn join(&mut self, left: Subplan, join: &Join) -> Result<Subplan, StatementError> {
        let first_right_step = self.plan.steps.len();
        let right = self.table_ref(&join.table)?;
        check_sides(&left, &right, join)?;
        if left.shape == Shape::Stream && right.shape == Shape::Table {
            for step in &mut self.plan.steps[first_right_step..] {
                step.looked_up = true;
            }
        }

        let left_width = left.columns.len();
        let mut plan = JoinPlan {
            left_keys: Vec::new(),
            right_keys: Vec::new(),
            conditions: Vec::new(),
            left_outer: join.left_outer,
            right_width: right.columns.len(),
            of_tables: left.shape == Shape::Table,
            within: join.within,
        };
        let mut columns = [left.columns, right.columns].concat();
        let on = self.bind(&join.on, Scope::of(&columns))?.without_aggregates("ON")?.condition()?;
        for part in parts(&on.expr.0, &Op::And) {
            let condition = Expr(part.to_vec());
            if let Some((left_key, right_key)) = as_keys(&condition, left_width) {
                plan.left_keys.push(left_key);
                plan.right_keys.push(right_key.renumbered(|index| index - left_width));
            } else if join.left_outer && only_side(&condition, left_width) != Some(Side::Right) {
                // A left row that fails it must still come out, so its source may not drop it.
                plan.conditions.push(condition);
            } else {
                plan.conditions.extend(self.push_down(condition, &columns));
            }
        }

        for (index, column) in columns.iter_mut().enumerate() {
            column.starts_window = false;
            // It is NULL for a row without a partner, which a later condition must see.
            if join.left_outer && index >= left_width {
                column.origin = None;
            }
        }
        let last_step = self.step(join.at, Operator::Join(plan), &[left.last_step, right.last_step])?;
        Ok(Subplan { last_step, columns, windowed: false, first_source: left.first_source, shape: left.shape })
    }
}

fn check_sides(left: &Subplan, right: &Subplan, join: &Join) -> Result<(), StatementError> {
    let is_on_right = |table: &str| right.columns.iter().any(|column| column.table == table);
    let message = match (left.shape, right.shape, join.within) {
        (Shape::Stream, Shape::Stream, None) => {
            "a join of two streams needs WITHIN, as in JOIN other WITHIN 30 SECONDS ON …: without it, every row \
             would have to be kept for ever"
        }
        (Shape::Table, Shape::Stream, _) => "name the stream first, and JOIN the table to it",
        (_, Shape::Table, Some(_)) => "WITHIN is for a join of two streams",
        _ if left.columns.iter().any(|column| is_on_right(&column.table)) => {
            "both sides of this join have one name: give one an alias"
        }
        _ => return Ok(()),
    };
    Err(StatementError::new(join.at, message))
}

/// The side that all of an expression's columns are on. `None` if it uses both, or neither.
fn only_side(expr: &Expr, left_width: usize) -> Option<Side> {
    let side_of = |index: usize| if index < left_width { Side::Left } else { Side::Right };
    let first = side_of(expr.columns().next()?);
    expr.columns().all(|index| side_of(index) == first).then_some(first)
}

/// The left key and the right, if the condition says that something of one side equals something of the other.
fn as_keys(condition: &Expr, left_width: usize) -> Option<(Expr, Expr)> {
    let (Op::Compare(Comparison::Equal), operands) = split(&condition.0) else { return None };
    let first = Expr(operands[0].to_vec());
    let second = Expr(operands[1].to_vec());
    match (only_side(&first, left_width)?, only_side(&second, left_width)?) {
        (Side::Left, Side::Right) => Some((first, second)),
        (Side::Right, Side::Left) => Some((second, first)),
        _ => None,
    }
}
