//! A Bloom filter over one log's readings. Two connections that take turns make half of all readings late ones, and
//! this answers "not a repeat" for them without decoding a column.

use crate::model::{Offset, SensorId, Time};

/// Four bits are set for each reading, all in one word. At 16 bits a reading, about one in 200 passes wrongly.
const READINGS_PER_WORD: u64 = 4;

/// Readings whose times agree above this bit (67 ms) get neighbouring words for neighbouring sensors, so that a sweep
/// over a plant walks through memory. A sensor far quicker than that fills its own words, and is looked up in full.
const MOMENT_BITS: u32 = 26;

#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    moment: u32,
    sensor: u32,
    bits: u64,
}

impl Fingerprint {
    #[inline]
    pub fn of(SensorId(sensor): SensorId, (time, value): (Time, u64)) -> Fingerprint {
        use std::hash::BuildHasher;
        let hasher = foldhash::quality::FixedState::default();
        let (moment, hash) = (hasher.hash_one(time.0 >> MOMENT_BITS) as u32, hasher.hash_one((time.0, value)));
        Fingerprint { moment, sensor, bits: (0..4).fold(0, |bits, n| bits | 1 << (hash >> (6 * n) & 63)) }
    }
}

#[derive(Debug)]
pub struct Sieve {
    /// It has seen the readings after this offset.
    pub after: Offset,
    words: Vec<u64>,
}

impl Sieve {
    pub fn new(after: Offset, readings: u64) -> Sieve {
        Sieve { after, words: vec![0; readings.div_ceil(READINGS_PER_WORD).max(1) as usize] }
    }

    #[inline]
    fn place(&self, print: Fingerprint) -> usize {
        let words = self.words.len() as u64;
        let place = ((u64::from(print.moment) * words) >> 32) + u64::from(print.sensor);
        (if place < words { place } else { place % words }) as usize
    }

    #[inline]
    pub fn add(&mut self, print: Fingerprint) {
        let place = self.place(print);
        self.words[place] |= print.bits;
    }

    #[inline]
    pub fn may_hold(&self, print: Fingerprint) -> bool {
        self.words[self.place(print)] & print.bits == print.bits
    }
}
