//! Values as integers, so that neighbouring values differ by little. A form gives each value that it holds back bit for bit.

use millrace_model::codec::{POWERS_OF_TEN, decimal, is_f32, scale_exactly};

/// Its code, which is stored. Those below the two named ones are the number of decimal places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Form(pub u8);

/// Flips a float's bits so that they sort as it does.
fn ordered(bits: i64, magnitude_mask: i64) -> i64 {
    if bits < 0 { bits ^ magnitude_mask } else { bits }
}

impl Form {
    pub const F32_BITS: Form = Form(14);
    pub const F64_BITS: Form = Form(15);

    /// The shortest form that holds the value, and the value in it.
    pub fn shortest(value: f64) -> (Form, i64) {
        match decimal(value) {
            Some((digits, places)) => (Form(places as u8), digits),
            None if is_f32(value) => (Form::F32_BITS, Form::f32_bits(value)),
            None => (Form::F64_BITS, Form::f64_bits(value)),
        }
    }

    #[inline]
    pub fn f32_bits(value: f64) -> i64 {
        ordered(((value as f32).to_bits() as i32).into(), i32::MAX.into())
    }

    #[inline]
    pub fn f64_bits(value: f64) -> i64 {
        ordered(value.to_bits() as i64, i64::MAX)
    }

    /// `None` if the form does not hold the value.
    #[inline]
    pub fn integer(self, value: f64) -> Option<i64> {
        match usize::from(self.0) {
            places if places < POWERS_OF_TEN.len() => scale_exactly(value, places),
            _ if self == Form::F32_BITS => is_f32(value).then(|| Form::f32_bits(value)),
            _ => Some(Form::f64_bits(value)),
        }
    }

    #[inline]
    pub fn value(self, integer: i64) -> f64 {
        match POWERS_OF_TEN.get(usize::from(self.0)) {
            Some(divisor) => integer as f64 / divisor,
            None if self == Form::F32_BITS => f32::from_bits(ordered(integer, i32::MAX.into()) as u32).into(),
            None => f64::from_bits(ordered(integer, i64::MAX) as u64),
        }
    }
}
