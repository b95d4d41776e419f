//! What a user can say about a table, where detection is not enough, and the messages that ask for it.

use std::str::FromStr;

use encoding_rs::Encoding;
use millrace_model::quote;
use serde::Deserialize;

use super::DecimalMark;
use crate::calendar::{Asker, Style};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Stands before the names of the columns, unless a row names its own sensor. May be empty.
    pub sensor: String,
    pub style: Style,
    pub delimiter: Option<Delimiter>,
    pub decimal: Option<DecimalMark>,
    pub encoding: Option<&'static Encoding>,
    pub asked_by: Asker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Delimiter(pub(super) u8);

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Delimiter, String> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Delimiter(b'\t')),
            &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => Ok(Delimiter(byte)),
            _ => Err(format!("{} is not a delimiter: write one mark such as `;`, or `tab`", quote(text))),
        }
    }
}

impl TryFrom<String> for Delimiter {
    type Error = String;

    fn try_from(text: String) -> Result<Delimiter, String> {
        text.parse()
    }
}

impl Options {
    pub(super) fn setting(&self, name: &str) -> String {
        self.asked_by.setting(name)
    }

    pub(super) fn explain_number(&self, quoted: &str) -> String {
        let setting = self.setting("decimal");
        format!(
            "the number {quoted} is ambiguous, as its mark may be for decimals or thousands: give {setting} as point or comma"
        )
    }
}
