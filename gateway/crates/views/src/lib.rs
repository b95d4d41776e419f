//! Runs SQL against the store: pull queries, push queries, and the views that are kept up to date.
//!
//! What a statement means is worked out in `sql`. This module feeds its flows and takes what comes out. All of it
//! follows the stream as any reader does, so no query can hold up the writer.
//!
//! Only a table made from a stream, and a published stream, need keeping. Other views are written out in the query
//! that reads them.

mod catalog;
mod define;
mod error;
#[cfg(test)]
mod faults;
mod file;
mod follower;
mod keeper;
mod kept;
mod publish;
mod pull;
mod push;
mod retention;
mod running;
mod sources;
mod stride;
mod table;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use catalog::Definitions;
pub use error::SqlError;
use file::ViewFile;
pub use file::verify;
use millrace_memory::Purpose;
use millrace_sql::{Allowance, Halt};
use millrace_status::Status;
use millrace_store::engine::{Engine, Limits, StoreSettings};
use millrace_store::query::Reader;
use parking_lot::{Condvar, Mutex};
pub use pull::Paging;
pub use push::{Push, Update};
pub use table::{Key, Named, Table};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// For a pull query, a push query's snapshot, and any one step of a push query or a view.
const RUNNING_TIME_MAX: Duration = Duration::from_secs(60);
const QUERY_STATE_BYTES_MAX: usize = 64 << 20;
const VIEW_STATE_BYTES_MAX: usize = 16 << 20;
const PUSH_QUERIES_MAX: usize = 32;
const VIEWS_MAX: usize = 256;
const KEPT_VIEWS_MAX: usize = 32;

struct Shared {
    engine: Engine,
    reader: Reader,
    status: Status,
    runtime: Handle,
    file: ViewFile,
    definitions: Mutex<Arc<Definitions>>,
    /// Held from checking a CREATE or DROP until its event is stored.
    defining: tokio::sync::Mutex<()>,
    push_slots: Arc<Semaphore>,
    /// Set when somebody waits for the keeper.
    wanted: (Mutex<bool>, Condvar),
    stop: CancellationToken,
}

impl Shared {
    fn allowance(&self, purpose: Purpose) -> Allowance {
        Allowance::new(self.reader.memory(), purpose)
    }

    fn wake_keeper(&self) {
        *self.wanted.0.lock() = true;
        self.wanted.1.notify_one();
    }
}

/// Clones share the views.
#[derive(Clone)]
pub struct Views {
    shared: Arc<Shared>,
    keeper: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Views {
    /// Starts the thread that keeps the views. Call it within the runtime.
    pub fn start(engine: &Engine, store: &StoreSettings, status: Status) -> std::io::Result<Views> {
        let published = engine.shared_state();
        let shared = Arc::new(Shared {
            engine: engine.clone(),
            status,
            runtime: Handle::current(),
            file: ViewFile::new(published.volume.clone(), Limits::new(store).views_bytes),
            reader: Reader::new(published),
            definitions: Mutex::default(),
            defining: Default::default(),
            push_slots: Arc::new(Semaphore::new(PUSH_QUERIES_MAX)),
            wanted: Default::default(),
            stop: CancellationToken::new(),
        });
        let for_keeper = shared.clone();
        let keeper = std::thread::Builder::new().name("views".to_owned()).spawn(move || keeper::run(&for_keeper))?;
        Ok(Views { shared, keeper: Arc::new(Mutex::new(Some(keeper))) })
    }

    /// Ends the queries and stores the views. It blocks, and must come before the engine stops.
    pub fn stop(&self) {
        self.shared.stop.cancel();
        self.shared.wake_keeper();
        if self.keeper.lock().take().is_some_and(|keeper| keeper.join().is_err()) {
            tracing::error!("the thread that keeps the views had panicked");
        }
    }

    /// Cancelling it ends the query that it is given to. So does stopping.
    pub fn cancellation(&self) -> CancellationToken {
        self.shared.stop.child_token()
    }
}

/// What a flow asks whether to go on. The time limit starts now.
fn watchdog(cancel: &CancellationToken) -> impl Fn() -> Result<(), Halt> + Send + 'static {
    let (cancel, started) = (cancel.clone(), Instant::now());
    move || {
        if cancel.is_cancelled() {
            Err(Halt::Cancelled)
        } else if started.elapsed() > RUNNING_TIME_MAX {
            let seconds = RUNNING_TIME_MAX.as_secs();
            Err(Halt::Limit(format!("the query ran for more than {seconds} s: narrow it by sensor or time")))
        } else {
            Ok(())
        }
    }
}
