//! Turns a SELECT into steps that rows pass through, having looked up its names and checked its types.
//!
//! Views are written out in place, but for a table made from a stream, which is read from where it is kept.

mod bind;
mod from;
mod grouping;
mod schema;
mod select;
mod source;
mod typing;

use std::collections::{BTreeMap, BTreeSet};

use millrace_model::{Pattern, Time};
pub use schema::{Column, Relation, reading_row, set_reading};
pub(super) use schema::{OFFSET, PER_QUALITY, PER_SENSOR, TIME, VALUE};
pub use source::Source;

use super::error::Checked;
use super::expr::Expr;
use super::flow::Aggregator;
use super::syntax::{Direction, Window, Within};
use super::{Create, Mistake, Select, Shape};

/// The views, by name.
pub type Catalog = BTreeMap<String, Create>;

#[derive(Debug, Default)]
pub struct Plan {
    /// Each comes before the step that it feeds, and a join's left side before its right.
    pub(super) steps: Vec<Step>,
    pub sources: Vec<Source>,
    pub columns: Vec<Column>,
    pub is_table: bool,
    /// Whether each row's key ends with the start of its window.
    pub windowed: bool,
    /// Of the sort keys, which follow the columns in each row.
    pub(super) order: Vec<Direction>,
    pub limit: Option<u64>,
    pub(super) skip: u64,
    /// The views that it reads, directly or through others.
    pub views: BTreeSet<String>,
    /// Where it first asks for the time, if it does.
    pub now_at: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Step {
    pub operator: Operator,
    /// The step that it feeds, and whether as the right side. `None` for the last.
    pub to: Option<(usize, bool)>,
    /// Whether a stream looks its rows up, so that they must be current at every event.
    pub looked_up: bool,
}

#[derive(Debug)]
pub(super) enum Operator {
    Source,
    Filter(Vec<Expr>),
    Project(Vec<Expr>),
    Aggregate(Grouping),
    Join(Joining),
}

/// Its rows hold the keys, the window's start and end if it has one, and the aggregates.
#[derive(Debug)]
pub(super) struct Grouping {
    pub keys: Vec<Expr>,
    pub window: Option<Window>,
    pub aggregates: Vec<(Aggregator, Expr)>,
    pub of_table: bool,
    /// `EMIT FINAL`.
    pub only_closed: bool,
    /// Whether each group holds the rows of one sensor, whose progress alone then closes its windows.
    pub by_sensor: bool,
}

#[derive(Debug)]
pub(super) struct Joining {
    /// What must be equal, over the left row and over the right.
    pub keys: [Vec<Expr>; 2],
    /// The rest of the condition, over both rows.
    pub conditions: Vec<Expr>,
    pub left_outer: bool,
    pub right_width: usize,
    pub of_tables: bool,
    pub within: Option<Within>,
}

/// The output of the steps planned so far.
#[derive(Debug)]
struct Rows {
    last_step: usize,
    first_source: usize,
    shape: Shape,
    columns: Vec<Column>,
    windowed: bool,
}

struct Planner<'a> {
    catalog: &'a Catalog,
    now: Time,
    plan: Plan,
    /// Whether tables made from streams are written out too, as they must be to be seen at a past offset.
    replays_tables: bool,
    nesting: usize,
    /// What is left of the size that a plan may have, in operations.
    room: usize,
}

pub fn plan(select: &Select, catalog: &Catalog, now: Time) -> Checked<Plan> {
    let attempt = |replays_tables| {
        let mut planner = Planner { catalog, now, plan: Plan::default(), replays_tables, nesting: 0, room: 200_000 };
        let Rows { columns, shape, windowed, .. } = planner.select(select)?;
        planner.plan.sources.iter_mut().for_each(Source::narrow);
        let (is_table, limit, skip) = (shape == Shape::Table, select.limit, select.skip);
        Ok(Plan { columns, is_table, windowed, limit, skip, ..planner.plan })
    };
    let mut plan: Plan = attempt(false)?;
    let stored = |source: &Source| matches!(source.relation, Relation::Hourly | Relation::View(_));
    if plan.reads_stream() && plan.sources.iter().any(stored) {
        plan = attempt(true)?;
    }
    if plan.reads_stream() && plan.reads_past() {
        let message = "a join with a stream sees a table as it was at each event: leave out FOR SYSTEM_TIME";
        return Err(Mistake::new(select.at, message));
    }
    Ok(plan)
}

impl Planner<'_> {
    fn spend(&mut self, at: usize, operations: usize) -> Checked<()> {
        let too_large = || Mistake::new(at, "the query is too large once its views and aliases are written out");
        self.room = self.room.checked_sub(operations).ok_or_else(too_large)?;
        Ok(())
    }

    /// Adds a step that takes the output of `inputs`.
    fn step(&mut self, at: usize, operator: Operator, inputs: &[usize]) -> Checked<usize> {
        self.spend(at, 1000)?;
        let steps = &mut self.plan.steps;
        let index = steps.len();
        inputs.iter().zip([false, true]).for_each(|(&input, right)| steps[input].to = Some((index, right)));
        steps.push(Step { operator, to: None, looked_up: false });
        Ok(index)
    }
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

    fn reads_past(&self) -> bool {
        self.sources.iter().any(|source| source.as_of.is_some())
    }

    /// Whether rows can come out merely because time passes.
    pub fn has_timers(&self) -> bool {
        self.steps.iter().any(|step| match &step.operator {
            Operator::Aggregate(grouping) => grouping.only_closed,
            Operator::Join(joining) => joining.within.is_some() && joining.left_outer,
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
