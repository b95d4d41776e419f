//! `raw * scale + bias`, worked out in decimal as the datasheet means it.
//!
//! In binary, 3 × 0.1 is 0.30000000000000004. Here it is 3 ÷ 10, which rounds once, to the double that prints as 0.3.

/// Up to here every integer is a double.
const EXACT_MAX: u128 = 1 << 53;
/// Up to here every power of ten is a double.
const PLACES_MAX: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    scale: f64,
    bias: f64,
    /// `None` where scale or bias has too many digits to gain from it.
    decimal: Option<Decimal>,
}

/// Scale and bias as whole numbers over one power of ten.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Decimal {
    scale: i64,
    bias: i64,
    divisor: f64,
}

impl Scaling {
    pub const NONE: Scaling = Scaling { scale: 1.0, bias: 0.0, decimal: None };

    pub fn new(scale: f64, bias: f64) -> Scaling {
        Scaling { scale, bias, decimal: Decimal::new(scale, bias) }
    }

    pub fn apply(&self, raw: f64) -> f64 {
        if raw.fract() == 0.0 && raw.abs() <= EXACT_MAX as f64 {
            self.apply_integer((raw as i64).into())
        } else {
            raw * self.scale + self.bias
        }
    }

    /// The raw number that gives `value`.
    pub(super) fn invert(&self, value: f64) -> f64 {
        (value - self.bias) / self.scale
    }

    /// `raw` has at most 64 bits.
    pub(super) fn apply_integer(&self, raw: i128) -> f64 {
        if let Some(decimal) = self.decimal {
            let numerator = raw * i128::from(decimal.scale) + i128::from(decimal.bias);
            if numerator.unsigned_abs() <= EXACT_MAX {
                return numerator as i64 as f64 / decimal.divisor;
            }
        }
        raw as f64 * self.scale + self.bias
    }
}

impl Decimal {
    fn new(scale: f64, bias: f64) -> Option<Decimal> {
        // A double prints as the shortest decimal that names it, which is what its author typed.
        let scale = scale.to_string();
        let bias = bias.to_string();
        let [scale, bias] = [&scale, &bias].map(|text| text.split_once('.').unwrap_or((text, "")));
        let places = scale.1.len().max(bias.1.len());
        if places > PLACES_MAX {
            return None;
        }
        let shifted = |(whole, fraction): (&str, &str)| {
            let number: i64 = format!("{whole}{fraction:0<places$}").parse().ok()?;
            (u128::from(number.unsigned_abs()) <= EXACT_MAX).then_some(number)
        };
        Some(Decimal { scale: shifted(scale)?, bias: shifted(bias)?, divisor: 10u128.pow(places as u32) as f64 })
    }
}
