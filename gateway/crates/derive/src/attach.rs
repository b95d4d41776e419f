//! Works out which rules and gates concern a sensor: when it appears or changes, and when the config does.
//!
//! Patterns are matched here, once, so that a reading finds its rules by its sensor's number. Each pair of a rule and
//! a sensor is a [`Watch`], and their total weight is bounded. A rule that finds no room reports itself as blind.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_model::{AlertEvent, DefinitionKind, Reading, SensorId, SensorInfo};

use super::deriver::Sensor;
use super::gates::Gates;
use super::origin::SourceId;
use super::timeline::Timeline;
use super::watch::{Mark, Recheck, Watch};
use super::{Deriver, Moment, Turn};
use crate::rules::{Gate, Judge, RuleKind, RuleSettings, WindowPart, pair_key, split_key};

/// How many pairs of a rule and a sensor are judged. A baseline counts as several, for the memory that it takes.
pub const WATCH_WEIGHT_MAX: usize = 400_000;
const BASELINE_WEIGHT: usize = 20;
const ANOMALY_WEIGHT: usize = 8;
/// An alert's last transition, its texts and its index entries.
const OPEN_ALERT_BYTES: usize = size_of::<AlertEvent>() + 256;
/// An entry in the queue of timers, and the delay that it may be for.
const TIMER_BYTES: usize = 96;

fn weight(rule: &RuleSettings) -> usize {
    match rule.kind {
        RuleKind::Baseline => BASELINE_WEIGHT,
        RuleKind::Anomaly => ANOMALY_WEIGHT,
        _ => 1,
    }
}

impl Deriver {
    /// An estimate of what rules at work and open alerts hold.
    pub fn memory_bytes(&self) -> usize {
        let watches = self.watch_weight * size_of::<Watch>();
        let timelines = self.watch_weight.min(self.ids.len()) * size_of::<Timeline>();
        let timers = self.timers.len() * TIMER_BYTES;
        watches + timelines + timers + self.ledger.open_alerts.open_count() * OPEN_ALERT_BYTES
    }

    pub(super) fn register(&mut self, info: &Arc<SensorInfo>) {
        self.slots.get_or_insert_with(info.id.index(), Default::default);
        let sensor = self.sensors.get_or_insert_with(info.id.index(), Sensor::default);
        sensor.info = Some(info.clone());
        sensor.deleted = false;
        self.ids.insert(info.name.clone(), info.id);
        self.absent.by_name.remove(&info.name);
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
        let is_gate = self.attach_gates(&info, timeline.front(), now);
        let has_window_rule = |waveform| self.index.rules_for(waveform).any(|rule| rule.kind.judges_windows());
        let score = WindowPart::of(&info.name).filter(|(waveform, _)| has_window_rule(waveform)).map(|(_, part)| part);
        let silenced = self.is_silenced(&info);

        let watched = is_gate || score.is_some() || !watches.is_empty();
        let timeline = watched.then(|| Box::new(timeline));
        let slot = &mut self.slots[id.index()];
        slot.watched = watched;
        if slot.origin == SourceId::NONE {
            slot.origin = self.ledger.origins.get(&*info.name).copied().unwrap_or_default();
        }
        let has_visit = !watches.is_empty();
        let sensor = &mut self.sensors[id.index()];
        *sensor = Sensor {
            info: Some(info),
            watches,
            timeline,
            score,
            is_gate,
            silenced,
            deleted: false,
            crowded,
            is_history: sensor.is_history,
            due: sensor.due,
            // No source has an empty key, so the next reading decides anew.
            considered_origin: SourceId::of(""),
        };
        if has_visit {
            self.revisit_at_once(id);
        }
    }

    /// Also whether any was left out for lack of room.
    fn watches_for(&mut self, info: &SensorInfo, timeline: &Timeline, now: Moment) -> (Vec<Watch>, bool) {
        let elapsed = timeline.position().elapsed;
        let latest = timeline.front().and_then(|reading| Some((elapsed, reading.value()?)));
        let mut before = self.detach(info.id);
        let mut watches = Vec::new();
        let mut crowded = false;
        for rule in self.index.rules_for(&info.name) {
            if rule.kind.judges_windows() && info.feature {
                // It judges a waveform, never the features beneath one.
                continue;
            }
            if self.watch_weight + weight(rule) > WATCH_WEIGHT_MAX {
                crowded = true;
                continue;
            }
            self.watch_weight += weight(rule);
            let rule = self.ledger.overrides.resolve(rule, &info.name);
            let mut watch = if let Some(index) = before.iter().position(|watch| watch.judge.is_of(&rule)) {
                before.swap_remove(index)
            } else {
                let key = pair_key(&rule.name, &info.name);
                let mut watch = Watch::new(Judge::new(rule.clone(), self.ledger.standing(&key), latest, now.uptime));
                if rule.kind.learns()
                    && let Some(learned) = self.ledger.baselines.remove(&key)
                {
                    watch.judge.restore_baseline(&learned, timeline.front().map(|_| elapsed));
                }
                if self.ledger.marks.contains(&key) {
                    watch.mark = Mark::Needed;
                    watch.ask(Recheck::Restart);
                }
                watch
            };
            watch.gates = Gates::names(&rule, info);
            if watch.judge.amend(rule) {
                watch.ask(Recheck::Change);
            }
            self.gates.add_dependant(info.id, &watch);
            self.machines.join(info, &mut watch);
            watches.push(watch);
        }
        watches.shrink_to_fit();
        (watches, crowded)
    }

    fn detach(&mut self, id: SensorId) -> Vec<Watch> {
        let watches = std::mem::take(&mut self.sensors[id.index()].watches);
        let freed: usize = watches.iter().map(|watch| weight(&watch.judge.rule)).sum();
        debug_assert!(freed <= self.watch_weight, "every watch was counted when it was attached");
        self.watch_weight -= freed;
        watches.iter().for_each(|watch| self.gates.remove_dependant(id, watch));
        watches.iter().for_each(|watch| self.machines.leave(id, watch));
        watches
    }

    /// Whether the sensor may be some rule's gate.
    fn attach_gates(&mut self, info: &SensorInfo, latest: Option<Reading>, now: Moment) -> bool {
        let name = &info.name;
        let before = self.gates.by_sensor.remove(name).unwrap_or_default();
        let mut gates = Vec::new();
        for settings in self.index.gates_for(name) {
            if let Some(known) = before.iter().find(|gate| gate.settings == *settings) {
                gates.push(known.clone());
                continue;
            }
            let mut gate = Gate::new(settings.clone());
            if let Some(reading) = &latest {
                gate.restore(reading, self.message, now.uptime, now.arrived.since(reading.time));
            }
            gates.push(gate);
        }
        if gates.is_empty() {
            return false;
        }
        gates.iter_mut().for_each(|gate| gate.never_expires = info.meta.on_change == Some(true));
        self.gates.by_sensor.insert(name.clone(), gates);
        true
    }

    /// After a change of config. What no rule stands behind any more is cleared or dropped.
    pub(super) fn attach_all(&mut self, changed_rules: &BTreeSet<String>, turn: &mut Turn<'_>) {
        let before = self.baseline_keys();
        self.ledger.overrides.forget_resolved();
        for index in self.sensors.numbers() {
            self.attach(SensorId(index as u32), self.slots[index].latest, turn.now);
            let Sensor { info: Some(info), watches, .. } = &mut self.sensors[index] else { continue };
            for watch in watches.iter_mut().filter(|watch| changed_rules.contains(&watch.judge.rule.name)) {
                // Its next reading may be weeks away.
                if info.meta.is_on_change() || watch.judge.rule.kind == RuleKind::State {
                    watch.ask(Recheck::Change);
                }
            }
        }
        self.list_absent_sensors(turn.now.uptime);
        self.attach_sources();
        let mut orphans = &before - &self.baseline_keys();
        orphans.extend(std::mem::take(&mut self.ledger.baselines).into_keys());
        for key in &orphans {
            self.ledger.undefine(DefinitionKind::Baseline, key, turn);
        }
        self.withdraw_where(turn, |deriver, rule, name| {
            let is_judged = deriver.has_watch(rule, name) || deriver.absent.has_rule(rule, name);
            !is_judged && !deriver.has_source_watch(rule, name)
        });
        let is_orphan = |key: &&String| !self.has_watch(split_key(key).0, split_key(key).1);
        for key in BTreeSet::from_iter(self.ledger.marks.iter().filter(is_orphan).cloned()) {
            self.ledger.unmark(&key, turn);
        }
        let is_unwatched = |name: &&String| self.timeline(name).is_none();
        for name in BTreeSet::from_iter(self.ledger.origins.keys().filter(is_unwatched).cloned()) {
            self.drop_origin(&name, turn);
        }
        // Tags may have changed, and a crash may have cut the work short.
        self.doubt_shelved();
        self.reshelve(None, turn);
        // The visits wait for the next turn, since a recovery has yet to hand on its delays and gates.
    }

    fn has_watch(&self, rule: &str, sensor: &str) -> bool {
        let watches = self.ids.get(sensor).map_or(&[][..], |id| &self.sensors[id.index()].watches);
        watches.iter().any(|watch| watch.judge.rule.name == rule)
    }

    /// A bearing rule on `*` learns nothing of a thermometer.
    pub(super) fn learns_of(&self, rule: &RuleSettings, sensor: &str) -> bool {
        rule.kind.learns() && (!rule.kind.judges_windows() || self.waveforms.contains(sensor))
    }

    fn baseline_keys(&self) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        for (name, id) in &self.ids {
            let rules = self.sensors[id.index()].watches.iter().map(|watch| &watch.judge.rule);
            keys.extend(rules.filter(|rule| self.learns_of(rule, name)).map(|rule| pair_key(&rule.name, name)));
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
        self.cancel_visit(id);
        self.texts.remove(&id);
        self.drop_origin(&info.name, turn);
        self.slots[id.index()].origin = SourceId::NONE;
        if self.gates.by_sensor.remove(&info.name).is_some() {
            self.revisit_dependants(&info.name);
        }
        self.sensors[id.index()] = Sensor { info: Some(info), deleted: true, ..Sensor::default() };
        // So that its next reading is looked at, and revives it.
        self.slots[id.index()].watched = true;
    }

    /// Clears the rule's alert on the sensor, and drops what it had learned.
    pub(super) fn forget(&mut self, rule: &RuleSettings, sensor: &str, turn: &mut Turn<'_>) {
        let key = pair_key(&rule.name, sensor);
        self.ledger.withdraw(&key, turn);
        self.ledger.unmark(&key, turn);
        if self.learns_of(rule, sensor) {
            self.ledger.undefine(DefinitionKind::Baseline, &key, turn);
        }
    }
}
