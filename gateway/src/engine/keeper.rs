//! The upkeep behind the writer: sealing full logs, and checkpointing the tables within their share of the budget.
//!
//! It runs on a thread of its own. A writer that needs room, or gets too far ahead, takes its lock and does the same work.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::budget::{Budget, Need};
use super::settings::Limits;
use crate::derive::Moment;
use crate::disk::Volume;
use crate::memory::Memory;
use crate::stream::Segment;
use crate::stream::files::Name;
use crate::tables::{Published, TableFile};

/// Compacting rewrites the file, which a stop has time for only if it is small.
const COMPACTED_BYTES_MAX: u64 = 32 << 20;

pub(super) fn closed() -> io::Error {
    io::Error::other("the store is not open")
}

pub struct Keeper {
    pub(super) published: Arc<Published>,
    pub(super) budget: Arc<Budget>,
    /// Set by any error. Nothing more is done until [`Keeper::recover`] has succeeded.
    pub(super) failure: Option<(io::ErrorKind, String)>,
    pub(super) checkpointed_at: Duration,
    pub(super) has_checkpointed: bool,
}

impl Keeper {
    pub fn new(volume: Volume, limits: Limits) -> Keeper {
        Keeper {
            published: Arc::new(Published::new(volume, Memory::new(limits.memory_bytes))),
            budget: Arc::new(Budget::new(limits)),
            failure: Some((io::ErrorKind::Other, closed().to_string())),
            checkpointed_at: Duration::ZERO,
            has_checkpointed: false,
        }
    }

    pub(super) fn shared(&self) -> (Arc<Published>, Arc<Budget>) {
        (self.published.clone(), self.budget.clone())
    }

    pub(super) fn check(&self) -> io::Result<()> {
        match &self.failure {
            Some((kind, message)) => Err(io::Error::new(*kind, message.clone())),
            None if self.published.tables_damaged().load(Relaxed) => Err(io::Error::other("the table file is damaged")),
            None => Ok(()),
        }
    }

    pub(super) fn attempt(&mut self, work: impl FnOnce(&mut Keeper) -> io::Result<()>) -> io::Result<()> {
        self.check()?;
        work(self).inspect_err(|error| self.failure = Some((error.kind(), error.to_string())))
    }

    /// Does whatever is due, and leaves room for `need`.
    pub(super) fn work(&mut self, now: Moment, need: Need) -> io::Result<()> {
        self.attempt(|keeper| {
            keeper.budget.watch_free_space(&keeper.published.volume)?;
            let sealed = keeper.seal()?;
            if sealed || keeper.checkpoint_is_due(now) {
                keeper.checkpoint()?;
                keeper.checkpointed_at = now.uptime;
            }
            keeper.evict(now, need)
        })
    }

    /// Seals the log that the writer has left, if there is one.
    fn seal(&mut self) -> io::Result<bool> {
        let frozen = self.published.read().and_then(|state| state.parts.heads.split_last()?.1.first().cloned());
        let Some(head) = frozen else { return Ok(false) };
        let segment = Segment::seal(&self.published.volume, &head.read())?;
        let log = Name::Log(segment.outline.after).to_string();
        let mut state = self.published.write().ok_or_else(closed)?;
        state.parts.seal_oldest(segment);
        state.frozen_log_bytes = 0;
        drop(state);
        self.published.volume.remove(&log)?;
        Ok(true)
    }

    /// Ends the store's use. The writer has rotated, so all that is left on disk is sealed and checkpointed.
    pub(super) fn close(&mut self, now: Moment) -> io::Result<()> {
        let finished = self.work(now, Need::default());
        self.failure = Some((io::ErrorKind::Other, closed().to_string()));
        let Some(state) = self.published.replace(None) else { return finished };
        let small = self.published.volume.allocated_bytes(TableFile::NAME) <= COMPACTED_BYTES_MAX;
        match Arc::try_unwrap(state.file) {
            Ok(mut file) if finished.is_ok() && self.has_checkpointed && small => {
                file.compact().unwrap_or_else(|error| tracing::debug!(%error, "the table file is not compacted"));
            }
            Ok(_) => {}
            Err(shared) => shared.revoke(),
        }
        finished
    }
}
