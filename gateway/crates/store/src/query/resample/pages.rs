//! Resampled rows a page at a time: long, by sensor and bucket, or wide, with a column for each sensor.
//!
//! The token keeps the first page's range, present and offset, so `from=-1h` cuts the same buckets on every page.

use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Offset, Time};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::{BucketRow, Cell, ResampleColumn, ResampleQuery, Resampler};
use crate::query::{Answer, Page, PageToken, Queried, QueryError, Reader};

/// One bucket of a wide answer.
#[derive(Clone, Debug, PartialEq)]
pub struct WideRow {
    pub time: Time,
    /// The names of the columns after `time`. All rows share them.
    pub names: Arc<[Arc<str>]>,
    pub cells: Vec<Cell>,
}

impl WideRow {
    pub const SENSORS_MAX: usize = 10_000;
    /// A page ends when it has this many cells.
    pub const PAGE_CELLS_MAX: usize = 250_000;
}

impl Serialize for WideRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("time", &self.time)?;
        for (name, cell) in self.names.iter().zip(&self.cells) {
            map.serialize_entry(name, cell)?;
        }
        map.end()
    }
}

/// The first row of a page.
#[derive(Clone)]
struct Start {
    up_to: Offset,
    from: Time,
    to: Time,
    now: Time,
    bucket: u64,
    /// Of a long answer.
    sensor: String,
    /// Of a wide answer: sensors from this number on came after its first page, and a hash of its columns.
    sensors_below: u64,
    columns_hash: u64,
}

impl PageToken for Start {
    fn put_fields(&self, out: &mut Vec<u8>) {
        for time in [self.from, self.to, self.now] {
            out.time(time, Time(0));
        }
        for number in [self.up_to, self.bucket, self.sensors_below, self.columns_hash] {
            out.varint(number);
        }
        out.blob(self.sensor.as_bytes());
    }

    fn get_fields(input: &mut Input<'_>) -> Decoded<Start> {
        Ok(Start {
            from: input.time(Time(0))?,
            to: input.time(Time(0))?,
            now: input.time(Time(0))?,
            up_to: input.varint()?,
            bucket: input.varint()?,
            sensors_below: input.varint()?,
            columns_hash: input.varint()?,
            sensor: input.text()?.to_owned(),
        })
    }
}

impl Reader {
    fn resume(&self, query: &ResampleQuery, page: &Page) -> Queried<(Resampler, Start)> {
        let ResampleQuery { from, to, now, .. } = *query;
        let (up_to, sensor) = (Offset::MAX, String::new());
        let first = Start { up_to, from, to, now, bucket: 0, sensor, sensors_below: u64::MAX, columns_hash: 0 };
        let mut start = page.token().map(Start::from_token).transpose()?.unwrap_or(first);
        let query = ResampleQuery { from: start.from, to: start.to, now: start.now, ..query.clone() };
        let mut resampler = self.resampler(&query)?;
        // Every page shows the store as the first did.
        start.up_to = start.up_to.min(resampler.snapshot.offset);
        resampler.snapshot.rewind(start.up_to);
        Ok((resampler, start))
    }

    /// A row for every sensor and bucket, in that order.
    pub fn resample(&self, query: &ResampleQuery, page: &Page) -> Queried<Answer<BucketRow>> {
        self.retrying(|| {
            let (mut resampler, start) = self.resume(query, page)?;
            let count = resampler.buckets().count();
            let names = Vec::from_iter(resampler.sensors().map(|sensor| sensor.name.clone()));
            let mut rows = Vec::new();
            let mut next = None;
            for (index, name) in names.iter().enumerate().filter(|(_, name)| ***name >= *start.sensor) {
                let first = if **name == *start.sensor { start.bucket } else { 0 };
                let end = first.saturating_add((page.limit() - rows.len()) as u64);
                resampler.visit(index, first..end, |row| {
                    rows.push(row);
                    ControlFlow::Continue(())
                })?;
                if end < count {
                    next = Some(Start { bucket: end, sensor: name.to_string(), ..start.clone() }.to_token());
                    break;
                }
            }
            Ok(Answer { next, ..resampler.answer(rows) })
        })
    }

    /// A row for every bucket, with one column of each sensor's row.
    pub fn resample_wide(&self, query: &ResampleQuery, shown: ResampleColumn, page: &Page) -> Queried<Answer<WideRow>> {
        self.retrying(|| {
            let (mut resampler, mut start) = self.resume(query, page)?;
            let names = wide_columns(&mut resampler, &mut start)?;
            let buckets = resampler.buckets();
            let room = page.limit().min(WideRow::PAGE_CELLS_MAX / names.len().max(1));
            let numbers = start.bucket..start.bucket.saturating_add(room as u64).min(buckets.count());
            let next = (numbers.end < buckets.count()).then(|| Start { bucket: numbers.end, ..start }.to_token());
            let blank = |time| WideRow { time, names: names.clone(), cells: Vec::with_capacity(names.len()) };
            let mut rows = Vec::from_iter(numbers.clone().map(|number| blank(buckets.start(number))));
            for index in 0..names.len() {
                let mut unfilled = rows.iter_mut();
                resampler.visit(index, numbers.clone(), |row| {
                    if let Some(wide) = unfilled.next() {
                        wide.cells.push(shown.of(&row));
                    }
                    ControlFlow::Continue(())
                })?;
            }
            Ok(Answer { next, ..resampler.answer(rows) })
        })
    }
}

/// Narrows the resampler to the first page's sensors, and names their columns.
fn wide_columns(resampler: &mut Resampler, start: &mut Start) -> Queried<Arc<[Arc<str>]>> {
    let sensors = &mut resampler.snapshot.sensors;
    sensors.retain(|(sensor, _)| u64::from(sensor.id.0) < start.sensors_below);
    if sensors.len() > WideRow::SENSORS_MAX {
        let (count, max) = (sensors.len(), WideRow::SENSORS_MAX);
        return Err(QueryError::Invalid(format!("wide: {count} sensors are more than the {max} that it can show")));
    }
    // No sensor's name has a `*`, so this one is free.
    let column = |name: &Arc<str>| if &**name == "time" { Arc::from("time*") } else { name.clone() };
    let names: Arc<[Arc<str>]> = sensors.iter().map(|(sensor, _)| column(&sensor.name)).collect();
    let hash = xxh3_64(names.join("\n").as_bytes());
    if start.bucket > 0 && hash != start.columns_hash {
        return Err(QueryError::Invalid("cursor: the sensors have changed since the first page".to_owned()));
    }
    start.columns_hash = hash;
    start.sensors_below = sensors.iter().map(|(sensor, _)| u64::from(sensor.id.0) + 1).max().unwrap_or(0);
    Ok(names)
}
