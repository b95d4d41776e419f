//! The aggregates of one value that need only a few numbers of state, and all of them with DISTINCT.

use std::collections::BTreeSet;

use millrace_model::{CompensatedSum, Offset, Sum, Time};

use super::vectorized::as_value;
use crate::expr::{AggregateFunction, Aggregator, Arithmetic};
use crate::footprint::{text_bytes, tree_bytes};
use crate::stored_fields;
use crate::value::{Type, Value};

#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    count: u64,
    /// The sum of the doubles and what rounding took from it; for a spread, the mean and the squares around it.
    main: f64,
    rest: f64,
    /// The value chosen so far, or the exact sum of integers or intervals.
    held: Value,
    /// The offset or time of the value chosen; for a sum, [`SCALED_SUM`] once it has been scaled down.
    mark: i64,
    /// With DISTINCT, all else waits until the result is asked for.
    seen: BTreeSet<Value>,
}
stored_fields!(Summary: count, main, rest, held, mark, seen);

/// No offset is negative, so a stored sum has this mark only if it is meant.
const SCALED_SUM: i64 = -1;

/// Combines a term of each number. It keeps eight partial results, so that no step waits for the one before it.
#[inline]
fn fold(numbers: &[f64], neutral: f64, term: impl Fn(f64) -> f64, combine: impl Fn(f64, f64) -> f64) -> f64 {
    let (eights, rest) = numbers.as_chunks::<8>();
    let mut lanes = [neutral; 8];
    for eight in eights {
        for (lane, &number) in lanes.iter_mut().zip(eight) {
            *lane = combine(*lane, term(number));
        }
    }
    lanes.into_iter().chain(rest.iter().map(|&number| term(number))).fold(neutral, combine)
}

impl Summary {
    pub fn held_bytes(&self) -> usize {
        let texts = self.seen.iter().chain([&self.held]).filter_map(Value::as_str);
        tree_bytes::<Value>(self.seen.len()) + texts.map(text_bytes).sum::<usize>()
    }

    #[inline]
    fn sum(&self) -> Sum {
        Sum { terms: CompensatedSum { rounded: self.main, error: self.rest }, is_scaled: self.mark == SCALED_SUM }
    }

    #[inline]
    fn set_sum(&mut self, sum: Sum) {
        self.main = sum.terms.rounded;
        self.rest = sum.terms.error;
        self.mark = if sum.is_scaled { SCALED_SUM } else { 0 };
    }

    pub fn add_count(&mut self, count: usize) {
        self.count += count as u64;
    }

    pub fn add(&mut self, aggregator: Aggregator, value: Value, time: Time, offset: Offset) {
        let mut one = Summary { count: 1, ..Summary::default() };
        match (aggregator.function, value) {
            (_, Value::Null) => return,
            (_, value) if aggregator.distinct => return self.seen.extend([value]),
            (AggregateFunction::Count, _) => return self.add_count(1),
            (AggregateFunction::Sum | AggregateFunction::Mean, Value::Double(number)) => one.main = number,
            (AggregateFunction::Deviation { .. } | AggregateFunction::Variance { .. }, value) => {
                one.main = value.number().unwrap_or_default()
            }
            (function, value) => {
                (one.held, one.mark) =
                    (value, if function == AggregateFunction::MaxTime { time.0 } else { offset as i64 })
            }
        }
        self.merge(aggregator.function, one);
    }

    /// Adds numbers in tight loops, for a function that does not ask which reading each is of.
    pub fn add_numbers(&mut self, aggregator: Aggregator, kind: Type, numbers: &[f64]) {
        let Some(&first) = numbers.first() else { return };
        if aggregator.distinct {
            return self.seen.extend(numbers.iter().map(|&number| as_value(kind, number)));
        }
        let mut run = Summary { count: numbers.len() as u64, ..Summary::default() };
        match aggregator.function {
            AggregateFunction::Min => {
                run.held = as_value(kind, fold(numbers, first, |number| number, |a, b| if b < a { b } else { a }));
            }
            AggregateFunction::Max => {
                run.held = as_value(kind, fold(numbers, first, |number| number, |a, b| if b > a { b } else { a }));
            }
            AggregateFunction::Sum | AggregateFunction::Mean if kind == Type::Integer => {
                run.held = Value::Integer(numbers.iter().map(|&whole| whole as i64).sum());
            }
            AggregateFunction::Sum | AggregateFunction::Mean => run.set_sum(Sum::over(numbers)),
            AggregateFunction::Deviation { .. } | AggregateFunction::Variance { .. } => {
                // Measured from the first value, so that a constant has no spread at all.
                let mean = first + fold(numbers, 0.0, |number| number - first, |a, b| a + b) / run.count as f64;
                run.main = mean;
                run.rest = fold(numbers, 0.0, |number| (number - mean) * (number - mean), |a, b| a + b);
            }
            _ => {}
        }
        self.merge(aggregator.function, run);
    }

    pub fn merge(&mut self, function: AggregateFunction, mut other: Summary) {
        if !other.seen.is_empty() {
            self.seen.append(&mut other.seen);
        }
        if other.count == 0 {
            return;
        }
        let (before, added) = (self.count as f64, other.count as f64);
        let replaces = match function {
            AggregateFunction::Count => false,
            AggregateFunction::Sum | AggregateFunction::Mean => {
                let mut sum = self.sum();
                sum.merge(other.sum());
                self.set_sum(sum);
                let exact = Arithmetic::Add.apply(&self.held, &other.held).unwrap_or_else(|| other.held.clone());
                if !exact.is_null() {
                    self.held = exact;
                }
                false
            }
            AggregateFunction::Deviation { .. } | AggregateFunction::Variance { .. } => {
                let (distance, share) = (other.main - self.main, added / (before + added));
                self.main += distance * share;
                self.rest += other.rest + before * distance * distance * share;
                false
            }
            _ if self.count == 0 => true,
            AggregateFunction::Min => other.held < self.held,
            AggregateFunction::Max => other.held > self.held,
            AggregateFunction::MaxTime => (&other.held, self.mark) > (&self.held, other.mark),
            AggregateFunction::Earliest => other.mark < self.mark,
            AggregateFunction::Latest => other.mark >= self.mark,
            _ => unreachable!("the other functions have accumulators of their own"),
        };
        self.count += other.count;
        if replaces {
            (self.held, self.mark) = (other.held, other.mark);
        }
    }

    pub fn result(&self, aggregator: Aggregator) -> Value {
        if aggregator.distinct {
            let (mut each, plain) = (Summary::default(), Aggregator { distinct: false, ..aggregator });
            self.seen.iter().for_each(|value| each.add(plain, value.clone(), Time(0), 0));
            return each.result(plain);
        }
        let (count, doubles) = (self.count as f64, self.sum().total());
        let sum = || match &self.held {
            exact @ (Value::Integer(_) | Value::Interval(_)) if doubles == 0.0 => exact.clone(),
            other => Value::double(doubles + other.number().unwrap_or_default()),
        };
        let variance = |sample: bool| self.rest / (count - f64::from(u8::from(sample)));
        match aggregator.function {
            AggregateFunction::Count => Value::Integer(self.count as i64),
            _ if self.count == 0 => Value::Null,
            AggregateFunction::Sum => sum(),
            AggregateFunction::Mean if self.held.is_null() => Value::double(self.sum().mean(self.count)),
            AggregateFunction::Mean => Arithmetic::Divide.apply(&sum(), &Value::Double(count)).into(),
            AggregateFunction::MaxTime => Value::Time(Time(self.mark)),
            AggregateFunction::Deviation { sample } => Value::double(variance(sample).sqrt()),
            AggregateFunction::Variance { sample } => Value::double(variance(sample)),
            _ => self.held.clone(),
        }
    }
}
