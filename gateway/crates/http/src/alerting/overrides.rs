//! Limits that a person sets at run time, for some of a rule's sensors.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use millrace_derive::OverrideRow;
use millrace_derive::rules::OverrideSettings;
use millrace_model::settings::plain_words;
use millrace_model::{Offset, RuleOverride, Selector};
use millrace_net::access::Role;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{derive, note};
use crate::people::{Commented, author};
use crate::routes::{Routes, route};
use crate::{Api, ApiError, Caller, JsonBody, Params, SensorFilter};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, overrides);
    route!(routes, Role::Engineer, set_override);
    route!(routes, Role::Engineer, remove_override);
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes")]
struct Overriding {
    above: Option<f64>,
    below: Option<f64>,
    /// `above`, `below` or both.
    critical: Option<std::collections::BTreeMap<String, f64>>,
    deadband: Option<f64>,
    /// Such as `30s`.
    r#for: Option<String>,
    clear_after: Option<String>,
    after: Option<String>,
    comment: Option<String>,
    by: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Overridden {
    /// Of the event that stored the change.
    #[schema(value_type = u64)]
    offset: Offset,
}

#[derive(Serialize, ToSchema)]
struct Overrides {
    rows: Vec<OverrideRow>,
}

fn placed(place: &str, cause: &str) -> String {
    if matches!(place, "" | ".") { cause.to_owned() } else { format!("{place}: {cause}") }
}

fn refusal(message: String) -> ApiError {
    ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_override", message)
}

/// Every way to say "all" names the same override.
fn sensors(params: &Params) -> Result<Selector, ApiError> {
    let selector = params.selector()?;
    Ok(if selector.is_all() { Selector::one("*") } else { selector })
}

fn take_text(body: &mut Map<String, Value>, key: &str) -> Result<Option<String>, ApiError> {
    match body.remove(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(refusal(placed(key, "it must be text"))),
    }
}

/// The overrides that people have set
#[utoipa::path(get, path = "/api/v1/overrides", responses((status = 200, description = "By rule", body = Overrides)))]
async fn overrides(State(api): State<Arc<Api>>) -> Result<Json<Overrides>, ApiError> {
    derive(&api, |deriver, _| Ok(Overrides { rows: deriver.overrides().collect() })).await.map(Json)
}

/// Give some of a rule's sensors other limits, and judge them at once
///
/// It replaces the override of the same rule and patterns, and beats the config.
#[utoipa::path(put, path = "/api/v1/rules/{name}/override", params(("name" = String, Path), SensorFilter),
    request_body = Overriding,
    responses(
        (status = 200, description = "It is in force", body = Overridden),
        (status = 422, description = "The key at fault is named, and nothing has changed"),
    ))]
async fn set_override(
    State(api): State<Arc<Api>>,
    Path(rule): Path<String>,
    caller: Caller,
    params: Params,
    JsonBody(mut limits): JsonBody<Map<String, Value>>,
) -> Result<Json<Overridden>, ApiError> {
    let note = note(&caller, take_text(&mut limits, "by")?, take_text(&mut limits, "comment")?);
    note.check().map_err(|error| refusal(error.to_string()))?;
    if let Err(error) = serde_path_to_error::deserialize::<_, OverrideSettings>(Value::Object(limits.clone())) {
        return Err(refusal(placed(&error.path().to_string(), &plain_words(&error.inner().to_string()))));
    }
    limits.retain(|_, value| !value.is_null());

    let new = RuleOverride { rule, sensor: sensors(&params)?, limits, note };
    let (problems, new) = derive(&api, move |deriver, _| Ok((deriver.check_override(&new)?, new))).await?;
    if !problems.is_empty() {
        let lines = problems.0.iter().take(20).map(|problem| placed(&problem.key, &problem.message));
        return Err(refusal(Vec::from_iter(lines).join("; ")));
    }
    Ok(Json(Overridden { offset: api.engine.set_override(new).await? }))
}

/// Remove the override of exactly these patterns, and judge its sensors at once
#[utoipa::path(delete, path = "/api/v1/rules/{name}/override", params(("name" = String, Path), SensorFilter, Commented),
    responses((status = 200, description = "It is gone", body = Overridden)))]
async fn remove_override(
    State(api): State<Arc<Api>>,
    Path(rule): Path<String>,
    caller: Caller,
    params: Params,
) -> Result<Json<Overridden>, ApiError> {
    let offset = api.engine.remove_override(&rule, &sensors(&params)?, author(&caller, &params)?).await?;
    Ok(Json(Overridden { offset }))
}
