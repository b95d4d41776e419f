//! The vocabulary that every layer shares: times, sensors, readings, events, and batches on their way in.
//!
//! A decoder fills a [`Batch`] with [`NewReading`]s, which name their sensors. The writer turns them into [`Event`]s,
//! which have an [`Offset`] and a [`SensorId`]. Everything else in the gateway reads events, or tables folded from them.
//!
//! Nothing here does I/O, and only [`Time::now`] reads a clock.

mod accumulator;
mod alert;
mod batch;
mod board;
mod buckets;
mod catalog_change;
pub mod codec;
mod definition;
mod event;
mod labels;
mod matcher;
mod meaning;
mod panic;
mod people;
mod pin;
mod reading;
mod selector;
mod sensor;
mod sensor_map;
pub mod settings;
mod stored_alert;
mod tags;
pub mod text;
mod time;
mod value_range;
mod waveform;

pub use accumulator::{CompensatedSum, Extremes, Maximum, Ranked, Sum};
pub use alert::{
    Alert, AlertEvent, BearingFault, Condition, Evidence, Note, NoteTooLong, Remark, Severity, Stage, StandsFor,
    Transition,
};
pub use batch::{Batch, Item, ItemError, NewReading, NewText, Otherwise, Receipt, Rejection, UntakenText};
pub use board::{Board, BoardError, BoardItem, BoardItemKind};
pub use buckets::{BucketError, Buckets, Every, ResampleQuery};
pub use catalog_change::CatalogChange;
pub use definition::{Definition, DefinitionError, DefinitionKind};
pub use event::{Body, Changelog, Event, Gap, Kind, Kinds, Offset, StreamId};
pub use jiff::tz::TimeZone;
pub use labels::{Hint, Label, LabelText, Labels};
pub use matcher::Matcher;
pub use meaning::{Reporting, SensorType, States};
pub use panic::{Panic, catch_panic};
pub use people::{AuditAction, AuditRecord, ConfigFragment, RuleOverride, SensorNote};
pub use pin::{PeriodicPin, Pin, PinDefinition};
pub use reading::{Quality, Reading, Reason, Text};
pub use selector::{Pattern, Selector};
pub use sensor::{Meta, MetaError, NameError, SensorId, SensorInfo, UnitChange, check_name, machine_of};
pub use sensor_map::SensorMap;
pub use tags::Tags;
pub use time::{Span, Time, TimeError};
pub use value_range::ValueRange;
pub use waveform::{Counter, Location, NewWaveform, Samples, WaveBlock, WaveformError};

/// The largest MQTT payload or HTTP body, after decompression.
pub const MESSAGE_BYTES_MAX: usize = 16 << 20;

/// The start of a user's text, quoted and escaped, for an error message or a log line.
pub fn quote(text: &str) -> String {
    const CHARS_MAX: usize = 80;
    match text.char_indices().nth(CHARS_MAX) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The known word that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.get(..word.floor_char_boundary(64))?.to_lowercase();
    let distances = known.into_iter().map(|known| (strsim::osa_distance(&word, known), known));
    // One slip in three letters is still a misspelling.
    let close = distances.filter(|(distance, known)| *distance <= known.len().max(3) / 3);
    close.min().map(|(_, known)| known)
}
