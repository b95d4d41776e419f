//! Hourly rows in memory, encoded as in the base: 8 to 30 bytes each, where a decoded one takes 56.
//!
//! One message may hold millions of readings that each fall in an hour of their own, so every list of rows that can
//! grow with the input is kept in this form.

use std::sync::Arc;

use itertools::Itertools;
use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Offset, SensorId};

use super::hourly::{HourKey, Hourly};
use crate::stream::Amendments;

/// Sorted by key, with each key once. Clones share the bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedHours {
    bytes: Arc<Vec<u8>>,
    len: usize,
    newest_hour: Option<i32>,
}

const ORIGIN: HourKey = (0, SensorId(0));

fn put_row(previous: HourKey, (hour, sensor): HourKey, row: &Hourly, out: &mut Vec<u8>) {
    let (previous_hour, previous_sensor) = previous;
    out.signed(i64::from(hour) - i64::from(previous_hour));
    out.signed(i64::from(sensor.0) - i64::from(previous_sensor.0));
    row.put(hour, out);
}

fn get_row(previous: HourKey, input: &mut Input<'_>) -> Decoded<(HourKey, Hourly)> {
    let (previous_hour, previous_sensor) = previous;
    let hour = previous_hour.wrapping_add(input.signed()? as i32);
    let sensor = SensorId(previous_sensor.0.wrapping_add(input.signed()? as u32));
    Ok(((hour, sensor), Hourly::get(hour, input)?))
}

/// Merges neighbours that are parts of one row.
pub(super) fn merge_parts(parts: impl Iterator<Item = (HourKey, Hourly)>) -> impl Iterator<Item = (HourKey, Hourly)> {
    parts.coalesce(|(key, mut row), (next_key, next)| {
        if key != next_key {
            return Err(((key, row), (next_key, next)));
        }
        row.merge(&next);
        Ok((key, row))
    })
}

impl PackedHours {
    /// `parts` come in the order of their keys.
    fn from_sorted(parts: impl Iterator<Item = (HourKey, Hourly)>) -> PackedHours {
        let mut bytes = Vec::new();
        let mut previous = ORIGIN;
        let mut len = 0;
        for (key, row) in merge_parts(parts) {
            debug_assert!(len == 0 || previous < key, "rows are packed in the order of their keys");
            put_row(previous, key, &row, &mut bytes);
            previous = key;
            len += 1;
        }
        bytes.shrink_to_fit();
        PackedHours { bytes: Arc::new(bytes), len, newest_hour: (len > 0).then_some(previous.0) }
    }

    pub fn from_parts(mut parts: Vec<(HourKey, Hourly)>) -> PackedHours {
        parts.sort_by_key(|(key, _)| *key);
        PackedHours::from_sorted(parts.into_iter())
    }

    pub(super) fn merged(mut lists: Vec<PackedHours>) -> PackedHours {
        lists.retain(|list| !list.is_empty());
        if lists.len() <= 1 {
            return lists.pop().unwrap_or_default();
        }
        PackedHours::from_sorted(lists.iter().map(PackedHours::iter).kmerge_by(|a, b| a.0 < b.0))
    }

    /// The rows of the hours that `keeps` picks.
    pub fn filtered(&self, keeps: impl Fn(i32) -> bool) -> PackedHours {
        PackedHours::from_sorted(self.iter().filter(|((hour, _), _)| keeps(*hour)))
    }

    /// What is left of rows that were folded by `folded_up_to`, and whose it is, after the later amendments.
    pub fn amended(&self, amendments: &Amendments, folded_up_to: Offset) -> PackedHours {
        if amendments.newest() <= folded_up_to {
            return self.clone();
        }
        let traced = self.iter().filter_map(|(key, row)| Some((amendments.trace_hour(key, folded_up_to)?, row)));
        // A merge disturbs the order only within an hour.
        let by_hour = traced.chunk_by(|((hour, _), _)| *hour);
        PackedHours::from_sorted(by_hour.into_iter().flat_map(|(_, rows)| rows.sorted_by_key(|(key, _)| *key)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (HourKey, Hourly)> {
        let mut input = Input(&self.bytes);
        let mut previous = ORIGIN;
        (0..self.len).map(move |_| {
            let (key, row) = get_row(previous, &mut input).expect("the rows were encoded or checked here");
            previous = key;
            (key, row)
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn newest_hour(&self) -> Option<i32> {
        self.newest_hour
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.count(self.len);
        out.raw(&self.bytes);
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<PackedHours> {
        let len: usize = input.narrow()?;
        let start = input.0;
        let mut previous = ORIGIN;
        // Every row is decoded once here, so that `iter` cannot fail.
        for _ in 0..len {
            previous = get_row(previous, input)?.0;
        }
        let bytes = start[..start.len() - input.0.len()].to_vec();
        Ok(PackedHours { bytes: Arc::new(bytes), len, newest_hour: (len > 0).then_some(previous.0) })
    }
}
