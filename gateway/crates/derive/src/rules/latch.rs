//! On- and off-delays: a change of condition counts only once it has lasted.

use std::time::Duration;

use millrace_model::Condition;

use super::RuleSettings;

#[derive(Clone, Debug, Default)]
pub struct Latch {
    /// What the active alert says, if there is one.
    pub standing: Option<Condition>,
    pending: Option<Pending>,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    seen: Option<Condition>,
    since: Duration,
    readings: u32,
}

impl Latch {
    pub fn new(standing: Option<Condition>) -> Latch {
        Latch { standing, pending: None }
    }

    /// The condition that is waiting out its on-delay.
    pub fn rising(&self) -> Option<Condition> {
        self.pending?.seen
    }

    pub fn interrupt(&mut self) {
        self.pending = None;
    }

    /// Whether going from what stands to `seen` is for the better.
    pub fn eases(&self, seen: Option<Condition>) -> bool {
        seen.is_none() || (self.standing, seen) == (Some(Condition::ZoneD), Some(Condition::ZoneC))
    }

    /// Whether the reading at `time` on its sensor's timeline, which shows `seen`, changes what stands.
    pub fn step(&mut self, rule: &RuleSettings, seen: Option<Condition>, time: Duration) -> bool {
        let earlier = self.pending.take();
        if seen == self.standing {
            return false;
        }
        // Wavering between two zones on the same side of what stands is one excursion, and restarts no delay.
        let is_zone = |condition| matches!(condition, Some(Condition::ZoneC | Condition::ZoneD));
        let same_run = |earlier: &Pending| {
            let zones = is_zone(seen) || is_zone(earlier.seen);
            earlier.since <= time && (earlier.seen == seen || zones && self.eases(earlier.seen) == self.eases(seen))
        };
        let (since, readings) = earlier.filter(same_run).map_or((time, 0), |earlier| (earlier.since, earlier.readings));
        let pending = Pending { seen, since, readings: readings.saturating_add(1) };
        let (delay, readings) = if self.eases(seen) {
            (rule.off_delay(), rule.readings_to_clear())
        } else {
            (rule.on_delay(), rule.readings_to_raise())
        };
        let lasted = time - since >= delay && pending.readings >= readings;
        if lasted {
            self.standing = seen;
        } else {
            self.pending = Some(pending);
        }
        lasted
    }
}
