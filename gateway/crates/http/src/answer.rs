//! Runs a query and sends its rows: one page of JSON, or all pages as CSV.

use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use millrace_store::query::{Answer, Page, Queried, Reader};
use serde::Serialize;
use utoipa::IntoParams;

use super::budget::{Allowance, with_reservation};
use super::encoder::{MemoryCost, RowEncoder};
use super::{Api, ApiError, Params, Workers};

/// Rows that a CSV answer reads and holds at a time.
const CSV_PAGE_ROWS: usize = 20_000;

/// How any table answer is to be sent.
#[derive(Clone, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Delivery {
    /// Rows in a page: 10,000 unless given, and at most 250,000. `latest`, `snapshot`, thinned rows and CSV are whole.
    pub(super) limit: Option<usize>,
    /// The `next` of the page before.
    pub(super) cursor: Option<String>,
    /// `json` or `csv`.
    #[param(rename = "format", value_type = Option<String>)]
    pub(super) is_csv: bool,
    /// CSV has no place for `gaps`, so CSV that crosses damage is an error unless this is true.
    #[param(required = false)]
    allow_gaps: bool,
}

impl Delivery {
    /// For CSV.
    pub(super) fn admit_gaps<R>(&self, answer: &Answer<R>) -> Result<(), ApiError> {
        if !answer.gaps.is_empty() && !self.allow_gaps {
            let message =
                "the answer crosses damaged data: JSON lists the gaps, and allow_gaps=true gives the rest as CSV";
            return Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "damaged", message));
        }
        Ok(())
    }

    pub fn of(params: &Params) -> Result<Delivery, ApiError> {
        Ok(Delivery {
            limit: params.number("limit", 1..=u64::MAX)?.map(|limit| limit.try_into().unwrap_or(usize::MAX)),
            cursor: params.text("cursor")?.map(str::to_owned),
            is_csv: params.choice("format", &[("json", false), ("csv", true)])?.unwrap_or(false),
            allow_gaps: params.flag("allow_gaps")?,
        })
    }
}

/// Answers with what `query` gives, which runs on `workers`.
pub async fn respond<R: MemoryCost>(
    api: &Api,
    workers: &Workers,
    params: &Params,
    query: impl Fn(&Reader, &Page) -> Queried<Answer<R>> + Send + Sync + 'static,
) -> Result<Response, ApiError> {
    let paged = move |reader: &Reader, page: &Page, allowance: &mut Allowance| {
        allowance.need(R::working_bytes(page.limit()))?;
        Ok(query(reader, page)?)
    };
    respond_within(api, workers, params, paged).await
}

/// As [`respond`], for a query that says for itself how much memory it needs.
pub(super) async fn respond_within<R: MemoryCost>(
    api: &Api,
    workers: &Workers,
    params: &Params,
    query: impl Fn(&Reader, &Page, &mut Allowance) -> Result<Answer<R>, ApiError> + Send + Sync + 'static,
) -> Result<Response, ApiError> {
    respond_boxed(api, workers, params, Box::new(query)).await
}

type BoxedQuery<R> = Box<dyn Fn(&Reader, &Page, &mut Allowance) -> Result<Answer<R>, ApiError> + Send + Sync>;

/// Compiled once for each kind of row, and not for each query.
async fn respond_boxed<R: MemoryCost>(
    api: &Api,
    workers: &Workers,
    params: &Params,
    query: BoxedQuery<R>,
) -> Result<Response, ApiError> {
    let delivery = Delivery::of(params)?;
    let reader = api.reader.clone();
    if !delivery.is_csv {
        let page = Page::new(delivery.limit, delivery.cursor);
        let job = move |allowance: &mut Allowance| {
            RowEncoder::json("", query(&reader, &page, allowance)?, "")?.settle(allowance)
        };
        let (encoder, reservation) = api.budget.produce(workers, job).await?;
        return Ok(([(CONTENT_TYPE, "application/json")], encoder.into_body(reservation)).into_response());
    }

    let first_cursor = delivery.cursor.clone();
    let read = Arc::new(move |page: &Page, with_header: bool, allowance: &mut Allowance| {
        let mut answer = query(&reader, page, allowance)?;
        delivery.admit_gaps(&answer)?;
        let encoder = RowEncoder::csv(std::mem::take(&mut answer.rows), with_header)?.settle(allowance)?;
        Ok((encoder, answer))
    });
    let budget = api.budget.clone();
    let workers = workers.clone();
    let next_page = move |cursor: Option<String>, with_header: bool| {
        let budget = budget.clone();
        let workers = workers.clone();
        let read = read.clone();
        let page = Page::new(Some(CSV_PAGE_ROWS), cursor);
        async move {
            let job = move |allowance: &mut Allowance| read(&page, with_header, allowance);
            let ((encoder, answer), reservation) = budget.produce(&workers, job).await?;
            Ok::<_, ApiError>((encoder.into_chunks(reservation), answer))
        }
    };
    let (start, first) = next_page(first_cursor, true).await?;
    let complete_from = first.complete_from;
    // An error from here on cuts the transfer off, which a client sees as a failure.
    let rest = stream::try_unfold(first.next.clone(), move |cursor| {
        let next = cursor.map(|cursor| next_page(Some(cursor), false));
        async move {
            let Some(next) = next else { return Ok(None) };
            match next.await? {
                (_, page) if page.complete_from > complete_from => Err(ApiError::busy("eviction overtook the answer")),
                (chunks, page) => Ok(Some((chunks, page.next))),
            }
        }
    });
    let body = Body::from_stream(start.chain(rest.try_flatten()).map_err(|error| error.message));
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], csv_headers(&first), body).into_response())
}

/// Answers with what `job` gives, as JSON. It holds at most `working_bytes` while it runs.
pub(super) async fn respond_json<T: Serialize>(
    api: &Api,
    workers: &Workers,
    working_bytes: usize,
    job: impl Fn() -> Result<T, ApiError> + Send + Sync + 'static,
) -> Result<Response, ApiError> {
    let encode = move |allowance: &mut Allowance| {
        allowance.need(working_bytes)?;
        let answer = job()?;
        allowance.need_json_of(&answer)?;
        let json = serde_json::to_vec(&answer).map_err(ApiError::internal)?;
        allowance.keep(json.len())?;
        Ok(json)
    };
    let (json, reservation) = api.budget.produce(workers, encode).await?;
    Ok(([(CONTENT_TYPE, "application/json")], with_reservation(json, reservation)).into_response())
}

/// What JSON says beside the rows.
pub(super) fn csv_headers<R>(answer: &Answer<R>) -> AppendHeaders<Vec<(&'static str, String)>> {
    let count = |count: usize| (count > 0).then(|| count.to_string());
    let headers = [
        ("millrace-stream-id", Some(answer.stream_id.to_string())),
        ("millrace-offset", Some(answer.offset.to_string())),
        ("millrace-complete-from", answer.complete_from.map(|time| time.to_string())),
        ("millrace-unknown", count(answer.unknown.as_ref().map_or(0, Vec::len))),
        ("millrace-gaps", count(answer.gaps.len())),
    ];
    AppendHeaders(headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}
