//! Sealing: a head becomes the bytes of a segment.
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
use crate::stream::compression::deflate;
use crate::stream::entry::Entry;
use crate::stream::files::header;
use crate::stream::head::{Head, get_messages};
use crate::stream::outline::Extent;

/// A point query decodes a whole block, and every block pays for pco's tables: these sizes balance the two.
const COLUMN_READINGS_MAX: usize = 2048;
const BLOCK_READINGS_MIN: usize = 384;
const PAGE_ENTRIES_MIN: usize = 128;
/// Of the head's runs of messages, in one section.
const MESSAGE_RUNS_MAX: usize = 16;
const OWN_BYTES: &str = "a head decodes the bytes that it encoded";

#[derive(Default)]
struct Body {
    bytes: Vec<u8>,
    index: Vec<IndexEntry>,
    block: ColumnBlock,
    /// The index entries of the columns in `block`.
    waiting: Vec<usize>,
}

/// Appends what `write` writes, and its checksum.
fn section(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Section {
    let start = bytes.len();
    write(bytes);
    append_checksum(bytes, start);
    Section { position: start as u64, bytes: (bytes.len() - start) as u64 }
}

impl Body {
    fn add_column(&mut self, sensor: SensorId, readings: &mut [Reading]) {
        // Where readings came late, this leaves only the offsets irregular, rather than the times and the values.
        readings.sort_by_key(|reading| reading.time);
        let is_long = readings.len() >= BLOCK_READINGS_MIN;
        if is_long {
            // A long column gets a block of its own, so that reading a short one never decodes it.
            self.end_block();
        }
        let slot = self.block.push(readings);
        let extent = Extent::of(readings);
        // A short column's extremes would be a good part of its size, and its block is decoded for its neighbours anyway.
        let values = if is_long { ValueRange::over(readings.iter().map(Reading::value)) } else { ValueRange::ALL };
        self.waiting.push(self.index.len());
        self.index.push(IndexEntry { sensor, waveform: false, extent, values, section: Section::default(), slot });
        if self.block.readings() >= BLOCK_READINGS_MIN {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        if !self.waiting.is_empty() {
            let section = section(&mut self.bytes, |out| self.block.drain_into(out));
            for entry in self.waiting.drain(..) {
                self.index[entry].section = section;
            }
        }
    }

    fn add_facts(&mut self, head: &Head) {
        let mut readings = Vec::new();
        for id in 0..head.readings.sensors() as u32 {
            for (_, chunk) in head.readings.chunks(id as usize) {
                if readings.len() >= COLUMN_READINGS_MAX {
                    self.add_column(SensorId(id), &mut readings);
                    readings.clear();
                }
                Reading::get_run(chunk, &mut readings).expect(OWN_BYTES);
            }
            if !readings.is_empty() {
                self.add_column(SensorId(id), &mut readings);
                readings.clear();
            }
        }
        self.end_block();
        // Most of a block's bytes are its hash, so the head's encoding is kept.
        for id in 0..head.blocks.sensors() as u32 {
            for (&extent, Input(chunk)) in head.blocks.chunks(id as usize) {
                let section = section(&mut self.bytes, |out| out.raw(chunk));
                let values = ValueRange::ALL;
                self.index.push(IndexEntry { sensor: SensorId(id), waveform: true, extent, values, section, slot: 0 });
            }
        }
        // The sort is stable, so each sensor's columns stay in offset order.
        self.index.sort_by_key(|entry| entry.sensor);
    }

    fn add_index(&mut self) -> Vec<(u64, Section)> {
        let mut pages = Vec::new();
        let mut rest = &self.index[..];
        while let Some(last) = rest.get(PAGE_ENTRIES_MIN - 1).or(rest.last()) {
            // A page runs on to the end of its last sensor.
            let (page, later) = rest.split_at(rest.partition_point(|entry| entry.sensor <= last.sensor));
            let section = section(&mut self.bytes, |out| put_page(page, out));
            pages.push((page[0].sensor.0.into(), section));
            rest = later;
        }
        pages
    }

    fn add_messages(&mut self, head: &Head) -> Vec<(Offset, Section)> {
        let mut sections = Vec::new();
        for runs in head.messages.runs.chunks(MESSAGE_RUNS_MAX) {
            let mut messages = Vec::new();
            for (_, run) in runs {
                get_messages(Input(run), &mut messages).expect(OWN_BYTES);
            }
            let (first, _) = runs[0];
            sections.push((first, section(&mut self.bytes, |out| put_sealed_messages(&messages, out))));
        }
        sections
    }

    /// A bit for each sensor in the index, as far as the bitmap reaches.
    fn sensor_bitmap(&self) -> Vec<u8> {
        let mut bitmap = vec![0; self.index.last().map_or(0, |entry| entry.sensor.index() / 8 + 1)];
        for entry in &self.index {
            bitmap[entry.sensor.index() / 8] |= 1 << (entry.sensor.0 % 8);
        }
        bitmap.truncate(SENSOR_BITMAP_BYTES_MAX);
        bitmap.shrink_to_fit();
        bitmap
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
        let mut segment = Segment::bare(head.outline.clone());
        let mut body = Body::default();
        let changes: Vec<_> = head.changes.runs.iter().map(|(first, run)| (*first, deflate(run))).collect();
        for (first, run) in &changes {
            segment.changes.push((*first, [section(&mut body.bytes, |out| out.raw(run)); 2]));
        }
        body.add_facts(head);
        for (first, page) in head.texts.pages() {
            segment.texts.push((first, section(&mut body.bytes, |out| out.raw(&page))));
        }
        segment.pages = body.add_index();
        segment.messages = body.add_messages(head);
        for ((_, run), (_, copies)) in changes.iter().zip(&mut segment.changes) {
            copies[1] = section(&mut body.bytes, |out| out.raw(run));
        }
        segment.sensors = body.sensor_bitmap();

        let mut summary = Vec::new();
        section(&mut summary, |out| segment.put(out));
        segment.body_position = body_position(summary.len() as u64);
        let length = (summary.len() as u32).to_le_bytes();
        let front = [&header()[..], &length, &summary].concat();
        let back = [&summary[..], &length].concat();
        (segment, [front, body.bytes, back])
    }

    /// Writes a head's segment durably. The caller then removes its log.
    pub fn seal(volume: &Volume, head: &Head) -> io::Result<Segment> {
        let (segment, [front, body, back]) = Segment::encode(head);
        volume.replace(&segment.name().to_string(), &[&front, &body, &back])?;
        Ok(segment)
    }
}
