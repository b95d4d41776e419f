//! What a module needs to declare its settings: durations, sizes, secrets, and a list of what is wrong with them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::quote;

/// Everything wrong with one section of the config, so that all of it is reported at once.
#[derive(Debug, Default)]
pub struct Problems(pub Vec<Problem>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The key at fault, from the section being checked: `device.0.points.2.type`. Empty for the section itself.
    pub key: String,
    pub message: String,
}

impl Problems {
    pub fn add(&mut self, key: impl Into<String>, message: impl Into<String>) {
        self.0.push(Problem { key: key.into(), message: message.into() });
    }

    /// Runs the check of a nested table, whose keys count from `key`.
    pub fn within<T>(&mut self, key: impl fmt::Display, check: impl FnOnce(&mut Problems) -> T) -> T {
        let first = self.0.len();
        let result = check(self);
        for problem in &mut self.0[first..] {
            problem.key = if problem.key.is_empty() { key.to_string() } else { format!("{key}.{}", problem.key) };
        }
        result
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// serde's message about a value of the wrong type, without the names that types have in Rust.
pub fn plain_words(message: &str) -> String {
    if let Some((start, _)) = message.split_once("data did not match any variant of untagged enum") {
        return format!("{start}this is none of the forms that the key takes");
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    let (expected, place) = expected.split_at(expected.find(" at line ").unwrap_or(expected.len()));
    let expected = match expected.split_once(' ').map_or(expected, |(first, _)| first) {
        "struct" => "a table of keys and values",
        "enum" | "variant" => "one of the key's words, in quotes",
        "tuple" => "a list",
        "f32" | "f64" => "a number",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number from 0",
        "i8" | "i16" | "i32" | "i64" => "a whole number",
        _ if expected == "a sequence" => "a list",
        _ if expected == "a map" => "a table of keys and values",
        _ => expected,
    };
    let found = found.replacen("type: map", "type: table", 1).replacen("type: sequence", "type: list", 1);
    format!("{found}, expected {expected}{place}")
}

/// A length of time written as `250ms`, `1.5s`, `1h30m` or `30d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    pub const fn secs(seconds: u64) -> Period {
        Period(Duration::from_secs(seconds))
    }

    pub const fn millis(millis: u64) -> Period {
        Period(Duration::from_millis(millis))
    }
}

const DAY_NS: u64 = 86_400_000_000_000;
const UNITS_NS: [(&str, u64); 7] = [
    ("d", DAY_NS),
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0} is not a duration: write a number and a unit, as in 500ms, 10s, 5m, 2h or 30d")]
    Malformed(String),
    #[error("{0} is longer than 100 years")]
    TooLong(String),
}

/// At most 100 years, so that adding one to an instant cannot overflow.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let wrong = || DurationError::Malformed(quote(text));
    let mut rest = text.trim();
    let mut nanos = 0.0;
    loop {
        let (number, after) = split_number(rest).ok_or_else(wrong)?;
        let unit_end = after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len());
        let (unit, after) = after.split_at(unit_end);
        let unit_ns = match unit {
            "y" => 365 * DAY_NS,
            "w" => 7 * DAY_NS,
            "min" => 60_000_000_000,
            "µs" => 1_000,
            _ => UNITS_NS.iter().find(|(name, _)| *name == unit).ok_or_else(wrong)?.1,
        };
        nanos += number * unit_ns as f64;
        rest = after.trim_start();
        if nanos > (36_500 * DAY_NS) as f64 {
            return Err(DurationError::TooLong(quote(text)));
        }
        if rest.is_empty() {
            return Ok(Duration::from_nanos(nanos.round() as u64));
        }
    }
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, rest) = text.split_at(end);
    Some((number.parse().ok()?, rest.trim_start()))
}

impl TryFrom<String> for Period {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Period, DurationError> {
        parse_duration(&text).map(Period)
    }
}

impl From<Period> for String {
    fn from(period: Period) -> String {
        period.to_string()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.as_nanos();
        match UNITS_NS.iter().find(|(_, unit)| nanos > 0 && nanos.is_multiple_of(u128::from(*unit))) {
            Some((name, unit)) => write!(out, "{}{name}", nanos / u128::from(*unit)),
            None => out.write_str("0s"),
        }
    }
}

/// A number of bytes written as `16MiB` or `2GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a size: write a number and a unit, as in 512MiB or 2GiB")]
pub struct SizeError(String);

impl TryFrom<String> for Size {
    type Error = SizeError;

    fn try_from(text: String) -> Result<Size, SizeError> {
        let wrong = || SizeError(quote(&text));
        let (number, unit) = split_number(text.trim()).ok_or_else(wrong)?;
        let unit_bytes: u64 = match unit.to_ascii_lowercase().as_str() {
            "b" => 1,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            "kib" => 1 << 10,
            "mib" => 1 << 20,
            "gib" => 1 << 30,
            "tib" => 1 << 40,
            _ => return Err(wrong()),
        };
        let bytes = (number * unit_bytes as f64) as u64;
        // Capped, so that a sum of a few sizes cannot overflow.
        Ok(Size(bytes.min(1 << 60)))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
        let (name, shift) = units.into_iter().find(|(_, shift)| self.0 >> shift > 0).unwrap_or(("B", 0));
        let count = self.0 as f64 / (1u64 << shift) as f64;
        write!(out, "{}{name}", (count * 10.0).round() / 10.0)
    }
}

/// A password or token. It has no `Display` and no `Serialize`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print() {
        for (text, printed) in [("1.5s", "1500ms"), ("1h 30m", "90m"), ("0s", "0s"), ("2w", "14d"), ("10 min", "10m")] {
            assert_eq!(Period::try_from(text.to_owned()).unwrap().to_string(), printed);
        }
        for text in ["", "10", "s", "-1s", "1x", "101y"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_message_names_a_rust_type() {
        let plain = |error: serde_json::Error| plain_words(&error.to_string());
        let number = plain(serde_json::from_str::<f64>("[]").unwrap_err());
        assert_eq!(number, "invalid type: list, expected a number at line 1 column 0");
        let table = plain(serde_json::from_value::<crate::Note>(7.into()).unwrap_err());
        assert_eq!(table, "invalid type: integer `7`, expected a table of keys and values");
    }

    #[test]
    fn sizes_read_and_print() {
        assert_eq!(Size::try_from("1.5GiB".to_owned()).unwrap().to_string(), "1.5GiB");
        assert_eq!(Size::try_from("2 MB".to_owned()), Ok(Size(2_000_000)));
        assert!(Size::try_from("16".to_owned()).is_err());
    }
}
