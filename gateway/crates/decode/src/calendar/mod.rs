//! Times as people and devices spell them, and local times in a zone.
//!
//! Nothing is guessed: a date that reads two ways, or a time with no zone, is an error that the caller explains in
//! terms of its own flag or key.

mod spelling;

use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use millrace_model::{Time, quote};
use serde::Deserialize;

use super::epoch::{self, Precision};

/// An IANA time zone, or a fixed offset such as `+01:00`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(TimeZone);

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Zone, String> {
        let fixed = || spelling::offset(text.trim()).map(TimeZone::fixed);
        TimeZone::get(text).ok().or_else(fixed).map(Zone).ok_or_else(|| {
            format!("{} is not a time zone: write one such as Europe/Berlin, UTC or +01:00", quote(text))
        })
    }
}

impl From<Zone> for TimeZone {
    fn from(zone: Zone) -> TimeZone {
        zone.0
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(text: String) -> Result<Zone, String> {
        text.parse()
    }
}

/// How to read a date such as 03/04/26.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl DateOrder {
    pub const ALL: [DateOrder; 3] = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];
}

/// What the user has said about a source's times.
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub zone: Option<Zone>,
    pub date_order: Option<DateOrder>,
    pub epoch_unit: Option<Precision>,
    /// A `strptime` pattern, or `excel` for a spreadsheet's count of days.
    pub format: Option<String>,
}

/// The instants that a written time may mean in its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resolved {
    Exact(Time),
    /// In the hour that comes twice when daylight saving ends.
    Twice {
        first: Time,
        second: Time,
    },
    /// In the hour that daylight saving skips; as a clock that was not yet put forward would mean it.
    Skipped(Time),
}

impl Resolved {
    pub(super) fn earliest(self) -> Time {
        match self {
            Resolved::Exact(time) | Resolved::Skipped(time) | Resolved::Twice { first: time, .. } => time,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadTimeError {
    NotATime,
    NeedsDateOrder,
    NeedsZone,
}

impl ReadTimeError {
    pub(super) fn explain(self, text: &str, asker: Asker) -> String {
        let (cause, name, example) = match self {
            ReadTimeError::NeedsZone => ("has no zone", "timezone", ", such as Europe/Berlin or UTC"),
            ReadTimeError::NeedsDateOrder => {
                ("is ambiguous between day and month", "date_order", " as dmy, mdy or ymd")
            }
            ReadTimeError::NotATime => return format!("{} is not a time", quote(text)),
        };
        format!("the time {} {cause}: give {}{example}", quote(text), asker.setting(name))
    }
}

/// Where the user states options, so that a message can name one as it is typed.
#[derive(Clone, Copy, Debug, Default)]
pub enum Asker {
    #[default]
    Command,
    Request,
    Map,
}

impl Asker {
    pub(super) fn setting(self, name: &str) -> String {
        match self {
            Asker::Command => format!("--{}", name.replace('_', "-")),
            Asker::Request => format!("?{name}="),
            Asker::Map => format!("the map's `{name}`"),
        }
    }
}

/// A date and time as written, with the offset if that was written too.
type Written = (DateTime, Option<Offset>);

impl Style {
    pub(super) fn read(&self, text: &str) -> Result<Resolved, ReadTimeError> {
        let text = text.trim();
        let written = match self.format.as_deref() {
            Some("excel") => spreadsheet_days(text).ok_or(ReadTimeError::NotATime)?,
            Some(pattern) => {
                let parsed = jiff::fmt::strtime::parse(pattern, text).map_err(|_| ReadTimeError::NotATime)?;
                match parsed.to_timestamp() {
                    Ok(stamp) => return Ok(Resolved::Exact(stamp.into())),
                    Err(_) => (parsed.to_datetime().map_err(|_| ReadTimeError::NotATime)?, None),
                }
            }
            None => match epoch::parse(text, self.epoch_unit) {
                Some(time) => match spelling::digits_only(text).filter(|_| self.epoch_unit.is_none()) {
                    Some(local) => (local, None),
                    None => return Ok(Resolved::Exact(time)),
                },
                None => match text.parse::<jiff::Timestamp>() {
                    Ok(stamp) => return Ok(Resolved::Exact(stamp.into())),
                    Err(_) => match spelling::parse(text, self.date_order) {
                        Err(ReadTimeError::NotATime) => return self.read_abbreviated(text),
                        written => written?,
                    },
                },
            },
        };
        self.place(written)
    }

    /// `EST` and `CST` each mean several zones, so they are believed only as the given zone's own name for that time.
    fn read_abbreviated(&self, text: &str) -> Result<Resolved, ReadTimeError> {
        let is_abbreviation = |word: &str| {
            (3..=4).contains(&word.len()) && word.ends_with('T') && word.bytes().all(|byte| byte.is_ascii_uppercase())
        };
        let split = text.rsplit_once(' ').filter(|(local, word)| is_abbreviation(word) && local.contains(':'));
        let (local, abbreviation) = split.ok_or(ReadTimeError::NotATime)?;
        let instants = match self.place(spelling::parse(local, self.date_order)?)? {
            Resolved::Twice { first, second } => [first, second],
            other => [other.earliest(); 2],
        };
        let zone = self.zone.as_ref().ok_or(ReadTimeError::NeedsZone)?;
        let is_called = |time: &Time| zone.0.to_offset_info(time.timestamp()).abbreviation() == abbreviation;
        instants.into_iter().find(is_called).map(Resolved::Exact).ok_or(ReadTimeError::NotATime)
    }

    /// For a command that has only this one time to go by. An error names the flag that would settle it.
    pub fn exact(&self, text: &str) -> Result<Time, String> {
        match self.read(text).map_err(|error| error.explain(text, Asker::Command))? {
            Resolved::Exact(time) => Ok(time),
            _ => Err(format!("the time {} comes twice or never in that zone: write it with its offset", quote(text))),
        }
    }

    fn place(&self, (local, offset): Written) -> Result<Resolved, ReadTimeError> {
        let at = |offset: Offset| offset.to_timestamp(local).map(Time::from).map_err(|_| ReadTimeError::NotATime);
        if let Some(offset) = offset {
            return at(offset).map(Resolved::Exact);
        }
        Ok(match self.zone.as_ref().ok_or(ReadTimeError::NeedsZone)?.0.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => Resolved::Exact(at(offset)?),
            AmbiguousOffset::Fold { before, after } => Resolved::Twice { first: at(before)?, second: at(after)? },
            AmbiguousOffset::Gap { before, .. } => Resolved::Skipped(at(before)?),
        })
    }
}

/// To the millisecond, which is as fine as a spreadsheet keeps it.
fn spreadsheet_days(text: &str) -> Option<Written> {
    let days = text.replace(',', ".").parse::<f64>().ok().filter(|days| (0.0..1e6).contains(days))?;
    let since = jiff::SignedDuration::from_millis((days * 86_400_000.0).round() as i64);
    Some((jiff::civil::date(1899, 12, 30).at(0, 0, 0, 0).checked_add(since).ok()?, None))
}
