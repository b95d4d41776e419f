//! What is known of a stretch of the stream without reading it, so that a query can pass it over.
//!
//! An [`Extent`] bounds a column or a part's facts, and an [`Outline`] describes a whole part. Bounds can rule a fact
//! out, but never promise one.

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Gap, Offset, Span, Time};

use super::entry::Entry;

/// The bounds of a set of facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub first: Offset,
    pub last: Offset,
    pub times: Span,
    /// Of the times that wrong device clocks claimed.
    pub claims: Span,
}

impl Extent {
    pub const EMPTY: Extent = Extent { first: Offset::MAX, last: 0, times: Span::EMPTY, claims: Span::EMPTY };

    pub fn of<T: Entry>(entries: &[T]) -> Extent {
        let mut extent = Extent::EMPTY;
        entries.iter().for_each(|entry| extent.include(entry));
        extent
    }

    #[inline]
    pub fn include(&mut self, entry: &impl Entry) {
        self.first = self.first.min(entry.offset());
        self.last = self.last.max(entry.offset());
        self.times.include(entry.time());
        if let Some(claimed) = entry.claimed() {
            self.claims.include(claimed);
        }
    }

    fn union(self, other: Extent) -> Extent {
        Extent {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            times: self.times.union(other.times),
            claims: self.claims.union(other.claims),
        }
    }

    /// Whether a fact to which its device gave a time in `span` may be among them.
    pub fn may_hold_given(&self, span: Span) -> bool {
        self.times.overlaps(span) || self.claims.overlaps(span)
    }

    pub(super) fn gap(&self) -> Gap {
        Gap::new(self.first, self.last, self.times)
    }

    pub(super) fn put(&self, base: &Extent, out: &mut Vec<u8>) {
        out.signed(self.first.wrapping_sub(base.first) as i64);
        out.signed(self.last.wrapping_sub(base.last) as i64);
        out.time(self.times.min, base.times.min);
        out.time(self.times.max, base.times.max);
        out.span(self.claims, Time(0));
    }

    pub(super) fn get(base: &Extent, input: &mut Input<'_>) -> Decoded<Extent> {
        let first = base.first.wrapping_add_signed(input.signed()?);
        let last = base.last.wrapping_add_signed(input.signed()?);
        let times = Span { min: input.time(base.times.min)?, max: input.time(base.times.max)? };
        Ok(Extent { first, last, times, claims: input.span(Time(0))? })
    }
}

/// The outline of a head or a sealed segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    /// It covers the offsets above `after`, up to `last`.
    pub after: Offset,
    pub last: Offset,
    pub facts: Extent,
    pub readings: u64,
    /// Of the arrivals at which the gateway's clock was set.
    pub arrivals: Span,
    /// The last of those.
    pub last_arrival: Time,
    /// The most by which an event's time was ahead of such an arrival, its own or a later one.
    pub lead_ns: i64,
    /// What damage had taken before it was sealed.
    pub gaps: Vec<Gap>,
}

impl Outline {
    /// The `lead_ns` of a part with readings that were dated while the gateway's clock was unset.
    pub const LEAD_UNKNOWN: i64 = i64::MAX;

    pub fn new(after: Offset) -> Outline {
        Outline {
            after,
            last: after,
            facts: Extent::EMPTY,
            readings: 0,
            arrivals: Span::EMPTY,
            last_arrival: Time(0),
            lead_ns: 0,
            gaps: Vec::new(),
        }
    }

    /// What one part with the events of both would have.
    pub(super) fn followed_by(self, later: Outline) -> Outline {
        debug_assert_eq!(self.last, later.after, "only neighbours are joined");
        let lead_across = self.facts.times.max.0.saturating_sub(later.arrivals.min.0);
        Outline {
            after: self.after,
            last: later.last,
            facts: self.facts.union(later.facts),
            readings: self.readings + later.readings,
            arrivals: self.arrivals.union(later.arrivals),
            last_arrival: if later.arrivals.is_empty() { self.last_arrival } else { later.last_arrival },
            lead_ns: self.lead_ns.max(later.lead_ns).max(lead_across),
            gaps: [self.gaps, later.gaps].concat(),
        }
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.varint(self.after);
        out.varint(self.last);
        out.varint(self.readings);
        self.facts.put(&Extent::EMPTY, out);
        out.span(self.arrivals, Time(0));
        out.time(self.last_arrival, Time(0));
        out.signed(self.lead_ns);
        out.gaps(&self.gaps);
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<Outline> {
        Ok(Outline {
            after: input.varint()?,
            last: input.varint()?,
            readings: input.varint()?,
            facts: Extent::get(&Extent::EMPTY, input)?,
            arrivals: input.span(Time(0))?,
            last_arrival: input.time(Time(0))?,
            lead_ns: input.signed()?,
            gaps: input.gaps()?,
        })
    }
}
