//! What one entry has to send, and when. It is told the stream's alert events and the time, and does no I/O.
//!
//! A transition, an escalation and a reminder each become a notice. Notices gather for `group_wait` after the first.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Alert, AlertEvent, Offset, Time, Transition};
use tokio::time::Instant;

use crate::escalations::Escalations;
use crate::message::{Notice, Occasion};
use crate::reminders::{LastTransition, Reminders};
use crate::settings::NotifySettings;

/// A group that reaches this many notices is sent at once.
pub const GROUP_NOTICES_MAX: usize = 1000;

pub struct Agenda {
    settings: NotifySettings,
    /// The transitions up to here were dealt with before the start. They are read only to find what is waiting.
    told_up_to: Offset,
    escalations: Escalations,
    reminders: Reminders,
    gathered: Vec<Notice>,
    /// When those are to be sent. It means nothing while there are none.
    gathered_due: Instant,
}

impl Agenda {
    pub fn new(settings: &NotifySettings, told_up_to: Offset, now: Instant) -> Agenda {
        Agenda {
            settings: settings.clone(),
            told_up_to,
            escalations: Escalations::default(),
            reminders: Reminders::default(),
            gathered: Vec::new(),
            gathered_due: now,
        }
    }

    /// `age` is how long ago the event was stored. It counts toward the delays, so no restart starts them over.
    pub fn follow(&mut self, last: LastTransition, age: Duration, now: Instant) {
        let id = last.event.alert.id;
        let needs_attention = self.needs_attention(&last.event.alert);
        let is_told = match self.settings.after {
            Some(after) => self.escalations.follow(&last, needs_attention, now + after.0.saturating_sub(age)),
            None => true,
        };
        if is_told && last.offset > self.told_up_to && self.settings.wants(&last.event) {
            self.gather(Occasion::Transition, &last, age, now);
        }
        match self.settings.repeat {
            Some(repeat) if is_told && needs_attention => self.reminders.schedule(last, now + repeat.0),
            _ => drop(self.reminders.cancel(id)),
        }
    }

    /// Takes up an alert that was open before anything that will be read.
    ///
    /// If it `may_be_missed`, it gets a reminder as soon as `after` allows, whatever `repeat` says.
    pub fn adopt(&mut self, alert: Alert, may_be_missed: bool, (now, clock): (Instant, Time)) {
        if !self.needs_attention(&alert) || self.escalations.is_waiting(alert.id) {
            return;
        }
        let after = self.settings.after.map(|after| after.0);
        if after.is_some() {
            self.escalations.adopt(alert.id);
        }
        let delay = match self.settings.repeat {
            _ if may_be_missed => after.unwrap_or_default().saturating_sub(clock.since(alert.raised_at)),
            Some(repeat) => repeat.0,
            None => return,
        };
        self.reminders.cancel(alert.id);
        // An alert's id is the offset of the event that raised it.
        let offset = alert.id;
        let event = Arc::new(AlertEvent { transition: Transition::Raised, at: alert.raised_at, alert });
        self.reminders.schedule(LastTransition { offset, event }, now + delay);
    }

    fn needs_attention(&self, alert: &Alert) -> bool {
        !alert.acknowledged && !alert.shelved && self.settings.covers(alert)
    }

    fn gather(&mut self, occasion: Occasion, last: &LastTransition, age: Duration, now: Instant) {
        if self.gathered.is_empty() {
            self.gathered_due = now + self.settings.group_wait.unwrap_or_default().0.saturating_sub(age);
        }
        self.gathered.push(Notice { occasion, offset: last.offset, event: last.event.clone() });
    }

    /// When [`Agenda::advance`] has something to do.
    pub fn next_due(&self) -> Option<Instant> {
        let group = (!self.gathered.is_empty()).then_some(self.gathered_due);
        [group, self.escalations.next_due(), self.reminders.next_due()].into_iter().flatten().min()
    }

    /// Gathers the escalations and reminders that are due, as far as one message holds them. Says whether to send it.
    ///
    /// Every event up to `now` must have been followed, since any may be an acknowledgement.
    pub fn advance(&mut self, (now, clock): (Instant, Time)) -> bool {
        while !self.is_full() {
            let (occasion, last) = if let Some(last) = self.escalations.take_due(now) {
                (Occasion::Escalation(clock), last)
            } else if let Some(last) = self.reminders.take_due(now) {
                (Occasion::Reminder(clock), last)
            } else {
                break;
            };
            self.gather(occasion, &last, Duration::ZERO, now);
            if let Some(repeat) = self.settings.repeat {
                self.reminders.schedule(last, now + repeat.0);
            }
        }
        !self.gathered.is_empty() && (self.is_full() || self.gathered_due <= now)
    }

    /// Whether the notices must be sent before another is gathered.
    pub fn is_full(&self) -> bool {
        self.gathered.len() >= if self.settings.group_wait.is_some() { GROUP_NOTICES_MAX } else { 1 }
    }

    pub fn gathered(&self) -> &[Notice] {
        &self.gathered
    }

    /// The first `count` notices are dealt with.
    pub fn sent(&mut self, count: usize) {
        self.gathered.drain(..count);
    }

    /// Where the cursors may stand once everything up to `taken` has been followed. `None` while a notice is unsent.
    pub fn settled(&self, taken: Offset) -> Option<Settled> {
        let escalated = self.escalations.oldest().map_or(taken, |began| began - 1);
        self.gathered.is_empty().then_some(Settled { told: taken.max(self.told_up_to), escalated })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settled {
    /// Every transition up to here has been sent or passed over.
    pub told: Offset,
    /// No wait that began up to here is still running.
    pub escalated: Offset,
}
