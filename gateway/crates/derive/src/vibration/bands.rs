//! The level of a signal within a band of frequencies, or of orders of the shaft.

use std::f64::consts::TAU;
use std::ops::RangeInclusive;

use super::{Analyser, REVOLUTIONS_MIN, Rotation, Shaft, Signal};

/// The noise bandwidth of a Hann taper, in lines.
const HANN_LINES: f64 = 1.5;
/// How far a tone spreads to each side under that taper.
const LOBE_LINES: f64 = 2.0;
/// ISO 20816's band, which starts lower for a slow machine.
pub(super) const VELOCITY_BAND_HZ: RangeInclusive<f64> = 10.0..=1000.0;
const SLOW_VELOCITY_BAND_HZ: RangeInclusive<f64> = 2.0..=1000.0;
const SLOW_RPM_MAX: f64 = 600.0;

/// A window's power in each line, under a Hann taper.
pub struct Periodogram<'a> {
    signal: &'a Signal,
    power: Vec<f32>,
}

impl Analyser {
    pub fn periodogram<'a>(&mut self, signal: &'a Signal) -> Periodogram<'a> {
        Periodogram { signal, power: self.fft.hann_power(&signal.shape, signal.shape.len()) }
    }
}

impl Periodogram<'_> {
    /// In mm/s, of an acceleration whose unit is `unit_m_s2` m/s², on a machine that runs at `rpm`.
    pub fn velocity_rms(&self, unit_m_s2: f64, rpm: Option<f64>) -> f64 {
        let band_hz = if rpm.is_some_and(|rpm| rpm <= SLOW_RPM_MAX) { SLOW_VELOCITY_BAND_HZ } else { VELOCITY_BAND_HZ };
        self.rms(&band_hz, |hz| 1.0 / (TAU * hz)) * unit_m_s2 * 1000.0
    }

    /// The RMS in the signal's unit. `None` if the band reaches beyond half the sample rate.
    ///
    /// A band that is too narrow to hold a tone is widened until it does.
    pub fn band_rms(&self, [low_hz, high_hz]: [f64; 2]) -> Option<f64> {
        let centre_hz = (low_hz + high_hz) / 2.0;
        let lobe_hz = LOBE_LINES / self.signal.seconds();
        let band_hz = low_hz.min(centre_hz - lobe_hz)..=high_hz.max(centre_hz + lobe_hz);
        (high_hz <= self.signal.sample_rate_hz / 2.0).then(|| self.rms(&band_hz, |_| 1.0))
    }

    /// The same between two orders, wherever a changing speed took them. `None` also for too few revolutions.
    pub fn orders_rms(&self, [low, high]: [f64; 2], rotation: &Rotation, shaft: Shaft) -> Option<f64> {
        if rotation.revolutions() < REVOLUTIONS_MIN {
            return None;
        }
        self.band_rms([low * rotation.slowest_hz, high * rotation.fastest_hz].map(|hz| hz * shaft.ratio()))
    }

    /// Of the line at a whole order, wherever it may lie for all that is known of the speed.
    pub fn order_rms(&self, order: f64, rotation: &Rotation, shaft: Shaft) -> Option<f64> {
        // Half way to the next order, the band would take in that one's flank.
        let reach = (order * shaft.error() + LOBE_LINES / rotation.revolutions()).min(0.45);
        self.orders_rms([order - reach, order + reach], rotation, shaft)
    }

    fn rms(&self, band_hz: &RangeInclusive<f64>, gain_at: impl Fn(f64) -> f64) -> f64 {
        let seconds = self.signal.seconds();
        let power = |line: usize| f64::from(self.power[line]) * gain_at(line as f64 / seconds).powi(2);
        (self.signal.lines_in(band_hz).map(power).sum::<f64>() / HANN_LINES).sqrt() * self.signal.peak
    }
}
