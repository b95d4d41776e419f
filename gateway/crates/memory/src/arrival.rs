//! Room for request bodies and MQTT packets while they arrive.
//!
//! Room is taken as bytes come, from a [`Pool`]. Large messages of all listeners share one, and each listener has its
//! own for the rest, so that uploads which wait for their turn hold up no device.

use super::{Memory, Purpose, Reservation};
use crate::{Claim, Pool};

const SMALL_MESSAGE_BYTES_MAX: usize = 1 << 20;
/// The budget is told in steps of this size, so that a quiet connection never takes its lock.
const STEP_BYTES: usize = 4 << 10;

/// One listener's room. Clones share it.
#[derive(Clone)]
pub struct Arrivals {
    memory: Memory,
    small: Pool,
}

impl Arrivals {
    pub fn new(memory: &Memory) -> Arrivals {
        Arrivals { memory: memory.clone(), small: Pool::new(memory.size() / 32) }
    }

    pub fn begin(&self) -> Arrival {
        Arrival {
            arrivals: self.clone(),
            small: Claim::default(),
            large: Claim::default(),
            counted: self.memory.charge(Purpose::Bodies, 0),
        }
    }
}

/// What one client holds, until this is dropped.
///
/// `message_bytes` is the size of the whole message, or a bound on it.
pub struct Arrival {
    arrivals: Arrivals,
    small: Claim,
    large: Claim,
    counted: Reservation,
}

impl Arrival {
    pub fn covers(&self, wanted_bytes: usize, message_bytes: usize) -> bool {
        let claim = if message_bytes <= SMALL_MESSAGE_BYTES_MAX { &self.small } else { &self.large };
        claim.lacking_bytes(wanted_bytes) == 0
    }

    /// Waits until it covers `wanted_bytes`. The future may be dropped.
    pub async fn cover(&mut self, wanted_bytes: usize, message_bytes: usize) {
        let (pool, claim) = match message_bytes <= SMALL_MESSAGE_BYTES_MAX {
            true => (&self.arrivals.small, &mut self.small),
            false => (&self.arrivals.memory.0.large_messages, &mut self.large),
        };
        let lacking_bytes = claim.lacking_bytes(wanted_bytes);
        if lacking_bytes > 0 {
            claim.add(pool.claim(lacking_bytes).await);
        }
    }

    /// Tells the budget what the client's buffers hold.
    pub fn count(&mut self, held_bytes: usize) {
        self.counted.resize(held_bytes / STEP_BYTES * STEP_BYTES);
    }

    /// The message has been handed on.
    pub fn release(&mut self) {
        self.small = Claim::default();
        self.large = Claim::default();
    }
}
