//! Forwarding the stream to Kafka, an MQTT broker or an Influx-compatible store: at least once, in offset order.
//!
//! An uplink follows the stream from durable cursors, and has no queue of its own. The `batcher` reads and encodes.
//! The `sender` delivers through a `sink`, and moves the `cursors` behind what is acknowledged. The writer knows
//! nothing of any of it.

mod batcher;
mod check;
mod cursors;
mod encode;
mod line;
mod record;
mod sender;
mod settings;
mod sink;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use millrace_net::{Backoff, Next, Supervisor, host_name};
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::Outlet;
use millrace_store::follow::{Autosave, DurableCursor, StartError};
use millrace_store::query::Reader;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::batcher::Batcher;
use self::cursors::UplinkCursors;
use self::encode::Encoder;
use self::sender::Sender;
use self::settings::RecordKind;
pub use self::settings::UplinkSettings;
use self::sink::Sink;

const LAG_INTERVAL: Duration = Duration::from_millis(500);
/// What was acknowledged since the last save is sent again after a crash.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// Early, so that a gateway which keeps crashing still gets on.
const FIRST_SAVE: Duration = Duration::from_secs(1);

/// Runs one uplink until it is stopped. Trouble shows on its source.
pub async fn run(settings: UplinkSettings, outlet: Outlet, status: Status, stop: CancellationToken) {
    let source = status.source(SourceKind::Uplink, &settings.name);
    let mut supervisor = Supervisor::new([source.clone()], &stop);
    while supervisor.watch(keep_forwarding(&settings, &outlet, &source, &stop)).await == Next::Restart {}
    status.remove(SourceKind::Uplink, &settings.name);
}

/// The store may not be open yet, or a certificate not be there.
async fn keep_forwarding(settings: &UplinkSettings, outlet: &Outlet, source: &Arc<Source>, stop: &CancellationToken) {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
    while let Err(error) = forward(settings, outlet, source, stop).await {
        source.error(error);
        source.set_state(State::Down);
        if stop.run_until_cancelled(backoff.wait()).await.is_none() {
            break;
        }
    }
}

async fn forward(
    settings: &UplinkSettings,
    outlet: &Outlet,
    source: &Arc<Source>,
    stop: &CancellationToken,
) -> Result<(), StartError> {
    let reader = outlet.reader();
    let cursor_file = outlet.cursors()?;
    let stream_id = reader.stream_id()?.to_string();
    let cursors = UplinkCursors::load(&cursor_file, settings, reader.evicted_up_to()?, reader.offset()?);
    let gateway = settings.gateway.clone().unwrap_or_else(host_name);
    let sink = Sink::new(settings, &gateway, &stream_id).map_err(StartError::Setup)?;
    let encoder = Encoder::new(settings, &gateway, &stream_id).map_err(StartError::Setup)?;
    for counter in ["set_aside", "gaps", "gap_offsets"] {
        source.count(counter, 0);
    }
    let mut autosave = Autosave::new(outlet, source, &cursors.in_saving_order(), SAVE_INTERVAL);
    // A new uplink's start must outlive a crash, or `start = "now"` would skip what came in between.
    autosave.save().await;
    autosave.hasten(FIRST_SAVE);

    // One batch is encoded while another is on its way.
    let (batches, encoded) = mpsc::channel(1);
    let batcher = Arc::new(Batcher {
        reader: reader.clone(),
        settings: settings.clone(),
        encoder,
        source: source.clone(),
        batches,
    });
    let mut sender = Sender::new(sink, encoded, source.clone(), settings.bytes_per_second.map(|cap| cap.0));
    tokio::select! {
        () = stop.cancelled() => {}
        () = batcher.follow_events(&cursors.events, &cursors.catalog) => {}
        () = batcher.follow_hourly(&cursors.hourly), if settings.sends(RecordKind::Hourly) => {}
        () = sender.run() => {}
        () = show_and_save(&cursors.events, &mut autosave, &reader, source) => {}
    }
    tokio::join!(sender.sink.close(), autosave.save());
    Ok(())
}

/// Shows the lag and saves the cursors, also while the far end is down. Never returns.
async fn show_and_save(events: &DurableCursor, autosave: &mut Autosave, reader: &Reader, source: &Source) {
    loop {
        source.gauge("offset", events.get().unwrap_or_default());
        // The batcher reports a store that cannot be read.
        let _ = events.show_lag(reader, source);
        tokio::time::sleep(LAG_INTERVAL).await;
        autosave.save_if_due().await;
    }
}
