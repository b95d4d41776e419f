//! Instants as nanoseconds since 1970, and how they are read and written.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{KnownFormat, ObjectBuilder, Schema, SchemaFormat, Type};
use utoipa::{PartialSchema, ToSchema};

use super::quote;
use super::settings::parse_duration;

/// Nanoseconds since 1970-01-01T00:00:00Z. Arithmetic saturates at the years 1677 and 2262.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a time: write RFC 3339 (2026-03-02T09:15:00Z) or an epoch number")]
pub struct TimeError(String);

impl Time {
    pub const MIN: Time = Time(i64::MIN);
    pub const MAX: Time = Time(i64::MAX);
    pub const SECOND_NS: i64 = 1_000_000_000;
    pub const HOUR_NS: i64 = 3600 * Self::SECOND_NS;
    /// A device that claims an earlier time has not set its clock.
    pub const DEVICE_CLOCK_MIN: Time = Time::from_secs(946_684_800);
    /// A gateway whose clock reads earlier than this has not set it.
    pub const GATEWAY_CLOCK_MIN: Time = Time::from_secs(1_767_225_600);

    pub fn now() -> Time {
        match SystemTime::now().duration_since(SystemTime::UNIX_EPOCH) {
            Ok(since) => Time(0).plus(since),
            Err(before) => Time(0).minus(before.duration()),
        }
    }

    pub const fn from_secs(seconds: i64) -> Time {
        Time(seconds.saturating_mul(Self::SECOND_NS))
    }

    pub fn from_nanos(nanos: i128) -> Time {
        Time(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    /// An epoch number whose size gives its unit: seconds below 1e11, then ms, µs from 1e14, ns from 1e17.
    #[inline]
    pub fn from_epoch(number: i64) -> Time {
        Time(number.saturating_mul(epoch_unit_ns(number.unsigned_abs())))
    }

    /// A decimal epoch number, read without passing through a float. `unit_ns` overrides the unit that its size gives.
    pub fn from_epoch_text(text: &str, unit_ns: Option<i64>) -> Option<Time> {
        if text.contains(['e', 'E']) {
            let number = text.parse::<f64>().ok().filter(|number| number.abs() < 1e30)?;
            return Time::from_epoch_text(&number.to_string(), unit_ns);
        }
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let whole = whole.parse::<u64>().unwrap_or(u64::MAX);
        let unit = i128::from(unit_ns.unwrap_or_else(|| epoch_unit_ns(whole)));
        let fraction = &fraction[..fraction.len().min(15)];
        let part = fraction.parse::<i128>().unwrap_or(0) * unit / 10i128.pow(fraction.len() as u32);
        let nanos = i128::from(whole) * unit + part;
        Some(Time::from_nanos(if digits.len() < text.len() { -nanos } else { nanos }))
    }

    /// As [`FromStr`], and also `now` and a distance from it such as `-15m`.
    pub fn parse_relative(text: &str, now: Time) -> Result<Time, TimeError> {
        let error = match text.parse::<Time>() {
            Ok(time) => return Ok(time),
            Err(error) => error,
        };
        if text == "now" {
            return Ok(now);
        }
        let distance = text.strip_prefix("now").unwrap_or(text);
        match distance.split_at_checked(1) {
            Some(("-", span)) if let Ok(span) = parse_duration(span) => Ok(now.minus(span)),
            Some(("+", span)) if let Ok(span) = parse_duration(span) => Ok(now.plus(span)),
            _ => Err(error),
        }
    }

    #[inline]
    pub fn plus(self, span: Duration) -> Time {
        Time(self.0.saturating_add(i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)))
    }

    pub fn minus(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)))
    }

    /// How long after `earlier` this is; zero if it is not later.
    #[inline]
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    #[inline]
    pub fn nanos_since(self, earlier: Time) -> u64 {
        if self > earlier { self.0.abs_diff(earlier.0) } else { 0 }
    }

    /// The number of the UTC hour that holds this time.
    #[inline]
    pub fn hour(self) -> i32 {
        self.0.div_euclid(Self::HOUR_NS) as i32
    }

    pub fn from_hour(hour: i32) -> Time {
        Time(i64::from(hour).saturating_mul(Self::HOUR_NS))
    }

    /// RFC 3339 with all nine decimals. Programs that read a column guess its format from the first cell.
    pub fn at_full_width(self) -> String {
        format!("{:.9}", self.timestamp())
    }

    /// Appends what serde makes of it.
    pub fn write_json(self, out: &mut Vec<u8>) {
        out.push(b'"');
        DateTimePrinter::new().print_timestamp(&self.timestamp(), &mut *out).expect("memory takes any text");
        out.push(b'"');
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        // jiff spans ±9999 years, so every `Time` fits.
        jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or_default()
    }
}

#[inline]
fn epoch_unit_ns(size: u64) -> i64 {
    match size {
        ..100_000_000_000 => Time::SECOND_NS,
        100_000_000_000..100_000_000_000_000 => 1_000_000,
        100_000_000_000_000..100_000_000_000_000_000 => 1_000,
        _ => 1,
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(stamp: jiff::Timestamp) -> Time {
        Time::from_nanos(stamp.as_nanosecond())
    }
}

impl FromStr for Time {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Time, TimeError> {
        Time::from_epoch_text(text, None)
            .or_else(|| text.parse::<jiff::Timestamp>().ok().map(Time::from))
            .ok_or_else(|| TimeError(quote(text)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.timestamp())
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl PartialSchema for Time {
    fn schema() -> RefOr<Schema> {
        let format = SchemaFormat::KnownFormat(KnownFormat::DateTime);
        ObjectBuilder::new().schema_type(Type::String).format(Some(format)).description(Some("RFC 3339, in UTC")).into()
    }
}

impl ToSchema for Time {}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.timestamp())
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

/// A range of time with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub min: Time,
    pub max: Time,
}

impl Span {
    pub const EMPTY: Span = Span { min: Time::MAX, max: Time::MIN };
    pub const ALL: Span = Span { min: Time::MIN, max: Time::MAX };

    /// A query's range: `from` is included, `to` is not, and a missing end is unbounded.
    pub fn between(from: Option<Time>, to: Option<Time>) -> Span {
        Span { min: from.unwrap_or(Time::MIN), max: to.map_or(Time::MAX, |to| Time(to.0.saturating_sub(1))) }
    }

    #[inline]
    pub fn at(time: Time) -> Span {
        Span { min: time, max: time }
    }

    pub fn is_empty(self) -> bool {
        self.min > self.max
    }

    pub fn contains(self, time: Time) -> bool {
        self.min <= time && time <= self.max
    }

    #[inline]
    pub fn overlaps(self, other: Span) -> bool {
        !self.intersection(other).is_empty()
    }

    /// An empty result need not be [`Span::EMPTY`], so it is not fit for a union.
    #[inline]
    pub fn intersection(self, other: Span) -> Span {
        Span { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    #[inline]
    pub fn include(&mut self, time: Time) {
        *self = self.union(Span::at(time));
    }

    #[inline]
    pub fn union(self, other: Span) -> Span {
        Span { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

impl Default for Span {
    fn default() -> Span {
        Span::EMPTY
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_one_instant_agrees() {
        for text in [
            "2026-03-02T09:00:00.25Z",
            "2026-03-02T10:00:00.250+01:00",
            "1772442000.25",
            "1772442000250",
            "1772442000250000",
            "1772442000250000000",
            "1.77244200025e9",
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), "2026-03-02T09:00:00.25Z", "{text}");
        }
    }

    #[test]
    fn full_width_is_one_width_and_reads_back() {
        for time in [Time(0), Time(1), Time(1_772_442_000_250_000_000), Time::MIN, Time::MAX] {
            assert_eq!((time.at_full_width().len(), time.at_full_width().parse()), (30, Ok(time)));
        }
    }

    #[test]
    fn a_fraction_keeps_its_nanoseconds() {
        assert_eq!("1772442000.123456789".parse(), Ok(Time(1_772_442_000_123_456_789)));
    }

    #[test]
    fn far_times_saturate_and_nonsense_is_named() {
        assert_eq!("9999-01-01T00:00:00Z".parse(), Ok(Time::MAX));
        assert_eq!("99999999999999999999999".parse(), Ok(Time::MAX));
        for text in ["teatime", "", "-", "1.2.3", "2026-03-02T09:00:00", "1e999", "é"] {
            assert!(Time::parse_relative(text, Time(0)).unwrap_err().to_string().contains(text));
        }
    }

    #[test]
    fn queries_take_times_relative_to_now() {
        let now = Time::from_secs(1000);
        for (text, seconds) in [("now", 1000), ("-15m", 100), ("now-1s", 999), ("now+1m", 1060)] {
            assert_eq!(Time::parse_relative(text, now), Ok(Time::from_secs(seconds)));
        }
    }
}
