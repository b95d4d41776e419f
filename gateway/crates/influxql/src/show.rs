//! SHOW: the catalog, without its deleted sensors.

use std::collections::BTreeSet;

use millrace_model::{Span, TimeZone};
use millrace_sql::Value;

use crate::answer::Series;
use crate::condition::{ALWAYS, Clock, NEVER, settle};
use crate::context::{Context, HeldFor};
use crate::error::Outcome;
use crate::schema::{self, Field, Measurement};
use crate::syntax::{Expr, Listing, Show};

/// What the store is called if the client has no name for it.
const DATABASE: &str = "millrace";

/// Sorted, and each once.
type Rows = BTreeSet<Vec<Value>>;

pub fn run(show: &Show, database: Option<&str>, context: &mut Context) -> Outcome<Vec<Series>> {
    let (name, columns): (_, &[&str]) = match show.listing {
        Listing::Databases => (Some("databases"), &["name"]),
        Listing::RetentionPolicies => (None, &["name", "duration", "shardGroupDuration", "replicaN", "default"]),
        Listing::Measurements => (Some("measurements"), &["name"]),
        Listing::Series => (None, &["key"]),
        Listing::FieldKeys => (None, &["fieldKey", "fieldType"]),
        Listing::TagKeys => (None, &["tagKey"]),
        Listing::TagValues { .. } => (None, &["key", "value"]),
    };
    let series = |name: Option<&str>, rows: Rows| Series {
        name: name.map(str::to_owned),
        columns: columns.iter().map(|column| column.to_string()).collect(),
        cells: show.rows.of(rows.into_iter()).flatten().collect(),
        ..Series::default()
    };
    match show.listing {
        Listing::Databases => {
            let database = database.filter(|name| !name.is_empty()).unwrap_or(DATABASE);
            return Ok(vec![series(name, [vec![Value::text(database)]].into())]);
        }
        Listing::RetentionPolicies => {
            let texts = ["autogen", "0s", "168h0m0s"].map(Value::text);
            return Ok(vec![series(name, [[&texts[..], &[Value::Integer(1), Value::Boolean(true)]].concat()].into())]);
        }
        _ => {}
    }

    let clock = Clock { now: context.pulls.now(), zone: TimeZone::UTC };
    let (span, condition) = clock.split(show.condition.as_ref())?;
    let sensors = schema::sensors(context.pulls.reader())?;
    let mut all = Vec::new();
    let mut together = Rows::new();
    for measurement in schema::measurements(&sensors, &show.from, context)? {
        let mut rows = rows(&show.listing, &measurement, span, &condition, context)?;
        if matches!(show.listing, Listing::Measurements | Listing::Series) {
            together.extend(std::mem::take(&mut rows));
        }
        all.push(series(Some(measurement.name), rows));
    }
    all.push(series(name, together));
    Ok(all)
}

fn rows(
    listing: &Listing,
    measurement: &Measurement,
    span: Span,
    condition: &Expr,
    context: &mut Context,
) -> Outcome<Rows> {
    let mut rows = Rows::new();
    for series in &measurement.series {
        context.pulls.interrupted()?;
        let is_shown = |field: &&Field| !field.is_deleted && field.times.overlaps(span);
        let fields = Vec::from_iter(series.fields.iter().filter(is_shown));
        let settled = settle(condition, measurement, series, context)?;
        if settled == NEVER || fields.is_empty() {
            continue;
        }
        if settled != ALWAYS {
            return Err("the WHERE of SHOW takes only tags and time".into());
        }
        let mut add = |texts: &[&str], context: &mut Context| {
            let bytes = texts.iter().map(|text| text.len() + 64).sum();
            let is_new = rows.insert(texts.iter().map(Value::text).collect());
            context.budget.take(HeldFor::Statement, if is_new { bytes } else { 0 })
        };
        match listing {
            Listing::Series => add(&[&series_key(measurement.name, &series.tags)], context)?,
            Listing::FieldKeys => {
                for field in fields {
                    add(&[field.key, if field.sensor.meta.is_text() { "string" } else { "float" }], context)?;
                }
            }
            Listing::TagKeys => series.tags.iter().try_for_each(|(key, _)| add(&[key], context))?,
            Listing::TagValues { keys, negated } => {
                for (key, value) in &series.tags {
                    if context.is_named(keys, key)? != *negated {
                        add(&[key, value], context)?;
                    }
                }
            }
            _ => add(&[measurement.name], context)?,
        }
    }
    Ok(rows)
}

/// As a line begins.
fn series_key(measurement: &str, tags: &[(&str, &str)]) -> String {
    let escaped = |text: &str| text.replace(',', "\\,").replace(' ', "\\ ");
    let part = |text: &str| escaped(text).replace('=', "\\=");
    let tags = tags.iter().map(|(key, value)| format!(",{}={}", part(key), part(value)));
    std::iter::once(escaped(measurement)).chain(tags).collect()
}
