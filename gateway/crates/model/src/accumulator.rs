//! Minimum, maximum and compensated sum: the arithmetic under hourly rows, SQL's aggregates and thinned charts.
//!
//! Each piece takes numbers one at a time or merges with another of its kind, so a result does not depend on where a
//! checkpoint or a batch ended. Numbers are finite. Counting them, and storing the pieces, is left to the caller.

use crate::{Reading, Time};

/// Something that [`Extremes`] can rank by a number.
pub trait Ranked: Copy {
    fn number(&self) -> f64;

    /// Whether it replaces a maximum of the same number.
    #[inline]
    fn wins_tie(&self, _held: &Self) -> bool {
        true
    }
}

impl Ranked for f64 {
    #[inline]
    fn number(&self) -> f64 {
        *self
    }
}

impl Ranked for Reading {
    #[inline]
    fn number(&self) -> f64 {
        self.raw
    }
}

/// A maximum, and the earliest time at which it was reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Maximum {
    pub value: f64,
    pub time: Time,
}

impl Ranked for Maximum {
    #[inline]
    fn number(&self) -> f64 {
        self.value
    }

    #[inline]
    fn wins_tie(&self, held: &Maximum) -> bool {
        self.time < held.time
    }
}

/// The lowest and the highest of at least one item. Of equal minima, the first stays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extremes<Min, Max = Min> {
    pub min: Min,
    pub max: Max,
}

impl<T: Ranked> Extremes<T> {
    #[inline]
    pub fn of(item: T) -> Extremes<T> {
        Extremes { min: item, max: item }
    }

    /// `None` if there are no items.
    #[inline]
    pub fn over(mut items: impl Iterator<Item = T>) -> Option<Extremes<T>> {
        let mut extremes = Extremes::of(items.next()?);
        items.for_each(|item| extremes.merge(&Extremes::of(item)));
        Some(extremes)
    }
}

impl<Min: Ranked, Max: Ranked> Extremes<Min, Max> {
    #[inline]
    pub fn merge(&mut self, later: &Self) {
        if later.min.number() < self.min.number() {
            self.min = later.min;
        }
        let is_tie = later.max.number() == self.max.number();
        if later.max.number() > self.max.number() || (is_tie && later.max.wins_tie(&self.max)) {
            self.max = later.max;
        }
    }
}

/// A sum together with what rounding took from it (Knuth's two-sum). It can overflow; a [`Sum`] cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CompensatedSum {
    pub rounded: f64,
    pub error: f64,
}

impl CompensatedSum {
    #[inline]
    pub fn merge(&mut self, other: CompensatedSum) {
        let rounded = self.rounded + other.rounded;
        let added = rounded - self.rounded;
        let lost = (self.rounded - (rounded - added)) + (other.rounded - added);
        self.error += lost + other.error;
        self.rounded = rounded;
    }

    fn total(self) -> f64 {
        self.rounded + self.error
    }
}

/// 2^-64. No count of finite numbers overflows a sum at this scale, and a power of two rounds only the very smallest.
const SCALE: f64 = 1.0 / (1u128 << 64) as f64;

/// A compensated sum that scales itself down rather than overflow, so that every mean of finite numbers is finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub terms: CompensatedSum,
    /// Whether `terms` are as [`Sum::scaled`] gives them.
    pub is_scaled: bool,
}

impl Sum {
    #[inline]
    pub fn of(number: f64) -> Sum {
        Sum { terms: CompensatedSum { rounded: number, error: 0.0 }, is_scaled: false }
    }

    /// Of many numbers at once. It keeps four sums, so that no addition waits for the one before it.
    pub fn over(numbers: &[f64]) -> Sum {
        let (fours, rest) = numbers.as_chunks::<4>();
        let mut lanes = [CompensatedSum::default(); 4];
        for four in fours {
            for (lane, &number) in lanes.iter_mut().zip(four) {
                lane.merge(Sum::of(number).terms);
            }
        }
        let mut sum = Sum::default();
        let has_overflowed = lanes.iter().any(|lane| !lane.error.is_finite());
        if !has_overflowed {
            lanes.into_iter().for_each(|terms| sum.merge(Sum { terms, is_scaled: false }));
        }
        let one_by_one = if has_overflowed { numbers } else { rest };
        one_by_one.iter().for_each(|&number| sum.merge(Sum::of(number)));
        sum
    }

    #[inline]
    pub fn from_scaled(terms: CompensatedSum) -> Sum {
        Sum { terms, is_scaled: true }
    }

    /// The terms at a scale at which they merge without overflow.
    #[inline]
    pub fn scaled(self) -> CompensatedSum {
        if self.is_scaled {
            return self.terms;
        }
        CompensatedSum { rounded: self.terms.rounded * SCALE, error: self.terms.error * SCALE }
    }

    #[inline]
    pub fn merge(&mut self, other: Sum) {
        if !self.is_scaled && !other.is_scaled {
            let mut terms = self.terms;
            terms.merge(other.terms);
            // An overflow in any step leaves the error infinite or NaN.
            if terms.error.is_finite() {
                self.terms = terms;
                return;
            }
        }
        let mut terms = self.scaled();
        terms.merge(other.scaled());
        *self = Sum::from_scaled(terms);
    }

    /// Infinite if the true sum is beyond an `f64`.
    pub fn total(self) -> f64 {
        if self.is_scaled { self.terms.total() / SCALE } else { self.terms.total() }
    }

    pub fn mean(self, count: u64) -> f64 {
        let total = self.terms.total();
        if !self.is_scaled && total.is_finite() {
            return total / count as f64;
        }
        let mean = self.scaled().total() / count as f64 / SCALE;
        // Rounding may lift a mean of the largest numbers just past them.
        mean.clamp(f64::MIN, f64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(numbers: &[f64]) -> Sum {
        let mut sum = Sum::default();
        for &number in numbers {
            sum.merge(Sum::of(number));
        }
        sum
    }

    #[test]
    fn a_sum_survives_cancellation_and_both_ends_of_the_range() {
        assert_eq!(sum(&[1e16, 3.0, -1e16]).total(), 3.0);
        assert_eq!(sum(&[1e308, 1e308, -1e308]).total(), 1e308);
        assert_eq!(sum(&[1e308, 1e308]).total(), f64::INFINITY);
        assert_eq!(sum(&[1e308, 1e308]).mean(2), 1e308);
        assert_eq!(sum(&[f64::MIN; 4]).mean(4), f64::MIN);
        assert_eq!(sum(&[5e-324, 5e-324]).mean(2), 5e-324);
    }

    #[test]
    fn many_numbers_at_once_survive_cancellation_and_overflow() {
        assert_eq!(Sum::over(&[1e16, 3.0, -1e16].repeat(7)).total(), 21.0);
        assert_eq!(Sum::over(&[1e308; 11]).mean(11), 1e308);
    }

    #[test]
    fn a_scaled_sum_merges_with_a_plain_one_either_way() {
        let scaled = sum(&[1e308, 1e308]);
        let plain = sum(&[-1e308]);
        for (mut first, second) in [(scaled, plain), (plain, scaled)] {
            first.merge(second);
            assert_eq!(first.total(), 1e308);
        }
    }

    #[test]
    fn a_maximum_keeps_its_earliest_time() {
        let items = [(1.0, 1), (7.0, 5), (7.0, 3), (7.0, 4), (-2.0, 6)];
        let extremes = Extremes::over(items.into_iter().map(|(value, time)| Maximum { value, time: Time(time) }));
        assert_eq!(extremes.map(|it| (it.min.value, it.max.value, it.max.time)), Some((-2.0, 7.0, Time(3))));
    }
}
