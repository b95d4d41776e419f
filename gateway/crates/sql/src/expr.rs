//! Expressions whose names have been looked up, and their evaluation. It cannot fail: what has no value is NULL.

use std::cmp::Ordering;

use millrace_model::Time;

use super::flow::Aggregator;
use super::function::{Function, like};
use super::{Row, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Comparison::Equal => order.is_eq(),
            Comparison::Unequal => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::AtMost => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::AtLeast => order.is_ge(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    fn whole(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Arithmetic::Add => a.checked_add(b),
            Arithmetic::Subtract => a.checked_sub(b),
            Arithmetic::Multiply => a.checked_mul(b),
            Arithmetic::Divide => a.checked_div(b),
            Arithmetic::Remainder => a.checked_rem(b),
        }
    }

    fn real(self, a: f64, b: f64) -> Value {
        Value::double(match self {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
            Arithmetic::Divide => a / b,
            Arithmetic::Remainder => a % b,
        })
    }

    pub fn apply(self, left: &Value, right: &Value) -> Option<Value> {
        let scaled = |a: f64, b: f64| self.real(a, b).cast(Type::Integer).integer().map(Value::Interval);
        match (left, right) {
            (&Value::Integer(a), &Value::Integer(b)) => {
                Some(self.whole(a, b).map_or_else(|| self.real(a as f64, b as f64), Value::Integer))
            }
            (&Value::Time(Time(a)), &Value::Interval(b)) | (&Value::Interval(a), &Value::Time(Time(b))) => {
                self.whole(a, b).map(|nanos| Value::Time(Time(nanos)))
            }
            (&Value::Interval(a), &Value::Interval(b)) if self == Arithmetic::Divide => {
                Some(self.real(a as f64, b as f64))
            }
            (&Value::Time(Time(a)), &Value::Time(Time(b))) | (&Value::Interval(a), &Value::Interval(b)) => {
                self.whole(a, b).map(Value::Interval)
            }
            (&Value::Interval(a), _) => scaled(a as f64, right.number()?),
            (_, &Value::Interval(b)) => scaled(left.number()?, b as f64),
            _ => Some(self.real(left.number()?, right.number()?)),
        }
    }
}

/// Takes its operands from the top of the stack, and leaves one value there.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Op {
    Constant(Value),
    Column(usize),
    Not,
    Negate,
    Cast(Type),
    And,
    Or,
    Compare(Comparison),
    /// `IS NOT DISTINCT FROM`.
    Same,
    Arithmetic(Arithmetic),
    Concatenate,
    Index,
    Like {
        escape: Option<char>,
        any_case: bool,
    },
    Between,
    /// The subject, then the list.
    In(usize),
    /// The subject if there is one, each WHEN and its THEN, and the ELSE.
    Case {
        operands: usize,
        has_subject: bool,
    },
    Call(&'static Function, usize),
    /// Planning replaces it with a column of the aggregate's output.
    Aggregate(Aggregator),
}

/// SQL's AND, or with `decisive` true its OR.
fn connect(a: Option<bool>, b: Option<bool>, decisive: bool) -> Option<bool> {
    if a == Some(decisive) || b == Some(decisive) { Some(decisive) } else { a.and(b) }
}

impl Op {
    pub fn arity(&self) -> usize {
        match self {
            Op::Constant(_) | Op::Column(_) => 0,
            Op::Not | Op::Negate | Op::Cast(_) | Op::Aggregate(_) => 1,
            Op::Between => 3,
            Op::In(operands) | Op::Case { operands, .. } | Op::Call(_, operands) => *operands,
            _ => 2,
        }
    }

    #[inline]
    pub fn apply(&self, operands: &[Value]) -> Option<Value> {
        let truth = match (self, operands) {
            (Op::Compare(comparison), [a, b]) => comparison.holds(a.compare(b)?),
            (Op::And, [a, b]) => connect(a.truth(), b.truth(), false)?,
            (Op::Or, [a, b]) => connect(a.truth(), b.truth(), true)?,
            (Op::Not, [a]) => !a.truth()?,
            (Op::Same, [a, b]) => a == b,
            (Op::Between, [a, low, high]) => {
                connect(a.compare(low).map(Ordering::is_ge), a.compare(high).map(Ordering::is_le), false)?
            }
            (Op::In(_), [a, list @ ..]) => {
                let found = !a.is_null() && list.contains(a);
                (found || !operands.iter().any(Value::is_null)).then_some(found)?
            }
            (&Op::Like { escape, any_case }, [Value::Text(text), Value::Text(pattern)]) => match any_case {
                true => like(&text.to_lowercase(), &pattern.to_lowercase(), escape),
                false => like(text, pattern, escape),
            },
            (Op::Arithmetic(arithmetic), [a, b]) => return arithmetic.apply(a, b),
            (Op::Negate, [a]) => return Arithmetic::Multiply.apply(a, &Value::Integer(-1)),
            (Op::Cast(to), [a]) => return Some(a.cast(*to)),
            (Op::Concatenate, [a, b]) if !a.is_null() && !b.is_null() => return Some(Value::joined([a, b])),
            (Op::Index, [Value::Tags(meta), Value::Text(key)]) => return meta.tags.get(&**key).map(Value::text),
            (Op::Call(function, _), _) => return (function.apply)(operands),
            (Op::Case { has_subject, .. }, [branches @ .., otherwise]) => {
                let (subject, branches) = branches.split_at(usize::from(*has_subject));
                let subject = subject.first().unwrap_or(&Value::Boolean(true));
                let taken = branches.chunks(2).find(|branch| subject.compare(&branch[0]) == Some(Ordering::Equal));
                return Some(taken.map_or(otherwise, |branch| &branch[1]).clone());
            }
            _ => return None,
        };
        Some(Value::Boolean(truth))
    }
}

/// In postfix order, so that each part of it is a slice.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Expr(pub Vec<Op>);

/// The operand that `ops` ends with.
pub(super) fn last_operand(ops: &[Op]) -> &[Op] {
    let (mut start, mut missing) = (ops.len(), 1);
    while missing > 0 {
        start -= 1;
        missing = missing + ops[start].arity() - 1;
    }
    &ops[start..]
}

/// An expression's outermost operation, and its operands in order.
pub(super) fn split(ops: &[Op]) -> (&Op, Vec<&[Op]>) {
    let (mut rest, op) = (&ops[..ops.len() - 1], &ops[ops.len() - 1]);
    let mut operands = Vec::from_iter((0..op.arity()).map(|_| {
        let operand = last_operand(rest);
        rest = &rest[..rest.len() - operand.len()];
        operand
    }));
    operands.reverse();
    (op, operands)
}

/// The parts that `connective` joins, however they are bracketed.
pub(super) fn parts<'a>(ops: &'a [Op], connective: &Op) -> Vec<&'a [Op]> {
    let (mut open, mut parts) = (vec![ops], Vec::new());
    while let Some(part) = open.pop() {
        match split(part) {
            (op, operands) if op == connective => open.extend(operands.into_iter().rev()),
            _ => parts.push(part),
        }
    }
    parts
}

impl Expr {
    pub fn column(index: usize) -> Expr {
        Expr(vec![Op::Column(index)])
    }

    pub fn as_column(&self) -> Option<usize> {
        if let [Op::Column(index)] = self.0[..] { Some(index) } else { None }
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|op| if let Op::Column(index) = op { Some(*index) } else { None })
    }

    pub fn renumbered(&self, new: impl Fn(usize) -> usize) -> Expr {
        let renumber = |op: &Op| if let Op::Column(index) = op { Op::Column(new(*index)) } else { op.clone() };
        Expr(self.0.iter().map(renumber).collect())
    }

    /// `stack` is scratch space, which spares each row an allocation.
    #[inline]
    pub fn evaluate(&self, row: &[Value], stack: &mut Row) -> Value {
        match &self.0[..] {
            [Op::Column(index)] => return row[*index].clone(),
            [Op::Column(index), Op::Constant(constant), Op::Compare(comparison)] => {
                return row[*index].compare(constant).map(|order| Value::Boolean(comparison.holds(order))).into();
            }
            _ => {}
        }
        for op in &self.0 {
            let value = match op {
                Op::Constant(value) => value.clone(),
                Op::Column(index) => row[*index].clone(),
                _ => {
                    let first = stack.len() - op.arity();
                    let value = op.apply(&stack[first..]).into();
                    stack.truncate(first);
                    value
                }
            };
            stack.push(value);
        }
        stack.pop().into()
    }
}

pub(super) fn all_hold(conditions: &[Expr], row: &[Value], stack: &mut Row) -> bool {
    conditions.iter().all(|condition| condition.evaluate(row, stack).truth() == Some(true))
}

pub(super) fn evaluate_all(exprs: &[Expr], row: &[Value], stack: &mut Row) -> Row {
    exprs.iter().map(|expr| expr.evaluate(row, stack)).collect()
}
