//! Plans a JOIN. Its row is the left columns and then the right, and its shape is that of the left side.
//!
//! Each part of ON becomes a key that rows are matched by, a condition of a source, or else a test of each pair. In
//! ASOF JOIN, one part says which way to look for the nearest row.

use millrace_model::Span;

use super::bind::Scope;
use super::planner::{Planner, Subplan};
use super::schema::{Column, Relation, SENSOR};
use super::steps::{JoinKeys, JoinPlan, Nearest, Operator, Side};
use crate::error::StatementError;
use crate::expr::{Comparison, Expr, Op, parts, split};
use crate::syntax::{Join, Shape};

/// A part of ON that compares something of the left row with something of the right, each over its own row.
struct Across {
    left: Expr,
    comparison: Comparison,
    right: Expr,
}

impl Planner<'_> {
    pub(super) fn join(&mut self, left: Subplan, join: &Join) -> Result<Subplan, StatementError> {
        let right = self.right_side(&left, join)?;
        check_sides(&left, &right, join)?;

        let left_width = left.columns.len();
        let mut plan = JoinPlan {
            keys: JoinKeys::default(),
            varying_keys: JoinKeys::default(),
            conditions: Vec::new(),
            left_outer: join.left_outer,
            right_width: right.columns.len(),
            of_tables: left.shape == Shape::Table,
            within: join.within,
            nearest: None,
        };
        let mut columns = [left.columns, right.columns].concat();
        let on = self.bind(&join.on, Scope::of(&columns))?.without_aggregates("ON")?.condition()?;
        for part in parts(&on.expr.0, &Op::And) {
            let condition = Expr(part.to_vec());
            let side = only_side(&condition, left_width);
            match as_across(&condition, left_width) {
                Some(across @ Across { comparison: Comparison::Equal, .. }) => {
                    self.note_own_sensor(&across, columns.split_at(left_width));
                    let varies = join.within.is_some() && condition.columns().any(|index| columns[index].varies);
                    let keys = if varies { &mut plan.varying_keys } else { &mut plan.keys };
                    keys.left.push(across.left);
                    keys.right.push(across.right);
                }
                Some(across) if join.asof && plan.nearest.is_none() && across.comparison != Comparison::Unequal => {
                    plan.nearest = Some(nearest(across, &columns, left_width));
                }
                _ if join.asof && side.is_none() && condition.columns().next().is_some() => {
                    let advice = "it takes one of >=, >, <= and <, and any number of =. Put the rest in WHERE";
                    return Err(StatementError::unsupported(on.at(), "This condition of ASOF JOIN", advice));
                }
                // A left row that fails it must still come out, so its source may not drop it.
                _ if join.left_outer && side != Some(Side::Right) => plan.conditions.push(condition),
                _ => plan.conditions.extend(self.plan.push_down(condition, &columns)),
            }
        }
        if join.asof && plan.nearest.is_none() {
            return Err(StatementError::new(on.at(), "ASOF JOIN needs a comparison such as ON a.time >= b.time"));
        }

        for (index, column) in columns.iter_mut().enumerate() {
            column.starts_window = false;
            // A later condition must see the NULL of a row without a partner, and must not change which is nearest.
            if (join.left_outer || join.asof) && index >= left_width {
                column.origin = None;
            }
        }
        let last_step = self.step(join.at, Operator::Join(plan), &[left.last_step, right.last_step])?;
        Ok(Subplan { last_step, columns, windowed: false, first_source: left.first_source, shape: left.shape })
    }

    fn right_side(&mut self, left: &Subplan, join: &Join) -> Result<Subplan, StatementError> {
        if join.asof {
            self.pull_only("ASOF JOIN belongs in a pull query: JOIN latest gives the other sensor's value as it comes");
            return self.whole_right_side(join);
        }
        let first_step = self.plan.steps.len();
        let first_source = self.plan.sources.len();
        let named_tables = self.named_tables_read;
        let right = self.table_ref(&join.table)?;
        if left.shape == Shape::Table || right.shape == Shape::Stream {
            return Ok(right);
        }
        if self.named_tables_read == named_tables {
            self.plan.steps[first_step..].iter_mut().for_each(|step| step.looked_up = true);
            return Ok(right);
        }
        // What WITH names is one result, as in any database, and not a table that grows with the stream.
        self.plan.steps.truncate(first_step);
        self.plan.sources.truncate(first_source);
        self.pull_only("a stream's join with a WITH query sees its final rows, so it belongs in a pull query");
        self.whole_right_side(join)
    }

    fn whole_right_side(&mut self, join: &Join) -> Result<Subplan, StatementError> {
        let plan = self.stage(&|planner| planner.table_ref(&join.table))?;
        self.derived(join.at, vec![plan])
    }

    /// A reading that meets only its own sensor's row of the catalog need not come in the order of the stream.
    fn note_own_sensor(&mut self, key: &Across, (left, right): (&[Column], &[Column])) {
        let is_of_stream = key.left.as_column().is_some_and(|index| self.is_sensor_of_stream(&left[index]));
        let origin = key.right.as_column().and_then(|index| right[index].origin);
        if let Some(origin) = origin.filter(|origin| self.is_pull && is_of_stream && origin.column == SENSOR) {
            let source = &mut self.plan.sources[origin.source];
            source.is_of_own_sensor = source.relation == Relation::Sensors && source.as_of.is_none();
        }
    }
}

fn nearest(Across { left, comparison, right }: Across, columns: &[Column], left_width: usize) -> Nearest {
    let left_origin = left.as_column().and_then(|index| columns[index].origin);
    let held = (0..columns.len() - left_width).collect();
    Nearest { left, comparison, right, left_width, left_origin, reach: Span::ALL, held }
}

fn check_sides(left: &Subplan, right: &Subplan, join: &Join) -> Result<(), StatementError> {
    let is_on_right = |table: &str| right.columns.iter().any(|column| column.table == table);
    let message = match (left.shape, right.shape, join.within) {
        (Shape::Stream, Shape::Stream, None) => {
            "a join of two streams needs WITHIN, as in JOIN other WITHIN 30 SECONDS ON …: without it, every row \
             would have to be kept for ever"
        }
        (Shape::Table, Shape::Stream, _) => "name the stream first, and JOIN the table to it",
        (_, _, Some(_)) if join.asof => "ASOF JOIN takes no WITHIN: limit the difference of the times in WHERE",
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

fn as_across(condition: &Expr, left_width: usize) -> Option<Across> {
    let (&Op::Compare(comparison), operands) = split(&condition.0) else { return None };
    let first = Expr(operands[0].to_vec());
    let second = Expr(operands[1].to_vec());
    let (left, comparison, right) = match (only_side(&first, left_width)?, only_side(&second, left_width)?) {
        (Side::Left, Side::Right) => (first, comparison, second),
        (Side::Right, Side::Left) => (second, comparison.mirrored(), first),
        _ => return None,
    };
    Some(Across { left, comparison, right: right.renumbered(|index| index - left_width) })
}
