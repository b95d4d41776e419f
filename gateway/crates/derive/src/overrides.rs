//! The rule that one sensor is judged by: the config's, its overrides there, and then those that people have set.
//!
//! Among people's overrides, the one that names the sensor most closely is laid on last. One whose rule is gone, or
//! takes other keys by now, stays stored and does nothing. The list of overrides says so.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use millrace_model::settings::{Problems, plain_words};
use millrace_model::{Matcher, Note, Pattern, RuleOverride, Selector, SensorId, quote};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::watch::Recheck;
use super::{Deriver, Moment, Refusal};
use crate::rules::{OverrideSettings, RuleKind, RuleSettings};

#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// By the rule's name, then by the definition's.
    by_rule: BTreeMap<String, BTreeMap<String, Entry>>,
    /// Sensors with the same overrides share one rule. The key is its name, and the place of each that applies.
    resolved: HashMap<(String, Vec<usize>), Arc<RuleSettings>>,
}

#[derive(Clone, Debug)]
struct Entry {
    stored: RuleOverride,
    limits: Result<OverrideSettings, String>,
}

/// An override that a person has set.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct OverrideRow {
    pub rule: String,
    #[schema(value_type = Vec<String>)]
    pub sensor: Selector,
    /// By the rule's own keys.
    #[schema(value_type = Object)]
    pub limits: Map<String, Value>,
    #[serde(flatten)]
    pub note: Note,
    /// Why it is not in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Entry {
    fn new(stored: RuleOverride) -> Entry {
        let limits = OverrideSettings::deserialize(Value::Object(stored.limits.clone()));
        Entry { limits: limits.map_err(|error| plain_words(&error.to_string())), stored }
    }

    /// How closely it names the sensor, if it does at all.
    fn closeness(&self, sensor: &str) -> Option<usize> {
        let fixed_bytes = |pattern: &Pattern| pattern.0.bytes().filter(|byte| *byte != b'*').count();
        let matching = self.stored.sensor.0.iter().filter(|pattern| pattern.matches(sensor));
        matching.map(|pattern| if pattern.is_exact() { usize::MAX } else { fixed_bytes(pattern) }).max()
    }

    /// Its limits, unless the rule's kind has no use for them.
    fn limits_for(&self, rule: &RuleSettings) -> Result<&OverrideSettings, String> {
        let limits = self.limits.as_ref().map_err(Clone::clone)?;
        let mut changed = rule.for_one_sensor();
        limits.lay_over(&mut changed);
        let mut problems = Problems::default();
        changed.check_keys(&mut problems);
        problems.0.pop().map_or(Ok(limits), |problem| Err(problem.message))
    }
}

impl Overrides {
    /// Sets or drops the override whose definition has that name. Gives the one that was set, or else dropped.
    pub(super) fn set(&mut self, name: &str, new: Option<RuleOverride>) -> Option<RuleOverride> {
        self.forget_resolved();
        let Some(new) = new else {
            let dropped = self.by_rule.values_mut().find_map(|entries| entries.remove(name));
            self.by_rule.retain(|_, entries| !entries.is_empty());
            return dropped.map(|entry| entry.stored);
        };
        self.by_rule.entry(new.rule.clone()).or_default().insert(name.to_owned(), Entry::new(new.clone()));
        Some(new)
    }

    /// To be called when the config's rules change.
    pub(super) fn forget_resolved(&mut self) {
        self.resolved.clear();
    }

    pub(super) fn covers(&self, rule: &str, sensor: &str) -> bool {
        self.by_rule.get(rule).is_some_and(|entries| entries.values().any(|entry| entry.closeness(sensor).is_some()))
    }

    /// The rule as it is for that sensor or source.
    pub(super) fn resolve(&mut self, rule: &Arc<RuleSettings>, sensor: &str) -> Arc<RuleSettings> {
        let configured = rule.overrides.as_deref().unwrap_or_default();
        let mut places = Vec::from_iter((0..configured.len()).filter(|place| configured[*place].covers(sensor)));
        let entries = self.by_rule.get(&rule.name).into_iter().flat_map(BTreeMap::values).enumerate();
        let mut set = Vec::from_iter(entries.filter_map(|(place, it)| Some((it.closeness(sensor)?, place, it))));
        if places.is_empty() && set.is_empty() {
            return rule.clone();
        }
        set.sort_by_key(|(closeness, place, _)| (*closeness, *place));
        places.extend(set.iter().map(|(_, place, _)| configured.len() + place));

        let lay_over = || {
            let mut changed = rule.for_one_sensor();
            let by_people = set.iter().filter_map(|(_, _, entry)| entry.limits_for(rule).ok());
            for limits in configured.iter().filter(|limits| limits.covers(sensor)).chain(by_people) {
                limits.lay_over(&mut changed);
            }
            Arc::new(changed)
        };
        self.resolved.entry((rule.name.clone(), places)).or_insert_with(lay_over).clone()
    }
}

impl Deriver {
    fn rule(&self, name: &str) -> Result<&RuleSettings, Refusal> {
        let rule = self.settings.rules.iter().find(|rule| rule.name == name);
        rule.ok_or_else(|| Refusal::NotFound(format!("there is no rule {}", quote(name))))
    }

    /// By rule.
    pub fn overrides(&self) -> impl Iterator<Item = OverrideRow> {
        self.ledger.overrides.by_rule.values().flat_map(BTreeMap::values).map(|entry| {
            let RuleOverride { rule, sensor, limits, note } = entry.stored.clone();
            let problem = match self.rule(&rule) {
                Ok(rule) => entry.limits_for(rule).err(),
                Err(missing) => Some(missing.to_string()),
            };
            OverrideRow { rule, sensor, limits, note, problem }
        })
    }

    /// What would be wrong with the rule, for any of the override's sensors, once the override is stored.
    pub fn check_override(&self, new: &RuleOverride) -> Result<Problems, Refusal> {
        let rule = Arc::new(self.rule(&new.rule)?.clone());
        let mut problems = Problems::default();
        let limits = match Entry::new(new.clone()).limits {
            Ok(limits) => limits,
            Err(error) => {
                problems.add("", error);
                return Ok(problems);
            }
        };
        if limits.pattern.is_some() {
            problems.add("match", "name the sensors with the parameter `sensor`");
        }
        for pattern in &new.sensor.0 {
            if !pattern.overlaps(&rule.pattern) || !pattern.can_match_a_name() || rule.excludes(&pattern.0) {
                problems.add("sensor", format!("the rule {} does not judge {}", quote(&rule.name), quote(&pattern.0)));
            }
        }

        // Each is tried on top of the other overrides, without the one that it replaces.
        let mut others = self.ledger.overrides.clone();
        others.set(&RuleOverride::name(&new.rule, &new.sensor), None);
        let matcher = Matcher::new(&new.sensor);
        let is_judged = |name: &&str| matcher.matches(name) && rule.pattern.matches(name) && !rule.excludes(name);
        let known = self.ids.keys().map(|name| &**name).filter(|_| rule.kind != RuleKind::Source).filter(is_judged);
        // A pattern stands in for the sensors that have yet to report.
        let names = known.chain(new.sensor.0.iter().map(|pattern| &*pattern.0));
        let mut tried = HashSet::default();
        for name in names {
            let under = others.resolve(&rule, name);
            if problems.is_empty() && tried.insert(Arc::as_ptr(&under)) {
                limits.check(&under, &mut problems);
            }
        }
        Ok(problems)
    }

    /// After that override was set or dropped. Its sensors are judged again before the message ends.
    pub(super) fn apply_override(&mut self, changed: &RuleOverride, now: Moment) {
        let matcher = Matcher::new(&changed.sensor);
        let is_its_rule = |watch: &super::watch::Watch| watch.judge.rule.name == changed.rule;
        for index in self.sensors.numbers() {
            let sensor = &self.sensors[index];
            if sensor.watches.iter().any(is_its_rule)
                && sensor.info.as_ref().is_some_and(|it| matcher.matches(&it.name))
            {
                let id = SensorId(index as u32);
                self.attach(id, self.slots[index].latest, now);
                for watch in self.sensors[index].watches.iter_mut().filter(|watch| is_its_rule(watch)) {
                    watch.ask(Recheck::Override);
                }
                self.revisit_at_once(id);
            }
        }
        self.list_absent_sensors(now.uptime);
        self.attach_sources();
    }
}
