//! The reading half of an uplink: it follows the store and packs parcels, at the pace at which they are taken.
//!
//! It holds a page of the stream at most. The stream itself is the queue, so an outage costs neither memory nor disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use millrace_model::{Body, Gap, Kind, Kinds, Offset, Pattern, Selector, Span};
use millrace_status::{Outage, Source};
use millrace_store::query::{EventQuery, EventRow, HourlyRow, Page, Queried, QueryError, Reader, Step};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::encode::{Encoded, Encoder};
use super::record::{Lane, Parcel};
use super::settings::{Cargo, UplinkSettings};

/// Sealed segments are read by columns, so a backlog goes much faster in large pages.
const PAGE_EVENTS: usize = 20_000;
const PARCEL_BYTES_MAX: u64 = 1 << 20;
const PARCEL_RECORDS_MAX: usize = 5000;
/// Under a cap, a parcel is this many seconds' worth, so that the cursor keeps moving.
const PARCEL_SECONDS: u64 = 2;
/// Changed hourly rows are looked up for a group of sensors that cannot have more than this.
const HOURLY_ROWS_MAX: u64 = 50_000;
const READ_RETRY: Duration = Duration::from_secs(1);

pub struct Feed {
    pub reader: Reader,
    pub settings: UplinkSettings,
    pub encoder: Encoder,
    pub source: Arc<Source>,
    pub parcels: mpsc::Sender<Parcel>,
    /// The last event that is in a parcel.
    pub packed_up_to: AtomicU64,
}

impl Feed {
    /// With `catalog_due`, the catalog goes first: the events that made it lie before `position`.
    pub async fn follow_events(self: &Arc<Self>, mut position: Offset, mut catalog_due: bool) {
        let mut outage = None;
        loop {
            if let Err(error) = self.next_events(&mut position, &mut catalog_due, &mut outage).await {
                outage = Some(self.source.outage(error));
                // The start of the page is on its way, and need not go again with every try.
                position = position.max(self.packed_up_to.load(Relaxed));
                sleep(READ_RETRY).await;
            }
        }
    }

    async fn next_events(
        self: &Arc<Self>,
        position: &mut Offset,
        catalog_due: &mut bool,
        outage: &mut Option<Outage>,
    ) -> Queried<()> {
        if *catalog_due {
            if *position > 0 {
                self.pack_catalog(0, *position).await?;
            }
            self.mark(Lane::Catalog, *position).await;
            *catalog_due = false;
        }
        let pairs =
            [Cargo::Reading, Cargo::Waveform, Cargo::Sensor, Cargo::Tombstone, Cargo::Alert].into_iter().zip(Kind::ALL);
        let kinds = Vec::from_iter(pairs.filter(|(cargo, _)| self.settings.sends(*cargo)).map(|(_, kind)| kind));
        let query =
            EventQuery { kinds: Kinds::of(&kinds), selector: self.settings.sensors.clone(), limit: PAGE_EVENTS };
        let mut cursor = self.reader.cursor(*position, query);
        let mut caught_up = false;
        match cursor.next().await? {
            Step::Events(events) => {
                caught_up =
                    events.rows.len() < PAGE_EVENTS && self.reader.offset()? - events.reached < PAGE_EVENTS as u64;
                self.pack_gaps(events.gaps, "are damaged").await?;
                self.pack(events.rows, Feed::encode_event, |row| Some((Lane::Events, row.event.offset))).await?;
            }
            Step::Evicted(gap) => {
                self.pack_gaps(vec![gap], "were evicted before they could be sent").await?;
                self.pack_catalog(*position, gap.last_offset).await?;
            }
        }
        *outage = None;
        *position = cursor.position();
        self.mark(Lane::Events, *position).await;
        if caught_up {
            sleep(self.settings.interval.0).await;
        }
        Ok(())
    }

    fn encode_event(&self, row: &EventRow) -> Queried<Encoded> {
        let samples = if let Body::Waveform(_, block) = &row.event.body { self.reader.samples(block)? } else { None };
        Ok(self.encoder.event(row, samples.as_ref()))
    }

    async fn pack_gaps(self: &Arc<Self>, gaps: Vec<Gap>, why: &str) -> Queried<()> {
        for gap in &gaps {
            self.source.count("gaps", 1);
            self.source.count("gap_offsets", gap.last_offset - gap.first_offset + 1);
            self.source.error(format!("gap: offsets {} to {} {why}", gap.first_offset, gap.last_offset));
        }
        self.pack(gaps, |feed, gap| Ok(feed.encoder.gap(gap)), |_| None).await
    }

    /// The rows of the catalog that have changed since an offset, as they are now.
    async fn pack_catalog(self: &Arc<Self>, since: Offset, offset: Offset) -> Queried<()> {
        let mut changes = self.reader.catalog_changes(&self.settings.sensors, since)?.changes;
        changes
            .retain(|change| self.settings.sends(if change.row.is_some() { Cargo::Sensor } else { Cargo::Tombstone }));
        self.pack(
            changes,
            move |feed, change| Ok(feed.encoder.catalog(&change.key, change.row.as_ref(), offset)),
            |_| None,
        )
        .await
    }

    /// Sends the hourly rows that have changed, once in every `hourly_interval`.
    pub async fn follow_hourly(self: &Arc<Self>, mut position: Offset) {
        let mut outage = None;
        loop {
            self.reader.moved_past(position).await;
            match self.pack_hourly(position).await {
                Ok(offset) => {
                    outage.take();
                    position = offset;
                    self.mark(Lane::Hourly, position).await;
                    sleep(self.settings.hourly_interval.0).await;
                }
                Err(error) => {
                    outage = Some(self.source.outage(error));
                    sleep(READ_RETRY).await;
                }
            }
        }
    }

    /// Returns the offset up to which every change was packed.
    async fn pack_hourly(self: &Arc<Self>, since: Offset) -> Queried<Offset> {
        let (offset, mut sensors) =
            self.reader.read_snapshot(&self.settings.sensors).map(|view| (view.offset, view.sensors))?;
        // Hourly rows outlive the events, but which of them changed can then no longer be told.
        if since == 0 || since < self.reader.evicted_up_to()? {
            let mut page = Some(Page::default());
            while let Some(next) = page {
                let answer =
                    self.blocking(move |feed| feed.reader.hourly(&feed.settings.sensors, Span::ALL, &next)).await?;
                page = answer.next.map(|cursor| Page::new(None, Some(cursor)));
                self.pack_rows(answer.rows, answer.offset).await?;
            }
            return Ok(offset);
        }
        sensors.retain(|(_, span)| !span.is_empty());
        while !sensors.is_empty() {
            let (mut group, mut rows_max) = (Selector::all(), 0);
            while rows_max.min(offset - since) < HOURLY_ROWS_MAX
                && let Some((sensor, span)) = sensors.pop()
            {
                rows_max += u64::from(span.max.hour().abs_diff(span.min.hour())) + 1;
                group.0.push(Pattern(sensor.name.to_string()));
            }
            let found = self.blocking(move |feed| feed.reader.hourly_changes(&group, Span::ALL, since)).await?;
            self.pack_rows(found.changes.into_iter().filter_map(|change| change.row).collect(), found.offset).await?;
        }
        Ok(offset)
    }

    async fn pack_rows(self: &Arc<Self>, rows: Vec<HourlyRow>, offset: Offset) -> Queried<()> {
        self.pack(rows, move |feed, row| Ok(feed.encoder.hourly(row, offset)), |_| None).await
    }

    /// Encodes items one parcel at a time, off the async threads. `place` says where a cursor stands after an item.
    async fn pack<T: Send + 'static>(
        self: &Arc<Self>,
        items: Vec<T>,
        encode: impl Fn(&Feed, &T) -> Queried<Encoded> + Copy + Send + 'static,
        place: fn(&T) -> Option<(Lane, Offset)>,
    ) -> Queried<()> {
        let cap = self.settings.bytes_per_second.map_or(u64::MAX, |cap| cap.0 * PARCEL_SECONDS);
        let mut items = VecDeque::from(items);
        while !items.is_empty() {
            let parcel;
            (parcel, items) = self
                .blocking(move |feed| {
                    let (mut parcel, mut bytes) = (Parcel { records: Vec::new(), through: None }, 0);
                    while bytes < cap.min(PARCEL_BYTES_MAX)
                        && parcel.records.len() < PARCEL_RECORDS_MAX
                        && let Some(item) = items.pop_front()
                    {
                        let record =
                            encode(feed, &item)?.inspect_err(|refusal| refusal.report(&feed.source)).ok().flatten();
                        bytes += record.as_ref().map_or(0, |record| record.body.len() as u64);
                        parcel.records.extend(record);
                        parcel.through = place(&item);
                    }
                    Ok((parcel, items))
                })
                .await?;
            self.hand_over(parcel).await;
        }
        Ok(())
    }

    /// Moves a cursor once all that was packed before has been acknowledged.
    async fn mark(&self, lane: Lane, offset: Offset) {
        self.hand_over(Parcel { records: Vec::new(), through: Some((lane, offset)) }).await;
    }

    async fn hand_over(&self, parcel: Parcel) {
        if let Some((Lane::Events, offset)) = parcel.through {
            self.packed_up_to.store(offset, Relaxed);
        }
        // The receiver is dropped only together with this feed.
        let _ = self.parcels.send(parcel).await;
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Feed) -> Queried<T> + Send + 'static,
    ) -> Queried<T> {
        let feed = self.clone();
        tokio::task::spawn_blocking(move || work(&feed))
            .await
            .map_err(|error| QueryError::Unavailable(error.to_string()))?
    }
}
