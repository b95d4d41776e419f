//! The fold: stored events applied to `latest`, `hourly`, the catalog, the alerts and the definitions.
//!
//! [`Tables::apply`] is the only fold. The writer runs it on each commit, recovery resumes it from the checkpoint in
//! redb, and eviction runs it over the oldest segment to move the [`Base`] on.
//!
//! The tables come in two sorts. Those with a row for each sensor, open alert or definition are whole in memory. The
//! *rollups*, hourly rows and alert transitions, grow with time: they move to redb at each checkpoint, and end at the
//! [`RetentionCutoff`]. Readings are in neither, since the stream is their only store.

mod arrivals;
mod backend;
mod base;
mod correction;
mod coverage;
mod cutoff;
mod error;
mod file;
mod fold;
mod fresh;
mod hour_tables;
mod hourly;
mod journal;
mod matches;
mod packed;
mod pauses;
mod rollups;
mod row;
mod shared_state;

pub(crate) use arrivals::RecentArrivals;
pub use backend::{Revoker, open_database};
pub use base::Evicted;
pub(crate) use base::{Base, Retention};
pub use correction::{AmendmentEvent, Correction, CorrectionRecord, LastSeen};
pub(crate) use coverage::Coverage;
pub(crate) use cutoff::{Present, RetentionCutoff};
pub use error::TableError;
pub(crate) use file::{TableFile, TableSnapshot};
pub(crate) use fold::Checkpoint;
pub use fold::Tables;
pub(crate) use fresh::FreshHours;
pub(crate) use hourly::HourKey;
pub use hourly::Hourly;
pub use journal::{Journal, JournalEntry, JournalTable};
pub(crate) use matches::Matches;
pub(crate) use packed::PackedHours;
pub(crate) use pauses::Pauses;
pub(crate) use rollups::Rollups;
pub(crate) use row::SensorRow;
pub use row::Tombstone;
pub use shared_state::State;
pub(crate) use shared_state::{SharedState, WaveFiles};
