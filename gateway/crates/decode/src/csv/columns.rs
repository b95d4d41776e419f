//! What each column of a table is for, told from its name and from its first cells.

use millrace_model::quote;

use super::Options;
use super::cells::{Row, unguard};
use super::header::{Start, TIME_NAMES, is_among, is_data, is_date, is_units, key};
use super::number::Cell;
use crate::calendar::Style;

const SENSOR_NAMES: &str = "sensor sensorid sensorname name tag tagname channel metric point messstelle";
const VALUE_NAMES: &str = "value reading wert messwert valeur valor valore waarde";
const ROW_NUMBER_NAMES: [&str; 8] = ["", "#", "no", "no.", "nr", "nr.", "index", "row"];
/// Columns of an exported row that say where it stood in another stream.
const BOOKKEEPING_NAMES: &str = "offset claimedtime arrived streamid";

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// Follows the sensor's name; empty for the sensor itself.
    pub name: String,
    pub unit: Option<String>,
    /// It began with text, as a column of notes does, so text in it is no error.
    pub is_remarks: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Value(Series),
    /// A cell here means that the row has slipped, as when a decimal comma is not quoted.
    Unnamed,
    Other,
}

pub struct Columns {
    pub header: Row,
    /// The line of the header, or of the units under it.
    pub last_heading_line: u64,
    pub roles: Vec<Role>,
    pub time: usize,
    /// Where `time` holds only the date.
    pub time_of_day: Option<usize>,
    pub says_utc: bool,
    pub sensor: Option<usize>,
    pub unit: Option<usize>,
    pub quality: Option<usize>,
    pub reason: Option<usize>,
}

/// The header, empty if there is none, and the first rows under it.
struct Sample<'a> {
    header: &'a Row,
    body: &'a [Row],
    width: usize,
    style: &'a Style,
}

impl Sample<'_> {
    fn named(&self, names: &'static str) -> impl Iterator<Item = usize> {
        (0..self.width).filter(move |&column| is_among(names, self.header.cell(column)))
    }

    fn called(&self, name: &str) -> Option<usize> {
        self.header.cells().position(|cell| cell.trim().eq_ignore_ascii_case(name))
    }

    fn mostly(&self, column: usize, test: impl Fn(&str) -> bool) -> bool {
        let filled = self.body.iter().take(50).map(|row| row.cell(column)).filter(|cell| !cell.is_empty());
        let (all, passed) = filled.fold((0, 0), |(all, passed), cell| (all + 1, passed + usize::from(test(cell))));
        passed > 0 && passed * 2 >= all
    }

    fn holds_dates(&self, column: usize) -> bool {
        self.mostly(column, |cell| is_date(cell, self.style))
    }

    fn holds_numbers(&self, column: usize) -> bool {
        self.mostly(column, |cell| Cell::of(cell).is_number())
    }

    fn holds_text(&self, column: usize) -> bool {
        let cells = || self.body.iter().map(|row| row.cell(column));
        let is_numeral = |cell: &str| Cell::of(cell).is_number() && cell.contains(|c: char| c.is_ascii_digit());
        !cells().any(is_numeral) && cells().any(|cell| Cell::of(cell) == Cell::Text)
    }

    /// The column of the time, and that of the time of day if the first holds only dates.
    fn time_columns(&self) -> Option<(usize, Option<usize>)> {
        let has_clock = |column| {
            self.mostly(column, |cell| {
                without_midnight(cell).contains(':') || cell.len() > 8 && Cell::of(cell).is_number()
            })
        };
        let dated = || self.named(TIME_NAMES).filter(|&column| self.holds_dates(column));
        let time = (dated().find(|&column| has_clock(column)).or_else(|| dated().next()))
            .or_else(|| (0..self.width).find(|&column| self.holds_dates(column) && !self.holds_numbers(column)))
            .or_else(|| self.named(TIME_NAMES).next())
            .or_else(|| (0..self.width).find(|&column| self.holds_dates(column)))?;
        let lacks_clock = self.holds_dates(time) && !has_clock(time);
        let named = self.named(TIME_NAMES).filter(|&column| !self.holds_dates(column));
        let mut others = named.chain((0..self.width).filter(|&column| self.mostly(column, is_time_of_day)));
        Some((time, others.find(|&column| lacks_clock && column != time)))
    }

    /// The columns that name a row's sensor and hold that sensor's own value.
    fn long_columns(&self) -> (Option<usize>, Option<usize>) {
        let value = self.called("value").or_else(|| self.named(VALUE_NAMES).next());
        // Beside a value, a `sensor` column names sensors even if they are numbered.
        let is_plain = |column| value.is_some() && ["sensor", "sensorid"].contains(&&*key(self.header.cell(column)));
        let mut candidates = self.called("sensor").into_iter().chain(self.named(SENSOR_NAMES));
        let sensor = candidates.find(|&column| is_plain(column) || self.holds_text(column));
        (sensor, if sensor.is_some() { value } else { self.called("value") })
    }
}

impl Columns {
    pub fn assign(rows: &[Row], start: Start, options: &Options) -> Result<Columns, String> {
        let style = &options.style;
        let first_data = || rows.iter().position(|row| is_data(row, style)).unwrap_or(0);
        let body = &rows[start.header.map_or_else(first_data, |at| at + 1)..];
        let header = start.header.map(|at| rows[at].clone()).unwrap_or_default();
        let top = start.header.map_or_else(|| &body[0], |at| &rows[at]);
        let mut sample = Sample { header: &header, body, width: top.width(), style };
        let (time, time_of_day) = sample.time_columns().ok_or("no column holds times")?;
        let units = body.first().filter(|row| is_units(row, time));
        sample.body = &body[usize::from(units.is_some())..];
        let free: Vec<_> = (0..sample.width).filter(|&column| column != time && Some(column) != time_of_day).collect();
        let (sensor, value) = match free[..] {
            _ if start.header.is_some() => sample.long_columns(),
            [value] => (None, Some(value)),
            [sensor, value] if sample.holds_text(sensor) => (Some(sensor), Some(value)),
            _ => return Err(format!("line {}: there is no header that names all these columns", top.line)),
        };
        let beside_value = |names| sample.named(names).find(|&column| value.is_some() && !sample.holds_numbers(column));
        let mut columns = Columns {
            header: header.clone(),
            last_heading_line: units.unwrap_or(top).line - u64::from(start.header.is_none()),
            roles: Vec::new(),
            time,
            time_of_day,
            says_utc: says_utc(header.cell(time_of_day.unwrap_or(time))),
            sensor,
            unit: beside_value("unit units einheit"),
            quality: beside_value("quality"),
            reason: beside_value("reason"),
        };
        for column in 0..sample.width {
            let role = columns.role(column, value, units.map(|row| row.cell(column)), &sample);
            columns.roles.push(role);
        }
        columns.check(options).map_err(|why| format!("line {}: {why}", top.line))?;
        Ok(columns)
    }

    fn role(&self, column: usize, value: Option<usize>, unit: Option<&str>, sample: &Sample<'_>) -> Role {
        let name = sample.header.cell(column).trim();
        let unit =
            unit.map(|unit| unit.trim_matches(['[', ']', '(', ')'])).filter(|unit| Cell::of(unit) != Cell::Empty);
        let unit = unit.map(str::to_owned);
        let is_bookkeeping = (self.sensor.is_some() && value.is_some() && is_among(BOOKKEEPING_NAMES, name))
            || (column == 0 && ROW_NUMBER_NAMES.contains(&&*name.to_lowercase()))
            || (is_among(TIME_NAMES, name) && sample.holds_dates(column));
        if Some(column) == value {
            Role::Value(Series { name: String::new(), unit, is_remarks: false })
        } else if self.is_spoken_for(column) || is_bookkeeping {
            Role::Other
        } else if name.is_empty() {
            Role::Unnamed
        } else {
            Role::Value(Series { name: unguard(name).to_owned(), unit, is_remarks: sample.holds_text(column) })
        }
    }

    fn is_spoken_for(&self, column: usize) -> bool {
        [Some(self.time), self.time_of_day, self.sensor, self.unit, self.quality, self.reason].contains(&Some(column))
    }

    fn check(&self, options: &Options) -> Result<(), String> {
        let mut names: Vec<_> = self.values().map(|(_, series)| &series.name).collect();
        names.sort();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            Err(format!("two columns are called {}", quote(pair[0])))
        } else if self.values().all(|(_, series)| series.is_remarks) {
            Err("no column holds numbers".to_owned())
        } else if names[0].is_empty() && self.sensor.is_none() && options.sensor.is_empty() {
            Err(format!("nothing names the sensor of the `value` column: give {}", options.setting("sensor")))
        } else {
            Ok(())
        }
    }

    pub fn values(&self) -> impl Iterator<Item = (usize, &Series)> {
        self.values_before(self.roles.len())
    }

    /// A short row under a wide header should cost little.
    pub fn values_before(&self, end: usize) -> impl Iterator<Item = (usize, &Series)> {
        self.roles.iter().take(end).enumerate().filter_map(|(column, role)| match role {
            Role::Value(series) => Some((column, series)),
            _ => None,
        })
    }

    /// A row's time as one text. `buffer` holds it if it comes from two columns.
    pub fn time_text<'a>(&self, row: &'a Row, buffer: &'a mut String) -> &'a str {
        let Some(time_of_day) = self.time_of_day else { return row.cell(self.time) };
        buffer.clear();
        // A missing time of day must not pass for midnight.
        if !row.cell(time_of_day).is_empty() {
            buffer.extend([without_midnight(row.cell(self.time)), " ", row.cell(time_of_day)]);
        }
        buffer
    }
}

/// `Time (UTC)` and `time_utc` do; `Time (UTC+1)` does not.
fn says_utc(cell: &str) -> bool {
    cell.trim_end_matches([')', ']', ' ']).to_ascii_lowercase().ends_with("utc")
}

fn is_time_of_day(cell: &str) -> bool {
    cell.split_once(':').is_some_and(|(hour, rest)| {
        hour.len() <= 2 && hour.parse::<u8>().is_ok() && rest.starts_with(|c: char| c.is_ascii_digit())
    }) && !cell.contains('/')
}

/// Spreadsheets and pandas write a bare date with a time of day of nothing.
fn without_midnight(date: &str) -> &str {
    [" 00:00:00", "T00:00:00", " 00:00", " 0:00"].iter().find_map(|end| date.strip_suffix(end)).unwrap_or(date)
}
