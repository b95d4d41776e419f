//! Parquet as a table's rows. Columns are read a page at a time, and a nested one is named by its path.
//!
//! The crate's own reader of rows cuts an INT96 time to milliseconds, so the rows are put together here.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;

use millrace_decode::csv::{COLUMNS_MAX, Form, Row, Source};
use millrace_model::{Time, quote};
use parquet::basic::{Compression, ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::ColumnDescPtr;

use super::{Import, Input, Upload, table};
use crate::cli::Failure;

/// A column of one row group may be a single page, which is unpacked whole.
const CHUNK_BYTES_MAX: i64 = 256 << 20;
/// Run-length coding lets a few bytes stand for any number of rows.
const VALUES_ALWAYS_ALLOWED: u64 = 20_000_000;
const VALUES_PER_BYTE_MAX: u64 = 1000;
const ROW_BYTES_MAX: usize = 1 << 20;
const ROWS_AT_ONCE: usize = 256;

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload<'_>) -> Result<(), Failure> {
    let reader = SerializedFileReader::new(input.file.try_clone()?).map_err(|why| input.failure(why))?;
    let file_bytes = input.file.metadata()?.len();
    check_size(reader.metadata(), file_bytes).map_err(|why| input.failure(why))?;
    let all = reader.metadata().file_metadata().schema_descr().columns().iter().cloned().enumerate();
    let (columns, lists): (Vec<_>, Vec<_>) = all.partition(|(_, column)| column.max_rep_level() == 0);
    for (_, list) in lists {
        input.note(&format!("note: the column {} holds lists, which give no readings", quote(&list.path().parts()[0])));
    }
    table::import(Rows { reader, columns, input, file_bytes }, flags, input, upload)
}

fn check_size(metadata: &ParquetMetaData, file_bytes: u64) -> Result<(), String> {
    let columns = metadata.file_metadata().schema_descr().num_columns();
    let rows = metadata.row_groups().iter().fold(0u64, |sum, group| sum.saturating_add(group.num_rows() as u64));
    let values = rows.saturating_mul(columns as u64);
    if columns > COLUMNS_MAX {
        return Err(format!("there are more than {COLUMNS_MAX} columns"));
    } else if values > VALUES_ALWAYS_ALLOWED.max(file_bytes.saturating_mul(VALUES_PER_BYTE_MAX)) {
        return Err(format!(
            "it would expand to {values} values, past the limit of {VALUES_PER_BYTE_MAX} for each of its bytes"
        ));
    }
    for chunk in metadata.row_groups().iter().flat_map(|group| group.columns()) {
        let codec = chunk.compression();
        if chunk.uncompressed_size() > CHUNK_BYTES_MAX {
            let name = quote(&chunk.column_path().string());
            return Err(format!("the column {name} would expand past the limit of 256 MiB: write smaller row groups"));
        } else if !matches!(
            codec,
            Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::GZIP(_) | Compression::ZSTD(_)
        ) {
            let name = codec.to_string();
            return Err(format!(
                "it is compressed with {}: use Snappy, gzip or zstd",
                name.split('(').next().unwrap_or_default()
            ));
        }
    }
    Ok(())
}

struct Rows<'a> {
    reader: SerializedFileReader<File>,
    /// With their places in the file.
    columns: Vec<(usize, ColumnDescPtr)>,
    input: &'a Input<'a>,
    file_bytes: u64,
}

impl Source for Rows<'_> {
    fn scan(&mut self, visit: &mut dyn FnMut(&Row) -> ControlFlow<()>) -> io::Result<()> {
        let mut header = Row::default();
        for (at, (_, column)) in self.columns.iter().enumerate() {
            header.set(at, column.path().parts().join("/"), None);
        }
        if visit(&header).is_break() {
            return Ok(());
        }
        let row_bytes = self.file_bytes as f64 / self.reader.metadata().file_metadata().num_rows() as f64;
        let mut rows = vec![Row::default(); ROWS_AT_ONCE];
        let mut line = 0;
        for group in 0..self.reader.num_row_groups() {
            let group = self.reader.get_row_group(group)?;
            let readers = self.columns.iter().map(|(place, _)| group.get_column_reader(*place));
            let mut readers = readers.collect::<ParquetResult<Vec<_>>>()?;
            let mut left = group.metadata().num_rows() as usize;
            while left > 0 {
                let rows = &mut rows[..left.min(ROWS_AT_ONCE)];
                left -= rows.len();
                for row in rows.iter_mut() {
                    line += 1;
                    row.start(line);
                }
                for (at, (reader, (_, column))) in readers.iter_mut().zip(&self.columns).enumerate() {
                    Cells { column, at }.fill(reader, rows)?;
                }
                if rows.iter().filter(|row| row.width() > 0).try_for_each(&mut *visit).is_break() {
                    return Ok(());
                }
                self.input.bar.set_position((line as f64 * row_bytes) as u64);
            }
        }
        Ok(())
    }

    fn form(&self) -> Form {
        Form::Records
    }
}

/// One column, and its place in the rows.
struct Cells<'a> {
    column: &'a ColumnDescPtr,
    at: usize,
}

impl Cells<'_> {
    fn fill(&self, reader: &mut ColumnReader, rows: &mut [Row]) -> io::Result<()> {
        let Cells { column, at } = *self;
        match reader {
            ColumnReader::BoolColumnReader(reader) => {
                self.each(reader, rows, |row, flag| row.set(at, flag, Some(f64::from(flag))))
            }
            ColumnReader::Int32ColumnReader(reader) => {
                self.each(reader, rows, |row, whole| self.set(row, Field::convert_int32(column, whole)))
            }
            ColumnReader::Int64ColumnReader(reader) => self.each(reader, rows, |row, whole| self.set_long(row, whole)),
            ColumnReader::Int96ColumnReader(reader) => {
                self.each(reader, rows, |row, stamp| row.set(at, Time(stamp.to_nanos()), None))
            }
            ColumnReader::FloatColumnReader(reader) => {
                self.each(reader, rows, |row, value| row.set_number(at, value.into()))
            }
            ColumnReader::DoubleColumnReader(reader) => self.each(reader, rows, |row, value| row.set_number(at, value)),
            ColumnReader::ByteArrayColumnReader(reader) => {
                self.each(reader, rows, |row, bytes| self.set_bytes(row, bytes))
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                self.each(reader, rows, |row, bytes| self.set_bytes(row, bytes.into()))
            }
        }
    }

    /// Gives `set` each row in which the column is not null.
    fn each<T: DataType>(
        &self,
        reader: &mut ColumnReaderImpl<T>,
        rows: &mut [Row],
        set: impl Fn(&mut Row, T::T),
    ) -> io::Result<()> {
        let mut levels = Vec::new();
        let mut values = Vec::new();
        let (count, ..) = reader.read_records(rows.len(), Some(&mut levels), None, &mut values)?;
        if count < rows.len() {
            return Err(io::Error::other(format!("the column {} ends early", quote(self.column.name()))));
        }
        // A column that cannot be null has no levels.
        let is_filled = |index: usize| levels.get(index).is_none_or(|level| *level == self.column.max_def_level());
        let filled = rows.iter_mut().enumerate().filter(|(index, _)| is_filled(*index));
        filled.zip(values).for_each(|((_, row), value)| set(row, value));
        Ok(())
    }

    fn set_long(&self, row: &mut Row, count: i64) {
        let unit_ns = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        let time = |unit_ns: i64| Time(count.saturating_mul(unit_ns)).to_string();
        match (self.column.logical_type_ref(), self.column.converted_type()) {
            (Some(LogicalType::Timestamp(stamp)), _) if !stamp.is_adjusted_to_u_t_c => {
                row.set(self.at, time(unit_ns(&stamp.unit)).trim_end_matches('Z'), None);
            }
            (Some(LogicalType::Timestamp(stamp)), _) => row.set(self.at, time(unit_ns(&stamp.unit)), None),
            (Some(LogicalType::Time(clock)), _) => {
                row.set(
                    self.at,
                    time(unit_ns(&clock.unit)).trim_start_matches("1970-01-01T").trim_end_matches('Z'),
                    None,
                );
            }
            (_, ConvertedType::TIMESTAMP_MILLIS) => row.set(self.at, time(1_000_000), None),
            (_, ConvertedType::TIMESTAMP_MICROS) => row.set(self.at, time(1_000), None),
            _ => self.set(row, Field::convert_int64(self.column, count)),
        }
    }

    fn set_bytes(&self, row: &mut Row, bytes: parquet::data_type::ByteArray) {
        if row.bytes() + bytes.len() > ROW_BYTES_MAX {
            row.error = Some("the row is longer than 1 MiB");
        } else if self.column.converted_type() != ConvertedType::INTERVAL {
            match Field::convert_byte_array(self.column, bytes) {
                Ok(field) => self.set(row, field),
                Err(_) => row.error = Some("a string is not UTF-8"),
            }
        }
    }

    fn set(&self, row: &mut Row, field: Field) {
        let text = match field {
            Field::Str(text) => text,
            Field::Float16(value) => return row.set_number(self.at, value.to_f64()),
            // Older writers do not mark their strings as such.
            Field::Bytes(bytes) => {
                bytes.as_utf8().ok().filter(|text| !text.contains(char::is_control)).unwrap_or_default().to_owned()
            }
            // Integers, decimals, dates and times of day, which read back from their text.
            other => other.to_string(),
        };
        row.set(self.at, &text, text.trim().parse().ok());
    }
}
