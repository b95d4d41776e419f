//! The search for one sensor's candidates in its columns, newest first, until all are found or its allowance is spent.
//!
//! A lookup only marks candidates as stored. Which segments it is taken through is left to `directory`.

use std::io;

use millrace_model::{Reading, SensorId, Span, Time};

use super::bloom::Fingerprint;
use super::cache::{Cache, Column, Contents, wide_gap};
use super::{Candidate, Key, stored_key};
use crate::stream::{Extent, Part, Scanner, Visitor};

/// Asking a cached filter about more candidates than this costs more than decoding its column.
const FILTERED_CANDIDATES_MAX: usize = 2048;

/// How many sealed columns may be searched in vain. One that holds a candidate is free, so a replay is followed to its end.
///
/// A cached column costs the same as a decoded one, so that the outcome does not depend on what was asked before.
#[derive(Clone, Copy, Debug)]
pub struct Allowance(usize);

impl Allowance {
    pub const UNLIMITED: Allowance = Allowance(usize::MAX);
    const COLUMNS_MIN: usize = 8;
    const COLUMN_COST: usize = 16;
    /// A short column costs less.
    const READINGS_PER_COST: usize = 16;
    /// Of a column that merely lies on both sides of the candidates. That is no sign of a faulty clock.
    const GAP_COST: usize = 1;

    /// Eight columns, and one more for every 16 candidates: the cost for each reading is bounded.
    pub fn for_candidates(count: usize) -> Allowance {
        Allowance(Allowance::COLUMNS_MIN * Allowance::COLUMN_COST + count.saturating_sub(1))
    }
}

/// The times that some facts have, and that their devices claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRanges {
    times: Span,
    claims: Span,
}

impl TimeRanges {
    pub const EMPTY: TimeRanges = TimeRanges { times: Span::EMPTY, claims: Span::EMPTY };

    pub fn of(extent: &Extent) -> TimeRanges {
        TimeRanges { times: extent.times, claims: extent.claims }
    }

    pub fn union(self, other: TimeRanges) -> TimeRanges {
        TimeRanges { times: self.times.union(other.times), claims: self.claims.union(other.claims) }
    }

    /// Two sets of ranges that each cover some facts give closer ones.
    pub fn intersection(self, other: TimeRanges) -> TimeRanges {
        let common = |a: Span, b: Span| {
            if a.overlaps(b) { a.intersection(b) } else { Span::EMPTY }
        };
        TimeRanges { times: common(self.times, other.times), claims: common(self.claims, other.claims) }
    }

    pub fn overlaps(self, span: Span) -> bool {
        self.times.overlaps(span) || self.claims.overlaps(span)
    }
}

/// What the lookups of one batch use in turn.
pub struct SearchContext<'a> {
    pub scanner: &'a mut Scanner,
    pub cache: &'a mut Cache,
    /// By place in the batch, whether a candidate has been found.
    pub stored: &'a mut [bool],
}

pub struct Lookup<'a> {
    /// One sensor's, sorted; at least one.
    candidates: &'a [Candidate],
    unfound: usize,
    allowance: Allowance,
}

impl<'a> Lookup<'a> {
    /// None of the candidates has been found yet.
    pub fn new(candidates: &'a [Candidate], allowance: Allowance) -> Lookup<'a> {
        debug_assert!(
            !candidates.is_empty() && candidates.is_sorted(),
            "a lookup searches its candidates by bisection"
        );
        Lookup { candidates, unfound: candidates.len(), allowance }
    }

    pub fn sensor(&self) -> SensorId {
        self.candidates[0].sensor
    }

    pub fn was_cut_short(&self) -> bool {
        self.unfound > 0 && self.allowance.0 == 0
    }

    /// Whether facts in these ranges are worth searching.
    pub fn wants(&self, ranges: TimeRanges, stored: &[bool]) -> bool {
        let has_unfound =
            |span| within(self.candidates, span).iter().any(|candidate| !stored[candidate.index as usize]);
        self.unfound > 0 && self.allowance.0 > 0 && (has_unfound(ranges.times) || has_unfound(ranges.claims))
    }

    /// Returns ranges that cover the sensor's readings in the part.
    pub fn search(&mut self, part: Part<'_>, context: &mut SearchContext<'_>) -> io::Result<TimeRanges> {
        let whole = part.outline(|outline| outline.facts);
        if !self.wants(TimeRanges::of(&whole), context.stored) {
            return Ok(TimeRanges::of(&whole));
        }
        let sensor = self.sensor();
        let segment = matches!(part, Part::Sealed(_)).then_some(whole);
        let mut scan =
            Scan { lookup: self, cache: context.cache, stored: context.stored, segment, seen: TimeRanges::EMPTY };
        match context.scanner.scan(part, sensor, &mut scan) {
            Ok(()) => Ok(scan.seen),
            // A segment evicted just now holds nothing that is retained.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(TimeRanges::of(&whole)),
            Err(error) => Err(error),
        }
    }

    /// Marks the candidates that have this key.
    fn mark(&mut self, key: Key, stored: &mut [bool]) {
        let onwards = &self.candidates[self.candidates.partition_point(|candidate| candidate.key < key)..];
        for candidate in onwards.iter().take_while(|candidate| candidate.key == key) {
            // Equal candidates are marked together.
            if stored[candidate.index as usize] {
                return;
            }
            stored[candidate.index as usize] = true;
            self.unfound -= 1;
        }
    }

    /// Marks those of `near` that are among the sorted keys. Returns whether that found any.
    fn mark_sorted(&mut self, near: &[Candidate], keys: &[Key], stored: &mut [bool]) -> bool {
        let unfound_before = self.unfound;
        if near.len() < keys.len() {
            for candidate in near.iter().filter(|candidate| keys.binary_search(&candidate.key).is_ok()) {
                self.mark(candidate.key, stored);
            }
        } else {
            for key in keys {
                self.mark(*key, stored);
            }
        }
        self.unfound < unfound_before
    }

    /// For a column that held none of `near`.
    fn spend(&mut self, near: &[Candidate], column: &Column) {
        let by_length = (column.readings / Allowance::READINGS_PER_COST).clamp(1, Allowance::COLUMN_COST);
        let cost = if covers(column.gap, near) { Allowance::GAP_COST } else { by_length };
        self.allowance.0 = self.allowance.0.saturating_sub(cost);
    }
}

pub(super) fn within(candidates: &[Candidate], span: Span) -> &[Candidate] {
    let rest = &candidates[candidates.partition_point(|candidate| candidate.key.0 < span.min)..];
    &rest[..rest.partition_point(|candidate| candidate.key.0 <= span.max)]
}

/// Whether the span holds the times of all these sorted candidates.
fn covers(span: Span, candidates: &[Candidate]) -> bool {
    [candidates.first(), candidates.last()].into_iter().flatten().all(|candidate| span.contains(candidate.key.0))
}

/// A lookup on its way through one part.
struct Scan<'a, 'b> {
    lookup: &'a mut Lookup<'b>,
    cache: &'a mut Cache,
    stored: &'a mut [bool],
    /// The extent of the whole part, if it is sealed.
    segment: Option<Extent>,
    seen: TimeRanges,
}

impl<'b> Scan<'_, 'b> {
    /// The candidates that a column with this extent may hold.
    fn near(&self, extent: &Extent) -> &'b [Candidate] {
        within(self.lookup.candidates, extent.times.union(extent.claims))
    }

    /// Returns whether the cache knew enough of the column to settle it.
    fn search_cached(&mut self, extent: &Extent) -> bool {
        let near = self.near(extent);
        let Some(column) = self.cache.get(extent) else { return false };
        let has_found = match &column.contents {
            Contents::Slice { span, keys } if covers(*span, near) => self.lookup.mark_sorted(near, keys, self.stored),
            Contents::Filter(filter) if near.len() <= FILTERED_CANDIDATES_MAX => {
                if near.iter().any(|candidate| filter.may_hold(Fingerprint::scattered(candidate.key))) {
                    return false;
                }
                false
            }
            _ => return false,
        };
        if !has_found {
            self.lookup.spend(near, column);
        }
        true
    }

    fn search_decoded(&mut self, readings: &[Reading]) {
        let extent = Extent::of(readings);
        self.seen = self.seen.union(TimeRanges::of(&extent));
        let near = self.near(&extent);
        let mut keys = Vec::from_iter(readings.iter().map(stored_key));
        keys.sort_unstable();
        let has_found = self.lookup.mark_sorted(near, &keys, self.stored);
        let contents = if has_found {
            self.cache.slice(&keys, near.last().map_or(Time::MAX, |candidate| candidate.key.0))
        } else {
            Contents::filter(&keys)
        };
        let column = Column { readings: keys.len(), gap: wide_gap(&keys), contents };
        if !has_found {
            self.lookup.spend(near, &column);
        }
        self.cache.insert(&extent, column);
    }
}

impl Visitor<Reading> for Scan<'_, '_> {
    const NEWEST_FIRST: bool = true;
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        // A scanner asks about the segment before its columns. A lone column looks the same, and is simply decoded.
        if self.segment == Some(*extent) {
            return true;
        }
        self.seen = self.seen.union(TimeRanges::of(extent));
        if !self.lookup.wants(TimeRanges::of(extent), self.stored) {
            return false;
        }
        let is_settled = self.segment.is_some() && self.search_cached(extent);
        !is_settled
    }

    fn visit(&mut self, readings: &[Reading]) {
        match self.segment {
            Some(_) => self.search_decoded(readings),
            None => {
                for reading in readings {
                    self.lookup.mark(stored_key(reading), self.stored);
                }
            }
        }
    }
}
