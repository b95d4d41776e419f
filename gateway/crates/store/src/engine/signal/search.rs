//! Searches among a sensor's stored blocks for one that is sent again, newest first and within a bound.
//!
//! Blocks are compared by the hash of their samples, so no waveform file is read.

use millrace_model::{Counter, Span, Time, WaveBlock};

use crate::stream::{Extent, Visitor};

/// How far back a block with a counter is looked for, in blocks of its sensor.
const COUNTED_BLOCKS_SEARCHED_MAX: usize = 100_000;
/// In how many chunks that span its time a block is looked for. Only a clock that repeats itself makes more.
const TIMED_CHUNKS_SEARCHED_MAX: usize = 32;

/// For a block that has its device's time.
pub struct TimedSearch {
    given: Time,
    hash: u64,
    chunks_left: usize,
    pub found: bool,
}

impl TimedSearch {
    pub fn new(given: Time, hash: u64) -> TimedSearch {
        TimedSearch { given, hash, chunks_left: TIMED_CHUNKS_SEARCHED_MAX, found: false }
    }
}

impl Visitor<WaveBlock> for TimedSearch {
    const NEWEST_FIRST: bool = true;

    fn wants(&mut self, extent: &Extent) -> bool {
        !self.found && self.chunks_left > 0 && extent.may_hold_given(Span::at(self.given))
    }

    fn visit(&mut self, blocks: &[WaveBlock]) {
        self.chunks_left -= 1;
        self.found |=
            blocks.iter().any(|block| block.claimed.unwrap_or(block.time) == self.given && block.hash == self.hash);
    }
}

/// For a block from a device that has only a sample counter.
pub struct CountedSearch {
    counter: Counter,
    left: usize,
    /// The newest block since the device's boot, from which a placement can go on.
    pub newest_of_boot: Option<WaveBlock>,
    /// The block with the same counter. Its samples may differ.
    pub same_place: Option<WaveBlock>,
}

impl CountedSearch {
    pub fn new(counter: Counter) -> CountedSearch {
        CountedSearch { counter, left: COUNTED_BLOCKS_SEARCHED_MAX, newest_of_boot: None, same_place: None }
    }
}

impl Visitor<WaveBlock> for CountedSearch {
    const NEWEST_FIRST: bool = true;

    fn wants(&mut self, _: &Extent) -> bool {
        self.left > 0 && self.same_place.is_none()
    }

    fn visit(&mut self, blocks: &[WaveBlock]) {
        self.left = self.left.saturating_sub(blocks.len());
        let of_boot = || {
            blocks.iter().rev().filter(|block| block.counter.is_some_and(|counter| counter.boot == self.counter.boot))
        };
        self.newest_of_boot = self.newest_of_boot.or(of_boot().next().copied());
        self.same_place = of_boot().find(|block| block.counter == Some(self.counter)).copied();
    }
}
