//! Signal maths: blocks joined into windows, a window's features and spectra, and bearing diagnosis.
//!
//! It does no I/O, reads no clock and knows no sensor names. `derive` turns its numbers into readings.

mod bearing;
mod defect;
mod diagnosis;
mod features;
mod joiner;
mod spectrum;
#[cfg(test)]
mod tests;
mod unit;

pub(crate) use bearing::Bearing;
pub use bearing::Frequencies;
pub(crate) use diagnosis::Score;
pub use features::{Analyser, Signal};
pub use joiner::{Joiner, Window};
pub use spectrum::{Spectrum, SpectrumKind};
pub(crate) use unit::STANDARD_GRAVITY;
pub use unit::metres_per_second_squared;
