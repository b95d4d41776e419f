//! InfluxDB's JSON: one document with a result for each statement, or a document on each line for each chunk.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use millrace_model::{Time, TimeZone};
use millrace_sql::{Halt, Value};
use serde::{Serialize, Serializer};

use crate::context::{Budget, Context, HeldFor};
use crate::error::Outcome;
use crate::lexer::UNITS_NS;

const OPENING: &[u8] = b"{\"results\":[";
const CLOSING: &[u8] = b"]}\n";
/// The most that JSON makes of a number or a time. Of text it may make six bytes of one.
const CELL_BYTES_MAX: usize = 40;

/// How the client wants its answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// Times are numbers of so many nanoseconds. Left out, they are RFC 3339.
    pub epoch_ns: Option<i64>,
    /// Left out, the answer is not chunked.
    pub chunk_rows: Option<NonZeroUsize>,
}

impl Layout {
    /// For [`Layout::epoch_ns`].
    pub fn unit_ns(name: &str) -> Option<i64> {
        let name = if name == "n" { "ns" } else { name };
        UNITS_NS.iter().find(|(known, _)| *known == name).map(|(_, nanos)| *nanos)
    }
}

#[derive(Default)]
pub(crate) struct Series {
    pub name: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// At least one.
    pub columns: Vec<String>,
    /// Row after row.
    pub cells: Vec<Value>,
}

impl Series {
    pub fn push(&mut self, cell: Value, budget: &mut Budget) -> Result<(), Halt> {
        budget.take(HeldFor::Statement, size_of::<Value>() + cell.as_str().map_or(0, str::len))?;
        self.cells.push(cell);
        Ok(())
    }

    /// About what it takes without its rows.
    pub fn heading_bytes(&self) -> usize {
        let tags = self.tags.iter().flat_map(|(key, value)| [key, value]);
        let texts = self.name.iter().chain(&self.columns).chain(tags);
        size_of::<Series>() + texts.map(|text| text.len() + 64).sum::<usize>()
    }
}

#[derive(Serialize)]
struct SeriesJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tags: &'a BTreeMap<String, String>,
    columns: &'a [String],
}

#[derive(Serialize)]
struct Message<'a> {
    level: &'static str,
    text: &'a str,
}

struct Cell<'a> {
    value: &'a Value,
    epoch_ns: Option<i64>,
    zone: Option<&'a TimeZone>,
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.value, self.epoch_ns) {
            (Value::Time(Time(nanos)), Some(unit_ns)) => serializer.serialize_i64(nanos / unit_ns),
            (Value::Time(time), None) => match self.zone.map(|zone| zone.to_offset(time.timestamp())) {
                Some(offset) if offset.seconds() != 0 => {
                    serializer.collect_str(&time.timestamp().display_with_offset(offset))
                }
                _ => time.serialize(serializer),
            },
            // InfluxDB writes no `.0`, and a client that reads an integer field would trip over one.
            (&Value::Double(number), _) if number == (number as i64) as f64 && number.abs() < 1e15 => {
                serializer.serialize_i64(number as i64)
            }
            (other, _) => other.serialize(serializer),
        }
    }
}

pub(crate) struct Writer {
    layout: Layout,
    out: Vec<u8>,
    /// How much of `out` the budget has been asked for.
    counted_bytes: usize,
}

impl Writer {
    pub fn new(layout: Layout) -> Writer {
        let out = if layout.chunk_rows.is_some() { Vec::new() } else { OPENING.to_vec() };
        Writer { layout, out, counted_bytes: 0 }
    }

    fn json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.out, value).expect("every key is text");
    }

    fn open_result(&mut self, id: usize) {
        if self.layout.chunk_rows.is_some() {
            self.out.extend(OPENING);
        } else if id > 0 {
            self.out.push(b',');
        }
        self.out.extend(b"{\"statement_id\":");
        self.json(&id);
    }

    fn close_result(&mut self) {
        self.out.push(b'}');
        if self.layout.chunk_rows.is_some() {
            self.out.extend(CLOSING);
        }
    }

    pub fn error(&mut self, id: usize, message: &str) {
        self.open_result(id);
        self.out.extend(b",\"error\":");
        self.json(&message);
        self.close_result();
    }

    /// It writes nothing if it fails.
    pub fn result(&mut self, id: usize, all: &[Series], zone: Option<&TimeZone>, context: &mut Context) -> Outcome {
        let start = self.out.len();
        let warnings = context.warnings();
        self.open_result(id);
        if !warnings.is_empty() {
            self.out.extend(b",\"messages\":");
            self.json(&Vec::from_iter(warnings.iter().map(|text| Message { level: "warning", text })));
        }
        if let Err(halt) = self.all_series(id, all, zone, &mut context.budget) {
            self.out.truncate(start);
            return Err(halt.into());
        }
        self.close_result();
        Ok(())
    }

    fn all_series(
        &mut self,
        id: usize,
        all: &[Series],
        zone: Option<&TimeZone>,
        budget: &mut Budget,
    ) -> Result<(), Halt> {
        let chunk_rows = self.layout.chunk_rows.map_or(usize::MAX, NonZeroUsize::get);
        let mut is_first = true;
        for series in all {
            let mut chunks = series.cells.chunks(chunk_rows.saturating_mul(series.columns.len())).peekable();
            while let Some(cells) = chunks.next() {
                if is_first {
                    self.out.extend(b",\"series\":[");
                } else if self.layout.chunk_rows.is_some() {
                    self.out.extend(b"],\"partial\":true");
                    self.close_result();
                    self.open_result(id);
                    self.out.extend(b",\"series\":[");
                } else {
                    self.out.push(b',');
                }
                is_first = false;
                self.rows(series, cells, zone, budget)?;
                if chunks.peek().is_some() {
                    self.out.extend(b",\"partial\":true");
                }
                self.out.push(b'}');
            }
        }
        if !is_first {
            self.out.push(b']');
        }
        Ok(())
    }

    /// A series' object, which it leaves open.
    fn rows(
        &mut self,
        series: &Series,
        cells: &[Value],
        zone: Option<&TimeZone>,
        budget: &mut Budget,
    ) -> Result<(), Halt> {
        self.json(&SeriesJson { name: series.name.as_deref(), tags: &series.tags, columns: &series.columns });
        self.out.pop();
        self.out.extend(b",\"values\":[");
        let epoch_ns = self.layout.epoch_ns;
        for row in cells.chunks(series.columns.len()) {
            let wanted_bytes = self.out.len() + row.len() * CELL_BYTES_MAX;
            budget.take(HeldFor::Request, wanted_bytes.saturating_sub(self.counted_bytes))?;
            self.counted_bytes = self.counted_bytes.max(wanted_bytes);
            self.json(&Vec::from_iter(row.iter().map(|value| Cell { value, epoch_ns, zone })));
            self.out.push(b',');
        }
        // No chunk is empty, so this is the last row's comma.
        self.out.pop();
        self.out.push(b']');
        Ok(())
    }

    pub fn finish(mut self) -> Vec<u8> {
        if self.layout.chunk_rows.is_none() {
            self.out.extend(CLOSING);
        }
        self.out
    }
}
