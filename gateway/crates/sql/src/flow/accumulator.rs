//! The state of one aggregate function over some rows. Each skips NULL, and two partial results merge.
//!
//! What one value at a time adds to is in `summary`. Here are those that take a second value, or hold them all.

use millrace_model::codec::{Corrupt, Decoded, Input};
use millrace_model::{Offset, Time};

use super::summary::Summary;
use crate::expr::{AggregateFunction, Aggregator, PairStatistic};
use crate::stored::Stored;
use crate::stored_fields;
use crate::value::{Type, Value};

#[derive(Clone, Debug)]
pub(super) enum Accumulator {
    Summary(Summary),
    Choice(Choice),
    Pairs(Pairs),
    Sample(Sample),
}

/// What an aggregate is given of one row.
pub(super) struct Observation {
    pub value: Value,
    /// `None` if the call has no second argument.
    pub second: Option<Value>,
    pub time: Time,
    pub offset: Offset,
}

impl Accumulator {
    pub fn new(function: AggregateFunction) -> Accumulator {
        use AggregateFunction::{ArgMax, ArgMin, First, Last, Median, Pair, Percentile};
        match function {
            First | Last | ArgMin | ArgMax => Accumulator::Choice(Choice::default()),
            Pair(_) => Accumulator::Pairs(Pairs::default()),
            Median | Percentile(_) => Accumulator::Sample(Sample::default()),
            _ => Accumulator::Summary(Summary::default()),
        }
    }

    pub fn bytes(&self) -> usize {
        let held = match self {
            Accumulator::Summary(summary) => summary.held_bytes(),
            Accumulator::Choice(choice) => choice.value.bytes() + choice.by.bytes(),
            Accumulator::Pairs(_) => 0,
            Accumulator::Sample(sample) => sample.numbers.capacity() * size_of::<f64>(),
        };
        size_of::<Accumulator>() + held
    }

    pub fn add(&mut self, aggregator: Aggregator, Observation { value, second, time, offset }: Observation) {
        if value.is_null() || second.as_ref().is_some_and(Value::is_null) {
            return;
        }
        match self {
            Accumulator::Summary(summary) => summary.add(aggregator, value, time, offset),
            Accumulator::Choice(choice) => {
                choice.merge(aggregator.function, Choice { value, by: second.unwrap_or(Value::Time(time)), offset });
            }
            Accumulator::Pairs(pairs) => {
                let number = |value: Value| value.cast(Type::Double).number();
                if let (Some(mean_y), Some(origin_x)) = (number(value), second.and_then(number)) {
                    pairs.merge(Pairs { count: 1, origin_x, mean_y, ..Pairs::default() });
                }
            }
            Accumulator::Sample(sample) => match value {
                Value::Interval(nanos) => {
                    sample.is_of_intervals = true;
                    sample.numbers.push(nanos as f64);
                }
                other => sample.numbers.extend(other.number()),
            },
        }
    }

    /// Adds the numbers of a `Vector`, without its NULLs. It declines if it must know which row each is of.
    pub fn add_numbers(&mut self, aggregator: Aggregator, kind: Type, numbers: &[f64]) -> bool {
        match self {
            Accumulator::Summary(_) if aggregator.function.needs_stream() => return false,
            Accumulator::Summary(summary) => summary.add_numbers(aggregator, kind, numbers),
            Accumulator::Sample(sample) => sample.numbers.extend_from_slice(numbers),
            Accumulator::Choice(_) | Accumulator::Pairs(_) => return false,
        }
        true
    }

    pub fn merge(&mut self, function: AggregateFunction, other: Accumulator) {
        match (self, other) {
            (Accumulator::Summary(own), Accumulator::Summary(other)) => own.merge(function, other),
            (Accumulator::Choice(own), Accumulator::Choice(other)) => own.merge(function, other),
            (Accumulator::Pairs(own), Accumulator::Pairs(other)) => own.merge(other),
            (Accumulator::Sample(own), Accumulator::Sample(other)) => {
                own.is_of_intervals |= other.is_of_intervals;
                own.numbers.extend(other.numbers);
            }
            _ => debug_assert!(false, "both are of one function"),
        }
    }

    pub fn result(&mut self, aggregator: Aggregator) -> Value {
        match (self, aggregator.function) {
            (Accumulator::Summary(summary), _) => summary.result(aggregator),
            (Accumulator::Choice(choice), _) => choice.value.clone(),
            (Accumulator::Pairs(pairs), AggregateFunction::Pair(statistic)) => pairs.result(statistic),
            (Accumulator::Sample(sample), AggregateFunction::Percentile(fraction)) => sample.percentile(fraction),
            (Accumulator::Sample(sample), _) => sample.percentile(0.5),
            (Accumulator::Pairs(_), _) => Value::Null,
        }
    }
}

// A stored summary starts with its count, and is all that earlier releases stored. No count is as large as these.
const CHOICE: u64 = u64::MAX;
const PAIRS: u64 = u64::MAX - 1;
const SAMPLE: u64 = u64::MAX - 2;

impl Stored for Accumulator {
    fn put(&self, out: &mut Vec<u8>) {
        fn tagged(tag: u64, state: &impl Stored, out: &mut Vec<u8>) {
            tag.put(out);
            state.put(out);
        }
        match self {
            Accumulator::Summary(summary) => summary.put(out),
            Accumulator::Choice(choice) => tagged(CHOICE, choice, out),
            Accumulator::Pairs(pairs) => tagged(PAIRS, pairs, out),
            Accumulator::Sample(sample) => tagged(SAMPLE, sample, out),
        }
    }

    fn get(input: &mut Input<'_>) -> Decoded<Accumulator> {
        if Input(input.0).varint()? < SAMPLE {
            return Stored::get(input).map(Accumulator::Summary);
        }
        match input.varint()? {
            CHOICE => Stored::get(input).map(Accumulator::Choice),
            PAIRS => Stored::get(input).map(Accumulator::Pairs),
            SAMPLE => Stored::get(input).map(Accumulator::Sample),
            _ => Err(Corrupt),
        }
    }
}

/// The value of the row that leads by a time or another key.
#[derive(Clone, Debug, Default)]
pub(super) struct Choice {
    /// NULL until a row has come.
    value: Value,
    by: Value,
    offset: Offset,
}
stored_fields!(Choice: value, by, offset);

impl Choice {
    /// Of rows that tie, `last` takes the one that arrived last, and the others the one that arrived first.
    fn merge(&mut self, function: AggregateFunction, other: Choice) {
        let by_key = other.by.cmp(&self.by);
        let by_arrival = other.offset.cmp(&self.offset);
        let leads = match function {
            AggregateFunction::Last => by_key.then(by_arrival).is_ge(),
            AggregateFunction::ArgMax => by_key.reverse().then(by_arrival).is_lt(),
            _ => by_key.then(by_arrival).is_lt(),
        };
        if !other.value.is_null() && (leads || self.value.is_null()) {
            *self = other;
        }
    }
}

/// The means of pairs, and the sums of products around them. Raw sums would cancel, with times as large as ours.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pairs {
    count: u64,
    /// The first `x`, which `mean_x` is measured from.
    origin_x: f64,
    mean_x: f64,
    mean_y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}
stored_fields!(Pairs: count, origin_x, mean_x, mean_y, xx, yy, xy);

impl Pairs {
    fn merge(&mut self, other: Pairs) {
        if self.count == 0 || other.count == 0 {
            *self = if other.count == 0 { *self } else { other };
            return;
        }
        let share = other.count as f64 / (self.count + other.count) as f64;
        let weight = self.count as f64 * share;
        let step_x = (other.origin_x - self.origin_x) + (other.mean_x - self.mean_x);
        let step_y = other.mean_y - self.mean_y;
        self.count += other.count;
        self.mean_x += step_x * share;
        self.mean_y += step_y * share;
        self.xx += other.xx + step_x * step_x * weight;
        self.yy += other.yy + step_y * step_y * weight;
        self.xy += other.xy + step_x * step_y * weight;
    }

    /// What has no value divides by zero, and so is NULL.
    fn result(&self, statistic: PairStatistic) -> Value {
        let has_overflowed = !(self.xx.is_finite() && self.yy.is_finite());
        if self.count == 0 || has_overflowed {
            return Value::Null;
        }
        let slope = self.xy / self.xx;
        let correlation = (self.xy / self.xx.sqrt() / self.yy.sqrt()).clamp(-1.0, 1.0);
        Value::double(match statistic {
            PairStatistic::Slope => slope,
            PairStatistic::Intercept => self.mean_y - slope * (self.origin_x + self.mean_x),
            PairStatistic::Correlation => correlation,
            // A level line fits a constant perfectly.
            PairStatistic::RSquared if self.yy == 0.0 && self.xx > 0.0 => 1.0,
            PairStatistic::RSquared => correlation * correlation,
            PairStatistic::Covariance { sample } => self.xy / (self.count - u64::from(sample)) as f64,
        })
    }
}

/// All the numbers, in no order.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    numbers: Vec<f64>,
    is_of_intervals: bool,
}
stored_fields!(Sample: numbers, is_of_intervals);

impl Sample {
    /// It interpolates between the two nearest.
    fn percentile(&mut self, fraction: f64) -> Value {
        let Some(last) = self.numbers.len().checked_sub(1) else { return Value::Null };
        let position = last as f64 * fraction;
        let (_, &mut below, rest) = self.numbers.select_nth_unstable_by(position as usize, f64::total_cmp);
        let above = rest.iter().copied().reduce(f64::min).unwrap_or(below);
        // In halves, since the whole distance may overflow.
        let half_step = (above / 2.0 - below / 2.0) * position.fract();
        let number =
            if half_step.abs() < f64::MAX / 2.0 { below + 2.0 * half_step } else { below + half_step + half_step };
        if self.is_of_intervals { Value::Interval(number.round() as i64) } else { Value::double(number) }
    }
}
