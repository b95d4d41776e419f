//! A segment's index: for each column, whose it is, what it spans, and where it lies.
//!
//! It is cut into pages that are read on demand. Each entry is a difference from the one before, and a column that
//! follows its neighbour in the same block needs no location at all.

use millrace_model::SensorId;
use millrace_model::codec::{Decoded, Input, Put};

use super::Section;
use crate::stream::outline::Extent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    pub sensor: SensorId,
    /// Of waveform blocks, not readings.
    pub waveform: bool,
    pub extent: Extent,
    pub section: Section,
    /// Which of the section's columns it is.
    pub slot: u32,
}

const ORIGIN: IndexEntry = IndexEntry {
    sensor: SensorId(0),
    waveform: false,
    extent: Extent::EMPTY,
    section: Section { position: 0, bytes: 0 },
    slot: 0,
};

// The low bits of an entry's first number. The rest is the step from the previous sensor's number.
const IS_WAVEFORM: u64 = 1;
const FOLLOWS: u64 = 2;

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
}

pub fn get_page(mut input: Input<'_>) -> Decoded<Vec<IndexEntry>> {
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
