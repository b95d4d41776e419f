//! Maintenance: the work behind the writer that keeps the store within its budgets, and opens it after a failure.
//!
//! A round seals the log that the writer has left, checkpoints the tables if that is due, and evicts. It runs on a thread
//! of its own. A writer that needs room, or gets too far ahead, takes the lock and does the same work. Maintenance never
//! adds an event, and after any error it does nothing until a recovery has succeeded.
//!
//! | Module | Job |
//! |---|---|
//! | `budget` | How much must go to make room |
//! | `ages` | What `max_age` has expired |
//! | `checkpoint` | Storing the tables, and cutting rollups to their share |
//! | `eviction`, `archives` | Removing the oldest segments and waveform files |
//! | `merging` | Joining small segments |
//! | `resize` | Following a budget or a clock that has changed |
//! | `recovery` | Opening the store from its files |

mod ages;
mod archives;
mod budget;
mod checkpoint;
mod eviction;
mod merging;
mod recovery;
mod resize;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use millrace_derive::Moment;
use millrace_memory::Memory;

use self::ages::Ages;
pub use self::budget::{Budget, SpaceNeeded};
pub use self::recovery::{FolderContents, OpenError, Progress};
use crate::disk::{READ_PATIENCE, Unreadable, Volume};
use crate::engine::settings::Limits;
use crate::stream::files::Name;
use crate::stream::{Log, Segment};
use crate::tables::{SharedState, TableFile};

/// Compacting rewrites the file, which a stop has time for only if it is small.
const COMPACTED_BYTES_MAX: u64 = 32 << 20;

/// Logs are recycled if `readings_size` holds at least this many.
const SPARE_LOG_SHARE: u64 = 64;
/// How often the places that could not be read are tried again.
const REREAD_INTERVAL: Duration = Duration::from_secs(10);
/// While an unreadable file keeps the store from storing, waiting loses data too. It is given up at this many failures,
/// which take about two minutes.
const BLOCKED_TRIES_MAX: u32 = 30;
/// The table file can be rebuilt, so it is not worth so long a wait.
const TABLE_FILE_TRIES_MAX: u32 = 6;

pub fn closed() -> io::Error {
    io::Error::other("the store is not open")
}

pub struct Maintenance {
    pub shared_state: Arc<SharedState>,
    budget: Arc<Budget>,
    /// Set by any error. Nothing more is done until [`Maintenance::recover`] has succeeded.
    failure: Option<(io::ErrorKind, String)>,
    checkpointed_at: Duration,
    has_checkpointed: bool,
    /// `None` until the store has been opened.
    ages: Option<Ages>,
    /// The store was found over its budget, as after `readings_size` has been lowered, and has not yet evicted.
    is_shrinking: bool,
    reread_at: Duration,
    /// Eviction or a merge has met a read error. Both wait for the next rereading, unless the writer needs the room.
    awaits_rereading: bool,
    /// Segments that have been merged, and whose files a reader may still need.
    retired: Vec<Arc<Segment>>,
}

impl Maintenance {
    pub fn new(volume: Volume, limits: Limits) -> Maintenance {
        Maintenance {
            shared_state: Arc::new(SharedState::new(volume, Memory::new(limits.memory_bytes))),
            budget: Arc::new(Budget::new(limits)),
            failure: Some((io::ErrorKind::Other, closed().to_string())),
            checkpointed_at: Duration::ZERO,
            has_checkpointed: false,
            ages: None,
            is_shrinking: false,
            reread_at: Duration::ZERO,
            awaits_rereading: false,
            retired: Vec::new(),
        }
    }

    pub fn shared(&self) -> (Arc<SharedState>, Arc<Budget>) {
        (self.shared_state.clone(), self.budget.clone())
    }

    /// Whether the store is open and sound.
    pub fn check(&self) -> io::Result<()> {
        match &self.failure {
            Some((kind, message)) => Err(io::Error::new(*kind, message.clone())),
            None if self.shared_state.tables_damaged().load(Relaxed) => {
                Err(io::Error::other("the table file is damaged"))
            }
            None if !self.tables_are_usable() => Err(self.table_failure()),
            None => Ok(()),
        }
    }

    fn tables_are_usable(&self) -> bool {
        self.shared_state.read().is_some_and(|state| state.file.is_usable())
    }

    fn table_failure(&self) -> io::Error {
        let cause = self.shared_state.volume.read_error(TableFile::NAME);
        cause.unwrap_or_else(|| io::Error::other("the table file has failed, and is opened again"))
    }

    /// Runs `work` unless the store has failed. An error from it fails the store.
    pub fn attempt(&mut self, work: impl FnOnce(&mut Maintenance) -> io::Result<()>) -> io::Result<()> {
        self.check()?;
        let outcome = work(self);
        // Attempts nest, and a failure counts once.
        if let Err(error) = &outcome
            && self.failure.is_none()
        {
            self.failure = Some((error.kind(), error.to_string()));
            self.count_if_unreadable(error);
        }
        outcome
    }

    /// Counts an error that has stopped the store against the file that could not be read, if that is its cause.
    fn count_if_unreadable(&self, error: &io::Error) {
        if let Some(unreadable) = Unreadable::of(error) {
            self.count_blocked_by(&unreadable.file);
        }
    }

    /// Brings a file that keeps the store from storing one step nearer to being given up.
    fn count_blocked_by(&self, file: &str) {
        let tries_max = if file == TableFile::NAME { TABLE_FILE_TRIES_MAX } else { BLOCKED_TRIES_MAX };
        let wait = READ_PATIENCE / tries_max;
        self.shared_state.volume.retry_unreadable(|name| if name == file { wait } else { Duration::ZERO });
    }

    /// Does whatever is due, and leaves room for `need`.
    pub fn work(&mut self, now: Moment, need: SpaceNeeded) -> io::Result<()> {
        self.attempt(|maintenance| {
            maintenance.budget.watch_free_space(&maintenance.shared_state.volume)?;
            maintenance.reread(now);
            let sealed = maintenance.seal()?;
            if sealed || maintenance.checkpoint_is_due(now) {
                maintenance.checkpoint()?;
                maintenance.checkpointed_at = now.uptime;
            }
            maintenance.evict_if_readable(now, need)
        })
    }

    fn reread(&mut self, now: Moment) {
        if now.uptime >= self.reread_at + REREAD_INTERVAL {
            self.reread_at = now.uptime;
            self.awaits_rereading = false;
            self.shared_state.volume.retry_unreadable(|_| REREAD_INTERVAL);
        }
    }

    /// Eviction works ahead of need, so a file that it cannot read stops the store only once a commit has no room.
    fn evict_if_readable(&mut self, now: Moment, need: SpaceNeeded) -> io::Result<()> {
        let is_needed = need.frame_bytes > 0 || need.sample_bytes > 0;
        if self.awaits_rereading && !is_needed {
            return Ok(());
        }
        let Err(error) = self.evict(now, need) else { return Ok(()) };
        if is_needed || self.is_amid_checkpoint() || Unreadable::of(&error).is_none() {
            return Err(error);
        }
        tracing::warn!("eviction waits: {error}");
        self.awaits_rereading = true;
        Ok(())
    }

    /// Seals the log that the writer has left, if there is one.
    fn seal(&mut self) -> io::Result<bool> {
        let frozen = self.shared_state.read().and_then(|state| match &state.parts.heads[..] {
            // The last head is the writer's.
            [oldest, _, ..] => Some(oldest.clone()),
            _ => None,
        });
        let Some(head) = frozen else { return Ok(false) };

        let segment = Segment::seal(&self.shared_state.volume, &head.read())?;
        let after = segment.outline.after;
        let mut state = self.shared_state.write().ok_or_else(closed)?;
        state.parts.seal_oldest(segment);
        state.frozen_log_bytes = 0;
        drop(state);

        // The segment is durable, so the log has served its purpose.
        if self.has_room_for_spare_log() {
            Log::recycle(&self.shared_state.volume, after)?;
        } else {
            self.shared_state.volume.remove(&Name::Log(after).to_string())?;
        }
        Ok(true)
    }

    /// Recycled logs hold the room of two full ones at all times, which a small store needs for readings.
    fn has_room_for_spare_log(&self) -> bool {
        let limits = &self.budget.limits;
        limits.readings_bytes >= SPARE_LOG_SHARE * limits.log_bytes_max && !self.budget.disk_is_nearly_full()
    }

    /// Ends the store's use. The writer has rotated, so all that is left on disk is sealed and checkpointed.
    pub fn close(&mut self, now: Moment) -> io::Result<()> {
        let retired = std::mem::take(&mut self.retired);
        let finished = self
            .work(now, SpaceNeeded::default())
            .and_then(|()| self.remove_segments(&retired))
            .and_then(|()| Log::remove_spare(&self.shared_state.volume));
        self.failure = Some((io::ErrorKind::Other, closed().to_string()));
        let Some(state) = self.shared_state.replace(None) else { return finished };
        let small = self.shared_state.volume.allocated_bytes(TableFile::NAME) <= COMPACTED_BYTES_MAX;
        match Arc::try_unwrap(state.file) {
            Ok(mut file) if finished.is_ok() && self.has_checkpointed && small => {
                file.compact().unwrap_or_else(|error| tracing::debug!(%error, "the table file is not compacted"));
            }
            Ok(_) => {}
            // A reader still holds the file, and must not use it once the folder is unlocked.
            Err(shared) => shared.revoke(),
        }
        finished
    }
}
