//! A window's spectra, for a person to look at.

use std::f64::consts::TAU;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Analyser, Signal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SpectrumKind {
    #[default]
    Acceleration,
    Velocity,
    Envelope,
}

/// RMS per line under a Hann taper, from 0 Hz.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Spectrum {
    pub resolution_hz: f64,
    pub amplitudes: Vec<f32>,
}

impl Analyser {
    /// In the signal's unit.
    pub fn spectrum(&mut self, signal: &Signal) -> Spectrum {
        self.amplitudes(signal, &signal.shape, |_| 1.0)
    }

    /// In mm/s, of an acceleration whose unit is `unit_m_s2` m/s².
    pub fn velocity_spectrum(&mut self, signal: &Signal, unit_m_s2: f64) -> Spectrum {
        self.amplitudes(signal, &signal.shape, |hz| if hz > 0.0 { unit_m_s2 * 1000.0 / (TAU * hz) } else { 0.0 })
    }

    /// In the signal's unit, up to the band's width, beyond which an envelope holds nothing.
    pub fn envelope_spectrum(&mut self, signal: &Signal, band_hz: &RangeInclusive<f64>) -> Spectrum {
        let lines = self.band(signal, band_hz);
        let mut envelope = self.fft.squared_envelope(lines, signal.shape.len());
        envelope.iter_mut().for_each(|square| *square = square.sqrt());
        remove_mean(&mut envelope);
        let mut spectrum = self.amplitudes(signal, &envelope, |_| 1.0);
        spectrum.amplitudes.truncate(signal.lines_in(band_hz).count() + 1);
        spectrum
    }

    fn amplitudes(&mut self, signal: &Signal, shape: &[f32], gain_at: impl Fn(f64) -> f64) -> Spectrum {
        let resolution_hz = signal.sample_rate_hz / shape.len() as f64;
        let amplitude = |(line, power): (usize, f32)| {
            (f64::from(power).sqrt() * signal.peak * gain_at(line as f64 * resolution_hz)) as f32
        };
        let power = self.fft.hann_power(shape, shape.len());
        Spectrum { resolution_hz, amplitudes: power.into_iter().enumerate().map(amplitude).collect() }
    }
}

pub(super) fn remove_mean(samples: &mut [f32]) {
    let mean = samples.iter().map(|&sample| f64::from(sample)).sum::<f64>() / samples.len() as f64;
    samples.iter_mut().for_each(|sample| *sample -= mean as f32);
}
