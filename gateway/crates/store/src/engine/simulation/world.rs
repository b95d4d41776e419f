//! The real engine without its threads. A test holds its disk and clocks, and gives each of its loops a turn by hand.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use millrace_derive::{Moment, Settings};
use millrace_model::{Batch, Hint, NewReading, NewWaveform, Offset, Receipt, Samples, Selector, Span, Time};
use millrace_status::{SourceKind, Status};
use parking_lot::Mutex;

use crate::disk::{SimulatedDisk, Volume};
use crate::engine::handle::Workers;
use crate::engine::maintenance::Maintenance;
use crate::engine::signal::SignalWorker;
use crate::engine::time_source::TimeSource;
use crate::engine::writer::{Runner, Writer};
use crate::engine::{Engine, Inlet, Limits, OpenError, StoreError, StoreSettings, Ticket, Urgency};
use crate::query::{Page, Reader, ReadingRow};

/// 2026-03-02T09:00:00Z
pub const T0: Time = Time::from_secs(1_772_442_000);

pub fn at(seconds: i64) -> Time {
    Time(T0.0 + seconds * Time::SECOND_NS)
}

pub fn readings<'a>(readings: impl IntoIterator<Item = (&'a str, Option<Time>, f64)>) -> Batch {
    let mut batch = Batch::new();
    for (sensor, time, value) in readings {
        batch.reading(sensor, NewReading::new(time, value), Hint::NONE).unwrap();
    }
    batch
}

pub fn waveform(time: Option<Time>, samples: Vec<i32>) -> NewWaveform {
    NewWaveform { time, counter: None, sample_rate_hz: 1000.0, scale: 0.5, samples: Samples::Int(samples) }
}

pub fn everything() -> Page {
    Page::new(Some(Page::LIMIT_MAX), None)
}

/// The answer, if it has come.
pub fn poll<F: Future>(future: std::pin::Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => Some(answer),
        Poll::Pending => None,
    }
}

struct SetClocks {
    /// The instant that stands for an uptime of nothing.
    started: Instant,
    now: Mutex<Moment>,
}

impl TimeSource for SetClocks {
    fn now(&self) -> Moment {
        *self.now.lock()
    }

    fn moment_of(&self, instant: Instant) -> Moment {
        let now = self.now();
        let uptime = instant - self.started;
        Moment { arrived: now.arrived.minus(now.uptime - uptime), uptime }
    }
}

pub struct World {
    pub disk: SimulatedDisk,
    pub limits: Limits,
    /// The engine sees a change to it from the next turn on.
    pub now: Moment,
    pub engine: Engine,
    pub maintenance: Arc<Mutex<Maintenance>>,
    pub reader: Reader,
    /// They apply from the next process on.
    pub settings: Arc<Settings>,
    signal: SignalWorker,
    /// `None` only while it is lent to an edge.
    runner: Option<Runner>,
    inlet: Inlet,
    clocks: Arc<SetClocks>,
    /// The offset from which the last start had to fold.
    pub resumed_from: Offset,
    /// Counts the processes that have run on this disk.
    pub process: u64,
}

impl World {
    /// Not yet started. Its one rule raises above 80 on `*/temp`.
    pub fn new(seed: u64, limits: Limits) -> World {
        let rule = toml::from_str("name = 'hot'\nmatch = '*/temp'\nkind = 'threshold'\nabove = 80").unwrap();
        let settings = Arc::new(Settings { rules: vec![rule], ..Settings::default() });
        let now = Moment { arrived: at(86_400), uptime: Duration::ZERO };
        World::on(SimulatedDisk::new(seed, 1 << 40), limits, settings, now)
    }

    fn on(disk: SimulatedDisk, limits: Limits, settings: Arc<Settings>, now: Moment) -> World {
        let clocks = Arc::new(SetClocks { started: Instant::now(), now: Mutex::new(now) });
        // No allowance of small syncs holds back the answer that a test waits for.
        let pacing = StoreSettings { small_syncs_per_second: 1e9, ..StoreSettings::default() };
        let (engine, Workers { signal, runner, .. }) =
            Engine::assemble(Arc::new(disk.clone()), &pacing, limits.clone(), settings.clone(), clocks.clone());
        World {
            reader: Reader::new(engine.shared_state()),
            maintenance: engine.shared.maintenance.clone(),
            inlet: engine.ingest().inlet(Status::default().source(SourceKind::Http, "test"), u64::MAX),
            engine,
            signal,
            runner: Some(runner),
            clocks,
            disk,
            limits,
            now,
            settings,
            resumed_from: 0,
            process: 0,
        }
    }

    pub fn started() -> World {
        World::started_with(&StoreSettings::default())
    }

    pub fn started_with(settings: &StoreSettings) -> World {
        let mut world = World::new(1, Limits::new(settings));
        world.recover().unwrap();
        world
    }

    pub fn volume(&self) -> Volume {
        self.engine.shared_state().volume.clone()
    }

    fn set_clocks(&self) {
        *self.clocks.now.lock() = self.now;
    }

    pub fn runner(&mut self) -> &mut Runner {
        self.set_clocks();
        self.runner.as_mut().unwrap()
    }

    pub fn health(&self) -> io::Result<()> {
        self.engine.health().map_err(io::Error::other)
    }

    /// Opens the store of a new process.
    pub fn recover(&mut self) -> Result<(), OpenError> {
        let mut folded = 0;
        self.runner().open(&mut |_, total| folded = total)?;
        self.health()?;
        self.resumed_from = self.reader.offset().unwrap().saturating_sub(folded);
        Ok(())
    }

    /// Lets a store that has failed have its next attempt to recover.
    pub fn wait_for_recovery(&mut self) -> io::Result<()> {
        self.pass(Duration::from_secs(4));
        self.turn();
        self.health()
    }

    /// Forgets everything in memory. Call it after the disk has been told how the process ended.
    pub fn new_process(&mut self) {
        let next = World::on(self.disk.clone(), self.limits.clone(), self.settings.clone(), self.now);
        *self = World { process: self.process + 1, ..next };
    }

    pub fn kill(&mut self) {
        self.disk.kill_process();
        self.new_process();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.recover().unwrap();
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = Moment { arrived: self.now.arrived.plus(time), uptime: self.now.uptime + time };
    }

    /// Gives an action that lets time pass in the middle of a turn.
    pub fn delay(&self, time: Duration) -> impl FnOnce() + Send + 'static {
        let clocks = self.clocks.clone();
        move || clocks.now.lock().uptime += time
    }

    pub fn writer(&mut self) -> &mut Writer {
        let now = self.now;
        let writer = self.runner().writer.as_mut().unwrap();
        writer.admission.advance(now);
        writer
    }

    /// Hands a batch in, as an edge does. It waits in the queue until the next turn.
    pub fn submit(&mut self, batch: &Batch, urgency: Urgency) -> Ticket {
        let mut batch = batch.clone();
        batch.received = Some(self.clocks.started + self.now.uptime);
        poll(pin!(self.inlet.submit(batch, urgency))).expect("the queue has room")
    }

    /// As [`World::submit`] while the writer's thread sleeps, so that a brief batch is admitted at once.
    pub fn submit_to_idle(&mut self, batch: &Batch, urgency: Urgency) -> Ticket {
        self.set_clocks();
        self.engine.jobs.swap_runner(&mut self.runner);
        let ticket = self.submit(batch, urgency);
        self.engine.jobs.swap_runner(&mut self.runner);
        ticket
    }

    /// The signal thread works off its queue, and the writer's thread has one turn.
    pub fn turn(&mut self) {
        self.set_clocks();
        while self.signal.turn(Duration::ZERO) && self.signal.has_backlog() {}
        self.runner().turn();
    }

    pub fn try_send(&mut self, batch: &Batch) -> Result<Receipt, StoreError> {
        let ticket = self.submit_to_idle(batch, Urgency::Awaited);
        self.turn();
        poll(pin!(ticket)).expect("one turn answers a sender who waits")
    }

    pub fn send(&mut self, batch: &Batch) -> Receipt {
        self.try_send(batch).unwrap()
    }

    pub fn commit(&mut self) -> io::Result<()> {
        self.runner().guarded(|runner| runner.commit())
    }

    pub fn rotate(&mut self) -> io::Result<()> {
        self.runner().guarded(|runner| runner.rotate())
    }

    /// The maintenance thread has one turn.
    pub fn maintain(&mut self) -> io::Result<()> {
        self.set_clocks();
        self.engine.shared.maintain()
    }

    pub fn merge(&mut self) -> io::Result<()> {
        self.engine.shared.merge()
    }

    pub fn seal(&mut self) {
        self.rotate().and_then(|()| self.maintain()).unwrap();
    }

    /// Evicts the oldest segment, if there is one.
    pub fn evict_segment(&mut self) -> io::Result<()> {
        self.maintenance.lock().attempt(|maintenance| {
            let (count, cutoff) = maintenance
                .shared_state
                .read()
                .map(|state| (state.parts.segments.len(), state.retention.cutoff))
                .unwrap();
            maintenance.rebase(count.min(1), cutoff)
        })
    }

    pub fn evict_waves(&mut self) -> io::Result<()> {
        self.maintenance.lock().attempt(|maintenance| {
            maintenance.oldest_wave_file().map_or(Ok(()), |(number, _)| maintenance.evict_waves(number))
        })
    }

    pub fn all_readings(&self) -> Vec<ReadingRow> {
        self.reader.readings(&Selector::all(), Span::ALL, &everything()).unwrap().rows
    }

    pub fn latest(&self, sensor: &str) -> Option<f64> {
        self.reader.latest(&Selector::one(sensor)).unwrap().rows.first().and_then(|row| row.reading.value())
    }
}
