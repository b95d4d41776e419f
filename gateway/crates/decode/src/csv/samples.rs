//! Tables without dates: a column of samples for each channel, timed by a rate or by the time since the start.
//!
//! The rate of a column of seconds is the mean over its even steps, since a single step is rounded or jittery. Rows
//! that are too slow or too uneven to be a waveform become readings.

use std::io;
use std::ops::ControlFlow;

use millrace_model::{Time, quote};

use super::columns::count_twins;
use super::header::{Heading, Sample, is_mostly_units};
use super::number::{self, Cell, DecimalMark, MarkEvidence};
use super::readings::is_day_count;
use super::row::{Row, Source};
use super::survey::{COLUMNS_MAX, HEAD_ROWS, is_comment};
use super::times::{Times, date_parts, is_time_of_day};
use super::titles::{self, is_among, mentions_time, words};
use super::units::split_title;
use super::{Options, Summary};
use crate::recording::{Channel, GAP_STEPS, Output, RATE_MIN_HZ, Recording, after};

/// The columns that hold numbers throughout the later of a file's first rows.
pub struct Shape {
    pub columns: Vec<usize>,
    /// The first row of data.
    pub first: usize,
    pub is_all_numbers: bool,
}

impl Shape {
    pub fn find(rows: &[Row]) -> Option<Shape> {
        let later = &rows[rows.len() - rows.len().div_ceil(2).min(40)..];
        let width = later.iter().map(Row::width).max().filter(|width| *width <= COLUMNS_MAX)?;
        let mostly = |test: &dyn Fn(&Row) -> bool| later.iter().filter(|row| test(row)).count() * 2 > later.len();
        let columns = Vec::from_iter((0..width).filter(|&column| mostly(&|row| row.is_numeral(column))));
        let lead = *columns.first()?;
        let is_text = |row: &Row, column: usize| row.content(column) == Cell::Text && !is_time_of_day(row.cell(column));
        let is_all_numbers = !(0..width).any(|column| mostly(&|row| is_text(row, column)));
        let has_number = |row: &Row, column: usize| row.content(column).is_number();
        let mut first = rows.iter().position(|row| columns.iter().all(|&column| has_number(row, column)))?;
        // A row with one bad cell is data too, and must be rejected as such.
        let numerals = |at: usize| columns.iter().filter(|&&column| rows[at].is_numeral(column)).count();
        let is_as_wide = |at: usize| rows[at].width() == rows[at + 1].width();
        let is_under_titles = |at: usize| at > 0 && is_as_wide(at - 1) && numerals(at - 1) == 0;
        let is_data = |at: usize| {
            let is_mostly_numbers = numerals(at) * 2 > columns.len() || numerals(at) > 0 && is_under_titles(at);
            is_as_wide(at) && (rows[at].is_numeral(lead) || is_mostly_numbers)
        };
        while first > 0 && is_data(first - 1) {
            first -= 1;
        }
        Some(Shape { columns, first, is_all_numbers })
    }

    /// Whether these two columns may be the halves of one number with a decimal comma.
    pub fn may_be_one_decimal(&self, rows: &[Row]) -> bool {
        let is_whole = |cell: &str| cell.parse::<i64>().is_ok();
        let is_halves = |row: &Row| is_whole(row.cell(0)) && !row.cell(1).starts_with('-') && is_whole(row.cell(1));
        let has_two_titles = self.first > 0 && rows[self.first - 1].width() == 2;
        self.columns == [0, 1]
            && !has_two_titles
            && rows[self.first..].iter().all(|row| row.width() == 1 || is_halves(row))
    }

    fn heading(&self, rows: &[Row], options: &Options) -> Heading {
        let last = self.columns[self.columns.len() - 1];
        let is_titles = |at: &usize| {
            let row = &rows[*at];
            // One cell above one column may be any remark, but `Rate: 1000` is no title.
            row.width() > last
                && !row.cell(last).is_empty()
                && !self.columns.iter().any(|&column| row.is_numeral(column) || row.cell(column).contains([':', '=']))
        };
        let header = match options.choices.header_row {
            Some(line) => rows.iter().position(|row| row.line == line),
            None => (self.first.saturating_sub(3)..self.first).rfind(is_titles).map(|nearest| {
                let is_under_titles = nearest > 0 && is_titles(&(nearest - 1)) && is_mostly_units(&rows[nearest]);
                nearest - usize::from(is_under_titles)
            }),
        };
        let first = self.first.max(header.map_or(0, |header| header + 1));
        let mut heading = Heading::new(rows, header, Some(first));
        // In `# time x y`, the mark of the comment is no title.
        let header = heading.header.clone();
        if header.cell(0).starts_with(['#', ';', '%']) && header.width() == last + 2 {
            heading.header.start(header.line);
            header.cells().skip(1).enumerate().for_each(|(column, title)| heading.header.set(column, title, None));
        }
        heading.last_line = rows.get(first).map_or(heading.last_line, |row| row.line.saturating_sub(1));
        heading
    }
}

/// The column of the time since the start.
#[derive(Clone, Copy)]
struct Elapsed {
    column: usize,
    unit_s: f64,
}

impl Elapsed {
    /// `last` is the row before, by which a time of day is seen to pass midnight.
    fn seconds(self, row: &Row, mark: Option<DecimalMark>, last: Option<f64>) -> Option<f64> {
        let cell = row.cell(self.column);
        if !cell.contains(':') {
            return number_at(row, self.column, mark)
                .map(|count| count * self.unit_s)
                .filter(|count| count.is_finite());
        }
        let mut parts = cell.split(':').map(|part| part.replace(',', ".").parse::<f64>().ok());
        let seconds = parts.try_fold(0.0, |sum, part| Some(sum * 60.0 + part?)).filter(|sum| sum.is_finite())?;
        let days = last.map_or(0.0, |last| ((last - seconds) / 86_400.0).round().max(0.0));
        Some(seconds + days * 86_400.0)
    }
}

fn number_at(row: &Row, column: usize, mark: Option<DecimalMark>) -> Option<f64> {
    number::bare(row, column, mark).or_else(|| match row.content(column) {
        Cell::Plain(value) | Cell::Only(_, value) => Some(value),
        _ => None,
    })
}

/// The steps of a column of seconds.
#[derive(Default)]
struct Steps {
    even: u64,
    even_sum_s: f64,
    /// The shortest and the longest of the even ones.
    even_range_s: Option<(f64, f64)>,
    gaps: u64,
}

impl Steps {
    fn see(&mut self, step_s: f64, usual_s: f64) {
        if step_s > GAP_STEPS * usual_s {
            self.gaps += 1;
            return;
        }
        self.even += 1;
        self.even_sum_s += step_s;
        let (shortest, longest) = self.even_range_s.unwrap_or((step_s, step_s));
        self.even_range_s = Some((shortest.min(step_s), longest.max(step_s)));
    }

    /// `None` if the rows are no waveform.
    fn rate_hz(&self) -> Option<f64> {
        let (shortest, longest) = self.even_range_s?;
        let rate = self.even as f64 / self.even_sum_s;
        // A whole rate is meant if the rounding of the times can hide the difference.
        let error_s = (self.even as f64 / rate.round() - self.even_sum_s).abs();
        let rate = if error_s <= (longest - shortest) + self.even_sum_s * 1e-9 { rate.round() } else { rate };
        (rate.is_finite() && rate >= RATE_MIN_HZ && self.gaps * 20 <= self.even).then_some(rate)
    }
}

pub struct Layout {
    heading: Heading,
    width: usize,
    /// Each channel's column, name and unit.
    channels: Vec<(usize, String, Option<String>)>,
    elapsed: Option<Elapsed>,
    decimal: Option<DecimalMark>,
    /// `None` for readings.
    rate_hz: Option<f64>,
    /// A longer step than this starts a new block.
    gap_s: f64,
    start: Time,
    /// The last line that has a number for every channel or the time.
    last_line: u64,
}

/// The layout of a table of samples, or `None` if the rows are none. `has_dates` is whether most of them have one.
pub fn survey(
    source: &mut impl Source,
    rows: &[Row],
    has_dates: bool,
    options: &Options,
    recording: &Recording,
) -> Result<Option<Layout>, String> {
    let Some(shape) = Shape::find(rows).filter(|_| !has_dates || recording.rate_hz.is_some()) else { return Ok(None) };
    let heading = shape.heading(rows, options);
    let body = &rows[rows.iter().take_while(|row| row.line <= heading.last_line).count()..];
    let width = body.iter().map(Row::width).max().unwrap_or(0).max(heading.header.width());
    let sample = Sample { heading: &heading, body, width, options };
    let chosen_time = sample.find_all(&options.choices.time_column, "time_column")?.first().copied();
    let titled_time = (0..width)
        .find(|&column| mentions_time(sample.title(column)) || is_among(titles::ELAPSED, sample.title(column)));
    let is_elapsed = |column: &usize| {
        !sample.holds_dates(*column) && (shape.columns.contains(column) || sample.mostly(*column, is_time_of_day))
    };
    let stated_time = chosen_time.or(titled_time);
    let is_asked_for = recording.rate_hz.is_some() || recording.start.is_some();
    let is_calendar = |column: usize| {
        let has_days = body.first().is_some_and(|row| is_day_count(row.cell(column)));
        !is_elapsed(&column) || has_days && !is_asked_for
    };
    if recording.rate_hz.is_none() && (stated_time.is_some_and(is_calendar) || date_parts(&heading.header).is_some()) {
        return Ok(None);
    }

    let decimal = decimal_mark(source, &shape, &heading, options)?;
    let first_step = |column: usize| even_step(body, column, decimal);
    let lead = shape.columns[0];
    // Without a title, a first column is the time if it rises evenly, and not by whole numbers as a ramp or a count does.
    let fits_rate = |step: &f64| recording.rate_hz.map_or(step.fract() != 0.0, |rate| (step * rate - 1.0).abs() < 0.02);
    let untitled_time = (shape.columns.len() > 1 && first_step(lead).filter(fits_rate).is_some()).then_some(lead);
    let clock_time = || (0..width).find(|&column| sample.mostly(column, is_time_of_day));
    let time = stated_time.filter(is_elapsed).or(untitled_time).or_else(clock_time);
    let is_count = |column: usize| {
        let title = sample.title(column);
        let is_titled = is_among(titles::COUNTER, title)
            || title == "X"
            || is_among(titles::ROW_NUMBER, title)
            || heading.has_titles() && ["", "#"].contains(&title);
        shape.columns.len() > 1 && is_titled && first_step(column) == Some(1.0)
    };
    let mut columns = sample.find_all(&options.choices.value_column, "value_column")?;
    if columns.is_empty() {
        let is_time = |column: usize| {
            Some(column) == time || mentions_time(sample.title(column)) || has_dates && sample.holds_dates(column)
        };
        // A channel that is shorter than the others has ended before the rows that gave the shape.
        let began = |column: &usize| {
            let is_numbers = sample.is_mostly_filled(*column) && sample.holds_numbers(*column);
            shape.columns.contains(column)
                || is_numbers
                || *column > lead && body.iter().take(2).all(|row| row.is_numeral(*column))
        };
        columns.extend((0..width).filter(began).filter(|&column| !is_time(column) && !is_count(column)));
    }
    let elapsed = match (time, recording.rate_hz) {
        _ if columns.is_empty() => return Ok(None),
        (_, Some(_)) => None,
        (Some(column), None) => Some(Elapsed { column, unit_s: elapsed_unit_s(&sample, column)? }),
        (None, None) => {
            return Err("no column holds times that can be read: give --time-column or --time-format, \
                or for columns of samples --rate and --start"
                .to_owned());
        }
    };
    let start = match recording.start {
        Some(start) => start,
        None if has_dates => first_date(&sample)?,
        None => return Err("the rows have no date: give --start with the time of the first".to_owned()),
    };
    let mut names =
        Vec::from_iter(columns.iter().zip(1..).map(|(&column, number)| match split_title(sample.title(column)).0 {
            "" => number.to_string(),
            title => title.to_owned(),
        }));
    count_twins(&mut names);
    let unit = |column| heading.unit(column).or(split_title(heading.title(column)).1).map(str::to_owned);
    let channels = columns.iter().zip(recording.sensors(names)?).map(|(&column, name)| (column, name, unit(column)));
    let channels = channels.collect();
    let usual_s = elapsed.map_or(0.0, |elapsed| usual_step_s(body, elapsed, decimal));
    let gap_s = GAP_STEPS * usual_s;
    let mut layout =
        Layout { heading, width, channels, elapsed, decimal, rate_hz: recording.rate_hz, gap_s, start, last_line: 0 };
    layout.measure(source, usual_s)?;
    Ok(Some(layout))
}

fn decimal_mark(
    source: &mut impl Source,
    shape: &Shape,
    heading: &Heading,
    options: &Options,
) -> Result<Option<DecimalMark>, String> {
    let mut marks = MarkEvidence::default();
    let mut rows_seen = 0;
    let scanned = source.scan(&mut |row| {
        if row.line > heading.last_line {
            shape.columns.iter().for_each(|&column| marks.see(row.content(column), row, column));
            rows_seen += 1;
        }
        if rows_seen < HEAD_ROWS || marks.is_wanting() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    scanned.map_err(|why| why.to_string())?;
    marks.settle(source.form(), options)
}

/// The mean step of a column that rises evenly.
fn even_step(body: &[Row], column: usize, mark: Option<DecimalMark>) -> Option<f64> {
    let values = Vec::from_iter(body.iter().filter_map(|row| number_at(row, column, mark)));
    let [first, _, .., last] = values[..] else { return None };
    let mean = (last - first) / (values.len() - 1) as f64;
    let is_even = values.iter().zip(0..).all(|(value, at)| (value - first - mean * f64::from(at)).abs() < mean);
    is_even.then_some(mean)
}

/// The median of the first steps that are any.
fn usual_step_s(body: &[Row], elapsed: Elapsed, mark: Option<DecimalMark>) -> f64 {
    let times = Vec::from_iter(body.iter().filter_map(|row| elapsed.seconds(row, mark, None)));
    let mut steps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]).filter(|step| *step > 0.0));
    steps.sort_by(f64::total_cmp);
    steps.get(steps.len() / 2).copied().unwrap_or(f64::INFINITY)
}

fn elapsed_unit_s(sample: &Sample<'_>, column: usize) -> Result<f64, String> {
    const UNITS: [(&str, f64); 6] = [
        ("s sec secs second seconds sekunden", 1.0),
        ("ms msec millis milliseconds", 1e-3),
        ("us µs μs usec micros microseconds", 1e-6),
        ("ns nanoseconds", 1e-9),
        ("min minutes", 60.0),
        ("h hours", 3600.0),
    ];
    let mut said = sample.heading.column(column).flat_map(words);
    let stated = said.find_map(|word| UNITS.iter().find(|(names, _)| is_among(names, &word)));
    let is_whole = sample.body.iter().all(|row| row.cell(column).parse::<i64>().is_ok());
    match (sample.options.style.epoch_unit, stated) {
        (Some(unit), _) => Ok(unit.seconds()),
        (None, Some((_, seconds))) => Ok(*seconds),
        (None, None) if is_whole => Err(format!(
            "the column {} counts from the start, in no stated unit: give --time-unit or --rate, and --start",
            sample.heading.label(column)
        )),
        (None, None) => Ok(1.0),
    }
}

fn first_date(sample: &Sample<'_>) -> Result<Time, String> {
    let times = Times::find(sample, false)?;
    let mut style = sample.options.style.clone();
    style.zone = times.stated_zone(sample.heading).or(style.zone);
    let first = sample.body.first().ok_or("there are no samples")?;
    style.exact(times.clocks[0].text(first, &mut String::new())).map_err(|why| format!("line {}: {why}", first.line))
}

impl Layout {
    /// Finds the last line of data, and the rate of a column of seconds.
    fn measure(&mut self, source: &mut impl Source, usual_s: f64) -> Result<(), String> {
        let mut steps = Steps::default();
        let mut last = None;
        let mut turning_line = None;
        let scanned = source.scan(&mut |row| {
            let seconds = self.elapsed.and_then(|elapsed| elapsed.seconds(row, self.decimal, last));
            let has_sample = || self.elapsed.is_none() && number_at(row, self.channels[0].0, self.decimal).is_some();
            if row.line <= self.heading.last_line || seconds.is_none() && !has_sample() {
                return ControlFlow::Continue(());
            }
            self.last_line = row.line;
            match seconds.zip(std::mem::replace(&mut last, seconds)).map(|(seconds, last)| seconds - last) {
                Some(..0.0) => turning_line = turning_line.or(Some(row.line)),
                Some(step_s) => steps.see(step_s, usual_s),
                None => {}
            }
            ControlFlow::Continue(())
        });
        scanned.map_err(|why| why.to_string())?;
        if let Some(line) = turning_line {
            return Err(format!("line {line}: the time goes back: split the file there, or give --rate"));
        }
        self.rate_hz = self.rate_hz.or(steps.rate_hz());
        Ok(())
    }

    pub fn summary(&self) -> Summary {
        let describe = |column: usize| match self.channels.iter().find(|channel| channel.0 == column) {
            Some((_, name, _)) => match self.rate_hz {
                Some(rate) => format!("the waveform {}, at {rate} Hz", quote(name)),
                None => format!("the sensor {}", quote(name)),
            },
            None if self.elapsed.is_some_and(|elapsed| elapsed.column == column) => {
                "the time since the start".to_owned()
            }
            None => "ignored".to_owned(),
        };
        let columns = (0..self.width).map(|column| (self.heading.label(column), describe(column))).collect();
        let note = "the rows are too slow or too uneven for a waveform, and become readings; see --rate";
        Summary { columns, notes: Vec::from_iter(self.rate_hz.is_none().then(|| note.to_owned())) }
    }

    pub fn read(
        &self,
        source: &mut impl Source,
        options: &Options,
        recording: &Recording,
        out: &mut Output<'_>,
    ) -> io::Result<()> {
        let channel = |(_, name, unit): &(usize, String, Option<String>)| {
            Channel::new(name, unit.as_deref(), self.rate_hz, self.start, self.channels.len(), recording)
        };
        let mut channels = Vec::from_iter(self.channels.iter().map(channel));
        let mut first = None;
        let mut last = None;
        source.scan(&mut |row| {
            let is_remark =
                || row.line > self.last_line && !self.channels.iter().any(|channel| row.is_numeral(channel.0));
            if row.line <= self.heading.last_line || is_comment(row) || is_remark() {
                return ControlFlow::Continue(());
            }
            out.step(row.line, |sink| {
                let seconds = self.elapsed.map(|elapsed| elapsed.seconds(row, self.decimal, last));
                if row.error.is_some() || seconds == Some(None) {
                    channels.iter_mut().for_each(|channel| channel.skip(sink));
                    return sink.reject(row.error.unwrap_or("the row has no time").to_owned());
                }
                if let Some(seconds) = seconds.flatten() {
                    let is_after_gap = last.replace(seconds).is_some_and(|last| seconds - last > self.gap_s);
                    let time = after(self.start, seconds - *first.get_or_insert(seconds));
                    if is_after_gap || self.rate_hz.is_none() {
                        channels.iter_mut().for_each(|channel| channel.move_to(time, sink));
                    }
                }
                for (channel, &(column, ..)) in channels.iter_mut().zip(&self.channels) {
                    let content =
                        number::bare(row, column, self.decimal).map_or_else(|| row.content(column), Cell::Plain);
                    match content.number(row.cell(column), self.decimal, options) {
                        Ok(value) => channel.push(value, sink),
                        Err(_) if content == Cell::Empty => channel.skip(sink),
                        Err(why) => {
                            channel.skip(sink);
                            sink.reject(format!("column {}: {why}", self.heading.label(column)));
                        }
                    }
                }
            })
        })?;
        let _ = out.step(self.last_line, |sink| channels.iter_mut().for_each(|channel| channel.flush(sink)));
        Ok(())
    }
}
