//! Rows as CSV that a spreadsheet cannot mistake for formulas, nor a terminal for commands.

use std::borrow::Cow;

use millrace_model::Alert;
use millrace_model::text::{looks_like_formula, printable, printable_json};
use millrace_store::query::{CatalogRow, EventRow, HourlyRow, ReadingRow, WaveformRow};
use serde::Serialize;
use serde_json::Value;

use super::ApiError;

type Writer = csv::Writer<Vec<u8>>;

/// A row of a table answer.
pub trait Row: Serialize + Send + 'static {
    /// The header of its CSV.
    const COLUMNS: &[&str];

    /// Unless a row knows a quicker way, the columns are picked from its JSON. What is nested stays JSON.
    fn write_csv(&self, out: &mut Writer) -> csv::Result<()> {
        let row = serde_json::to_value(self).map_err(std::io::Error::from)?;
        out.write_record(Self::COLUMNS.iter().map(|&column| match &row[column] {
            Value::Null => String::new(),
            Value::String(text) => guard(text).into_owned(),
            other => printable_json(&other.to_string()).into_owned(),
        }))
    }
}

pub(super) fn encode<R: Row>(rows: &[R], with_header: bool) -> Result<Vec<u8>, ApiError> {
    let mut out = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    if with_header {
        out.write_record(R::COLUMNS).map_err(ApiError::internal)?;
    }
    rows.iter().try_for_each(|row| row.write_csv(&mut out)).map_err(ApiError::internal)?;
    out.into_inner().map_err(ApiError::internal)
}

/// Any text as a cell. Text that only looks guarded gets another apostrophe too, so that an import can always take one
/// off. A line feed stays: the cell is then quoted.
pub fn guard(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if looks_like_formula(&text) { format!("'{text}").into() } else { text }
}

impl Row for ReadingRow {
    const COLUMNS: &[&str] = &["sensor", "time", "value", "quality", "offset", "unit", "reason", "claimed_time"];

    fn write_csv(&self, out: &mut Writer) -> csv::Result<()> {
        let name = guard(&self.sensor.name);
        let unit = self.sensor.meta.unit.as_deref().map(guard);
        let reading = &self.reading;
        let quality = reading.quality.as_str();
        let reason = reading.quality.reason().map(|reason| reason.as_str());
        out.serialize((name, reading.time, reading.value(), quality, reading.offset, unit, reason, reading.claimed))
    }
}

impl Row for HourlyRow {
    const COLUMNS: &[&str] = &["sensor", "hour", "max", "max_time", "min", "mean", "count"];

    fn write_csv(&self, out: &mut Writer) -> csv::Result<()> {
        out.serialize((guard(&self.sensor), self.hour, self.max, self.max_time, self.min, self.mean, self.count))
    }
}

impl Row for CatalogRow {
    const COLUMNS: &[&str] = &["sensor", "unit", "tags"];
}

impl Row for WaveformRow {
    const COLUMNS: &[&str] = &["sensor", "time", "sample_rate_hz", "scale", "count", "offset", "unit", "samples"];
}

#[rustfmt::skip]
impl Row for Alert {
    const COLUMNS: &[&str] = &[
        "id", "rule", "sensor", "severity", "active", "acknowledged", "shelved", "raised_at", "cleared_at", "value",
        "message", "fault", "condition", "unit", "count", "acknowledged_by", "shelved_until",
    ];
}

#[rustfmt::skip]
impl Row for EventRow {
    const COLUMNS: &[&str] = &[
        "offset", "kind", "arrived", "sensor", "time", "value", "quality", "unit", "reason", "sample_rate_hz", "scale",
        "count", "tags", "transition", "id", "rule", "severity", "message", "defines", "name", "body",
    ];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_import_gets_back_the_text_that_was_guarded() {
        for (text, guarded) in [("=1+1", "'=1+1"), ("'-x", "''-x"), ("'quoted", "'quoted"), ("a-b", "a-b")] {
            assert_eq!((&*guard(text), millrace_decode::csv::unguard(guarded)), (guarded, text));
        }
    }

    #[test]
    fn a_formula_is_guarded_whatever_hides_it() {
        for text in ["\t=1+1", "\r=1+1", "\n=1+1", " +1", "\0@a", "\u{a0}-1", "' =1", "＝1+1"] {
            let guarded = guard(text);
            assert!(guarded.starts_with('\''), "{guarded:?}");
            assert_eq!(millrace_decode::csv::unguard(&guarded), printable(text));
        }
    }

    /// As a store may hold them from before units and tags were cleaned on the way in.
    #[test]
    fn stored_control_characters_reach_no_cell() {
        #[derive(Serialize)]
        struct Stored {
            unit: &'static str,
            tags: Value,
        }
        impl Row for Stored {
            const COLUMNS: &[&str] = &["unit", "tags"];
        }
        let row = Stored { unit: "\x1b[2J\u{9b}", tags: serde_json::json!({"k\x07": "\u{9b}\x7f"}) };
        let text = String::from_utf8(encode(&[row], false).unwrap()).unwrap();
        assert_eq!(text.strip_suffix('\n'), Some(r#" [2J ,"{""k\u0007"":""\u009b\u007f""}""#));
    }

    #[test]
    fn text_is_guarded_and_a_negative_number_is_not() {
        let alert = Alert { sensor: "@a".into(), value: Some(-5.0), message: "one,\ntwo".into(), ..Alert::default() };
        let text = String::from_utf8(encode(&[alert], false).unwrap()).unwrap();
        assert!(text.starts_with("0,,'@a,warning,") && text.contains(",-5.0,\"one,\ntwo\","), "{text}");
    }
}
