//! One point of a device: where it lies, and what its bytes mean.

mod settings;
mod text;

use std::time::Duration;

use millrace_decode::point::Format;
use millrace_model::{NewWaveform, Reason, Samples};
pub use settings::{Inherited, PointSettings};

use self::text::TextFormat;
use super::Table;

/// Up to here every power of ten is exact. SunSpec's code for a missing scale factor, -32768, lies far beyond.
const EXPONENT_MAX: f64 = 22.0;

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
    /// The sensor of the point that gives this one's power of ten.
    pub exponent: Option<String>,
    format: Format,
    text: Option<TextFormat>,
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
    Text(String),
    Waveform(Box<NewWaveform>),
    Bad(Reason),
}

impl Value {
    /// A number is no better than its exponent.
    pub fn times_ten_to(self, exponent: &Value) -> Value {
        let Value::Number(number) = self else { return self };
        match *exponent {
            Value::Number(exponent) if exponent.fract() == 0.0 && exponent.abs() <= EXPONENT_MAX => {
                let power = 10u128.pow(exponent.abs() as u32) as f64;
                // Dividing rounds once, so that 3 × 10⁻¹ reads 0.3.
                Value::Number(if exponent < 0.0 { number / power } else { number * power })
            }
            Value::Bad(reason) => Value::Bad(reason),
            _ => Value::Bad(Reason::Invalid),
        }
    }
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

    pub fn is_text(&self) -> bool {
        self.text.is_some()
    }

    /// Whether its own cells give one number, so that it can be another point's exponent.
    pub fn is_plain_number(&self) -> bool {
        self.text.is_none() && self.waveform.is_none() && self.exponent.is_none()
    }

    /// What the point's own cells say. One bad sample spoils a waveform.
    pub fn decode(&self, cells: &[u8]) -> Value {
        if let Some(text) = self.text {
            return text.decode(cells).map_or(Value::Bad(Reason::Invalid), Value::Text);
        }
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
