//! Readings as a step function, summed up in buckets of time.
//!
//! A reading holds until the next one, and a bad one ends the hold. A sensor's readings are read in the order of time,
//! a batch at a time, and each bucket is handed over as it ends, so memory does not grow with the range. Where
//! retention has taken readings, hourly rows give what they can, and the row says so.
//!
//! | Module | Job |
//! |---|---|
//! | `row` | A bucket's row, and its columns |
//! | `steps` | The arithmetic: readings in order to rows |
//! | `walk` | Reads one sensor for `steps`, and knows what retention took |
//! | `pages` | The rows as the API's pages, long or wide |

mod pages;
mod row;
mod steps;
mod walk;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
pub use millrace_model::ResampleQuery;
use millrace_model::{Buckets, SensorId, SensorInfo, Span, Time};
pub use pages::WideRow;
pub use row::{Basis, BucketRow, Cell, CellType, ResampleColumn};
use walk::Walk;

use super::hourly::HourlyTable;
use super::{Answer, Queried, QueryError, ReadSnapshot, Reader};

/// The sensors and buckets of one query, fixed at one offset. It keeps no file from being evicted.
pub struct Resampler {
    reader: Reader,
    snapshot: ReadSnapshot,
    /// Only if retention has taken readings in the range.
    hours: Option<HourlyTable>,
    buckets: Buckets,
    hold: Option<Duration>,
    now: Time,
}

impl Reader {
    /// It reads nothing yet.
    pub fn resampler(&self, query: &ResampleQuery) -> Queried<Resampler> {
        let zone = query.timezone.clone().unwrap_or_else(|| self.timezone());
        let buckets = Buckets::new(query.from, query.to, query.every, zone);
        let buckets = buckets.map_err(|error| QueryError::Invalid(error.to_string()))?;
        let span = Span::between(Some(query.from), Some(query.to));

        let selection = self.select(&query.selector)?;
        let state = self.state()?;
        let mut sensors = selection.rows(&state.tables);
        // A deleted sensor keeps its history, but is not carried into ranges after it. A renamed one has none left.
        sensors.retain(|row| row.is_live() || (row.last_seen.is_some() && row.times.span.overlaps(span)));
        let has_lost = |id: &SensorId| {
            state.retention.evicted(*id, &state.tables.amendments).is_some_and(|it| it.times.span.overlaps(span))
        };
        let lost: HashSet<SensorId> = sensors.iter().map(|row| row.info.id).filter(has_lost).collect();
        let hours = (!lost.is_empty()).then(|| self.hourly_table(&state, |(_, id)| lost.contains(id))).transpose()?;
        let snapshot = self.read_snapshot_of(&state, sensors);
        Ok(Resampler { reader: self.clone(), snapshot, hours, buckets, hold: query.hold, now: query.now })
    }
}

impl Resampler {
    /// About the most that [`Resampler::visit`] holds.
    pub const WORKING_BYTES: usize = 4 << 20;

    /// Sorted by name.
    pub fn sensors(&self) -> impl ExactSizeIterator<Item = &Arc<SensorInfo>> {
        self.snapshot.sensors.iter().map(|(sensor, _)| sensor)
    }

    pub fn buckets(&self) -> &Buckets {
        &self.buckets
    }

    /// Gives a row for each of these buckets in turn, for the sensor at `index` in [`Resampler::sensors`].
    ///
    /// A row does not depend on the bucket at which a visit starts. If eviction overtakes it, it fails as unavailable.
    pub fn visit(
        &mut self,
        index: usize,
        numbers: Range<u64>,
        mut visit: impl FnMut(BucketRow) -> ControlFlow<()>,
    ) -> Queried<()> {
        let numbers = numbers.start..numbers.end.min(self.buckets.count());
        if numbers.is_empty() {
            return Ok(());
        }
        let mut start = self.buckets.start(numbers.start);
        let span = Span::between(Some(start), Some(self.buckets.start(numbers.end)));
        let mut walk = Walk::new(self, index, span)?;
        for number in numbers {
            let end = self.buckets.start(number + 1);
            if visit(walk.bucket(self, start, end)?).is_break() {
                break;
            }
            start = end;
        }
        Ok(())
    }

    /// Wraps rows, saying what retention has taken from the range, and what damage the visits so far have met.
    pub fn answer<R>(&self, rows: Vec<R>) -> Answer<R> {
        let span = Span::between(Some(self.buckets.start(0)), Some(self.buckets.start(self.buckets.count())));
        self.snapshot.answer(rows, span)
    }
}
