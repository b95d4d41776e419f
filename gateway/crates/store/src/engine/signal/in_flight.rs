//! Blocks that the signal stage has passed on, but that are in no file yet.
//!
//! A block that is sent again in that time is a repeat only if the first one is stored in the end. So the batch with
//! the repeat follows the first one's flight, and is refused if that was.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::HashMap;
use millrace_model::{Counter, Time};

/// What makes two blocks the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockIdentity {
    pub sensor: String,
    /// The device's own time or counter.
    pub time: Option<Time>,
    pub counter: Option<Counter>,
    pub hash: u64,
}

#[derive(Debug, Default)]
struct Outcome {
    ended: AtomicBool,
    abandoned: AtomicBool,
}

/// The way of one batch's blocks to the disk. It is dropped once the batch's commit has ended.
#[derive(Debug, Default)]
pub struct InFlightBatch {
    outcome: Arc<Outcome>,
    /// The earlier flights whose blocks this batch repeats.
    follows: Vec<Arc<Outcome>>,
}

impl InFlightBatch {
    /// Says that not all of its blocks will be stored.
    pub fn abandon(&self) {
        self.outcome.abandoned.store(true, SeqCst);
    }

    pub fn follows_an_abandoned_one(&self) -> bool {
        self.follows.iter().any(|outcome| outcome.abandoned.load(SeqCst))
    }
}

impl Drop for InFlightBatch {
    fn drop(&mut self) {
        self.outcome.ended.store(true, SeqCst);
    }
}

#[derive(Default)]
pub struct InFlightBlocks {
    outcomes: HashMap<BlockIdentity, Arc<Outcome>>,
    oldest_first: VecDeque<(BlockIdentity, Arc<Outcome>)>,
}

impl InFlightBlocks {
    /// Call it before the store is searched, so that a block is never missed in both places.
    pub fn begin(&mut self) -> InFlightBatch {
        while let Some((identity, outcome)) = self.oldest_first.pop_front_if(|(_, outcome)| outcome.ended.load(SeqCst))
        {
            // After an abandoned flight, a later one may have taken the same block.
            if self.outcomes.get(&identity).is_some_and(|current| Arc::ptr_eq(current, &outcome)) {
                self.outcomes.remove(&identity);
            }
        }
        InFlightBatch::default()
    }

    pub fn add(&mut self, identity: BlockIdentity, in_flight: &InFlightBatch) {
        self.outcomes.insert(identity.clone(), in_flight.outcome.clone());
        self.oldest_first.push_back((identity, in_flight.outcome.clone()));
    }

    /// Whether the block is on its way already. If so, `in_flight` follows the one that carries it.
    pub fn follow(&self, identity: &BlockIdentity, in_flight: &mut InFlightBatch) -> bool {
        let Some(outcome) = self.outcomes.get(identity) else { return false };
        if outcome.abandoned.load(SeqCst) && outcome.ended.load(SeqCst) {
            // Whatever was stored of it is in the store by now.
            return false;
        }
        let is_own = Arc::ptr_eq(outcome, &in_flight.outcome);
        let is_followed = in_flight.follows.last().is_some_and(|last| Arc::ptr_eq(last, outcome));
        if !is_own && !is_followed {
            in_flight.follows.push(outcome.clone());
        }
        true
    }
}
