//! Evaluates an expression for many of one sensor's readings at once, an operation at a time.
//!
//! It gives just what [`Expr::evaluate`] gives for each row, or declines.

use millrace_model::Reading;

use crate::expr::{Arithmetic, Comparison, Expr, Op, all_hold};
use crate::plan::{OFFSET, PER_QUALITY, PER_SENSOR, VALUE};
use crate::{Row, Type, Value, set_reading};

/// So many fit the first-level cache, and so many exact integers add up without overflow.
pub(super) const READINGS_MAX: usize = 1024;
/// Fewer are quicker one by one.
const READINGS_MIN: usize = 8;
const NULL: f64 = f64::NAN;

/// A value for each reading, all of one type. NULL is NaN, and a boolean is 1 or 0.
pub(super) struct Lane {
    pub kind: Type,
    pub numbers: Vec<f64>,
}

enum Operand {
    Steady(Value),
    Varying(Lane),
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
            Operand::Steady(value) => value.kind(),
            Operand::Varying(lane) => lane.kind,
        }
    }

    fn at(&self, index: usize) -> Value {
        match self {
            Operand::Steady(value) => value.clone(),
            Operand::Varying(lane) => as_value(lane.kind, lane.numbers[index]),
        }
    }

    #[inline]
    fn pairwise(&self, other: &Operand, kind: Type, apply: impl Fn(f64, f64) -> f64) -> Option<Operand> {
        let numbers = match (self, other) {
            (Operand::Varying(a), Operand::Varying(b)) => {
                a.numbers.iter().zip(&b.numbers).map(|(&a, &b)| apply(a, b)).collect()
            }
            (Operand::Varying(a), Operand::Steady(b)) => {
                let b = as_number(b)?;
                a.numbers.iter().map(|&a| apply(a, b)).collect()
            }
            (Operand::Steady(a), Operand::Varying(b)) => {
                let a = as_number(a)?;
                b.numbers.iter().map(|&b| apply(a, b)).collect()
            }
            (Operand::Steady(_), Operand::Steady(_)) => return None,
        };
        Some(Operand::Varying(Lane { kind, numbers }))
    }

    fn compare(&self, other: &Operand, comparison: Comparison) -> Option<Operand> {
        self.kind().common(other.kind())?;
        let [below, equal, above] = [-1, 0, 1].map(|sign: i8| f64::from(comparison.holds(sign.cmp(&0))));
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
        match (self.kind().common(other.kind()).filter(|kind| *kind == Type::Double)?, arithmetic) {
            (kind, Arithmetic::Add) => self.pairwise(other, kind, |a, b| finite(a + b)),
            (kind, Arithmetic::Subtract) => self.pairwise(other, kind, |a, b| finite(a - b)),
            (kind, Arithmetic::Multiply) => self.pairwise(other, kind, |a, b| finite(a * b)),
            (kind, Arithmetic::Divide) => self.pairwise(other, kind, |a, b| finite(a / b)),
            (kind, Arithmetic::Remainder) => self.pairwise(other, kind, |a, b| finite(a % b)),
        }
    }
}

/// The common operations, in loops that the compiler can vectorise.
fn apply_tightly(op: &Op, operands: &[Operand]) -> Option<Operand> {
    match (op, operands) {
        (Op::Compare(comparison), [a, b]) => a.compare(b, *comparison),
        (Op::Arithmetic(arithmetic), [a, b]) => a.calculate(b, *arithmetic),
        (Op::And, [a, b]) => a.connect(b, 0.0),
        (Op::Or, [a, b]) => a.connect(b, 1.0),
        (Op::Not, [a]) => a.pairwise(&Operand::Steady(Value::Boolean(true)), Type::Boolean, |a, one| one - a),
        (Op::Between, [a, low, high]) => {
            a.compare(low, Comparison::AtLeast)?.connect(&a.compare(high, Comparison::AtMost)?, 0.0)
        }
        _ => None,
    }
}

fn apply_to_each(op: &Op, operands: &[Operand], count: usize) -> Option<Operand> {
    let mut values = Row::from_iter(operands.iter().map(|operand| operand.at(0)));
    let varying = Vec::from_iter((0..operands.len()).filter(|&place| matches!(operands[place], Operand::Varying(_))));
    if varying.is_empty() {
        return Some(Operand::Steady(op.apply(&values).into()));
    }
    let mut lane = Lane { kind: Type::Null, numbers: Vec::with_capacity(count) };
    for index in 0..count {
        varying.iter().for_each(|&place| values[place] = operands[place].at(index));
        let value = Value::from(op.apply(&values));
        if value.kind() != lane.kind && !value.is_null() {
            lane.kind = (lane.kind == Type::Null).then_some(value.kind())?;
        }
        lane.numbers.push(as_number(&value)?);
    }
    Some(Operand::Varying(lane))
}

fn column(index: usize, row: &mut [Value], points: &[Reading]) -> Option<Operand> {
    let lane = |kind, numbers| Some(Operand::Varying(Lane { kind, numbers }));
    let one_quality = || points.iter().all(|reading| reading.quality == points[0].quality);
    match index {
        VALUE => lane(Type::Double, points.iter().map(|reading| reading.value().unwrap_or(NULL)).collect()),
        OFFSET => lane(Type::Integer, points.iter().map(|reading| reading.offset as f64).collect()),
        _ if PER_SENSOR.contains(&index) || (PER_QUALITY.contains(&index) && one_quality()) => {
            set_reading(row, &points[0]);
            Some(Operand::Steady(row[index].clone()))
        }
        _ => None,
    }
}

/// `row` is the sensor's [`reading_row`](crate::reading_row). It declines times and text that vary.
pub(super) fn evaluate(expr: &Expr, row: &mut [Value], points: &[Reading]) -> Option<Lane> {
    if !(READINGS_MIN..=READINGS_MAX).contains(&points.len()) {
        return None;
    }
    let mut stack = Vec::new();
    for op in &expr.0 {
        let first = stack.len() - op.arity();
        let result = match op {
            Op::Constant(value) => Operand::Steady(value.clone()),
            Op::Column(index) => column(*index, row, points)?,
            _ => apply_tightly(op, &stack[first..]).or_else(|| apply_to_each(op, &stack[first..], points.len()))?,
        };
        stack.truncate(first);
        stack.push(result);
    }
    match stack.pop()? {
        Operand::Steady(value) => Some(Lane { kind: value.kind(), numbers: vec![as_number(&value)?; points.len()] }),
        Operand::Varying(lane) => Some(lane),
    }
}

/// Appends the readings for which all conditions hold.
pub(super) fn filter(
    conditions: &[Expr],
    row: &mut [Value],
    points: &[Reading],
    stack: &mut Row,
    out: &mut Vec<Reading>,
) {
    for points in points.chunks(READINGS_MAX) {
        let lanes = conditions.iter().map(|condition| evaluate(condition, row, points));
        let Some(lanes) = lanes.collect::<Option<Vec<_>>>() else {
            out.extend(points.iter().filter(|reading| {
                set_reading(row, reading);
                all_hold(conditions, row, stack)
            }));
            continue;
        };
        // Without a branch, which noisy values would make unpredictable.
        let (mut places, mut passed) = ([0u16; READINGS_MAX], 0);
        for index in 0..points.len() {
            places[passed] = index as u16;
            passed += usize::from(lanes.iter().fold(true, |holds, lane| holds & (lane.numbers[index] == 1.0)));
        }
        out.extend(places[..passed].iter().map(|&place| points[usize::from(place)]));
    }
}
