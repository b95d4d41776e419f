//! Other limits for some of a rule's sensors, from the config or from a person.
//!
//! An override is laid over its rule when the rule is attached to a sensor. Judging sees only the result.

use millrace_model::Pattern;
use millrace_model::settings::{Period, Problems};
use serde::{Deserialize, Serialize};

use super::RuleSettings;

/// The limits beyond which an alert is critical.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CriticalLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OverrideSettings {
    /// Only in the config. A person's override has its sensors beside it.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Pattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub critical: Option<CriticalLimits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadband: Option<f64>,
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub on_delay: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clear_after: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Period>,
}

impl OverrideSettings {
    pub fn covers(&self, sensor: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.matches(sensor))
    }

    /// Key by key.
    pub fn lay_over(&self, rule: &mut RuleSettings) {
        rule.above = self.above.or(rule.above);
        rule.below = self.below.or(rule.below);
        rule.deadband = self.deadband.or(rule.deadband);
        rule.on_delay = self.on_delay.or(rule.on_delay);
        rule.clear_after = self.clear_after.or(rule.clear_after);
        rule.after = self.after.or(rule.after);
        if let Some(critical) = self.critical {
            let under = rule.critical();
            let above = critical.above.or(under.above);
            rule.critical = Some(CriticalLimits { above, below: critical.below.or(under.below) });
        }
    }

    /// What is wrong with the rule once this is laid over it.
    pub fn check(&self, rule: &RuleSettings, problems: &mut Problems) {
        if *self == (OverrideSettings { pattern: self.pattern.clone(), ..OverrideSettings::default() }) {
            problems.add("", "an override needs one of above, below, critical, deadband, for, clear_after and after");
        }
        let mut changed = rule.for_one_sensor();
        self.lay_over(&mut changed);
        changed.check_limits(problems);
    }
}
