//! What only an administrator may ask for: a reload and a backup.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use millrace_net::access::Role;
use serde::Serialize;
use tokio::sync::mpsc;
use utoipa::ToSchema;

use super::people::{Commented, author};
use super::routes::{Routes, route};
use super::{Api, ApiError, Caller, Params};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Admin, reload);
    route!(routes, Role::Admin, backup);
}

#[derive(Serialize, ToSchema)]
struct Reloaded {
    reloaded: bool,
}

/// Read the config file again
///
/// If it has a mistake, nothing changes, and the answer is 422 with the report.
#[utoipa::path(post, path = "/api/v1/reload", params(Commented),
    responses((status = 200, description = "It is in force", body = Reloaded)))]
async fn reload(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<Json<Reloaded>, ApiError> {
    api.commissioning.reload(author(&caller, &params)?).await?;
    Ok(Json(Reloaded { reloaded: true }))
}

/// Hands chunks to the client's connection, and blocks while that is behind.
struct ChunkWriter(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.blocking_send(Ok(chunk.to_vec())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A backup of everything acknowledged so far, for `millrace restore`
#[utoipa::path(get, path = "/api/v1/backup",
    responses((status = 200, description = "A failure cuts the transfer off", content_type = "application/x-tar")))]
async fn backup(State(api): State<Arc<Api>>) -> Result<Response, ApiError> {
    let permit = api.backups.clone().try_acquire_owned().map_err(|_| ApiError::busy("another backup is under way"))?;
    let (sender, mut chunks) = mpsc::channel(2);
    let views = api.views.clone();
    tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender.clone()));
        let outcome = views.backup(&mut out);
        // What a failure left in the buffer is not sent, so that an early one gets a status and its cause.
        drop(out.into_parts());
        drop(permit);
        if let Err(error) = outcome {
            tracing::warn!("a backup failed: {error}");
            let _ = sender.blocking_send(Err(error));
        }
    });
    let first = chunks.recv().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()));
    let first = first.map_err(|error| ApiError::internal(format!("the backup failed: {error}")))?;
    let body = stream::iter([Ok(first)]).chain(stream::poll_fn(move |context| chunks.poll_recv(context)));
    let headers = [
        ("content-type", "application/x-tar".to_owned()),
        ("millrace-about-bytes", api.engine.backup_bytes().to_string()),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}
