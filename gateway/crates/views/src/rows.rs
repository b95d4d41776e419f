//! The store's rows as SQL rows. Each function gives its table's columns in the order that the planner declares.

use millrace_model::{Alert, Reading, SensorInfo, Text};
use millrace_sql::{Flow, Halt, Output, Record, Row, Stamp, Value, reading_row, set_labels, set_reading};
use millrace_store::query::{BucketRow, CatalogRow, Cell, HourlyRow, ReadingRow};
use serde::Serialize;

/// A table's row by its key; `None` deletes.
pub(super) type Entry = (Row, Option<Row>);

pub(super) fn latest_entry(sensor: &SensorInfo, reading: Option<&Reading>, text: Option<&Text>) -> Entry {
    let row = reading.map(|reading| {
        let mut row = reading_row(sensor);
        set_labels(&mut row, sensor, reading, text);
        set_reading(&mut row, reading);
        row
    });
    (vec![Value::Text(sensor.name.clone())], row)
}

pub(super) fn sensor_entry(sensor: &SensorInfo, is_live: bool) -> Entry {
    let name = Value::Text(sensor.name.clone());
    let unit = sensor.meta.unit.as_ref().map(Value::text).into();
    let row = || {
        let kind = Value::text(if sensor.meta.is_text() { "text" } else { "number" });
        let description = sensor.meta.description.as_ref().map(Value::text).into();
        vec![name.clone(), unit, Value::Tags(sensor.meta.clone()), Value::text(sensor.machine()), kind, description]
    };
    (vec![name.clone()], is_live.then(row))
}

pub(super) fn catalog_entry(row: &CatalogRow) -> Entry {
    sensor_entry(&row.0, true)
}

/// As the API spells it.
pub(super) fn word(variant: impl Serialize) -> Value {
    serde_json::to_value(variant).ok().and_then(|word| word.as_str().map(Value::text)).into()
}

pub(super) fn alert_entry(alert: &Alert) -> Entry {
    let row = alert_row(alert);
    (row[..1].to_vec(), alert.is_open().then_some(row))
}

pub(super) fn alert_row(alert: &Alert) -> Row {
    vec![
        Value::Integer(alert.id as i64),
        Value::text(&alert.rule),
        Value::text(&alert.sensor),
        word(alert.severity),
        Value::Boolean(alert.active),
        Value::Boolean(alert.acknowledged),
        Value::Boolean(alert.shelved),
        Value::Time(alert.raised_at),
        alert.cleared_at.map(Value::Time).into(),
        alert.value.map(Value::double).into(),
        Value::text(&alert.message),
        word(alert.fault),
        word(alert.condition),
        word(&alert.unit),
        Value::Integer(alert.count as i64),
        word(&alert.acknowledged_by),
        alert.shelved_until.map(Value::Time).into(),
    ]
}

pub(super) fn reading_entry(row: &ReadingRow) -> Entry {
    latest_entry(&row.sensor, Some(&row.reading), row.text.as_ref())
}

pub(super) fn hour_entry(row: &HourlyRow) -> Entry {
    let key = [Value::Text(row.sensor.clone()), Value::Time(row.hour)];
    let [max, min, mean] = [row.max, row.min, row.mean].map(Value::double);
    let rest = [max, Value::Time(row.max_time), min, mean, Value::Integer(row.count as i64)];
    (key.to_vec(), Some([&key[..], &rest].concat()))
}

pub(super) fn bucket_entry(row: &BucketRow) -> Entry {
    let row = Row::from_iter(row.cells().map(|cell| match cell {
        Cell::Null => Value::Null,
        Cell::Time(time) => Value::Time(time),
        Cell::Count(count) => Value::Integer(count as i64),
        Cell::Number(number) => Value::double(number),
        Cell::Text(text) => Value::Text(text),
    }));
    (row[..2].to_vec(), Some(row))
}

pub(super) fn feed_entry(flow: &mut Flow, source: usize, (key, row): &Entry, out: &mut Output) -> Result<(), Halt> {
    flow.feed(source, Record { key, row: row.as_deref(), stamp: &Stamp::default() }, out)
}
