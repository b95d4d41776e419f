//! What planning gives: a tree of operators, stored as a list of steps in which each names the one that it feeds.

use std::collections::BTreeSet;

use millrace_model::{Pattern, Span};

use super::planner::Subplan;
use super::schema::{Column, Relation, SourceColumn, VALUE};
use super::source::Source;
use crate::expr::{AggregateCall, Comparison, Expr, Frame, WindowFunction};
use crate::syntax::{Direction, Select, Shape, Window, Within};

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
    /// Whether a calendar function names no zone, so that its result follows the config.
    pub uses_plant_zone: bool,
    /// What the first sort key is a plain copy of.
    pub(super) order_origin: Option<SourceColumn>,
    pub(super) pull_only: Option<&'static str>,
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
    Over(OverPlan),
}

/// Its rows hold the keys, the window's start and end if it has one, and the aggregates.
#[derive(Debug)]
pub(crate) struct AggregatePlan {
    pub keys: Vec<Expr>,
    pub window: Option<Window>,
    pub aggregates: Vec<AggregateCall>,
    /// Whether its input is a table, whose rows can be replaced.
    pub of_table: bool,
    /// `EMIT FINAL`.
    pub only_closed: bool,
    /// Whether each group holds the rows of one sensor, whose watermark alone then closes its windows.
    pub by_sensor: bool,
}

/// Its rows hold each call's result, and then the inputs.
#[derive(Debug)]
pub(crate) struct OverPlan {
    /// What is held of each row. The calls name these by their number.
    pub inputs: Vec<Expr>,
    pub calls: Vec<OverCall>,
    pub of_table: bool,
    /// Whether no call looks beyond one sensor's readings.
    pub by_sensor: bool,
}

#[derive(Debug)]
pub(crate) struct OverCall {
    pub function: WindowFunction,
    pub arguments: Vec<usize>,
    pub partition: Vec<usize>,
    pub order: Vec<(usize, Direction)>,
    pub frame: Frame,
}

/// What must be equal, over the left row and over the right.
#[derive(Debug, Default)]
pub(crate) struct JoinKeys {
    pub left: Vec<Expr>,
    pub right: Vec<Expr>,
}

/// Of ASOF JOIN: a left row's partner is the nearest for which `left comparison right` holds.
#[derive(Debug)]
pub(crate) struct Nearest {
    pub left: Expr,
    pub comparison: Comparison,
    pub right: Expr,
    pub(super) left_width: usize,
    pub(super) left_origin: Option<SourceColumn>,
    /// If `left` is a time, it lies within this.
    pub reach: Span,
    /// The right columns that are read later on. The others come out as NULL.
    pub held: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct JoinPlan {
    pub keys: JoinKeys,
    /// Of two streams: the keys that vary from reading to reading, such as the time, and so have no watermarks.
    pub varying_keys: JoinKeys,
    /// The rest of the condition, over both rows.
    pub conditions: Vec<Expr>,
    pub left_outer: bool,
    pub right_width: usize,
    /// Whether both sides are tables, so that the result is one.
    pub of_tables: bool,
    /// Set if both sides are streams.
    pub within: Option<Within>,
    pub nearest: Option<Nearest>,
}

impl JoinPlan {
    /// All that reads the left row.
    pub fn exprs_of_left(&self) -> impl Iterator<Item = &Expr> {
        let keys = self.keys.left.iter().chain(&self.varying_keys.left);
        keys.chain(&self.conditions).chain(self.nearest.as_ref().map(|nearest| &nearest.left))
    }
}

impl Plan {
    pub(super) fn give(&mut self, output: Subplan) {
        self.columns = output.columns;
        self.is_table = output.shape == Shape::Table;
        self.windowed = output.windowed;
    }

    pub(super) fn take_order_of(&mut self, select: &Select) {
        self.order = select.order_by.iter().map(|(_, direction)| *direction).collect();
        self.limit = select.limit;
        self.skip = select.skip;
    }

    /// A stream must see a table as it was at each event, and a materialized one knows only how it is at present.
    pub(super) fn joins_materialized(&self) -> bool {
        let is_materialized = |source: &Source| matches!(source.relation, Relation::Hourly | Relation::View(_));
        self.reads_stream() && self.sources.iter().any(|source| is_materialized(source) && !source.is_fixed())
    }

    pub fn shape(&self) -> Shape {
        if self.is_table { Shape::Table } else { Shape::Stream }
    }

    pub fn reads_stream(&self) -> bool {
        self.sources.iter().any(|source| source.relation == Relation::Readings)
    }

    /// Whether it reads a table that changes.
    pub fn reads_tables(&self) -> bool {
        self.sources.iter().any(|source| source.relation != Relation::Readings && !source.is_fixed())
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

    /// Its one source of readings, if it needs only each sensor's in order, as columns give them.
    pub fn column_source(&self) -> Option<usize> {
        let needs_no_order = |source: &Source| source.is_fixed() || source.is_of_own_sensor;
        let mut others = self.sources.iter().enumerate().filter(|(_, source)| !needs_no_order(source));
        let (index, only) = others.next()?;
        (only.relation == Relation::Readings && others.next().is_none() && !self.has_timers()).then_some(index)
    }

    /// Whether it holds less if it is given some sensors' readings whole, and then the next sensors'.
    pub fn goes_by_sensor(&self) -> bool {
        let is_by_sensor = |step: &Step| matches!(&step.operator, Operator::Over(over) if over.by_sensor);
        self.column_source().is_some() && self.steps.iter().any(is_by_sensor)
    }

    /// The direction of its first sort key, if that is the value of the readings that it takes as columns.
    pub(crate) fn order_of_values(&self) -> Option<Direction> {
        let values = SourceColumn { source: self.column_source()?, column: VALUE };
        self.order.first().copied().filter(|_| self.order_origin == Some(values))
    }

    /// The length of its windows, if each row rests on nothing but the readings of one window of that length.
    pub fn fixed_window_ns(&self) -> Option<i64> {
        let has_state = |step: &&Step| match &step.operator {
            Operator::Source | Operator::Filter(_) | Operator::Project(_) => false,
            Operator::Join(join) => join.within.is_some() || join.of_tables,
            _ => true,
        };
        let [only] = Vec::from_iter(self.steps.iter().filter(has_state))[..] else { return None };
        let Operator::Aggregate(aggregate) = &only.operator else { return None };
        aggregate.window.filter(|window| self.windowed && window.advance_ns.is_some()).map(|window| window.size_ns)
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
            self.pull_only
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
