//! Writing a segment: from a head when a log is sealed, or from other segments when `merge` joins them.
//!
//! The body is the changelogs, the columns, the texts, the index, the messages and the changelogs again, with a copy of the summary
//! on each side. It is built whole in memory, and takes its name only once it is durable.

use std::io;

use millrace_model::codec::{Decoded, Input, Put, append_checksum};
use millrace_model::{Offset, Reading, SensorId, Time, ValueRange};

use super::columns::ColumnBlock;
use super::index::{IndexEntry, put_page};
use super::residuals::Packer;
use super::trend::Trend;
use super::{SENSOR_BITMAP_BYTES_MAX, Section, Segment, body_position};
use crate::disk::Volume;
use crate::stream::chunk::Chunked;
use crate::stream::compression::deflate;
use crate::stream::files::header;
use crate::stream::head::Head;
use crate::stream::outline::{Extent, Outline};
use crate::stream::runs::get_messages;
use crate::stream::texts::TextChanges;

/// A point query decodes a whole block, and every block pays for pco's tables: these sizes balance the two.
const COLUMN_READINGS_MAX: usize = 2048;
const BLOCK_READINGS_MIN: usize = 384;
pub(super) const PAGE_ENTRIES_MIN: usize = 128;
/// Of the head's runs of messages, in one section.
const MESSAGE_RUNS_MAX: usize = 16;
const OWN_BYTES: &str = "a head decodes the bytes that it encoded";
/// The section of a column whose block is still being filled. A real one has at least its checksum.
const UNWRITTEN: Section = Section { position: 0, bytes: 0 };

/// Appends what `write` writes, and its checksum.
fn section(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Section {
    let start = bytes.len();
    write(bytes);
    append_checksum(bytes, start);
    Section { position: start as u64, bytes: (bytes.len() - start) as u64 }
}

/// Takes the facts sensor by sensor, then the texts, then the messages.
pub(super) struct SegmentBuilder {
    segment: Segment,
    body: Vec<u8>,
    /// Deflated runs, kept for their second copy.
    changes: Vec<(Offset, Vec<u8>)>,
    /// The present sensor's readings that are in no column yet.
    pub readings: Vec<Reading>,
    block: ColumnBlock,
    /// The entries that are in no page yet. A page takes a tenth of their memory, so it is made as soon as it can be.
    unpaged: Vec<IndexEntry>,
    /// The pages. Until it joins the body, their sections count from its own start.
    index: Vec<u8>,
}

impl SegmentBuilder {
    pub fn new(outline: Outline, changes: Vec<(Offset, Vec<u8>)>) -> SegmentBuilder {
        // Growing from nothing would leave a freed block of each size in the heap.
        let mut body = Vec::with_capacity((outline.readings * 3).min(4 << 20) as usize);
        let mut segment = Segment::bare(outline);
        for (first, run) in &changes {
            segment.changes.push((*first, [section(&mut body, |out| out.raw(run)); 2]));
        }
        let block = ColumnBlock::default();
        SegmentBuilder { segment, body, changes, readings: Vec::new(), block, unpaged: Vec::new(), index: Vec::new() }
    }

    /// Ends the column, if it has so many readings that `more` would make it too long.
    pub fn make_room(&mut self, sensor: SensorId, more: usize) {
        if self.readings.len() + more > COLUMN_READINGS_MAX {
            self.end_column(sensor);
        }
    }

    fn end_column(&mut self, sensor: SensorId) {
        if self.readings.is_empty() {
            return;
        }
        // Where readings came late, this leaves only the offsets irregular, rather than the times and the values.
        sort_by_time(&mut self.readings);
        let is_long = self.readings.len() >= BLOCK_READINGS_MIN;
        if is_long {
            // A long column gets a block of its own, so that reading a short one never decodes it.
            self.end_block();
        }
        let slot = self.block.push(&self.readings);
        let extent = Extent::of(&self.readings);
        // A short column's extremes would be a good part of its size, and its block is decoded for its neighbours anyway.
        let values = if is_long { ValueRange::over(self.readings.iter().map(Reading::value)) } else { ValueRange::ALL };
        self.unpaged.push(IndexEntry { sensor, waveform: false, extent, values, section: UNWRITTEN, slot });
        self.readings.clear();
        if self.block.readings() >= BLOCK_READINGS_MIN {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        if self.block.readings() == 0 {
            return;
        }
        let section = section(&mut self.body, |out| self.block.drain_into(out));
        for entry in self.unpaged.iter_mut().filter(|entry| entry.section == UNWRITTEN) {
            entry.section = section;
        }
    }

    /// Most of a waveform block's bytes are its hash, so the head's encoding of a run is kept.
    pub fn add_waveforms(&mut self, sensor: SensorId, extent: Extent, run: &[u8]) {
        let section = section(&mut self.body, |out| out.raw(run));
        self.unpaged.push(IndexEntry { sensor, waveform: true, extent, values: ValueRange::ALL, section, slot: 0 });
    }

    pub fn end_sensor(&mut self, sensor: SensorId) {
        self.end_column(sensor);
        while let Some(last) = self.unpaged.get(PAGE_ENTRIES_MIN - 1) {
            // A page runs on to the end of its last sensor.
            let count = self.unpaged.partition_point(|entry| entry.sensor <= last.sensor);
            if self.unpaged[..count].iter().rev().any(|entry| entry.section == UNWRITTEN) {
                break;
            }
            self.end_page(count);
        }
    }

    fn end_page(&mut self, count: usize) {
        let page = &self.unpaged[..count];
        let section = section(&mut self.index, |out| put_page(page, out));
        self.segment.pages.push((page[0].sensor.0.into(), section));
        let bitmap = &mut self.segment.sensors;
        for IndexEntry { sensor, .. } in self.unpaged.drain(..count) {
            bitmap.resize((sensor.index() / 8 + 1).min(SENSOR_BITMAP_BYTES_MAX), 0);
            if let Some(bits) = bitmap.get_mut(sensor.index() / 8) {
                *bits |= 1 << (sensor.0 % 8);
            }
        }
    }

    /// Follows the last sensor.
    pub fn end_facts(&mut self, texts: &TextChanges) {
        self.end_block();
        if !self.unpaged.is_empty() {
            self.end_page(self.unpaged.len());
        }
        for (first, page) in texts.pages() {
            self.segment.texts.push((first, section(&mut self.body, |out| out.raw(&page))));
        }
        for (_, page) in &mut self.segment.pages {
            page.position += self.body.len() as u64;
        }
        self.body.extend(std::mem::take(&mut self.index));
    }

    pub fn add_messages(&mut self, first: Offset, write: impl FnOnce(&mut Vec<u8>)) {
        self.segment.messages.push((first, section(&mut self.body, write)));
    }

    /// The segment, and its file's bytes in three pieces.
    pub fn finish(self) -> (Segment, [Vec<u8>; 3]) {
        let SegmentBuilder { mut segment, mut body, changes, .. } = self;
        for ((_, run), (_, copies)) in changes.iter().zip(&mut segment.changes) {
            copies[1] = section(&mut body, |out| out.raw(run));
        }
        segment.sensors.shrink_to_fit();

        let mut summary = Vec::new();
        section(&mut summary, |out| segment.put(out));
        segment.body_position = body_position(summary.len() as u64);
        let length = (summary.len() as u32).to_le_bytes();
        let front = [&header()[..], &length, &summary].concat();
        let back = [&summary[..], &length].concat();
        (segment, [front, body, back])
    }
}

/// Those of one time keep their order.
fn sort_by_time(readings: &mut [Reading]) {
    if readings.is_sorted_by_key(|reading| reading.time) {
        return;
    }
    // The late ones are mostly in order among themselves, so they are set apart and merged back in from the end.
    let mut late = Vec::with_capacity(readings.len());
    let mut timely = 0;
    let mut newest = Time::MIN;
    for at in 0..readings.len() {
        let reading = readings[at];
        if reading.time < newest {
            late.push(reading);
        } else {
            newest = reading.time;
            readings[timely] = reading;
            timely += 1;
        }
    }
    late.sort_by_key(|reading| reading.time);
    for (earlier_late, reading) in late.iter().enumerate().rev() {
        // A timely one of the same time came before it.
        while timely > 0 && readings[timely - 1].time > reading.time {
            readings[timely + earlier_late] = readings[timely - 1];
            timely -= 1;
        }
        readings[timely + earlier_late] = *reading;
    }
}

fn put_sealed_messages(messages: &[(Offset, Time)], out: &mut Vec<u8>) {
    out.count(messages.len());
    let (offsets, arrivals): (Vec<_>, Vec<_>) = messages.iter().map(|(offset, time)| (*offset as i64, time.0)).unzip();
    for mut run in [offsets, arrivals] {
        Trend::extract(&mut run).put(&Trend::default(), out);
        Packer::default().put(&run, None, out);
    }
}

pub fn get_sealed_messages(mut input: Input<'_>, messages: &mut Vec<(Offset, Time)>) -> Decoded<()> {
    let count = input.narrow()?;
    let mut runs = [Vec::new(), Vec::new()];
    for run in &mut runs {
        let trend = Trend::get(&Trend::default(), &mut input)?;
        Packer::default().get(&mut input, count, run)?;
        trend.restore(run);
    }
    let [offsets, arrivals] = runs;
    messages.extend(offsets.into_iter().zip(arrivals).map(|(offset, time)| (offset as Offset, Time(time))));
    Ok(())
}

impl Segment {
    /// The segment that holds a head's events, and its file's bytes in three pieces.
    pub fn encode(head: &Head) -> (Segment, [Vec<u8>; 3]) {
        let changes = head.changes.runs.iter().map(|(first, run)| (*first, deflate(run))).collect();
        let mut builder = SegmentBuilder::new(head.outline.clone(), changes);
        for number in 0..head.readings.sensors().max(head.blocks.sensors()) {
            let sensor = SensorId(number as u32);
            for (_, chunk) in head.readings.chunks(number) {
                builder.make_room(sensor, 1);
                Reading::get_chunk(chunk, &mut builder.readings).expect(OWN_BYTES);
            }
            for (&extent, Input(run)) in head.blocks.chunks(number) {
                builder.add_waveforms(sensor, extent, run);
            }
            builder.end_sensor(sensor);
        }
        builder.end_facts(&head.texts);
        for runs in head.messages.starts.runs.chunks(MESSAGE_RUNS_MAX) {
            let mut messages = Vec::new();
            for (_, run) in runs {
                get_messages(Input(run), &mut messages).expect(OWN_BYTES);
            }
            let (first, _) = runs[0];
            builder.add_messages(first, |out| put_sealed_messages(&messages, out));
        }
        builder.finish()
    }

    /// Writes a head's segment durably. The caller then removes its log.
    pub fn seal(volume: &Volume, head: &Head) -> io::Result<Segment> {
        Segment::store(volume, Segment::encode(head))
    }

    pub(super) fn store(
        volume: &Volume,
        (segment, [front, body, back]): (Segment, [Vec<u8>; 3]),
    ) -> io::Result<Segment> {
        volume.replace(&segment.name().to_string(), &[&front, &body, &back])?;
        Ok(segment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::entry::Entry;

    #[test]
    fn readings_of_one_time_stay_in_the_order_of_their_offsets() {
        let mut random = fastrand::Rng::with_seed(1);
        for lateness in [0, 2, 50] {
            let time_of = |offset: u64| Time(offset as i64 / 3 - random.i64(0..=lateness));
            let reading = |(offset, time)| Reading { offset, time, ..Reading::ORIGIN };
            let mut readings = Vec::from_iter((0..).zip((0..300).map(time_of)).map(reading));
            sort_by_time(&mut readings);
            assert_eq!(readings.len(), 300);
            assert!(readings.is_sorted_by(|a, b| (a.time, a.offset) < (b.time, b.offset)));
        }
    }
}
