//! A value to bytes: the inverse of [`Format::value`], for the registers that the gateway serves.

use super::Format;
use super::types::Class;

impl Format {
    /// The bytes that read as `value`, or as the nearest that the type holds. It ignores `bit` and `bits`.
    ///
    /// No value, or one beyond the type's range, gives the first `invalid` code. Without such a code it gives NaN, the
    /// lowest number of a signed type, or all bits set.
    pub fn encode(&self, value: Option<f64>) -> Vec<u8> {
        let raw = value.and_then(|value| self.raw_bits(self.scaling.invert(value)));
        let raw = raw.or(self.invalid.first().copied()).unwrap_or_else(|| self.usual_invalid_code());
        let unused = size_of::<u64>() - self.kind.bytes();
        // Each order is its own inverse.
        self.order.assemble(&raw.to_be_bytes()[unused..]).to_be_bytes()[unused..].to_vec()
    }

    fn raw_bits(&self, number: f64) -> Option<u64> {
        let whole = number.round() as i128;
        let sign = 1i128 << (self.kind.bits() - 1);
        let bits = match self.kind.class() {
            Class::Float => {
                let bits = self.kind.float_to_bits(number);
                return self.kind.float_from_bits(bits).is_finite().then_some(bits);
            }
            Class::Bool => Some(i128::from(number != 0.0)),
            Class::Unsigned => (0..2 * sign).contains(&whole).then_some(whole),
            Class::Signed => (-sign..sign).contains(&whole).then_some(whole),
            Class::SignMagnitude => {
                (1 - sign..sign).contains(&whole).then(|| if whole < 0 { sign - whole } else { whole })
            }
            // Decimal digits, read as hex, are BCD.
            Class::Bcd => i128::from_str_radix(&whole.to_string(), 16).ok().filter(|bits| (0..2 * sign).contains(bits)),
        };
        bits.map(|bits| bits as u64)
    }

    fn usual_invalid_code(&self) -> u64 {
        match self.kind.class() {
            Class::Float => self.kind.float_to_bits(f64::NAN),
            Class::Signed => 1 << (self.kind.bits() - 1),
            Class::Bool | Class::Unsigned | Class::SignMagnitude | Class::Bcd => u64::MAX,
        }
    }
}
