//! A range of time cut into buckets, each of a fixed length or of so many days or months on the plant's calendar.
//!
//! Every bucket's start is counted from the first one's, so months from the 31st come back to the 31st, and days from
//! 06:00 start at 06:00 on both sides of a change of clocks.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::settings::{Period, parse_duration};
use super::{Selector, Time, quote};

/// The length of a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Every {
    Fixed(Duration),
    Days(u32),
    Months(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BucketError {
    #[error(
        "{0} is not a bucket's length: write one above zero and up to 100 years, as in 10s, 15m, 8h, 1d, 1w or 1mo"
    )]
    Length(String),
    #[error("the range is reversed: {from} is later than {to}")]
    Reversed { from: Time, to: Time },
    #[error("the range has more than {max} buckets: make them longer, or the range shorter", max = Buckets::COUNT_MAX)]
    TooMany,
}

impl FromStr for Every {
    type Err = BucketError;

    /// A whole number of `d`, `w`, `mo` or `y` goes by the calendar, and any other duration by the clock.
    fn from_str(text: &str) -> Result<Every, BucketError> {
        let count_of = |unit: &str| text.trim().strip_suffix(unit)?.trim_end().parse::<u16>().ok().map(u32::from);
        let days = count_of("d").or(count_of("w").map(|weeks| 7 * weeks));
        let months = count_of("mo").or(count_of("y").map(|years| 12 * years));
        match (days, months, parse_duration(text)) {
            (Some(days @ 1..=36_500), ..) => Ok(Every::Days(days)),
            (_, Some(months @ 1..=1200), _) => Ok(Every::Months(months)),
            (None, None, Ok(length)) if !length.is_zero() => Ok(Every::Fixed(length)),
            _ => Err(BucketError::Length(quote(text))),
        }
    }
}

impl fmt::Display for Every {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Written in days, it would be read as days of the calendar.
            Every::Fixed(length) if length.as_nanos().is_multiple_of(Time::HOUR_NS as u128) => {
                write!(out, "{}h", length.as_secs() / 3600)
            }
            Every::Fixed(length) => Period(*length).fmt(out),
            Every::Days(days) => write!(out, "{days}d"),
            Every::Months(months) => write!(out, "{months}mo"),
        }
    }
}

/// Which sensors to resample, and into which buckets.
#[derive(Clone, Debug)]
pub struct ResampleQuery {
    pub selector: Selector,
    pub from: Time,
    pub to: Time,
    pub every: Every,
    /// Left out, the plant's.
    pub timezone: Option<TimeZone>,
    /// The longest that a reading holds.
    pub hold: Option<Duration>,
    /// Nothing holds past it.
    pub now: Time,
}

/// The first starts at `from`, and the last is cut short at `to`.
#[derive(Clone, Debug)]
pub struct Buckets {
    from: jiff::ZonedDateTime,
    to: Time,
    every: Every,
    count: u64,
}

impl Buckets {
    pub const COUNT_MAX: u64 = 100_000_000;

    pub fn new(from: Time, to: Time, every: Every, zone: TimeZone) -> Result<Buckets, BucketError> {
        if from > to {
            return Err(BucketError::Reversed { from, to });
        }
        let mut buckets =
            Buckets { from: from.timestamp().to_zoned_datetime(zone), to, every, count: Buckets::COUNT_MAX };
        if buckets.start(Buckets::COUNT_MAX) < to {
            return Err(BucketError::TooMany);
        }
        // Starts never fall, so the first that reaches `to` is found by halving.
        let mut reaches_not_before = 0;
        while reaches_not_before < buckets.count {
            let middle = reaches_not_before.midpoint(buckets.count);
            if buckets.start(middle) < to {
                reaches_not_before = middle + 1;
            } else {
                buckets.count = middle;
            }
        }
        Ok(buckets)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Also the end of the bucket before. From [`Buckets::count`] on it is `to`.
    pub fn start(&self, number: u64) -> Time {
        let times = |count: u32| i64::try_from(number.saturating_mul(count.into())).unwrap_or(i64::MAX);
        let distance = match self.every {
            Every::Fixed(length) => {
                let nanos = self.from.timestamp().as_nanosecond() + length.as_nanos() as i128 * i128::from(number);
                return Time::from_nanos(nanos).min(self.to);
            }
            Every::Days(days) => jiff::Span::new().try_days(times(days)),
            Every::Months(months) => jiff::Span::new().try_months(times(months)),
        };
        // What lies beyond the calendar lies beyond `to`.
        let start = distance.and_then(|distance| self.from.checked_add(distance));
        start.map_or(self.to, |start| Time::from(start.timestamp()).min(self.to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours(from: &str, to: &str, every: &str, zone: &str) -> Vec<f64> {
        let zone = TimeZone::get(zone).unwrap();
        let buckets = Buckets::new(from.parse().unwrap(), to.parse().unwrap(), every.parse().unwrap(), zone).unwrap();
        let length = |number| buckets.start(number + 1).since(buckets.start(number));
        (0..buckets.count()).map(|number| length(number).as_secs_f64() / 3600.0).collect()
    }

    #[test]
    fn days_follow_the_clocks_and_hours_do_not() {
        let spring = |every| hours("2026-03-27T23:00:00Z", "2026-03-30T22:00:00Z", every, "Europe/Berlin");
        assert_eq!((spring("1d"), spring("24h")), (vec![24.0, 23.0, 24.0], vec![24.0, 24.0, 23.0]));
        assert_eq!(hours("2026-10-18T22:00:00Z", "2026-10-26T01:00:00Z", "1w", "Europe/Berlin"), [169.0, 2.0]);
        // 02:30 does not occur on the second day, and is back on the third.
        assert_eq!(hours("2026-03-28T01:30:00Z", "2026-03-31T00:30:00Z", "1d", "Europe/Berlin"), [24.0, 23.0, 24.0]);
    }

    #[test]
    fn months_come_back_to_the_day_they_started_on() {
        let lengths = hours("2026-01-31T00:00:00Z", "2026-04-30T00:00:00Z", "1mo", "UTC");
        assert_eq!(lengths, [28.0 * 24.0, 31.0 * 24.0, 30.0 * 24.0]);
    }

    #[test]
    fn the_ends_of_time_and_an_empty_range_are_counted() {
        let count = |from, to, every: &str| Buckets::new(from, to, every.parse()?, TimeZone::UTC).map(|it| it.count());
        assert_eq!(count(Time::MIN, Time::MAX, "100y"), Ok(6));
        assert_eq!(count(Time(5), Time(5), "1d"), Ok(0));
        assert_eq!(count(Time(0), Time::MAX, "1s"), Err(BucketError::TooMany));
        assert!(matches!(count(Time(6), Time(5), "1d"), Err(BucketError::Reversed { .. })));
    }

    #[test]
    fn a_length_reads_back_as_it_is_written() {
        for text in ["90s", "24h", "1.5d", "2w", "3mo", "1y", "250ms"] {
            let every: Every = text.parse().unwrap();
            assert_eq!(every.to_string().parse(), Ok(every));
        }
        for text in ["0s", "0d", "0mo", "1.5mo", "-1h", "", "101y", "5"] {
            assert!(text.parse::<Every>().is_err(), "{text}");
        }
    }
}
