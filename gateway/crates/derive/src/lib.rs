//! The first verb: makes new events from incoming ones.
//!
//! [`Signals`] turns waveforms into features on the signal thread, and [`Deriver`] turns readings into alerts on the
//! writer's. Neither does I/O or reads a clock, so a [`Backtest`] runs the same code over stored readings. Storing
//! what they make is the engine's job.
//!
//! | Module | Its part of the deriver |
//! |---|---|
//! | `deriver` | A message's readings, from arrival to judgement |
//! | `attach` | Which rules and gates concern a sensor |
//! | `timeline` | A sensor's steady time, whatever its clock says |
//! | `rules` | How one rule judges one sensor |
//! | `watch`, `gates`, `overrides` | One rule at work on one sensor: its gates, its limits, its alert |
//! | `sources`, `origin`, `absent` | Alerts on sources, whose sensors they stand for, and sensors that never came |
//! | `neighbours`, `anomaly` | What a rule makes of a machine's sensors together |
//! | `ledger` | What outlives a restart: open alerts and definitions |
//! | `timers`, `operator`, `shelving`, `pins`, `purge` | What happens with no reading to cause it |
//! | `resume` | What is handed on when the writer recovers |
//! | `report` | Why a rule is or is not judging |
//!
//! `signals` keeps the channels. Each `channel` takes its windows to `features`, at the `speed` of their own time.

mod absent;
mod anomaly;
mod attach;
mod backtest;
mod channel;
mod deriver;
mod features;
mod gates;
mod ledger;
mod machine;
mod neighbours;
mod operator;
mod origin;
mod overrides;
mod pins;
mod purge;
mod report;
mod resume;
pub mod rules;
mod settings;
mod shelving;
mod signals;
mod sources;
mod speed;
#[cfg(test)]
mod tests;
mod timed;
mod timeline;
mod timers;
pub mod vibration;
mod warnings;
mod watch;

use std::time::Duration;

pub use backtest::Backtest;
pub use deriver::Deriver;
pub use features::{Feature, RMS, SHAFT_RPM, STATED_RPM};
pub use machine::{Band, BandRange, Machine, Speed};
use millrace_model::{Changelog, Offset, Time};
pub use operator::{Action, Refusal};
pub use origin::Origin;
pub use overrides::OverrideRow;
pub use report::{RuleState, WatchRow};
pub use settings::{PeriodicPinSettings, SensorSettings, Settings};
pub use signals::{BlockInput, Signals};
pub use sources::{Health, STORE, SourceState};
pub use speed::{SpeedReadings, SpeedSensors, StatedSpeed};
pub use timed::{Scope, Silence};
pub use warnings::Plant;

/// The present, by both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// The system clock, which may step.
    pub arrived: Time,
    /// The monotonic clock, which timers use.
    pub uptime: Duration,
}

/// One turn on the writer's thread: when it is, and where its events go. `events[i]` gets offset `next_offset + i`.
pub struct Turn<'a> {
    pub now: Moment,
    pub next_offset: Offset,
    pub events: &'a mut Vec<Changelog>,
}

impl Turn<'_> {
    /// The offset of the next event to be emitted, which serves as the id of what that event creates.
    fn offset(&self) -> Offset {
        self.next_offset + self.events.len() as u64
    }
}
