//! How many events a view takes in one step.
//!
//! What a step gives is held until the step ends, and cannot be known beforehand. A step that gives too much is thrown
//! away, and the view starts again with shorter ones. They lengthen again beyond the stretch that gave too much.

use millrace_model::Offset;

/// After this many, the other views have their turn.
pub(super) const EVENTS_MAX: u64 = 1 << 18;
/// What a step may give, unless it is a single event.
pub(super) const OUTPUT_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct StepSize {
    events: u64,
    short_until: Offset,
}

impl Default for StepSize {
    fn default() -> StepSize {
        StepSize { events: 1 << 12, short_until: 0 }
    }
}

impl StepSize {
    pub fn end(&self, cursor: Offset) -> Offset {
        cursor + self.events
    }

    /// The step from `cursor` to `end` gave too much.
    pub fn shorten(&mut self, cursor: Offset, end: Offset) {
        assert!(end > cursor + 1, "a step of one event cannot be shortened");
        self.events = ((end - cursor) / 8).max(1);
        self.short_until = self.short_until.max(end);
    }

    /// The step from `cursor` to `end` gave so many bytes.
    pub fn adapt(&mut self, cursor: Offset, end: Offset, output_bytes: usize) {
        let was_whole = end - cursor >= self.events;
        if output_bytes > OUTPUT_BYTES_MAX / 2 && was_whole {
            self.events = self.events.div_ceil(2);
        } else if output_bytes < OUTPUT_BYTES_MAX / 8 && was_whole && end >= self.short_until {
            self.events = (self.events * 2).min(EVENTS_MAX);
        }
    }
}
