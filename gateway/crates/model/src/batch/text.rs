//! Text on its way to the writer.
//!
//! Only the store knows which sensors are of type text. So a decoder offers all the text that it finds, and says with
//! each what is to become of it if its sensor keeps numbers: `"004711"` is that text for one sensor, and 4711 for another.

use std::ops::Range;

use super::{Batch, Entry, Item, ItemError, NewReading, Receipt};
use crate::{Hint, Quality, Reading, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewText<'a> {
    /// As the device gave it; `None` takes the arrival time.
    pub time: Option<Time>,
    /// A bad reading keeps none.
    pub text: &'a str,
    pub quality: Quality,
    pub otherwise: Otherwise<'a>,
}

/// What becomes of text whose sensor is not of type text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Otherwise<'a> {
    /// This is stored instead, as for text that spells a number. It has the text's own time.
    Reading(NewReading),
    /// It is counted on its source, as for a string among a record's numbers.
    Ignore,
    /// It is counted, and rejected, as where a number was expected.
    Reject { line: Option<u64>, why: &'a str },
}

impl<'a> NewText<'a> {
    /// Good text, which a sensor of numbers ignores.
    pub fn new(time: Option<Time>, text: &'a str) -> NewText<'a> {
        NewText { time, text, quality: Quality::Good, otherwise: Otherwise::Ignore }
    }

    /// For a sensor of numbers it is `value`, of the same time and quality.
    pub fn or_number(self, value: f64) -> NewText<'a> {
        let reading = NewReading { time: self.time, value, quality: self.quality };
        NewText { otherwise: Otherwise::Reading(reading), ..self }
    }
}

/// An example of the text that no sensor took.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UntakenText {
    pub sensor: String,
    pub text: String,
    /// Why it was rejected, if it was not merely ignored.
    pub rejection: Option<String>,
}

impl Receipt {
    /// Counts text that no sensor takes. The first that is rejected, or else the first of all, is kept as an example.
    pub fn ignore_text(&mut self, sensor: &str, text: &str, rejection: Option<&str>) {
        self.text_ignored += 1;
        let outranks = |kept: &UntakenText| kept.rejection.is_none() && rejection.is_some();
        if self.untaken_text.as_deref().is_none_or(outranks) {
            let (sensor, text) = (clipped(sensor).to_owned(), clipped(text).to_owned());
            self.untaken_text = Some(Box::new(UntakenText { sensor, text, rejection: rejection.map(str::to_owned) }));
        }
    }
}

/// Text that is too long stays too long, and the rest of it takes no room.
fn clipped(text: &str) -> &str {
    &text[..text.ceil_char_boundary(Reading::TEXT_BYTES_MAX + 1)]
}

#[derive(Clone, Debug)]
enum StoredOtherwise {
    Reading(NewReading),
    Ignore,
    Reject { line: Option<u64>, why: Range<u32> },
}

#[derive(Clone, Debug)]
struct TextEntry {
    time: Option<Time>,
    text: Range<u32>,
    quality: Quality,
    otherwise: StoredOtherwise,
}

/// The texts of a batch, in the order of their items.
#[derive(Clone, Debug, Default)]
pub(super) struct Texts {
    buffer: String,
    entries: Vec<TextEntry>,
}

impl Texts {
    fn keep(&mut self, text: &str) -> Range<u32> {
        let start = self.buffer.len() as u32;
        self.buffer.push_str(text);
        start..self.buffer.len() as u32
    }

    fn push(&mut self, new: NewText<'_>) -> usize {
        let text = self.keep(clipped(new.text));
        let otherwise = match new.otherwise {
            Otherwise::Reading(reading) => StoredOtherwise::Reading(reading.normalized()),
            Otherwise::Ignore => StoredOtherwise::Ignore,
            Otherwise::Reject { line, why } => StoredOtherwise::Reject { line, why: self.keep(why) },
        };
        self.entries.push(TextEntry { time: new.time, text, quality: new.quality, otherwise });
        self.entries.len() - 1
    }

    pub fn pop(&mut self) {
        let Some(last) = self.entries.pop() else { return };
        self.buffer.truncate(last.text.start as usize);
    }

    fn get(&self, index: usize) -> NewText<'_> {
        let slice = |range: &Range<u32>| &self.buffer[range.start as usize..range.end as usize];
        let entry = &self.entries[index];
        let otherwise = match &entry.otherwise {
            StoredOtherwise::Reading(reading) => Otherwise::Reading(*reading),
            StoredOtherwise::Ignore => Otherwise::Ignore,
            StoredOtherwise::Reject { line, why } => Otherwise::Reject { line: *line, why: slice(why) },
        };
        NewText { time: entry.time, text: slice(&entry.text), quality: entry.quality, otherwise }
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.buffer.len() + size_of_val(&*self.entries)
    }
}

impl Batch {
    /// Offers text to a sensor, in the current message. On an error nothing is added, and the caller rejects it.
    ///
    /// Text that is to be ignored has no error of its own: if it cannot even be offered, it is counted at once.
    pub fn text(&mut self, sensor: &str, text: NewText<'_>, hint: Hint<'_>) -> Result<(), ItemError> {
        self.check_room()?;
        let (label, flags) = match self.label(sensor, hint) {
            Ok(labelled) => labelled,
            Err(_) if text.otherwise == Otherwise::Ignore && !hint.reporting.is_text => {
                self.receipt.ignore_text(sensor, text.text, None);
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let index = self.texts.push(text) as u32;
        self.entries.push(Entry { value: 0.0, label, detail: flags | Entry::IS_TEXT | index });
        Ok(())
    }
}

impl<'a> Item<'a> {
    /// The text that it offers, if any. [`Item::reading`] gives what a sensor of numbers gets instead.
    #[inline]
    pub fn new_text(&self) -> Option<NewText<'a>> {
        self.entry.has(Entry::IS_TEXT).then(|| self.batch.texts.get(self.entry.index()))
    }

    #[cold]
    pub(super) fn reading_in_place_of_text(&self) -> Option<NewReading> {
        match self.new_text()?.otherwise {
            Otherwise::Reading(reading) => Some(reading),
            Otherwise::Ignore | Otherwise::Reject { .. } => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_comes_back_beside_its_number_and_can_be_taken_back() {
        let mut batch = Batch::new();
        let code = NewText::new(Some(Time(5)), "004711").or_number(4711.0);
        let word = NewText { otherwise: Otherwise::Reject { line: Some(3), why: "no" }, ..NewText::new(None, "Öl") };
        batch.text("a", code, Hint::NONE).unwrap();
        let bytes = batch.memory_bytes();
        batch.text("b", word, Hint::NONE).unwrap();
        let found = Vec::from_iter(batch.items().map(|item| (item.new_text(), item.reading())));
        assert_eq!(found, [(Some(code), Some(NewReading::new(Some(Time(5)), 4711.0))), (Some(word), None)]);
        batch.truncate(1);
        assert_eq!(batch.memory_bytes(), bytes);
    }

    #[test]
    fn huge_text_takes_little_room_and_stays_too_long() {
        let mut batch = Batch::new();
        batch.text("a", NewText::new(None, &"ö".repeat(1 << 20)), Hint::NONE).unwrap();
        assert!(batch.items().next().unwrap().new_text().unwrap().text.len() > Reading::TEXT_BYTES_MAX);
        assert!(batch.memory_bytes() < 2000);
    }
}
