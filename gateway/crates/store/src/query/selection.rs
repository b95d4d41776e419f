//! The rows of the sensors that a selector names.
//!
//! No pattern is matched under the shared state's lock. There, a selection only walks the stretches of names that
//! begin as its patterns do, each once, and looks up verdicts that were worked out before.

use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use millrace_model::{Pattern, Selector};

use super::{Queried, Reader};
use crate::tables::{Matches, SensorRow, Tables};

/// One name, or all that begin with it.
#[derive(Clone, Copy)]
struct NameRange<'a> {
    start: &'a str,
    is_prefix: bool,
}

impl NameRange<'_> {
    fn contains(&self, name: &str) -> bool {
        if self.is_prefix { name.starts_with(self.start) } else { name == self.start }
    }
}

/// Sorted ranges that do not overlap, and hold every name that the selector matches.
fn name_ranges(selector: &Selector) -> Vec<NameRange<'_>> {
    if selector.is_all() {
        return vec![NameRange { start: "", is_prefix: true }];
    }
    let mut ranges = Vec::new();
    for pattern in &selector.0 {
        ranges.push(NameRange { start: pattern.prefix(), is_prefix: !pattern.is_exact() });
    }
    // A prefix sorts before all that it covers, so each covered range follows the one that makes it needless.
    ranges.sort_by(|a, b| a.start.cmp(b.start).then(b.is_prefix.cmp(&a.is_prefix)));
    ranges.dedup_by(|later, earlier| earlier.contains(later.start));
    ranges
}

/// A selector, ready to be applied to the tables.
pub(super) struct Selection<'a> {
    ranges: Vec<NameRange<'a>>,
    /// `None` if every name in the ranges is selected.
    matches: Option<Arc<Matches>>,
}

impl Reader {
    /// Call it before taking the shared state's lock.
    pub(super) fn select<'a>(&self, selector: &'a Selector) -> Queried<Selection<'a>> {
        let ranges_suffice = selector.is_all() || selector.0.iter().all(Pattern::is_settled_by_prefix);
        let matches = (!ranges_suffice).then(|| self.shared_state.matches(selector));
        Ok(Selection { ranges: name_ranges(selector), matches })
    }
}

impl Selection<'_> {
    /// The sensors that a selector names, deleted ones too, sorted by name.
    pub fn rows<'a>(&self, tables: &'a Tables) -> Vec<&'a SensorRow> {
        self.rows_from(tables, "").collect()
    }

    /// Those of [`Selection::rows`] whose names are `first` or later.
    pub fn rows_from<'a>(&self, tables: &'a Tables, first: &str) -> impl Iterator<Item = &'a SensorRow> {
        let matches = self.matches.clone().map(|matches| matches.caught_up(tables));
        let named = self.ranges.iter().flat_map(move |range| {
            let onwards = tables.names.range::<str, _>((Included(range.start.max(first)), Unbounded));
            onwards.take_while(|(name, _)| range.contains(name))
        });
        let selected = named.filter(move |(_, id)| matches.as_ref().is_none_or(|it| it.includes_number(**id)));
        selected.map(|(_, id)| &tables.sensors[id.index()])
    }
}
