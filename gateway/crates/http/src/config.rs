//! The config in force, and the fragments that add to it while the gateway runs.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use millrace_model::{RuleOverride, quote};
use millrace_net::access::Role;

use super::body::TextBody;
use super::people::{Commented, author};
use super::routes::{Routes, route};
use super::{Api, ApiError, Caller, ConfigInForce, ConfigPart, FragmentChange, FragmentChanged, Params, PartOrigin};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Admin, config_in_force);
    route!(routes, Role::Admin, fragment);
    route!(routes, Role::Admin, put_fragment);
    route!(routes, Role::Admin, delete_fragment);
}

/// The config in force, with where each part came from
#[utoipa::path(get, path = "/api/v1/config",
    responses((status = 200, description = "Secrets are hidden", body = ConfigInForce)))]
async fn config_in_force(State(api): State<Arc<Api>>) -> Result<Json<ConfigInForce>, ApiError> {
    let (commissioning, overrides) = (api.commissioning.clone(), api.reader.overrides()?);
    let mut in_force = api.backtests.run(move || Ok(commissioning.config_in_force())).await?;
    in_force.parts.extend(overrides.into_iter().map(|row| override_part(row.record)));
    Ok(Json(in_force))
}

fn override_part(RuleOverride { rule, sensor, limits: mut settings, note }: RuleOverride) -> ConfigPart {
    settings.insert("match".to_owned(), sensor.0.into_iter().map(|pattern| pattern.0).collect());
    let section = "rule.overrides".to_owned();
    ConfigPart {
        section,
        is_entry: true,
        origin: PartOrigin::Override,
        source: rule,
        line: None,
        by: note.by,
        settings,
    }
}

/// A fragment, as it was sent
#[utoipa::path(get, path = "/api/v1/config/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "Its text", content_type = "application/toml")))]
async fn fragment(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Result<Response, ApiError> {
    let found = api.reader.fragments()?.into_iter().find(|row| row.record.name == name);
    let found = found.ok_or_else(|| ApiError::not_found(format!("there is no fragment {}", quote(&name))))?;
    Ok(([(CONTENT_TYPE, "application/toml; charset=utf-8")], found.record.toml).into_response())
}

/// Add or replace a fragment
///
/// It may hold `[[modbus]]`, `[[opcua]]`, `[[mqtt.map]]`, `[[sensor]]` and `[[rule]]`, and is checked with the rest.
#[utoipa::path(put, path = "/api/v1/config/{name}",
    params(
        ("name" = String, Path),
        ("dry_run" = Option<bool>, Query, description = "Only check it"),
        ("replaces" = Option<u64>, Query, description = "The `offset` that it must still have; 0 if it must be new"),
        Commented,
    ),
    request_body(content = String, content_type = "application/toml"),
    responses(
        (status = 200, description = "It is in force", body = FragmentChanged),
        (status = 409, description = "`replaces` does not hold, or there is no room for it"),
        (status = 422, description = "Each mistake is shown with its line, and nothing has changed"),
    ))]
async fn put_fragment(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    caller: Caller,
    params: Params,
    TextBody(toml): TextBody,
) -> Result<Json<FragmentChanged>, ApiError> {
    change(&api, name, Some(toml), &caller, &params).await
}

/// Delete a fragment. What its sensors have stored stays
#[utoipa::path(delete, path = "/api/v1/config/{name}",
    params(
        ("name" = String, Path),
        ("replaces" = Option<u64>, Query, description = "The `offset` that it must still have"),
        Commented,
    ),
    responses((status = 200, description = "It is gone", body = FragmentChanged)))]
async fn delete_fragment(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    caller: Caller,
    params: Params,
) -> Result<Json<FragmentChanged>, ApiError> {
    change(&api, name, None, &caller, &params).await
}

async fn change(
    api: &Api,
    name: String,
    toml: Option<String>,
    caller: &Caller,
    params: &Params,
) -> Result<Json<FragmentChanged>, ApiError> {
    let (replaces, dry_run) = (params.offset("replaces")?, params.flag("dry_run")?);
    let change = FragmentChange { name, toml, author: author(caller, params)?, replaces, dry_run };
    api.commissioning.change_fragment(change).await.map(Json)
}
