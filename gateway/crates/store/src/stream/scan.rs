//! Reading one sensor's facts from a head or a sealed segment, skipping what the index rules out.
//!
//! A [`Visitor`] is asked three times, ever more finely: about a part's bounds, a column's bounds, and each fact. Damage
//! is no error here: the column is passed over and noted as a gap. Only a failing read is one.

use std::io;
use std::sync::Arc;

use millrace_model::codec::{Corrupt, Decoded};
use millrace_model::{Gap, Offset, Reading, SensorId, Span, Time, ValueRange, WaveBlock};

use super::amendments::Amendments;
use super::chunk::Chunked;
use super::head::Head;
use super::outline::Extent;
use super::parts::Part;
use super::segment::{ColumnBlock, IndexEntry, Section, Segment, SegmentKey, get_page};
use super::series::BySensor;
use super::texts::CachedTextPage;
use crate::disk::{Handle, Volume};

const PAGES_CACHED_MAX: usize = 16;

/// What a scan looks for, and what it does with it.
pub trait Visitor<T> {
    /// Whether to start with a part's last column rather than its first.
    const NEWEST_FIRST: bool = false;

    /// Whether it needs only the last, by time and offset, of what it keeps of a column. It may be given more.
    const ONLY_LAST: bool = false;
    /// Whether it needs each column's facts in offset order. Sealed readings lie in the order of their times.
    const IN_OFFSET_ORDER: bool = true;

    /// Whether a column with these bounds is worth decoding.
    fn wants(&mut self, extent: &Extent) -> bool;

    /// Whether a column that it wants is still worth decoding, given the values that are stored in it.
    fn wants_values(&self, _values: &ValueRange) -> bool {
        true
    }

    /// Whether [`Visitor::visit`] needs this fact.
    fn keeps(&self, _offset: Offset, _time: Time) -> bool {
        true
    }

    /// Whether it needs every fact within these bounds, which spares asking about each.
    fn keeps_all(&self, _extent: &Extent) -> bool {
        false
    }

    /// Takes what it keeps of a column that it wanted.
    fn visit(&mut self, entries: &[T]);

    /// As [`Visitor::visit`], for a visitor that would copy them. It may swap the list for one of its own.
    fn take(&mut self, entries: &mut Vec<T>) {
        self.visit(entries);
    }
}

/// Visits the facts in a span of time, up to an offset.
pub struct Within<F> {
    pub span: Span,
    pub up_to: Offset,
    pub visit: F,
}

impl<T, F: FnMut(&[T])> Visitor<T> for Within<F> {
    fn wants(&mut self, extent: &Extent) -> bool {
        extent.first <= self.up_to && extent.times.overlaps(self.span)
    }

    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset <= self.up_to && self.span.contains(time)
    }

    fn keeps_all(&self, extent: &Extent) -> bool {
        extent.last <= self.up_to && self.span.intersection(extent.times) == extent.times
    }

    fn visit(&mut self, entries: &[T]) {
        (self.visit)(entries);
    }
}

/// Where a kind of fact is found.
pub trait Scanned: Chunked {
    const WAVEFORM: bool;

    /// What `trace` leaves of it. Corrections do not reach waveform blocks.
    fn amended(self, _trace: impl FnOnce(Reading) -> Option<Reading>) -> Option<Self> {
        Some(self)
    }

    #[doc(hidden)]
    fn series(head: &Head) -> &BySensor<Self>;

    #[doc(hidden)]
    fn buffer(scanner: &mut Scanner) -> &mut Vec<Self>;

    #[doc(hidden)]
    fn read(
        column: SealedColumn<'_>,
        keeps: impl Fn(Offset, Time) -> bool,
        out: &mut Vec<Self>,
    ) -> io::Result<Decoded<()>>;
}

pub struct SealedColumn<'a> {
    scanner: &'a mut Scanner,
    segment: &'a Segment,
    entry: &'a IndexEntry,
    only_last: bool,
}

impl Scanned for Reading {
    const WAVEFORM: bool = false;

    fn amended(self, trace: impl FnOnce(Reading) -> Option<Reading>) -> Option<Reading> {
        trace(self)
    }

    fn series(head: &Head) -> &BySensor<Reading> {
        &head.readings
    }

    fn buffer(scanner: &mut Scanner) -> &mut Vec<Reading> {
        &mut scanner.readings
    }

    fn read(
        column: SealedColumn<'_>,
        keeps: impl Fn(Offset, Time) -> bool,
        out: &mut Vec<Reading>,
    ) -> io::Result<Decoded<()>> {
        let SealedColumn { scanner, segment, entry, only_last } = column;
        // Neighbouring sensors share a block, so it is often loaded already.
        let key = Some((segment.key(), entry.section));
        if scanner.loaded != key {
            scanner.loaded = None;
            let file = scanner.file(segment)?;
            let loaded = segment.read(&file, entry.section, |input| scanner.block.load(input))?;
            if loaded.is_err() {
                return Ok(Err(Corrupt));
            }
            scanner.loaded = key;
        }
        Ok(scanner.block.read(entry.slot, keeps, only_last, out))
    }
}

impl Scanned for WaveBlock {
    const WAVEFORM: bool = true;

    fn series(head: &Head) -> &BySensor<WaveBlock> {
        &head.blocks
    }

    fn buffer(scanner: &mut Scanner) -> &mut Vec<WaveBlock> {
        &mut scanner.blocks
    }

    fn read(
        column: SealedColumn<'_>,
        keeps: impl Fn(Offset, Time) -> bool,
        out: &mut Vec<WaveBlock>,
    ) -> io::Result<Decoded<()>> {
        let file = column.scanner.file(column.segment)?;
        let outcome = column.segment.read(&file, column.entry.section, |input| WaveBlock::get_chunk(input, out));
        out.retain(|block| keeps(block.offset, block.time));
        outcome
    }
}

type Page = Arc<Vec<IndexEntry>>;

/// One reader's open file and recently decoded pieces. A segment evicted meanwhile gives `NotFound`.
#[derive(Debug)]
pub struct Scanner {
    volume: Volume,
    file: Option<(SegmentKey, Arc<Handle>)>,
    /// Pages of indexes, by segment and number, the newest last.
    pages: Vec<((SegmentKey, usize), Page)>,
    block: ColumnBlock,
    /// Which section `block` holds.
    loaded: Option<(SegmentKey, Section)>,
    pub(super) text_page: CachedTextPage,
    // Buffers that each column reuses.
    readings: Vec<Reading>,
    blocks: Vec<WaveBlock>,
    /// The damage that this reader has met.
    pub gaps: Vec<Gap>,
    /// What [`Scanner::scan`] applies; none at first. A replay gives events as they are stored.
    pub amendments: Arc<Amendments>,
}

impl Scanner {
    pub fn new(volume: &Volume) -> Scanner {
        Scanner {
            volume: volume.clone(),
            file: None,
            pages: Vec::new(),
            block: ColumnBlock::default(),
            loaded: None,
            text_page: None,
            readings: Vec::new(),
            blocks: Vec::new(),
            gaps: Vec::new(),
            amendments: Arc::default(),
        }
    }

    /// Closes its file, so that a long-lived scanner does not hold an evicted segment's room.
    pub fn rest(&mut self) {
        self.file = None;
        self.gaps.clear();
    }

    /// Shows `visitor` one sensor's facts in one part, as corrections have left them.
    #[inline]
    pub fn scan<T: Scanned, V: Visitor<T>>(
        &mut self,
        part: Part<'_>,
        sensor: SensorId,
        visitor: &mut V,
    ) -> io::Result<()> {
        if !T::WAVEFORM && self.amendments.involves(sensor) {
            return self.scan_amended(&self.amendments.clone(), part, sensor, visitor);
        }
        self.scan_stored(part, sensor, visitor)
    }

    /// Shows `visitor` the facts that are stored under one sensor in one part.
    pub fn scan_stored<T: Scanned, V: Visitor<T>>(
        &mut self,
        part: Part<'_>,
        sensor: SensorId,
        visitor: &mut V,
    ) -> io::Result<()> {
        match part {
            Part::Head(head) => self.scan_series(&head.read(), sensor.index(), visitor),
            Part::Sealed(segment) => self.scan_segment(segment, sensor, visitor)?,
        }
        Ok(())
    }

    fn scan_segment<T: Scanned, V: Visitor<T>>(
        &mut self,
        segment: &Segment,
        sensor: SensorId,
        visitor: &mut V,
    ) -> io::Result<()> {
        if !segment.holds(sensor) || !visitor.wants(&segment.outline.facts) {
            return Ok(());
        }
        let number = segment.pages.partition_point(|(first, _)| *first <= u64::from(sensor.0)).saturating_sub(1);
        let page = self.page(segment, number)?;
        let onwards = &page[page.partition_point(|entry| entry.sensor < sensor)..];
        let columns = &onwards[..onwards.partition_point(|entry| entry.sensor == sensor)];
        for index in 0..columns.len() {
            let index = if V::NEWEST_FIRST { columns.len() - 1 - index } else { index };
            self.scan_column(segment, &columns[index], visitor)?;
        }
        Ok(())
    }

    pub(super) fn scan_series<T: Scanned, V: Visitor<T>>(&mut self, head: &Head, sensor: usize, visitor: &mut V) {
        let entries = T::buffer(self);
        let mut chunks = T::series(head).chunks_with_values(sensor);
        while let Some((extent, values, chunk)) = if V::NEWEST_FIRST { chunks.next_back() } else { chunks.next() } {
            if visitor.wants(extent) && visitor.wants_values(values) {
                entries.clear();
                T::get_chunk(chunk, entries).expect("a head decodes the bytes that it encoded");
                if !visitor.keeps_all(extent) {
                    entries.retain(|entry| visitor.keeps(entry.offset(), entry.time()));
                }
                visitor.visit(entries);
            }
        }
    }

    pub(super) fn scan_column<T: Scanned, V: Visitor<T>>(
        &mut self,
        segment: &Segment,
        entry: &IndexEntry,
        visitor: &mut V,
    ) -> io::Result<()> {
        if entry.waveform == T::WAVEFORM && visitor.wants(&entry.extent) && visitor.wants_values(&entry.values) {
            let mut entries = std::mem::take(T::buffer(self));
            entries.clear();
            let column = SealedColumn { scanner: self, segment, entry, only_last: V::ONLY_LAST };
            let keeps_all = visitor.keeps_all(&entry.extent);
            match T::read(column, |offset, time| keeps_all || visitor.keeps(offset, time), &mut entries)? {
                Ok(()) => {
                    if V::IN_OFFSET_ORDER {
                        entries.sort_by_key(T::offset);
                    }
                    visitor.take(&mut entries);
                }
                Err(Corrupt) => self.note(entry.extent.gap()),
            }
            *T::buffer(self) = entries;
        }
        Ok(())
    }

    /// A page of the index; an empty one, and a gap, if it is damaged.
    pub(super) fn page(&mut self, segment: &Segment, number: usize) -> io::Result<Page> {
        let key = (segment.key(), number);
        if let Some((_, page)) = self.pages.iter().rev().find(|(cached, _)| *cached == key) {
            return Ok(page.clone());
        }
        let file = self.file(segment)?;
        let (_, section) = segment.pages[number];
        let Ok(page) = segment.read(&file, section, get_page)?.map(Arc::new) else {
            self.note(segment.outline.facts.gap());
            return Ok(Page::default());
        };
        if self.pages.len() == PAGES_CACHED_MAX {
            self.pages.remove(0);
        }
        self.pages.push((key, page.clone()));
        Ok(page)
    }

    pub(super) fn file(&mut self, segment: &Segment) -> io::Result<Arc<Handle>> {
        match &self.file {
            Some((key, file)) if *key == segment.key() => Ok(file.clone()),
            _ => {
                let file = Arc::new(self.volume.open(&segment.name().to_string())?);
                self.file = Some((segment.key(), file.clone()));
                Ok(file)
            }
        }
    }

    pub(super) fn note(&mut self, gap: Gap) {
        gap.add_to(&mut self.gaps);
    }
}
