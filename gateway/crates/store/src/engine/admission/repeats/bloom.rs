//! A Bloom filter over one log's readings. Two connections that take turns make half of all readings late ones, and
//! this answers "not a repeat" for them without decoding a column.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use millrace_model::{Offset, SensorId, Time};

/// Four bits are set for each reading, all in one word. At 16 bits a reading, about one in 200 passes wrongly.
const READINGS_PER_WORD: u64 = 4;

/// Readings whose times agree above this bit (67 ms) get neighbouring words for neighbouring sensors, so that a sweep
/// over a plant walks through memory.
const MOMENT_BITS: u32 = 26;

/// A very quick sensor, or one whose clock is frozen, would fill its word until everything passed. So a word with this
/// many bits takes no more, and later readings are scattered by their values too.
const CROWDED_BITS: u32 = 28;

#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    moment: u32,
    /// Takes the place of `moment` where that leads to a crowded word.
    scatter: u32,
    sensor: u32,
    bits: u64,
}

impl Fingerprint {
    #[inline]
    pub fn of(SensorId(sensor): SensorId, (time, value): (Time, u64)) -> Fingerprint {
        let hasher = FixedState::default();
        let moment = hasher.hash_one(time.0 >> MOMENT_BITS) as u32;
        let hash = hasher.hash_one((time.0, value));
        // Each six bits of the hash pick one bit of the word.
        let bit = |n: u32| 1 << ((hash >> (6 * n)) & 63);
        let bits = bit(0) | bit(1) | bit(2) | bit(3);
        Fingerprint { moment, scatter: (hash >> 32) as u32, sensor, bits }
    }

    /// For a filter over one sensor's readings, where there is no sweep to follow.
    pub fn scattered(key: (Time, u64)) -> Fingerprint {
        let print = Fingerprint::of(SensorId(0), key);
        Fingerprint { moment: print.scatter, ..print }
    }
}

#[derive(Debug)]
pub struct BloomFilter {
    /// It has seen the readings after this offset.
    pub after: Offset,
    words: Vec<u64>,
}

fn words_for(readings: u64) -> usize {
    readings.div_ceil(READINGS_PER_WORD).max(1) as usize
}

impl BloomFilter {
    pub fn new(after: Offset, readings: u64) -> BloomFilter {
        BloomFilter { after, words: vec![0; words_for(readings)] }
    }

    /// Empties it in place. New memory would cost two faults a page, since each word is read before it is written.
    pub fn restart(&mut self, after: Offset, readings: u64) {
        self.after = after;
        self.words.clear();
        self.words.resize(words_for(readings), 0);
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    #[inline]
    fn place(&self, hash: u32, sensor: u32) -> usize {
        let words = self.words.len() as u64;
        // The product scales the hash to the table without a division.
        let place = ((u64::from(hash) * words) >> 32) + u64::from(sensor);
        (if place < words { place } else { place % words }) as usize
    }

    #[inline]
    pub fn add(&mut self, print: Fingerprint) {
        let mut place = self.place(print.moment, print.sensor);
        if self.words[place].count_ones() >= CROWDED_BITS {
            place = self.place(print.scatter, print.sensor);
        }
        self.words[place] |= print.bits;
    }

    #[inline]
    pub fn may_hold(&self, print: Fingerprint) -> bool {
        let holds = |word: u64| word & print.bits == print.bits;
        let word = self.words[self.place(print.moment, print.sensor)];
        // Bits are never cleared, so a word that was crowded at an `add` still is.
        holds(word) || (word.count_ones() >= CROWDED_BITS && holds(self.words[self.place(print.scatter, print.sensor)]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restarted_filter_holds_nothing_and_has_its_new_size() {
        let print = Fingerprint::of(SensorId(3), (Time(5), 7));
        let mut filter = BloomFilter::new(0, 0);
        filter.add(print);
        filter.restart(9, 1);
        assert!(!filter.may_hold(print));
        filter.restart(10, 4000);
        assert_eq!((filter.after, filter.bytes()), (10, 8000));
    }

    #[test]
    fn a_filter_still_tells_readings_apart_when_a_clock_is_frozen() {
        let print = |value: u32| Fingerprint::of(SensorId(3), (Time(5), f64::from(value).to_bits()));
        let mut filter = BloomFilter::new(0, 20_000);
        (0..10_000).for_each(|value| filter.add(print(value)));
        assert!((0..10_000).all(|value| filter.may_hold(print(value))));
        let passed = (10_000..20_000).filter(|value| filter.may_hold(print(*value))).count();
        assert!(passed < 1000, "{passed} of 10,000 new readings passed");
    }
}
