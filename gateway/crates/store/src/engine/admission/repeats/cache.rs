//! What the repeat check remembers of the sealed columns that it has decoded, so that the next message need not.
//!
//! Sealed columns never change, so no entry goes stale. A full cache is simply emptied.

use foldhash::HashMap;
use millrace_model::{Offset, Span, Time};

use super::Key;
use super::bloom::{BloomFilter, Fingerprint};
use crate::stream::Extent;

const BYTES_MAX: usize = 8 << 20;
/// Slices are cut so that one of every sensor takes this many keys in all.
const SLICE_KEYS_IN_ALL: usize = 128 << 10;
const SLICE_KEYS_MIN: usize = 4;
/// An entry's place in the map, and its allocation's header.
const ENTRY_BYTES: usize = 128;

#[derive(Debug)]
pub enum Contents {
    /// All of the column's keys within a span, sorted. A sender that is behind, or sends a file again, asks for
    /// their neighbours next.
    Slice { span: Span, keys: Vec<Key> },
    /// Over all its keys. A clock that goes over the same times again asks for keys that are not there.
    Filter(BloomFilter),
}

impl Contents {
    pub fn filter(keys: &[Key]) -> Contents {
        let mut filter = BloomFilter::new(0, keys.len() as u64);
        for key in keys {
            filter.add(Fingerprint::scattered(*key));
        }
        Contents::Filter(filter)
    }

    fn bytes(&self) -> usize {
        match self {
            Contents::Slice { keys, .. } => size_of_val(&**keys),
            Contents::Filter(filter) => filter.bytes(),
        }
    }
}

#[derive(Debug)]
pub struct Column {
    pub readings: usize,
    /// See [`wide_gap`].
    pub gap: Span,
    pub contents: Contents,
}

/// The widest stretch between sorted keys' times, if it is over a quarter of their span. Otherwise it is empty.
///
/// A column has one where backfill was imported beside live readings, or where one reading had a stray time.
pub fn wide_gap(keys: &[Key]) -> Span {
    let width = |before: &Key, after: &Key| after.0.nanos_since(before.0);
    let Some([before, after]) = keys.windows(2).max_by_key(|pair| width(&pair[0], &pair[1])) else {
        return Span::EMPTY;
    };
    if width(before, after) <= width(&keys[0], &keys[keys.len() - 1]) / 4 {
        return Span::EMPTY;
    }
    Span { min: Time(before.0.0 + 1), max: Time(after.0.0 - 1) }
}

#[derive(Debug, Default)]
pub struct Cache {
    /// By the column's first and last offsets. The first alone is also that of a column which it is merged into.
    columns: HashMap<(Offset, Offset), Column>,
    bytes: usize,
    slice_keys: usize,
}

impl Cache {
    /// Every sensor may be behind at once, and a cache that cannot hold a slice of each would help none.
    pub fn share_among(&mut self, sensors: usize) {
        self.slice_keys = (SLICE_KEYS_IN_ALL / sensors.max(1)).max(SLICE_KEYS_MIN);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, extent: &Extent) -> Option<&Column> {
        self.columns.get(&(extent.first, extent.last))
    }

    /// Of a column's sorted keys, those around `time` and mostly after it.
    pub fn slice(&self, keys: &[Key], time: Time) -> Contents {
        let middle = keys.partition_point(|key| key.0 <= time);
        let start = middle.saturating_sub(self.slice_keys / 4);
        let end = (middle + self.slice_keys).min(keys.len());
        let min = keys[..start].last().map_or(Time::MIN, |before| Time(before.0.0.saturating_add(1)));
        let max = keys.get(end).map_or(Time::MAX, |after| Time(after.0.0.saturating_sub(1)));
        Contents::Slice { span: Span { min, max }, keys: keys[start..end].to_vec() }
    }

    pub fn insert(&mut self, extent: &Extent, column: Column) {
        if self.bytes > BYTES_MAX {
            self.columns = HashMap::default();
            self.bytes = 0;
        }
        self.bytes += column.contents.bytes() + ENTRY_BYTES;
        if let Some(replaced) = self.columns.insert((extent.first, extent.last), column) {
            self.bytes -= replaced.contents.bytes() + ENTRY_BYTES;
        }
    }
}
