//! What an accelerometer on a bearing housing sees: shaft harmonics, noise, and impacts that ring a resonance.
//!
//! The same seed gives the same samples. It models one resonance and no gears, blades or mains hum.
//!
//! ```
//! use millrace_sim::signal::{self, Vibration};
//!
//! let worn = Vibration { outer_race_g: 2.0, ..Vibration::healthy(1780.0) };
//! let counts = signal::quantize(&worn.samples_g(25_600, 7));
//! assert_eq!(counts.len(), 25_600);
//! ```

use std::f64::consts::{SQRT_2, TAU};

use fastrand::Rng;
use serde::Deserialize;

pub const SAMPLE_RATE_HZ: f64 = 25_600.0;
/// The step of [`quantize`]: a 16-bit converter that spans about ±32 g.
pub const G_PER_COUNT: f64 = 0.001;

const MM_S2_PER_G: f64 = 9_806.65;
/// The resonance falls to 1/e in this time.
const RING_SECONDS: f64 = 0.000_6;
/// Rolling elements slip, so each impact comes early or late by up to this share of the period.
const IMPACT_JITTER: f64 = 0.01;
/// On a ramp, the shaft's harmonics hold their frequency for this many samples at a time.
const RAMP_PIECE_SAMPLES: usize = 64;

/// A rolling bearing. The two diameters share any one unit, and the angle is in degrees.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bearing {
    pub balls: u32,
    pub ball_diameter: f64,
    pub pitch_diameter: f64,
    #[serde(default)]
    pub contact_angle: f64,
}

impl Default for Bearing {
    /// A 6205, as found in small motors.
    fn default() -> Bearing {
        Bearing { balls: 9, ball_diameter: 7.94, pitch_diameter: 39.04, contact_angle: 0.0 }
    }
}

/// Each order is a count per turn of the shaft.
impl Bearing {
    pub fn cage_order(&self) -> f64 {
        (1.0 - self.ball_diameter / self.pitch_diameter * self.contact_angle.to_radians().cos()) / 2.0
    }

    pub fn outer_race_order(&self) -> f64 {
        f64::from(self.balls) * self.cage_order()
    }

    pub fn inner_race_order(&self) -> f64 {
        f64::from(self.balls) - self.outer_race_order()
    }

    /// Twice the ball's spin, since a pit on it strikes both races.
    pub fn ball_order(&self) -> f64 {
        4.0 * self.pitch_diameter / self.ball_diameter * self.cage_order() * (1.0 - self.cage_order())
    }
}

/// A machine's vibration while its speed and health hold still.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vibration {
    pub sample_rate_hz: f64,
    pub rpm: f64,
    /// How far the shaft had turned at the first sample, so that one block carries on from another.
    pub turns: f64,
    /// RMS velocity at one, two and three times the shaft's speed.
    pub harmonics_mm_s: [f64; 3],
    /// RMS of white, nearly Gaussian noise.
    pub noise_g: f64,
    pub bearing: Bearing,
    /// Lowered to 0.35 of the sample rate if it lies above that.
    pub resonance_hz: f64,
    /// The height of the impacts from a defect on each part. Zero is none.
    pub outer_race_g: f64,
    pub inner_race_g: f64,
    pub ball_g: f64,
}

impl Vibration {
    pub fn healthy(rpm: f64) -> Vibration {
        Vibration {
            sample_rate_hz: SAMPLE_RATE_HZ,
            rpm,
            turns: 0.0,
            harmonics_mm_s: [0.9, 0.35, 0.15],
            noise_g: 0.04,
            bearing: Bearing::default(),
            resonance_hz: 3_800.0,
            outer_race_g: 0.0,
            inner_race_g: 0.0,
            ball_g: 0.0,
        }
    }

    /// Of the shaft harmonics together, which is nearly all that lies between 10 and 1000 Hz.
    pub fn velocity_rms_mm_s(&self) -> f64 {
        self.harmonics_mm_s.iter().map(|rms| rms * rms).sum::<f64>().sqrt()
    }

    /// Acceleration in g.
    pub fn samples_g(&self, count: usize, seed: u64) -> Vec<f64> {
        self.ramping_samples_g(0.0, count, seed)
    }

    /// The same while the speed moves on from `rpm` at a steady rate. It falls to a tenth at the lowest.
    pub fn ramping_samples_g(&self, rpm_per_second: f64, count: usize, seed: u64) -> Vec<f64> {
        let ramp = Ramp((rpm_per_second / self.rpm / self.sample_rate_hz).max(-0.9 / count as f64));
        let mut rng = Rng::with_seed(seed);
        let mut samples = vec![0.0; count];
        self.add_noise(&mut samples, &mut rng);
        if self.rpm > 0.0 {
            self.add_harmonics(&mut samples, ramp);
            let bearing = &self.bearing;
            // A defect that moves passes in and out of the loaded zone: with the shaft, or with the cage.
            self.add_impacts(&mut samples, ramp, self.outer_race_g, bearing.outer_race_order(), 0.0, &mut rng);
            self.add_impacts(&mut samples, ramp, self.inner_race_g, bearing.inner_race_order(), 1.0, &mut rng);
            self.add_impacts(&mut samples, ramp, self.ball_g, bearing.ball_order(), bearing.cage_order(), &mut rng);
        }
        samples
    }

    fn add_noise(&self, samples: &mut [f64], rng: &mut Rng) {
        // The set bits of 48 are binomial, with variance 12; the other 16 bits smooth its steps, and add 1/12.
        let scale = self.noise_g / (12.0 + 1.0 / 12.0f64).sqrt();
        for sample in samples {
            let bits = rng.u64(..);
            *sample += scale * ((bits >> 16).count_ones() as f64 + (bits & 0xFFFF) as f64 / 65_536.0 - 24.5);
        }
    }

    fn add_harmonics(&self, samples: &mut [f64], ramp: Ramp) {
        let piece_samples = if ramp.0 == 0.0 { samples.len().max(1) } else { RAMP_PIECE_SAMPLES };
        for (piece, index) in samples.chunks_mut(piece_samples).zip(0usize..) {
            let start = (index * piece_samples) as f64;
            let turns = self.turns + ramp.steady_samples(start) * self.rpm / 60.0 / self.sample_rate_hz;
            let rpm = self.rpm * (1.0 + ramp.0 * (start + piece.len() as f64 / 2.0));
            for (order, rms_mm_s) in [1.0, 2.0, 3.0].into_iter().zip(self.harmonics_mm_s) {
                let hz = order * rpm / 60.0;
                let peak_g = rms_mm_s * SQRT_2 * TAU * hz / MM_S2_PER_G;
                add_sine(piece, peak_g, TAU * (order * turns).fract() + order, TAU * hz / self.sample_rate_hz, 1.0);
            }
        }
    }

    fn add_impacts(&self, samples: &mut [f64], ramp: Ramp, height_g: f64, order: f64, load_order: f64, rng: &mut Rng) {
        let samples_per_impact = self.sample_rate_hz * 60.0 / self.rpm / order;
        if height_g == 0.0 || !(1.0..f64::INFINITY).contains(&samples_per_impact) {
            return;
        }
        let step = TAU * (self.resonance_hz / self.sample_rate_hz).min(0.35);
        let ring_samples = RING_SECONDS * self.sample_rate_hz;
        let impacts_before = self.turns * order;
        // From the last impact before the block, which may still ring in it.
        for number in 0..(ramp.steady_samples(samples.len() as f64) / samples_per_impact) as usize + 2 {
            let impact = impacts_before.floor() + number as f64;
            let load = 0.6 + 0.4 * (TAU * (impact / order * load_order).fract()).cos();
            let height_g = height_g * load * (0.85 + 0.3 * rng.f64());
            let at = (impact - impacts_before + IMPACT_JITTER * (2.0 * rng.f64() - 1.0)) * samples_per_impact;
            let Some(at) = ramp.samples_for(at) else { break };
            let (first, end) = (at.ceil() as usize, ((at + 8.0 * ring_samples) as usize).min(samples.len()));
            if let Some(ringing) = samples.get_mut(first..end) {
                let age = first as f64 - at;
                add_sine(
                    ringing,
                    height_g * (-age / ring_samples).exp(),
                    age * step,
                    step,
                    (-1.0 / ring_samples).exp(),
                );
            }
        }
    }
}

/// By what share of its first value the speed rises with each sample.
#[derive(Clone, Copy)]
struct Ramp(f64);

impl Ramp {
    /// How many samples the first speed would take to turn as far as the ramp does in these.
    fn steady_samples(self, samples: f64) -> f64 {
        samples * (1.0 + self.0 * samples / 2.0)
    }

    /// The inverse of [`Ramp::steady_samples`]. `None` if the shaft would stop first.
    fn samples_for(self, steady_samples: f64) -> Option<f64> {
        let speed_squared = 1.0 + 2.0 * self.0 * steady_samples;
        (speed_squared >= 0.0).then(|| 2.0 * steady_samples / (1.0 + speed_squared.sqrt()))
    }
}

/// Adds a sine whose phase moves by `step` and whose height is multiplied by `decay` at each sample.
fn add_sine(samples: &mut [f64], height: f64, phase: f64, step: f64, decay: f64) {
    let (mut sin, mut cos) = (height * phase.sin(), height * phase.cos());
    let (step_sin, step_cos) = (decay * step.sin(), decay * step.cos());
    for sample in samples {
        *sample += sin;
        (sin, cos) = (sin * step_cos + cos * step_sin, cos * step_cos - sin * step_sin);
    }
}

/// Converter counts of [`G_PER_COUNT`], clipped as a converter clips.
pub fn quantize(samples_g: &[f64]) -> Vec<i16> {
    samples_g.iter().map(|g| (g / G_PER_COUNT).round() as i16).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The RMS of the line at `hz`.
    fn line(samples: &[f64], hz: f64) -> f64 {
        let angle = |index: usize| TAU * hz * index as f64 / SAMPLE_RATE_HZ;
        let part = |wave: fn(f64) -> f64| samples.iter().enumerate().map(|(i, x)| x * wave(angle(i))).sum::<f64>();
        part(f64::sin).hypot(part(f64::cos)) * SQRT_2 / samples.len() as f64
    }

    #[test]
    fn a_6205_has_its_published_orders() {
        let bearing = Bearing::default();
        let orders = [bearing.outer_race_order(), bearing.inner_race_order(), bearing.ball_order()];
        for (order, published) in orders.into_iter().zip([3.5848, 5.4152, 4.7135]) {
            assert!((order - published).abs() < 1e-3, "{order}");
        }
    }

    #[test]
    fn a_harmonic_has_the_velocity_asked_for() {
        // 1 g peak at 100 Hz is 11.036 mm/s RMS.
        let samples =
            Vibration { harmonics_mm_s: [0.0, 11.036, 0.0], ..Vibration::healthy(3000.0) }.samples_g(25_600, 1);
        assert!((line(&samples, 100.0) * SQRT_2 - 1.0).abs() < 0.005);
        assert!(line(&samples, 50.0) < 0.005);
    }

    #[test]
    fn a_stopped_machine_gives_gaussian_noise() {
        let samples = Vibration { outer_race_g: 2.0, ..Vibration::healthy(0.0) }.samples_g(100_000, 2);
        let moment = |power| samples.iter().map(|x| x.powi(power)).sum::<f64>() / 1e5;
        assert!((moment(2).sqrt() - 0.04).abs() < 0.001);
        assert!((moment(4) / moment(2).powi(2) - 3.0).abs() < 0.15);
    }

    #[test]
    fn each_defect_stands_out_in_the_envelope_at_its_own_order() {
        let (healthy, bearing) = (Vibration::healthy(1800.0), Bearing::default());
        let defects = [
            (Vibration { outer_race_g: 1.0, ..healthy }, bearing.outer_race_order()),
            (Vibration { inner_race_g: 1.0, ..healthy }, bearing.inner_race_order()),
            (Vibration { ball_g: 1.0, ..healthy }, bearing.ball_order()),
        ];
        for (vibration, own) in defects {
            let envelope: Vec<f64> = vibration.samples_g(25_600, 3).iter().map(|x| x * x).collect();
            for (_, other) in defects.iter().filter(|(_, order)| *order != own) {
                assert!(line(&envelope, own * 30.0) > 5.0 * line(&envelope, other * 30.0), "{own} against {other}");
            }
        }
    }

    #[test]
    fn a_ramp_ends_at_the_angle_and_speed_that_it_should() {
        let first = Vibration { noise_g: 0.0, ..Vibration::healthy(1200.0) };
        let ramp = first.ramping_samples_g(90.0, 25_610, 0);
        let second = Vibration { rpm: 1290.0, turns: 1245.0 / 60.0, ..first }.samples_g(10, 0);
        assert!(ramp[25_600..].iter().zip(second).all(|(a, b)| (a - b).abs() < 1e-5));
    }

    #[test]
    fn one_block_carries_on_from_another() {
        let first = Vibration { noise_g: 0.0, ..Vibration::healthy(1780.0) };
        let second = Vibration { turns: 1780.0 / 60.0, ..first }.samples_g(100, 0);
        assert!(first.samples_g(25_700, 0)[25_600..].iter().zip(second).all(|(a, b)| (a - b).abs() < 1e-9));
    }
}
