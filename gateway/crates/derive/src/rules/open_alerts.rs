//! The open alerts, and how a ruling or a person changes one. The states are those of ISA-18.2.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use millrace_model::{Alert, AlertEvent, Condition, Severity, Stage, Time, Transition};

/// Why an alert is active.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub condition: Condition,
    pub severity: Severity,
    pub value: Option<f64>,
    pub unit: Option<String>,
    pub message: String,
    pub limit: Option<f64>,
    /// The label or text of a state.
    pub state: Option<String>,
    pub stage: Option<Stage>,
}

impl Finding {
    /// Of something that has no value.
    pub fn in_words(condition: Condition, severity: Severity, message: String) -> Finding {
        Finding { condition, severity, value: None, unit: None, message, limit: None, state: None, stage: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Raise(Finding),
    Ease(Finding),
    Clear,
}

/// Names what one rule holds about one sensor. A sensor's name has no star, so no two pairs share a key.
pub fn pair_key(rule: &str, sensor: &str) -> String {
    format!("{rule}*{sensor}")
}

/// The rule and the sensor of a [`pair_key`].
pub fn split_key(key: &str) -> (&str, &str) {
    key.rsplit_once('*').unwrap_or((key, ""))
}

/// A rule has at most one open alert for a sensor.
#[derive(Debug, Default)]
pub struct OpenAlerts {
    /// Each one's last transition, which the tables hold too.
    open: BTreeMap<u64, Arc<AlertEvent>>,
    ids: HashMap<String, u64>,
}

impl OpenAlerts {
    pub fn by_id(&self, id: u64) -> Option<&Alert> {
        self.open.get(&id).map(|event| &event.alert)
    }

    pub fn by_key(&self, key: &str) -> Option<&Alert> {
        self.by_id(*self.ids.get(key)?)
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn open(&self) -> impl Iterator<Item = &Alert> {
        self.open.values().map(|event| &event.alert)
    }

    /// Takes in an alert's newest row.
    pub fn apply(&mut self, event: &Arc<AlertEvent>) {
        let alert = &event.alert;
        let key = pair_key(&alert.rule, &alert.sensor);
        if alert.is_open() {
            self.ids.insert(key, alert.id);
            self.open.insert(alert.id, event.clone());
        } else if self.open.remove(&alert.id).is_some() {
            self.ids.remove(&key);
        }
    }
}

impl Ruling {
    /// Changes the open alert, or a fresh row, as of `at`.
    pub fn apply(self, alert: &mut Alert, at: Time) -> Transition {
        if !matches!(self, Ruling::Ease(_)) {
            alert.held = false;
            alert.held_reason = None;
        }
        let (transition, finding) = match self {
            Ruling::Clear => {
                alert.active = false;
                alert.cleared_at = Some(at);
                return Transition::Cleared;
            }
            Ruling::Ease(finding) => (Transition::Eased, finding),
            Ruling::Raise(finding) => {
                // Whoever acknowledged zone C has not seen zone D.
                alert.acknowledged = false;
                alert.acknowledged_by = None;
                alert.active = true;
                alert.cleared_at = None;
                alert.count += 1;
                (Transition::Raised, finding)
            }
        };
        alert.condition = finding.condition;
        alert.fault = finding.condition.fault();
        alert.severity = finding.severity;
        alert.value = finding.value;
        alert.unit = finding.unit;
        alert.message = finding.message;
        alert.limit = finding.limit;
        alert.state = finding.state;
        alert.stage = finding.stage;
        transition
    }
}
