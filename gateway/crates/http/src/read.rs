//! Questions about the stream and its tables.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use millrace_net::access::Role;
use millrace_store::query::{AlertQuery, AlertRow};

use super::answer::{Delivery, respond, respond_within};
use super::routes::{Routes, route};
use super::schemas::{Event, Hour, Reading, Table, Waveform};
use super::{Api, ApiError, KindFilter, Params, SensorFilter, TimeRange};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, latest);
    route!(routes, Role::Read, snapshot);
    route!(routes, Role::Read, hourly);
    route!(routes, Role::Read, readings);
    route!(routes, Role::Read, waveform);
    route!(routes, Role::Read, events);
    route!(routes, Role::Read, alerts);
}

/// Each sensor's reading with the greatest event time
#[utoipa::path(get, path = "/api/v1/latest", params(SensorFilter, Delivery),
    responses((status = 200, description = "One row for each sensor", body = Table<Reading>)))]
async fn latest(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    respond(&api, &api.lookups, &params, move |reader, _| reader.latest(&selector)).await
}

/// `latest` as it was at a time, as it was known at an offset, or both
#[utoipa::path(get, path = "/api/v1/snapshot",
    params(
        SensorFilter,
        ("at" = Option<String>, Query, description = "Counts only readings up to this event time"),
        ("offset" = Option<u64>, Query, description = "Counts only readings up to this offset; 410 if it is evicted"),
        Delivery,
    ),
    responses((status = 200, description = "One row for each sensor that had a reading", body = Table<Reading>)))]
async fn snapshot(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let at = params.time("at")?;
    let offset = params.offset("offset")?;
    if at.is_none() && offset.is_none() {
        return Err(ApiError::bad_parameter("at", "give it, or `offset`, or both"));
    }
    let now = params.now();
    respond(&api, &api.scans, &params, move |reader, _| reader.snapshot_with_silence(&selector, at, offset, now)).await
}

/// Maximum, minimum, mean and count for each UTC hour that starts in the range
#[utoipa::path(get, path = "/api/v1/hourly", params(SensorFilter, TimeRange, Delivery),
    responses((status = 200, description = "By sensor and hour", body = Table<Hour>)))]
async fn hourly(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let span = params.range()?.span();
    respond(&api, &api.scans, &params, move |reader, page| reader.hourly(&selector, span, page)).await
}

/// History
#[utoipa::path(get, path = "/api/v1/readings",
    params(
        SensorFilter,
        TimeRange,
        ("points" = Option<u32>, Query, description = "Thins it to about this many rows a sensor, keeping extremes"),
        Delivery,
    ),
    responses((status = 200, description = "By sensor, time and offset", body = Table<Reading>)))]
async fn readings(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let span = params.range()?.span();
    let points = params.number("points", 1..=1_000_000)?;
    let Some(points) = points else {
        return respond(&api, &api.scans, &params, move |reader, page| reader.readings(&selector, span, page)).await;
    };
    respond_within(&api, &api.scans, &params, move |reader, _, allowance| {
        allowance.need(reader.thinned_bytes(&selector, points)?)?;
        Ok(reader.thinned(&selector, span, points)?)
    })
    .await
}

/// The waveform blocks that start in the range
#[utoipa::path(get, path = "/api/v1/waveform", params(SensorFilter, TimeRange, Delivery),
    responses((status = 200, description = "By sensor and time", body = Table<Waveform>)))]
async fn waveform(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let span = params.range()?.span();
    respond(&api, &api.scans, &params, move |reader, page| reader.waveform(&selector, span, page)).await
}

/// The stream itself
#[utoipa::path(get, path = "/api/v1/events",
    params(
        ("after" = Option<u64>, Query, description = "Left out, the oldest retained; 410 if what follows is evicted"),
        KindFilter,
        SensorFilter,
        Delivery,
    ),
    responses((status = 200, description = "In offset order", body = Table<Event>)))]
async fn events(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let after = params.offset("after")?;
    let kinds = params.kinds()?;
    let selector = params.selector()?;
    respond(&api, &api.scans, &params, move |reader, page| reader.events(after, kinds, &selector, page)).await
}

/// Open alerts, which are active or unacknowledged, or all alerts
#[utoipa::path(get, path = "/api/v1/alerts",
    params(
        SensorFilter,
        ("at" = Option<String>, Query, description = "The alerts as they stood at this time"),
        ("all" = Option<bool>, Query, description = "Closed alerts too"),
        ("present" = Option<bool>, Query, description = "Each with its sensor's latest reading, as a held one always is"),
        TimeRange,
        Delivery,
    ),
    responses((status = 200, description = "Those that were active at some time in the range", body = Table<AlertRow>)))]
async fn alerts(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let range = params.range()?;
    let during = range.from.or(range.to).map(|_| range.span());
    let query = AlertQuery { selector: params.selector()?, at: params.time("at")?, all: params.flag("all")?, during };
    let present = params.flag("present")?;
    let workers = if query.all || query.at.is_some() { &api.scans } else { &api.lookups };
    respond(&api, workers, &params, move |reader, page| reader.alert_rows(&query, present, page)).await
}
