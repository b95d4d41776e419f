//! One log file's events in memory, by sensor and compactly, until they are sealed.
//!
//! Queries read the head and never the log, which only recovery does. Facts are kept by sensor. Changelogs and the
//! starts of messages are kept in offset order beside them, so that a replay can put the stream together again.

use millrace_model::{Body, Event, Gap, Offset, Reading, SensorId, Time, WaveBlock};

use super::entry::put_change;
use super::outline::Outline;
use super::plain::PlainReadings;
use super::runs::{Messages, Runs};
use super::series::BySensor;
use super::texts::TextChanges;

#[derive(Clone, Debug)]
pub struct Head {
    pub outline: Outline,
    pub(super) readings: BySensor<Reading>,
    pub(super) blocks: BySensor<WaveBlock>,
    pub texts: TextChanges,
    pub(super) changes: Runs,
    pub(super) messages: Messages,
}

impl Head {
    pub fn new(after: Offset) -> Head {
        Head {
            outline: Outline::new(after),
            readings: BySensor::new(),
            blocks: BySensor::new(),
            texts: TextChanges::default(),
            changes: Runs::default(),
            messages: Messages::default(),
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
            Body::Change(change) => put_change(change, self.changes.start(event.offset)),
        }
        if event.message == event.offset {
            self.messages.push(event.offset, event.arrived);
        }
        let is_dated = || matches!(&event.body, Body::Reading(_, it) if it.is_dated_on_arrival(event.arrived));
        self.reach(event.offset, event.arrived, is_dated);
    }

    /// As [`Head::push`] for each, of at least one.
    pub fn push_plain(&mut self, plain: &PlainReadings) {
        for (sensor, reading) in plain.iter() {
            self.readings.push(sensor, &reading);
        }
        let mut facts = self.outline.facts;
        plain.iter().for_each(|(_, reading)| facts.include(&reading));
        self.outline.facts = facts;
        self.outline.readings += plain.count();
        plain.message_starts().for_each(|offset| self.messages.push(offset, plain.arrived));
        let is_dated = || plain.iter().any(|(_, reading)| reading.is_dated_on_arrival(plain.arrived));
        self.reach(plain.last(), plain.arrived, is_dated);
    }

    /// Ends the events up to `last`, which arrived together. `is_dated` says whether any was dated on arrival.
    #[inline(always)]
    fn reach(&mut self, last: Offset, arrived: Time, is_dated: impl FnOnce() -> bool) {
        let outline = &mut self.outline;
        if arrived >= Time::GATEWAY_CLOCK_MIN {
            outline.arrivals.include(arrived);
            outline.last_arrival = arrived;
            outline.lead_ns = outline.lead_ns.max(outline.facts.times.max.0.saturating_sub(arrived.0));
        } else if is_dated() {
            outline.lead_ns = Outline::LEAD_UNKNOWN;
        }
        outline.last = last;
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
