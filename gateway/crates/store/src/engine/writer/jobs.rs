//! How jobs reach the writer: through its queue, or by hand while its thread sleeps.
//!
//! Waking a thread costs several times what admitting a reading does, and many devices send one at a time. So whoever
//! finds the writer idle admits a brief batch itself, and the thread wakes only for the commit. There is still one
//! writer: the [`Runner`] is behind a lock, which its thread holds from waking to sleeping.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use parking_lot::Mutex;

use super::Runner;
use crate::engine::inlet::Submission;
use crate::engine::shared::Job;

/// Room for this many collected jobs is kept from one turn to the next.
const RETAINED_CAPACITY: usize = 1024;

/// The writer's end of [`Jobs`]. It tells those that it has collected from those that have come since.
pub struct JobQueue {
    incoming: Receiver<Job>,
    collected: VecDeque<Job>,
}

impl JobQueue {
    pub fn collect(&mut self) {
        loop {
            match self.incoming.try_recv() {
                Ok(job) => self.collected.push_back(job),
                Err(TryRecvError::Disconnected) => return self.collected.push_back(Job::Stop),
                Err(TryRecvError::Empty) => return,
            }
        }
    }

    pub fn next_collected(&mut self) -> Option<Job> {
        if self.collected.is_empty() {
            self.collected.shrink_to(RETAINED_CAPACITY);
        }
        self.collected.pop_front()
    }

    pub fn has_jobs(&mut self) -> bool {
        self.collect();
        !self.collected.is_empty()
    }
}

/// The writer ends once every clone is gone.
#[derive(Clone)]
pub struct Jobs {
    /// It is bounded in bytes by the inlet.
    queue: Sender<Job>,
    writer: Arc<WriterThread>,
}

#[derive(Default)]
struct WriterThread {
    /// `None` before the thread starts and after it ends.
    runner: Mutex<Option<Runner>>,
    thread: OnceLock<Thread>,
}

impl Jobs {
    pub fn new() -> (Jobs, JobQueue) {
        let (queue, incoming) = mpsc::channel();
        (Jobs { queue, writer: Arc::default() }, JobQueue { incoming, collected: VecDeque::new() })
    }

    /// A job that cannot be sent is dropped, which answers it.
    pub fn send(&self, job: Job) {
        let _ = self.queue.send(job);
        self.wake();
    }

    /// For a batch without waveforms. It never waits for the writer.
    pub fn submit(&self, submission: Submission) {
        let mut idle = self.writer.runner.try_lock();
        let runner = idle.as_deref_mut().and_then(Option::as_mut);
        let Some(runner) = runner.and_then(|runner| runner.takes_by_hand(&submission.batch).then_some(runner)) else {
            drop(idle);
            return self.send(Job::Batch(submission, None));
        };
        let must_wake = runner.take_by_hand(submission);
        drop(idle);
        if must_wake {
            self.wake();
        }
    }

    fn wake(&self) {
        if let Some(thread) = self.writer.thread.get() {
            thread.unpark();
        }
    }

    /// Starts the writer's thread. Call it before the first job.
    pub fn start(&self, runner: Runner, builder: thread::Builder) -> io::Result<JoinHandle<io::Result<()>>> {
        *self.writer.runner.lock() = Some(runner);
        let writer = self.writer.clone();
        let handle = builder.spawn(move || writer.run())?;
        self.writer.thread.get_or_init(|| handle.thread().clone());
        Ok(handle)
    }

    /// Lets the simulation, which has no threads, lend its runner as if that were idle, and take it back.
    #[cfg(test)]
    pub fn swap_runner(&self, runner: &mut Option<Runner>) {
        std::mem::swap(runner, &mut self.writer.runner.lock());
    }
}

impl WriterThread {
    fn run(&self) -> io::Result<()> {
        loop {
            let mut runner = self.runner.lock();
            match runner.as_mut().and_then(Runner::turn) {
                Some(Duration::ZERO) => {}
                Some(patience) => {
                    drop(runner);
                    // It returns at once if a job has come since the last time.
                    thread::park_timeout(patience);
                }
                None => return runner.take().map_or(Ok(()), Runner::stop),
            }
        }
    }
}
