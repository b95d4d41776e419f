//! Where rows enter a plan, and what its conditions say about the sensors and times worth reading.

use std::cmp::Ordering;
use std::sync::Arc;

use millrace_model::{Pattern, ResampleQuery, Selector, Span, Time, ValueRange};

use super::schema::{Relation, VALUE, is_per_sensor};
use super::steps::Plan;
use crate::expr::{Comparison, Expr, Op, parts, split};
use crate::value::{Type, Value};

#[derive(Debug)]
pub struct Source {
    pub relation: Relation,
    pub as_of: Option<Time>,
    /// Of [`Relation::Resample`].
    pub resampling: Option<ResampleQuery>,
    /// How many columns of its rows the plan knows. A view of an earlier edition knows fewer than there are.
    pub(crate) width: usize,
    /// No row outside it passes: by `time`, `hour`, or a view's `windowstart`.
    pub span: Span,
    /// Of `sensors`: whether each reading looks up only its own sensor's row.
    pub is_of_own_sensor: bool,
    /// Of `readings`: no row with a value outside it passes.
    pub(crate) values: ValueRange,
    /// Of a derived table: the plans that give its rows, and its columns' types.
    pub(crate) branches: Vec<Arc<Plan>>,
    pub(crate) kinds: Vec<Type>,
    pub(crate) step: usize,
    /// Those that were pushed down to it, over its own columns.
    pub(crate) conditions: Vec<Expr>,
    /// Of `readings`: the conditions that one look at the sensor settles, and those that `span` does not.
    pub(crate) per_sensor: Vec<Expr>,
    pub(crate) per_reading: Vec<Expr>,
    /// `None` if any sensor may pass.
    pub(super) patterns: Option<Vec<Pattern>>,
    pub(super) sensor_column: Option<usize>,
    pub(super) time_column: Option<usize>,
}

impl Source {
    pub(super) fn new(relation: Relation, step: usize) -> Source {
        Source {
            relation,
            as_of: None,
            resampling: None,
            width: 0,
            span: Span::ALL,
            is_of_own_sensor: false,
            values: ValueRange::ALL,
            branches: Vec::new(),
            kinds: Vec::new(),
            step,
            conditions: Vec::new(),
            per_sensor: Vec::new(),
            per_reading: Vec::new(),
            patterns: None,
            sensor_column: None,
            time_column: None,
        }
    }

    pub(super) fn set_branches(&mut self, branches: Vec<Plan>, kinds: Vec<Type>) {
        self.branches = branches.into_iter().map(Arc::new).collect();
        self.kinds = kinds;
    }

    /// Whether it is a table that is read once, before the stream, and does not change with it.
    pub fn is_fixed(&self) -> bool {
        self.as_of.is_some() || matches!(self.relation, Relation::Derived | Relation::AlertLog(_) | Relation::Resample)
    }

    /// It names at least the sensors that may pass.
    pub fn selector(&self) -> Selector {
        Selector(self.patterns.clone().unwrap_or_default())
    }

    /// Works out from the conditions what need not be read. Call it once, when all have been pushed down.
    pub(super) fn narrow(&mut self) {
        let patterns = self.conditions.iter().filter_map(|condition| patterns(&condition.0, self.sensor_column?));
        // Any one of them would do. The one whose vaguest pattern says the most is likely to read the least.
        let specificity =
            |pattern: &Pattern| if pattern.is_exact() { usize::MAX } else { pattern.0.replace('*', "").len() };
        self.patterns = patterns.max_by_key(|patterns| patterns.iter().map(specificity).min());
        for condition in &self.conditions {
            if let Some(span) = self.time_column.and_then(|column| span(&condition.0, column)) {
                self.span = self.span.intersection(span);
            } else if condition.columns().all(is_per_sensor) {
                self.per_sensor.push(condition.clone());
            } else {
                self.values = self.values.intersection(&values(&condition.0).unwrap_or(ValueRange::ALL));
                self.per_reading.push(condition.clone());
            }
        }
    }
}

/// The patterns that the sensor must match one of, if each alternative of the condition names some.
fn patterns(condition: &[Op], column: usize) -> Option<Vec<Pattern>> {
    let subject = Op::Column(column);
    let mut patterns = Vec::new();
    let text = |op: &Op| if let Op::Constant(Value::Text(text)) = op { Some(text.to_string()) } else { None };
    for alternative in parts(condition, &Op::Or) {
        match alternative {
            [a, b, Op::Compare(Comparison::Equal)] if *a == subject => patterns.push(text(b)?),
            [a, b, Op::Compare(Comparison::Equal)] if *b == subject => patterns.push(text(a)?),
            [a, list @ .., Op::In(_)] if *a == subject => {
                patterns.extend(list.iter().map(text).collect::<Option<Vec<_>>>()?)
            }
            [a, Op::InSet(set)] if *a == subject => {
                patterns.extend(set.values.iter().filter_map(Value::as_str).map(str::to_owned));
            }
            [a, b, Op::Like { escape, any_case: false }] if *a == subject => patterns.push(widened(&text(b)?, *escape)),
            _ => return None,
        }
    }
    Some(patterns.into_iter().map(Pattern).collect())
}

/// A LIKE pattern as a selector that matches no less.
fn widened(pattern: &str, escape: Option<char>) -> String {
    let mut characters = pattern.chars();
    let next = || match characters.next()? {
        mark if Some(mark) == escape => characters.next(),
        '%' | '_' => Some('*'),
        literal => Some(literal),
    };
    std::iter::from_fn(next).collect()
}

/// The times for which the condition holds, if it is nothing but a bound on `column`.
fn span(condition: &[Op], column: usize) -> Option<Span> {
    let is_subject = |ops: &[Op]| *ops == [Op::Column(column)];
    let time = |ops: &[Op]| if let [Op::Constant(value)] = ops { value.time() } else { None };
    let (op, operands) = split(condition);
    let (comparison, bound, subject_first) = match (op, &operands[..]) {
        (Op::Between, [a, low, high]) if is_subject(a) => return Some(Span { min: time(low)?, max: time(high)? }),
        (Op::Compare(comparison), [a, b]) if is_subject(a) => (*comparison, time(b)?, true),
        (Op::Compare(comparison), [a, b]) if is_subject(b) => (*comparison, time(a)?, false),
        _ => return None,
    };

    // Whether it holds for a time before the bound, at it, and after it.
    let [before, at, after] = [Ordering::Less, Ordering::Equal, Ordering::Greater]
        .map(|order| comparison.holds(if subject_first { order } else { order.reverse() }));
    // A span includes its ends, so a strict bound moves by a nanosecond.
    let step = i64::from(!at);
    match (before, after) {
        (true, true) => None,
        (true, false) => Some(Span { min: Time::MIN, max: Time(bound.0.checked_sub(step)?) }),
        (false, true) => Some(Span { min: Time(bound.0.checked_add(step)?), max: Time::MAX }),
        (false, false) => Some(Span::at(bound)),
    }
}

/// Bounds on the values for which the condition holds, if each of its alternatives compares `value` with numbers.
fn values(condition: &[Op]) -> Option<ValueRange> {
    let number = |op: &Op| if let Op::Constant(value) = op { value.number() } else { None };
    let compared = |comparison: Comparison, bound: f64| {
        let min = if comparison.holds(Ordering::Less) { f64::NEG_INFINITY } else { bound };
        let max = if comparison.holds(Ordering::Greater) { f64::INFINITY } else { bound };
        [min, max]
    };
    let mut range = ValueRange::EMPTY;
    for alternative in parts(condition, &Op::Or) {
        let [min, max] = match alternative {
            [Op::Column(VALUE), bound, Op::Compare(comparison)] => compared(*comparison, number(bound)?),
            [bound, Op::Column(VALUE), Op::Compare(comparison)] => compared(comparison.mirrored(), number(bound)?),
            [Op::Column(VALUE), low, high, Op::Between] => [number(low)?, number(high)?],
            [Op::Column(VALUE), Op::Constant(Value::Null), Op::Same] => {
                range.include(None);
                continue;
            }
            _ => return None,
        };
        range.min = range.min.min(min);
        range.max = range.max.max(max);
    }
    Some(range)
}
