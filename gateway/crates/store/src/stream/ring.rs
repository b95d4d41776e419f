//! The newest frames, in memory, for the readers that keep up. The writer never waits for one that does not.
//!
//! Frames are in offset order, and the oldest go once they pass a fixed size. All of them are on disk too, so a reader
//! that falls behind loses only speed.

use std::collections::VecDeque;
use std::sync::Arc;

use millrace_model::{Kinds, Offset};

use super::frame::Frame;

const RING_BYTES_MAX: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Ring {
    frames: VecDeque<(Arc<Frame>, Kinds)>,
    bytes: usize,
}

fn weight(frame: &Frame) -> usize {
    frame.payload.capacity() + 2 * size_of::<Frame>()
}

impl Ring {
    pub fn push(&mut self, frame: Frame, kinds: Kinds) {
        debug_assert!(
            self.frames.back().is_none_or(|(newest, _)| newest.last <= frame.after),
            "frames are searched by offset"
        );
        self.bytes += weight(&frame);
        self.frames.push_back((Arc::new(frame), kinds));
        while self.bytes > RING_BYTES_MAX
            && let Some((oldest, _)) = self.frames.pop_front()
        {
            self.bytes -= weight(&oldest);
        }
    }

    /// The frames that may hold events of `kinds` above `after` and up to `up_to`; `None` if the ring has let some go.
    pub fn frames(&self, after: Offset, up_to: Offset, kinds: Kinds) -> Option<Vec<Arc<Frame>>> {
        let (oldest, _) = self.frames.front()?;
        if oldest.after > after {
            return None;
        }
        let first = self.frames.partition_point(|(frame, _)| frame.last <= after);
        let within = self.frames.range(first..).take_while(|(frame, _)| frame.after < up_to);
        Some(within.filter(|(_, held)| held.overlaps(kinds)).map(|(frame, _)| frame.clone()).collect())
    }
}
