//! When the newest events arrived, to within a second, from memory.
//!
//! It tells a live device whose clock is behind from one that has died. It starts afresh after an import, whose
//! readings are no sign of life, and after a recovery.

use std::collections::VecDeque;
use std::time::Duration;

use millrace_model::{Offset, Time};

const STEP: Duration = Duration::from_secs(1);
/// A quarter of an hour of a busy gateway.
const MARKS_MAX: usize = 900;

#[derive(Debug, Default)]
pub struct RecentArrivals {
    /// The events above each offset were committed at its time or later. Oldest first.
    marks: VecDeque<(Offset, Time)>,
}

impl RecentArrivals {
    pub fn note_commit(&mut self, after: Offset, now: Time) {
        if self.marks.back().is_some_and(|&(_, last)| last <= now && now.since(last) < STEP) {
            return;
        }
        if self.marks.len() == MARKS_MAX {
            self.marks.pop_front();
        }
        self.marks.push_back((after, now));
    }

    pub fn forget(&mut self) {
        self.marks.clear();
    }

    pub fn of(&self, offset: Offset) -> Option<Time> {
        let later = self.marks.partition_point(|(after, _)| *after < offset);
        let (_, time) = self.marks[later.checked_sub(1)?];
        Some(time)
    }
}
