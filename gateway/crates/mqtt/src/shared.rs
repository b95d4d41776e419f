//! What every connection and subscription needs from the rest of the gateway. A reload swaps parts of it in place.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use millrace_decode::StoredMetric;
use millrace_memory::{Arrivals, Exhausted, Memory, Reservation};
use millrace_model::{Quality, Reason, Selector, Time};
use millrace_net::access::Access;
use millrace_status::{Source, Status};
use millrace_store::engine::{Ingest, Inlet};
use millrace_store::query::{Reader, ReadingRow};
use parking_lot::{Mutex, RwLock};

use super::hub::Hub;
use super::intake::{Intake, Mapping};
use super::settings::MqttSettings;

/// A larger message is decoded only once there is room for what it may come to.
pub const SMALL_MESSAGE_BYTES_MAX: usize = 128 << 10;
const ROOM_WAIT_MAX: Duration = Duration::from_secs(60);

pub struct Shared {
    pub hub: Mutex<Hub>,
    pub mapping: RwLock<Arc<Mapping>>,
    pub source_sensors_max: AtomicU64,
    pub arrivals: Arrivals,
    pub access: Access,
    pub ingest: Ingest,
    pub status: Status,
}

impl Shared {
    pub fn new(settings: &MqttSettings, access: Access, ingest: Ingest, status: Status) -> Shared {
        let mapping = Mapping::new(settings.decoder(), settings, &status, ingest.memory());
        Shared {
            hub: Mutex::new(Hub::new(settings.limits(), ingest.memory(), Instant::now())),
            mapping: RwLock::new(Arc::new(mapping)),
            source_sensors_max: AtomicU64::new(settings.source_sensors_max),
            arrivals: Arrivals::new(ingest.memory()),
            access,
            ingest,
            status,
        }
    }

    pub fn remap(&self, settings: &MqttSettings) {
        let mut mapping = self.mapping.write();
        let decoder = mapping.decoder.remapped(&settings.map, &settings.ignore);
        *mapping = Arc::new(Mapping::new(decoder, settings, &self.status, self.memory()));
    }

    /// Lets a Sparkplug death reach the metrics that were born before the gateway started.
    pub fn recall_metrics_from(&self, reader: Reader) {
        self.mapping.read().decoder.recall_with(move |prefix| {
            // While the store cannot be read it cannot store a death either.
            let rows = reader.latest(&Selector::one(format!("{prefix}*"))).map(|answer| answer.rows);
            rows.into_iter().flatten().filter_map(stored_metric).collect()
        });
    }

    pub fn intake(&self, source: &Arc<Source>, now: Time) -> Box<Intake> {
        Box::new(Intake::new(self.mapping.read().clone(), source.clone(), now))
    }

    pub fn memory(&self) -> &Memory {
        self.ingest.memory()
    }

    /// Waits for the memory to decode and commit one large message.
    ///
    /// Decoding changes what is known of a Sparkplug node, so it cannot be tried and done again. The guess is generous.
    pub async fn room_for(&self, message_bytes: usize) -> Result<Reservation, Exhausted> {
        let memory = self.memory();
        let bytes = memory.bound_for_message(message_bytes);
        memory.reserve(memory.purpose_of_write(bytes), bytes, ROOM_WAIT_MAX).await
    }

    pub fn inlet(&self, source: &Arc<Source>) -> Inlet {
        self.ingest.inlet(source.clone(), self.source_sensors_max.load(Ordering::Relaxed))
    }
}

/// `None` for a sensor that only lies under a node's name, such as a feature of its waveform.
fn stored_metric(ReadingRow { sensor, reading, .. }: ReadingRow) -> Option<StoredMetric> {
    let is_offline = reading.quality == Quality::Bad(Reason::Offline);
    (sensor.meta.reporting == StoredMetric::REPORTING).then(|| StoredMetric {
        sensor: sensor.name.clone(),
        time: reading.time,
        is_offline,
    })
}
