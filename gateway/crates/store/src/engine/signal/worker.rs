//! The signal thread's loop: takes batches with waveforms through the [`SignalStage`] and on to the writer, in order.
//!
//! Batches without waveforms go straight to the writer, unless an earlier batch of their source is still here.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use millrace_derive::Moment;
use millrace_model::catch_panic;
use parking_lot::Mutex;

use super::stage::SignalStage;
use crate::engine::inlet::Submission;
use crate::engine::shared::{Job, Shared};
use crate::engine::writer::{Jobs, TICK};

/// How many batches each source has in the signal stage. Its other batches follow them there, to stay in order.
type QueuedBySource = Arc<Mutex<HashMap<usize, usize>>>;

fn source_key(submission: &Submission) -> usize {
    Arc::as_ptr(&submission.source).addr()
}

/// Sends a batch to the signal thread or straight to the writer.
#[derive(Clone)]
pub struct Router {
    jobs: Jobs,
    /// `None` asks the signal thread to end.
    waveforms: Sender<Option<Submission>>,
    queued: QueuedBySource,
}

impl Router {
    /// A submission that cannot be sent is dropped, which answers it.
    pub fn route(&self, submission: Submission) {
        let mut queued = self.queued.lock();
        let source = source_key(&submission);
        if submission.batch.has_waveforms() || queued.contains_key(&source) {
            *queued.entry(source).or_default() += 1;
            let _ = self.waveforms.send(Some(submission));
        } else {
            drop(queued);
            self.jobs.submit(submission);
        }
    }

    pub fn stop_signal_thread(&self) {
        let _ = self.waveforms.send(None);
    }
}

pub struct SignalWorker {
    shared: Arc<Shared>,
    queue: Receiver<Option<Submission>>,
    jobs: Jobs,
    queued: QueuedBySource,
    stage: SignalStage,
    next_flush: Duration,
}

impl SignalWorker {
    /// Its queue is bounded in bytes by the inlet.
    pub fn new(shared: Arc<Shared>, jobs: Jobs) -> (SignalWorker, Router) {
        let (waveforms, queue) = mpsc::channel();
        let router = Router { jobs: jobs.clone(), waveforms, queued: QueuedBySource::default() };
        let stage = SignalStage::new(&shared);
        let queued = router.queued.clone();
        (SignalWorker { shared, queue, jobs, queued, stage, next_flush: Duration::ZERO }, router)
    }

    pub fn run(mut self) {
        while self.turn(TICK) {}
    }

    /// Waits up to `patience` for a batch, passes it on, and ends the windows that are due. Returns whether to go on.
    pub fn turn(&mut self, patience: Duration) -> bool {
        let received = self.queue.recv_timeout(patience);
        if self.stage.generation() != self.shared.generation() {
            self.stage = SignalStage::new(&self.shared);
        }
        self.stage.configure(&self.shared.settings.lock());

        // With a backlog, time has only come as far as the batch in hand: a channel's next block may be waiting.
        let reached = match received {
            Ok(Some(submission)) => self.pass_on(submission),
            Err(RecvTimeoutError::Timeout) => self.shared.now(),
            Ok(None) | Err(RecvTimeoutError::Disconnected) => {
                self.end_windows(None);
                return false;
            }
        };
        if reached.uptime >= self.next_flush {
            self.next_flush = reached.uptime + TICK;
            self.end_windows(Some(reached));
        }
        true
    }

    #[cfg(test)]
    pub fn has_backlog(&self) -> bool {
        !self.queued.lock().is_empty()
    }

    /// Returns when the batch reached the edge.
    fn pass_on(&mut self, submission: Submission) -> Moment {
        let batch = &submission.batch;
        let arrival = self.shared.arrival(batch);
        let is_wanted = batch.has_waveforms() && self.shared.limits.check_batch(batch).is_ok();
        let prepared = is_wanted.then(|| self.stage.prepare(batch, arrival));

        // Under the lock, so that the source's next batch cannot take the direct way before this one is queued.
        let source = source_key(&submission);
        let mut queued = self.queued.lock();
        self.jobs.send(Job::Batch(submission, prepared));
        let count = queued.remove(&source).unwrap_or(0);
        debug_assert!(count > 0, "the router counts each batch that it sends here");
        if count > 1 {
            queued.insert(source, count - 1);
        }
        arrival
    }

    /// Those that silence has ended by `now`, or without it all.
    fn end_windows(&mut self, now: Option<Moment>) {
        let mut features = Vec::new();
        // The channel that met the bug has been dropped, and the others are looked at again next time.
        if catch_panic(|| self.stage.flush(now, &mut features)).is_err() {
            self.shared.count_panic();
        }
        if !features.is_empty() {
            let ended = now.unwrap_or_else(|| self.shared.now());
            self.jobs.send(Job::Features { features, generation: self.stage.generation(), ended });
        }
    }
}
