//! The running gateway: starts the store and then the edges, reloads them, and stops them in the other order.

mod audit;
mod commissioning;
mod entries;
mod gateway;
mod log;
mod probes;
mod process;

use std::io::Write;
use std::path::PathBuf;

use commissioning::Request;
use gateway::Gateway;
use log::Log;
use millrace_model::Note;
use millrace_sim::Demo;
use process::{Signals, notify};
use sd_notify::NotifyState;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, Overrides};

/// Where the config comes from, so that a reload can read it again.
#[derive(Clone)]
pub struct ConfigSource {
    pub file: Option<PathBuf>,
    pub overrides: Overrides,
}

/// Runs until SIGTERM or SIGINT, with the demo's plant beside it if there is one.
pub fn run(config: Config, source: ConfigSource, demo: Option<Demo>) -> Result<(), String> {
    millrace_memory::tune_allocator();
    let log = Log::start().map_err(|error| format!("cannot start the log: {error}"))?;
    process::raise_file_limit();
    let runtime = process::runtime().map_err(|error| format!("cannot start threads: {error}"))?;
    let outcome = runtime.block_on(serve(config, source, demo));
    // What is still running is a query whose client has gone, or a recovery that the next start does again.
    runtime.shutdown_background();
    if outcome.is_err() && !log.flush() {
        // Reporting the error would block for ever.
        std::process::exit(1);
    }
    outcome
}

async fn serve(config: Config, source: ConfigSource, demo: Option<Demo>) -> Result<(), String> {
    let mut signals = Signals::listen().map_err(|error| format!("cannot listen for signals: {error}"))?;
    let (requester, mut requests) = mpsc::channel(1);
    let mut gateway = tokio::select! {
        started = process::with_extended_timeout(Gateway::start(config, requester)) => started?,
        () = signals.stop.received() => return Ok(()),
    };
    let mqtt = gateway.mqtt_address().map_or("off".to_owned(), |address| address.to_string());
    let plant = demo.and_then(|demo| start_plant(demo, &gateway));
    tracing::info!(http = %gateway.url(), %mqtt, "ready");
    notify(&[NotifyState::Ready]);
    let watchdog = AbortOnDropHandle::new(tokio::spawn(process::feed_watchdog(gateway.engine())));
    tokio::spawn(gateway.engine().ingest().memory().clone().trim_allocator());

    loop {
        tokio::select! {
            () = signals.stop.received() => break,
            _ = signals.hangup.recv() => drop(reload(&mut gateway, &source, by_signal()).await),
            stream_id = gateway.first_opening() => gateway.adopt(stream_id).await,
            Some(request) = requests.recv() => match request {
                Request::Reload(author, reply) => drop(reply.send(reload(&mut gateway, &source, author).await)),
                Request::Fragment(change, reply) => drop(reply.send(gateway.change_fragment(change).await)),
            },
        }
    }

    tracing::info!("stopping");
    notify(&[NotifyState::Stopping]);
    drop((plant, requests, watchdog));
    tokio::select! {
        stopped = process::with_extended_timeout(gateway.stop()) => stopped,
        () = signals.stop.received() => Err("told again to stop: the next start recovers the store".to_owned()),
    }
}

fn by_signal() -> Note {
    Note { by: Some("SIGHUP".to_owned()), comment: None }
}

async fn reload(gateway: &mut Gateway, source: &ConfigSource, author: Note) -> Result<(), String> {
    let since = NotifyState::monotonic_usec_now().unwrap_or(NotifyState::MonotonicUsec(0));
    notify(&[NotifyState::Reloading, since]);
    let outcome = match Config::load(source.file.as_deref(), &source.overrides) {
        Ok(config) => gateway.reload(config, author).await,
        Err(report) => Err(report.to_string()),
    };
    match &outcome {
        Ok(()) => tracing::info!("the config is reloaded"),
        Err(cause) => tracing::error!("the config stays as it was:\n{cause}"),
    }
    notify(&[NotifyState::Ready]);
    outcome
}

/// The plant has a thread of its own, as making a day of vibration would otherwise hold up the edges.
fn start_plant(demo: Demo, gateway: &Gateway) -> Option<DropGuard> {
    let broker = gateway.mqtt_address()?;
    let folder = gateway.data_dir().to_owned();
    let stop = CancellationToken::new();
    let runtime = tokio::runtime::Handle::current();
    let stopped = stop.clone();
    tokio::task::spawn_blocking(move || {
        if let Some(Err(error)) = runtime.block_on(stopped.run_until_cancelled(demo.run(broker, &folder))) {
            tracing::error!("the simulated plant has stopped: {error}");
        }
    });
    let greeting = format!("The demo plant is running. Open {}/ and stop it with Ctrl-C.", gateway.url());
    // Not `println`, which panics if the reader has gone, and not on this thread, since a full pipe blocks.
    tokio::task::spawn_blocking(move || writeln!(std::io::stdout(), "{greeting}"));
    Some(stop.drop_guard())
}
