//! The signal thread: all the work on waveforms that is too slow for the writer's thread.
//!
//! [`Router`] sends each batch with waveforms here, and the worker passes it on to the writer with a verdict on each
//! waveform. Nothing here writes to the disk or creates a sensor: admission does both from those verdicts.

mod in_flight;
mod placement;
mod search;
mod speeds;
mod stage;
mod worker;

pub use in_flight::InFlightBatch;
pub use stage::{NewBlock, Prepared, Wave};
pub use worker::{Router, SignalWorker};
