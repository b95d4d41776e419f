//! Readings in, alert transitions out. A reading costs only the rules that were attached to its sensor beforehand.
//!
//! A message is taken in two steps. [`Deriver::reading`] only remembers each reading. [`Deriver::end_message`] then
//! puts all of them on their timelines, which moves the gates, and only after that judges them. So a gate counts
//! wherever it stands in its message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::{
    Changelog, Condition, DefinitionKind, Offset, Reading, SensorId, SensorInfo, SensorMap, Time, Transition,
    catch_panic,
};

use super::ledger::Ledger;
use super::pins::Pins;
use super::resume::UndoLog;
use super::timeline::{Arrival, Position, Timeline};
use super::{Moment, Settings, Turn};
use crate::rules::{Gate, GateState, Judge, RuleIndex, RuleKind, RuleSettings, Ruling, Sample, ScorePart, pair_key};

const PENDING_CAPACITY_MAX: usize = 4096;

/// Every method that takes `out` gives `out[i]` the offset `next_offset + i`, and has already applied what it emits.
pub struct Deriver {
    pub(super) settings: Arc<Settings>,
    pub(super) index: RuleIndex,
    max_future: Duration,
    pub(super) ledger: Ledger,
    /// By sensor number. Kept apart from `sensors`, since it is all that most readings touch.
    pub(super) slots: SensorMap<Slot>,
    pub(super) sensors: SensorMap<Sensor>,
    pub(super) ids: BTreeMap<Arc<str>, SensorId>,
    /// The sensors that have features.
    pub(super) waveforms: BTreeSet<Arc<str>>,
    /// By the name of the gate's sensor.
    pub(super) gates: HashMap<Arc<str>, Vec<Gate>>,
    /// Of all watches together; see `attach`.
    pub(super) watch_weight: usize,
    /// What the message so far has brought for watched sensors.
    pending: Vec<Pending>,
    /// The sensors that the message so far has deleted.
    deleted: Vec<SensorId>,
    /// Counts the messages that brought something to judge.
    pub(super) message: u64,
    /// No stale rule is due before this uptime.
    pub(super) stale_due: Duration,
    /// The sensor that the last look for stale rules did not get to.
    pub(super) stale_resumes_at: usize,
    /// The uptime at which the timers last ran.
    pub(super) last_tick: Duration,
    pub(super) undo_log: UndoLog,
}

/// A reading of a watched sensor, until its message ends.
struct Pending {
    id: SensorId,
    reading: Reading,
    is_latest: bool,
    /// Set once it is known not to be late.
    position: Option<Position>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    /// As the fold has it.
    pub latest: Option<Reading>,
    /// Whether its readings need more than remembering.
    pub watched: bool,
}

#[derive(Default)]
pub(super) struct Sensor {
    pub info: Option<Arc<SensorInfo>>,
    pub watches: Vec<Watch>,
    /// Set if any rule or gate reads it.
    pub timeline: Option<Box<Timeline>>,
    /// Set if a bearing rule on its waveform reads it.
    pub score: Option<ScorePart>,
    pub is_gate: bool,
    pub silenced: bool,
    /// Deleted, until a reading revives it.
    pub deleted: bool,
    /// Some rule matches it for which there was no room.
    pub crowded: bool,
}

impl Sensor {
    /// The last reading that its rules did not pass over as late.
    pub fn front(&self) -> Option<Reading> {
        self.timeline.as_ref()?.front()
    }
}

/// One rule on one sensor.
pub(super) struct Watch {
    pub judge: Judge,
    /// The name of the gate's sensor, if the rule has a gate and the sensor has the tags that it needs.
    pub gate: Option<Box<str>>,
    /// Judging its last reading panicked.
    pub failed: bool,
}

impl Watch {
    /// Confines a bug in judging to this rule, this sensor and this reading.
    pub fn contain(&mut self, uptime: Duration, work: impl FnOnce(&mut Judge) -> Option<Ruling>) -> Option<Ruling> {
        let standing = self.judge.standing();
        let outcome = catch_panic(|| work(&mut self.judge));
        self.failed = outcome.is_err();
        if self.failed {
            self.judge.start_over(standing, uptime);
        }
        outcome.ok().flatten()
    }

    pub fn gate<'a>(&self, gates: &'a HashMap<Arc<str>, Vec<Gate>>) -> Option<&'a Gate> {
        let settings = self.judge.rule.gate.as_ref()?;
        let gates_of_sensor = gates.get(self.gate.as_deref()?)?;
        gates_of_sensor.iter().find(|gate| gate.settings == *settings)
    }
}

impl Deriver {
    pub fn new(settings: Arc<Settings>, max_future: Duration) -> Deriver {
        Deriver {
            index: RuleIndex::new(&settings.rules),
            settings,
            max_future,
            ledger: Ledger::default(),
            slots: SensorMap::default(),
            sensors: SensorMap::default(),
            ids: BTreeMap::new(),
            waveforms: BTreeSet::new(),
            gates: HashMap::default(),
            watch_weight: 0,
            pending: Vec::new(),
            deleted: Vec::new(),
            message: 0,
            stale_due: Duration::MAX,
            stale_resumes_at: 0,
            last_tick: Duration::ZERO,
            undo_log: UndoLog::default(),
        }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// Takes in a live sensor, a current definition or an open alert's last event. [`Deriver::reconfigure`] follows.
    pub fn restore(&mut self, change: &Changelog, now: Moment) {
        match change {
            Changelog::Sensor(info) => self.register(info),
            Changelog::Definition(definition) if definition.kind == DefinitionKind::Baseline => {
                self.ledger.restore_baseline(definition)
            }
            other => self.change(other, now),
        }
    }

    pub fn restore_latest(&mut self, id: SensorId, reading: &Reading, _now: Moment) {
        if let Some(slot) = self.slots.get_mut(id.index()) {
            slot.latest = Some(*reading);
        }
    }

    /// A rule that keeps its name and kind keeps its alerts and what it has learned.
    pub fn reconfigure(&mut self, settings: Arc<Settings>, now: Moment, next_offset: Offset, out: &mut Vec<Changelog>) {
        let turn = &mut Turn { now, next_offset, events: out };
        let rules: BTreeMap<_, _> = settings.rules.iter().map(|rule| (rule.name.clone(), rule.to_json())).collect();
        let standing = self.ledger.rules.clone();
        let kind_changed = |name: &str| match (standing.get(name), rules.get(name)) {
            (Some(before), Some(after)) => before["kind"] != after["kind"],
            _ => false,
        };
        self.withdraw_where(turn, |_, rule, _| kind_changed(rule));
        self.ledger.redefine(DefinitionKind::Rule, standing, rules, turn);
        self.ledger.redefine(
            DefinitionKind::Pin,
            self.ledger.pins.periodic.clone(),
            Pins::periodic_of(&settings),
            turn,
        );
        self.index = RuleIndex::new(&settings.rules);
        self.settings = settings;
        self.attach_all(turn);
    }

    #[inline]
    pub fn reading(&mut self, id: SensorId, reading: &Reading, now: Moment) {
        let Some(slot) = self.slots.get(id.index()) else { return };
        let is_latest = slot.latest.as_ref().is_none_or(|it| reading.supersedes(it, now.arrived, self.max_future));
        if slot.watched {
            self.log_undo(id);
            self.pending.push(Pending { id, reading: *reading, is_latest, position: None });
        }
        if is_latest {
            self.slots[id.index()].latest = Some(*reading);
        }
    }

    /// Takes in an admitted event that the deriver did not emit itself.
    pub fn change(&mut self, change: &Changelog, now: Moment) {
        match change {
            Changelog::Sensor(info) => {
                self.register(info);
                self.attach(info.id, self.slots[info.id.index()].latest, now);
            }
            Changelog::Tombstone(id) if self.slots.contains(id.index()) => {
                self.slots[id.index()].latest = None;
                self.deleted.push(*id);
            }
            Changelog::Tombstone(_) => {}
            Changelog::Alert(event) => self.ledger.open_alerts.apply(event),
            Changelog::Definition(definition) => self.ledger.apply(definition, now),
        }
    }

    /// Judges what the message brought, now that its gates are known too. A backfill moves gates, and is not judged.
    #[inline]
    pub fn end_message(&mut self, is_backfill: bool, now: Moment, next_offset: Offset, out: &mut Vec<Changelog>) {
        if !self.pending.is_empty() || !self.deleted.is_empty() {
            self.settle_message(is_backfill, &mut Turn { now, next_offset, events: out });
        }
    }

    fn settle_message(&mut self, is_backfill: bool, turn: &mut Turn<'_>) {
        for id in std::mem::take(&mut self.deleted) {
            self.delete(id, turn);
        }
        self.message += 1;
        let mut pending = std::mem::take(&mut self.pending);
        for reading in &mut pending {
            self.place(reading, is_backfill, turn.now);
        }
        for Pending { id, reading, position, .. } in pending.drain(..) {
            // A late reading has no position.
            let Some(position) = position else { continue };
            if is_backfill || reading.quality.is_bad() {
                continue;
            }
            self.judge(id, &reading, position, None, turn);
            if let Some((waveform, part)) = self.scored_waveform(id) {
                self.log_undo(waveform);
                self.judge(waveform, &reading, position, Some(part), turn);
            }
        }
        pending.shrink_to(PENDING_CAPACITY_MAX);
        self.pending = pending;
    }

    /// The waveform whose bearing rules read this sensor, and which of their six numbers it holds.
    fn scored_waveform(&self, id: SensorId) -> Option<(SensorId, ScorePart)> {
        let sensor = &self.sensors[id.index()];
        let part = sensor.score?;
        let (waveform, _) = ScorePart::of(&sensor.info.as_ref()?.name)?;
        Some((*self.ids.get(waveform)?, part))
    }

    /// Puts a reading on its sensor's timeline. Unless it is late, it moves the gates that the sensor is.
    fn place(&mut self, reading: &mut Pending, is_backfill: bool, now: Moment) {
        if self.sensors[reading.id.index()].deleted {
            // A reading revives its sensor, whose rules start afresh.
            self.sensors[reading.id.index()].deleted = false;
            self.attach(reading.id, None, now);
        }
        let sensor = &mut self.sensors[reading.id.index()];
        let Some(timeline) = &mut sensor.timeline else { return };
        let arrival = Arrival { now, message: self.message, is_backfill, is_latest: reading.is_latest };
        reading.position = timeline.place(&reading.reading, arrival);
        if reading.position.is_some()
            && let Sensor { is_gate: true, info: Some(info), .. } = sensor
        {
            for gate in self.gates.get_mut(&info.name).into_iter().flatten() {
                gate.reading(&reading.reading, self.message, now.uptime);
            }
        }
    }

    /// Puts a reading before the sensor's rules: its own before most kinds, a score before its bearing rules.
    fn judge(
        &mut self,
        id: SensorId,
        reading: &Reading,
        position: Position,
        part: Option<ScorePart>,
        turn: &mut Turn<'_>,
    ) {
        debug_assert!(!reading.quality.is_bad(), "a bad reading has no value to judge");
        for index in 0..self.sensors[id.index()].watches.len() {
            let Sensor { info: Some(info), watches, silenced, .. } = &mut self.sensors[id.index()] else { return };
            let watch = &mut watches[index];
            if (watch.judge.rule.kind == RuleKind::Bearing) != part.is_some() {
                continue;
            }
            let gate_state = watch.gate(&self.gates).map(|gate| gate.at(reading.time, position.measured, self.message));
            let ruling = if gate_state.is_some_and(GateState::holds_back) {
                watch.judge.hold(turn.now.uptime);
                None
            } else {
                let sample = Sample {
                    time: reading.time,
                    elapsed: position.elapsed,
                    value: reading.raw,
                    reason: reading.quality.reason(),
                    unit: info.meta.unit.as_deref(),
                    part,
                    silenced: *silenced,
                };
                watch.contain(turn.now.uptime, |judge| judge.reading(&sample, turn.now.uptime))
            };
            if let Some(due) = watch.judge.due() {
                self.stale_due = self.stale_due.min(due);
            }
            if let Some(learned) = watch.judge.save_baseline() {
                self.ledger.define(
                    DefinitionKind::Baseline,
                    &pair_key(&watch.judge.rule.name, &info.name),
                    learned,
                    turn,
                );
            }
            if let Some(ruling) = ruling {
                let rule = watch.judge.rule.clone();
                let info = info.clone();
                self.record_ruling(&rule, &info, ruling, reading.time, turn);
            }
        }
    }

    /// Turns a ruling into an alert's transition, and pins the evidence of what is new.
    pub(super) fn record_ruling(
        &mut self,
        rule: &RuleSettings,
        sensor: &SensorInfo,
        ruling: Ruling,
        time: Time,
        turn: &mut Turn<'_>,
    ) {
        let mut alert = self.ledger.row(&rule.name, &sensor.name, time, turn);
        // An alert may be raised by one clock and cleared by another that lags, or by the same one set back.
        let at = time.max(alert.raised_at);
        let before = alert.evidence.is_some().then_some(alert.condition);
        let transition = ruling.apply(&mut alert, at);
        let is_news = transition == Transition::Raised && before != Some(alert.condition);
        let mut evidence = None;
        if is_news {
            // What explains a silence is the time before it began.
            let last_heard = self.sensors[sensor.id.index()].front().filter(|_| alert.condition == Condition::Stale);
            let shown_at = last_heard.map_or(time, |reading| reading.time);
            evidence = Some(self.evidence(&alert, sensor, shown_at));
            alert.evidence.clone_from(&evidence);
        }
        let id = alert.id;
        self.ledger.emit_alert(transition, at, alert, turn);
        if let Some(evidence) = evidence {
            self.pin_evidence(id, evidence, rule, turn);
        }
    }

    pub(super) fn info(&self, name: &str) -> Option<&Arc<SensorInfo>> {
        self.sensors[self.ids.get(name)?.index()].info.as_ref()
    }

    pub(super) fn timeline(&self, name: &str) -> Option<&Timeline> {
        self.sensors[self.ids.get(name)?.index()].timeline.as_deref()
    }
}
