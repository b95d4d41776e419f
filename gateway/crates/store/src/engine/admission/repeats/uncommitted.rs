//! The readings admitted since the last commit, which are in no head yet.
//!
//! Nearly all are never asked for, so they are only listed. They enter the Bloom filter when one of them may be asked for,
//! and are indexed once searching the list has cost more than hashing it would.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use millrace_model::{SensorId, SensorMap, Time};

use super::Key;
use super::bloom::{BloomFilter, Fingerprint};

const LINEAR_SEARCHES_MAX: u32 = 32;
/// Room for this many is kept from one commit to the next.
const RETAINED_CAPACITY: usize = 1 << 16;

type SensorKey = (SensorId, Key);

#[derive(Debug, Default)]
pub struct Uncommitted {
    readings: Vec<SensorKey>,
    /// How many of them are in the Bloom filter. Adding many at once lets the cache misses overlap.
    filtered: usize,
    /// By sensor, the latest time among those that are not. Only a reading at or before it can repeat one.
    unfiltered_up_to: SensorMap<Time>,
    searches: u32,
    index: Index,
}

impl Uncommitted {
    #[inline(always)]
    pub fn push(&mut self, sensor: SensorId, key: Key) {
        self.readings.push((sensor, key));
        let up_to = self.unfiltered_up_to.get_or_insert_with(sensor.index(), || Time::MIN);
        *up_to = key.0.max(*up_to);
    }

    #[inline]
    pub fn contains(&mut self, sensor: SensorId, key: Key, filter: &mut BloomFilter) -> bool {
        if self.unfiltered_up_to.get(sensor.index()).is_some_and(|up_to| key.0 <= *up_to) {
            self.fill(filter);
        }
        if self.filtered == 0 || !filter.may_hold(Fingerprint::of(sensor, key)) {
            return false;
        }
        self.searches = self.searches.saturating_add(1);
        if self.searches <= LINEAR_SEARCHES_MAX {
            return self.readings.contains(&(sensor, key));
        }
        self.index.extend_over(&self.readings);
        self.index.contains(&self.readings, (sensor, key))
    }

    /// After a commit, the Bloom filter alone remembers them.
    pub fn drain_into(&mut self, filter: &mut BloomFilter) {
        self.fill(filter);
        self.readings.clear();
        self.readings.shrink_to(RETAINED_CAPACITY);
        self.filtered = 0;
        self.searches = 0;
        self.index.clear();
    }

    pub fn forget(&mut self, sensor: SensorId) {
        self.unfiltered_up_to.remove(sensor.index());
    }

    fn fill(&mut self, filter: &mut BloomFilter) {
        for &(sensor, key) in &self.readings[self.filtered..] {
            filter.add(Fingerprint::of(sensor, key));
            if let Some(up_to) = self.unfiltered_up_to.get_mut(sensor.index()) {
                *up_to = Time::MIN;
            }
        }
        self.filtered = self.readings.len();
    }
}

/// A hash table of places in the list, by linear probing. It takes a fifth of what a set of the readings would.
#[derive(Debug, Default)]
struct Index {
    /// Never more than three quarters full.
    slots: Vec<u32>,
    indexed: usize,
    hasher: RandomState,
}

impl Index {
    const EMPTY: u32 = u32::MAX;

    fn extend_over(&mut self, readings: &[SensorKey]) {
        if readings.len() * 4 >= self.slots.len() * 3 {
            self.clear();
            self.slots = vec![Index::EMPTY; (readings.len() * 3 / 2 + 1).next_power_of_two()];
        }
        for place in self.indexed..readings.len() {
            let slot = self.slot_for(readings, readings[place]);
            self.slots[slot] = place as u32;
        }
        self.indexed = readings.len();
    }

    fn contains(&self, readings: &[SensorKey], reading: SensorKey) -> bool {
        self.slots[self.slot_for(readings, reading)] != Index::EMPTY
    }

    /// The slot that holds the reading, or the empty one where it belongs.
    fn slot_for(&self, readings: &[SensorKey], reading: SensorKey) -> usize {
        debug_assert!(self.slots.len().is_power_of_two(), "the mask stands for a division");
        let mask = self.slots.len() - 1;
        let mut slot = self.hasher.hash_one(reading) as usize & mask;
        while self.slots[slot] != Index::EMPTY && readings[self.slots[slot] as usize] != reading {
            slot = (slot + 1) & mask;
        }
        slot
    }

    fn clear(&mut self) {
        self.slots = Vec::new();
        self.indexed = 0;
    }
}
