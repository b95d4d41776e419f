//! Named things that are set and dropped through the stream: rules, silences, baselines, pins, views.
//!
//! A definition replaces the earlier one of its kind and name. Its body is JSON, because the store keeps and shows
//! definitions of every kind without knowing their types. Whoever owns a kind makes it with [`Definition::set`] and
//! gets its own type back from [`Definition::read`].

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use super::quote;

/// The names are stored: add to them, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum DefinitionKind {
    Rule,
    /// What a baseline rule has learned of one sensor.
    Baseline,
    Shelf,
    Silence,
    /// A rule must judge a sensor's latest reading again after a restart, since a delay or a silence may be running.
    Delay,
    /// The source of a sensor whose rules depend on that.
    Source,
    /// See [`PinDefinition`](super::PinDefinition).
    Pin,
    View,
    /// How far a published view has been written back as readings.
    ViewCursor,
    /// See [`CatalogChange`](super::CatalogChange).
    Revival,
    /// See [`CatalogChange`](super::CatalogChange).
    Purge,
    /// See [`AuditRecord`](super::AuditRecord). Each is added to the last, and has no name.
    Audit,
    /// See [`SensorNote`](super::SensorNote).
    Note,
    /// See [`RuleOverride`](super::RuleOverride).
    Override,
    /// See [`ConfigFragment`](super::ConfigFragment).
    Fragment,
    /// See [`Board`](super::Board).
    Board,
    /// A correction of history, as a person asked for it. Each is added to the last, and has no name.
    Correction,
    /// What a correction does to each sensor's readings and rows, in the store's own terms.
    Amendment,
    /// A kind that this version does not know. It is kept and shown as it is.
    Unknown(String),
}

impl DefinitionKind {
    pub fn as_str(&self) -> &str {
        match self {
            DefinitionKind::Rule => "rule",
            DefinitionKind::Baseline => "baseline",
            DefinitionKind::Shelf => "shelf",
            DefinitionKind::Silence => "silence",
            DefinitionKind::Delay => "delay",
            DefinitionKind::Source => "source",
            DefinitionKind::Pin => "pin",
            DefinitionKind::View => "view",
            DefinitionKind::ViewCursor => "view_cursor",
            DefinitionKind::Revival => "revival",
            DefinitionKind::Purge => "purge",
            DefinitionKind::Audit => "audit",
            DefinitionKind::Note => "note",
            DefinitionKind::Override => "override",
            DefinitionKind::Fragment => "fragment",
            DefinitionKind::Board => "board",
            DefinitionKind::Correction => "correction",
            DefinitionKind::Amendment => "amendment",
            DefinitionKind::Unknown(name) => name,
        }
    }
}

impl From<String> for DefinitionKind {
    fn from(name: String) -> DefinitionKind {
        match name.as_str() {
            "rule" => DefinitionKind::Rule,
            "baseline" => DefinitionKind::Baseline,
            "shelf" => DefinitionKind::Shelf,
            "silence" => DefinitionKind::Silence,
            "delay" => DefinitionKind::Delay,
            "source" => DefinitionKind::Source,
            "pin" => DefinitionKind::Pin,
            "view" => DefinitionKind::View,
            "view_cursor" => DefinitionKind::ViewCursor,
            "revival" => DefinitionKind::Revival,
            "purge" => DefinitionKind::Purge,
            "audit" => DefinitionKind::Audit,
            "note" => DefinitionKind::Note,
            "override" => DefinitionKind::Override,
            "fragment" => DefinitionKind::Fragment,
            "board" => DefinitionKind::Board,
            "correction" => DefinitionKind::Correction,
            "amendment" => DefinitionKind::Amendment,
            _ => DefinitionKind::Unknown(name),
        }
    }
}

impl fmt::Display for DefinitionKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl Serialize for DefinitionKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// One thing was set or dropped. Its JSON is the stored form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub kind: DefinitionKind,
    pub name: String,
    /// `None` drops it.
    pub body: Option<serde_json::Value>,
}

/// A definition's body is not what its kind should hold.
#[derive(Debug, thiserror::Error)]
#[error("the stored {kind} {} cannot be read: {cause}", quote(.name))]
pub struct DefinitionError {
    kind: DefinitionKind,
    name: String,
    cause: serde_json::Error,
}

impl Definition {
    pub fn set(kind: DefinitionKind, name: impl Into<String>, body: impl Serialize) -> Definition {
        let body = serde_json::to_value(body).expect("a definition's body has only text keys");
        debug_assert!(!body.is_null(), "a null body would be read back as a drop");
        Definition { kind, name: name.into(), body: Some(body) }
    }

    pub fn dropped(kind: DefinitionKind, name: impl Into<String>) -> Definition {
        Definition { kind, name: name.into(), body: None }
    }

    /// The body as its owner's type, or `None` if this drops it.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, DefinitionError> {
        let Some(body) = &self.body else { return Ok(None) };
        match T::deserialize(body) {
            Ok(body) => Ok(Some(body)),
            Err(cause) => Err(DefinitionError { kind: self.kind.clone(), name: self.name.clone(), cause }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_kind_reads_back_under_its_name() {
        let known = ["rule", "baseline", "shelf", "silence", "pin", "view", "view_cursor", "revival", "purge"];
        let known =
            [&known[..], &["audit", "note", "override", "fragment", "board", "correction", "amendment"]].concat();
        for kind in known.iter().copied().chain(["from_a_later_version"]) {
            let stored = format!(r#"{{"kind":"{kind}","name":"a","body":null}}"#);
            let definition: Definition = serde_json::from_str(&stored).unwrap();
            assert_eq!(matches!(definition.kind, DefinitionKind::Unknown(_)), !known.contains(&kind));
            assert_eq!(serde_json::to_string(&definition).unwrap(), stored);
        }
    }

    #[test]
    fn a_body_of_the_wrong_shape_is_an_error_and_no_drop() {
        assert_eq!(Definition::dropped(DefinitionKind::Shelf, "a").read::<u32>().unwrap(), None);
        let error = Definition::set(DefinitionKind::Shelf, "a", "text").read::<u32>().unwrap_err();
        assert!(error.to_string().starts_with(r#"the stored shelf "a" cannot be read: invalid type"#), "{error}");
    }
}
