//! The `[[rule]]` and `[[sensor]]` entries, and what they add up to for one sensor.
//!
//! Several `[[sensor]]` entries may match one sensor. For each key, the last entry that has it wins.

use std::collections::{BTreeMap, HashSet};

use millrace_model::settings::{Period, Problems};
use millrace_model::{Meta, Pattern, SensorType, States, Tags, TimeZone, machine_of, quote};
use serde::{Deserialize, Serialize};

use crate::machine::{Band, Machine, Speed};
use crate::rules::{RuleKind, RuleSettings, template, unit_mismatch};
use crate::vibration::{BearingChoice, BearingSettings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub rules: Vec<RuleSettings>,
    pub sensors: Vec<SensorSettings>,
    /// By the names that sensors call them by.
    pub bearings: BTreeMap<String, BearingSettings>,
    /// The plant's; UTC if there is none.
    pub timezone: Option<TimeZone>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SensorSettings {
    #[serde(rename = "match")]
    pub pattern: Pattern,
    pub unit: Option<String>,
    #[serde(default)]
    pub tags: Tags,
    #[serde(rename = "type")]
    pub kind: Option<SensorType>,
    pub description: Option<String>,
    pub states: Option<States>,
    pub on_change: Option<bool>,
    pub counter_max: Option<u64>,
    pub silent_after: Option<Period>,
    pub window: Option<Period>,
    pub rpm: Option<Speed>,
    pub rpm_max_age: Option<Period>,
    pub bearing: Option<BearingChoice>,
    pub bands: Option<Vec<Band>>,
    pub envelope_band_hz: Option<[f64; 2]>,
    pub running_above: Option<f64>,
    pub full_scale: Option<f64>,
    pub keep: Option<PeriodicPinSettings>,
}

/// A regular sample of the waveform that outlives eviction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PeriodicPinSettings {
    pub every: Period,
    #[serde(rename = "for")]
    pub length: Period,
}

impl Settings {
    pub const RULES_MAX: usize = 10_000;

    /// Keys count from the top of the config: `rule.0.above`, `sensor.2.rpm`.
    pub fn check(&self, problems: &mut Problems) {
        if self.rules.len() > Self::RULES_MAX {
            problems.add("rule", format!("{} rules are more than the {} allowed", self.rules.len(), Self::RULES_MAX));
        }
        let mut names = HashSet::new();
        for (index, rule) in self.rules.iter().enumerate() {
            problems.within(format!("rule.{index}"), |problems| {
                rule.check(problems);
                if rule.kind == RuleKind::Iso20816
                    && rule.pattern.is_exact()
                    && let Some(entry) = self.sensors.iter().rfind(|entry| entry.pattern == rule.pattern)
                    && let Some(why) = unit_mismatch(entry.unit.as_deref())
                {
                    problems.add("match", format!("{} cannot be judged: {why}", quote(&rule.pattern.0)));
                }
                let is_new = names.insert(&rule.name);
                if !is_new {
                    problems.add("name", format!("two rules are named {}", quote(&rule.name)));
                }
            });
        }
        for (index, sensor) in self.sensors.iter().enumerate() {
            problems.within(format!("sensor.{index}"), |problems| sensor.check(&self.bearings, problems));
        }
        for (name, bearing) in &self.bearings {
            problems.within(format!("bearing.{name}"), |problems| bearing.check(problems));
        }
    }

    /// The config's layer of what is said of a sensor.
    pub fn meta(&self, sensor: &str) -> Meta {
        let mut meta = Meta::default();
        for entry in self.matching(sensor) {
            meta.overlay(&entry.meta());
        }
        meta
    }

    /// As [`Settings::meta`] has it, at less cost.
    pub fn sensor_type(&self, sensor: &str) -> Option<SensorType> {
        self.sensors.iter().rev().find_map(|entry| entry.kind.filter(|_| entry.pattern.matches(sensor)))
    }

    /// `tags` are the waveform's. A speed sensor whose name needs one that it lacks is one that never reports.
    pub fn machine(&self, sensor: &str, tags: &Tags) -> Machine {
        let entries: Vec<_> = self.matching(sensor).collect();
        let newest_first = || entries.iter().rev();
        let mut speed = newest_first().find_map(|entry| entry.rpm.clone());
        if let Some(Speed::Sensor(name)) = &mut speed
            && let Ok(filled) = template::fill_for(name, machine_of(sensor, tags), tags)
        {
            *name = filled;
        }
        Machine {
            window: newest_first().find_map(|entry| Some(entry.window?.0)),
            speed,
            speed_max_age: newest_first().find_map(|entry| entry.rpm_max_age).unwrap_or(Period::secs(900)).0,
            bearing: newest_first().find_map(|entry| entry.bearing.as_ref()?.resolve(&self.bearings)),
            bands: newest_first().find_map(|entry| entry.bands.clone()).unwrap_or_default(),
            envelope_band_hz: newest_first().find_map(|entry| entry.envelope_band_hz),
            running_above: newest_first().find_map(|entry| entry.running_above),
            full_scale: newest_first().find_map(|entry| entry.full_scale),
        }
    }

    fn matching(&self, sensor: &str) -> impl Iterator<Item = &SensorSettings> {
        self.sensors.iter().filter(move |entry| entry.pattern.matches(sensor))
    }
}

impl SensorSettings {
    fn meta(&self) -> Meta {
        Meta {
            kind: self.kind,
            description: self.description.clone(),
            states: self.states.clone(),
            on_change: self.on_change,
            counter_max: self.counter_max,
            silent_after: self.silent_after,
            ..Meta::new(self.unit.clone(), self.tags.clone())
        }
    }

    fn check(&self, bearings: &BTreeMap<String, BearingSettings>, problems: &mut Problems) {
        if self.pattern.0.is_empty() {
            problems.add("match", "match is empty: write a sensor's name, or a pattern with *");
        }
        if let Err(error) = self.meta().check() {
            problems.add("", error.to_string());
        }
        if self.window.is_some_and(|window| !(Period::millis(100)..=Period::secs(600)).contains(&window)) {
            problems.add("window", "window must lie between 100ms and 10m");
        }
        let rpm = match &self.rpm {
            Some(Speed::Fixed(rpm)) => Some(*rpm),
            Some(Speed::Sensor(name)) => {
                template::check(name, "rpm", problems);
                None
            }
            None => None,
        };
        for (key, value) in [("rpm", rpm), ("running_above", self.running_above), ("full_scale", self.full_scale)] {
            if value.is_some_and(|value| !(value > 0.0 && value.is_finite())) {
                problems.add(key, format!("{key} must be a number above 0"));
            }
        }
        if let Some(bearing) = &self.bearing {
            problems.within("bearing", |problems| bearing.check(bearings, problems));
        }
        problems.within("bands", |problems| Band::check_all(self.bands.as_deref().unwrap_or_default(), problems));
        if self.envelope_band_hz.is_some_and(|[low, high]| !(low > 0.0 && low < high && high.is_finite())) {
            problems.add("envelope_band_hz", "envelope_band_hz must be [low, high], with low above 0 and below high");
        }
        if self.keep.is_some_and(|keep| keep.length.0.is_zero() || keep.length >= keep.every) {
            problems.add("keep", "in keep, `for` must be above zero and shorter than `every`");
        }
    }
}
