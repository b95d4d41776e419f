//! A table as an operator holds it: rows are set by their key, and found by a second value, their group.

use std::collections::BTreeMap;

use crate::stored_fields;
use crate::value::{Row, Value, copied_row_bytes, row_bytes};

#[derive(Debug, Default)]
pub(super) struct IndexedRows {
    /// By group, then key.
    rows: BTreeMap<(Row, Row), Row>,
    /// Has just the keys that `rows` has.
    group_of: BTreeMap<Row, Row>,
}
stored_fields!(IndexedRows: rows, group_of);

impl IndexedRows {
    pub fn bytes(&self) -> usize {
        let copies = |group, key| 2 * (copied_row_bytes(group) + copied_row_bytes(key));
        self.rows.iter().map(|((group, key), row)| copies(group, key) + row_bytes(row)).sum()
    }

    /// Puts a row in a group. Without a group or a row, the key is only removed. Returns the group that it was in.
    pub fn set(&mut self, key: &[Value], group: Option<&Row>, row: Option<&[Value]>) -> Option<Row> {
        let old_group = self.remove(key);
        if let (Some(group), Some(row)) = (group, row) {
            self.group_of.insert(key.to_vec(), group.clone());
            self.rows.insert((group.clone(), key.to_vec()), row.to_vec());
        }
        debug_assert_eq!(self.rows.len(), self.group_of.len());
        old_group
    }

    fn remove(&mut self, key: &[Value]) -> Option<Row> {
        let (key, group) = self.group_of.remove_entry(key)?;
        let ((group, _), _) = self.rows.remove_entry(&(group, key))?;
        Some(group)
    }

    /// Each key and row of a group.
    pub fn group<'a>(&'a self, group: &'a Row) -> impl Iterator<Item = (&'a Row, &'a Row)> {
        let from_first = self.rows.range((group.clone(), Row::new())..);
        from_first.take_while(move |((of, _), _)| of == group).map(|((_, key), row)| (key, row))
    }
}
