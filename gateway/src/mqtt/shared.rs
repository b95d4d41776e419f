//! What every connection and subscription needs from the rest of the gateway. A reload swaps parts of it in place.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::MqttSettings;
use super::hub::{Hub, Will};
use super::intake::Intake;
use super::relay::Sender;
use crate::access::Access;
use crate::decode::Decoder;
use crate::engine::{Ingest, Inlet, Urgency};
use crate::model::Time;
use crate::net::Pool;
use crate::status::{Source, Status};

/// What unfinished packets may hold, over all clients.
const UNFINISHED_BYTES_MAX: usize = 32 << 20;

pub struct Shared {
    pub hub: Mutex<Hub>,
    pub decoder: RwLock<Arc<Decoder>>,
    pub source_sensors_max: AtomicU64,
    pub pool: Pool,
    pub access: Access,
    pub ingest: Ingest,
    pub status: Status,
}

impl Shared {
    pub fn new(settings: &MqttSettings, access: Access, ingest: Ingest, status: Status) -> Shared {
        Shared {
            hub: Mutex::new(Hub::new(settings.limits())),
            decoder: RwLock::new(Arc::new(settings.decoder())),
            source_sensors_max: AtomicU64::new(settings.source_sensors_max),
            pool: Pool::new(UNFINISHED_BYTES_MAX),
            access,
            ingest,
            status,
        }
    }

    pub fn intake(&self, source: &Arc<Source>, now: Time) -> Intake {
        Intake::new(self.decoder.read().clone(), source.clone(), now)
    }

    pub fn inlet(&self, source: &Arc<Source>) -> Inlet {
        self.ingest.inlet(source.clone(), self.source_sensors_max.load(Ordering::Relaxed))
    }

    /// A will is a message like any other: it goes to the subscribers, and its readings are stored.
    pub async fn execute(&self, will: Will) {
        let Will { message, grant, source, .. } = will;
        let mut intake = self.intake(&source, Time::now());
        if grant.revoked.is_cancelled() {
            return;
        } else if intake.take_from(&grant, &message.topic, &message.payload) {
            let sender = Sender { grant: &grant, source: &source, session: None };
            self.relay(
                &mut self.hub.lock(),
                sender,
                (&message.topic, message.retain),
                || message.clone(),
                Instant::now(),
            );
        }
        drop(intake.submit(&self.inlet(&source), Urgency::Lazy).await);
    }
}
