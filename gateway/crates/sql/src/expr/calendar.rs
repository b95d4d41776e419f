//! `date_trunc`, `date_part` and `time_bucket` on the calendar of a time zone. Weeks start on Monday.
//!
//! Each takes a unit or a size, a time, and the zone's name. The planner supplies a zone that is left out.

use std::cell::RefCell;

use jiff::civil::{Date, DateTime, date};
use jiff::fmt::temporal::DateTimeParser;
use jiff::{Span as CalendarSpan, Timestamp};
use millrace_model::{Span, Time, TimeZone};

use crate::value::Value;

const MINUTE_NS: i64 = 60 * Time::SECOND_NS;
const DAY_NS: i64 = 24 * Time::HOUR_NS;
/// Buckets are counted from this Monday's midnight in the zone.
const ORIGIN: Date = date(2000, 1, 3);

/// A name, the local time for which the result stays the same at least, and how it is found.
type Entry<F> = (&'static str, i64, F);
/// The day on which the unit that holds a date starts.
type FirstDay = fn(Date) -> Option<Date>;

fn days_after(day: Date, days: i64) -> Option<Date> {
    day.checked_add(CalendarSpan::new().try_days(days).ok()?).ok()
}

/// Those without a first day are shorter than one.
const UNITS: [Entry<Option<FirstDay>>; 10] = [
    ("year", DAY_NS, Some(|day| Some(day.first_of_year()))),
    ("quarter", DAY_NS, Some(|day| Date::new(day.year(), (day.month() - 1) / 3 * 3 + 1, 1).ok())),
    ("month", DAY_NS, Some(|day| Some(day.first_of_month()))),
    ("week", DAY_NS, Some(|day| days_after(day, -i64::from(day.weekday().to_monday_zero_offset())))),
    ("day", DAY_NS, Some(Some)),
    ("hour", Time::HOUR_NS, None),
    ("minute", MINUTE_NS, None),
    ("second", Time::SECOND_NS, None),
    ("millisecond", 1_000_000, None),
    ("microsecond", 1000, None),
];

type Extract = fn(DateTime) -> i64;

const FIELDS: [Entry<Extract>; 14] = [
    ("year", DAY_NS, |local| local.year().into()),
    ("isoyear", DAY_NS, |local| local.iso_week_date().year().into()),
    ("quarter", DAY_NS, |local| i64::from(local.month() - 1) / 3 + 1),
    ("month", DAY_NS, |local| local.month().into()),
    ("week", DAY_NS, |local| local.iso_week_date().week().into()),
    ("day", DAY_NS, |local| local.day().into()),
    ("doy", DAY_NS, |local| local.day_of_year().into()),
    ("dow", DAY_NS, |local| local.weekday().to_sunday_zero_offset().into()),
    ("isodow", DAY_NS, |local| local.weekday().to_monday_one_offset().into()),
    ("hour", Time::HOUR_NS, |local| local.hour().into()),
    ("minute", MINUTE_NS, |local| local.minute().into()),
    ("second", Time::SECOND_NS, |local| local.second().into()),
    ("millisecond", 1_000_000, |local| into_minute_ns(local) / 1_000_000),
    ("microsecond", 1000, |local| into_minute_ns(local) / 1000),
];

fn into_minute_ns(local: DateTime) -> i64 {
    i64::from(local.second()) * Time::SECOND_NS + i64::from(local.subsec_nanosecond())
}

/// In any case, and in the plural too.
fn entry<F: Copy>(entries: &[Entry<F>], name: &Value) -> Option<Entry<F>> {
    let name = name.as_str()?;
    let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
    entries.iter().copied().find(|(known, ..)| known.eq_ignore_ascii_case(singular))
}

/// The units or fields that a function takes, if `name` is not one of them.
pub(crate) fn known_instead_of(function: &str, name: &Value) -> Option<Vec<&'static str>> {
    match function {
        "date_trunc" if entry(&UNITS, name).is_none() => Some(UNITS.map(|(name, ..)| name).into()),
        "date_part" if entry(&FIELDS, name).is_none() => Some(FIELDS.map(|(name, ..)| name).into()),
        _ => None,
    }
}

/// By its name, or its offset as in `+01:00`. POSIX's `UTC+1` means the opposite of what it says, and is not taken.
fn look_up(zone: &str) -> Option<TimeZone> {
    if zone.starts_with(['+', '-']) {
        DateTimeParser::new().parse_time_zone(zone).ok()
    } else {
        TimeZone::get(zone).ok()
    }
}

pub(crate) fn zone_named(name: &Value) -> Option<TimeZone> {
    thread_local! {
        /// Row after row names the same zone, and the database takes a lock.
        static LAST: RefCell<(Value, Option<TimeZone>)> = RefCell::default();
    }
    LAST.with_borrow_mut(|(last_name, zone)| {
        if last_name != name {
            *zone = name.as_str().and_then(look_up);
            *last_name = name.clone();
        }
        zone.clone()
    })
}

fn midnight(day: Date, zone: TimeZone) -> Option<Time> {
    Some(day.to_zoned_datetime(zone).ok()?.timestamp().into())
}

/// The start of the step that holds `time`, where one step starts at `origin`.
fn step_start(time: Time, step_ns: i64, origin: Time) -> Option<Time> {
    let into_step = (i128::from(time.0) - i128::from(origin.0)).checked_rem_euclid(step_ns.into())?;
    Some(Time(time.0.checked_sub(into_step as i64)?))
}

/// As the zone's clock reads at `time`, so that the hour which the end of summer time repeats is an hour of its own.
fn local_step_start(time: Time, step_ns: i64, zone: &TimeZone) -> Option<Time> {
    let offset_s = zone.to_offset(time.timestamp()).seconds();
    step_start(time, step_ns, Time::from_secs(-i64::from(offset_s)))
}

pub(super) fn date_trunc(values: &[Value]) -> Option<Value> {
    let (_, step_ns, first_day) = entry(&UNITS, &values[0])?;
    let time = values[1].time()?;
    let zone = zone_named(values.get(2)?)?;
    let start = match first_day {
        Some(first_day) => midnight(first_day(zone.to_datetime(time.timestamp()).date())?, zone),
        None => local_step_start(time, step_ns, &zone),
    };
    start.map(Value::Time)
}

pub(super) fn date_part(values: &[Value]) -> Option<Value> {
    let (_, _, field) = entry(&FIELDS, &values[0])?;
    let local = zone_named(values.get(2)?)?.to_datetime(values[1].time()?.timestamp());
    Some(Value::Integer(field(local)))
}

/// Without a zone, buckets are counted from 1970 in UTC, as windows are.
pub(super) fn time_bucket(values: &[Value]) -> Option<Value> {
    let &[Value::Interval(size_ns), Value::Time(time), ref zone @ ..] = values else { return None };
    let Some(zone) = zone.first() else { return step_start(time, size_ns, Time(0)).map(Value::Time) };
    let zone = zone_named(zone)?;
    if size_ns % DAY_NS != 0 {
        return step_start(time, size_ns, midnight(ORIGIN, zone)?).map(Value::Time);
    }
    let day = zone.to_datetime(time.timestamp()).date();
    let days_into_bucket = i64::from(day.since(ORIGIN).ok()?.get_days()).checked_rem_euclid(size_ns / DAY_NS)?;
    midnight(days_after(day, -days_into_bucket)?, zone).map(Value::Time)
}

/// Times around `time` for which one of these functions gives one result. `None` if it is no such call.
pub(crate) fn steady_span(function: &str, unit: &Value, zone: &Value, time: Time) -> Option<Span> {
    let from = |start: Time, step_ns: i64| Span { min: start, max: Time(start.0.saturating_add(step_ns - 1)) };
    let zone = zone_named(zone)?;
    let step_ns = match (function, unit) {
        ("date_trunc", _) => entry(&UNITS, unit)?.1,
        ("date_part", _) => entry(&FIELDS, unit)?.1,
        ("time_bucket", &Value::Interval(size_ns @ 1..)) if size_ns % DAY_NS != 0 => {
            return Some(from(step_start(time, size_ns, midnight(ORIGIN, zone)?)?, size_ns));
        }
        ("time_bucket", Value::Interval(1..)) => DAY_NS,
        _ => return None,
    };
    let mut span = from(local_step_start(time, step_ns, &zone)?, step_ns);

    // The clock may be put forward or back within the step. That happens on a whole second.
    let second = time.0.div_euclid(Time::SECOND_NS);
    if let Some(change) = zone.preceding(Timestamp::from_second(second + 1).ok()?).next() {
        span.min = span.min.max(change.timestamp().into());
    }
    if let Some(change) = zone.following(Timestamp::from_second(second).ok()?).next() {
        span.max = span.max.min(Time(Time::from(change.timestamp()).0 - 1));
    }
    Some(span)
}
