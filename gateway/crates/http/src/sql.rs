//! SQL: one statement in, and a table or a live feed out. Hanging up cancels the query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use millrace_model::text::printable_json;
use millrace_net::Backoff;
use millrace_net::access::Role;
use millrace_sql::{self as sql, Select, Statement, Type};
use millrace_store::query::Page;
use millrace_views::{Key, Named, Paging, SqlError, Table, Update};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::answer::{Delivery, csv_headers};
use super::routes::{Routes, route};
use super::sse::{self, Frames};
use super::{Api, ApiError, Caller, JsonBody, Params, csv, schemas};

const PAGE_WAIT_MAX: Duration = Duration::from_secs(30);

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, run_sql);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SqlRequest {
    /// One statement.
    sql: String,
}

/// A row, by column name.
#[derive(ToSchema)]
struct SqlRow {}

pub(super) fn failure(error: SqlError, statement: &str) -> ApiError {
    match error {
        SqlError::Statement(mistake) => ApiError::new(StatusCode::BAD_REQUEST, "bad_sql", mistake.explain(statement)),
        SqlError::Limit(_) => ApiError::new(StatusCode::BAD_REQUEST, "limit", error),
        SqlError::Busy(_) => ApiError::busy(error),
        SqlError::Panic(_) => ApiError::internal(error),
        SqlError::Query(error) => error.into(),
        SqlError::Store(error) => error.into(),
        SqlError::Cancelled | SqlError::File(_) => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", error),
    }
}

/// Run a SQL statement
///
/// A table answer also names its `columns`. With `EMIT`, the answer is server-sent events: `row` from a stream, or
/// `snapshot` and then `change` from a table. CREATE and DROP need the role `admin`.
#[utoipa::path(post, path = "/api/v1/sql", params(Delivery, super::people::Commented), request_body = SqlRequest,
    responses((status = 200, description = "The rows, or a feed of them",
        content((schemas::Table<SqlRow> = "application/json"), ("text/csv"), ("text/event-stream")))))]
async fn run_sql(
    State(api): State<Arc<Api>>,
    caller: Caller,
    params: Params,
    JsonBody(SqlRequest { sql: text }): JsonBody<SqlRequest>,
) -> Result<Response, ApiError> {
    let delivery = Delivery::of(&params)?;
    let views = api.views.clone();
    let cancel = api.views.cancellation();
    let _hang_up = cancel.clone().drop_guard();
    let table = match sql::parse(&text).map_err(|mistake| failure(mistake.into(), &text))? {
        Statement::Select(select) if select.emit.is_some() => return push(&api, &caller, *select, text).await,
        Statement::Select(select) => return pull(api, Arc::new((*select, text)), delivery).await,
        Statement::Create(view) => {
            caller.require(Role::Admin)?;
            views.create(*view, &text, super::people::author(&caller, &params)?, &cancel).await
        }
        Statement::Drop { shape, name, if_exists } => {
            caller.require(Role::Admin)?;
            views.drop_view(shape, &name, if_exists, super::people::author(&caller, &params)?).await
        }
        Statement::Show { shape, views_only } => api.queries.run(move || Ok(views.show(shape, views_only))).await?,
        Statement::Describe(name) => api.queries.run(move || Ok(views.describe(&name))).await?,
    };
    let table = table.map_err(|error| failure(error, &text))?;
    Ok(respond(&table, &delivery, encode(&api, &table, &delivery, true)?.into()))
}

fn encode(api: &Api, table: &Table, delivery: &Delivery, with_header: bool) -> Result<bytes::Bytes, ApiError> {
    if !delivery.is_csv {
        return api.budget.hold_answer(serde_json::to_vec(table).map_err(ApiError::internal)?);
    }
    delivery.admit_gaps(&table.answer)?;
    let header = with_header.then(|| table.columns.iter().map(|(name, _)| csv::guard(name).into_owned()).collect());
    let cell = |value: &sql::Value| match value {
        sql::Value::Text(text) => csv::guard(text).into_owned(),
        sql::Value::Time(time) => time.at_full_width(),
        _ => printable_json(&value.to_string()).into_owned(),
    };
    let mut out = ::csv::Writer::from_writer(Vec::new());
    for record in header.into_iter().chain(table.answer.rows.iter().map(|row| Vec::from_iter(row.iter().map(cell)))) {
        out.write_record(record).map_err(ApiError::internal)?;
    }
    api.budget.hold_answer(out.into_inner().map_err(ApiError::internal)?)
}

fn respond(table: &Table, delivery: &Delivery, body: Body) -> Response {
    match delivery.is_csv {
        true => ([(CONTENT_TYPE, "text/csv; charset=utf-8")], csv_headers(&table.answer), body).into_response(),
        false => ([(CONTENT_TYPE, "application/json")], body).into_response(),
    }
}

/// One page of JSON, or all pages as CSV.
async fn pull(api: Arc<Api>, query: Arc<(Select, String)>, delivery: Delivery) -> Result<Response, ApiError> {
    let limit = if delivery.is_csv { Some(Page::LIMIT_MAX / 2) } else { delivery.limit };
    let delivery = Arc::new(delivery);
    let for_pages = delivery.clone();
    let page = move |cursor: Option<String>, with_header: bool| {
        let api = api.clone();
        let query = query.clone();
        let delivery = for_pages.clone();
        let cancel = api.views.cancellation();
        async move {
            let _hang_up = cancel.clone().drop_guard();
            let workers = api.queries.clone();
            let read = move || {
                let table = api.views.pull(&query.0, &Paging { limit, cursor }, &cancel);
                let mut table = table.map_err(|error| failure(error, &query.1))?;
                let bytes = encode(&api, &table, &delivery, with_header)?;
                table.answer.rows = Vec::new();
                Ok((table, bytes))
            };
            workers.run(read).await
        }
    };
    let (first, start) = page(delivery.cursor.clone(), true).await?;
    if !delivery.is_csv {
        return Ok(respond(&first, &delivery, start.into()));
    }
    // An error from here on cuts the transfer off, which a client sees as a failure.
    let complete_from = first.answer.complete_from;
    let rest = stream::try_unfold(first.answer.next.clone(), move |cursor| {
        let page = page.clone();
        let next = cursor.map(|cursor| retry_while_busy(move || page(Some(cursor.clone()), false)));
        async move {
            let Some(next) = next else { return Ok(None) };
            match next.await.map_err(|error| error.message)? {
                (table, _) if table.answer.complete_from > complete_from => {
                    Err("eviction overtook the answer".to_owned())
                }
                (table, bytes) => Ok(Some((bytes, table.answer.next))),
            }
        }
    });
    Ok(respond(&first, &delivery, Body::from_stream(stream::iter([Ok(start)]).chain(rest))))
}

/// A transfer that has begun waits for memory that other queries hold, since it can no longer be refused cleanly.
async fn retry_while_busy<T, F: Future<Output = Result<T, ApiError>>>(attempt: impl Fn() -> F) -> Result<T, ApiError> {
    let started = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    loop {
        match attempt().await {
            Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE && started.elapsed() < PAGE_WAIT_MAX => {}
            outcome => return outcome,
        }
        backoff.wait().await;
    }
}

fn frames(columns: &[(String, Type)], updates: impl IntoIterator<Item = Update>) -> Frames {
    #[derive(Serialize)]
    struct Change<'a> {
        key: Key,
        row: Option<Named<'a>>,
    }
    let mut frames = Frames::default();
    for update in updates {
        match update {
            Update::Snapshot(table) => frames.event("snapshot", Some(table.answer.offset), &table),
            Update::Row(offset, row) => frames.event("row", Some(offset), &Named(columns, &row)),
            Update::Change(offset, key, row) => {
                frames.event("change", Some(offset), &Change { key, row: row.as_ref().map(|row| Named(columns, row)) });
            }
            Update::Gap(gap) => frames.event("gap", Some(gap.last_offset), &gap),
        }
    }
    frames
}

async fn push(api: &Api, caller: &Caller, select: Select, text: String) -> Result<Response, ApiError> {
    let views = api.views.clone();
    let cancel = api.views.cancellation();
    let hang_up = cancel.clone().drop_guard();
    let start = move || {
        let (push, snapshot) = views.push(&select, &cancel).map_err(|error| failure(error, &text))?;
        Ok((frames(&push.columns, snapshot), push))
    };
    let (snapshot, push) = api.queries.run(start).await?;
    let updates = stream::try_unfold((push, hang_up), async |(mut push, hang_up)| {
        if push.is_over() {
            return Ok(None);
        }
        push.ready().await;
        let step = spawn_blocking(move || push.step().map(|updates| (frames(&push.columns, updates), push)));
        let (frames, push) = step.await?.map_err(|error| failure(error, ""))?;
        Ok::<_, ApiError>(Some((frames, (push, hang_up))))
    });
    Ok(sse::respond(api, caller, stream::iter([Ok(snapshot)]).chain(updates)))
}

/// The feed of a table view, if there is one of that name.
pub(super) async fn view_changes(
    api: &Api,
    caller: &Caller,
    name: &str,
    params: &Params,
) -> Result<Response, ApiError> {
    let select = api.views.whole_view(name, &params.selector()?).map_err(|error| failure(error, ""))?;
    let missing = || ApiError::not_found(format!("there is no table {}", millrace_model::quote(name)));
    push(api, caller, select.ok_or_else(missing)?, String::new()).await
}
