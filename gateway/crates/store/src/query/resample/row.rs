//! One sensor's bucket, and the one list of its columns from which JSON, CSV, Parquet and SQL are made.

use std::str::FromStr;
use std::sync::Arc;

use millrace_model::{Text, Time, quote};
use serde::{Serialize, Serializer};

/// What a row was worked out from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    #[default]
    Readings,
    /// Retention has taken readings. Hourly rows gave `count`, `min`, `max` and `mean`, and the rest is null.
    Hourly,
    /// Retention has taken what the null columns needed.
    Incomplete,
}

impl Basis {
    pub fn as_str(self) -> &'static str {
        match self {
            Basis::Readings => "readings",
            Basis::Hourly => "hourly",
            Basis::Incomplete => "incomplete",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BucketRow {
    pub sensor: Arc<str>,
    /// The bucket's start.
    pub time: Time,
    /// This and the next five are of its readings that are not bad.
    pub count: Option<u64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub first: Option<f64>,
    pub last: Option<f64>,
    /// This and the next two were in force at its start.
    pub value: Option<f64>,
    pub text: Option<Text>,
    pub state: Option<Text>,
    /// Seconds for which something was in force, and the mean over them.
    pub covered_s: Option<f64>,
    pub time_avg: Option<f64>,
    /// Seconds not 0, and steps from 0 to something else.
    pub on_s: Option<f64>,
    pub starts: Option<u64>,
    /// The sum of a counter's steps.
    pub increase: Option<f64>,
    /// `None` also if it changes within the bucket.
    pub unit: Option<Text>,
    pub basis: Basis,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell {
    Null,
    Time(Time),
    Count(u64),
    Number(f64),
    Text(Text),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    Time,
    Count,
    Number,
    Text,
}

#[derive(Clone, Copy, Debug)]
pub struct ResampleColumn {
    pub name: &'static str,
    pub kind: CellType,
    read: fn(&BucketRow) -> Option<Cell>,
}

macro_rules! columns {
    ($($name:ident: $kind:ident $(= $read:expr)?,)*) => {
        impl ResampleColumn {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];
            pub const ALL: &[ResampleColumn] = &[$(ResampleColumn {
                name: stringify!($name),
                kind: CellType::$kind,
                read: |row| columns!(@read row.$name $(, $read)?).map(Cell::$kind),
            }),*];
        }
    };
    (@read $row:ident.$name:ident) => { Option::as_ref(&$row.$name).cloned() };
    (@read $row:ident.$name:ident, $read:expr) => { Some($read(&$row.$name)) };
}

columns! {
    sensor: Text = Arc::clone,
    time: Time = Time::clone,
    count: Count,
    min: Number,
    max: Number,
    mean: Number,
    first: Number,
    last: Number,
    value: Number,
    text: Text,
    state: Text,
    covered_s: Number,
    time_avg: Number,
    on_s: Number,
    starts: Count,
    increase: Number,
    unit: Text,
    basis: Text = basis_text,
}

fn basis_text(basis: &Basis) -> Text {
    basis.as_str().into()
}

impl ResampleColumn {
    pub fn of(self, row: &BucketRow) -> Cell {
        (self.read)(row).unwrap_or(Cell::Null)
    }
}

impl FromStr for ResampleColumn {
    type Err = String;

    /// One that a wide answer can show: any but `sensor` and `time`.
    fn from_str(name: &str) -> Result<ResampleColumn, String> {
        let found = ResampleColumn::ALL[2..].iter().find(|column| column.name == name);
        found.copied().ok_or_else(|| format!("{} is not one of {}", quote(name), ResampleColumn::NAMES[2..].join(", ")))
    }
}

impl BucketRow {
    /// In the order of [`ResampleColumn::ALL`].
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        ResampleColumn::ALL.iter().map(|column| column.of(self))
    }
}

impl Serialize for BucketRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(ResampleColumn::NAMES.iter().zip(self.cells()))
    }
}
