//! Tables as plants have them: long (`sensor,time,value`), wide (a time, then a column for each sensor), or columns
//! of samples.
//!
//! CSV, workbooks, Parquet and JSON Lines are each a [`Source`] of rows, and one reading of the layout serves them all.
//! A table is read twice. The [`survey`] finds how it is written, and refuses one that could mean two things before
//! anything is stored. Then rows are read one at a time, in constant memory; a bad one is rejected by its line.
//!
//! | Question | Module |
//! |---|---|
//! | Which rows are the heading? | [`header`] |
//! | Which columns are times, and of what? | [`times`], [`date_order`] |
//! | Which columns name the sensor? | [`naming`], [`labels`] |
//! | What are the others? | [`columns`], [`quality`] |
//! | What does a cell hold? | [`number`], [`units`] |

mod cells;
mod columns;
mod date_order;
mod header;
mod labels;
mod naming;
mod number;
mod options;
mod profile;
mod quality;
mod readings;
mod records;
mod repeated_hour;
mod row;
mod samples;
mod survey;
mod times;
mod titles;
mod units;

use std::io;
use std::ops::ControlFlow;

pub use cells::Delimited;
pub(crate) use cells::LINE_BYTES_MAX;
pub(crate) use columns::count_twins;
use columns::{Content, Role};
use header::{Heading, Start};
use millrace_model::quote;
pub use number::DecimalMark;
pub use options::{Choices, Delimiter, Options};
use readings::Reader;
pub use records::{JsonRecords, json_texts};
pub use row::{Form, Row, Source, unguard};
use samples::Shape;
pub use survey::COLUMNS_MAX;
use survey::{Headers, Layout};

pub use super::calendar::Asker;
use super::panics::contain;
use super::recording::{Output, Take};
use super::sink::{Sink, join};

pub struct Table<S> {
    source: S,
    options: Options,
    plan: Plan,
}

enum Plan {
    /// A layout for each of the headers.
    Readings(Vec<Layout>, Headers),
    Samples(Box<samples::Layout>),
}

/// How a table is understood, in words.
#[derive(Default)]
pub struct Summary {
    /// Each column's title or number, and what it becomes.
    pub columns: Vec<(String, String)>,
    /// What the user should know even without asking.
    pub notes: Vec<String>,
}

impl<S: Source> Table<S> {
    pub fn open(mut source: S, options: Options) -> Result<Table<S>, String> {
        let plan = contain(|| plan(&mut source, &options)).map_err(|panicked| panicked.to_string())??;
        Ok(Table { source, options, plan })
    }

    pub fn is_samples(&self) -> bool {
        matches!(self.plan, Plan::Samples(_))
    }

    pub fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        match &self.plan {
            Plan::Samples(layout) => return layout.summary(),
            Plan::Readings(layouts, _) => {
                layouts.iter().for_each(|layout| describe(layout, &self.options, &mut summary))
            }
        }
        summary
    }

    /// Gives `take` what each row holds. Returns the line at which remarks under the table start, if it has any.
    pub fn read(mut self, take: Take<'_>) -> io::Result<Option<u64>> {
        let mut out = Output::new(take);
        let is_records = self.source.form() == Form::Records;
        let read = || match (&self.plan, &self.options.recording) {
            (Plan::Readings(layouts, headers), _) => {
                let mut reader = Reader::new(layouts, headers, &self.options, is_records);
                self.source.scan(&mut |row| out.step(row.line, |sink| reader.take(row, sink)))?;
                Ok(reader.closing_line)
            }
            (Plan::Samples(layout), recording) => {
                let recording = recording.clone().unwrap_or_default();
                layout.read(&mut self.source, &self.options, &recording, &mut out).map(|()| None)
            }
        };
        // After a panic between rows it is not known where the next one starts, so the file ends with an error.
        contain(read).map_err(io::Error::other)?
    }
}

/// Whether the first rows look like a table of readings or samples, as a workbook's cover sheet does not.
pub fn holds_table(source: &mut impl Source, options: &Options) -> io::Result<bool> {
    let rows = survey::head(source, 0)?;
    let is_reading = |row: &&Row| {
        let date = row.cells().position(|cell| header::is_date(cell, &options.style));
        date.is_some_and(|date| (0..row.width()).any(|column| column != date && row.is_numeral(column)))
    };
    let later = &rows[rows.len() / 2..];
    let has_dates = later.iter().filter(is_reading).count() * 2 >= later.len().max(1);
    Ok(has_dates || Shape::find(&rows).is_some_and(|shape| shape.is_all_numbers))
}

fn plan(source: &mut impl Source, options: &Options) -> Result<Plan, String> {
    let rows = survey::head(source, 0).map_err(|why| why.to_string())?;
    let is_records = source.form() == Form::Records;
    if let Some(line) = options.choices.header_row.filter(|&line| line > 0 && rows.iter().all(|row| row.line != line)) {
        let setting = options.setting("header_row");
        return Err(format!("{setting}: line {line} is empty, or not among the first {} rows", survey::HEAD_ROWS));
    }
    let start = Start::find(&rows, options);
    let is_dated = |row: &Row| row.cells().any(|cell| header::is_date(cell, &options.style));
    let has_dates =
        if is_records { rows.iter().any(is_dated) } else { start.is_some_and(|start| start.score.is_mostly_data) };
    if let Some(recording) = &options.recording
        && let Some(layout) = samples::survey(source, &rows, has_dates, options, recording)?
    {
        return Ok(Plan::Samples(Box::new(layout)));
    }
    let heading = match start {
        _ if is_records && !rows.is_empty() => Heading::new(&rows, Some(0), Some(1)),
        Some(start) => start.heading(&rows),
        None => {
            return Err(format!(
                "found no table: it needs a header, a column of times and a column of numbers; \
                 {} and {} can say how it is written",
                options.setting("delimiter"),
                options.setting("time_format")
            ));
        }
    };
    survey::survey(source, heading, &rows, options).map(|(layouts, headers)| Plan::Readings(layouts, headers))
}

fn describe(layout: &Layout, options: &Options, summary: &mut Summary) {
    let Layout { heading, columns, times, .. } = layout;
    let mut sensor = if columns.naming.is_whole { String::new() } else { options.sensor.clone() };
    for (column, before) in &columns.naming.parts {
        let part = format!("{before}{{{}}}", heading.label(*column).trim_matches('"'));
        sensor = join(&mut String::new(), &sensor, &part).to_owned();
    }
    let mut series = columns.series.iter();
    for (column, role) in columns.roles.iter().enumerate() {
        let mut text = match role {
            Role::Time => "the time".to_owned(),
            Role::Name => "a part of the sensor's name".to_owned(),
            Role::Unit => "the unit".to_owned(),
            Role::Quality(scheme) => scheme.describe().to_owned(),
            Role::Reason => "the reason for the quality".to_owned(),
            Role::Unnamed => "nothing: it has no title, and must be empty".to_owned(),
            Role::Ignored(why) => format!("ignored: {why}"),
            Role::Count => {
                let title = heading.label(column);
                let setting = options.setting("value_column");
                summary.notes.push(format!("the column {title} only counts the rows, and is left out; see {setting}"));
                "ignored: it counts the rows".to_owned()
            }
            Role::Value => String::new(),
        };
        if let Some(series) = (*role == Role::Value).then(|| series.next()).flatten() {
            text = format!("the sensor \"{}\"", join(&mut String::new(), &sensor, &series.name));
            text.extend(series.unit.iter().map(|unit| format!(", in {unit}")));
            if times.clocks.len() > 1 {
                text += &format!(", timed by column {}", heading.label(times.clocks[times.owners[column]].first));
            }
            if series.content == Content::Remarks {
                text += ", if its type is text";
                let name = quote(&series.name);
                summary.notes.push(format!("the column {name} holds text, which only a sensor of type text keeps"));
            }
        }
        summary.columns.push((heading.label(column), text));
    }
    if let Some(order) = layout.style.date_order.filter(|_| layout.assumes_date_order) {
        let order = format!("{order:?}").to_lowercase();
        summary.notes.push(format!("the dates are taken to be {order}; see {}", options.setting("date_order")));
    }
}

/// A whole table in memory. One that cannot be read at all is one rejection.
pub(super) fn decode(payload: &[u8], options: Options, sink: &mut Sink<'_>) {
    let options = Options { recording: None, now: sink.backfill_until, ..options };
    match Delimited::new(|| Ok(payload), &options).and_then(|source| Table::open(source, options)) {
        Ok(Table { mut source, options, plan: Plan::Readings(layouts, headers) }) => {
            let mut reader = Reader::new(&layouts, &headers, &options, false);
            // Reading from memory cannot fail.
            let _ = source.scan(&mut |row| {
                reader.take(row, sink);
                ControlFlow::Continue(())
            });
        }
        Ok(_) => sink.reject("a table of samples takes `millrace import`".to_owned()),
        Err(why) => sink.reject(why),
    }
}
