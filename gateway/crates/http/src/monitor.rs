//! How the gateway itself is doing: its health, its store and its sources.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use millrace_net::access::Role;
use millrace_status::SourceReport;
use millrace_store::engine::Stats;
use serde::Serialize;
use utoipa::ToSchema;

use super::routes::{Routes, route};
use super::{Api, ApiError};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, None, health);
    route!(routes, Role::Read, store);
    route!(routes, Role::Read, sources);
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
}

/// 200 only while able to store, and otherwise 503 with the cause
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "Able to store", body = Health)))]
async fn health(State(api): State<Arc<Api>>) -> Result<Json<Health>, ApiError> {
    api.engine.health().map_err(|error| ApiError { status: StatusCode::SERVICE_UNAVAILABLE, ..error.into() })?;
    Ok(Json(Health { status: "ok" }))
}

/// The store: its budgets, what it retains, and what it has written
#[utoipa::path(get, path = "/api/v1/store", responses((status = 200, description = "As of now", body = Stats)))]
async fn store(State(api): State<Arc<Api>>) -> Json<Stats> {
    Json(api.engine.stats())
}

#[derive(Serialize, ToSchema)]
struct Sources {
    rows: Vec<SourceReport>,
}

/// Each link, device, client, uplink and notifier, with its state, counters and recent trouble
#[utoipa::path(get, path = "/api/v1/sources",
    responses((status = 200, description = "By kind and name", body = Sources)))]
async fn sources(State(api): State<Arc<Api>>) -> Json<Sources> {
    Json(Sources { rows: api.status.reports() })
}
