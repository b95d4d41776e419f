//! Readings as Parquet, a row group at a time.

use std::io::Write;
use std::sync::Arc;

use millrace_model::Time;
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use serde::Deserialize;

use super::pages::Query;
use crate::cli::Failure;

const ROWS_PER_GROUP: usize = 100_000;
const SCHEMA: &str = "message readings {
    required binary sensor (STRING);
    required int64 time (TIMESTAMP(NANOS, true));
    optional double value;
    required binary quality (STRING);
    required int64 offset;
    optional binary unit (STRING);
    optional binary reason (STRING);
}";

#[derive(Deserialize)]
struct Row {
    sensor: String,
    time: Time,
    value: Option<f64>,
    quality: String,
    offset: i64,
    unit: Option<String>,
    reason: Option<String>,
}

pub fn export(query: &Query, out: impl Write + Send) -> Result<(), Failure> {
    let schema = parquet::schema::parser::parse_message_type(SCHEMA).map_err(Failure::other)?;
    let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    for rising in ["time", "offset"] {
        properties = properties.set_column_dictionary_enabled(rising.into(), false);
        properties = properties.set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    let mut file =
        SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build())).map_err(Failure::other)?;
    let mut rows = Vec::new();
    query.readings(|row| {
        if rows.len() == ROWS_PER_GROUP {
            write_group(&mut file, &rows).map_err(Failure::other)?;
            rows.clear();
        }
        rows.push(row);
        Ok(())
    })?;
    write_group(&mut file, &rows).and_then(|()| file.close().map(drop)).map_err(Failure::other)
}

fn write_group<W: Write + Send>(file: &mut SerializedFileWriter<W>, rows: &[Row]) -> Result<(), ParquetError> {
    let mut group = file.next_row_group()?;
    let text = |text: &str| ByteArray::from(text);
    write_column::<ByteArrayType, W>(&mut group, rows, |row| Some(text(&row.sensor)))?;
    write_column::<Int64Type, W>(&mut group, rows, |row| Some(row.time.0))?;
    write_column::<DoubleType, W>(&mut group, rows, |row| row.value)?;
    write_column::<ByteArrayType, W>(&mut group, rows, |row| Some(text(&row.quality)))?;
    write_column::<Int64Type, W>(&mut group, rows, |row| Some(row.offset))?;
    write_column::<ByteArrayType, W>(&mut group, rows, |row| row.unit.as_deref().map(text))?;
    write_column::<ByteArrayType, W>(&mut group, rows, |row| row.reason.as_deref().map(text))?;
    group.close().map(drop)
}

fn write_column<T: DataType, W: Write + Send>(
    group: &mut SerializedRowGroupWriter<'_, W>,
    rows: &[Row],
    cell: impl Fn(&Row) -> Option<T::T>,
) -> Result<(), ParquetError> {
    let mut column = group.next_column()?.ok_or_else(|| ParquetError::General("the schema is too short".to_owned()))?;
    let cells = Vec::from_iter(rows.iter().map(cell));
    // Parquet stores the values without the nulls, and beside them a level for each row that says whether it has one.
    let present = Vec::from_iter(cells.iter().map(|cell| i16::from(cell.is_some())));
    let values = Vec::from_iter(cells.into_iter().flatten());
    column.typed::<T>().write_batch(&values, Some(&present), None)?;
    column.close()
}
