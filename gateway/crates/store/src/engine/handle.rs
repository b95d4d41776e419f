//! The running engine: starts its threads, routes work to them, and stops them.
//!
//! An [`Engine`] holds only the queue of jobs and what the threads share. Whatever changes the stream is a job for the
//! writer, and is answered once it is durable. An edge takes an [`Ingest`] or an [`Outlet`] instead.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use millrace_derive::{Deriver, Moment, Settings};
use millrace_memory::MemoryUse;
use millrace_model::settings::Size;
use millrace_model::{Changelog, Definition, Gap, Meta, Note, Offset, Selector, Span, Time};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;
use utoipa::ToSchema;

use super::admission::{Admission, AdmissionError};
use super::forecast::Forecast;
use super::inlet::{Ingest, StoreError};
use super::maintenance::Maintenance;
use super::maintenance::OpenError;
use super::outlet::Outlet;
use super::settings::{Limits, StoreSettings};
use super::shared::{Call, Job, Shared};
use super::signal::{Router, SignalWorker};
use super::time_source::{SystemClocks, TimeSource};
use super::writer::{Jobs, Runner};
use crate::disk::{Disk, Folder, Volume};
use crate::query::Reader;
use crate::tables::{Matches, SharedState};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Stats {
    #[schema(value_type = u64)]
    pub offset: Offset,
    /// Events up to here have been evicted.
    #[schema(value_type = u64)]
    pub evicted_up_to: Offset,
    pub sensors: usize,
    pub open_alerts: usize,
    pub segments: usize,
    pub readings_retained: u64,
    /// The first and last arrival among the events retained.
    pub retained_from: Option<Time>,
    pub retained_to: Option<Time>,
    /// The earliest and latest event time among them.
    pub times_from: Option<Time>,
    pub times_to: Option<Time>,
    pub readings_bytes: u64,
    pub readings_size: u64,
    pub waveforms_bytes: u64,
    pub waveforms_size: u64,
    /// How long each budget lasts. Null until data of its kind has been arriving for ten minutes.
    pub readings_forecast: Option<Forecast>,
    pub waveforms_forecast: Option<Forecast>,
    /// The store has stopped growing, short of its budgets.
    pub disk_nearly_full: bool,
    pub damaged_bytes: u64,
    pub gaps: Vec<Gap>,
    /// The error of each file whose reads are failing.
    pub unreadable: Vec<String>,
    pub memory_size: u64,
    /// What holds how much of `memory_size`, and how often it had to wait or was refused.
    pub memory: Vec<MemoryUse>,
    /// These four count from the start, `uptime_seconds` ago.
    pub bytes_written: u64,
    pub syncs: u64,
    pub commits: u64,
    /// Bugs that cost one message or request, and that the store outlived.
    pub internal_errors: u64,
    pub uptime_seconds: f64,
}

/// The loops of an engine, before threads take them over.
pub(super) struct Workers {
    pub runner: Runner,
    pub signal: SignalWorker,
    pub maintenance_wakes: Receiver<()>,
}

struct Threads {
    signal: JoinHandle<()>,
    writer: JoinHandle<io::Result<()>>,
    maintenance: JoinHandle<()>,
}

/// Clones share one store. Call [`Engine::stop`] to seal it; without that, the next start recovers.
#[derive(Clone)]
pub struct Engine {
    pub(super) shared: Arc<Shared>,
    pub(super) jobs: Jobs,
    router: Router,
    ingest: Ingest,
    threads: Arc<Mutex<Option<Threads>>>,
    /// See `people`.
    pub(super) edits: Arc<tokio::sync::Mutex<()>>,
}

impl Engine {
    /// Locks the folder and recovers the store, which blocks. If only the disk is at fault, it opens unhealthy.
    ///
    /// Part of the config lies in the store. So `settings` is called once that can be read, and before any rule runs:
    /// a rule that was missing even for a moment would close its alerts.
    pub fn open(
        data_dir: &Path,
        store: &StoreSettings,
        settings: impl FnOnce(&Reader) -> Arc<Settings> + Send + 'static,
    ) -> Result<Engine, OpenError> {
        if store.require_mount {
            Folder::require_mount(data_dir)?;
        }
        let disk = Arc::new(Folder::create(data_dir)?);
        let clocks = Arc::new(SystemClocks::new());
        let (engine, workers) = Engine::assemble(disk, store, Limits::new(store), Arc::default(), clocks);
        *engine.shared.first_settings.lock() = Some(Box::new(settings));
        let engine = Engine::start(engine, workers)?;
        warn_if_disk_is_too_small(&engine.shared.shared_state.volume, store);
        Ok(engine)
    }

    /// As [`Engine::open`], on any disk and with given settings.
    pub fn on_disk(disk: Arc<dyn Disk>, store: &StoreSettings, settings: Arc<Settings>) -> Result<Engine, OpenError> {
        let clocks = Arc::new(SystemClocks::new());
        let (engine, workers) = Engine::assemble(disk, store, Limits::new(store), settings, clocks);
        Engine::start(engine, workers)
    }

    fn start(engine: Engine, workers: Workers) -> Result<Engine, OpenError> {
        let Workers { mut runner, signal, maintenance_wakes } = workers;
        runner.open(&mut |_, _| {})?;

        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let shared = engine.shared.clone();
        *engine.threads.lock() = Some(Threads {
            writer: engine.jobs.start(runner, named("writer"))?,
            signal: named("signal").spawn(move || signal.run())?,
            maintenance: named("maintenance").spawn(move || run_maintenance(&shared, &maintenance_wakes))?,
        });
        Ok(engine)
    }

    /// An engine that is not yet open, and the loops that do its work. Threads drive those, or the simulation does.
    pub(super) fn assemble(
        disk: Arc<dyn Disk>,
        store: &StoreSettings,
        limits: Limits,
        settings: Arc<Settings>,
        clocks: Arc<dyn TimeSource>,
    ) -> (Engine, Workers) {
        let maintenance = Maintenance::new(Volume::new(disk), limits.clone());
        *maintenance.shared_state.settings.lock() = settings;
        let shared = Arc::new(Shared {
            settings: maintenance.shared_state.settings.clone(),
            shared_state: maintenance.shared_state.clone(),
            budget: maintenance.shared().1,
            maintenance: Arc::new(Mutex::new(maintenance)),
            limits,
            first_settings: Mutex::new(None),
            failure: Mutex::new(None),
            generation: 0.into(),
            heartbeat: 0.into(),
            commits: 0.into(),
            panics: 0.into(),
            clocks,
            status: Default::default(),
        });
        let (jobs, job_queue) = Jobs::new();
        let (wake_maintenance, maintenance_wakes) = mpsc::sync_channel(1);
        let runner = Runner::new(shared.clone(), store, job_queue, wake_maintenance);
        let (signal, router) = SignalWorker::new(shared.clone(), jobs.clone());
        let for_ingest = router.clone();
        let ingest = Ingest::new(move |submission| for_ingest.route(submission));
        let ingest = ingest.within(shared.shared_state.memory.clone());

        let engine = Engine { shared, jobs, router, ingest, threads: Arc::default(), edits: Arc::default() };
        (engine, Workers { runner, signal, maintenance_wakes })
    }

    /// What an edge needs to open inlets.
    pub fn ingest(&self) -> Ingest {
        self.ingest.clone()
    }

    /// From here on, rules and gates know how these sources are.
    pub fn watch_sources(&self, status: millrace_status::Status) {
        self.shared.status.get_or_init(|| status);
    }

    /// What an edge needs to follow the stream.
    pub fn outlet(&self) -> Outlet {
        Outlet { shared: self.shared.clone() }
    }

    /// What `query::Reader::new` takes.
    pub fn shared_state(&self) -> Arc<SharedState> {
        self.shared.shared_state.clone()
    }

    pub(super) fn maintenance(&self) -> parking_lot::MutexGuard<'_, Maintenance> {
        self.shared.maintenance.lock()
    }

    /// Whether it is able to store.
    pub fn health(&self) -> Result<(), StoreError> {
        self.shared.health()
    }

    /// Rises several times a second unless the writer's thread is stuck, also while it waits for a full disk.
    pub fn heartbeat(&self) -> u64 {
        self.shared.heartbeat.load(SeqCst)
    }

    /// Runs `work` on the writer's thread, and answers once what it added is durable.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Admission) -> T + Send + 'static,
    ) -> Result<(T, Offset), StoreError> {
        self.run_call(false, work).await
    }

    /// As [`Engine::call`], in a commit of its own: the tables hold all that came before, and all after it see its events.
    pub(super) async fn call_alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Admission) -> T + Send + 'static,
    ) -> Result<(T, Offset), StoreError> {
        self.run_call(true, work).await
    }

    async fn run_call<T: Send + 'static>(
        &self,
        is_alone: bool,
        work: impl FnOnce(&mut Admission) -> T + Send + 'static,
    ) -> Result<(T, Offset), StoreError> {
        let (reply, answer) = oneshot::channel();
        let call: Call = Box::new(move |admission| {
            let result = admission.map(|admission| {
                let value = work(admission);
                (value, admission.pending.last)
            });
            Box::new(move |committed| {
                let outcome = committed.and(result.ok_or(StoreError::Stopped));
                // The caller may have stopped waiting.
                let _ = reply.send(outcome);
            })
        });
        self.jobs.send(Job::Call { call, asked: self.shared.now(), is_alone });

        answer.await.unwrap_or_else(|_| {
            // It was dropped unanswered: by a writer that has ended, or by a panic.
            self.health()?;
            Err(StoreError::Unavailable("an internal error; see the log".to_owned()))
        })
    }

    /// `work` gets the moment, the offset that its first event will have, and the list to put its events in.
    pub async fn with_deriver<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Deriver, Moment, Offset, &mut Vec<Changelog>) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        Ok(self.call(|admission| admission.derive(work)).await?.0)
    }

    /// `PUT`: how many sensors it applied to or why it was refused, and an offset that reflects it.
    pub async fn describe(
        &self,
        selector: Selector,
        meta: Meta,
        author: Note,
    ) -> Result<(Result<usize, AdmissionError>, Offset), StoreError> {
        let matches = self.matches(selector.clone()).await?;
        self.call(move |admission| {
            admission.change_catalog(&selector, &matches, author, |admission| {
                admission.describe_matching(&selector, &matches, meta)
            })
        })
        .await
    }

    /// `DELETE`: how many tombstones were written, and an offset that reflects them.
    pub async fn delete(&self, selector: Selector, author: Note) -> Result<(usize, Offset), StoreError> {
        let matches = self.matches(selector.clone()).await?;
        self.call(move |admission| {
            admission.change_catalog(&selector, &matches, author, |admission| admission.delete_matching(&matches))
        })
        .await
    }

    /// Matches a selector on another thread than the writer's.
    pub async fn matches(&self, selector: Selector) -> Result<Arc<Matches>, StoreError> {
        let shared_state = self.shared_state();
        let matching = tokio::task::spawn_blocking(move || shared_state.matches(&selector));
        matching.await.map_err(|error| StoreError::Unavailable(error.to_string()))
    }

    /// Sets or drops a definition, and gives its event's offset.
    pub async fn define(&self, definition: Definition) -> Result<Offset, StoreError> {
        Ok(self.call(|admission| admission.define(definition)).await?.0)
    }

    /// The rules and sensor settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.shared.settings.lock().clone()
    }

    /// Takes new rules and sensor settings. While the store is failing, they apply from its recovery on.
    pub async fn reconfigure(&self, settings: Arc<Settings>) -> Result<(), StoreError> {
        *self.shared.settings.lock() = settings.clone();
        self.call(|admission| admission.configure(settings)).await.map(drop)
    }

    /// From memory.
    pub fn stats(&self) -> Stats {
        let Shared { shared_state, budget, limits, commits, panics, .. } = &*self.shared;
        let usage = shared_state.volume.usage();
        let mut stats = Stats {
            readings_bytes: usage.readings,
            readings_size: limits.readings_bytes,
            waveforms_bytes: usage.waveforms,
            waveforms_size: limits.waveforms_bytes,
            disk_nearly_full: budget.disk_is_nearly_full(),
            damaged_bytes: usage.damaged,
            unreadable: shared_state.volume.unreadable().into_values().collect(),
            memory_size: limits.memory_bytes,
            memory: shared_state.memory.usage(),
            bytes_written: shared_state.volume.bytes_written(),
            syncs: shared_state.volume.syncs(),
            commits: commits.load(SeqCst),
            internal_errors: panics.load(SeqCst),
            uptime_seconds: self.shared.now().uptime.as_secs_f64(),
            ..Stats::default()
        };
        let Some(state) = shared_state.read() else { return stats };

        let mut arrivals = Span::EMPTY;
        let mut times = Span::EMPTY;
        for part in state.parts.iter() {
            part.outline(|outline| {
                arrivals = arrivals.union(outline.arrivals);
                times = times.union(outline.facts.times);
                stats.readings_retained += outline.readings;
            });
        }
        if !arrivals.is_empty() {
            stats.retained_from = Some(arrivals.min);
            stats.retained_to = Some(arrivals.max);
        }
        if !times.is_empty() {
            stats.times_from = Some(times.min);
            stats.times_to = Some(times.max);
        }

        stats.readings_forecast = Forecast::of_readings(budget, &shared_state.volume, &state);
        stats.waveforms_forecast = Forecast::of_waveforms(budget, &shared_state.volume, &state);
        stats.offset = state.tables.offset;
        stats.evicted_up_to = state.parts.after;
        stats.segments = state.parts.segments.len();
        stats.sensors = state.tables.sensors.iter().filter(|row| row.is_live()).count();
        stats.open_alerts = state.tables.open_alerts.len();
        stats.gaps = state.gaps();
        stats
    }

    /// Commits what has been submitted, seals the log, and checkpoints. It blocks. Later calls do nothing.
    pub fn stop(&self) -> io::Result<()> {
        let Some(threads) = self.threads.lock().take() else { return Ok(()) };
        let panicked = |_| io::Error::other("a thread of the store panicked");

        // The signal thread ends first, so that the writer commits what it still holds.
        self.router.stop_signal_thread();
        let signal = threads.signal.join().map_err(panicked);
        self.jobs.send(Job::Stop);
        let writer = threads.writer.join().map_err(panicked);
        // The writer's end closes the channel on which maintenance waits.
        let maintenance = threads.maintenance.join().map_err(panicked);

        // All are joined before any error is returned.
        maintenance?;
        signal?;
        writer?
    }
}

fn warn_if_disk_is_too_small(volume: &Volume, store: &StoreSettings) {
    let Ok(free_bytes) = volume.free_bytes() else { return };
    let room = Size(free_bytes + volume.usage().total());
    let budgets = Size(store.readings_size.0 + store.waveforms_size.0);
    if room < budgets {
        tracing::warn!("readings_size and waveforms_size add up to {budgets}, but the disk has room for {room}");
    }
}

fn run_maintenance(shared: &Shared, wakes: &Receiver<()>) {
    while wakes.recv_timeout(MAINTENANCE_INTERVAL) != Err(RecvTimeoutError::Disconnected) {
        // Maintenance keeps its error, and the writer's next tick acts on it.
        let _ = shared.maintain().and_then(|()| shared.merge());
    }
}
