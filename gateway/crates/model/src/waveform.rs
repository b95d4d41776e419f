//! Blocks of samples: as they arrive, and as the stream remembers them.
//!
//! Samples are too large for the stream. They go to waveform files, and the event holds their [`Location`].

use std::time::Duration;

use serde::Serialize;

use super::{Offset, Time};

/// Samples exactly as they were sent, before `scale`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Samples {
    Int(Vec<i32>),
    F32(Vec<f32>),
    F64(Vec<f64>),
}

impl Samples {
    /// The most samples in one block.
    pub const COUNT_MAX: usize = 4 << 20;

    pub fn len(&self) -> usize {
        match self {
            Samples::Int(samples) => samples.len(),
            Samples::F32(samples) => samples.len(),
            Samples::F64(samples) => samples.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn for_each(&self, mut visit: impl FnMut(f64)) {
        match self {
            Samples::Int(samples) => samples.iter().for_each(|&sample| visit(sample.into())),
            Samples::F32(samples) => samples.iter().for_each(|&sample| visit(sample.into())),
            Samples::F64(samples) => samples.iter().for_each(|&sample| visit(sample)),
        }
    }

    pub fn scaled(&self, scale: f64) -> Vec<f64> {
        let mut scaled = Vec::with_capacity(self.len());
        self.for_each(|sample| scaled.push(sample * scale));
        scaled
    }

    /// The largest absolute sample, or NaN if any sample is not finite.
    pub fn peak(&self) -> f64 {
        let mut peak = 0.0f64;
        let mut finite = true;
        self.for_each(|sample| {
            peak = peak.max(sample.abs());
            finite &= sample.is_finite();
        });
        if finite { peak } else { f64::NAN }
    }

    pub fn memory_bytes(&self) -> usize {
        self.len() * if matches!(self, Samples::F64(_)) { 8 } else { 4 }
    }
}

/// How a device with no clock says where a block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    pub boot: u64,
    pub sample_index: u64,
}

/// A block as a device sent it.
#[derive(Clone, Debug, PartialEq)]
pub struct NewWaveform {
    /// Of the first sample. With neither this nor `counter`, the block is timed by its arrival.
    pub time: Option<Time>,
    pub counter: Option<Counter>,
    pub sample_rate_hz: f64,
    pub scale: f64,
    pub samples: Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum WaveformError {
    #[error("sample_rate_hz is {0}, and must lie between 0.001 and 1e9")]
    SampleRate(f64),
    #[error("scale is {0}, and must be a finite number other than 0")]
    Scale(f64),
    #[error("a waveform has {0} samples, and must have from 1 to {max}", max = Samples::COUNT_MAX)]
    SampleCount(usize),
}

impl NewWaveform {
    pub fn check(&self) -> Result<(), WaveformError> {
        if !(1e-3..=1e9).contains(&self.sample_rate_hz) {
            return Err(WaveformError::SampleRate(self.sample_rate_hz));
        }
        if !self.scale.is_finite() || self.scale == 0.0 {
            return Err(WaveformError::Scale(self.scale));
        }
        if !(1..=Samples::COUNT_MAX).contains(&self.samples.len()) {
            return Err(WaveformError::SampleCount(self.samples.len()));
        }
        Ok(())
    }
}

/// Where a block's packed samples lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub file: u64,
    pub position: u64,
    pub bytes: u32,
}

/// A stored block, without its sensor and its samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaveBlock {
    pub offset: Offset,
    pub time: Time,
    /// What a wrong device clock said.
    pub claimed: Option<Time>,
    pub counter: Option<Counter>,
    pub sample_rate_hz: f64,
    pub scale: f64,
    pub count: u32,
    /// Of the rate, the scale and the samples; it identifies repeats.
    pub hash: u64,
    pub location: Location,
}

impl WaveBlock {
    /// When the sample after its last is due.
    pub fn end(&self) -> Time {
        let length = Duration::try_from_secs_f64(f64::from(self.count) / self.sample_rate_hz);
        self.time.plus(length.unwrap_or_default())
    }
}
