//! Syntax to a plan: looks up the names of a SELECT, checks its types, and turns it into steps for rows to pass.
//!
//! Views are written out in place, but for a table made from a stream, which is materialized and read as a source.
//!
//! `steps`, `source` and `schema` describe a plan. `planner` holds one while it is built, and the rest add to it:
//! `select` clause by clause, with `from`, `join`, `grouping` and `over` for those clauses, `bind` and `call` for each
//! expression, and `stage` for what must run first. `narrow` comes last.

mod bind;
mod call;
mod from;
mod grouping;
mod join;
mod narrow;
mod over;
mod planner;
mod resample;
mod schema;
mod select;
mod source;
mod stage;
mod steps;
mod typing;

pub use self::planner::{Catalog, Clock};
use self::planner::{MaterializedTables, Planner};
pub use self::schema::{AlertLog, Column, EDITION, FIRST_EDITION, Relation, reading_row, set_labels, set_reading};
pub(crate) use self::schema::{OFFSET, PER_QUALITY, SENSOR, TIME, VALUE, is_per_sensor};
pub use self::source::Source;
pub(crate) use self::stage::Answers;
pub use self::steps::Plan;
pub(crate) use self::steps::{
    AggregatePlan, Edge, JoinKeys, JoinPlan, Nearest, Operator, OverCall, OverPlan, Side, Step,
};
use crate::error::StatementError;
use crate::syntax::{Select, Subquery};

/// For a push query or a view, unless [`Plan::why_not_continuous`] objects. [`Pull`](crate::Pull) plans a pull query.
pub fn plan(select: &Select, catalog: &Catalog, clock: impl Into<Clock>) -> Result<Plan, StatementError> {
    let mut plan = build(select, catalog, &clock.into(), None)?.plan;
    plan.narrow();
    Ok(plan)
}

/// The next thing that a pull query must run: a subquery and where it was written, or else the query itself.
pub(crate) fn plan_next(
    select: &Select,
    catalog: &Catalog,
    clock: &Clock,
    answers: &Answers,
) -> Result<(Plan, Option<(usize, Subquery)>), StatementError> {
    let Planner { plan, unanswered, .. } = build(select, catalog, clock, Some(answers))?;
    let (mut plan, subquery) = unanswered.map_or((plan, None), |(at, subquery, plan)| (plan, Some((at, subquery))));
    plan.narrow();
    Ok((plan, subquery))
}

fn build<'a>(
    select: &Select,
    catalog: &'a Catalog,
    clock: &Clock,
    answers: Option<&Answers>,
) -> Result<Planner<'a>, StatementError> {
    let attempt = |materialized| {
        let mut planner = Planner::new(catalog, clock.clone(), materialized, answers.cloned());
        planner.edition = select.edition.unwrap_or(EDITION);
        let output = planner.select(select)?;
        planner.plan.give(output);
        planner.plan.take_order_of(select);
        Ok(planner)
    };
    let planner = attempt(MaterializedTables::Read)?;
    if planner.plan.joins_materialized() { attempt(MaterializedTables::Replayed) } else { Ok(planner) }
}
