//! The write side of the store: the one writer, the inlets that lead to it, and the maintenance that keeps the disk a ring.
//!
//! A reading goes this way:
//!
//! | Step | Module | Thread |
//! |---|---|---|
//! | A batch waits for room in the queue | `inlet` | the edge's |
//! | Waveforms are timed, packed and analysed | `signal` | signal |
//! | Sensors are found, repeats dropped and rules run | `admission` | writer, or the edge's for a brief batch |
//! | The frame is appended, synced, folded and acknowledged | `writer` | writer |
//! | Logs are sealed, tables checkpointed and the oldest data evicted | `maintenance` | maintenance |
//!
//! Each thread is a loop of turns over a disk and clocks that it is given, so `simulation` runs the very same loops, in
//! turn on one thread. `handle` starts and stops them. Answering questions is left to [`crate::query`].
//!
//! Locks are taken in this order: the runner, maintenance, the shared state, a head.

mod admission;
mod backup;
mod clock;
mod correction;
mod failpoints;
mod forecast;
mod handle;
mod inlet;
mod maintenance;
mod outlet;
mod people;
mod settings;
mod shared;
mod signal;
#[cfg(test)]
mod simulation;
mod time_source;
mod verify;
mod writer;

pub use admission::AdmissionError;
pub use backup::{RESTORED_VIEWS, empty_volume, restore, restore_onto};
pub use correction::Corrected;
pub use forecast::Forecast;
pub use handle::{Engine, Stats};
pub use inlet::{Ingest, Inlet, Room, StoreError, Submission, Ticket, Urgency};
pub use maintenance::{OpenError, Progress};
pub use outlet::Outlet;
pub use people::EditError;
pub use settings::{Limits, StoreSettings};
pub use verify::{Verdict, rebuild, verify, verify_volume};
