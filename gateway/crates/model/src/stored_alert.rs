//! An alert event's form on disk: one JSON object.
//!
//! These types repeat those of [`alert`](super::alert) on purpose. The API may then change without touching stored
//! data, and a new field or variant does not compile until it has a place here. Add fields with a default, and
//! rename none.

use serde::{Deserialize, Serialize};

use super::codec::{Corrupt, Decoded};
use super::{
    Alert, AlertEvent, BearingFault, Condition, Evidence, Remark, Severity, Stage, StandsFor, Time, Transition,
};

/// Declares the stored twin of an enum, with the word that stands for each variant.
macro_rules! stored_enum {
    ($stored:ident for $live:ident { $($variant:ident = $word:literal,)* }) => {
        #[derive(Serialize, Deserialize)]
        enum $stored {
            $(#[serde(rename = $word)] $variant,)*
        }

        impl From<$live> for $stored {
            fn from(live: $live) -> $stored {
                match live {
                    $($live::$variant => $stored::$variant,)*
                }
            }
        }

        impl From<$stored> for $live {
            fn from(stored: $stored) -> $live {
                match stored {
                    $($stored::$variant => $live::$variant,)*
                }
            }
        }
    };
}

stored_enum!(StoredSeverity for Severity {
    Info = "info",
    Warning = "warning",
    Critical = "critical",
});

stored_enum!(StoredTransition for Transition {
    Raised = "raised",
    Cleared = "cleared",
    Acknowledged = "acknowledged",
    Shelved = "shelved",
    Unshelved = "unshelved",
    Commented = "commented",
    Eased = "eased",
    Held = "held",
    Resumed = "resumed",
});

stored_enum!(StoredBearingFault for BearingFault {
    OuterRace = "outer_race",
    InnerRace = "inner_race",
    Ball = "ball",
});

stored_enum!(StoredStage for Stage {
    Named = "named",
    Doubled = "doubled",
    Quadrupled = "quadrupled",
});

stored_enum!(StoredCondition for Condition {
    High = "high",
    Low = "low",
    Stale = "stale",
    Flat = "flat",
    ZoneC = "zone_c",
    ZoneD = "zone_d",
    HighHigh = "high_high",
    LowLow = "low_low",
    State = "state",
    Degraded = "degraded",
    Down = "down",
    Bearing = "bearing",
    Unbalance = "unbalance",
    Anomaly = "anomaly",
    OuterRace = "outer_race",
    InnerRace = "inner_race",
    Ball = "ball",
});

#[derive(Serialize, Deserialize)]
struct StoredEvent {
    transition: StoredTransition,
    at: Time,
    #[serde(flatten)]
    alert: StoredAlert,
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
struct StoredAlert {
    id: u64,
    rule: String,
    sensor: String,
    severity: StoredSeverity,
    active: bool,
    acknowledged: bool,
    shelved: bool,
    raised_at: Time,
    cleared_at: Option<Time>,
    value: Option<f64>,
    message: String,
    condition: StoredCondition,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<StoredBearingFault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<String>,
    count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<StoredEvidence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acknowledged_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shelved_until: Option<Time>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<StoredRemark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stage: Option<StoredStage>,
    #[serde(skip_serializing_if = "is_default")]
    held: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stands_for: Option<StoredStandsFor>,
    #[serde(skip_serializing_if = "is_default")]
    raised_again_offset: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
struct StoredStandsFor {
    names: Vec<String>,
    count: usize,
    severity: Option<StoredSeverity>,
}

impl From<Box<StandsFor>> for StoredStandsFor {
    fn from(live: Box<StandsFor>) -> StoredStandsFor {
        (*live).into()
    }
}

impl From<StoredStandsFor> for Box<StandsFor> {
    fn from(stored: StoredStandsFor) -> Box<StandsFor> {
        Box::new(stored.into())
    }
}

#[derive(Serialize, Deserialize)]
struct StoredEvidence {
    sensor: String,
    time: Time,
    #[serde(default)]
    waveforms: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredRemark {
    time: Time,
    action: StoredTransition,
    by: Option<String>,
    comment: Option<String>,
}

impl AlertEvent {
    pub fn to_stored(&self) -> Vec<u8> {
        let stored = StoredEvent { transition: self.transition.into(), at: self.at, alert: self.alert.clone().into() };
        serde_json::to_vec(&stored).expect("an alert has only text keys")
    }

    pub fn from_stored(bytes: &[u8]) -> Decoded<AlertEvent> {
        let stored: StoredEvent = serde_json::from_slice(bytes).map_err(|_| Corrupt)?;
        Ok(AlertEvent { transition: stored.transition.into(), at: stored.at, alert: stored.alert.into() })
    }
}

impl Default for StoredAlert {
    fn default() -> StoredAlert {
        Alert::default().into()
    }
}

/// Declares the conversions between a struct and its stored twin. Each way names every field of what it builds, so a
/// field that only one of the two has is a compile error.
macro_rules! stored_struct {
    ($stored:ident for $live:ident { $($field:ident $(= $convert:expr)?,)* }) => {
        stored_struct!(@from $live, $stored, $($field $(= $convert)?,)*);
        stored_struct!(@from $stored, $live, $($field $(= $convert)?,)*);
    };
    (@from $source:ident, $target:ident, $($field:ident $(= $convert:expr)?,)*) => {
        impl From<$source> for $target {
            fn from($source { $($field,)* }: $source) -> $target {
                $target { $($field $(: $convert)?,)* }
            }
        }
    };
}

stored_struct!(StoredAlert for Alert {
    id,
    rule,
    sensor,
    severity = severity.into(),
    active,
    acknowledged,
    shelved,
    raised_at,
    cleared_at,
    value,
    message,
    condition = condition.into(),
    fault = fault.map(Into::into),
    unit,
    count,
    evidence = evidence.map(Into::into),
    acknowledged_by,
    shelved_until,
    remarks = remarks.into_iter().map(Into::into).collect(),
    limit,
    state,
    stage = stage.map(Into::into),
    held,
    held_reason,
    stands_for = stands_for.map(Into::into),
    raised_again_offset,
});

stored_struct!(StoredStandsFor for StandsFor {
    names,
    count,
    severity = severity.map(Into::into),
});

stored_struct!(StoredEvidence for Evidence {
    sensor,
    time,
    waveforms,
});

stored_struct!(StoredRemark for Remark {
    time,
    action = action.into(),
    by,
    comment,
});

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: &str = concat!(
        r#"{"transition":"shelved","at":"2026-03-02T09:00:01Z","id":7,"rule":"worn","sensor":"p/v","#,
        r#""severity":"critical","active":true,"acknowledged":true,"shelved":true,"#,
        r#""raised_at":"2026-03-02T09:00:00.25Z","cleared_at":null,"value":14.5,"message":"outer race","#,
        r#""condition":"outer_race","fault":"outer_race","unit":"dB","count":2,"#,
        r#""evidence":{"sensor":"p/v/outer_race_db","time":"2026-03-02T09:00:00Z","waveforms":["p/v"]},"#,
        r#""acknowledged_by":"night shift","shelved_until":"2026-03-03T09:00:00Z","#,
        r#""remarks":[{"time":"2026-03-02T09:00:01Z","action":"shelved","by":"night shift","comment":null}]}"#
    );

    #[test]
    fn a_stored_alert_keeps_its_bytes() {
        let event = AlertEvent::from_stored(FULL.as_bytes()).unwrap();
        assert_eq!(event.alert.fault, Some(BearingFault::OuterRace));
        assert_eq!(event.alert.remarks[0].action, Transition::Shelved);
        assert_eq!(String::from_utf8(event.to_stored()).unwrap(), FULL);
    }

    #[test]
    fn fields_that_are_missing_take_their_defaults_and_unknown_ones_are_passed_over() {
        let event = AlertEvent::from_stored(br#"{"transition":"raised","at":0,"id":7,"later":1}"#).unwrap();
        assert_eq!(event.alert, Alert { id: 7, ..Alert::default() });
        assert_eq!(AlertEvent::from_stored(br#"{"id":7}"#), Err(Corrupt));
    }
}
