//! The built-in stream and tables, and their columns.

use millrace_model::{Pattern, Quality, Reading, SensorInfo};

use crate::Type::{self, Boolean, Double, Integer, Tags, Text, Time};
use crate::{Row, Shape, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relation {
    Readings,
    Latest,
    Hourly,
    Sensors,
    Alerts,
    /// A table made from a stream, which is kept up to date.
    View(String),
    /// The one empty row that a SELECT without FROM reads.
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// Every text that it can hold matches this.
    pub pattern: Pattern,
    /// The name of what it came from, while a query can still use that name.
    pub(super) table: String,
    /// The source and the column of it that this is a plain copy of, row for row.
    pub(super) origin: Option<(usize, usize)>,
    pub(super) starts_window: bool,
}

impl Column {
    pub(super) fn new(name: &str, kind: Type) -> Column {
        let (name, pattern) = (name.to_owned(), Pattern("*".to_owned()));
        Column { name, kind, pattern, table: String::new(), origin: None, starts_window: false }
    }
}

#[rustfmt::skip]
const READING: &[(&str, Type)] = &[
    ("sensor", Text), ("time", Time), ("value", Double), ("quality", Text), ("offset", Integer), ("unit", Text),
    ("reason", Text), ("claimed_time", Time),
];
pub(crate) const TIME: usize = 1;
pub(crate) const VALUE: usize = 2;
pub(crate) const OFFSET: usize = 4;
/// The columns of a reading that its quality settles.
pub(crate) const PER_QUALITY: [usize; 2] = [3, 6];
/// The columns of a reading that are the same for all of a sensor's.
pub(crate) const PER_SENSOR: [usize; 2] = [0, 5];

#[rustfmt::skip]
const HOURLY: &[(&str, Type)] = &[
    ("sensor", Text), ("hour", Time), ("max", Double), ("max_time", Time), ("min", Double), ("mean", Double),
    ("count", Integer),
];
/// What gives `hourly` as it was at each offset.
pub(super) const HOURLY_AS_QUERY: &str = "SELECT sensor, windowstart AS hour, max(value) AS max, max_time(value) AS \
    max_time, min(value) AS min, avg(value) AS mean, count(*) AS count FROM readings WINDOW TUMBLING (SIZE 1 HOUR) \
    WHERE value IS NOT NULL GROUP BY sensor";

#[rustfmt::skip]
const ALERTS: &[(&str, Type)] = &[
    ("id", Integer), ("rule", Text), ("sensor", Text), ("severity", Text), ("active", Boolean),
    ("acknowledged", Boolean), ("shelved", Boolean), ("raised_at", Time), ("cleared_at", Time), ("value", Double),
    ("message", Text), ("fault", Text), ("condition", Text), ("unit", Text), ("count", Integer),
    ("acknowledged_by", Text), ("shelved_until", Time),
];

impl Relation {
    pub const BUILT_IN: [(&str, Relation); 5] = [
        ("alerts", Relation::Alerts),
        ("hourly", Relation::Hourly),
        ("latest", Relation::Latest),
        ("readings", Relation::Readings),
        ("sensors", Relation::Sensors),
    ];

    pub fn built_in(name: &str) -> Option<Relation> {
        Relation::BUILT_IN.into_iter().find(|(known, _)| *known == name).map(|(_, relation)| relation)
    }

    pub fn shape(&self) -> Shape {
        if *self == Relation::Readings { Shape::Stream } else { Shape::Table }
    }

    pub fn holds_readings(&self) -> bool {
        matches!(self, Relation::Readings | Relation::Latest)
    }

    /// Of a built-in one.
    pub fn columns(&self) -> Vec<Column> {
        let columns = match self {
            Relation::Readings | Relation::Latest => READING,
            Relation::Hourly => HOURLY,
            Relation::Sensors => &[("sensor", Text), ("unit", Text), ("tags", Tags)],
            Relation::Alerts => ALERTS,
            Relation::View(_) | Relation::Nothing => &[],
        };
        columns.iter().map(|(name, kind)| Column::new(name, *kind)).collect()
    }
}

/// A row of `readings` or `latest`, for [`set_reading`] to fill in.
pub fn reading_row(sensor: &SensorInfo) -> Row {
    let mut row = vec![Value::Null; READING.len()];
    (row[0], row[3]) = (Value::Text(sensor.name.clone()), Value::text(Quality::Good.as_str()));
    row[5] = sensor.meta.unit.as_ref().map(Value::text).into();
    row
}

#[inline]
pub fn set_reading(row: &mut [Value], reading: &Reading) {
    row[TIME] = Value::Time(reading.time);
    row[VALUE] = reading.value().map(Value::Double).into();
    row[OFFSET] = Value::Integer(reading.offset as i64);
    row[7] = reading.claimed.map(Value::Time).into();
    if reading.quality != Quality::Good || !row[6].is_null() {
        row[3] = Value::text(reading.quality.as_str());
        row[6] = reading.quality.reason().map(|reason| Value::text(reason.as_str())).into();
    }
}
