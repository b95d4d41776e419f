//! Rows as an aligned table, as CSV, or as JSON. What an answer says about itself goes to standard error.

use std::io::Write;

use console::measure_text_width;
use millrace_http::guard_cell;
use millrace_model::Time;
use millrace_model::text::printable_json;
use serde::Deserialize;
use serde_json::Value;

use super::{Cells, Failure, Page};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    /// An array of objects; for a push query, an object on each line
    Json,
}

pub(super) struct Printer {
    format: Format,
    /// Empty until the header has been printed. A column widens when a later row needs it.
    widths: Vec<usize>,
    rows: usize,
    is_closed: bool,
}

fn object(Cells(cells): &Cells) -> String {
    let members = cells.iter().map(|(name, value)| format!("{}:{value}", Value::from(name.as_str())));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

impl Printer {
    pub fn new(format: Format) -> Printer {
        Printer { format, widths: Vec::new(), rows: 0, is_closed: false }
    }

    /// Whether standard output has been closed.
    pub fn is_output_closed(&self) -> bool {
        self.is_closed
    }

    fn write(&mut self, text: impl AsRef<[u8]>) -> Result<(), Failure> {
        let written = std::io::stdout().write_all(text.as_ref());
        Ok(written.inspect_err(|error| self.is_closed = error.kind() == std::io::ErrorKind::BrokenPipe)?)
    }

    fn cell(&self, value: &Value) -> String {
        match (value, self.format) {
            (Value::Null, Format::Csv) => String::new(),
            (Value::String(text), Format::Csv) => guard_cell(text).into_owned(),
            // Text must not be able to steer the terminal.
            (Value::String(text), _) if !text.contains(char::is_control) => text.clone(),
            (Value::String(text), _) => text.escape_debug().to_string(),
            (other, _) => printable_json(&other.to_string()).into_owned(),
        }
    }

    /// As CSV or as a table, under a header if there is none yet.
    fn lines(&mut self, names: Vec<String>, rows: &[Cells]) -> Result<(), Failure> {
        let is_first = self.widths.is_empty();
        self.widths.resize(names.len().max(self.widths.len()), 0);
        let header = is_first.then(|| Cells(names.into_iter().map(|name| (String::new(), name.into())).collect()));
        let cells =
            |Cells(row): &Cells| Vec::from_iter(row.iter().map(|(_, value)| (self.cell(value), value.is_number())));
        let lines = Vec::from_iter(header.iter().chain(rows).map(cells));
        if self.format == Format::Csv {
            let mut out = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
            for line in &lines {
                out.write_record(line.iter().map(|(text, _)| text)).map_err(Failure::other)?;
            }
            return self.write(out.into_inner().map_err(Failure::other)?);
        }
        for line in &lines {
            for (width, (text, _)) in self.widths.iter_mut().zip(line) {
                *width = measure_text_width(text).max(*width);
            }
        }
        let mut out = String::new();
        for (index, line) in lines.iter().enumerate() {
            let padded = line.iter().zip(&self.widths).map(|((text, is_number), width)| {
                let padding = " ".repeat(width - measure_text_width(text));
                if *is_number { padding + text } else { format!("{text}{padding}") }
            });
            out += Vec::from_iter(padded).join(" | ").trim_end();
            out.push('\n');
            if is_first && index == 0 {
                out += &(Vec::from_iter(self.widths.iter().map(|width| "-".repeat(*width))).join("-+-") + "\n");
            }
        }
        self.write(out)
    }

    pub fn page(&mut self, mut page: Page) -> Result<(), Failure> {
        if self.format == Format::Csv {
            widen_times(&mut page);
        }
        let before = self.rows;
        let is_last = page.next.is_none();
        self.rows += page.rows.len();
        if self.format == Format::Json {
            let lead = |index: usize| if before + index == 0 { "[\n" } else { ",\n" };
            let rows = page.rows.iter().enumerate().map(|(index, row)| format!("{}{}", lead(index), object(row)));
            let end = is_last.then_some(if self.rows == 0 { "[]\n" } else { "\n]\n" });
            self.write(printable_json(&(String::from_iter(rows) + end.unwrap_or_default())).as_bytes())?;
        } else {
            self.lines(page.columns.iter().map(|column| column.name.clone()).collect(), &page.rows)?;
        }
        if is_last && self.format == Format::Table {
            eprintln!("({} {})", self.rows, if self.rows == 1 { "row" } else { "rows" });
        }
        if is_last {
            warn_of_losses(&page);
        }
        Ok(())
    }

    /// A table's rows get a first column that says what happened to them.
    pub fn event(&mut self, name: &str, data: &str) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Change {
            key: Value,
            row: Option<Cells>,
        }
        let unreadable = |error| Failure::other(format!("cannot read the gateway's answer: {error}"));
        let marked = |mark: &str, Cells(cells)| Cells([vec![(String::new(), mark.into())], cells].concat());
        match name {
            "error" => {
                let answer: Value = serde_json::from_str(data).map_err(unreadable)?;
                Err(Failure::other(answer["error"]["message"].as_str().unwrap_or(data)))
            }
            "gap" => {
                eprintln!("warning: events are missing: {data}");
                Ok(())
            }
            _ if self.format == Format::Json => self.write(format!("{}\n", printable_json(data))),
            "snapshot" => {
                let page: Page = serde_json::from_str(data).map_err(unreadable)?;
                warn_of_losses(&page);
                let names = ["change".to_owned()].into_iter().chain(page.columns.into_iter().map(|column| column.name));
                self.lines(names.collect(), &Vec::from_iter(page.rows.into_iter().map(|row| marked("snapshot", row))))
            }
            "change" => {
                let Change { key, row } = serde_json::from_str(data).map_err(unreadable)?;
                let gone = || marked("delete", Cells(vec![(String::new(), key)]));
                self.lines(Vec::new(), &[row.map_or_else(gone, |row| marked("set", row))])
            }
            _ => {
                let row: Cells = serde_json::from_str(data).map_err(unreadable)?;
                self.lines(row.0.iter().map(|(name, _)| name.clone()).collect(), &[row])
            }
        }
    }
}

/// As in the gateway's own CSV.
fn widen_times(page: &mut Page) {
    for Cells(row) in &mut page.rows {
        for ((_, cell), _) in row.iter_mut().zip(&page.columns).filter(|(_, column)| column.kind == "timestamp") {
            if let Some(time) = cell.as_str().and_then(|text| text.parse::<Time>().ok()) {
                *cell = time.at_full_width().into();
            }
        }
    }
}

fn warn_of_losses(page: &Page) {
    let warnings = [
        ("complete_from", "retention has taken rows before"),
        ("unknown", "retention has taken the answer for"),
        ("gaps", "damage may have taken rows"),
        ("late", "rows that came too late for their window"),
    ];
    for (key, warning) in warnings {
        if let Some(value) = page.about.get(key) {
            eprintln!("warning: {warning}: {}", printable_json(&value.to_string()));
        }
    }
}
