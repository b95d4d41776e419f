//! Joins with a table on the right: a stream looks rows up in it, and a table on the left follows changes to both.

use std::collections::BTreeMap;

use super::{Down, Record};
use crate::error::Flowed;
use crate::expr::{all_hold, evaluate_all};
use crate::plan::Joining;
use crate::{Row, Value, row_bytes, stored_fields};

/// A table's rows, found by their key or by a group that they are filed under.
#[derive(Debug, Default)]
pub(super) struct Indexed {
    /// By group, then key.
    rows: BTreeMap<(Row, Row), Row>,
    group_of: BTreeMap<Row, Row>,
}
stored_fields!(Indexed: rows, group_of);

impl Indexed {
    pub fn bytes(&self) -> usize {
        self.rows.iter().map(|((group, key), row)| 2 * (row_bytes(group) + row_bytes(key)) + row_bytes(row)).sum()
    }

    /// Returns the group that the key was in.
    pub fn set(&mut self, key: &[Value], filed: Option<(Row, &[Value])>) -> Option<Row> {
        let before = self.group_of.remove_entry(key).and_then(|(key, group)| self.rows.remove_entry(&(group, key)));
        if let Some((group, row)) = filed {
            self.group_of.insert(key.to_vec(), group.clone());
            self.rows.insert((group, key.to_vec()), row.to_vec());
        }
        before.map(|((group, _), _)| group)
    }

    /// Each key and row.
    pub fn group<'a>(&'a self, group: &'a Row) -> impl Iterator<Item = (&'a Row, &'a Row)> {
        let from_first = self.rows.range((group.clone(), Row::new())..);
        from_first.take_while(move |((of, _), _)| of == group).map(|((_, key), row)| (key, row))
    }
}

impl Joining {
    /// What a row of one side is matched by. With a NULL in it, it matches nothing.
    pub(super) fn key(&self, right: bool, row: &[Value], down: &mut Down) -> Option<Row> {
        let key = evaluate_all(&self.keys[usize::from(right)], row, &mut down.context.stack);
        (!key.iter().any(Value::is_null)).then_some(key)
    }

    /// The joined row, if the rest of the condition holds.
    pub(super) fn pair(&self, left: &[Value], right: &[Value], down: &mut Down) -> Option<Row> {
        Some([left, right].concat()).filter(|row| all_hold(&self.conditions, row, &mut down.context.stack))
    }

    pub(super) fn padded(&self, left: &[Value]) -> Row {
        [left, &vec![Value::Null; self.right_width]].concat()
    }
}

/// A joined table's key is the left key and then the right, which is NULL for a row without a partner.
#[derive(Debug, Default)]
pub(super) struct Join {
    /// `None` if the left rows only pass through.
    left: Option<Indexed>,
    right: Indexed,
}
stored_fields!(Join: left, right);

const NO_PARTNER: &[Value] = &[Value::Null];

impl Join {
    pub fn new(keeps_left: bool) -> Join {
        Join { left: keeps_left.then(Indexed::default), right: Indexed::default() }
    }

    pub fn bytes(&self) -> usize {
        self.left.as_ref().map_or(0, Indexed::bytes) + self.right.bytes()
    }

    pub fn set(&mut self, plan: &Joining, right: bool, record: Record<'_>, down: &mut Down) -> Flowed {
        let group = record.row.and_then(|row| plan.key(right, row, down));
        if right {
            return self.set_right(plan, group, record, down);
        }
        if let Some(left) = &mut self.left {
            let before = left.set(record.key, group.clone().zip(record.row));
            let partners = before.iter().flat_map(|group| self.right.group(group)).map(|(key, _)| &key[..]);
            for partner in partners.chain(plan.left_outer.then_some(NO_PARTNER)) {
                down.set(&[record.key, partner].concat(), None)?;
            }
        }
        let Some(row) = record.row else { return Ok(()) };
        let (mut matched, key) =
            (false, |partner| if plan.of_tables { [record.key, partner].concat() } else { Row::new() });
        for (partner, other) in group.iter().flat_map(|group| self.right.group(group)) {
            down.work()?;
            if let Some(joined) = plan.pair(row, other, down) {
                matched = true;
                down.send(Record { key: &key(partner), row: Some(&joined), stamp: record.stamp })?;
            }
        }
        if plan.left_outer && !matched {
            down.send(Record { key: &key(NO_PARTNER), row: Some(&plan.padded(row)), stamp: record.stamp })?;
        }
        Ok(())
    }

    fn set_right(&mut self, plan: &Joining, group: Option<Row>, record: Record<'_>, down: &mut Down) -> Flowed {
        let before = self.right.set(record.key, group.clone().zip(record.row));
        let Some(left) = &self.left else { return Ok(()) };
        for touched in before.iter().filter(|before| Some(*before) != group.as_ref()).chain(&group) {
            let new = record.row.filter(|_| Some(touched) == group.as_ref());
            for (key, row) in left.group(touched) {
                let joined = new.and_then(|new| plan.pair(row, new, down));
                down.set(&[key, record.key].concat(), joined.as_deref())?;
                if plan.left_outer {
                    let alone = !self.right.group(touched).any(|(_, other)| plan.pair(row, other, down).is_some());
                    down.set(&[key, NO_PARTNER].concat(), alone.then(|| plan.padded(row)).as_deref())?;
                }
            }
        }
        Ok(())
    }
}
