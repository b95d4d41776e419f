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
//! | `ledger` | What outlives a restart: open alerts and definitions |
//! | `timers`, `operator`, `pins`, `purge` | What happens with no reading to cause it |
//! | `resume` | What is handed on when the writer recovers |
//! | `report` | Why a rule is or is not judging |

mod attach;
mod backtest;
mod deriver;
mod features;
mod ledger;
mod operator;
mod pins;
mod purge;
mod report;
mod resume;
pub mod rules;
mod settings;
mod signals;
#[cfg(test)]
mod tests;
mod timed;
mod timeline;
mod timers;
pub mod vibration;

use std::time::Duration;

pub use backtest::Backtest;
pub use deriver::Deriver;
pub use features::Feature;
use millrace_model::{Changelog, Offset, Time};
pub use operator::{Action, Refusal};
pub use report::{RuleState, WatchRow};
pub use settings::{Machine, PeriodicPinSettings, SensorSettings, Settings, Speed};
pub use signals::{BlockInput, Signals};
pub use timed::{Scope, Silence};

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
