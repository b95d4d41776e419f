//! The stream: its log, its ring, its sealed segments and its waveform files. `docs/internals/formats.md` has the formats.
//!
//! A commit is a frame in the log. The same events are kept by sensor in the log's [`Head`], which is what queries
//! read and what is sealed into a [`Segment`]. Deciding when to commit, seal or evict is left to `engine`.
//!
//! | Word | Meaning |
//! |---|---|
//! | fact | A reading or a waveform block: an event that has a sensor and a time |
//! | changelog | Any other event: a sensor, a tombstone, an alert or a definition |
//! | part | A head or a segment |
//! | column | Some of one sensor's facts, which are decoded together |
//! | `after`, `last`, `up_to` | A range of offsets leaves out `after`, and includes its other end |

mod amended_scan;
mod amendments;
mod chunk;
pub mod compression;
mod cursors;
mod entry;
pub mod files;
mod form;
mod frame;
mod head;
mod journal;
mod log;
mod outline;
mod packing;
mod parts;
mod pinned;
mod plain;
#[cfg(test)]
mod properties;
mod recovery;
mod replay;
mod ring;
mod runs;
mod scan;
mod segment;
mod series;
mod texts;
mod waves;

pub(crate) use amendments::{Amendment, Amendments, Effect};
pub use cursors::Cursors;
pub use entry::Entry;
pub(crate) use entry::{get_change, get_sensor, put_change, put_sensor};
pub use frame::Frame;
pub(crate) use frame::{FrameBuilder, FrameMark, FrameReader};
pub(crate) use head::Head;
pub use journal::{Journal, Record, RecordKey, Saved};
pub(crate) use log::Log;
pub use millrace_model::codec;
pub(crate) use outline::{Extent, Outline};
pub(crate) use packing::hash_samples;
pub use packing::{pack, unpack};
pub(crate) use parts::{Part, Parts};
pub(crate) use pinned::PinnedFile;
pub(crate) use plain::PlainReadings;
pub(crate) use recovery::{Finding, Survey};
pub(crate) use ring::Ring;
pub(crate) use scan::{Scanned, Scanner, Visitor, Within};
pub(crate) use segment::Segment;
#[cfg(test)]
pub(crate) use waves::each_record;
pub(crate) use waves::{StoredSamples, WaveFile, WaveReader};
