//! The retained stream as a list of parts: sealed segments, then the heads not yet sealed.
//!
//! Parts follow each other without overlap, and a lost file is a part that is all gap. Reading one is the scanner's job.

use std::sync::Arc;

use millrace_model::{Gap, Offset};
use parking_lot::RwLock;

use super::head::Head;
use super::outline::{Extent, Outline};
use super::segment::Segment;

#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Sealed(&'a Segment),
    /// The last head goes on growing, so a reader leaves out what lies beyond the offset it started at.
    Head(&'a RwLock<Head>),
}

impl Part<'_> {
    /// `look` runs under a head's lock, so it should only copy.
    pub fn outline<T>(&self, look: impl FnOnce(&Outline) -> T) -> T {
        match self {
            Part::Sealed(segment) => look(&segment.outline),
            Part::Head(head) => look(&head.read().outline),
        }
    }

    /// The offset of its last event.
    pub fn last(&self) -> Offset {
        self.outline(|outline| outline.last)
    }

    /// The bounds of its readings and waveform blocks.
    pub fn facts(&self) -> Extent {
        self.outline(|outline| outline.facts)
    }
}

/// Together they cover every offset above [`Parts::after`]. Cloning is cheap, and gives a reader a fixed list.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    /// Everything up to here has been evicted.
    pub after: Offset,
    pub segments: Arc<Vec<Arc<Segment>>>,
    pub heads: Vec<Arc<RwLock<Head>>>,
}

impl Parts {
    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Part<'_>> {
        let sealed = self.segments.iter().map(|segment| Part::Sealed(segment));
        sealed.chain(self.heads.iter().map(|head| Part::Head(head)))
    }

    pub fn last(&self) -> Offset {
        let sealed = self.segments.last().map_or(self.after, |segment| segment.outline.last);
        self.heads.last().map_or(sealed, |head| sealed.max(head.read().outline.last))
    }

    /// The part that holds the event after `after`.
    pub fn holding_next(&self, after: Offset) -> Option<Part<'_>> {
        let sealed = self.segments.partition_point(|segment| segment.outline.last <= after);
        self.iter().skip(sealed).find(|part| part.last() > after)
    }

    /// The damage known without reading anything.
    pub fn gaps(&self) -> Vec<Gap> {
        self.iter().flat_map(|part| part.outline(|outline| outline.gaps.clone())).collect()
    }

    /// Replaces the oldest head with its sealed form.
    pub fn seal_oldest(&mut self, segment: Segment) {
        debug_assert!(!self.heads.is_empty(), "a segment is sealed from a head");
        self.heads.remove(0);
        // Recovery may have listed later segments already.
        let index = self.segments.partition_point(|sealed| sealed.outline.after < segment.outline.after);
        Arc::make_mut(&mut self.segments).insert(index, Arc::new(segment));
    }
}
