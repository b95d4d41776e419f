//! The built-in stream and tables, and their columns.
//!
//! A column that a later edition of the tables added must not change what a statement meant before. So it comes after
//! the others, yields its name to any alias or other column, and does not exist for a view of an earlier edition.

use std::sync::Arc;

use millrace_model::{Pattern, Quality, Reading, SensorInfo};

use crate::syntax::Shape;
use crate::value::Type::{self, Boolean, Double, Integer, Tags, Text, Time};
use crate::value::{Row, Value};

/// Of the built-in tables. A view is stored with the edition that it was written for.
pub const EDITION: u64 = 2;
pub const FIRST_EDITION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relation {
    Readings,
    Latest,
    Hourly,
    Sensors,
    Alerts,
    /// What alerts have done in the past. A view of the same name hides it.
    AlertLog(AlertLog),
    /// The rows of `resample(…)`.
    Resample,
    /// A materialized view: a table made from a stream.
    View(String),
    /// The one empty row that a SELECT without FROM reads.
    Nothing,
    /// What other plans of the same pull query give.
    Derived,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertLog {
    /// Every alert, closed or open.
    History,
    Episodes,
    Transitions,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// Every text that it can hold matches this.
    pub pattern: Pattern,
    /// The name of what it came from, while a query can still use that name.
    pub(super) table: String,
    /// What this is a plain copy of, row for row, so that a condition on it may be tested at the source.
    pub(super) origin: Option<SourceColumn>,
    pub(super) starts_window: bool,
    /// Whether it may differ from one reading of a sensor to the next.
    pub(super) varies: bool,
    /// That of the built-in tables which added it.
    pub(super) edition: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SourceColumn {
    pub source: usize,
    pub column: usize,
}

impl Column {
    pub(super) fn new(name: &str, kind: Type) -> Column {
        let pattern = Pattern("*".to_owned());
        Column {
            name: name.to_owned(),
            kind,
            pattern,
            table: String::new(),
            origin: None,
            starts_window: false,
            varies: false,
            edition: FIRST_EDITION,
        }
    }

    /// Whether it gives its name up to an alias, or to a column that does not.
    pub(super) fn yields(&self) -> bool {
        self.edition > FIRST_EDITION
    }
}

#[rustfmt::skip]
const READING: &[(&str, Type)] = &[
    ("sensor", Text), ("time", Time), ("value", Double), ("quality", Text), ("offset", Integer), ("unit", Text),
    ("reason", Text), ("claimed_time", Time),
];
const READING_ADDED: &[(&str, Type)] = &[("text", Text), ("state", Text)];
pub(crate) const SENSOR: usize = 0;
/// Also where `hourly` has its hour.
pub(crate) const TIME: usize = 1;
pub(crate) const VALUE: usize = 2;
const QUALITY: usize = 3;
pub(crate) const OFFSET: usize = 4;
const UNIT: usize = 5;
const REASON: usize = 6;
const CLAIMED_TIME: usize = 7;
const TEXT: usize = 8;
const STATE: usize = 9;
/// The columns of a reading that its quality settles.
pub(crate) const PER_QUALITY: [usize; 2] = [QUALITY, REASON];
/// The columns of a reading that are the same for all of one run. A sensor's readings are cut where one changes.
const PER_SENSOR: [usize; 4] = [SENSOR, UNIT, TEXT, STATE];

/// Whether a column is the same throughout a run of readings. So are those that a join has put behind a reading's own.
pub(crate) fn is_per_sensor(column: usize) -> bool {
    PER_SENSOR.contains(&column) || column >= READING.len()
}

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

#[rustfmt::skip]
const ALERT_EPISODES: &[(&str, Type)] = &[
    ("id", Integer), ("alert", Integer), ("rule", Text), ("sensor", Text), ("raised_at", Time), ("cleared_at", Time),
    ("duration_s", Double), ("severity", Text), ("condition", Text), ("value", Double), ("unit", Text),
    ("limit_value", Double), ("message", Text), ("shelved", Boolean), ("acknowledged_at", Time),
    ("acknowledged_by", Text), ("response_s", Double),
];

#[rustfmt::skip]
const ALERT_TRANSITIONS: &[(&str, Type)] = &[
    ("offset", Integer), ("time", Time), ("transition", Text), ("alert", Integer), ("rule", Text), ("sensor", Text),
    ("severity", Text), ("condition", Text), ("value", Double), ("message", Text), ("shelved", Boolean),
    ("author", Text), ("comment", Text),
];

#[rustfmt::skip]
const RESAMPLE: &[(&str, Type)] = &[
    ("sensor", Text), ("time", Time), ("count", Integer), ("min", Double), ("max", Double), ("mean", Double),
    ("first", Double), ("last", Double), ("value", Double), ("text", Text), ("state", Text), ("covered_s", Double),
    ("time_avg", Double), ("on_s", Double), ("starts", Integer), ("increase", Double), ("unit", Text), ("basis", Text),
];

impl Relation {
    pub const BUILT_IN: [(&str, Relation); 8] = [
        ("alert_episodes", Relation::AlertLog(AlertLog::Episodes)),
        ("alert_history", Relation::AlertLog(AlertLog::History)),
        ("alert_transitions", Relation::AlertLog(AlertLog::Transitions)),
        ("alerts", Relation::Alerts),
        ("hourly", Relation::Hourly),
        ("latest", Relation::Latest),
        ("readings", Relation::Readings),
        ("sensors", Relation::Sensors),
    ];

    pub fn built_in(name: &str) -> Option<Relation> {
        Relation::BUILT_IN.into_iter().find(|(known, _)| *known == name).map(|(_, relation)| relation)
    }

    /// Whether a view may have its name. Views of such names may be older than the table.
    pub fn yields_to_views(&self) -> bool {
        matches!(self, Relation::AlertLog(_))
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
            Relation::Alerts | Relation::AlertLog(AlertLog::History) => ALERTS,
            Relation::AlertLog(AlertLog::Episodes) => ALERT_EPISODES,
            Relation::AlertLog(AlertLog::Transitions) => ALERT_TRANSITIONS,
            Relation::Resample => RESAMPLE,
            Relation::View(_) | Relation::Nothing | Relation::Derived => &[],
        };
        let added = self.added_columns().iter().map(|(name, kind)| Column { edition: 2, ..Column::new(name, *kind) });
        columns.iter().map(|(name, kind)| Column::new(name, *kind)).chain(added).collect()
    }

    /// Those of the second edition.
    fn added_columns(&self) -> &'static [(&'static str, Type)] {
        match self {
            Relation::Readings | Relation::Latest => READING_ADDED,
            Relation::Sensors => &[("machine", Text), ("type", Text), ("description", Text)],
            _ => &[],
        }
    }
}

/// A row of `readings` or `latest`, for [`set_labels`] and [`set_reading`] to fill in.
pub fn reading_row(sensor: &SensorInfo) -> Row {
    let mut row = vec![Value::Null; READING.len() + READING_ADDED.len()];
    row[SENSOR] = Value::Text(sensor.name.clone());
    row[QUALITY] = Value::text(Quality::Good.as_str());
    row[UNIT] = sensor.meta.unit.as_ref().map(Value::text).into();
    row
}

/// Sets the unit, the text and the state, which seldom differ from one reading to the next.
#[inline]
pub fn set_labels(row: &mut [Value], sensor: &SensorInfo, reading: &Reading, text: Option<&Arc<str>>) {
    if sensor.unit_changes.is_some() && row[UNIT].as_str() != sensor.unit_at(reading.offset) {
        row[UNIT] = sensor.unit_at(reading.offset).map(Value::text).into();
    }
    for (column, label) in [(TEXT, text), (STATE, sensor.state(reading))] {
        if label.is_some() || !row[column].is_null() {
            row[column] = label.cloned().map(Value::Text).into();
        }
    }
}

#[inline]
pub fn set_reading(row: &mut [Value], reading: &Reading) {
    row[TIME] = Value::Time(reading.time);
    row[VALUE] = reading.value().map(Value::Double).into();
    row[OFFSET] = Value::Integer(reading.offset as i64);
    row[CLAIMED_TIME] = reading.claimed.map(Value::Time).into();
    // Text is allocated, so a row that says `good` already is left as it is.
    if reading.quality != Quality::Good || !row[REASON].is_null() {
        row[QUALITY] = Value::text(reading.quality.as_str());
        row[REASON] = reading.quality.reason().map(|reason| Value::text(reason.as_str())).into();
    }
}
