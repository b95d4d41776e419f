//! The dashboard's boards, which the gateway keeps so that every screen shows the same.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;
use millrace_model::settings::Period;
use millrace_model::{Board, BoardItem};
use millrace_net::access::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer::respond_json;
use super::people::{Commented, author};
use super::routes::{Routes, route};
use super::{Api, ApiError, Caller, JsonBody, Params};

/// For all the boards that the store admits, parsed and then as JSON.
const WORKING_BYTES: usize = 2 << 20;

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, boards);
    route!(routes, Role::Operate, put_board);
    route!(routes, Role::Operate, delete_board);
}

#[derive(Serialize, ToSchema)]
struct Boards {
    rows: Vec<Board>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewBoard {
    /// How far back its trends reach, such as `8h`.
    #[schema(value_type = String)]
    span: Period,
    items: Vec<BoardItem>,
}

#[derive(Serialize, ToSchema)]
struct BoardChanged {
    /// Of the event that stored the change.
    offset: u64,
}

/// The saved boards of trends and values
#[utoipa::path(get, path = "/api/v1/boards", responses((status = 200, description = "By name", body = Boards)))]
async fn boards(State(api): State<Arc<Api>>) -> Result<Response, ApiError> {
    let reader = api.reader.clone();
    respond_json(&api, &api.lookups, WORKING_BYTES, move || {
        Ok(Boards { rows: reader.boards()?.into_iter().map(|board| board.record).collect() })
    })
    .await
}

/// Save a board, in place of any of that name
#[utoipa::path(put, path = "/api/v1/boards/{name}", params(("name" = String, Path), Commented), request_body = NewBoard,
    responses((status = 200, description = "It is on disk", body = BoardChanged)))]
async fn put_board(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    caller: Caller,
    params: Params,
    JsonBody(body): JsonBody<NewBoard>,
) -> Result<Json<BoardChanged>, ApiError> {
    let board = Board { name, span: body.span, items: body.items };
    Ok(Json(BoardChanged { offset: api.engine.put_board(board, author(&caller, &params)?).await? }))
}

/// Delete a board
#[utoipa::path(delete, path = "/api/v1/boards/{name}", params(("name" = String, Path), Commented),
    responses((status = 200, description = "It is gone, and the audit trail keeps what it was", body = BoardChanged)))]
async fn delete_board(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    caller: Caller,
    params: Params,
) -> Result<Json<BoardChanged>, ApiError> {
    Ok(Json(BoardChanged { offset: api.engine.delete_board(&name, author(&caller, &params)?).await? }))
}
