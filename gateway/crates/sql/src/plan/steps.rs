//! What planning gives: a tree of operators, stored as a list of steps in which each names the one that it feeds.

use std::collections::BTreeSet;

use millrace_model::Pattern;

use super::schema::{Column, Relation};
use super::source::Source;
use crate::expr::{Aggregator, Expr};
use crate::syntax::{Direction, Shape, Window, Within};

#[derive(Debug, Default)]
pub struct Plan {
    /// Each comes before the step that it feeds, and a join's left side before its right.
    pub(crate) steps: Vec<Step>,
    pub sources: Vec<Source>,
    pub columns: Vec<Column>,
    pub is_table: bool,
    /// Whether each row's key ends with the start of its window.
    pub windowed: bool,
    /// Of the sort keys, which follow the columns in each row.
    pub(crate) order: Vec<Direction>,
    pub limit: Option<u64>,
    pub(crate) skip: u64,
    /// The views that it reads, directly or through others.
    pub views: BTreeSet<String>,
    /// Where it first asks for the time, if it does.
    pub now_at: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub operator: Operator,
    /// `None` for the last step, whose rows are the plan's.
    pub to: Option<Edge>,
    /// Whether a stream looks its rows up, so that they must be current at every event.
    pub looked_up: bool,
}

/// Where a step's rows go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub step: usize,
    pub side: Side,
}

/// An input of a step. Only a join has a right one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

#[derive(Debug)]
pub(crate) enum Operator {
    Source,
    Filter(Vec<Expr>),
    Project(Vec<Expr>),
    Aggregate(AggregatePlan),
    Join(JoinPlan),
}

/// Its rows hold the keys, the window's start and end if it has one, and the aggregates.
#[derive(Debug)]
pub(crate) struct AggregatePlan {
    pub keys: Vec<Expr>,
    pub window: Option<Window>,
    pub aggregates: Vec<(Aggregator, Expr)>,
    /// Whether its input is a table, whose rows can be replaced.
    pub of_table: bool,
    /// `EMIT FINAL`.
    pub only_closed: bool,
    /// Whether each group holds the rows of one sensor, whose watermark alone then closes its windows.
    pub by_sensor: bool,
}

#[derive(Debug)]
pub(crate) struct JoinPlan {
    /// What must be equal, over the left row and over the right.
    pub left_keys: Vec<Expr>,
    pub right_keys: Vec<Expr>,
    /// The rest of the condition, over both rows.
    pub conditions: Vec<Expr>,
    pub left_outer: bool,
    pub right_width: usize,
    /// Whether both sides are tables, so that the result is one.
    pub of_tables: bool,
    /// Set if both sides are streams.
    pub within: Option<Within>,
}

impl Plan {
    pub fn shape(&self) -> Shape {
        if self.is_table { Shape::Table } else { Shape::Stream }
    }

    pub fn reads_stream(&self) -> bool {
        self.sources.iter().any(|source| source.relation == Relation::Readings)
    }

    pub fn reads_tables(&self) -> bool {
        self.sources.iter().any(|source| source.relation != Relation::Readings)
    }

    pub(super) fn reads_past(&self) -> bool {
        self.sources.iter().any(|source| source.as_of.is_some())
    }

    /// Whether rows can come out merely because time passes.
    pub fn has_timers(&self) -> bool {
        self.steps.iter().any(|step| match &step.operator {
            Operator::Aggregate(aggregate) => aggregate.only_closed,
            Operator::Join(join) => join.within.is_some() && join.left_outer,
            _ => false,
        })
    }

    /// Whether it reads only the stream, and needs only each sensor's readings in order, as columns give them.
    pub fn takes_columns(&self) -> bool {
        self.sources.len() == 1 && self.reads_stream() && !self.has_timers()
    }

    /// Whether what it gives from now on depends on readings before now.
    pub fn needs_history(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.operator, Operator::Aggregate(_)))
    }

    /// Why it cannot run on and on, if it cannot.
    pub fn why_not_continuous(&self) -> Option<&'static str> {
        if !self.order.is_empty() || self.skip > 0 || (self.is_table && self.limit.is_some()) {
            Some("changes have no order: ORDER BY, OFFSET, and LIMIT on a table belong in a pull query")
        } else if self.reads_past() {
            Some("the past does not change: FOR SYSTEM_TIME belongs in a pull query")
        } else {
            None
        }
    }

    /// The sensors whose readings make it give rows, as far as its conditions tell.
    pub fn triggers(&self) -> Vec<Pattern> {
        let streams = self.sources.iter().filter(|source| source.relation == Relation::Readings);
        streams.flat_map(|source| source.patterns.clone().unwrap_or_else(|| vec![Pattern("*".to_owned())])).collect()
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }
}
