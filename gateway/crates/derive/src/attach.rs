//! Works out which rules and gates concern a sensor: when it appears or changes, and when the config does.
//!
//! Patterns are matched here, once, so that a reading finds its rules by its sensor's number. Each pair of a rule and
//! a sensor is a [`Watch`], and their total weight is bounded. A rule that finds no room reports itself as blind.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_model::{AlertEvent, DefinitionKind, Reading, SensorId, SensorInfo};

use super::deriver::{Sensor, Watch};
use super::timeline::Timeline;
use super::{Deriver, Moment, Turn};
use crate::rules::{Gate, Judge, RuleKind, RuleSettings, ScorePart, pair_key};

/// How many pairs of a rule and a sensor are judged. A baseline counts as several, for the memory that it takes.
pub const WATCH_WEIGHT_MAX: usize = 400_000;
const BASELINE_WEIGHT: usize = 20;
/// An alert's last transition, its texts and its index entries.
const OPEN_ALERT_BYTES: usize = size_of::<AlertEvent>() + 256;

fn weight(rule: &RuleSettings) -> usize {
    if rule.kind == RuleKind::Baseline { BASELINE_WEIGHT } else { 1 }
}

impl Deriver {
    /// An estimate of what rules at work and open alerts hold.
    pub fn memory_bytes(&self) -> usize {
        let watches = self.watch_weight * size_of::<Watch>();
        let timelines = self.watch_weight.min(self.ids.len()) * size_of::<Timeline>();
        watches + timelines + self.ledger.open_alerts.open_count() * OPEN_ALERT_BYTES
    }

    pub(super) fn register(&mut self, info: &Arc<SensorInfo>) {
        self.slots.get_or_insert_with(info.id.index(), Default::default);
        let sensor = self.sensors.get_or_insert_with(info.id.index(), Sensor::default);
        sensor.info = Some(info.clone());
        sensor.deleted = false;
        self.ids.insert(info.name.clone(), info.id);
        if info.feature
            && let Some((waveform, _)) = info.name.rsplit_once('/')
        {
            self.waveforms.insert(waveform.into());
        }
    }

    /// Gives the sensor its watches and gates. Those that it has already keep their state; new ones start at `latest`.
    pub(super) fn attach(&mut self, id: SensorId, latest: Option<Reading>, now: Moment) {
        let Sensor { info: Some(info), deleted: false, .. } = &self.sensors[id.index()] else { return };
        let info = info.clone();
        let timeline = self.sensors[id.index()].timeline.take();
        let timeline = timeline.map_or_else(|| Timeline::new(latest, now), |timeline| *timeline);

        let (watches, crowded) = self.watches_for(&info, &timeline, now);
        for due in watches.iter().filter_map(|watch| watch.judge.due()) {
            self.stale_due = self.stale_due.min(due);
        }
        let is_gate = self.attach_gates(&info.name, timeline.front(), now);
        let has_bearing_rule = |waveform| self.index.rules_for(waveform).any(|rule| rule.kind == RuleKind::Bearing);
        let score = ScorePart::of(&info.name).filter(|(waveform, _)| has_bearing_rule(waveform)).map(|(_, part)| part);
        let silenced = self.is_silenced(&info);

        let watched = is_gate || score.is_some() || !watches.is_empty();
        let timeline = watched.then(|| Box::new(timeline));
        self.slots[id.index()].watched = watched;
        self.sensors[id.index()] =
            Sensor { info: Some(info), watches, timeline, score, is_gate, silenced, deleted: false, crowded };
    }

    /// Also whether any was left out for lack of room.
    fn watches_for(&mut self, info: &SensorInfo, timeline: &Timeline, now: Moment) -> (Vec<Watch>, bool) {
        let elapsed = timeline.position().elapsed;
        let latest = timeline.front().and_then(|reading| Some((elapsed, reading.value()?)));
        let mut before = self.detach(info.id);
        let mut watches = Vec::new();
        let mut crowded = false;
        for rule in self.index.rules_for(&info.name) {
            if rule.kind == RuleKind::Bearing && info.feature {
                // It judges a waveform, never the features beneath one.
                continue;
            }
            if self.watch_weight + weight(rule) > WATCH_WEIGHT_MAX {
                crowded = true;
                continue;
            }
            self.watch_weight += weight(rule);
            let mut judge = if let Some(index) = before.iter().position(|watch| watch.judge.is_of(rule)) {
                before.swap_remove(index).judge
            } else {
                let key = pair_key(&rule.name, &info.name);
                let standing = self.ledger.standing(&key);
                let mut judge = Judge::new(rule.clone(), standing, latest, now.uptime);
                if rule.kind == RuleKind::Baseline
                    && let Some(learned) = self.ledger.baselines.remove(&key)
                {
                    judge.restore_baseline(&learned, timeline.front().map(|_| elapsed));
                }
                judge
            };
            judge.amend(rule.clone());
            let gate = rule.gate.as_ref().and_then(|gate| gate.sensor_for(&info.meta.tags).ok()).map(Box::from);
            watches.push(Watch { judge, gate, failed: false });
        }
        watches.shrink_to_fit();
        (watches, crowded)
    }

    fn detach(&mut self, id: SensorId) -> Vec<Watch> {
        let watches = std::mem::take(&mut self.sensors[id.index()].watches);
        let freed: usize = watches.iter().map(|watch| weight(&watch.judge.rule)).sum();
        debug_assert!(freed <= self.watch_weight, "every watch was counted when it was attached");
        self.watch_weight -= freed;
        watches
    }

    /// Whether the sensor may be some rule's gate.
    fn attach_gates(&mut self, name: &Arc<str>, latest: Option<Reading>, now: Moment) -> bool {
        let before = self.gates.remove(name).unwrap_or_default();
        let mut gates = Vec::new();
        for settings in self.index.gates_for(name) {
            if let Some(known) = before.iter().find(|gate| gate.settings == *settings) {
                gates.push(known.clone());
                continue;
            }
            let mut gate = Gate::new(settings.clone());
            if let Some(reading) = &latest {
                gate.reading(reading, self.message, now.uptime);
            }
            gates.push(gate);
        }
        if gates.is_empty() {
            return false;
        }
        self.gates.insert(name.clone(), gates);
        true
    }

    /// After a change of config. What no rule stands behind any more is cleared or dropped.
    pub(super) fn attach_all(&mut self, turn: &mut Turn<'_>) {
        let before = self.baseline_keys();
        for index in self.sensors.numbers() {
            self.attach(SensorId(index as u32), self.slots[index].latest, turn.now);
        }
        let mut orphans = &before - &self.baseline_keys();
        orphans.extend(std::mem::take(&mut self.ledger.baselines).into_keys());
        for key in &orphans {
            self.ledger.undefine(DefinitionKind::Baseline, key, turn);
        }
        self.withdraw_where(turn, |deriver, rule, sensor| {
            let watches = deriver.ids.get(sensor).map_or(&[][..], |id| &deriver.sensors[id.index()].watches);
            !watches.iter().any(|watch| watch.judge.rule.name == rule)
        });
    }

    fn baseline_keys(&self) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        for (name, id) in &self.ids {
            let rules = self.sensors[id.index()].watches.iter().map(|watch| &watch.judge.rule);
            keys.extend(rules.filter(|rule| rule.kind == RuleKind::Baseline).map(|rule| pair_key(&rule.name, name)));
        }
        keys
    }

    /// Clears the active alerts whose rule and sensor `gone` picks.
    pub(super) fn withdraw_where(&mut self, turn: &mut Turn<'_>, gone: impl Fn(&Deriver, &str, &str) -> bool) {
        let alerts =
            self.ledger.open_alerts.open().filter(|alert| alert.active && gone(self, &alert.rule, &alert.sensor));
        let keys: Vec<_> = alerts.map(|alert| pair_key(&alert.rule, &alert.sensor)).collect();
        for key in &keys {
            self.ledger.withdraw(key, turn);
        }
    }

    /// A deleted sensor is not missed, holds no gate shut, and starts afresh if it comes back.
    pub(super) fn delete(&mut self, id: SensorId, turn: &mut Turn<'_>) {
        let Some(info) = self.sensors[id.index()].info.clone() else { return };
        for watch in self.detach(id) {
            self.forget(&watch.judge.rule, &info.name, turn);
        }
        self.gates.remove(&info.name);
        self.sensors[id.index()] = Sensor { info: Some(info), deleted: true, ..Sensor::default() };
        // So that its next reading is looked at, and revives it.
        self.slots[id.index()].watched = true;
    }

    /// Clears the rule's alert on the sensor, and drops what it had learned.
    pub(super) fn forget(&mut self, rule: &RuleSettings, sensor: &str, turn: &mut Turn<'_>) {
        let key = pair_key(&rule.name, sensor);
        self.ledger.withdraw(&key, turn);
        if rule.kind == RuleKind::Baseline {
            self.ledger.undefine(DefinitionKind::Baseline, &key, turn);
        }
    }
}
