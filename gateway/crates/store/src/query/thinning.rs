//! History thinned for a chart. Each bucket of time keeps its lowest and highest reading, so no spike is lost, and one
//! bad reading if it has any, so no outage is.

use std::ops::ControlFlow;

use foldhash::HashMap;
use millrace_model::{Reading, Selector, Span};

use super::{Answer, Queried, QueryError, ReadSnapshot, Reader, ReadingRow};

/// A thinned answer is never paged, so it has a limit of its own.
const ROWS_MAX: usize = 1_000_000;
/// Sensors are thinned in groups of about this many rows, since a row costs more while it is being chosen.
const GROUP_ROWS: usize = 100_000;
const GROUP_SENSORS_MAX: usize = 4096;
const THINNER_BYTES_PER_ROW: usize = 80;

#[derive(Default)]
struct Bucket {
    low: Option<Reading>,
    high: Option<Reading>,
    bad: Option<Box<Reading>>,
}

struct Thinner {
    span: Span,
    points: usize,
    /// Every reading, for as long as there are too few to need thinning.
    few: Vec<Reading>,
    buckets: Vec<Bucket>,
    /// Each bucket's place in `buckets`, by its number in time.
    places: HashMap<u32, u32>,
}

impl Thinner {
    fn add(&mut self, points: &[Reading]) {
        if !self.buckets.is_empty() {
            return self.thin(points);
        }
        self.few.extend_from_slice(points);
        if self.few.len() > self.points {
            let few = std::mem::take(&mut self.few);
            self.thin(&few);
        }
    }

    fn thin(&mut self, points: &[Reading]) {
        let width = (self.span.max.0.abs_diff(self.span.min.0) / (self.points as u64 / 2).max(1)).saturating_add(1);
        let bucket_of = |reading: &Reading| (reading.time.0.abs_diff(self.span.min.0) / width) as u32;
        for run in points.chunk_by(|a, b| bucket_of(a) == bucket_of(b)) {
            let place = *self.places.entry(bucket_of(&run[0])).or_insert(self.buckets.len() as u32) as usize;
            if place == self.buckets.len() {
                self.buckets.push(Bucket::default());
            }
            let Bucket { low, high, bad } = &mut self.buckets[place];
            for reading in run {
                if reading.quality.is_bad() {
                    bad.get_or_insert_with(|| Box::new(*reading));
                    continue;
                }
                if low.is_none_or(|low| reading.raw < low.raw) {
                    *low = Some(*reading);
                }
                if high.is_none_or(|high| reading.raw >= high.raw) {
                    *high = Some(*reading);
                }
            }
        }
    }

    fn held(&self) -> usize {
        self.few.len() + self.buckets.len() * 2
    }

    fn finish(mut self) -> Vec<Reading> {
        self.few.extend(
            self.buckets.into_iter().flat_map(|bucket| [bucket.low, bucket.high, bucket.bad.map(|bad| *bad)]).flatten(),
        );
        self.few.sort_unstable_by_key(|reading| (reading.time, reading.offset));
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
            for group in sensors.chunks((GROUP_ROWS / points.max(1)).clamp(1, GROUP_SENSORS_MAX)) {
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
        let retained =
            self.parts.iter().fold(Span::EMPTY, |all, part| all.union(part.outline(|outline| outline.facts.times)));
        let thinner = |(_, times): &(_, Span)| {
            let span = Span { min: span.min.max(times.min).max(retained.min), max: span.max.min(times.max) };
            Thinner { span, points, few: Vec::new(), buckets: Vec::new(), places: HashMap::default() }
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
        for (thinner, (sensor, _)) in thinners.into_iter().zip(&self.sensors) {
            rows.extend(thinner.finish().into_iter().map(|reading| ReadingRow { sensor: sensor.clone(), reading }));
        }
        Ok(())
    }
}
