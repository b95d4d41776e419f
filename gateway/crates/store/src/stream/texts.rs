//! The text of a part's text readings.
//!
//! A text reading lies among the numbers, with a fingerprint in place of its value. Its text is kept here, and only
//! where it differs from its sensor's text before it. So a reading's text is that of its sensor's last change at or
//! below its offset, and a text that repeats costs nothing. Each part starts afresh, so that it stands alone.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Gap, Offset, Reading, SensorId, Span, Text};

use super::compression::{deflate, inflate};
use super::parts::{Part, Parts};
use super::scan::Scanner;
use super::segment::{Segment, SegmentKey};

/// A lookup inflates a whole page, and deflate needs some length to find what recurs.
const PAGE_BYTES_MIN: usize = 16 << 10;
/// What a change takes in memory beside its text.
const CHANGE_BYTES: usize = 80;

/// The sensor and offset of a change.
pub(super) type TextKey = (SensorId, Offset);

#[derive(Clone, Debug, Default)]
pub struct TextChanges {
    changes: BTreeMap<TextKey, Text>,
    memory_bytes: u64,
}

impl TextChanges {
    /// Each sensor's texts come in offset order.
    #[cold]
    pub(super) fn push(&mut self, sensor: SensorId, offset: Offset, text: &Text) {
        if self.get(sensor, offset) != Some(text) {
            self.memory_bytes += (CHANGE_BYTES + text.len()) as u64;
            self.changes.insert((sensor, offset), text.clone());
        }
    }

    /// Adds changes that follow those it has of their sensors.
    pub(super) fn append(&mut self, later: TextChanges) {
        for ((sensor, offset), text) in later.changes {
            self.push(sensor, offset, &text);
        }
    }

    pub(super) fn get(&self, sensor: SensorId, offset: Offset) -> Option<&Text> {
        let (_, text) = self.changes.range((sensor, 0)..=(sensor, offset)).next_back()?;
        Some(text)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// The stored form: deflated pages, each with the key of its first change.
    pub(super) fn pages(&self) -> Vec<(TextKey, Vec<u8>)> {
        let mut pages = Vec::new();
        let mut changes = self.changes.iter().peekable();
        while let Some(&(&first, _)) = changes.peek() {
            let mut page = Vec::new();
            let mut previous = (SensorId(0), 0);
            while let Some((&(sensor, offset), text)) = changes.next_if(|_| page.len() < PAGE_BYTES_MIN) {
                page.varint((sensor.0 - previous.0.0).into());
                page.signed(offset.wrapping_sub(previous.1) as i64);
                page.blob(text.as_bytes());
                previous = (sensor, offset);
            }
            pages.push((first, deflate(&page)));
        }
        pages
    }

    pub(super) fn from_page(Input(deflated): Input<'_>) -> Decoded<TextChanges> {
        let page = inflate(deflated)?;
        let mut input = Input(&page);
        let mut changes = Vec::new();
        let (mut sensor, mut offset) = (0u32, 0u64);
        while !input.is_empty() {
            sensor = sensor.wrapping_add(input.narrow()?);
            offset = offset.wrapping_add_signed(input.signed()?);
            changes.push(((SensorId(sensor), offset), Text::from(input.text()?)));
        }
        Ok(TextChanges { changes: changes.into_iter().collect(), memory_bytes: 0 })
    }
}

/// The page that a scanner read last, by its segment and its number. A damaged one is empty.
pub(super) type CachedTextPage = Option<((SegmentKey, usize), TextChanges)>;

impl Scanner {
    /// The text of a retained reading. `None` if it is no text reading, or damage has taken its text, which is a gap.
    ///
    /// It takes a head's lock, so it is not for use inside a scan.
    #[inline]
    pub fn text(&mut self, parts: &Parts, sensor: SensorId, reading: &Reading) -> io::Result<Option<Text>> {
        if !reading.is_text() {
            return Ok(None);
        }
        match parts.holding_next(reading.offset - 1) {
            Some(part) => self.text_in(part, sensor, reading),
            None => Ok(None),
        }
    }

    /// As [`Scanner::text`], for a text reading of this part.
    pub fn text_in(&mut self, part: Part<'_>, sensor: SensorId, reading: &Reading) -> io::Result<Option<Text>> {
        let mut text = self.stored_text(part, (sensor, reading.offset))?;
        if self.amendments.involves(sensor) {
            // It may have moved here. The fingerprint tells which origin's text is its own.
            let is_own = |text: &Text| Reading::fingerprint(text).to_bits() == reading.raw.to_bits();
            text = text.filter(is_own);
            for origin in self.amendments.origins(sensor).into_iter().skip(1) {
                if text.is_none() {
                    text = self.stored_text(part, (origin, reading.offset))?.filter(is_own);
                }
            }
        }
        if text.is_none() {
            self.note(Gap::new(reading.offset, reading.offset, Span::at(reading.time)));
        }
        Ok(text)
    }

    /// Visits readings of this part in stretches that have the same text, or none.
    pub fn split_by_text(
        &mut self,
        part: Part<'_>,
        sensor: SensorId,
        readings: &[Reading],
        visit: &mut impl FnMut(&[Reading], Option<&Text>) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let has_texts = match part {
            Part::Head(head) => !head.read().texts.changes.is_empty(),
            Part::Sealed(segment) => !segment.texts.is_empty(),
        };
        if !has_texts {
            return Ok(visit(readings, None));
        }
        let fingerprint = |reading: &Reading| reading.is_text().then(|| reading.raw.to_bits());
        for alike in readings.chunk_by(|a, b| fingerprint(a) == fingerprint(b)) {
            let text = if alike[0].is_text() { self.text_in(part, sensor, &alike[0])? } else { None };
            if visit(alike, text.as_ref()).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn stored_text(&mut self, part: Part<'_>, (sensor, offset): TextKey) -> io::Result<Option<Text>> {
        match part {
            Part::Head(head) => Ok(head.read().texts.get(sensor, offset).cloned()),
            Part::Sealed(segment) => self.sealed_text(segment, (sensor, offset)),
        }
    }

    fn sealed_text(&mut self, segment: &Segment, key: TextKey) -> io::Result<Option<Text>> {
        let Some(number) = segment.texts.partition_point(|(first, _)| *first <= key).checked_sub(1) else {
            return Ok(None);
        };
        let page_key = (segment.key(), number);
        if self.text_page.as_ref().is_none_or(|(cached, _)| *cached != page_key) {
            let file = self.file(segment)?;
            let page = segment.read(&file, segment.texts[number].1, TextChanges::from_page)?;
            self.text_page = Some((page_key, page.unwrap_or_default()));
        }
        Ok(self.text_page.as_ref().and_then(|(_, page)| page.get(key.0, key.1)).cloned())
    }
}
