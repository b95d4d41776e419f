//! What a `state` rule looks for: labels, text or numbers.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a state is a label, a text or a number")]
pub enum StateValue {
    Flag(bool),
    Number(f64),
    Words(String),
}

impl StateValue {
    /// `value` is NaN for text. `label` is the text, or the label of the value.
    pub fn matches(&self, value: f64, label: Option<&str>) -> bool {
        // A text sensor keeps a number that it is sent as text.
        let number = if value.is_nan() { label.and_then(|text| text.parse().ok()) } else { Some(value) };
        match self {
            StateValue::Flag(flag) => number == Some(f64::from(*flag)) || label == Some(&flag.to_string()),
            StateValue::Number(wanted) => number == Some(*wanted),
            StateValue::Words(wanted) => label == Some(wanted),
        }
    }
}
