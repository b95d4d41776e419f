//! The one writer, the doors that lead to it, and the upkeep that keeps the disk a ring.
//!
//! Three threads do the work. The signal thread places, packs and analyses waveforms. The writer's thread admits,
//! derives, appends, syncs and folds. The keeper's thread seals, checkpoints and evicts. Each is a loop of turns
//! over a disk and clocks that it is given, so the simulation runs the very same loops, in turn on one thread.

mod admission;
mod ages;
mod backfill;
mod backup;
mod budget;
mod checkpoint;
mod clock;
mod draft;
mod eviction;
mod flight;
mod handle;
mod inlet;
mod maintenance;
mod pacing;
mod placement;
mod recovery;
mod refit;
mod repeats;
mod roster;
mod runner;
mod settings;
mod shared;
mod signal;
mod signal_worker;
#[cfg(test)]
mod simulation;
mod time_source;
mod traps;
mod verify;
mod writer;

pub use backup::restore;
pub use handle::{Engine, Stats};
pub use inlet::{Ingest, Inlet, StoreError, Submission, Ticket, Urgency};
#[cfg(test)]
use maintenance::Maintenance;
pub use recovery::{OpenError, Progress};
pub use settings::{Limits, StoreSettings};
pub use verify::{Verdict, rebuild, verify, verify_volume};
pub use writer::Writer;
