//! Bytes to a value: the one decoder behind Modbus registers and binary MQTT payloads.
//!
//! The steps are fixed: put the bytes in order, test `invalid` on the raw bits, mask and shift, then scale and bias.
//! Where the bytes come from, and which of them belong to a point, is the caller's business.

mod encode;
mod scaling;
mod settings;
#[cfg(test)]
mod tests;
mod types;

use millrace_model::{NewReading, Reason, Time};
pub use scaling::Scaling;
pub use settings::{Code, FormatSettings, PointSettings};
use types::Class;
pub use types::{Order, Type};

/// How the bytes of one point become a value. [`FormatSettings::compile`] makes one.
#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    kind: Type,
    order: Order,
    invalid: Vec<u64>,
    field: Field,
    scaling: Scaling,
}

/// The bits of an integer that hold the value.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Field {
    lowest: u32,
    width: u32,
    signed: bool,
}

impl Field {
    fn extract(self, raw: u64) -> i128 {
        let at_top = raw << (64 - self.lowest - self.width);
        if self.signed { (at_top as i64 >> (64 - self.width)).into() } else { (at_top >> (64 - self.width)).into() }
    }

    fn sign_and_magnitude(self, raw: u64) -> i128 {
        let bits = self.extract(raw);
        let sign = 1 << (self.width - 1);
        // A single bit reads 0 or 1, whatever the type.
        if bits & sign == 0 || self.width == 1 { bits } else { sign - bits }
    }

    /// `None` if four of the bits are no decimal digit.
    fn decimal_digits(self, raw: u64) -> Option<i128> {
        let bits = self.extract(raw);
        let mut digits = (0..self.width.div_ceil(4)).rev().map(|place| (bits >> (4 * place)) & 0xF);
        digits.try_fold(0, |number, digit| (digit < 10).then_some(number * 10 + digit))
    }
}

impl Format {
    /// The whole value, unscaled.
    pub fn plain(kind: Type, order: Order) -> Format {
        let field = Field { lowest: 0, width: kind.bits(), signed: kind.class() == Class::Signed };
        Format { kind, order, invalid: Vec::new(), field, scaling: Scaling::NONE }
    }

    pub fn kind(&self) -> Type {
        self.kind
    }

    /// The value that starts at byte `at`, or why it is bad. `None` if `bytes` ends before the value does.
    pub fn value(&self, bytes: &[u8], at: usize) -> Option<Result<f64, Reason>> {
        let raw = self.order.assemble(bytes.get(at..)?.get(..self.kind.bytes())?);
        if self.invalid.contains(&raw) {
            return Some(Err(Reason::Invalid));
        }
        let value = match self.kind.class() {
            Class::Float => self.scaling.apply(self.kind.float_from_bits(raw)),
            Class::Bool => self.scaling.apply_integer((self.field.extract(raw) != 0).into()),
            Class::Signed | Class::Unsigned => self.scaling.apply_integer(self.field.extract(raw)),
            Class::SignMagnitude => self.scaling.apply_integer(self.field.sign_and_magnitude(raw)),
            Class::Bcd => match self.field.decimal_digits(raw) {
                Some(number) => self.scaling.apply_integer(number),
                None => return Some(Err(Reason::Invalid)),
            },
        };
        #[cfg(test)]
        super::panics::trip(value);
        Some(if value.is_finite() { Ok(value) } else { Err(Reason::NotFinite) })
    }

    /// [`Format::value`] as a good or bad reading.
    pub fn reading(&self, bytes: &[u8], at: usize, time: Option<Time>) -> Option<NewReading> {
        Some(match self.value(bytes, at)? {
            Ok(value) => NewReading::new(time, value),
            Err(reason) => NewReading::bad(time, reason),
        })
    }
}
