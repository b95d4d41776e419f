//! A segment's index: for each column, whose it is, what it spans, and where it lies.
//!
//! It is cut into pages that are read on demand. Each entry is a difference from the one before, and a column that
//! follows its neighbour in the same block needs no location at all. The extremes of the long columns come last,
//! and a page may end without them.

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{SensorId, ValueRange};

use super::Section;
use crate::stream::outline::Extent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IndexEntry {
    pub sensor: SensorId,
    /// Of waveform blocks, not readings.
    pub waveform: bool,
    pub extent: Extent,
    /// [`ValueRange::ALL`] if they are not stored.
    pub values: ValueRange,
    pub section: Section,
    /// Which of the section's columns it is.
    pub slot: u32,
}

const ORIGIN: IndexEntry = IndexEntry {
    sensor: SensorId(0),
    waveform: false,
    extent: Extent::EMPTY,
    values: ValueRange::ALL,
    section: Section { position: 0, bytes: 0 },
    slot: 0,
};

// The low bits of an entry's first number. The rest is the step from the previous sensor's number.
const IS_WAVEFORM: u64 = 1;
const FOLLOWS: u64 = 2;
// The low bits of the number before a column's extremes. The rest is the step from the last entry that had some.
const HAS_NUMBERS: usize = 1;
const HAS_NULL: usize = 2;

pub(super) fn put_page(entries: &[IndexEntry], out: &mut Vec<u8>) {
    debug_assert!(entries.is_sorted_by_key(|entry| entry.sensor), "a page is searched by sensor");
    out.count(entries.len());
    for (entry, previous) in entries.iter().zip(std::iter::once(&ORIGIN).chain(entries)) {
        let follows = entry.section == previous.section && entry.slot == previous.slot + 1;
        let mut lead = u64::from(entry.sensor.0 - previous.sensor.0) << 2;
        if follows {
            lead |= FOLLOWS;
        }
        if entry.waveform {
            lead |= IS_WAVEFORM;
        }
        out.varint(lead);
        entry.extent.put(&previous.extent, out);
        if !follows {
            out.signed(entry.section.position.wrapping_sub(previous.section.position + previous.section.bytes) as i64);
            out.varint(entry.section.bytes);
            out.varint(entry.slot.into());
        }
    }
    put_extremes(entries, out);
}

fn put_extremes(entries: &[IndexEntry], out: &mut Vec<u8>) {
    let mut previous = 0;
    for (index, IndexEntry { values, .. }) in entries.iter().enumerate() {
        if *values == ValueRange::ALL {
            continue;
        }
        let flags = usize::from(values.has_numbers()) * HAS_NUMBERS + usize::from(values.has_null) * HAS_NULL;
        out.count((index - previous) << 2 | flags);
        previous = index;
        if values.has_numbers() {
            out.value(values.min);
            out.value(values.max);
        }
    }
}

pub fn get_page(mut input: Input<'_>) -> Decoded<Vec<IndexEntry>> {
    let mut entries = get_entries(&mut input)?;
    let mut index = 0;
    while !input.is_empty() {
        let lead: usize = input.narrow()?;
        index += lead >> 2;
        let values = &mut entries.get_mut(index).ok_or(Corrupt)?.values;
        *values = ValueRange { has_null: lead & HAS_NULL != 0, ..ValueRange::EMPTY };
        if lead & HAS_NUMBERS != 0 {
            values.min = input.value()?;
            values.max = input.value()?;
        }
    }
    Ok(entries)
}

fn get_entries(input: &mut Input<'_>) -> Decoded<Vec<IndexEntry>> {
    let mut entry = ORIGIN;
    input.list(|input| {
        let lead = input.varint()?;
        entry.sensor.0 = entry.sensor.0.wrapping_add((lead >> 2) as u32);
        entry.waveform = lead & IS_WAVEFORM != 0;
        entry.extent = Extent::get(&entry.extent, input)?;
        if lead & FOLLOWS == 0 {
            let position = (entry.section.position + entry.section.bytes).wrapping_add_signed(input.signed()?);
            entry.section = Section { position, bytes: input.varint()? };
            entry.slot = input.narrow()?;
        } else {
            entry.slot += 1;
        }
        Ok(entry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_come_back_for_the_columns_that_have_them() {
        let of = |values: &[Option<f64>]| ValueRange::over(values.iter().copied());
        let ranges = [of(&[Some(0.1), Some(-1e300)]), ValueRange::ALL, of(&[None]), of(&[Some(7.0), None])];
        for ranges in [&ranges[..], &ranges[1..], &ranges[1..2]] {
            let entries = Vec::from_iter(ranges.iter().map(|&values| IndexEntry { values, ..ORIGIN }));
            let mut bytes = Vec::new();
            put_page(&entries, &mut bytes);
            assert_eq!(get_page(Input(&bytes)), Ok(entries));
        }
    }
}
