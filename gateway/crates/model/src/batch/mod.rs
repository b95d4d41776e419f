//! Decoded messages on their way to the writer, and the writer's answer.
//!
//! A batch keeps all its text in one buffer, so that decoding a reading allocates nothing. Readings that share a label
//! are checked and looked up once.

mod text;

use std::time::Instant;

use serde::Serialize;
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_64;

use self::text::Texts;
pub use self::text::{NewText, Otherwise, UntakenText};
use super::{
    Definition, Hint, Label, LabelText, Labels, Meta, MetaError, NameError, NewWaveform, Offset, Quality, Reason, Time,
    WaveformError,
};

/// Why a reading or a waveform was not added to a batch.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ItemError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Meta(#[from] MetaError),
    #[error(transparent)]
    Waveform(#[from] WaveformError),
    /// Over [`Batch::MEMORY_BYTES_MAX`]: it would never fit.
    #[error("the message decodes to more than 96 MiB: send it in parts")]
    TooLarge,
    /// Over what [`Batch::limit_to`] allows: it may fit another time.
    #[error("the message decodes to more than there is room for")]
    NoRoom,
}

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
    #[inline]
    pub fn normalized(self) -> NewReading {
        match self.quality {
            Quality::Bad(reason) => NewReading::bad(self.time, reason),
            _ if !self.value.is_finite() => NewReading::bad(self.time, Reason::NotFinite),
            _ => self,
        }
    }
}

/// What a run of readings has in common, as do those of one line or one row of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    time: Time,
    is_timed: bool,
    quality: Quality,
}

/// One message may hold millions of these, so it is kept to 16 bytes.
#[derive(Clone, Copy, Debug)]
struct Entry {
    value: f64,
    label: Label,
    /// The flags below, and under them the index of its stamp, its text or its waveform.
    detail: u32,
}

impl Entry {
    const IS_WAVEFORM: u32 = 1 << 31;
    const ENDS_MESSAGE: u32 = 1 << 30;
    /// No earlier entry has its label.
    const BROUGHT_LABEL: u32 = 1 << 29;
    /// No earlier entry has its stamp.
    const BROUGHT_STAMP: u32 = 1 << 28;
    const IS_TEXT: u32 = 1 << 27;

    fn has(self, flag: u32) -> bool {
        self.detail & flag != 0
    }

    fn index(self) -> usize {
        (self.detail & (Entry::IS_TEXT - 1)) as usize
    }
}

/// From this many labels on, a batch looks for an equal one before it adds another.
const UNSHARED_LABELS_MAX: usize = 4096;
const LABEL_SLOTS: usize = 1 << 16;
// The bound on a batch's memory keeps every index of an entry below its flags.
const _: () = assert!(Batch::MEMORY_BYTES_MAX / ITEM_WEIGHT < Entry::IS_TEXT as usize);
/// What an item counts towards [`Batch::MEMORY_BYTES_MAX`], beside its label and samples.
const ITEM_WEIGHT: usize = 40;
/// What the writer holds until the commit: a reading's place in the frame, the head and the search for repeats.
const WRITER_BYTES_PER_ITEM: usize = 48;
const WRITER_BYTES_PER_LABEL: usize = 40;
/// Text is copied to the frame and to the head.
const WRITER_BYTES_PER_TEXT_BYTE: usize = 2;
/// Samples are scaled, packed and copied to their file.
const WRITER_BYTES_PER_SAMPLE_BYTE: usize = 4;

/// One reading, text or waveform of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    pub label: Label,
    pub ends_message: bool,
    batch: &'a Batch,
    entry: Entry,
}

impl<'a> Item<'a> {
    pub fn text(&self) -> LabelText<'a> {
        self.batch.labels.get(self.label)
    }

    pub fn sensor(&self) -> &'a str {
        self.text().sensor()
    }

    /// What a sensor of numbers gets.
    #[inline]
    pub fn reading(&self) -> Option<NewReading> {
        self.number().or_else(|| self.reading_in_place_of_text())
    }

    /// Its reading, unless it is text or a waveform.
    #[inline]
    pub fn number(&self) -> Option<NewReading> {
        if self.entry.has(Entry::IS_WAVEFORM | Entry::IS_TEXT) {
            return None;
        }
        let Stamp { time, is_timed, quality } = self.batch.stamps[self.entry.index()];
        Some(NewReading { time: is_timed.then_some(time), value: self.entry.value, quality })
    }

    #[inline]
    pub fn waveform(&self) -> Option<&'a NewWaveform> {
        self.entry.has(Entry::IS_WAVEFORM).then(|| &self.batch.waveforms[self.entry.index()])
    }

    pub fn hint(&self) -> Meta {
        let mut texts = self.text().hint().split_terminator('\0').map(str::to_owned);
        let unit = texts.next().filter(|unit| !unit.is_empty());
        let tags = std::iter::from_fn(|| texts.next().zip(texts.next())).collect();
        Meta { unit, tags, reporting: self.text().reporting(), ..Meta::default() }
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
    /// How many texts were not stored, since their sensors are not of type text.
    #[serde(skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub text_ignored: u64,
    #[serde(skip)]
    pub untaken_text: Option<Box<UntakenText>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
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
    stamps: Vec<Stamp>,
    texts: Texts,
    waveforms: Vec<NewWaveform>,
    sample_bytes: usize,
    /// The last label whose text hashed to each slot. It is empty until there are many labels.
    recent_labels: Vec<Option<Label>>,
    /// Set by [`Batch::limit_to`].
    bytes_max: Option<usize>,
    has_overflowed: bool,
    /// A backfill is imported data. It runs no rules, and a wrong time in it is rejected rather than replaced.
    pub is_backfill: bool,
    /// Whether a backfill may evict newer readings to make room for itself.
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
    pub fn reading(&mut self, sensor: &str, reading: NewReading, hint: Hint<'_>) -> Result<(), ItemError> {
        self.check_room()?;
        let (label, flags) = self.label(sensor, hint)?;
        self.push_reading(label, flags, reading);
        Ok(())
    }

    /// As [`Batch::reading`], for the sensor and hint of an earlier item.
    #[inline]
    pub fn labelled_reading(&mut self, label: Label, reading: NewReading) -> Result<(), ItemError> {
        self.check_room()?;
        self.push_reading(label, 0, reading);
        Ok(())
    }

    /// As [`Batch::reading`], for a sensor and hint from another batch. Gives their label in this one.
    #[inline]
    pub fn checked_reading(&mut self, text: LabelText<'_>, reading: NewReading) -> Result<Label, ItemError> {
        self.check_room()?;
        let label = self.labels.copy(text);
        self.push_reading(label, Entry::BROUGHT_LABEL, reading);
        Ok(label)
    }

    /// Makes room for that many more items, which spares the copies that growing takes.
    pub fn reserve(&mut self, items: usize) {
        self.entries.reserve(items);
    }

    /// Adds a waveform to the current message. On an error nothing is added, and the caller rejects it.
    pub fn waveform(&mut self, sensor: &str, waveform: NewWaveform, hint: Hint<'_>) -> Result<(), ItemError> {
        waveform.check()?;
        self.check_room()?;
        let (label, flags) = self.label(sensor, hint)?;
        self.entries.push(Entry {
            value: 0.0,
            label,
            detail: flags | Entry::IS_WAVEFORM | self.waveforms.len() as u32,
        });
        self.sample_bytes += waveform.samples.memory_bytes() + size_of::<NewWaveform>();
        self.waveforms.push(waveform);
        Ok(())
    }

    #[inline]
    fn check_room(&mut self) -> Result<(), ItemError> {
        let content_bytes = self.sample_bytes + self.texts.memory_bytes();
        if self.labels.memory_bytes() + self.len() * ITEM_WEIGHT + content_bytes >= Self::MEMORY_BYTES_MAX {
            return Err(ItemError::TooLarge);
        }
        if self.bytes_max.is_some_and(|bytes_max| self.memory_bytes() >= bytes_max) {
            self.has_overflowed = true;
            return Err(ItemError::NoRoom);
        }
        Ok(())
    }

    /// The label, and the flag for its entry if it is new.
    #[inline]
    fn label(&mut self, sensor: &str, hint: Hint<'_>) -> Result<(Label, u32), ItemError> {
        let added = self.labels.add(sensor, hint)?;
        if added.index() < UNSHARED_LABELS_MAX {
            return Ok((added, Entry::BROUGHT_LABEL));
        }
        self.recent_labels.resize(LABEL_SLOTS, None);
        let text = self.labels.get(added);
        let hash = xxh3_64(text.sensor().as_bytes()) ^ xxh3_64(text.hint().as_bytes());
        let slot = &mut self.recent_labels[hash as usize % LABEL_SLOTS];
        // The label in the slot may have been taken back since, and its index given to another.
        let is_equal = |other: LabelText<'_>| other.sensor() == text.sensor() && other.hint() == text.hint();
        match *slot {
            Some(earlier) if earlier.index() < added.index() && is_equal(self.labels.get(earlier)) => {
                self.labels.pop();
                Ok((earlier, 0))
            }
            _ => {
                *slot = Some(added);
                Ok((added, Entry::BROUGHT_LABEL))
            }
        }
    }

    #[inline]
    fn push_reading(&mut self, label: Label, mut flags: u32, reading: NewReading) {
        let NewReading { time, value, quality } = reading.normalized();
        let stamp = Stamp { time: time.unwrap_or(Time(0)), is_timed: time.is_some(), quality };
        if self.stamps.last() != Some(&stamp) {
            self.stamps.push(stamp);
            flags |= Entry::BROUGHT_STAMP;
        }
        self.entries.push(Entry { value, label, detail: flags | (self.stamps.len() - 1) as u32 });
    }

    pub fn reject(&mut self, line: Option<u64>, message: impl ToString) {
        self.receipt.reject(line, message);
    }

    /// Ends the current message. The last one ends by itself.
    #[inline]
    pub fn end_message(&mut self) {
        if let Some(last) = self.entries.last_mut() {
            last.detail |= Entry::ENDS_MESSAGE;
        }
    }

    /// Takes back everything after the first `len` items, as when a payload turns out to be unreadable.
    pub fn truncate(&mut self, len: usize) {
        let kept = len.min(self.entries.len());
        // Labels, stamps and waveforms were pushed in the order of their entries, so they come off in reverse.
        for entry in self.entries.drain(kept..).rev() {
            if entry.has(Entry::BROUGHT_LABEL) {
                self.labels.pop();
            }
            if entry.has(Entry::BROUGHT_STAMP) {
                self.stamps.pop();
            }
            if entry.has(Entry::IS_TEXT) {
                self.texts.pop();
            }
            if entry.has(Entry::IS_WAVEFORM)
                && let Some(waveform) = self.waveforms.pop()
            {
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

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let content_bytes = self.sample_bytes + self.texts.memory_bytes();
        self.labels.memory_bytes() + size_of_val(&*self.entries) + size_of_val(&*self.stamps) + content_bytes
    }

    /// An estimate of the most that it and the writer hold together until it is committed.
    pub fn commit_bytes(&self) -> usize {
        self.memory_bytes()
            + self.len() * WRITER_BYTES_PER_ITEM
            + self.labels().len() * WRITER_BYTES_PER_LABEL
            + self.texts.memory_bytes() * WRITER_BYTES_PER_TEXT_BYTE
            + self.sample_bytes * WRITER_BYTES_PER_SAMPLE_BYTE
    }

    /// Takes no more items once it holds `bytes`. If it then [`Batch::has_overflowed`], it is incomplete.
    pub fn limit_to(&mut self, bytes: usize) {
        self.bytes_max = Some(bytes);
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub fn labels(&self) -> impl ExactSizeIterator<Item = LabelText<'_>> {
        self.labels.iter()
    }

    #[inline]
    pub fn items(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        self.items_from(0)
    }

    #[inline]
    pub fn items_from(&self, first: usize) -> impl ExactSizeIterator<Item = Item<'_>> {
        (first..self.entries.len()).map(|index| {
            let entry = self.entries[index];
            let ends_message = entry.has(Entry::ENDS_MESSAGE) || index + 1 == self.entries.len();
            Item { label: entry.label, ends_message, batch: self, entry }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_table_shares_labels_and_times_and_reads_back_exactly() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut batch = Batch::new();
        let mut expected = Vec::new();
        for row in 0..1000 {
            let time = (row % 7 > 0).then_some(Time(row));
            for column in 0..100 {
                // New names keep coming, so that labels which were taken back are used again.
                let sensor = if column == 99 { format!("new{}", rng.u16(..500)) } else { format!("c{column}") };
                let unit = (row % 2 == 0).then_some("K");
                let reading = NewReading::new(time, if rng.u8(..) == 0 { f64::NAN } else { rng.f64() });
                batch.reading(&sensor, reading, Hint::unit(unit)).unwrap();
                expected.push((sensor, unit.map(String::from), reading));
            }
            let kept = batch.len() - rng.usize(..3);
            batch.truncate(kept);
            expected.truncate(kept);
        }
        let found = batch.items().map(|item| (item.sensor().to_owned(), item.hint().unit, item.reading().unwrap()));
        assert!(found.eq(expected));
        assert!(batch.memory_bytes() < batch.len() * 18, "{}", batch.memory_bytes());
    }

    #[test]
    fn a_limited_batch_says_that_it_is_incomplete() {
        let mut batch = Batch::new();
        batch.limit_to(100);
        while batch.reading("a", NewReading::new(None, 1.0), Hint::NONE).is_ok() {
            assert!(!batch.has_overflowed());
        }
        assert!(batch.has_overflowed());
        assert!(batch.memory_bytes() < 150);
    }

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
