//! Real Fourier transforms of any length, with their plans reused.
//!
//! This is a crate of its own because `realfft` is generic: instantiated in the gateway, it would be compiled again
//! with every change, and run unoptimised in tests. It picks AVX, SSE or NEON at run time, where the processor has it.

use std::sync::Arc;

use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

pub type Complex = realfft::num_complex::Complex<f32>;

/// Windows that end early come in every length, so plans are kept only up to this many samples in all.
const PLANNED_SAMPLES_MAX: usize = 1 << 19;

#[derive(Default)]
pub struct Fft {
    plans: Vec<Plan>,
    input: Vec<f32>,
    scratch: Vec<Complex>,
}

#[derive(Clone)]
struct Plan {
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    hann: Arc<[f32]>,
}

impl Fft {
    /// The `length / 2 + 1` lines of `signal`, padded with zeros to `length`. Not normalised.
    pub fn forward(&mut self, signal: &[f32], length: usize) -> Vec<Complex> {
        self.input.clear();
        self.input.extend_from_slice(signal);
        self.transform_input(length)
    }

    /// The power of each line under a Hann taper, such that a sine on a line reads its mean square.
    pub fn hann_power(&mut self, signal: &[f32], length: usize) -> Vec<f32> {
        let hann = self.plan(signal.len()).hann;
        self.input.clear();
        self.input.extend(signal.iter().zip(hann.iter()).map(|(sample, weight)| sample * weight));
        let gain = 8.0 / (signal.len() as f32).powi(2);
        let mut power: Vec<f32> = self.transform_input(length).iter().map(|line| line.norm_sqr() * gain).collect();
        // These two lines have no mirror image to stand for.
        power[0] /= 2.0;
        if length.is_multiple_of(2) {
            power[length / 2] /= 2.0;
        }
        power
    }

    /// The same for a signal whose length differs from call to call, which needs no plan of its own. Not normalised.
    pub fn padded_power(&mut self, signal: &[f32], length: usize) -> Vec<f32> {
        self.input.clear();
        self.input.extend(signal.iter().zip(hann(signal.len())).map(|(sample, weight)| sample * weight));
        self.transform_input(length).iter().map(|line| line.norm_sqr()).collect()
    }

    /// The squared magnitude of the analytic signal whose real part has the transform `lines` and `length` samples.
    pub fn squared_envelope(&mut self, lines: Vec<Complex>, length: usize) -> Vec<f32> {
        let quadrature = self.inverse(lines.iter().map(|line| Complex::new(line.im, -line.re)).collect(), length);
        let mut envelope = self.inverse(lines, length);
        envelope.iter_mut().zip(quadrature).for_each(|(real, imaginary)| *real = *real * *real + imaginary * imaginary);
        envelope
    }

    fn transform_input(&mut self, length: usize) -> Vec<Complex> {
        let forward = self.plan(length).forward;
        self.input.resize(length, 0.0);
        self.scratch.resize(forward.get_scratch_len(), Complex::ZERO);
        let mut lines = forward.make_output_vec();
        forward.process_with_scratch(&mut self.input, &mut lines, &mut self.scratch).expect("sized by the plan");
        lines
    }

    /// Leaves out the mean and the Nyquist line, which have no phase.
    fn inverse(&mut self, mut lines: Vec<Complex>, length: usize) -> Vec<f32> {
        let inverse = self.plan(length).inverse;
        lines.resize(length / 2 + 1, Complex::ZERO);
        lines[0] = Complex::ZERO;
        if length.is_multiple_of(2) {
            lines[length / 2] = Complex::ZERO;
        }
        self.scratch.resize(inverse.get_scratch_len(), Complex::ZERO);
        let mut signal = inverse.make_output_vec();
        inverse.process_with_scratch(&mut lines, &mut signal, &mut self.scratch).expect("sized by the plan");
        signal.iter_mut().for_each(|sample| *sample /= length as f32);
        signal
    }

    /// Plans stand in order of use, so the one unused for longest goes first.
    fn plan(&mut self, length: usize) -> Plan {
        let plan = match self.plans.iter().position(|plan| plan.hann.len() == length) {
            Some(index) => self.plans.remove(index),
            None => Plan::new(length),
        };
        self.plans.push(plan.clone());
        // One window needs three plans, however long it is: its own length, the shaft's and the bearing's.
        while self.plans.len() > 3 && self.planned_samples() > PLANNED_SAMPLES_MAX {
            self.plans.remove(0);
        }
        plan
    }

    fn planned_samples(&self) -> usize {
        self.plans.iter().map(|plan| plan.hann.len()).sum()
    }
}

impl Plan {
    fn new(length: usize) -> Plan {
        let mut planner = RealFftPlanner::new();
        Plan {
            forward: planner.plan_fft_forward(length),
            inverse: planner.plan_fft_inverse(length),
            hann: hann(length).collect(),
        }
    }
}

fn hann(length: usize) -> impl Iterator<Item = f32> {
    (0..length).map(move |index| (std::f64::consts::PI * index as f64 / length as f64).sin().powi(2) as f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sine_reads_its_mean_square_and_has_a_flat_envelope_at_any_length() {
        let mut fft = Fft::default();
        for length in [64, 101, 1000] {
            let phase = |index| std::f32::consts::TAU * 8.0 * index as f32 / length as f32;
            let sine: Vec<f32> = (0..length).map(|index| 2.0 * phase(index).sin()).collect();
            assert!((fft.hann_power(&sine, length)[8] - 2.0).abs() < 1e-3);
            assert!((fft.hann_power(&sine, 2 * length)[16] - 2.0).abs() < 1e-3);
            let lines = fft.forward(&sine, length);
            assert!(fft.squared_envelope(lines, length).iter().all(|square| (square - 4.0).abs() < 1e-3));
        }
    }
}
