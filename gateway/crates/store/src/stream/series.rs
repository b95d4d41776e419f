//! Each sensor's facts of one kind in memory, in offset order, as chunks that decode on their own.

use millrace_model::SensorId;
use millrace_model::codec::Input;

use super::entry::Entry;
use super::outline::Extent;

/// Small enough that finding one reading is cheap, large enough that the extents weigh little.
const CHUNK_ENTRIES_MAX: u32 = 64;
const PAGE_BYTES: usize = 32 << 10;
const NO_SERIES: u32 = u32::MAX;

#[derive(Clone, Debug)]
struct FullChunk {
    page: u32,
    start: u16,
    bytes: u16,
    extent: Extent,
}

#[derive(Clone, Debug)]
struct Series<T> {
    /// The chunk being filled. Its buffer is used again for the next, so it is allocated once and stays in the cache.
    open: Vec<u8>,
    extent: Extent,
    previous: T,
    in_chunk: u32,
    full: Vec<FullChunk>,
}

#[derive(Clone, Debug)]
pub struct BySensor<T> {
    /// Each sensor's place in `series`, which lie side by side in the order in which their sensors first reported.
    places: Vec<u32>,
    series: Vec<Series<T>>,
    pages: Vec<Vec<u8>>,
}

impl<T: Entry> BySensor<T> {
    pub(super) fn new() -> BySensor<T> {
        BySensor { places: Vec::new(), series: Vec::new(), pages: Vec::new() }
    }

    /// No sensor from this number on has a fact.
    pub(super) fn sensors(&self) -> usize {
        self.places.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, sensor: SensorId, entry: &T) {
        let place = self.places.get(sensor.index()).filter(|place| **place != NO_SERIES).copied();
        let place = place.unwrap_or_else(|| self.start(sensor));
        let series = &mut self.series[place as usize];
        if series.in_chunk == CHUNK_ENTRIES_MAX {
            series.end_chunk(&mut self.pages);
        }
        entry.put(&series.previous, &mut series.open);
        (series.previous, series.in_chunk) = (*entry, series.in_chunk + 1);
        series.extent.include(entry);
    }

    #[cold]
    fn start(&mut self, sensor: SensorId) -> u32 {
        let place = self.series.len() as u32;
        self.places.resize(self.places.len().max(sensor.index() + 1), NO_SERIES);
        self.places[sensor.index()] = place;
        let (open, full) = (Vec::with_capacity(40), Vec::new());
        self.series.push(Series { open, extent: Extent::EMPTY, previous: T::ORIGIN, in_chunk: 0, full });
        place
    }

    pub(super) fn chunks(&self, sensor: usize) -> impl DoubleEndedIterator<Item = (&Extent, Input<'_>)> {
        let series = self.places.get(sensor).and_then(|place| self.series.get(*place as usize));
        series.into_iter().flat_map(|series| {
            let full = series.full.iter().map(|chunk| {
                let page = &self.pages[chunk.page as usize];
                (&chunk.extent, Input(&page[chunk.start.into()..][..chunk.bytes.into()]))
            });
            full.chain([(&series.extent, Input(&series.open))])
        })
    }
}

impl<T: Entry> Series<T> {
    #[cold]
    fn end_chunk(&mut self, pages: &mut Vec<Vec<u8>>) {
        if pages.last().is_none_or(|page| page.len() + self.open.len() > PAGE_BYTES) {
            pages.push(Vec::with_capacity(PAGE_BYTES));
        }
        let page = pages.len() - 1;
        let (start, bytes) = (pages[page].len() as u16, self.open.len() as u16);
        self.full.push(FullChunk { page: page as u32, start, bytes, extent: self.extent });
        pages[page].append(&mut self.open);
        (self.extent, self.previous, self.in_chunk) = (Extent::EMPTY, T::ORIGIN, 0);
    }
}
