//! Turns a table's rows into readings, one at a time, once its layout is known.

use foldhash::HashMap;
use millrace_model::{Hint, NewReading, NewText, Otherwise, Quality, Reason, Time, quote};
use xxhash_rust::xxh3::xxh3_64;

use super::Options;
use super::columns::{Content, Role, Series};
use super::number::{self, Cell, DecimalMark};
use super::repeated_hour::RepeatedHour;
use super::row::Row;
use super::survey::{Headers, Layout, is_comment};
use super::times::fraction_ns;
use super::titles::{self, is_among};
use super::units::{power_between, power_of_count, split_cell, times_ten_to};
use crate::calendar::Resolved;
use crate::sink::{Sink, join};

/// Of more sensors than this, each cell keeps the unit that it has.
const UNITS_MAX: usize = 100_000;

pub struct Reader<'a> {
    layouts: &'a [Layout],
    headers: &'a Headers,
    options: &'a Options,
    is_records: bool,
    /// That of the last header.
    layout: &'a Layout,
    repeated_hour: RepeatedHour,
    /// For the hash of a sensor's name, the first unit that stood in a cell of it.
    units: HashMap<u64, String>,
    /// The line at which the remarks under the table start.
    pub closing_line: Option<u64>,
    sensor: String,
    name: String,
    time_text: String,
}

impl<'a> Reader<'a> {
    pub fn new(layouts: &'a [Layout], headers: &'a Headers, options: &'a Options, is_records: bool) -> Reader<'a> {
        Reader {
            layouts,
            headers,
            options,
            is_records,
            layout: &layouts[0],
            repeated_hour: RepeatedHour::default(),
            units: HashMap::default(),
            closing_line: None,
            sensor: String::new(),
            name: String::new(),
            time_text: String::new(),
        }
    }

    pub fn take(&mut self, row: &Row, sink: &mut Sink<'_>) {
        if row.line <= self.layouts[0].heading.last_line {
            return;
        }
        if let Some(layout) = self.headers.recognise(row).flatten().and_then(|known| self.layouts.get(known)) {
            self.layout = layout;
            return;
        }
        sink.line = Some(row.line);
        sink.attempt(|sink| match self.readings(row, sink) {
            Err(_) if !self.is_records && row.error.is_none() && self.is_remark(row) => Ok(()),
            outcome => outcome,
        });
    }

    /// Whether a row that cannot be read is a comment, the heading again, or a remark under the table.
    fn is_remark(&mut self, row: &Row) -> bool {
        if is_comment(row) || self.layouts.iter().any(|layout| layout.heading.repeats(row)) {
            return true;
        }
        let last_timed_line = self.layouts.iter().map(|layout| layout.last_timed_line).max().unwrap_or(0);
        let is_under_table = last_timed_line > 0 && row.line > last_timed_line;
        let has_values = self.layout.columns.series.iter().any(|series| row.content(series.column).is_number());
        let label = row.cells().find(|cell| !cell.is_empty()).unwrap_or_default();
        let first_word = label.split(' ').next().unwrap_or_default();
        if is_under_table && (!has_values || label.ends_with(':') || is_among(titles::SUMMARY, first_word)) {
            self.closing_line.get_or_insert(row.line);
        }
        self.closing_line.is_some()
    }

    fn readings(&mut self, row: &Row, sink: &mut Sink<'_>) -> Result<(), String> {
        let Layout { columns, times, .. } = self.layout;
        check_shape(row, &columns.roles)?;
        let is_named =
            columns.naming.write(row, &self.options.sensor, &mut self.sensor) || columns.naming.parts.is_empty();
        let mut clock = None;
        if times.clocks.len() == 1 {
            clock = Some((0, self.time(row, 0, sink)?));
        } else if times.clocks.iter().all(|clock| !row.cell(clock.first).contains(|c: char| c.is_ascii_digit())) {
            return Err("the row has no time".to_owned());
        }
        if !is_named && self.is_records && !self.options.sensor.is_empty() {
            self.sensor.clone_from(&self.options.sensor);
        } else if !is_named {
            return Err("the row names no sensor".to_owned());
        } else if self.sensor.ends_with('$') && self.sensor.contains("$RT_") {
            // An operator panel notes its own starts and stops among the readings.
            return Ok(());
        }
        let reason = columns.reason.map_or("", |column| row.cell(column));
        for series in &columns.series {
            if row.cell(series.column).is_empty() && !series.is_bad_when_empty {
                continue;
            }
            let judged = series.quality.map(|(column, scheme)| scheme.judge(row.cell(column), reason, self.options));
            let quality = judged.transpose()?.unwrap_or_default();
            // Of several columns for the sensor's own value, the first gives the bad reading.
            let is_spoken_for = quality.is_bad() && series.name.is_empty() && !series.is_bad_when_empty;
            if is_spoken_for || row.cell(series.column).is_empty() && !quality.is_bad() {
                continue;
            }
            let owner = times.owners[series.column];
            let time = match clock {
                Some((known, time)) if known == owner => Ok(time),
                _ => self.time(row, owner, sink).inspect(|time| clock = Some((owner, *time))),
            };
            if let Err(why) = time.and_then(|time| self.cell(row, series, time, quality, sink)) {
                sink.reject(in_column(series, why));
            }
        }
        Ok(())
    }

    fn cell(
        &mut self,
        row: &Row,
        series: &Series,
        time: Time,
        quality: Quality,
        sink: &mut Sink<'_>,
    ) -> Result<(), String> {
        let Layout { columns, decimal, .. } = self.layout;
        let time = Some(time);
        let name = join(&mut self.name, &self.sensor, &series.name);
        let of_row = columns
            .unit
            .filter(|_| series.name.is_empty() || columns.naming.own_values.is_empty())
            .map(|column| row.words(column));
        let hint = Hint::unit(of_row.filter(|unit| !unit.is_empty()).or(series.unit.as_deref()));
        let text = row.words(series.column);
        let offer = |otherwise| NewText { time, text, quality, otherwise };
        let bare = number::bare(row, series.column, *decimal);
        let content = bare.map_or_else(|| row.content(series.column), Cell::Plain);
        let with_unit = if bare.is_some() { None } else { split_cell(text) };
        let content = match (content, with_unit) {
            _ if series.content == Content::Text => Cell::Text,
            // Among numbers, even `12A` is one.
            (Cell::Text, Some((number, _))) if series.content == Content::Numbers => Cell::of(number),
            // So an instrument that speaks SCPI writes an overload.
            (Cell::Plain(value) | Cell::Only(_, value), _) if value.abs() == 9.9e37 && text.ends_with("E+37") => {
                Cell::Failed
            }
            (content, _) => content,
        };
        match content {
            Cell::Empty if !(quality.is_bad() && series.is_bad_when_empty) => {}
            Cell::Text | Cell::Failed if series.content == Content::Remarks => {
                sink.text(name, offer(Otherwise::Ignore), hint)
            }
            _ if quality.is_bad() => sink.reading(name, NewReading { time, value: 0.0, quality }, hint),
            Cell::Failed => sink.text(name, offer(Otherwise::Reading(NewReading::bad(time, Reason::Invalid))), hint),
            Cell::Text => {
                let fault = if series.content == Content::Text {
                    "is text, and its sensor's type is not"
                } else {
                    "is not a number"
                };
                let why = in_column(series, format!("{} {fault}", quote(text)));
                sink.text(name, offer(Otherwise::Reject { line: Some(row.line), why: &why }), hint);
            }
            _ => {
                let value = match content.number(text, *decimal, self.options) {
                    Err(_) if series.content == Content::Remarks => return Ok(()),
                    value => value?,
                };
                let (value, unit) = match with_unit {
                    Some((_, unit)) => in_one_unit(&mut self.units, name, series, value, unit),
                    None => (value, None),
                };
                let hint = Hint::unit(unit.or(hint.unit));
                let reading = NewReading { time, value, quality };
                match is_more_than_number(text) && value.is_finite() {
                    true => sink.text(name, offer(Otherwise::Reading(reading)), hint),
                    false => sink.reading(name, reading, hint),
                }
            }
        }
        Ok(())
    }

    fn time(&mut self, row: &Row, clock: usize, sink: &Sink<'_>) -> Result<Time, String> {
        let Layout { columns, times, style, is_newest_first, .. } = self.layout;
        let text = times.clocks[clock].text(row, &mut self.time_text);
        if text.is_empty() {
            return Err("the row has no time, or only half of one".to_owned());
        }
        let series = if columns.naming.parts.is_empty() { clock as u64 } else { xxh3_64(self.sensor.as_bytes()) };
        let fraction = times.clocks[clock].fraction.map(|(column, unit_ns)| (row.cell(column), unit_ns));
        let fraction_ns = match fraction.filter(|(cell, _)| !cell.is_empty()) {
            Some((cell, unit_ns)) => {
                fraction_ns(cell, unit_ns).ok_or_else(|| format!("{} is not a part of a second", quote(cell)))?
            }
            None => 0,
        };
        let finer = |time: Time| Time(time.0.saturating_add(fraction_ns));
        let time = match style.read(text).map_err(|error| error.explain(text, self.options.asked_by))? {
            Resolved::Exact(time) if time < Time::DEVICE_CLOCK_MIN => {
                let advice = format!(
                    ": for a spreadsheet's count of days, give {} as excel",
                    self.options.setting("time_format")
                );
                return Err(format!(
                    "the time {} lies before 2000{}",
                    quote(text),
                    if is_day_count(text) { &advice } else { "" }
                ));
            }
            Resolved::Exact(time) => {
                self.repeated_hour.exact(series, finer(time));
                finer(time)
            }
            Resolved::Twice { first, second } => {
                self.repeated_hour.choose(series, finer(first), finer(second), *is_newest_first)
            }
            Resolved::Skipped(_) => {
                return Err(format!("the time {} does not exist in that zone: daylight saving skips it", quote(text)));
            }
        };
        sink.check_time(Some(time)).map(|()| time)
    }
}

/// Whether a spreadsheet would mean a day of this century by the number.
pub fn is_day_count(text: &str) -> bool {
    number::parse(&text.replace(',', "."), DecimalMark::Point).is_some_and(|days| (36_526.0..73_051.0).contains(&days))
}

fn in_column(series: &Series, why: String) -> String {
    if series.name.is_empty() { why } else { format!("column {}: {why}", quote(&series.name)) }
}

fn check_shape(row: &Row, roles: &[Role]) -> Result<(), String> {
    let is_stray = |(column, cell): &(usize, &str)| {
        roles.get(*column).is_none_or(|role| *role == Role::Unnamed) && !cell.is_empty()
    };
    match (row.error, row.cells().enumerate().find(is_stray)) {
        (Some(error), _) => Err(error.to_owned()),
        (_, Some((column, cell))) => Err(format!("cell {}, {}, has no column in the header", column + 1, quote(cell))),
        _ => Ok(()),
    }
}

/// Whether a sensor of type text would lose something by getting the number: `004711`, `on`, or twenty digits.
#[inline]
fn is_more_than_number(text: &str) -> bool {
    match text.as_bytes() {
        [b'0', b'0'..=b'9', ..] | [b'a'..=b'z' | b'A'..=b'Z', ..] => true,
        digits => digits.len() > 15 && digits.iter().all(u8::is_ascii_digit),
    }
}

/// A dashboard picks a prefix for each cell, as in `950 W` and `1.2 kW`. A sensor stays in the first that it had.
fn in_one_unit<'a>(
    units: &'a mut HashMap<u64, String>,
    sensor: &str,
    series: &Series,
    value: f64,
    unit: &'a str,
) -> (f64, Option<&'a str>) {
    if let Some(power) = power_of_count(unit).filter(|_| series.abbreviates) {
        return (times_ten_to(value, power), None);
    } else if units.len() == UNITS_MAX {
        return (value, Some(unit));
    }
    let first = units.entry(xxh3_64(sensor.as_bytes())).or_insert_with(|| unit.to_owned());
    match power_between(unit, first) {
        Some(power) if power != 0 => (times_ten_to(value, power), Some(first)),
        _ => (value, Some(unit)),
    }
}
