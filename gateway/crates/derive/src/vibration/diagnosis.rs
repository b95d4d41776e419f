//! Scores each part of a bearing by how clearly its fault frequency stands in the envelope. It needs no training.
//!
//! Damage strikes so many times a turn and rings the structure, which shows as a line and its harmonics in the order
//! spectrum of the squared envelope. Two envelopes are taken: of a high band, and of the whole signal with every line
//! set to the same height (cepstrum pre-whitening), which removes gears and other tones. Each is fooled at times, but
//! rarely both at one order, so a score is the lower of the two.
//!
//! A wrong part costs more than silence, so a line counts only if nothing else explains it: not the shaft, not the
//! mains, and not a stronger line of which it is a sideband. When a score is a finding is the bearing rule's business.

use std::ops::RangeInclusive;

use millrace_model::BearingFault;

use super::order_spectrum::{HARMONICS, OrderSpectrum};
use super::shaft::Revolutions;
use super::{Analyser, Bearing, Frequencies, REVOLUTIONS_MIN, Rotation, Shaft, Signal};

/// Rolling elements slip by up to this share.
pub(super) const SLIP: f64 = 0.02;
/// While the speed is not measured, a fault is looked for this far off, which covers a motor's own slip as well.
pub(super) const STATED_REACH: f64 = 0.045;
/// Unbalance, looseness and gears strike at whole orders of the shaft. A bearing does not.
const SHAFT_ORDER_WIDTH: f64 = 0.004;
/// A motor hums at multiples of twice the mains frequency, which the grid holds closely.
const HUM_HZ: [f64; 2] = [100.0, 120.0];
const HUM_WIDTH: f64 = 0.003;
/// Noise seldom scores more.
const NOISE_DB: f32 = 6.0;
/// A line is a sideband if one that lies this many orders away is higher by the lead.
const SIDEBANDS: [f64; 4] = [-2.0, -1.0, 1.0, 2.0];
const SIDEBAND_LEAD_DB: f32 = 1.0;
const INNER_RACE_LEAD_DB: f32 = -3.0;
/// Below this lie the shaft's own line and the cage's, which have no sidebands to speak of.
const CARRIER_ORDER_MIN: f64 = 1.5;
/// A damaged ball strikes only now and then, so it is also scored on the mean of about this many windows.
const WINDOWS_AVERAGED: u32 = 8;
/// What the mean's scores are shifted by: the band's, which is the weaker for a ball, and the whitened one's.
const MEAN_SHIFTS_DB: [f32; 2] = [2.4, -0.6];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// Where, within the slip, the fault's frequency scored best, at the window's mean speed.
    pub hz: f64,
    /// The mean height of its harmonics over the noise floor.
    pub db: f64,
    /// The speed is not sure enough to say that the line is this part's and no other's.
    pub is_ambiguous: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Diagnosis {
    pub shaft: Shaft,
    /// In the order of [`BearingFault::ALL`]. `None` without a bearing, or if the window cannot resolve its lines.
    pub scores: Option<[Score; 3]>,
}

/// What one channel's diagnosis carries from window to window. It must start afresh after a gap.
#[derive(Debug, Default)]
pub struct Track {
    revolutions: Revolutions,
    means: Option<[OrderSpectrum; 2]>,
    windows: u32,
}

impl Track {
    pub fn memory_bytes(&self) -> usize {
        self.revolutions.memory_bytes() + self.means.iter().flatten().map(OrderSpectrum::memory_bytes).sum::<usize>()
    }

    /// The running means, once they are of more than this window.
    fn average(&mut self, spectra: &[OrderSpectrum; 2]) -> Option<&[OrderSpectrum; 2]> {
        self.windows = (self.windows + 1).min(WINDOWS_AVERAGED);
        let weight = 1.0 / self.windows as f32;
        let approach = |means: &mut [OrderSpectrum; 2]| {
            means.iter_mut().zip(spectra).all(|(mean, newer)| mean.approach(newer, weight))
        };
        if self.means.as_mut().is_some_and(approach) {
            return self.means.as_ref();
        }
        self.means = Some(spectra.clone());
        self.windows = 1;
        None
    }
}

impl Analyser {
    /// Measures the shaft's speed, and scores the bearing at that speed.
    pub fn diagnose(
        &mut self,
        signal: &Signal,
        band_hz: &RangeInclusive<f64>,
        bearing: Option<&Bearing>,
        rotation: &Rotation,
        track: &mut Track,
    ) -> Diagnosis {
        let band = self.band(signal, band_hz);
        let band = over_mean(self.fft.squared_envelope(band, signal.shape.len()));
        let cage = bearing.map(|bearing| bearing.frequencies(1.0).cage);
        let shaft = track.revolutions.measure(&mut self.fft, signal, &band, rotation, cage);

        let highest = |bearing: &Bearing| {
            BearingFault::ALL.into_iter().map(|fault| bearing.frequencies(1.0).of(fault)).fold(0.0, f64::max)
        };
        let is_resolved = |bearing: &&Bearing| {
            let top_hz = highest(bearing) * rotation.fastest_hz * HARMONICS as f64 * (1.0 + SLIP);
            rotation.revolutions() >= REVOLUTIONS_MIN && top_hz < signal.sample_rate_hz / 2.0
        };
        let Some(bearing) = bearing.filter(is_resolved).filter(|_| !signal.lines_in(band_hz).is_empty()) else {
            return Diagnosis { shaft, scores: None };
        };
        // Room for the highest sideband's harmonics, at the highest speed that can be measured.
        let top_order = (highest(bearing) + 2.0) * 1.125 * HARMONICS as f64;
        let envelopes = [band, self.whitened_envelope(signal)];
        let spectra = envelopes.map(|envelope| OrderSpectrum::new(&mut self.fft, &envelope, rotation, top_order));
        let search = Search { spectra: &spectra, shaft, stated_hz: rotation.hz() };
        Diagnosis { shaft, scores: Some(search.scores(bearing, track.average(&spectra))) }
    }

    fn whitened_envelope(&mut self, signal: &Signal) -> Vec<f32> {
        let mut lines = self.fft.forward(&signal.shape, signal.shape.len());
        lines.iter_mut().for_each(|line| *line /= line.norm_sqr().sqrt().max(f32::MIN_POSITIVE));
        over_mean(self.fft.squared_envelope(lines, signal.shape.len()))
    }
}

/// So that a loud window counts for no more than a quiet one.
fn over_mean(mut envelope: Vec<f32>) -> Vec<f32> {
    let mean = envelope.iter().map(|&square| f64::from(square)).sum::<f64>() / envelope.len() as f64;
    let mean = (mean as f32).max(f32::MIN_POSITIVE);
    envelope.iter_mut().for_each(|square| *square /= mean);
    envelope
}

/// A fundamental, in orders of the stated speed, and its score.
#[derive(Clone, Copy)]
struct Line {
    order: f64,
    db: f32,
}

/// The search of one window's two spectra.
struct Search<'a> {
    spectra: &'a [OrderSpectrum; 2],
    shaft: Shaft,
    stated_hz: f64,
}

fn lesser_comb_db(spectra: &[OrderSpectrum; 2], order: f64) -> f32 {
    spectra[0].comb_db(order).min(spectra[1].comb_db(order))
}

/// Whether a line fits a part's order at some speed that the stated one allows.
fn could_be(order: f64, nominal: f64) -> bool {
    (order / nominal - 1.0).abs() <= Shaft::STATED_ERROR + SLIP
}

impl Search<'_> {
    fn scores(&self, bearing: &Bearing, means: Option<&[OrderSpectrum; 2]>) -> [Score; 3] {
        let orders = bearing.frequencies(self.shaft.ratio());
        let nominal = BearingFault::ALL.map(|fault| orders.of(fault));
        let window_db = |order| lesser_comb_db(self.spectra, order);
        let mut lines = BearingFault::ALL.map(|fault| self.best_line(fault, &orders, &window_db));

        // The cage carries a damaged ball round, and shows with it. Without that sign, averaging finds false lines.
        let shows_cage = |means: &&[OrderSpectrum; 2]| {
            self.around(orders.cage, orders.cage * SLIP).any(|order| lesser_comb_db(means, order) >= NOISE_DB)
        };
        if let Some([band, whitened]) = means.filter(shows_cage) {
            let score_db =
                |order| (band.comb_db(order) + MEAN_SHIFTS_DB[0]).min(whitened.comb_db(order) + MEAN_SHIFTS_DB[1]);
            let averaged = self.best_line(BearingFault::Ball, &orders, &score_db);
            let ball = &mut lines[BearingFault::Ball as usize];
            if averaged.db > ball.db {
                *ball = averaged;
            }
        }
        self.settle_shared_lines(&mut lines, nominal, orders.cage);

        std::array::from_fn(|part| {
            let Line { order, db } = lines[part];
            let is_ambiguous = match self.shaft {
                Shaft::Measured { .. } => false,
                Shaft::Far { .. } => true,
                Shaft::NotFound | Shaft::Unresolved => {
                    (0..nominal.len()).any(|other| other != part && could_be(order, nominal[other]))
                }
            };
            Score { hz: order * self.stated_hz, db: db.into(), is_ambiguous: is_ambiguous && db > NOISE_DB }
        })
    }

    /// The orders within `reach` of `centre`, in steps that move the top harmonic by one line.
    fn around(&self, centre: f64, reach: f64) -> impl Iterator<Item = f64> + use<> {
        let steps_per_order = (self.spectra[0].lines_per_order * HARMONICS) as f64;
        let [first, last] = [centre - reach, centre + reach].map(|order| order * steps_per_order);
        (first.ceil() as usize..=last as usize).map(move |step| step as f64 / steps_per_order)
    }

    /// The fundamental near a part's order that scores best, and that nothing else explains.
    fn best_line(&self, fault: BearingFault, orders: &Frequencies, score_db: &dyn Fn(f64) -> f32) -> Line {
        let nominal = orders.of(fault);
        let reach = if self.shaft.is_measured() { SLIP } else { STATED_REACH };
        // Beyond the slip, a line is as likely to be a whole order that the same error of speed has moved there.
        let is_credible =
            |order: &f64| (order / nominal - 1.0).abs() <= SLIP || (order / order.round() - 1.0).abs() > STATED_REACH;
        let lines =
            self.around(nominal, nominal * reach).filter(is_credible).map(|order| Line { order, db: score_db(order) });
        let best = lines.filter(|line| !self.is_shaft_or_hum(*line, score_db)).max_by(|a, b| a.db.total_cmp(&b.db));
        let inner_race = (fault != BearingFault::InnerRace).then_some(orders.inner_race);
        best.filter(|line| !self.is_sideband(*line, inner_race, score_db)).unwrap_or(Line { order: nominal, db: 0.0 })
    }

    /// The orders at which a shaft may turn: the one taken for it, and one that was found far from that.
    fn shafts(&self) -> impl Iterator<Item = f64> + use<> {
        let far = if let Shaft::Far { ratio } = self.shaft { Some(ratio) } else { None };
        [self.shaft.ratio()].into_iter().chain(far)
    }

    /// Whether it lies on one of their lines, or on the flank of one that is higher.
    fn is_shaft_or_hum(&self, line: Line, score_db: &dyn Fn(f64) -> f32) -> bool {
        let shafts = self.shafts().map(|ratio| (ratio, SHAFT_ORDER_WIDTH));
        shafts.chain(HUM_HZ.map(|hz| (hz / self.stated_hz, HUM_WIDTH))).any(|(spacing, width)| {
            let theirs = (line.order / spacing).round() * spacing;
            let distance = (line.order - theirs).abs();
            distance <= width * line.order || (distance <= self.spectra[0].lobe() && score_db(theirs) > line.db)
        })
    }

    /// Whatever turns through the load is modulated by the shaft, which puts lines a whole order to each side of its own.
    ///
    /// An inner race always is, and its sidebands can be as high as its line. Without a measured speed that line may lie
    /// where it is not looked for, so a carrier near `inner_race` need not be the higher.
    fn is_sideband(&self, line: Line, inner_race: Option<f64>, score_db: &dyn Fn(f64) -> f32) -> bool {
        let distances = self.shafts().flat_map(|spacing| SIDEBANDS.map(|away| away * spacing));
        let carriers = distances.flat_map(|away| self.around(line.order + away, away.abs() * self.shaft.error()));
        let explains = |order: f64| {
            let may_be_inner_race = !self.shaft.is_measured() && inner_race.is_some_and(|race| could_be(order, race));
            let lead_db = if may_be_inner_race { INNER_RACE_LEAD_DB } else { SIDEBAND_LEAD_DB };
            score_db(order) > line.db + lead_db
        };
        line.db > NOISE_DB && carriers.filter(|order| *order >= CARRIER_ORDER_MIN).any(explains)
    }

    /// In some bearings two parts strike within the slip of each other, and both find the same line. Only one may keep it.
    ///
    /// The cage carries a ball in and out of the load, which gives its lines sidebands that a race's lack.
    fn settle_shared_lines(&self, lines: &mut [Line; 3], nominal: [f64; 3], cage: f64) {
        let [outer, inner, ball] = BearingFault::ALL.map(|fault| fault as usize);
        for (one, other) in [(outer, inner), (outer, ball), (inner, ball)] {
            let shared = (lines[one].order - lines[other].order).abs() <= self.spectra[0].lobe();
            if !shared || lines[one].db.min(lines[other].db) <= NOISE_DB {
                continue;
            }
            let order = if lines[one].db > lines[other].db { lines[one].order } else { lines[other].order };
            let is_other = if other == ball {
                self.spectra.iter().all(|spectrum| spectrum.sidebands_db(order, cage) > NOISE_DB)
            } else {
                (order - nominal[other]).abs() < (order - nominal[one]).abs()
            };
            let loser = if is_other { one } else { other };
            lines[loser] = Line { order: nominal[loser], db: 0.0 };
        }
    }
}
