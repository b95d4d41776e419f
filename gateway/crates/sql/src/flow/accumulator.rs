//! The aggregate functions. Each skips NULL, and two partial results merge.

use std::collections::BTreeSet;

use millrace_model::{CompensatedSum, Extremes, Offset, Reading, Sum, Time};

use super::vectorized::as_value;
use crate::expr::{AggregateFunction, Aggregator, Arithmetic};
use crate::stored_fields;
use crate::value::{Type, Value};

#[derive(Clone, Debug, Default)]
pub(super) struct Accumulator {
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
stored_fields!(Accumulator: count, main, rest, held, mark, seen);

/// No offset is negative, so a stored sum has this mark only if it is meant.
const SCALED_SUM: i64 = -1;

impl Accumulator {
    pub fn bytes(&self) -> usize {
        size_of::<Accumulator>() + self.held.bytes() + self.seen.iter().map(Value::bytes).sum::<usize>() * 2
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
        let mut one = Accumulator { count: 1, ..Accumulator::default() };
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

    /// Adds a number for each reading, in tight loops. They are as in a `Vector`, without NULLs.
    pub fn add_numbers<'a>(
        &mut self,
        aggregator: Aggregator,
        kind: Type,
        numbers: impl Iterator<Item = (f64, &'a Reading)> + Clone,
    ) {
        let (values, mut run) = (|| numbers.clone().map(|(number, _)| number), Accumulator::default());
        let value = |number: Option<f64>| number.map(|number| as_value(kind, number)).into();
        let mut add = |(number, at): (f64, &Reading)| self.add(aggregator, as_value(kind, number), at.time, at.offset);
        match aggregator.function {
            _ if aggregator.distinct => return numbers.for_each(add),
            AggregateFunction::Earliest => return numbers.min_by_key(|(_, reading)| reading.offset).map_or((), add),
            AggregateFunction::Latest => return numbers.max_by_key(|(_, reading)| reading.offset).map_or((), add),
            AggregateFunction::MaxTime => {
                let highest = numbers.reduce(|a, b| if (b.0, a.1.time) > (a.0, b.1.time) { b } else { a });
                return highest.map_or((), &mut add);
            }
            _ => run.add_count(values().count()),
        }
        match aggregator.function {
            AggregateFunction::Min => run.held = value(Extremes::over(values()).map(|extremes| extremes.min)),
            AggregateFunction::Max => run.held = value(Extremes::over(values()).map(|extremes| extremes.max)),
            AggregateFunction::Sum | AggregateFunction::Mean if kind == Type::Integer => {
                run.held = Value::Integer(values().map(|whole| whole as i64).sum());
            }
            AggregateFunction::Sum | AggregateFunction::Mean => {
                let mut sum = Sum::default();
                values().for_each(|value| sum.merge(Sum::of(value)));
                run.set_sum(sum);
            }
            AggregateFunction::Deviation { .. } | AggregateFunction::Variance { .. } => {
                // Measured from the first value, so that a constant has no spread at all.
                let first = values().next().unwrap_or_default();
                run.main = first + values().map(|value| value - first).sum::<f64>() / run.count as f64;
                run.rest = values().map(|value| (value - run.main) * (value - run.main)).sum();
            }
            _ => {}
        }
        self.merge(aggregator.function, run);
    }

    pub fn merge(&mut self, function: AggregateFunction, mut other: Accumulator) {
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
        };
        self.count += other.count;
        if replaces {
            (self.held, self.mark) = (other.held, other.mark);
        }
    }

    pub fn result(&self, aggregator: Aggregator) -> Value {
        if aggregator.distinct {
            let (mut each, plain) = (Accumulator::default(), Aggregator { distinct: false, ..aggregator });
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
            AggregateFunction::Min
            | AggregateFunction::Max
            | AggregateFunction::Earliest
            | AggregateFunction::Latest => self.held.clone(),
            AggregateFunction::MaxTime => Value::Time(Time(self.mark)),
            AggregateFunction::Deviation { sample } => Value::double(variance(sample).sqrt()),
            AggregateFunction::Variance { sample } => Value::double(variance(sample)),
        }
    }
}
