//! How old segments are, for `max_age`, when the gateway's clock may be wrong by any amount in either direction.
//!
//! What was sealed while this process ran is aged by the monotonic clock alone. What it found at its start is at least
//! as old as the process. Beyond that only arrival times can tell, and a long step between two of them may be a jump of
//! the clock as well as a silence, so it counts for little. A doubt keeps data longer, by `max_age` at most.

use std::collections::VecDeque;
use std::time::Duration;

use millrace_derive::Moment;
use millrace_model::{Offset, Time};

use crate::stream::Parts;

/// No step between arrival times counts for more than this, or than a quarter of `max_age`.
const STEP_MAX: Duration = Duration::from_secs(2 * 86_400);

#[derive(Debug)]
pub struct Ages {
    /// Where the stream stood when this process first opened it.
    found_up_to: Offset,
    /// The uptime at which ages were first asked for.
    since: Option<Duration>,
    /// Each later segment's last offset, and the uptime at which it was first seen. Oldest first.
    seen: VecDeque<(Offset, Duration)>,
}

impl Ages {
    pub fn new(found_up_to: Offset) -> Ages {
        Ages { found_up_to, since: None, seen: VecDeque::new() }
    }

    /// How many of the oldest segments had their last arrival more than `max_age` ago. Ask after each sealing.
    pub fn expired(&mut self, parts: &Parts, now: Moment, max_age: Duration) -> usize {
        let since = *self.since.get_or_insert(now.uptime);
        self.note_segments(parts, now.uptime);
        let is_expired = |seen_at: Duration| now.uptime.saturating_sub(seen_at) > max_age;
        let up_to = match self.seen.iter().take_while(|(_, seen_at)| is_expired(*seen_at)).last() {
            Some((last, _)) => *last,
            None if is_expired(since) => self.found_up_to,
            None => self.expired_by_arrivals(parts, now, now.uptime.saturating_sub(since), max_age),
        };
        parts.segments.partition_point(|segment| segment.outline.last <= up_to)
    }

    fn note_segments(&mut self, parts: &Parts, uptime: Duration) {
        self.seen.retain(|(last, _)| *last > parts.after);
        let known = self.seen.back().map_or(self.found_up_to, |(last, _)| *last);
        let newest = parts.segments.last().map_or(0, |segment| segment.outline.last);
        if newest > known {
            self.seen.push_back((newest, uptime));
        }
    }

    /// The offset up to which the segments found at the start have expired.
    fn expired_by_arrivals(&self, parts: &Parts, now: Moment, running: Duration, max_age: Duration) -> Offset {
        if now.arrived < Time::GATEWAY_CLOCK_MIN {
            return 0;
        }
        let step_max = STEP_MAX.min(max_age / 4);
        let outlines = parts.segments.iter().rev().map(|segment| &segment.outline);
        let found = outlines.filter(|outline| outline.last <= self.found_up_to && !outline.arrivals.is_empty());
        let mut later = now.arrived.minus(running);
        let mut age = running;
        // The first long step counts for nothing, so that one jump of the clock takes nothing early.
        let mut long_step = Duration::ZERO;
        for outline in found {
            let step = later.since(outline.last_arrival);
            if step <= step_max {
                age += step;
            } else {
                age += long_step;
                long_step = step_max;
            }
            later = outline.last_arrival;
            if age > max_age && now.arrived.since(outline.last_arrival) > max_age {
                return outline.last;
            }
        }
        0
    }
}
