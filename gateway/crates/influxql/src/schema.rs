//! The catalog as InfluxDB would see it: measurements, their series, and each series' fields.
//!
//! A sensor that came as line protocol is the field that it was. Any other is the field `value` of the measurement
//! `readings`, with the tag `sensor` and its own tags.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::{Meta, SensorInfo, Span};
use millrace_store::query::Reader;

use crate::context::{Context, HeldFor};
use crate::error::Outcome;
use crate::syntax::{Kind, Names};

/// About what a sensor takes here, without its tags.
const SENSOR_BYTES: usize = 256;

/// Sorted by key. No value is empty.
type Tags<'a> = Vec<(&'a str, &'a str)>;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a str,
    pub sensor: &'a SensorInfo,
    /// Of its readings, evicted ones too.
    pub times: Span,
    pub is_deleted: bool,
}

pub struct Series<'a> {
    pub tags: Tags<'a>,
    pub fields: Vec<Field<'a>>,
}

impl<'a> Series<'a> {
    /// Empty if it has no such tag.
    pub fn tag(&self, key: &str) -> &'a str {
        self.tags.iter().find(|(own, _)| *own == key).map_or("", |(_, value)| value)
    }

    pub fn field(&self, key: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.key == key)
    }
}

pub struct Measurement<'a> {
    pub name: &'a str,
    /// Sorted by their tags.
    pub series: Vec<Series<'a>>,
    pub tag_keys: BTreeSet<&'a str>,
    pub field_keys: BTreeSet<&'a str>,
}

impl Measurement<'_> {
    /// A field hides a tag of its name.
    pub fn is_field(&self, name: &str, kind: Kind) -> bool {
        kind == Kind::Field || (kind == Kind::Any && self.field_keys.contains(name))
    }
}

/// Deleted ones too, since their readings stay.
pub fn sensors(reader: &Reader) -> Outcome<Vec<Arc<SensorInfo>>> {
    Ok(reader.sensors_from(0)?)
}

/// Those that `from` names, sorted by name. A sensor that has never had a reading is in none.
pub fn measurements<'a>(
    sensors: &'a [Arc<SensorInfo>],
    from: &[Names],
    context: &mut Context,
) -> Outcome<Vec<Measurement<'a>>> {
    let mut found = BTreeMap::<&str, BTreeMap<Tags, Vec<Field>>>::new();
    for sensor in sensors {
        context.pulls.interrupted()?;
        let (measurement, tags, key) = place(sensor);
        if !context.is_named(from, measurement)? {
            continue;
        }
        let row = context.pulls.reader().sensor(&sensor.name)?;
        let Some(row) = row.filter(|row| row.info.id == sensor.id && !row.times.span.is_empty()) else { continue };
        context.budget.take(HeldFor::Statement, SENSOR_BYTES + size_of_val(&*tags))?;
        let field = Field { key, sensor, times: row.times.span, is_deleted: !row.is_live() };
        found.entry(measurement).or_default().entry(tags).or_default().push(field);
    }
    let measurement = |(name, series): (&'a str, BTreeMap<Tags<'a>, Vec<Field<'a>>>)| Measurement {
        name,
        tag_keys: series.keys().flatten().map(|(key, _)| *key).collect(),
        field_keys: series.values().flatten().map(|field| field.key).collect(),
        series: series.into_iter().map(|(tags, fields)| Series { tags, fields }).collect(),
    };
    Ok(found.into_iter().map(measurement).collect())
}

fn tags_of(meta: &Meta) -> Tags<'_> {
    meta.tags.pairs().into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// A sensor's measurement, tags and field.
fn place(sensor: &SensorInfo) -> (&str, Tags<'_>, &str) {
    place_of_line(sensor).unwrap_or_else(|| {
        let mut tags = tags_of(&sensor.meta);
        tags.retain(|(key, _)| *key != "sensor");
        tags.push(("sensor", &sensor.name));
        tags.sort_unstable();
        ("readings", tags, "value")
    })
}

/// Takes apart `MEASUREMENT/KEY=VALUE/…/FIELD`, in which any part may itself hold a `/`.
fn place_of_line(sensor: &SensorInfo) -> Option<(&str, Tags<'_>, &str)> {
    let reported = sensor.reported.as_deref()?;
    let name = &*sensor.name;
    let tags = tags_of(reported);
    let spelt = String::from_iter(tags.iter().flat_map(|(key, value)| ["/", key, "=", value]));
    let (measurement, key) = match reported.reporting.line_field_bytes.map(usize::from) {
        Some(0) => (name.strip_suffix(&spelt).unwrap_or(name), "value"),
        Some(bytes) => {
            let (before, key) = name.split_at_checked(name.len().checked_sub(bytes)?)?;
            let series = before.strip_suffix('/')?;
            (series.strip_suffix(&spelt).unwrap_or(series), key)
        }
        // An imported table, or a line that format 2 stored, is known only by the tags in its name.
        None if tags.is_empty() => return None,
        None => match name.split_once(&spelt)? {
            (measurement, "") => (measurement, "value"),
            (measurement, rest) => (measurement, rest.strip_prefix('/')?),
        },
    };
    Some((measurement, tags, key))
}

#[cfg(test)]
mod tests {
    use millrace_model::{Meta, SensorId};

    use super::*;

    #[test]
    fn a_name_is_taken_apart_only_if_it_came_as_a_line() {
        for (name, tag, line_field_bytes, expected) in [
            ("km/h/car=a/b/m3/h", Some("a/b"), Some(4), r#"("km/h", [("car", "a/b")], "m3/h")"#),
            ("hall/temp", None, Some(0), r#"("hall/temp", [], "value")"#),
            ("hall/temp", None, Some(4), r#"("hall", [], "temp")"#),
            ("hall/temp", None, None, r#"("readings", [("sensor", "hall/temp")], "value")"#),
            ("vib/car=a/rms", Some("a"), None, r#"("vib", [("car", "a")], "rms")"#),
            ("vib/car=a", Some("a"), None, r#"("vib", [("car", "a")], "value")"#),
            ("vib/rms", Some("a"), None, r#"("readings", [("car", "a"), ("sensor", "vib/rms")], "value")"#),
            // Renamed since.
            ("ö", None, Some(1), r#"("readings", [("sensor", "ö")], "value")"#),
        ] {
            let mut meta = Meta::new(None, tag.iter().map(|value| ("car".to_owned(), value.to_string())).collect());
            meta.reporting.line_field_bytes = line_field_bytes;
            let meta = Arc::new(meta);
            let sensor = SensorInfo { reported: Some(meta.clone()), meta, ..SensorInfo::new(SensorId(0), name) };
            assert_eq!(format!("{:?}", place(&sensor)), expected);
        }
    }
}
