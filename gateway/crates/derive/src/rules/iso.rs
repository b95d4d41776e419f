//! The vibration zones of ISO 20816-3.

use millrace_model::quote;

use super::RuleSettings;
use super::settings::Support;

/// The boundaries A/B, B/C and C/D, in mm/s RMS.
pub fn zones(rule: &RuleSettings) -> [f64; 3] {
    match (rule.group, rule.support) {
        (Some(1), Some(Support::Flexible)) => [3.5, 7.1, 11.0],
        (Some(1), _) | (_, Some(Support::Flexible)) => [2.3, 4.5, 7.1],
        _ => [1.4, 2.8, 4.5],
    }
}

/// Why a sensor with that unit cannot be held against the zones. One with no unit is taken at the rule's word.
pub fn unit_mismatch(unit: Option<&str>) -> Option<String> {
    let fits = |unit: &str| ["mm/s", "mm/sec", "mm/s rms"].iter().any(|fit| unit.trim().eq_ignore_ascii_case(fit));
    unit.filter(|unit| !fits(unit)).map(|unit| format!("its unit is {}, and ISO 20816 zones are in mm/s", quote(unit)))
}
