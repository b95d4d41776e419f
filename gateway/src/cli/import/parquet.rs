//! Parquet. Each row is read as the JSON object with the same columns would be.

use std::panic::{AssertUnwindSafe, catch_unwind};

use millrace_decode::with_exact_times;
use millrace_model::Time;
use parquet::basic::LogicalType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use serde_json::Value;

use super::{Import, Input, Upload};
use crate::cli::Failure;

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload) -> Result<(), Failure> {
    // The parquet crate meets some damage, and some types, with a panic.
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = catch_unwind(AssertUnwindSafe(|| rows(flags, input, upload)));
    std::panic::set_hook(hook);
    outcome.unwrap_or_else(|_| Err(input.failure("this Parquet file is damaged, or has a column that cannot be read")))
}

fn rows(flags: &Import, input: &Input<'_>, upload: &mut Upload) -> Result<(), Failure> {
    let reader = SerializedFileReader::new(input.file.try_clone()?).map_err(|why| input.failure(why))?;
    let facts = reader.metadata().file_metadata();
    let is_local =
        |kind: Option<&LogicalType>| matches!(kind, Some(LogicalType::Timestamp(stamp)) if !stamp.is_adjusted_to_u_t_c);
    let local: Vec<_> =
        facts.schema().get_fields().iter().map(|field| is_local(field.get_basic_info().logical_type_ref())).collect();
    let style = flags.style();
    let row_bytes = input.file.metadata()?.len() as f64 / facts.num_rows() as f64;
    for (number, row) in (1..).zip(reader.get_row_iter(None).map_err(|why| input.failure(why))?) {
        let text = object(&row.map_err(|why| input.failure(why))?, &local).to_string();
        match with_exact_times(&text, &style) {
            Ok(text) => upload.line(number, |out| out.extend(text.as_bytes()))?,
            Err(why) => upload.reject(Some(number), why),
        }
        input.bar.set_position((number as f64 * row_bytes) as u64);
    }
    Ok(())
}

/// `local` says which columns hold a time without a zone.
fn object(row: &Row, local: &[bool]) -> Value {
    let members = row.get_column_iter().enumerate().map(|(column, (name, field))| {
        let time = |count: i64, unit_ns: i64| {
            let text = Time(count.saturating_mul(unit_ns)).to_string();
            Value::from(if local.get(column) == Some(&true) { text.trim_end_matches('Z') } else { &text })
        };
        let float = |value: f64| if value.is_finite() { value.into() } else { Value::from("NaN") };
        let value = match *field {
            Field::TimestampMillis(count) => time(count, 1_000_000),
            Field::TimestampMicros(count) => time(count, 1_000),
            Field::Long(count) if local.get(column) == Some(&true) => time(count, 1),
            Field::Long(whole) => whole.into(),
            Field::Bool(flag) => flag.into(),
            Field::Float16(value) => float(value.to_f64()),
            Field::Float(value) => float(value.into()),
            Field::Double(value) => float(value),
            Field::Str(ref text) => text.as_str().into(),
            Field::Group(ref group) => object(group, &[]),
            Field::Null | Field::Bytes(_) | Field::ListInternal(_) | Field::MapInternal(_) => Value::Null,
            // The other integers, decimals and dates, which read back from their text.
            ref other => other.to_string().into(),
        };
        let known =
            ["sensor", "time", "timestamp", "value", "unit"].into_iter().find(|known| known.eq_ignore_ascii_case(name));
        (known.unwrap_or(name).to_owned(), value)
    });
    Value::Object(members.collect())
}
