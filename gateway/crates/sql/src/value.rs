//! Values, their types, and the one order in which they are compared, sorted and grouped.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use millrace_model::{Meta, Time};
use serde::{Serialize, Serializer};

use crate::footprint::text_bytes;

/// Text that an expression would make longer than this is NULL.
const TEXT_BYTES_MAX: usize = 16 << 10;

/// A variant's number is a stored value's tag, so the order is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Of a bare NULL, which fits anywhere.
    Null,
    Boolean,
    Integer,
    Double,
    Text,
    Time,
    Interval,
    Tags,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Integer => "bigint",
            Type::Double => "double",
            Type::Text => "string",
            Type::Time => "timestamp",
            Type::Interval => "interval",
            Type::Tags => "map",
        }
    }

    /// The type that holds values of both, if there is one.
    pub fn common(self, other: Type) -> Option<Type> {
        match (self, other) {
            (Type::Null, only) | (only, Type::Null) => Some(only),
            (Type::Integer, Type::Double) | (Type::Double, Type::Integer) => Some(Type::Double),
            _ => (self == other).then_some(self),
        }
    }

    pub fn fits(self, wanted: Type) -> bool {
        self.common(wanted) == Some(wanted)
    }
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Boolean(bool),
    Integer(i64),
    /// Finite.
    Double(f64),
    Text(Arc<str>),
    Time(Time),
    /// In nanoseconds.
    Interval(i64),
    Tags(Arc<Meta>),
}

pub type Row = Vec<Value>;

const ROW_OVERHEAD_BYTES: usize = 64;

/// About what a row takes in memory, with its entry in a map.
pub fn row_bytes(row: &[Value]) -> usize {
    ROW_OVERHEAD_BYTES + row.iter().map(Value::bytes).sum::<usize>()
}

/// As [`row_bytes`], for a copy whose texts another row is counted for.
pub(crate) fn copied_row_bytes(row: &[Value]) -> usize {
    ROW_OVERHEAD_BYTES + size_of_val(row)
}

/// As [`row_bytes`], for a row that will be printed. Rows share a sensor's tags, but each prints them.
pub fn printed_row_bytes(row: &[Value]) -> usize {
    let tags_bytes = |value: &Value| match value {
        Value::Tags(meta) => meta.tags.iter().map(|(key, text)| key.len() + text.len() + r#""":"","#.len()).sum(),
        _ => 0,
    };
    row_bytes(row) + row.iter().map(tags_bytes).sum::<usize>()
}

impl Value {
    /// NULL unless it is finite.
    pub fn double(number: f64) -> Value {
        if number.is_finite() { Value::Double(number) } else { Value::Null }
    }

    pub fn text(text: impl AsRef<str>) -> Value {
        Value::Text(text.as_ref().into())
    }

    /// Text that an expression puts together.
    pub(super) fn joined(parts: impl IntoIterator<Item = impl fmt::Display>) -> Value {
        let mut text = String::new();
        for part in parts {
            text += &part.to_string();
            if text.len() > TEXT_BYTES_MAX {
                return Value::Null;
            }
        }
        Value::text(text)
    }

    pub fn kind(&self) -> Type {
        match self {
            Value::Null => Type::Null,
            Value::Boolean(_) => Type::Boolean,
            Value::Integer(_) => Type::Integer,
            Value::Double(_) => Type::Double,
            Value::Text(_) => Type::Text,
            Value::Time(_) => Type::Time,
            Value::Interval(_) => Type::Interval,
            Value::Tags(_) => Type::Tags,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn truth(&self) -> Option<bool> {
        if let Value::Boolean(truth) = self { Some(*truth) } else { None }
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Value::Double(number) => Some(number),
            Value::Integer(number) => Some(number as f64),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Value::Integer(number) = self { Some(*number) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    pub fn time(&self) -> Option<Time> {
        if let Value::Time(time) = self { Some(*time) } else { None }
    }

    /// As SQL compares: NULL is neither equal nor unequal to anything.
    pub(super) fn compare(&self, other: &Value) -> Option<Ordering> {
        (!self.is_null() && !other.is_null()).then(|| self.cmp(other))
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Value>() + self.as_str().map_or(0, text_bytes)
    }

    /// NULL if it has no value of that type.
    pub(super) fn cast(&self, to: Type) -> Value {
        let seconds = |nanos: i64| Value::Double(nanos as f64 / Time::SECOND_NS as f64);
        match (self, to) {
            _ if self.is_null() || self.kind() == to => self.clone(),
            (_, Type::Text) => Value::joined([self]),
            (Value::Text(text), Type::Boolean) => text.trim().to_lowercase().parse().ok().map(Value::Boolean).into(),
            (Value::Text(text), Type::Integer | Type::Double) => match text.trim().parse() {
                Ok(whole) => Value::Integer(whole).cast(to),
                Err(_) => text.trim().parse().map_or(Value::Null, Value::double).cast(to),
            },
            (Value::Text(_) | Value::Integer(_) | Value::Double(_), Type::Time) => {
                absolute_time(self.to_string().trim()).map(Value::Time).into()
            }
            (Value::Boolean(truth), Type::Integer | Type::Double) => Value::Integer(i64::from(*truth)).cast(to),
            (Value::Integer(_) | Value::Double(_), Type::Boolean) => Value::Boolean(self.number() != Some(0.0)),
            (Value::Integer(whole), Type::Double) => Value::Double(*whole as f64),
            (Value::Double(number), Type::Integer) if number.abs() < i64::MAX as f64 => Value::Integer(*number as i64),
            (Value::Time(Time(nanos)) | Value::Interval(nanos), Type::Double) => seconds(*nanos),
            (Value::Time(Time(nanos)) | Value::Interval(nanos), Type::Integer) => {
                Value::Integer(nanos / Time::SECOND_NS)
            }
            _ => Value::Null,
        }
    }
}

/// As the API reads a time, and also a date or a time without a zone, as UTC.
pub(super) fn absolute_time(text: &str) -> Option<Time> {
    let in_utc = || text.parse::<jiff::civil::DateTime>().ok()?.in_tz("UTC").ok();
    text.parse().ok().or_else(|| Some(in_utc()?.timestamp().into()))
}

impl From<Option<Value>> for Value {
    fn from(value: Option<Value>) -> Value {
        value.unwrap_or_default()
    }
}

/// NULL comes first and equals itself. Numbers compare by their exact value, whatever their type.
impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Value) -> Ordering {
        let doubles = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(Ordering::Equal);
        // A large integer is rounded as a double, so a tie is settled between integers.
        let mixed = |a: i64, b: f64| doubles(a as f64, b).then_with(|| i128::from(a).cmp(&(b as i128)));
        match (self, other) {
            (Value::Double(a), Value::Double(b)) => doubles(*a, *b),
            (Value::Text(a), Value::Text(b)) => a.cmp(b),
            (Value::Integer(a), Value::Integer(b)) | (Value::Interval(a), Value::Interval(b)) => a.cmp(b),
            (Value::Integer(a), Value::Double(b)) => mixed(*a, *b),
            (Value::Double(a), Value::Integer(b)) => mixed(*b, *a).reverse(),
            (Value::Time(a), Value::Time(b)) => a.cmp(b),
            (Value::Boolean(a), Value::Boolean(b)) => a.cmp(b),
            (Value::Tags(a), Value::Tags(b)) => a.tags.cmp(&b.tags),
            _ => (self.kind() as u8).cmp(&(other.kind() as u8)),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Value) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

/// As in JSON, but without quotes, and NULL is empty.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => Ok(()),
            Value::Text(text) => out.write_str(text),
            Value::Time(time) => write!(out, "{time}"),
            other => out.write_str(&serde_json::to_string(other).map_err(|_| fmt::Error)?),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Null => serializer.serialize_none(),
            Value::Boolean(truth) => truth.serialize(serializer),
            Value::Integer(number) => number.serialize(serializer),
            Value::Double(number) => number.serialize(serializer),
            Value::Text(text) => text.serialize(serializer),
            Value::Time(time) => time.serialize(serializer),
            Value::Interval(_) => self.cast(Type::Double).serialize(serializer),
            Value::Tags(meta) => meta.tags.serialize(serializer),
        }
    }
}
