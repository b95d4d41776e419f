//! What one window says without knowing the machine: its statistics and its envelope.

use std::ops::RangeInclusive;

use millrace_fft::{Complex, Fft};
use millrace_model::Reason;

use super::bands::VELOCITY_BAND_HZ;
use super::{Window, defect};

/// A shorter window cannot resolve the bottom of the velocity band.
const SPECTRAL_SECONDS_MIN: f64 = 0.1;

/// A window with its mean removed.
#[derive(Debug)]
pub struct Signal {
    pub sample_rate_hz: f64,
    /// Divided by `peak`, so that single precision holds any input.
    pub(super) shape: Vec<f32>,
    pub rms: f64,
    pub peak: f64,
    pub kurtosis: f64,
    /// Why the sensor, rather than the machine, looks faulty.
    pub defect: Option<Reason>,
}

impl Signal {
    /// `full_scale` is the largest magnitude that the sensor can report, if that is known.
    pub fn new(window: &Window, full_scale: Option<f64>) -> Signal {
        let samples = &window.samples;
        let count = window.samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let (low, high) = samples.iter().fold((f64::MAX, f64::MIN), |(low, high), &x| (low.min(x), high.max(x)));
        let peak = (high - mean).max(mean - low);
        let sample_rate_hz = window.sample_rate_hz;
        let is_finite = mean.is_finite() && peak.is_finite();
        if !is_finite || low == high || !peak.is_normal() {
            let defect = Some(if is_finite { Reason::Flat } else { Reason::NotFinite });
            let shape = vec![0.0; samples.len()];
            return Signal { sample_rate_hz, shape, rms: 0.0, peak: 0.0, kurtosis: f64::NAN, defect };
        }
        let mut squares = 0.0;
        let mut fourths = 0.0;
        let mut shape = vec![0.0; samples.len()];
        for (normalised, sample) in shape.iter_mut().zip(samples) {
            let x = (sample - mean) / peak;
            squares += x * x;
            fourths += x * x * x * x;
            *normalised = x as f32;
        }
        let rms = peak * (squares / count).sqrt();
        let kurtosis = fourths * count / (squares * squares);
        Signal { sample_rate_hz, shape, rms, peak, kurtosis, defect: defect::find(samples, low, high, full_scale) }
    }

    pub fn memory_bytes(&self) -> usize {
        self.shape.len() * size_of::<f32>()
    }

    pub fn crest(&self) -> f64 {
        self.peak / self.rms
    }

    pub fn seconds(&self) -> f64 {
        self.shape.len() as f64 / self.sample_rate_hz
    }

    /// Whether it is long and fast enough for velocity and envelope to mean something.
    pub fn has_spectrum(&self) -> bool {
        self.seconds() >= SPECTRAL_SECONDS_MIN && self.sample_rate_hz > 4.0 * VELOCITY_BAND_HZ.start()
    }

    /// The lines of an unpadded transform that lie in the band.
    pub(super) fn lines_in(&self, band_hz: &RangeInclusive<f64>) -> RangeInclusive<usize> {
        let first = band_hz.start() * self.seconds() - 1e-9;
        let last = band_hz.end() * self.seconds() + 1e-9;
        (first.ceil() as usize).max(1)..=(last as usize).min(self.shape.len() / 2)
    }

    /// Where impacts ring and little else does: from 2 to 10 kHz, or the upper part of what a slow channel carries.
    pub fn envelope_band_hz(&self) -> RangeInclusive<f64> {
        (0.2 * self.sample_rate_hz).min(2000.0)..=(0.45 * self.sample_rate_hz).min(10_000.0)
    }
}

/// Holds the transform plans, which are worth reusing from window to window.
#[derive(Default)]
pub struct Analyser {
    pub(super) fft: Fft,
}

impl Analyser {
    /// The RMS of the band's envelope, in the signal's unit. By Parseval, it needs no inverse transform.
    pub fn envelope_rms(&mut self, signal: &Signal, band_hz: &RangeInclusive<f64>) -> f64 {
        let energy: f64 = self.band(signal, band_hz).iter().map(|line| f64::from(line.norm_sqr())).sum();
        2.0 * energy.sqrt() / signal.shape.len() as f64 * signal.peak
    }

    /// The signal's transform with everything outside the band removed.
    pub(super) fn band(&mut self, signal: &Signal, band_hz: &RangeInclusive<f64>) -> Vec<Complex> {
        let mut lines = self.fft.forward(&signal.shape, signal.shape.len());
        let kept = signal.lines_in(band_hz);
        lines.iter_mut().take(*kept.start()).for_each(|line| *line = Complex::ZERO);
        lines.truncate(kept.end() + 1);
        lines
    }
}
