//! Forwarding the stream to Kafka, an MQTT broker or an Influx-compatible store: at least once, in offset order.
//!
//! An uplink is a reader of the stream with a durable cursor, and has no queue of its own. `feed` reads and encodes,
//! `pump` sends through a `sink`, and `progress` keeps what was acknowledged. The writer knows nothing of any of it.

mod encode;
mod feed;
mod line;
mod progress;
mod pump;
mod record;
mod settings;
mod sink;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use millrace_net::{Backoff, Next, Supervisor};
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::Engine;
use millrace_store::query::Reader;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::encode::Encoder;
use self::feed::Feed;
use self::progress::Progress;
use self::pump::Pump;
use self::record::Lane;
use self::settings::Cargo;
pub use self::settings::UplinkSettings;
use self::sink::Sink;

/// Runs one uplink until it is stopped. Trouble shows on its source.
pub async fn run(settings: UplinkSettings, engine: Engine, status: Status, stop: CancellationToken) {
    let source = status.source(SourceKind::Uplink, &settings.name);
    let mut supervisor = Supervisor::new([source.clone()], &stop);
    while supervisor.watch(keep_forwarding(&settings, &engine, &source, &stop)).await == Next::Restart {}
    status.remove(SourceKind::Uplink, &settings.name);
}

/// The store may not be open yet, or a certificate not be there.
async fn keep_forwarding(settings: &UplinkSettings, engine: &Engine, source: &Arc<Source>, stop: &CancellationToken) {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
    while let Err(error) = forward(settings, engine, source, stop).await {
        source.error(error);
        source.set_state(State::Down);
        if stop.run_until_cancelled(backoff.wait()).await.is_none() {
            break;
        }
    }
}

async fn forward(
    settings: &UplinkSettings,
    engine: &Engine,
    source: &Arc<Source>,
    stop: &CancellationToken,
) -> Result<(), String> {
    let (reader, cursors) = (&Reader::new(engine.shared_state()), engine.cursors().map_err(|error| error.to_string())?);
    let bounds = reader.stream_id().and_then(|id| Ok((id.to_string(), reader.evicted_up_to()?, reader.offset()?)));
    let (stream_id, oldest, newest) = bounds.map_err(|error| error.to_string())?;
    let gateway = settings.gateway.clone().unwrap_or_else(host_name);
    let (sink, encoder) = (Sink::new(settings, &gateway, &stream_id)?, Encoder::new(settings, &gateway, &stream_id)?);
    for counter in ["set_aside", "gaps", "gap_offsets"] {
        source.count(counter, 0);
    }
    let progress = Arc::new(Progress::open(cursors, settings, oldest, newest));
    progress.save(source).await;

    // One parcel is packed while another is on its way.
    let (parcels, packed) = mpsc::channel(1);
    let feed = Arc::new(Feed {
        reader: reader.clone(),
        settings: settings.clone(),
        encoder,
        source: source.clone(),
        parcels,
        packed_up_to: 0.into(),
    });
    let mut pump =
        Pump::new(sink, packed, progress.clone(), source.clone(), settings.bytes_per_second.map(|cap| cap.0));
    let place = |lane| progress.get(lane).unwrap_or_default();
    tokio::select! {
        () = stop.cancelled() => {}
        () = feed.follow_events(place(Lane::Events), progress.get(Lane::Catalog).is_none()) => {}
        () = feed.follow_hourly(place(Lane::Hourly)), if settings.sends(Cargo::Hourly) => {}
        () = pump.run() => {}
        () = progress.keep(reader, source) => {}
    }
    tokio::join!(pump.sink.close(), progress.save(source));
    Ok(())
}

fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    if name.trim().is_empty() { "millrace" } else { name.trim() }.to_owned()
}
