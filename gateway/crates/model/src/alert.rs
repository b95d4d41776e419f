//! An alert's row, and the events that change it. Both are stored as JSON: add fields with a default, rename none.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Time;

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
        ["outer race", "inner race", "ball"][self as usize]
    }

    /// What follows the waveform's name in the sensors that hold this fault's frequency and its score.
    pub fn features(self) -> [&'static str; 2] {
        [["outer_race_hz", "outer_race_db"], ["inner_race_hz", "inner_race_db"], ["ball_hz", "ball_db"]][self as usize]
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
        [Condition::OuterRace, Condition::InnerRace, Condition::Ball][fault as usize]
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
