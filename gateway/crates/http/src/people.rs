//! What people have written: the audit trail, and notes on a sensor's trend.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use millrace_model::{AuditRecord, Note, SensorNote, Time};
use millrace_net::access::Role;
use millrace_store::engine::EditError;
use millrace_store::query::Recorded;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::alerting::{Id, RelativeTime, note};
use super::answer::{Delivery, respond};
use super::csv::Row;
use super::encoder::MemoryCost;
use super::routes::{Routes, route};
use super::schemas::Table;
use super::{Api, ApiError, Caller, JsonBody, Params, SensorFilter, TimeRange};

/// A table of the journal is parsed whole, whatever the page.
pub(super) const PARSED_JOURNAL_BYTES: usize = 8 << 20;

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, audit);
    route!(routes, Role::Read, notes);
    route!(routes, Role::Operate, add_note);
    route!(routes, Role::Operate, delete_note);
}

/// Describes `comment=` in the OpenAPI document, for a change whose body has no place for one.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `author` reads")]
pub(super) struct Commented {
    /// Why, for the audit trail.
    comment: Option<String>,
}

/// Who is asking, with the request's `comment=`.
pub(super) fn author(caller: &Caller, params: &Params) -> Result<Note, ApiError> {
    let author = note(caller, None, params.text("comment")?.map(str::to_owned));
    author.check().map_err(|error| ApiError::bad_parameter("comment", error))?;
    Ok(author)
}

impl From<EditError> for ApiError {
    fn from(error: EditError) -> ApiError {
        match error {
            EditError::Invalid(_) => ApiError::bad_request(error),
            EditError::NotFound(_) => ApiError::not_found(error),
            EditError::Full(_) | EditError::Overtaken => ApiError::conflict(error),
            EditError::Evicted(_) => ApiError::new(StatusCode::GONE, "evicted", error),
            EditError::Memory(exhausted) => exhausted.into(),
            EditError::Store(error) => error.into(),
        }
    }
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes")]
struct AuditRow {
    offset: u64,
    #[serde(flatten)]
    record: AuditRecord,
}

impl Row for Recorded<AuditRecord> {
    const COLUMNS: &[&str] = &["time", "by", "action", "subject", "before", "after", "comment", "offset"];
}

impl MemoryCost for Recorded<AuditRecord> {
    const MAY_BE_HUGE: bool = true;

    fn working_bytes(_: usize) -> usize {
        PARSED_JOURNAL_BYTES
    }
}

impl Row for SensorNote {
    const COLUMNS: &[&str] = &["sensor", "time", "text", "by", "written_at", "id"];
}

impl MemoryCost for SensorNote {
    fn working_bytes(_: usize) -> usize {
        PARSED_JOURNAL_BYTES
    }

    fn heap_bytes(&self) -> usize {
        self.sensor.len() + self.text.len() + self.by.as_ref().map_or(0, String::len)
    }
}

/// Who changed what, and when
#[utoipa::path(get, path = "/api/v1/audit", params(TimeRange, Delivery),
    responses((status = 200, description = "Oldest first", body = Table<AuditRow>)))]
async fn audit(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let span = params.range()?.span();
    respond(&api, &api.scans, &params, move |reader, page| reader.audit(span, page)).await
}

/// Remarks on sensors' trends
#[utoipa::path(get, path = "/api/v1/notes", params(SensorFilter, TimeRange, Delivery),
    responses((status = 200, description = "By sensor and time", body = Table<SensorNote>)))]
async fn notes(State(api): State<Arc<Api>>, params: Params) -> Result<Response, ApiError> {
    let selector = params.selector()?;
    let span = params.range()?.span();
    respond(&api, &api.scans, &params, move |reader, page| reader.notes(&selector, span, page)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewNote {
    /// One sensor's name.
    sensor: String,
    /// Left out, now.
    time: Option<RelativeTime>,
    text: String,
    by: Option<String>,
}

/// Write a remark on a sensor's trend, which outlives its readings
#[utoipa::path(post, path = "/api/v1/notes", request_body = NewNote,
    responses((status = 200, description = "The new note", body = SensorNote)))]
async fn add_note(
    State(api): State<Arc<Api>>,
    caller: Caller,
    JsonBody(body): JsonBody<NewNote>,
) -> Result<Json<SensorNote>, ApiError> {
    let time = body.time.map_or_else(Time::now, |time| time.0);
    let by = note(&caller, body.by, None).by;
    Ok(Json(api.engine.add_note(body.sensor, time, body.text, by).await?))
}

/// Delete a note
#[utoipa::path(delete, path = "/api/v1/notes/{id}", params(("id" = u64, Path), Commented),
    responses((status = 200, description = "The note that was", body = SensorNote)))]
async fn delete_note(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    Id(id): Id,
) -> Result<Json<SensorNote>, ApiError> {
    Ok(Json(api.engine.delete_note(id, author(&caller, &params)?).await?))
}
