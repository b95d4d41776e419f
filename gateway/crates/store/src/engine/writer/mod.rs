//! The commit, which is the only way into the stream.
//!
//! 1. Samples are written to the waveform file and synced, so that no event points to samples that are missing.
//! 2. The frame is appended to the log and synced. From here on, a recovery finds it.
//! 3. The frame is folded into the tables, where readers see it.
//! 4. A [`Committed`] lets the acknowledgements go out.
//!
//! What goes into a frame is left to `admission`, when to commit to `pacing`, and what follows an error to `runner`.
//! `jobs` says on which thread a batch is admitted, and `fold` takes the third step.

mod fold;
mod jobs;
mod pacing;
mod runner;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::{Moment, Settings};
use millrace_model::Offset;
use parking_lot::{Mutex, RwLock};

use self::fold::fold;
pub use self::jobs::Jobs;
pub use self::runner::{Runner, TICK};
use crate::engine::admission::{Admission, PendingFrame};
use crate::engine::failpoints::{self, Failpoint};
use crate::engine::maintenance::{Budget, SpaceNeeded};
use crate::engine::maintenance::{Maintenance, closed};
use crate::engine::settings::Limits;
use crate::stream::{Head, Log};
use crate::tables::SharedState;

/// Everything admitted so far is on disk. Only a finished commit makes one, and no acknowledgement goes out without.
#[derive(Clone, Copy, Debug)]
pub struct Committed(());

/// After any error a writer must be dropped: what it holds may be ahead of the disk.
pub struct Writer {
    pub admission: Admission,
    shared_state: Arc<SharedState>,
    maintenance: Arc<Mutex<Maintenance>>,
    budget: Arc<Budget>,
    head: Arc<RwLock<Head>>,
    /// The active log, and the uptime at which it was started. An idle gateway has none.
    log: Option<(Log, Duration)>,
}

impl Writer {
    /// For a store that [`Maintenance::recover`] has just opened.
    pub fn new(maintenance: Arc<Mutex<Maintenance>>, settings: Arc<Settings>, now: Moment) -> io::Result<Writer> {
        let (shared_state, budget) = maintenance.lock().shared();
        let mut state = shared_state.write().ok_or_else(closed)?;
        let head = Arc::new(RwLock::new(Head::new(state.tables.offset)));
        state.parts.heads.push(head.clone());
        let mut admission = Admission::new(&shared_state, &state, settings.clone(), &budget, now);
        drop(state);
        admission.advance(now);
        admission.configure(settings);
        Ok(Writer { admission, shared_state, maintenance, budget, head, log: None })
    }

    /// Makes admission anew from the tables, when a panic has left it in doubt. All that it admitted is committed.
    pub fn renew_admission(&mut self, settings: Arc<Settings>, now: Moment) -> io::Result<()> {
        assert!(self.admission.pending.is_empty(), "the tables must hold all that was admitted");
        let state = self.shared_state.read().ok_or_else(closed)?;
        let renewed = Admission::new(&self.shared_state, &state, settings.clone(), &self.budget, now);
        drop(state);
        let doubted = std::mem::replace(&mut self.admission, renewed);
        self.admission.waves = doubted.waves;
        self.admission.advance(now);
        self.admission.configure(settings);
        self.admission.deriver.resume_delays(doubted.deriver, now);
        Ok(())
    }

    pub fn limits(&self) -> &Limits {
        &self.budget.limits
    }

    /// What the next commit would write: to the log, and to the waveform file.
    pub fn need(&self) -> SpaceNeeded {
        self.admission.need()
    }

    pub fn commit(&mut self, now: Moment) -> io::Result<Committed> {
        if self.admission.pending.is_empty() {
            return Ok(Committed(()));
        }
        let need = self.need();
        if !self.budget.fits(&self.shared_state, need) {
            self.maintenance.lock().work(now, need)?;
        }

        let next = PendingFrame::new(self.admission.pending.last);
        let pending = std::mem::replace(&mut self.admission.pending, next);
        let (frame, kinds) = pending.frame.finish();

        let volume = &self.shared_state.volume;
        let mut waves = self.admission.waves.as_mut().filter(|_| pending.has_samples);
        if let Some(file) = &mut waves {
            file.flush(volume)?;
        }
        let (log, _) = match &mut self.log {
            Some(log) => log,
            None => self.log.insert((Log::create(volume, frame.after)?, now.uptime)),
        };
        log.append(&frame)?;
        failpoints::hit(Failpoint::Commit, || "");

        let mut state = self.shared_state.write().ok_or_else(closed)?;
        let mut head = self.head.write();
        let alerts_before = state.tables.fresh_alerts.len();
        let folded = fold(&frame, &mut head, &mut state.tables, |info| self.admission.catalog.share(info));
        folded.map_err(|_| io::Error::other("a frame just written does not decode"))?;
        debug_assert_eq!(state.tables.offset, pending.last, "each admitted event is in the frame");
        // The rules and the tables hold one copy of each alert between them.
        for (_, event) in &state.tables.fresh_alerts[alerts_before..] {
            self.admission.deriver.share_alert(event);
        }

        if let Some(file) = waves {
            let number = file.number();
            let bytes = file.bytes();
            state.waves.files.insert(number, frame.last);
            if bytes < self.budget.limits.wave_file_bytes_max {
                state.waves.active = Some((number, bytes));
            } else {
                // The next waveform begins another file.
                state.waves.active = None;
                self.admission.waves = None;
            }
        }
        state.log_bytes += frame.payload.len() as u64;
        if pending.has_backfill {
            state.arrivals.forget();
        } else {
            state.arrivals.note_commit(frame.after, now.arrived);
        }
        state.ring.push(frame, kinds);
        drop(head);
        drop(state);

        self.admission.committed();
        self.shared_state.announce(pending.last);
        Ok(Committed(()))
    }

    /// Whether the log is due to be sealed. An age limit can only evict what has been.
    pub fn log_is_full(&self, now: Moment) -> bool {
        let Some((log, started)) = &self.log else { return false };
        let limits = self.limits();
        let is_old = limits.log_age_max().is_some_and(|age_max| now.uptime >= *started + age_max);
        let head = self.head.read();
        let bytes = log.bytes().max(head.texts.memory_bytes());
        is_old || bytes >= limits.log_bytes_max || head.outline.readings >= limits.log_readings_max
    }

    /// Commits, and leaves the log to maintenance. If that is still behind with the last one, does its work first.
    pub fn rotate(&mut self, now: Moment) -> io::Result<()> {
        self.commit(now)?;
        let Some(log) = self.log.take() else { return Ok(()) };
        drop(log);
        let maintenance_is_behind = self.shared_state.read().is_some_and(|state| state.parts.heads.len() > 1);
        if maintenance_is_behind {
            self.maintenance.lock().work(now, SpaceNeeded::default())?;
        }

        self.head = Arc::new(RwLock::new(Head::new(self.admission.pending.last)));
        self.admission.waves = None;
        self.admission.repeats.rotated(self.admission.pending.last);
        let mut state = self.shared_state.write().ok_or_else(closed)?;
        debug_assert_eq!(state.parts.heads.len(), 1, "at most one full log waits to be sealed");
        state.parts.heads.push(self.head.clone());
        state.waves.active = None;
        state.frozen_log_bytes += std::mem::take(&mut state.log_bytes);
        Ok(())
    }

    /// The last offset known to be on disk.
    pub fn durable_offset(shared_state: &SharedState) -> Offset {
        shared_state.read().map_or(Offset::MAX, |state| state.tables.offset)
    }
}
