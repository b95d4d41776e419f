//! When each alert that nobody has acknowledged is next worth a reminder.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use millrace_model::{AlertEvent, Offset};
use tokio::time::Instant;

/// What a reminder or an escalation repeats.
#[derive(Clone, Debug)]
pub struct LastTransition {
    pub offset: Offset,
    pub event: Arc<AlertEvent>,
}

/// Holds no more than the open alerts.
#[derive(Debug, Default)]
pub struct Reminders {
    /// By the alert's id, with its last transition.
    waiting: HashMap<u64, (Instant, LastTransition)>,
    queue: BTreeSet<(Instant, u64)>,
}

impl Reminders {
    /// Reminds of the alert at `due`, unless a reminder is on its way already.
    pub fn schedule(&mut self, last: LastTransition, due: Instant) {
        let id = last.event.alert.id;
        let due = self.waiting.get(&id).map_or(due, |(due, _)| *due);
        self.queue.insert((due, id));
        self.waiting.insert(id, (due, last));
    }

    pub fn cancel(&mut self, id: u64) -> Option<LastTransition> {
        let (due, last) = self.waiting.remove(&id)?;
        self.queue.remove(&(due, id));
        Some(last)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.first().map(|(due, _)| *due)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<LastTransition> {
        let &(_, id) = self.queue.first().filter(|(due, _)| *due <= now)?;
        self.cancel(id)
    }
}
