//! What the deriver knows that outlives a restart: open alerts, and its definitions.
//!
//! It changes only by applying an event, whether emitted just now or restored, so the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use millrace_model::{
    Alert, AlertEvent, Changelog, Condition, Definition, DefinitionError, DefinitionKind, PinDefinition, RuleOverride,
    Time, Transition,
};
use serde::Serialize;
use serde_json::Value;

use super::origin::{SourceId, StoredOrigin};
use super::overrides::Overrides;
use super::pins::Pins;
use super::timed::{Shelf, Silence, Timed};
use super::{Moment, Turn};
use crate::rules::{Learned, OpenAlerts, Ruling, pair_key};

/// Work that can wait stops at this many events in a turn, which bounds the memory of a commit.
pub const TURN_EVENTS_MAX: usize = 1000;

#[derive(Debug, Default)]
pub struct Ledger {
    pub open_alerts: OpenAlerts,
    pub rules: BTreeMap<String, Value>,
    /// By rule and sensor, not by alert, so that a shelf also covers the alerts that follow the one it was put on.
    pub shelves: Timed<Shelf>,
    pub silences: Timed<Silence>,
    pub pins: Pins,
    pub overrides: Overrides,
    /// The rules and sensors whose latest reading a restart must judge again.
    pub marks: HashSet<String>,
    /// By the sensor's name.
    pub(super) origins: HashMap<String, SourceId>,
    /// Restored baselines, until their judges take them over.
    pub baselines: HashMap<String, Learned>,
    /// For a backtest that stands in for an operator.
    pub acknowledges_cleared: bool,
    /// For a backtest, which commits nothing.
    pub defers_nothing: bool,
    /// Active alerts that a full turn had no room to withdraw. A restart finds those that have no rule anew.
    to_withdraw: BTreeSet<u64>,
}

impl Ledger {
    /// Takes in a definition. Kinds that belong to others are passed over.
    pub fn apply(&mut self, definition: &Definition, now: Moment) {
        let name = &definition.name;
        match definition.kind {
            DefinitionKind::Rule => match &definition.body {
                Some(rule) => _ = self.rules.insert(name.clone(), rule.clone()),
                None => _ = self.rules.remove(name),
            },
            DefinitionKind::Shelf => {
                let shelf: Option<Shelf> = or_dropped(definition.read());
                let deadline = shelf.as_ref().map(|shelf| shelf.term.deadline(now));
                self.shelves.set(name, shelf.zip(deadline));
            }
            DefinitionKind::Delay if definition.body.is_some() => _ = self.marks.insert(name.clone()),
            DefinitionKind::Delay => _ = self.marks.remove(name),
            DefinitionKind::Source => match or_dropped::<StoredOrigin>(definition.read()) {
                Some(origin) => _ = self.origins.insert(name.clone(), SourceId::of(&origin.source)),
                None => _ = self.origins.remove(name),
            },
            DefinitionKind::Silence => {
                let silence: Option<Silence> = or_dropped(definition.read());
                let deadline = silence.as_ref().map(|silence| silence.term.deadline(now));
                self.silences.set(name, silence.zip(deadline));
            }
            DefinitionKind::Pin => self.pins.set(name, or_dropped(PinDefinition::read(definition))),
            _ => {}
        }
    }

    /// Gives the override that was set or dropped.
    pub fn apply_override(&mut self, definition: &Definition) -> Option<RuleOverride> {
        self.overrides.set(&definition.name, or_dropped(definition.read()))
    }

    pub fn unmark(&mut self, key: &str, turn: &mut Turn<'_>) {
        if self.marks.contains(key) {
            self.undefine(DefinitionKind::Delay, key, turn);
        }
    }

    pub fn restore_baseline(&mut self, definition: &Definition) {
        if let Some(learned) = or_dropped(definition.read()) {
            self.baselines.insert(definition.name.clone(), learned);
        }
    }

    pub fn define(&mut self, kind: DefinitionKind, name: &str, body: impl Serialize, turn: &mut Turn<'_>) {
        self.emit_definition(Definition::set(kind, name, body), turn);
    }

    pub fn undefine(&mut self, kind: DefinitionKind, name: &str, turn: &mut Turn<'_>) {
        self.emit_definition(Definition::dropped(kind, name), turn);
    }

    /// Emits what it takes to get from the definitions that stand to those that are wanted.
    pub fn redefine<T: Serialize + PartialEq>(
        &mut self,
        kind: DefinitionKind,
        standing: BTreeMap<String, T>,
        wanted: BTreeMap<String, T>,
        turn: &mut Turn<'_>,
    ) {
        for name in standing.keys() {
            if !wanted.contains_key(name) {
                self.undefine(kind.clone(), name, turn);
            }
        }
        for (name, body) in &wanted {
            if standing.get(name) != Some(body) {
                self.define(kind.clone(), name, body, turn);
            }
        }
    }

    fn emit_definition(&mut self, definition: Definition, turn: &mut Turn<'_>) {
        self.apply(&definition, turn.now);
        turn.events.push(Changelog::Definition(Arc::new(definition)));
    }

    pub fn emit_alert(&mut self, transition: Transition, at: Time, mut alert: Alert, turn: &mut Turn<'_>) {
        alert.acknowledged |= self.acknowledges_cleared && !alert.active;
        if transition == Transition::Raised && alert.id != turn.offset() {
            alert.raised_again_offset = turn.offset();
        }
        let event = Arc::new(AlertEvent { transition, at, alert });
        self.open_alerts.apply(&event);
        turn.events.push(Changelog::Alert(event));
    }

    /// Whether work that can wait should.
    pub fn is_full(&self, turn: &Turn<'_>) -> bool {
        !self.defers_nothing && turn.events.len() >= TURN_EVENTS_MAX
    }

    /// What the active alert of that rule and sensor says, unless it is being withdrawn.
    pub fn standing(&self, key: &str) -> Option<Condition> {
        let alert = self.open_alerts.by_key(key)?;
        (alert.active && !self.to_withdraw.contains(&alert.id)).then_some(alert.condition)
    }

    /// The rule's open alert for the sensor, or a fresh row whose id holds if it is the next event emitted.
    pub fn row(&mut self, rule: &str, sensor: &str, at: Time, turn: &mut Turn<'_>) -> Alert {
        let key = pair_key(rule, sensor);
        // A withdrawal that still waits must not clear what is raised now.
        if let Some(open) = self.open_alerts.by_key(&key)
            && self.to_withdraw.contains(&open.id)
        {
            self.withdraw_now(open.id, turn);
        }
        if let Some(open) = self.open_alerts.by_key(&key) {
            return open.clone();
        }
        let shelved_until = self.shelves.get(&key).map(|shelf| shelf.term.until);
        Alert {
            id: turn.offset(),
            rule: rule.to_owned(),
            sensor: sensor.to_owned(),
            raised_at: at,
            shelved: shelved_until.is_some(),
            shelved_until,
            ..Alert::default()
        }
    }

    /// Clears an active alert that nothing judges any more. It stays open until it is acknowledged.
    pub fn withdraw(&mut self, key: &str, turn: &mut Turn<'_>) {
        let Some(id) = self.open_alerts.by_key(key).filter(|alert| alert.active).map(|alert| alert.id) else { return };
        if self.is_full(turn) {
            self.to_withdraw.insert(id);
        } else {
            self.withdraw_now(id, turn);
        }
    }

    /// Goes on with what earlier turns had no room for.
    pub fn withdraw_deferred(&mut self, turn: &mut Turn<'_>) {
        while !self.is_full(turn)
            && let Some(&id) = self.to_withdraw.first()
        {
            self.withdraw_now(id, turn);
        }
    }

    fn withdraw_now(&mut self, id: u64, turn: &mut Turn<'_>) {
        self.to_withdraw.remove(&id);
        if let Some(mut alert) = self.open_alerts.by_id(id).filter(|alert| alert.active).cloned() {
            let at = turn.now.arrived.max(alert.raised_at);
            let transition = Ruling::Clear.apply(&mut alert, at);
            self.emit_alert(transition, at, alert, turn);
        }
    }
}

/// One stored definition that cannot be read must not stop every rule. It counts as dropped, and the log says so.
fn or_dropped<T>(body: Result<Option<T>, DefinitionError>) -> Option<T> {
    body.unwrap_or_else(|error| {
        tracing::error!("{error}");
        None
    })
}
