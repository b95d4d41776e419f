//! An envelope's spectrum over orders of the stated speed, read as heights above its own noise floor.

use millrace_fft::Fft;

use super::Rotation;
use super::rotation::OpenStep;
use super::spectrum::remove_mean;

pub(super) const HARMONICS: usize = 3;
const STEPS_PER_TURN_MIN: usize = 128;
/// The mean over a step weakens what lies above this share of the steps, and lets higher orders fold down onto it.
const USABLE_SHARE: f64 = 0.375;
const LINES_PER_ORDER_MIN: usize = 128;
/// Over more revolutions, slip smears a bearing's lines by more than is gained. The rest of a window is left out.
const REVOLUTIONS_MAX: f64 = 512.0;
/// The noise floor is the median over an order to each side, or over this many unpadded lines if that is more.
const FLOOR_REACH_LINES: f64 = 30.0;
/// A score is at most this many times its middle harmonic, so one loud line is no fault.
const LONE_LINE_CAP: f32 = 1.5;

#[derive(Clone, Debug)]
pub(super) struct OrderSpectrum {
    power: Vec<f32>,
    /// At each whole order.
    floors: Vec<f32>,
    pub lines_per_order: usize,
    revolutions: f64,
}

impl OrderSpectrum {
    /// It reaches up to `top_order`.
    pub fn new(fft: &mut Fft, envelope: &[f32], rotation: &Rotation, top_order: f64) -> OrderSpectrum {
        let per_turn = ((top_order / USABLE_SHARE) as usize).next_power_of_two().max(STEPS_PER_TURN_MIN);
        let revolutions = rotation.revolutions().min(REVOLUTIONS_MAX);
        let steps_max = (revolutions * per_turn as f64) as usize;
        let mut steps = rotation.resample(envelope, per_turn, steps_max, &mut OpenStep::default());
        remove_mean(&mut steps);
        // Padding puts a line near every peak.
        let lines_per_order = ((2.0 * revolutions) as usize).next_power_of_two().max(LINES_PER_ORDER_MIN);
        let mut power = fft.padded_power(&steps, per_turn * lines_per_order);
        power.truncate((top_order as usize + 2) * lines_per_order + 1);
        power.shrink_to_fit();
        let mut spectrum = OrderSpectrum { power, floors: Vec::new(), lines_per_order, revolutions };
        spectrum.find_floors();
        spectrum
    }

    /// Moves a running mean by `weight` towards a newer spectrum. Returns whether their lines are the same.
    pub fn approach(&mut self, newer: &OrderSpectrum, weight: f32) -> bool {
        if (self.lines_per_order, self.power.len()) != (newer.lines_per_order, newer.power.len()) {
            return false;
        }
        self.power.iter_mut().zip(&newer.power).for_each(|(mean, power)| *mean += weight * (power - *mean));
        self.revolutions = newer.revolutions;
        self.find_floors();
        true
    }

    pub fn memory_bytes(&self) -> usize {
        (self.power.capacity() + self.floors.capacity()) * size_of::<f32>()
    }

    /// How far a tone spreads to each side under a Hann taper, in orders.
    pub fn lobe(&self) -> f64 {
        2.0 / self.revolutions
    }

    /// How clearly an order and its harmonics stand out.
    pub fn comb_db(&self, order: f64) -> f32 {
        let [a, b, c]: [f32; HARMONICS] = std::array::from_fn(|index| self.height_db(order * (index + 1) as f64));
        let middle = a.min(b).max(a.max(b).min(c));
        ((a + b + c) / HARMONICS as f32).min(LONE_LINE_CAP * middle)
    }

    /// The lower of the two beside the fundamental, where sidebands are strongest.
    pub fn sidebands_db(&self, order: f64, spacing: f64) -> f32 {
        self.height_db(order - spacing).min(self.height_db(order + spacing))
    }

    fn height_db(&self, order: f64) -> f32 {
        let line = ((order * self.lines_per_order as f64).round() as usize).min(self.power.len() - 1);
        let below = line / self.lines_per_order;
        let above = (below + 1).min(self.floors.len() - 1);
        let share = (line % self.lines_per_order) as f32 / self.lines_per_order as f32;
        decibels(self.power[line], self.floors[below] + share * (self.floors[above] - self.floors[below]))
    }

    fn find_floors(&mut self) {
        let padding = self.lines_per_order as f64 / self.revolutions;
        let reach = ((FLOOR_REACH_LINES * padding) as usize).max(self.lines_per_order);
        let floor_at = |line: usize| {
            let around = &self.power[line.saturating_sub(reach)..self.power.len().min(line + reach + 1)];
            median(around, (padding as usize).max(1))
        };
        self.floors = (0..self.power.len()).step_by(self.lines_per_order).map(floor_at).collect();
    }
}

/// Of every `stride`-th line, since the lines of a padded spectrum repeat their neighbours.
pub(super) fn median(power: &[f32], stride: usize) -> f32 {
    let mut lines = Vec::from_iter(power.iter().copied().step_by(stride));
    let middle = lines.len() / 2;
    *lines.select_nth_unstable_by(middle, f32::total_cmp).1
}

pub(super) fn decibels(power: f32, floor: f32) -> f32 {
    10.0 * (power.max(f32::MIN_POSITIVE).log10() - floor.max(f32::MIN_POSITIVE).log10())
}
