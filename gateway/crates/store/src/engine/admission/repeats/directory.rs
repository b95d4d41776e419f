//! Which segments may hold a sensor's readings of some time, without reading the index of each.
//!
//! A segment's outline spans all its sensors, so one stuck clock makes every segment seem to hold every time. The
//! segments are therefore seen as a tree, eight to a node, and a search remembers what each sensor's own readings
//! span under the nodes that it has been through. The next search passes those over, and reads a few index pages.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use millrace_model::{Offset, SensorId, Span};

use super::lookup::{Lookup, SearchContext, TimeRanges};
use crate::stream::{Part, Segment};

const CHILDREN: usize = 8;
const ENTRIES_MAX: usize = 56 << 10;

/// The segments from number `first` on, `width` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Node {
    first: usize,
    /// A power of [`CHILDREN`], of which `first` is a multiple.
    width: usize,
}

impl Node {
    fn children_newest_first(self) -> impl Iterator<Item = Node> {
        debug_assert!(self.width >= CHILDREN, "a single segment has no children");
        let width = self.width / CHILDREN;
        (0..CHILDREN).rev().map(move |child| Node { first: self.first + child * width, width })
    }
}

#[derive(Debug, Default)]
pub struct Directory {
    /// The last offset of each segment, as of the last search.
    ends: Vec<Offset>,
    /// The number of the first of them. A segment keeps its number while older ones are evicted.
    first_number: usize,
    /// Each covers all the sensor's readings under a node whose segments are all sealed. It may be wider.
    known_ranges: HashMap<(Node, SensorId), TimeRanges>,
}

impl Directory {
    pub fn bytes(&self) -> usize {
        self.known_ranges.capacity() * size_of::<((Node, SensorId), TimeRanges)>()
    }

    /// Takes each lookup through the segments that it may want, newest first. `span` holds all the candidates' times.
    pub fn search(
        &mut self,
        segments: &[Arc<Segment>],
        span: Span,
        lookups: &mut [Lookup<'_>],
        context: &mut SearchContext<'_>,
    ) -> io::Result<()> {
        self.follow(segments);
        let mut root = Node { first: 0, width: 1 };
        while root.width < self.first_number + segments.len() {
            root.width *= CHILDREN;
        }
        let mut walk = Walk { directory: self, segments, span, context };
        walk.search(root, &mut Vec::from_iter(lookups)).map(drop)
    }

    /// Segments leave at the front and join at the back. A merge moves them between nodes, so all is learned again.
    fn follow(&mut self, segments: &[Arc<Segment>]) {
        let oldest_end = segments.first().map_or(Offset::MAX, |segment| segment.outline.last);
        let evicted = self.ends.partition_point(|end| *end < oldest_end);
        let oldest_start = segments.first().map_or(Offset::MAX, |segment| segment.outline.after);
        let is_front_merged = self.ends[..evicted].last().is_some_and(|end| *end > oldest_start);
        if evicted > 0 {
            self.ends.drain(..evicted);
            self.first_number += evicted;
            self.known_ranges.retain(|(node, _), _| node.first + node.width > self.first_number);
        }
        let is_same = |(end, segment): (&Offset, &Arc<Segment>)| *end == segment.outline.last;
        if is_front_merged || !self.ends.iter().zip(segments).all(is_same) {
            *self = Directory::default();
        }
        let joined = segments.iter().skip(self.ends.len());
        self.ends.extend(joined.map(|segment| segment.outline.last));
    }

    fn remember(&mut self, node: Node, sensor: SensorId, ranges: TimeRanges) {
        // The narrowest nodes are the most numerous, and the quickest to go through again.
        let mut width = CHILDREN;
        if self.known_ranges.len() >= ENTRIES_MAX {
            while self.known_ranges.len() > ENTRIES_MAX / 2 {
                self.known_ranges.retain(|(node, _), _| node.width > width);
                width *= CHILDREN;
            }
        }
        self.known_ranges.insert((node, sensor), ranges);
    }
}

struct Walk<'a, 'b> {
    directory: &'a mut Directory,
    segments: &'a [Arc<Segment>],
    span: Span,
    context: &'a mut SearchContext<'b>,
}

impl<'a> Walk<'a, '_> {
    fn segments_under(&self, node: Node) -> &'a [Arc<Segment>] {
        let place = |number: usize| number.saturating_sub(self.directory.first_number).min(self.segments.len());
        &self.segments[place(node.first)..place(node.first + node.width)]
    }

    /// Returns for each lookup ranges that cover its sensor's readings under the node.
    fn search(&mut self, node: Node, lookups: &mut [&mut Lookup<'_>]) -> io::Result<Vec<TimeRanges>> {
        let segments = self.segments_under(node);
        let of_all =
            segments.iter().fold(TimeRanges::EMPTY, |all, segment| all.union(TimeRanges::of(&segment.outline.facts)));
        if !of_all.overlaps(self.span) {
            return Ok(vec![of_all; lookups.len()]);
        }
        if node.width == 1 {
            return lookups.iter_mut().map(|lookup| lookup.search(Part::Sealed(&segments[0]), self.context)).collect();
        }

        let mut by_lookup = Vec::with_capacity(lookups.len());
        let mut descending = Vec::new();
        let mut places = Vec::new();
        for (place, lookup) in lookups.iter_mut().enumerate() {
            let ranges = self.directory.known_ranges.get(&(node, lookup.sensor())).copied().unwrap_or(of_all);
            by_lookup.push(ranges);
            if lookup.wants(ranges, self.context.stored) {
                descending.push(&mut **lookup);
                places.push(place);
            }
        }
        if descending.is_empty() {
            return Ok(by_lookup);
        }

        let mut found = vec![TimeRanges::EMPTY; descending.len()];
        for child in node.children_newest_first() {
            for (ranges, of_child) in found.iter_mut().zip(self.search(child, &mut descending)?) {
                *ranges = ranges.union(of_child);
            }
        }

        // A node that can still gain segments is not worth remembering.
        let is_complete = node.first + node.width <= self.directory.first_number + self.segments.len();
        for ((place, lookup), ranges) in places.into_iter().zip(descending).zip(found) {
            by_lookup[place] = by_lookup[place].intersection(ranges);
            if is_complete && by_lookup[place] != of_all {
                self.directory.remember(node, lookup.sensor(), by_lookup[place]);
            }
        }
        Ok(by_lookup)
    }
}
