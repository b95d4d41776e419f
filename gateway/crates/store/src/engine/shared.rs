//! What the engine's threads and its handle have in common, and the jobs that they hand to the writer.
//!
//! [`Shared`] outlasts every failure and recovery. What readers see is not here, but in [`SharedState`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use millrace_derive::{Feature, Moment, Settings};
use millrace_model::{Batch, catch_panic};
use millrace_status::Status;
use parking_lot::Mutex;

use super::admission::Admission;
use super::failpoints::{self, Failpoint};
use super::inlet::{StoreError, Submission};
use super::maintenance::SpaceNeeded;
use super::maintenance::{Budget, Maintenance};
use super::settings::Limits;
use super::signal::Prepared;
use super::time_source::TimeSource;
use super::writer::Committed;
use crate::query::Reader;
use crate::tables::SharedState;

/// Answers a call, once its commit has ended.
pub(super) type Reply = Box<dyn FnOnce(Result<Committed, StoreError>) + Send>;
/// Work for the writer's thread. Without an admission the store has failed, and the caller is told so.
pub(super) type Call = Box<dyn FnOnce(Option<&mut Admission>) -> Reply + Send>;

/// Works out the settings from what the store holds.
pub(super) type FirstSettings = Box<dyn FnOnce(&Reader) -> Arc<Settings> + Send>;

#[expect(clippy::large_enum_variant, reason = "nearly every job is a batch, and a box would cost each an allocation")]
pub(super) enum Job {
    /// With what the signal stage made of its waveforms, if it has any.
    Batch(Submission, Option<Prepared>),
    /// Of windows that silence has ended, or that have waited for their speed.
    Features {
        features: Vec<Feature>,
        generation: u64,
        ended: Moment,
    },
    Call {
        call: Call,
        asked: Moment,
        /// Whether it has a commit of its own.
        is_alone: bool,
    },
    Stop,
}

pub(super) struct Shared {
    pub shared_state: Arc<SharedState>,
    pub budget: Arc<Budget>,
    pub maintenance: Arc<Mutex<Maintenance>>,
    pub limits: Limits,
    pub settings: Arc<Mutex<Arc<Settings>>>,
    /// It is called when the store can first be read.
    pub first_settings: Mutex<Option<FirstSettings>>,
    /// Why nothing can be stored at present.
    pub failure: Mutex<Option<StoreError>>,
    /// Rises at each failure and each recovery. Work prepared in an earlier one may rest on blocks that were lost.
    pub generation: AtomicU64,
    /// Rises at each turn of the writer's loop, for the watchdog.
    pub heartbeat: AtomicU64,
    pub commits: AtomicU64,
    /// Bugs that cost one message or call, and that the store outlived.
    pub panics: AtomicU64,
    pub clocks: Arc<dyn TimeSource>,
    /// The sources that the rules watch, once the edges have started.
    pub status: OnceLock<Status>,
}

impl Shared {
    pub fn now(&self) -> Moment {
        self.clocks.now()
    }

    /// For a writer that is about to start.
    pub fn settings_after_recovery(&self) -> Arc<Settings> {
        let first_settings = self.first_settings.lock().take();
        if let Some(work_out) = first_settings {
            let settings = work_out(&Reader::new(self.shared_state.clone()));
            *self.settings.lock() = settings;
        }
        self.settings.lock().clone()
    }

    /// When a batch reached the edge.
    pub fn arrival(&self, batch: &Batch) -> Moment {
        batch.received.map_or_else(|| self.now(), |instant| self.clocks.moment_of(instant))
    }

    pub fn health(&self) -> Result<(), StoreError> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub fn count_panic(&self) {
        self.panics.fetch_add(1, SeqCst);
    }

    /// One round of the maintenance thread. Maintenance remembers an error, and the writer's thread acts on it.
    pub fn maintain(&self) -> std::io::Result<()> {
        self.maintenance.lock().attempt(|maintenance| {
            catch_panic(|| {
                failpoints::hit(Failpoint::Maintenance, || "");
                maintenance.work(self.now(), SpaceNeeded::default())
            })?
        })
    }

    /// Follows a round. It takes the lock anew, so that a writer who needs room does not wait for both.
    pub fn merge(&self) -> std::io::Result<()> {
        self.maintenance.lock().attempt(|maintenance| catch_panic(|| maintenance.merge())?)
    }
}
