//! The arithmetic of a step function: one sensor's readings, in the order of time, into the sums of a bucket.
//!
//! A step lies between two successive numbers. A bad reading between them ends the hold but not the step, so what a
//! counter gained during an outage is counted when it is read again.

use std::time::Duration;

use millrace_model::{Extremes, Reading, Sum, Time};

use super::BucketRow;
use crate::tables::Hourly;

/// 2^-64. Nanoseconds at this scale are below 1, so no product with a value overflows, and nothing is rounded by it.
const WEIGHT_PER_NS: f64 = 1.0 / (1u128 << 64) as f64;

/// What is carried from one bucket into the next.
#[derive(Debug)]
pub(super) struct Steps {
    /// The last reading so far.
    pub current: Option<Reading>,
    /// Where the next step starts.
    pub last_number: Option<f64>,
    hold_ns: i64,
    now: Time,
    counter_max: Option<f64>,
}

/// One bucket so far.
#[derive(Debug, Default)]
pub(super) struct Totals {
    /// The holds are counted up to here.
    reached: Time,
    pub numbers: Option<Hourly>,
    texts: u64,
    first: Option<f64>,
    text_ns: u64,
    number_ns: u64,
    on_ns: u64,
    weighted: Sum,
    /// Of the numbers that were in force.
    held: Option<Extremes<f64>>,
    starts: u64,
    increase: Sum,
}

impl Totals {
    pub fn starting_at(start: Time) -> Totals {
        Totals { reached: start, ..Totals::default() }
    }

    pub fn has_numbers(&self) -> bool {
        self.numbers.is_some() || self.number_ns > 0
    }
}

impl Steps {
    pub fn new(hold: Option<Duration>, now: Time, counter_max: Option<u64>) -> Steps {
        let hold_ns = hold.map_or(i64::MAX, |hold| Time(0).plus(hold).0);
        Steps { current: None, last_number: None, hold_ns, now, counter_max: counter_max.map(|max| max as f64) }
    }

    #[inline]
    fn end_of_hold(&self, reading: &Reading) -> Time {
        Time(reading.time.0.saturating_add(self.hold_ns)).min(self.now)
    }

    /// `reading`, if it is still in force at `time` should no other have come.
    pub fn in_force(&self, reading: Option<Reading>, time: Time) -> Option<Reading> {
        reading.filter(|reading| !reading.quality.is_bad() && time < self.end_of_hold(reading))
    }

    /// Counts the hold of the current reading up to `time`.
    #[inline]
    pub fn hold_until(&self, time: Time, totals: &mut Totals) {
        let from = std::mem::replace(&mut totals.reached, time);
        let Some(current) = &self.current else { return };
        let nanos = time.min(self.end_of_hold(current)).nanos_since(from);
        match current.value() {
            _ if nanos == 0 || current.quality.is_bad() => {}
            None => totals.text_ns += nanos,
            Some(value) => {
                totals.number_ns += nanos;
                totals.on_ns += if value == 0.0 { 0 } else { nanos };
                totals.weighted.merge(Sum::of(value * (nanos as f64 * WEIGHT_PER_NS)));
                totals.held.get_or_insert(Extremes::of(value)).merge(&Extremes::of(value));
            }
        }
    }

    /// Takes the next reading, which lies in the bucket of `totals`.
    #[inline]
    pub fn add(&mut self, reading: &Reading, totals: &mut Totals) {
        self.hold_until(reading.time, totals);
        self.current = Some(*reading);
        let Some(value) = reading.value() else {
            totals.texts += u64::from(reading.is_text());
            return;
        };
        let one = Hourly::of(reading.time, value);
        match &mut totals.numbers {
            Some(numbers) => numbers.merge(&one),
            None => (totals.numbers, totals.first) = (Some(one), Some(value)),
        }
        if let Some(before) = self.last_number.replace(value) {
            totals.starts += u64::from(before == 0.0 && value != 0.0);
            totals.increase.merge(Sum::of(self.gain(before, value)));
        }
    }

    /// What a counter gained between two readings.
    #[inline]
    fn gain(&self, before: f64, after: f64) -> f64 {
        match self.counter_max {
            _ if after >= before => after - before,
            Some(max) if before <= max => (max - before) + 1.0 + after,
            _ => after,
        }
    }

    /// Fills in the columns that the bucket's own readings give.
    pub fn describe_readings(&self, totals: &Totals, row: &mut BucketRow) {
        describe_numbers(totals.numbers, row);
        row.count = row.count.map(|numbers| numbers + totals.texts);
        row.first = totals.first;
        row.last = totals.first.and(self.last_number);
    }
}

/// Fills in the columns that hourly rows can give too.
pub(super) fn describe_numbers(numbers: Option<Hourly>, row: &mut BucketRow) {
    row.count = Some(numbers.map_or(0, |numbers| numbers.count));
    row.min = numbers.map(|numbers| numbers.extremes.min);
    row.max = numbers.map(|numbers| numbers.extremes.max.value);
    row.mean = numbers.map(|numbers| numbers.mean());
}

impl Totals {
    /// Fills in the columns that depend on what was in force. Of text, only `covered_s` means anything.
    pub fn describe_holds(&self, is_text: bool, row: &mut BucketRow) {
        let seconds = |nanos: u64| Duration::from_nanos(nanos).as_secs_f64();
        row.covered_s = Some(seconds(self.number_ns + self.text_ns));
        row.on_s = (!is_text).then(|| seconds(self.on_ns));
        row.time_avg = self.held.map(|held| {
            let mean = self.weighted.total() / (self.number_ns as f64 * WEIGHT_PER_NS);
            // Rounding must not put it outside the values.
            mean.clamp(held.min, held.max)
        });
    }

    /// Fills in the columns that depend on the number before the bucket.
    pub fn describe_steps(&self, row: &mut BucketRow) {
        row.starts = Some(self.starts);
        row.increase = Some(self.increase.total()).filter(|increase| increase.is_finite());
    }
}
