//! A `[[rule]]` entry, and the defaults of its kind.

use std::time::Duration;

use millrace_model::settings::{Period, Problems};
use millrace_model::{Pattern, Severity, quote};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::GateSettings;

const DAY_SECS: u64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleKind {
    Threshold,
    Rate,
    Stale,
    Flatline,
    Baseline,
    Iso20816,
    Bearing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Rigid,
    Flexible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Above,
    Below,
    Both,
}

/// One table for every kind, so that an error can point at its key. [`RuleSettings::check`] says which keys belong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSettings {
    pub name: String,
    #[serde(rename = "match")]
    pub pattern: Pattern,
    pub kind: RuleKind,
    #[serde(default)]
    pub severity: Severity,
    #[serde(rename = "for")]
    pub on_delay: Option<Period>,
    pub for_readings: Option<u32>,
    pub clear_after: Option<Period>,
    #[serde(rename = "while")]
    pub gate: Option<GateSettings>,
    pub pin: Option<Period>,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub deadband: Option<f64>,
    pub per: Option<Period>,
    pub over: Option<Period>,
    pub after: Option<Period>,
    pub learn: Option<Period>,
    pub memory: Option<Period>,
    pub sigma: Option<f64>,
    pub direction: Option<Direction>,
    pub group: Option<u8>,
    pub support: Option<Support>,
}

impl RuleKind {
    /// The keys that it must have, and those that it may, beyond what every kind takes.
    fn keys(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            RuleKind::Bearing => (&[], &["above", "deadband"]),
            RuleKind::Threshold => (&[], &["above", "below", "deadband"]),
            RuleKind::Rate => (&[], &["above", "below", "deadband", "per", "over"]),
            RuleKind::Stale => (&["after"], &[]),
            RuleKind::Flatline => (&["after"], &["deadband"]),
            RuleKind::Baseline => (&[], &["learn", "memory", "sigma", "direction", "deadband"]),
            RuleKind::Iso20816 => (&["group", "support"], &["deadband"]),
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            RuleKind::Threshold => "threshold",
            RuleKind::Rate => "rate",
            RuleKind::Stale => "stale",
            RuleKind::Flatline => "flatline",
            RuleKind::Baseline => "baseline",
            RuleKind::Iso20816 => "iso20816",
            RuleKind::Bearing => "bearing",
        }
    }
}

impl RuleSettings {
    pub fn on_delay(&self) -> Duration {
        self.on_delay.unwrap_or_default().0
    }

    pub fn off_delay(&self) -> Duration {
        self.clear_after.unwrap_or_default().0
    }

    /// How many readings running must agree before an alert is raised.
    pub fn readings_to_raise(&self) -> u32 {
        self.for_readings.unwrap_or(if self.kind == RuleKind::Bearing { 3 } else { 1 })
    }

    /// A bearing's score is noisy and its damage does not heal, so one quiet window clears nothing.
    pub fn readings_to_clear(&self) -> u32 {
        if self.kind == RuleKind::Bearing { self.readings_to_raise() } else { 1 }
    }

    /// In the unit of what the kind compares: the sensor's, its rate's, spreads, or decibels.
    pub fn deadband(&self) -> f64 {
        self.deadband.unwrap_or(match self.kind {
            RuleKind::Baseline => self.sigma() / 6.0,
            RuleKind::Bearing => self.score_limit_db() * 0.3,
            _ => 0.0,
        })
    }

    /// How much of the waveform is pinned on each side of an alert.
    pub fn pin(&self) -> Duration {
        self.pin.unwrap_or(Period::secs(30)).0
    }

    pub fn per(&self) -> Period {
        self.per.unwrap_or(Period::secs(1))
    }

    pub fn after(&self) -> Duration {
        self.after.unwrap_or_default().0
    }

    pub fn learn(&self) -> Duration {
        self.learn.unwrap_or(Period::secs(DAY_SECS)).0
    }

    pub fn memory(&self) -> Duration {
        self.memory.unwrap_or(Period::secs(30 * DAY_SECS)).0.max(self.learn())
    }

    pub fn sigma(&self) -> f64 {
        self.sigma.unwrap_or(6.0)
    }

    pub fn score_limit_db(&self) -> f64 {
        self.above.unwrap_or(10.0)
    }

    /// The entry as it was written, without the keys that were left out.
    pub fn to_json(&self) -> serde_json::Value {
        let mut entry = serde_json::json!(self);
        if let Some(keys) = entry.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        entry
    }

    pub fn check(&self, problems: &mut Problems) {
        if !(1..=255).contains(&self.name.len()) || self.name.chars().any(char::is_control) {
            let name = quote(&self.name);
            problems.add("name", format!("the name {name} must have 1 to 255 bytes and no control character"));
        }
        if !(1..=1024).contains(&self.pattern.0.len()) {
            problems.add("match", "match must be a sensor's name, or a pattern with *, of 1 to 1024 bytes");
        }
        self.check_keys(problems);
        self.check_numbers(problems);
        if let Some(gate) = &self.gate {
            problems.within("while", |problems| gate.check(problems));
        }
    }

    fn check_keys(&self, problems: &mut Problems) {
        let kind = self.kind.as_str();
        let (required, optional) = self.kind.keys();
        for (key, given) in [
            ("above", self.above.is_some()),
            ("below", self.below.is_some()),
            ("deadband", self.deadband.is_some()),
            ("per", self.per.is_some()),
            ("over", self.over.is_some()),
            ("after", self.after.is_some()),
            ("learn", self.learn.is_some()),
            ("memory", self.memory.is_some()),
            ("sigma", self.sigma.is_some()),
            ("direction", self.direction.is_some()),
            ("group", self.group.is_some()),
            ("support", self.support.is_some()),
        ] {
            if given && !required.contains(&key) && !optional.contains(&key) {
                problems.add(key, format!("a rule of kind {kind} takes no `{key}`"));
            } else if !given && required.contains(&key) {
                problems.add("kind", format!("a rule of kind {kind} needs `{key}`"));
            }
        }
        if matches!(self.kind, RuleKind::Threshold | RuleKind::Rate) && self.above.or(self.below).is_none() {
            problems.add("kind", format!("a rule of kind {kind} needs `above`, `below` or both"));
        }
        if self.kind == RuleKind::Stale && self.for_readings.is_some() {
            problems.add("for_readings", "a rule of kind stale takes no `for_readings`");
        }
    }

    fn check_numbers(&self, problems: &mut Problems) {
        let mut require = |key: &str, holds: bool, what: &str| {
            if !holds {
                problems.add(key, format!("`{key}` must be {what}"));
            }
        };
        for (key, number) in [("above", self.above), ("below", self.below), ("sigma", self.sigma)] {
            require(key, number.is_none_or(f64::is_finite), "a finite number");
        }
        for (key, period) in [("per", self.per), ("after", self.after), ("learn", self.learn)] {
            require(key, period.is_none_or(|period| !period.0.is_zero()), "longer than 0s");
        }
        let crossed = self.above.zip(self.below).is_some_and(|(above, below)| below > above);
        require("below", !crossed, "no greater than `above`, or every value would raise an alert");
        require("deadband", self.deadband.is_none_or(|band| band >= 0.0 && band.is_finite()), "0 or more");
        require("for_readings", self.for_readings != Some(0), "1 or more");
        require("group", matches!(self.group, None | Some(1 | 2)), "1 (over 300 kW) or 2 (15 to 300 kW)");
        require("memory", self.memory.is_none_or(|memory| memory.0 >= self.learn()), "at least as long as `learn`");
        require("pin", self.pin() <= Duration::from_secs(DAY_SECS), "1d or shorter");
        match self.kind {
            RuleKind::Baseline => require("sigma", self.sigma() > self.deadband().max(0.0), "above 0 and `deadband`"),
            RuleKind::Bearing => require("above", self.score_limit_db() > self.deadband(), "above 0 and `deadband`"),
            _ => {}
        }
    }
}
