//! Joining neighbouring segments into one that holds the same events.
//!
//! It goes sensor by sensor through all of them at once, so memory holds a block of each and the compressed result.
//! Changelogs, messages and waveform blocks are copied as they are.

use std::io;
use std::sync::Arc;

use millrace_model::codec::{Corrupt, Input, Put};
use millrace_model::{Offset, Reading, SensorId, Span};

use super::write::SegmentBuilder;
use super::{IndexEntry, Section, Segment};
use crate::disk::Volume;
use crate::stream::scan::{Scanner, Within};
use crate::stream::texts::TextChanges;

/// One of the segments, and how far its index has been read.
struct Source<'a> {
    segment: &'a Segment,
    scanner: Scanner,
    page: Arc<Vec<IndexEntry>>,
    next_entry: usize,
    next_page: usize,
}

impl<'a> Source<'a> {
    fn new(volume: &Volume, segment: &'a Segment) -> Source<'a> {
        Source { segment, scanner: Scanner::new(volume), page: Arc::default(), next_entry: 0, next_page: 0 }
    }

    /// A section's content. One that is damaged gives nothing, and marks the segment.
    fn content(&mut self, section: Section) -> io::Result<Vec<u8>> {
        let file = self.scanner.file(self.segment)?;
        let content = self.segment.read(&file, section, |Input(bytes)| Ok(bytes.to_vec()))?;
        Ok(content.unwrap_or_default())
    }

    fn peek(&mut self) -> io::Result<Option<IndexEntry>> {
        while self.next_entry == self.page.len() && self.next_page < self.segment.pages.len() {
            self.page = self.scanner.page(self.segment, self.next_page)?;
            self.next_page += 1;
            self.next_entry = 0;
        }
        Ok(self.page.get(self.next_entry).copied())
    }

    fn copy_facts(&mut self, sensor: SensorId, builder: &mut SegmentBuilder) -> io::Result<()> {
        while let Some(entry) = self.peek()?.filter(|entry| entry.sensor == sensor) {
            self.next_entry += 1;
            if entry.waveform {
                builder.add_waveforms(sensor, entry.extent, &self.content(entry.section)?);
                continue;
            }
            let visit = |readings: &[Reading]| {
                builder.make_room(sensor, readings.len());
                builder.readings.extend_from_slice(readings);
            };
            let mut everything = Within { span: Span::ALL, up_to: Offset::MAX, visit };
            self.scanner.scan_column(self.segment, &entry, &mut everything)?;
        }
        Ok(())
    }

    fn copy_texts(&mut self, texts: &mut TextChanges) -> io::Result<()> {
        for &(_, section) in &self.segment.texts {
            let file = self.scanner.file(self.segment)?;
            match self.segment.read(&file, section, TextChanges::from_page)? {
                Ok(page) => texts.append(page),
                Err(Corrupt) => break,
            }
        }
        Ok(())
    }
}

/// The lowest sensor that any of them has left.
fn next_sensor(sources: &mut [Source<'_>]) -> io::Result<Option<SensorId>> {
    let entries: Vec<_> = sources.iter_mut().map(Source::peek).collect::<io::Result<_>>()?;
    Ok(entries.into_iter().flatten().map(|entry| entry.sensor).min())
}

impl Segment {
    /// Writes the joined segment durably. The caller then removes the others.
    ///
    /// `None` if one proves damaged: it stays as it is, so that its loss stays as narrow as it is.
    pub fn merge(volume: &Volume, segments: &[Arc<Segment>]) -> io::Result<Option<Segment>> {
        let outlines = segments.iter().map(|segment| segment.outline.clone());
        let Some(outline) = outlines.reduce(|earlier, later| earlier.followed_by(later)) else { return Ok(None) };
        let mut sources = Vec::from_iter(segments.iter().map(|segment| Source::new(volume, segment)));

        let mut changes = Vec::new();
        let mut texts = TextChanges::default();
        for source in &mut sources {
            for &(first, [section, _]) in &source.segment.changes {
                changes.push((first, source.content(section)?));
            }
            source.copy_texts(&mut texts)?;
        }

        let mut builder = SegmentBuilder::new(outline, changes);
        while let Some(sensor) = next_sensor(&mut sources)? {
            for source in &mut sources {
                source.copy_facts(sensor, &mut builder)?;
            }
            builder.end_sensor(sensor);
        }
        builder.end_facts(&texts);

        for source in &mut sources {
            for &(first, section) in &source.segment.messages {
                let messages = source.content(section)?;
                builder.add_messages(first, |out| out.raw(&messages));
            }
            if !source.scanner.gaps.is_empty() {
                source.segment.mark_damaged();
            }
        }
        if segments.iter().any(|segment| segment.is_damaged()) {
            return Ok(None);
        }
        Segment::store(volume, builder.finish()).map(Some)
    }
}
