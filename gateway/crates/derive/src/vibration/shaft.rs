//! Finds the shaft's true speed in the signal, as a ratio to the stated one.
//!
//! A shaft shows at once to four times its speed, in the signal or in its envelope. The ratio is the one at which those
//! lines stand highest. A bearing's lines can lie close to whole orders, and telling them apart takes more revolutions
//! than most windows hold, so the last revolutions are kept from one window to the next.

use std::ops::RangeInclusive;

use millrace_fft::Fft;

use super::diagnosis::{SLIP, STATED_REACH};
use super::order_spectrum::{decibels, median};
use super::rotation::OpenStep;
use super::spectrum::remove_mean;
use super::{Rotation, Signal};

const STEPS_PER_TURN: usize = 16;
const REVOLUTIONS_KEPT: usize = 256;
const LINES_PER_ORDER: usize = 1024;
const HARMONICS: usize = 4;
/// From here on, the shaft's harmonics are told from a bearing's lines.
const REVOLUTIONS_SURE: f64 = 36.0;
/// From here on, a speed counts if the line at once the speed bears it out on its own.
const REVOLUTIONS_MIN: f64 = 24.0;
const FUNDAMENTAL_DB_MIN: f32 = 15.0;
const SCORE_DB_MIN: f32 = 10.0;
/// A nameplate's speed or a drive's is no further off than this.
const NEAR: RangeInclusive<f64> = 0.9..=1.1;
/// The search goes on to where a shaft's fourth line would pass for its third, to notice a speed that is plain wrong.
const FAR: RangeInclusive<f64> = 0.75..=1.33;
const RATIO_STEP: f64 = 0.0005;
/// How much better a far speed must fit than a near one.
const FAR_LEAD_DB: f32 = 3.0;
/// A comb here, within half a percent, is the mains and no shaft.
const MAINS_HZ: [f64; 4] = [50.0, 60.0, 100.0, 120.0];
/// A line's place is known to this share of the spectrum's resolution, and never better than a shaft holds its speed.
const LINE_ERROR: f64 = 0.3;
const ERROR_MIN: f64 = 0.003;

/// What the signal says of the stated speed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shaft {
    /// It turns at `ratio` times the stated speed, give or take the share `error`.
    Measured { ratio: f64, error: f64 },
    /// A shaft turns at this ratio, which is too far off. The stated speed is wrong, or that is another machine.
    Far { ratio: f64 },
    /// No shaft's lines stand out.
    NotFound,
    /// Too few revolutions, or too few samples in each.
    Unresolved,
}

impl Shaft {
    /// How far off a stated speed is taken to be while it is not measured.
    pub const STATED_ERROR: f64 = 0.07;

    /// The best guess at the true speed over the stated one.
    pub fn ratio(self) -> f64 {
        if let Shaft::Measured { ratio, .. } = self { ratio } else { 1.0 }
    }

    pub fn is_measured(self) -> bool {
        matches!(self, Shaft::Measured { .. })
    }

    /// Of [`Shaft::ratio`], as a share.
    pub fn error(self) -> f64 {
        if let Shaft::Measured { error, .. } = self { error } else { Shaft::STATED_ERROR }
    }
}

/// The last revolutions of the signal and of its envelope, from windows that follow each other without a gap.
#[derive(Debug, Default)]
pub(super) struct Revolutions {
    traces: [Vec<f32>; 2],
    open: [OpenStep; 2],
}

impl Revolutions {
    pub fn memory_bytes(&self) -> usize {
        self.traces.iter().map(|trace| trace.capacity() * size_of::<f32>()).sum()
    }

    /// Takes in a window, with its band's squared envelope over its mean. `cage` is the order of the bearing's cage.
    pub fn measure(
        &mut self,
        fft: &mut Fft,
        signal: &Signal,
        envelope: &[f32],
        rotation: &Rotation,
        cage: Option<f64>,
    ) -> Shaft {
        let top_hz = rotation.fastest_hz * FAR.end() * HARMONICS as f64;
        if top_hz >= signal.sample_rate_hz / 2.0 {
            *self = Revolutions::default();
            return Shaft::Unresolved;
        }
        // Each window's shape has a scale of its own. Over their RMS, they join without a step in level.
        for (index, (samples, gain)) in
            [(&*signal.shape, signal.crest() as f32), (envelope, 1.0)].into_iter().enumerate()
        {
            let steps = rotation.resample(samples, STEPS_PER_TURN, usize::MAX, &mut self.open[index]);
            let joined = self.traces[index].iter().copied().chain(steps.iter().map(|step| step * gain));
            let excess = (self.traces[index].len() + steps.len()).saturating_sub(REVOLUTIONS_KEPT * STEPS_PER_TURN);
            self.traces[index] = joined.skip(excess).collect();
        }
        let revolutions = (self.traces[0].len() / STEPS_PER_TURN) as f64;
        if revolutions < REVOLUTIONS_MIN {
            return Shaft::Unresolved;
        }
        let spectra = self.traces.each_ref().map(|trace| ShaftLines::new(fft, trace));
        find(&spectra, revolutions, rotation.hz(), cage)
    }
}

fn find(spectra: &[ShaftLines; 2], revolutions: f64, stated_hz: f64, cage: Option<f64>) -> Shaft {
    let score_db = |ratio| (spectra[0].comb_db(ratio) + spectra[1].comb_db(ratio)) / 2.0;
    let (near, near_db) = best(&NEAR, score_db);
    let (anywhere, anywhere_db) = best(&FAR, score_db);
    let is_on_a_flank = is_at_an_end(&NEAR, near);
    let is_mains = MAINS_HZ.iter().any(|hz| (anywhere * stated_hz / hz - 1.0).abs() < 0.005);
    // A damaged bearing has a comb of its own at two or three times its cage's speed.
    let has_near = near_db >= SCORE_DB_MIN;
    let (shaft, width) = if has_near { (near, SLIP) } else { (1.0, STATED_REACH) };
    let fits_cage =
        cage.map(|cage| anywhere / (cage * shaft)).is_some_and(|times| (times / times.round() - 1.0).abs() <= width);
    let is_plain = anywhere_db >= SCORE_DB_MIN + FAR_LEAD_DB && spectra[0].height_db(anywhere, 1) >= FUNDAMENTAL_DB_MIN;
    let is_cage = fits_cage && (has_near || !is_plain);
    let leads = anywhere_db > near_db + FAR_LEAD_DB || is_on_a_flank;
    let is_far = !NEAR.contains(&anywhere) && leads && !is_mains && !is_cage;
    let (ratio, db, range) = if is_far { (anywhere, anywhere_db, FAR) } else { (near, near_db, NEAR) };
    if db < SCORE_DB_MIN || is_at_an_end(&range, ratio) {
        return Shaft::NotFound;
    }
    let bears_it_out = |spectrum: &ShaftLines| {
        let (fundamental, db) = best(&FAR, |ratio| spectrum.height_db(ratio, 1));
        db >= FUNDAMENTAL_DB_MIN && (fundamental - ratio).abs() <= 0.2 / revolutions
    };
    if revolutions < REVOLUTIONS_SURE && !spectra.iter().any(bears_it_out) {
        return Shaft::Unresolved;
    }
    // In decibels a line's top is flat, and the noise at a missing harmonic pulls the best ratio aside. In power it does not.
    let error = LINE_ERROR / revolutions;
    let (ratio, _) = best(&(ratio - error..=ratio + error), |ratio| spectra[0].comb(ratio) + spectra[1].comb(ratio));
    if is_far { Shaft::Far { ratio } } else { Shaft::Measured { ratio, error: error.max(ERROR_MIN) } }
}

/// The ratio in the range that scores highest, and its score.
fn best(range: &RangeInclusive<f64>, score_db: impl Fn(f64) -> f32) -> (f64, f32) {
    let [first, last] = [range.start(), range.end()].map(|end| (end / RATIO_STEP).round() as usize);
    let scores = (first..=last).map(|step| step as f64 * RATIO_STEP).map(|ratio| (ratio, score_db(ratio)));
    scores.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a range holds its ends")
}

fn is_at_an_end(range: &RangeInclusive<f64>, ratio: f64) -> bool {
    (ratio - range.start()).min(range.end() - ratio) < RATIO_STEP / 2.0
}

/// A trace's spectrum, with the noise floor around each of the first whole orders.
struct ShaftLines {
    power: Vec<f32>,
    floors: [f32; HARMONICS],
}

impl ShaftLines {
    fn new(fft: &mut Fft, trace: &[f32]) -> ShaftLines {
        let mut trace = trace.to_vec();
        remove_mean(&mut trace);
        let power = fft.padded_power(&trace, STEPS_PER_TURN * LINES_PER_ORDER);
        let floors = std::array::from_fn(|index| {
            let around = &power[index * LINES_PER_ORDER + LINES_PER_ORDER / 2..][..=LINES_PER_ORDER];
            median(around, LINES_PER_ORDER / REVOLUTIONS_KEPT)
        });
        ShaftLines { power, floors }
    }

    fn height_db(&self, ratio: f64, harmonic: usize) -> f32 {
        decibels(self.power_at(ratio, harmonic), self.floors[harmonic - 1]).max(0.0)
    }

    fn power_at(&self, ratio: f64, harmonic: usize) -> f32 {
        self.power[(ratio * (harmonic * LINES_PER_ORDER) as f64).round() as usize]
    }

    /// The harmonics' power over their floors.
    fn comb(&self, ratio: f64) -> f32 {
        let height =
            |harmonic: usize| self.power_at(ratio, harmonic) / self.floors[harmonic - 1].max(f32::MIN_POSITIVE);
        (1..=HARMONICS).map(height).sum()
    }

    fn comb_db(&self, ratio: f64) -> f32 {
        (1..=HARMONICS).map(|harmonic| self.height_db(ratio, harmonic)).sum::<f32>() / HARMONICS as f32
    }
}
