//! What the writer shows to readers: the stream and its fold, at one durable offset, behind one lock.
//!
//! The writer changes it only after a commit is on disk, so a reader never sees what a power cut could take back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use millrace_derive::Settings;
use millrace_memory::Memory;
use millrace_model::{Gap, Offset, StreamId};
use parking_lot::{MappedRwLockReadGuard, MappedRwLockWriteGuard, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::sync::watch;

use super::arrivals::RecentArrivals;
use super::base::Retention;
use super::error::TableError;
use super::file::TableFile;
use super::fold::{Checkpoint, Tables};
use super::matches::MatchCache;
use crate::disk::Volume;
use crate::stream::{Cursors, Parts, PinnedFile, Ring};

#[derive(Debug, Default)]
pub struct WaveFiles {
    /// Each file's number, and an offset beyond which no event points into it.
    pub files: BTreeMap<Offset, Offset>,
    /// The file that the writer is filling, and how much of it is committed.
    pub active: Option<(Offset, u64)>,
    /// Oldest first.
    pub pinned: Vec<Arc<PinnedFile>>,
}

#[derive(Debug)]
pub struct State {
    pub stream_id: StreamId,
    pub parts: Parts,
    /// What the active log holds, and the logs that wait to be sealed.
    pub log_bytes: u64,
    pub frozen_log_bytes: u64,
    pub ring: Ring,
    pub arrivals: RecentArrivals,
    pub waves: WaveFiles,
    pub retention: Arc<Retention>,
    pub tables: Tables,
    /// The checkpoint on its way into `file`. Its rollups are in `tables` no longer, and may not be in `file` yet.
    pub flushing: Option<Arc<Checkpoint>>,
    pub file: Arc<TableFile>,
    pub cursors: Cursors,
}

impl State {
    /// The damage that may have kept something out of the tables.
    pub fn gaps(&self) -> Vec<Gap> {
        let mut gaps = self.retention.gaps.clone();
        // The base knows the same gaps with a bound on their times.
        let in_base = |gap: &Gap| self.retention.gaps.iter().any(|kept| kept.last_offset == gap.last_offset);
        let retained = self.tables.gaps.iter().copied().filter(|gap| !in_base(gap));
        for gap in retained.chain(self.parts.gaps()) {
            gap.add_to(&mut gaps);
        }
        gaps
    }
}

/// Take this lock before a head's, and hold it only for work in memory.
#[derive(Debug)]
pub struct SharedState {
    pub volume: Volume,
    pub memory: Memory,
    /// The rules and sensor settings in force.
    pub settings: Arc<Mutex<Arc<Settings>>>,
    /// `None` until the store has been read, and after it is closed.
    state: RwLock<Option<State>>,
    offset: watch::Sender<Offset>,
    tables_damaged: AtomicBool,
    pub(super) match_cache: MatchCache,
}

impl SharedState {
    pub fn new(volume: Volume, memory: Memory) -> SharedState {
        SharedState {
            volume,
            memory,
            settings: Arc::default(),
            state: RwLock::new(None),
            offset: watch::Sender::new(0),
            match_cache: MatchCache::default(),
            tables_damaged: false.into(),
        }
    }

    pub fn read(&self) -> Option<MappedRwLockReadGuard<'_, State>> {
        RwLockReadGuard::try_map(self.state.read(), Option::as_ref).ok()
    }

    pub fn write(&self) -> Option<MappedRwLockWriteGuard<'_, State>> {
        RwLockWriteGuard::try_map(self.state.write(), Option::as_mut).ok()
    }

    pub fn replace(&self, state: Option<State>) -> Option<State> {
        let offset = state.as_ref().map(|state| state.tables.offset);
        let earlier = std::mem::replace(&mut *self.state.write(), state);
        // Damage, or its repair, may have changed which name a number has.
        self.match_cache.clear();
        if let Some(offset) = offset {
            self.announce(offset);
        }
        earlier
    }

    /// Wakes the readers that wait for the stream to move.
    pub fn announce(&self, offset: Offset) {
        self.offset.send_replace(offset);
    }

    pub fn watch(&self) -> watch::Receiver<Offset> {
        self.offset.subscribe()
    }

    /// Passes on an error of the table file, asking for a rebuild if it is damage.
    pub fn report(&self, error: TableError) -> std::io::Error {
        match error {
            TableError::Io(error) => error,
            damaged => {
                self.tables_damaged.store(true, Relaxed);
                std::io::Error::other(damaged)
            }
        }
    }

    pub fn tables_damaged(&self) -> &AtomicBool {
        &self.tables_damaged
    }
}
