//! The catalog of sensors: listing, describing and deleting them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use millrace_model::{Meta, Selector};
use millrace_net::access::Role;
use serde::Serialize;
use utoipa::ToSchema;

use super::answer::{Delivery, respond};
use super::people::{Commented, author};
use super::routes::{Routes, route};
use super::schemas::{Sensor, Table};
use super::{Api, ApiError, Caller, JsonBody, Params, SensorFilter};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, sensors);
    route!(routes, Role::Admin, describe_sensors);
    route!(routes, Role::Admin, delete_sensors);
}

#[derive(Serialize, ToSchema)]
struct Applied {
    /// How many sensors it applied to.
    sensors: usize,
    /// A place in the stream that reflects it.
    offset: u64,
}

/// The catalog
#[utoipa::path(get, path = "/api/v1/sensors", params(SensorFilter, Delivery),
    responses((status = 200, description = "By name", body = Table<Sensor>)))]
async fn sensors(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    respond(&api, &api.lookups, &params, move |reader, page| reader.sensors(&selector, page)).await
}

/// Describe sensors, and create those named without `*`
///
/// The config beats this, and this beats what payloads say.
#[utoipa::path(put, path = "/api/v1/sensors", request_body = Meta,
    params(("sensor" = Vec<String>, Query, description = "A name or a pattern; may be repeated"), Commented),
    responses((status = 200, description = "It is on disk", body = Applied)))]
async fn describe_sensors(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    JsonBody(meta): JsonBody<Meta>,
) -> Result<Json<Applied>, ApiError> {
    let selector = required_selector(&params)?;
    meta.check().map_err(ApiError::bad_request)?;
    for pattern in selector.0.iter().filter(|pattern| pattern.is_exact()) {
        millrace_model::check_name(&pattern.0).map_err(|error| ApiError::bad_parameter("sensor", error))?;
    }
    let (outcome, offset) = api.engine.describe(selector, meta.cleaned(), author(&caller, &params)?).await?;
    let sensors = outcome.map_err(|cause| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "rejected", cause))?;
    Ok(Json(Applied { sensors, offset }))
}

/// Hide sensors from `latest` and the catalog
///
/// Their history stays, and a new reading revives them.
#[utoipa::path(delete, path = "/api/v1/sensors",
    params(("sensor" = Vec<String>, Query, description = "A name or a pattern; may be repeated"), Commented),
    responses((status = 200, description = "The tombstones are on disk", body = Applied)))]
async fn delete_sensors(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
) -> Result<Json<Applied>, ApiError> {
    let (sensors, offset) = api.engine.delete(required_selector(&params)?, author(&caller, &params)?).await?;
    Ok(Json(Applied { sensors, offset }))
}

fn required_selector(params: &Params) -> Result<Selector, ApiError> {
    let selector = Some(params.selector()?).filter(|selector| !selector.0.is_empty());
    selector.ok_or_else(|| ApiError::bad_parameter("sensor", "it is required; `*` means all"))
}
