//! Blocks in flight: the signal stage has passed them on, but they are in no file yet.
//!
//! A block that is sent again in that time is a repeat only if the first one is stored in the end. So the batch with
//! the repeat depends on the first one's outcome, and is refused if that was abandoned.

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

/// One batch on its way to the disk. It is dropped once the batch's commit has ended.
#[derive(Debug, Default)]
pub struct InFlightBatch {
    outcome: Arc<Outcome>,
    /// The earlier batches whose blocks this batch repeats.
    depends_on: Vec<Arc<Outcome>>,
}

impl InFlightBatch {
    /// Says that not all of its blocks will be stored.
    pub fn abandon(&self) {
        self.outcome.abandoned.store(true, SeqCst);
    }

    pub fn depends_on_an_abandoned_one(&self) -> bool {
        self.depends_on.iter().any(|outcome| outcome.abandoned.load(SeqCst))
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
            // After an abandoned batch, a later one may have taken the same block.
            let is_current = self.outcomes.get(&identity).is_some_and(|current| Arc::ptr_eq(current, &outcome));
            if is_current {
                self.outcomes.remove(&identity);
            }
        }
        InFlightBatch::default()
    }

    pub fn add(&mut self, identity: BlockIdentity, batch: &InFlightBatch) {
        self.outcomes.insert(identity.clone(), batch.outcome.clone());
        self.oldest_first.push_back((identity, batch.outcome.clone()));
    }

    /// Whether the block is on its way already. If so, `batch` depends on the one that carries it.
    pub fn depend_if_in_flight(&self, identity: &BlockIdentity, batch: &mut InFlightBatch) -> bool {
        let Some(outcome) = self.outcomes.get(identity) else { return false };
        if outcome.abandoned.load(SeqCst) && outcome.ended.load(SeqCst) {
            // Whatever was stored of it is in the store by now.
            return false;
        }
        let is_own = Arc::ptr_eq(outcome, &batch.outcome);
        let is_noted = batch.depends_on.last().is_some_and(|last| Arc::ptr_eq(last, outcome));
        if !is_own && !is_noted {
            batch.depends_on.push(outcome.clone());
        }
        true
    }
}
