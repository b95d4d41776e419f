//! One alert: its history, and what an operator can do to it.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use millrace_derive::Action;
use millrace_model::settings::Period;
use millrace_model::{Alert, AlertEvent, Note, Offset};
use millrace_net::access::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Id, derive, note};
use crate::routes::{Routes, route};
use crate::{Api, ApiError, Caller, JsonBody};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, alert);
    route!(routes, Role::Operate, acknowledge);
    route!(routes, Role::Operate, acknowledge_many);
    route!(routes, Role::Operate, shelve);
    route!(routes, Role::Operate, unshelve);
    route!(routes, Role::Operate, comment);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Commenting {
    comment: Option<String>,
    /// Who is behind the token.
    by: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Acknowledging {
    /// The `offset` of the answer in which the person saw the alert.
    offset: Option<u64>,
    comment: Option<String>,
    by: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AcknowledgingMany {
    /// Up to 10,000.
    ids: Vec<u64>,
    /// The `offset` of the answer in which the person saw them. Left out, an alert that has escalated is skipped.
    offset: Option<u64>,
    comment: Option<String>,
    by: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
struct Acknowledged {
    acknowledged: Vec<u64>,
    /// Raised again after `offset`, or not open.
    skipped: Vec<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Shelving {
    /// Such as `2h`.
    #[serde(rename = "for")]
    #[schema(value_type = String)]
    length: Period,
    comment: Option<String>,
    by: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct AlertWithHistory {
    #[serde(flatten)]
    alert: Alert,
    /// The retained transitions, oldest first.
    history: Vec<AlertEvent>,
}

/// A chattering alert has any number of transitions.
const HISTORY_MAX: usize = 1000;
const IDS_MAX: usize = 10_000;
/// So that readings get their turn in between.
const IDS_PER_COMMIT: usize = 1000;

/// One alert, with its last 1,000 transitions
#[utoipa::path(get, path = "/api/v1/alerts/{id}", params(("id" = u64, Path)),
    responses((status = 200, description = "The alert", body = AlertWithHistory)))]
async fn alert(State(api): State<Arc<Api>>, Id(id): Id) -> Result<Json<AlertWithHistory>, ApiError> {
    stored(&api, id).await.map(Json)
}

async fn stored(api: &Api, id: u64) -> Result<AlertWithHistory, ApiError> {
    let reader = api.reader.clone();
    let events = api.scans.run(move || Ok(reader.alert_history(id)?)).await?;
    let history: Vec<_> =
        events[events.len().saturating_sub(HISTORY_MAX)..].iter().map(|(_, it)| (**it).clone()).collect();
    let last = history.last().ok_or_else(|| ApiError::not_found(format!("there is no alert {id}")))?;
    Ok(AlertWithHistory { alert: last.alert.clone(), history })
}

type Outcome = Result<Json<Alert>, ApiError>;

/// An open alert is found without a search of the history.
async fn act(api: &Api, id: u64, action: Action, note: Note, seen: Option<Offset>) -> Outcome {
    let own_note = note.clone();
    let on_open = derive(api, move |deriver, turn| {
        seen.map_or(Ok(()), |seen| deriver.check_seen(id, seen))?;
        deriver.open_alert(id).cloned().map(|open| deriver.act(open, action, &own_note, turn)).transpose()
    });
    if let Some(alert) = on_open.await? {
        return Ok(Json(alert));
    }
    let closed = stored(api, id).await?.alert;
    derive(api, move |deriver, turn| deriver.act(closed, action, &note, turn)).await.map(Json)
}

/// Acknowledge an alert
#[utoipa::path(post, path = "/api/v1/alerts/{id}/ack", params(("id" = u64, Path)), request_body = Acknowledging,
    responses(
        (status = 200, description = "The alert afterwards", body = Alert),
        (status = 409, description = "It was raised again after `offset`"),
    ))]
async fn acknowledge(
    State(api): State<Arc<Api>>,
    Id(id): Id,
    caller: Caller,
    JsonBody(body): JsonBody<Acknowledging>,
) -> Outcome {
    act(&api, id, Action::Acknowledge, note(&caller, body.by, body.comment), body.offset).await
}

/// Acknowledge many alerts, but none that has been raised again since the person looked
#[utoipa::path(post, path = "/api/v1/alerts/ack", request_body = AcknowledgingMany,
    responses((status = 200, description = "Each id, in one of two lists", body = Acknowledged)))]
async fn acknowledge_many(
    State(api): State<Arc<Api>>,
    caller: Caller,
    JsonBody(body): JsonBody<AcknowledgingMany>,
) -> Result<Json<Acknowledged>, ApiError> {
    let AcknowledgingMany { mut ids, offset, comment, by } = body;
    let note = note(&caller, by, comment);
    note.check().map_err(ApiError::bad_request)?;
    if ids.len() > IDS_MAX {
        return Err(ApiError::bad_request(format!("`ids` has {} entries, and may have {IDS_MAX}", ids.len())));
    }
    let mut listed = HashSet::new();
    ids.retain(|id| listed.insert(*id));

    let mut answer = Acknowledged::default();
    for ids in ids.chunks(IDS_PER_COMMIT).map(<[u64]>::to_vec).collect::<Vec<_>>() {
        let note = note.clone();
        let outcome = derive(&api, move |deriver, turn| {
            Ok(ids.into_iter().partition::<Vec<_>, _>(|id| deriver.acknowledge_if_seen(*id, offset, &note, turn)))
        });
        let (acknowledged, skipped) = outcome.await?;
        answer.acknowledged.extend(acknowledged);
        answer.skipped.extend(skipped);
    }
    Ok(Json(answer))
}

/// Keep an alert, and those that follow it, from notifying anyone for a time
#[utoipa::path(post, path = "/api/v1/alerts/{id}/shelve", params(("id" = u64, Path)), request_body = Shelving,
    responses((status = 200, description = "The alert afterwards", body = Alert)))]
async fn shelve(
    State(api): State<Arc<Api>>,
    Id(id): Id,
    caller: Caller,
    JsonBody(body): JsonBody<Shelving>,
) -> Outcome {
    act(&api, id, Action::Shelve(body.length.0), note(&caller, body.by, body.comment), None).await
}

/// Take an alert off the shelf
#[utoipa::path(post, path = "/api/v1/alerts/{id}/unshelve", params(("id" = u64, Path)), request_body = Commenting,
    responses((status = 200, description = "The alert afterwards", body = Alert)))]
async fn unshelve(
    State(api): State<Arc<Api>>,
    Id(id): Id,
    caller: Caller,
    JsonBody(body): JsonBody<Commenting>,
) -> Outcome {
    act(&api, id, Action::Unshelve, note(&caller, body.by, body.comment), None).await
}

/// Comment on an alert, open or closed
#[utoipa::path(post, path = "/api/v1/alerts/{id}/comment", params(("id" = u64, Path)), request_body = Commenting,
    responses((status = 200, description = "The alert afterwards", body = Alert)))]
async fn comment(
    State(api): State<Arc<Api>>,
    Id(id): Id,
    caller: Caller,
    JsonBody(body): JsonBody<Commenting>,
) -> Outcome {
    act(&api, id, Action::Comment, note(&caller, body.by, body.comment), None).await
}
