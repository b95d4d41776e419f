//! What an edge that only follows the stream holds in place of the engine: the counterpart of an inlet.
//!
//! It gives readers, the durable cursors and the store's health. It can add no event, and cannot stop the store.

use std::sync::Arc;

use super::inlet::StoreError;
use super::shared::Shared;
use crate::query::Reader;
use crate::stream::Cursors;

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

    /// The durable named offsets of uplinks and notifiers.
    pub fn cursors(&self) -> Result<Cursors, StoreError> {
        if let Some(state) = self.shared.shared_state.read() {
            return Ok(state.cursors.clone());
        }
        self.health()?;
        Err(StoreError::Stopped)
    }
}
