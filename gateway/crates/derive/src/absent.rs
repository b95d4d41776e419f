//! Stale rules that name a sensor which has never reported.
//!
//! Such a sensor has no number, and so no watches. Once it appears, its own watch takes over the alert and clears it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Condition, SensorId, SensorInfo};

use super::gates::Gates;
use super::timers::RECHECK;
use super::{Deriver, Turn};
use crate::rules::{Finding, RuleKind, RuleSettings, Ruling, duration, pair_key};

#[derive(Default)]
pub(super) struct AbsentSensors {
    pub by_name: BTreeMap<Arc<str>, Absent>,
    /// Those that rules name, and that somebody has deleted. They are not missed.
    deleted: BTreeSet<Arc<str>>,
    /// No rule is due before this uptime.
    due: Duration,
}

pub(super) struct Absent {
    /// What the config says of it.
    pub info: SensorInfo,
    /// Each with the uptime at which it began to wait.
    pub rules: Vec<(Arc<RuleSettings>, Duration)>,
}

/// What the config says of a name that no sensor has.
pub(super) fn unlisted(settings: &super::Settings, name: &str) -> SensorInfo {
    SensorInfo { meta: Arc::new(settings.meta(name)), ..SensorInfo::new(SensorId(u32::MAX), name) }
}

fn names_its_sensor(rule: &RuleSettings) -> bool {
    rule.kind == RuleKind::Stale && rule.pattern.is_exact()
}

impl AbsentSensors {
    pub fn has_rule(&self, rule: &str, sensor: &str) -> bool {
        self.by_name.get(sensor).is_some_and(|absent| absent.rules.iter().any(|(known, _)| known.name == rule))
    }

    /// Goes on waiting where an earlier deriver left off, `outage` ago.
    pub fn resume(&mut self, earlier: &AbsentSensors, outage: Duration) {
        for (name, absent) in &mut self.by_name {
            for (rule, since) in &mut absent.rules {
                *since = earlier.waiting_since(&rule.name, name).map_or(*since, |earlier| earlier + outage);
            }
        }
    }

    fn waiting_since(&self, rule: &str, sensor: &str) -> Option<Duration> {
        self.by_name.get(sensor)?.rules.iter().find(|(known, _)| known.name == rule).map(|(_, since)| *since)
    }
}

impl Deriver {
    /// Takes in the name of a deleted sensor, beside what [`Deriver::restore`] takes.
    pub fn restore_deleted(&mut self, name: &Arc<str>) {
        if self.index.rules_for(name).any(|rule| names_its_sensor(rule)) {
            self.absent.deleted.insert(name.clone());
        }
    }

    /// After a change of the rules.
    pub(super) fn list_absent_sensors(&mut self, uptime: Duration) {
        let named = self.settings.rules.iter().filter(|rule| names_its_sensor(rule)).map(|rule| &*rule.pattern.0);
        let is_absent = |name: &&str| !self.ids.contains_key(*name) && !self.absent.deleted.contains(*name);
        let mut by_name = BTreeMap::new();
        for name in BTreeSet::from_iter(named.filter(is_absent)) {
            let mut rules = Vec::new();
            for rule in self.index.rules_for(name).filter(|rule| names_its_sensor(rule)) {
                let since = self.absent.waiting_since(&rule.name, name).unwrap_or(uptime);
                rules.push((self.ledger.overrides.resolve(rule, name), since));
            }
            by_name.insert(name.into(), Absent { info: unlisted(&self.settings, name), rules });
        }
        self.absent.by_name = by_name;
        self.absent.due = Duration::ZERO;
    }

    pub(super) fn miss_absent_sensors(&mut self, turn: &mut Turn<'_>) {
        let uptime = turn.now.uptime;
        if uptime < self.absent.due {
            return;
        }
        self.absent.due = Duration::MAX;
        let by_name = std::mem::take(&mut self.absent.by_name);
        for Absent { info, rules } in by_name.values() {
            for (rule, since) in rules {
                if let Some(due) = self.miss(rule, info, *since, turn) {
                    self.absent.due = self.absent.due.min(due);
                }
            }
        }
        self.absent.by_name = by_name;
    }

    /// Raises the rule if it is due. Gives the uptime at which to look again.
    fn miss(
        &mut self,
        rule: &RuleSettings,
        info: &SensorInfo,
        since: Duration,
        turn: &mut Turn<'_>,
    ) -> Option<Duration> {
        let uptime = turn.now.uptime;
        let patience = rule.after() + rule.on_delay();
        if self.ledger.standing(&pair_key(&rule.name, &info.name)).is_some() {
            return None;
        }
        if since + patience > uptime || self.ledger.is_full(turn) {
            return Some(since + patience);
        }
        if self.is_silenced(info) || self.gates.hold_back_stale(rule, &Gates::names(rule, info), uptime) {
            return Some(uptime + RECHECK);
        }
        let message = format!("it has never reported, and was awaited for {}", duration(patience));
        let ruling = Ruling::Raise(Finding::in_words(Condition::Stale, rule.severity, message));
        self.record_ruling(rule, info, ruling, turn.now.arrived, turn);
        None
    }
}
