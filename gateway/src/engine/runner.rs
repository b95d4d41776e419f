//! The writer's thread: gathers jobs, decides when to commit, answers, and recovers after a failure.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::admission::Admission;
use super::clock::whole_millis;
use super::inlet::{StoreError, Submission, Urgency};
use super::keeper::Keeper;
use super::recovery::OpenError;
use super::settings::{Limits, StoreSettings};
use super::signal::{InFlight, Wave};
use super::writer::{Committed, Writer};
use crate::derive::{Feature, Moment, Settings};
use crate::disk::PAGE_BYTES;
use crate::model::{Receipt, Time};
use crate::tables::Published;

pub(super) const TICK: Duration = Duration::from_millis(100);
const RETRY_FIRST: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(4);
/// A commit stops gathering at any of these, which bounds its memory and an alert's wait.
const FRAME_BYTES_MAX: u64 = 192 << 10;
const SAMPLE_BYTES_MAX: u64 = 512 << 10;
const WAITERS_MAX: usize = 4096;
const SMALL_SYNCS_BURST: f64 = 5000.0;

/// Answers whoever waits for a commit.
pub(super) type Waiter = Box<dyn FnOnce(Result<Committed, StoreError>) + Send>;
/// Work for the writer's thread. Without an admission the store has failed, and the waiter is told so.
pub(super) type Call = Box<dyn FnOnce(Option<&mut Admission>) -> Waiter + Send>;

/// What the signal stage made of a batch, and in which generation of the store.
pub(super) type Prepared = (io::Result<(Vec<Wave>, InFlight)>, u64);

pub(super) enum Job {
    Batch(Submission, Option<Prepared>),
    Features(Vec<Feature>, u64),
    Call(Call),
    Stop,
}

/// What the engine's threads and its handle share.
pub(super) struct Shared {
    pub published: Arc<Published>,
    pub keeper: Arc<Mutex<Keeper>>,
    pub limits: Limits,
    pub settings: Mutex<Arc<Settings>>,
    pub failure: Mutex<Option<StoreError>>,
    /// Rises at each failure and each recovery. Work prepared in an earlier one may rest on blocks that were lost.
    pub generation: AtomicU64,
    pub heartbeat: AtomicU64,
    pub commits: AtomicU64,
    pub started: Instant,
}

impl Shared {
    pub fn now(&self) -> Moment {
        Moment { arrived: whole_millis(Time::now()), uptime: self.started.elapsed() }
    }
}

/// Each sync costs the flash a page, so commits smaller than that draw on an allowance.
struct Allowance {
    per_second: f64,
    left: f64,
    at: Duration,
}

impl Allowance {
    fn next(&self) -> Duration {
        self.at + Duration::from_secs_f64(((1.0 - self.left) / self.per_second).clamp(0.0, 3600.0))
    }

    fn spend(&mut self, uptime: Duration) {
        let earned = uptime.saturating_sub(self.at).as_secs_f64() * self.per_second;
        (self.left, self.at) = (((self.left + earned).min(SMALL_SYNCS_BURST) - 1.0).max(0.0), uptime);
    }
}

pub(super) struct Runner {
    shared: Arc<Shared>,
    wake_keeper: SyncSender<()>,
    writer: Option<Writer>,
    waiters: Vec<Waiter>,
    awaited: bool,
    /// When the oldest uncommitted work came in.
    gathering_since: Option<Duration>,
    sync_interval: Duration,
    allowance: Allowance,
    next_tick: Duration,
    /// When to try to recover next, and how long to wait if that fails.
    retry: (Duration, Duration),
}

/// Turns a panic into an error: recovering from disk is also the way out of a bug.
pub(super) fn unwound<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(io::Error::other("an internal error; see the log")))
}

impl Runner {
    /// Opens the store. A disk that fails is no reason not to start: the runner goes on trying.
    pub fn open(
        shared: Arc<Shared>,
        settings: &StoreSettings,
        wake_keeper: SyncSender<()>,
    ) -> Result<Runner, OpenError> {
        let mut runner = Runner {
            shared,
            wake_keeper,
            writer: None,
            waiters: Vec::new(),
            awaited: false,
            gathering_since: None,
            sync_interval: settings.sync_interval.0,
            allowance: Allowance {
                per_second: settings.small_syncs_per_second,
                left: SMALL_SYNCS_BURST,
                at: Duration::ZERO,
            },
            next_tick: Duration::ZERO,
            retry: (Duration::ZERO, RETRY_FIRST),
        };
        match runner.recover() {
            Err(OpenError::Io(error)) => runner.fail(&error),
            other => other?,
        }
        Ok(runner)
    }

    fn recover(&mut self) -> Result<(), OpenError> {
        let shared = &self.shared;
        let mut beat = |_, _| {
            shared.heartbeat.fetch_add(1, SeqCst);
        };
        shared.keeper.lock().recover(Writer::durable_offset(&shared.published), &mut beat)?;
        let settings = shared.settings.lock().clone();
        let mut writer = Writer::new(shared.keeper.clone(), settings, shared.now())?;
        writer.commit(shared.now())?;
        shared.generation.fetch_add(1, SeqCst);
        (self.writer, *shared.failure.lock()) = (Some(writer), None);
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) {
        let refusal = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => StoreError::Full(error.to_string()),
            _ => StoreError::Unavailable(error.to_string()),
        };
        if self.shared.failure.lock().replace(refusal.clone()).is_none() {
            tracing::error!(%error, "the store has failed: nothing is acknowledged until it has recovered");
        }
        self.shared.generation.fetch_add(1, SeqCst);
        self.writer = None;
        self.retry = (self.shared.now().uptime + self.retry.1, (self.retry.1 * 2).min(RETRY_MAX));
        self.answer(Err(refusal));
    }

    fn refusal(&self) -> StoreError {
        self.shared
            .failure
            .lock()
            .clone()
            .unwrap_or_else(|| StoreError::Unavailable("it has just recovered".to_owned()))
    }

    fn answer(&mut self, outcome: Result<Committed, StoreError>) {
        self.waiters.drain(..).for_each(|waiter| waiter(outcome.clone()));
        (self.awaited, self.gathering_since) = (false, None);
    }

    pub fn run(mut self, jobs: &Receiver<Job>) -> io::Result<()> {
        loop {
            match unwound(|| self.turn(jobs)) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.fail(&error),
            }
        }
        let now = self.shared.now();
        let rotated = self.commit().and_then(|()| self.writer.take().map_or(Ok(()), |mut writer| writer.rotate(now)));
        *self.shared.failure.lock() = Some(StoreError::Stopped);
        self.answer(Err(StoreError::Stopped));
        rotated.and(self.shared.keeper.lock().close(now))
    }

    /// Waits for work or for something to fall due, and does it. Returns whether to go on.
    fn turn(&mut self, jobs: &Receiver<Job>) -> io::Result<bool> {
        self.shared.heartbeat.fetch_add(1, SeqCst);
        let due = self.commit_due().map_or(self.next_tick, |due| due.min(self.next_tick));
        let mut next = match jobs.recv_timeout(due.saturating_sub(self.shared.started.elapsed())) {
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
            received => received.ok(),
        };
        while let Some(job) = next {
            if !self.take(job)? {
                return Ok(false);
            }
            next = if self.is_full() { None } else { jobs.try_recv().ok() };
        }
        let now = self.shared.now();
        if now.uptime >= self.next_tick {
            self.next_tick = now.uptime + TICK;
            self.tick(now)?;
        }
        if self.writer.as_ref().is_some_and(|writer| !writer.admission.draft.is_empty()) {
            self.gathering_since.get_or_insert(now.uptime);
        }
        if self.commit_due().is_some_and(|due| due <= now.uptime) {
            self.commit()?;
        }
        if self.writer.as_ref().is_some_and(|writer| writer.log_is_full(now)) {
            self.commit()?;
            self.writer.as_mut().map_or(Ok(()), |writer| writer.rotate(now))?;
            let _ = self.wake_keeper.try_send(());
        }
        Ok(true)
    }

    fn tick(&mut self, now: Moment) -> io::Result<()> {
        if let Some(writer) = &mut self.writer {
            writer.admission.advance(now);
            writer.admission.derive(|deriver, now, next_offset, out| deriver.tick(now, next_offset, out));
            return self.shared.keeper.try_lock().map_or(Ok(()), |keeper| keeper.check());
        }
        if now.uptime >= self.retry.0 {
            self.shared.keeper.lock().probe()?;
            self.recover().map_err(|error| match error {
                OpenError::Io(error) => error,
                other => io::Error::other(other),
            })?;
            tracing::info!("the store has recovered");
        }
        Ok(())
    }

    /// Returns whether to go on.
    fn take(&mut self, job: Job) -> io::Result<bool> {
        let (now, generation) = (self.shared.now(), self.shared.generation.load(SeqCst));
        let mut admission = self.writer.as_mut().map(|writer| &mut writer.admission);
        admission.iter_mut().for_each(|admission| admission.advance(now));
        match (job, admission) {
            (Job::Stop, _) => return Ok(false),
            (Job::Batch(submission, prepared), Some(admission))
                if prepared.as_ref().is_none_or(|(_, of)| *of == generation) =>
            {
                self.awaited |= submission.urgency == Urgency::Awaited;
                let (waiter, outcome) = admit(admission, &self.shared, submission, prepared);
                self.waiters.push(waiter);
                outcome?;
            }
            (Job::Batch(submission, _), _) => drop(submission.reply.send(Err(self.refusal()))),
            (Job::Features(features, of), Some(admission)) if of == generation => admission.features(features),
            (Job::Features(..), _) => {}
            (Job::Call(call), Some(admission)) => {
                self.waiters.push(call(Some(admission)));
                self.awaited = true;
            }
            (Job::Call(call), None) => call(None)(Err(self.refusal())),
        }
        Ok(true)
    }

    fn is_full(&self) -> bool {
        self.writer.as_ref().map(Writer::need).is_some_and(|need| {
            need.frame_bytes >= FRAME_BYTES_MAX
                || need.sample_bytes >= SAMPLE_BYTES_MAX
                || self.waiters.len() >= WAITERS_MAX
        })
    }

    fn is_small(writer: &Writer) -> bool {
        let need = writer.need();
        need.frame_bytes + need.sample_bytes < PAGE_BYTES
    }

    /// The uptime at which to commit, if anything waits.
    fn commit_due(&self) -> Option<Duration> {
        let writer = self.writer.as_ref()?;
        let draft = &writer.admission.draft;
        if draft.is_empty() {
            return (!self.waiters.is_empty()).then_some(Duration::ZERO);
        }
        let latest = self.gathering_since? + self.sync_interval;
        Some(match self.awaited {
            _ if draft.has_alert || self.is_full() => Duration::ZERO,
            true if Runner::is_small(writer) => self.allowance.next().min(latest),
            true => Duration::ZERO,
            false => latest,
        })
    }

    fn commit(&mut self) -> io::Result<()> {
        let (now, Some(writer)) = (self.shared.now(), &mut self.writer) else { return Ok(()) };
        if !writer.admission.draft.is_empty() {
            self.shared.commits.fetch_add(1, SeqCst);
            if Runner::is_small(writer) {
                self.allowance.spend(now.uptime);
            }
        }
        let committed = writer.commit(now)?;
        self.answer(Ok(committed));
        self.retry.1 = RETRY_FIRST;
        if self
            .shared
            .published
            .read()
            .is_some_and(|state| state.tables.fresh_hour_count() >= self.shared.limits.fresh_hours_max)
        {
            let _ = self.wake_keeper.try_send(());
        }
        Ok(())
    }
}

/// Admits a batch. Whatever the outcome, the waiter answers its sender once the commit has ended.
fn admit(
    admission: &mut Admission,
    shared: &Shared,
    submission: Submission,
    prepared: Option<Prepared>,
) -> (Waiter, io::Result<()>) {
    let Submission { batch, source, new_sensors_max, reply, reservation, .. } = submission;
    let allowed = new_sensors_max.saturating_sub(source.sensors_created());
    let (mut quota, mut flight, mut receipt) = (allowed, None, batch.receipt.clone());
    let outcome = (|| {
        if let Some(reason) = shared.limits.refusal(&batch) {
            receipt.reject(None, reason);
            (receipt.rejected, receipt.offset) = (receipt.rejected + batch.len() as u64 - 1, admission.draft.last);
            return Ok(());
        }
        let waves;
        (waves, flight) = prepared.map(|(prepared, _)| prepared).transpose()?.unzip();
        receipt = admission.batch(&shared.published, &batch, waves.unwrap_or_default(), &mut quota)?;
        Ok(())
    })();
    source.settle(&Receipt::default(), allowed - quota);
    let waiter = move |committed: Result<Committed, StoreError>| {
        drop(flight);
        drop(reservation);
        let _ = reply.send(committed.map(|_| receipt).inspect(|receipt| source.settle(receipt, 0)));
    };
    (Box::new(waiter), outcome)
}
