//! Lines as rows of cells.
//!
//! The `csv` crate lets a stray quote swallow the rest of a file. Here it costs one row, which is listed by its line.

use std::io::{self, Read};
use std::ops::Range;

use millrace_model::text::looks_like_formula;

use crate::text::{Lines, legacy_text};

pub const LINE_BYTES_MAX: usize = 1 << 20;
/// How far a quoted cell may run on past its line.
const QUOTED_BYTES_MAX: usize = 4096;

#[derive(Clone, Default)]
pub struct Row {
    pub line: u64,
    /// Why the cells could not be told apart.
    pub error: Option<&'static str>,
    text: String,
    cells: Vec<Range<usize>>,
}

impl Row {
    /// Empty past the row's end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| &self.text[cell.clone()])
    }

    /// Up to the last that is not empty.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = &str> {
        self.cells.iter().map(|cell| &self.text[cell.clone()])
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Reads the next row that is not empty, and returns false at the end. `line` is a buffer.
    pub fn read(&mut self, lines: &mut Lines<impl Read>, delimiter: u8, line: &mut String) -> io::Result<bool> {
        loop {
            let Some(first) = lines.next_line()? else { return Ok(false) };
            line.clear();
            line.push_str(legacy_text(first.bytes.unwrap_or_default()).trim_start_matches('\u{feff}'));
            self.line = first.number;
            self.error = first.bytes.is_none().then_some("the line is longer than 1 MiB");
            while !self.split(line, delimiter) {
                let more_lines = lines_to_close(lines.peek(QUOTED_BYTES_MAX)?, delimiter);
                let Some(more_lines) = more_lines.filter(|_| line.len() < 4 * QUOTED_BYTES_MAX) else {
                    self.error = Some("a quote is not closed");
                    break;
                };
                for _ in 0..more_lines {
                    line.push(' ');
                    line.push_str(&legacy_text(lines.next_line()?.and_then(|next| next.bytes).unwrap_or_default()));
                }
            }
            while self.cells.pop_if(|cell| cell.start == cell.end).is_some() {}
            if !self.cells.is_empty() || self.error.is_some() {
                return Ok(true);
            }
        }
    }

    /// Returns false if the line ends inside quotes. Space around a cell is dropped, and space inside quotes is kept.
    fn split(&mut self, line: &str, delimiter: u8) -> bool {
        let is_padding = |c: char| c.is_whitespace() && c != char::from(delimiter) || c == '\0' || c == '\x1a';
        self.text.clear();
        self.cells.clear();
        let mut rest = line;
        loop {
            let start = self.text.len();
            rest = rest.trim_start_matches(is_padding);
            let mut is_quoted = rest.starts_with('"');
            while is_quoted {
                let Some((inside, after)) = rest[1..].split_once('"') else { return false };
                is_quoted = after.starts_with('"');
                self.text.push_str(inside);
                self.text.extend(is_quoted.then_some('"'));
                rest = after;
            }
            let end = rest.bytes().position(|byte| byte == delimiter);
            self.text.push_str(rest[..end.unwrap_or(rest.len())].trim_end_matches(is_padding));
            self.cells.push(start..self.text.len());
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

/// Takes off the apostrophe that keeps a spreadsheet from running text as a formula.
pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(cell)
}
