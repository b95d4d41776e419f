//! The `unbalance` rule on one waveform: its level at once the shaft's speed, against the usual one at that speed.
//!
//! The force of an unbalance grows with the square of the speed, so one level for all speeds would not do.

use millrace_model::{Condition, Reason};

use super::levels::Levels;
use super::scores::ByWindow;
use super::words::{amount, estimate, progress};
use super::{Finding, RuleSettings, Sample, WindowPart};

#[derive(Clone, Debug, Default)]
pub struct UnbalanceWatch {
    pub usual: Levels,
    stated_rpm: ByWindow,
    /// Of the last window.
    rpm: Option<f64>,
    level: f64,
}

impl UnbalanceWatch {
    /// The condition that a window shows, and by how many decibels its level lies above the usual.
    pub fn assess(
        &mut self,
        rule: &RuleSettings,
        is_raised: bool,
        sample: &Sample<'_>,
    ) -> Option<(Option<Condition>, f64)> {
        match sample.part? {
            WindowPart::FirstOrder => {}
            WindowPart::StatedRpm => {
                self.stated_rpm.add(sample);
                return None;
            }
            _ => return None,
        }
        self.rpm = self.stated_rpm.take(sample.time);
        self.level = sample.value;
        let rise_db = self.usual_level(rule).map(|usual| 20.0 * (self.level / usual).log10());
        let limit_db = rule.score_limit_db() - if is_raised { rule.deadband() } else { 0.0 };
        let is_high = rise_db.is_some_and(|rise_db| rise_db >= limit_db);
        // What is abnormal must not become the normal, at this speed or at a new one.
        if is_high || is_raised || sample.silenced || matches!(sample.reason, Some(Reason::Clipped | Reason::Flat)) {
            self.usual.pause();
        } else {
            self.usual.learn(rule.learn(), sample.elapsed, self.rpm, self.level);
        }
        Some((is_high.then_some(Condition::Unbalance), rise_db?))
    }

    fn usual_level(&self, rule: &RuleSettings) -> Option<f64> {
        self.usual.usual(self.rpm).filter(|_| self.usual.learned() >= rule.learn())
    }

    /// Why it cannot judge yet.
    pub fn learning(&self, rule: &RuleSettings) -> Option<String> {
        if self.usual.learned() < rule.learn() {
            return Some(progress(self.usual.learned(), rule.learn()));
        }
        let speed = self.rpm.map_or("this speed".to_owned(), |rpm| amount(rpm.round(), Some("rpm")));
        self.usual_level(rule).is_none().then(|| format!("it has not learned the level near {speed} yet"))
    }

    pub fn finding(&self, rule: &RuleSettings, rise_db: f64, unit: Option<&str>) -> Finding {
        let times = 10f64.powf(rise_db / 20.0);
        let [level, usual] = [self.level, self.level / times].map(|level| estimate(level, unit));
        let change = if times >= 1.95 { "doubled" } else { "risen" };
        let speed = self.rpm.map(|rpm| format!(" at {}", amount(rpm.round(), Some("rpm")))).unwrap_or_default();
        let message = format!("1× has {change}, usually unbalance: {level}, {times:.1} times the usual {usual}{speed}");
        Finding {
            value: Some(rise_db),
            unit: Some("dB".to_owned()),
            limit: Some(rule.score_limit_db()),
            ..Finding::in_words(Condition::Unbalance, rule.severity, message)
        }
    }
}
