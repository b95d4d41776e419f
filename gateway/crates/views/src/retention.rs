//! The present, as far as RETENTION may believe it.
//!
//! Dropping rows cannot be undone, so a step of the gateway's clock is not believed at once, and neither is the time
//! that seems to have passed while the gateway was off. This clock goes on at the pace of running time, and takes over a
//! step once it has stood for as long as the retention. By then all rows from before it are too old by either clock.

use std::time::{Duration, Instant};

use millrace_model::Time;
use millrace_sql::stored_fields;

/// Clocks that differ by no more than this agree.
const TOLERANCE: Duration = Duration::from_secs(2);

/// The gateway's clock, and the monotonic one at the same moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub wall: Time,
    pub instant: Instant,
}

impl Now {
    pub fn read() -> Now {
        Now { wall: Time::now(), instant: Instant::now() }
    }
}

/// A step of the gateway's clock that is not believed yet.
#[derive(Clone, Copy, Debug, Default)]
struct Step {
    /// What the clock showed just after it.
    to: Time,
    /// The running time since.
    stood_ns: i64,
}
stored_fields!(Step: to, stood_ns);

impl Step {
    fn present(self) -> Time {
        Time(self.to.0.saturating_add(self.stood_ns))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RetentionClock {
    /// `None` until the gateway's clock has been seen set.
    believed: Option<Time>,
    step: Option<Step>,
    read_at: Option<Instant>,
}
stored_fields!(RetentionClock: believed, step);

impl RetentionClock {
    pub fn believed(&self) -> Option<Time> {
        self.believed
    }

    /// Returns the present that retention counts back from.
    pub fn advance(&mut self, now: Now, retention_ns: i64) -> Time {
        let elapsed = self.read_at.map_or(Duration::ZERO, |read_at| now.instant.saturating_duration_since(read_at));
        self.read_at = Some(now.instant);
        self.believed = self.believed.map(|believed| believed.plus(elapsed));
        if now.wall < Time::GATEWAY_CLOCK_MIN {
            return self.believed.unwrap_or(now.wall);
        }
        let mut believed = self.believed.unwrap_or(now.wall);
        if now.wall.since(believed).max(believed.since(now.wall)) <= TOLERANCE {
            believed = now.wall;
            self.step = None;
        } else {
            let step = self.doubt(now.wall, elapsed);
            let has_stood = step.stood_ns >= retention_ns;
            self.step = (!has_stood).then_some(step);
            if has_stood {
                believed = step.present();
            }
        }
        self.believed = Some(believed);
        believed.min(now.wall)
    }

    /// The step that has stood longest. A further one ahead waits its turn, and one back starts the wait again.
    fn doubt(&self, wall: Time, elapsed: Duration) -> Step {
        let elapsed_ns = i64::try_from(elapsed.as_nanos()).unwrap_or(i64::MAX);
        let aged = self.step.map(|step| Step { stood_ns: step.stood_ns.saturating_add(elapsed_ns), ..step });
        aged.filter(|step| step.present().since(wall) <= TOLERANCE).unwrap_or(Step { to: wall, stood_ns: 0 })
    }
}

#[cfg(test)]
mod tests {
    use millrace_model::codec::Input;
    use millrace_sql::Stored;

    use super::*;

    const START: i64 = 1_900_000_000;
    const RETENTION_S: i64 = 1000;

    /// The present at each running time, with the gateway's clock so many seconds off, and a restart after each.
    fn presents(errors: &[(i64, i64)]) -> Vec<i64> {
        let started = Instant::now();
        let mut clock = RetentionClock::default();
        let read = |&(second, error): &(i64, i64)| {
            let instant = started + Duration::from_secs(second as u64);
            let now = Now { wall: Time::from_secs(START + second + error), instant };
            clock.advance(now, RETENTION_S * Time::SECOND_NS);
            clock = RetentionClock::get(&mut Input(&clock.to_bytes())).unwrap();
            clock.advance(now, RETENTION_S * Time::SECOND_NS).0 / Time::SECOND_NS - START
        };
        errors.iter().map(read).collect()
    }

    #[test]
    fn a_step_ahead_of_any_size_is_believed_only_once_it_has_stood_for_the_retention() {
        for step in [3, 300, 86_400, 3_000_000_000] {
            assert_eq!(presents(&[(0, 0), (10, step), (900, step), (910, 0), (2000, 0)]), [0, 10, 900, 910, 2000]);
            assert_eq!(presents(&[(0, 0), (10, step), (1009, step), (1010, step)]), [0, 10, 1009, 1010 + step]);
        }
    }

    #[test]
    fn a_wild_step_does_not_ride_on_one_that_has_stood() {
        assert_eq!(presents(&[(0, 0), (10, 60), (1010, 1_000_000), (1020, 60)]), [0, 10, 1070, 1080]);
    }

    #[test]
    fn a_step_back_applies_at_once_and_leaves_no_trace() {
        assert_eq!(presents(&[(0, 0), (10, -86_400), (20, 0)]), [0, 10 - 86_400, 20]);
        assert_eq!(presents(&[(0, 0), (10, -START), (5000, -START), (5010, 0)]), [0, 10, 5000, 5010]);
    }
}
