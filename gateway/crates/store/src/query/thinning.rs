//! Readings thinned for a chart.
//!
//! Each bucket of time keeps its lowest and highest reading, so no spike is lost, and one bad reading if it has any, so
//! no outage is. Every row is a stored reading: nothing is averaged.

use std::ops::ControlFlow;

use foldhash::HashMap;
use millrace_model::{Extremes, Reading, Selector, Span};

use super::{Answer, Queried, QueryError, ReadSnapshot, Reader, ReadingRow};

/// A thinned answer is never paged, so it has a limit of its own.
const ROWS_MAX: usize = 1_000_000;
/// Sensors are thinned in groups of about this many rows, since a row costs more while it is being chosen.
const GROUP_ROWS: usize = 100_000;
const GROUP_SENSORS_MAX: usize = 4096;
const THINNER_BYTES_PER_ROW: usize = 80;

#[derive(Default)]
struct Bucket {
    /// Of the readings that are not bad. Of text, these are the first and the last.
    extremes: Option<Extremes<Reading>>,
    bad: Option<Box<Reading>>,
}

impl Bucket {
    fn add(&mut self, reading: &Reading) {
        if reading.quality.is_bad() {
            self.bad.get_or_insert_with(|| Box::new(*reading));
            return;
        }
        let one = Extremes::of(*reading);
        let held = self.extremes.get_or_insert(one);
        if !reading.is_text() {
            held.merge(&one);
        } else if reading.time < held.min.time {
            held.min = *reading;
        } else if reading.time >= held.max.time {
            held.max = *reading;
        }
    }
}

/// Thins one sensor's readings.
struct Thinner {
    span: Span,
    /// About how many rows to give.
    points: usize,
    /// Every reading, for as long as there are too few to need thinning.
    few: Vec<Reading>,
    buckets: Vec<Bucket>,
    /// Each bucket's index in `buckets`, by its number in time.
    indexes: HashMap<u32, u32>,
}

impl Thinner {
    fn add(&mut self, readings: &[Reading]) {
        if !self.buckets.is_empty() {
            return self.thin(readings);
        }
        self.few.extend_from_slice(readings);
        if self.few.len() > self.points {
            let few = std::mem::take(&mut self.few);
            self.thin(&few);
        }
    }

    fn thin(&mut self, readings: &[Reading]) {
        // A bucket gives two rows.
        let bucket_count = (self.points as u64 / 2).max(1);
        let width = (self.span.max.0.abs_diff(self.span.min.0) / bucket_count).saturating_add(1);
        let bucket_of = |reading: &Reading| (reading.time.0.abs_diff(self.span.min.0) / width) as u32;
        for run in readings.chunk_by(|a, b| bucket_of(a) == bucket_of(b)) {
            let unused = self.buckets.len() as u32;
            let index = *self.indexes.entry(bucket_of(&run[0])).or_insert(unused);
            if index == unused {
                self.buckets.push(Bucket::default());
            }
            let bucket = &mut self.buckets[index as usize];
            for reading in run {
                bucket.add(reading);
            }
        }
    }

    fn held(&self) -> usize {
        self.few.len() + self.buckets.len() * 2
    }

    fn finish(mut self) -> Vec<Reading> {
        for bucket in self.buckets {
            if let Some(Extremes { min, max }) = bucket.extremes {
                self.few.extend([min, max]);
            }
            self.few.extend(bucket.bad.map(|bad| *bad));
        }
        self.few.sort_unstable_by_key(|reading| (reading.time, reading.offset));
        // A bucket's only reading is both its lowest and its highest.
        self.few.dedup_by_key(|reading| reading.offset);
        self.few
    }
}

impl Reader {
    /// The most memory that [`Reader::thinned`] will hold. From memory.
    pub fn thinned_bytes(&self, selector: &Selector, points: usize) -> Queried<usize> {
        let snapshot = self.read_snapshot(selector)?;
        let retained: u64 = snapshot.parts.iter().map(|part| part.outline(|outline| outline.readings)).sum();
        let asked = (snapshot.sensors.len() as u64).saturating_mul(points as u64);
        let rows = asked.min(retained).min(ROWS_MAX as u64) as usize;
        let unfinished_rows = rows.min(points.max(GROUP_ROWS));
        Ok(rows * size_of::<ReadingRow>() + unfinished_rows * THINNER_BYTES_PER_ROW)
    }

    /// About `points` readings for each sensor.
    pub fn thinned(&self, selector: &Selector, span: Span, points: usize) -> Queried<Answer<ReadingRow>> {
        self.retrying(|| {
            let mut snapshot = self.read_snapshot(selector)?;
            let sensors = std::mem::take(&mut snapshot.sensors);
            let mut rows = Vec::new();
            let group_size = (GROUP_ROWS / points.max(1)).clamp(1, GROUP_SENSORS_MAX);
            for group in sensors.chunks(group_size) {
                snapshot.sensors = group.to_vec();
                snapshot.thin(span, points, &mut rows)?;
            }
            snapshot.sensors = sensors;
            Ok(snapshot.answer(rows, span))
        })
    }
}

impl ReadSnapshot {
    /// Adds the thinned readings of its sensors to `rows`.
    fn thin(&mut self, span: Span, points: usize, rows: &mut Vec<ReadingRow>) -> Queried<()> {
        let retained = self.parts.iter().map(|part| part.facts().times).fold(Span::EMPTY, Span::union);
        let thinner = |(_, times): &(_, Span)| {
            // Buckets are spent only on the times at which the sensor can have readings.
            let span = span.intersection(Span { min: times.min.max(retained.min), ..*times });
            Thinner { span, points, few: Vec::new(), buckets: Vec::new(), indexes: HashMap::default() }
        };
        let mut thinners: Vec<Thinner> = self.sensors.iter().map(thinner).collect();
        let mut held = rows.len();
        self.scan(span, |index, run| {
            held -= thinners[index].held();
            thinners[index].add(run);
            held += thinners[index].held();
            if held > ROWS_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if held > ROWS_MAX {
            return Err(QueryError::Invalid(format!(
                "points: the answer would pass {ROWS_MAX} rows; ask for fewer points or fewer sensors"
            )));
        }
        for (index, thinner) in thinners.into_iter().enumerate() {
            for reading in thinner.finish() {
                rows.push(self.row(index, reading)?);
            }
        }
        Ok(())
    }
}
