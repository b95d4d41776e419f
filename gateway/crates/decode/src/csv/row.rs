//! A row of cells, and where rows come from. Every format of table becomes these, and is read alike from here on.

use std::fmt::{Display, Write};
use std::io;
use std::ops::{ControlFlow, Range};

use millrace_model::text::looks_like_formula;

use super::number::Cell;

/// Rows that can be read any number of times.
pub trait Source {
    /// Gives `visit` each row that is not empty, from the first on, until it breaks off.
    fn scan(&mut self, visit: &mut dyn FnMut(&Row) -> ControlFlow<()>) -> io::Result<()>;

    fn form(&self) -> Form;
}

/// What a format says about its own layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Lines, cut at this delimiter.
    Text(u8),
    /// A workbook's cells, laid out as freely as text.
    Sheet,
    /// The first row, at line 0, names the fields, and all others are data.
    Records,
}

#[derive(Clone, Default)]
pub struct Row {
    pub line: u64,
    /// Why the cells could not be told apart.
    pub error: Option<&'static str>,
    /// Whether an apostrophe may stand before a cell to keep a spreadsheet from running it.
    pub(super) is_guarded: bool,
    text: String,
    /// With the number, where the format knows it and no decimal mark is in question.
    cells: Vec<(Range<usize>, Option<f64>)>,
}

impl Row {
    /// Empties the row, to be filled again.
    pub fn start(&mut self, line: u64) {
        self.line = line;
        self.error = None;
        self.text.clear();
        self.cells.clear();
    }

    /// Sets a cell. They may come in any order.
    pub fn set(&mut self, column: usize, text: impl Display, number: Option<f64>) {
        let start = self.text.len();
        // Writing to memory cannot fail.
        let _ = write!(self.text, "{text}");
        if self.text.len() == start {
            return;
        }
        if self.cells.len() <= column {
            self.cells.resize(column + 1, (0..0, None));
        }
        self.cells[column] = (start..self.text.len(), number);
    }

    pub fn set_number(&mut self, column: usize, number: f64) {
        self.set(column, number, Some(number));
    }

    /// Adds to the cell that [`Row::end_cell`] will end.
    pub(super) fn append(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub(super) fn end_cell(&mut self) {
        let start = self.cells.last().map_or(0, |(cell, _)| cell.end);
        self.cells.push((start..self.text.len(), None));
    }

    pub(super) fn drop_empty_end(&mut self) {
        while self.cells.pop_if(|(cell, _)| cell.start == cell.end).is_some() {}
    }

    /// Empty past the row's end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |(cell, _)| &self.text[cell.clone()])
    }

    /// A cell as a name or as text.
    pub(super) fn words(&self, column: usize) -> &str {
        if self.is_guarded { unguard(self.cell(column)) } else { self.cell(column) }
    }

    pub(super) fn typed_number(&self, column: usize) -> Option<f64> {
        self.cells.get(column)?.1
    }

    pub(super) fn content(&self, column: usize) -> Cell {
        self.typed_number(column).map_or_else(|| Cell::of(self.cell(column)), Cell::Plain)
    }

    /// Whether the cell is a number written in digits, as `on` and `NaN` are not.
    pub(super) fn is_numeral(&self, column: usize) -> bool {
        self.cell(column).contains(|c: char| c.is_ascii_digit()) && self.content(column).is_number()
    }

    pub(super) fn has_numerals(&self) -> bool {
        (0..self.width()).any(|column| self.is_numeral(column))
    }

    /// Up to the last that is not empty.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = &str> {
        self.cells.iter().map(|(cell, _)| &self.text[cell.clone()])
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + self.width()
    }
}

/// Takes off the apostrophe that keeps a spreadsheet from running text as a formula.
pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(cell)
}
