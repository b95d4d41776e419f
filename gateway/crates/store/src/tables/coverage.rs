//! Which times a sensor's readings can have, in a few numbers.
//!
//! It errs on one side only: a time that it rules out has never occurred, but one that it allows may not have either.

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Span, Time};

/// The span of some times, and a wide stretch within it that has none.
///
/// One reading from a clock that jumped ahead stretches the span over years. The hole keeps that from making every
/// later reading a possible repeat, and every later snapshot doubtful.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub span: Span,
    /// Its two ends are times that occur; nothing between them does.
    hole: Span,
}

impl Coverage {
    #[inline]
    pub fn include(&mut self, time: Time) {
        let Coverage { span, hole } = self;
        if time > span.max {
            if !span.is_empty() && time.nanos_since(span.max) > hole.max.nanos_since(hole.min) {
                *hole = Span { min: span.max, max: time };
            }
        } else if time < span.min {
            if span.min.nanos_since(time) > hole.max.nanos_since(hole.min) {
                *hole = Span { min: time, max: span.min };
            }
        } else if hole.min < time && time < hole.max {
            // The hole shrinks to the wider of the two sides.
            if time.nanos_since(hole.min) < hole.max.nanos_since(time) {
                hole.min = time;
            } else {
                hole.max = time;
            }
        }
        span.include(time);
    }

    /// Takes in those of `other`'s times that lie in `span`.
    pub fn absorb(&mut self, other: &Coverage, span: Span) {
        if span.is_empty() {
            return;
        } else if self.span.is_empty() && span == other.span {
            *self = *other;
            return;
        }
        self.include(span.min);
        self.include(span.max);
        if span.min <= self.hole.min && self.hole.max <= span.max {
            self.hole = Span::EMPTY;
        }
    }

    #[inline]
    pub fn may_hold(&self, time: Time) -> bool {
        self.span.contains(time) && !self.is_in_hole(time)
    }

    #[inline]
    fn is_in_hole(&self, time: Time) -> bool {
        self.hole.min < time && time < self.hole.max
    }

    /// No time that occurs lies above the result and at or below `time`.
    pub fn newest_up_to(&self, time: Time) -> Time {
        if self.is_in_hole(time) { self.hole.min } else { time.min(self.span.max) }
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.span(self.span, Time(0));
        out.span(self.hole, self.span.min);
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<Coverage> {
        let span = input.span(Time(0))?;
        Ok(Coverage { span, hole: input.span(span.min)? })
    }
}
