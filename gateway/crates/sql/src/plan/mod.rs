//! Syntax to a plan: looks up the names of a SELECT, checks its types, and turns it into steps for rows to pass.
//!
//! Views are written out in place, but for a table made from a stream, which is materialized and read as a source.
//!
//! `steps`, `source` and `schema` describe a plan. `planner` holds one while it is built, and the rest add to it:
//! `select` clause by clause, with `from`, `join` and `grouping` for those clauses, and `bind` for each expression.

mod bind;
mod from;
mod grouping;
mod join;
mod planner;
mod schema;
mod select;
mod source;
mod steps;
mod typing;

use millrace_model::Time;

pub use self::planner::Catalog;
use self::planner::{MaterializedTables, Planner};
pub use self::schema::{Column, Relation, reading_row, set_reading};
pub(crate) use self::schema::{OFFSET, PER_QUALITY, PER_SENSOR, SENSOR, TIME, VALUE};
pub use self::source::Source;
pub use self::steps::Plan;
pub(crate) use self::steps::{AggregatePlan, Edge, JoinPlan, Operator, Side, Step};
use crate::error::StatementError;
use crate::syntax::{Select, Shape};

/// `now` is what `now()` and relative times stand for.
pub fn plan(select: &Select, catalog: &Catalog, now: Time) -> Result<Plan, StatementError> {
    let mut plan = build(select, Planner::new(catalog, now, MaterializedTables::Read))?;

    // A stream must see a table as it was at each event, and a materialized one knows only how it is at present.
    let is_materialized = |source: &Source| matches!(source.relation, Relation::Hourly | Relation::View(_));
    if plan.reads_stream() && plan.sources.iter().any(is_materialized) {
        plan = build(select, Planner::new(catalog, now, MaterializedTables::Replayed))?;
    }
    if plan.reads_stream() && plan.reads_past() {
        let message = "a join with a stream sees a table as it was at each event: leave out FOR SYSTEM_TIME";
        return Err(StatementError::new(select.at, message));
    }
    Ok(plan)
}

fn build(select: &Select, mut planner: Planner<'_>) -> Result<Plan, StatementError> {
    let output = planner.select(select)?;
    let mut plan = planner.plan;
    plan.sources.iter_mut().for_each(Source::narrow);
    plan.columns = output.columns;
    plan.is_table = output.shape == Shape::Table;
    plan.windowed = output.windowed;
    plan.limit = select.limit;
    plan.skip = select.skip;
    Ok(plan)
}
