//! An alert's row, and the events that change it.
//!
//! An alert is open until it is both cleared and acknowledged. Every event carries the whole row, so the last one is
//! all that a reader needs. The JSON of these types is the API's, and their doc comments are its descriptions. The
//! form on disk is in [`stored_alert`](super::stored_alert).

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Time;

/// An alert's row keeps this many remarks. The stream keeps them all.
const REMARKS_MAX: usize = 20;
const AUTHOR_BYTES_MAX: usize = 300;
const COMMENT_BYTES_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transition {
    Raised,
    Cleared,
    Acknowledged,
    Shelved,
    Unshelved,
    Commented,
    /// It is still active, and less severe than it was.
    Eased,
}

/// The part of a bearing that is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Fault)]
pub enum BearingFault {
    OuterRace,
    InnerRace,
    Ball,
}

impl BearingFault {
    pub const ALL: [BearingFault; 3] = [BearingFault::OuterRace, BearingFault::InnerRace, BearingFault::Ball];

    pub fn in_words(self) -> &'static str {
        match self {
            BearingFault::OuterRace => "outer race",
            BearingFault::InnerRace => "inner race",
            BearingFault::Ball => "ball",
        }
    }

    /// What follows the waveform's name in the sensors that hold this fault's frequency and its score.
    pub fn features(self) -> [&'static str; 2] {
        match self {
            BearingFault::OuterRace => ["outer_race_hz", "outer_race_db"],
            BearingFault::InnerRace => ["inner_race_hz", "inner_race_db"],
            BearingFault::Ball => ["ball_hz", "ball_db"],
        }
    }

    /// The second of [`BearingFault::features`].
    pub fn score_feature(self) -> &'static str {
        self.features()[1]
    }
}

/// What is wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    High,
    Low,
    Stale,
    Flat,
    ZoneC,
    ZoneD,
    OuterRace,
    InnerRace,
    Ball,
}

impl Condition {
    pub fn fault(self) -> Option<BearingFault> {
        BearingFault::ALL.into_iter().find(|&fault| Condition::from(fault) == self)
    }
}

impl From<BearingFault> for Condition {
    fn from(fault: BearingFault) -> Condition {
        match fault {
            BearingFault::OuterRace => Condition::OuterRace,
            BearingFault::InnerRace => Condition::InnerRace,
            BearingFault::Ball => Condition::Ball,
        }
    }
}

/// Where to look to see why an alert was last raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    /// The sensor whose trend shows it.
    pub sensor: String,
    pub time: Time,
    /// The waveforms that were pinned around that time.
    #[serde(default)]
    pub waveforms: Vec<String>,
}

/// Who did something, and what they said of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Note {
    pub by: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` is longer than {bytes_max} bytes")]
pub struct NoteTooLong {
    key: &'static str,
    bytes_max: usize,
}

impl Note {
    pub fn check(&self) -> Result<(), NoteTooLong> {
        let fields = [("by", &self.by, AUTHOR_BYTES_MAX), ("comment", &self.comment, COMMENT_BYTES_MAX)];
        for (key, text, bytes_max) in fields {
            if text.as_ref().is_some_and(|text| text.len() > bytes_max) {
                return Err(NoteTooLong { key, bytes_max });
            }
        }
        Ok(())
    }

    /// Adds itself to the alert's remarks, of which the oldest make room.
    pub fn sign(&self, alert: &mut Alert, action: Transition, time: Time) {
        let excess = alert.remarks.len().saturating_sub(REMARKS_MAX - 1);
        alert.remarks.drain(..excess);
        alert.remarks.push(Remark { time, action, by: self.by.clone(), comment: self.comment.clone() });
    }
}

/// Something that a person did to an alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Remark {
    pub time: Time,
    pub action: Transition,
    pub by: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Alert {
    /// The offset of the event that first raised it.
    pub id: u64,
    pub rule: String,
    pub sensor: String,
    pub severity: Severity,
    pub active: bool,
    pub acknowledged: bool,
    pub shelved: bool,
    pub raised_at: Time,
    pub cleared_at: Option<Time>,
    pub value: Option<f64>,
    pub message: String,
    pub condition: Condition,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<BearingFault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// How often it has been raised.
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acknowledged_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shelved_until: Option<Time>,
    /// The newest few, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Remark>,
}

impl Alert {
    /// Whether it still needs someone's attention.
    pub fn is_open(&self) -> bool {
        self.active || !self.acknowledged
    }
}

/// A transition, with the alert's whole row after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AlertEvent {
    pub transition: Transition,
    /// When it happened: event time if a reading caused it, else arrival time.
    pub at: Time,
    #[serde(flatten)]
    pub alert: Alert,
}
