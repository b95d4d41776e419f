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
    /// It is still active, and its rule's gate has become false.
    Held,
    /// Its rule judges again.
    Resumed,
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

/// How far a bearing's damage has gone, by its RMS against the healthy level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = BearingStage)]
pub enum Stage {
    #[default]
    Named,
    Doubled,
    Quadrupled,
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
    /// Above the critical limit.
    HighHigh,
    /// Below the critical limit.
    LowLow,
    /// In one of the states that a `state` rule lists.
    State,
    /// A source works only in part.
    Degraded,
    /// A source does not work.
    Down,
    /// A bearing is damaged, and the speed is not sure enough to name the part.
    Bearing,
    Unbalance,
    /// A machine's sensors together are unlike their normal.
    Anomaly,
}

impl Condition {
    /// The condition that this one is the worse level of.
    pub fn milder(self) -> Option<Condition> {
        match self {
            Condition::HighHigh => Some(Condition::High),
            Condition::LowLow => Some(Condition::Low),
            Condition::ZoneD => Some(Condition::ZoneC),
            Condition::Down => Some(Condition::Degraded),
            _ => None,
        }
    }

    /// Whether its alert's `sensor` is a source's name.
    pub fn is_of_source(self) -> bool {
        matches!(self, Condition::Degraded | Condition::Down)
    }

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

/// The sensors and devices of a source that is down. They raise no alerts of their own for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StandsFor {
    /// The first 500 at most.
    pub names: Vec<String>,
    pub count: usize,
    /// The highest of the alerts that they would raise.
    pub severity: Option<Severity>,
}

impl StandsFor {
    pub const NAMES_MAX: usize = 500;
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

    /// Adds itself to the alert's remarks. The oldest makes room, unless it is the last acknowledgement.
    pub fn sign(&self, alert: &mut Alert, action: Transition, time: Time) {
        if alert.remarks.len() >= REMARKS_MAX {
            let acknowledgement = alert.remarks.iter().rposition(|remark| remark.action == Transition::Acknowledged);
            alert.remarks.remove(usize::from(acknowledgement == Some(0)));
        }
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
    /// The newest few and the last acknowledgement, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Remark>,
    /// The limit that `value` crossed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<f64>,
    /// The label or text that raised a `state` rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Of a `bearing` rule's alert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// It is active, and its rule's gate is false.
    pub held: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stands_for: Option<Box<StandsFor>>,
    /// The offset of the event that last raised it again, or 0.
    #[serde(skip)]
    pub raised_again_offset: u64,
}

impl Alert {
    /// Whether it still needs someone's attention.
    pub fn is_open(&self) -> bool {
        self.active || !self.acknowledged
    }

    /// The offset of the event that last raised it.
    pub fn raised_offset(&self) -> u64 {
        self.id.max(self.raised_again_offset)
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
