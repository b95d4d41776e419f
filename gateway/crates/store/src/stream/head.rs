//! One log file's events in memory, by sensor and compactly, until they are sealed.
//!
//! Queries read the head and never the log, which only recovery does. Facts are kept by sensor. Changelogs and the
//! starts of messages are kept in offset order beside them, so that a replay can put the stream together again.

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Body, Event, Gap, Offset, Reading, SensorId, Time, WaveBlock};

use super::entry::put_change;
use super::outline::Outline;
use super::series::BySensor;
use super::texts::TextChanges;

/// A replay decodes at most this many messages or changes that it does not need.
const RUN_ITEMS_MAX: u32 = 1024;
/// A message takes two bytes, and seldom more.
const RUN_BYTES_USUAL: usize = RUN_ITEMS_MAX as usize * 9 / 4;

/// Items that carry an offset, in order, as runs that decode on their own. A run is keyed by its first offset.
#[derive(Clone, Debug, Default)]
pub(super) struct Runs {
    pub runs: Vec<(Offset, Vec<u8>)>,
    in_run: u32,
    previous: Offset,
}

impl Runs {
    /// Writes the item's offset. Returns where to write the rest of it, and whether it is the first of its run.
    #[inline]
    fn start(&mut self, offset: Offset) -> (&mut Vec<u8>, bool) {
        if self.in_run == 0 {
            if let Some((_, full)) = self.runs.last_mut() {
                full.shrink_to_fit();
            }
            self.runs.push((offset, Vec::with_capacity(RUN_BYTES_USUAL)));
            self.previous = 0;
        }
        self.in_run = (self.in_run + 1) % RUN_ITEMS_MAX;
        let last = self.runs.len() - 1;
        let out = &mut self.runs[last].1;
        out.steady_varint(offset - self.previous);
        self.previous = offset;
        (out, self.in_run == 1)
    }
}

/// The runs that may hold the item at or before `after + 1`, or any later one up to `up_to`.
pub(super) fn runs_within<T>(runs: &[(Offset, T)], after: Offset, up_to: Offset) -> &[(Offset, T)] {
    let start = runs.partition_point(|(first, _)| *first <= after + 1).saturating_sub(1);
    let end = runs.partition_point(|(first, _)| *first <= up_to);
    &runs[start..end.max(start)]
}

/// Decodes a run of messages: each one's first offset, and its arrival.
pub(super) fn get_messages(mut input: Input<'_>, messages: &mut Vec<(Offset, Time)>) -> Decoded<()> {
    let mut offset = 0;
    let mut arrived = Time(0);
    while !input.is_empty() {
        offset += input.varint()?;
        arrived = input.time(arrived)?;
        messages.push((offset, arrived));
    }
    Ok(())
}

#[derive(Clone, Debug)]
pub struct Head {
    pub outline: Outline,
    pub(super) readings: BySensor<Reading>,
    pub(super) blocks: BySensor<WaveBlock>,
    pub texts: TextChanges,
    pub(super) changes: Runs,
    pub(super) messages: Runs,
    /// Of the last message, which the next is a difference from.
    arrived: Time,
}

impl Head {
    pub fn new(after: Offset) -> Head {
        Head {
            outline: Outline::new(after),
            readings: BySensor::new(),
            blocks: BySensor::new(),
            texts: TextChanges::default(),
            changes: Runs::default(),
            messages: Runs::default(),
            arrived: Time(0),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, event: &Event) {
        debug_assert!(event.offset > self.outline.last, "events come in offset order");
        match &event.body {
            Body::Reading(sensor, reading) => {
                self.readings.push(*sensor, reading);
                self.outline.facts.include(reading);
                self.outline.readings += 1;
                if let Some(text) = &event.text {
                    self.texts.push(*sensor, reading.offset, text);
                }
            }
            Body::Waveform(sensor, block) => self.push_block(*sensor, block),
            Body::Change(change) => {
                let (out, _) = self.changes.start(event.offset);
                put_change(change, out);
            }
        }
        if event.message == event.offset {
            let (out, first) = self.messages.start(event.offset);
            out.time(event.arrived, if first { Time(0) } else { self.arrived });
            self.arrived = event.arrived;
        }

        let outline = &mut self.outline;
        if event.arrived >= Time::GATEWAY_CLOCK_MIN {
            outline.arrivals.include(event.arrived);
            outline.last_arrival = event.arrived;
            outline.lead_ns = outline.lead_ns.max(outline.facts.times.max.0.saturating_sub(event.arrived.0));
        } else if matches!(&event.body, Body::Reading(_, reading) if reading.is_dated_on_arrival(event.arrived)) {
            outline.lead_ns = Outline::LEAD_UNKNOWN;
        }
        outline.last = event.offset;
    }

    #[inline(never)]
    fn push_block(&mut self, sensor: SensorId, block: &WaveBlock) {
        self.blocks.push(sensor, block);
        self.outline.facts.include(block);
    }

    /// Notes that the events from here up to `last` are lost.
    pub fn lose(&mut self, last: Offset) {
        debug_assert!(last > self.outline.last, "a gap holds at least one event");
        self.outline.gaps.push(Gap { first_offset: self.outline.last + 1, last_offset: last, from: None, to: None });
        self.outline.last = last;
    }

    pub fn is_empty(&self) -> bool {
        self.outline.last == self.outline.after
    }
}
