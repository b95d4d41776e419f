//! Keeps a long-running task running: a panic, or an end that nobody asked for, starts it again after a pause.
//!
//! The task's owner holds the loop, so whatever it keeps outside the watched future, such as a cursor or a socket,
//! outlives a crash. Meanwhile the task's sources are down, with the cause.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use millrace_model::Panic;
use millrace_status::{Outage, Source};
use tokio_util::sync::CancellationToken;

use super::Backoff;

const PAUSE_FIRST: Duration = Duration::from_millis(250);
const PAUSE_MOST: Duration = Duration::from_secs(5);
/// A run that lasted this long was a success, so the pause starts over.
const STEADY: Duration = Duration::from_secs(30);

/// When a task that has failed runs again, and how that is shown. A thread uses it without a [`Supervisor`].
pub struct Restarts {
    sources: Vec<Arc<Source>>,
    backoff: Backoff,
    due: Instant,
    outages: Vec<Outage>,
}

impl Restarts {
    pub fn new(sources: impl IntoIterator<Item = Arc<Source>>) -> Restarts {
        let backoff = Backoff::new(PAUSE_FIRST, PAUSE_MOST);
        Restarts { sources: Vec::from_iter(sources), backoff, due: Instant::now(), outages: Vec::new() }
    }

    /// The sources are down from now until [`Restarts::recovered`].
    pub fn failed(&mut self, cause: &str) {
        if self.due.elapsed() >= STEADY {
            self.backoff.reset();
        }
        self.due = Instant::now() + self.backoff.next_delay();
        self.outages = self.sources.iter().map(|source| source.outage(cause)).collect();
        self.sources.iter().for_each(|source| source.count("restarts", 1));
    }

    pub fn recovered(&mut self) {
        self.outages.clear();
    }

    /// What is left of the pause.
    pub fn pause(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Restart,
    Stop,
}

pub struct Supervisor {
    restarts: Restarts,
    stop: CancellationToken,
}

impl Supervisor {
    pub fn new(sources: impl IntoIterator<Item = Arc<Source>>, stop: &CancellationToken) -> Supervisor {
        Supervisor { restarts: Restarts::new(sources), stop: stop.clone() }
    }

    /// Runs a task that ends by itself at the stop. If it ends sooner, this returns once it is time to run it again.
    pub async fn watch(&mut self, task: impl Future) -> Next {
        self.restarts.recovered();
        let panic = AssertUnwindSafe(task).catch_unwind().await.err().map(Panic::from);
        if self.stop.is_cancelled() {
            return Next::Stop;
        }
        let cause = panic.map_or_else(|| "an unexpected end".to_owned(), |panic| panic.to_string());
        self.restarts.failed(&format!("restarting after {cause}"));
        let pause = tokio::time::sleep(self.restarts.pause());
        self.stop.run_until_cancelled(pause).await.map_or(Next::Stop, |()| Next::Restart)
    }

    /// As [`Supervisor::watch`], for a task that is simply dropped at the stop.
    pub async fn watch_until_stop(&mut self, task: impl Future) -> Next {
        let stop = self.stop.clone();
        self.watch(stop.run_until_cancelled(task)).await
    }
}

#[cfg(test)]
mod tests {
    use millrace_status::{SourceKind, State, Status};
    use tokio::sync::mpsc;

    use super::*;
    use crate::Task;

    #[tokio::test]
    async fn a_task_that_panics_or_ends_is_down_with_the_cause_until_it_runs_again() {
        let source = Status::default().source(SourceKind::Uplink, "up");
        let (announce, mut runs) = mpsc::unbounded_channel();
        let watched = source.clone();
        let task = Task::spawn(async move |stop| {
            let mut supervisor = Supervisor::new([watched.clone()], &stop);
            let mut count = 0;
            let run = async |count: u32| {
                watched.set_state(State::Up);
                announce.send(count).unwrap();
                match count {
                    0 => panic!("a poisoned event"),
                    1 => {}
                    _ => std::future::pending().await,
                }
            };
            while supervisor.watch_until_stop(run(count)).await == Next::Restart {
                count += 1;
            }
        });
        for cause in ["a poisoned event", "unexpected end"] {
            runs.recv().await.unwrap();
            let report = source.report();
            assert_eq!(report.state, State::Down);
            assert!(report.last_error.unwrap().contains(cause));
        }
        assert_eq!(runs.recv().await, Some(2));
        assert_eq!(source.report().state, State::Up);
        task.stop().await;
        assert_eq!(source.report().counters.more["restarts"], 2, "a stop is no failure");
    }
}
