//! When each alert that nobody has acknowledged is next worth a reminder.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{AlertEvent, Offset};
use tokio::time::Instant;

/// What a reminder repeats.
#[derive(Debug)]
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
    /// Reminds of the alert after `delay`, unless a reminder is on its way already.
    pub fn schedule(&mut self, last: LastTransition, delay: Duration) {
        let id = last.event.alert.id;
        let due = self.waiting.get(&id).map_or(Instant::now() + delay, |(due, _)| *due);
        self.queue.insert((due, id));
        self.waiting.insert(id, (due, last));
    }

    pub fn cancel(&mut self, id: u64) -> Option<LastTransition> {
        let (due, last) = self.waiting.remove(&id)?;
        self.queue.remove(&(due, id));
        Some(last)
    }

    /// Waits for the next that is due, and takes it. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Option<LastTransition> {
        let &(due, id) = self.queue.first()?;
        tokio::time::sleep_until(due).await;
        self.cancel(id)
    }
}
