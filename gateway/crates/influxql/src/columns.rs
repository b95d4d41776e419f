//! What a SELECT selects: the sequences of points that must be read, and the columns that are worked out from them.

use std::collections::{BTreeMap, BTreeSet};

use millrace_model::{Time, nearest};
use millrace_sql::Value;
use millrace_sql::syntax::{Arithmetic, Op};

use crate::context::Context;
use crate::error::{Outcome, unsupported};
use crate::points::{Aggregate, Pick, Reducer, Transform};
use crate::schema::Measurement;
use crate::syntax::{Expr, Kind, Names, Operator};

const COLUMNS_MAX: usize = 256;

/// A name, how many numbers it takes, and what it gives for them.
type Math = (&'static str, usize, fn(f64, f64) -> f64);

const MATH: [Math; 18] = [
    ("abs", 1, |x, _| x.abs()),
    ("ceil", 1, |x, _| x.ceil()),
    ("floor", 1, |x, _| x.floor()),
    ("round", 1, |x, _| x.round()),
    ("sqrt", 1, |x, _| x.sqrt()),
    ("exp", 1, |x, _| x.exp()),
    ("ln", 1, |x, _| x.ln()),
    ("log2", 1, |x, _| x.log2()),
    ("log10", 1, |x, _| x.log10()),
    ("sin", 1, |x, _| x.sin()),
    ("cos", 1, |x, _| x.cos()),
    ("tan", 1, |x, _| x.tan()),
    ("asin", 1, |x, _| x.asin()),
    ("acos", 1, |x, _| x.acos()),
    ("atan", 1, |x, _| x.atan()),
    ("atan2", 2, f64::atan2),
    ("log", 2, f64::log),
    ("pow", 2, f64::powf),
];

/// The other functions, each with what it takes after its field.
const FUNCTIONS: [(&str, &str); 23] = [
    ("count", ""),
    ("distinct", ""),
    ("first", ""),
    ("last", ""),
    ("mode", ""),
    ("elapsed", UNIT),
    ("sum", ""),
    ("mean", ""),
    ("median", ""),
    ("min", ""),
    ("max", ""),
    ("spread", ""),
    ("stddev", ""),
    ("integral", UNIT),
    ("percentile", " and a number from 0 to 100"),
    ("top", TAGS_AND_COUNT),
    ("bottom", TAGS_AND_COUNT),
    ("derivative", UNIT),
    ("non_negative_derivative", UNIT),
    ("difference", ""),
    ("non_negative_difference", ""),
    ("cumulative_sum", ""),
    ("moving_average", " and a whole number above 1"),
];
/// So many of the first [`FUNCTIONS`] take text too.
const FUNCTIONS_OF_TEXT: usize = 6;
const UNIT: &str = ", and may take a duration above zero";
const TAGS_AND_COUNT: &str = ", any tags, and a whole number above 0";

/// A sequence of points.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Field(String),
    Reduced(Reducer, String),
    Transformed(Transform, Box<Source>),
}

impl Source {
    fn is_reduced(&self) -> bool {
        match self {
            Source::Field(_) => false,
            Source::Reduced(..) => true,
            Source::Transformed(_, input) => input.is_reduced(),
        }
    }
}

/// One column, as arithmetic on a row's points.
pub enum Node {
    Constant(Value),
    /// By its index among the sources.
    Point(usize),
    Tag(String),
    Binary(Operator, Box<Node>, Box<Node>),
    Math(&'static Math, Vec<Node>),
}

impl Node {
    pub fn evaluate(&self, points: &[Value], tag: &impl Fn(&str) -> Value) -> Value {
        match self {
            Node::Constant(value) => value.clone(),
            Node::Point(index) => points[*index].clone(),
            Node::Tag(key) => tag(key),
            Node::Binary(operator, left, right) => {
                calculate(*operator, left.evaluate(points, tag), right.evaluate(points, tag)).into()
            }
            Node::Math((_, _, apply), arguments) => {
                let number =
                    |index: usize| arguments.get(index).map_or(Some(0.0), |it| it.evaluate(points, tag).number());
                number(0).zip(number(1)).map(|(x, y)| Value::double(apply(x, y))).into()
            }
        }
    }
}

fn calculate(operator: Operator, left: Value, right: Value) -> Option<Value> {
    let (a, b) = (left.number()?, right.number()?);
    let whole = |number: f64| Some(number as i64).filter(|whole| *whole as f64 == number);
    match operator {
        // Unlike in SQL, this is 0, and integers divide to a fraction.
        Operator::Arithmetic(Arithmetic::Divide) => Some(Value::double(if b == 0.0 { 0.0 } else { a / b })),
        Operator::Arithmetic(arithmetic) => Op::Arithmetic(arithmetic).apply(&[left, right]),
        Operator::BitAnd => Some(Value::Integer(whole(a)? & whole(b)?)),
        Operator::BitOr => Some(Value::Integer(whole(a)? | whole(b)?)),
        Operator::BitXor => Some(Value::Integer(whole(a)? ^ whole(b)?)),
        _ => None,
    }
}

/// The select list with its wildcards written out. It is the same for all of a statement's measurements.
pub struct Items {
    /// With that of the time first.
    pub names: Vec<String>,
    exprs: Vec<Expr>,
}

impl Items {
    pub fn new(
        written: &[(Expr, Option<String>)],
        measurements: &[Measurement],
        grouped: &BTreeSet<&str>,
        context: &mut Context,
    ) -> Outcome<Items> {
        let keys = Keys::of(measurements, grouped);
        let mut time = "time".to_owned();
        let mut items = Vec::new();
        for (expr, alias) in written {
            if expr.is_time() {
                time = alias.clone().unwrap_or(time);
                continue;
            }
            keys.write_out(expr, alias.as_deref(), &mut items, context)?;
            if let Expr::Call(name, arguments) = expr
                && let ("top" | "bottom", [_, tags @ .., _]) = (name.as_str(), &arguments[..])
            {
                items.extend(tags.iter().map(|tag| (tag.clone(), None)));
            }
            if items.len() > COLUMNS_MAX {
                return Err(format!("a statement may give {COLUMNS_MAX} columns").into());
            }
        }
        if written.iter().all(|(expr, _)| expr.is_time()) {
            return Err("at least 1 non-time field must be queried".into());
        }

        // An alias keeps its name, and any other column that clashes is numbered.
        let mut taken = BTreeSet::from_iter(items.iter().filter_map(|(_, alias)| alias.clone()));
        let mut names = vec![time];
        for (expr, alias) in &items {
            let plain = name_of(expr);
            let mut candidates = (0..).map(|n| if n == 0 { plain.clone() } else { format!("{plain}_{n}") });
            names.extend(alias.clone().or_else(|| candidates.find(|name| taken.insert(name.clone()))));
        }
        Ok(Items { names, exprs: items.into_iter().map(|(expr, _)| expr).collect() })
    }
}

fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Name(name, _) | Expr::Call(name, _) => name.clone(),
        Expr::Binary(_, left, right) => {
            let names = [name_of(left), name_of(right)];
            Vec::from_iter(names.into_iter().filter(|name| !name.is_empty())).join("_")
        }
        _ => String::new(),
    }
}

/// What a wildcard can stand for, sorted by name, with whether it holds numbers.
struct Keys<'a>(BTreeMap<(&'a str, bool), bool>);

impl<'a> Keys<'a> {
    const TAG: bool = true;

    fn of(measurements: &[Measurement<'a>], grouped: &BTreeSet<&str>) -> Keys<'a> {
        let mut keys = BTreeMap::new();
        for series in measurements.iter().flat_map(|measurement| &measurement.series) {
            for field in &series.fields {
                *keys.entry((field.key, !Keys::TAG)).or_default() |= !field.sensor.meta.is_text();
            }
            let ungrouped = series.tags.iter().filter(|(key, _)| !grouped.contains(key));
            keys.extend(ungrouped.map(|(key, _)| ((*key, Keys::TAG), false)));
        }
        Keys(keys)
    }

    fn write_out(
        &self,
        expr: &Expr,
        alias: Option<&str>,
        items: &mut Vec<(Expr, Option<String>)>,
        context: &mut Context,
    ) -> Outcome {
        let mut innermost = expr;
        let mut function = None;
        while let Expr::Call(name, arguments) = innermost
            && let Some(first) = arguments.first()
        {
            (function, innermost) = (Some(name), first);
        }
        let (names, wanted) = match innermost {
            Expr::Wildcard(kind) => ([Names::All], *kind),
            Expr::Regex(pattern) => ([Names::Regex(pattern.clone())], Kind::Any),
            _ => {
                items.push((expr.clone(), alias.map(str::to_owned)));
                return Ok(());
            }
        };
        let takes_text =
            function.is_none_or(|name| FUNCTIONS[..FUNCTIONS_OF_TEXT].iter().any(|(known, _)| known == name));
        for (&(key, is_tag), &has_numbers) in &self.0 {
            let kind = if is_tag { Kind::Tag } else { Kind::Field };
            let fits = (wanted == Kind::Any || wanted == kind) && (has_numbers || takes_text);
            if fits && !(is_tag && function.is_some()) && items.len() <= COLUMNS_MAX && context.is_named(&names, key)? {
                let name = function.map(|_| format!("{}_{key}", alias.map_or_else(|| name_of(expr), str::to_owned)));
                items.push((with_innermost(expr, Expr::Name(key.to_owned(), kind)), name));
            }
        }
        Ok(())
    }
}

fn with_innermost(expr: &Expr, innermost: Expr) -> Expr {
    let Expr::Call(name, arguments) = expr else { return innermost };
    let first = with_innermost(&arguments[0], innermost);
    Expr::Call(name.clone(), [&[first], &arguments[1..]].concat())
}

/// Where an answer's rows come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A row for each time of each series.
    Raw,
    /// A row for each point that this source picks. Fields and tags beside it are that point's.
    Picked(usize),
    /// A row for each time that a function gives.
    Computed,
}

/// The select list for one measurement.
pub struct Columns {
    pub sources: Vec<Source>,
    pub nodes: Vec<Node>,
    pub shape: Shape,
    /// Whether any column is a field or a tag outside a function.
    pub has_plain_names: bool,
}

impl Columns {
    pub fn new(items: &Items, measurement: &Measurement, interval_ns: Option<i64>) -> Outcome<Columns> {
        let mut columns = Columns { sources: Vec::new(), nodes: Vec::new(), shape: Shape::Raw, has_plain_names: false };
        for expr in &items.exprs {
            if !expr.parts().any(|part| matches!(part, Expr::Name(..) | Expr::Wildcard(_) | Expr::Regex(_))) {
                return Err("field must contain at least one variable".into());
            }
            let node = columns.node(expr, measurement, interval_ns)?;
            columns.nodes.push(node);
        }
        let is_call = |(_, source): &(usize, &Source)| !matches!(source, Source::Field(_));
        let calls = Vec::from_iter(columns.sources.iter().enumerate().filter(is_call));
        let gives_many = |(_, source): &(usize, &Source)| matches!(source, Source::Reduced(it, _) if it.gives_many());
        columns.shape = match calls[..] {
            [] if interval_ns.is_some() && columns.has_plain_names => {
                return Err("GROUP BY requires at least one aggregate function".into());
            }
            [] => Shape::Raw,
            [(index, Source::Reduced(Reducer::Pick(_), _))] => Shape::Picked(index),
            [_, _, ..] if calls.iter().any(gives_many) => {
                return Err("top(), bottom() and distinct() cannot be combined with other functions".into());
            }
            _ if columns.has_plain_names => {
                return Err("mixing aggregate and non-aggregate queries is not supported".into());
            }
            _ => Shape::Computed,
        };
        Ok(columns)
    }

    fn node(&mut self, expr: &Expr, measurement: &Measurement, interval_ns: Option<i64>) -> Outcome<Node> {
        self.has_plain_names |= matches!(expr, Expr::Name(..));
        let mut node = |expr| self.node(expr, measurement, interval_ns);
        match expr {
            Expr::Integer(whole) => Ok(Node::Constant(Value::Integer(*whole))),
            Expr::Number(number) => Ok(Node::Constant(Value::double(*number))),
            Expr::Name(name, kind) if !measurement.is_field(name, *kind) => Ok(Node::Tag(name.clone())),
            Expr::Binary(Operator::And | Operator::Or | Operator::Compare(_) | Operator::Matches { .. }, ..) => {
                Err("a condition belongs in WHERE, and cannot be selected".into())
            }
            Expr::Binary(operator, left, right) => Ok(Node::Binary(*operator, node(left)?.into(), node(right)?.into())),
            Expr::Call(name, arguments) if let Some(math) = MATH.iter().find(|(known, ..)| known == name) => {
                if arguments.len() != math.1 {
                    return Err(format!("{name}() takes {}", ["one number", "two numbers"][math.1 - 1]).into());
                }
                Ok(Node::Math(math, arguments.iter().map(node).collect::<Outcome<_>>()?))
            }
            Expr::Name(..) | Expr::Call(..) => {
                let source = source(expr, interval_ns)?;
                let index = self.sources.iter().position(|known| *known == source).unwrap_or(self.sources.len());
                if index == self.sources.len() {
                    self.sources.push(source);
                }
                Ok(Node::Point(index))
            }
            Expr::Wildcard(_) | Expr::Regex(_) => {
                Err(unsupported("arithmetic on a wildcard", "name each field").into())
            }
            _ => Err("only fields, tags, functions and numbers can be selected".into()),
        }
    }
}

fn source(expr: &Expr, interval_ns: Option<i64>) -> Outcome<Source> {
    let (name, arguments) = match expr {
        Expr::Name(field, _) => return Ok(Source::Field(field.clone())),
        Expr::Call(name, arguments) if !MATH.iter().any(|(known, ..)| known == name) => (name.as_str(), arguments),
        _ => return Err(unsupported("arithmetic or a wildcard inside a function", "apply it to the result").into()),
    };
    let Some((_, takes)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
        let advice = match nearest(name, FUNCTIONS.map(|(known, _)| known)) {
            Some(near) => format!("did you mean {near}()?"),
            None => {
                format!("there are {}, and the mathematical functions", FUNCTIONS.map(|(known, _)| known).join(", "))
            }
        };
        return Err(unsupported(&format!("the function {name}()"), &advice).into());
    };
    let misused = || format!("{name}() takes a field{takes}");
    let (first, rest) = arguments.split_first().ok_or_else(misused)?;
    let input = source(first, interval_ns)?;
    if let Some(transform) = transform(name, rest, interval_ns.filter(|_| input.is_reduced())) {
        return match (input.is_reduced(), interval_ns.is_some()) {
            (true, false) => Err(format!("{name} aggregate requires a GROUP BY interval").into()),
            (false, true) => Err(format!("aggregate function required inside the call to {name}").into()),
            _ => Ok(Source::Transformed(transform, Box::new(input))),
        };
    }
    match (reducer(name, rest).ok_or_else(misused)?, input) {
        (reducer, Source::Field(field)) => Ok(Source::Reduced(reducer, field)),
        (Reducer::Aggregate(Aggregate::Count), Source::Reduced(Reducer::Distinct, field)) => {
            Ok(Source::Reduced(Reducer::Aggregate(Aggregate::CountDistinct), field))
        }
        _ => Err(misused().into()),
    }
}

fn unit_ns(rest: &[Expr], default_ns: i64) -> Option<i64> {
    match rest {
        [] => Some(default_ns),
        [Expr::Duration(nanos @ 1..)] => Some(*nanos),
        _ => None,
    }
}

fn transform(name: &str, rest: &[Expr], interval_ns: Option<i64>) -> Option<Transform> {
    let non_negative = name.starts_with("non_negative_");
    Some(match (name.trim_start_matches("non_negative_"), rest) {
        ("derivative", _) => {
            Transform::Change { per_ns: Some(unit_ns(rest, interval_ns.unwrap_or(Time::SECOND_NS))?), non_negative }
        }
        ("difference", []) => Transform::Change { per_ns: None, non_negative },
        ("elapsed", _) => Transform::Elapsed { unit_ns: unit_ns(rest, 1)? },
        ("cumulative_sum", []) => Transform::CumulativeSum,
        ("moving_average", [Expr::Integer(count @ 2..)]) => Transform::MovingAverage((*count).try_into().ok()?),
        _ => return None,
    })
}

fn reducer(name: &str, rest: &[Expr]) -> Option<Reducer> {
    Some(match (name, rest) {
        ("count", []) => Reducer::Aggregate(Aggregate::Count),
        ("sum", []) => Reducer::Aggregate(Aggregate::Sum),
        ("mean", []) => Reducer::Aggregate(Aggregate::Mean),
        ("median", []) => Reducer::Aggregate(Aggregate::Median),
        ("spread", []) => Reducer::Aggregate(Aggregate::Spread),
        ("stddev", []) => Reducer::Aggregate(Aggregate::Deviation),
        ("first", []) => Reducer::Pick(Pick::First),
        ("last", []) => Reducer::Pick(Pick::Last),
        ("min", []) => Reducer::Pick(Pick::Min),
        ("max", []) => Reducer::Pick(Pick::Max),
        ("percentile", [rank]) => {
            Reducer::Pick(Pick::Percentile(rank.number().filter(|it| (0.0..=100.0).contains(it))?))
        }
        ("top" | "bottom", [tags @ .., Expr::Integer(count @ 1..)]) => {
            let key = |tag: &Expr| if let Expr::Name(key, _) = tag { Some(key.clone()) } else { None };
            let one_per = tags.iter().map(key).collect::<Option<_>>()?;
            Reducer::Pick(Pick::Ranked { highest: name == "top", count: (*count).try_into().ok()?, one_per })
        }
        ("distinct", []) => Reducer::Distinct,
        ("mode", []) => Reducer::Mode,
        ("integral", _) => Reducer::Integral { unit_ns: unit_ns(rest, Time::SECOND_NS)? },
        _ => return None,
    })
}
