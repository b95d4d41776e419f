//! Finds the header among a file's first rows, under whatever title stands above it.

use millrace_model::Time;

use super::cells::Row;
use super::number::Cell;
use crate::calendar::{ReadTimeError, Resolved, Style};

pub const TIME_NAMES: &str = "time timestamp ts date datetime dateandtime epoch unixtime zeit uhrzeit zeitstempel \
    zeitpunkt datum datumzeit datumuhrzeit heure horodatage dateheure fecha hora fechahora tijd";

/// A header's cell in lower case, without its separators or a remark in brackets.
pub fn key(cell: &str) -> String {
    let name = cell.split(['(', '[']).next().unwrap_or_default();
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn is_among(names: &str, cell: &str) -> bool {
    let key = key(cell);
    names.split(' ').any(|name| name == key || key.strip_suffix("utc") == Some(name))
}

pub fn is_date(cell: &str, style: &Style) -> bool {
    match style.read(cell) {
        Ok(Resolved::Exact(time)) if Cell::of(cell).is_number() => time >= Time::DEVICE_CLOCK_MIN,
        read => read != Err(ReadTimeError::NotATime),
    }
}

pub fn is_data(row: &Row, style: &Style) -> bool {
    let date = row.cells().position(|cell| is_date(cell, style));
    date.is_some_and(|date| row.cells().enumerate().any(|(at, cell)| at != date && Cell::of(cell).is_number()))
}

/// Where the table starts in the first rows of a file.
#[derive(Clone, Copy)]
pub struct Start {
    pub header: Option<usize>,
    /// Greater for the delimiter that fits better.
    pub score: (usize, bool),
}

impl Start {
    pub fn find(rows: &[Row], style: &Style) -> Option<Start> {
        let data: Vec<bool> = rows.iter().map(|row| is_data(row, style)).collect();
        let may_be_header = |at: &usize| rows[*at].width() >= 2 && !rows[*at].cells().any(|cell| is_date(cell, style));
        let named = (0..rows.len()).filter(|&at| rows[at].cells().any(|cell| is_among(TIME_NAMES, cell)));
        let named: Vec<usize> = named.filter(may_be_header).collect();
        // Two rows running, as a title may hold a date and a number too.
        let runs_on = |at: usize| data[at] && data.get(at + 1).is_none_or(|&next| next);
        let after_title = named.first().copied().unwrap_or(0)..rows.len();
        let first_data = after_title.clone().find(|&at| runs_on(at)).or(after_title.clone().find(|&at| data[at]));
        let header = match first_data {
            Some(first) => {
                let widest = named.iter().copied().filter(|&at| at < first).min_by_key(|&at| {
                    let is_repeat = rows[..at].iter().any(|earlier| earlier.cells().eq(rows[at].cells()));
                    (is_repeat, rows[at].width() < rows[first].width(), first - at)
                });
                let spans_data = |at: &usize| may_be_header(at) && rows[*at].width() >= rows[first].width();
                let is_under_header = |at: usize| at > 0 && is_units(&rows[at], 0) && spans_data(&(at - 1));
                widest.or_else(|| (0..first).rev().find(spans_data).map(|at| at - usize::from(is_under_header(at))))
            }
            None => Some(*named.first()?),
        };
        let fits = |at: &usize| data[*at] && header.is_none_or(|header| rows[*at].width() <= rows[header].width());
        Some(Start { header, score: ((0..rows.len()).filter(fits).count(), !named.is_empty()) })
    }
}

/// A row under the header such as `;°C;mm/s` or `[hh:mm];[°C]`.
pub fn is_units(row: &Row, time_column: usize) -> bool {
    let time = row.cell(time_column).to_ascii_lowercase();
    let is_hint =
        matches!(&*time, "" | "-" | "s" | "ms" | "utc") || time.starts_with(['[', '(']) || time.contains("yy");
    is_hint && row.cells().all(|cell| !Cell::of(cell).is_number())
}
