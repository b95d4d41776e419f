//! Each table as server-sent events: the whole of it, then its changes.
//!
//! The store's [`TableFeed`] says what to send. This module paces it, and keeps it within the memory for answers.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use millrace_model::{Offset, Span, Time};
use millrace_net::access::Role;
use millrace_store::follow::{AlertFeed, CatalogFeed, HourlyFeed, LatestFeed, Pages, TableFeed, TableUpdate};
use millrace_store::query::{Answer, Changes, Page, Reader, SilenceJudge};
use serde::Serialize;
use tokio::time::{Instant, sleep_until, timeout};

use super::budget::{Allowance, RequestBudget, with_reservation};
use super::encoder::{MemoryCost, RowEncoder};
use super::routes::{Routes, route};
use super::sse::{self, Frames};
use super::{Api, ApiError, Caller, Params, SensorFilter, TimeRange, Workers};

/// Changes are looked for no more often than this, and merged meanwhile.
const INTERVAL_MIN: Duration = Duration::from_millis(50);
const INTERVAL_MAX: Duration = Duration::from_secs(1);
const SNAPSHOT_ROWS_MAX: usize = 1_000_000;
const SNAPSHOT_PAGE_ROWS: usize = 100_000;
/// After more changes than this the table is sent whole again, which streams.
const CHANGES_MAX: usize = 300_000;
/// One change, as a row and as text.
pub(super) const CHANGE_BYTES: usize = 500;
const HOURLY_DEFAULT: Duration = Duration::from_secs(24 * 3600);

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, table_changes);
}

/// A table and its changes
///
/// Sends `snapshot` with `{offset, rows}`, then `change` with `{key, row}`, where a null row is a deletion.
#[utoipa::path(get, path = "/api/v1/tables/{name}/changes",
    params(("name" = String, Path, description = "latest, hourly (the last 24 h, or the range), sensors, alerts or a view"),
        SensorFilter, TimeRange),
    responses((status = 200, description = "An event's id is the offset it reflects", content_type = "text/event-stream")))]
async fn table_changes(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    caller: Caller,
    params: Params,
) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let range = params.range()?;
    match name.as_str() {
        "latest" => respond(&api, &caller, &api.lookups, LatestFeed(selector)).await,
        "sensors" => respond(&api, &caller, &api.lookups, CatalogFeed(selector)).await,
        "alerts" => respond(&api, &caller, &api.lookups, AlertFeed(selector)).await,
        "hourly" => {
            let default_from = range.to.unwrap_or(Time::now()).minus(HOURLY_DEFAULT);
            let span = Span::between(Some(range.from.unwrap_or(default_from)), range.to);
            respond(&api, &caller, &api.scans, HourlyFeed { selector, span }).await
        }
        _ => super::sql::view_changes(&api, &caller, &name, &params).await,
    }
}

async fn respond<F>(api: &Api, caller: &Caller, workers: &Workers, feed: F) -> Result<Response, ApiError>
where
    F: TableFeed<Key: Serialize, Row: MemoryCost>,
{
    let mut subscription = Subscription {
        feed: Arc::new(feed),
        reader: api.reader.clone(),
        budget: api.budget.clone(),
        workers: workers.clone(),
        sent: None,
        not_before: Instant::now(),
    };
    // Read before the response starts, so that a refusal has its own status.
    let snapshot = subscription.read().await?;
    let changes = stream::try_unfold(subscription, |mut subscription| async move {
        let text = subscription.next().await?;
        Ok::<_, ApiError>(Some((text, subscription)))
    });
    Ok(sse::respond_counted(api, caller, snapshot.chain(changes.try_flatten())))
}

type Text = BoxStream<'static, Result<Bytes, ApiError>>;

/// What a client's copy of a table reflects.
#[derive(Clone)]
pub(super) struct Sent {
    pub offset: Offset,
    pub judge: SilenceJudge,
}

/// One client's feed.
struct Subscription<F> {
    feed: Arc<F>,
    reader: Reader,
    budget: RequestBudget,
    workers: Workers,
    /// `None` until the client has the table.
    sent: Option<Sent>,
    not_before: Instant,
}

impl<F: TableFeed<Key: Serialize, Row: MemoryCost>> Subscription<F> {
    /// Waits until the stream has moved or rows may have aged, and reads what has changed.
    async fn next(&mut self) -> Result<Text, ApiError> {
        sleep_until(self.not_before).await;
        let moved = self.reader.moved_past(self.sent.as_ref().map_or(0, |sent| sent.offset));
        if F::AGES {
            let _ = timeout(INTERVAL_MAX, moved).await;
        } else {
            moved.await;
        }
        let started = Instant::now();
        let text = self.read().await?;
        // A feed that is costly to work out rests longer, so that many of them cannot take a core.
        let rest = (started.elapsed() * 10).clamp(INTERVAL_MIN, INTERVAL_MAX);
        self.not_before = started + rest;
        Ok(text)
    }

    async fn read(&mut self) -> Result<Text, ApiError> {
        let feed = self.feed.clone();
        let reader = self.reader.clone();
        let sent = self.sent.clone();
        let job = move |allowance: &mut Allowance| read_update(&*feed, &reader, sent.as_ref(), allowance);
        let ((update, sent), reservation) = self.budget.produce(&self.workers, job).await?;
        self.sent = Some(sent);
        Ok(match update {
            Update::Whole(encoder) => encoder.into_chunks(reservation).boxed(),
            Update::Changes(text) if text.is_empty() => stream::empty().boxed(),
            Update::Changes(text) => stream::iter([Ok(with_reservation(text, reservation))]).boxed(),
        })
    }
}

/// What a feed sends next.
enum Update<R> {
    Whole(RowEncoder<R>),
    Changes(Vec<u8>),
}

/// Returns the update with what it reflects.
fn read_update<F: TableFeed<Key: Serialize, Row: MemoryCost>>(
    feed: &F,
    reader: &Reader,
    sent: Option<&Sent>,
    allowance: &mut Allowance,
) -> Result<(Update<F::Row>, Sent), ApiError> {
    let mut since = sent.map(|sent| sent.offset);
    let judge = reader.silence_judge(Time::now());
    // Read first, so that a newer row of the same key comes after it.
    let aged = sent.map(|sent| feed.aged(reader, &sent.judge, &judge)).transpose()?.unwrap_or_default();
    if let Some(offset) = since {
        match feed.changes_max(reader, offset)? {
            count @ ..=CHANGES_MAX => allowance.need((count + aged.len()) * CHANGE_BYTES)?,
            _ => since = None,
        }
    }
    match feed.update(reader, since)? {
        TableUpdate::Changes(Changes { offset, changes }) => {
            allowance.need_json_of(&(&aged, &changes))?;
            let mut frames = Frames::default();
            for change in aged.into_iter().chain(changes) {
                frames.event("change", Some(offset), &change);
            }
            Ok((Update::Changes(frames.settle(allowance)?), Sent { offset, judge }))
        }
        TableUpdate::Whole(pages) => {
            let table = join_pages(pages, allowance)?;
            let offset = table.offset;
            let encoder = RowEncoder::json(&format!("id: {offset}\nevent: snapshot\ndata: "), table, "\n\n")?;
            Ok((Update::Whole(encoder.settle(allowance)?), Sent { offset, judge }))
        }
    }
}

/// The first page, with the rows of all.
fn join_pages<R: MemoryCost>(mut pages: Pages<'_, R>, allowance: &mut Allowance) -> Result<Answer<R>, ApiError> {
    // Most tables fit a small page, for which there is always room.
    allowance.need(R::working_bytes(Page::LIMIT_DEFAULT))?;
    let mut table = pages.read(Page::LIMIT_DEFAULT)?;
    while pages.has_more() {
        let rows_left = SNAPSHOT_ROWS_MAX.saturating_sub(table.rows.len());
        if rows_left == 0 {
            let message = format!("the table has over {SNAPSHOT_ROWS_MAX} rows: narrow it with `sensor` or `from`");
            return Err(ApiError::bad_request(message));
        }
        let held_bytes = size_of_val(&*table.rows) + table.rows.iter().map(R::heap_bytes).sum::<usize>();
        let page_rows = rows_left.min(SNAPSHOT_PAGE_ROWS);
        allowance.need(held_bytes + R::working_bytes(page_rows))?;
        table.rows.extend(pages.read(page_rows)?.rows);
    }
    Ok(table)
}
