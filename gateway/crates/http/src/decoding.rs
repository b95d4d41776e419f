//! Turns a body into a batch within the memory budget.
//!
//! What a body decodes to is known only afterwards. So it is decoded under a guess, and if that proves too small and
//! no more is free, the batch is thrown away and decoded again once there is room for it. It is never cut up, since a
//! message commits whole.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use millrace_memory::{Memory, Purpose, Reservation};
use millrace_model::Batch;

use super::{Api, ApiError, Payload};

const WAIT_MAX: Duration = Duration::from_secs(60);

/// Fills the batch from the content, and gives the reason for its first rejection.
pub(super) trait Decode: Fn(&[u8], &mut Batch) -> Option<String> + Send + Sync + 'static {}
impl<T: Fn(&[u8], &mut Batch) -> Option<String> + Send + Sync + 'static> Decode for T {}

pub(super) struct Decoded {
    pub batch: Batch,
    /// Covers the batch and its commit.
    pub reservation: Reservation,
    pub content_bytes: usize,
    /// The start of the content, and the reason for the first rejection.
    pub rejection: Option<(Vec<u8>, String)>,
}

enum Attempt {
    Fits(Box<Decoded>),
    Needs(usize),
}

/// More of a body than `/sources` shows.
const EXCERPT_BYTES: usize = 600;

pub(super) async fn decode(
    api: &Api,
    payload: Payload,
    is_backfill: bool,
    decode: impl Decode,
) -> Result<Decoded, ApiError> {
    let memory = &api.budget.memory;
    // Few large bodies are dense, and the guess must not make them all wait to be alone.
    let mut wanted_bytes = memory.bound_for_message(payload.content_bytes_hint()).min(memory.size() / 3);
    let mut is_heavy = payload.is_heavy();
    let work = Arc::new((payload, decode));
    loop {
        let purpose = if is_backfill { Purpose::Imports } else { memory.purpose_of_write(wanted_bytes) };
        let reservation = memory.reserve(purpose, wanted_bytes, WAIT_MAX).await?;
        let work = work.clone();
        let memory = memory.clone();
        let job = move || attempt(&work.0, &work.1, &memory, reservation);
        let outcome = match purpose {
            _ if !is_heavy => job(),
            Purpose::Live => api.decoders.run(job).await,
            _ => api.importers.run(job).await,
        };
        match outcome? {
            Attempt::Fits(decoded) => return Ok(*decoded),
            Attempt::Needs(bytes) => wanted_bytes = bytes,
        }
        is_heavy = true;
    }
}

/// What it needs is always more than it had, and with the most that can be had it needs no more.
fn attempt(
    payload: &Payload,
    decode: &impl Decode,
    memory: &Memory,
    mut reservation: Reservation,
) -> Result<Attempt, ApiError> {
    let bytes_max = memory.message_bytes_max();
    let size = bytes_max.unwrap_or_else(|| memory.largest_piece());
    let can_have_more = reservation.bytes() < size;
    let content = payload.content()?;
    let mut batch = Batch::new();
    batch.received = Some(payload.received);
    if can_have_more || bytes_max.is_some() {
        batch.limit_to(reservation.bytes());
    }
    let reason = decode(&content, &mut batch);
    if batch.has_overflowed() && can_have_more {
        return Ok(Attempt::Needs(reservation.bytes().saturating_mul(8).min(size)));
    }
    let commit_bytes = batch.commit_bytes();
    if batch.has_overflowed() || bytes_max.is_some_and(|bytes_max| commit_bytes > bytes_max) {
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", memory.refuse_message()));
    }
    if !reservation.try_grow_in_turn(commit_bytes.min(size)) {
        return Ok(Attempt::Needs(commit_bytes.min(size)));
    }
    reservation.resize(commit_bytes);
    let rejection = reason.map(|reason| (content[..content.len().min(EXCERPT_BYTES)].to_vec(), reason));
    Ok(Attempt::Fits(Box::new(Decoded { batch, reservation, content_bytes: content.len(), rejection })))
}
