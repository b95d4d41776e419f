//! Which sensors a selector names.

use super::{Queried, Reader};
use crate::model::{Selector, SensorId};
use crate::tables::{SensorRow, Tables};

/// A selector, ready to be applied to the tables.
pub(super) struct Selection<'a> {
    selector: &'a Selector,
}

impl Reader {
    /// Call it before taking the shared state's lock.
    pub(super) fn select<'a>(&self, selector: &'a Selector) -> Queried<Selection<'a>> {
        Ok(Selection { selector })
    }
}

impl Selection<'_> {
    /// The sensors that a selector names, deleted ones too, sorted by name.
    pub fn rows<'a>(&self, tables: &'a Tables) -> Vec<&'a SensorRow> {
        use std::ops::Bound::{Included, Unbounded};
        let row = |id: &SensorId| &tables.sensors[id.index()];
        if self.selector.0.is_empty() {
            return tables.names.values().map(row).collect();
        }
        let mut rows = Vec::new();
        for pattern in &self.selector.0 {
            let prefix = pattern.prefix();
            let near = tables.names.range::<str, _>((Included(prefix), Unbounded));
            let near = near
                .take(if pattern.is_exact() { 1 } else { usize::MAX })
                .take_while(|(name, _)| name.starts_with(prefix));
            rows.extend(near.filter(|(name, _)| pattern.matches(name)).map(|(_, id)| row(id)));
        }
        rows.sort_by(|a, b| a.info.name.cmp(&b.info.name));
        rows.dedup_by_key(|row| row.info.id);
        rows
    }
}
