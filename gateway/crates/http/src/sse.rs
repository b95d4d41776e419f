//! Server-sent events.
//!
//! A feed is asked for more only when the client has taken what came before, so a slow reader holds one chunk.

use std::convert::Infallible;
use std::future::ready;
use std::io::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use millrace_model::Offset;
use serde::Serialize;

use super::budget::Allowance;
use super::error::ErrorAnswer;
use super::{Api, ApiError, Caller};

/// A quiet feed sends a comment this often, so that both ends notice a dead link.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Events on their way out together.
#[derive(Default)]
pub struct Frames(Vec<u8>);

impl Frames {
    /// No event, but the offset from which a browser resumes if it loses the connection before the first one.
    pub fn resume_at(offset: Offset) -> Frames {
        Frames(format!("id: {offset}\n\n").into_bytes())
    }

    pub fn event(&mut self, name: &str, id: Option<Offset>, data: &impl Serialize) {
        // Writing to memory cannot fail, and compact JSON holds no line break.
        if let Some(id) = id {
            let _ = writeln!(self.0, "id: {id}");
        }
        let _ = write!(self.0, "event: {name}\ndata: ");
        let _ = serde_json::to_writer(&mut self.0, data);
        self.0.extend_from_slice(b"\n\n");
    }

    pub(super) fn into_text(self) -> Vec<u8> {
        self.0
    }

    /// Asks for the room to keep them. It ends the job that made them.
    pub(super) fn settle(mut self, allowance: &mut Allowance) -> Result<Vec<u8>, ApiError> {
        self.0.shrink_to_fit();
        allowance.keep(self.0.len())?;
        Ok(self.0)
    }
}

/// Sends a feed until it ends or fails, the caller's token is revoked, or the gateway stops.
///
/// A failure goes out as a last event, `error`.
pub fn respond(
    api: &Api,
    caller: &Caller,
    feed: impl Stream<Item = Result<Frames, ApiError>> + Send + 'static,
) -> Response {
    let budget = api.budget.clone();
    respond_counted(api, caller, feed.map(move |frames| budget.hold_answer(frames?.0)))
}

/// As [`respond`], for text that the memory budget knows of already. Parts of one event must follow without a pause.
pub(super) fn respond_counted(
    api: &Api,
    caller: &Caller,
    feed: impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static,
) -> Response {
    let feed = feed.try_filter(|text| ready(!text.is_empty()));
    let chunks = stream::unfold(Some(feed.boxed()), async |feed| {
        let mut feed = feed?;
        match tokio::time::timeout(KEEP_ALIVE, feed.next()).await {
            Err(_) => Some((Bytes::from(":\n\n"), Some(feed))),
            Ok(None) => None,
            Ok(Some(Ok(chunk))) => Some((chunk, Some(feed))),
            Ok(Some(Err(error))) => {
                let mut frames = Frames::default();
                frames.event("error", None, &ErrorAnswer { error });
                Some((frames.0.into(), None))
            }
        }
    });
    let stop = api.stop.clone();
    let revoked = caller.grant.revoked.clone();
    let end = async move { stop.run_until_cancelled(revoked.cancelled()).await };
    let chunks = stream::iter([Bytes::from("retry: 1000\n\n")]).chain(chunks).take_until(end).map(Ok::<_, Infallible>);
    let headers = [(CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks)).into_response()
}
