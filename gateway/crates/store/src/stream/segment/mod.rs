//! A sealed segment: a stretch of the stream as per-sensor columns, compressed and never changed again.
//!
//! Only its summary stays in memory. The summary and the changelog are written twice, far apart, since every reading
//! depends on them; any other damaged place costs only the block or index page that it lies in.

mod columns;
mod index;
mod merge;
#[cfg(test)]
mod properties;
mod residuals;
mod rice;
mod trend;
mod write;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use columns::ColumnBlock;
pub(super) use index::{IndexEntry, get_page};
use millrace_model::{Gap, Offset, SensorId, Span};
pub(super) use write::get_sealed_messages;

use super::codec::{Corrupt, Decoded, Input, Put, checked};
use super::files::{HEADER_BYTES, Name, either_copy, length_at};
use super::outline::Outline;
use super::texts::TextKey;
use crate::disk::{Handle, Volume};

/// Numbers are never reused, and a bit for each that was ever given out would grow without end.
const SENSOR_BITMAP_BYTES_MAX: usize = 16 << 10;

pub(super) type SegmentKey = (Offset, Offset);

/// A checksummed run of bytes, counted from the start of the segment's body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Section {
    pub position: u64,
    pub bytes: u64,
}

impl Section {
    fn put(&self, out: &mut Vec<u8>) {
        out.varint(self.position);
        out.varint(self.bytes);
    }

    fn get(input: &mut Input<'_>) -> Decoded<Section> {
        Ok(Section { position: input.varint()?, bytes: input.varint()? })
    }
}

#[derive(Debug)]
pub struct Segment {
    pub outline: Outline,
    /// A bit for each sensor that has a fact here.
    sensors: Vec<u8>,
    /// The index's pages, each keyed by its first sensor. One sensor's entries are never split between pages.
    pub(super) pages: Vec<(u64, Section)>,
    /// Each keyed by its first offset.
    pub(super) messages: Vec<(Offset, Section)>,
    pub(super) changes: Vec<(Offset, [Section; 2])>,
    /// The pages of its texts, each keyed by its first change.
    pub(super) texts: Vec<(TextKey, Section)>,
    body_position: u64,
    damaged: AtomicBool,
}

impl Segment {
    /// Reads a segment's summary. One that has lost both copies comes back as a segment that is all gap.
    pub fn open(volume: &Volume, after: Offset, last: Offset) -> io::Result<Segment> {
        let file = volume.open(&Name::Segment(after, last).to_string())?;
        let size = file.size()?;
        let mut is_damaged = false;
        let summary = either_copy(|copy| {
            // One copy follows its length at the front of the file, and the other precedes it at the back.
            let end = size.saturating_sub(4);
            let bytes = length_at(&file, if copy == 0 { HEADER_BYTES as u64 } else { end })?.min(end);
            let position = if copy == 0 { HEADER_BYTES as u64 + 4 } else { end - bytes };
            let stored = file.read_or_zeros(position, bytes)?;
            let segment = checked(&stored).and_then(|mut input| Segment::get(&mut input, bytes)).ok();
            let segment = segment.filter(|segment| (segment.outline.after, segment.outline.last) == (after, last));
            is_damaged |= segment.is_none();
            Ok(segment.ok_or(Corrupt))
        })?;
        let segment = summary.unwrap_or_else(|Corrupt| Segment::lost(after, last));
        if is_damaged {
            segment.mark_damaged();
        }
        Ok(segment)
    }

    /// Stands in for a stretch of the stream of which nothing is left.
    pub fn lost(after: Offset, last: Offset) -> Segment {
        Segment::bare(Outline { last, gaps: vec![Gap::new(after + 1, last, Span::ALL)], ..Outline::new(after) })
    }

    fn bare(outline: Outline) -> Segment {
        Segment {
            outline,
            sensors: Vec::new(),
            pages: Vec::new(),
            messages: Vec::new(),
            changes: Vec::new(),
            texts: Vec::new(),
            body_position: 0,
            damaged: false.into(),
        }
    }

    pub fn name(&self) -> Name {
        Name::Segment(self.outline.after, self.outline.last)
    }

    /// It may be wrongly true for a number beyond the bitmap's reach.
    pub fn holds(&self, sensor: SensorId) -> bool {
        match self.sensors.get(sensor.index() / 8) {
            Some(bits) => bits >> (sensor.0 % 8) & 1 == 1,
            None => self.sensors.len() == SENSOR_BITMAP_BYTES_MAX,
        }
    }

    /// About how many columns it has, if its sensors are many.
    pub fn columns(&self) -> u64 {
        (self.pages.len() * write::PAGE_ENTRIES_MIN) as u64
    }

    /// Whether its texts take at most about a megabyte of memory.
    pub fn has_little_text(&self) -> bool {
        self.texts.len() <= 4
    }

    /// What tells it from every other. A merged segment begins where the first of its sources did.
    pub(super) fn key(&self) -> SegmentKey {
        (self.outline.after, self.outline.last)
    }

    /// Whether a read has met damage in the file, so that eviction sets it aside instead of deleting it.
    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Relaxed)
    }

    pub(super) fn mark_damaged(&self) {
        if !self.damaged.swap(true, Relaxed) {
            tracing::error!(file = %self.name(), "a segment is damaged; what is sound in it stays readable");
        }
    }

    /// Reads a section, checks it, and decodes it.
    pub(super) fn read<T>(
        &self,
        file: &Handle,
        section: Section,
        decode: impl FnOnce(Input<'_>) -> Decoded<T>,
    ) -> io::Result<Decoded<T>> {
        let bytes = file.read_or_zeros(self.body_position + section.position, section.bytes)?;
        Ok(checked(&bytes).and_then(decode).inspect_err(|Corrupt| self.mark_damaged()))
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.outline.put(out);
        out.blob(&self.sensors);
        for directory in [&self.pages, &self.messages] {
            out.count(directory.len());
            for (key, section) in directory {
                out.varint(*key);
                section.put(out);
            }
        }
        out.count(self.changes.len());
        for (first, copies) in &self.changes {
            out.varint(*first);
            copies.iter().for_each(|copy| copy.put(out));
        }
        // A segment without text ends here, as those of earlier formats do.
        if !self.texts.is_empty() {
            out.count(self.texts.len());
        }
        for ((sensor, offset), section) in &self.texts {
            out.varint(sensor.0.into());
            out.varint(*offset);
            section.put(out);
        }
    }

    fn get(input: &mut Input<'_>, summary_bytes: u64) -> Decoded<Segment> {
        let keyed = |input: &mut Input<'_>| Ok((input.varint()?, Section::get(input)?));
        let text_page =
            |input: &mut Input<'_>| Ok(((SensorId(input.narrow()?), input.varint()?), Section::get(input)?));
        Ok(Segment {
            outline: Outline::get(input)?,
            sensors: input.blob()?.to_vec(),
            pages: input.list(keyed)?,
            messages: input.list(keyed)?,
            changes: input.list(|input| Ok((input.varint()?, [Section::get(input)?, Section::get(input)?])))?,
            texts: if input.is_empty() { Vec::new() } else { input.list(text_page)? },
            body_position: body_position(summary_bytes),
            damaged: false.into(),
        })
    }
}

fn body_position(summary_bytes: u64) -> u64 {
    HEADER_BYTES as u64 + 4 + summary_bytes
}
