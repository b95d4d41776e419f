//! The fold: stored events applied to `latest`, `hourly`, the catalog, the alerts and the definitions.
//!
//! [`Tables::apply`] is the only fold. The writer runs it on each commit, recovery resumes it from the checkpoint in
//! redb, and eviction runs it over the oldest segment to move the [`Base`] on.

mod backend;
mod base;
mod coverage;
mod error;
mod file;
mod floors;
mod fold;
mod fresh;
mod history;
mod hour_tables;
mod hourly;
mod matches;
mod packed;
mod published;
mod row;

pub use backend::{Revoker, open_database};
pub use base::{Base, Evicted, Retention};
pub use coverage::Coverage;
pub use error::TableError;
pub use file::{StoredAlert, TableFile, TableSnapshot};
pub use floors::{Floors, Present};
pub use fold::{Checkpoint, Tables};
pub use fresh::FreshHours;
pub use history::History;
pub use hourly::{HourKey, Hourly};
pub use matches::Matches;
pub use packed::PackedHours;
pub use published::{Published, State, WaveFiles};
pub use row::{SensorRow, Tombstone};
