//! One sensor's hour, summed up so that two summaries merge in any grouping.
//!
//! The arithmetic is the model's, which SQL uses too. This adds the stored form. Readings without a value are not counted.

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{CompensatedSum, Extremes, Maximum, SensorId, Sum, Time};

/// The hour comes first, since retention cuts by the hour.
pub type HourKey = (i32, SensorId);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hourly {
    pub extremes: Extremes<f64, Maximum>,
    /// At least 1.
    pub count: u64,
    /// Always scaled, as it is stored, so that a mean does not depend on where the checkpoints fell.
    scaled_sum: CompensatedSum,
}

impl Hourly {
    #[inline]
    pub fn of(time: Time, value: f64) -> Hourly {
        let extremes = Extremes { min: value, max: Maximum { value, time } };
        Hourly { extremes, count: 1, scaled_sum: Sum::of(value).scaled() }
    }

    #[inline]
    pub fn merge(&mut self, other: &Hourly) {
        self.extremes.merge(&other.extremes);
        self.count += other.count;
        self.scaled_sum.merge(other.scaled_sum);
    }

    pub fn mean(&self) -> f64 {
        let mean = Sum::from_scaled(self.scaled_sum).mean(self.count);
        // Rounding must not put it outside the readings.
        mean.max(self.extremes.min).min(self.extremes.max.value)
    }

    pub(super) fn put(&self, hour: i32, out: &mut Vec<u8>) {
        let Extremes { min, max } = self.extremes;
        out.varint(self.count);
        out.value(max.value);
        out.time(max.time, Time::from_hour(hour));
        // A single reading is its own minimum and sum.
        if self.count > 1 {
            out.value(min);
            out.raw(&self.scaled_sum.rounded.to_le_bytes());
            // It has few significant bits, so with its mantissa's bytes reversed it is a short number.
            out.varint(self.scaled_sum.error.to_bits().swap_bytes());
        }
    }

    pub(super) fn get(hour: i32, input: &mut Input<'_>) -> Decoded<Hourly> {
        let count = input.varint()?;
        let max = input.value()?;
        let max_time = input.time(Time::from_hour(hour))?;
        let mut row = Hourly { count, ..Hourly::of(max_time, max) };
        if count > 1 {
            row.extremes.min = input.value()?;
            row.scaled_sum.rounded = f64::from_le_bytes(input.array()?);
            row.scaled_sum.error = f64::from_bits(input.varint()?.swap_bytes());
        }
        Ok(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold(values: &[f64]) -> Hourly {
        let mut row = Hourly::of(Time(0), values[0]);
        values[1..].iter().for_each(|&value| row.merge(&Hourly::of(Time(0), value)));
        row
    }

    #[test]
    fn a_mean_survives_cancellation_and_huge_values() {
        assert_eq!(fold(&[1e16, 3.0, -1e16]).mean(), 1.0);
        assert_eq!(fold(&[f64::MAX, f64::MAX]).mean(), f64::MAX);
    }

    #[test]
    fn a_mean_does_not_depend_on_the_grouping() {
        let mut random = fastrand::Rng::with_seed(1);
        let values: Vec<f64> = (0..1000).map(|_| random.f64() * 100.0).collect();
        for cut in 1..values.len() {
            let mut merged = fold(&values[cut..]);
            merged.merge(&fold(&values[..cut]));
            assert_eq!(merged.mean(), fold(&values).mean());
        }
    }
}
