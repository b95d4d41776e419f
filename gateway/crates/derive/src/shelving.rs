//! Shelves and silences: two ways to keep alerts from people for a time, each with a life of its own.
//!
//! A shelf hides one rule's alerts on one sensor, which are still raised. A silence stops the raising, for all sensors
//! in its scope. An open alert is `shelved` for as long as any shelf or silence covers it. That is worked out anew
//! whenever one begins or ends, so ending one leaves the others.

use std::time::Duration;

use millrace_model::{
    Alert, AuditAction, AuditRecord, DefinitionKind, Matcher, Note, SensorId, SensorInfo, Transition,
};

use super::absent::unlisted;
use super::ledger::TURN_EVENTS_MAX;
use super::operator::check_scope;
use super::timed::{Shelf, Term};
use super::{Deriver, Refusal, Scope, Silence, Turn};
use crate::rules::pair_key;

/// Nothing is switched off for good: that takes a change to the config.
const TERM_MAX: Duration = Duration::from_secs(366 * 86_400);
const SILENCES_MAX: usize = 256;

fn term(length: Duration, turn: &Turn<'_>) -> Result<Term, Refusal> {
    if length.is_zero() || length > TERM_MAX {
        return Err(Refusal::Invalid("`for` must be longer than 0s, and at most 366d".to_owned()));
    }
    Ok(Term::starting(turn.now, length))
}

fn audit(record: AuditRecord, turn: &mut Turn<'_>) {
    turn.events.push(record.into_change(turn.now.arrived));
}

fn shelf_record(alert: &Alert, note: &Note) -> AuditRecord {
    AuditRecord::new(AuditAction::Shelf, format!("{} on {}", alert.rule, alert.sensor), note.clone())
}

impl Deriver {
    /// It replaces the shelf that the open alert is on.
    pub(super) fn shelve(
        &mut self,
        mut alert: Alert,
        length: Duration,
        note: &Note,
        turn: &mut Turn<'_>,
    ) -> Result<Alert, Refusal> {
        let key = pair_key(&alert.rule, &alert.sensor);
        let shelf = Shelf { term: term(length, turn)?, alert: Some(alert.id), note: note.clone() };
        audit(shelf_record(&alert, note).before(self.ledger.shelves.get(&key)).after(&shelf), turn);
        self.ledger.define(DefinitionKind::Shelf, &key, shelf, turn);
        self.update_shelved(&mut alert);
        note.sign(&mut alert, Transition::Shelved, turn.now.arrived);
        self.ledger.emit_alert(Transition::Shelved, turn.now.arrived, alert.clone(), turn);
        Ok(alert)
    }

    /// Drops the shelf that the alert is on. Gives the transition that its row needs, if that has changed.
    pub(super) fn unshelve(&mut self, alert: &mut Alert, note: &Note, turn: &mut Turn<'_>) -> Option<Transition> {
        let key = pair_key(&alert.rule, &alert.sensor);
        // A closed alert has no say once a successor is on the shelf, or has renewed it.
        let has_successor = self.ledger.open_alerts.by_key(&key).is_some_and(|open| open.id != alert.id);
        let shelf = self.ledger.shelves.get(&key).filter(|shelf| !has_successor && shelf.alert <= Some(alert.id));
        if let Some(shelf) = shelf {
            audit(shelf_record(alert, note).before(shelf), turn);
            self.ledger.undefine(DefinitionKind::Shelf, &key, turn);
        }
        if alert.is_open() {
            return self.update_shelved(alert);
        }
        alert.shelved = false;
        alert.shelved_until = None;
        Some(Transition::Unshelved)
    }

    /// Brings an open alert's row in line with what covers it. Gives the transition, if it has changed.
    fn update_shelved(&self, alert: &mut Alert) -> Option<Transition> {
        let shelf = self.ledger.shelves.get(&pair_key(&alert.rule, &alert.sensor));
        let silence = self.longest_silence_of(alert);
        let until = shelf.map(|shelf| shelf.term.until).max(silence.map(|silence| silence.term.until));
        if (alert.shelved, alert.shelved_until) == (until.is_some(), until) {
            return None;
        }
        alert.shelved = until.is_some();
        alert.shelved_until = until;
        Some(if alert.shelved { Transition::Shelved } else { Transition::Unshelved })
    }

    fn longest_silence_of(&self, alert: &Alert) -> Option<&Silence> {
        self.silences().next()?;
        match self.info(&alert.sensor).filter(|_| !alert.condition.is_of_source()) {
            Some(info) => self.longest_silence(info),
            None => self.longest_silence(&unlisted(&self.settings, &alert.sensor)),
        }
    }

    pub(super) fn longest_silence(&self, sensor: &SensorInfo) -> Option<&Silence> {
        self.silences().filter(|silence| silence.scope.covers(sensor)).max_by_key(|silence| silence.term.until)
    }

    pub(super) fn is_silenced(&self, sensor: &SensorInfo) -> bool {
        self.silences().any(|silence| silence.scope.covers(sensor))
    }

    /// Has every open alert looked at again.
    pub(super) fn doubt_shelved(&mut self) {
        self.to_reshelve = self.ledger.open_alerts.open().map(|alert| alert.id).collect();
    }

    /// Updates the alerts that are in doubt, as far as the turn has room. `cause` signs those that change.
    pub(super) fn reshelve(&mut self, cause: Option<&Note>, turn: &mut Turn<'_>) {
        while !self.ledger.is_full(turn)
            && let Some(id) = self.to_reshelve.pop_first()
        {
            let Some(mut alert) = self.ledger.open_alerts.by_id(id).cloned() else { continue };
            let Some(transition) = self.update_shelved(&mut alert) else { continue };
            if let Some(note) = cause {
                note.sign(&mut alert, transition, turn.now.arrived);
            }
            self.ledger.emit_alert(transition, turn.now.arrived, alert, turn);
        }
    }

    pub fn silences(&self) -> impl Iterator<Item = &Silence> {
        self.ledger.silences.values()
    }

    /// Nothing in scope is raised or learned for that long, and its open alerts are shelved.
    pub fn silence(
        &mut self,
        scope: Scope,
        length: Duration,
        note: Note,
        turn: &mut Turn<'_>,
    ) -> Result<Silence, Refusal> {
        note.check()?;
        check_scope(&scope)?;
        if self.ledger.silences.values().len() >= SILENCES_MAX {
            return Err(Refusal::Conflict(format!("there are {SILENCES_MAX} silences already: lift one first")));
        }
        let silence = Silence { id: turn.offset(), scope, term: term(length, turn)?, note };
        let name = silence.id.to_string();
        self.ledger.define(DefinitionKind::Silence, &name, &silence, turn);
        audit(AuditRecord::new(AuditAction::Silence, name, silence.note.clone()).after(&silence), turn);
        self.mark_silenced(&silence.scope, true);
        self.reshelve(Some(&silence.note), turn);
        self.revisit_urgent(turn);
        Ok(silence)
    }

    /// Ends a silence early. What it has kept from being raised is raised at once.
    pub fn lift(&mut self, id: u64, note: Note, turn: &mut Turn<'_>) -> Result<Silence, Refusal> {
        note.check()?;
        let name = id.to_string();
        let silence = self.ledger.silences.get(&name).cloned();
        let silence = silence.ok_or_else(|| Refusal::NotFound(format!("there is no silence {id}")))?;
        self.ledger.undefine(DefinitionKind::Silence, &name, turn);
        audit(AuditRecord::new(AuditAction::Silence, name, note.clone()).before(&silence), turn);
        // In stores of formats 1 and 2, a silence has made shelves of its own term.
        let made = self.ledger.shelves.iter().filter(|(_, shelf)| shelf.alert.is_none() && shelf.term == silence.term);
        for key in Vec::from_iter(made.map(|(key, _)| key.to_owned())) {
            self.ledger.undefine(DefinitionKind::Shelf, &key, turn);
        }
        self.mark_silenced(&silence.scope, false);
        self.reshelve(Some(&note), turn);
        self.revisit_urgent(turn);
        Ok(silence)
    }

    pub(super) fn expire(&mut self, turn: &mut Turn<'_>) {
        for id in self.ledger.silences.expired(turn.now.uptime, SILENCES_MAX) {
            let scope = self.ledger.silences.get(&id).map(|silence| silence.scope.clone()).unwrap_or_default();
            self.ledger.undefine(DefinitionKind::Silence, &id, turn);
            self.mark_silenced(&scope, false);
        }
        // Each makes two events.
        for key in self.ledger.shelves.expired(turn.now.uptime, TURN_EVENTS_MAX / 2) {
            self.ledger.undefine(DefinitionKind::Shelf, &key, turn);
            self.to_reshelve.extend(self.ledger.open_alerts.by_key(&key).map(|alert| alert.id));
        }
        self.reshelve(None, turn);
    }

    /// After a silence of this scope has begun or ended. No other sensor is tried against the other silences.
    fn mark_silenced(&mut self, scope: &Scope, has_begun: bool) {
        let names = Matcher::new(&scope.sensor);
        for index in self.sensors.numbers() {
            let sensor = &self.sensors[index];
            let Some(info) = &sensor.info else { continue };
            if sensor.watches.is_empty() || sensor.silenced == has_begun {
                continue;
            }
            if scope.has_tags_of(info) && names.matches(&info.name) {
                self.sensors[index].silenced = has_begun || self.is_silenced(info);
                self.revisit_at_once(SensorId(index as u32));
            }
        }
        self.doubt_shelved();
    }
}
