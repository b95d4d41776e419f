//! Some thousand neighbouring rows of a view, packed by column. `docs/internals/formats.md` has the layout.
//!
//! The rows are put in the order of their keys, so that each group's windows follow one another. Numbers then go to pco,
//! and all else to deflate. A column that repeats another, as a row's sensor repeats its key's, is stored once.

use std::collections::BTreeMap;

use millrace_model::Time;
use millrace_model::codec::{Corrupt, Decoded, Input, Put, append_checksum, checked};
use millrace_sql::{Row, Stored, Type, Value, row_bytes};
use millrace_store::stream::compression::{deflate, get_floats, get_integers, inflate, put_floats, put_integers};

use crate::file::RowKey;

pub(super) const ROWS_MAX: usize = 2048;
/// Rows with long texts fill a block sooner.
const MEMORY_BYTES_MAX: usize = 1 << 20;
/// Stands for the type of a value that a row is too short to have.
const ABSENT: u8 = u8::MAX;

const BOOLEAN: u8 = Type::Boolean as u8;
const INTEGER: u8 = Type::Integer as u8;
const DOUBLE: u8 = Type::Double as u8;
const TIME: u8 = Type::Time as u8;
const INTERVAL: u8 = Type::Interval as u8;

/// Each row's key and values.
pub(super) type Block = BTreeMap<RowKey, (Row, Row)>;

#[derive(Default, PartialEq)]
struct Column {
    types: Vec<u8>,
    integers: Vec<i64>,
    /// As bits, so that two columns are equal only if one can stand for the other.
    doubles: Vec<u64>,
    /// The values that are not numbers, in their stored form.
    others: Vec<u8>,
}

impl Column {
    fn of<'a>(values: impl Iterator<Item = Option<&'a Value>>) -> Column {
        let mut column = Column::default();
        for value in values {
            column.types.push(value.map_or(ABSENT, |value| value.kind() as u8));
            match value {
                None => {}
                Some(Value::Boolean(truth)) => column.integers.push(i64::from(*truth)),
                Some(Value::Integer(whole) | Value::Interval(whole) | Value::Time(Time(whole))) => {
                    column.integers.push(*whole);
                }
                Some(Value::Double(number)) => column.doubles.push(number.to_bits()),
                Some(other) => other.put(&mut column.others),
            }
        }
        column
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.blob(&deflate(&[&self.types[..], &self.others].concat()));
        put_integers(&self.integers, out);
        put_floats(&Vec::from_iter(self.doubles.iter().copied().map(f64::from_bits)), out);
    }

    fn get(input: &mut Input<'_>, rows: usize) -> Decoded<Vec<Option<Value>>> {
        let inflated = inflate(input.blob()?)?;
        let mut others = Input(&inflated);
        let types = others.raw(rows)?;
        let count = |wanted: &[u8]| types.iter().filter(|kind| wanted.contains(kind)).count();
        let mut integers = get_integers(input, count(&[BOOLEAN, INTEGER, TIME, INTERVAL]))?.into_iter();
        let mut doubles = get_floats(input, count(&[DOUBLE]))?.into_iter();
        let value = |kind: &u8| {
            Ok(match *kind {
                ABSENT => None,
                BOOLEAN => integers.next().map(|whole| Value::Boolean(whole != 0)),
                INTEGER => integers.next().map(Value::Integer),
                TIME => integers.next().map(|nanos| Value::Time(Time(nanos))),
                INTERVAL => integers.next().map(Value::Interval),
                DOUBLE => doubles.next().map(Value::Double),
                _ => Some(Value::get(&mut others)?),
            })
        };
        types.iter().map(value).collect()
    }
}

pub(super) fn pack(block: &Block) -> Vec<u8> {
    let mut rows = Vec::from_iter(block.iter().map(|((start, _), (key, row))| (Value::Time(*start), key, row)));
    rows.sort_by_key(|(_, key, _)| *key);
    let key_width = rows.iter().map(|(_, key, _)| key.len()).max().unwrap_or(0);
    let row_width = rows.iter().map(|(.., row)| row.len()).max().unwrap_or(0);
    let mut columns = vec![Column::of(rows.iter().map(|(start, ..)| Some(start)))];
    columns.extend((0..key_width).map(|at| Column::of(rows.iter().map(|(_, key, _)| key.get(at)))));
    columns.extend((0..row_width).map(|at| Column::of(rows.iter().map(|(.., row)| row.get(at)))));

    let mut bytes = Vec::new();
    for count in [rows.len(), key_width, row_width] {
        bytes.count(count);
    }
    for (at, column) in columns.iter().enumerate() {
        let original = columns[..at].iter().position(|earlier| earlier == column);
        bytes.count(original.unwrap_or(at));
        if original.is_none() {
            column.put(&mut bytes);
        }
    }
    append_checksum(&mut bytes, 0);
    bytes
}

pub(super) fn unpack(bytes: &[u8]) -> Decoded<Block> {
    let mut input = checked(bytes)?;
    let count: usize = input.narrow()?;
    let key_width = usize::from(input.narrow::<u16>()?);
    let row_width = usize::from(input.narrow::<u16>()?);
    let mut columns = Vec::<Vec<Option<Value>>>::new();
    for at in 0..1 + key_width + row_width {
        let column = match input.narrow::<usize>()? {
            original if original == at => Column::get(&mut input, count)?,
            original => columns.get(original).ok_or(Corrupt)?.clone(),
        };
        columns.push(column);
    }

    let (starts, rest) = columns.split_first_mut().ok_or(Corrupt)?;
    let (keys, rows) = rest.split_at_mut(key_width);
    let entry = |(at, start): (usize, &Option<Value>)| {
        let take =
            |columns: &mut [Vec<Option<Value>>]| Row::from_iter(columns.iter_mut().filter_map(|it| it[at].take()));
        let start = start.as_ref().and_then(Value::time).ok_or(Corrupt)?;
        let key = take(keys);
        Ok(((start, key.to_bytes()), (key, take(rows))))
    };
    starts.iter().enumerate().map(entry).collect()
}

/// Cuts rows into blocks. Those at a view's end are filled, since it grows there. Others are left with room to spare.
pub(super) fn split(rows: Block, is_at_end: bool) -> Vec<Block> {
    let rows_max = if is_at_end { ROWS_MAX } else { rows.len().div_ceil(rows.len().div_ceil(ROWS_MAX).max(1)) };
    let mut blocks = Vec::<Block>::new();
    let mut memory_bytes = 0;
    for (row_key, (key, row)) in rows {
        if blocks.last().is_none_or(|block| block.len() == rows_max || memory_bytes > MEMORY_BYTES_MAX) {
            blocks.push(Block::new());
            memory_bytes = 0;
        }
        memory_bytes += row_bytes(&key) + row_bytes(&row);
        blocks.last_mut().expect("one was just begun").insert(row_key, (key, row));
    }
    blocks
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use millrace_model::Meta;

    use super::*;

    fn value(style: u8, random: &mut fastrand::Rng) -> Value {
        match style {
            0 => Value::Null,
            1 => Value::Boolean(random.bool()),
            2 => Value::Integer([i64::MIN, i64::MAX, 0, 1, random.i64(..)][random.usize(..5)]),
            3 => Value::Double([0.0, -0.0, 1.0, f64::MAX, 5e-324, random.f64()][random.usize(..6)]),
            4 => Value::Double(f64::from(random.i32(-999..999)) / 10.0),
            5 => Value::text("Öl".repeat(random.usize(..4))),
            6 => Value::Time(Time(random.i64(..))),
            7 => Value::Interval(random.i64(..)),
            8 => Value::Tags(Arc::new(Meta::new(None, [("line".to_owned(), "2".to_owned())].into_iter().collect()))),
            _ => value(random.u8(..9), random),
        }
    }

    #[test]
    fn any_rows_come_back_bit_for_bit() {
        let stored = |block: &Block| Vec::from_iter(block.iter().map(|(key, row)| (key.clone(), row.to_bytes())));
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let styles = Vec::from_iter((0..random.usize(..7)).map(|_| random.u8(..10)));
            let key_width = random.usize(..=styles.len());
            let mut block = Block::new();
            for _ in 0..[1, 2, 300][random.usize(..3)] {
                let mut row = Row::from_iter(styles.iter().map(|style| value(*style, &mut random)));
                let key = row[..key_width].to_vec();
                row.truncate(if seed % 10 == 0 { random.usize(..7) } else { 7 });
                block.insert((Time(random.i64(-3..3)), key.to_bytes()), (key, row));
            }
            let mut bytes = pack(&block);
            assert_eq!(stored(&unpack(&bytes).unwrap()), stored(&block), "seed {seed}");
            let at = random.usize(..bytes.len());
            bytes[at] ^= 1;
            assert!(unpack(&bytes).is_err());
        }
    }
}
