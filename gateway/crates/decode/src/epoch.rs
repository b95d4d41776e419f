//! Epoch numbers whose unit is stated rather than told from their size.

use std::str::FromStr;

use millrace_model::{Time, quote};
use serde::Deserialize;

use super::digits::leading_whole;

/// The unit of an epoch number, under the names that InfluxDB's `precision` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Precision {
    unit_ns: i64,
}

impl Precision {
    pub(super) fn seconds(self) -> f64 {
        self.unit_ns as f64 / 1e9
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Precision, String> {
        let unit_ns = match text {
            "ns" | "n" => 1,
            "us" | "u" | "µs" | "µ" => 1_000,
            "ms" => 1_000_000,
            "s" => Time::SECOND_NS,
            "m" => 60 * Time::SECOND_NS,
            "h" => Time::HOUR_NS,
            _ => return Err(format!("{} is not a unit of time: write ns, us, ms, s, m or h", quote(text))),
        };
        Ok(Precision { unit_ns })
    }
}

impl TryFrom<String> for Precision {
    type Error = String;

    fn try_from(text: String) -> Result<Precision, String> {
        text.parse()
    }
}

/// Without a precision, the number's size gives its unit.
#[inline]
pub(super) fn parse(text: &str, precision: Option<Precision>) -> Option<Time> {
    match leading_whole(text.as_bytes()) {
        Some((whole, length)) if length == text.len() => Some(from_whole(whole, precision)),
        _ => Time::from_epoch_text(text, precision.map(|precision| precision.unit_ns)),
    }
}

#[inline]
pub(super) fn from_whole(whole: i64, precision: Option<Precision>) -> Time {
    precision.map_or_else(|| Time::from_epoch(whole), |precision| Time(whole.saturating_mul(precision.unit_ns)))
}
