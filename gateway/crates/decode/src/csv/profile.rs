//! What one column holds, as far as its role depends on it. It is gathered over the whole file, in constant memory.

use super::number::Cell;
use super::quality::Codes;
use super::row::Row;
use super::units::split_cell;

#[derive(Default)]
pub struct Profile {
    pub numerals: u64,
    pub has_text: bool,
    /// Its first rows held text and no number, as a column of notes does.
    pub began_as_text: bool,
    /// Whether it has two different cells.
    pub varies: bool,
    /// Whether some number has no unit beside it.
    pub has_bare_numbers: bool,
    /// Only for a column that may be a quality.
    pub codes: Option<Codes>,
    /// The whole number that it started with.
    first_count: Option<i64>,
    last_count: Option<i64>,
    /// Whether it holds anything but whole numbers that only rise, or that rise by anything but one.
    has_fallen: bool,
    has_skipped: bool,
    last: String,
}

impl Profile {
    /// Whether more rows could still change what the column is taken for.
    #[inline]
    pub fn is_open(&self) -> bool {
        let is_known = self.numerals > 0 || self.began_as_text;
        !(is_known && self.varies && self.has_fallen && self.codes.is_none())
    }

    pub fn see(&mut self, row: &Row, column: usize) -> Cell {
        let text = row.cell(column);
        // A cell that is the same again tells nothing new.
        if text.is_empty() || text == self.last {
            self.has_fallen |= !text.is_empty();
            return Cell::Empty;
        }
        self.varies |= !self.last.is_empty();
        text.clone_into(&mut self.last);
        let content = row.content(column);
        if content.is_number() && text.contains(|c: char| c.is_ascii_digit()) {
            self.numerals += 1;
            self.has_bare_numbers |= split_cell(text).is_none();
        }
        self.has_text |= content == Cell::Text;
        if let Some(codes) = &mut self.codes {
            codes.see(text);
        }
        let count = text.parse::<i64>().ok();
        let step = count.map(|count| self.last_count.map_or(1, |last| count.saturating_sub(last)));
        self.has_fallen |= step.is_none_or(|step| step < 1);
        self.has_skipped |= step != Some(1);
        self.first_count = self.first_count.or(count);
        self.last_count = count;
        content
    }

    pub fn end_head(&mut self) {
        self.began_as_text = self.is_text();
    }

    pub fn is_text(&self) -> bool {
        self.began_as_text || self.has_text && self.numerals == 0
    }

    pub fn only_rises(&self) -> bool {
        self.numerals >= 2 && !self.has_fallen
    }

    pub fn counts_from_start(&self) -> bool {
        self.counts_rows() && self.numerals >= 3 && matches!(self.first_count, Some(0 | 1))
    }

    pub fn counts_rows(&self) -> bool {
        self.only_rises() && !self.has_skipped
    }
}
