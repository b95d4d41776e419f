//! What people do: acknowledge, shelve and comment on alerts, and reset a baseline after a repair.
//!
//! Each action checks all that can refuse it before it emits anything, so a [`Refusal`] leaves no trace.

use std::time::Duration;

use millrace_model::{Alert, Meta, Note, NoteTooLong, Offset, Selector, Transition, quote};

use super::{Deriver, Scope, Turn};
use crate::rules::{Judge, RuleKind};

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
        let unshelved = (action == Action::Unshelve && alert.shelved).then(|| self.unshelve(&mut alert, note, turn));
        let transition = match action {
            _ if let Some(Some(transition)) = unshelved => transition,
            Action::Acknowledge if !alert.acknowledged => {
                alert.acknowledged = true;
                alert.acknowledged_by = note.by.clone();
                Transition::Acknowledged
            }
            Action::Shelve(_) if !alert.is_open() => {
                return Err(Refusal::Conflict(format!("alert {} is closed", alert.id)));
            }
            Action::Shelve(length) => return self.shelve(alert, length, note, turn),
            _ if note.comment.as_ref().is_some_and(|comment| !comment.is_empty()) => Transition::Commented,
            Action::Comment => return Err(Refusal::Invalid("`comment` is missing or empty".to_owned())),
            Action::Acknowledge | Action::Unshelve => return Ok(alert),
        };
        note.sign(&mut alert, transition, turn.now.arrived);
        self.ledger.emit_alert(transition, turn.now.arrived, alert.clone(), turn);
        Ok(alert)
    }

    /// Refuses if the open alert has been raised since `seen`, the offset up to which the person has seen the stream.
    pub fn check_seen(&self, id: u64, seen: Offset) -> Result<(), Refusal> {
        match self.open_alert(id).filter(|alert| !alert.acknowledged && alert.raised_offset() > seen) {
            Some(alert) => {
                let at = alert.raised_offset();
                Err(Refusal::Conflict(format!("alert {id} was raised at offset {at}, after {seen}: look at it again")))
            }
            None => Ok(()),
        }
    }

    /// Acknowledges one of many. Returns whether it is acknowledged afterwards; one that is not open is left alone.
    ///
    /// Without `seen`, nothing shows that an escalation has been seen, so such an alert is left alone too.
    pub fn acknowledge_if_seen(&mut self, id: u64, seen: Option<Offset>, note: &Note, turn: &mut Turn<'_>) -> bool {
        let Some(alert) = self.open_alert(id) else { return false };
        if alert.acknowledged {
            return true;
        }
        let has_escalated = alert.count > 1 && alert.condition.milder().is_some();
        let is_seen = seen.map_or(!has_escalated, |seen| alert.raised_offset() <= seen);
        is_seen && self.act(alert.clone(), Action::Acknowledge, note, turn).is_ok()
    }

    /// Makes the rules that learn, or the one named, learn those sensors afresh, and clears their alerts. Gives how many.
    pub fn reset_baselines(
        &mut self,
        rule: Option<&str>,
        scope: &Scope,
        turn: &mut Turn<'_>,
    ) -> Result<usize, Refusal> {
        check_scope(scope)?;
        let chosen = |name: &str, kind: RuleKind| kind.learns() && rule.is_none_or(|rule| rule == name);
        if let Some(name) = rule
            && !self.settings.rules.iter().any(|rule| chosen(&rule.name, rule.kind))
        {
            return Err(Refusal::NotFound(format!("there is no baseline rule {}", quote(name))));
        }
        let mut reset = Vec::new();
        for sensor in self.sensors.iter_mut() {
            let Some(info) = sensor.info.as_ref().filter(|info| scope.covers(info)) else { continue };
            for watch in sensor.watches.iter_mut().filter(|it| chosen(&it.judge.rule.name, it.judge.rule.kind)) {
                if watch.judge.rule.kind.judges_windows() && !self.waveforms.contains(&info.name) {
                    continue;
                }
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

pub(super) fn check_scope(scope: &Scope) -> Result<(), Refusal> {
    let Selector(patterns) = &scope.sensor;
    if patterns.is_empty() && scope.tags.is_empty() {
        return Err(Refusal::Invalid(
            "give `sensor`, `machine` or `tags`; for every sensor, write \"sensor\": \"*\"".to_owned(),
        ));
    }
    let lengths_fit = patterns.iter().all(|pattern| (1..=Meta::TEXT_BYTES_MAX).contains(&pattern.0.len()));
    if patterns.len() > PATTERNS_MAX || !lengths_fit {
        return Err(Refusal::Invalid(format!("`sensor` takes up to {PATTERNS_MAX} patterns of 1 to 255 bytes")));
    }
    let meta = Meta::new(None, scope.tags.clone());
    meta.check().map_err(|error| Refusal::Invalid(error.to_string()))
}
