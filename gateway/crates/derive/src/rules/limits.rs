//! The lines that a rule draws on a sensor's trend.

use millrace_model::Condition;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<f64>,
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

    /// A condition that stands lasts until the value is a `deadband` back inside its limit.
    pub fn classify(&self, value: f64, standing: Option<Condition>, deadband: f64) -> Option<Condition> {
        let slack = |condition| if standing == Some(condition) { deadband } else { 0.0 };
        if let Some([_, b_c, c_d]) = self.zones {
            let in_c = value > b_c - standing.map_or(0.0, |_| deadband);
            let in_d = value > c_d - slack(Condition::ZoneD);
            return in_d.then_some(Condition::ZoneD).or(in_c.then_some(Condition::ZoneC));
        }
        let beyond = |high_slack: f64, low_slack: f64| {
            let high = self.above.filter(|limit| value > limit - high_slack).map(|_| Condition::High);
            high.or(self.below.filter(|limit| value < limit + low_slack).map(|_| Condition::Low))
        };
        // A limit that is truly crossed beats the other side's deadband.
        beyond(0.0, 0.0).or_else(|| beyond(slack(Condition::High), slack(Condition::Low)))
    }

    /// The side that a condition is on, in a word, and the limit there.
    pub fn crossed(&self, condition: Condition) -> (&'static str, f64) {
        let (side, limit) = match condition {
            Condition::Low => ("below", self.below),
            Condition::ZoneC => ("above", self.zones.map(|zones| zones[1])),
            Condition::ZoneD => ("above", self.zones.map(|zones| zones[2])),
            _ => ("above", self.above),
        };
        (side, limit.unwrap_or_default())
    }
}
