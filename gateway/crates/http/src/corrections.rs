//! Correcting history, and the list of the corrections that have been made.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use millrace_net::access::Role;
use millrace_store::engine::Corrected;
use millrace_store::query::Recorded;
use millrace_store::tables::{Correction, CorrectionRecord};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::alerting::{RelativeTime, note};
use super::answer::{Delivery, respond};
use super::csv::Row;
use super::encoder::MemoryCost;
use super::people::PARSED_JOURNAL_BYTES;
use super::routes::{Routes, route};
use super::schemas::Table;
use super::{Api, ApiError, Caller, JsonBody, Params, SensorFilter, TimeRange};

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, corrections);
    route!(routes, Role::Engineer, correct);
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes")]
struct CorrectionRow {
    offset: u64,
    #[serde(flatten)]
    record: CorrectionRecord,
}

impl Row for Recorded<CorrectionRecord> {
    const COLUMNS: &[&str] =
        &["time", "by", "sensor", "from", "to", "scale", "bias", "rename", "readings", "comment", "offset"];
}

impl MemoryCost for Recorded<CorrectionRecord> {
    fn working_bytes(_: usize) -> usize {
        PARSED_JOURNAL_BYTES
    }

    fn heap_bytes(&self) -> usize {
        let Correction { sensor, rename, note, .. } = &self.record.correction;
        [rename, &note.by, &note.comment].into_iter().flatten().chain([sensor]).map(String::len).sum()
    }
}

/// The corrections that were made between `from` and `to`
#[utoipa::path(get, path = "/api/v1/corrections", params(SensorFilter, TimeRange, Delivery),
    responses((status = 200, description = "Oldest first", body = Table<CorrectionRow>)))]
async fn corrections(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let span = params.range()?.span();
    respond(&api, &api.scans, &params, move |reader, page| reader.corrections(&selector, span, page)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewCorrection {
    /// A name, in which `*` matches any run of characters.
    sensor: String,
    /// Included.
    from: Option<RelativeTime>,
    /// Not included.
    to: Option<RelativeTime>,
    /// Each value becomes value × scale + bias.
    scale: Option<f64>,
    bias: Option<f64>,
    /// The sensor to move the readings to. Where it and `sensor` end in `*`, a prefix is replaced.
    rename: Option<String>,
    comment: Option<String>,
    by: Option<String>,
    /// As the parameter.
    #[serde(default)]
    dry_run: bool,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `correct` reads")]
struct DryRun {
    /// Only say how many readings it would change, or why it would be refused.
    dry_run: Option<bool>,
}

/// Withdraw, rescale or rename stored readings
///
/// Without `scale`, `bias` or `rename`, the readings are withdrawn. A range that reaches behind retention gets 410.
#[utoipa::path(post, path = "/api/v1/corrections", params(DryRun), request_body = NewCorrection,
    responses((status = 200, description = "The correction is on disk", body = Corrected)))]
async fn correct(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    JsonBody(body): JsonBody<NewCorrection>,
) -> Result<Json<Corrected>, ApiError> {
    let NewCorrection { sensor, from, to, scale, bias, rename, comment, by, dry_run } = body;
    let (from, to) = (from.map(|time| time.0), to.map(|time| time.0));
    let correction = Correction { sensor, from, to, scale, bias, rename, note: note(&caller, by, comment) };
    Ok(Json(api.engine.correct(correction, params.flag("dry_run")? || dry_run).await?))
}
