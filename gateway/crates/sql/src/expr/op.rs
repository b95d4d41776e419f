//! The operations that an expression is made of, and what each gives for its operands.
//!
//! Logic has three values, as in SQL: a truth is an `Option<bool>`, and `None` is unknown.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::aggregate::Aggregator;
use super::arithmetic::Arithmetic;
use super::function::Function;
use super::like::like;
use super::over::WindowCall;
use crate::value::{Type, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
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

    /// What says the same with the operands swapped.
    pub fn mirrored(self) -> Comparison {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::AtMost => Comparison::AtLeast,
            Comparison::Greater => Comparison::Less,
            Comparison::AtLeast => Comparison::AtMost,
            Comparison::Equal | Comparison::Unequal => self,
        }
    }
}

/// What a subquery after IN has given.
#[derive(Clone, Debug, PartialEq)]
pub struct ValueSet {
    pub(crate) kind: Type,
    pub(crate) values: Arc<BTreeSet<Value>>,
}

impl ValueSet {
    /// As for a list, but nothing is in an empty set, not even NULL.
    fn holds(&self, subject: &Value) -> Option<bool> {
        let Some(least) = self.values.first() else { return Some(false) };
        let is_found = !subject.is_null() && self.values.contains(subject);
        (is_found || !(subject.is_null() || least.is_null())).then_some(is_found)
    }
}

/// Takes its operands from the top of the stack, and leaves one value there.
///
/// Only the planner makes `Column`, `Call`, `Aggregate` and `Over`: a statement has terms for those.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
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
    InSet(ValueSet),
    /// The subject if there is one, each WHEN and its THEN, and the ELSE.
    Case {
        operands: usize,
        has_subject: bool,
    },
    Call(&'static Function, usize),
    /// Planning replaces it with a column of the aggregate's output.
    Aggregate(Aggregator),
    /// Planning replaces it too.
    Over(Arc<WindowCall>),
}

/// AND if `decisive` is false, and OR if it is true: one decisive operand settles it, even if the other is unknown.
fn connect(a: Option<bool>, b: Option<bool>, decisive: bool) -> Option<bool> {
    if a == Some(decisive) || b == Some(decisive) { Some(decisive) } else { a.and(b) }
}

/// A NULL in the list might have been the subject, so a miss beside one is unknown.
fn is_in(subject: &Value, list: &[Value]) -> Option<bool> {
    if subject.is_null() {
        None
    } else if list.contains(subject) {
        Some(true)
    } else if list.iter().any(Value::is_null) {
        None
    } else {
        Some(false)
    }
}

/// The THEN of the first WHEN that equals the subject. Without a subject, that is the first WHEN that is true.
fn case_branch(operands: &[Value], has_subject: bool) -> Option<&Value> {
    let (subject, branches) = operands.split_at(usize::from(has_subject));
    let subject = subject.first().unwrap_or(&Value::Boolean(true));
    let taken = branches.chunks(2).find(|branch| subject.compare(&branch[0]) == Some(Ordering::Equal))?;
    Some(&taken[1])
}

impl Op {
    /// `IN` with a list of any length.
    pub fn one_of(texts: impl IntoIterator<Item = Arc<str>>) -> Op {
        Op::InSet(ValueSet { kind: Type::Text, values: Arc::new(texts.into_iter().map(Value::Text).collect()) })
    }

    pub fn arity(&self) -> usize {
        match self {
            Op::Constant(_) | Op::Column(_) => 0,
            Op::Not | Op::Negate | Op::Cast(_) | Op::InSet(_) => 1,
            Op::Aggregate(aggregator) => aggregator.operands(),
            Op::Over(call) => call.arguments + call.over.keys(),
            Op::Between => 3,
            Op::In(operands) | Op::Case { operands, .. } | Op::Call(_, operands) => *operands,
            _ => 2,
        }
    }

    /// `None` is NULL.
    #[inline]
    pub fn apply(&self, operands: &[Value]) -> Option<Value> {
        let truth = match (self, operands) {
            (Op::Compare(comparison), [a, b]) => comparison.holds(a.compare(b)?),
            (Op::And, [a, b]) => connect(a.truth(), b.truth(), false)?,
            (Op::Or, [a, b]) => connect(a.truth(), b.truth(), true)?,
            (Op::Not, [a]) => !a.truth()?,
            (Op::Same, [a, b]) => a == b,
            (Op::Between, [a, low, high]) => {
                let is_above_low = a.compare(low).map(Ordering::is_ge);
                let is_below_high = a.compare(high).map(Ordering::is_le);
                connect(is_above_low, is_below_high, false)?
            }
            (Op::In(_), [a, list @ ..]) => is_in(a, list)?,
            (Op::InSet(set), [a]) => set.holds(a)?,
            (&Op::Like { escape, any_case }, [Value::Text(text), Value::Text(pattern)]) => match any_case {
                true => like(&text.to_lowercase(), &pattern.to_lowercase(), escape),
                false => like(text, pattern, escape),
            },
            (Op::Arithmetic(arithmetic), [a, b]) => return arithmetic.apply(a, b),
            (Op::Negate, [a]) => return Arithmetic::Multiply.apply(a, &Value::Integer(-1)),
            (Op::Cast(to), [a]) => return Some(a.cast(*to)),
            (Op::Concatenate, [a, b]) if !a.is_null() && !b.is_null() => return Some(Value::joined([a, b])),
            (Op::Index, [Value::Tags(meta), Value::Text(key)]) => return meta.tags.get(key).map(Value::text),
            (Op::Call(function, _), _) => return (function.apply)(operands),
            (Op::Case { has_subject, .. }, [branches @ .., otherwise]) => {
                return Some(case_branch(branches, *has_subject).unwrap_or(otherwise).clone());
            }
            _ => return None,
        };
        Some(Value::Boolean(truth))
    }
}
