//! One sensor's hour, summed up so that two summaries merge in any grouping.

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{SensorId, Time};

/// The hour comes first, since history is cut by the hour.
pub type HourKey = (i32, SensorId);

/// Sums are kept scaled down by 2^-64, so that no number of finite values overflows one.
const SUM_SCALE: f64 = 1.0 / (1u128 << 64) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hourly {
    pub max: f64,
    /// The earliest time at which the maximum was reached.
    pub max_time: Time,
    pub min: f64,
    pub count: u64,
    sum: f64,
    /// What rounding took from `sum`. With it, a mean does not depend on where the checkpoints fell.
    sum_error: f64,
}

impl Hourly {
    pub fn of(time: Time, value: f64) -> Hourly {
        Hourly { max: value, max_time: time, min: value, count: 1, sum: value * SUM_SCALE, sum_error: 0.0 }
    }

    #[inline]
    pub fn merge(&mut self, other: &Hourly) {
        if other.max > self.max || (other.max == self.max && other.max_time < self.max_time) {
            (self.max, self.max_time) = (other.max, other.max_time);
        }
        self.min = self.min.min(other.min);
        self.count += other.count;
        let sum = self.sum + other.sum;
        let added = sum - self.sum;
        self.sum_error += (self.sum - (sum - added)) + (other.sum - added) + other.sum_error;
        self.sum = sum;
    }

    pub fn mean(&self) -> f64 {
        ((self.sum + self.sum_error) / self.count as f64 / SUM_SCALE).max(self.min).min(self.max)
    }

    pub(super) fn put(&self, hour: i32, out: &mut Vec<u8>) {
        out.varint(self.count);
        out.value(self.max);
        out.time(self.max_time, Time::from_hour(hour));
        if self.count > 1 {
            out.value(self.min);
            out.raw(&self.sum.to_le_bytes());
            // It has few significant bits, so with its mantissa's bytes reversed it is a short number.
            out.varint(self.sum_error.to_bits().swap_bytes());
        }
    }

    pub(super) fn get(hour: i32, input: &mut Input<'_>) -> Decoded<Hourly> {
        let (count, max) = (input.varint()?, input.value()?);
        let mut row = Hourly { count, ..Hourly::of(input.time(Time::from_hour(hour))?, max) };
        if count > 1 {
            (row.min, row.sum) = (input.value()?, f64::from_le_bytes(input.array()?));
            row.sum_error = f64::from_bits(input.varint()?.swap_bytes());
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
