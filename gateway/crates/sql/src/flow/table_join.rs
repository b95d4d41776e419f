//! Joins with a table on the right: a stream looks rows up in it, and a table on the left follows changes to both.
//!
//! A joined table's key is the left key and then the right, which is NULL for a row without a partner.

use super::downstream::Downstream;
use super::indexed::IndexedRows;
use super::pairing::{join_key, padded, pair};
use super::record::Record;
use crate::error::Halt;
use crate::plan::{JoinPlan, Side};
use crate::stored_fields;
use crate::value::{Row, Value};

const NO_PARTNER: &[Value] = &[Value::Null];

/// Each side's rows are grouped by their join key.
#[derive(Debug, Default)]
pub(super) struct TableJoin {
    /// `None` if the left rows only pass through.
    left: Option<IndexedRows>,
    right: IndexedRows,
}
stored_fields!(TableJoin: left, right);

impl TableJoin {
    pub fn new(keeps_left: bool) -> TableJoin {
        TableJoin { left: keeps_left.then(IndexedRows::default), right: IndexedRows::default() }
    }

    pub fn bytes(&self) -> usize {
        self.left.as_ref().map_or(0, IndexedRows::bytes) + self.right.bytes()
    }

    pub fn set(
        &mut self,
        plan: &JoinPlan,
        side: Side,
        record: Record<'_>,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        let group = record.row.and_then(|row| join_key(&plan.keys, side, row, down.stack()));
        match side {
            Side::Left => {
                self.replace_left(plan, group.as_ref(), record, down)?;
                self.look_up(plan, group.as_ref(), record, down)
            }
            Side::Right => self.replace_right(plan, group.as_ref(), record, down),
        }
    }

    /// Holds a left table's row, and deletes all that the row before it may have given.
    fn replace_left(
        &mut self,
        plan: &JoinPlan,
        group: Option<&Row>,
        record: Record<'_>,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        let Some(left) = &mut self.left else { return Ok(()) };
        if let Some(old_group) = left.set(record.key, group, record.row) {
            for (right_key, _) in self.right.group(&old_group) {
                down.set(&[record.key, right_key].concat(), None)?;
            }
        }
        if plan.left_outer {
            down.set(&[record.key, NO_PARTNER].concat(), None)?;
        }
        Ok(())
    }

    /// Sends a left row with each of its partners.
    fn look_up(
        &self,
        plan: &JoinPlan,
        group: Option<&Row>,
        record: Record<'_>,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        let Some(row) = record.row else { return Ok(()) };
        let key_with = |right_key: &[Value]| if plan.of_tables { [record.key, right_key].concat() } else { Row::new() };
        let mut matched = false;
        for (right_key, right_row) in group.into_iter().flat_map(|group| self.right.group(group)) {
            down.count_work()?;
            if let Some(joined) = pair(plan, row, right_row, down.stack()) {
                matched = true;
                down.send(Record { key: &key_with(right_key), row: Some(&joined), stamp: record.stamp })?;
            }
        }
        if plan.left_outer && !matched {
            down.send(Record { key: &key_with(NO_PARTNER), row: Some(&padded(plan, row)), stamp: record.stamp })?;
        }
        Ok(())
    }

    /// What [`TableJoin::look_up`] would send for a stream's row, as far as it takes to tell one row from several.
    pub fn first_two_joined(&self, plan: &JoinPlan, row: &[Value], stack: &mut Row) -> Vec<Row> {
        let group = join_key(&plan.keys, Side::Left, row, stack);
        let partners = group.iter().flat_map(|group| self.right.group(group));
        let joined = Vec::from_iter(partners.filter_map(|(_, right)| pair(plan, row, right, stack)).take(2));
        if joined.is_empty() && plan.left_outer { vec![padded(plan, row)] } else { joined }
    }

    /// Holds a right row, and revises the left rows of the group that it leaves and of the one that it enters.
    fn replace_right(
        &mut self,
        plan: &JoinPlan,
        group: Option<&Row>,
        record: Record<'_>,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        if let Some(old_group) = self.right.set(record.key, group, record.row)
            && Some(&old_group) != group
        {
            self.revise(plan, &old_group, Record { row: None, ..record }, down)?;
        }
        match group {
            Some(group) => self.revise(plan, group, record, down),
            None => Ok(()),
        }
    }

    /// Sends what a change on the right means for each left row of a group.
    fn revise(&self, plan: &JoinPlan, group: &Row, change: Record<'_>, down: &mut impl Downstream) -> Result<(), Halt> {
        let Some(left) = &self.left else { return Ok(()) };
        for (key, row) in left.group(group) {
            let joined = change.row.and_then(|right_row| pair(plan, row, right_row, down.stack()));
            down.set(&[key, change.key].concat(), joined.as_deref())?;
            if plan.left_outer {
                let has_partner =
                    self.right.group(group).any(|(_, other)| pair(plan, row, other, down.stack()).is_some());
                let alone = (!has_partner).then(|| padded(plan, row));
                down.set(&[key, NO_PARTNER].concat(), alone.as_deref())?;
            }
        }
        Ok(())
    }
}
