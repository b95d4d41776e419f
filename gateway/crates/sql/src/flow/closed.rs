//! Which of a group's windows take no more rows.
//!
//! Normally that is all up to the last one closed. After a wrong clock, the present lies before that one. Windows that
//! never had a row may then open, but one that was closed may not: its state is gone, and a part would replace the
//! whole.

use std::ops::Range;

use millrace_model::Time;
use millrace_model::codec::{Decoded, Input};

use crate::stored::Stored;

/// Beyond this the nearest are joined, which closes the windows between them.
const RANGES_MAX: usize = 4;

#[derive(Debug, PartialEq)]
pub(super) struct ClosedWindows {
    /// Everything before it is closed.
    pub sealed_to: Time,
    /// They cover all windows that had rows and were closed. In order, and apart.
    ranges: Vec<Range<Time>>,
}

impl Default for ClosedWindows {
    fn default() -> ClosedWindows {
        ClosedWindows { sealed_to: Time::MIN, ranges: Vec::new() }
    }
}

impl ClosedWindows {
    pub fn contains(&self, time: Time) -> bool {
        time < self.sealed_to || self.ranges.iter().any(|range| range.contains(&time))
    }

    pub fn unseal(&mut self) {
        self.sealed_to = Time::MIN;
    }

    pub fn add(&mut self, mut window: Range<Time>) {
        // The ranges that touch the window become one with it.
        let first = self.ranges.partition_point(|range| range.end < window.start);
        let end = self.ranges.partition_point(|range| range.start <= window.end);
        for touching in self.ranges.drain(first..end.max(first)) {
            window.start = window.start.min(touching.start);
            window.end = window.end.max(touching.end);
        }
        self.ranges.insert(first, window);

        if self.ranges.len() > RANGES_MAX {
            // The gap after the new window is where the next ones open.
            let gaps = (0..RANGES_MAX).filter(|gap| *gap != first);
            let width = |gap: &usize| self.ranges[gap + 1].start.since(self.ranges[*gap].end);
            let Some(narrowest) = gaps.min_by_key(width) else { return };
            let later = self.ranges.remove(narrowest + 1);
            self.ranges[narrowest].end = later.end;
        }
    }

    pub fn bytes(&self) -> usize {
        self.ranges.capacity() * size_of::<Range<Time>>()
    }
}

/// A list of times: each range's two ends, and then the seal. Earlier releases stored the seal alone, if there was one.
impl Stored for ClosedWindows {
    fn put(&self, out: &mut Vec<u8>) {
        let ends = self.ranges.iter().flat_map(|range| [range.start, range.end]);
        let seal = (!self.ranges.is_empty()).then_some(self.sealed_to);
        Vec::from_iter(ends.chain(seal)).put(out);
    }

    fn get(input: &mut Input<'_>) -> Decoded<ClosedWindows> {
        let mut times = Vec::<Time>::get(input)?;
        let Some(sealed_to) = times.pop() else { return Ok(ClosedWindows::default()) };
        if times.is_empty() {
            times = vec![Time::MIN, sealed_to];
        }
        Ok(ClosedWindows { sealed_to, ranges: times.chunks_exact(2).map(|ends| ends[0]..ends[1]).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_window_stays_closed_in_any_order_and_through_storage() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut closed = ClosedWindows::default();
        let starts = Vec::from_iter((0..200).map(|_| random.i64(0..1000) * 10));
        for (index, start) in starts.iter().enumerate() {
            closed.add(Time(*start)..Time(start + 10));
            assert!(closed.ranges.len() <= RANGES_MAX);
            assert!(starts[..=index].iter().all(|start| closed.contains(Time(start + 9))));
            assert_eq!(ClosedWindows::get(&mut Input(&closed.to_bytes())).unwrap(), closed);
        }
    }

    #[test]
    fn the_seal_that_an_earlier_release_stored_closes_all_before_it() {
        let mut closed = ClosedWindows::get(&mut Input(&Some(Time(50)).to_bytes())).unwrap();
        closed.unseal();
        assert!(closed.contains(Time(49)) && !closed.contains(Time(50)));
    }
}
