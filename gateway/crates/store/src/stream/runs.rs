//! What a head keeps in offset order, and not by sensor: changelogs, and the starts of messages.

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Offset, Time};

/// A replay decodes at most this many messages or changes that it does not need.
const RUN_ITEMS_MAX: u32 = 1024;

/// Items that carry an offset, in order, as runs that decode on their own. A run is keyed by its first offset.
#[derive(Clone, Debug, Default)]
pub(super) struct Runs {
    pub runs: Vec<(Offset, Vec<u8>)>,
    in_run: u32,
    previous: Offset,
}

impl Runs {
    /// Writes the item's offset. Returns where to write the rest of it.
    pub fn start(&mut self, offset: Offset) -> &mut Vec<u8> {
        if self.in_run == 0 {
            if let Some((_, full)) = self.runs.last_mut() {
                full.shrink_to_fit();
            }
            self.runs.push((offset, Vec::new()));
            self.previous = 0;
        }
        let step = offset - self.previous;
        self.count(offset);
        let last = self.runs.len() - 1;
        let out = &mut self.runs[last].1;
        out.steady_varint(step);
        out
    }

    #[inline(always)]
    fn count(&mut self, offset: Offset) {
        self.in_run = (self.in_run + 1) % RUN_ITEMS_MAX;
        self.previous = offset;
    }
}

/// The runs that may hold the item at or before `after + 1`, or any later one up to `up_to`.
pub(super) fn runs_within<T>(runs: &[(Offset, T)], after: Offset, up_to: Offset) -> &[(Offset, T)] {
    let start = runs.partition_point(|(first, _)| *first <= after + 1).saturating_sub(1);
    let end = runs.partition_point(|(first, _)| *first <= up_to);
    &runs[start..end.max(start)]
}

/// The starts of messages. Each is its offset, its arrival, and a byte that counts the messages after it that are as
/// long and arrived with it, as do the lines of one request.
#[derive(Clone, Debug, Default)]
pub(super) struct Messages {
    pub starts: Runs,
    /// Between the last two.
    step: u64,
    /// Of the last.
    arrived: Time,
}

impl Messages {
    #[inline(always)]
    pub fn push(&mut self, offset: Offset, arrived: Time) {
        let starts = &mut self.starts;
        if (offset - starts.previous, arrived) == (self.step, self.arrived)
            && starts.in_run > 0
            && let Some(followers) = starts.runs.last_mut().and_then(|(_, run)| run.last_mut())
            && *followers < u8::MAX
        {
            *followers += 1;
            starts.count(offset);
        } else {
            self.push_unlike(offset, arrived);
        }
    }

    #[inline(never)]
    fn push_unlike(&mut self, offset: Offset, arrived: Time) {
        let is_first = self.starts.in_run == 0;
        self.step = if is_first { offset } else { offset - self.starts.previous };
        let out = self.starts.start(offset);
        out.time(arrived, if is_first { Time(0) } else { self.arrived });
        out.push(0);
        self.arrived = arrived;
    }
}

/// Decodes a run of messages: each one's first offset, and its arrival.
pub(super) fn get_messages(mut input: Input<'_>, messages: &mut Vec<(Offset, Time)>) -> Decoded<()> {
    let mut offset = 0;
    let mut arrived = Time(0);
    while !input.is_empty() {
        let step = input.varint()?;
        arrived = input.time(arrived)?;
        let count = u64::from(input.byte()?) + 1;
        messages.extend((1..count + 1).map(|number| (offset + number * step, arrived)));
        offset += count * step;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_back_whether_or_not_they_are_alike() {
        for (seed, odds) in [(1, 1), (2, 3), (3, 40), (4, 5000)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut offset, mut step, mut arrived) = (0, 1, Time(0));
            let sent = Vec::from_iter((0..5000).map(|_| {
                step = if random.u32(..odds) == 0 { random.u64(1..200) } else { step };
                arrived = if random.u32(..odds) == 0 { Time(random.i64(..)) } else { arrived };
                offset += step;
                (offset, arrived)
            }));
            let mut messages = Messages::default();
            sent.iter().for_each(|&(offset, arrived)| messages.push(offset, arrived));

            let mut got = Vec::new();
            for (first, run) in &messages.starts.runs {
                let before = got.len();
                get_messages(Input(run), &mut got).unwrap();
                assert!(got[before].0 == *first && got.len() - before <= RUN_ITEMS_MAX as usize, "seed {seed}");
            }
            assert_eq!(got, sent, "seed {seed}");
        }
    }
}
