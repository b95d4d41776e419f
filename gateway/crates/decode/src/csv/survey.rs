//! A first reading of a table, which stores nothing.
//!
//! The first rows give the heading and the columns of the time. One pass over all rows then gathers what else the
//! layout depends on, so that whatever could mean two things is asked about before anything is stored.
//!
//! A file may go on under another header, as a query's result or joined logs do. Each header has its own [`Layout`].

use std::io;
use std::ops::ControlFlow;

use super::Options;
use super::columns::{Columns, Findings, may_be_quality};
use super::date_order::OrderEvidence;
use super::header::{Heading, Sample, is_date};
use super::labels::Labels;
use super::naming::{self, Naming};
use super::number::{DecimalMark, MarkEvidence};
use super::profile::Profile;
use super::row::{Form, Row, Source};
use super::times::{Times, zone_above};
use super::titles::{self, is_among};
use crate::calendar::{ReadTimeError, Style};

/// The header and the first data must lie within these.
pub const HEAD_BYTES: usize = 256 << 10;
pub const HEAD_ROWS: usize = 200;
pub const COLUMNS_MAX: usize = 4096;
const HEADERS_MAX: usize = 32;

pub struct Layout {
    pub heading: Heading,
    pub times: Times,
    pub columns: Columns,
    pub style: Style,
    /// `None` if the file uses both marks or neither.
    pub decimal: Option<DecimalMark>,
    pub is_newest_first: bool,
    /// Whether the order of the dates is only the usual one.
    pub assumes_date_order: bool,
    /// The last line that has a time. Closing remarks may follow it.
    pub last_timed_line: u64,
}

/// The first rows from a line on.
pub fn head(source: &mut impl Source, first_line: u64) -> io::Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut bytes = 0;
    source.scan(&mut |row| {
        if row.line >= first_line {
            bytes += row.bytes();
            rows.push(row.clone());
        }
        let is_enough = rows.len() == HEAD_ROWS
            || bytes > HEAD_BYTES && rows.len() > 2
            || row.width() > COLUMNS_MAX && row.line >= first_line;
        if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(rows)
}

/// Tells the rows that are headers, by the title of the time, and which of the known ones each is.
pub struct Headers {
    time_column: usize,
    time_title: String,
    known: Vec<Row>,
}

impl Headers {
    /// `Some(None)` for a header that is not yet known.
    #[inline]
    pub fn recognise(&self, row: &Row) -> Option<Option<usize>> {
        let is_timed = row.cell(self.time_column).starts_with(|c: char| c.is_ascii_digit());
        let has_title = || row.width() >= 2 && row.cells().any(|cell| cell == self.time_title);
        if is_timed || self.time_title.is_empty() || !has_title() {
            return None;
        }
        let known = self.known.iter().position(|known| known.cells().eq(row.cells()));
        (known.is_some() || !row.has_numerals()).then_some(known)
    }
}

/// The rows under one header, while they are read for the first time.
struct Part {
    heading: Heading,
    body: Vec<Row>,
    width: usize,
    times: Times,
    style: Style,
    profiles: Vec<Profile>,
    /// For each column, whether its cells show the decimal mark.
    shows_mark: Vec<bool>,
    marks: MarkEvidence,
    order: OrderEvidence,
    labels: Labels,
    rows_seen: usize,
    last_timed_line: u64,
}

/// `rows` are the file's first, which `heading` was found in.
pub fn survey(
    source: &mut impl Source,
    heading: Heading,
    rows: &[Row],
    options: &Options,
) -> Result<(Vec<Layout>, Headers), String> {
    let form = source.form();
    let unreadable = |why: io::Error| why.to_string();
    let first = Part::new(heading, rows, form, options)?;
    let time_column = first.times.clocks[0].first;
    let time_title = if form == Form::Records { "" } else { first.heading.header.cell(time_column) }.to_owned();
    let mut headers = Headers { time_column, time_title, known: vec![first.heading.header.clone()] };
    let mut parts = vec![first];
    gather(source, &mut parts, &mut headers).map_err(unreadable)?;
    if let Some(header) = headers.known.get(HEADERS_MAX) {
        return Err(format!("line {}: the file has more than {HEADERS_MAX} different headers", header.line));
    }
    if headers.known.len() > 1 {
        // The first rows of each part may have run on into the next, so all are looked at anew.
        let first_heading = parts.swap_remove(0).heading;
        let end = |rows: &[Row], from: u64| {
            let is_other_header = |row: &Row| row.line > from && headers.recognise(row).is_some();
            rows.iter().position(is_other_header).unwrap_or(rows.len())
        };
        let own_rows = &rows[..end(rows, first_heading.last_line)];
        parts.push(Part::new(first_heading, own_rows, form, options)?);
        for header in &headers.known[1..] {
            let mut rows = head(source, header.line).map_err(unreadable)?;
            rows.truncate(end(&rows, header.line));
            if rows.is_empty() {
                return Err("the file has changed while it was read".to_owned());
            }
            let first_dated = (1..rows.len()).find(|&at| rows[at].cells().any(|cell| is_date(cell, &options.style)));
            parts.push(Part::new(Heading::new(&rows, Some(0), first_dated), &rows, form, options)?);
        }
        gather(source, &mut parts, &mut headers).map_err(unreadable)?;
    }
    let layouts = parts.into_iter().map(|part| part.settle(form, options)).collect::<Result<_, _>>()?;
    Ok((layouts, headers))
}

/// Shows each row to its part, and adds the headers that have none yet.
fn gather(source: &mut impl Source, parts: &mut [Part], headers: &mut Headers) -> io::Result<()> {
    let heading_end = parts[0].heading.last_line;
    let mut current = 0;
    let mut buffer = String::new();
    source.scan(&mut |row| {
        if row.line <= heading_end || row.error.is_some() {
            return ControlFlow::Continue(());
        }
        match headers.recognise(row) {
            Some(Some(known)) => current = known,
            Some(None) => {
                current = headers.known.len();
                headers.known.push(row.clone());
            }
            None => parts.get_mut(current).into_iter().for_each(|part| part.see(row, &mut buffer)),
        }
        if headers.known.len() > HEADERS_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
}

impl Part {
    fn new(heading: Heading, rows: &[Row], form: Form, options: &Options) -> Result<Part, String> {
        if let Some(row) = rows.iter().find(|row| row.width() > COLUMNS_MAX) {
            return Err(format!("line {}: there are more than {COLUMNS_MAX} columns", row.line));
        }
        let is_data = |row: &&Row| row.line > heading.last_line && !heading.repeats(row) && !is_comment(row);
        let body = Vec::from_iter(rows.iter().filter(is_data).cloned());
        let data_width = body.first().map_or(0, Row::width);
        // Titles may be missing over columns that a row above them names.
        let is_named_above = heading.name_rows().any(|(row, _)| row.width() == data_width);
        // Where each series is named above its time, the last value has no title either.
        let titled = heading.header.width();
        let ends_in_pair = titled > 2 && titled + 1 == data_width && heading.title(1).is_empty();
        let is_wider = !heading.has_titles() || is_named_above || ends_in_pair;
        let width = titled.max(if is_wider { data_width } else { 0 });
        let sample = Sample { heading: &heading, body: &body, width, options };
        let is_records = form == Form::Records;
        let times = Times::find(&sample, is_records).map_err(|why| at_top(&heading, why))?;

        let mut style = options.style.clone();
        style.zone = times.stated_zone(&heading).or(style.zone).or_else(|| zone_above(&heading));
        let stated_quality = sample.find_all(options.choices.quality_column.as_slice(), "quality_column")?;
        let mut profiles = Vec::from_iter((0..width).map(|_| Profile::default()));
        for (column, profile) in profiles.iter_mut().enumerate() {
            let is_quality = may_be_quality(sample.title(column)) || stated_quality.contains(&column);
            profile.codes = is_quality.then(Default::default);
        }
        let shows_mark = |column| {
            let is_name = is_among(titles::SENSOR, sample.title(column)) || sample.holds_text(column);
            options.decimal.is_none()
                && !times.is_time[column]
                && (!is_name || is_among(titles::VALUE, sample.title(column)))
        };
        let shows_mark = (0..width).map(shows_mark).collect();
        let labels = Labels::new(naming::candidates(&sample, &times, is_records));
        let order = OrderEvidence::new(&style, times.clocks.len());
        Ok(Part {
            heading,
            body,
            width,
            times,
            style,
            profiles,
            shows_mark,
            marks: MarkEvidence::default(),
            order,
            labels,
            rows_seen: 0,
            last_timed_line: 0,
        })
    }

    fn see(&mut self, row: &Row, buffer: &mut String) {
        // Reading every time twice would be slow. A short number is a closing line's count or sum.
        let starts_as_time = |column: usize| {
            let cell = row.cell(column);
            let is_year = !self.times.clocks[0].parts.is_empty();
            cell.starts_with(|c: char| c.is_ascii_digit()) && (cell.len() >= 8 || is_year)
        };
        let is_timed = |column: usize| starts_as_time(column) || is_date(row.cell(column), &self.style);
        if !self.times.clocks.iter().any(|clock| is_timed(clock.first)) {
            return;
        }
        self.last_timed_line = row.line;
        if row.width() > self.width {
            return;
        }
        for (at, clock) in self.times.clocks.iter().enumerate() {
            let text = clock.text(row, buffer);
            self.order.see(at, text, row.line);
            if !self.labels.candidates.is_empty() {
                self.labels.see(row, text, &self.style);
            }
        }
        self.rows_seen += 1;
        let in_head = self.rows_seen <= HEAD_ROWS;
        let wants_marks = in_head || self.marks.is_wanting();
        for (column, profile) in self.profiles.iter_mut().enumerate().take(row.width()) {
            let shows_mark = wants_marks && self.shows_mark[column];
            if !self.times.is_time[column] && (in_head || shows_mark || profile.is_open()) {
                let content = profile.see(row, column);
                if shows_mark {
                    self.marks.see(content, row, column);
                }
            }
        }
        if self.rows_seen == HEAD_ROWS {
            self.profiles.iter_mut().for_each(Profile::end_head);
        }
    }

    fn settle(self, form: Form, options: &Options) -> Result<Layout, String> {
        let Part { heading, body, width, times, mut style, profiles, last_timed_line, .. } = self;
        let sample = Sample { heading: &heading, body: &body, width, options };
        let is_records = form == Form::Records;
        let naming = Naming::find(&sample, &times, &profiles, &self.labels, is_records);
        let words = Vec::from_iter((0..width).map(|column| titles::words(sample.title(column))));
        let findings = Findings { sample: &sample, times: &times, profiles: &profiles, words: &words, is_records };
        let columns =
            naming.and_then(|naming| Columns::assign(&findings, naming)).map_err(|why| at_top(&heading, why))?;

        let (date_order, assumes_date_order) = self.order.settle(times.stated_order(&heading), &style, options)?;
        style.date_order = date_order;
        let mut buffer = String::new();
        let mut last_time = None;
        let mut net_steps_forward = 0;
        for row in &body {
            let text = times.clocks[0].text(row, &mut buffer);
            match style.read(text).map(|resolved| resolved.earliest()) {
                Ok(time) => net_steps_forward += last_time.replace(time).map_or(0, |last| time.cmp(&last) as i64),
                Err(error @ ReadTimeError::NeedsZone) if last_time.is_none() => {
                    return Err(format!("line {}: {}", row.line, error.explain(text, options.asked_by)));
                }
                Err(_) => {}
            }
        }
        let decimal = self.marks.settle(form, options)?;
        let is_newest_first = net_steps_forward < 0;
        Ok(Layout { heading, times, columns, style, decimal, is_newest_first, assumes_date_order, last_timed_line })
    }
}

pub fn is_comment(row: &Row) -> bool {
    (row.cell(0).starts_with('#') || row.cell(0).starts_with("//")) && !row.has_numerals()
}

/// An error about the whole table, with the line at which that starts.
fn at_top(heading: &Heading, why: String) -> String {
    match if heading.has_titles() { heading.header.line } else { heading.last_line + 1 } {
        0 => why,
        line => format!("line {line}: {why}"),
    }
}
