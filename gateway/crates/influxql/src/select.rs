//! SELECT: cuts each measurement into groups by their tags, and lines up each group's points as rows.

use std::collections::{BTreeMap, BTreeSet};

use millrace_model::{Span, Time, TimeZone};
use millrace_sql::Value;

use crate::answer::Series;
use crate::columns::{Columns, Items, Shape, Source};
use crate::condition::{Clock, NEVER, settle};
use crate::context::{Context, HeldFor};
use crate::error::Outcome;
use crate::fetch::Group;
use crate::grid::Interval;
use crate::lower::Member;
use crate::points::{Point, Reducer};
use crate::schema::{self, Measurement};
use crate::syntax::{Expr, Fill, Names, Select};

pub fn run(select: &Select, context: &mut Context) -> Outcome<Vec<Series>> {
    let clock = Clock { now: context.pulls.now(), zone: select.zone.clone().unwrap_or(TimeZone::UTC) };
    let (mut span, condition) = clock.split(select.condition.as_ref())?;
    let mut interval = None;
    if let Some((length_ns, shift)) = &select.interval {
        let shift_ns = shift.as_ref().map_or(Ok(0), |shift| clock.nanos(shift))?;
        interval = Some(Interval { length_ns: *length_ns, shift_ns, zone: clock.zone.clone() });
        if span.max == Time::MAX {
            span.max = clock.now;
        }
    }

    let sensors = schema::sensors(context.pulls.reader())?;
    let measurements = schema::measurements(&sensors, &select.from, context)?;
    let keys = group_keys(select, &measurements, context)?;
    let items = Items::new(&select.items, &measurements, &keys, context)?;
    let mut all = Vec::new();
    for measurement in &measurements {
        let columns = Columns::new(&items, measurement, interval.as_ref().map(|interval| interval.length_ns))?;
        let groups = groups(measurement, &keys, &condition, context)?;
        for (values, members) in select.series.of(groups.iter()) {
            context.pulls.interrupted()?;
            let mut series = Series {
                name: Some(measurement.name.to_owned()),
                tags: keys.iter().zip(values).map(|(key, value)| (key.to_string(), value.to_string())).collect(),
                columns: items.names.clone(),
                cells: Vec::new(),
            };
            let is_picked = matches!(columns.shape, Shape::Picked(_));
            let needs_origin = is_picked && (interval.is_none() || columns.has_plain_names);
            let mut group = Group { members, interval: interval.as_ref(), fill: select.fill, needs_origin, context };
            let points = points(select, &columns, span, &mut group)?;
            add_rows(select, &columns, &points, &mut group, &mut series)?;
            context.release(HeldFor::Group);
            if !series.cells.is_empty() {
                context.budget.take(HeldFor::Statement, series.heading_bytes())?;
                all.push(series);
            }
        }
    }
    if select.descending {
        all.reverse();
    }
    Ok(all)
}

fn group_keys<'a>(
    select: &'a Select,
    measurements: &[Measurement<'a>],
    context: &mut Context,
) -> Outcome<BTreeSet<&'a str>> {
    let named =
        select.group_tags.iter().filter_map(|names| if let Names::One(key) = names { Some(&**key) } else { None });
    let mut keys = BTreeSet::from_iter(named);
    for key in measurements.iter().flat_map(|measurement| &measurement.tag_keys) {
        if context.is_named(&select.group_tags, key)? {
            keys.insert(key);
        }
    }
    Ok(keys)
}

/// The series that may pass the condition, by their values of `keys`.
fn groups<'a>(
    measurement: &'a Measurement<'a>,
    keys: &BTreeSet<&str>,
    condition: &Expr,
    context: &mut Context,
) -> Outcome<BTreeMap<Vec<&'a str>, Vec<Member<'a>>>> {
    let mut groups = BTreeMap::<_, Vec<Member>>::new();
    for series in &measurement.series {
        context.pulls.interrupted()?;
        let condition = settle(condition, measurement, series, context)?;
        if condition != NEVER {
            let values = Vec::from_iter(keys.iter().map(|key| series.tag(key)));
            let condition_bytes = condition.parts().count() * size_of::<Expr>();
            context.budget.take(HeldFor::Statement, size_of_val(&*values) + condition_bytes)?;
            groups.entry(values).or_default().push(Member { series, condition });
        }
    }
    Ok(groups)
}

/// Those of each source.
fn points(select: &Select, columns: &Columns, span: Span, group: &mut Group) -> Outcome<Vec<Vec<Point>>> {
    let mut all = vec![Vec::new(); columns.sources.len()];
    let mut wanted = span;
    match (columns.shape, select.rows.end()) {
        (Shape::Raw, Some(count)) => wanted = group.narrowed(&columns.sources, span, select.descending, count)?,
        (Shape::Picked(index), _) => {
            all[index] = group.points(&columns.sources[index], span)?;
            let times = all[index].iter().filter_map(|point| point.origin);
            wanted = times.fold(Span::EMPTY, |span, (_, time)| span.union(Span::at(time)));
        }
        _ => {}
    }
    for (index, source) in columns.sources.iter().enumerate() {
        if columns.shape == Shape::Picked(index) {
            continue;
        }
        all[index] = group.points(source, wanted)?;
        // Without buckets, an aggregate has the time at which the range starts. A lone integral has none in InfluxDB.
        let is_timed = match source {
            Source::Reduced(Reducer::Integral { .. }, _) => columns.sources.len() > 1,
            other => matches!(other, Source::Reduced(..)),
        };
        if is_timed && group.interval.is_none() && span.min > Time::MIN {
            all[index].iter_mut().for_each(|point| point.time = span.min);
        }
    }
    Ok(all)
}

/// The time of a row, and its series if it is of one.
type RowKey = (Time, Option<u32>);

fn key_of(point: &Point) -> RowKey {
    (point.time, point.origin.map(|(series, _)| series))
}

/// Each row with its value of each source, in the order of the answer.
fn rows<'a>(
    select: &Select,
    shape: Shape,
    all: &'a [Vec<Point>],
) -> impl Iterator<Item = (RowKey, Vec<Value>)> + use<'a> {
    let descending = select.descending;
    let missing = match select.fill {
        Fill::Number(number) if shape == Shape::Computed => Value::double(number),
        _ => Value::Null,
    };
    let key = move |point: &Point| if shape == Shape::Computed { (point.time, None) } else { key_of(point) };
    let next = move |points: &&'a [Point]| if descending { points.last() } else { points.first() };
    let take =
        move |points: &mut &'a [Point]| if descending { points.split_off_last() } else { points.split_off_first() };
    let repeats = select.fill == Fill::Previous && shape == Shape::Computed;
    // What stands in for each source in a row that it has no point for.
    let mut stand_ins = vec![missing; all.len()];
    let mut rest = Vec::from_iter(all.iter().map(Vec::as_slice));
    std::iter::from_fn(move || {
        if let Shape::Picked(index) = shape {
            let picked = take(&mut rest[index])?;
            let mut values = Vec::from_iter(all.iter().map(|points| beside(picked, points).into()));
            values[index] = picked.value.clone();
            return Some((key_of(picked), values));
        }
        let heads = rest.iter().filter_map(next).map(key);
        let row = if descending { heads.max() } else { heads.min() }?;
        let value = |(points, stand_in): (&mut &'a [Point], &Value)| {
            let point = next(points).filter(|point| key(point) == row).and_then(|_| take(points));
            point.map_or(stand_in, |point| &point.value).clone()
        };
        let values = Vec::from_iter(rest.iter_mut().zip(&stand_ins).map(value));
        if repeats {
            stand_ins.clone_from(&values);
        }
        Some((row, values))
    })
}

/// Another field's value in the same series at the same time.
fn beside(picked: &Point, field: &[Point]) -> Option<Value> {
    let (series, time) = picked.origin?;
    let index = field.binary_search_by_key(&(time, Some(series)), key_of).ok()?;
    Some(field[index].value.clone())
}

fn add_rows(select: &Select, columns: &Columns, all: &[Vec<Point>], group: &mut Group, series: &mut Series) -> Outcome {
    for ((time, member), values) in select.rows.of(rows(select, columns.shape, all)) {
        group.context.pulls.interrupted()?;
        let tag = |key: &str| {
            let value = member.map(|index| group.members[index as usize].series.tag(key));
            value.filter(|value| !value.is_empty()).map(Value::text).into()
        };
        series.push(Value::Time(time), &mut group.context.budget)?;
        for node in &columns.nodes {
            series.push(node.evaluate(&values, &tag), &mut group.context.budget)?;
        }
    }
    Ok(())
}
