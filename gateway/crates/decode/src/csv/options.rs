//! What a user can say about a table, where detection is not enough, and the messages that ask for it.

use std::str::FromStr;

use encoding_rs::Encoding;
use millrace_model::{Time, quote};
use serde::Deserialize;

use super::DecimalMark;
use crate::calendar::{Asker, Style};
use crate::recording::Recording;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Stands before the names of the columns, unless a row names its own sensor. May be empty.
    pub sensor: String,
    pub style: Style,
    pub delimiter: Option<Delimiter>,
    pub decimal: Option<DecimalMark>,
    pub encoding: Option<&'static Encoding>,
    pub choices: Choices,
    /// Without this, a table of samples is refused.
    pub recording: Option<Recording>,
    /// The present, if it is known. A date is not read in an order that would put it later.
    pub now: Option<Time>,
    pub asked_by: Asker,
}

/// The columns that the user names, each by its title or by its number from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Columns, by title or by number from 1")]
pub struct Choices {
    /// The time. Give it twice for a date and a time of day
    #[arg(long, value_name = "COLUMN")]
    pub time_column: Vec<String>,
    /// A part of each row's sensor name, or `none`. May be repeated
    #[arg(long, value_name = "COLUMN")]
    pub name_column: Vec<String>,
    /// Read only this column's values. May be repeated
    #[arg(long, value_name = "COLUMN")]
    pub value_column: Vec<String>,
    /// Each row's quality, or `none`
    #[arg(long, value_name = "COLUMN")]
    pub quality_column: Option<String>,
    /// The codes or words in that column that mean good, such as 0 or 192
    #[arg(long, value_name = "CODES", value_delimiter = ',', allow_negative_numbers = true)]
    pub good_quality: Vec<String>,
    /// The line that holds the titles, or 0 if none does
    #[arg(long, value_name = "LINE")]
    pub header_row: Option<u64>,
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
