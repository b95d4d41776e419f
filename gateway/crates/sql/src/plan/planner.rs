//! A plan while it is being built, and the bound on its size.
//!
//! Views and aliases are written out wherever they are used, so a short statement could make a huge plan. Everything
//! that is added is therefore paid for from one budget.

use std::collections::BTreeMap;

use millrace_model::Time;

use super::schema::Column;
use super::steps::{Edge, Operator, Plan, Side, Step};
use crate::error::StatementError;
use crate::syntax::{Create, Shape};

/// The size that a plan may have, where one operation of an expression costs 1.
const BUDGET: usize = 200_000;
const STEP_COST: usize = 1000;
/// Of GROUP BY or ORDER BY.
pub(super) const KEY_COST: usize = 200;
pub(super) const AGGREGATE_COST: usize = 100;

/// The views, by name.
pub type Catalog = BTreeMap<String, Create>;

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
    pub now: Time,
    pub materialized: MaterializedTables,
    pub plan: Plan,
    /// How many subqueries and views are around the SELECT that is being planned.
    pub nesting: usize,
    budget_left: usize,
}

impl Planner<'_> {
    pub fn new(catalog: &Catalog, now: Time, materialized: MaterializedTables) -> Planner<'_> {
        Planner { catalog, now, materialized, plan: Plan::default(), nesting: 0, budget_left: BUDGET }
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
