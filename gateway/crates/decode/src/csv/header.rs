//! Finds the heading among a file's first rows: the row of titles, and the rows of units and the like around it.

use millrace_model::{Time, quote};

use super::Options;
use super::number::Cell;
use super::row::Row;
use super::times::{date_parts, is_time_of_day};
use super::titles::{self, is_among, key};
use super::units::{is_unit, without_brackets};
use crate::calendar::{ReadTimeError, Resolved, Style};

/// How many rows above or below the titles may belong to the heading.
const NEIGHBOURS_MAX: usize = 8;
/// A row of these says how each column was logged, and not what it is.
const KINDS: &str = "analog counter status digital avg smp max min tot std wvc tmx tmn";

pub fn is_date(cell: &str, style: &Style) -> bool {
    match style.read(cell) {
        Err(ReadTimeError::NotATime) => false,
        Ok(Resolved::Exact(time)) if time < Time::DEVICE_CLOCK_MIN && Cell::of(cell).is_number() => false,
        _ => style.format.is_some() || !is_only_numbers(cell),
    }
}

/// Three numbers read as a date whatever stands between them, but `1.010,25` and `12;3;25` are none.
fn is_only_numbers(cell: &str) -> bool {
    let follows_digit =
        |mark: u8| cell.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() && pair[1] == mark).count();
    let is_compact = cell.bytes().take_while(|byte| byte.is_ascii_digit()).count() >= 8 || cell.parse::<f64>().is_ok();
    let has_marks =
        b"./-".iter().any(|&mark| follows_digit(mark) >= 2) || cell.contains(|c: char| c == ':' || c.is_alphabetic());
    cell.contains([';', '|', '\t']) || !is_compact && !has_marks
}

/// How well a delimiter fits. Greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    data_rows: usize,
    has_time_title: bool,
    /// Whether the rows under the heading are a table with dates, and not samples under a dated title.
    pub is_mostly_data: bool,
}

/// Where the table starts in the first rows of a file.
#[derive(Clone, Copy)]
pub struct Start {
    header: Option<usize>,
    /// The first row with a date, if any has one.
    first_dated: Option<usize>,
    pub score: Score,
}

impl Start {
    pub fn find(rows: &[Row], options: &Options) -> Option<Start> {
        let date_of = |row: &Row| row.cells().position(|cell| is_date(cell, &options.style));
        let dates = Vec::from_iter(rows.iter().map(date_of));
        let has_number = |at: usize| {
            (0..rows[at].width()).any(|column| Some(column) != dates[at] && rows[at].content(column).is_number())
        };
        let mut data = Vec::from_iter((0..rows.len()).map(|at| dates[at].is_some() && has_number(at)));
        if !data.contains(&true) {
            data = (0..rows.len()).map(|at| dates[at].is_some() && rows[at].width() >= 2).collect();
        }
        // A serial number may look like a Unix time.
        let is_dated =
            |at: usize| dates[at].is_some_and(|date| !(rows[at].cell(0).is_empty() && rows[at].is_numeral(date)));
        let may_be_heading =
            |at: usize| rows[at].width() >= 2 && !is_dated(at) && !rows[at].cells().any(is_time_of_day);
        let named = (0..rows.len()).filter(|&at| may_be_heading(at) && has_time_title(&rows[at], options));
        let named = Vec::from_iter(named);
        let stated = options.choices.header_row.map(|line| rows.iter().position(|row| row.line == line));

        // Two rows running, as a title may hold a date and a number too.
        let runs_on = |at: usize| data[at] && data.get(at + 1).is_none_or(|&next| next);
        let after_title = stated.flatten().or(named.first().copied()).unwrap_or(0)..rows.len();
        let first_data = after_title.clone().find(|&at| runs_on(at)).or(after_title.clone().find(|&at| data[at]));
        // A lone row of data before that run is no title: it has the run's shape, and no titles stand between them.
        let first_data = first_data.map(|run| {
            let is_titles =
                |at: usize| may_be_heading(at) && rows[at].width() >= rows[run].width() && !rows[at].has_numerals();
            let is_like_run = |at: usize| {
                dates[at] == dates[run] && rows[at].width() == rows[run].width() && !(at..run).any(is_titles)
            };
            // Or it is all of a file to which another was joined, which shows in titles that both have.
            let shared_titles = |at: usize| {
                rows[at]
                    .cells()
                    .filter(|title| !title.is_empty() && rows[run - 1].cells().any(|other| other == *title))
                    .count()
            };
            let is_under_titles = |at: usize| at > 0 && named.contains(&(at - 1)) && shared_titles(at - 1) >= 2;
            after_title.clone().find(|&at| data[at] && (is_like_run(at) || is_under_titles(at))).unwrap_or(run)
        });
        let header = match (stated, first_data) {
            (Some(header), _) => header,
            (None, Some(first)) => choose_header(rows, &named, first, may_be_heading),
            (None, None) => Some(*named.first()?),
        };
        let top = header.map_or(first_data.unwrap_or(0), |header| header + 1);
        let fits = |at: &usize| data[*at] && header.is_none_or(|header| rows[*at].width() <= rows[header].width());
        let dated_rows = (top..rows.len()).filter(|&at| dates[at].is_some()).count();
        let score = Score {
            data_rows: (0..rows.len()).filter(fits).count(),
            has_time_title: !named.is_empty(),
            is_mostly_data: dated_rows > 0 && dated_rows * 4 >= rows.len() - top,
        };
        let first_dated = (top..rows.len()).find(|&at| is_dated(at) || Some(at) == first_data);
        Some(Start { header, first_dated, score })
    }

    pub fn heading(&self, rows: &[Row]) -> Heading {
        Heading::new(rows, self.header, self.first_dated)
    }
}

fn has_time_title(row: &Row, options: &Options) -> bool {
    let is_chosen = |cell: &str| {
        let mut chosen = options.choices.time_column.iter();
        chosen.any(|title| title.eq_ignore_ascii_case(cell) && title.parse::<usize>().is_err())
    };
    let is_time = |cell: &str| !cell.ends_with(':') && is_among(titles::TIME, cell) || is_chosen(cell);
    !row.cell(0).starts_with("#datatype") && (row.cells().any(is_time) || date_parts(row).is_some())
}

/// The row of titles above the data that starts at `first`. `named` are the rows that have a title for the time.
fn choose_header(rows: &[Row], named: &[usize], first: usize, may_be_heading: impl Fn(usize) -> bool) -> Option<usize> {
    // Where each series is named above its time, the last value has no title.
    let width =
        |row: &Row| row.width() + usize::from(row.width() > 2 && row.cells().skip(1).step_by(2).all(str::is_empty));
    let spans = |at: usize| may_be_heading(at) && width(&rows[at]) >= rows[first].width();
    let nearest_named = named.iter().copied().filter(|&at| at < first).min_by_key(|&at| {
        let is_repeat = rows[..at].iter().any(|earlier| earlier.cells().eq(rows[at].cells()));
        (is_repeat, !spans(at), first - at)
    });
    if let Some(at) = nearest_named {
        // The unit of the time may itself be a title for it, as `TS` is.
        let is_under_titles = at > 0 && named.contains(&(at - 1)) && spans(at - 1);
        let is_units = rows[at].cell(0) == "TS" || is_mostly_units(&rows[at]);
        return Some(at - usize::from(is_under_titles && is_units));
    }
    let mut at = (0..first).rev().find(|&at| spans(at))?;
    while at > 0 && spans(at - 1) {
        let row = &rows[at];
        let is_blank_under_title = row.cell(0).is_empty() && !rows[at - 1].cell(0).is_empty();
        let is_hint = is_time_hint(row.cell(0)) && (!row.cell(0).is_empty() || is_blank_under_title);
        let is_serial_numbers = row.cell(0).is_empty() && (1..row.width()).all(|column| row.is_numeral(column));
        if !(is_hint && !row.has_numerals() || is_serial_numbers || is_kinds(row)) {
            break;
        }
        at -= 1;
    }
    Some(at)
}

/// What stands for the time in a row of units.
fn is_time_hint(cell: &str) -> bool {
    let cell = cell.to_ascii_lowercase();
    matches!(&*cell, "" | "-" | "s" | "ms" | "ts" | "utc") || cell.starts_with(['[', '(']) || cell.contains("yy")
}

fn count_units(row: &Row) -> usize {
    row.cells().filter(|cell| is_unit(without_brackets(cell))).count()
}

pub fn is_mostly_units(row: &Row) -> bool {
    let count = count_units(row);
    count > 0 && count * 2 >= row.cells().skip(1).filter(|cell| !cell.is_empty()).count()
}

fn is_kinds(row: &Row) -> bool {
    row.cell(0).is_empty() && row.cells().all(|cell| cell.is_empty() || is_among(KINDS, cell))
}

/// All that stands above the data.
#[derive(Default)]
pub struct Heading {
    /// Empty if there is none.
    pub header: Row,
    /// The rows before the first of data, the header among them.
    pub rows: Vec<Row>,
    header_at: Option<usize>,
    units_at: Option<usize>,
    /// Data starts after this line.
    pub last_line: u64,
}

impl Heading {
    /// `first_data` is the first row that is known to be data, if any is.
    pub fn new(rows: &[Row], header_at: Option<usize>, first_data: Option<usize>) -> Heading {
        let Some(at) = header_at else {
            let count = first_data.unwrap_or(0);
            let last_line = rows.get(count).map_or(0, |row| row.line.saturating_sub(1));
            return Heading { rows: rows[..count].to_vec(), last_line, ..Heading::default() };
        };
        let header = rows[at].clone();
        let time = header.cells().position(titles::mentions_time).unwrap_or(0);
        let is_words = |under: &usize| rows[*under].error.is_none() && !rows[*under].has_numerals();
        let has_hint = |under: &usize| is_time_hint(rows[*under].cell(time));
        let last = match first_data {
            Some(first) => (at + 1..first.min(at + 1 + NEIGHBOURS_MAX)).rfind(is_words),
            None => (at + 1..rows.len()).take(1).filter(is_words).find(has_hint),
        };
        let last = last.unwrap_or(at);
        let under = || (at + 1..=last).filter(is_words).filter(|&under| !is_kinds(&rows[under]));
        let is_labelled = |above: &usize| rows[*above].cells().take(3).any(|cell| is_among(titles::UNIT, cell));
        let units_at =
            (under().rfind(|&under| is_mostly_units(&rows[under]))).or_else(|| under().find(has_hint)).or_else(|| {
                (at.saturating_sub(NEIGHBOURS_MAX)..at).filter(is_labelled).rfind(|&at| is_mostly_units(&rows[at]))
            });
        Heading { header, rows: rows[..=last].to_vec(), header_at, units_at, last_line: rows[last].line }
    }

    pub fn has_titles(&self) -> bool {
        self.header_at.is_some()
    }

    pub fn title(&self, column: usize) -> &str {
        self.header.words(column).trim()
    }

    /// A column as messages name it.
    pub fn label(&self, column: usize) -> String {
        if self.title(column).is_empty() { (column + 1).to_string() } else { quote(self.title(column)) }
    }

    pub fn unit(&self, column: usize) -> Option<&str> {
        let unit = without_brackets(self.rows[self.units_at?].cell(column));
        (Cell::of(unit) != Cell::Empty).then_some(unit)
    }

    /// The cells of a column from the title down.
    pub fn column(&self, column: usize) -> impl Iterator<Item = &str> {
        let under = self.rows.iter().skip(self.header_at.map_or(self.rows.len(), |at| at + 1));
        [&self.header].into_iter().chain(under).map(move |row| row.cell(column))
    }

    /// The other rows that may name columns, nearest first, each with whether it stands above the titles.
    pub fn name_rows(&self) -> impl Iterator<Item = (&Row, bool)> {
        let at = self.header_at.unwrap_or(0);
        let end = if self.has_titles() { self.rows.len() } else { 0 };
        let above = (0..at).rev().take(NEIGHBOURS_MAX).take_while(|&above| self.rows[above].width() >= 2);
        let others = (at + 1..end).chain(above).filter(|&other| Some(other) != self.units_at);
        let others = others.map(move |other| (&self.rows[other], other < at));
        others.filter(|(row, _)| !is_kinds(row) && !row.cell(0).starts_with('#'))
    }

    /// Whether the row is one of these again, as where files were joined.
    pub fn repeats(&self, row: &Row) -> bool {
        self.rows.iter().any(|own| own.width() == row.width() && own.cells().eq(row.cells()))
    }

    /// The column that the user means by a title or a number. `setting` is the option that said it.
    pub fn find(&self, wanted: &str, width: usize, setting: &str, options: &Options) -> Result<usize, String> {
        let titled = |is_wanted: &dyn Fn(&str) -> bool| (0..width).find(|&column| is_wanted(self.title(column)));
        let numbered = || wanted.parse::<usize>().ok().filter(|number| (1..=width).contains(number));
        let found = (titled(&|title| title == wanted))
            .or_else(|| numbered().map(|number| number - 1))
            .or_else(|| titled(&|title| title.eq_ignore_ascii_case(wanted)))
            .or_else(|| titled(&|title| !key(title).is_empty() && key(title) == key(wanted)));
        found.ok_or_else(|| {
            let labels = Vec::from_iter((0..width.min(20)).map(|column| self.label(column))).join(", ");
            let more = if width > 20 { " and more" } else { "" };
            format!("{}: there is no column {}, only {labels}{more}", options.setting(setting), quote(wanted))
        })
    }

    /// As [`Heading::find`], for several. `none` alone is no column.
    pub fn find_all(
        &self,
        wanted: &[String],
        width: usize,
        setting: &str,
        options: &Options,
    ) -> Result<Vec<usize>, String> {
        let columns = wanted.iter().filter(|wanted| *wanted != "none");
        columns.map(|wanted| self.find(wanted, width, setting, options)).collect()
    }
}

/// The heading and the first rows under it, from which the columns' times and candidates are told.
pub struct Sample<'a> {
    pub heading: &'a Heading,
    pub body: &'a [Row],
    pub width: usize,
    pub options: &'a Options,
}

impl Sample<'_> {
    pub fn title(&self, column: usize) -> &str {
        self.heading.title(column)
    }

    pub fn titled(&self, list: &'static str) -> impl Iterator<Item = usize> {
        (0..self.width).filter(move |&column| is_among(list, self.title(column)))
    }

    pub fn called(&self, name: &str) -> Option<usize> {
        (0..self.width).find(|&column| self.title(column).eq_ignore_ascii_case(name))
    }

    /// Whether at least half of the column's first filled cells pass.
    pub fn mostly(&self, column: usize, test: impl Fn(&str) -> bool) -> bool {
        let filled = self.body.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty()).take(50);
        let (all, passed) = filled.fold((0, 0), |(all, passed), cell| (all + 1, passed + usize::from(test(cell))));
        passed > 0 && passed * 2 >= all
    }

    pub fn is_mostly_filled(&self, column: usize) -> bool {
        self.body.iter().filter(|row| !row.cell(column).is_empty()).count() * 2 >= self.body.len().max(1)
    }

    pub fn holds_dates(&self, column: usize) -> bool {
        self.mostly(column, |cell| is_date(cell, &self.options.style))
    }

    pub fn holds_numbers(&self, column: usize) -> bool {
        self.mostly(column, |cell| Cell::of(cell).is_number())
    }

    pub fn holds_text(&self, column: usize) -> bool {
        self.mostly(column, |cell| Cell::of(cell) == Cell::Text)
    }

    pub fn find_all(&self, wanted: &[String], setting: &str) -> Result<Vec<usize>, String> {
        self.heading.find_all(wanted, self.width, setting, self.options)
    }
}
