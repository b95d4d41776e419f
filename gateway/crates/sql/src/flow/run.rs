//! Takes a run of one sensor's readings through the steps together, for as far as they allow, and then one by one.
//!
//! A join that goes only by the sensor is looked up once for the whole run, and its columns join the run's row.

use std::sync::{Arc, Mutex, PoisonError};

use millrace_model::{Reading, ValueRange};

use super::aggregate::Aggregate;
use super::downstream::Downstream;
use super::pipeline::{Pipeline, State};
use super::record::{Record, Stamp};
use super::vectorized;
use crate::error::Halt;
use crate::expr::Expr;
use crate::plan::{Edge, JoinPlan, Operator, Plan, Side, is_per_sensor, set_reading};
use crate::value::Value;

/// The values of the readings that can still change a query's answer. Clones share them.
///
/// They start as what its conditions allow, and a [`Ranking`](super::Ranking) by value narrows them as it fills.
#[derive(Clone, Debug)]
pub struct WantedValues(Arc<Mutex<ValueRange>>);

impl WantedValues {
    pub(super) fn of(plan: &Plan) -> WantedValues {
        let range = plan.column_source().map_or(ValueRange::ALL, |source| plan.sources[source].values);
        WantedValues(Arc::new(Mutex::new(range)))
    }

    pub fn range(&self) -> ValueRange {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn narrow(&self, to: &ValueRange) {
        let mut range = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *range = range.intersection(to);
    }
}

fn goes_by_sensor(join: &JoinPlan) -> bool {
    join.exprs_of_left().flat_map(Expr::columns).all(is_per_sensor)
}

impl Pipeline<'_, '_> {
    /// `row` is the sensor's, and serves as scratch space, as does `stamp`.
    pub fn send_run(&mut self, row: &mut [Value], stamp: &mut Stamp, readings: &[Reading]) -> Result<(), Halt> {
        if let Some(Edge { step, side: Side::Left }) = self.to {
            match self.enter(step) {
                (Operator::Aggregate(plan), State::Aggregate(state), mut rest) if Aggregate::takes_runs(plan) => {
                    return state.add_run(plan, row, stamp, readings, &mut rest);
                }
                (Operator::Filter(conditions), _, mut rest) => {
                    let mut passed = Vec::new();
                    vectorized::filter(conditions, row, readings, rest.stack(), &mut passed);
                    return rest.send_run(row, stamp, &passed);
                }
                (Operator::Join(plan), State::TableJoin(state), mut rest) if goes_by_sensor(plan) => {
                    match &mut state.first_two_joined(plan, row, rest.stack())[..] {
                        [] => return Ok(()),
                        [joined] => return rest.send_run(joined, stamp, readings),
                        // The rows of one reading must stay together.
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        for reading in readings {
            set_reading(row, reading);
            stamp.time = reading.time;
            stamp.offset = reading.offset;
            self.send(Record { key: &[], row: Some(row), stamp })?;
        }
        Ok(())
    }
}
