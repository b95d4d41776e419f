//! A sensor's usual pause between readings, from its last few.
//!
//! A run of quick readings counts as one short pause a minute, so a sensor that sends a burst each hour has the hour
//! for its usual pause. The longest pauses are set aside, so that an outage does not lengthen it.

use std::time::Duration;

use millrace_model::Time;
use millrace_model::codec::{Decoded, Input, Put};

const KEPT: usize = 8;
/// So many of the longest may be outages.
const OUTAGES_MAX: usize = 2;
/// Three pauses of this length are a minute, before which nothing is silent anyway.
const QUICK_NS: u64 = 20 * Time::SECOND_NS as u64;
/// 2^36 ns are 69 s, and a shift is cheaper than a division.
const MINUTE_BITS: u32 = 36;

/// In whole seconds, rounded up, and the newest first. 0 is an empty place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pauses([u32; KEPT]);

impl Pauses {
    /// Takes note of a pause that follows those it has.
    #[inline]
    pub fn add_newest(&mut self, earlier: Time, later: Time) {
        if let Some(seconds) = self.counted(earlier, later) {
            self.0.rotate_right(1);
            self.0[0] = seconds;
        }
    }

    /// Takes note of a pause before those it has, if there is room.
    pub fn add_oldest(&mut self, earlier: Time, later: Time) {
        if let Some(seconds) = self.counted(earlier, later)
            && let Some(empty) = self.0.iter_mut().find(|place| **place == 0)
        {
            *empty = seconds;
        }
    }

    #[inline]
    fn counted(&self, earlier: Time, later: Time) -> Option<u32> {
        let nanos = later.nanos_since(earlier);
        let counts = nanos > QUICK_NS || (earlier.0 ^ later.0) >> MINUTE_BITS != 0 || self.is_empty();
        (counts && nanos > 0).then(|| nanos.div_ceil(Time::SECOND_NS as u64).try_into().unwrap_or(u32::MAX))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }

    pub fn is_full(&self) -> bool {
        self.0[KEPT - 1] != 0
    }

    /// `None` until there has been a pause.
    pub fn usual(&self) -> Option<Duration> {
        let mut longest_first = self.0;
        longest_first.sort_unstable_by(|a, b| b.cmp(a));
        let count = longest_first.partition_point(|seconds| *seconds > 0);
        (count > 0).then(|| Duration::from_secs(longest_first[OUTAGES_MAX.min(count / 2)].into()))
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        let known = &self.0[..self.0.partition_point(|seconds| *seconds > 0)];
        out.count(known.len());
        for seconds in known {
            out.varint((*seconds).into());
        }
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<Pauses> {
        let mut pauses = Pauses::default();
        for (place, seconds) in pauses.0.iter_mut().zip(input.list(|input| input.narrow())?) {
            *place = seconds;
        }
        Ok(pauses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usual(seconds: impl IntoIterator<Item = i64>) -> Option<u64> {
        let times = Vec::from_iter(seconds.into_iter().map(Time::from_secs));
        let mut pauses = Pauses::default();
        times.windows(2).for_each(|pair| pauses.add_newest(pair[0], pair[1]));
        pauses.usual().map(|pause| pause.as_secs())
    }

    #[test]
    fn an_outage_does_not_lengthen_the_usual_pause() {
        assert_eq!(usual([0]), None);
        assert_eq!(usual([0, 60, 90_000]), Some(60));
        assert_eq!(usual([0, 1, 2, 3, 90_000]), Some(1));
        assert_eq!(usual((0..20).map(|minute| minute * 60).chain([50_000, 50_060, 90_000])), Some(60));
    }

    #[test]
    fn a_burst_counts_as_one_report_and_a_new_pace_is_learned() {
        assert_eq!(usual((0..6).flat_map(|hour| (0..=30).map(move |second| hour * 3600 + second))), Some(3570));
        assert_eq!(usual((0..1000).chain([1599, 2199, 2799])), Some(600));
        assert_eq!(usual((0..9).map(|hour| hour * 3600).chain((1..7).map(|minute| 28_800 + minute * 60))), Some(60));
    }
}
