//! The writer's loop: takes jobs, commits when that is due, answers, and recovers after a failure.
//!
//! Trouble has two sizes. What concerns one batch, such as a bug that it meets, costs only that batch: see `intake`.
//! A failed write leaves memory ahead of the disk, so the writer is dropped, all that waits is refused, and the store
//! is opened again from the disk.

mod intake;
mod sources;
mod waiter;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use millrace_derive::{Deriver, Moment};
use millrace_model::{Batch, catch_panic};

use self::sources::SourceWatch;
use self::waiter::Waiter;
use crate::engine::failpoints::{self, Failpoint};
use crate::engine::inlet::{StoreError, Submission};
use crate::engine::maintenance::{OpenError, Progress};
use crate::engine::settings::StoreSettings;
use crate::engine::shared::{Job, Shared};
use crate::engine::writer::jobs::JobQueue;
use crate::engine::writer::pacing::{Gathered, Pacing};
use crate::engine::writer::{Committed, Writer};

pub const TICK: Duration = Duration::from_millis(100);
/// Admitting so many takes about as long as waking a thread.
const BY_HAND_ITEMS_MAX: usize = 64;
const RETRY_FIRST: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(4);

pub struct Runner {
    shared: Arc<Shared>,
    jobs: JobQueue,
    wake_maintenance: SyncSender<()>,
    /// `None` while the store has failed.
    pub writer: Option<Writer>,
    /// The failed writer's rules. Their delays go on after the recovery, or a flaky card could put off an alert for ever.
    interrupted: Option<Deriver>,
    waiters: Vec<Waiter>,
    pacing: Pacing,
    /// The moment of the last job or tick. Jobs bring the moment at which they reached the edge.
    reached: Moment,
    tick_has_panicked: bool,
    source_watch: SourceWatch,
    // These three are uptimes.
    next_turn: Duration,
    next_tick: Duration,
    next_recovery: Duration,
    recovery_pause: Duration,
}

impl Runner {
    /// Nothing is stored until [`Runner::open`].
    pub fn new(
        shared: Arc<Shared>,
        settings: &StoreSettings,
        jobs: JobQueue,
        wake_maintenance: SyncSender<()>,
    ) -> Runner {
        Runner {
            reached: shared.now(),
            shared,
            jobs,
            wake_maintenance,
            writer: None,
            interrupted: None,
            waiters: Vec::new(),
            pacing: Pacing::new(settings),
            tick_has_panicked: false,
            source_watch: SourceWatch::default(),
            next_turn: Duration::ZERO,
            next_tick: Duration::ZERO,
            next_recovery: Duration::ZERO,
            recovery_pause: RETRY_FIRST,
        }
    }

    /// Opens the store. A disk that fails is no reason not to start: the runner goes on trying.
    pub fn open(&mut self, progress: Progress<'_>) -> Result<(), OpenError> {
        match self.recover(progress) {
            Err(OpenError::Io(error)) => self.fail(&error),
            other => other?,
        }
        Ok(())
    }

    /// Takes the jobs that wait, and does what is due. Gives the time until the next turn, or `None` to stop.
    pub fn turn(&mut self) -> Option<Duration> {
        let goes_on = self.guarded(Runner::try_turn).unwrap_or(true);
        let uptime = self.shared.now().uptime;
        let expected = self.pacing.next_small_commit(uptime).unwrap_or(Duration::MAX);
        self.next_turn = if self.jobs.has_jobs() { Duration::ZERO } else { self.next_due().min(expected) };
        goes_on.then(|| self.next_turn.saturating_sub(uptime))
    }

    fn next_due(&self) -> Duration {
        self.commit_due().map_or(self.next_tick, |due| due.min(self.next_tick))
    }

    /// Whether the batch may be admitted between turns: it overtakes no other, and reads nothing from the disk.
    pub fn takes_by_hand(&mut self, batch: &Batch) -> bool {
        batch.len() <= BY_HAND_ITEMS_MAX
            && !self.jobs.has_jobs()
            && !self.is_full()
            && self.writer.as_ref().is_some_and(|writer| writer.admission.is_routine(batch))
    }

    /// Returns whether the next turn has become due sooner.
    pub fn take_by_hand(&mut self, submission: Submission) -> bool {
        // A failure has answered the submission, and a later turn recovers from it.
        let _ = self.guarded(|runner| runner.take_batch(submission, None));
        self.note_gathering(self.reached.uptime);
        let due = self.next_due();
        let is_sooner = due < self.next_turn;
        self.next_turn = self.next_turn.min(due);
        is_sooner
    }

    /// Fails the store if `work` fails or panics: recovering from the disk is also the way out of a bug.
    pub fn guarded<T>(&mut self, work: impl FnOnce(&mut Runner) -> io::Result<T>) -> io::Result<T> {
        let outcome = catch_panic(|| work(self)).unwrap_or_else(|panic| Err(panic.into()));
        if let Err(error) = &outcome {
            self.fail(error);
        }
        outcome
    }

    fn try_turn(&mut self) -> io::Result<bool> {
        self.shared.heartbeat.fetch_add(1, SeqCst);
        let latecomers_until = self.pacing.latecomers_until(self.shared.now().uptime);
        self.jobs.collect();
        while !self.is_full()
            && let Some(job) = self.next_job(latecomers_until)
        {
            let goes_on = self.take(job)?;
            if !goes_on {
                return Ok(false);
            }
        }

        let now = self.shared.now();
        if now.uptime >= self.next_tick {
            self.next_tick = now.uptime + TICK;
            // Timers must not overtake readings that came in time and only wait for the disk.
            let has_backlog = self.jobs.has_jobs();
            self.tick(if has_backlog { self.reached } else { now })?;
        }
        self.note_gathering(now.uptime);
        if self.commit_due().is_some_and(|due| due <= now.uptime) {
            self.commit()?;
        }
        if self.writer.as_ref().is_some_and(|writer| writer.log_is_full(now)) {
            self.rotate()?;
        }
        Ok(true)
    }

    fn next_job(&mut self, latecomers_until: Duration) -> Option<Job> {
        self.jobs.next_collected().or_else(|| {
            let may_join = self.shared.now().uptime <= latecomers_until && self.jobs.has_jobs();
            if may_join { self.jobs.next_collected() } else { None }
        })
    }

    /// Sets the time of what is admitted next. Jobs from different edges may cross, but rules' timers never run backwards.
    fn advance(&mut self, moment: Moment) {
        self.reached = Moment { uptime: moment.uptime.max(self.reached.uptime), ..moment };
        if let Some(writer) = &mut self.writer {
            writer.admission.advance(self.reached);
        }
    }

    fn tick(&mut self, moment: Moment) -> io::Result<()> {
        self.advance(moment);
        self.observe_sources();
        let Some(writer) = &mut self.writer else { return self.recover_if_due() };
        let ticked = catch_panic(|| {
            failpoints::hit(Failpoint::Tick, || "");
            writer.admission.derive(|deriver, now, next_offset, out| deriver.tick(now, next_offset, out));
        });
        let had_panicked = std::mem::replace(&mut self.tick_has_panicked, ticked.is_err());
        if had_panicked && ticked.is_err() {
            // The timers that the last recovery kept may be what meets the bug.
            self.writer = None;
        }
        ticked?;

        // A tick never waits for maintenance: if that is busy, a later tick learns of its failure.
        self.shared.maintenance.try_lock().map_or(Ok(()), |maintenance| maintenance.check())
    }

    fn gathered(&self) -> Option<Gathered> {
        let writer = self.writer.as_ref()?;
        let pending = &writer.admission.pending;
        Some(Gathered {
            need: writer.need(),
            has_events: !pending.is_empty(),
            has_alert: pending.has_alert,
            waiters: self.waiters.len(),
        })
    }

    fn is_full(&self) -> bool {
        self.gathered().is_some_and(|gathered| gathered.is_full())
    }

    fn note_gathering(&mut self, uptime: Duration) {
        if self.gathered().is_some_and(|gathered| gathered.has_events) {
            self.pacing.note_gathering(uptime);
        }
    }

    fn commit_due(&self) -> Option<Duration> {
        self.pacing.commit_due(&self.gathered()?)
    }

    pub fn commit(&mut self) -> io::Result<()> {
        let now = self.shared.now();
        let gathered = self.gathered().filter(|gathered| gathered.has_events);
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let committed = writer.commit(now)?;
        if let Some(gathered) = gathered {
            self.shared.commits.fetch_add(1, SeqCst);
            self.pacing.note_commit(&gathered, now.uptime..self.shared.now().uptime);
        }
        self.answer(Ok(committed));
        self.source_watch.note_commit();
        self.recovery_pause = RETRY_FIRST;

        let fresh_hours = self.shared.shared_state.read().map_or(0, |state| state.tables.fresh_hour_count());
        if fresh_hours >= self.shared.limits.fresh_hours_max {
            let _ = self.wake_maintenance.try_send(());
        }
        Ok(())
    }

    /// Commits, and leaves the log to maintenance.
    pub fn rotate(&mut self) -> io::Result<()> {
        self.commit()?;
        if let Some(writer) = &mut self.writer {
            writer.rotate(self.shared.now())?;
        }
        let _ = self.wake_maintenance.try_send(());
        Ok(())
    }

    fn answer(&mut self, outcome: Result<Committed, StoreError>) {
        for waiter in self.waiters.drain(..) {
            waiter.answer(outcome.clone());
        }
        self.pacing.note_all_answered();
    }

    /// Drops the writer, refuses all that waits, and sets the time of the next recovery.
    fn fail(&mut self, error: &io::Error) {
        let refusal = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => StoreError::Full(error.to_string()),
            _ => StoreError::Unavailable(error.to_string()),
        };
        let earlier = self.shared.failure.lock().replace(refusal.clone());
        if earlier.is_none() {
            tracing::error!(%error, "the store has failed: nothing is acknowledged until it has recovered");
        }
        self.source_watch.note_failure(self.shared.now().uptime, error);
        self.shared.generation.fetch_add(1, SeqCst);
        if let Some(writer) = self.writer.take() {
            self.interrupted = Some(writer.admission.deriver);
        }
        self.next_recovery = self.shared.now().uptime + self.recovery_pause;
        self.recovery_pause = (self.recovery_pause * 2).min(RETRY_MAX);
        self.answer(Err(refusal));
    }

    /// For a job that came while the store had failed, or was prepared before it recovered.
    fn refusal(&self) -> StoreError {
        let failure = self.shared.failure.lock().clone();
        failure.unwrap_or_else(|| StoreError::Unavailable("it has just recovered".to_owned()))
    }

    fn recover_if_due(&mut self) -> io::Result<()> {
        if self.shared.now().uptime < self.next_recovery {
            return Ok(());
        }
        self.shared.maintenance.lock().probe()?;
        self.recover(&mut |_, _| {}).map_err(|error| match error {
            OpenError::Io(error) => error,
            other => io::Error::other(other),
        })?;
        tracing::info!("the store has recovered");
        Ok(())
    }

    fn recover(&mut self, progress: Progress<'_>) -> Result<(), OpenError> {
        debug_assert!(self.writer.is_none(), "nothing may write while the files are repaired");
        let shared = self.shared.clone();
        let mut beat = |done, total| {
            shared.heartbeat.fetch_add(1, SeqCst);
            progress(done, total);
        };
        let mut maintenance = shared.maintenance.lock();
        // A frame beyond this was refused, so it must not come back even if it reached the disk.
        let durable_offset = Writer::durable_offset(&shared.shared_state);
        maintenance.recover(durable_offset, &mut beat)?;
        drop(maintenance);

        self.advance(shared.now());
        let settings = shared.settings_after_recovery();
        let mut writer = Writer::new(shared.maintenance.clone(), settings, self.reached)?;
        writer.commit(self.reached)?;
        if let Some(earlier) = self.interrupted.take() {
            writer.admission.deriver.resume_delays(earlier, self.reached);
        }

        self.writer = Some(writer);
        self.tell_of_outage();
        shared.generation.fetch_add(1, SeqCst);
        *shared.failure.lock() = None;
        Ok(())
    }

    /// Commits what waits, and leaves the store sealed and checkpointed.
    pub fn stop(mut self) -> io::Result<()> {
        let rotated = self.rotate();
        self.writer = None;
        *self.shared.failure.lock() = Some(StoreError::Stopped);
        self.answer(Err(StoreError::Stopped));
        let closed = self.shared.maintenance.lock().close(self.shared.now());
        rotated.and(closed)
    }
}
