//! The routes of rules and of the people who answer them. Listing and following alerts are plain reads, and live elsewhere.

mod actions;
mod backtest;
mod figures;
mod overrides;
mod pins;
mod rules;
mod silences;
mod spectrum;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use millrace_derive::{Deriver, Refusal, Turn};
use millrace_model::{Note, Time, TimeError, quote};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::routes::Routes;
use super::{Api, ApiError, Caller};

pub(super) fn routes(routes: &mut Routes) {
    actions::routes(routes);
    backtest::routes(routes);
    figures::routes(routes);
    overrides::routes(routes);
    pins::routes(routes);
    rules::routes(routes);
    silences::routes(routes);
    spectrum::routes(routes);
}

/// Runs `work` on the writer's thread, and answers once what it emitted is on disk.
async fn derive<T: Send + 'static>(
    api: &Api,
    work: impl FnOnce(&mut Deriver, &mut Turn<'_>) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    let turn = api
        .engine
        .with_deriver(|deriver, now, next_offset, events| work(deriver, &mut Turn { now, next_offset, events }));
    turn.await?.map_err(|refusal| match refusal {
        Refusal::Invalid(message) => ApiError::bad_request(message),
        Refusal::NotFound(message) => ApiError::not_found(message),
        Refusal::Conflict(message) => ApiError::new(StatusCode::CONFLICT, "conflict", message),
    })
}

/// A name that the client gives is recorded beside the one that it has proved, never in its place.
pub(super) fn note(caller: &Caller, by: Option<String>, comment: Option<String>) -> Note {
    let by = by.filter(|by| !by.is_empty()).map_or_else(|| caller.name(), |by| format!("{by} ({})", caller.name()));
    Note { by: Some(by), comment: comment.filter(|comment| !comment.is_empty()) }
}

/// The `{id}` of a path.
pub(super) struct Id(pub u64);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Id, ApiError> {
        let path = axum::extract::Path::<String>::from_request_parts(parts, state).await;
        let text = path.map(|path| path.0).unwrap_or_default();
        text.parse().map(Id).map_err(|_| ApiError::not_found(format!("{} is not an id", quote(&text))))
    }
}

/// RFC 3339, an epoch number, `now`, or a distance from now such as `-15m`.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "Value")]
#[schema(value_type = String)]
pub(super) struct RelativeTime(pub Time);

impl TryFrom<Value> for RelativeTime {
    type Error = TimeError;

    fn try_from(value: Value) -> Result<RelativeTime, TimeError> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Time::parse_relative(&text, Time::now()).map(RelativeTime)
    }
}
