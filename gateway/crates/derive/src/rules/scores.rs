//! A bearing rule's view of a window: the frequency and score of each fault, gathered from six sensors.

use millrace_model::{BearingFault, Condition, Time};

use super::RuleSettings;
use super::latch::Latch;

/// A fault that is being called gives way only to one that scores this much higher, so two real faults cannot take
/// turns and keep each other from ever lasting.
const LEAD_DB: f64 = 3.0;

/// Which of the six a sensor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScorePart(usize);

impl ScorePart {
    /// The waveform that a sensor of this name would be a frequency or score of, and which.
    pub fn of(sensor: &str) -> Option<(&str, ScorePart)> {
        let (waveform, feature) = sensor.rsplit_once('/')?;
        let index = BearingFault::ALL.into_iter().flat_map(BearingFault::features).position(|name| name == feature)?;
        Some((waveform, ScorePart(index)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scores {
    window: Time,
    values: [f64; 6],
    /// A bit for each of `values` that this window has brought.
    received: u8,
}

impl Scores {
    /// Whether this completes the window.
    pub fn add(&mut self, part: ScorePart, time: Time, value: f64) -> bool {
        if time != self.window || self.is_complete() {
            self.window = time;
            self.received = 0;
        }
        self.values[part.0] = value;
        self.received |= 1 << part.0;
        self.is_complete()
    }

    fn is_complete(&self) -> bool {
        self.received.count_ones() as usize == self.values.len()
    }

    pub fn hz(&self, fault: BearingFault) -> f64 {
        self.values[2 * fault as usize]
    }

    pub fn db(&self, fault: BearingFault) -> f64 {
        self.values[2 * fault as usize + 1]
    }

    pub fn classify(&self, rule: &RuleSettings, latch: &Latch) -> Option<Condition> {
        let limit = rule.score_limit_db();
        let passing = BearingFault::ALL.into_iter().filter(|&fault| self.db(fault) >= limit);
        let best = passing.max_by(|&a, &b| self.db(a).total_cmp(&self.db(b)));
        let holds = |condition: Option<Condition>, least_db: f64| {
            let level = |&fault: &BearingFault| best.is_none_or(|best| self.db(best) - self.db(fault) <= LEAD_DB);
            condition?.fault().filter(|&fault| self.db(fault) >= least_db).filter(level)
        };
        holds(latch.standing, limit - rule.deadband()).or(holds(latch.rising(), limit)).or(best).map(Condition::from)
    }
}
