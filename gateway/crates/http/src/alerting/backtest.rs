//! What candidate rules would have raised.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use millrace_derive::Settings;
use millrace_derive::rules::RuleSettings;
use millrace_model::settings::Problems;
use millrace_model::{Alert, Span, Time};
use millrace_net::access::Role;
use millrace_store::query::BacktestQuery;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::RelativeTime;
use crate::budget::Allowance;
use crate::encoder::RowEncoder;
use crate::routes::{Routes, route};
use crate::schemas::Table;
use crate::{Api, ApiError, JsonBody};

/// For the most alerts that a backtest may raise.
const WORKING_BYTES: usize = 44 << 20;

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, backtest);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Candidate {
    /// Each with the keys of a `[[rule]]` entry.
    #[schema(value_type = Vec<Object>)]
    rules: Vec<RuleSettings>,
    from: Option<RelativeTime>,
    to: Option<RelativeTime>,
    /// Acknowledge each alert as it clears, so that every episode is a row.
    #[serde(default)]
    acknowledge: bool,
}

/// Run rules over history, changing nothing
#[utoipa::path(post, path = "/api/v1/backtest", request_body = Candidate,
    responses((status = 200, description = "The rows that `alerts?all=true` would have held", body = Table<Alert>)))]
async fn backtest(State(api): State<Arc<Api>>, JsonBody(body): JsonBody<Candidate>) -> Result<Response, ApiError> {
    let settings = Settings { rules: body.rules, ..Settings::default() };
    let mut problems = Problems::default();
    let [from, to] = [body.from, body.to].map(|time| time.map(|time| time.0));
    settings.check(&mut problems);
    if settings.rules.is_empty() {
        problems.add("rules", "there are none");
    }
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        problems.add("from", "it is later than `to`");
    }
    if !problems.is_empty() {
        let lines =
            problems.0.iter().take(20).map(|it| format!("{}: {}", it.key.replacen("rule.", "rules.", 1), it.message));
        return Err(ApiError::bad_request(Vec::from_iter(lines).join("; ")));
    }
    let span = Span::between(from, to);
    // Cancelled when the client leaves, which drops this future, or when the gateway stops.
    let (reader, abandoned): (_, CancellationToken) = (api.reader.clone(), api.stop.child_token());
    let _waiting = abandoned.clone().drop_guard();
    let job = move |allowance: &mut Allowance| {
        allowance.need(WORKING_BYTES)?;
        let query = BacktestQuery { rules: settings.rules.clone(), span, acknowledge: body.acknowledge };
        let answer = reader.backtest(query, Time::now(), || abandoned.is_cancelled())?;
        RowEncoder::json("", answer, "")?.settle(allowance)
    };
    let (encoder, reservation) = api.budget.produce(&api.backtests, job).await?;
    Ok(([(CONTENT_TYPE, "application/json")], encoder.into_body(reservation)).into_response())
}
