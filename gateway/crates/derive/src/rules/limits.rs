//! The lines that a rule draws on a sensor's trend.

use millrace_model::Condition;
use serde::Serialize;
use utoipa::ToSchema;

use super::RuleSettings;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub critical_above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub critical_below: Option<f64>,
    /// What a baseline has learned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normal: Option<f64>,
    /// ISO 20816's boundaries A/B, B/C and C/D.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zones: Option<[f64; 3]>,
}

impl Limits {
    pub fn between(below: Option<f64>, above: Option<f64>) -> Limits {
        Limits { above, below, ..Limits::default() }
    }

    /// Those that the rule spells out.
    pub fn of(rule: &RuleSettings) -> Limits {
        let critical = rule.critical();
        let warning = Limits::between(rule.below, rule.above);
        Limits { critical_above: critical.above, critical_below: critical.below, ..warning }
    }

    /// A condition that stands lasts until the value is a `deadband` back inside its limit.
    pub fn classify(&self, value: f64, standing: Option<Condition>, deadband: f64) -> Option<Condition> {
        // Whatever stands at its worse level stands at the milder one too.
        let stands = |condition| standing == Some(condition) || standing.and_then(Condition::milder) == Some(condition);
        let slack = |condition| if stands(condition) { deadband } else { 0.0 };
        if let Some([_, b_c, c_d]) = self.zones {
            let in_c = value > b_c - standing.map_or(0.0, |_| deadband);
            let in_d = value > c_d - slack(Condition::ZoneD);
            return in_d.then_some(Condition::ZoneD).or(in_c.then_some(Condition::ZoneC));
        }
        let above = |limit: Option<f64>, level| limit.filter(|limit| value > limit - slack(level)).map(|_| level);
        let below = |limit: Option<f64>, level| limit.filter(|limit| value < limit + slack(level)).map(|_| level);
        let high = above(self.critical_above, Condition::HighHigh).or(above(self.above, Condition::High));
        let low = below(self.critical_below, Condition::LowLow).or(below(self.below, Condition::Low));
        // A limit that is truly crossed beats the other side's deadband.
        let is_truly_low = self.below.or(self.critical_below).is_some_and(|limit| value < limit);
        if is_truly_low { low } else { high.or(low) }
    }

    /// The side that a condition is on, in a word, and the limit there.
    pub fn crossed(&self, condition: Condition) -> (&'static str, f64) {
        let (side, limit) = match condition {
            Condition::Low => ("below", self.below),
            Condition::LowLow => ("below", self.critical_below),
            Condition::HighHigh => ("above", self.critical_above),
            Condition::ZoneC => ("above", self.zones.map(|zones| zones[1])),
            Condition::ZoneD => ("above", self.zones.map(|zones| zones[2])),
            _ => ("above", self.above),
        };
        (side, limit.unwrap_or_default())
    }
}
