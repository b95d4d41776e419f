//! One window of one group: where windows lie in time, and the accumulators that each holds.
//!
//! Fixed windows, which are the tumbling and hopping ones, start at multiples of their advance since 1970.

use std::cell::OnceCell;

use millrace_model::{Offset, Reading, Span, Time};

use super::accumulator::{Accumulator, Observation};
use super::downstream::Downstream;
use super::record::Stamp;
use super::vectorized::{self, Vector, as_value};
use super::watermark::shifted;
use crate::error::Halt;
use crate::expr::{AggregateCall, AggregateFunction, Aggregator, Expr, Op, calendar};
use crate::footprint::block_bytes;
use crate::plan::{AggregatePlan, TIME, VALUE, set_reading};
use crate::stored_fields;
use crate::syntax::Window;
use crate::value::{Row, Type, Value};

/// Without a WINDOW, a group is just one of these.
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
        let accumulators = plan.aggregates.iter().map(|call| Accumulator::new(call.aggregator.function)).collect();
        WindowState { end, accumulators, changed: false }
    }

    /// What it points to.
    pub fn bytes(&self) -> usize {
        block_bytes(self.accumulators.iter().map(Accumulator::bytes).sum())
    }

    pub fn add(&mut self, plan: &AggregatePlan, row: &[Value], stamp: &Stamp, stack: &mut Row) {
        for (accumulator, call) in self.accumulators.iter_mut().zip(&plan.aggregates) {
            accumulator.add(call.aggregator, observe(call, row, (stamp.time, stamp.offset), stack));
        }
    }

    /// Adds readings of one sensor. `row` is that sensor's, and serves as scratch space.
    pub fn add_run(&mut self, plan: &AggregatePlan, row: &mut [Value], readings: &[Reading], stack: &mut Row) {
        // Several aggregates are likely to take the values, which are then picked out only once.
        let values = OnceCell::new();
        let pick_values = || {
            // One loop that both copies and leaves out is several times slower, and most runs have nothing to leave out.
            let mut has_null = false;
            let mut values = Vec::from_iter(readings.iter().map(|reading| {
                has_null |= reading.value().is_none();
                reading.raw
            }));
            if has_null {
                values.clear();
                values.extend(readings.iter().filter_map(Reading::value));
            }
            values
        };
        for (accumulator, call) in self.accumulators.iter_mut().zip(&plan.aggregates) {
            let aggregator = call.aggregator;
            let is_plain_count = aggregator.function == AggregateFunction::Count && !aggregator.distinct;
            // The two commonest arguments need no evaluation.
            match (&call.argument.0[..], accumulator) {
                ([Op::Column(VALUE)], accumulator) if call.second.is_none() => {
                    if !accumulator.add_numbers(aggregator, Type::Double, values.get_or_init(pick_values)) {
                        let known = readings.iter().filter_map(|reading| Some((reading.value()?, reading)));
                        add_chosen(accumulator, aggregator, Type::Double, known);
                    }
                }
                ([Op::Constant(value)], Accumulator::Summary(summary)) if is_plain_count && !value.is_null() => {
                    summary.add_count(readings.len());
                }
                (_, accumulator) => {
                    for chunk in readings.chunks(vectorized::READINGS_MAX) {
                        add_evaluated(accumulator, call, row, chunk, stack);
                    }
                }
            }
        }
    }

    /// Takes in a session that a row has joined to this one.
    pub fn merge(&mut self, plan: &AggregatePlan, other: WindowState) {
        self.end = self.end.max(other.end);
        let pairs = self.accumulators.iter_mut().zip(other.accumulators);
        for ((own, other), call) in pairs.zip(&plan.aggregates) {
            own.merge(call.aggregator.function, other);
        }
    }

    /// Sends its row, whose key is the group's key and then the window's start.
    pub fn emit(
        &mut self,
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
        for (accumulator, call) in self.accumulators.iter_mut().zip(&plan.aggregates) {
            row.push(accumulator.result(call.aggregator));
        }
        down.set(&row[..key_width], Some(&row))
    }
}

#[inline]
fn observe(call: &AggregateCall, row: &[Value], (time, offset): (Time, Offset), stack: &mut Row) -> Observation {
    let second = call.second.as_ref().map(|second| second.evaluate(row, stack));
    Observation { value: call.argument.evaluate(row, stack), second, time, offset }
}

/// For a function that chooses a reading by its time or offset: adds only the one that it would choose.
fn add_chosen<'a>(
    accumulator: &mut Accumulator,
    aggregator: Aggregator,
    kind: Type,
    numbers: impl Iterator<Item = (f64, &'a Reading)>,
) {
    let chosen = match aggregator.function {
        AggregateFunction::Earliest => numbers.min_by_key(|(_, reading)| reading.offset),
        AggregateFunction::Latest => numbers.max_by_key(|(_, reading)| reading.offset),
        AggregateFunction::First => numbers.min_by_key(|(_, reading)| (reading.time, reading.offset)),
        AggregateFunction::Last => numbers.max_by_key(|(_, reading)| (reading.time, reading.offset)),
        function => {
            debug_assert_eq!(function, AggregateFunction::MaxTime);
            numbers.reduce(|a, b| if (b.0, a.1.time) > (a.0, b.1.time) { b } else { a })
        }
    };
    if let Some((number, &Reading { time, offset, .. })) = chosen {
        accumulator.add(aggregator, Observation { value: as_value(kind, number), second: None, time, offset });
    }
}

/// Evaluates the argument for all readings at once if it can, and else one by one.
fn add_evaluated(
    accumulator: &mut Accumulator,
    call: &AggregateCall,
    row: &mut [Value],
    readings: &[Reading],
    stack: &mut Row,
) {
    if call.second.is_none()
        && let Some(Vector { kind, numbers }) = vectorized::evaluate(&call.argument, row, readings)
    {
        let known = numbers.iter().copied().zip(readings).filter(|(number, _)| !number.is_nan());
        let mut values = Vec::with_capacity(numbers.len());
        values.extend(known.clone().map(|(number, _)| number));
        if !accumulator.add_numbers(call.aggregator, kind, &values) {
            add_chosen(accumulator, call.aggregator, kind, known);
        }
        return;
    }
    for reading in readings {
        set_reading(row, reading);
        accumulator.add(call.aggregator, observe(call, row, (reading.time, reading.offset), stack));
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
fn bucket_size(key: &Expr) -> Option<i64> {
    let [Op::Constant(Value::Interval(size)), Op::Column(TIME), Op::Call(function, _)] = key.0[..] else { return None };
    (function.names == ["time_bucket"] && size > 0).then_some(size)
}

/// For a key that is a calendar function of `time`: times around this one for which it stays the same.
fn calendar_span(key: &Expr, time: Time) -> Option<Span> {
    let [Op::Constant(unit), Op::Column(TIME), Op::Constant(zone), Op::Call(function, 3)] = &key.0[..] else {
        return None;
    };
    calendar::steady_span(function.names[0], unit, zone, time).filter(|span| span.contains(time))
}

/// Whether a key follows from the time alone, and stays the same throughout a [`pane`].
pub(super) fn is_bucket(key: &Expr) -> bool {
    bucket_size(key).is_some() || calendar_span(key, Time(0)).is_some()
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
    for key in plan.keys.iter().filter(|key| bucket_size(key).is_none() && key.columns().any(|column| column == TIME)) {
        // Near the ends of time there may be no such span.
        let steady = calendar_span(key, time).unwrap_or(Span::at(time));
        pane.min = pane.min.max(steady.min);
        pane.max = pane.max.min(steady.max);
    }
    pane
}
