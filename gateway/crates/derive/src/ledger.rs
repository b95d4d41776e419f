//! What the deriver knows that outlives a restart: open alerts, and its definitions.
//!
//! It changes only by applying an event, whether emitted just now or restored, so the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use millrace_model::{Alert, AlertEvent, Changelog, Condition, Definition, Time, Transition};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::pins::Pins;
use super::timed::{Silence, Term, Timed};
use super::{Moment, Turn};
use crate::rules::{Book, Learned, Ruling, pair_key};

pub const RULE: &str = "rule";
pub const BASELINE: &str = "baseline";
pub const SHELF: &str = "shelf";
pub const SILENCE: &str = "silence";
pub const PIN: &str = "pin";

/// Work that can wait stops at this many events in a turn, which bounds the memory of a commit.
pub const TURN_EVENTS_MAX: usize = 1000;

#[derive(Debug, Default)]
pub struct Ledger {
    pub book: Book,
    pub rules: BTreeMap<String, Value>,
    /// By rule and sensor, not by alert, so that a shelf also covers the alerts that follow the one it was put on.
    pub shelves: Timed<Term>,
    pub silences: Timed<Silence>,
    pub pins: Pins,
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
    pub fn apply(&mut self, Definition { kind, name, body }: &Definition, now: Moment) {
        match kind.as_str() {
            RULE => replace(&mut self.rules, name, body.clone()),
            SHELF => self.shelves.set(name, read(body).map(|term: Term| (term, term.deadline(now)))),
            SILENCE => self.silences.set(name, read(body).map(|it: Silence| (it.clone(), it.term.deadline(now)))),
            PIN => match name.parse() {
                Ok(id) => self.pins.set(id, read(body)),
                Err(_) => replace(&mut self.pins.keeps, name, body.clone()),
            },
            _ => {}
        }
    }

    pub fn restore_baseline(&mut self, definition: &Definition) {
        self.baselines.extend(read(&definition.body).map(|learned| (definition.name.clone(), learned)));
    }

    pub fn define(&mut self, kind: &str, name: &str, body: impl serde::Serialize, turn: &mut Turn<'_>) {
        self.emit_definition(kind, name, Some(json!(body)), turn);
    }

    pub fn undefine(&mut self, kind: &str, name: &str, turn: &mut Turn<'_>) {
        self.emit_definition(kind, name, None, turn);
    }

    /// Emits what it takes to get from the definitions that stand to those that are wanted.
    pub fn redefine(
        &mut self,
        kind: &str,
        standing: BTreeMap<String, Value>,
        wanted: BTreeMap<String, Value>,
        turn: &mut Turn<'_>,
    ) {
        for name in standing.keys().filter(|name| !wanted.contains_key(*name)) {
            self.undefine(kind, name, turn);
        }
        for (name, body) in wanted.iter().filter(|(name, body)| standing.get(*name) != Some(body)) {
            self.define(kind, name, body, turn);
        }
    }

    fn emit_definition(&mut self, kind: &str, name: &str, body: Option<Value>, turn: &mut Turn<'_>) {
        let definition = Definition { kind: kind.to_owned(), name: name.to_owned(), body };
        self.apply(&definition, turn.now);
        turn.events.push(Changelog::Definition(Arc::new(definition)));
    }

    pub fn emit_alert(&mut self, transition: Transition, at: Time, mut alert: Alert, turn: &mut Turn<'_>) {
        alert.acknowledged |= self.acknowledges_cleared && !alert.active;
        let event = Arc::new(AlertEvent { transition, at, alert });
        self.book.apply(&event);
        turn.events.push(Changelog::Alert(event));
    }

    /// Whether work that can wait should.
    pub fn is_full(&self, turn: &Turn<'_>) -> bool {
        !self.defers_nothing && turn.events.len() >= TURN_EVENTS_MAX
    }

    /// What the active alert of that rule and sensor says, unless it is being withdrawn.
    pub fn standing(&self, key: &str) -> Option<Condition> {
        let alert = self.book.by_key(key)?;
        (alert.active && !self.to_withdraw.contains(&alert.id)).then_some(alert.condition)
    }

    /// The rule's open alert for the sensor, or a fresh row whose id holds if it is the next event emitted.
    pub fn row(&mut self, rule: &str, sensor: &str, at: Time, turn: &mut Turn<'_>) -> Alert {
        let key = pair_key(rule, sensor);
        // A withdrawal that still waits must not clear what is raised now.
        if let Some(id) = self.book.by_key(&key).map(|alert| alert.id).filter(|id| self.to_withdraw.contains(id)) {
            self.withdraw_now(id, turn);
        }
        self.book.by_key(&key).cloned().unwrap_or_else(|| {
            let shelved_until = self.shelves.get(&key).map(|term| term.until);
            let (rule, sensor, shelved) = (rule.to_owned(), sensor.to_owned(), shelved_until.is_some());
            Alert { id: turn.offset(), rule, sensor, raised_at: at, shelved, shelved_until, ..Alert::default() }
        })
    }

    /// Clears an active alert that nothing judges any more. It stays open until it is acknowledged.
    pub fn withdraw(&mut self, key: &str, turn: &mut Turn<'_>) {
        let Some(id) = self.book.by_key(key).filter(|alert| alert.active).map(|alert| alert.id) else { return };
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
        if let Some(mut alert) = self.book.by_id(id).filter(|alert| alert.active).cloned() {
            let at = turn.now.arrived.max(alert.raised_at);
            let transition = Ruling::Clear.apply(&mut alert, at);
            self.emit_alert(transition, at, alert, turn);
        }
    }
}

fn read<T: DeserializeOwned>(body: &Option<Value>) -> Option<T> {
    T::deserialize(body.as_ref()?).ok()
}

fn replace(bodies: &mut BTreeMap<String, Value>, name: &str, body: Option<Value>) {
    match body {
        Some(body) => bodies.insert(name.to_owned(), body),
        None => bodies.remove(name),
    };
}
