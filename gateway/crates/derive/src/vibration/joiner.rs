//! Joins one channel's contiguous blocks and cuts them into windows.
//!
//! A window ends when it is full, or early at a gap or a change of rate, since a spectrum across either would be wrong.
//! What is left over after a full window is then dropped: it is the end of a burst, and too short to stand for it.

use std::time::Duration;

use millrace_model::Time;

/// Timestamps in whole milliseconds are off by this much without anything being missing.
const JITTER_MIN: Duration = Duration::from_millis(2);
const JITTER_MAX: Duration = Duration::from_millis(100);
/// Fewer blocks than this with one time merely overlap.
const FROZEN_BLOCKS_MIN: usize = 3;
/// A window that ended early with fewer samples than this is dropped.
const FEATURE_SAMPLES_MIN: usize = 32;

/// Scaled samples without a gap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Window {
    /// Of the first sample.
    pub time: Time,
    pub sample_rate_hz: f64,
    pub samples: Vec<f64>,
    /// It begins where a full window ended.
    pub follows: bool,
}

impl Window {
    pub const SAMPLES_MIN: usize = 8;
    pub const SAMPLES_MAX: usize = 1 << 18;

    /// How many samples a full window of that length holds.
    pub fn samples_in(length: Duration, sample_rate_hz: f64) -> usize {
        ((length.as_secs_f64() * sample_rate_hz).round() as usize).clamp(Self::SAMPLES_MIN, Self::SAMPLES_MAX)
    }

    /// When the sample after its last was due.
    pub fn end(&self) -> Time {
        self.time.plus(Window::span(self.samples.len(), self.sample_rate_hz))
    }

    /// Whether it is too short to have features.
    pub fn is_too_short(&self) -> bool {
        self.samples.len() < FEATURE_SAMPLES_MIN
    }

    /// How long that many samples last.
    pub fn span(samples: usize, sample_rate_hz: f64) -> Duration {
        Duration::try_from_secs_f64(samples as f64 / sample_rate_hz).unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub struct Joiner {
    open: Window,
    /// Counted from the last block alone, so that a sample clock that drifts never adds up to a gap.
    next_due: Time,
    last_block: Duration,
    last_time: Time,
    /// How many blocks running have had that time.
    blocks_at_last_time: usize,
}

impl Joiner {
    /// Adds a block, and hands over each window that it ends or completes.
    pub fn push(
        &mut self,
        time: Time,
        sample_rate_hz: f64,
        samples: &[f64],
        length: Duration,
        mut ended: impl FnMut(Window),
    ) {
        let full = Window::samples_in(length, sample_rate_hz);
        let block = Window::span(samples.len(), sample_rate_hz);
        self.blocks_at_last_time = if time == self.last_time { self.blocks_at_last_time.saturating_add(1) } else { 1 };
        self.last_time = time;
        // Short blocks that all bear one time come from a clock that is frozen, or coarse. Apart, they fill no window.
        let is_frozen = self.blocks_at_last_time >= FROZEN_BLOCKS_MIN && samples.len() < full;
        let continues = sample_rate_hz == self.open.sample_rate_hz && (is_frozen || self.is_due(time, block));
        if !continues {
            self.end().into_iter().for_each(&mut ended);
            self.open.follows = false;
        } else if self.open.samples.len() >= full {
            // A reload, or a machine that has sped up, has made windows shorter.
            ended(self.take_full());
        }
        self.next_due = time.plus(block);
        self.last_block = block;
        let mut taken = 0;
        while taken < samples.len() {
            if self.open.samples.is_empty() {
                let time = if is_frozen { time } else { time.plus(Window::span(taken, sample_rate_hz)) };
                self.open = Window { time, sample_rate_hz, samples: Vec::with_capacity(full), ..self.open };
            }
            debug_assert!(self.open.samples.len() < full, "a full window was handed over");
            let count = (full - self.open.samples.len()).min(samples.len() - taken);
            self.open.samples.extend_from_slice(&samples[taken..taken + count]);
            taken += count;
            if self.open.samples.len() == full {
                ended(self.take_full());
            }
        }
    }

    fn take_full(&mut self) -> Window {
        let next = Window { samples: Vec::new(), follows: true, ..self.open };
        std::mem::replace(&mut self.open, next)
    }

    /// Ends the open window early.
    pub fn end(&mut self) -> Option<Window> {
        if self.open.samples.is_empty() {
            return None;
        }
        Some(std::mem::take(&mut self.open)).filter(|window| !window.follows && !window.is_too_short())
    }

    /// The open window, however short.
    pub fn into_open(self) -> Window {
        self.open
    }

    /// The room that the open window takes.
    pub fn samples_held(&self) -> usize {
        self.open.samples.capacity()
    }

    pub fn last_block(&self) -> Duration {
        self.last_block
    }

    /// Half a block is the most that cannot be mistaken for a lost one.
    fn is_due(&self, time: Time, block: Duration) -> bool {
        let jitter = (block.max(self.last_block) / 2).clamp(JITTER_MIN, JITTER_MAX);
        time.since(self.next_due).max(self.next_due.since(time)) <= jitter
    }
}
