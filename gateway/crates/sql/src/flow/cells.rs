//! Many values in little memory, for the operators that hold every row: 9 bytes each, and each text only once.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use millrace_model::Time;

use crate::expr::Direction;
use crate::value::{Type, Value};

pub(super) const CELL_BYTES: usize = size_of::<Type>() + size_of::<u64>();

#[derive(Debug, Default)]
pub(super) struct Cells {
    kinds: Vec<Type>,
    /// The value itself, or where it is in `shared`.
    bits: Vec<u64>,
    /// The texts and tags.
    shared: Vec<Value>,
    positions: BTreeMap<Value, u64>,
    shared_bytes: usize,
}

impl Cells {
    pub fn nulls(count: usize) -> Cells {
        Cells { kinds: vec![Type::Null; count], bits: vec![0; count], ..Cells::default() }
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * CELL_BYTES + self.shared_bytes
    }

    pub fn push(&mut self, value: &Value) {
        let bits = self.encode(value);
        self.kinds.push(value.kind());
        self.bits.push(bits);
    }

    pub fn set(&mut self, index: usize, value: &Value) {
        self.bits[index] = self.encode(value);
        self.kinds[index] = value.kind();
    }

    fn encode(&mut self, value: &Value) -> u64 {
        match *value {
            Value::Null => 0,
            Value::Boolean(truth) => truth.into(),
            Value::Integer(whole) | Value::Interval(whole) | Value::Time(Time(whole)) => whole as u64,
            Value::Double(number) => number.to_bits(),
            Value::Text(_) | Value::Tags(_) => self.positions.get(value).copied().unwrap_or_else(|| {
                let position = self.shared.len() as u64;
                self.shared.push(value.clone());
                self.positions.insert(value.clone(), position);
                self.shared_bytes += 64 + value.bytes();
                position
            }),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Value {
        let bits = self.bits[index];
        match self.kinds[index] {
            Type::Null => Value::Null,
            Type::Boolean => Value::Boolean(bits != 0),
            Type::Integer => Value::Integer(bits as i64),
            Type::Double => Value::Double(f64::from_bits(bits)),
            Type::Time => Value::Time(Time(bits as i64)),
            Type::Interval => Value::Interval(bits as i64),
            Type::Text | Type::Tags => self.shared[bits as usize].clone(),
        }
    }

    #[inline]
    pub fn compare(&self, a: usize, b: usize, direction: Direction) -> Ordering {
        let is_same = self.bits[a] == self.bits[b] && self.kinds[a] == self.kinds[b];
        if is_same { Ordering::Equal } else { direction.compare(&self.get(a), &self.get(b)) }
    }
}
