//! Lines of text as rows of cells, and the choice of their delimiter.
//!
//! The `csv` crate lets a stray quote swallow the rest of a file. Here it costs one row, which is listed by its line.

use std::io::{self, Read};
use std::ops::ControlFlow;

use encoding_rs::{Encoding, UTF_8};

use super::header::Start;
use super::row::{Form, Row, Source};
use super::samples::Shape;
use super::survey::{HEAD_BYTES, head};
use super::{DecimalMark, Options};
use crate::text::{Lines, legacy_text};

pub const LINE_BYTES_MAX: usize = 1 << 20;
/// How far a quoted cell may run on past its line.
const QUOTED_BYTES_MAX: usize = 4096;
/// As many as a spreadsheet has. The rest of a line is one more cell, so that it takes little memory.
const CELLS_MAX: usize = 16_384;
/// Of two that fit equally well, the later wins.
const DELIMITERS: [u8; 4] = *b",|;\t";
/// Stands for any run of spaces and tabs. No line holds it.
const BLANKS: u8 = b'\n';

/// CSV, TSV and their like. `F` opens the file at its start.
pub struct Delimited<F> {
    open: F,
    encoding: Option<&'static Encoding>,
    delimiter: u8,
}

impl<R: Read, F: FnMut() -> io::Result<R>> Delimited<F> {
    pub fn new(mut open: F, options: &Options) -> Result<Delimited<F>, String> {
        let encoding = options.encoding;
        let mut lines = open().and_then(|input| Lines::new(input, encoding, 0)).map_err(|why| why.to_string())?;
        let start = lines.peek(HEAD_BYTES).map_err(|why| why.to_string())?;
        if start.starts_with(b"PK\x03\x04") || start.starts_with(b"\xD0\xCF\x11\xE0") {
            return Err("this is a workbook or an archive, not text: save the sheet as CSV".to_owned());
        }
        let declared = start.strip_prefix(b"sep=").or(start.strip_prefix(b"\"sep=")).and_then(|rest| rest.first());
        let declared = declared.copied().filter(|mark| mark.is_ascii() && !b"\r\n".contains(mark));
        let delimiter = match options.delimiter.map(|delimiter| delimiter.0).or(declared) {
            Some(delimiter) => delimiter,
            None => crate::contain(|| choose_delimiter(start, options)).map_err(|panicked| panicked.to_string())??,
        };
        Ok(Delimited { open, encoding, delimiter })
    }
}

impl<R: Read, F: FnMut() -> io::Result<R>> Source for Delimited<F> {
    fn scan(&mut self, visit: &mut dyn FnMut(&Row) -> ControlFlow<()>) -> io::Result<()> {
        let mut lines = Lines::new((self.open)()?, self.encoding, LINE_BYTES_MAX)?;
        let mut row = Row::default();
        let mut line = String::new();
        while row.read(&mut lines, self.delimiter, &mut line)? && visit(&row).is_continue() {}
        Ok(())
    }

    fn form(&self) -> Form {
        Form::Text(self.delimiter)
    }
}

/// The delimiter under which the start of the file makes the best table, or else the most columns of samples.
fn choose_delimiter(start: &[u8], options: &Options) -> Result<u8, String> {
    let rows = |delimiter| {
        let mut source = Delimited { open: || Ok(start), encoding: Some(UTF_8), delimiter };
        head(&mut source, 0).unwrap_or_default()
    };
    let marked = DELIMITERS.into_iter().filter(|mark| *mark == b',' || start.contains(mark));
    let mut tried = Vec::from_iter(marked.map(|delimiter| (delimiter, rows(delimiter))));
    let score = |rows: &[Row]| Start::find(rows, options).map(|start| start.score);
    let best = tried.iter().filter_map(|(delimiter, rows)| Some((score(rows)?, *delimiter))).max_by_key(|one| one.0);
    if let Some((_, delimiter)) = best.filter(|(score, _)| score.is_mostly_data) {
        return Ok(delimiter);
    }
    tried.insert(0, (BLANKS, rows(BLANKS)));
    if best.is_none() && score(&tried[0].1).is_some_and(|score| score.is_mostly_data) {
        return Ok(BLANKS);
    }
    let may_part_samples = |delimiter: u8| delimiter != b',' || options.decimal != Some(DecimalMark::Comma);
    let shapes = tried.iter().filter(|(delimiter, _)| options.recording.is_some() && may_part_samples(*delimiter));
    let shapes = shapes.filter_map(|(delimiter, rows)| Some((*delimiter, Shape::find(rows)?, rows)));
    // Cut at its commas, `0,5;1,5` has numbers too, but text between them.
    match shapes.max_by_key(|(_, shape, _)| (shape.is_all_numbers, shape.columns.len().min(2))) {
        Some((b',', shape, rows)) if options.decimal.is_none() && shape.may_be_one_decimal(rows) => Err(format!(
            "line {}: this is two columns, or one with a decimal comma: give {} as point or comma",
            rows[shape.first].line,
            options.setting("decimal")
        )),
        Some((delimiter, shape, _)) if best.is_none() || shape.is_all_numbers => Ok(delimiter),
        _ => Ok(best.map_or(b',', |(_, delimiter)| delimiter)),
    }
}

impl Row {
    /// Reads the next row that is not empty, and returns false at the end. `line` is a buffer.
    pub(crate) fn read(&mut self, lines: &mut Lines<impl Read>, delimiter: u8, line: &mut String) -> io::Result<bool> {
        self.is_guarded = true;
        loop {
            let Some(first) = lines.next_line()? else { return Ok(false) };
            line.clear();
            line.push_str(legacy_text(first.bytes.unwrap_or_default()).trim_start_matches('\u{feff}'));
            self.line = first.number;
            let mut error = first.bytes.is_none().then_some("the line is longer than 1 MiB");
            while !self.split(line, delimiter) {
                let more_lines = lines_to_close(lines.peek(QUOTED_BYTES_MAX)?, delimiter);
                let Some(more_lines) = more_lines.filter(|_| line.len() < 4 * QUOTED_BYTES_MAX) else {
                    error = Some("a quote is not closed");
                    break;
                };
                for _ in 0..more_lines {
                    line.push(' ');
                    line.push_str(&legacy_text(lines.next_line()?.and_then(|next| next.bytes).unwrap_or_default()));
                }
            }
            self.error = error;
            self.drop_empty_end();
            if self.width() > 0 || error.is_some() {
                return Ok(true);
            }
        }
    }

    /// Returns false if the line ends inside quotes. Space around a cell is dropped, and space inside quotes is kept.
    fn split(&mut self, line: &str, delimiter: u8) -> bool {
        let is_padding = |c: char| c.is_whitespace() && c != char::from(delimiter) || c == '\0' || c == '\x1a';
        self.start(self.line);
        let mut rest = line;
        loop {
            rest = rest.trim_start_matches(is_padding);
            let mut is_quoted = rest.starts_with('"');
            while is_quoted {
                let Some((inside, after)) = rest[1..].split_once('"') else { return false };
                is_quoted = after.starts_with('"');
                self.append(inside);
                self.append(if is_quoted { "\"" } else { "" });
                rest = after;
            }
            let end = match delimiter {
                _ if self.width() == CELLS_MAX => None,
                BLANKS => rest.find([' ', '\t']),
                _ => rest.bytes().position(|byte| byte == delimiter),
            };
            self.append(rest[..end.unwrap_or(rest.len())].trim_end_matches(is_padding));
            self.end_cell();
            let Some(end) = end else { return true };
            rest = &rest[end + 1..];
        }
    }
}

/// How many more lines an open quote takes, if the next quote is one that closes a cell and does not open one.
fn lines_to_close(ahead: &[u8], delimiter: u8) -> Option<usize> {
    let ahead = &ahead[..ahead.len().min(QUOTED_BYTES_MAX)];
    let mut at = memchr::memchr(b'"', ahead)?;
    while ahead.get(at + 1) == Some(&b'"') {
        at += 2 + memchr::memchr(b'"', &ahead[at + 2..])?;
    }
    let closes = ahead.get(at + 1).is_none_or(|&next| next == delimiter || next == b'\r' || next == b'\n');
    let count = |end: u8| memchr::memchr_iter(end, &ahead[..at]).count();
    closes.then(|| 1 + if count(b'\n') > 0 { count(b'\n') } else { count(b'\r') })
}
