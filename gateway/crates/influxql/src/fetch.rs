//! The points of one group: it asks the planner for as few rows as each function allows, and finishes them.

use std::collections::BTreeMap;

use millrace_model::{Span, Time, quote};
use millrace_sql::{Select, Value};

use crate::columns::Source;
use crate::context::{Context, HeldFor};
use crate::error::Outcome;
use crate::grid::{Grid, Interval};
use crate::lower::{Input, Member};
use crate::points::{self, Aggregate, Pick, Point, Reducer};
use crate::syntax::Fill;

/// A ranked row takes several times the memory of a point, so for more than this it is cheaper to read all.
const RANKED_ROWS_MAX: usize = 20_000;

pub struct Group<'a, 'c> {
    pub members: &'a [Member<'a>],
    pub interval: Option<&'a Interval>,
    pub fill: Fill,
    /// Whether a selector's reading is shown with more than its value: its time, its tags or its other fields.
    pub needs_origin: bool,
    pub context: &'a mut Context<'c>,
}

fn sort(points: &mut [Point]) {
    points.sort_by_key(|point| point.origin.map(|(series, time)| (time, series)));
}

impl<'a> Group<'a, '_> {
    /// Sorted by time. Without buckets, an aggregate's point has the time 0.
    pub fn points(&mut self, source: &Source, span: Span) -> Outcome<Vec<Point>> {
        match source {
            Source::Field(key) => {
                let mut points = Vec::new();
                for input in self.inputs(key, span) {
                    points.append(&mut self.read(&input, &input.points(span))?);
                }
                sort(&mut points);
                Ok(points)
            }
            Source::Reduced(reducer, key) => self.reduced(reducer, key, span),
            Source::Transformed(transform, input) => {
                let lead_ns = self.interval.filter(|_| transform.looks_back()).map_or(0, |it| it.length_ns);
                let points = self.points(input, Span { min: Time(span.min.0.saturating_sub(lead_ns)), ..span })?;
                self.context.budget.take(HeldFor::Group, size_of_val(&*points))?;
                Ok(transform.apply(&points))
            }
        }
    }

    /// That of numbers first, then that of text.
    fn inputs(&self, key: &str, span: Span) -> Vec<Input<'a>> {
        [false, true].into_iter().filter_map(|is_text| Input::new(self.members, key, is_text, span)).collect()
    }

    fn read(&mut self, input: &Input, select: &Select) -> Outcome<Vec<Point>> {
        let point = |row: &[Value]| {
            let time = row[0].time()?;
            Some(Point { time, value: row[2].clone(), origin: Some((input.series_of(row[1].as_str()?)?, time)) })
        };
        let (mut points, _) = self.context.rows(select, point)?;
        sort(&mut points);
        Ok(points)
    }

    /// The start or the end of `span`, as far as is needed for `count` rows of these fields.
    pub fn narrowed(&mut self, sources: &[Source], mut span: Span, from_end: bool, count: usize) -> Outcome<Span> {
        for source in sources.iter().filter(|_| count <= RANKED_ROWS_MAX) {
            let Source::Field(key) = source else { continue };
            for input in self.inputs(key, span) {
                if let Some(time) = self.nth_time(&input, span, from_end, count)? {
                    span = if from_end { Span { min: time, ..span } } else { Span { max: time, ..span } };
                }
            }
        }
        Ok(span)
    }

    /// The time of the `count`th point from one end. It looks ever further, so the last value costs no scan of a year.
    fn nth_time(&mut self, input: &Input, span: Span, from_end: bool, count: usize) -> Outcome<Option<Time>> {
        let whole = span.intersection(input.times());
        let mut width = std::time::Duration::from_secs(60);
        while !whole.is_empty() {
            let near = match from_end {
                true => Span { min: whole.max.minus(width).max(whole.min), ..whole },
                false => Span { max: whole.min.plus(width).min(whole.max), ..whole },
            };
            let points = self.read(input, &input.by_time(near, from_end, count))?;
            if points.len() == count {
                return Ok(if from_end { points.first() } else { points.last() }.map(|point| point.time));
            }
            if near == whole || width.as_secs() > u64::from(u32::MAX) {
                break;
            }
            width *= 16;
        }
        Ok(None)
    }

    fn reduced(&mut self, reducer: &Reducer, key: &str, mut span: Span) -> Outcome<Vec<Point>> {
        let numbers = Input::new(self.members, key, false, span);
        let is_text = numbers.is_none();
        let Some(input) = numbers.or_else(|| Input::new(self.members, key, true, span)) else { return Ok(Vec::new()) };
        if is_text && !reducer.takes_text() {
            // Among sensors of both kinds, those of text are no mistake.
            return match self.members.iter().all(|member| member.series.tag("sensor").is_empty()) {
                true => Err(format!("the field {} holds text, and this function needs numbers", quote(key)).into()),
                false => Ok(Vec::new()),
            };
        }
        if self.interval.is_some() && span.min == Time::MIN {
            let Some(first) = self.nth_time(&input, span, false, 1)? else { return Ok(Vec::new()) };
            span.min = first;
        }
        let grid = self.interval.map(|interval| Grid::new(interval, span)).transpose()?;
        let grid = grid.as_ref();
        self.context.budget.take(HeldFor::Group, grid.map_or(0, |grid| size_of_val(grid.starts())))?;

        let bucket = |time| grid.map_or((Time(0), Time::MAX), |grid| grid.bucket(time));
        let points = match reducer {
            Reducer::Aggregate(aggregate) => self.aggregated(&input, *aggregate, span, grid)?,
            Reducer::Pick(Pick::Min) if !self.needs_origin => self.aggregated(&input, Aggregate::Min, span, grid)?,
            Reducer::Pick(Pick::Max) if !self.needs_origin => self.aggregated(&input, Aggregate::Max, span, grid)?,
            Reducer::Pick(pick) => {
                let members = self.members;
                let tag =
                    |point: &Point, key: &str| point.origin.map_or("", |(at, _)| members[at as usize].series.tag(key));
                let keeps_time = reducer.gives_many() || (grid.is_none() && self.needs_origin);
                let candidates = self.candidates(&input, pick, span, grid)?;
                by_bucket(&candidates, bucket, keeps_time, |points| pick.among(points, tag))
            }
            Reducer::Distinct => by_bucket(&self.read(&input, &input.points(span))?, bucket, false, points::distinct),
            Reducer::Mode => by_bucket(&self.read(&input, &input.points(span))?, bucket, false, points::mode),
            Reducer::Integral { unit_ns } => {
                return Ok(points::integral(&self.read(&input, &input.points(span))?, *unit_ns, bucket));
            }
        };
        // A group without any point has no series, whatever the fill.
        let Some(grid) = grid.filter(|_| self.fill != Fill::None && !reducer.gives_many() && !points.is_empty()) else {
            return Ok(points);
        };
        self.context.budget.take(HeldFor::Group, grid.starts().len() * size_of::<Point>())?;
        Ok(points::filled(&points, grid, self.fill, reducer.counts()))
    }

    /// Points among which are all that `pick` takes.
    fn candidates(&mut self, input: &Input, pick: &Pick, span: Span, grid: Option<&Grid>) -> Outcome<Vec<Point>> {
        let select = match (pick, grid) {
            (Pick::First | Pick::Last | Pick::Min | Pick::Max, Some(grid)) => {
                let mut points = Vec::new();
                for stretch in grid.stretches(|_, _| true) {
                    points.append(&mut self.read(input, &input.candidates(span, stretch, pick))?);
                }
                return Ok(points);
            }
            (Pick::First | Pick::Last, None) => {
                input.points(self.nth_time(input, span, *pick == Pick::Last, 1)?.map_or(span, Span::at))
            }
            (Pick::Min | Pick::Max, None) => input.by_value(span, *pick == Pick::Max, 1),
            (Pick::Ranked { highest, count: count @ ..=RANKED_ROWS_MAX, one_per }, None) if one_per.is_empty() => {
                input.by_value(span, *highest, *count)
            }
            _ => input.points(span),
        };
        self.read(input, &select)
    }

    fn aggregated(
        &mut self,
        input: &Input,
        aggregate: Aggregate,
        span: Span,
        grid: Option<&Grid>,
    ) -> Outcome<Vec<Point>> {
        let result = |row: &[Value]| Some((row[0].time()?, row[2].clone())).filter(|_| row[1].number() > Some(0.0));
        let stretches = grid.map_or(vec![None], |grid| grid.stretches(|_, _| true).into_iter().map(Some).collect());
        let mut results = BTreeMap::new();
        let mut complete_from = None;
        for stretch in stretches {
            let (rows, evicted_before) = self.context.rows(&input.aggregated(span, stretch, aggregate), result)?;
            results.extend(rows);
            complete_from = complete_from.max(evicted_before);
        }
        if let Some((grid, complete_from)) = grid.zip(complete_from) {
            // A bucket that the range cuts short cannot be made of whole hours.
            let has_lost = |start, end: Time| span.min <= start && start < complete_from && end.0 - 1 <= span.max.0;
            for select in grid.stretches(has_lost).into_iter().filter_map(|stretch| input.resampled(stretch, aggregate))
            {
                results.extend(self.context.rows(&select, result)?.0);
            }
        }
        Ok(results.into_iter().map(|(time, value)| Point::new(time, value)).collect())
    }
}

/// Reduces each bucket's points. The results have the bucket's time, unless they keep their own.
fn by_bucket(
    points: &[Point],
    bucket: impl Fn(Time) -> (Time, Time),
    keeps_time: bool,
    reduce: impl Fn(&[Point]) -> Vec<Point>,
) -> Vec<Point> {
    let mut results = Vec::new();
    let mut rest = points;
    while let Some(first) = rest.first() {
        let (start, end) = bucket(first.time);
        let (within, later) = rest.split_at(rest.partition_point(|point| point.time < end).max(1));
        let timed = |point: Point| Point { time: if keeps_time { point.time } else { start }, ..point };
        results.extend(reduce(within).into_iter().map(timed));
        rest = later;
    }
    results
}
