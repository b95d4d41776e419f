//! The stream as it happens: every event, or the alerts' transitions. Both resume from an offset without a gap.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use millrace_memory::Purpose;
use millrace_model::{Kind, Kinds, Offset, quote};
use millrace_net::access::Role;
use millrace_store::query::{Cursor, EventQuery, Step};

use super::budget::with_reservation;
use super::routes::{Routes, route};
use super::sse::{self, Frames};
use super::{Api, ApiError, Caller, KindFilter, Params, SensorFilter};

/// Events that one reader holds at a time.
const STEP_EVENTS_MAX: usize = 2048;
/// One event as a row and as text, with a long name.
const EVENT_BYTES: usize = 512;
/// A step of so few readings waits for nothing.
const FREE_EVENTS_MAX: usize = 32;
/// A feed loses nothing by waiting, so it outlasts the stalled clients that hold the memory.
const MEMORY_WAIT_MAX: Duration = Duration::from_secs(300);

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, event_stream);
    route!(routes, Role::Read, alert_stream);
}

/// Every event as it happens, named by its kind
#[utoipa::path(get, path = "/api/v1/events/stream",
    params(("after" = Option<u64>, Query, description = "Resumes here; Last-Event-ID beats it"), KindFilter, SensorFilter),
    responses((status = 200, description = "An event's id is its offset", content_type = "text/event-stream")))]
async fn event_stream(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    follow(&api, &caller, &params, &headers, params.kinds()?)
}

/// Each alert's row as it changes, with its `transition`
#[utoipa::path(get, path = "/api/v1/alerts/stream",
    params(("after" = Option<u64>, Query, description = "Resumes here; Last-Event-ID beats it"), SensorFilter),
    responses((status = 200, description = "Events named `alert`", content_type = "text/event-stream")))]
async fn alert_stream(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    follow(&api, &caller, &params, &headers, Kinds::of(&[Kind::Alert]))
}

fn follow(
    api: &Arc<Api>,
    caller: &Caller,
    params: &Params,
    headers: &HeaderMap,
    kinds: Kinds,
) -> Result<Response, ApiError> {
    let newest = api.reader.offset()?;
    let after = last_event_id(headers)?.or(params.offset("after")?).unwrap_or(newest);
    if after > newest {
        let message = format!("offset {after} belongs to another stream: this one ends at {newest}");
        return Err(ApiError::new(StatusCode::CONFLICT, "other_stream", message));
    }
    let cursor = api.reader.cursor(after, EventQuery { kinds, selector: params.selector()?, limit: STEP_EVENTS_MAX });
    let steps = stream::try_unfold((api.clone(), cursor), move |(api, mut cursor)| async move {
        let text = next_text(&api, &mut cursor, kinds).await?;
        Ok(Some((text, (api, cursor))))
    });
    let start = api.budget.hold_answer(Frames::resume_at(after).into_text());
    Ok(sse::respond_counted(api, caller, stream::iter([start]).chain(steps)))
}

/// Waits for the next events. Readings and sensors come in floods, so a feed of them also waits for room; one of alerts never does.
async fn next_text(api: &Api, cursor: &mut Cursor, kinds: Kinds) -> Result<Bytes, ApiError> {
    let memory = &api.budget.memory;
    loop {
        api.reader.moved_past(cursor.position()).await;
        let events_behind = api.reader.offset()?.saturating_sub(cursor.position());
        let step_events = events_behind.min(STEP_EVENTS_MAX as u64) as usize;
        let is_flood = kinds.overlaps(Kinds::of(&[Kind::Reading, Kind::Sensor])) && step_events > FREE_EVENTS_MAX;
        // The turn comes first, so that those who wait for one hold no memory that its holder may need.
        let _turn = if is_flood { api.replays.acquire().await.ok() } else { None };
        let mut reservation = match is_flood {
            true => memory.reserve(Purpose::Answers, step_events * EVENT_BYTES, MEMORY_WAIT_MAX).await?,
            false => memory.charge(Purpose::Answers, 0),
        };
        let mut text = frames_of(cursor.next().await?).into_text();
        if !text.is_empty() {
            text.shrink_to_fit();
            if is_flood && reservation.try_resize(text.len()).is_err() {
                // Long names or many tags outgrew the estimate. The turn bounds how many wait with their text.
                drop(reservation);
                reservation = memory.reserve(Purpose::Answers, text.len(), MEMORY_WAIT_MAX).await?;
            }
            reservation.resize(text.len());
            return Ok(with_reservation(text, reservation));
        }
    }
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<Offset>, ApiError> {
    let text = headers.get("last-event-id").map(|value| String::from_utf8_lossy(value.as_bytes()));
    let wrong = |text: &str| ApiError::bad_request(format!("Last-Event-ID: {} is not an offset", quote(text)));
    text.filter(|text| !text.is_empty()).map(|text| text.parse().map_err(|_| wrong(&text))).transpose()
}

fn frames_of(step: Step) -> Frames {
    let mut frames = Frames::default();
    match step {
        Step::Evicted(gap) => frames.event("gap", Some(gap.last_offset), &gap),
        Step::Events(events) => {
            // Intact events may lie within damage, so such a gap comes first and moves nobody's cursor.
            events.gaps.iter().for_each(|gap| frames.event("gap", None, gap));
            for row in &events.rows {
                frames.event(row.event.body.kind().as_str(), Some(row.event.offset), row);
            }
        }
    }
    frames
}
