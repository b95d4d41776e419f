//! Reads a range of the stream in offset order: from the ring if that still holds the range, and else from the parts.
//!
//! The choice is made once, under the shared state's lock, and the reading is done after the lock is let go. Which
//! events a query keeps, and when it has enough, is left to the caller.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{Event, Gap, Kind, Kinds, Offset, SensorId, Span};

use super::{Queried, Reader, check_retained};
use crate::stream::{Frame, Parts, Scanner};
use crate::tables::State;

/// The kinds of event that are neither readings nor waveforms.
pub(super) const CHANGELOGS: [Kind; 4] = [Kind::Sensor, Kind::Tombstone, Kind::Alert, Kind::Definition];

/// What a read from the parts may leave out, to decode less. The ring ignores it, so the caller still filters.
pub(super) struct Pruning<'a> {
    pub selects: &'a dyn Fn(SensorId) -> bool,
    /// Readings and waveforms at other times are not needed.
    pub span: Option<Span>,
    /// The most offsets to pass in one read.
    pub stride: u64,
}

pub(super) struct EventSource {
    /// `None` if the ring has let part of the range go.
    frames: Option<Vec<Arc<Frame>>>,
    parts: Parts,
    scanner: Scanner,
    kinds: Kinds,
    reached: Offset,
    up_to: Offset,
}

impl Reader {
    /// The events of `kinds` above `after` and up to `up_to`. From memory.
    pub(super) fn event_source(
        &self,
        state: &State,
        after: Offset,
        up_to: Offset,
        kinds: Kinds,
    ) -> Queried<EventSource> {
        check_retained(state, after)?;
        Ok(EventSource {
            frames: state.ring.frames(after, up_to, kinds),
            parts: state.parts.clone(),
            scanner: Scanner::new(&self.shared_state.volume),
            kinds,
            reached: after,
            up_to,
        })
    }
}

impl EventSource {
    /// How many bytes there are to decode; `None` if they must come from the parts.
    pub fn ring_bytes(&self) -> Option<usize> {
        let frames = self.frames.as_ref()?;
        Some(frames.iter().map(|frame| frame.payload.len()).sum())
    }

    /// Everything up to here has been visited or passed over.
    pub fn reached(&self) -> Offset {
        self.reached
    }

    /// The damage that the reads have met.
    pub fn into_gaps(self) -> Vec<Gap> {
        self.scanner.gaps
    }

    /// Visits the next events: all that are left if the ring has them, and else those of one part at most.
    ///
    /// `Break` asks it to stop soon: what is being decoded still comes. Nothing has been visited if it fails.
    pub fn read(&mut self, pruning: &Pruning<'_>, mut visit: impl FnMut(Event) -> ControlFlow<()>) -> io::Result<()> {
        self.reached = match &self.frames {
            Some(frames) => self.read_ring(frames, visit),
            None => self.read_parts(pruning, |event| {
                let _ = visit(event);
            })?,
        };
        Ok(())
    }

    fn read_ring(&self, frames: &[Arc<Frame>], mut visit: impl FnMut(Event) -> ControlFlow<()>) -> Offset {
        for frame in frames {
            let mut has_enough = false;
            let decoded = frame.decode(self.up_to, |event| {
                if event.offset > self.reached && self.kinds.contains(event.body.kind()) {
                    has_enough |= visit(event).is_break();
                }
            });
            decoded.expect("the ring decodes its own bytes");
            if has_enough {
                return frame.last.min(self.up_to);
            }
        }
        self.up_to
    }

    fn read_parts(&mut self, pruning: &Pruning<'_>, visit: impl FnMut(Event)) -> io::Result<Offset> {
        let end = self.up_to.min(self.reached.saturating_add(pruning.stride));
        let kinds = self.kinds_in_next_part(pruning.span);
        self.scanner.replay(&self.parts, (self.reached, end), kinds, pruning.selects, visit)
    }

    /// A part with no reading or waveform in `span` is read for its changelogs alone.
    fn kinds_in_next_part(&self, span: Option<Span>) -> Kinds {
        let Some(span) = span else { return self.kinds };
        let part = self.parts.holding_next(self.reached);
        if part.is_some_and(|part| part.facts().times.overlaps(span)) {
            return self.kinds;
        }
        let wanted = CHANGELOGS.into_iter().filter(|kind| self.kinds.contains(*kind));
        wanted.fold(Kinds::of(&[]), Kinds::with)
    }
}
