//! The alerts of an entry with `after`: those that are waiting out the delay, and those that it has been told of.
//!
//! Nothing here is stored. The notifier keeps a cursor before the oldest wait, and a restart reads the waits again.

use std::collections::{BTreeMap, HashMap, HashSet};

use millrace_model::{Offset, Transition};
use tokio::time::Instant;

use crate::reminders::LastTransition;

/// Holds no more than the open alerts.
#[derive(Debug, Default)]
pub struct Escalations {
    /// By the offset that began the wait. All wait equally long, so the first is the next that is due.
    waiting: BTreeMap<Offset, (Instant, LastTransition)>,
    /// That offset, by the alert's id.
    began: HashMap<u64, Offset>,
    escalated: HashSet<u64>,
}

impl Escalations {
    /// Takes in a transition, and says whether it concerns an alert that has been escalated.
    ///
    /// A wait that it begins ends at `due`. Being raised again does not prolong one, or chatter would never escalate.
    pub fn follow(&mut self, last: &LastTransition, needs_attention: bool, due: Instant) -> bool {
        let (transition, alert) = (last.event.transition, &last.event.alert);
        if let Some(&began) = self.began.get(&alert.id) {
            if needs_attention {
                self.waiting.entry(began).and_modify(|(_, earlier)| *earlier = last.clone());
            } else {
                self.waiting.remove(&began);
                self.began.remove(&alert.id);
            }
            return false;
        }
        if self.escalated.contains(&alert.id) {
            if !needs_attention {
                self.escalated.remove(&alert.id);
            }
            return true;
        }
        if needs_attention && matches!(transition, Transition::Raised | Transition::Unshelved) {
            self.waiting.insert(last.offset, (due, last.clone()));
            self.began.insert(alert.id, last.offset);
            return false;
        }
        // A restart forgets what was escalated. But an alert that wanted attention and was not waiting had been.
        match transition {
            Transition::Acknowledged => !alert.shelved,
            Transition::Shelved => !alert.acknowledged,
            _ => needs_attention,
        }
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        self.began.contains_key(&id)
    }

    /// For an open alert whose raising will not be read.
    pub fn adopt(&mut self, id: u64) {
        self.escalated.insert(id);
    }

    /// The offset that began the oldest wait.
    pub fn oldest(&self) -> Option<Offset> {
        self.waiting.keys().next().copied()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.waiting.values().next().map(|(due, _)| *due)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<LastTransition> {
        let (_, last) = self.waiting.first_entry().filter(|first| first.get().0 <= now)?.remove();
        self.began.remove(&last.event.alert.id);
        self.escalated.insert(last.event.alert.id);
        Some(last)
    }
}
