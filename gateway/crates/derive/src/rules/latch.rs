//! On- and off-delays: a change of condition counts only once it has lasted.
//!
//! A delay is over at a reading that much later on the sensor's timeline, or that long after the first reading arrived,
//! whichever comes first. So a sensor that reports only changes needs no second reading.

use std::time::Duration;

use millrace_model::{Condition, Time};

use super::RuleSettings;

#[derive(Clone, Debug, Default)]
pub struct Latch {
    /// What the active alert says, if there is one.
    pub standing: Option<Condition>,
    pending: Option<Box<Pending>>,
}

/// What one reading showed, and when.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub seen: Option<Condition>,
    pub time: Time,
    /// On the sensor's timeline.
    pub elapsed: Duration,
    /// When it arrived.
    pub uptime: Duration,
    pub value: f64,
    /// What the rule compared, such as the value's rate.
    pub measure: f64,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    first: Sighting,
    last: Sighting,
    readings: u32,
}

impl Latch {
    pub fn new(standing: Option<Condition>) -> Latch {
        Latch { standing, pending: None }
    }

    /// The condition that is waiting out its delay.
    pub fn rising(&self) -> Option<Condition> {
        self.pending.as_ref()?.last.seen
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// Whether what waits out its delay would raise an alert.
    pub fn is_worsening(&self) -> bool {
        self.is_pending() && !self.eases(self.rising())
    }

    pub fn interrupt(&mut self) {
        self.pending = None;
    }

    /// The clock does not count this long against a delay.
    pub fn postpone(&mut self, outage: Duration) {
        if let Some(pending) = &mut self.pending {
            pending.first.uptime += outage;
        }
    }

    /// Whether going from what stands to `seen` is for the better.
    pub fn eases(&self, seen: Option<Condition>) -> bool {
        seen.is_none() || self.standing.and_then(Condition::milder) == seen
    }

    /// How long, and for how many readings, `seen` must last.
    fn patience(&self, rule: &RuleSettings, seen: Option<Condition>) -> (Duration, u32) {
        if self.eases(seen) {
            (rule.off_delay(), rule.readings_to_clear())
        } else {
            (rule.on_delay(), rule.readings_to_raise())
        }
    }

    /// Wavering between two levels on the same side of what stands is one excursion, and restarts no delay.
    fn continues(&self, earlier: Option<Condition>, seen: Option<Condition>) -> bool {
        let mildest = |condition: Condition| condition.milder().unwrap_or(condition);
        match (self.eases(earlier), self.eases(seen)) {
            (true, true) => true,
            (false, false) => earlier.map(mildest) == seen.map(mildest),
            _ => false,
        }
    }

    /// Whether the sighting changes what stands.
    #[inline]
    pub fn step(&mut self, rule: &RuleSettings, last: Sighting) -> bool {
        let earlier = self.pending.take();
        if last.seen == self.standing {
            return false;
        }
        let earlier = earlier.filter(|it| self.continues(it.last.seen, last.seen));
        let (first, readings) = earlier.map_or((last, 1), |it| (it.first, it.readings.saturating_add(1)));
        let (delay, readings_needed) = self.patience(rule, last.seen);
        let waited = last.elapsed.saturating_sub(first.elapsed).max(last.uptime.saturating_sub(first.uptime));
        let has_lasted = waited >= delay && readings >= readings_needed;
        if has_lasted {
            self.standing = last.seen;
        } else {
            self.pending = Some(Box::new(Pending { first, last, readings }));
        }
        has_lasted
    }

    /// The uptime at which the clock ends the delay. A reading at the very end of it still comes first.
    #[inline]
    pub fn due(&self, rule: &RuleSettings) -> Option<Duration> {
        let pending = self.pending.as_ref()?;
        let (delay, readings_needed) = self.patience(rule, pending.last.seen);
        (pending.readings >= readings_needed).then(|| pending.first.uptime + delay + Duration::from_nanos(1))
    }

    /// Ends a delay that is due. Gives its last sighting, dated at its start plus its length.
    pub fn complete(&mut self, rule: &RuleSettings, uptime: Duration) -> Option<Sighting> {
        self.due(rule).filter(|due| *due <= uptime)?;
        let Pending { first, last, .. } = *self.pending.take()?;
        let (delay, _) = self.patience(rule, last.seen);
        self.standing = last.seen;
        Some(Sighting { time: first.time.plus(delay), ..last })
    }
}
