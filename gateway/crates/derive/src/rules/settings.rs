//! A `[[rule]]` entry, and the defaults of its kind.

use std::time::Duration;

use millrace_model::settings::{Period, Problems};
use millrace_model::{Pattern, Severity, quote};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::one_or_many::OneOrMany;
use super::overrides::CriticalLimits;
use super::{GateSettings, OverrideSettings, StateValue, WhenGated, message};

const DAY_SECS: u64 = 86_400;
const GATES_MAX: usize = 8;
/// For `exclude`, `overrides` and `equals`.
const LIST_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleKind {
    Threshold,
    Rate,
    Stale,
    State,
    Source,
    Flatline,
    Baseline,
    Iso20816,
    Bearing,
    Unbalance,
    Anomaly,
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
    pub gates: Option<OneOrMany<GateSettings>>,
    pub when_gated: Option<WhenGated>,
    pub exclude: Option<OneOrMany<Pattern>>,
    pub overrides: Option<Vec<OverrideSettings>>,
    pub message: Option<String>,
    pub critical: Option<CriticalLimits>,
    pub equals: Option<OneOrMany<StateValue>>,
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
    /// The tag whose sensors an `anomaly` rule takes for one machine.
    pub by: Option<String>,
}

impl RuleKind {
    /// The keys that it must have, and those that it may, beyond what every kind takes.
    fn keys(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            RuleKind::Bearing | RuleKind::Unbalance => (&[], &["above", "deadband", "learn"]),
            RuleKind::Anomaly => (&[], &["by", "above", "deadband", "learn", "memory"]),
            RuleKind::Threshold => (&[], &["above", "below", "critical", "deadband"]),
            RuleKind::Rate => (&[], &["above", "below", "critical", "deadband", "per", "over"]),
            RuleKind::Stale => (&["after"], &[]),
            RuleKind::State => (&["equals"], &[]),
            RuleKind::Source => (&[], &[]),
            RuleKind::Flatline => (&["after"], &["deadband"]),
            RuleKind::Baseline => (&[], &["learn", "memory", "sigma", "direction", "deadband"]),
            RuleKind::Iso20816 => (&["group", "support"], &["deadband"]),
        }
    }

    /// Whether one reading is all that it needs, so that it can judge a sensor's latest reading again.
    pub fn is_memoryless(self) -> bool {
        matches!(self, RuleKind::Threshold | RuleKind::Iso20816 | RuleKind::State)
    }

    /// Whether it matches a waveform, and judges that by its features.
    pub fn judges_windows(self) -> bool {
        matches!(self, RuleKind::Bearing | RuleKind::Unbalance)
    }

    pub fn learns(self) -> bool {
        self.judges_windows() || matches!(self, RuleKind::Baseline | RuleKind::Anomaly)
    }

    pub fn takes_text(self) -> bool {
        matches!(self, RuleKind::State | RuleKind::Stale)
    }

    fn as_str(self) -> &'static str {
        match self {
            RuleKind::Threshold => "threshold",
            RuleKind::Rate => "rate",
            RuleKind::Stale => "stale",
            RuleKind::State => "state",
            RuleKind::Source => "source",
            RuleKind::Flatline => "flatline",
            RuleKind::Baseline => "baseline",
            RuleKind::Iso20816 => "iso20816",
            RuleKind::Bearing => "bearing",
            RuleKind::Unbalance => "unbalance",
            RuleKind::Anomaly => "anomaly",
        }
    }
}

impl RuleSettings {
    /// All of them must be true.
    pub fn gates(&self) -> &[GateSettings] {
        self.gates.as_deref().unwrap_or_default()
    }

    pub(crate) fn critical(&self) -> CriticalLimits {
        self.critical.unwrap_or_default()
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.exclude.as_deref().unwrap_or_default().iter().any(|pattern| pattern.matches(name))
    }

    /// Without the lists that choose among its sensors.
    pub fn for_one_sensor(&self) -> RuleSettings {
        RuleSettings { exclude: None, overrides: None, ..self.clone() }
    }

    pub fn on_delay(&self) -> Duration {
        self.on_delay.unwrap_or_default().0
    }

    pub fn off_delay(&self) -> Duration {
        self.clear_after.unwrap_or_default().0
    }

    /// How many readings running must agree before an alert is raised.
    pub fn readings_to_raise(&self) -> u32 {
        self.for_readings.unwrap_or(if self.kind.judges_windows() { 3 } else { 1 })
    }

    /// A window's figures are noisy and damage does not heal, so one quiet window clears nothing.
    pub fn readings_to_clear(&self) -> u32 {
        if self.kind.judges_windows() { self.readings_to_raise() } else { 1 }
    }

    /// In the unit of what the kind compares: the sensor's, its rate's, spreads, or decibels.
    pub fn deadband(&self) -> f64 {
        self.deadband.unwrap_or(match self.kind {
            RuleKind::Baseline => self.sigma() / 6.0,
            RuleKind::Bearing | RuleKind::Unbalance => self.score_limit_db() * 0.3,
            RuleKind::Anomaly => self.anomaly_limit() / 2.0,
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
        self.above.unwrap_or(if self.kind == RuleKind::Unbalance { 6.0 } else { 10.0 })
    }

    pub fn anomaly_limit(&self) -> f64 {
        self.above.unwrap_or(3.0)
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
        let sound_before = problems.0.len();
        self.check_limits(problems);
        let has_sound_limits = problems.0.len() == sound_before;
        self.check_lists(problems);
        if let Some(template) = &self.message {
            message::check(template, problems);
        }
        for (key, gate) in self.gates.iter().flat_map(|gates| gates.keyed("while")) {
            problems.within(key, |problems| gate.check(problems));
        }
        if self.when_gated.is_some() && self.gates().is_empty() {
            problems.add("when_gated", "`when_gated` needs a gate in `while`");
        }
        // An override would only repeat what is wrong with its rule.
        for (index, entry) in self.overrides.iter().flatten().enumerate().filter(|_| has_sound_limits) {
            problems.within(format!("overrides.{index}"), |problems| {
                if entry.pattern.as_ref().is_none_or(|pattern| pattern.0.is_empty()) {
                    problems.add("", "an override needs `match`: a sensor's name, or a pattern with *");
                }
                entry.check(self, problems);
            });
        }
    }

    /// All that an override can make wrong.
    pub(super) fn check_limits(&self, problems: &mut Problems) {
        self.check_keys(problems);
        self.check_numbers(problems);
        self.check_critical(problems);
    }

    fn check_lists(&self, problems: &mut Problems) {
        for (key, length, most) in [
            ("while", self.gates().len(), GATES_MAX),
            ("exclude", self.exclude.as_deref().map_or(0, <[_]>::len), LIST_MAX),
            ("overrides", self.overrides.as_deref().map_or(0, <[_]>::len), LIST_MAX),
            ("equals", self.equals.as_deref().map_or(0, <[_]>::len), LIST_MAX),
        ] {
            if length > most {
                problems.add(key, format!("`{key}` has {length} entries, and may have {most}"));
            }
        }
        if self.equals.as_deref().is_some_and(<[_]>::is_empty) {
            problems.add("equals", "`equals` is empty: list the labels, texts or numbers that raise the alert");
        }
    }

    fn check_critical(&self, problems: &mut Problems) {
        let Some(CriticalLimits { above, below }) = self.critical else { return };
        if above.or(below).is_none() {
            problems.add("critical", "`critical` needs `above`, `below` or both");
        }
        let limits = [below, self.below, self.above, above];
        for (key, limit) in [("critical.above", above), ("critical.below", below)] {
            if limit.is_some_and(|limit| !limit.is_finite()) {
                problems.add(key, format!("`{key}` must be a finite number"));
            }
        }
        if let Some(above) = above
            && let Some(inner) = limits.into_iter().flatten().find(|limit| *limit > above)
        {
            problems.add("critical.above", format!("the critical limit of {above} must not lie below {inner}"));
        } else if let Some(below) = below
            && let Some(inner) = limits.into_iter().flatten().find(|limit| *limit < below)
        {
            problems.add("critical.below", format!("the critical limit of {below} must not lie above {inner}"));
        }
    }

    pub(crate) fn check_keys(&self, problems: &mut Problems) {
        let kind = self.kind.as_str();
        let (required, optional) = self.kind.keys();
        for (key, given) in [
            ("above", self.above.is_some()),
            ("below", self.below.is_some()),
            ("deadband", self.deadband.is_some()),
            ("critical", self.critical.is_some()),
            ("equals", self.equals.is_some()),
            ("per", self.per.is_some()),
            ("over", self.over.is_some()),
            ("after", self.after.is_some()),
            ("learn", self.learn.is_some()),
            ("memory", self.memory.is_some()),
            ("sigma", self.sigma.is_some()),
            ("direction", self.direction.is_some()),
            ("group", self.group.is_some()),
            ("support", self.support.is_some()),
            ("by", self.by.is_some()),
        ] {
            if given && !required.contains(&key) && !optional.contains(&key) {
                problems.add(key, format!("a rule of kind {kind} takes no `{key}`"));
            } else if !given && required.contains(&key) {
                problems.add("kind", format!("a rule of kind {kind} needs `{key}`"));
            }
        }
        let has_limit = self.above.or(self.below).is_some() || self.critical.is_some();
        if matches!(self.kind, RuleKind::Threshold | RuleKind::Rate) && !has_limit {
            problems.add("kind", format!("a rule of kind {kind} needs `above`, `below` or both"));
        }
        if matches!(self.kind, RuleKind::Stale | RuleKind::Source) && self.for_readings.is_some() {
            problems.add("for_readings", format!("a rule of kind {kind} takes no `for_readings`"));
        }
        if self.kind == RuleKind::Source && self.gates.is_some() {
            problems.add("while", "a rule of kind source takes no `while`");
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
        require("by", self.by.as_ref().is_none_or(|tag| !tag.is_empty()), "\"machine\", or the key of a tag");
        require("for_readings", self.for_readings != Some(0), "1 or more");
        require("group", matches!(self.group, None | Some(1 | 2)), "1 (over 300 kW) or 2 (15 to 300 kW)");
        require("memory", self.memory.is_none_or(|memory| memory.0 >= self.learn()), "at least as long as `learn`");
        require("pin", self.pin() <= Duration::from_secs(DAY_SECS), "1d or shorter");
        match self.kind {
            RuleKind::Baseline => require("sigma", self.sigma() > self.deadband().max(0.0), "above 0 and `deadband`"),
            RuleKind::Anomaly => require("above", self.anomaly_limit() > self.deadband(), "above 0 and `deadband`"),
            RuleKind::Bearing | RuleKind::Unbalance => {
                require("above", self.score_limit_db() > self.deadband(), "above 0 and `deadband`")
            }
            _ => {}
        }
    }
}
