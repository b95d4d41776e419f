//! One point of a device: where it lies, and what its bytes mean.

mod settings;

use std::time::Duration;

use millrace_decode::point::Format;
use millrace_model::{NewWaveform, Reason, Samples};
pub use settings::{Inherited, PointSettings};

use super::Table;

#[derive(Clone, Debug)]
pub struct Point {
    pub sensor: String,
    pub unit: Option<String>,
    pub table: Table,
    pub address: u16,
    /// The registers or bits in one value, which no request may part.
    pub value_cells: u16,
    /// How many values lie in a row: 1, unless it is a waveform.
    pub values: u32,
    pub deadband: Option<f64>,
    pub heartbeat: Duration,
    format: Format,
    first_byte: usize,
    waveform: Option<Waveform>,
}

#[derive(Clone, Copy, Debug)]
struct Waveform {
    sample_rate_hz: f64,
    scale: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    Waveform(Box<NewWaveform>),
    Bad(Reason),
}

impl Waveform {
    fn of(self, samples: Samples) -> NewWaveform {
        NewWaveform { time: None, counter: None, sample_rate_hz: self.sample_rate_hz, scale: self.scale, samples }
    }
}

impl Point {
    pub fn memory_bytes(&self) -> usize {
        self.values as usize * usize::from(self.value_cells) * self.table.cell_bytes()
    }

    /// What the point's own cells say. One bad sample spoils a waveform.
    pub fn decode(&self, cells: &[u8]) -> Value {
        let value_at = |at: usize| self.format.value(cells, at).unwrap_or(Err(Reason::Corrupt));
        let Some(waveform) = self.waveform else {
            return value_at(self.first_byte).map_or_else(Value::Bad, Value::Number);
        };
        let bad = (0..self.values as usize).find_map(|index| value_at(index * self.format.kind().bytes()).err());
        match (bad, self.format.samples(cells)) {
            (None, Ok(samples)) => Value::Waveform(Box::new(waveform.of(samples))),
            (bad, _) => Value::Bad(bad.unwrap_or(Reason::Corrupt)),
        }
    }
}
