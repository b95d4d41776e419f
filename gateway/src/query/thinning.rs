//! History thinned for a chart. Each bucket of time keeps its lowest and highest reading, so no spike is lost, and one
//! bad reading if it has any, so no outage is.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::{Answer, Queried, QueryError, Reader, ReadingRow};
use crate::model::{Point, Selector, SharedSort, Span};

/// A thinned answer is never paged, so it has a limit of its own.
const ROWS_MAX: usize = 1_000_000;

#[derive(Default)]
struct Bucket {
    low: Option<Point>,
    high: Option<Point>,
    bad: Option<Point>,
}

struct Thinner {
    span: Span,
    points: usize,
    /// Every reading, for as long as there are too few to need thinning.
    few: Vec<Point>,
    buckets: BTreeMap<u64, Bucket>,
}

impl Thinner {
    fn add(&mut self, points: &[Point]) {
        if !self.buckets.is_empty() {
            return self.thin(points);
        }
        self.few.extend_from_slice(points);
        if self.few.len() > self.points {
            let few = std::mem::take(&mut self.few);
            self.thin(&few);
        }
    }

    fn thin(&mut self, points: &[Point]) {
        let width = (self.span.max.0.abs_diff(self.span.min.0) / (self.points as u64 / 2).max(1)).saturating_add(1);
        let bucket_of = |point: &Point| point.time.0.abs_diff(self.span.min.0) / width;
        for run in points.chunk_by(|a, b| bucket_of(a) == bucket_of(b)) {
            let Bucket { low, high, bad } = self.buckets.entry(bucket_of(&run[0])).or_default();
            for point in run {
                if point.quality.is_bad() {
                    bad.get_or_insert(*point);
                    continue;
                }
                if low.is_none_or(|low| point.raw < low.raw) {
                    *low = Some(*point);
                }
                if high.is_none_or(|high| point.raw >= high.raw) {
                    *high = Some(*point);
                }
            }
        }
    }

    fn held(&self) -> usize {
        self.few.len() + self.buckets.len() * 2
    }

    fn finish(mut self) -> Vec<Point> {
        self.few.extend(self.buckets.into_values().flat_map(|bucket| [bucket.low, bucket.high, bucket.bad]).flatten());
        self.few.shared_sort_by_key(|point| (point.time, point.offset));
        self.few.dedup_by_key(|point| point.offset);
        self.few
    }
}

impl Reader {
    /// About `points` readings for each sensor.
    pub fn thinned(&self, selector: &Selector, span: Span, points: usize) -> Queried<Answer<ReadingRow>> {
        self.retrying(|| {
            let mut view = self.view(selector)?;
            let retained =
                view.parts.iter().fold(Span::EMPTY, |all, part| all.union(part.outline(|outline| outline.facts.times)));
            let thinner = |(_, times): &(_, Span)| {
                let span = Span { min: span.min.max(times.min).max(retained.min), max: span.max.min(times.max) };
                Thinner { span, points, few: Vec::new(), buckets: BTreeMap::new() }
            };
            let (mut thinners, mut held) = (view.sensors.iter().map(thinner).collect::<Vec<_>>(), 0);
            view.scan(span, |index, run| {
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
            let rows = thinners.into_iter().zip(&view.sensors).flat_map(|(thinner, (sensor, _))| {
                thinner.finish().into_iter().map(|point| ReadingRow { sensor: sensor.clone(), point })
            });
            Ok(view.answer(rows.collect(), span))
        })
    }
}
