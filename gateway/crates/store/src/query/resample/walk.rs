//! Walks along one sensor's readings in the order of time, and makes a row of each bucket.
//!
//! Of evicted readings only two things are known: which times they can have had, and the last of them. A bucket that
//! may have held one falls back on hourly rows. A later bucket carries that last reading in, or says that it cannot.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use millrace_model::{Offset, Reading, SensorInfo, Span, Text, Time};

use super::steps::{Steps, Totals, describe_numbers};
use super::{Basis, BucketRow, Resampler};
use crate::query::Queried;
use crate::query::read_snapshot::parts_within;
use crate::query::readings::First;
use crate::stream::{Extent, Visitor};
use crate::tables::{Evicted, Hourly};

/// So many readings, and so many hourly rows, are read at a time.
const BATCH_READINGS: usize = if cfg!(test) { 37 } else { 16_384 };
const BATCH_HOURS: i32 = if cfg!(test) { 5 } else { 4096 };

/// Finds the last reading before a time, and the last number.
struct Before {
    time: Time,
    up_to: Offset,
    wants_number: bool,
    reading: Option<Reading>,
    number: Option<Reading>,
}

fn place(reading: &Reading) -> (Time, Offset) {
    (reading.time, reading.offset)
}

impl Visitor<Reading> for Before {
    const NEWEST_FIRST: bool = true;
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        let to_beat = if self.wants_number { self.number } else { self.reading };
        let may_beat = to_beat.is_none_or(|best| (extent.times.max, extent.last) > place(&best));
        may_beat && extent.first <= self.up_to && extent.times.min < self.time
    }

    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset <= self.up_to && time < self.time
    }

    fn visit(&mut self, readings: &[Reading]) {
        let numbers = readings.iter().filter(|reading| reading.value().is_some());
        self.number = numbers.copied().chain(self.number).max_by_key(place);
        self.reading = readings.iter().copied().chain(self.reading).max_by_key(place);
    }
}

pub(super) struct Walk {
    sensor: Arc<SensorInfo>,
    evicted: Evicted,
    steps: Steps,
    /// Of `steps.last_number`.
    last_number_time: Time,
    /// What is left to read: the readings in this span, after this place.
    unread: Span,
    after: (Time, Offset),
    batch: Vec<Reading>,
    /// How many of the batch have been used.
    used: usize,
    /// The hourly rows of the hours in `loaded_hours`.
    hours: BTreeMap<i32, Hourly>,
    loaded_hours: Range<i32>,
    /// The last unit that was given out, so that rows share it.
    unit: Option<Text>,
}

impl Walk {
    /// Stands at the start of `span`, with the readings before it carried in.
    pub fn new(resampler: &mut Resampler, index: usize, span: Span) -> Queried<Walk> {
        let snapshot = &mut resampler.snapshot;
        let (sensor, times) = snapshot.sensors[index].clone();
        let wants_number = !sensor.meta.is_text();
        let mut before = Before { time: span.min, up_to: snapshot.offset, wants_number, reading: None, number: None };
        let mut parts = parts_within(&snapshot.parts, Span::between(Some(times.min), Some(span.min)));
        parts.sort_by_key(|(_, extent)| Reverse((extent.times.max.min(span.min), extent.last)));
        for (part, _) in parts {
            snapshot.scanner.scan(part, sensor.id, &mut before)?;
        }

        let mut steps = Steps::new(resampler.hold, resampler.now, sensor.meta.counter_max);
        steps.current = before.reading;
        steps.last_number = before.number.and_then(|reading| reading.value());
        Ok(Walk {
            evicted: snapshot.evicted(sensor.id).unwrap_or_default(),
            sensor,
            steps,
            last_number_time: before.number.map_or(Time::MIN, |reading| reading.time),
            unread: span.intersection(times),
            after: (Time::MIN, 0),
            batch: Vec::new(),
            used: 0,
            hours: BTreeMap::new(),
            loaded_hours: 0..0,
            unit: None,
        })
    }

    /// The row of the next bucket.
    pub fn bucket(&mut self, resampler: &mut Resampler, start: Time, end: Time) -> Queried<BucketRow> {
        let mut row = BucketRow { sensor: self.sensor.name.clone(), time: start, ..BucketRow::default() };
        if self.newest_evicted_before(end).is_some_and(|newest| newest >= start) {
            self.describe_evicted(resampler, end, &mut row)?;
            return Ok(row);
        }

        let (mut knows_value, knows_number) = self.carry_evicted(start);
        let mut totals = Totals::starting_at(start);
        let carried = self.steps.current.map(|reading| reading.offset);
        // A reading at the very start is what is in force there.
        self.advance(resampler, Time(start.0.saturating_add(1)).min(end), &mut totals)?;
        knows_value |= self.steps.current.map(|reading| reading.offset) != carried;
        let at_start = self.steps.in_force(self.steps.current, start).filter(|_| knows_value);
        let next = self.peek(resampler)?.filter(|reading| reading.time < end);
        self.advance(resampler, end, &mut totals)?;
        self.steps.hold_until(end, &mut totals);

        let is_text = self.sensor.meta.is_text() && !totals.has_numbers();
        let knows_steps = knows_number || totals.numbers.is_none();
        self.steps.describe_readings(&totals, &mut row);
        if knows_value {
            totals.describe_holds(is_text, &mut row);
        }
        if knows_steps && !is_text {
            totals.describe_steps(&mut row);
        }
        if let Some(reading) = &at_start {
            row.value = reading.value();
            row.state = self.sensor.state(reading).cloned();
            row.text = resampler.snapshot.text(self.sensor.id, reading)?;
        }
        row.unit = self.common_unit(at_start.or(next), self.steps.current);
        row.basis = if knows_value && knows_steps { Basis::Readings } else { Basis::Incomplete };
        Ok(row)
    }

    /// The next reading, which stays the next.
    fn peek(&mut self, resampler: &mut Resampler) -> Queried<Option<Reading>> {
        if self.used == self.batch.len() && !self.unread.is_empty() {
            self.read_batch(resampler)?;
        }
        Ok(self.batch.get(self.used).copied())
    }

    fn read_batch(&mut self, resampler: &mut Resampler) -> Queried<()> {
        let snapshot = &mut resampler.snapshot;
        // With the earliest parts first, the span narrows soon and the rest are passed over.
        let mut parts = parts_within(&snapshot.parts, self.unread);
        parts.sort_by_key(|(_, extent)| extent.times.min);
        let mut first = First::new(self.unread, self.after, snapshot.offset, BATCH_READINGS);
        first.reuse(std::mem::take(&mut self.batch));
        for (part, _) in parts {
            snapshot.scanner.scan(part, self.sensor.id, &mut first)?;
        }
        self.batch = first.finish();
        self.used = 0;
        match self.batch.get(BATCH_READINGS - 1) {
            Some(last) => (self.unread.min, self.after) = (last.time, place(last)),
            None => self.unread = Span::EMPTY,
        }
        Ok(())
    }

    /// Takes in the readings before `end`.
    fn advance(&mut self, resampler: &mut Resampler, end: Time, totals: &mut Totals) -> Queried<()> {
        while self.peek(resampler)?.is_some_and(|reading| reading.time < end) {
            for reading in self.batch[self.used..].iter().take_while(|reading| reading.time < end) {
                self.steps.add(reading, totals);
                self.used += 1;
                if reading.value().is_some() {
                    self.last_number_time = reading.time;
                }
            }
        }
        Ok(())
    }

    /// No evicted reading lies after the result and before `time`. `None` if there is none before it at all.
    fn newest_evicted_before(&self, time: Time) -> Option<Time> {
        let times = &self.evicted.times;
        (times.span.min < time).then(|| times.newest_up_to(Time(time.0 - 1)))
    }

    /// Carries an evicted reading in, if it was later than the retained ones. Says whether the reading before `start` is
    /// then known, and whether the number before it is.
    fn carry_evicted(&mut self, start: Time) -> (bool, bool) {
        let Some(newest) = self.newest_evicted_before(start) else { return (true, true) };
        let last = self.evicted.last_seen.filter(|last| last.time == newest);
        let is_overtaken = self.steps.current.is_some_and(|current| current.time >= newest);
        if !is_overtaken && last.is_some() {
            self.steps.current = last;
        }
        if self.last_number_time < newest
            && let Some(number) = last.and_then(|last| last.value())
        {
            (self.steps.last_number, self.last_number_time) = (Some(number), newest);
        }
        (is_overtaken || last.is_some(), self.last_number_time >= newest)
    }

    /// Fills in what hourly rows know of a bucket that has lost readings.
    fn describe_evicted(&mut self, resampler: &mut Resampler, end: Time, row: &mut BucketRow) -> Queried<()> {
        let hours = row.time.hour()..end.hour();
        let last_hour_start = Time::from_hour(hours.end).max(row.time);
        self.advance(resampler, last_hour_start, &mut Totals::starting_at(row.time))?;
        // A part of an hour at the end can come from the readings, if those are all there.
        let mut rest = Totals::starting_at(last_hour_start);
        self.advance(resampler, end, &mut rest)?;
        let is_rest_whole = self.newest_evicted_before(end).is_none_or(|newest| newest < last_hour_start);

        let cutoff = &resampler.snapshot.retention.cutoff;
        let has_hours = Time::from_hour(hours.start) == row.time && hours.clone().all(|hour| cutoff.keeps(hour));
        row.basis = Basis::Incomplete;
        if !has_hours || !is_rest_whole || self.sensor.meta.is_text() {
            return Ok(());
        }
        let mut numbers = rest.numbers;
        for hour in hours {
            if let Some(part) = self.hourly(resampler, hour)? {
                numbers = Some(numbers.map_or(part, |mut sum| {
                    sum.merge(&part);
                    sum
                }));
            }
        }
        describe_numbers(numbers, row);
        // Hourly rows do not know which unit their readings came with.
        let unit = self.sensor.unit_at(0).filter(|unit| Some(*unit) == self.sensor.meta.unit.as_deref());
        row.unit = unit.map(Text::from);
        row.basis = Basis::Hourly;
        Ok(())
    }

    fn hourly(&mut self, resampler: &Resampler, hour: i32) -> Queried<Option<Hourly>> {
        if !self.loaded_hours.contains(&hour)
            && let Some(table) = &resampler.hours
        {
            self.hours.clear();
            self.loaded_hours = hour..hour + BATCH_HOURS;
            let hours = hour..=self.loaded_hours.end - 1;
            resampler.reader.hourly_parts(table, hours, &[self.sensor.id], |(hour, _), part| {
                self.hours.entry(hour).and_modify(|row| row.merge(&part)).or_insert(part);
                ControlFlow::Continue(())
            })?;
        }
        Ok(self.hours.get(&hour).copied())
    }

    /// The unit of a bucket's first and last reading, if that is the same.
    fn common_unit(&mut self, first: Option<Reading>, last: Option<Reading>) -> Option<Text> {
        let last = self.sensor.unit_at(last.map_or(Offset::MAX, |reading| reading.offset));
        let unit = last.filter(|_| first.is_none_or(|first| self.sensor.unit_at(first.offset) == last));
        if self.unit.as_deref() != unit {
            self.unit = unit.map(Text::from);
        }
        self.unit.clone()
    }
}
