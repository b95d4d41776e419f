//! Which columns hold a table's times, and which series each of them times.
//!
//! Most tables have one [`Clock`]. A trend's export has one for each series, which shows in their titles
//! (`Oil Time`, `Oil Value`) or in a pattern that repeats. Any other column of dates is only a remark on its row.

use super::header::{Heading, Sample};
use super::number::Cell;
use super::row::Row;
use super::titles::{self, is_among, key, mentions_time, time_stem, words};
use super::units::without_brackets;
use crate::calendar::{DateOrder, Zone};

/// The columns that together give one time.
#[derive(Clone, Default)]
pub struct Clock {
    /// The whole time, or its date, or its year.
    pub first: usize,
    time_of_day: Option<usize>,
    /// The month, day, hour, minute and second, as far as they have columns.
    pub parts: Vec<usize>,
    /// The column of what is finer than a second, and its unit in nanoseconds.
    pub fraction: Option<(usize, f64)>,
}

impl Clock {
    fn at(first: usize) -> Clock {
        Clock { first, ..Clock::default() }
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        [self.first]
            .into_iter()
            .chain(self.time_of_day)
            .chain(self.parts.iter().copied())
            .chain(self.fraction.map(|(column, _)| column))
    }

    /// A row's time as one text. `buffer` holds it if it comes from several columns.
    pub fn text<'a>(&self, row: &'a Row, buffer: &'a mut String) -> &'a str {
        if self.time_of_day.is_none() && self.parts.is_empty() {
            return row.cell(self.first);
        }
        buffer.clear();
        // A missing time of day must not pass for midnight.
        if self.time_of_day.iter().chain(&self.parts).any(|&column| row.cell(column).is_empty()) {
            return buffer;
        }
        buffer.push_str(without_midnight(row.cell(self.first)));
        buffer.extend(self.time_of_day.into_iter().flat_map(|column| [" ", row.cell(column)]));
        for (mark, &column) in ["-", "-", " ", ":", ":"].into_iter().zip(&self.parts) {
            buffer.extend([mark, row.cell(column)]);
        }
        buffer.push_str(if self.parts.len() == 3 { ":00" } else { "" });
        buffer
    }
}

pub struct Times {
    pub clocks: Vec<Clock>,
    /// For each column, which clock times it.
    pub owners: Vec<usize>,
    /// For each column, whether it holds a time or a part of one, used or not.
    pub is_time: Vec<bool>,
}

impl Times {
    pub fn find(sample: &Sample<'_>, is_records: bool) -> Result<Times, String> {
        let dated = Vec::from_iter((0..sample.width).map(|column| sample.holds_dates(column)));
        let is_date_column = |column: usize| {
            dated[column] && (is_among(titles::TIME, sample.title(column)) || !sample.holds_numbers(column))
        };
        let mut is_time = Vec::from_iter((0..sample.width).map(is_date_column));
        let chosen = sample.find_all(&sample.options.choices.time_column, "time_column")?;
        let main = match chosen[..] {
            [] => main_clock(sample, &dated, is_records),
            [first] => Some(with_time_of_day(sample, &dated, first)),
            [first, time_of_day] => Some(Clock { time_of_day: Some(time_of_day), ..Clock::at(first) }),
            _ => {
                return Err(format!(
                    "{} takes a date and a time of day, and no more",
                    sample.options.setting("time_column")
                ));
            }
        };
        let mut main =
            main.ok_or_else(|| format!("no column holds times: give {}", sample.options.setting("time_column")))?;
        main.fraction = main.columns().max().and_then(|last| fraction_at(sample, last + 1));
        main.columns().for_each(|column| is_time[column] = true);

        let is_own_time = |column: &usize| dated[*column] && (is_time[*column] || mentions_time(sample.title(*column)));
        let candidates = Vec::from_iter((0..sample.width).filter(is_own_time));
        // Each of several clocks is made as the main one is: of one column, or of a date and the column after it.
        let is_in_two = main.time_of_day == Some(main.first + 1);
        let clock = |&first: &usize| Clock { time_of_day: is_in_two.then_some(first + 1), ..Clock::at(first) };
        let is_alike =
            |&first: &usize| !is_in_two || first + 1 < sample.width && sample.mostly(first + 1, is_time_of_day);
        let is_plain = main.columns().count() == 1 + usize::from(is_in_two);
        let may_be_several = chosen.is_empty() && is_plain && candidates.len() > 1 && candidates.iter().all(is_alike);
        let owners = || by_title(sample, &candidates).or_else(|| by_place(sample, &candidates, usize::from(is_in_two)));
        let Some(owners) = may_be_several.then(owners).flatten() else {
            return Ok(Times { clocks: vec![main], owners: vec![0; sample.width], is_time });
        };
        let clocks = Vec::from_iter(candidates.iter().map(clock));
        clocks.iter().flat_map(Clock::columns).for_each(|column| is_time[column] = true);
        Ok(Times { clocks, owners, is_time })
    }

    /// What the heading writes in the columns of the time.
    fn remarks<'a>(&'a self, heading: &'a Heading) -> impl Iterator<Item = &'a str> {
        self.clocks[0].columns().flat_map(|column| heading.column(column))
    }

    /// The zone in a title such as `Date Time, GMT+02:00`.
    pub fn stated_zone(&self, heading: &Heading) -> Option<Zone> {
        self.remarks(heading).find_map(zone_in)
    }

    /// The order in a title or unit such as `DD.MM.YYYY hh:mm`.
    pub fn stated_order(&self, heading: &Heading) -> Option<DateOrder> {
        self.remarks(heading).find_map(|cell| {
            let cell = cell.to_ascii_lowercase();
            let year = cell.find("yy").or(cell.find("jj"))?;
            let day = cell.find("dd").or(cell.find("tt"))?;
            let month = cell.find("mm")?;
            Some(match (year < day, month < day) {
                (true, _) => DateOrder::Ymd,
                (false, true) => DateOrder::Mdy,
                (false, false) => DateOrder::Dmy,
            })
        })
    }
}

/// A column of milliseconds, or of seconds below one, that stands right after the time.
fn fraction_at(sample: &Sample<'_>, column: usize) -> Option<(usize, f64)> {
    let mut units = [(titles::MILLISECONDS, 1e6), ("sec", 1e9)].into_iter();
    let (_, unit_ns) = units.find(|(list, _)| is_among(list, sample.title(column)))?;
    sample.mostly(column, |cell| fraction_ns(cell, unit_ns).is_some()).then_some((column, unit_ns))
}

pub fn fraction_ns(cell: &str, unit_ns: f64) -> Option<i64> {
    let nanos = (cell.replace(',', ".").parse::<f64>().ok()? * unit_ns).round();
    (0.0..1e9).contains(&nanos).then_some(nanos as i64)
}

fn has_time_of_day(sample: &Sample<'_>, column: usize) -> bool {
    sample.mostly(column, |cell| without_midnight(cell).contains(':') || cell.len() > 8 && Cell::of(cell).is_number())
}

fn main_clock(sample: &Sample<'_>, dated: &[bool], is_records: bool) -> Option<Clock> {
    // A record's keys come in no order that means anything, so they rank as in a payload.
    let keys = ["time", "ts", "timestamp"].into_iter().filter(|_| is_records);
    let titled = || keys.clone().filter_map(|key| sample.called(key)).chain(sample.titled(titles::TIME));
    let titled_dates = || titled().filter(|&column| dated[column]);
    let first = (titled_dates().find(|&column| has_time_of_day(sample, column)))
        .or_else(|| titled_dates().next())
        .or_else(|| (0..sample.width).find(|&column| dated[column] && !sample.holds_numbers(column)));
    if first.is_none()
        && let Some(parts) = date_parts(&sample.heading.header)
    {
        return Some(Clock { parts: parts[1..].to_vec(), ..Clock::at(parts[0]) });
    }
    let first = (first
        .or_else(|| (0..sample.width).find(|&column| dated[column] && mentions_time(sample.title(column)))))
    .or_else(|| titled().next())
    .or_else(|| dated.iter().position(|is_dated| *is_dated))?;
    Some(with_time_of_day(sample, dated, first))
}

fn with_time_of_day(sample: &Sample<'_>, dated: &[bool], first: usize) -> Clock {
    if !dated[first] || has_time_of_day(sample, first) {
        return Clock::at(first);
    }
    let titled = sample.titled(titles::TIME).filter(|&column| !dated[column]);
    let mut others = titled.chain((0..sample.width).filter(|&column| sample.mostly(column, is_time_of_day)));
    Clock { time_of_day: others.find(|&column| column != first), ..Clock::at(first) }
}

/// The columns from the year down, in a header that has one each for at least the year, the month and the day.
pub fn date_parts(header: &Row) -> Option<Vec<usize>> {
    let mut parts = Vec::new();
    for list in titles::DATE_PARTS {
        let is_part = |column: &usize| !parts.contains(column) && is_among(list, header.cell(*column));
        // `Min` is the minute only right after the hour.
        let mut places =
            if parts.len() < 4 { 0..header.width() } else { parts[parts.len() - 1] + 1..parts[parts.len() - 1] + 2 };
        let Some(column) = places.find(is_part) else { break };
        parts.push(column);
    }
    (parts.len() >= 3).then_some(parts)
}

/// Each column's clock, if every title holds what one time's title says beside `Time`.
fn by_title(sample: &Sample<'_>, clocks: &[usize]) -> Option<Vec<usize>> {
    let stems = Vec::from_iter(clocks.iter().map(|&column| time_stem(sample.title(column))));
    let owner = |column: usize| {
        let title = words(sample.title(column));
        let fits =
            |at: &usize| !stems[*at].is_empty() && (title.starts_with(&stems[*at]) || title.ends_with(&stems[*at]));
        // Of equal titles, the nearest on the left.
        let found = (0..clocks.len()).filter(fits).max_by_key(|&at| (stems[at].len(), clocks[at] <= column));
        let is_data = !clocks.contains(&column) && sample.holds_numbers(column);
        found.or((!is_data || title.is_empty() || is_among(titles::COUNTER, sample.title(column))).then_some(0))
    };
    let owners: Vec<usize> = (0..sample.width).map(owner).collect::<Option<_>>()?;
    let times_a_series = |at| (0..sample.width).any(|column| owners[column] == at && !clocks.contains(&column));
    (1..clocks.len()).any(times_a_series).then_some(owners)
}

/// Each column's clock, if times and values take turns: the nearest on its left, or on its right if a time ends the
/// table. A clock has `extra` columns after its first.
fn by_place(sample: &Sample<'_>, clocks: &[usize], extra: usize) -> Option<Vec<usize>> {
    let spacings = Vec::from_iter(clocks.windows(2).map(|pair| pair[1] - pair[0]));
    let plain = |column: usize| key(sample.title(column)).replace(|c: char| c.is_ascii_digit(), "");
    let have_one_title = |shift: usize| clocks.iter().all(|&column| plain(column + shift) == plain(clocks[0] + shift));
    let ends_in_time = clocks[clocks.len() - 1] + extra + 1 == sample.width;
    // One `TIMESTAMP` beside other dates is the row's, and they are the times of a maximum or the like.
    let is_titled = |column: &usize| is_among(titles::TIME, sample.title(*column));
    let are_peers = clocks.iter().all(is_titled) || !clocks.iter().any(is_titled);
    let are_pairs = spacings.iter().all(|spacing| *spacing == spacings[0] && *spacing <= 3 + extra) && are_peers;
    let take_turns = spacings.iter().all(|spacing| *spacing >= 2 + extra)
        && match ends_in_time {
            true => clocks[0] > 0 && have_one_title(0),
            false => have_one_title(0) || have_one_title(1 + extra) || are_pairs,
        };
    let owner = |column: usize| match ends_in_time {
        true => clocks.iter().position(|&clock| clock + extra >= column),
        false => clocks.iter().rposition(|&clock| clock <= column),
    };
    take_turns.then(|| (0..sample.width).map(|column| owner(column).unwrap_or(0)).collect())
}

fn zone_in(cell: &str) -> Option<Zone> {
    let mut tokens = cell.split([' ', ',', '(', ')', '[', ']']);
    if let Some(named) = tokens.find_map(|token| token.contains('/').then(|| token.parse().ok())?) {
        return Some(named);
    }
    let lower = cell.to_ascii_lowercase();
    let Some(at) = lower.find("utc").or(lower.find("gmt")) else {
        let offset = without_brackets(&cell[cell.rfind(['(', '['])?..]);
        return offset.starts_with(['+', '-']).then(|| offset.parse().ok())?;
    };
    let rest = lower[at + 3..].trim_start();
    if !rest.starts_with(['+', '-']) {
        let is_word = words(cell).iter().any(|word| word == "utc" || word == "gmt") || lower.ends_with("utc");
        return is_word.then(|| "UTC".parse().ok())?;
    }
    // `(UTC+01:00) Berlin` is how Windows names a zone that has summer time.
    let offset = rest.trim_end_matches([')', ']', ' ']).replace(' ', "");
    offset.parse().ok()
}

/// The zone in a line above the table, such as `# Time zone: UTC`.
pub fn zone_above(heading: &Heading) -> Option<Zone> {
    heading.rows.iter().find_map(|row| {
        let (label, value) = row.cell(0).split_once([':', '=']).unwrap_or((row.cell(0), ""));
        let value = if value.trim().is_empty() { row.cell(1) } else { value.trim() };
        is_among("timezone zeitzone", label).then(|| zone_in(value))?
    })
}

pub fn is_time_of_day(cell: &str) -> bool {
    cell.split_once(':').is_some_and(|(hour, rest)| {
        hour.len() <= 2 && hour.parse::<u8>().is_ok() && rest.starts_with(|c: char| c.is_ascii_digit())
    }) && !cell.contains('/')
}

/// Spreadsheets and pandas write a bare date with a time of day of nothing.
fn without_midnight(date: &str) -> &str {
    [" 00:00:00", "T00:00:00", " 00:00", " 0:00"].iter().find_map(|end| date.strip_suffix(end)).unwrap_or(date)
}
