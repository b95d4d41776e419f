//! The heartbeat: counts the seconds in which the gateway can store.

use std::time::Duration;

use millrace_store::engine::Outlet;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval};

/// A slow sync costs the heartbeat a count. A writer that is stuck for this many seconds also makes values invalid.
const STUCK_SECONDS_MAX: u64 = 10;

#[derive(Clone, Copy)]
pub struct Beat {
    pub seconds: u64,
    pub is_storing: bool,
}

pub struct Pulse {
    outlet: Outlet,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    seconds: u64,
    /// In a row.
    seconds_stuck: u64,
}

impl Pulse {
    pub fn new(outlet: Outlet) -> Pulse {
        Pulse { outlet, counts: Mutex::default() }
    }

    pub fn beat(&self) -> Beat {
        let is_healthy = self.outlet.health().is_ok();
        let counts = self.counts.lock();
        Beat { seconds: counts.seconds, is_storing: is_healthy && counts.seconds_stuck < STUCK_SECONDS_MAX }
    }

    /// Never returns.
    pub async fn run(&self) {
        let mut ticks = interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        loop {
            let before = self.outlet.heartbeat();
            ticks.tick().await;
            let has_moved = self.outlet.heartbeat() != before;
            let is_healthy = self.outlet.health().is_ok();
            let mut counts = self.counts.lock();
            counts.seconds += u64::from(has_moved && is_healthy);
            counts.seconds_stuck = if has_moved { 0 } else { counts.seconds_stuck + 1 };
        }
    }
}
