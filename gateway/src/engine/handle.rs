//! The running engine: starts its threads, routes work to them, and stops them.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;
use utoipa::ToSchema;

use super::admission::Admission;
use super::budget::Need;
use super::inlet::{Ingest, StoreError, Submission};
use super::keeper::Keeper;
use super::recovery::OpenError;
use super::runner::{Job, Runner, Shared, TICK, unwound};
use super::settings::{Limits, StoreSettings};
use super::signal::SignalStage;
use crate::derive::{Deriver, Moment, Settings};
use crate::disk::{Disk, Folder, Volume};
use crate::memory::MemoryUse;
use crate::model::settings::Size;
use crate::model::{Changelog, Definition, Gap, Meta, Offset, Selector, Span, Time};
use crate::stream::Cursors;
use crate::tables::Published;

const KEEPER_INTERVAL: Duration = Duration::from_secs(1);

/// How many batches each source has in the signal stage. Its other batches follow them there, to stay in order.
type Detours = Arc<Mutex<HashMap<usize, usize>>>;

fn source_key(submission: &Submission) -> usize {
    Arc::as_ptr(&submission.source).addr()
}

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
    pub damaged_bytes: u64,
    pub gaps: Vec<Gap>,
    pub memory_size: u64,
    /// What holds how much of `memory_size`, and how often it had to wait or was refused.
    pub memory: Vec<MemoryUse>,
    /// These three count from the start, `uptime_seconds` ago.
    pub bytes_written: u64,
    pub syncs: u64,
    pub commits: u64,
    pub uptime_seconds: f64,
}

struct Threads {
    signal: JoinHandle<()>,
    writer: JoinHandle<io::Result<()>>,
    keeper: JoinHandle<()>,
}

/// Clones share one store. Call [`Engine::stop`] to seal it; without that, the next start recovers.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    jobs: Sender<Job>,
    /// `None` asks the signal thread to end.
    waveforms: Sender<Option<Submission>>,
    ingest: Ingest,
    threads: Arc<Mutex<Option<Threads>>>,
}

impl Engine {
    /// Locks the folder and recovers the store, which blocks. If only the disk is at fault, it opens unhealthy.
    pub fn open(data_dir: &Path, store: &StoreSettings, settings: Arc<Settings>) -> Result<Engine, OpenError> {
        if store.require_mount {
            Folder::require_mount(data_dir)?;
        }
        let engine = Engine::on_disk(Arc::new(Folder::create(data_dir)?), store, settings)?;
        let (volume, budgets) = (&engine.shared.published.volume, store.readings_size.0 + store.waveforms_size.0);
        if let Some(room) =
            volume.free_bytes().ok().map(|free| free + volume.usage().total()).filter(|room| *room < budgets)
        {
            let (budgets, room) = (Size(budgets), Size(room));
            tracing::warn!("readings_size and waveforms_size add up to {budgets}, but the disk has room for {room}");
        }
        Ok(engine)
    }

    pub fn on_disk(disk: Arc<dyn Disk>, store: &StoreSettings, settings: Arc<Settings>) -> Result<Engine, OpenError> {
        let limits = Limits::new(store);
        let keeper = Keeper::new(Volume::new(disk), limits.clone());
        let shared = Arc::new(Shared {
            published: keeper.published.clone(),
            keeper: Arc::new(Mutex::new(keeper)),
            limits,
            settings: Mutex::new(settings),
            failure: Mutex::new(None),
            generation: 0.into(),
            heartbeat: 0.into(),
            commits: 0.into(),
            started: Instant::now(),
        });
        // Both queues are bounded in bytes by the inlet.
        let ((jobs, job_queue), (waveforms, waveform_queue)) = (mpsc::channel(), mpsc::channel());
        let ((wake_keeper, keeper_wakes), detours) = (mpsc::sync_channel(1), Detours::default());
        let runner = Runner::open(shared.clone(), store, wake_keeper)?;
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let (for_signal, for_keeper) = ((shared.clone(), jobs.clone(), detours.clone()), shared.clone());
        let threads = Threads {
            writer: named("writer").spawn(move || runner.run(&job_queue))?,
            signal: named("signal")
                .spawn(move || run_signal_stage(&for_signal.0, &waveform_queue, &for_signal.1, &for_signal.2))?,
            keeper: named("keeper").spawn(move || run_keeper(&for_keeper, &keeper_wakes))?,
        };
        let (direct, detour) = (jobs.clone(), waveforms.clone());
        let ingest = Ingest::new(move |submission| {
            let mut detours = detours.lock();
            // A submission that cannot be sent is dropped, which answers it.
            if submission.batch.has_waveforms() || detours.contains_key(&source_key(&submission)) {
                *detours.entry(source_key(&submission)).or_default() += 1;
                let _ = detour.send(Some(submission));
            } else {
                let _ = direct.send(Job::Batch(submission, None));
            }
        });
        let ingest = ingest.within(shared.published.memory.clone());
        Ok(Engine { shared, jobs, waveforms, ingest, threads: Arc::new(Mutex::new(Some(threads))) })
    }

    pub fn ingest(&self) -> Ingest {
        self.ingest.clone()
    }

    /// What `query::Reader::new` takes.
    pub fn published(&self) -> Arc<Published> {
        self.shared.published.clone()
    }

    pub(super) fn keeper(&self) -> parking_lot::MutexGuard<'_, Keeper> {
        self.shared.keeper.lock()
    }

    /// Whether it is able to store.
    pub fn health(&self) -> Result<(), StoreError> {
        self.shared.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Rises several times a second unless the writer's thread is stuck, also while it waits for a full disk.
    pub fn heartbeat(&self) -> u64 {
        self.shared.heartbeat.load(SeqCst)
    }

    /// The durable named offsets of uplinks and notifiers.
    pub fn cursors(&self) -> Result<Cursors, StoreError> {
        let cursors = self.shared.published.read().map(|state| state.cursors.clone());
        cursors.ok_or_else(|| self.health().err().unwrap_or(StoreError::Stopped))
    }

    /// Runs `work` on the writer's thread, and answers once what it added is durable.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Admission) -> T + Send + 'static,
    ) -> Result<(T, Offset), StoreError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Job::Call(Box::new(move |admission| {
            let result = admission.map(|admission| (work(admission), admission.draft.last));
            Box::new(move |committed| drop(reply.send(committed.and(result.ok_or(StoreError::Stopped)))))
        })));
        answer.await.unwrap_or(Err(StoreError::Stopped))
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
    ) -> Result<(Result<usize, String>, Offset), StoreError> {
        self.call(move |admission| admission.describe(&selector, meta)).await
    }

    /// `DELETE`: how many tombstones were written, and an offset that reflects them.
    pub async fn delete(&self, selector: Selector) -> Result<(usize, Offset), StoreError> {
        self.call(move |admission| admission.delete(&selector)).await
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
        let Shared { published, limits, commits, started, .. } = &*self.shared;
        let usage = published.volume.usage();
        let mut stats = Stats {
            readings_bytes: usage.readings,
            readings_size: limits.readings_bytes,
            waveforms_bytes: usage.waveforms,
            waveforms_size: limits.waveforms_bytes,
            damaged_bytes: usage.damaged,
            memory_size: limits.memory_bytes,
            memory: published.memory.usage(),
            bytes_written: published.volume.bytes_written(),
            syncs: published.volume.syncs(),
            commits: commits.load(SeqCst),
            uptime_seconds: started.elapsed().as_secs_f64(),
            ..Stats::default()
        };
        let Some(state) = published.read() else { return stats };
        let (mut arrivals, mut times) = (Span::EMPTY, Span::EMPTY);
        for part in state.parts.iter() {
            part.outline(|outline| {
                (arrivals, times) = (arrivals.union(outline.arrivals), times.union(outline.facts.times));
                stats.readings_retained += outline.readings;
            });
        }
        let ends = |span: Span| (!span.is_empty()).then_some((span.min, span.max)).unzip();
        ((stats.retained_from, stats.retained_to), (stats.times_from, stats.times_to)) = (ends(arrivals), ends(times));
        (stats.offset, stats.evicted_up_to, stats.segments) =
            (state.tables.offset, state.parts.after, state.parts.segments.len());
        stats.sensors = state.tables.sensors.iter().filter(|row| row.is_live()).count();
        (stats.open_alerts, stats.gaps) = (state.tables.open_alerts.len(), state.gaps());
        stats
    }

    /// Commits what has been submitted, seals the log, and checkpoints. It blocks. Later calls do nothing.
    pub fn stop(&self) -> io::Result<()> {
        let Some(threads) = self.threads.lock().take() else { return Ok(()) };
        let panicked = |_| io::Error::other("a thread of the store panicked");
        let _ = self.waveforms.send(None);
        let signal = threads.signal.join().map_err(panicked);
        let _ = self.jobs.send(Job::Stop);
        let writer = threads.writer.join().map_err(panicked);
        threads.keeper.join().map_err(panicked).and(signal).and(writer)?
    }
}

fn run_keeper(shared: &Shared, wakes: &Receiver<()>) {
    while wakes.recv_timeout(KEEPER_INTERVAL) != Err(RecvTimeoutError::Disconnected) {
        // The keeper remembers an error, and the writer's thread acts on it.
        let _ = shared.keeper.lock().attempt(|keeper| unwound(|| keeper.work(shared.now(), Need::default())));
    }
}

fn run_signal_stage(shared: &Shared, queue: &Receiver<Option<Submission>>, jobs: &Sender<Job>, detours: &Detours) {
    let fresh = || {
        let (generation, settings) = (shared.generation.load(SeqCst), shared.settings.lock().clone());
        (SignalStage::new(shared.published.clone(), shared.limits.clone(), settings, shared.now()), generation)
    };
    let ((mut stage, mut generation), mut flushed_at) = (fresh(), Instant::now());
    loop {
        let received = queue.recv_timeout(TICK);
        if shared.generation.load(SeqCst) != generation {
            (stage, generation) = fresh();
        }
        stage.configure(&shared.settings.lock());
        let stopping = matches!(received, Ok(None) | Err(RecvTimeoutError::Disconnected));
        if let Ok(Some(submission)) = received {
            let wanted = submission.batch.has_waveforms() && shared.limits.refusal(&submission.batch).is_none();
            let prepared = wanted.then(|| (unwound(|| stage.prepare(&submission.batch, shared.now())), generation));
            let (key, mut detours) = (source_key(&submission), detours.lock());
            let _ = jobs.send(Job::Batch(submission, prepared));
            if let Some(left) = detours.remove(&key).filter(|&count| count > 1) {
                detours.insert(key, left - 1);
            }
        }
        if stopping || flushed_at.elapsed() >= TICK {
            flushed_at = Instant::now();
            match unwound(|| Ok(stage.flush((!stopping).then(|| shared.now())))) {
                Ok(features) if features.is_empty() => {}
                Ok(features) => drop(jobs.send(Job::Features(features, generation))),
                Err(_) => stage.forget_windows(),
            }
        }
        if stopping {
            return;
        }
    }
}
