//! Builds the SQL for one field of one group, as syntax, so that no name or tag is ever read as SQL.

use std::collections::HashMap;

use millrace_model::{Span, Time};
use millrace_sql::syntax::{Arithmetic, Call, Comparison, Direction, Op, SelectItem, TableRef, Term, Terms};
use millrace_sql::{Name, Select, Value};

use crate::condition::ALWAYS;
use crate::grid::Stretch;
use crate::points::{Aggregate, Pick};
use crate::schema::{Field, Series};
use crate::syntax::{Expr, Operator};

const MINUTE_NS: i64 = 60 * Time::SECOND_NS;
const DAY_NS: i64 = 24 * Time::HOUR_NS;

/// A series that passes WHERE, if its readings pass `condition`.
pub struct Member<'a> {
    pub series: &'a Series<'a>,
    pub condition: Expr,
}

/// The sensors behind one field of a group: either those of numbers, or those of text.
pub struct Input<'a> {
    sensors: Vec<(&'a Member<'a>, &'a Field<'a>)>,
    /// By a sensor's name, its series' index in the group.
    series: HashMap<&'a str, u32>,
}

// Nobody wrote these terms, so they have no position.
fn term(term: Term, operands: impl IntoIterator<Item = Terms>) -> Terms {
    operands.into_iter().flatten().chain([(0, term)]).collect()
}

fn column(name: &str) -> Terms {
    term(Term::Column { table: None, name: name.to_owned() }, [])
}

fn literal(value: Value) -> Terms {
    term(Term::literal(value), [])
}

fn op<const N: usize>(op: Op, operands: [Terms; N]) -> Terms {
    term(Term::Op(op), operands)
}

fn call<const N: usize>(name: &str, arguments: [Terms; N]) -> Terms {
    term(Term::Call(Call::new(name, N)), arguments)
}

fn items<const N: usize>(named: [(&str, Terms); N]) -> Vec<SelectItem> {
    named.map(|(name, terms)| SelectItem::One { terms, alias: Some(name.to_owned()), written: String::new() }).into()
}

fn table(name: &str) -> Select {
    Select::all_of(Name { text: name.to_owned(), at: 0 })
}

fn is_among<'a>(fields: impl IntoIterator<Item = &'a Field<'a>>) -> Terms {
    op(Op::one_of(fields.into_iter().map(|field| field.sensor.name.clone())), [column("sensor")])
}

fn readings<'a>(fields: impl IntoIterator<Item = &'a Field<'a>>, span: Span) -> Select {
    let within = op(Op::Between, [column("time"), literal(Value::Time(span.min)), literal(Value::Time(span.max))]);
    Select { filter: Some(op(Op::And, [is_among(fields), within])), ..table("readings") }
}

fn value_of(field: &Field) -> Terms {
    column(if field.sensor.meta.is_text() { "text" } else { "value" })
}

/// That `value` is there and passes a settled condition. A comparison with the least value runs as a vector.
fn passes(field: &Field, value: Terms, condition: &Expr, name: &impl Fn(&str) -> Terms) -> Terms {
    let least = if field.sensor.meta.is_text() { Value::text("") } else { Value::Double(f64::MIN) };
    let is_there = op(Op::Compare(Comparison::AtLeast), [value, literal(least)]);
    if *condition == ALWAYS { is_there } else { op(Op::And, [is_there, settled(condition, name)]) }
}

fn settled(expr: &Expr, name: &impl Fn(&str) -> Terms) -> Terms {
    let (operation, left, right) = match expr {
        Expr::Name(field, _) => return name(field),
        Expr::Text(text) => return literal(Value::text(text)),
        Expr::Binary(Operator::And, left, right) => (Op::And, left, right),
        Expr::Binary(Operator::Or, left, right) => (Op::Or, left, right),
        Expr::Binary(Operator::Compare(comparison), left, right) => (Op::Compare(*comparison), left, right),
        Expr::Binary(Operator::Arithmetic(arithmetic), left, right) => (Op::Arithmetic(*arithmetic), left, right),
        other => return literal(other.number().map(Value::double).into()),
    };
    op(operation, [settled(left, name), settled(right, name)])
}

fn tested_fields(condition: &Expr) -> impl Iterator<Item = &str> {
    condition.parts().filter_map(|part| if let Expr::Name(name, _) = part { Some(name.as_str()) } else { None })
}

/// The readings of one sensor whose series' other fields pass the condition at the same time.
fn with_other_fields<'a>(member: &'a Member<'a>, own: &'a Field<'a>, span: Span) -> Select {
    let at_that_time = |field: &'a Field<'a>| {
        term(Term::Call(Call { filtered: true, ..Call::new("last", 1) }), [value_of(field), is_among([field])])
    };
    let name = |key: &str| member.series.field(key).map_or_else(|| literal(Value::Null), at_that_time);
    let tested = tested_fields(&member.condition).filter_map(|key| member.series.field(key));
    let sensor = literal(Value::Text(own.sensor.name.clone()));
    Select {
        items: items([("time", column("time")), ("sensor", sensor), ("v", at_that_time(own))]),
        group_by: vec![column("time")],
        having: Some(passes(own, at_that_time(own), &member.condition, &name)),
        ..readings(tested.chain([own]), span)
    }
}

/// The start of a reading's bucket. `None` if there is only one.
fn bucket_key(stretch: Stretch) -> Option<Terms> {
    let length = || literal(Value::Interval(stretch.length_ns));
    let shift_ns = stretch.start.0.rem_euclid(stretch.length_ns);
    if stretch.end.nanos_since(stretch.start) <= stretch.length_ns as u64 {
        None
    } else if shift_ns == 0 {
        Some(call("time_bucket", [length(), column("time")]))
    } else if DAY_NS % stretch.length_ns == 0 && shift_ns % MINUTE_NS == 0 {
        // The planner takes a whole bucket at a time only of the bare column, so a zone does the shifting.
        let minutes = shift_ns / MINUTE_NS;
        let zone = Value::text(format!("-{:02}:{:02}", minutes / 60, minutes % 60));
        Some(call("time_bucket", [length(), column("time"), literal(zone)]))
    } else {
        let shifted = |how, time| op(Op::Arithmetic(how), [time, literal(Value::Interval(shift_ns))]);
        Some(shifted(Arithmetic::Add, call("time_bucket", [length(), shifted(Arithmetic::Subtract, column("time"))])))
    }
}

fn spread(max: Terms, min: Terms) -> Terms {
    op(Op::Arithmetic(Arithmetic::Subtract), [call("max", [max]), call("min", [min])])
}

impl<'a> Input<'a> {
    /// `None` if no such sensor has had a reading in `span`.
    pub fn new(members: &'a [Member<'a>], key: &str, is_text: bool, span: Span) -> Option<Input<'a>> {
        let mut input = Input { sensors: Vec::new(), series: HashMap::new() };
        for (member, index) in members.iter().zip(0..) {
            for field in member.series.fields.iter().filter(|field| field.key == key) {
                if field.sensor.meta.is_text() == is_text && field.times.overlaps(span) {
                    input.sensors.push((member, field));
                    input.series.insert(&field.sensor.name, index);
                }
            }
        }
        (!input.sensors.is_empty()).then_some(input)
    }

    pub fn series_of(&self, sensor: &str) -> Option<u32> {
        self.series.get(sensor).copied()
    }

    /// Bounds on the times of its readings.
    pub fn times(&self) -> Span {
        self.fields().fold(Span::EMPTY, |span, field| span.union(field.times))
    }

    fn fields(&self) -> impl Iterator<Item = &'a Field<'a>> {
        self.sensors.iter().map(|(_, field)| *field)
    }

    /// FROM and WHERE for its readings that are not bad, with the columns `time` and `sensor`, and the third column.
    fn rows(&self, span: Span) -> (Select, Terms) {
        let mut branches = Vec::new();
        let mut alike: Vec<(&Expr, Vec<&Field>)> = Vec::new();
        for &(member, field) in &self.sensors {
            if tested_fields(&member.condition).any(|key| key != field.key) {
                branches.push(with_other_fields(member, field, span));
            } else if let Some((_, fields)) = alike.iter_mut().find(|(condition, _)| **condition == member.condition) {
                fields.push(field);
            } else {
                alike.push((&member.condition, vec![field]));
            }
        }
        let is_one_scan = branches.is_empty() && alike.len() == 1;
        for (condition, fields) in alike {
            let value = value_of(fields[0]);
            let test = passes(fields[0], value.clone(), condition, &|_| value.clone());
            let mut select = readings(fields, span);
            select.filter = select.filter.map(|chosen| op(Op::And, [chosen, test]));
            if is_one_scan {
                return (select, value);
            }
            select.items = items([("time", column("time")), ("sensor", column("sensor")), ("v", value)]);
            branches.push(select);
        }
        (Select::union_all(0, branches), column("v"))
    }

    /// Rows of a time, a sensor and a value, in no order.
    pub fn points(&self, span: Span) -> Select {
        let (rows, value) = self.rows(span);
        Select { items: items([("t", column("time")), ("s", column("sensor")), ("x", value)]), ..rows }
    }

    /// As [`Input::points`], but only the `count` earliest or latest.
    pub fn by_time(&self, span: Span, descending: bool, count: usize) -> Select {
        let order_by = vec![(column("t"), Direction { descending, nulls_last: true })];
        Select { order_by, limit: Some(count as u64), ..self.points(span) }
    }

    /// As [`Input::points`], but only the `count` least or greatest.
    pub fn by_value(&self, span: Span, descending: bool, count: usize) -> Select {
        let mut select = self.by_time(span, false, count);
        select.order_by.insert(0, (column("x"), Direction { descending, nulls_last: true }));
        select
    }

    /// As [`Input::points`], but only each sensor's first, last, least or greatest in each bucket.
    pub fn candidates(&self, span: Span, stretch: Stretch, pick: &Pick) -> Select {
        let (rows, value) = self.rows(span.intersection(stretch.span()));
        let (time, function) = match pick {
            Pick::First => (call("min", [column("time")]), "first"),
            Pick::Last => (call("max", [column("time")]), "last"),
            Pick::Min => (call("arg_min", [column("time"), value.clone()]), "min"),
            _ => (call("arg_max", [column("time"), value.clone()]), "max"),
        };
        Select {
            items: items([("t", time), ("s", column("sensor")), ("x", call(function, [value]))]),
            group_by: bucket_key(stretch).into_iter().chain([column("sensor")]).collect(),
            ..rows
        }
    }

    /// Rows of a bucket's start, its count and its result. Without a stretch, all of `span` is a bucket that starts at 0.
    pub fn aggregated(&self, span: Span, stretch: Option<Stretch>, aggregate: Aggregate) -> Select {
        let (rows, value) = self.rows(stretch.map_or(span, |stretch| span.intersection(stretch.span())));
        let count = call("count", [value.clone()]);
        let result = match aggregate {
            Aggregate::Count => count.clone(),
            Aggregate::CountDistinct => term(Term::Call(Call { distinct: true, ..Call::new("count", 1) }), [value]),
            Aggregate::Sum => call("sum", [value]),
            Aggregate::Mean => call("avg", [value]),
            Aggregate::Median => call("median", [value]),
            Aggregate::Min => call("min", [value]),
            Aggregate::Max => call("max", [value]),
            Aggregate::Spread => spread(value.clone(), value),
            Aggregate::Deviation => call("stddev", [value]),
        };
        let key = stretch.and_then(bucket_key);
        let start = key.clone().unwrap_or_else(|| literal(Value::Time(stretch.map_or(Time(0), |it| it.start))));
        Select { items: items([("t", start), ("n", count), ("x", result)]), group_by: Vec::from_iter(key), ..rows }
    }

    /// As [`Input::aggregated`], from `resample`, which knows whole hours after their readings are gone.
    ///
    /// It leaves out the buckets that are not known of every sensor. `None` if hourly rows cannot answer at all.
    pub fn resampled(&self, stretch: Stretch, aggregate: Aggregate) -> Option<Select> {
        let is_plain = |(member, field): &(&Member, &Field)| member.condition == ALWAYS && !field.sensor.meta.is_text();
        if stretch.length_ns % Time::HOUR_NS != 0 || !self.sensors.iter().all(is_plain) {
            return None;
        }
        let count = || call("sum", [column("count")]);
        let sum = || call("sum", [op(Op::Arithmetic(Arithmetic::Multiply), [column("mean"), column("count")])]);
        let result = match aggregate {
            Aggregate::Count => count(),
            Aggregate::Sum => sum(),
            Aggregate::Mean => op(Op::Arithmetic(Arithmetic::Divide), [sum(), count()]),
            Aggregate::Min => call("min", [column("min")]),
            Aggregate::Max => call("max", [column("max")]),
            Aggregate::Spread => spread(column("max"), column("min")),
            Aggregate::CountDistinct | Aggregate::Median | Aggregate::Deviation => return None,
        };
        let every = Value::text(format!("{}h", stretch.length_ns / Time::HOUR_NS));
        let arguments = [Value::text(self.pattern()), Value::Time(stretch.start), Value::Time(stretch.end), every];
        let counted = |name| call("count", [column(name)]);
        Some(Select {
            items: items([("t", column("time")), ("n", count()), ("x", result)]),
            from: Some(TableRef { arguments: arguments.map(literal).into(), ..table("resample").from? }),
            filter: Some(is_among(self.fields())),
            group_by: vec![column("time")],
            having: Some(op(Op::Compare(Comparison::Equal), [counted("count"), counted("sensor")])),
            ..Select::default()
        })
    }

    /// One that matches all its sensors, and few others.
    fn pattern(&self) -> String {
        let names = || self.fields().map(|field| &*field.sensor.name);
        let (first, last) = (names().min().unwrap_or_default(), names().max().unwrap_or_default());
        let shared = first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a);
        shared.chain((first != last).then_some('*')).collect()
    }
}
