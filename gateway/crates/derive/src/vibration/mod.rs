//! Signal maths: blocks joined into windows, a window's features and spectra, the shaft's speed, and
//! bearing diagnosis.
//!
//! It does no I/O, reads no clock and knows no sensor names. `derive` turns its numbers into readings.

mod bands;
mod bearing;
mod defect;
mod diagnosis;
mod features;
mod joiner;
mod order_spectrum;
mod rotation;
mod shaft;
mod spectrum;
#[cfg(test)]
mod tests;
mod unit;

pub use bearing::{Bearing, BearingChoice, BearingSettings, Frequencies};
pub use diagnosis::{Diagnosis, Score, Track};
pub use features::{Analyser, Signal};
pub use joiner::{Joiner, Window};
pub use rotation::Rotation;
pub use shaft::Shaft;
pub use spectrum::{Spectrum, SpectrumKind};
pub(crate) use unit::STANDARD_GRAVITY;
pub use unit::metres_per_second_squared;

/// In a window with fewer, the shaft's orders blur into each other and into the bearing's.
pub(crate) const REVOLUTIONS_MIN: f64 = 5.0;
