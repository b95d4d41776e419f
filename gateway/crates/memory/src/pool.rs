//! Bounds the memory that half-arrived messages hold, over all of a listener's clients.
//!
//! Room is taken as bytes arrive, not as they are declared, so a client cannot reserve what it does not send. When the
//! pool is dry, one message at a time may go on to its end outside it: clients that each hold a part cannot deadlock.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Clones share it.
#[derive(Clone, Debug)]
pub struct Pool {
    bytes: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

/// What one client holds, until this is dropped.
#[derive(Default)]
pub struct Claim {
    bytes: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Pool {
    pub fn new(bytes: usize) -> Pool {
        Pool { bytes: Arc::new(Semaphore::new(bytes)), overdraft: Arc::new(Semaphore::new(1)) }
    }

    /// Waits for a claim that covers `bytes`.
    pub async fn claim(&self, bytes: usize) -> Claim {
        tokio::select! {
            biased;
            bytes = self.bytes.clone().acquire_many_owned(bytes as u32) => Claim { bytes: bytes.ok(), overdraft: None },
            turn = self.overdraft.clone().acquire_owned() => Claim { bytes: None, overdraft: turn.ok() },
        }
    }
}

impl Claim {
    /// What must be added before it covers `wanted_bytes`.
    pub fn lacking_bytes(&self, wanted_bytes: usize) -> usize {
        if self.overdraft.is_some() {
            return 0;
        }
        wanted_bytes.saturating_sub(self.bytes.as_ref().map_or(0, OwnedSemaphorePermit::num_permits))
    }

    pub fn add(&mut self, more: Claim) {
        self.overdraft = self.overdraft.take().or(more.overdraft);
        match (&mut self.bytes, more.bytes) {
            (Some(held), Some(more)) => held.merge(more),
            (held, more) => *held = held.take().or(more),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn when_the_pool_is_dry_one_message_goes_on_and_the_others_wait() {
        let pool = Pool::new(100);
        let (hoarder, finisher) = (pool.claim(100).await, pool.claim(1).await);
        assert_eq!(finisher.lacking_bytes(16 << 20), 0);
        assert!(pool.claim(1).now_or_never().is_none());
        drop(hoarder);
        let mut claim = pool.claim(60).await;
        claim.add(pool.claim(8).await);
        assert_eq!([0, 68, 69].map(|wanted| claim.lacking_bytes(wanted)), [0, 0, 1]);
    }
}
