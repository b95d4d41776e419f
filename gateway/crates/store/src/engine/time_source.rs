//! Where the engine's threads learn the time. The simulation gives them clocks that it sets by hand.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use millrace_derive::Moment;
use millrace_model::Time;

use super::clock::whole_millis;

/// The two clocks are slewed alike, so a greater disagreement between them is a step of the wall clock.
const STEP_MIN: Duration = Duration::from_micros(200);

pub(super) trait TimeSource: Send + Sync {
    fn now(&self) -> Moment;

    /// When a past instant was, by the wall clock as it is set now.
    fn moment_of(&self, instant: Instant) -> Moment;
}

/// Wall time is worked out from the monotonic clock, so that two instants keep their order unless the clock steps.
pub(super) struct SystemClocks {
    started: Instant,
    /// The wall time of `started`, in nanoseconds.
    origin: AtomicI64,
}

impl SystemClocks {
    pub fn new() -> SystemClocks {
        SystemClocks { started: Instant::now(), origin: AtomicI64::new(Time::now().0) }
    }

    /// Follows a step of the wall clock. Returns the origin and the present uptime.
    fn read(&self) -> (Time, Duration) {
        // The thread may be put to sleep between two readings, so the wall clock's is only known to lie in between.
        let before = self.started.elapsed();
        let wall = Time::now();
        let after = self.started.elapsed();

        let origin = Time(self.origin.load(Relaxed));
        let expected = origin.plus(before).minus(STEP_MIN)..=origin.plus(after).plus(STEP_MIN);
        if expected.contains(&wall) {
            return (origin, after);
        }
        let stepped = wall.minus(after);
        self.origin.store(stepped.0, Relaxed);
        (stepped, after)
    }
}

fn moment(origin: Time, uptime: Duration) -> Moment {
    Moment { arrived: whole_millis(origin.plus(uptime)), uptime }
}

impl TimeSource for SystemClocks {
    fn now(&self) -> Moment {
        let (origin, uptime) = self.read();
        moment(origin, uptime)
    }

    fn moment_of(&self, instant: Instant) -> Moment {
        let (origin, _) = self.read();
        moment(origin, instant.saturating_duration_since(self.started))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_past_instant_is_dated_by_the_clock_as_it_stands_after_a_step() {
        let clocks = SystemClocks::new();
        let earliest = whole_millis(Time::now()).minus(Duration::from_millis(1));
        let instant = Instant::now();
        let latest = Time::now().plus(Duration::from_millis(1));
        // As if the wall clock had been an hour fast until now.
        clocks.origin.fetch_add(3600 * Time::SECOND_NS, Relaxed);
        // A first estimate is as vague as the thread's sleep within it was long, and the next ones mend it.
        let is_dated_rightly = |_| (earliest..=latest).contains(&clocks.moment_of(instant).arrived);
        assert!((0..100).any(is_dated_rightly));
    }
}
