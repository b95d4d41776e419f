//! InfluxQL's functions, and the arithmetic of those that SQL lacks or defines otherwise.
//!
//! Each takes points in the order of time, and gives them in that order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use millrace_model::{Sum, Time};
use millrace_sql::Value;

use crate::grid::Grid;
use crate::syntax::Fill;

#[derive(Clone, Debug)]
pub struct Point {
    /// That of its row.
    pub time: Time,
    pub value: Value,
    /// If it is a reading: its series' index in the group, and its own time.
    pub origin: Option<(u32, Time)>,
}

impl Point {
    pub fn new(time: Time, value: Value) -> Point {
        Point { time, value, origin: None }
    }
}

/// Makes a bucket's points into one, or a few.
#[derive(Clone, Debug, PartialEq)]
pub enum Reducer {
    Aggregate(Aggregate),
    Pick(Pick),
    Distinct,
    Mode,
    Integral { unit_ns: i64 },
}

/// What SQL works out whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Count,
    CountDistinct,
    Sum,
    Mean,
    Median,
    Min,
    Max,
    Spread,
    Deviation,
}

/// InfluxQL's selectors, which give readings as they are.
#[derive(Clone, Debug, PartialEq)]
pub enum Pick {
    First,
    Last,
    Min,
    Max,
    /// By the nearest rank, from 0 to 100.
    Percentile(f64),
    /// `top` and `bottom`. With tags, each of their combinations gives one point at most.
    Ranked {
        highest: bool,
        count: usize,
        one_per: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    /// A derivative, or without a unit of time a difference.
    Change {
        per_ns: Option<i64>,
        non_negative: bool,
    },
    Elapsed {
        unit_ns: i64,
    },
    CumulativeSum,
    MovingAverage(usize),
}

impl Reducer {
    pub fn gives_many(&self) -> bool {
        matches!(self, Reducer::Distinct | Reducer::Pick(Pick::Ranked { .. }))
    }

    pub fn counts(&self) -> bool {
        matches!(self, Reducer::Aggregate(Aggregate::Count | Aggregate::CountDistinct))
    }

    pub fn takes_text(&self) -> bool {
        self.counts() || matches!(self, Reducer::Distinct | Reducer::Mode | Reducer::Pick(Pick::First | Pick::Last))
    }
}

impl Pick {
    /// `tag` gives the value of a point's tag. Of points that tie, the earlier or else the greater is taken.
    pub fn among<'a>(&self, points: &[Point], tag: impl Fn(&Point, &str) -> &'a str) -> Vec<Point> {
        let mut ranked = Vec::from_iter(points);
        match self {
            Pick::First => ranked.sort_by_key(|point| (point.time, Reverse(&point.value))),
            Pick::Last => ranked.sort_by_key(|point| Reverse((point.time, &point.value))),
            Pick::Max | Pick::Ranked { highest: true, .. } => ranked.sort_by_key(|point| Reverse(&point.value)),
            _ => ranked.sort_by_key(|point| &point.value),
        }
        match self {
            Pick::Percentile(percent) => {
                let rank = (ranked.len() as f64 * percent / 100.0 + 0.5) as usize;
                ranked = Vec::from_iter(rank.checked_sub(1).and_then(|index| ranked.get(index).copied()));
            }
            Pick::Ranked { count, one_per, .. } => {
                if !one_per.is_empty() {
                    let mut seen = BTreeSet::new();
                    ranked.retain(|point| seen.insert(Vec::from_iter(one_per.iter().map(|key| tag(point, key)))));
                }
                ranked.truncate(*count);
                ranked.sort_by_key(|point| point.time);
            }
            _ => ranked.truncate(1),
        }
        ranked.into_iter().cloned().collect()
    }
}

/// In the order in which they first occur.
pub fn distinct(points: &[Point]) -> Vec<Point> {
    let mut seen = BTreeSet::new();
    points.iter().filter(|point| seen.insert(&point.value)).cloned().collect()
}

/// Of values that are as frequent, the one that occurs first.
pub fn mode(points: &[Point]) -> Vec<Point> {
    let mut counts = BTreeMap::<&Value, usize>::new();
    for point in points {
        *counts.entry(&point.value).or_default() += 1;
    }
    points.iter().min_by_key(|point| Reverse(counts[&point.value])).cloned().into_iter().collect()
}

fn numbers(points: &[Point]) -> impl Iterator<Item = (Time, f64)> {
    points.iter().filter_map(|point| Some((point.time, point.value.number()?)))
}

fn along((from, start): (Time, f64), (to, end): (Time, f64), time: Time) -> f64 {
    start + (end - start) * (time.nanos_since(from) as f64 / to.nanos_since(from) as f64)
}

/// The area under the line through the points. `bucket` gives the start and the end of a time's bucket.
///
/// As in InfluxDB, the area over buckets without a point goes to the next bucket that has one.
pub fn integral(points: &[Point], unit_ns: i64, bucket: impl Fn(Time) -> (Time, Time)) -> Vec<Point> {
    let area =
        |a: (Time, f64), b: (Time, f64)| Sum::of((a.1 + b.1) / 2.0 * b.0.nanos_since(a.0) as f64 / unit_ns as f64);
    let mut numbers = numbers(points);
    let Some(mut before) = numbers.next() else { return Vec::new() };
    let (mut start, mut end) = bucket(before.0);
    let mut sum = Sum::default();
    let mut areas = Vec::new();
    for next in numbers {
        if next.0 >= end && next.0 > before.0 {
            let at_end = (end, along(before, next, end));
            sum.merge(area(before, at_end));
            areas.push(Point::new(start, Value::double(std::mem::take(&mut sum).total())));
            before = at_end;
            (start, end) = bucket(next.0);
        }
        sum.merge(area(before, next));
        before = next;
    }
    if before.0 != start {
        areas.push(Point::new(start, Value::double(sum.total())));
    }
    areas
}

/// A point for every bucket, from at most one. Counts stay whole, and are 0 where others are null.
pub fn filled(points: &[Point], grid: &Grid, fill: Fill, counts: bool) -> Vec<Point> {
    let number = |number: f64| if counts { Value::Integer(number as i64) } else { Value::double(number) };
    let mut ahead = points.iter().peekable();
    let mut before: Option<&Point> = None;
    let point_at = |&time: &Time| {
        if let Some(own) = ahead.next_if(|point| point.time == time) {
            before = Some(own);
            return own.clone();
        }
        let end = |point: Option<&Point>| point.and_then(|point| Some((point.time, point.value.number()?)));
        let value = match fill {
            Fill::Null | Fill::None => counts.then_some(Value::Integer(0)),
            Fill::Number(given) => Some(number(given)),
            Fill::Previous => before.map(|point| point.value.clone()),
            Fill::Linear => end(before).zip(end(ahead.peek().copied())).map(|(a, b)| number(along(a, b, time))),
        };
        Point::new(time, value.into())
    };
    grid.starts().iter().map(point_at).collect()
}

impl Transform {
    /// Whether it starts a bucket before the range. As in InfluxDB, a moving average of any length takes only that one.
    pub fn looks_back(self) -> bool {
        self != Transform::CumulativeSum
    }

    /// It passes over nulls.
    pub fn apply(self, points: &[Point]) -> Vec<Point> {
        let point = |time, number| Point::new(time, Value::double(number));
        match self {
            Transform::Change { per_ns, non_negative } => {
                let mut numbers = Vec::from_iter(numbers(points));
                numbers.dedup_by_key(|(time, _)| *time);
                let changes = numbers.windows(2).map(|pair| {
                    let [(from, start), (to, end)] = [pair[0], pair[1]];
                    (to, (end - start) / per_ns.map_or(1.0, |unit| to.nanos_since(from) as f64 / unit as f64))
                });
                let wanted = changes.filter(|(_, change)| !non_negative || *change >= 0.0);
                wanted.map(|(time, change)| point(time, change)).collect()
            }
            Transform::Elapsed { unit_ns } => {
                let times =
                    Vec::from_iter(points.iter().filter(|point| !point.value.is_null()).map(|point| point.time));
                let elapsed = |pair: &[Time]| Value::Integer(pair[1].0.saturating_sub(pair[0].0) / unit_ns);
                times.windows(2).map(|pair| Point::new(pair[1], elapsed(pair))).collect()
            }
            Transform::CumulativeSum => {
                let running = numbers(points).scan(Sum::default(), |sum, (time, number)| {
                    sum.merge(Sum::of(number));
                    Some(point(time, sum.total()))
                });
                running.collect()
            }
            Transform::MovingAverage(count) => {
                let mut window = VecDeque::new();
                let mut sum = Sum::default();
                let averages = numbers(points).filter_map(|(time, number)| {
                    window.push_back(number);
                    sum.merge(Sum::of(number));
                    if window.len() > count {
                        sum.merge(Sum::of(-window.pop_front()?));
                    }
                    (window.len() == count).then(|| point(time, sum.mean(count as u64)))
                });
                averages.collect()
            }
        }
    }
}
