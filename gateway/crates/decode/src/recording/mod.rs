//! Recordings of samples, and what their formats share: naming channels, and cutting them into blocks.
//!
//! Columns of samples are read with the other tables, in [`crate::csv`].

pub mod lvm;
pub mod uff;

use std::ops::ControlFlow;

use millrace_model::{Batch, Hint, NewReading, NewWaveform, Samples, Time};

use crate::sink::Sink;

/// Slower rows than this are readings, unless the user gives the rate.
pub(crate) const RATE_MIN_HZ: f64 = 10.0;
/// A step this many times the usual one is a gap in the recording.
pub(crate) const GAP_STEPS: f64 = 2.5;
/// Blocks are a second long, unless that is more than this in all channels together.
const BLOCK_SAMPLES_MAX: usize = 1 << 19;

/// What the user says about a recording. Each beats what the file says.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub sensor: Option<String>,
    pub start: Option<Time>,
    pub rate_hz: Option<f64>,
    pub scale: Option<f64>,
    pub unit: Option<String>,
}

impl Recording {
    /// One channel is the sensor itself, and several stand under it.
    pub(crate) fn sensors(&self, channels: Vec<String>) -> Result<Vec<String>, String> {
        let sensor = self.sensor.as_ref().ok_or("nothing names the sensor: give --sensor")?;
        let is_alone = channels.len() == 1;
        Ok(channels.iter().map(|name| if is_alone { sensor.clone() } else { format!("{sensor}/{name}") }).collect())
    }
}

/// How many samples of each channel make a block.
pub fn block_samples(rate_hz: f64, channels: usize) -> usize {
    (rate_hz.round() as usize).max(1024).min(BLOCK_SAMPLES_MAX / channels.max(1)).max(1)
}

/// Is given a line of a file and what came of it, and may end the reading.
pub type Take<'a> = &'a mut dyn FnMut(u64, &Batch) -> ControlFlow<()>;

/// Hands on what a file gives, line by line.
pub(crate) struct Output<'a> {
    batch: Batch,
    take: Take<'a>,
    flow: ControlFlow<()>,
}

impl<'a> Output<'a> {
    pub fn new(take: Take<'a>) -> Output<'a> {
        Output { batch: Batch::new(), take, flow: ControlFlow::Continue(()) }
    }

    /// A panic in `read` rejects the line.
    pub fn step(&mut self, line: u64, read: impl FnOnce(&mut Sink<'_>)) -> ControlFlow<()> {
        self.flow?;
        let mut sink = Sink::new(&mut self.batch);
        sink.line = Some(line);
        sink.contain(read);
        if !self.batch.is_empty() || self.batch.receipt.rejected > 0 {
            self.flow = (self.take)(line, &self.batch);
            self.batch.truncate(0);
            self.batch.receipt = Default::default();
        }
        self.flow
    }
}

pub(crate) fn after(start: Time, seconds: f64) -> Time {
    Time(start.0.saturating_add((seconds * 1e9).round() as i64))
}

/// Gathers one sensor's samples into blocks.
pub(crate) struct Channel {
    name: String,
    unit: Option<String>,
    scale: f64,
    /// `None` makes each value a reading, at the time of the last [`Channel::move_to`].
    rate_hz: Option<f64>,
    block_samples: usize,
    /// Blocks are timed from here by their count of samples, so that no rounding adds up.
    run_start: Time,
    samples_before: u64,
    samples: Vec<f64>,
}

impl Channel {
    /// `count` is how many channels are gathered at once.
    pub fn new(
        name: &str,
        unit: Option<&str>,
        rate_hz: Option<f64>,
        start: Time,
        count: usize,
        said: &Recording,
    ) -> Channel {
        Channel {
            name: name.to_owned(),
            unit: said.unit.as_deref().or(unit).filter(|unit| !unit.is_empty()).map(str::to_owned),
            scale: said.scale.unwrap_or(1.0),
            rate_hz,
            block_samples: block_samples(rate_hz.unwrap_or(1.0), count),
            run_start: start,
            samples_before: 0,
            samples: Vec::new(),
        }
    }

    pub fn push(&mut self, value: f64, sink: &mut Sink<'_>) {
        if self.rate_hz.is_none() {
            let reading = NewReading::new(Some(self.run_start), value * self.scale);
            return sink.reading(&self.name, reading, Hint::unit(self.unit.as_deref()));
        }
        self.samples.push(value);
        if self.samples.len() == self.block_samples {
            self.flush(sink);
        }
    }

    /// Leaves out one sample, so that those after it keep their times.
    pub fn skip(&mut self, sink: &mut Sink<'_>) {
        self.flush(sink);
        self.samples_before += 1;
    }

    /// Gives the next sample this time.
    pub fn move_to(&mut self, time: Time, sink: &mut Sink<'_>) {
        self.flush(sink);
        self.run_start = time;
        self.samples_before = 0;
    }

    pub fn flush(&mut self, sink: &mut Sink<'_>) {
        let Some(sample_rate_hz) = self.rate_hz.filter(|_| !self.samples.is_empty()) else { return };
        let time = Some(after(self.run_start, self.samples_before as f64 / sample_rate_hz));
        self.samples_before += self.samples.len() as u64;
        let values = std::mem::take(&mut self.samples);
        let samples = match values.iter().all(|&value| f64::from(value as i32) == value) {
            true => Samples::Int(values.iter().map(|&value| value as i32).collect()),
            false => Samples::F64(values),
        };
        let waveform = NewWaveform { time, counter: None, sample_rate_hz, scale: self.scale, samples };
        sink.waveform(&self.name, waveform, Hint::unit(self.unit.as_deref()));
    }
}

/// The rate that a written step between samples stands for.
///
/// `0.000195` is how 5,120 Hz is written to six places, and taken as it stands it would shift every frequency. So of
/// the rates that round to the step, this is one that converters have, if there is one.
pub(crate) fn rate_of_step(written: &str) -> Option<f64> {
    let written = written.trim().replace(',', ".").replace(['D', 'd', 'e'], "E");
    let step: f64 = written.parse().ok().filter(|step: &f64| *step > 0.0 && step.is_finite())?;
    let (digits, exponent) = written.split_once('E').unwrap_or((&written, "0"));
    let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    let last_place = 10f64.powi(exponent.parse::<i32>().ok()?.saturating_sub(places));
    let rate = 1.0 / step;
    let is_whole = |rate: f64| (rate - rate.round()).abs() <= rate * 1e-12;
    if is_whole(rate) {
        return Some(rate.round());
    }
    let binary = (0..4).map(|tens| 10f64.powi(tens)).map(|tens| (rate / tens).log2().round().exp2() * tens);
    let decimal = (0..7).rev().map(|tens| 10f64.powi(tens)).map(|tens| (rate / tens).round() * tens);
    let rounds_to_step =
        |other: &f64| (1.0 / other - step).abs() <= last_place * 0.501 && (other / rate - 1.0).abs() < 0.02;
    Some(binary.chain(decimal).filter(|_| rate >= RATE_MIN_HZ).find(rounds_to_step).unwrap_or(rate))
}
