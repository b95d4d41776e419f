//! Where in time the blocks of a device with no clock lie: counted in samples from an anchor in arrival time.
//!
//! The first block of a boot is anchored where it arrived. Each later one lies as far from it as the counter and the
//! sample rate say, so the network's jitter does not reach the samples' times.

use std::time::Duration;

use millrace_model::{Counter, Time, WaveBlock};

/// A sampling clock is never exact. If even the promptest block of a whole period is off by more than this, the
/// device's clock has drifted, and the blocks are anchored anew.
const DRIFT_MAX_NS: i64 = 2 * Time::SECOND_NS;
const DRIFT_PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct Placement {
    anchor: Counter,
    anchor_time: Time,
    sample_rate_hz: f64,
    /// A block from here on cannot be a repeat.
    next_index: u64,
    /// The least by which a block's end preceded its arrival in this period, and when the period began.
    delay_ns: i64,
    since: Duration,
}

impl Placement {
    /// Anchored where this block lies.
    pub fn at(block: &WaveBlock, anchor: Counter, uptime: Duration) -> Placement {
        let next_index = anchor.sample_index.saturating_add(block.count.into());
        Placement {
            anchor,
            anchor_time: block.time,
            sample_rate_hz: block.sample_rate_hz,
            next_index,
            delay_ns: i64::MAX,
            since: uptime,
        }
    }

    pub fn applies(&self, block: &WaveBlock, counter: Counter) -> bool {
        self.anchor.boot == counter.boot && self.sample_rate_hz == block.sample_rate_hz
    }

    pub fn is_ahead(&self, counter: Counter) -> bool {
        counter.sample_index >= self.next_index
    }

    /// Times a block, which comes in timed by its arrival. A count that runs away from the arrivals is anchored anew.
    pub fn place(&mut self, block: &mut WaveBlock, counter: Counter, uptime: Duration, max_future: Duration) {
        debug_assert!(self.applies(block, counter), "counters compare only within one boot and sample rate");
        let arrived = block.time;
        let samples = i128::from(counter.sample_index) - i128::from(self.anchor.sample_index);
        let distance_ns = (samples as f64 * 1e9 / self.sample_rate_hz).round() as i64;
        block.time = Time(self.anchor_time.0.saturating_add(distance_ns));
        self.next_index = self.next_index.max(counter.sample_index.saturating_add(block.count.into()));
        self.delay_ns = self.delay_ns.min(arrived.0.saturating_sub(block.time.0));

        let period_is_over = uptime >= self.since + DRIFT_PERIOD;
        let drifted = period_is_over && self.delay_ns.saturating_abs() > DRIFT_MAX_NS;
        let earliest = Time::DEVICE_CLOCK_MIN.min(self.anchor_time);
        let has_run_away = block.time < earliest || block.time > arrived.plus(max_future);
        if has_run_away {
            block.time = arrived;
            *self = Placement::at(block, counter, uptime);
        } else if drifted {
            block.time = Time(block.time.0.saturating_add(self.delay_ns)).min(arrived);
            *self = Placement::at(block, counter, uptime);
        } else if period_is_over {
            self.delay_ns = i64::MAX;
            self.since = uptime;
        }
    }
}
