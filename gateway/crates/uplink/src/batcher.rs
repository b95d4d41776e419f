//! The reading half of an uplink: it follows the store and encodes batches, at the pace at which they are sent.
//!
//! It holds a page of the stream at most. The stream itself is the queue, so an outage costs neither memory nor disk.
//! It only takes events. Each batch says how far a cursor may move, and the sender acknowledges that.

use std::collections::VecDeque;
use std::sync::Arc;

use millrace_model::{Body, Gap, Kind, Kinds, Offset, Pattern, Selector, Span};
use millrace_status::Source;
use millrace_store::follow::{CatalogFeed, DurableCursor, Follower, HourlyFeed, TableFeed};
use millrace_store::query::{EventQuery, EventRow, HourlyRow, Page, Queried, QueryError, Reader};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::encode::{Encoded, Encoder};
use crate::record::{Record, RecordBatch};
use crate::settings::{RecordKind, UplinkSettings};

/// Sealed segments are read by columns, so a backlog goes much faster in large pages.
const PAGE_EVENTS: usize = 20_000;
const BATCH_BYTES_MAX: u64 = 1 << 20;
const BATCH_RECORDS_MAX: usize = 5000;
/// Under a cap, a batch is this many seconds' worth, so that the cursor keeps moving.
const BATCH_SECONDS: u64 = 2;
/// Changed hourly rows are looked up for a group of sensors that cannot have more than this.
const HOURLY_ROWS_MAX: u64 = 50_000;
const EVENT_KINDS: [(RecordKind, Kind); 6] = [
    (RecordKind::Reading, Kind::Reading),
    (RecordKind::Waveform, Kind::Waveform),
    (RecordKind::Sensor, Kind::Sensor),
    (RecordKind::Tombstone, Kind::Tombstone),
    (RecordKind::Alert, Kind::Alert),
    (RecordKind::Correction, Kind::Definition),
];

pub struct Batcher {
    pub reader: Reader,
    pub settings: UplinkSettings,
    pub encoder: Encoder,
    pub source: Arc<Source>,
    pub batches: mpsc::Sender<RecordBatch>,
}

impl Batcher {
    /// Never returns.
    pub async fn follow_events(self: &Arc<Self>, events: &DurableCursor, catalog: &DurableCursor) {
        let mut follower = Follower::new(&self.reader, &self.source, events);
        if catalog.get().is_none() {
            while let Err(error) = self.send_first_catalog(catalog, follower.taken()).await {
                follower.failed(error).await;
            }
        }
        let query = self.event_query();
        loop {
            if let Err(error) = self.send_next_events(&mut follower, &query).await {
                follower.failed(error).await;
            }
        }
    }

    fn event_query(&self) -> EventQuery {
        let sent = EVENT_KINDS.into_iter().filter(|(record, _)| self.settings.sends(*record));
        let kinds = Vec::from_iter(sent.map(|(_, event)| event));
        EventQuery { kinds: Kinds::of(&kinds), selector: self.settings.sensors.clone(), limit: PAGE_EVENTS }
    }

    /// An uplink that starts in mid-stream never sees the events that made the catalog.
    async fn send_first_catalog(self: &Arc<Self>, catalog: &DurableCursor, start: Offset) -> Queried<()> {
        if start > 0 {
            self.send_catalog_changes(0, start).await?;
        }
        self.hand_over(Vec::new(), Some((catalog.clone(), start))).await;
        Ok(())
    }

    async fn send_next_events(self: &Arc<Self>, follower: &mut Follower, query: &EventQuery) -> Queried<()> {
        let delivery = follower.next(query).await?;
        let mut is_caught_up = false;
        if let Some(gap) = delivery.evicted {
            self.send_gaps(vec![gap], "were evicted before they could be sent").await?;
            self.send_catalog_changes(follower.taken(), delivery.reached).await?;
        } else {
            let events_behind = self.reader.offset()?.saturating_sub(delivery.reached);
            is_caught_up = delivery.rows.len() < PAGE_EVENTS && events_behind < PAGE_EVENTS as u64;
            self.send_gaps(delivery.damaged, "are damaged").await?;
            self.send_events(follower, delivery.rows).await?;
        }
        follower.recovered();
        self.hand_over_through(Vec::new(), follower, delivery.reached).await;
        if is_caught_up {
            sleep(self.settings.interval.0).await;
        }
        Ok(())
    }

    /// Each batch is taken as it goes, so that a read which keeps failing does not send the page's start again.
    async fn send_events(self: &Arc<Self>, follower: &mut Follower, rows: Vec<EventRow>) -> Queried<()> {
        let offsets = Vec::from_iter(rows.iter().map(|row| row.event.offset));
        let mut rows = VecDeque::from(rows);
        while !rows.is_empty() {
            let records = self.encode_batch(&mut rows, Batcher::encode_event).await?;
            let encoded = offsets.len() - rows.len();
            self.hand_over_through(records, follower, offsets[encoded - 1]).await;
        }
        Ok(())
    }

    fn encode_event(&self, row: &EventRow) -> Queried<Encoded> {
        let samples = match &row.event.body {
            Body::Waveform(_, block) => self.reader.samples(block)?,
            _ => None,
        };
        Ok(self.encoder.event(row, samples.as_ref()))
    }

    async fn send_gaps(self: &Arc<Self>, gaps: Vec<Gap>, why: &str) -> Queried<()> {
        for gap in &gaps {
            self.source.count("gap_offsets", gap.last_offset - gap.first_offset + 1);
            self.source.error(format!("gap: offsets {} to {} {why}", gap.first_offset, gap.last_offset));
        }
        self.send_all(gaps, |batcher, gap| Ok(batcher.encoder.gap(gap))).await
    }

    /// The rows of the catalog that have changed after `since`, as they are now. Their records carry `offset`.
    async fn send_catalog_changes(self: &Arc<Self>, since: Offset, offset: Offset) -> Queried<()> {
        let feed = CatalogFeed(self.settings.sensors.clone());
        let mut changes = feed.changes(&self.reader, since)?.changes;
        changes.retain(|change| match change.row {
            Some(_) => self.settings.sends(RecordKind::Sensor),
            None => self.settings.sends(RecordKind::Tombstone),
        });
        self.send_all(changes, move |batcher, change| {
            Ok(batcher.encoder.catalog(&change.key, change.row.as_ref(), offset))
        })
        .await
    }

    /// Sends the hourly rows that have changed, once in every `hourly_interval`. Never returns.
    pub async fn follow_hourly(self: &Arc<Self>, cursor: &DurableCursor) {
        let mut follower = Follower::new(&self.reader, &self.source, cursor);
        loop {
            follower.moved().await;
            match self.send_hourly(follower.taken()).await {
                Ok(reached) => {
                    follower.recovered();
                    self.hand_over_through(Vec::new(), &mut follower, reached).await;
                    sleep(self.settings.hourly_interval.0).await;
                }
                Err(error) => follower.failed(error).await,
            }
        }
    }

    /// Returns the offset up to which every change was handed over.
    async fn send_hourly(self: &Arc<Self>, since: Offset) -> Queried<Offset> {
        let (offset, mut sensors) = {
            // The snapshot holds the stream's parts, so it is not held while the far end is waited for.
            let snapshot = self.reader.read_snapshot(&self.settings.sensors)?;
            (snapshot.offset, snapshot.sensors)
        };
        // Hourly rows outlive the events, but which of them changed can then no longer be told.
        if since == 0 || since < self.reader.evicted_up_to()? {
            self.send_whole_hourly().await?;
            return Ok(offset);
        }
        sensors.retain(|(_, span)| !span.is_empty());
        while !sensors.is_empty() {
            let mut group = HourlyFeed { selector: Selector::all(), span: Span::ALL };
            let mut rows_max = 0;
            // Each changed row takes an event, so after few events one group holds all sensors.
            while rows_max.min(offset - since) < HOURLY_ROWS_MAX {
                let Some((sensor, span)) = sensors.pop() else { break };
                rows_max += u64::from(span.max.hour().abs_diff(span.min.hour())) + 1;
                group.selector.0.push(Pattern(sensor.name.to_string()));
            }
            let found = match self.blocking(move |batcher| group.changes(&batcher.reader, since)).await {
                // A long correction has changed too many rows to list.
                Err(QueryError::Evicted { .. }) => return self.send_whole_hourly().await.map(|()| offset),
                found => found?,
            };
            let rows = found.changes.into_iter().filter_map(|change| change.row).collect();
            self.send_hourly_rows(rows, found.offset).await?;
        }
        Ok(offset)
    }

    async fn send_whole_hourly(self: &Arc<Self>) -> Queried<()> {
        let feed = HourlyFeed { selector: self.settings.sensors.clone(), span: Span::ALL };
        let mut pages = feed.whole(&self.reader);
        while pages.has_more() {
            let page;
            (page, pages) = self.blocking(move |_| Ok((pages.read(Page::LIMIT_DEFAULT)?, pages))).await?;
            self.send_hourly_rows(page.rows, page.offset).await?;
        }
        Ok(())
    }

    async fn send_hourly_rows(self: &Arc<Self>, rows: Vec<HourlyRow>, offset: Offset) -> Queried<()> {
        self.send_all(rows, move |batcher, row| Ok(batcher.encoder.hourly(row, offset))).await
    }

    /// Hands over items that move no cursor.
    async fn send_all<T: Send + 'static>(
        self: &Arc<Self>,
        items: Vec<T>,
        encode: impl Fn(&Batcher, &T) -> Queried<Encoded> + Copy + Send + 'static,
    ) -> Queried<()> {
        let mut items = VecDeque::from(items);
        while !items.is_empty() {
            let records = self.encode_batch(&mut items, encode).await?;
            self.hand_over(records, None).await;
        }
        Ok(())
    }

    /// Encodes one batch's worth from the front of `items`, off the async threads.
    async fn encode_batch<T: Send + 'static>(
        self: &Arc<Self>,
        items: &mut VecDeque<T>,
        encode: impl Fn(&Batcher, &T) -> Queried<Encoded> + Send + 'static,
    ) -> Queried<Vec<Record>> {
        let capped_bytes = self.settings.bytes_per_second.map_or(u64::MAX, |cap| cap.0 * BATCH_SECONDS);
        let bytes_max = capped_bytes.min(BATCH_BYTES_MAX);
        assert!(bytes_max > 0, "the settings refuse a cap of 0, so each batch takes at least one item");
        let mut waiting = std::mem::take(items);
        let work = move |batcher: &Batcher| {
            let mut records = Vec::new();
            let mut bytes = 0;
            while bytes < bytes_max && records.len() < BATCH_RECORDS_MAX {
                let Some(item) = waiting.pop_front() else { break };
                match encode(batcher, &item)? {
                    Ok(Some(record)) => {
                        bytes += record.body.len() as u64;
                        records.push(record);
                    }
                    Ok(None) => {}
                    Err(set_aside) => set_aside.report(&batcher.source),
                }
            }
            Ok((records, waiting))
        };
        let (records, rest) = self.blocking(work).await?;
        *items = rest;
        Ok(records)
    }

    /// The follower reads on after `offset`. Its cursor follows once these records and all before are acknowledged.
    async fn hand_over_through(&self, records: Vec<Record>, follower: &mut Follower, offset: Offset) {
        follower.take(offset);
        self.hand_over(records, Some((follower.cursor().clone(), offset))).await;
    }

    async fn hand_over(&self, records: Vec<Record>, through: Option<(DurableCursor, Offset)>) {
        // The receiver is dropped only together with this batcher.
        let _ = self.batches.send(RecordBatch { records, through }).await;
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Batcher) -> Queried<T> + Send + 'static,
    ) -> Queried<T> {
        let batcher = self.clone();
        let task = tokio::task::spawn_blocking(move || work(&batcher));
        task.await.map_err(|error| QueryError::Unavailable(error.to_string()))?
    }
}
