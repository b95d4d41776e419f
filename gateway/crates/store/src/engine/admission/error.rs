//! Why one item or message is not stored. The sender is told in its receipt, and the store goes on.
//!
//! Sending the same again does not help, unlike after most of the errors in [`crate::engine::StoreError`].

use millrace_model::settings::Size;
use millrace_model::{MetaError, NameError, Panic, Time, quote};

use super::catalog::NoRoom;

#[derive(Clone, Debug, thiserror::Error)]
pub enum AdmissionError {
    #[error(transparent)]
    Name(#[from] NameError),
    /// A unit or tags beyond their limits.
    #[error(transparent)]
    Meta(#[from] MetaError),
    #[error(transparent)]
    CatalogFull(#[from] NoRoom),
    #[error("{} would be a new sensor, and its source has made as many as it may", quote(sensor))]
    SourceQuota { sensor: String },
    #[error("the text of {} is longer than 1 KiB", quote(sensor))]
    TextTooLong { sensor: String },
    /// Backfill has no arrival time worth falling back on.
    #[error("the time {claimed} of {} is before 2000 or more than max_future ahead", quote(sensor))]
    BackfillTime { sensor: String, claimed: Time },
    #[error("a message may hold {readings_max} readings with this readings_size: send it in parts")]
    TooManyReadings { readings_max: u64 },
    #[error("a message's samples may fill {windows_max} windows: send it in parts, or set a longer `window`")]
    TooManyWindows { windows_max: usize },
    #[error("a message's samples may take a quarter of waveforms_size, {limit}")]
    TooManySamples { limit: Size },
    #[error("the waveform has not passed the signal stage")]
    NotPrepared,
    #[error("the waveform of {} is not stored, after {panic}", quote(sensor))]
    WaveformPanicked { sensor: String, panic: Panic },
    #[error("the message with {} is not stored, after {panic}", quote(sensor))]
    MessagePanicked { sensor: String, panic: Panic },
    /// No one message can be blamed.
    #[error("the message is not stored, after {0}")]
    BatchPanicked(Panic),
}
