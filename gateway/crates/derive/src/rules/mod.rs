//! Alert logic: what a rule says, how it judges one sensor, and the life of the alerts that it raises.
//!
//! It does no I/O and reads no clock. Which rules watch which sensors, and the events that follow, are the deriver's.

mod baseline;
mod bearing;
mod drift;
mod gate;
mod index;
mod iso;
mod judge;
mod latch;
mod learning;
mod levels;
mod limits;
pub(crate) mod message;
mod one_or_many;
mod open_alerts;
mod overrides;
mod scores;
mod settings;
mod slope;
mod state;
pub(crate) mod template;
mod unbalance;
mod words;

pub(crate) use bearing::{Heard, severity_at};
pub(crate) use drift::{Drift, ROUNDS};
pub(crate) use gate::{Gate, GateSettings, GateState, WhenGated};
pub(crate) use index::RuleIndex;
pub(crate) use iso::unit_mismatch;
pub(crate) use judge::{Judge, Sample};
pub(crate) use latch::{Latch, Sighting};
pub(crate) use learning::Learned;
pub use limits::Limits;
pub(crate) use open_alerts::{Finding, OpenAlerts, Ruling, pair_key, split_key};
pub use overrides::OverrideSettings;
pub(crate) use scores::WindowPart;
pub use settings::RuleKind;
pub use settings::RuleSettings;
pub(crate) use state::StateValue;
pub(crate) use words::duration;
