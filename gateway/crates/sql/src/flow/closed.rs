//! Which of a group's windows take no more rows.
//!
//! Normally that is all up to the last one closed. After a wrong clock, the present lies before that one. Windows that
//! never had a row may then open, but one that was closed may not: its state is gone, and a part would replace the whole.

use std::ops::Range;

use millrace_model::Time;
use millrace_model::codec::{Decoded, Input};

use crate::Stored;

/// Beyond this the nearest are joined, which closes the windows between them.
const STRETCHES_MAX: usize = 4;

#[derive(Debug, PartialEq)]
pub(super) struct Closed {
    /// Everything before it is closed.
    pub sealed_to: Time,
    /// They cover all windows that had rows and were closed. In order, and apart.
    stretches: Vec<Range<Time>>,
}

impl Default for Closed {
    fn default() -> Closed {
        Closed { sealed_to: Time::MIN, stretches: Vec::new() }
    }
}

impl Closed {
    pub fn contains(&self, time: Time) -> bool {
        time < self.sealed_to || self.stretches.iter().any(|stretch| stretch.contains(&time))
    }

    pub fn unseal(&mut self) {
        self.sealed_to = Time::MIN;
    }

    pub fn add(&mut self, mut window: Range<Time>) {
        self.stretches.retain(|stretch| {
            let is_apart = stretch.end < window.start || stretch.start > window.end;
            if !is_apart {
                window = window.start.min(stretch.start)..window.end.max(stretch.end);
            }
            is_apart
        });
        let place = self.stretches.partition_point(|stretch| stretch.start < window.start);
        self.stretches.insert(place, window);
        if self.stretches.len() > STRETCHES_MAX {
            // The gap after the new window is where the next ones open.
            let gaps = (0..STRETCHES_MAX).filter(|gap| *gap != place);
            let width = |gap: &usize| self.stretches[gap + 1].start.since(self.stretches[*gap].end);
            let Some(narrowest) = gaps.min_by_key(width) else { return };
            self.stretches[narrowest].end = self.stretches.remove(narrowest + 1).end;
        }
    }

    pub fn bytes(&self) -> usize {
        self.stretches.capacity() * size_of::<Range<Time>>()
    }
}

/// A list of times: each stretch's two ends, and then the seal. Earlier releases stored the seal alone, if there was one.
impl Stored for Closed {
    fn put(&self, out: &mut Vec<u8>) {
        let ends = self.stretches.iter().flat_map(|stretch| [stretch.start, stretch.end]);
        let seal = (!self.stretches.is_empty()).then_some(self.sealed_to);
        Vec::from_iter(ends.chain(seal)).put(out);
    }

    fn get(input: &mut Input<'_>) -> Decoded<Closed> {
        let mut times = Vec::<Time>::get(input)?;
        let Some(sealed_to) = times.pop() else { return Ok(Closed::default()) };
        if times.is_empty() {
            times = vec![Time::MIN, sealed_to];
        }
        Ok(Closed { sealed_to, stretches: times.chunks_exact(2).map(|ends| ends[0]..ends[1]).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_window_stays_closed_in_any_order_and_through_storage() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut closed = Closed::default();
        let starts = Vec::from_iter((0..200).map(|_| random.i64(0..1000) * 10));
        for (index, start) in starts.iter().enumerate() {
            closed.add(Time(*start)..Time(start + 10));
            assert!(closed.stretches.len() <= STRETCHES_MAX);
            assert!(starts[..=index].iter().all(|start| closed.contains(Time(start + 9))));
            assert_eq!(Closed::get(&mut Input(&closed.to_bytes())).unwrap(), closed);
        }
    }

    #[test]
    fn the_seal_that_an_earlier_release_stored_closes_all_before_it() {
        let mut closed = Closed::get(&mut Input(&Some(Time(50)).to_bytes())).unwrap();
        closed.unseal();
        assert!(closed.contains(Time(49)) && !closed.contains(Time(50)));
    }
}
