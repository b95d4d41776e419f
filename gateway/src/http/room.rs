//! The memory that all request bodies share, and that all answers share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ApiError;
use crate::net::{Claim, Pool};

/// This much of a body or an answer never counts, so that large transfers cannot hold up small ones.
const FREE_BYTES: usize = 64 << 10;
const BODIES_BYTES_MAX: usize = 32 << 20;
const BODY_WAIT_MAX: Duration = Duration::from_secs(30);
const ANSWERS_BYTES_MAX: usize = 256 << 20;

#[derive(Clone)]
pub(super) struct Room {
    bodies: Pool,
    answers: Arc<Semaphore>,
}

struct HeldAnswer {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for HeldAnswer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Room {
    pub fn new() -> Room {
        Room { bodies: Pool::new(BODIES_BYTES_MAX), answers: Arc::new(Semaphore::new(ANSWERS_BYTES_MAX)) }
    }

    /// Waits until the claim covers a body of that size.
    pub async fn grow(&self, claim: &mut Claim, body_bytes: usize) -> Result<(), ApiError> {
        let lacking_bytes = claim.lacking_bytes(body_bytes.saturating_sub(FREE_BYTES));
        if lacking_bytes > 0 {
            let more = tokio::time::timeout(BODY_WAIT_MAX, self.bodies.claim(lacking_bytes)).await;
            claim.add(more.map_err(|_| ApiError::busy("too many large bodies are arriving"))?);
        }
        Ok(())
    }

    /// Counts the bytes until the client has taken them. Refuses them if slow clients hold too much already.
    pub fn hold_answer(&self, bytes: Vec<u8>) -> Result<Bytes, ApiError> {
        if bytes.len() <= FREE_BYTES {
            return Ok(bytes.into());
        }
        match self.answers.clone().try_acquire_many_owned(bytes.len().min(ANSWERS_BYTES_MAX) as u32) {
            Ok(room) => Ok(Bytes::from_owner(HeldAnswer { bytes, _room: room })),
            Err(_) => Err(ApiError::busy("too many large answers wait for their clients")),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn past_the_bound_one_body_goes_on_and_the_next_waits_for_it() {
        let (room, [mut full, mut second, mut third]) = (Room::new(), [(); 3].map(|()| Claim::default()));
        room.grow(&mut full, FREE_BYTES + BODIES_BYTES_MAX).await.unwrap();
        room.grow(&mut second, FREE_BYTES + 1).await.unwrap();
        assert!(room.grow(&mut third, FREE_BYTES).now_or_never().is_some());
        assert!(room.grow(&mut third, FREE_BYTES + 1).now_or_never().is_none());
        drop(second);
        assert!(room.grow(&mut third, FREE_BYTES + 1).now_or_never().is_some());
    }

    #[test]
    fn answers_count_until_they_are_sent() {
        let room = Room::new();
        let unsent = room.hold_answer(vec![0; ANSWERS_BYTES_MAX]).unwrap();
        assert!(room.hold_answer(vec![0; FREE_BYTES + 1]).is_err() && room.hold_answer(vec![0; FREE_BYTES]).is_ok());
        drop(unsent);
        assert!(room.hold_answer(vec![0; FREE_BYTES + 1]).is_ok());
    }
}
