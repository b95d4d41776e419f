//! The one writer, the doors that lead to it, and the maintenance that keeps the disk a ring.
//!
//! Three threads do the work. The signal thread places, packs and analyses waveforms. The writer's thread admits,
//! derives, appends, syncs and folds. The maintenance thread seals, checkpoints and evicts. Each is a loop of turns
//! over a disk and clocks that it is given, so the simulation runs the very same loops, in turn on one thread.

mod admission;
mod backup;
mod clock;
mod failpoints;
mod handle;
mod inlet;
mod maintenance;
mod settings;
mod shared;
mod signal;
#[cfg(test)]
mod simulation;
mod time_source;
mod verify;
mod writer;

pub use backup::restore;
pub use handle::{Engine, Stats};
pub use inlet::{Ingest, Inlet, StoreError, Submission, Ticket, Urgency};
pub use maintenance::{OpenError, Progress};
pub use settings::{Limits, StoreSettings};
pub use verify::{Verdict, rebuild, verify, verify_volume};
