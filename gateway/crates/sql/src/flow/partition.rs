//! One call with OVER on one partition: each row's neighbours, rank and frame.
//!
//! From row to row, both ends of a frame only move forward. So an aggregate keeps the frame as a queue made of two
//! stacks, and takes each row in twice at most. It never subtracts, which `min` could not and which would leave
//! rounding errors behind in a sum.

use std::ops::Range;

use millrace_model::Time;

use super::accumulator::{Accumulator, Observation};
use super::downstream::Downstream;
use super::over::HeldRows;
use crate::error::Halt;
use crate::expr::{Aggregator, Arithmetic, FrameEnd, WindowFunction};
use crate::plan::OverCall;
use crate::value::{Type, Value};

/// The most rows in a frame whose start moves, for each of which an accumulator is held.
const SLIDING_ROWS_MAX: usize = 200_000;
pub(super) const SLIDING_BYTES_MAX: usize = SLIDING_ROWS_MAX * size_of::<Accumulator>();

/// Takes a row's position in its partition, and its result.
type Results<'a> = dyn FnMut(usize, &Value) + 'a;

pub(super) struct Partition<'a> {
    pub rows: &'a HeldRows,
    pub call: &'a OverCall,
    /// Its rows' numbers, in the call's order.
    pub members: &'a [u32],
}

impl Partition<'_> {
    pub fn work_out(&self, results: &mut Results<'_>, down: &mut impl Downstream) -> Result<(), Halt> {
        let mut queue = None;
        let mut peers = 0..0;
        let mut peer_groups = 0;
        for position in 0..self.members.len() {
            down.count_work()?;
            if position == peers.end {
                peers = self.peers_from(position);
                peer_groups += 1;
            }
            let frame = || self.frame(position, &peers);
            let result = match self.call.function {
                WindowFunction::Lag => self.neighbour(position, -1),
                WindowFunction::Lead => self.neighbour(position, 1),
                WindowFunction::RowNumber => Some(Value::Integer(position as i64 + 1)),
                WindowFunction::Rank => Some(Value::Integer(peers.start as i64 + 1)),
                WindowFunction::DenseRank => Some(Value::Integer(peer_groups)),
                WindowFunction::FirstValue => frame().next().and_then(|first| self.argument(first, 0)),
                WindowFunction::LastValue => frame().next_back().and_then(|last| self.argument(last, 0)),
                WindowFunction::Aggregate(aggregator) => {
                    Some(queue.get_or_insert_with(|| FrameQueue::new(aggregator)).move_to(frame(), self, down)?)
                }
            };
            results(position, &result.into());
        }
        Ok(())
    }

    /// `None` if the call leaves it out.
    fn argument(&self, position: usize, index: usize) -> Option<Value> {
        Some(self.rows.get(self.members[position], *self.call.arguments.get(index)?))
    }

    /// The rows that tie in the call's order.
    fn peers_from(&self, first: usize) -> Range<usize> {
        let ties = |&&row: &&u32| self.rows.compare(self.members[first], row, self.call.order.iter().copied()).is_eq();
        first..first + self.members[first..].iter().take_while(ties).count()
    }

    fn neighbour(&self, position: usize, sign: i64) -> Option<Value> {
        let distance = self.argument(position, 1).map_or(Some(1), |distance| distance.integer())?;
        let other = usize::try_from(distance.saturating_mul(sign).saturating_add(position as i64));
        match other.ok().filter(|other| *other < self.members.len()) {
            Some(other) => self.argument(other, 0),
            None => self.argument(position, 2),
        }
    }

    fn frame(&self, position: usize, peers: &Range<usize>) -> Range<usize> {
        let start = self.rows_at(&self.call.frame.start, position, peers).start;
        let end = self.rows_at(&self.call.frame.end, position, peers).end;
        start..end.max(start)
    }

    /// The rows that lie just at one end of a row's frame. If there are none, it is where they would be.
    fn rows_at(&self, end: &FrameEnd, position: usize, peers: &Range<usize>) -> Range<usize> {
        let count = self.members.len();
        match (end, self.call.frame.counts_rows) {
            (FrameEnd::Unbounded, _) => 0..count,
            (FrameEnd::Current, true) => position..position + 1,
            (FrameEnd::Current, false) => peers.clone(),
            (FrameEnd::At(rows), true) => {
                let other = rows.integer().unwrap_or_default().saturating_add(position as i64);
                let within = |index: i64| index.clamp(0, count as i64) as usize;
                within(other)..within(other.saturating_add(1))
            }
            (FrameEnd::At(distance), false) => self.rows_at_distance(distance, position, peers),
        }
    }

    fn rows_at_distance(&self, distance: &Value, position: usize, peers: &Range<usize>) -> Range<usize> {
        let (input, direction) = self.call.order[0];
        let own = self.rows.get(self.members[position], input);
        if own.is_null() {
            return peers.clone();
        }
        let onwards = if direction.descending { Arithmetic::Subtract } else { Arithmetic::Add };
        let Some(key) = onwards.apply(&own, distance).filter(|key| !key.is_null()) else {
            // It overflows, so it lies beyond every row.
            let is_ahead = distance.cast(Type::Double) > Value::Double(0.0);
            return if is_ahead { self.members.len()..self.members.len() } else { 0..0 };
        };
        let order = |row: &u32| direction.compare(&self.rows.get(*row, input), &key);
        self.members.partition_point(|row| order(row).is_lt())..self.members.partition_point(|row| order(row).is_le())
    }

    /// Its position stands for its time, so that `first` and `last` go by the call's order.
    fn observation(&self, position: usize) -> Observation {
        let value = self.argument(position, 0).into();
        Observation { value, second: self.argument(position, 1), time: Time(position as i64), offset: position as u64 }
    }
}

/// An aggregate over a frame that moves forward.
struct FrameQueue {
    aggregator: Aggregator,
    frame: Range<usize>,
    /// For each of the frame's older rows, the aggregate from it to the last of them. The oldest is on top.
    older: Vec<Accumulator>,
    /// Of the rest.
    newer: Accumulator,
    result: Option<Value>,
}

impl FrameQueue {
    fn new(aggregator: Aggregator) -> FrameQueue {
        let newer = Accumulator::new(aggregator.function);
        FrameQueue { aggregator, frame: 0..0, older: Vec::new(), newer, result: None }
    }

    fn move_to(
        &mut self,
        frame: Range<usize>,
        rows: &Partition<'_>,
        down: &mut impl Downstream,
    ) -> Result<Value, Halt> {
        let aggregator = self.aggregator;
        if let Some(result) = self.result.as_ref().filter(|_| frame == self.frame) {
            return Ok(result.clone());
        }
        let mut entering = self.frame.end..frame.end;
        match self.older.len().checked_sub(frame.start.abs_diff(self.frame.start)) {
            Some(staying) if frame.start >= self.frame.start && frame.end >= self.frame.end => {
                self.older.truncate(staying);
            }
            // A stack of aggregates that hold all their values would grow with the square of the frame.
            _ if aggregator.holds_values() => {
                self.newer = Accumulator::new(aggregator.function);
                entering = frame.clone();
            }
            _ => {
                self.restack(&frame, rows)?;
                entering = 0..0;
            }
        }
        for position in entering {
            down.count_work()?;
            self.newer.add(aggregator, rows.observation(position));
        }

        let result = match self.older.last().cloned() {
            Some(mut whole) => {
                whole.merge(aggregator.function, self.newer.clone());
                whole.result(aggregator)
            }
            None => self.newer.result(aggregator),
        };
        self.frame = frame;
        self.result = Some(result.clone());
        Ok(result)
    }

    /// Makes all of a frame's rows the older ones.
    fn restack(&mut self, frame: &Range<usize>, rows: &Partition<'_>) -> Result<(), Halt> {
        if frame.len() > SLIDING_ROWS_MAX {
            let advice = "shorten it, or GROUP BY time_bucket(…) first";
            return Err(Halt::Limit(format!("a frame whose start moves may hold {SLIDING_ROWS_MAX} rows: {advice}")));
        }
        self.newer = Accumulator::new(self.aggregator.function);
        self.older.clear();
        let mut from_here = self.newer.clone();
        for position in frame.clone().rev() {
            from_here.add(self.aggregator, rows.observation(position));
            self.older.push(from_here.clone());
        }
        Ok(())
    }
}
