//! What a metric holds, given its datatype, and what its properties say of it.

use millrace_model::{Quality, Reason, Samples};

use super::wire::{self, Metric, PropertyValue};
use crate::point::{Format, Order, Type};

const BOOLEAN_ARRAY: u32 = 32;
const DATE_TIME_ARRAY: u32 = 34;
/// The packed arrays, from datatype 22 on.
const ARRAYS: [Type; 10] =
    [Type::I8, Type::I16, Type::I32, Type::I64, Type::U8, Type::U16, Type::U32, Type::U64, Type::F32, Type::F64];

pub enum Value {
    /// The metric states no value of its own, as a template does.
    Absent,
    Null,
    Text(String),
    Number(f64),
    Array(Samples),
    /// An integer whose datatype no birth has told, so that its sign is unknown.
    Untyped,
}

pub fn is_number(datatype: u32) -> bool {
    matches!(datatype, 1..=11 | 13)
}

/// A string, a text or a UUID.
pub fn is_text(datatype: u32) -> bool {
    matches!(datatype, 12 | 14 | 15)
}

pub fn is_array(datatype: u32) -> bool {
    matches!(datatype, 22..=BOOLEAN_ARRAY | DATE_TIME_ARRAY)
}

pub fn read(metric: &Metric, datatype: u32) -> Result<Value, String> {
    let unstorable = |what| Err(format!("{what} cannot be stored"));
    match (datatype, &metric.text, &metric.bytes) {
        _ if metric.is_null => return Ok(Value::Null),
        (16, ..) => return unstorable("a data set"),
        (33, ..) => return unstorable("an array of strings"),
        (_, Some(text), _) => {
            return String::from_utf8(text.clone()).map(Value::Text).map_err(|_| "the text is not UTF-8".to_owned());
        }
        (0, _, Some(_)) => return Ok(Value::Untyped),
        (BOOLEAN_ARRAY, _, Some(bytes)) => return booleans(bytes).map(Value::Array),
        (_, _, Some(bytes)) if is_array(datatype) => {
            let kind = ARRAYS.get(datatype as usize - 22).copied().unwrap_or(Type::I64);
            return Format::plain(kind, Order::Dcba).samples(bytes).map(Value::Array);
        }
        (_, _, Some(_)) => return unstorable("bytes or a file"),
        (_, None, None) => {}
    }
    // Signed integers travel in unsigned fields, and encoders differ in how far they extend the sign.
    let Some(raw) = metric.long.or(metric.int.map(u64::from)) else {
        let number = metric.double.or(metric.float.map(f64::from)).or(metric.boolean.map(f64::from));
        return Ok(number.map_or(Value::Absent, Value::Number));
    };
    Ok(match datatype {
        0 => Value::Untyped,
        1 => Value::Number((raw as i8).into()),
        2 => Value::Number((raw as i16).into()),
        3 => Value::Number((raw as i32).into()),
        4 if metric.long.is_none() => Value::Number((raw as i32).into()),
        4 => Value::Number(raw as i64 as f64),
        _ => Value::Number(raw as f64),
    })
}

/// A count, then the bits, the first in the highest place.
fn booleans(bytes: &[u8]) -> Result<Samples, String> {
    let wrong = || "a boolean array is shorter than its count, or too long".to_owned();
    let (count, bits) = bytes.split_first_chunk().ok_or_else(wrong)?;
    let count = u32::from_le_bytes(*count) as usize;
    if count > Samples::COUNT_MAX || count.div_ceil(8) > bits.len() {
        return Err(wrong());
    }
    Ok(Samples::Int((0..count).map(|index| i32::from(bits[index / 8] >> (7 - index % 8) & 1)).collect()))
}

#[derive(Default)]
pub struct Properties {
    pub unit: Option<String>,
    pub sample_rate_hz: Option<f64>,
    pub quality: Quality,
}

impl Properties {
    pub fn read(set: &[u8]) -> Result<Properties, String> {
        let mut properties = Properties::default();
        let values = wire::repeated(set, wire::PROPERTY_VALUES_FIELD);
        for (key, value) in wire::repeated(set, wire::PROPERTY_KEYS_FIELD).zip(values) {
            let value = || wire::decode::<PropertyValue>(value);
            match key {
                b"engUnit" => properties.unit = value()?.text.filter(|unit| (1..256).contains(&unit.len())),
                b"sample_rate_hz" => properties.sample_rate_hz = value()?.number(),
                b"Quality" => {
                    properties.quality = match value()?.number() {
                        None | Some(192.0) => Quality::Good,
                        Some(500.0) => Quality::Uncertain(Reason::Status),
                        Some(_) => Quality::Bad(Reason::Status),
                    }
                }
                _ => {}
            }
        }
        Ok(properties)
    }
}
