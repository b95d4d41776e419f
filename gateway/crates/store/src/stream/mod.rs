//! The stream: its log, its ring, its sealed segments and its waveform files. `docs/storage.md` has the formats.
//!
//! A commit is a frame in the log. The same events are kept by sensor in the log's [`Head`], which is what queries
//! read and what is sealed into a [`Segment`]. Deciding when to commit, seal or evict is left to `engine`.

pub(crate) mod compression;
mod cursors;
mod entry;
pub mod files;
mod frame;
mod head;
mod kept;
mod log;
mod outline;
mod packing;
mod parts;
#[cfg(test)]
mod properties;
mod recovery;
mod replay;
mod ring;
mod scan;
mod segment;
mod series;
mod waves;

pub use cursors::Cursors;
pub use entry::{Entry, get_change, get_sensor, put_change, put_sensor};
pub use frame::{Frame, FrameBuilder, FrameMark};
pub use head::Head;
pub use kept::{Kept, Pin};
pub use log::Log;
pub use millrace_model::codec;
pub use outline::{Extent, Outline};
pub use packing::{hash_samples, pack, unpack};
pub use parts::{Part, Parts};
pub use recovery::{Finding, Survey};
pub use ring::Ring;
pub use scan::{Scanned, Scanner, Visitor, Within};
pub use segment::Segment;
pub use waves::{StoredSamples, WaveFile, WaveReader, each_record};
