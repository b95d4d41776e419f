//! The rules, and what each is doing about each sensor.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use millrace_derive::{Refusal, WatchRow};
use millrace_model::{Matcher, quote};
use millrace_net::access::Role;
use serde::Serialize;
use utoipa::ToSchema;

use super::derive;
use crate::routes::{Routes, route};
use crate::{Api, ApiError, Params, SensorFilter};

/// The rows are made on the writer's thread, so a page is never longer than this.
const ROWS_MAX: usize = 10_000;

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, rules);
}

#[derive(Serialize, ToSchema)]
struct Rules {
    /// As the config gives them.
    #[schema(value_type = Vec<Object>)]
    rules: Vec<serde_json::Value>,
    rows: Vec<WatchRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

/// For each rule and sensor: whether it is judging, learning, gated or blind, why, and its limits
#[utoipa::path(get, path = "/api/v1/rules",
    params(SensorFilter, ("rule" = Option<String>, Query, description = "Only the rule of this name")),
    responses((status = 200, description = "By sensor and rule", body = Rules)))]
async fn rules(State(api): State<Arc<Api>>, params: Params) -> Result<Json<Rules>, ApiError> {
    let selector = params.selector()?;
    let only = params.text("rule")?.map(str::to_owned);
    let limit = params.number("limit", 1..=usize::MAX)?.unwrap_or(ROWS_MAX).min(ROWS_MAX);
    let after = params.parse("cursor", |text| {
        let sensor = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        sensor.ok_or_else(|| format!("{} is not the `next` of an answer", quote(text)))
    })?;
    let names = Matcher::new(&selector);
    let matches = api.engine.matches(selector).await?;
    let answer = derive(&api, move |deriver, turn| {
        let chosen = |name: &String| only.as_ref().is_none_or(|only| only == name);
        let rules = deriver.settings().rules.iter().filter(|rule| chosen(&rule.name)).map(|rule| rule.to_json());
        let mut answer = Rules { rules: rules.collect(), rows: Vec::new(), next: None };
        if let Some(name) = only.as_ref().filter(|_| answer.rules.is_empty()) {
            return Err(Refusal::NotFound(format!("there is no rule {}", quote(name))));
        }
        for mut rows in deriver.report(|sensor| matches.includes(sensor), after.as_deref(), turn.now) {
            rows.retain(|row| chosen(&row.rule));
            if answer.rows.len() >= limit && !rows.is_empty() {
                answer.next = answer.rows.last().map(|row| URL_SAFE_NO_PAD.encode(&row.sensor));
                break;
            }
            answer.rows.append(&mut rows);
        }
        if answer.next.is_none() {
            let unlisted = deriver.report_unlisted(|name| names.matches(name));
            answer.rows.extend(unlisted.into_iter().filter(|row| chosen(&row.rule)));
        }
        Ok(answer)
    });
    answer.await.map(Json)
}
