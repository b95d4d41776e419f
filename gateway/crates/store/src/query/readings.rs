//! A page of stored readings, sorted by sensor, time and offset.
//!
//! Late readings may lie in any part, so each sensor's first rows are picked from all of them. Memory grows with the
//! page, not with the store. Waveform blocks are paged in the same way.

use millrace_model::{Offset, Reading, Selector, Span, Time};

use super::paging::PageStart;
use super::read_snapshot::{ReadSnapshot, parts_within};
use super::{Answer, Page, Queried, Reader, ReadingRow};
use crate::stream::{Entry, Extent, Scanned, Visitor};

/// Gathers the first `count` facts after a time and offset, in that order.
pub(super) struct First<T> {
    /// It narrows as the facts come in.
    span: Span,
    after: (Time, Offset),
    up_to: Offset,
    count: usize,
    entries: Vec<T>,
}

impl<T: Entry> First<T> {
    pub fn new(span: Span, after: (Time, Offset), up_to: Offset, count: usize) -> First<T> {
        debug_assert!(count > 0, "trimming looks at the last entry wanted");
        First { span: Span { min: span.min.max(after.0), ..span }, after, up_to, count, entries: Vec::new() }
    }

    /// Gathers into the memory of an earlier result.
    pub fn reuse(&mut self, mut entries: Vec<T>) {
        entries.clear();
        self.entries = entries;
    }

    fn trim(&mut self) {
        self.entries.sort_by_key(|entry| (entry.time(), entry.offset()));
        self.entries.dedup_by_key(|entry| entry.offset());
        self.entries.truncate(self.count);
        if let Some(last) = self.entries.get(self.count - 1) {
            self.span.max = last.time();
        }
    }

    pub fn finish(mut self) -> Vec<T> {
        self.trim();
        self.entries
    }
}

impl<T: Entry> Visitor<T> for First<T> {
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        extent.first <= self.up_to && extent.times.overlaps(self.span)
    }

    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset <= self.up_to && self.span.contains(time) && (time, offset) > self.after
    }

    fn visit(&mut self, entries: &[T]) {
        let was_short = self.entries.len() < self.count;
        self.entries.extend_from_slice(entries);
        // The first trim narrows the span at once. Later ones wait, so that sorting stays a small share of the work.
        let trim_at = if was_short { self.count } else { self.count * 2 };
        if self.entries.len() >= trim_at {
            self.trim();
        }
    }
}

impl ReadSnapshot {
    /// The page's facts and one more, each with its sensor's index. `more` may add to a sensor's facts.
    pub(super) fn page<T: Scanned>(
        &mut self,
        span: Span,
        page: &Page,
        mut more: impl FnMut(usize, &mut First<T>),
    ) -> Queried<Vec<(usize, T)>> {
        let start = page.start()?;
        if let Some(start) = &start {
            // Every page shows the store as the first did.
            self.rewind(start.up_to);
        }
        // With the earliest parts first, the span narrows soon and the rest are passed over.
        let mut parts = parts_within(&self.parts, span);
        parts.sort_by_key(|(_, extent)| extent.times.min);

        let mut found = Vec::new();
        for (index, (sensor, times)) in self.sensors.iter().enumerate() {
            if !times.overlaps(span) {
                continue;
            }
            let Some(after) = PageStart::resume(&start, &sensor.name) else { continue };
            let mut first = First::new(span, after, self.offset, page.limit + 1 - found.len());
            more(index, &mut first);
            for (part, _) in &parts {
                self.scanner.scan(*part, sensor.id, &mut first)?;
            }
            found.extend(first.finish().into_iter().map(|entry| (index, entry)));
            if found.len() > page.limit {
                break;
            }
        }
        Ok(found)
    }
}

impl Reader {
    /// How many sensors there are, deleted ones too, and open alerts. It bounds the rows of the tables in memory.
    pub fn table_rows(&self) -> Queried<usize> {
        let tables = &self.state()?.tables;
        Ok(tables.names.len() + tables.open_alerts.len())
    }

    /// The retained readings in `span`.
    pub fn readings(&self, selector: &Selector, span: Span, page: &Page) -> Queried<Answer<ReadingRow>> {
        self.retrying(|| {
            let mut snapshot = self.read_snapshot(selector)?;
            let found = snapshot.page::<Reading>(span, page, |_, _| {})?;
            let rows =
                found.into_iter().map(|(index, reading)| snapshot.row(index, reading)).collect::<Queried<_>>()?;
            let mut answer = snapshot.answer(rows, span);
            answer.cut(page.limit, |row| (&row.sensor.name, row.reading.time, row.reading.offset));
            Ok(answer)
        })
    }
}
