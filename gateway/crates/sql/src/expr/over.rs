//! The functions that look at a row's neighbours, and what OVER says of those. `flow/over.rs` computes them.

use std::cmp::Ordering;

use super::aggregate::Aggregator;
use crate::value::Value;

/// Of one sort key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Direction {
    pub descending: bool,
    pub nulls_last: bool,
}

impl Direction {
    #[inline]
    pub(crate) fn compare(self, a: &Value, b: &Value) -> Ordering {
        let reversed = if a.is_null() || b.is_null() { self.nulls_last } else { self.descending };
        if reversed { b.cmp(a) } else { a.cmp(b) }
    }
}

/// One end of a frame. A distance is a number or an interval, and is negative for PRECEDING.
#[derive(Clone, Debug, PartialEq)]
pub enum FrameEnd {
    Unbounded,
    Current,
    At(Value),
}

/// The rows of its partition that a row's aggregate covers.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// ROWS. Else it is RANGE, which measures by the sort key and never parts rows that tie.
    pub counts_rows: bool,
    pub start: FrameEnd,
    pub end: FrameEnd,
}

impl Default for Frame {
    fn default() -> Frame {
        Frame { counts_rows: false, start: FrameEnd::Unbounded, end: FrameEnd::Current }
    }
}

/// An OVER clause without its keys, which are operands: first the partition's, then the order's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Over {
    pub partition_keys: usize,
    pub order: Vec<Direction>,
    pub frame: Frame,
}

impl Over {
    pub(crate) fn keys(&self) -> usize {
        self.partition_keys + self.order.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowFunction {
    Lag,
    Lead,
    RowNumber,
    Rank,
    DenseRank,
    FirstValue,
    LastValue,
    Aggregate(Aggregator),
}

impl WindowFunction {
    /// Of those that are no aggregates.
    pub(crate) const NAMES: [(&str, WindowFunction); 7] = [
        ("lag", Self::Lag),
        ("lead", Self::Lead),
        ("row_number", Self::RowNumber),
        ("rank", Self::Rank),
        ("dense_rank", Self::DenseRank),
        ("first_value", Self::FirstValue),
        ("last_value", Self::LastValue),
    ];

    pub(crate) fn named(name: &str) -> Option<WindowFunction> {
        Self::NAMES.iter().find(|(known, _)| *known == name).map(|(_, function)| *function)
    }

    /// The fewest and the most that it takes.
    pub(crate) fn arguments(self) -> (usize, usize) {
        match self {
            Self::Lag | Self::Lead => (1, 3),
            Self::RowNumber | Self::Rank | Self::DenseRank => (0, 0),
            Self::FirstValue | Self::LastValue => (1, 1),
            Self::Aggregate(aggregator) => (aggregator.operands(), aggregator.operands()),
        }
    }
}

/// A window function as a query calls it. Its operands are its arguments, and then the keys of its OVER.
#[derive(Clone, Debug, PartialEq)]
pub struct WindowCall {
    pub(crate) function: WindowFunction,
    pub(crate) arguments: usize,
    pub(crate) over: Over,
}
