//! Numbers as spreadsheets write them: with either decimal mark, and with marks between the thousands.

use millrace_model::quote;
use serde::Deserialize;

use super::Options;
use super::row::{Form, Row, unguard};
use super::units;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
pub enum DecimalMark {
    #[serde(rename = "point", alias = ".")]
    #[value(alias = ".")]
    Point,
    #[serde(rename = "comma", alias = ",")]
    #[value(alias = ",")]
    Comma,
}

/// What a cell holds, before the file's decimal mark is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// Nothing, or a word for nothing.
    Empty,
    Text,
    /// A word for a measurement that failed.
    Failed,
    /// The same under either mark.
    Plain(f64),
    Only(DecimalMark, f64),
    /// As 1.234 is.
    Either {
        point: f64,
        comma: f64,
    },
}

const NOTHING: [&str; 14] =
    ["undefined", "-", "--", "---", "–", "—", "na", "n/a", "#n/a", "#nv", "n.a.", "null", "none", "\\n"];
/// What historians, loggers and spreadsheets write in place of a value: its letters alone, in lower case.
const FAILURES: &str = "bad badinput baddata badvalue badquality badtotal iotimeout timeout commfail commerror \
    calcfailed calcoff nodata nosample noresult novalue nogooddata nogooddataforcalculation ptcreated shutdown intfshut \
    scanoff configure notconnect notconnected disconnected outofserv outofservice arcoffline overrange underrange \
    outofrange overflow underflow overload ovld over under burnout invalid invaliddata unavailable unknown missing \
    error err failed ungültig";
const BOOLEANS: [[&str; 6]; 2] =
    [["false", "off", "no", "falsch", "faux", "falso"], ["true", "on", "yes", "wahr", "vrai", "verdadero"]];

impl Cell {
    pub fn of(text: &str) -> Cell {
        let text = unguard(text).trim();
        match Cell::without_unit(text) {
            Cell::Text if is_failure(text) => Cell::Failed,
            // Without a space or a fraction, `12A` is more often a code than a current.
            Cell::Text => match units::split_cell(text) {
                Some((number, unit)) if text.len() > number.len() + 1 || unit == "%" || number.contains(['.', ',']) => {
                    Cell::without_unit(number)
                }
                _ => Cell::Text,
            },
            other => other,
        }
    }

    fn without_unit(text: &str) -> Cell {
        let is = |word: &&str| word.eq_ignore_ascii_case(text);
        match (parse(text, DecimalMark::Point), parse(text, DecimalMark::Comma)) {
            (Some(point), Some(comma)) if point == comma || point.is_nan() => Cell::Plain(point),
            (Some(point), Some(comma)) => Cell::Either { point, comma },
            (Some(point), None) => Cell::Only(DecimalMark::Point, point),
            (None, Some(comma)) => Cell::Only(DecimalMark::Comma, comma),
            _ if text.is_empty() || NOTHING.iter().any(is) => Cell::Empty,
            _ => BOOLEANS.iter().position(|words| words.iter().any(is)).map_or(Cell::Text, |at| Cell::Plain(at as f64)),
        }
    }

    pub fn is_number(self) -> bool {
        !matches!(self, Cell::Empty | Cell::Text | Cell::Failed)
    }

    /// Its number in a file with that mark, or why it has none. `text` is how it was written.
    pub(super) fn number(self, text: &str, usual: Option<DecimalMark>, options: &Options) -> Result<f64, String> {
        match (self, usual) {
            (Cell::Empty | Cell::Text | Cell::Failed, _) => Err(format!("{} is not a number", quote(text))),
            (Cell::Plain(value), _) | (Cell::Only(_, value), None) => Ok(value),
            (Cell::Only(mark, value), Some(usual)) if mark == usual => Ok(value),
            (Cell::Only(..), Some(_)) => Err(format!("{} has another decimal mark than the rest", quote(text))),
            (Cell::Either { point, .. }, Some(DecimalMark::Point)) => Ok(point),
            (Cell::Either { comma, .. }, Some(DecimalMark::Comma)) => Ok(comma),
            (Cell::Either { .. }, None) => Err(options.explain_number(&quote(text))),
        }
    }
}

fn is_failure(text: &str) -> bool {
    if text.len() > 48 {
        return false;
    }
    let letters: String = text.chars().filter(|c| c.is_alphabetic()).flat_map(char::to_lowercase).collect();
    let is_formula_error = text.starts_with('#') && text.ends_with(['!', '?']);
    // A logger fills the cell with one sign when the input is beyond its range.
    let is_filler = text.len() >= 3 && ['*', '+', '#', '?', '-'].iter().any(|sign| text.chars().all(|c| c == *sign));
    is_formula_error || is_filler || text.starts_with("Bad_") || FAILURES.split(' ').any(|word| word == letters)
}

/// What a file's numbers show of its decimal mark.
#[derive(Default)]
pub(super) struct MarkEvidence {
    /// The marks that some cell could not be read without.
    marks: Vec<DecimalMark>,
    /// The first cells that read two ways, with their lines: one with a point, and one with a comma.
    doubtful: [Option<(u64, String)>; 2],
    has_hundreds: bool,
}

impl MarkEvidence {
    pub fn is_wanting(&self) -> bool {
        self.marks.is_empty()
    }

    pub fn see(&mut self, content: Cell, row: &Row, column: usize) {
        let text = row.cell(column);
        match content {
            Cell::Only(mark, _) if !self.marks.contains(&mark) => self.marks.push(mark),
            Cell::Either { .. } => {
                self.doubtful[usize::from(text.contains(','))].get_or_insert_with(|| (row.line, text.to_owned()));
            }
            Cell::Plain(number) => self.has_hundreds |= (100.0..1000.0).contains(&number.abs()),
            _ => {}
        }
    }

    /// `None` if the file uses both marks or neither.
    ///
    /// With nothing else to go by, the delimiter tells: spreadsheets use semicolons where the comma is the decimal mark.
    pub fn settle(&self, form: Form, options: &Options) -> Result<Option<DecimalMark>, String> {
        let has_semicolons = form == Form::Text(b';');
        match (&self.marks[..], &self.doubtful) {
            _ if options.decimal.is_some() => Ok(options.decimal),
            (&[mark], _) => Ok(Some(mark)),
            (_, [None, None]) => Ok(None),
            ([], [Some(_), None]) if form == Form::Text(b',') || !has_semicolons && !self.has_hundreds => {
                Ok(Some(DecimalMark::Point))
            }
            ([], [None, Some(_)]) if has_semicolons && !self.has_hundreds => Ok(Some(DecimalMark::Comma)),
            (_, [_, Some((line, text))] | [Some((line, text)), _]) => {
                Err(format!("line {line}: {}", options.explain_number(&quote(text))))
            }
        }
    }
}

/// The usual cell, which is a bare number.
#[inline]
pub(super) fn bare(row: &Row, column: usize, mark: Option<DecimalMark>) -> Option<f64> {
    row.typed_number(column).or_else(|| parse(row.cell(column), mark?))
}

pub fn parse(text: &str, mark: DecimalMark) -> Option<f64> {
    let (decimal, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    if (mark == DecimalMark::Point || !text.contains('.'))
        && let Ok(number) = text.parse()
    {
        return Some(number);
    }
    let (sign, size) = match text.strip_prefix(['-', '−', '–']) {
        Some(size) => ("-", size),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    // Some loggers keep the sign at the left of a padded field.
    let size = size.trim_start();
    let (whole, fraction) = size.split_once(decimal).unwrap_or((size, ""));
    let groups = || whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’']);
    let count = groups().count();
    let first = groups().next()?;
    // Groups of three; India groups by two before the last.
    let is_grouped_well = |width: usize| {
        (1..=width).contains(&first.len())
            && !first.starts_with('0')
            && groups().enumerate().skip(1).all(|(at, group)| group.len() == if at + 1 == count { 3 } else { width })
    };
    let is_digits = groups().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
    if !is_digits || (count > 1 && !is_grouped_well(3) && !is_grouped_well(2)) {
        return None;
    }
    let mut plain = [0u8; 64];
    let mut length = 0;
    for part in [sign].into_iter().chain(groups()).chain([".", fraction]) {
        plain.get_mut(length..length + part.len())?.copy_from_slice(part.as_bytes());
        length += part.len();
    }
    std::str::from_utf8(&plain[..length]).ok()?.parse().ok()
}
