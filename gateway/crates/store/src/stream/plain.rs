//! Plain readings, which nearly all events are: good numbers that claim no other time.
//!
//! The writer folds many of them at a time. In a short loop for each stage, with all that makes them plain known
//! beforehand, the same steps take far fewer instructions than they do for an [`Event`](millrace_model::Event).

use millrace_model::{Offset, Quality, Reading, SensorId, Time};

/// So many stay in the nearest cache from one stage to the next.
const READINGS_MAX: usize = 128;

#[derive(Clone, Copy, Debug)]
struct Plain {
    sensor: SensorId,
    starts_message: bool,
    time: Time,
    value: f64,
}

/// They follow each other in the stream, and arrived together.
#[derive(Debug, Default)]
pub struct PlainReadings {
    after: Offset,
    pub arrived: Time,
    readings: Vec<Plain>,
}

impl PlainReadings {
    #[inline(always)]
    pub(super) fn takes(reading: &Reading) -> bool {
        reading.quality == Quality::Good && reading.claimed.is_none() && !reading.is_text()
    }

    /// Empties it, for the readings after this offset.
    pub(super) fn restart(&mut self, after: Offset, arrived: Time) {
        self.after = after;
        self.arrived = arrived;
        self.readings.clear();
    }

    #[inline(always)]
    pub(super) fn push(&mut self, sensor: SensorId, reading: &Reading, starts_message: bool) {
        debug_assert!(PlainReadings::takes(reading) && reading.offset == self.last() + 1);
        self.readings.push(Plain { sensor, starts_message, time: reading.time, value: reading.raw });
    }

    pub(super) fn is_full(&self) -> bool {
        self.readings.len() >= READINGS_MAX
    }

    pub fn is_empty(&self) -> bool {
        self.readings.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.readings.len() as u64
    }

    pub fn last(&self) -> Offset {
        self.after + self.count()
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (SensorId, Reading)> {
        self.readings.iter().zip(self.after + 1..).map(|(&Plain { sensor, time, value, .. }, offset)| {
            (sensor, Reading { offset, time, raw: value, quality: Quality::Good, claimed: None })
        })
    }

    /// The offsets of those that start a message.
    pub(super) fn message_starts(&self) -> impl DoubleEndedIterator<Item = Offset> {
        let starts = self.readings.iter().enumerate().filter(|(_, plain)| plain.starts_message);
        starts.map(|(index, _)| self.after + 1 + index as u64)
    }
}
