//! CSV and TSV as people save them: long (`sensor,time,value`) or wide (a time, then a column for each sensor).
//!
//! A file is read twice. The [`survey`] finds how it is written, and refuses one that could mean two things before
//! anything is stored. Then rows are read one at a time, in constant memory; a bad one is rejected by its line.

mod cells;
mod columns;
mod header;
mod number;
mod options;
mod repeated_hour;
mod survey;

use std::io::{self, Read};

pub use cells::unguard;
use cells::{LINE_BYTES_MAX, Row};
use columns::{Role, Series};
use millrace_model::{Batch, Hint, NewReading, Quality, Time, quote};
use number::Cell;
pub use number::DecimalMark;
pub use options::{Delimiter, Options};
use repeated_hour::RepeatedHour;
use survey::Layout;

pub use super::calendar::Asker;
use super::calendar::Resolved;
use super::panics::contain;
use super::plain::quality_from_words;
use super::sink::{Sink, join};
use super::text::Lines;

pub struct Table<R> {
    lines: Lines<R>,
    options: Options,
    layout: Layout,
    repeated_hour: RepeatedHour,
    row: Row,
    buffer: String,
}

impl<R: Read> Table<R> {
    /// `open` gives the file from its start, and is called twice.
    pub fn open(mut open: impl FnMut() -> io::Result<R>, options: Options) -> Result<Table<R>, String> {
        let mut lines = || {
            open().and_then(|input| Lines::new(input, options.encoding, LINE_BYTES_MAX)).map_err(|why| why.to_string())
        };
        let layout = contain(|| survey::survey(lines()?, &options)).map_err(|panicked| panicked.to_string())??;
        let lines = lines()?;
        Ok(Table {
            lines,
            options,
            layout,
            repeated_hour: RepeatedHour::default(),
            row: Row::default(),
            buffer: String::new(),
        })
    }

    /// The columns whose text is passed over in silence.
    pub fn text_columns(&self) -> impl Iterator<Item = &str> {
        self.layout.columns.values().filter(|(_, series)| series.is_remarks).map(|(_, series)| &*series.name)
    }

    /// Adds the next row's readings or rejections to the batch, and returns its line; `None` at the end.
    pub fn read_row(&mut self, batch: &mut Batch) -> io::Result<Option<u64>> {
        // After a panic here it is not known where the next row starts, so the file ends with an error.
        let has_row = contain(|| self.next_row()).map_err(io::Error::other)??;
        if has_row {
            Sink::new(batch).contain(|sink| self.take_row(sink));
        }
        Ok(has_row.then_some(self.row.line))
    }

    fn next_row(&mut self) -> io::Result<bool> {
        self.row.read(&mut self.lines, self.layout.delimiter, &mut self.buffer)
    }

    fn take_row(&mut self, sink: &mut Sink<'_>) {
        if self.row.line <= self.layout.columns.last_heading_line {
            return;
        }
        sink.line = Some(self.row.line);
        sink.attempt(|sink| match self.readings(sink) {
            Err(_) if self.is_remark() => Ok(()),
            outcome => outcome,
        });
    }

    /// Whether the row is a comment, or the header again where files were joined.
    fn is_remark(&self) -> bool {
        let row = &self.row;
        let is_comment = row.cell(0).starts_with('#') && !row.cells().any(|cell| Cell::of(cell).is_number());
        let is_header = row.error.is_none() && row.cells().eq(self.layout.columns.header.cells());
        is_comment || is_header
    }

    fn readings(&mut self, sink: &mut Sink<'_>) -> Result<(), String> {
        self.check_shape()?;
        let time = self.time()?;
        sink.check_time(Some(time))?;
        let row = &self.row;
        let columns = &self.layout.columns;
        let cell =
            |column: Option<usize>| column.map(|column| unguard(row.cell(column))).filter(|cell| !cell.is_empty());
        let sensor = match columns.sensor {
            Some(_) => cell(columns.sensor).ok_or("the row names no sensor")?,
            None => &self.options.sensor,
        };
        let quality = cell(columns.quality).map_or(Ok(Quality::Good), |word| {
            let quality = quality_from_words(word, cell(columns.reason).unwrap_or_default());
            quality.ok_or_else(|| format!("the quality {} is not good, uncertain or bad", quote(word)))
        })?;
        let end = if quality.is_bad() { columns.roles.len() } else { row.width() };
        for (column, Series { name, unit, is_remarks }) in columns.values_before(end) {
            let value = match self.number(row.cell(column)) {
                _ if quality.is_bad() && name.is_empty() => 0.0,
                Ok(Some(value)) => value,
                Ok(None) => continue,
                Err(_) if *is_remarks => continue,
                Err(why) => {
                    sink.reject(if name.is_empty() { why } else { format!("column {}: {why}", quote(name)) });
                    continue;
                }
            };
            let hint = Hint::unit(cell(columns.unit).filter(|_| name.is_empty()).or(unit.as_deref()));
            sink.reading(join(&mut self.buffer, sensor, name), NewReading { time: Some(time), value, quality }, hint);
        }
        Ok(())
    }

    fn check_shape(&self) -> Result<(), String> {
        let roles = &self.layout.columns.roles;
        let is_stray = |(column, cell): &(usize, &str)| {
            roles.get(*column).is_none_or(|role| *role == Role::Unnamed) && !cell.is_empty()
        };
        match (self.row.error, self.row.cells().enumerate().find(is_stray)) {
            (Some(error), _) => Err(error.to_owned()),
            (_, Some((column, cell))) => {
                Err(format!("cell {}, {}, has no column in the header", column + 1, quote(cell)))
            }
            _ => Ok(()),
        }
    }

    fn time(&mut self) -> Result<Time, String> {
        let Layout { columns, style, is_newest_first, .. } = &self.layout;
        let text = columns.time_text(&self.row, &mut self.buffer);
        if text.is_empty() {
            return Err("the row has no time, or only half of one".to_owned());
        }
        let sensor = columns.sensor.map_or(0, |column| xxhash_rust::xxh3::xxh3_64(self.row.cell(column).as_bytes()));
        match style.read(text).map_err(|error| error.explain(text, self.options.asked_by))? {
            Resolved::Exact(time) if time < Time::DEVICE_CLOCK_MIN => {
                let is_day_count = number::parse(&text.replace(',', "."), DecimalMark::Point)
                    .is_some_and(|days| (36_526.0..73_051.0).contains(&days));
                let advice = format!(
                    ": for a spreadsheet's count of days, give {} as excel",
                    self.options.setting("time_format")
                );
                Err(format!("the time {} lies before 2000{}", quote(text), if is_day_count { &advice } else { "" }))
            }
            Resolved::Exact(time) => {
                self.repeated_hour.exact(sensor, time);
                Ok(time)
            }
            Resolved::Twice { first, second } => Ok(self.repeated_hour.choose(sensor, first, second, *is_newest_first)),
            Resolved::Skipped(_) => {
                Err(format!("the time {} does not exist in that zone: daylight saving skips it", quote(text)))
            }
        }
    }

    fn number(&self, text: &str) -> Result<Option<f64>, String> {
        if let Some(value) = self.layout.decimal.and_then(|mark| number::parse(text, mark)) {
            return Ok(Some(value));
        }
        match (Cell::of(text), self.layout.decimal) {
            (Cell::Empty, _) => Ok(None),
            (Cell::Text, _) => Err(format!("{} is not a number", quote(text))),
            (Cell::Plain(value), _) | (Cell::Only(_, value), None) => Ok(Some(value)),
            (Cell::Only(mark, value), Some(usual)) if mark == usual => Ok(Some(value)),
            (Cell::Only(..), Some(_)) => Err(format!("{} has another decimal mark than the rest", quote(text))),
            (Cell::Either { point, .. }, Some(DecimalMark::Point)) => Ok(Some(point)),
            (Cell::Either { comma, .. }, Some(DecimalMark::Comma)) => Ok(Some(comma)),
            (Cell::Either { .. }, None) => Err(self.options.explain_number(&quote(text))),
        }
    }
}

/// A whole table in memory. One that cannot be read at all is one rejection.
pub(super) fn decode(payload: &[u8], options: Options, sink: &mut Sink<'_>) {
    match Table::open(|| Ok(payload), options) {
        Ok(mut table) => {
            while let Ok(true) = table.next_row() {
                table.take_row(sink);
            }
        }
        Err(why) => sink.reject(why),
    }
}
