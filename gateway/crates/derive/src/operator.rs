//! What people do: acknowledge, shelve and comment on alerts, silence a machine, reset a baseline after a repair.
//!
//! Each action checks all that can refuse it before it emits anything, so a [`Refusal`] leaves no trace. A shelf hides
//! one rule's alerts on one sensor, which are still raised. A silence stops the raising, for all sensors in its scope.

use std::time::Duration;

use millrace_model::{
    Alert, DefinitionKind, Matcher, Meta, Note, NoteTooLong, Selector, SensorInfo, Transition, quote,
};

use super::ledger::TURN_EVENTS_MAX;
use super::timed::Term;
use super::{Deriver, Scope, Silence, Turn};
use crate::rules::{Judge, RuleKind, pair_key};

/// Nothing is switched off for good: that takes a change to the config.
const TERM_MAX: Duration = Duration::from_secs(366 * 86_400);
const SILENCES_MAX: usize = 256;
const PATTERNS_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Acknowledge,
    Shelve(Duration),
    Unshelve,
    Comment,
}

/// Why nothing was done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
}

impl From<NoteTooLong> for Refusal {
    fn from(error: NoteTooLong) -> Refusal {
        Refusal::Invalid(error.to_string())
    }
}

impl Deriver {
    pub fn open_alert(&self, id: u64) -> Option<&Alert> {
        self.ledger.open_alerts.by_id(id)
    }

    /// Gives the alert's row afterwards. `stored` is its row in the tables, which is all there is of a closed alert.
    ///
    /// Doing what is already done is no error, so a request can be repeated.
    pub fn act(&mut self, stored: Alert, action: Action, note: &Note, turn: &mut Turn<'_>) -> Result<Alert, Refusal> {
        note.check()?;
        let mut alert = match self.ledger.open_alerts.by_id(stored.id) {
            Some(open) => open.clone(),
            None if stored.is_open() => return Err(Refusal::Conflict(format!("alert {} has just closed", stored.id))),
            None => stored,
        };
        let key = pair_key(&alert.rule, &alert.sensor);
        let transition = match action {
            Action::Acknowledge if !alert.acknowledged => {
                alert.acknowledged = true;
                alert.acknowledged_by = note.by.clone();
                Transition::Acknowledged
            }
            Action::Shelve(_) if !alert.is_open() => {
                return Err(Refusal::Conflict(format!("alert {} is closed", alert.id)));
            }
            Action::Shelve(length) => return Ok(self.shelve(alert, term(length, turn)?, note, turn)),
            Action::Unshelve if alert.shelved => {
                let open = self.unshelve(&key, Some(note), turn);
                if let Some(open) = open.filter(|open| open.id == alert.id) {
                    return Ok(open);
                }
                alert.shelved = false;
                alert.shelved_until = None;
                Transition::Unshelved
            }
            _ if note.comment.as_ref().is_some_and(|comment| !comment.is_empty()) => Transition::Commented,
            Action::Comment => return Err(Refusal::Invalid("`comment` is missing or empty".to_owned())),
            Action::Acknowledge | Action::Unshelve => return Ok(alert),
        };
        note.sign(&mut alert, transition, turn.now.arrived);
        self.ledger.emit_alert(transition, turn.now.arrived, alert.clone(), turn);
        Ok(alert)
    }

    fn shelve(&mut self, mut alert: Alert, term: Term, note: &Note, turn: &mut Turn<'_>) -> Alert {
        alert.shelved = true;
        alert.shelved_until = Some(term.until);
        note.sign(&mut alert, Transition::Shelved, turn.now.arrived);
        self.ledger.define(DefinitionKind::Shelf, &pair_key(&alert.rule, &alert.sensor), term, turn);
        self.ledger.emit_alert(Transition::Shelved, turn.now.arrived, alert.clone(), turn);
        alert
    }

    /// Drops a shelf, and gives the open alert that was on it.
    fn unshelve(&mut self, key: &str, note: Option<&Note>, turn: &mut Turn<'_>) -> Option<Alert> {
        if self.ledger.shelves.get(key).is_some() {
            self.ledger.undefine(DefinitionKind::Shelf, key, turn);
        }
        let mut alert = self.ledger.open_alerts.by_key(key).filter(|alert| alert.shelved)?.clone();
        alert.shelved = false;
        alert.shelved_until = None;
        if let Some(note) = note {
            note.sign(&mut alert, Transition::Unshelved, turn.now.arrived);
        }
        self.ledger.emit_alert(Transition::Unshelved, turn.now.arrived, alert.clone(), turn);
        Some(alert)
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
        self.ledger.define(DefinitionKind::Silence, &silence.id.to_string(), &silence, turn);
        self.mark_silenced(&silence.scope, true);
        for alert in self.open_within(&silence.scope) {
            if alert.shelved_until.is_none_or(|until| until < silence.term.until) {
                self.shelve(alert, silence.term, &silence.note, turn);
            }
        }
        Ok(silence)
    }

    /// Ends a silence, and with it the shelves that it made.
    pub fn lift(&mut self, id: u64, turn: &mut Turn<'_>) -> Result<Silence, Refusal> {
        let silence = self.ledger.silences.get(&id.to_string()).cloned();
        let silence = silence.ok_or_else(|| Refusal::NotFound(format!("there is no silence {id}")))?;
        self.ledger.undefine(DefinitionKind::Silence, &id.to_string(), turn);
        self.mark_silenced(&silence.scope, false);
        let covered = |key: &str| {
            let sensor = key.rsplit_once('*').and_then(|(_, sensor)| self.info(sensor));
            sensor.is_some_and(|sensor| silence.scope.covers(sensor))
        };
        let made = self.ledger.shelves.iter().filter(|(key, term)| **term == silence.term && covered(key));
        for key in made.map(|(key, _)| key.to_owned()).collect::<Vec<_>>() {
            self.unshelve(&key, None, turn);
        }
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
            self.unshelve(&key, None, turn);
        }
    }

    pub(super) fn is_silenced(&self, sensor: &SensorInfo) -> bool {
        self.silences().any(|silence| silence.scope.covers(sensor))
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
            }
        }
    }

    fn open_within(&self, scope: &Scope) -> Vec<Alert> {
        let covered = |alert: &&Alert| self.info(&alert.sensor).is_some_and(|sensor| scope.covers(sensor));
        self.ledger.open_alerts.open().filter(covered).cloned().collect()
    }

    /// Makes baseline rules, or the one named, learn those sensors afresh, and clears their alerts. Gives how many.
    pub fn reset_baselines(
        &mut self,
        rule: Option<&str>,
        scope: &Scope,
        turn: &mut Turn<'_>,
    ) -> Result<usize, Refusal> {
        check_scope(scope)?;
        let chosen = |name: &str, kind| kind == RuleKind::Baseline && rule.is_none_or(|rule| rule == name);
        if let Some(name) = rule
            && !self.settings.rules.iter().any(|rule| chosen(&rule.name, rule.kind))
        {
            return Err(Refusal::NotFound(format!("there is no baseline rule {}", quote(name))));
        }
        let mut reset = Vec::new();
        for sensor in self.sensors.iter_mut() {
            let Some(info) = sensor.info.as_ref().filter(|info| scope.covers(info)) else { continue };
            for watch in sensor.watches.iter_mut().filter(|it| chosen(&it.judge.rule.name, it.judge.rule.kind)) {
                watch.judge = Judge::new(watch.judge.rule.clone(), None, None, turn.now.uptime);
                reset.push((watch.judge.rule.clone(), info.name.clone()));
            }
        }
        for (rule, sensor) in &reset {
            self.forget(rule, sensor, turn);
        }
        Ok(reset.len())
    }
}

fn term(length: Duration, turn: &Turn<'_>) -> Result<Term, Refusal> {
    if length.is_zero() || length > TERM_MAX {
        return Err(Refusal::Invalid("`for` must be longer than 0s, and at most 366d".to_owned()));
    }
    Ok(Term::starting(turn.now, length))
}

fn check_scope(scope: &Scope) -> Result<(), Refusal> {
    let Selector(patterns) = &scope.sensor;
    if patterns.is_empty() && scope.tags.is_empty() {
        return Err(Refusal::Invalid("give `sensor` or `tags`; for every sensor, write \"sensor\": \"*\"".to_owned()));
    }
    let lengths_fit = patterns.iter().all(|pattern| (1..=Meta::TEXT_BYTES_MAX).contains(&pattern.0.len()));
    if patterns.len() > PATTERNS_MAX || !lengths_fit {
        return Err(Refusal::Invalid(format!("`sensor` takes up to {PATTERNS_MAX} patterns of 1 to 255 bytes")));
    }
    let meta = Meta::new(None, scope.tags.clone());
    meta.check().map_err(|error| Refusal::Invalid(error.to_string()))
}
