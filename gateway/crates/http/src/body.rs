//! Takes in request bodies, with a bound on each one, on its pace, and on all of them together.

use std::borrow::Cow;
use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use millrace_memory::Arrival;
use millrace_model::settings::{Size, plain_words};
use millrace_model::{MESSAGE_BYTES_MAX, quote};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::{Api, ApiError};

/// The slowest pace that a body may keep up on average.
const BYTES_PER_SECOND_MIN: u32 = 1024;
/// For requests that carry commands and not readings.
const JSON_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Readings,
    Command,
}

/// Keeps the memory of a [`JsonBody`] until its handler ends, since what was parsed from it lives that long.
#[derive(Clone, Default)]
pub(super) struct CommandMemory(Arc<OnceLock<Arrival>>);

/// A whole body as it was sent. It keeps its part of the budget until it is dropped.
pub struct Payload {
    bytes: Vec<u8>,
    gzip: bool,
    bytes_max: usize,
    arrival: Arrival,
    /// When its last byte was read.
    pub received: std::time::Instant,
}

impl Payload {
    /// Whether working through it could take long enough to hold up other connections.
    pub fn is_heavy(&self) -> bool {
        self.gzip || self.bytes.len() > 16 << 10
    }

    /// How long the content probably is. gzip ends with the length, which nothing has checked yet.
    pub fn content_bytes_hint(&self) -> usize {
        let stated = self.bytes.last_chunk().filter(|_| self.gzip).map_or(0, |end| u32::from_le_bytes(*end) as usize);
        stated.clamp(self.bytes.len(), self.bytes_max)
    }

    /// The content, decompressed.
    pub fn content(&self) -> Result<Cow<'_, [u8]>, ApiError> {
        if !self.gzip || self.bytes.is_empty() {
            return Ok(Cow::Borrowed(&self.bytes));
        }
        let mut content = Vec::new();
        let decoder = flate2::read::MultiGzDecoder::new(&*self.bytes);
        match decoder.take(self.bytes_max as u64 + 1).read_to_end(&mut content) {
            Ok(length) if length > self.bytes_max => Err(too_large(self.bytes_max)),
            Ok(_) => Ok(Cow::Owned(content)),
            Err(error) => Err(ApiError::bad_request(format!("the body is not valid gzip: {error}"))),
        }
    }

    async fn receive(request: Request, api: &Api, content: Content) -> Result<Payload, ApiError> {
        let bytes_max = if content == Content::Readings { MESSAGE_BYTES_MAX } else { JSON_BYTES_MAX };
        let encoding = request.headers().get(CONTENT_ENCODING).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let gzip = match encoding.unwrap_or_default().to_ascii_lowercase().as_str() {
            "" | "identity" => false,
            "gzip" | "x-gzip" => true,
            other => {
                let message = format!("the Content-Encoding {} is not supported: use gzip or none", quote(other));
                return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", message));
            }
        };
        let mut body = request.into_body();
        let declared = body.size_hint().lower();
        if declared > bytes_max as u64 {
            return Err(too_large(bytes_max));
        }
        let declared_whole = match content {
            Content::Readings => body.size_hint().exact().map(|bytes| bytes as usize),
            // A command keeps its memory while it runs, so it stays out of the share that live readings use.
            Content::Command => Some(usize::MAX),
        };
        let bytes = Vec::with_capacity((declared as usize).min(1 << 20));
        let mut payload =
            Payload { bytes, gzip, bytes_max, arrival: api.budget.arrival(), received: std::time::Instant::now() };
        let pause_max = api.setup().settings.request_timeout.0;
        let mut deadline = Instant::now() + pause_max;
        loop {
            let slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body arrives too slowly");
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(slow)? else { return Ok(payload) };
            let frame = frame.map_err(|error| ApiError::bad_request(format!("the body is cut short: {error}")))?;
            let chunk = frame.into_data().unwrap_or_default();
            let time_left = deadline - Instant::now();
            if payload.bytes.len() + chunk.len() > bytes_max {
                return Err(too_large(bytes_max));
            }
            payload.received = std::time::Instant::now();
            payload.bytes.extend_from_slice(&chunk);
            // A body of unknown length counts as small until it proves not to be.
            let whole_bytes = declared_whole.unwrap_or(payload.bytes.len());
            api.budget.grow(&mut payload.arrival, payload.bytes.len(), whole_bytes).await?;
            // Each byte buys time, but no more can be saved up than one pause.
            let earned = Duration::from_secs(chunk.len() as u64) / BYTES_PER_SECOND_MIN;
            deadline = Instant::now() + (time_left + earned).min(pause_max);
        }
    }
}

fn too_large(bytes_max: usize) -> ApiError {
    let message = format!("the body is larger than {}, counted after decompression", Size(bytes_max as u64));
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
}

impl FromRequest<Arc<Api>> for Payload {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Payload, ApiError> {
        Payload::receive(request, api, Content::Readings).await
    }
}

/// A body of UTF-8 of up to 1 MiB, whatever its `Content-Type`.
pub struct TextBody(pub String);

impl FromRequest<Arc<Api>> for TextBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<TextBody, ApiError> {
        let command_memory = request.extensions().get::<CommandMemory>().cloned().unwrap_or_default();
        let payload = Payload::receive(request, api, Content::Command).await?;
        let text = String::from_utf8(payload.content()?.into_owned())
            .map_err(|error| ApiError::bad_request(format!("the body is not UTF-8: {error}")))?;
        command_memory.0.get_or_init(|| payload.arrival);
        Ok(TextBody(text))
    }
}

/// A JSON body of up to 1 MiB, whatever its `Content-Type`. An empty body counts as `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<JsonBody<T>, ApiError> {
        let command_memory = request.extensions().get::<CommandMemory>().cloned().unwrap_or_default();
        let payload = Payload::receive(request, api, Content::Command).await?;
        let content = payload.content()?;
        let text = if content.trim_ascii().is_empty() { b"{}" } else { &*content };
        let wrong = |error: &dyn std::fmt::Display| {
            ApiError::bad_request(format!("the body is not as expected: {}", plain_words(&error.to_string())))
        };
        let mut json = serde_json::Deserializer::from_slice(text);
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| wrong(&error))?;
        json.end().map_err(|error| wrong(&error))?;
        command_memory.0.get_or_init(|| payload.arrival);
        Ok(JsonBody(value))
    }
}
