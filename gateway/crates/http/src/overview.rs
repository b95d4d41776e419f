//! What a live page needs, on one connection: a browser allows six to a host, however many windows it has open.
//!
//! It leaves out resuming. Every connection starts with the tables whole.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use millrace_model::{Alert, Offset, Selector, StreamId, Time};
use millrace_net::access::Role;
use millrace_store::follow::{AlertFeed, CatalogFeed, LatestFeed, TableFeed, TableUpdate};
use millrace_store::query::{CatalogRow, Change, Page, Queried, ReadingRow};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::budget::{Allowance, with_reservation};
use super::changes::{CHANGE_BYTES, Sent};
use super::routes::{Routes, route};
use super::sse::{self, Frames};
use super::{Api, ApiError, Caller, Params, SensorFilter};

/// Changes are merged for this long: nobody reads numbers faster.
const REST: Duration = Duration::from_millis(400);
/// A quiet gateway still sends an update, so that a page can tell quiet from cut off.
const QUIET_MAX: Duration = Duration::from_secs(2);

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, overview);
}

/// Who is asking, so that a page offers only what they may do. A change to the token ends the feed.
#[derive(Clone, Serialize)]
struct Identity {
    /// The token's, if there are tokens.
    name: Option<String>,
    role: Role,
}

#[derive(Serialize)]
struct Update {
    stream_id: StreamId,
    offset: Offset,
    now: Time,
    caller: Identity,
    /// Why the gateway cannot store.
    failure: Option<String>,
    /// Changes when a rule or an override does.
    rules_version: String,
    latest: Vec<Change<Arc<str>, ReadingRow>>,
    sensors: Vec<Change<Arc<str>, CatalogRow>>,
    alerts: Vec<Change<u64, Alert>>,
}

/// The tables `latest`, `sensors` and `alerts` in one feed, with the gateway's clock and health
///
/// Sends `snapshot`, then `changes` every 0.4 to 2.4 s. Both hold `{stream_id, offset, now, caller, failure,
/// rules_version, latest, sensors, alerts}`, each table being a list of `{key, row}`, where a null row is a deletion.
/// A row of `latest` is sent again when it falls silent.
#[utoipa::path(get, path = "/api/v1/overview/stream", params(SensorFilter),
    responses((status = 200, description = "An event's id is its offset", content_type = "text/event-stream")))]
async fn overview(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let identity = Identity { name: caller.grant.name.clone(), role: caller.grant.role };
    let (snapshot, sent) = step(&api, &selector, &identity, None).await?;
    let feed = (api.clone(), selector, identity, sent);
    let changes = stream::try_unfold(feed, async |(api, selector, identity, sent)| {
        sleep(REST).await;
        let _ = timeout(QUIET_MAX, api.reader.moved_past(sent.offset)).await;
        let (frames, sent) = step(&api, &selector, &identity, Some(sent)).await?;
        Ok(Some((frames, (api, selector, identity, sent))))
    });
    Ok(sse::respond_counted(&api, &caller, stream::iter([Ok(snapshot)]).chain(changes)))
}

async fn step(
    api: &Api,
    selector: &Selector,
    identity: &Identity,
    sent: Option<Sent>,
) -> Result<(Bytes, Sent), ApiError> {
    let identity = identity.clone();
    let since = sent.as_ref().map(|sent| sent.offset);
    let reader = api.reader.clone();
    let latest_feed = LatestFeed(selector.clone());
    let catalog_feed = CatalogFeed(selector.clone());
    let alert_feed = AlertFeed(selector.clone());
    let failure = api.engine.health().err().map(|error| error.to_string());
    let work = move |allowance: &mut Allowance| {
        // For the two tables that are in memory, the changes since the stream's start are the table whole.
        let after = since.unwrap_or(0);
        let judge = reader.silence_judge(Time::now());
        let aged = sent.as_ref().map(|sent| latest_feed.aged(&reader, &sent.judge, &judge)).transpose()?;
        let aged = aged.unwrap_or_default();
        allowance.need((latest_feed.changes_max(&reader, after)? + aged.len()) * CHANGE_BYTES)?;
        // Tables read later may be newer than this offset. What changed meanwhile is sent again.
        let latest = latest_feed.changes(&reader, after)?;
        let update = Update {
            stream_id: reader.stream_id()?,
            offset: latest.offset,
            now: Time::now(),
            caller: identity.clone(),
            failure: failure.clone(),
            rules_version: reader.rules_version()?,
            latest: aged.into_iter().chain(latest.changes).collect(),
            sensors: catalog_feed.changes(&reader, after)?.changes,
            alerts: as_changes(alert_feed.update(&reader, since)?)?,
        };
        allowance.need_json_of(&update)?;
        let mut frames = Frames::default();
        frames.event(if since.is_some() { "changes" } else { "snapshot" }, Some(update.offset), &update);
        Ok((frames.settle(allowance)?, Sent { offset: update.offset, judge }))
    };
    let ((text, sent), reservation) = api.budget.produce(&api.lookups, work).await?;
    Ok((with_reservation(text, reservation), sent))
}

fn as_changes(alerts: TableUpdate<u64, Alert>) -> Queried<Vec<Change<u64, Alert>>> {
    let mut pages = match alerts {
        TableUpdate::Changes(found) => return Ok(found.changes),
        TableUpdate::Whole(pages) => pages,
    };
    let mut open = Vec::new();
    while pages.has_more() {
        let page = pages.read(Page::LIMIT_MAX)?;
        open.extend(page.rows.into_iter().map(|alert| Change { key: alert.id, row: Some(alert) }));
    }
    Ok(open)
}
