//! What the gateway needs of the operating system and its service manager: threads, signals, and a watchdog.

use std::io;
use std::time::Duration;

use millrace_store::engine::Engine;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

/// The edges wait far more than they work, and every thread costs memory.
const WORKER_THREADS_MAX: usize = 4;
const BLOCKING_THREADS_MAX: usize = 64;
const OPEN_FILES_WANTED: u64 = 1 << 17;

pub(super) fn runtime() -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // One core is left to the writer. Workers that compete with it only pass tasks back and forth.
    let workers = (cores - 1).clamp(1, WORKER_THREADS_MAX);
    builder.worker_threads(workers).max_blocking_threads(BLOCKING_THREADS_MAX);
    builder.thread_name("edge").enable_all().build()
}

/// The usual limit of 1,024 is less than the connections that the listeners allow.
pub(super) fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(OPEN_FILES_WANTED);
    if limit.current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })
    {
        tracing::warn!("cannot raise the limit on open files to {wanted}: {error}");
    }
}

pub(super) struct Signals {
    pub stop: Stop,
    pub hangup: Signal,
}

pub(super) struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Signals> {
        let stop = Stop { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? };
        Ok(Signals { stop, hangup: signal(SignalKind::hangup())? })
    }
}

impl Stop {
    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Does nothing unless systemd started us.
pub(super) fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot reach the service manager: {error}");
    }
}

/// Keeps systemd from timing out a start or stop that is merely long, such as a rebuild on a slow card.
pub(super) async fn with_extended_timeout<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    // An hour, after which it is more likely stuck.
    for _ in 0..360 {
        match tokio::time::timeout(Duration::from_secs(10), &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => notify(&[NotifyState::ExtendTimeoutUsec(30_000_000)]),
        }
    }
    work.await
}

/// Feeds systemd's watchdog for as long as both the writer's thread and this runtime are moving.
pub(super) async fn feed_watchdog(engine: Engine) {
    let Some(timeout) = sd_notify::watchdog_enabled().filter(|timeout| !timeout.is_zero()) else { return };
    let mut seen = engine.heartbeat();
    loop {
        sleep(timeout / 4).await;
        let heartbeat = engine.heartbeat();
        if heartbeat != seen {
            notify(&[NotifyState::Watchdog]);
        }
        seen = heartbeat;
    }
}
