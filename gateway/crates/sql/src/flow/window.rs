//! One window of one group: where windows lie in time, and the accumulators that each holds.
//!
//! Fixed windows, which are the tumbling and hopping ones, start at multiples of their advance since 1970.

use millrace_model::{Reading, Span, Time};

use super::accumulator::Accumulator;
use super::downstream::Downstream;
use super::record::Stamp;
use super::vectorized::{self, Vector};
use super::watermark::shifted;
use crate::error::Halt;
use crate::expr::{AggregateFunction, Aggregator, Expr, Op};
use crate::plan::{AggregatePlan, TIME, VALUE, set_reading};
use crate::stored_fields;
use crate::syntax::Window;
use crate::value::{Row, Type, Value};

/// Without a WINDOW, a group has just one of these.
#[derive(Debug, Default)]
pub(super) struct WindowState {
    /// Just past a fixed window; the time of a session's last row.
    pub end: Time,
    /// One for each of the plan's aggregates.
    accumulators: Vec<Accumulator>,
    /// Since it was last emitted.
    pub changed: bool,
}
stored_fields!(WindowState: end, accumulators);

impl WindowState {
    pub fn new(plan: &AggregatePlan, end: Time) -> WindowState {
        WindowState { end, accumulators: vec![Accumulator::default(); plan.aggregates.len()], changed: false }
    }

    pub fn bytes(&self) -> usize {
        80 + self.accumulators.iter().map(Accumulator::bytes).sum::<usize>()
    }

    pub fn add(&mut self, plan: &AggregatePlan, row: &[Value], stamp: &Stamp, stack: &mut Row) {
        for (accumulator, (aggregator, argument)) in self.accumulators.iter_mut().zip(&plan.aggregates) {
            accumulator.add(*aggregator, argument.evaluate(row, stack), stamp.time, stamp.offset);
        }
    }

    /// Adds readings of one sensor. `row` is that sensor's, and serves as scratch space.
    pub fn add_run(&mut self, plan: &AggregatePlan, row: &mut [Value], readings: &[Reading], stack: &mut Row) {
        for (accumulator, &(aggregator, ref argument)) in self.accumulators.iter_mut().zip(&plan.aggregates) {
            let is_plain_count = aggregator.function == AggregateFunction::Count && !aggregator.distinct;
            // The two commonest arguments need no evaluation.
            match &argument.0[..] {
                [Op::Column(VALUE)] => {
                    let known = readings.iter().filter_map(|reading| Some((reading.value()?, reading)));
                    accumulator.add_numbers(aggregator, Type::Double, known);
                }
                [Op::Constant(value)] if is_plain_count && !value.is_null() => accumulator.add_count(readings.len()),
                _ => {
                    for chunk in readings.chunks(vectorized::READINGS_MAX) {
                        add_evaluated(accumulator, aggregator, argument, row, chunk, stack);
                    }
                }
            }
        }
    }

    /// Takes in a session that a row has joined to this one.
    pub fn merge(&mut self, plan: &AggregatePlan, other: WindowState) {
        self.end = self.end.max(other.end);
        let pairs = self.accumulators.iter_mut().zip(other.accumulators);
        for ((own, other), (aggregator, _)) in pairs.zip(&plan.aggregates) {
            own.merge(aggregator.function, other);
        }
    }

    /// Sends its row, whose key is the group's key and then the window's start.
    pub fn emit(
        &self,
        plan: &AggregatePlan,
        key: &[Value],
        start: Time,
        down: &mut impl Downstream,
    ) -> Result<(), Halt> {
        let mut row = Vec::with_capacity(key.len() + 2 + self.accumulators.len());
        row.extend_from_slice(key);
        let mut key_width = key.len();
        if plan.window.is_some() {
            row.extend([Value::Time(start), Value::Time(self.end)]);
            key_width += 1;
        }
        for (accumulator, (aggregator, _)) in self.accumulators.iter().zip(&plan.aggregates) {
            row.push(accumulator.result(*aggregator));
        }
        down.set(&row[..key_width], Some(&row))
    }
}

/// Evaluates the argument for all readings at once if it can, and else one by one.
fn add_evaluated(
    accumulator: &mut Accumulator,
    aggregator: Aggregator,
    argument: &Expr,
    row: &mut [Value],
    readings: &[Reading],
    stack: &mut Row,
) {
    if let Some(Vector { kind, numbers }) = vectorized::evaluate(argument, row, readings) {
        let known = numbers.iter().copied().zip(readings).filter(|(number, _)| !number.is_nan());
        return accumulator.add_numbers(aggregator, kind, known);
    }
    for reading in readings {
        set_reading(row, reading);
        accumulator.add(aggregator, argument.evaluate(row, stack), reading.time, reading.offset);
    }
}

/// The first time that cannot add to a window with this end.
pub(super) fn beyond(window: &Window, end: Time) -> Time {
    let is_session = window.advance_ns.is_none();
    if is_session { shifted(end, window.size_ns + 1) } else { end }
}

/// The start of the last fixed window that holds `time`.
pub(super) fn last_start(advance_ns: i64, time: Time) -> Time {
    debug_assert!(advance_ns > 0);
    shifted(time, -time.0.rem_euclid(advance_ns))
}

/// The size of a key that is `time_bucket(size, time)`.
pub(super) fn bucket_size(key: &Expr) -> Option<i64> {
    let [Op::Constant(Value::Interval(size)), Op::Column(TIME), Op::Call(function, _)] = key.0[..] else { return None };
    (function.names == ["time_bucket"] && size > 0).then_some(size)
}

/// The times that fall in just the same windows and time buckets as `time`.
pub(super) fn pane(plan: &AggregatePlan, time: Time) -> Span {
    // A time bucket is a tumbling window.
    let buckets = plan.keys.iter().filter_map(bucket_size).map(|size| (size, size));
    let window = plan.window.and_then(|window| Some((window.size_ns, window.advance_ns?)));
    let mut pane = Span::ALL;
    for (size, advance) in buckets.chain(window) {
        // The set of windows changes wherever one starts or ends, and each of these recurs with every advance.
        let latest_start = last_start(advance, time);
        let latest_end = shifted(last_start(advance, shifted(time, -size)), size);
        let previous_change = latest_start.max(latest_end);
        let before_next_change = shifted(latest_start.min(latest_end), advance - 1);
        pane.min = pane.min.max(previous_change);
        pane.max = pane.max.min(before_next_change);
    }
    pane
}
