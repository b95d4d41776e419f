//! Bounds on the values of some readings, so that a query can pass them over unread.

/// The values from `min` to `max`, both included, and perhaps no value at all, which SQL calls NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueRange {
    pub min: f64,
    pub max: f64,
    pub has_null: bool,
}

impl ValueRange {
    pub const EMPTY: ValueRange = ValueRange { min: f64::INFINITY, max: f64::NEG_INFINITY, has_null: false };
    /// Also what stands for bounds that are not known.
    pub const ALL: ValueRange = ValueRange { min: f64::NEG_INFINITY, max: f64::INFINITY, has_null: true };

    pub fn over(values: impl IntoIterator<Item = Option<f64>>) -> ValueRange {
        let mut range = ValueRange::EMPTY;
        values.into_iter().for_each(|value| range.include(value));
        range
    }

    #[inline]
    pub fn include(&mut self, value: Option<f64>) {
        match value {
            // Values are finite, so these need not mind NaN as `f64::min` does.
            Some(number) => {
                self.min = if number < self.min { number } else { self.min };
                self.max = if number > self.max { number } else { self.max };
            }
            None => self.has_null = true,
        }
    }

    #[inline]
    pub fn contains(&self, value: Option<f64>) -> bool {
        value.map_or(self.has_null, |number| self.min <= number && number <= self.max)
    }

    pub fn intersection(&self, other: &ValueRange) -> ValueRange {
        let has_null = self.has_null && other.has_null;
        ValueRange { min: self.min.max(other.min), max: self.max.min(other.max), has_null }
    }

    pub fn has_numbers(&self) -> bool {
        self.min <= self.max
    }

    pub fn overlaps(&self, other: &ValueRange) -> bool {
        let shared = self.intersection(other);
        shared.has_numbers() || shared.has_null
    }
}
