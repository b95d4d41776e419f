//! What the gateway needs of the operating system and its service manager: threads, signals, and a watchdog.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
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
const RESTARTED: &str = "MILLRACE_ALLOCATOR_TUNED";

/// glibc raises its threshold for mapping a block up to 32 MiB, and keeps what is freed below that in each thread's
/// own arena. The process would stay as large as all its threads ever were, whatever the memory budget says. These
/// settings give large blocks back at once, and let threads reuse each other's small ones. musl needs none.
const GLIBC_MALLOC_SETTINGS: [(&str, &str); 3] =
    [("MALLOC_ARENA_MAX", "2"), ("MALLOC_MMAP_THRESHOLD_", "1048576"), ("MALLOC_TRIM_THRESHOLD_", "4194304")];

/// glibc reads its settings only as a program starts, so this starts the program again in the same process. Settings
/// that are already in the environment stand. Call it before anything has been read or written.
pub fn tune_allocator() {
    let unset = GLIBC_MALLOC_SETTINGS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let unset: Vec<_> = unset.collect();
    // A program with raised privileges has these variables taken from it, and would start again for ever.
    let has_restarted = std::env::var_os(RESTARTED).is_some();
    if !cfg!(target_env = "gnu") || unset.is_empty() || has_restarted {
        return;
    }
    let mut arguments = std::env::args_os();
    if let (Ok(program), Some(name)) = (std::env::current_exe(), arguments.next()) {
        // It returns only if it fails, and the gateway then runs as it is.
        let _ = Command::new(program).arg0(name).args(arguments).envs(unset).env(RESTARTED, "1").exec();
    }
}

pub(super) fn runtime() -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(cores.min(WORKER_THREADS_MAX)).max_blocking_threads(BLOCKING_THREADS_MAX);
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
