//! GROUP BY over a table. Its rows can be replaced, so they are held, and a group that changes is summed up anew.
//!
//! That costs more than taking the old row out of the result, but works for `min` and `max`, and adds no rounding.

use std::collections::BTreeSet;

use millrace_model::Time;

use super::downstream::Downstream;
use super::indexed::IndexedRows;
use super::record::{Record, Stamp};
use super::window::WindowState;
use crate::error::Halt;
use crate::expr::evaluate_all;
use crate::plan::AggregatePlan;
use crate::stored_fields;
use crate::value::{Row, row_bytes};

#[derive(Debug, Default)]
pub(super) struct TableAggregate {
    members: IndexedRows,
    /// The keys of the groups that have gained or lost a row since the last flush.
    changed: BTreeSet<Row>,
}
stored_fields!(TableAggregate: members);

impl TableAggregate {
    pub fn new(plan: &AggregatePlan) -> TableAggregate {
        debug_assert!(plan.window.is_none(), "WINDOW needs a stream");
        let mut aggregate = TableAggregate::default();
        // Without keys there is a row even if the table is empty.
        if plan.keys.is_empty() {
            aggregate.changed.insert(Row::new());
        }
        aggregate
    }

    pub fn bytes(&self) -> usize {
        self.members.bytes() + self.changed.iter().map(|key| row_bytes(key)).sum::<usize>()
    }

    pub fn set(&mut self, plan: &AggregatePlan, record: Record<'_>, down: &mut impl Downstream) -> Result<(), Halt> {
        let group = record.row.map(|row| evaluate_all(&plan.keys, row, down.stack()));
        let old_group = self.members.set(record.key, group.as_ref(), record.row);
        self.changed.extend(old_group);
        self.changed.extend(group);
        Ok(())
    }

    pub fn flush(&mut self, plan: &AggregatePlan, down: &mut impl Downstream) -> Result<(), Halt> {
        while let Some(key) = self.changed.pop_first() {
            let mut totals = WindowState::new(plan, Time(0));
            let mut has_rows = false;
            for (_, row) in self.members.group(&key) {
                totals.add(plan, row, &Stamp::default(), down.stack());
                has_rows = true;
                down.count_work()?;
            }
            if has_rows || key.is_empty() {
                totals.emit(plan, &key, Time(0), down)?;
            } else {
                down.set(&key, None)?;
            }
        }
        Ok(())
    }
}
