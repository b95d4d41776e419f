//! Alert logic: what a rule says, how it judges one sensor, and the life of the alerts that it raises.
//!
//! It does no I/O and reads no clock. Which rules watch which sensors, and the events that follow, are `derive`'s.

mod baseline;
mod book;
mod gate;
mod index;
mod iso;
mod judge;
mod latch;
mod limits;
mod scores;
mod settings;
mod slope;
mod words;

pub use baseline::Learned;
pub use book::{Book, Finding, Note, Ruling, pair_key};
pub use gate::{Gate, GateSettings, Passage};
pub use index::RuleIndex;
pub use iso::unit_mismatch;
pub use judge::{Judge, Sample};
pub use limits::Limits;
pub use scores::ScorePart;
pub use settings::{RuleKind, RuleSettings};
