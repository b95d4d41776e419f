//! The API's rows as Parquet, a row group at a time.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use millrace_model::Time;
use millrace_store::query::{CellType, ResampleColumn};
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use serde_json::Value;

use super::pages::Query;
use crate::cli::Failure;

/// A row group ends at so many cells, or so much text.
const GROUP_CELLS_MAX: usize = 900_000;
const GROUP_TEXT_BYTES_MAX: usize = 16 << 20;

const READING: [(&str, CellType); 9] = [
    ("sensor", CellType::Text),
    ("time", CellType::Time),
    ("value", CellType::Number),
    ("quality", CellType::Text),
    ("offset", CellType::Count),
    ("unit", CellType::Text),
    ("reason", CellType::Text),
    ("text", CellType::Text),
    ("state", CellType::Text),
];
/// In a long answer, these are never null.
const REQUIRED: [&str; 4] = ["sensor", "time", "quality", "offset"];

type Row = BTreeMap<String, Value>;

pub fn export(query: &Query, out: impl Write + Send) -> Result<(), Failure> {
    write(query, out, |_| READING.map(|(name, kind)| Column::new(name, kind, REQUIRED.contains(&name))).into())
}

pub fn export_resampled(query: &Query, wide: Option<ResampleColumn>, out: impl Write + Send) -> Result<(), Failure> {
    write(query, out, |first_row| match wide {
        None => {
            ResampleColumn::ALL.iter().map(|it| Column::new(it.name, it.kind, REQUIRED.contains(&it.name))).collect()
        }
        Some(shown) => {
            let sensors =
                first_row.keys().filter(|name| *name != "time").map(|name| Column::new(name, shown.kind, false));
            std::iter::once(Column::new("time", CellType::Time, true)).chain(sensors).collect()
        }
    })
}

/// `columns_of` is given the first row, which is empty if there is none.
fn write(query: &Query, out: impl Write + Send, columns_of: impl Fn(&Row) -> Vec<Column>) -> Result<(), Failure> {
    let mut out = Some(out);
    let mut open = |row: &Row| File::new(out.take().expect("the file is opened once"), columns_of(row));
    let mut file = None;
    query.readings(|row: Row| {
        let file = match &mut file {
            Some(file) => file,
            None => file.insert(open(&row).map_err(Failure::other)?),
        };
        file.push(&row).map_err(Failure::other)
    })?;
    file.map_or_else(|| open(&Row::new()), Ok).and_then(File::close).map_err(Failure::other)
}

/// One column of the row group that is being filled. Its values lie in the one list that fits its type.
struct Column {
    name: String,
    kind: CellType,
    is_required: bool,
    /// Parquet stores the values without the nulls, and beside them a level for each row that says whether it has one.
    levels: Vec<i16>,
    integers: Vec<i64>,
    numbers: Vec<f64>,
    texts: Vec<ByteArray>,
}

impl Column {
    fn new(name: &str, kind: CellType, is_required: bool) -> Column {
        let name = name.to_owned();
        Column {
            name,
            kind,
            is_required,
            levels: Vec::new(),
            integers: Vec::new(),
            numbers: Vec::new(),
            texts: Vec::new(),
        }
    }

    fn field(&self) -> Result<Arc<Type>, ParquetError> {
        let (physical, logical) = match self.kind {
            CellType::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::NANOS))),
            CellType::Count => (Physical::INT64, None),
            CellType::Number => (Physical::DOUBLE, None),
            CellType::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let repetition = if self.is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
        let field = Type::primitive_type_builder(&self.name, physical).with_logical_type(logical);
        field.with_repetition(repetition).build().map(Arc::new)
    }

    fn push(&mut self, cell: &Value) -> Result<(), ParquetError> {
        self.levels.push(i16::from(!cell.is_null()));
        let pushed = match self.kind {
            _ if cell.is_null() => (!self.is_required).then_some(()),
            CellType::Time => {
                cell.as_str().and_then(|text| text.parse().ok()).map(|Time(nanos)| self.integers.push(nanos))
            }
            CellType::Count => cell.as_i64().map(|count| self.integers.push(count)),
            CellType::Number => cell.as_f64().map(|number| self.numbers.push(number)),
            CellType::Text => cell.as_str().map(|text| self.texts.push(text.into())),
        };
        pushed.ok_or_else(|| ParquetError::General(format!("the gateway gave {cell} for {}", self.name)))
    }

    fn drain_into(&mut self, mut out: SerializedColumnWriter<'_>) -> Result<(), ParquetError> {
        let levels = Some(&self.levels[..]);
        match self.kind {
            CellType::Time | CellType::Count => out.typed::<Int64Type>().write_batch(&self.integers, levels, None),
            CellType::Number => out.typed::<DoubleType>().write_batch(&self.numbers, levels, None),
            CellType::Text => out.typed::<ByteArrayType>().write_batch(&self.texts, levels, None),
        }?;
        *self = Column::new(&self.name, self.kind, self.is_required);
        out.close()
    }
}

struct File<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    columns: Vec<Column>,
    /// Of the row group so far.
    cells: usize,
    text_bytes: usize,
}

impl<W: Write + Send> File<W> {
    fn new(out: W, columns: Vec<Column>) -> Result<File<W>, ParquetError> {
        let fields = columns.iter().map(Column::field).collect::<Result<_, _>>()?;
        let schema = Type::group_type_builder("readings").with_fields(fields).build()?;
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        // Times and offsets rise.
        for rising in columns.iter().filter(|column| column.is_required && column.kind != CellType::Text) {
            properties = properties.set_column_dictionary_enabled(rising.name.as_str().into(), false);
            properties = properties.set_column_encoding(rising.name.as_str().into(), Encoding::DELTA_BINARY_PACKED);
        }
        let writer = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))?;
        Ok(File { writer, columns, cells: 0, text_bytes: 0 })
    }

    fn push(&mut self, row: &Row) -> Result<(), ParquetError> {
        if self.cells >= GROUP_CELLS_MAX || self.text_bytes >= GROUP_TEXT_BYTES_MAX {
            self.write_group()?;
        }
        self.cells += self.columns.len();
        for column in &mut self.columns {
            let cell = row.get(&column.name).unwrap_or(&Value::Null);
            self.text_bytes += cell.as_str().map_or(0, str::len);
            column.push(cell)?;
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        (self.cells, self.text_bytes) = (0, 0);
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let out =
                group.next_column()?.ok_or_else(|| ParquetError::General("the schema is too short".to_owned()))?;
            column.drain_into(out)?;
        }
        group.close().map(drop)
    }

    fn close(mut self) -> Result<(), ParquetError> {
        self.write_group()?;
        self.writer.close().map(drop)
    }
}
