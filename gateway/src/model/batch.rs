//! Decoded messages on their way to the writer, and the writer's answer.
//!
//! A batch keeps all its text in one buffer, so that decoding a reading allocates nothing. Readings that share a label
//! are checked and looked up once.

use std::time::Instant;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Definition, Hint, Label, LabelText, Labels, Meta, NewWaveform, Offset, Quality, Reason, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewReading {
    /// As the device gave it; `None` takes the arrival time.
    pub time: Option<Time>,
    pub value: f64,
    pub quality: Quality,
}

impl NewReading {
    /// A good reading, unless the value is NaN or infinite.
    pub fn new(time: Option<Time>, value: f64) -> NewReading {
        NewReading { time, value, quality: Quality::Good }.normalized()
    }

    pub fn bad(time: Option<Time>, reason: Reason) -> NewReading {
        NewReading { time, value: 0.0, quality: Quality::Bad(reason) }
    }

    /// With the value that is stored for its quality, and the quality that its value allows.
    pub fn normalized(self) -> NewReading {
        match self.quality {
            Quality::Bad(reason) => NewReading::bad(self.time, reason),
            _ if !self.value.is_finite() => NewReading::bad(self.time, Reason::NotFinite),
            _ => self,
        }
    }
}

#[derive(Clone, Debug)]
enum Content {
    Reading(NewReading),
    Waveform(Box<NewWaveform>),
}

#[derive(Clone, Debug)]
struct Entry {
    label: Label,
    /// Whether no earlier entry has its label.
    brought_label: bool,
    ends_message: bool,
    content: Content,
}

/// One reading or waveform of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    pub label: Label,
    pub ends_message: bool,
    batch: &'a Batch,
    content: &'a Content,
}

impl<'a> Item<'a> {
    pub fn text(&self) -> LabelText<'a> {
        self.batch.labels.get(self.label)
    }

    pub fn sensor(&self) -> &'a str {
        self.text().sensor()
    }

    #[inline]
    pub fn reading(&self) -> Option<NewReading> {
        match self.content {
            Content::Reading(reading) => Some(*reading),
            Content::Waveform(_) => None,
        }
    }

    pub fn waveform(&self) -> Option<&'a NewWaveform> {
        match self.content {
            Content::Reading(_) => None,
            Content::Waveform(waveform) => Some(waveform),
        }
    }

    pub fn hint(&self) -> Meta {
        let mut texts = self.text().hint().split_terminator('\0').map(str::to_owned);
        let unit = texts.next().filter(|unit| !unit.is_empty());
        Meta { unit, tags: std::iter::from_fn(|| Some((texts.next()?, texts.next()?))).collect() }
    }
}

/// Why a part of a message was not stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Rejection {
    /// The line of the payload, from 1, where it has lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    pub message: String,
}

/// What became of a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Receipt {
    pub accepted: u64,
    pub repeats: u64,
    pub rejected: u64,
    /// The first [`Receipt::ERRORS_MAX`] rejections.
    pub errors: Vec<Rejection>,
    /// A place in the stream at which the whole batch is reflected.
    #[schema(value_type = u64)]
    pub offset: Offset,
}

impl Receipt {
    pub const ERRORS_MAX: usize = 100;

    pub fn reject(&mut self, line: Option<u64>, message: impl ToString) {
        self.rejected += 1;
        if self.errors.len() < Self::ERRORS_MAX {
            self.errors.push(Rejection { line, message: message.to_string() });
        }
    }
}

/// One or more messages. Each commits whole, and rules run after each.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    labels: Labels,
    entries: Vec<Entry>,
    sample_bytes: usize,
    /// History runs no rules, and a wrong time in it is rejected rather than replaced.
    pub history: bool,
    /// Whether history may evict newer readings to make room for itself.
    pub evict: bool,
    /// When it reached the edge, which is the time of a reading that carries none. `None` is when it is submitted.
    pub received: Option<Instant>,
    /// How far its maker has read. It commits with the batch, so that neither is stored without the other.
    pub source_cursor: Option<Definition>,
    /// What was rejected so far. The writer fills in the rest.
    pub receipt: Receipt,
}

impl Batch {
    /// A small payload can name far more than it weighs, so what it decodes to has a limit of its own.
    pub const MEMORY_BYTES_MAX: usize = 96 << 20;

    pub fn new() -> Batch {
        Batch::default()
    }

    /// Adds a reading to the current message. On an error nothing is added, and the caller rejects it.
    pub fn reading(&mut self, sensor: &str, reading: NewReading, hint: Hint<'_>) -> Result<(), String> {
        self.push(sensor, hint, Content::Reading(reading.normalized()))
    }

    /// As [`Batch::reading`], for the sensor and hint of an earlier item.
    #[inline]
    pub fn labelled_reading(&mut self, label: Label, reading: NewReading) -> Result<(), String> {
        self.check_room()?;
        let content = Content::Reading(reading.normalized());
        self.entries.push(Entry { label, brought_label: false, ends_message: false, content });
        Ok(())
    }

    /// As [`Batch::reading`], for a sensor and hint from another batch. Gives their label in this one.
    #[inline]
    pub fn checked_reading(&mut self, text: LabelText<'_>, reading: NewReading) -> Result<Label, String> {
        self.check_room()?;
        let (label, content) = (self.labels.copy(text), Content::Reading(reading.normalized()));
        self.entries.push(Entry { label, brought_label: true, ends_message: false, content });
        Ok(label)
    }

    /// Makes room for that many more items, which spares the copies that growing takes.
    pub fn reserve(&mut self, items: usize) {
        self.entries.reserve(items);
    }

    /// Adds a waveform to the current message. On an error nothing is added, and the caller rejects it.
    pub fn waveform(&mut self, sensor: &str, waveform: NewWaveform, hint: Hint<'_>) -> Result<(), String> {
        waveform.check()?;
        let bytes = waveform.samples.memory_bytes() + size_of::<NewWaveform>();
        self.push(sensor, hint, Content::Waveform(Box::new(waveform)))?;
        self.sample_bytes += bytes;
        Ok(())
    }

    #[inline]
    fn check_room(&self) -> Result<(), String> {
        if self.memory_bytes() >= Self::MEMORY_BYTES_MAX {
            return Err("the message decodes to more than 96 MiB: send it in parts".to_owned());
        }
        Ok(())
    }

    fn push(&mut self, sensor: &str, hint: Hint<'_>, content: Content) -> Result<(), String> {
        self.check_room()?;
        let label = self.labels.add(sensor, hint)?;
        self.entries.push(Entry { label, brought_label: true, ends_message: false, content });
        Ok(())
    }

    pub fn reject(&mut self, line: Option<u64>, message: impl ToString) {
        self.receipt.reject(line, message);
    }

    /// Ends the current message. The last one ends by itself.
    pub fn end_message(&mut self) {
        if let Some(last) = self.entries.last_mut() {
            last.ends_message = true;
        }
    }

    /// Takes back everything after the first `len` items, as when a payload turns out to be unreadable.
    pub fn truncate(&mut self, len: usize) {
        for entry in self.entries.drain(len.min(self.entries.len())..).rev() {
            if entry.brought_label {
                self.labels.pop();
            }
            if let Content::Waveform(waveform) = entry.content {
                self.sample_bytes -= waveform.samples.memory_bytes() + size_of::<NewWaveform>();
            }
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_waveforms(&self) -> bool {
        self.sample_bytes > 0
    }

    pub fn memory_bytes(&self) -> usize {
        self.labels.memory_bytes() + size_of_val(&*self.entries) + self.sample_bytes
    }

    pub fn labels(&self) -> impl ExactSizeIterator<Item = LabelText<'_>> {
        self.labels.iter()
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        self.items_from(0)
    }

    pub fn items_from(&self, first: usize) -> impl ExactSizeIterator<Item = Item<'_>> {
        (first..self.entries.len()).map(|index| {
            let Entry { label, ends_message, content, .. } = &self.entries[index];
            Item { label: *label, ends_message: *ends_message || index + 1 == self.entries.len(), batch: self, content }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_items_back_keeps_the_labels_of_those_that_stay() {
        let (mut batch, reading) = (Batch::new(), NewReading::new(None, 1.0));
        batch.reading("a", reading, Hint::unit(Some("K"))).unwrap();
        let (label, bytes) = (batch.items().next().unwrap().label, batch.memory_bytes());
        batch.labelled_reading(label, reading).unwrap();
        batch.reading("b", reading, Hint::NONE).unwrap();
        batch.labelled_reading(label, reading).unwrap();
        batch.truncate(1);
        assert_eq!(batch.memory_bytes(), bytes);
        batch.reading("c", reading, Hint::NONE).unwrap();
        assert_eq!(Vec::from_iter(batch.labels().map(|text| (text.sensor(), text.hint()))), [("a", "K\0"), ("c", "")]);
    }
}
