//! The buckets of `GROUP BY time()`.
//!
//! They are counted from 1970 on the zone's clock. A bucket that is longer than a change of the clocks keeps to that
//! clock, so a day may have 23 or 25 hours.

use millrace_model::{Span, Time, TimeZone};

use crate::error::Outcome;

const BUCKETS_MAX: usize = 1_000_000;

#[derive(Clone)]
pub struct Interval {
    pub length_ns: i64,
    pub shift_ns: i64,
    pub zone: TimeZone,
}

impl Interval {
    fn offset_ns(&self, nanos: i128) -> i128 {
        let offset = self.zone.to_offset(Time::from_nanos(nanos).timestamp());
        i128::from(offset.seconds()) * i128::from(Time::SECOND_NS)
    }

    /// The start and the end of the bucket that holds `time`.
    fn around(&self, time: Time) -> (Time, Time) {
        let length = i128::from(self.length_ns);
        let time = i128::from(time.0);
        let offset = self.offset_ns(time);
        let start = time - (time + offset - i128::from(self.shift_ns)).rem_euclid(length);
        let on_the_clock = |bound: i128| {
            let change = offset - self.offset_ns(bound);
            // A bound in the hour that spring leaves out stays where it is.
            let exists = self.offset_ns(bound + change) == self.offset_ns(bound);
            if change.abs() < length && exists { bound + change } else { bound }
        };
        (Time::from_nanos(on_the_clock(start).min(time)), Time::from_nanos(on_the_clock(start + length).max(time + 1)))
    }
}

/// Each bucket's start, and then the end of the last.
pub struct Grid(Vec<Time>);

/// Successive buckets of one length.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub start: Time,
    pub end: Time,
    pub length_ns: i64,
}

impl Stretch {
    pub fn span(self) -> Span {
        Span { min: self.start, max: Time(self.end.0.saturating_sub(1)) }
    }
}

impl Grid {
    /// The buckets that touch `span`, which is not empty.
    pub fn new(interval: &Interval, span: Span) -> Outcome<Grid> {
        if span.max.nanos_since(span.min) / interval.length_ns as u64 >= BUCKETS_MAX as u64 {
            let advice = "make time() longer, or the range shorter";
            return Err(format!("the range has more than {BUCKETS_MAX} buckets: {advice}").into());
        }
        let (start, mut end) = interval.around(span.min);
        let mut bounds = vec![start, end];
        while end <= span.max && end < Time::MAX {
            (_, end) = interval.around(end);
            bounds.push(end);
        }
        Ok(Grid(bounds))
    }

    pub fn starts(&self) -> &[Time] {
        &self.0[..self.0.len() - 1]
    }

    /// The start and the end of the bucket that holds `time`, or else of the nearest.
    pub fn bucket(&self, time: Time) -> (Time, Time) {
        let index = self.starts().partition_point(|start| *start <= time).saturating_sub(1);
        (self.0[index], self.0[index + 1])
    }

    /// Of the buckets whose start and end `keeps` accepts.
    pub fn stretches(&self, keeps: impl Fn(Time, Time) -> bool) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = Vec::new();
        for pair in self.0.windows(2).filter(|pair| keeps(pair[0], pair[1])) {
            let bucket = Stretch { start: pair[0], end: pair[1], length_ns: pair[1].0.saturating_sub(pair[0].0) };
            match stretches.last_mut() {
                Some(last) if last.length_ns == bucket.length_ns && last.end == bucket.start => last.end = bucket.end,
                _ => stretches.push(bucket),
            }
        }
        stretches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours(length: i64, from: &str, to: &str) -> Vec<i64> {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        let interval = Interval { length_ns: length * Time::HOUR_NS, shift_ns: 0, zone };
        let grid = Grid::new(&interval, Span { min: from.parse().unwrap(), max: to.parse().unwrap() }).unwrap();
        grid.0.windows(2).map(|pair| (pair[1].0 - pair[0].0) / Time::HOUR_NS).collect()
    }

    #[test]
    fn long_buckets_keep_to_the_clock_and_hours_stay_hours() {
        assert_eq!(hours(24, "2026-03-28T12:00:00Z", "2026-03-30T12:00:00Z"), [24, 23, 24]);
        assert_eq!(hours(24, "2026-10-25T12:00:00Z", "2026-10-26T12:00:00Z"), [25, 24]);
        assert_eq!(hours(1, "2026-10-25T00:00:00Z", "2026-10-25T02:00:00Z"), [1, 1, 1]);
    }

    #[test]
    fn the_ends_of_time_are_reached() {
        let interval = Interval { length_ns: i64::MAX, shift_ns: i64::MIN, zone: TimeZone::UTC };
        assert!(Grid::new(&interval, Span::ALL).unwrap().starts().is_sorted());
        assert!(Grid::new(&Interval { length_ns: 1, ..interval }, Span::ALL).is_err());
    }
}
