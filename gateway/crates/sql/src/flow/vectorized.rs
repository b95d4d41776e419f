//! Vectorized evaluation: an expression for many of one sensor's readings at once, an operation at a time.
//!
//! It gives just what [`Expr::evaluate`] gives for each row, or declines, and the caller then goes row by row.

use std::cmp::Ordering;

use millrace_model::Reading;

use crate::expr::{Arithmetic, Comparison, Expr, Op, all_hold};
use crate::plan::{OFFSET, PER_QUALITY, VALUE, is_per_sensor, set_reading};
use crate::value::{Row, Type, Value};

/// So many fit the first-level cache, and so many exact integers add up without overflow.
pub(super) const READINGS_MAX: usize = 1024;
/// Fewer are quicker one by one.
const READINGS_MIN: usize = 8;
const NULL: f64 = f64::NAN;

/// A value for each reading, all of one type. NULL is NaN, and a boolean is 1 or 0.
pub(super) struct Vector {
    pub kind: Type,
    pub numbers: Vec<f64>,
}

enum Operand {
    /// The same for every reading.
    Scalar(Value),
    Vector(Vector),
}

/// `None` if a double cannot hold it exactly.
fn as_number(value: &Value) -> Option<f64> {
    match *value {
        Value::Null => Some(NULL),
        Value::Boolean(truth) => Some(f64::from(truth)),
        Value::Integer(whole) if whole.unsigned_abs() < 1 << f64::MANTISSA_DIGITS => Some(whole as f64),
        Value::Double(number) => Some(number),
        _ => None,
    }
}

#[inline]
pub(super) fn as_value(kind: Type, number: f64) -> Value {
    match kind {
        _ if number.is_nan() => Value::Null,
        Type::Boolean => Value::Boolean(number == 1.0),
        Type::Integer => Value::Integer(number as i64),
        _ => Value::Double(number),
    }
}

impl Operand {
    fn kind(&self) -> Type {
        match self {
            Operand::Scalar(value) => value.kind(),
            Operand::Vector(vector) => vector.kind,
        }
    }

    fn at(&self, index: usize) -> Value {
        match self {
            Operand::Scalar(value) => value.clone(),
            Operand::Vector(vector) => as_value(vector.kind, vector.numbers[index]),
        }
    }

    #[inline]
    fn pairwise(&self, other: &Operand, kind: Type, apply: impl Fn(f64, f64) -> f64) -> Option<Operand> {
        let numbers = match (self, other) {
            (Operand::Vector(a), Operand::Vector(b)) => {
                a.numbers.iter().zip(&b.numbers).map(|(&a, &b)| apply(a, b)).collect()
            }
            (Operand::Vector(a), Operand::Scalar(b)) => {
                let b = as_number(b)?;
                a.numbers.iter().map(|&a| apply(a, b)).collect()
            }
            (Operand::Scalar(a), Operand::Vector(b)) => {
                let a = as_number(a)?;
                b.numbers.iter().map(|&b| apply(a, b)).collect()
            }
            (Operand::Scalar(_), Operand::Scalar(_)) => return None,
        };
        Some(Operand::Vector(Vector { kind, numbers }))
    }

    fn compare(&self, other: &Operand, comparison: Comparison) -> Option<Operand> {
        self.kind().common(other.kind())?;
        let [below, equal, above] =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| f64::from(comparison.holds(order)));
        // NaN is none of the three, which leaves NULL.
        self.pairwise(other, Type::Boolean, |a, b| {
            let unless_below = if a > b { above } else { NULL };
            let unless_equal = if a < b { below } else { unless_below };
            if a == b { equal } else { unless_equal }
        })
    }

    /// AND where `decisive` is 0, and OR where it is 1.
    fn connect(&self, other: &Operand, decisive: f64) -> Option<Operand> {
        // The mean of two equal truths is that truth, and of NULL and any it is NULL.
        self.pairwise(
            other,
            Type::Boolean,
            |a, b| if a == decisive || b == decisive { decisive } else { (a + b) / 2.0 },
        )
    }

    fn calculate(&self, other: &Operand, arithmetic: Arithmetic) -> Option<Operand> {
        let finite = |number: f64| if number.is_finite() { number } else { NULL };
        // Integers divide and overflow by rules of their own.
        let kind = self.kind().common(other.kind())?;
        if kind != Type::Double {
            return None;
        }
        match arithmetic {
            Arithmetic::Add => self.pairwise(other, kind, |a, b| finite(a + b)),
            Arithmetic::Subtract => self.pairwise(other, kind, |a, b| finite(a - b)),
            Arithmetic::Multiply => self.pairwise(other, kind, |a, b| finite(a * b)),
            Arithmetic::Divide => self.pairwise(other, kind, |a, b| finite(a / b)),
            Arithmetic::Remainder => self.pairwise(other, kind, |a, b| finite(a % b)),
        }
    }
}

/// The common operations, in loops that the compiler can vectorise.
fn apply_vectorized(op: &Op, operands: &[Operand]) -> Option<Operand> {
    match (op, operands) {
        (Op::Compare(comparison), [a, b]) => a.compare(b, *comparison),
        (Op::Arithmetic(arithmetic), [a, b]) => a.calculate(b, *arithmetic),
        (Op::And, [a, b]) => a.connect(b, 0.0),
        (Op::Or, [a, b]) => a.connect(b, 1.0),
        (Op::Not, [a]) => a.pairwise(&Operand::Scalar(Value::Boolean(true)), Type::Boolean, |a, one| one - a),
        (Op::Between, [a, low, high]) => {
            a.compare(low, Comparison::AtLeast)?.connect(&a.compare(high, Comparison::AtMost)?, 0.0)
        }
        _ => None,
    }
}

/// Any other operation, a reading at a time. It declines if the results are of more than one type.
fn apply_to_each(op: &Op, operands: &[Operand], count: usize) -> Option<Operand> {
    let mut values = Row::from_iter(operands.iter().map(|operand| operand.at(0)));
    let varying =
        Vec::from_iter((0..operands.len()).filter(|&position| matches!(operands[position], Operand::Vector(_))));
    if varying.is_empty() {
        return Some(Operand::Scalar(op.apply(&values).into()));
    }
    let mut vector = Vector { kind: Type::Null, numbers: Vec::with_capacity(count) };
    for index in 0..count {
        for &position in &varying {
            values[position] = operands[position].at(index);
        }
        let value = Value::from(op.apply(&values));
        if value.kind() != vector.kind && !value.is_null() {
            if vector.kind != Type::Null {
                return None;
            }
            vector.kind = value.kind();
        }
        vector.numbers.push(as_number(&value)?);
    }
    Some(Operand::Vector(vector))
}

fn column(index: usize, row: &mut [Value], readings: &[Reading]) -> Option<Operand> {
    let vector = |kind, numbers| Some(Operand::Vector(Vector { kind, numbers }));
    let one_quality = || readings.iter().all(|reading| reading.quality == readings[0].quality);
    match index {
        VALUE => vector(Type::Double, readings.iter().map(|reading| reading.value().unwrap_or(NULL)).collect()),
        OFFSET => vector(Type::Integer, readings.iter().map(|reading| reading.offset as f64).collect()),
        _ if is_per_sensor(index) || (PER_QUALITY.contains(&index) && one_quality()) => {
            set_reading(row, &readings[0]);
            Some(Operand::Scalar(row[index].clone()))
        }
        _ => None,
    }
}

/// `row` is the sensor's [`reading_row`](crate::reading_row). It declines times and text that vary.
pub(super) fn evaluate(expr: &Expr, row: &mut [Value], readings: &[Reading]) -> Option<Vector> {
    if !(READINGS_MIN..=READINGS_MAX).contains(&readings.len()) {
        return None;
    }
    let mut stack = Vec::new();
    for op in &expr.0 {
        let first = stack.len() - op.arity();
        let result = match op {
            Op::Constant(value) => Operand::Scalar(value.clone()),
            Op::Column(index) => column(*index, row, readings)?,
            _ => {
                apply_vectorized(op, &stack[first..]).or_else(|| apply_to_each(op, &stack[first..], readings.len()))?
            }
        };
        stack.truncate(first);
        stack.push(result);
    }
    match stack.pop()? {
        Operand::Scalar(value) => {
            Some(Vector { kind: value.kind(), numbers: vec![as_number(&value)?; readings.len()] })
        }
        Operand::Vector(vector) => Some(vector),
    }
}

/// Appends the readings for which all conditions hold.
pub(super) fn filter(
    conditions: &[Expr],
    row: &mut [Value],
    readings: &[Reading],
    stack: &mut Row,
    out: &mut Vec<Reading>,
) {
    for readings in readings.chunks(READINGS_MAX) {
        let vectors = conditions.iter().map(|condition| evaluate(condition, row, readings));
        let Some(vectors) = vectors.collect::<Option<Vec<_>>>() else {
            for reading in readings {
                set_reading(row, reading);
                if all_hold(conditions, row, stack) {
                    out.push(*reading);
                }
            }
            continue;
        };
        // Without a branch, which noisy values would make unpredictable.
        let mut positions = [0u16; READINGS_MAX];
        let mut passed = 0;
        for index in 0..readings.len() {
            positions[passed] = index as u16;
            let passes = vectors.iter().fold(true, |holds, vector| holds & (vector.numbers[index] == 1.0));
            passed += usize::from(passes);
        }
        out.extend(positions[..passed].iter().map(|&position| readings[usize::from(position)]));
    }
}
