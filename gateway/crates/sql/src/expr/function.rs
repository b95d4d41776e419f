//! The scalar functions. Each is one entry in [`FUNCTIONS`]: its names, its signature and its body.
//!
//! The planner checks a call against the signature, so a body may index its arguments. Any of them may be NULL.

use millrace_model::Time;

use super::arithmetic::Arithmetic;
use super::calendar::{date_part, date_trunc, time_bucket};
use crate::value::Type::{self, Double, Integer, Text};
use crate::value::Value;

#[derive(Debug)]
pub struct Function {
    pub names: &'static [&'static str],
    pub(crate) signature: Signature,
    /// `None` is NULL.
    pub apply: fn(&[Value]) -> Option<Value>,
}

#[derive(Debug)]
pub(crate) enum Signature {
    /// The last `optional` parameters may be left out.
    Fixed { takes: &'static [Type], optional: usize, gives: Type },
    /// A number, to one of the same type.
    Number,
    /// So many values of one type, to one of them.
    Alike { least: usize, most: usize },
    /// Any values, to text.
    Joining,
    /// A time or an interval, to seconds.
    Seconds,
}

impl PartialEq for Function {
    fn eq(&self, other: &Function) -> bool {
        self.names == other.names
    }
}

type Apply = fn(&[Value]) -> Option<Value>;

const fn function(names: &'static [&'static str], signature: Signature, apply: Apply) -> Function {
    Function { names, signature, apply }
}

const fn fixed(names: &'static [&'static str], takes: &'static [Type], gives: Type, apply: Apply) -> Function {
    function(names, Signature::Fixed { takes, optional: 0, gives }, apply)
}

/// Its last parameter is a time zone, which may be left out.
const fn zoned(names: &'static [&'static str], takes: &'static [Type], gives: Type, apply: Apply) -> Function {
    function(names, Signature::Fixed { takes, optional: 1, gives }, apply)
}

fn real(values: &[Value], apply: fn(f64) -> f64) -> Option<Value> {
    Some(Value::double(apply(values[0].number()?)))
}

fn real2(values: &[Value], apply: fn(f64, f64) -> f64) -> Option<Value> {
    Some(Value::double(apply(values[0].number()?, values[1].number()?)))
}

/// Keeps an integer an integer.
fn numeric(values: &[Value], whole: fn(i64) -> Option<i64>, apply: fn(f64) -> f64) -> Option<Value> {
    values[0].integer().and_then(whole).map(Value::Integer).or_else(|| real(values, apply))
}

/// The base comes first, and is e if it is left out.
fn log(values: &[Value]) -> Option<Value> {
    if values.len() == 1 { real(values, f64::ln) } else { real2(values, |base, number| number.log(base)) }
}

/// An integer argument that may be left out. `None` if it is NULL.
fn integer_or(values: &[Value], index: usize, default: i64) -> Option<i64> {
    values.get(index).map_or(Some(default), Value::integer)
}

fn round(values: &[Value]) -> Option<Value> {
    let number = values[0].number()?;
    let digits = integer_or(values, 1, 0)?.clamp(-30, 30);
    let scale = 10f64.powi(digits.abs() as i32);
    let rounded = if digits < 0 { (number / scale).round() * scale } else { (number * scale).round() / scale };
    // A number that overflows when scaled has no digits there to round.
    Some(Value::Double(if rounded.is_finite() { rounded } else { number }))
}

/// Counts characters from 1, or from the end if `start` is negative.
fn substring(values: &[Value]) -> Option<Value> {
    let text = values[0].as_str()?;
    let start = values[1].integer()?;
    let length = integer_or(values, 2, i64::MAX)?;

    let first = if start < 0 { text.chars().count() as i64 + start } else { start - 1 };
    let range = first..first.saturating_add(length);
    let wanted = text.chars().zip(0..).filter(|(_, index)| range.contains(index));
    Some(Value::text(String::from_iter(wanted.map(|(character, _)| character))))
}

fn replace(values: &[Value]) -> Option<Value> {
    let text = values[0].as_str()?;
    let from = values[1].as_str()?;
    let to = values[2].as_str()?;
    if from.is_empty() {
        return Some(values[0].clone());
    }
    // Piece by piece, so that it stops at the limit on text before it has built more.
    let pieces = text.split(from).flat_map(|part| [to, part]).skip(1);
    Some(Value::joined(pieces))
}

/// Counts parts from 1, or from the end if the number is negative.
fn split_part(values: &[Value]) -> Option<Value> {
    let text = values[0].as_str()?;
    let separator = values[1].as_str()?;
    let number = values[2].integer()?;

    let parts = Vec::from_iter(text.split(separator));
    let index = if number < 0 { parts.len() as i64 + number } else { number - 1 };
    parts.get(usize::try_from(index).ok()?).map(Value::text)
}

fn instr(values: &[Value]) -> Option<Value> {
    let before = values[0].as_str()?.split_once(values[1].as_str()?).map(|(before, _)| before);
    Some(Value::Integer(before.map_or(0, |before| before.chars().count() as i64 + 1)))
}

fn format_timestamp(values: &[Value]) -> Option<Value> {
    let time = values[0].time()?;
    let format = values[1].as_str()?;
    let zone = values.get(2).map_or(Some("UTC"), Value::as_str)?;

    let zoned = time.timestamp().in_tz(zone).ok()?;
    let text = jiff::fmt::strtime::format(format, &zoned).ok()?;
    Some(Value::joined([text]))
}

fn non_null(values: &[Value]) -> impl Iterator<Item = &Value> {
    values.iter().filter(|value| !value.is_null())
}

const ONE_OR_MORE: Signature = Signature::Alike { least: 1, most: usize::MAX };

pub(crate) static FUNCTIONS: &[Function] = &[
    function(&["abs"], Signature::Number, |v| numeric(v, i64::checked_abs, f64::abs)),
    function(&["ceil", "ceiling"], Signature::Number, |v| numeric(v, Some, f64::ceil)),
    function(&["floor"], Signature::Number, |v| numeric(v, Some, f64::floor)),
    function(&["trunc"], Signature::Number, |v| numeric(v, Some, f64::trunc)),
    function(&["round"], Signature::Fixed { takes: &[Double, Integer], optional: 1, gives: Double }, round),
    fixed(&["sign"], &[Double], Integer, |v| Some(Value::Integer(v[0].compare(&Value::Integer(0))? as i64))),
    fixed(&["sqrt"], &[Double], Double, |v| real(v, f64::sqrt)),
    fixed(&["cbrt"], &[Double], Double, |v| real(v, f64::cbrt)),
    fixed(&["exp"], &[Double], Double, |v| real(v, f64::exp)),
    fixed(&["ln"], &[Double], Double, |v| real(v, f64::ln)),
    fixed(&["log2"], &[Double], Double, |v| real(v, f64::log2)),
    fixed(&["log10"], &[Double], Double, |v| real(v, f64::log10)),
    function(&["log"], Signature::Fixed { takes: &[Double, Double], optional: 1, gives: Double }, log),
    fixed(&["power", "pow"], &[Double, Double], Double, |v| real2(v, f64::powf)),
    fixed(&["mod"], &[Double, Double], Double, |v| Arithmetic::Remainder.apply(&v[0].cast(Double), &v[1])),
    fixed(&["sin"], &[Double], Double, |v| real(v, f64::sin)),
    fixed(&["cos"], &[Double], Double, |v| real(v, f64::cos)),
    fixed(&["tan"], &[Double], Double, |v| real(v, f64::tan)),
    fixed(&["asin"], &[Double], Double, |v| real(v, f64::asin)),
    fixed(&["acos"], &[Double], Double, |v| real(v, f64::acos)),
    fixed(&["atan"], &[Double], Double, |v| real(v, f64::atan)),
    fixed(&["atan2"], &[Double, Double], Double, |v| real2(v, f64::atan2)),
    fixed(&["degrees"], &[Double], Double, |v| real(v, f64::to_degrees)),
    fixed(&["radians"], &[Double], Double, |v| real(v, f64::to_radians)),
    fixed(&["pi"], &[], Double, |_| Some(Value::Double(std::f64::consts::PI))),
    function(&["coalesce", "ifnull"], ONE_OR_MORE, |v| non_null(v).next().cloned()),
    function(&["greatest"], ONE_OR_MORE, |v| non_null(v).max().cloned()),
    function(&["least"], ONE_OR_MORE, |v| non_null(v).min().cloned()),
    function(&["nullif"], Signature::Alike { least: 2, most: 2 }, |v| (v[0] != v[1]).then(|| v[0].clone())),
    function(&["concat"], Signature::Joining, |v| Some(Value::joined(v))),
    fixed(&["lower", "lcase"], &[Text], Text, |v| Some(Value::text(v[0].as_str()?.to_lowercase()))),
    fixed(&["upper", "ucase"], &[Text], Text, |v| Some(Value::text(v[0].as_str()?.to_uppercase()))),
    fixed(&["trim"], &[Text], Text, |v| Some(Value::text(v[0].as_str()?.trim()))),
    fixed(&["length", "len"], &[Text], Integer, |v| Some(Value::Integer(v[0].as_str()?.chars().count() as i64))),
    function(
        &["substring", "substr"],
        Signature::Fixed { takes: &[Text, Integer, Integer], optional: 1, gives: Text },
        substring,
    ),
    fixed(&["replace"], &[Text, Text, Text], Text, replace),
    fixed(&["split_part"], &[Text, Text, Integer], Text, split_part),
    fixed(&["instr"], &[Text, Text], Integer, instr),
    zoned(&["time_bucket"], &[Type::Interval, Type::Time, Text], Type::Time, time_bucket),
    zoned(&["date_trunc"], &[Text, Type::Time, Text], Type::Time, date_trunc),
    zoned(&["date_part"], &[Text, Type::Time, Text], Integer, date_part),
    function(&["epoch"], Signature::Seconds, |v| Some(v[0].cast(Double))),
    fixed(&["unix_timestamp"], &[Type::Time], Integer, |v| Some(Value::Integer(v[0].time()?.0.div_euclid(1_000_000)))),
    fixed(&["from_unixtime"], &[Integer], Type::Time, |v| {
        Some(Value::Time(Time(v[0].integer()?.checked_mul(1_000_000)?)))
    }),
    zoned(&["format_timestamp"], &[Type::Time, Text, Text], Text, format_timestamp),
];
