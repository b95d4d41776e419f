//! Each sensor's facts of one kind in memory, in offset order, as chunks that decode on their own.
//!
//! A sensor fills one small buffer, and its full chunks move to pages that all sensors share. So a head makes few
//! allocations, however many sensors report. Nothing is ever removed: the head is dropped whole once it is sealed.

use millrace_model::codec::Input;
use millrace_model::{SensorId, ValueRange};

use super::chunk::Chunked;
use super::outline::Extent;

const PAGE_BYTES: usize = 32 << 10;
const NO_SERIES: u32 = u32::MAX;

#[derive(Clone, Debug)]
struct FullChunk {
    page: u32,
    start: u16,
    bytes: u16,
    extent: Extent,
    values: ValueRange,
}

#[derive(Clone, Debug)]
struct Series<T: Chunked> {
    /// The chunk being filled. Its buffer is used again for the next, so it is allocated once and stays in the cache.
    open: Vec<u8>,
    extent: Extent,
    values: ValueRange,
    context: T::Context,
    in_chunk: u32,
    full: Vec<FullChunk>,
}

#[derive(Clone, Debug)]
pub struct BySensor<T: Chunked> {
    /// Each sensor's index in `series`, which lie side by side in the order in which their sensors first reported.
    indexes: Vec<u32>,
    series: Vec<Series<T>>,
    pages: Vec<Vec<u8>>,
}

impl<T: Chunked> BySensor<T> {
    pub(super) fn new() -> BySensor<T> {
        BySensor { indexes: Vec::new(), series: Vec::new(), pages: Vec::new() }
    }

    /// No sensor from this number on has a fact.
    pub(super) fn sensors(&self) -> usize {
        self.indexes.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, sensor: SensorId, entry: &T) {
        let index = match self.indexes.get(sensor.index()) {
            Some(&index) if index != NO_SERIES => index,
            _ => self.start(sensor),
        };
        let series = &mut self.series[index as usize];
        if series.in_chunk == T::IN_CHUNK_MAX {
            series.end_chunk(&mut self.pages);
        }
        entry.put_in_chunk(&mut series.context, &mut series.open);
        series.in_chunk += 1;
        series.extent.include(entry);
        series.values.include(entry.value());
    }

    #[cold]
    fn start(&mut self, sensor: SensorId) -> u32 {
        let index = self.series.len() as u32;
        self.indexes.resize(self.indexes.len().max(sensor.index() + 1), NO_SERIES);
        self.indexes[sensor.index()] = index;
        self.series.push(Series {
            open: Vec::with_capacity(40),
            extent: Extent::EMPTY,
            values: ValueRange::EMPTY,
            context: T::START,
            in_chunk: 0,
            full: Vec::new(),
        });
        index
    }

    /// A sensor's chunks, oldest first.
    pub(super) fn chunks(&self, sensor: usize) -> impl DoubleEndedIterator<Item = (&Extent, Input<'_>)> {
        self.chunks_with_values(sensor).map(|(extent, _, chunk)| (extent, chunk))
    }

    pub(super) fn chunks_with_values(
        &self,
        sensor: usize,
    ) -> impl DoubleEndedIterator<Item = (&Extent, &ValueRange, Input<'_>)> {
        let series = self.indexes.get(sensor).and_then(|index| self.series.get(*index as usize));
        series.into_iter().flat_map(|series| {
            let full = series.full.iter().map(|chunk| {
                let page = &self.pages[chunk.page as usize];
                (&chunk.extent, &chunk.values, Input(&page[chunk.start.into()..][..chunk.bytes.into()]))
            });
            full.chain([(&series.extent, &series.values, Input(&series.open))])
        })
    }
}

impl<T: Chunked> Series<T> {
    #[cold]
    fn end_chunk(&mut self, pages: &mut Vec<Vec<u8>>) {
        if pages.last().is_none_or(|page| page.len() + self.open.len() > PAGE_BYTES) {
            pages.push(Vec::with_capacity(PAGE_BYTES));
        }
        let page = pages.len() - 1;
        debug_assert!(pages[page].len() + self.open.len() <= PAGE_BYTES, "a position in a page fits 16 bits");
        self.full.push(FullChunk {
            page: page as u32,
            start: pages[page].len() as u16,
            bytes: self.open.len() as u16,
            extent: self.extent,
            values: self.values,
        });
        pages[page].append(&mut self.open);
        self.extent = Extent::EMPTY;
        self.values = ValueRange::EMPTY;
        self.context = T::START;
        self.in_chunk = 0;
    }
}
