//! Expressions whose names have been looked up, and their evaluation. It cannot fail: what has no value is NULL.
//!
//! An expression is a program for a stack machine: `value * 2 > 5` is `Column, 2, Multiply, 5, Greater`. So each
//! subexpression is a slice, which the planner can compare and move without a tree.

mod aggregate;
mod arithmetic;
pub(crate) mod calendar;
mod function;
mod like;
mod op;
mod over;

pub(crate) use self::aggregate::{AggregateCall, AggregateFunction, Aggregator, PairStatistic};
pub use self::arithmetic::Arithmetic;
pub(crate) use self::function::{FUNCTIONS, Signature};
pub(crate) use self::op::ValueSet;
pub use self::op::{Comparison, Op};
pub use self::over::{Direction, Frame, FrameEnd, Over};
pub(crate) use self::over::{WindowCall, WindowFunction};
use crate::value::{Row, Value};

/// In postfix order. It is never empty, and leaves just one value on the stack.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Expr(pub Vec<Op>);

/// The operand that `ops` ends with.
pub(super) fn last_operand(ops: &[Op]) -> &[Op] {
    let mut start = ops.len();
    let mut missing = 1;
    while missing > 0 {
        start -= 1;
        // Each operation supplies one value, and asks for its own operands.
        missing = missing - 1 + ops[start].arity();
    }
    &ops[start..]
}

/// An expression's outermost operation, and its operands in order.
pub(super) fn split(ops: &[Op]) -> (&Op, Vec<&[Op]>) {
    let (op, mut rest) = ops.split_last().expect("an expression is never empty");
    let mut operands = Vec::with_capacity(op.arity());
    for _ in 0..op.arity() {
        let operand = last_operand(rest);
        rest = &rest[..rest.len() - operand.len()];
        operands.push(operand);
    }
    debug_assert!(rest.is_empty(), "`ops` is one expression");
    operands.reverse();
    (op, operands)
}

/// The parts that `connective` joins, however they are bracketed.
pub(super) fn parts<'a>(ops: &'a [Op], connective: &Op) -> Vec<&'a [Op]> {
    let mut unvisited = vec![ops];
    let mut parts = Vec::new();
    while let Some(part) = unvisited.pop() {
        match split(part) {
            (op, operands) if op == connective => unvisited.extend(operands.into_iter().rev()),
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
        // The two commonest forms need no stack.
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
        debug_assert_eq!(stack.len(), 1, "an expression leaves one value");
        stack.pop().into()
    }
}

/// A condition that is NULL does not hold.
pub(super) fn all_hold(conditions: &[Expr], row: &[Value], stack: &mut Row) -> bool {
    conditions.iter().all(|condition| condition.evaluate(row, stack).truth() == Some(true))
}

pub(super) fn evaluate_all(exprs: &[Expr], row: &[Value], stack: &mut Row) -> Row {
    exprs.iter().map(|expr| expr.evaluate(row, stack)).collect()
}
