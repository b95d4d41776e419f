//! How long to leave alone what keeps failing on a shared bus.
//!
//! Unlike `net::Backoff`, it has no jitter, and its shortest wait follows what each failure cost.

use std::time::Duration;

/// After wasting a link's time, stay away this many times as long: waste then takes a fifth of it at most.
pub const REST_PER_WASTE: u32 = 4;

const WAIT_MIN: Duration = Duration::from_millis(250);

/// A wait that grows by half with each failure in a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    wait: Duration,
}

impl Backoff {
    /// The wait after another failure. It grows no further than `most`, but is never under `least`.
    pub fn after_failure(&mut self, least: Duration, most: Duration) -> Duration {
        self.wait = (self.wait * 3 / 2).max(WAIT_MIN).min(most).max(least);
        self.wait
    }

    pub fn is_failing(&self) -> bool {
        !self.wait.is_zero()
    }
}
