//! What a sensor's readings mean: numbers or text, the labels of its states, and how its source reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Meta, MetaError, Text, quote};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SensorType {
    #[default]
    Number,
    Text,
}

/// The labels of whole values, such as 4 for "tripped".
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct States(pub Arc<BTreeMap<i64, Text>>);

impl States {
    pub const COUNT_MAX: usize = 256;

    pub fn label(&self, value: f64) -> Option<&Text> {
        let whole = value as i64;
        self.0.get(&whole).filter(|_| whole as f64 == value)
    }
}

impl TryFrom<BTreeMap<String, String>> for States {
    type Error = MetaError;

    fn try_from(written: BTreeMap<String, String>) -> Result<States, MetaError> {
        if written.len() > States::COUNT_MAX {
            return Err(MetaError::TooManyStates(written.len()));
        }
        let mut labels = BTreeMap::new();
        for (key, label) in written {
            let value = key.parse().map_err(|_| MetaError::StateValue(quote(&key)))?;
            if label.is_empty() || label.len() > Meta::TEXT_BYTES_MAX {
                return Err(MetaError::StateLabel(value));
            }
            if labels.insert(value, label.into()).is_some() {
                return Err(MetaError::StateTwice(value));
            }
        }
        Ok(States(Arc::new(labels)))
    }
}

/// What a source knows of the way in which it reports a sensor. The config and `PUT` overrule it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reporting {
    /// It sends only changes, and says so when the device dies.
    pub on_change: bool,
    /// The sensor is of type text without a `[[sensor]]` entry, as a point that is configured as text is.
    pub is_text: bool,
    /// Kept to the millisecond.
    pub poll_interval: Option<Duration>,
    /// It came as line protocol, and so many bytes at the end of its name are the field's key: none for `value`.
    pub line_field_bytes: Option<u8>,
}

impl Reporting {
    pub const UNKNOWN: Reporting =
        Reporting { on_change: false, is_text: false, poll_interval: None, line_field_bytes: None };

    /// The stored form, which is 0 for [`Reporting::UNKNOWN`].
    #[inline]
    pub fn code(self) -> u64 {
        let millis = self.poll_interval.map_or(0, |interval| interval.as_millis().clamp(1, 1 << 48) as u64);
        // No line is polled, so the two share their bits.
        let number = self.line_field_bytes.map_or(millis, u64::from);
        number << 3
            | u64::from(self.line_field_bytes.is_some()) << 2
            | u64::from(self.is_text) << 1
            | u64::from(self.on_change)
    }

    pub fn from_code(code: u64) -> Reporting {
        let number = code >> 3;
        let is_line = code & 4 != 0;
        Reporting {
            on_change: code & 1 != 0,
            is_text: code & 2 != 0,
            poll_interval: (!is_line && number > 0).then(|| Duration::from_millis(number)),
            line_field_bytes: is_line.then_some(number as u8),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_value_in_the_list_has_a_label() {
        let states: States = serde_json::from_str(r#"{"0": "stopped", "-4": "tripped"}"#).unwrap();
        let labels = [0.0, -0.0, -4.0, 0.5, 9.0].map(|value| states.label(value).map(|label| &**label));
        assert_eq!(labels, [Some("stopped"), Some("stopped"), Some("tripped"), None, None]);
        for wrong in [r#"{"on": "1"}"#, r#"{"1": ""}"#, r#"{"1": "a", "01": "b"}"#] {
            assert!(serde_json::from_str::<States>(wrong).is_err(), "{wrong}");
        }
    }
}
