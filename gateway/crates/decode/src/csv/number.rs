//! Numbers as spreadsheets write them: with either decimal mark, and with marks between the thousands.

use serde::Deserialize;

use super::cells::unguard;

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
    /// The same under either mark.
    Plain(f64),
    Only(DecimalMark, f64),
    /// As 1.234 is.
    Either {
        point: f64,
        comma: f64,
    },
}

const NOTHING: [&str; 13] = ["-", "--", "---", "–", "—", "na", "n/a", "#n/a", "#nv", "n.a.", "null", "none", "\\n"];
const BOOLEANS: [[&str; 6]; 2] =
    [["false", "off", "no", "falsch", "faux", "falso"], ["true", "on", "yes", "wahr", "vrai", "verdadero"]];

impl Cell {
    pub fn of(text: &str) -> Cell {
        let text = unguard(text).trim();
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
        !matches!(self, Cell::Empty | Cell::Text)
    }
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
