//! Trying a device before it is in the config. Nothing here stores a reading or changes a device.
//!
//! A probe makes the gateway connect to whatever address it is given, so all of this needs `admin`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use futures_util::future::BoxFuture;
use millrace_decode::topic;
use millrace_model::quote;
use millrace_net::access::Role;
use serde_json::Value;

use super::routes::{Routes, route};
use super::{Api, ApiError, JsonBody, MapPreview, MapTrial, ModbusProbe, OpcuaProbe};

/// With its wait for a turn.
const PROBE_TIME_MAX: Duration = Duration::from_secs(60);

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Admin, probe_modbus);
    route!(routes, Role::Admin, probe_opcua);
    route!(routes, Role::Admin, preview_map);
}

async fn in_turn(api: &Api, probe: BoxFuture<'_, Result<Value, ApiError>>) -> Result<Json<Value>, ApiError> {
    let probing = async {
        let _turn = api.probes.acquire().await;
        probe.await
    };
    let outcome = tokio::time::timeout(PROBE_TIME_MAX, probing).await;
    outcome.map_err(|_| ApiError::device("probe_failed", "the probe did not end within a minute"))?.map(Json)
}

/// Read a few Modbus registers once, and give each number that they could mean
#[utoipa::path(post, path = "/api/v1/probe/modbus", request_body = ModbusProbe,
    responses(
        (status = 200, description = "What `millrace probe --json` prints", body = Object),
        (status = 424, description = "The device gave no answer, or refused"),
    ))]
async fn probe_modbus(
    State(api): State<Arc<Api>>,
    JsonBody(probe): JsonBody<ModbusProbe>,
) -> Result<Json<Value>, ApiError> {
    in_turn(&api, api.commissioning.probe_modbus(probe)).await
}

/// List up to 1,000 variables of an OPC UA server, with their values
#[utoipa::path(post, path = "/api/v1/probe/opcua", request_body = OpcuaProbe,
    responses(
        (status = 200, description = "What `millrace probe --json` prints", body = Object),
        (status = 424, description = "The server gave no answer, refused, or is `untrusted`"),
    ))]
async fn probe_opcua(
    State(api): State<Arc<Api>>,
    JsonBody(probe): JsonBody<OpcuaProbe>,
) -> Result<Json<Value>, ApiError> {
    in_turn(&api, api.commissioning.probe_opcua(probe)).await
}

/// Show the readings that an MQTT message would give
#[utoipa::path(post, path = "/api/v1/probe/mqtt", request_body = MapTrial,
    responses(
        (status = 200, description = "Nothing is stored", body = MapPreview),
        (status = 422, description = "The fragment has a mistake"),
    ))]
async fn preview_map(
    State(api): State<Arc<Api>>,
    JsonBody(trial): JsonBody<MapTrial>,
) -> Result<Json<MapPreview>, ApiError> {
    topic::check_name(&trial.topic).map_err(ApiError::bad_request)?;
    let payload = match &trial.payload {
        Some(payload) => payload.as_bytes().to_vec(),
        None => latest_payload(&api, &trial.topic)?,
    };
    let commissioning = api.commissioning.clone();
    api.backtests.run(move || commissioning.preview_map(&trial, &payload)).await.map(Json)
}

fn latest_payload(api: &Api, topic: &str) -> Result<Vec<u8>, ApiError> {
    match api.status.payloads().samples().into_iter().find(|sample| *sample.topic == *topic) {
        Some(sample) if sample.start.len() == sample.bytes => Ok(sample.start.to_vec()),
        Some(_) => Err(ApiError::bad_request("only the start of the latest payload is kept: give a `payload`")),
        None => Err(ApiError::not_found(format!("nothing has arrived on {}: give a `payload`", quote(topic)))),
    }
}
