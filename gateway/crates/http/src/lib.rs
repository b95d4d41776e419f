//! The HTTP edge: the API, its live feeds and the dashboard, on axum.
//!
//! Handlers read parameters and shape answers. What an answer means is worked out by the store and the views.
//! A request passes these modules in turn:
//!
//! | Module | What it does |
//! |---|---|
//! | `server`, `socket` | Accept the connection, and hold it to its deadlines |
//! | `routes` | Finds the handler, and refuses unknown parameters. It says how to add a route |
//! | `auth` | Checks the token against the route's role |
//! | `params`, `body` | Read the query and the body |
//! | `workers`, `budget` | Give the handler's work a thread and its part of the memory budget |
//! | `answer`, `encoder`, `sse` | Send rows as JSON, as CSV or as a live feed |

mod admin;
mod alerting;
mod answer;
mod auth;
mod boards;
mod body;
mod budget;
mod catalog;
mod changes;
mod commissioning;
mod config;
mod corrections;
mod csv;
mod dashboard;
mod decoding;
mod encoder;
mod error;
mod influx;
mod live;
mod machines;
mod metrics;
mod monitor;
mod notifiers;
mod openapi;
mod overview;
mod params;
mod people;
mod probes;
mod read;
mod resample;
mod routes;
mod schemas;
mod server;
mod settings;
mod socket;
mod sql;
mod sse;
mod topics;
mod workers;
mod write;

use std::sync::Arc;
use std::time::Duration;

use auth::Caller;
use body::{JsonBody, Payload};
use budget::RequestBudget;
pub use commissioning::{
    Commissioning, ConfigInForce, ConfigPart, FragmentChange, FragmentChanged, FragmentRow, MapPreview, MapTrial,
    ModbusProbe, OpcuaProbe, PartOrigin, PreviewedReading,
};
pub use csv::guard as guard_cell;
pub use error::ApiError;
use millrace_decode::Decoder;
use millrace_net::access::Access;
use millrace_status::{Source, SourceKind, Status};
use millrace_store::engine::{Engine, StoreSettings};
use millrace_store::query::Reader;
use millrace_views::Views;
pub use notifiers::TestableNotifier;
use params::{KindFilter, Params, SensorFilter, TimeRange};
use parking_lot::RwLock;
pub use server::serve;
pub use settings::HttpSettings;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use workers::Workers;

/// What a reload replaces. A connection keeps the certificate and the timeouts that it started with.
pub struct Setup {
    settings: HttpSettings,
    tls: Option<TlsAcceptor>,
    /// The maps, for a request that names a topic.
    decoder: Decoder,
}

impl Setup {
    /// Reads the certificate files.
    pub fn new(settings: &HttpSettings, decoder: Decoder) -> Result<Setup, String> {
        let tls = settings.tls.as_ref().map(|tls| tls.config().map(TlsAcceptor::from)).transpose()?;
        Ok(Setup { settings: settings.clone(), tls, decoder })
    }
}

/// What every handler can reach.
pub struct Api {
    engine: Engine,
    reader: Reader,
    views: Views,
    status: Status,
    access: Access,
    commissioning: Arc<dyn Commissioning>,
    max_future: Duration,
    setup: RwLock<Arc<Setup>>,
    /// The listener's row in `/sources`.
    listener: Arc<Source>,
    budget: RequestBudget,
    /// Live bodies, imports, questions to memory and questions to the disk wait in separate lines.
    decoders: Workers,
    importers: Workers,
    lookups: Workers,
    scans: Workers,
    backtests: Workers,
    queries: Workers,
    backups: Arc<Semaphore>,
    probes: Semaphore,
    notifiers: notifiers::Notifiers,
    /// Feeds that are reading many events. Each may decode a stretch of several MiB.
    replays: Semaphore,
    /// Cancelled when the gateway stops.
    stop: CancellationToken,
}

impl Api {
    pub fn new(
        setup: Setup,
        engine: &Engine,
        views: Views,
        store: &StoreSettings,
        status: Status,
        access: Access,
        commissioning: Arc<dyn Commissioning>,
    ) -> Api {
        Api {
            engine: engine.clone(),
            reader: Reader::new(engine.shared_state()),
            listener: status.source(SourceKind::HttpListener, "http"),
            views,
            status,
            access,
            commissioning,
            max_future: store.max_future.0,
            setup: RwLock::new(Arc::new(setup)),
            budget: RequestBudget::new(engine.ingest().memory()),
            decoders: Workers::new(2),
            importers: Workers::new(1),
            lookups: Workers::new(2),
            scans: Workers::new(4),
            queries: Workers::new(4),
            backtests: Workers::new(2),
            backups: Arc::new(Semaphore::new(1)),
            probes: Semaphore::new(2),
            notifiers: notifiers::Notifiers::default(),
            replays: Semaphore::new(3),
            stop: CancellationToken::new(),
        }
    }

    pub fn reconfigure(&self, setup: Setup) {
        *self.setup.write() = Arc::new(setup);
    }

    fn setup(&self) -> Arc<Setup> {
        self.setup.read().clone()
    }
}
