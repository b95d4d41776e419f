//! The keys of a `[[mqtt.map]]`. `docs/connect/mapping.md` explains each.

use std::collections::BTreeMap;
use std::fmt;

use millrace_model::settings::Problems;
use millrace_model::{Quality, Reason, Tags};
use serde::{Deserialize, Deserializer, de};

use super::Map;
use crate::Precision;
use crate::calendar::{DateOrder, Zone};
use crate::csv::{DecimalMark, Delimiter};
use crate::json::Json;
use crate::line::LineStatus;
use crate::point::{Order, PointSettings, Type};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MapSettings {
    pub topic: String,
    #[serde(default)]
    pub format: PayloadFormat,
    pub sensor: Option<String>,
    pub records: Option<String>,
    #[serde(default)]
    pub when: BTreeMap<String, Literal>,

    pub value: Option<String>,
    #[serde(default)]
    pub words: BTreeMap<String, f64>,
    #[serde(default)]
    pub invalid: Vec<Literal>,
    pub scale: Option<Literal>,
    pub bias: Option<f64>,
    pub unit: Option<String>,
    pub from_unit: Option<String>,
    #[serde(default)]
    pub tags: Tags,

    pub time: Option<String>,
    pub time_unit: Option<Precision>,
    pub time_format: Option<String>,
    pub timezone: Option<Zone>,
    pub date_order: Option<DateOrder>,

    pub status: Option<String>,
    #[serde(default)]
    pub good: Vec<Literal>,
    #[serde(default)]
    pub uncertain: Vec<Literal>,
    pub status_missing: Option<MissingStatus>,

    #[serde(default)]
    pub omit_tags: Vec<String>,

    pub encoding: Option<Encoding>,
    pub order: Option<Order>,
    #[serde(default)]
    pub points: Vec<PointSettings>,

    pub samples: Option<String>,
    pub sample_rate_hz: Option<Literal>,
    pub sample_type: Option<Type>,
    pub first_byte: Option<usize>,
    pub boot: Option<String>,
    pub sample_index: Option<String>,

    pub delimiter: Option<Delimiter>,
    pub decimal: Option<DecimalMark>,
    pub header_row: Option<u64>,
    #[serde(default)]
    pub time_column: Vec<String>,
    #[serde(default)]
    pub name_column: Vec<String>,
    #[serde(default)]
    pub value_column: Vec<String>,
    pub quality_column: Option<String>,
    #[serde(default)]
    pub good_quality: Vec<String>,
}

impl MapSettings {
    pub fn check(&self, problems: &mut Problems) {
        Map::compile(self, problems);
    }

    /// The keys that were given, but for `topic` and `format`.
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        macro_rules! given {
            ($($optional:ident)*; $($list:ident)*) => {
                [$((stringify!($optional), self.$optional.is_some()),)* $((stringify!($list), !self.$list.is_empty()),)*]
            };
        }
        let keys = given!(
            sensor records value scale bias unit from_unit time time_unit time_format timezone date_order status
            encoding order samples sample_rate_hz sample_type first_byte boot sample_index delimiter decimal
            header_row quality_column status_missing;
            when words invalid tags good uncertain points time_column name_column value_column good_quality omit_tags
        );
        keys.into_iter().filter_map(|(key, is_given)| is_given.then_some(key))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PayloadFormat {
    #[default]
    Json,
    Csv,
    Senml,
    Line,
    Sparkplug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Hex,
    Base64,
    Raw,
}

/// What a record without its status is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MissingStatus {
    Good,
    #[default]
    Uncertain,
    Bad,
}

impl MissingStatus {
    pub(super) fn quality(self) -> Quality {
        match self {
            MissingStatus::Good => Quality::Good,
            MissingStatus::Uncertain => Quality::Uncertain(Reason::Status),
            MissingStatus::Bad => Quality::Bad(Reason::Status),
        }
    }
}

/// A number, a boolean (as 1 or 0) or text.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Number(f64),
    Text(String),
}

impl Literal {
    /// A number equals a number sent as text, too.
    pub(super) fn equals(&self, value: Json<'_>) -> bool {
        match self {
            Literal::Number(number) => value.number() == Some(*number),
            Literal::Text(text) => value.text().is_some_and(|found| found == *text),
        }
    }

    pub(super) fn equals_in_line(&self, status: LineStatus<'_>) -> bool {
        match (self, status) {
            (Literal::Number(number), LineStatus::Number(found)) => found == *number,
            (Literal::Number(number), LineStatus::Text(found)) => found.trim().parse() == Ok(*number),
            (Literal::Text(text), LineStatus::Number(found)) => text.parse() == Ok(found),
            (Literal::Text(text), LineStatus::Text(found)) => found == text,
        }
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Literal, D::Error> {
        deserializer.deserialize_any(LiteralVisitor)
    }
}

struct LiteralVisitor;

impl de::Visitor<'_> for LiteralVisitor {
    type Value = Literal;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a number, a boolean or a string")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Literal, E> {
        Ok(Literal::Number(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Literal, E> {
        Ok(Literal::Number(value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Literal, E> {
        Ok(Literal::Number(value as f64))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Literal, E> {
        Ok(Literal::Number(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Literal, E> {
        Ok(Literal::Text(text.to_owned()))
    }
}
