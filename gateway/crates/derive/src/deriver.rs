//! Readings in, alert transitions out. A reading costs only the rules that were attached to its sensor beforehand.
//!
//! A message is taken in two steps. [`Deriver::reading`] only remembers each reading. [`Deriver::end_message`] then
//! puts all of them on their timelines, which moves the gates, and only after that judges them. So a gate counts
//! wherever it stands in its message.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::{Changelog, DefinitionKind, Offset, Reading, SensorId, SensorInfo, SensorMap, Text};

use super::absent::AbsentSensors;
use super::anomaly::Machines;
use super::gates::Gates;
use super::ledger::Ledger;
use super::origin::{Origin, SourceId};
use super::pins::Pins;
use super::resume::UndoLog;
use super::sources::Sources;
use super::timeline::{Arrival, Position, Timeline};
use super::watch::{Mark, Placed, Watch};
use super::{Moment, Settings, Turn};
use crate::rules::{RuleIndex, WindowPart};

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
    /// Of each text sensor's latest reading.
    pub(super) texts: HashMap<SensorId, Text>,
    pub(super) gates: Gates,
    pub(super) machines: Machines,
    pub(super) sources: Sources,
    pub(super) absent: AbsentSensors,
    pub(super) origin: Origin,
    /// `None` leaves each sensor's source as it is.
    pub(super) origin_id: Option<SourceId>,
    /// Of all watches together; see `attach`.
    pub(super) watch_weight: usize,
    /// What the message so far has brought for watched sensors.
    pending: Vec<Pending>,
    /// The sensors that the message so far has deleted.
    deleted: Vec<SensorId>,
    /// Counts the messages that brought something to judge.
    pub(super) message: u64,
    /// When to visit which sensor; see `timers`.
    pub(super) timers: BTreeSet<(Duration, SensorId)>,
    pub(super) has_urgent_visits: bool,
    /// The open alerts whose shelves or silences may have changed.
    pub(super) to_reshelve: BTreeSet<u64>,
    /// The uptime at which the timers last ran.
    pub(super) last_tick: Duration,
    pub(super) undo_log: UndoLog,
}

/// A reading of a watched sensor, until its message ends.
struct Pending {
    id: SensorId,
    reading: Reading,
    text: Option<Text>,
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
    /// The source of its latest reading.
    pub origin: SourceId,
}

#[derive(Default)]
pub(super) struct Sensor {
    pub info: Option<Arc<SensorInfo>>,
    pub watches: Vec<Watch>,
    /// Set if any rule or gate reads it.
    pub timeline: Option<Box<Timeline>>,
    /// Set if a rule on its waveform reads it.
    pub score: Option<WindowPart>,
    pub is_gate: bool,
    pub silenced: bool,
    /// Deleted, until a reading revives it.
    pub deleted: bool,
    /// Some rule matches it for which there was no room.
    pub crowded: bool,
    /// Its newest reading was imported, and no rule has judged it.
    pub is_history: bool,
    /// The uptime of its entry in the queue of timers.
    pub due: Option<Duration>,
    /// The source that it had when it was last decided whether to store that.
    pub considered_origin: SourceId,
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
            texts: HashMap::default(),
            gates: Gates::default(),
            machines: Machines::default(),
            sources: Sources::default(),
            absent: AbsentSensors::default(),
            origin: Origin::Unchanged,
            origin_id: None,
            watch_weight: 0,
            pending: Vec::new(),
            deleted: Vec::new(),
            message: 0,
            timers: BTreeSet::new(),
            has_urgent_visits: false,
            to_reshelve: BTreeSet::new(),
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
            Changelog::Definition(definition) if definition.kind == DefinitionKind::Override => {
                self.ledger.apply_override(definition);
            }
            other => self.change(other, now),
        }
    }

    pub fn restore_latest(&mut self, id: SensorId, reading: &Reading, text: Option<&Text>) {
        if let Some(slot) = self.slots.get_mut(id.index()) {
            slot.latest = Some(*reading);
            self.texts.extend(text.map(|text| (id, text.clone())));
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
        let changed = rules.iter().filter(|(name, rule)| standing.get(*name) != Some(rule));
        let changed = BTreeSet::from_iter(changed.map(|(name, _)| name.clone()));
        self.ledger.redefine(DefinitionKind::Rule, standing, rules, turn);
        self.ledger.redefine(
            DefinitionKind::Pin,
            self.ledger.pins.periodic.clone(),
            Pins::periodic_of(&settings),
            turn,
        );
        self.index = RuleIndex::new(&settings.rules);
        self.settings = settings;
        self.attach_all(&changed, turn);
    }

    #[inline(always)]
    pub fn reading(&mut self, id: SensorId, reading: &Reading, now: Moment) {
        let Some(slot) = self.slots.get_mut(id.index()) else { return };
        let is_latest = slot.latest.as_ref().is_none_or(|it| reading.supersedes(it, now.arrived, self.max_future));
        let origin = self.origin_id;
        let slot = if slot.watched { self.hold_for_judging(id, *reading, is_latest) } else { slot };
        if is_latest {
            slot.latest = Some(*reading);
            slot.origin = origin.unwrap_or(slot.origin);
        }
    }

    /// Gives the sensor's slot, which may change now that the undo log has it.
    fn hold_for_judging(&mut self, id: SensorId, reading: Reading, is_latest: bool) -> &mut Slot {
        self.log_undo(id);
        self.pending.push(Pending { id, reading, text: None, is_latest, position: None });
        &mut self.slots[id.index()]
    }

    /// The text of the reading that [`Deriver::reading`] has just taken.
    pub fn text(&mut self, id: SensorId, reading: &Reading, text: &Text) {
        if let Some(pending) = self.pending.last_mut().filter(|it| it.id == id && it.reading == *reading) {
            pending.text = Some(text.clone());
        }
        if self.slots.get(id.index()).is_some_and(|slot| slot.latest == Some(*reading)) {
            self.texts.insert(id, text.clone());
        }
    }

    /// If it is the text of the sensor's latest reading.
    pub(super) fn text_of(&self, id: SensorId, reading: &Reading) -> Option<Text> {
        self.texts.get(&id).filter(|text| Reading::fingerprint(text).to_bits() == reading.raw.to_bits()).cloned()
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
            Changelog::Definition(definition) if definition.kind == DefinitionKind::Override => {
                if let Some(changed) = self.ledger.apply_override(definition) {
                    self.apply_override(&changed, now);
                }
            }
            Changelog::Definition(definition) => self.ledger.apply(definition, now),
        }
    }

    /// Judges what the message brought, now that its gates are known too. A backfill moves gates, and is not judged.
    #[inline]
    pub fn end_message(&mut self, is_backfill: bool, now: Moment, next_offset: Offset, out: &mut Vec<Changelog>) {
        if !self.pending.is_empty() || !self.deleted.is_empty() || self.has_urgent_visits {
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
        for Pending { id, reading, text, position, .. } in pending.drain(..) {
            // A late reading has no position.
            let Some(position) = position.filter(|_| !is_backfill) else { continue };
            self.store_origin(id, turn);
            if reading.quality.is_bad() {
                continue;
            }
            let placed = Placed { reading: &reading, text: text.as_ref(), position, part: None };
            self.judge(id, placed, turn);
            if let Some((waveform, part)) = self.scored_waveform(id) {
                self.log_undo(waveform);
                self.judge(waveform, Placed { part: Some(part), ..placed }, turn);
            }
        }
        pending.shrink_to(PENDING_CAPACITY_MAX);
        self.pending = pending;
        self.revisit_urgent(turn);
    }

    /// The waveform whose rules read this sensor, and which of its features that is.
    fn scored_waveform(&self, id: SensorId) -> Option<(SensorId, WindowPart)> {
        let sensor = &self.sensors[id.index()];
        let part = sensor.score?;
        let (waveform, _) = WindowPart::of(&sensor.info.as_ref()?.name)?;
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
        if reading.position.is_none() {
            return;
        }
        sensor.is_history = is_backfill;
        let loses_marks = is_backfill && sensor.watches.iter().any(|watch| watch.mark != Mark::Absent);
        if let Sensor { is_gate: true, info: Some(info), .. } = sensor {
            let name = info.name.clone();
            self.move_gates(&name, &reading.reading, now.uptime);
        }
        if loses_marks {
            self.revisit_at_once(reading.id);
        }
    }

    fn move_gates(&mut self, name: &str, reading: &Reading, uptime: Duration) {
        let mut has_changed = false;
        for gate in self.gates.by_sensor.get_mut(name).into_iter().flatten() {
            let before = gate.now(uptime, None);
            gate.reading(reading, self.message, uptime);
            has_changed |= discriminant(&before) != discriminant(&gate.now(uptime, None));
        }
        if has_changed {
            self.revisit_dependants(name);
        }
    }

    pub(super) fn info(&self, name: &str) -> Option<&Arc<SensorInfo>> {
        self.sensors[self.ids.get(name)?.index()].info.as_ref()
    }

    pub(super) fn timeline(&self, name: &str) -> Option<&Timeline> {
        self.sensors[self.ids.get(name)?.index()].timeline.as_deref()
    }
}
