//! Each table as a live feed: the whole of it, then its changes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use millrace_model::{Offset, Span, Time};
use millrace_net::access::Role;
use millrace_store::query::{AlertQuery, Answer, Changes, Page, Queried, QueryError, Reader};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::room::{Allowance, held};
use super::routes::{Routes, route};
use super::sse::{self, Frames};
use super::unsent::{Unsent, Weighed};
use super::{Api, ApiError, Caller, Params, Range, Sensors, Workers};

/// Changes are looked for no more often than this, and merged meanwhile.
const INTERVAL_MIN: Duration = Duration::from_millis(50);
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
        Sensors, Range),
    responses((status = 200, description = "An event's id is the offset it reflects", content_type = "text/event-stream")))]
async fn table_changes(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    caller: Caller,
    params: Params,
) -> Result<Response, ApiError> {
    let (all, changed, range) = (params.selector()?, params.selector()?, params.range()?);
    let feed = Feed { api: &api, caller: &caller, workers: &api.lookups, hours: None };
    match name.as_str() {
        "latest" => {
            feed.follow(move |reader, _| reader.latest(&all), move |reader, at| reader.latest_changes(&changed, at))
                .await
        }
        "sensors" => {
            let whole = move |reader: &Reader, page: &Page| reader.sensors(&all, page);
            feed.follow(whole, move |reader, at| reader.catalog_changes(&changed, at)).await
        }
        "alerts" => {
            let query = AlertQuery { selector: all, ..AlertQuery::default() };
            let whole = move |reader: &Reader, page: &Page| reader.alerts(&query, page);
            feed.follow(whole, move |reader, at| reader.alert_changes(&changed, at)).await
        }
        "hourly" => {
            let span =
                Span::between(range.from.or(Some(range.to.unwrap_or(Time::now()).minus(HOURLY_DEFAULT))), range.to);
            let whole = move |reader: &Reader, page: &Page| reader.hourly(&all, span, page);
            let feed = Feed { workers: &api.scans, hours: Some(span), ..feed };
            feed.follow(whole, move |reader, at| reader.hourly_changes(&changed, span, at)).await
        }
        _ => super::sql::view_changes(&api, &caller, &name, &params).await,
    }
}

struct Feed<'a> {
    api: &'a Api,
    caller: &'a Caller,
    workers: &'a Workers,
    /// The hours that it covers, if it has a row for each.
    hours: Option<Span>,
}

/// What a feed sends next.
enum Update<R> {
    Whole(Unsent<R>),
    Changes(Vec<u8>),
}

impl Feed<'_> {
    /// `whole` gives the table in pages, and `changed` gives what differs since an offset.
    async fn follow<K: Serialize, R: Weighed>(
        self,
        whole: impl Fn(&Reader, &Page) -> Queried<Answer<R>> + Send + Sync + 'static,
        changed: impl Fn(&Reader, Offset) -> Queried<Changes<K, R>> + Send + Sync + 'static,
    ) -> Result<Response, ApiError> {
        let (reader, hours) = (self.api.reader.clone(), self.hours);
        let read = Arc::new(move |since: Option<Offset>, allowance: &mut Allowance| {
            if let Some(since) = since
                && let count @ ..=CHANGES_MAX = changes_max(&reader, since, hours)?
            {
                allowance.need(count * CHANGE_BYTES)?;
                match changed(&reader, since) {
                    Err(QueryError::Evicted { .. }) => {}
                    outcome => {
                        let Changes { offset, changes } = outcome?;
                        let mut frames = Frames::default();
                        changes.into_iter().for_each(|change| frames.event("change", Some(offset), &change));
                        return Ok((Update::Changes(frames.settle(allowance)?), offset));
                    }
                }
            }
            let table = all_pages(|page| whole(&reader, page), allowance)?;
            let offset = table.offset;
            let unsent = Unsent::json(&format!("id: {offset}\nevent: snapshot\ndata: "), table, "\n\n")?;
            Ok((Update::Whole(unsent.settle(allowance)?), offset))
        });
        let (room, workers) = (self.api.room.clone(), self.workers.clone());
        let step = move |since: Option<Offset>| {
            let (room, workers, read) = (room.clone(), workers.clone(), read.clone());
            async move {
                let job = move |allowance: &mut Allowance| read(since, allowance);
                let ((update, offset), reservation) = room.produce(&workers, job).await?;
                let text = match update {
                    Update::Whole(unsent) => unsent.into_chunks(reservation).boxed(),
                    Update::Changes(text) => stream::iter([Ok(held(text, reservation))]).boxed(),
                };
                Ok::<_, ApiError>((text, offset))
            }
        };
        let (snapshot, offset) = step(None).await?;
        let reader = self.api.reader.clone();
        let changes = stream::try_unfold((offset, Instant::now()), move |(since, not_before)| {
            let (reader, next) = (reader.clone(), step(Some(since)));
            async move {
                sleep_until(not_before).await;
                reader.moved_past(since).await;
                let started = Instant::now();
                let (text, offset) = next.await?;
                // A feed that is costly to work out rests longer, so that many of them cannot take a core.
                let rest = (started.elapsed() * 10).clamp(INTERVAL_MIN, INTERVAL_MIN * 20);
                Ok::<_, ApiError>(Some((text, (offset, started + rest))))
            }
        });
        Ok(sse::respond_counted(self.api, self.caller, snapshot.chain(changes.try_flatten())))
    }
}

/// A bound on the rows that differ since an offset: each takes an event.
pub(super) fn changes_max(reader: &Reader, since: Offset, hours: Option<Span>) -> Queried<usize> {
    let events = reader.offset()?.saturating_sub(since);
    let rows_per_key = hours.map_or(1, |span| span.max.min(Time::now()).since(span.min).as_secs() / 3600 + 2);
    let rows = (reader.table_rows()? as u64).saturating_mul(rows_per_key);
    Ok(events.min(rows).try_into().unwrap_or(usize::MAX))
}

/// The offset is the first page's. Later pages may be newer, and what changed meanwhile is sent again as a change.
fn all_pages<R: Weighed>(
    read: impl Fn(&Page) -> Queried<Answer<R>>,
    allowance: &mut Allowance,
) -> Result<Answer<R>, ApiError> {
    // Most tables fit a small page, for which there is always room.
    allowance.need(R::working_bytes(Page::LIMIT_DEFAULT))?;
    let mut table = read(&Page::default())?;
    while let Some(cursor) = table.next.take() {
        let rows_left = SNAPSHOT_ROWS_MAX.saturating_sub(table.rows.len());
        if rows_left == 0 {
            let message = format!("the table has over {SNAPSHOT_ROWS_MAX} rows: narrow it with `sensor` or `from`");
            return Err(ApiError::bad_request(message));
        }
        let held_bytes = size_of_val(&*table.rows) + table.rows.iter().map(R::heap_bytes).sum::<usize>();
        let page_rows = rows_left.min(SNAPSHOT_PAGE_ROWS);
        allowance.need(held_bytes + R::working_bytes(page_rows))?;
        let page = read(&Page::new(Some(page_rows), Some(cursor)))?;
        table.rows.extend(page.rows);
        table.next = page.next;
    }
    Ok(table)
}
