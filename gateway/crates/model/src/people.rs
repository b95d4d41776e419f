//! What people do to a running gateway, as events with their author: overrides, config fragments, notes, and the audit
//! trail of all those and more.
//!
//! Each is stored as a definition, so its JSON is a stored format: add fields with a default, and rename none. The
//! store keeps an override's limits and a fragment's text as they were given. Their meaning is left to the rules and
//! the config.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{Changelog, Definition, DefinitionKind, Note, Selector, Time};

// The names are stored: add to them, and never change one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditAction {
    Override,
    Correction,
    Fragment,
    Reload,
    Catalog,
    View,
    Silence,
    Shelf,
    Note,
    Board,
}

/// Who changed what, and from what to what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditRecord {
    /// By the gateway's clock.
    pub time: Time,
    pub action: AuditAction,
    /// The name of what was changed: a rule, a view, a fragment, or some sensors.
    pub subject: String,
    /// Null for something new.
    pub before: Value,
    /// Null for something removed.
    pub after: Value,
    #[serde(flatten)]
    pub note: Note,
}

impl AuditRecord {
    /// A longer subject, `before` or `after` is cut, so that one record cannot push out all others.
    pub const FIELD_BYTES_MAX: usize = 16 << 10;

    /// With nothing before or after. It gets its time when it becomes an event.
    pub fn new(action: AuditAction, subject: impl Into<String>, note: Note) -> AuditRecord {
        let subject = excerpt(subject.into());
        AuditRecord { time: Time(0), action, subject, before: Value::Null, after: Value::Null, note }
    }

    pub fn before(self, before: impl Serialize) -> AuditRecord {
        AuditRecord { before: bounded(before), ..self }
    }

    pub fn after(self, after: impl Serialize) -> AuditRecord {
        AuditRecord { after: bounded(after), ..self }
    }

    /// The event, which belongs in the same commit as the change that it tells of.
    pub fn into_change(self, now: Time) -> Changelog {
        let record = AuditRecord { time: now, ..self };
        Changelog::Definition(Definition::set(DefinitionKind::Audit, "", record).into())
    }
}

fn excerpt(mut text: String) -> String {
    if text.len() > AuditRecord::FIELD_BYTES_MAX {
        text.truncate(text.floor_char_boundary(AuditRecord::FIELD_BYTES_MAX));
        text.push('…');
    }
    text
}

/// Its JSON, or the start of that as text if it is too long.
fn bounded(value: impl Serialize) -> Value {
    let value = serde_json::to_value(value).expect("what is audited has only text keys");
    let text = value.to_string();
    if text.len() > AuditRecord::FIELD_BYTES_MAX { excerpt(text).into() } else { value }
}

/// A remark on a sensor's trend, such as "bearing replaced".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SensorNote {
    /// The offset at which it was written.
    pub id: u64,
    pub sensor: String,
    /// Where on the trend it belongs.
    pub time: Time,
    pub text: String,
    pub by: Option<String>,
    pub written_at: Time,
}

impl SensorNote {
    pub const TEXT_BYTES_MAX: usize = 2000;

    pub fn to_definition(&self) -> Definition {
        Definition::set(DefinitionKind::Note, self.id.to_string(), self)
    }
}

/// Limits that beat the config's, for one rule on some of its sensors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleOverride {
    pub rule: String,
    pub sensor: Selector,
    /// By the rule's own keys, such as `above` and `for`.
    pub limits: Map<String, Value>,
    #[serde(flatten)]
    pub note: Note,
}

impl RuleOverride {
    /// The name of its definition. The same patterns in any order give the same override.
    pub fn name(rule: &str, sensor: &Selector) -> String {
        let mut patterns = Vec::from_iter(sensor.0.iter().map(|pattern| pattern.0.as_str()));
        patterns.sort_unstable();
        patterns.dedup();
        serde_json::json!([rule, patterns]).to_string()
    }
}

/// A piece of config that is kept in the stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigFragment {
    pub name: String,
    pub toml: String,
    #[serde(flatten)]
    pub note: Note,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pattern;

    #[test]
    fn a_huge_value_is_cut_at_a_character_and_a_small_one_stays_json() {
        let record = AuditRecord::new(AuditAction::View, "v", Note::default()).before([1]).after("ö".repeat(99_999));
        assert_eq!(record.before, serde_json::json!([1]));
        let after = record.after.as_str().unwrap();
        assert!(after.ends_with("ö…") && after.len() < AuditRecord::FIELD_BYTES_MAX + 4);
    }

    #[test]
    fn an_override_is_named_by_its_patterns_in_any_order() {
        let selector = |patterns: &[&str]| Selector(patterns.iter().map(|text| Pattern(text.to_string())).collect());
        let name = RuleOverride::name("hot", &selector(&["b", "a", "b"]));
        assert_eq!(name, r#"["hot",["a","b"]]"#);
        assert_ne!(name, RuleOverride::name("hot", &selector(&["a,b"])));
    }
}
