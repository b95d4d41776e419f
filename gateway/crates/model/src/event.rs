//! What the stream holds: one ordered sequence of events, each with an offset.
//!
//! An event is either a fact, which stays as it is, or a [`Changelog`] entry, which replaces an earlier one. Events
//! come in messages, and a message commits whole.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use super::{AlertEvent, Definition, Reading, SensorId, SensorInfo, Span, Text, Time, WaveBlock};

/// An event's place in the stream. The first is 1; 0 means "before everything".
pub type Offset = u64;

/// Tells one stream's offsets from another's. A new or restored store gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub u64);

impl fmt::Display for StreamId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl Serialize for StreamId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub offset: Offset,
    /// The system clock when its message reached the edge, to the millisecond. It may step back.
    pub arrived: Time,
    /// The offset of its message's first event. A message includes what it derived.
    pub message: Offset,
    pub body: Body,
    /// Of a text reading, unless damage has taken it.
    pub text: Option<Text>,
}

/// Readings and waveforms are facts, never replaced. The rest are changelogs.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Reading(SensorId, Reading),
    Waveform(SensorId, Box<WaveBlock>),
    Change(Changelog),
}

/// An event that replaces an earlier one with the same key.
#[derive(Clone, Debug, PartialEq)]
pub enum Changelog {
    Sensor(Arc<SensorInfo>),
    Tombstone(SensorId),
    Alert(Arc<AlertEvent>),
    Definition(Arc<Definition>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Reading,
    Waveform,
    Sensor,
    Tombstone,
    Alert,
    Definition,
}

impl Kind {
    pub const ALL: [Kind; 6] =
        [Kind::Reading, Kind::Waveform, Kind::Sensor, Kind::Tombstone, Kind::Alert, Kind::Definition];

    pub fn as_str(self) -> &'static str {
        match self {
            Kind::Reading => "reading",
            Kind::Waveform => "waveform",
            Kind::Sensor => "sensor",
            Kind::Tombstone => "tombstone",
            Kind::Alert => "alert",
            Kind::Definition => "definition",
        }
    }
}

/// A set of kinds. A reader that leaves out readings is spared decoding them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const ALL: Kinds = Kinds(0x3F);
    /// Readings and waveforms.
    pub const FACTS: Kinds = Kinds(0x03);

    pub fn of(kinds: &[Kind]) -> Kinds {
        kinds.iter().copied().fold(Kinds(0), Kinds::with)
    }

    pub fn with(self, kind: Kind) -> Kinds {
        Kinds(self.0 | 1 << kind as u8)
    }

    pub fn overlaps(self, other: Kinds) -> bool {
        self.0 & other.0 != 0
    }

    pub fn contains(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 == 1
    }
}

impl Body {
    pub fn kind(&self) -> Kind {
        match self {
            Body::Reading(..) => Kind::Reading,
            Body::Waveform(..) => Kind::Waveform,
            Body::Change(Changelog::Sensor(_)) => Kind::Sensor,
            Body::Change(Changelog::Tombstone(_)) => Kind::Tombstone,
            Body::Change(Changelog::Alert(_)) => Kind::Alert,
            Body::Change(Changelog::Definition(_)) => Kind::Definition,
        }
    }

    /// The sensor's number, for the events that carry one. An alert carries its sensor's name instead.
    pub fn sensor(&self) -> Option<SensorId> {
        match self {
            Body::Reading(id, _) | Body::Waveform(id, _) | Body::Change(Changelog::Tombstone(id)) => Some(*id),
            Body::Change(Changelog::Sensor(info)) => Some(info.id),
            Body::Change(_) => None,
        }
    }
}

/// A stretch of the stream in which events are missing, through damage or eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Gap {
    #[schema(value_type = u64)]
    pub first_offset: Offset,
    #[schema(value_type = u64)]
    pub last_offset: Offset,
    /// Bounds on the event times of what is missing, where they are known.
    pub from: Option<Time>,
    pub to: Option<Time>,
}

impl Gap {
    const LISTED_MAX: usize = 64;

    pub fn new(first_offset: Offset, last_offset: Offset, times: Span) -> Gap {
        let from = (times.min > Time::MIN).then_some(times.min);
        let to = (times.max < Time::MAX).then_some(times.max);
        Gap { first_offset, last_offset, from, to }
    }

    /// Adds it to a list of bounded length, whose last is widened to take in any more.
    pub fn add_to(self, gaps: &mut Vec<Gap>) {
        if gaps.contains(&self) {
            return;
        }
        match gaps.get_mut(Gap::LISTED_MAX - 1) {
            Some(wide) => {
                let first = self.first_offset.min(wide.first_offset);
                let last = self.last_offset.max(wide.last_offset);
                *wide = Gap::new(first, last, self.times().union(wide.times()));
            }
            None => gaps.push(self),
        }
    }

    pub fn times(&self) -> Span {
        Span { min: self.from.unwrap_or(Time::MIN), max: self.to.unwrap_or(Time::MAX) }
    }
}
