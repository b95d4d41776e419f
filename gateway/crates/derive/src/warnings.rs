//! What is valid in a config and yet looks like a mistake: a rule, gate or template that can match nothing.
//!
//! Sensors may arrive by MQTT or HTTP under any name and with any tags, so none of this is an error.

use millrace_model::settings::Problems;
use millrace_model::{Pattern, SensorType, nearest, quote};

use super::{STORE, SensorSettings, Settings, Speed};
use crate::rules::{RuleKind, RuleSettings, StateValue, message, template};

/// What the rest of the config tells of the plant.
#[derive(Debug, Default)]
pub struct Plant {
    /// The sensors that are polled. Empty if the config also takes in others, whose names are not known.
    pub sensors: Vec<String>,
    /// The keys of the tags that devices give.
    pub tags: Vec<String>,
    /// The names of the links, devices, subscriptions, uplinks and notifiers.
    pub sources: Vec<String>,
}

impl Settings {
    /// Keys count as in [`Settings::check`], which the settings have passed.
    pub fn warn(&self, plant: &Plant, warnings: &mut Problems) {
        for (index, rule) in self.rules.iter().enumerate() {
            warnings.within(format!("rule.{index}"), |warnings| {
                self.warn_of_patterns(rule, plant, warnings);
                self.warn_of_gates(rule, plant, warnings);
                self.warn_of_types(rule, warnings);
                if let Some(tag) = rule.by.as_ref().filter(|tag| *tag != "machine") {
                    self.warn_of_tag("by", tag, &rule.pattern, plant, warnings);
                }
                for tag in rule.message.iter().flat_map(|template| message::tags(template)) {
                    self.warn_of_tag("message", tag, &rule.pattern, plant, warnings);
                }
            });
        }
        for (index, entry) in self.sensors.iter().enumerate() {
            let Some(Speed::Sensor(name)) = &entry.rpm else { continue };
            for tag in template::tags(name) {
                self.warn_of_tag(&format!("sensor.{index}.rpm"), tag, &entry.pattern, plant, warnings);
            }
        }
    }

    fn entries_for<'a>(&'a self, pattern: &'a Pattern) -> impl Iterator<Item = &'a SensorSettings> {
        self.sensors.iter().filter(|entry| entry.pattern.overlaps(pattern))
    }

    /// Why no sensor is likely ever to match.
    fn why_unmatched(&self, pattern: &Pattern, plant: &Plant) -> Option<String> {
        let text = quote(&pattern.0);
        let is_wildcard = |level: &str| ["+", "#", "%"].contains(&level) || level.contains(['?', '{']);
        if pattern.0.split('/').any(is_wildcard) {
            return Some(format!("{text} is taken as it is written: only * matches other characters"));
        }
        if !pattern.can_match_a_name() || pattern.0.contains(char::is_control) || pattern.0.trim() != pattern.0 {
            return Some(format!(
                "{text} is too long for a name, has a control character, or starts or ends in a space"
            ));
        }
        // A waveform's features lie beneath its name.
        let is_polled = |name: &String| pattern.matches(name) || pattern.prefix().starts_with(&format!("{name}/"));
        let is_described = self.sensors.iter().any(|entry| entry.pattern.is_exact() && is_polled(&entry.pattern.0));
        let is_unknown = !plant.sensors.is_empty() && !plant.sensors.iter().any(is_polled) && !is_described;
        is_unknown.then(|| format!("{text} matches no sensor that this config polls or names"))
    }

    fn warn_of_patterns(&self, rule: &RuleSettings, plant: &Plant, warnings: &mut Problems) {
        let is_matched = |name: &str| rule.pattern.matches(name);
        if rule.kind == RuleKind::Source && !is_matched(STORE) && !plant.sources.iter().any(|name| is_matched(name)) {
            let text = quote(&rule.pattern.0);
            let why = "only a view's name could match it. /api/v1/sources has the names";
            return warnings.add("match", format!("{text} matches no source of this config: {why}"));
        }
        let unknown_plant = Plant::default();
        let plant = if rule.kind == RuleKind::Source { &unknown_plant } else { plant };
        if let Some(why) = self.why_unmatched(&rule.pattern, plant) {
            warnings.add("match", why);
        } else if rule.excludes(&rule.pattern.0) {
            warnings.add("exclude", format!("`exclude` leaves nothing of {}", quote(&rule.pattern.0)));
        }
        let excluded = rule.exclude.iter().flat_map(|patterns| patterns.keyed("exclude"));
        let overrides = rule.overrides.iter().flatten().filter_map(|entry| entry.pattern.as_ref()).enumerate();
        for (key, pattern) in excluded.chain(overrides.map(|(index, it)| (format!("overrides.{index}.match"), it))) {
            let is_excluded = key.starts_with("overrides") && rule.excludes(&pattern.0);
            if is_excluded || !pattern.overlaps(&rule.pattern) {
                warnings.add(key, format!("{} is none of the rule's sensors", quote(&pattern.0)));
            } else if let Some(why) = self.why_unmatched(pattern, plant) {
                warnings.add(key, why);
            }
        }
    }

    fn warn_of_gates(&self, rule: &RuleSettings, plant: &Plant, warnings: &mut Problems) {
        for (key, gate) in rule.gates.iter().flat_map(|gates| gates.keyed("while")) {
            let key = format!("{key}.sensor");
            for tag in gate.tags() {
                self.warn_of_tag(&key, tag, &rule.pattern, plant, warnings);
            }
            if let Some(why) = self.why_unmatched(&gate.pattern(), plant) {
                warnings.add(key, format!("the gate will be unknown, and hold nothing back: {why}"));
            } else if self.sensor_type(&gate.pattern().0) == Some(SensorType::Text) {
                warnings.add(key, "the gate will be unknown, and hold nothing back: its sensor is of type text");
            }
        }
    }

    fn warn_of_tag(&self, key: &str, tag: &str, pattern: &Pattern, plant: &Plant, warnings: &mut Problems) {
        // A feature has the tags of its waveform.
        let may_give = |entry: &&SensorSettings| {
            entry.pattern.overlaps(pattern) || Pattern(format!("{}/*", entry.pattern.0)).overlaps(pattern)
        };
        let described = self.sensors.iter().filter(may_give).flat_map(|entry| entry.tags.keys());
        let given = Vec::from_iter(described.chain(&plant.tags).map(String::as_str));
        if !given.contains(&tag) {
            let meant = nearest(tag, given.into_iter().chain(["machine"]));
            let advice = meant.map_or("a payload or PUT must set it".to_owned(), |it| format!("did you mean `{it}`?"));
            warnings.add(key, format!("nothing in this config gives its sensors the tag {}; {advice}", quote(tag)));
        }
    }

    fn warn_of_types(&self, rule: &RuleSettings, warnings: &mut Problems) {
        let is_all_text = self.sensor_type(&rule.pattern.0) == Some(SensorType::Text)
            && self.entries_for(&rule.pattern).all(|entry| entry.kind != Some(SensorType::Number));
        if is_all_text && !rule.kind.takes_text() && rule.kind != RuleKind::Source {
            warnings.add("kind", "its sensors are of type text, which only rules of kind state and stale judge");
        }
        if self.entries_for(&rule.pattern).any(|entry| entry.kind == Some(SensorType::Text)) {
            return;
        }
        let states = self.entries_for(&rule.pattern).filter_map(|entry| entry.states.as_ref());
        let labels = Vec::from_iter(states.flat_map(|states| states.0.values()).map(|label| &**label));
        for (key, state) in rule.equals.iter().flat_map(|states| states.keyed("equals")) {
            if let StateValue::Words(words) = state
                && !labels.contains(&words.as_str())
            {
                let meant = nearest(words, labels.iter().copied()).map(|meant| format!("; did you mean `{meant}`?"));
                let advice = meant.unwrap_or_default();
                let why = "no [[sensor]] entry gives its sensors that label, or the type text";
                warnings.add(key, format!("{} may never match: {why}{advice}", quote(words)));
            }
        }
    }
}
