//! A machine under repair: silences while the work lasts, and a fresh baseline after it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use millrace_derive::{Scope, Silence};
use millrace_model::settings::Period;
use millrace_model::{Pattern, Selector, Tags};
use millrace_net::access::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Id, derive, note};
use crate::people::{Commented, author};
use crate::routes::{Routes, route};
use crate::{Api, ApiError, Caller, JsonBody, Params};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, silences);
    route!(routes, Role::Operate, silence);
    route!(routes, Role::Operate, lift);
    route!(routes, Role::Operate, reset_baselines);
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a pattern or a list of patterns")]
enum Patterns {
    One(String),
    Many(Vec<String>),
}

fn scope(sensor: Option<Patterns>, machine: Option<String>, tags: Option<Tags>) -> Scope {
    let sensor = match sensor {
        Some(Patterns::One(pattern)) => Selector::one(pattern),
        Some(Patterns::Many(patterns)) => Selector(patterns.into_iter().map(Pattern).collect()),
        None => Selector::all(),
    };
    let mut tags = tags.unwrap_or_default();
    tags.extend(machine.map(|machine| ("machine".to_owned(), machine)));
    Scope { sensor, tags }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Silencing {
    sensor: Option<Patterns>,
    machine: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    tags: Option<Tags>,
    /// Such as `8h`.
    #[serde(rename = "for")]
    #[schema(value_type = String)]
    length: Period,
    comment: Option<String>,
    by: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Silences {
    rows: Vec<Silence>,
}

/// The silences in force
#[utoipa::path(get, path = "/api/v1/silences", responses((status = 200, description = "By id", body = Silences)))]
async fn silences(State(api): State<Arc<Api>>) -> Result<Json<Silences>, ApiError> {
    let mut rows = derive(&api, |deriver, _| Ok(Vec::from_iter(deriver.silences().cloned()))).await?;
    rows.sort_by_key(|silence| silence.id);
    Ok(Json(Silences { rows }))
}

/// Raise nothing on some sensors for a time
#[utoipa::path(post, path = "/api/v1/silences", request_body = Silencing,
    responses((status = 200, description = "The new silence", body = Silence)))]
async fn silence(
    State(api): State<Arc<Api>>,
    caller: Caller,
    JsonBody(body): JsonBody<Silencing>,
) -> Result<Json<Silence>, ApiError> {
    let scope = scope(body.sensor, body.machine, body.tags);
    let note = note(&caller, body.by, body.comment);
    derive(&api, move |deriver, turn| deriver.silence(scope, body.length.0, note, turn)).await.map(Json)
}

/// End a silence early
#[utoipa::path(delete, path = "/api/v1/silences/{id}", params(("id" = u64, Path), Commented),
    responses((status = 200, description = "The silence that was", body = Silence)))]
async fn lift(
    State(api): State<Arc<Api>>,
    Id(id): Id,
    caller: Caller,
    params: Params,
) -> Result<Json<Silence>, ApiError> {
    let note = author(&caller, &params)?;
    derive(&api, move |deriver, turn| deriver.lift(id, note, turn)).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resetting {
    sensor: Option<Patterns>,
    machine: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    tags: Option<Tags>,
    /// Left out, every rule that learns.
    rule: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Reset {
    /// How many baselines start again.
    reset: usize,
}

/// Learn some sensors' normal afresh, and clear the alerts of the rules that learn
#[utoipa::path(post, path = "/api/v1/baselines/reset", request_body = Resetting,
    responses((status = 200, description = "Done", body = Reset)))]
async fn reset_baselines(
    State(api): State<Arc<Api>>,
    JsonBody(body): JsonBody<Resetting>,
) -> Result<Json<Reset>, ApiError> {
    let scope = scope(body.sensor, body.machine, body.tags);
    let rule = body.rule;
    let reset = derive(&api, move |deriver, turn| deriver.reset_baselines(rule.as_deref(), &scope, turn)).await?;
    Ok(Json(Reset { reset }))
}
