//! What every connection and subscription needs from the rest of the gateway. A reload swaps parts of it in place.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use millrace_decode::Decoder;
use millrace_memory::{Arrivals, Exhausted, Memory, Reservation};
use millrace_model::Time;
use millrace_net::access::Access;
use millrace_status::{Source, Status};
use millrace_store::engine::{Ingest, Inlet};
use parking_lot::{Mutex, RwLock};

use super::hub::Hub;
use super::intake::Intake;
use super::settings::MqttSettings;

/// A larger message is decoded only once there is room for what it may come to.
pub const SMALL_MESSAGE_BYTES_MAX: usize = 128 << 10;
const ROOM_WAIT_MAX: Duration = Duration::from_secs(60);

pub struct Shared {
    pub hub: Mutex<Hub>,
    pub decoder: RwLock<Arc<Decoder>>,
    pub source_sensors_max: AtomicU64,
    pub arrivals: Arrivals,
    pub access: Access,
    pub ingest: Ingest,
    pub status: Status,
}

impl Shared {
    pub fn new(settings: &MqttSettings, access: Access, ingest: Ingest, status: Status) -> Shared {
        Shared {
            hub: Mutex::new(Hub::new(settings.limits(), ingest.memory())),
            decoder: RwLock::new(Arc::new(settings.decoder())),
            source_sensors_max: AtomicU64::new(settings.source_sensors_max),
            arrivals: Arrivals::new(ingest.memory()),
            access,
            ingest,
            status,
        }
    }

    pub fn intake(&self, source: &Arc<Source>, now: Time) -> Intake {
        Intake::new(self.decoder.read().clone(), source.clone(), now)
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
