//! ASOF JOIN: each left row with the one right row that is nearest before it, or after it.
//!
//! The right side comes first and whole, and is held. Left rows only pass through, in any order and any number.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::cells::Cells;
use super::downstream::Downstream;
use super::pairing::{join_key, padded, pair};
use super::record::Record;
use crate::error::Halt;
use crate::expr::Direction;
use crate::plan::{JoinPlan, Nearest, Side};
use crate::value::{Row, Value, row_bytes};

// A held row is what it is compared by, its offset, and then the columns that are still needed.
const MOMENT: usize = 0;
const OFFSET: usize = 1;
const COLUMNS: usize = 2;

/// The right rows of one join key.
#[derive(Debug, Default)]
struct Candidates {
    /// Where each starts in the cells. Once sorted, a row is preferred to all before it.
    starts: Vec<u32>,
    /// Of the rows that every left row is beyond, only the nearest can be a partner.
    nearest_outside: Option<Row>,
}

#[derive(Debug, Default)]
pub(super) struct AsofJoin {
    keys: BTreeMap<Row, Candidates>,
    cells: Cells,
    index_bytes: usize,
    is_sorted: bool,
}

/// The order in which rows come nearer to a left row.
fn approach(nearest: &Nearest) -> Direction {
    Direction { descending: nearest.comparison.holds(Ordering::Less), nulls_last: false }
}

impl Candidates {
    fn hold(&mut self, row: &[Value], cells: &mut Cells) {
        self.starts.push(cells.len() as u32);
        row.iter().for_each(|value| cells.push(value));
    }
}

impl AsofJoin {
    pub fn bytes(&self) -> usize {
        self.cells.bytes() + self.index_bytes
    }

    pub fn add_right(&mut self, plan: &JoinPlan, nearest: &Nearest, record: Record<'_>, stack: &mut Row) {
        debug_assert!(!self.is_sorted, "the right side comes first");
        let Some(row) = record.row else { return };
        let moment = nearest.right.evaluate(row, stack);
        let Some(key) = join_key(&plan.keys, Side::Right, row, stack).filter(|_| !moment.is_null()) else { return };

        let direction = approach(nearest);
        let is_early = moment.time().is_some_and(|time| time < nearest.reach.min);
        let is_late = moment.time().is_some_and(|time| time > nearest.reach.max);
        let (is_outside, is_never_reached) =
            if direction.descending { (is_late, is_early) } else { (is_early, is_late) };
        if is_never_reached {
            return;
        }
        let mut held = vec![moment, Value::Integer(record.stamp.offset as i64)];
        held.extend(nearest.held.iter().map(|&column| row[column].clone()));

        let candidates = self.keys.entry(key).or_insert_with_key(|key| {
            self.index_bytes += 96 + row_bytes(key) + row_bytes(&held);
            Candidates::default()
        });
        if !is_outside {
            self.index_bytes += size_of::<u32>();
            return candidates.hold(&held, &mut self.cells);
        }
        let is_nearer = |other: &Row| {
            direction.compare(&held[MOMENT], &other[MOMENT]).then_with(|| held[OFFSET].cmp(&other[OFFSET])).is_ge()
        };
        if candidates.nearest_outside.as_ref().is_none_or(is_nearer) {
            candidates.nearest_outside = Some(held);
        }
    }

    /// Of rows of one moment, the one that arrived last is preferred.
    fn sort(&mut self, direction: Direction) {
        for candidates in self.keys.values_mut() {
            if let Some(row) = candidates.nearest_outside.take() {
                candidates.hold(&row, &mut self.cells);
            }
            candidates.starts.sort_by(|&a, &b| {
                let by = |cell: usize, direction| self.cells.compare(a as usize + cell, b as usize + cell, direction);
                by(MOMENT, direction).then_with(|| by(OFFSET, Direction::default()))
            });
        }
        self.is_sorted = true;
    }

    fn partner(&self, plan: &JoinPlan, nearest: &Nearest, left: &[Value], stack: &mut Row) -> Option<Row> {
        let starts = &self.keys.get(&join_key(&plan.keys, Side::Left, left, stack)?)?.starts;
        let moment = nearest.left.evaluate(left, stack);
        let qualifies = |&start: &u32| {
            let order = moment.compare(&self.cells.get(start as usize + MOMENT));
            order.is_some_and(|order| nearest.comparison.holds(order))
        };
        let start = starts[starts.partition_point(qualifies).checked_sub(1)?] as usize;
        let mut right = vec![Value::Null; plan.right_width];
        for (index, &column) in nearest.held.iter().enumerate() {
            right[column] = self.cells.get(start + COLUMNS + index);
        }
        Some(right)
    }

    /// The joined row of a left one, which keeps its key since it has one partner at most.
    pub fn look_up(
        &mut self,
        plan: &JoinPlan,
        nearest: &Nearest,
        left: &[Value],
        down: &mut impl Downstream,
    ) -> Result<Option<Row>, Halt> {
        if !self.is_sorted {
            self.sort(approach(nearest));
            (down.context().interrupt)()?;
        }
        let stack = down.stack();
        let joined = self.partner(plan, nearest, left, stack).and_then(|right| pair(plan, left, &right, stack));
        Ok(joined.or_else(|| plan.left_outer.then(|| padded(plan, left))))
    }
}
