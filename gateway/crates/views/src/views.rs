//! The handle that statements run through. It owns the views' thread; each kind of statement adds its own methods.

use std::sync::Arc;
use std::thread::JoinHandle;

use millrace_sql::{Row, Type};
use millrace_status::Status;
use millrace_store::engine::{Engine, StoreSettings};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::catalog::{DefinitionCache, Definitions};
use crate::error::SqlResult;
use crate::limits::PUSH_QUERIES_MAX;
use crate::shared::Shared;
use crate::table::{Losses, Table};
use crate::worker;

/// Clones share the views.
#[derive(Clone)]
pub struct Views {
    pub(super) shared: Arc<Shared>,
    /// Held from checking a CREATE or DROP until its event is stored.
    pub(super) defining: Arc<tokio::sync::Mutex<()>>,
    pub(super) push_slots: Arc<Semaphore>,
    definitions: Arc<DefinitionCache>,
    worker: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Views {
    /// Starts the thread that maintains the views. Call it within the runtime.
    pub fn start(engine: &Engine, store: &StoreSettings, status: Status) -> std::io::Result<Views> {
        let views = Views {
            shared: Arc::new(Shared::new(engine, store, status)),
            defining: Arc::default(),
            push_slots: Arc::new(Semaphore::new(PUSH_QUERIES_MAX)),
            definitions: Arc::default(),
            worker: Arc::default(),
        };
        let shared = views.shared.clone();
        let definitions = views.definitions.clone();
        let thread = std::thread::Builder::new().name("views".to_owned());
        *views.worker.lock() = Some(thread.spawn(move || worker::run(&shared, &definitions))?);
        Ok(views)
    }

    /// Ends the queries and stores the views. It blocks, and must come before the engine stops.
    pub fn stop(&self) {
        self.shared.stop.cancel();
        self.shared.wake_worker();
        // Held while joining, so that a second caller also returns only once the views are stored.
        let mut worker = self.worker.lock();
        if let Some(Err(_)) = worker.take().map(JoinHandle::join) {
            tracing::error!("the views' thread had panicked");
        }
    }

    /// Cancelling it ends the query that it is given to. So does stopping.
    pub fn cancellation(&self) -> CancellationToken {
        self.shared.stop.child_token()
    }

    pub(super) fn definitions(&self) -> SqlResult<Arc<Definitions>> {
        self.definitions.current(&self.shared)
    }

    /// An answer that comes of no query, at the present offset.
    pub(super) fn table(&self, columns: &[(&str, Type)], rows: Vec<Row>) -> SqlResult<Table> {
        let reader = &self.shared.reader;
        let columns = columns.iter().map(|(name, kind)| (name.to_string(), *kind)).collect();
        Ok(Losses::default().answer(reader.stream_id()?, reader.offset()?, columns, rows))
    }
}
