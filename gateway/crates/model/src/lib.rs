//! The vocabulary that every floor shares: times, sensors, readings, events, and batches on their way in.
//!
//! Nothing here does I/O, and only [`Time::now`] reads a clock.

mod alert;
mod batch;
mod catalog_change;
pub mod codec;
mod event;
mod labels;
mod matcher;
mod panic;
mod reading;
mod selector;
mod sensor;
mod sensor_map;
pub mod settings;
pub mod text;
mod time;
mod waveform;

pub use alert::{Alert, AlertEvent, BearingFault, Condition, Evidence, Remark, Severity, Transition};
pub use batch::{Batch, Item, NewReading, Receipt, Rejection};
pub use catalog_change::CatalogChange;
pub use event::{Body, Changelog, Definition, Event, Gap, Kind, Kinds, Offset, StreamId};
pub use labels::{Hint, Label, LabelText, Labels};
pub use matcher::Matcher;
pub use panic::{Panic, catch_panic};
pub use reading::{Quality, Reading, Reason};
pub use selector::{Pattern, Selector};
pub use sensor::{Meta, NameError, SensorId, SensorInfo, check_name};
pub use sensor_map::SensorMap;
pub use time::{Span, Time, TimeError};
pub use waveform::{Counter, Location, NewWaveform, Samples, WaveBlock};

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
    distances.filter(|(distance, known)| *distance <= known.len().max(3) / 3).min().map(|(_, known)| known)
}
