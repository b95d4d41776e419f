//! Alert logic: what a rule says, how it judges one sensor, and the life of the alerts that it raises.
//!
//! It does no I/O and reads no clock. Which rules watch which sensors, and the events that follow, are the deriver's.

mod baseline;
mod gate;
mod index;
mod iso;
mod judge;
mod latch;
mod limits;
mod open_alerts;
mod scores;
mod settings;
mod slope;
mod words;

pub(crate) use baseline::Learned;
pub(crate) use gate::{Gate, GateSettings, GateState};
pub(crate) use index::RuleIndex;
pub(crate) use iso::unit_mismatch;
pub(crate) use judge::{Judge, Sample};
pub use limits::Limits;
pub(crate) use open_alerts::{Finding, OpenAlerts, Ruling, pair_key};
pub(crate) use scores::ScorePart;
pub(crate) use settings::RuleKind;
pub use settings::RuleSettings;
