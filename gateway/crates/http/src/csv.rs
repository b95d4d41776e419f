//! Rows as CSV that a spreadsheet cannot mistake for formulas, nor a terminal for commands.
//!
//! All times have one width, since programs that read a column guess its format from the first cell.

use std::borrow::Cow;
use std::sync::Arc;

use millrace_model::text::{looks_like_formula, printable, printable_json};
use millrace_model::{Alert, Time};
use millrace_store::query::{CatalogRow, EventRow, HourlyRow, ReadingRow, WaveformRow};
use serde::Serialize;
use serde_json::Value;

use super::ApiError;

/// Of the rows that are written by way of their JSON.
const TIME_COLUMNS: [&str; 5] = ["time", "arrived", "raised_at", "cleared_at", "shelved_until"];

pub(super) type Writer = csv::Writer<Vec<u8>>;

/// A row of a table answer.
pub trait Row: Serialize + Send + 'static {
    /// The header of its CSV.
    const COLUMNS: &[&str];

    /// Columns after those, which all rows of one answer share.
    fn more_columns(&self) -> &[Arc<str>] {
        &[]
    }

    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(out, self)
    }

    /// Unless a row knows a quicker way, the columns are picked from its JSON. What is nested stays JSON.
    fn write_csv(&self, out: &mut Writer) -> csv::Result<()> {
        let row = serde_json::to_value(self).map_err(std::io::Error::from)?;
        out.write_record(Self::COLUMNS.iter().map(|&column| match &row[column] {
            Value::Null => String::new(),
            Value::String(text)
                if TIME_COLUMNS.contains(&column)
                    && let Ok(time) = text.parse::<Time>() =>
            {
                time.at_full_width()
            }
            Value::String(text) => guard(text).into_owned(),
            other => printable_json(&other.to_string()).into_owned(),
        }))
    }
}

pub(super) fn header<R: Row>(first: Option<&R>) -> Result<Vec<u8>, ApiError> {
    let more = first.map_or(&[][..], R::more_columns).iter().map(|name| &**name);
    let mut out = Writer::from_writer(Vec::new());
    let names = R::COLUMNS.iter().copied().chain(more).map(|name| guard(name).into_owned());
    out.write_record(names).map_err(ApiError::internal)?;
    out.into_inner().map_err(ApiError::internal)
}

pub(super) fn encode<R: Row>(rows: &[R]) -> Result<Vec<u8>, ApiError> {
    let mut out = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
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
    #[rustfmt::skip]
    const COLUMNS: &[&str] = &[
        "sensor", "time", "value", "quality", "offset", "unit", "reason", "claimed_time", "text", "state", "silent",
    ];

    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        ReadingRow::write_json(self, out)
    }

    fn write_csv(&self, out: &mut Writer) -> csv::Result<()> {
        let ReadingRow { sensor, reading, text, silent } = self;
        out.serialize((
            guard(&sensor.name),
            reading.time.at_full_width(),
            reading.value(),
            reading.quality.as_str(),
            reading.offset,
            sensor.unit_at(reading.offset).map(guard),
            reading.quality.reason().map(|reason| reason.as_str()),
            reading.claimed.map(Time::at_full_width),
            text.as_deref().map(guard),
            sensor.state(reading).map(|label| guard(label)),
            silent.then_some(true),
        ))
    }
}

impl Row for HourlyRow {
    const COLUMNS: &[&str] = &["sensor", "hour", "max", "max_time", "min", "mean", "count"];

    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        HourlyRow::write_json(self, out)
    }

    fn write_csv(&self, out: &mut Writer) -> csv::Result<()> {
        let [hour, max_time] = [self.hour, self.max_time].map(Time::at_full_width);
        out.serialize((guard(&self.sensor), hour, self.max, max_time, self.min, self.mean, self.count))
    }
}

#[rustfmt::skip]
impl Row for CatalogRow {
    const COLUMNS: &[&str] = &[
        "sensor", "unit", "tags", "machine", "type", "description", "states", "on_change", "counter_max", "silent_after",
    ];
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
        "count", "tags", "transition", "id", "rule", "severity", "message", "defines", "name", "body", "text", "state",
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
        let text = String::from_utf8(encode(&[row]).unwrap()).unwrap();
        assert_eq!(text.strip_suffix('\n'), Some(r#" [2J ,"{""k\u0007"":""\u009b\u007f""}""#));
    }

    #[test]
    fn text_is_guarded_and_a_negative_number_is_not() {
        let alert = Alert { sensor: "@a".into(), value: Some(-5.0), message: "one,\ntwo".into(), ..Alert::default() };
        let text = String::from_utf8(encode(&[alert]).unwrap()).unwrap();
        assert!(text.starts_with("0,,'@a,warning,") && text.contains(",-5.0,\"one,\ntwo\","), "{text}");
    }
}
