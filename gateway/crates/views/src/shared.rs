//! What queries and the views' thread share: the store, the views' file, and the means to wake that thread.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use millrace_memory::Purpose;
use millrace_sql::Allowance;
use millrace_status::Status;
use millrace_store::engine::{Engine, Limits, StoreSettings};
use millrace_store::query::Reader;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::file::ViewFile;

pub(super) struct Shared {
    pub engine: Engine,
    pub reader: Reader,
    pub status: Status,
    pub runtime: Handle,
    pub file: ViewFile,
    /// A backup waits for the views to be stored at this offset or later.
    pub checkpoint_wanted_at: AtomicU64,
    pub stop: CancellationToken,
    /// Set when somebody waits for the worker. It stays set, so a call during the worker's turn is not lost.
    is_worker_wanted: Mutex<bool>,
    worker_wanted: Condvar,
}

impl Shared {
    /// Call it within the runtime.
    pub fn new(engine: &Engine, store: &StoreSettings, status: Status) -> Shared {
        let state = engine.shared_state();
        Shared {
            engine: engine.clone(),
            status,
            runtime: Handle::current(),
            file: ViewFile::new(state.volume.clone(), Limits::new(store).views_bytes),
            reader: Reader::new(state),
            checkpoint_wanted_at: 0.into(),
            stop: CancellationToken::new(),
            is_worker_wanted: Mutex::new(false),
            worker_wanted: Condvar::new(),
        }
    }

    pub fn allowance(&self, purpose: Purpose) -> Allowance {
        Allowance::new(self.reader.memory(), purpose)
    }

    pub fn wake_worker(&self) {
        *self.is_worker_wanted.lock() = true;
        self.worker_wanted.notify_one();
    }

    /// The worker's rest between two turns, which [`Shared::wake_worker`] cuts short.
    pub fn rest(&self, longest: Duration) {
        let mut is_wanted = self.is_worker_wanted.lock();
        if !*is_wanted && !longest.is_zero() {
            self.worker_wanted.wait_for(&mut is_wanted, longest);
        }
        *is_wanted = false;
    }
}
