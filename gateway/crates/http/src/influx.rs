//! What InfluxDB's clients expect besides writing: `/query`, `/ping`, `/health`, and errors in their own shapes.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use millrace_influxql::{Layout, Parameters, Query};
use millrace_model::quote;
use millrace_net::access::Role;
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};

use super::routes::{Routes, route};
use super::{Api, ApiError, Caller, Params, Payload};

/// Clients choose their dialect by it.
const VERSION: &str = "1.8.10";
const CHUNK_ROWS_DEFAULT: usize = 10_000;
/// Room for the longest query with every byte escaped, and for its parameters.
const FORM_BYTES_MAX: usize = 256 << 10;

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, influx_query);
    route!(routes, Role::Read, influx_posted_query);
    route!(routes, None, influx_ping);
    route!(routes, None, influx_health);
}

/// An error of InfluxDB's 1.x API.
#[derive(Serialize, ToSchema)]
pub(super) struct InfluxError<'a> {
    /// The same as `message`.
    error: &'a str,
    code: &'a str,
    message: &'a str,
}

/// An error of InfluxDB's 2.x API, with the usual error beside it.
#[derive(Serialize, ToSchema)]
pub(super) struct InfluxErrorV2<'a> {
    /// One of InfluxDB's codes.
    code: &'a str,
    message: &'a str,
    error: &'a ApiError,
}

/// The version of InfluxDB's API that a path belongs to.
#[derive(Clone, Copy)]
pub(super) enum Dialect {
    V1,
    V2,
}

impl Dialect {
    pub fn of(path: &str) -> Option<Dialect> {
        match path {
            "/write" | "/query" | "/ping" | "/health" => Some(Dialect::V1),
            _ => path.starts_with("/api/v2/").then_some(Dialect::V2),
        }
    }

    /// Gives a response this API's headers, and an error its shape, wherever on the request's way it arose.
    pub fn dress(self, path: &str, mut response: Response) -> Response {
        if let Some(mut error) = response.extensions_mut().remove::<ApiError>() {
            if path == "/api/v2/query" && error.status == StatusCode::NOT_FOUND {
                error.message = "Flux is not supported: send InfluxQL to /query".to_owned();
            }
            let message = error.message.as_str();
            let (head, _) = response.into_parts();
            let body = match self {
                Dialect::V1 => Json(InfluxError { error: message, code: error.code, message }).into_response(),
                Dialect::V2 => {
                    Json(InfluxErrorV2 { code: v2_code(error.status), message, error: &error }).into_response()
                }
            };
            response = Response::from_parts(head, body.into_body());
            response.headers_mut().remove(axum::http::header::CONTENT_LENGTH);
            // Some clients log only this.
            let summary = message.chars().take(256).map(|it| if it.is_ascii_graphic() { it } else { ' ' });
            if let Ok(summary) = HeaderValue::try_from(String::from_iter(summary)) {
                response.headers_mut().insert("x-influxdb-error", summary);
            }
        }
        response.headers_mut().insert("x-influxdb-version", HeaderValue::from_static(VERSION));
        response.headers_mut().insert("x-influxdb-build", HeaderValue::from_static("OSS"));
        response
    }
}

fn v2_code(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "unauthorized",
        403 => "forbidden",
        404 => "not found",
        405 => "method not allowed",
        413 => "request too large",
        415 => "unsupported media type",
        429 => "too many requests",
        503 | 507 => "unavailable",
        ..500 => "invalid",
        _ => "internal error",
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `answer` reads")]
struct InfluxQuestion {
    /// Statements in InfluxQL, between semicolons.
    q: Option<String>,
    /// Any name means the one store.
    db: Option<String>,
    /// Gives times as numbers of ns, u, ms, s, m or h.
    epoch: Option<String>,
    /// Gives a JSON document on each line.
    chunked: Option<bool>,
    /// Rows in each of those: 10,000 unless given.
    chunk_size: Option<u64>,
    /// A JSON object with the value of each `$name`.
    params: Option<String>,
}

/// InfluxDB 1.x query API
#[utoipa::path(get, path = "/query", params(InfluxQuestion),
    responses((status = 200, description = "`results`, each with its `series` or its `error`", body = Object)))]
async fn influx_query(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<Response, ApiError> {
    answer(api, caller, params, None).await
}

/// InfluxDB 1.x query API, with the parameters in the address or in a form
///
/// The role `ingest` may send `CREATE DATABASE`, which does nothing, and `SHOW DATABASES`.
#[utoipa::path(post, path = "/query", params(InfluxQuestion),
    responses((status = 200, description = "`results`, each with its `series` or its `error`", body = Object)))]
async fn influx_posted_query(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    form: Payload,
) -> Result<Response, ApiError> {
    answer(api, caller, params, Some(form)).await
}

async fn answer(api: Arc<Api>, caller: Caller, params: Params, form: Option<Payload>) -> Result<Response, ApiError> {
    // A writer's CREATE DATABASE must not wait behind long queries.
    let (query, params) = api.lookups.run(move || parse(params, form)).await?;
    if query.reads() {
        caller.require(Role::Read)?;
    }
    if query.creates_database() {
        caller.require(Role::Ingest)?;
    }
    let layout = layout(&params)?;
    let database = params.text("db")?.map(str::to_owned);
    let workers = if query.reads() { api.queries.clone() } else { api.lookups.clone() };
    let cancel = api.views.cancellation();
    let _hang_up = cancel.clone().drop_guard();
    let run = move || {
        let json = api.views.pulls(&cancel).and_then(|pulls| query.run(pulls, database.as_deref(), layout));
        api.budget.hold_answer(json.map_err(|error| super::sql::failure(error, ""))?)
    };
    Ok(([(CONTENT_TYPE, "application/json")], workers.run(run).await?).into_response())
}

fn parse(mut params: Params, form: Option<Payload>) -> Result<(Query, Params), ApiError> {
    if let Some(form) = form {
        let content = form.content()?;
        if content.len() > FORM_BYTES_MAX {
            let message = format!("the form is larger than {} KiB", FORM_BYTES_MAX >> 10);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
        }
        params.overlay_form(&content);
    }
    let text = params.text("q")?.filter(|text| !text.trim().is_empty());
    let text = text.ok_or_else(|| ApiError::bad_request("missing required parameter \"q\""))?;
    // Clients that have no parameters to bind send `null`, or nothing.
    let read = |json: &str| serde_json::from_str::<Option<Parameters>>(if json.is_empty() { "null" } else { json });
    let bound = params.parse("params", read)?.flatten().unwrap_or_default();
    let query = Query::parse(text, &bound).map_err(ApiError::bad_request)?;
    Ok((query, params))
}

fn layout(params: &Params) -> Result<Layout, ApiError> {
    let epoch = |unit: &str| match unit {
        "" | "rfc3339" => Ok(None),
        _ => Layout::unit_ns(unit).map(Some).ok_or_else(|| format!("{} is not one of ns, u, ms, s, m, h", quote(unit))),
    };
    let asked_rows = params.number("chunk_size", 0..=usize::MAX)?.filter(|rows| *rows > 0);
    let chunk_rows = if params.flag("chunked")? { asked_rows.unwrap_or(CHUNK_ROWS_DEFAULT) } else { 0 };
    Ok(Layout { epoch_ns: params.parse("epoch", epoch)?.flatten(), chunk_rows: NonZeroUsize::new(chunk_rows) })
}

#[derive(Serialize, ToSchema)]
struct InfluxVersion {
    version: &'static str,
}

/// Tells an InfluxDB client that the gateway is there
#[utoipa::path(get, path = "/ping", params(("verbose" = Option<bool>, Query, description = "Answer 200, with a body")),
    responses((status = 200, description = "It is", body = InfluxVersion), (status = 204, description = "It is")))]
async fn influx_ping(params: Params) -> Response {
    match params.all("verbose").next() {
        None | Some("" | "0" | "false") => StatusCode::NO_CONTENT.into_response(),
        Some(_) => Json(InfluxVersion { version: VERSION }).into_response(),
    }
}

#[derive(Serialize, ToSchema)]
struct InfluxHealth {
    name: &'static str,
    /// `pass` or `fail`.
    status: &'static str,
    message: String,
    /// Always empty.
    checks: Vec<String>,
    version: &'static str,
}

/// What `/healthz` says, as InfluxDB's clients read it
#[utoipa::path(get, path = "/health", responses(
    (status = 200, description = "Able to store", body = InfluxHealth),
    (status = 503, description = "Not able to store", body = InfluxHealth),
))]
async fn influx_health(State(api): State<Arc<Api>>) -> (StatusCode, Json<InfluxHealth>) {
    let (code, status, message) = match api.engine.health() {
        Ok(_) => (StatusCode::OK, "pass", "ready for queries and writes".to_owned()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, "fail", error.to_string()),
    };
    (code, Json(InfluxHealth { name: "millrace", status, message, checks: Vec::new(), version: VERSION }))
}
