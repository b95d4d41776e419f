//! GROUP BY over a table. Its rows can be replaced, so they are kept, and a group that changes is summed up anew.

use std::collections::BTreeSet;

use millrace_model::Time;

use super::group::Cell;
use super::join::Indexed;
use super::{Down, Record, Stamp};
use crate::error::Flowed;
use crate::expr::evaluate_all;
use crate::plan::Grouping;
use crate::{Row, stored_fields};

#[derive(Debug, Default)]
pub(super) struct Regroup {
    members: Indexed,
    changed: BTreeSet<Row>,
}
stored_fields!(Regroup: members);

impl Regroup {
    pub fn new(plan: &Grouping) -> Regroup {
        Regroup { changed: plan.keys.is_empty().then(Row::new).into_iter().collect(), ..Regroup::default() }
    }

    pub fn bytes(&self) -> usize {
        self.members.bytes()
    }

    pub fn set(&mut self, plan: &Grouping, record: Record<'_>, down: &mut Down) -> Flowed {
        let group = record.row.map(|row| evaluate_all(&plan.keys, row, &mut down.context.stack));
        self.changed.extend(self.members.set(record.key, group.clone().zip(record.row)));
        self.changed.extend(group);
        Ok(())
    }

    pub fn flush(&mut self, plan: &Grouping, down: &mut Down) -> Flowed {
        while let Some(key) = self.changed.pop_first() {
            let (mut cell, mut is_empty) = (Cell::new(plan, Time(0)), true);
            for (_, row) in self.members.group(&key) {
                cell.add(plan, row, &Stamp::default(), &mut down.context.stack);
                is_empty = false;
                down.work()?;
            }
            if is_empty && !key.is_empty() { down.set(&key, None) } else { cell.emit(plan, &key, Time(0), down) }?;
        }
        Ok(())
    }
}
