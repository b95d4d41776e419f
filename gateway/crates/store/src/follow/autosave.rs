//! When a consumer's cursors go to disk.
//!
//! Each save costs the flash a page and two syncs, and a crash repeats what was acknowledged since the last. A
//! consumer sets that trade with an interval, and brings the next save forward after work that should not be repeated.

use std::sync::Arc;
use std::time::Duration;

use millrace_status::Source;
use tokio::time::{Instant, sleep_until};

use super::cursor::{DurableCursor, change_file};
use crate::engine::Outlet;

pub struct Autosave {
    outlet: Outlet,
    source: Arc<Source>,
    cursors: Arc<[DurableCursor]>,
    interval: Duration,
    saved_at: Instant,
    due_at: Instant,
}

impl Autosave {
    /// The cursors are written in the order given. A failed save shows on `source`.
    pub fn new(outlet: &Outlet, source: &Arc<Source>, cursors: &[DurableCursor], interval: Duration) -> Autosave {
        let now = Instant::now();
        Autosave {
            outlet: outlet.clone(),
            source: source.clone(),
            cursors: cursors.into(),
            interval,
            saved_at: now,
            due_at: now + interval,
        }
    }

    /// Makes the next save due no later than `delay` after the last.
    pub fn hasten(&mut self, delay: Duration) {
        self.due_at = self.due_at.min(self.saved_at + delay);
    }

    /// Waits until a save is due.
    pub async fn due(&self) {
        sleep_until(self.due_at).await;
    }

    pub async fn save_if_due(&mut self) {
        if Instant::now() >= self.due_at {
            self.save().await;
        }
    }

    /// Cursors that have not moved cost no write.
    pub async fn save(&mut self) {
        self.saved_at = Instant::now();
        self.due_at = self.saved_at + self.interval;
        let cursors = self.cursors.clone();
        let saved = change_file(&self.outlet, move |file| DurableCursor::write_all(&cursors, file)).await;
        if let Err(error) = saved {
            self.source.error(format!("cannot save the cursor: {error}"));
        }
    }
}
