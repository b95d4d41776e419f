//! Scores each part of a bearing by how clearly its fault frequency stands in the envelope. It needs no training.
//!
//! Damage strikes at a steady rate and rings the structure, which shows as a line and its harmonics in the spectrum of
//! the squared envelope. Two envelopes are taken: of a high band, and of the whole signal with every line set to the
//! same height (cepstrum pre-whitening), which removes gears and other tones. Each is fooled at times, but rarely both
//! at one frequency, so a score is the lower of the two. When a score is a finding is the bearing rule's business.

use std::ops::RangeInclusive;

use millrace_fft::Complex;
use millrace_model::BearingFault;

use super::spectrum::remove_mean;
use super::{Analyser, Bearing, Signal};

const HARMONICS: usize = 3;
/// Rolling elements slip, and a stated speed is seldom exact.
const SLIP: f64 = 0.02;
/// Unbalance, looseness and gears strike at whole orders of the shaft. A bearing does not.
const SHAFT_ORDER_WIDTH: f64 = 0.004;
/// A motor hums at multiples of twice the mains frequency, which the grid holds closely.
const HUM_HZ: [f64; 2] = [100.0, 120.0];
const HUM_WIDTH: f64 = 0.003;
/// With fewer, the shaft's orders blur into the bearing's frequencies.
const REVOLUTIONS_MIN: f64 = 5.0;
/// Zero-padding puts a line near every peak.
const PADDING: usize = 2;
/// How far a tone spreads to each side under a Hann taper.
const LOBE_LINES: f64 = 2.0 * PADDING as f64;
/// The noise floor is the median this far to each side, within bounds that keep it steady and cheap.
const FLOOR_REACH_HZ: f64 = 30.0;
const FLOOR_REACH_LINES: RangeInclusive<usize> = 60..=240;
/// A score is at most this many times its middle harmonic, so one loud line is no fault.
const LONE_LINE_CAP: f32 = 1.5;
/// Noise seldom scores more.
const NOISE_DB: f64 = 6.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// Where, within the slip, the fault's frequency scored best.
    pub hz: f64,
    /// The mean height of its harmonics over the noise floor.
    pub db: f64,
}

impl Analyser {
    /// In the order of [`BearingFault::ALL`]. `None` if the window cannot resolve the bearing's frequencies.
    pub fn diagnose(
        &mut self,
        signal: &Signal,
        band_hz: &RangeInclusive<f64>,
        bearing: &Bearing,
        shaft_hz: f64,
    ) -> Option<[Score; 3]> {
        let nominal_hz = BearingFault::ALL.map(|fault| bearing.frequencies(shaft_hz).of(fault));
        let top_hz = nominal_hz.into_iter().fold(0.0, f64::max) * HARMONICS as f64 * (1.0 + SLIP);
        let resolved = signal.seconds() * shaft_hz >= REVOLUTIONS_MIN && top_hz < signal.sample_rate_hz / 2.0;
        if !resolved || signal.lines_in(band_hz).is_empty() {
            return None;
        }
        let band = self.band(signal, band_hz);
        let whitened = self.whitened(signal);
        let mut spectra = [band, whitened].map(|lines| self.envelope_over_noise(signal, lines));
        let mut scores = nominal_hz.map(|hz| search(&mut spectra, hz, shaft_hz));
        settle_shared_lines(&mut spectra, &mut scores, nominal_hz, bearing.frequencies(shaft_hz).cage);
        Some(scores)
    }

    fn whitened(&mut self, signal: &Signal) -> Vec<Complex> {
        let mut lines = self.fft.forward(&signal.shape, signal.shape.len());
        lines.iter_mut().for_each(|line| *line /= line.norm_sqr().sqrt().max(f32::MIN_POSITIVE));
        lines
    }

    fn envelope_over_noise(&mut self, signal: &Signal, lines: Vec<Complex>) -> EnvelopeSpectrum {
        let mut envelope = self.fft.squared_envelope(lines, signal.shape.len());
        remove_mean(&mut envelope);
        let power = self.fft.hann_power(&envelope, PADDING * envelope.len());
        let lines_per_hz = PADDING as f64 * signal.seconds();
        let reach =
            ((FLOOR_REACH_HZ * lines_per_hz) as usize).clamp(*FLOOR_REACH_LINES.start(), *FLOOR_REACH_LINES.end());
        EnvelopeSpectrum { heights_db: vec![f32::NAN; power.len()], power, lines_per_hz, reach, around: Vec::new() }
    }
}

/// Tries every fundamental within the slip, in steps that move its top harmonic by one line.
fn search(spectra: &mut [EnvelopeSpectrum; 2], nominal_hz: f64, shaft_hz: f64) -> Score {
    let steps_per_hz = spectra[0].lines_per_hz * HARMONICS as f64;
    let [first, last] = [1.0 - SLIP, 1.0 + SLIP].map(|share| nominal_hz * share * steps_per_hz);
    let lobe_hz = LOBE_LINES / spectra[0].lines_per_hz;
    let mut score_db = |hz: f64| spectra[0].comb_db(hz).min(spectra[1].comb_db(hz));
    let others = [(shaft_hz, SHAFT_ORDER_WIDTH), (HUM_HZ[0], HUM_WIDTH), (HUM_HZ[1], HUM_WIDTH)];
    let candidates = (first.ceil() as usize..=last as usize).map(|step| step as f64 / steps_per_hz);
    let scores = candidates.filter_map(|hz| {
        let db = score_db(hz);
        // It is the shaft's or the mains' if it lies on one of their lines, or on the flank of one that is higher.
        let explains = |(base_hz, width): (f64, f64)| {
            let line_hz = (hz / base_hz).round() * base_hz;
            (hz - line_hz).abs() <= width * hz || ((hz - line_hz).abs() <= lobe_hz && score_db(line_hz) > db)
        };
        (!others.into_iter().any(explains)).then_some(Score { hz, db: db.into() })
    });
    scores.max_by(|a, b| a.db.total_cmp(&b.db)).unwrap_or(Score { hz: nominal_hz, db: 0.0 })
}

/// In some bearings two parts strike within the slip of each other, and both find the same line. Only one may keep it.
///
/// The cage carries a ball in and out of the load, which gives its lines sidebands that a race's lack.
fn settle_shared_lines(
    spectra: &mut [EnvelopeSpectrum; 2],
    scores: &mut [Score; 3],
    nominal_hz: [f64; 3],
    cage_hz: f64,
) {
    let [outer, inner, ball] = BearingFault::ALL.map(|fault| fault as usize);
    for (one, other) in [(outer, inner), (outer, ball), (inner, ball)] {
        let shared = (scores[one].hz - scores[other].hz).abs() <= LOBE_LINES / spectra[0].lines_per_hz;
        if !shared || scores[one].db.min(scores[other].db) <= NOISE_DB {
            continue;
        }
        let hz = if scores[one].db > scores[other].db { scores[one].hz } else { scores[other].hz };
        let is_other = if other == ball {
            spectra.iter_mut().all(|spectrum| f64::from(spectrum.sidebands_db(hz, cage_hz)) > NOISE_DB)
        } else {
            (hz - nominal_hz[other]).abs() < (hz - nominal_hz[one]).abs()
        };
        let loser = if is_other { one } else { other };
        scores[loser] = Score { hz: nominal_hz[loser], db: 0.0 };
    }
}

/// An envelope spectrum, as heights over its own noise floor. Only the few lines that are asked for are worked out.
struct EnvelopeSpectrum {
    power: Vec<f32>,
    heights_db: Vec<f32>,
    lines_per_hz: f64,
    reach: usize,
    around: Vec<f32>,
}

impl EnvelopeSpectrum {
    fn comb_db(&mut self, hz: f64) -> f32 {
        let mut heights: [f32; HARMONICS] = std::array::from_fn(|index| self.height_db(hz * (index + 1) as f64));
        heights.sort_by(f32::total_cmp);
        (heights.iter().sum::<f32>() / HARMONICS as f32).min(LONE_LINE_CAP * heights[HARMONICS / 2])
    }

    /// The lower of the two beside the fundamental, where sidebands are strongest.
    fn sidebands_db(&mut self, hz: f64, spacing_hz: f64) -> f32 {
        self.height_db(hz - spacing_hz).min(self.height_db(hz + spacing_hz))
    }

    fn height_db(&mut self, hz: f64) -> f32 {
        let line = ((hz * self.lines_per_hz).round() as usize).min(self.power.len() - 1);
        if self.heights_db[line].is_nan() {
            self.around.clear();
            self.around
                .extend(&self.power[line.saturating_sub(self.reach)..self.power.len().min(line + self.reach + 1)]);
            let middle = self.around.len() / 2;
            let noise_floor = *self.around.select_nth_unstable_by(middle, f32::total_cmp).1;
            let [power, noise_floor] =
                [self.power[line], noise_floor].map(|power| power.max(f32::MIN_POSITIVE).log10());
            self.heights_db[line] = 10.0 * (power - noise_floor);
        }
        self.heights_db[line]
    }
}
