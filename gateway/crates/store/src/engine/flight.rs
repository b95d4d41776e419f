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
pub(super) struct BlockIdentity {
    pub sensor: String,
    /// The device's own time or counter.
    pub time: Option<Time>,
    pub counter: Option<Counter>,
    pub hash: u64,
}

#[derive(Debug, Default)]
struct Fate {
    ended: AtomicBool,
    abandoned: AtomicBool,
}

/// The way of one batch's blocks to the disk. It is dropped once the batch's commit has ended.
#[derive(Debug, Default)]
pub(super) struct Flight {
    fate: Arc<Fate>,
    /// The earlier flights whose blocks this batch repeats.
    follows: Vec<Arc<Fate>>,
}

impl Flight {
    /// Says that not all of its blocks will be stored.
    pub fn abandon(&self) {
        self.fate.abandoned.store(true, SeqCst);
    }

    pub fn follows_an_abandoned_one(&self) -> bool {
        self.follows.iter().any(|fate| fate.abandoned.load(SeqCst))
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.fate.ended.store(true, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Flights {
    fates: HashMap<BlockIdentity, Arc<Fate>>,
    oldest_first: VecDeque<(BlockIdentity, Arc<Fate>)>,
}

impl Flights {
    /// Call it before the store is searched, so that a block is never missed in both places.
    pub fn begin(&mut self) -> Flight {
        while let Some((identity, fate)) = self.oldest_first.pop_front_if(|(_, fate)| fate.ended.load(SeqCst)) {
            // After an abandoned flight, a later one may have taken the same block.
            if self.fates.get(&identity).is_some_and(|current| Arc::ptr_eq(current, &fate)) {
                self.fates.remove(&identity);
            }
        }
        Flight::default()
    }

    pub fn add(&mut self, identity: BlockIdentity, flight: &Flight) {
        self.fates.insert(identity.clone(), flight.fate.clone());
        self.oldest_first.push_back((identity, flight.fate.clone()));
    }

    /// Whether the block is on its way already. If so, `flight` follows the one that carries it.
    pub fn follow(&self, identity: &BlockIdentity, flight: &mut Flight) -> bool {
        let Some(fate) = self.fates.get(identity) else { return false };
        if fate.abandoned.load(SeqCst) && fate.ended.load(SeqCst) {
            // Whatever was stored of it is in the store by now.
            return false;
        }
        let is_own = Arc::ptr_eq(fate, &flight.fate);
        let is_followed = flight.follows.last().is_some_and(|last| Arc::ptr_eq(last, fate));
        if !is_own && !is_followed {
            flight.follows.push(fate.clone());
        }
        true
    }
}
