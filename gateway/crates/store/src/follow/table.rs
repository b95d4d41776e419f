//! The built-in tables as feeds: each whole, and then the rows that differ between an earlier offset and now.
//!
//! A feed only names some rows of a table. The consumer holds the offset, so a read can be repeated freely. Changes
//! to one key are merged, so a slow consumer is sent less and nothing queues up for it.

use std::sync::Arc;

use millrace_model::{Alert, Offset, Selector, Span, Time};

use super::pages::Pages;
use crate::query::{
    AlertQuery, Answer, CatalogRow, Change, Changes, HourlyRow, Page, Queried, QueryError, Reader, ReadingRow,
    SilenceJudge,
};

/// What brings a consumer's copy of a table up to date.
pub enum TableUpdate<K, R> {
    /// It replaces the copy.
    Whole(Pages<'static, R>),
    Changes(Changes<K, R>),
}

/// Its calls may block on the disk.
pub trait TableFeed: Clone + Send + Sync + 'static {
    type Key;
    type Row;

    fn page(&self, reader: &Reader, page: &Page) -> Queried<Answer<Self::Row>>;

    /// Fails with [`QueryError::Evicted`] if it can no longer be told which rows have changed.
    fn changes(&self, reader: &Reader, since: Offset) -> Queried<Changes<Self::Key, Self::Row>>;

    /// Whether rows change merely because time passes, so that a consumer asks for [`TableFeed::aged`] now and then.
    const AGES: bool = false;

    /// The rows that differ between two moments, though no event has changed them. From memory.
    fn aged(&self, _: &Reader, _: &SilenceJudge, _: &SilenceJudge) -> Queried<Vec<Change<Self::Key, Self::Row>>> {
        Ok(Vec::new())
    }

    /// The most rows that one sensor or alert has.
    fn rows_per_subject(&self) -> u64 {
        1
    }

    fn whole(&self, reader: &Reader) -> Pages<'static, Self::Row> {
        let feed = self.clone();
        let reader = reader.clone();
        Pages::new(move |page| feed.page(&reader, page))
    }

    /// The changes since an offset. Without one, or if eviction has overtaken it, the table whole.
    fn update(&self, reader: &Reader, since: Option<Offset>) -> Queried<TableUpdate<Self::Key, Self::Row>> {
        match since.map(|since| self.changes(reader, since)) {
            None | Some(Err(QueryError::Evicted { .. })) => Ok(TableUpdate::Whole(self.whole(reader))),
            Some(changes) => changes.map(TableUpdate::Changes),
        }
    }

    /// A bound on the rows that differ since an offset, for reserving memory: each takes an event. From memory.
    fn changes_max(&self, reader: &Reader, since: Offset) -> Queried<usize> {
        let events = reader.offset()?.saturating_sub(since);
        let rows = (reader.table_rows()? as u64).saturating_mul(self.rows_per_subject());
        Ok(events.min(rows).try_into().unwrap_or(usize::MAX))
    }
}

/// Each sensor's latest reading, by its name. It comes in one page, whatever the limit.
#[derive(Clone, Debug)]
pub struct LatestFeed(pub Selector);

impl TableFeed for LatestFeed {
    type Key = Arc<str>;
    type Row = ReadingRow;

    fn page(&self, reader: &Reader, _: &Page) -> Queried<Answer<ReadingRow>> {
        reader.latest(&self.0)
    }

    fn changes(&self, reader: &Reader, since: Offset) -> Queried<Changes<Self::Key, ReadingRow>> {
        reader.latest_changes(&self.0, since)
    }

    const AGES: bool = true;

    fn aged(
        &self,
        reader: &Reader,
        earlier: &SilenceJudge,
        later: &SilenceJudge,
    ) -> Queried<Vec<Change<Self::Key, ReadingRow>>> {
        reader.silence_changes(&self.0, earlier, later)
    }
}

/// The sensors, by name.
#[derive(Clone, Debug)]
pub struct CatalogFeed(pub Selector);

impl TableFeed for CatalogFeed {
    type Key = Arc<str>;
    type Row = CatalogRow;

    fn page(&self, reader: &Reader, page: &Page) -> Queried<Answer<CatalogRow>> {
        reader.sensors(&self.0, page)
    }

    fn changes(&self, reader: &Reader, since: Offset) -> Queried<Changes<Self::Key, CatalogRow>> {
        reader.catalog_changes(&self.0, since)
    }
}

/// The open alerts, by id. One that closes is a deletion.
#[derive(Clone, Debug)]
pub struct AlertFeed(pub Selector);

impl TableFeed for AlertFeed {
    type Key = u64;
    type Row = Alert;

    fn page(&self, reader: &Reader, page: &Page) -> Queried<Answer<Alert>> {
        reader.alerts(&AlertQuery { selector: self.0.clone(), ..AlertQuery::default() }, page)
    }

    fn changes(&self, reader: &Reader, since: Offset) -> Queried<Changes<u64, Alert>> {
        reader.alert_changes(&self.0, since)
    }
}

/// The hourly rollups within a span, by sensor and hour.
#[derive(Clone, Debug)]
pub struct HourlyFeed {
    pub selector: Selector,
    pub span: Span,
}

impl TableFeed for HourlyFeed {
    type Key = (Arc<str>, Time);
    type Row = HourlyRow;

    fn page(&self, reader: &Reader, page: &Page) -> Queried<Answer<HourlyRow>> {
        reader.hourly(&self.selector, self.span, page)
    }

    fn changes(&self, reader: &Reader, since: Offset) -> Queried<Changes<Self::Key, HourlyRow>> {
        reader.hourly_changes(&self.selector, self.span, since)
    }

    fn rows_per_subject(&self) -> u64 {
        let length = self.span.max.min(Time::now()).since(self.span.min);
        // A part of an hour may lie at either end.
        length.as_secs() / 3600 + 2
    }
}
