//! The one writer, the doors that lead to it, and the upkeep that keeps the disk a ring.
//!
//! Three threads do the work. The signal thread places, packs and analyses waveforms. The writer's thread admits,
//! derives, appends, syncs and folds. The keeper's thread seals, checkpoints and evicts. Each only drives a plain
//! struct ([`SignalStage`], [`Writer`], [`Keeper`]) that takes the time as an argument, so the crash simulation runs
//! the same code on one thread.

mod admission;
mod backup;
mod budget;
mod checkpoint;
mod clock;
mod eviction;
mod handle;
mod inlet;
mod keeper;
mod placement;
mod recovery;
mod repeats;
mod roster;
mod runner;
mod settings;
mod sieve;
mod signal;
#[cfg(test)]
mod simulation;
mod verify;
mod writer;

pub use backup::restore;
pub use handle::{Engine, Stats};
pub use inlet::{Ingest, Inlet, StoreError, Submission, Ticket, Urgency};
pub use keeper::Keeper;
pub use recovery::{OpenError, Progress};
pub use settings::{Limits, StoreSettings};
pub use signal::SignalStage;
pub use verify::{Verdict, rebuild, verify};
pub use writer::Writer;
