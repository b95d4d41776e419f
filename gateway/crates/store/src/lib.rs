//! The store: one stream of events on disk, and the tables that are folds of it.
//!
//! The stream is the truth. A batch is acknowledged only once it is on disk, together with all that it derives, and
//! readers see nothing earlier. Tables can be thrown away and folded again. Protocols, payloads and SQL are left to other
//! crates, which write through an [`engine::Inlet`] and read through an [`engine::Outlet`] or a [`query::Reader`].
//!
//! | Module | Job | Stands on |
//! |---|---|---|
//! | [`disk`] | A flat folder of files, real or simulated | |
//! | [`stream`] | The log, the ring, segments and waveform files | `disk` |
//! | [`tables`] | The fold, and its checkpoints in redb | `stream` |
//! | [`engine`] | The one writer, and the maintenance behind it | `tables` |
//! | [`query`] | The read side | `tables` |
//! | [`follow`] | Durable cursors, and tables as feeds | `engine`, `query` |

// The tests include the fuzz targets, which know this crate by its name.
#[cfg(test)]
extern crate self as millrace_store;

pub mod disk;
pub mod engine;
pub mod follow;
pub mod query;
pub mod stream;
pub mod tables;
