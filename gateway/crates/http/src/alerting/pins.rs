//! Stretches of waveform that outlive eviction.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use millrace_model::Pin;
use millrace_net::access::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Id, RelativeTime, derive, note};
use crate::routes::{Routes, route};
use crate::{Api, ApiError, Caller, JsonBody, Params, SensorFilter};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, pins);
    route!(routes, Role::Operate, pin);
    route!(routes, Role::Operate, unpin);
}

#[derive(Serialize, ToSchema)]
struct Pins {
    rows: Vec<Pin>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Pinning {
    /// One sensor's name.
    sensor: String,
    from: RelativeTime,
    to: RelativeTime,
    comment: Option<String>,
    by: Option<String>,
}

/// The pins that alerts and people have made
#[utoipa::path(get, path = "/api/v1/pins", params(SensorFilter), responses((status = 200, description = "By id", body = Pins)))]
async fn pins(State(api): State<Arc<Api>>, params: Params) -> Result<Json<Pins>, ApiError> {
    let selector = params.selector()?;
    let mut rows = derive(&api, |deriver, _| Ok(Vec::from_iter(deriver.pins().cloned()))).await?;
    rows.retain(|pin| selector.matches(&pin.sensor));
    Ok(Json(Pins { rows }))
}

/// Keep a stretch of waveform when older ones are evicted
#[utoipa::path(post, path = "/api/v1/pins", request_body = Pinning,
    responses((status = 200, description = "The new pin", body = Pin)))]
async fn pin(
    State(api): State<Arc<Api>>,
    caller: Caller,
    JsonBody(body): JsonBody<Pinning>,
) -> Result<Json<Pin>, ApiError> {
    let note = note(&caller, body.by, body.comment);
    derive(&api, move |deriver, turn| deriver.pin(body.sensor, body.from.0, body.to.0, note, turn)).await.map(Json)
}

/// Drop a pin
#[utoipa::path(delete, path = "/api/v1/pins/{id}", params(("id" = u64, Path)),
    responses((status = 200, description = "The pin that was", body = Pin)))]
async fn unpin(State(api): State<Arc<Api>>, Id(id): Id) -> Result<Json<Pin>, ApiError> {
    derive(&api, move |deriver, turn| deriver.unpin(id, turn)).await.map(Json)
}
