//! A plan while it is being built, and the bound on its size.
//!
//! Views and aliases are written out wherever they are used, so a short statement could make a huge plan. Everything
//! that is added is therefore paid for from one budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::fmt::temporal::DateTimePrinter;
use millrace_model::{Time, TimeZone};

use super::schema::{Column, EDITION, Relation, SENSOR};
use super::stage::Answers;
use super::steps::{Edge, Operator, Plan, Side, Step};
use crate::error::StatementError;
use crate::syntax::{Create, Name, Select, Shape, Subquery};

/// The size that a plan may have, where one operation of an expression costs 1.
const BUDGET: usize = 200_000;
const STEP_COST: usize = 1000;
/// Of GROUP BY or ORDER BY.
pub(super) const KEY_COST: usize = 200;
pub(super) const AGGREGATE_COST: usize = 100;

/// The views, by name.
pub type Catalog = BTreeMap<String, Create>;

/// What `now()` and relative times stand for, and the zone of a calendar function that names none.
#[derive(Clone, Debug)]
pub struct Clock {
    pub(super) now: Time,
    pub(super) zone: Arc<str>,
}

impl Clock {
    pub fn new(now: Time, zone: &TimeZone) -> Clock {
        // One that cannot be named is then refused by the function that needs it.
        Clock { now, zone: DateTimePrinter::new().time_zone_to_string(zone).unwrap_or_default().into() }
    }
}

impl From<Time> for Clock {
    fn from(now: Time) -> Clock {
        Clock::new(now, &TimeZone::UTC)
    }
}

/// How `hourly`, and views that are tables made from a stream, get into a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MaterializedTables {
    /// As sources.
    Read,
    /// As their queries over the stream, so that they can be seen at a past offset.
    Replayed,
}

/// The steps planned so far for one part of a query, and the rows that they give.
#[derive(Debug)]
pub(super) struct Subplan {
    pub last_step: usize,
    pub first_source: usize,
    pub shape: Shape,
    pub columns: Vec<Column>,
    pub windowed: bool,
}

pub(super) struct Planner<'a> {
    pub catalog: &'a Catalog,
    pub clock: Clock,
    pub is_pull: bool,
    pub materialized: MaterializedTables,
    pub plan: Plan,
    /// How many subqueries and views are around the SELECT that is being planned.
    pub nesting: usize,
    /// The queries that WITH has named around it, the innermost last.
    pub named: Vec<(Name, Arc<Select>)>,
    /// How often one of those has given a table.
    pub named_tables_read: usize,
    /// The columns of each query that holds it in an expression.
    pub outer_columns: Vec<Vec<Column>>,
    pub answers: Answers,
    /// The first subquery that must run before the plan is of use, and where it was written.
    pub unanswered: Option<(usize, Subquery, Plan)>,
    /// Of the built-in tables, as the SELECT that is being planned knows them.
    pub edition: u64,
    budget_left: usize,
}

impl Planner<'_> {
    /// Only a pull query has `answers`.
    pub fn new(
        catalog: &Catalog,
        clock: Clock,
        materialized: MaterializedTables,
        answers: Option<Answers>,
    ) -> Planner<'_> {
        Planner {
            catalog,
            clock,
            is_pull: answers.is_some(),
            materialized,
            plan: Plan::default(),
            nesting: 0,
            edition: EDITION,
            named: Vec::new(),
            named_tables_read: 0,
            outer_columns: Vec::new(),
            answers: answers.unwrap_or_default(),
            unanswered: None,
            budget_left: BUDGET,
        }
    }

    /// Notes why the plan cannot run on and on.
    pub fn pull_only(&mut self, reason: &'static str) {
        self.plan.pull_only.get_or_insert(reason);
    }

    /// Whether it is a plain copy of a reading's `sensor`.
    pub fn is_sensor_of_stream(&self, column: &Column) -> bool {
        let origin = column.origin.filter(|origin| origin.column == SENSOR);
        origin.is_some_and(|origin| self.plan.sources[origin.source].relation == Relation::Readings)
    }

    pub fn spend(&mut self, at: usize, cost: usize) -> Result<(), StatementError> {
        if cost > self.budget_left {
            return Err(StatementError::new(at, "the query is too large once its views and aliases are written out"));
        }
        self.budget_left -= cost;
        Ok(())
    }

    /// Adds a step that takes the output of `inputs`, left and then right. Returns its index.
    pub fn step(&mut self, at: usize, operator: Operator, inputs: &[usize]) -> Result<usize, StatementError> {
        self.spend(at, STEP_COST)?;
        let steps = &mut self.plan.steps;
        let step = steps.len();
        for (&input, side) in inputs.iter().zip([Side::Left, Side::Right]) {
            debug_assert!(steps[input].to.is_none(), "a step feeds only one other");
            steps[input].to = Some(Edge { step, side });
        }
        steps.push(Step { operator, to: None, looked_up: false });
        Ok(step)
    }
}
