//! What an edge that only follows the stream holds in place of the engine: the counterpart of an inlet.
//!
//! It gives readers, the durable cursors, the broker's journal and the store's health. It can add no event, and cannot
//! stop the store.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::inlet::StoreError;
use super::maintenance::SpaceNeeded;
use super::shared::Shared;
use crate::query::Reader;
use crate::stream::{Cursors, Journal};

/// It stays valid through failures and recoveries. Clones share one store.
#[derive(Clone)]
pub struct Outlet {
    pub(super) shared: Arc<Shared>,
}

impl Outlet {
    pub fn reader(&self) -> Reader {
        Reader::new(self.shared.shared_state.clone())
    }

    /// Whether the store is able to store.
    pub fn health(&self) -> Result<(), StoreError> {
        self.shared.health()
    }

    /// Rises several times a second unless the writer's thread is stuck.
    pub fn heartbeat(&self) -> u64 {
        self.shared.heartbeat.load(std::sync::atomic::Ordering::SeqCst)
    }

    /// The durable named offsets of uplinks and notifiers.
    pub fn cursors(&self) -> Result<Cursors, StoreError> {
        if let Some(state) = self.shared.shared_state.read() {
            return Ok(state.cursors.clone());
        }
        self.health()?;
        Err(StoreError::Stopped)
    }

    /// Where the MQTT broker keeps its sessions and retained messages. There must be only one at a time.
    pub fn broker_journal(&self) -> Journal {
        let outlet = self.clone();
        let volume = self.shared.shared_state.volume.clone();
        let file_bytes_max = self.shared.limits.readings_bytes / 16;
        Journal::new(
            volume,
            "broker.state",
            file_bytes_max,
            Box::new(move |bytes, write| outlet.with_room(bytes, write)),
        )
    }

    /// Runs a write that is no commit, while the budget counts its bytes as taken.
    fn with_room(&self, bytes: u64, write: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let (shared_state, budget) = self.shared.maintenance.lock().shared();
        budget.promised_bytes.store(bytes, Relaxed);
        let room = if budget.fits(&shared_state, SpaceNeeded::default()) { Ok(()) } else { self.shared.maintain() };
        let written = room.and_then(|()| write());
        budget.promised_bytes.store(0, Relaxed);
        written
    }
}
