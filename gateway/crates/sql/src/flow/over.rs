//! The calls with OVER. Rows are held until the input ends, and then go on with their results, as they were keyed.
//!
//! Rows that tie in a call's order stay in the order of their identity: a table's key, or sensor, time and offset. So
//! every page of a query sees the same results, however the store has handed the rows over.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::cells::{CELL_BYTES, Cells};
use super::downstream::Downstream;
use super::partition::{Partition, SLIDING_BYTES_MAX};
use super::record::{Record, Stamp};
use crate::error::Halt;
use crate::expr::{Direction, FrameEnd, evaluate_all};
use crate::plan::{OverCall, OverPlan};
use crate::value::{Row, Value, row_bytes};

#[derive(Debug, Default)]
pub(super) struct Over {
    /// Each row's inputs, and then its identity.
    cells: Cells,
    /// Where each row starts, and then where the last one ends.
    starts: Vec<u32>,
    /// For a table whose rows may still be replaced: the inputs of those that stand, by key.
    standing: Option<BTreeMap<Row, Row>>,
    /// What working out the results will take for each row, and the most that sliding frames will.
    result_bytes: usize,
    sliding_bytes: usize,
}

impl Over {
    pub fn new(plan: &OverPlan, tables_change: bool) -> Over {
        let slides = plan.calls.iter().any(|call| call.frame.start != FrameEnd::Unbounded);
        Over {
            cells: Cells::default(),
            starts: vec![0],
            standing: (plan.of_table && tables_change).then(BTreeMap::new),
            result_bytes: 3 * size_of::<u32>() + plan.calls.len() * CELL_BYTES,
            sliding_bytes: if slides { SLIDING_BYTES_MAX } else { 0 },
        }
    }

    pub fn bytes(&self) -> usize {
        let standing = self.standing.iter().flatten().map(|(key, inputs)| row_bytes(key) + row_bytes(inputs));
        let results = self.starts.len() * self.result_bytes;
        self.cells.bytes() + results + self.sliding_bytes.min(4 * results) + standing.sum::<usize>()
    }

    pub fn add(&mut self, plan: &OverPlan, Record { key, row, stamp }: Record<'_>, stack: &mut Row) {
        match (&mut self.standing, row.map(|row| evaluate_all(&plan.inputs, row, stack))) {
            (Some(standing), Some(inputs)) => drop(standing.insert(key.to_vec(), inputs)),
            (Some(standing), None) => drop(standing.remove(key)),
            (None, Some(inputs)) if plan.of_table => self.hold(&inputs, key),
            (None, Some(inputs)) => self.hold(&inputs, &stamp.identity()),
            (None, None) => {}
        }
    }

    fn hold(&mut self, inputs: &[Value], identity: &[Value]) {
        inputs.iter().chain(identity).for_each(|value| self.cells.push(value));
        self.starts.push(self.cells.len() as u32);
    }

    /// Sends the rows that it holds, and holds them no longer.
    pub fn drain(&mut self, plan: &OverPlan, down: &mut impl Downstream) -> Result<(), Halt> {
        for (key, inputs) in self.standing.as_mut().map(std::mem::take).unwrap_or_default() {
            self.hold(&inputs, &key);
        }
        let rows = HeldRows {
            cells: std::mem::take(&mut self.cells),
            starts: std::mem::replace(&mut self.starts, vec![0]),
            width: plan.inputs.len(),
        };
        let mut by_identity = Vec::from_iter(0..rows.starts.len() as u32 - 1);
        by_identity.sort_by(|&a, &b| rows.compare_identities(a, b));
        let mut results = Vec::new();
        for call in &plan.calls {
            results.push(rows.results(call, by_identity.clone(), down)?);
        }

        let mut row = Row::new();
        for number in by_identity {
            row.clear();
            row.extend(results.iter().map(|cells| cells.get(number as usize)));
            row.extend(rows.cells_of(number).map(|cell| rows.cells.get(cell)));
            let (row, identity) = row.split_at(results.len() + rows.width);
            match Stamp::of_identity(identity).filter(|_| !plan.of_table) {
                Some(stamp) => down.send(Record { key: &[], row: Some(row), stamp: &stamp })?,
                None => down.set(identity, Some(row))?,
            }
        }
        Ok(())
    }
}

/// A row is known by its number.
pub(super) struct HeldRows {
    cells: Cells,
    starts: Vec<u32>,
    /// How many inputs each has.
    width: usize,
}

impl HeldRows {
    fn cells_of(&self, row: u32) -> std::ops::Range<usize> {
        self.starts[row as usize] as usize..self.starts[row as usize + 1] as usize
    }

    pub fn get(&self, row: u32, input: usize) -> Value {
        self.cells.get(self.cells_of(row).start + input)
    }

    pub fn compare(&self, a: u32, b: u32, keys: impl IntoIterator<Item = (usize, Direction)>) -> Ordering {
        let (a, b) = (self.cells_of(a).start, self.cells_of(b).start);
        let mut orders = keys.into_iter().map(|(input, direction)| self.cells.compare(a + input, b + input, direction));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    fn compare_identities(&self, a: u32, b: u32) -> Ordering {
        let (length_a, length_b) = (self.cells_of(a).len(), self.cells_of(b).len());
        let shared = (self.width..length_a.min(length_b)).map(|cell| (cell, Direction::default()));
        self.compare(a, b, shared).then(length_a.cmp(&length_b))
    }

    /// One call's result for each row, by the row's number.
    fn results(&self, call: &OverCall, mut numbers: Vec<u32>, down: &mut impl Downstream) -> Result<Cells, Halt> {
        let partition_keys = || call.partition.iter().map(|&input| (input, Direction::default()));
        numbers.sort_by(|&a, &b| self.compare(a, b, partition_keys().chain(call.order.iter().copied())));
        let mut results = Cells::nulls(numbers.len());
        for members in numbers.chunk_by(|&a, &b| self.compare(a, b, partition_keys()).is_eq()) {
            let partition = Partition { rows: self, call, members };
            partition.work_out(&mut |position, result| results.set(members[position] as usize, result), down)?;
        }
        Ok(results)
    }
}
