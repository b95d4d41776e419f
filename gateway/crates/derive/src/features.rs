//! Which features a window yields, what they are called, and how far each can be trusted.
//!
//! They come in two lots. Levels are worked out as soon as the window ends. What rests on the shaft's angle may have to
//! wait for a speed sensor, and follows.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{BearingFault, Quality, Reason, Time};

use super::machine::{BandRange, Machine, RUNNING_RPM_MIN};
use crate::speed::StatedSpeed;
use crate::vibration::{
    Analyser, Diagnosis, Rotation, STANDARD_GRAVITY, Shaft, Signal, Track, metres_per_second_squared,
};

pub const RMS: &str = "rms";
pub const ENVELOPE_RMS: &str = "envelope_rms";
pub const SHAFT_RPM: &str = "shaft_rpm";
pub const STATED_RPM: &str = "stated_rpm";
pub const ORDERS: [&str; 3] = ["order_1", "order_2", "order_3"];
const STATISTICS: [&str; 4] = [RMS, "peak", "crest", "kurtosis"];
const VELOCITY_RMS: &str = "velocity_rms";

/// A machine at rest shows only its sensor's noise and the mains, at a few mg.
const RUNNING_ABOVE_G: f64 = 0.01;

/// Whether a waveform may have a feature of that name, whatever its bands are called.
pub(crate) fn is_built_in(feature: &str) -> bool {
    let scores = BearingFault::ALL.into_iter().flat_map(BearingFault::features);
    let others = [VELOCITY_RMS, ENVELOPE_RMS, SHAFT_RPM, STATED_RPM];
    STATISTICS.into_iter().chain(others).chain(ORDERS).chain(scores).any(|name| name == feature)
}

/// A reading derived from a window. Its value is finite, and zero when its quality is bad.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    pub parent: Arc<str>,
    pub name: String,
    pub unit: Option<String>,
    pub time: Time,
    pub value: f64,
    pub quality: Quality,
}

/// Where a window comes from.
pub struct Origin {
    pub sensor: Arc<str>,
    pub unit: Option<String>,
    pub machine: Machine,
}

/// Collects the features of one window.
pub struct Features<'a> {
    pub origin: &'a Origin,
    pub time: Time,
    pub signal: &'a Signal,
    pub out: &'a mut Vec<Feature>,
}

/// What is known of a running shaft during a window, or why nothing is.
type Turning = Result<(Rotation, Diagnosis), Reason>;

impl Features<'_> {
    /// `rpm` is the stated speed as far as it is known by now.
    pub fn add_levels(&mut self, analyser: &mut Analyser, rpm: Option<f64>) {
        let Features { origin, signal, .. } = *self;
        let unit = origin.unit.as_deref();
        let statistics = [(unit, signal.rms), (unit, signal.peak), (None, signal.crest()), (None, signal.kurtosis)];
        for (feature, (unit, value)) in STATISTICS.into_iter().zip(statistics) {
            self.add(feature, unit, Ok(value), None);
        }
        let unit_m_s2 = unit.and_then(metres_per_second_squared).filter(|_| signal.has_spectrum());
        if unit_m_s2.is_none() && origin.machine.bands.is_empty() {
            return;
        }
        let periodogram = analyser.periodogram(signal);
        if let Some(unit_m_s2) = unit_m_s2 {
            let running_rpm = rpm.filter(|rpm| *rpm >= RUNNING_RPM_MIN);
            self.add(VELOCITY_RMS, Some("mm/s"), Ok(periodogram.velocity_rms(unit_m_s2, running_rpm)), None);
            let envelope_rms = analyser.envelope_rms(signal, &origin.machine.envelope_band_hz(signal));
            self.add(ENVELOPE_RMS, unit, Ok(envelope_rms), None);
        }
        for band in &origin.machine.bands {
            if let Some(BandRange::Hz(band_hz)) = band.range() {
                self.add(&band.name, unit, periodogram.band_rms(band_hz).ok_or(Reason::Resolution), None);
            }
        }
    }

    /// The speeds, the orders and the bearing's scores. The scores come last, since they set the bearing rule off.
    pub fn add_orders(&mut self, analyser: &mut Analyser, stated: &StatedSpeed, track: &mut Track) {
        let rotation = stated.rotation();
        let Origin { machine, .. } = self.origin;
        if machine.speed_sensor().is_some() {
            let rpm = rotation.as_ref().map(|rotation| 60.0 * rotation.hz());
            self.add(STATED_RPM, Some("rpm"), rpm.ok_or(Reason::NoSpeed), None);
        }
        let turning = self.running(rotation).map(|rotation| {
            let band_hz = machine.envelope_band_hz(self.signal);
            let diagnosis = analyser.diagnose(self.signal, &band_hz, machine.bearing.as_ref(), &rotation, track);
            let is_sure = diagnosis.shaft.is_measured() || stated.doubt() <= Shaft::STATED_ERROR;
            is_sure.then_some((rotation, diagnosis))
        });
        if turning.is_err() {
            // These revolutions are missing from it.
            *track = Track::default();
        }
        let turning = turning.and_then(|sure| sure.ok_or(Reason::NoSpeed));
        if machine.speed.is_some() {
            self.add_shaft_rpm(&turning);
        }
        self.add_order_levels(analyser, &turning);
        if machine.bearing.is_some() {
            self.add_scores(&turning);
        }
    }

    /// The shaft's rotation, if the window is of a machine that runs and can be analysed.
    fn running(&self, rotation: Option<Rotation>) -> Result<Rotation, Reason> {
        let Origin { unit, machine, .. } = self.origin;
        let unit_m_s2 = unit.as_deref().and_then(metres_per_second_squared).unwrap_or(STANDARD_GRAVITY);
        let running_above = machine.running_above.unwrap_or(RUNNING_ABOVE_G * STANDARD_GRAVITY / unit_m_s2);
        let stands_still = rotation.as_ref().is_some_and(|rotation| 60.0 * rotation.hz() < RUNNING_RPM_MIN);
        match self.signal.defect {
            Some(defect @ (Reason::Flat | Reason::NotFinite)) => Err(defect),
            _ if self.signal.rms <= running_above || stands_still => Err(Reason::Stopped),
            _ => rotation.ok_or(Reason::NoSpeed),
        }
    }

    fn add_shaft_rpm(&mut self, turning: &Turning) {
        let rpm = turning.as_ref().map_err(|reason| *reason).and_then(|(rotation, diagnosis)| match diagnosis.shaft {
            Shaft::Measured { ratio, .. } | Shaft::Far { ratio } => Ok(60.0 * rotation.hz() * ratio),
            Shaft::NotFound => Err(Reason::NoSpeed),
            Shaft::Unresolved => Err(Reason::Resolution),
        });
        self.add(SHAFT_RPM, Some("rpm"), rpm, doubt_of(turning));
    }

    fn add_order_levels(&mut self, analyser: &mut Analyser, turning: &Turning) {
        let Origin { unit, machine, .. } = self.origin;
        let signal = self.signal;
        let known = turning.as_ref().map_err(|reason| *reason);
        let known = known.map(|(rotation, diagnosis)| (analyser.periodogram(signal), rotation, diagnosis.shaft));
        let known = known.as_ref().map_err(|reason| *reason);
        for (feature, order) in ORDERS.into_iter().zip([1.0, 2.0, 3.0]).filter(|_| machine.speed.is_some()) {
            let rms = known.map(|(periodogram, rotation, shaft)| periodogram.order_rms(order, rotation, *shaft));
            self.add(feature, unit.as_deref(), resolved(rms), doubt_of(turning));
        }
        for band in &machine.bands {
            let Some(BandRange::Orders(orders)) = band.range() else { continue };
            let rms = known.map(|(periodogram, rotation, shaft)| periodogram.orders_rms(orders, rotation, *shaft));
            self.add(&band.name, unit.as_deref(), resolved(rms), doubt_of(turning));
        }
    }

    fn add_scores(&mut self, turning: &Turning) {
        // Clipping makes impacts of its own.
        let scores = match (self.signal.defect, turning) {
            (Some(defect), _) => Err(defect),
            (None, Err(reason)) => Err(*reason),
            (None, Ok((_, diagnosis))) => diagnosis.scores.ok_or(Reason::Resolution),
        };
        for fault in BearingFault::ALL {
            let [hz, db] = fault.features();
            let score = scores.map(|scores| scores[fault as usize]);
            let doubt = score.is_ok_and(|score| score.is_ambiguous).then_some(Reason::NoSpeed);
            self.add(hz, Some("Hz"), score.map(|score| score.hz), doubt);
            self.add(db, Some("dB"), score.map(|score| score.db), doubt);
        }
    }

    /// `doubt` makes a value uncertain, as a defect of the sensor does.
    fn add(&mut self, feature: &str, unit: Option<&str>, value: Result<f64, Reason>, doubt: Option<Reason>) {
        let (value, quality) = match (value, self.signal.defect) {
            (Err(reason), _) | (_, Some(reason @ Reason::NotFinite)) => (0.0, Quality::Bad(reason)),
            (Ok(value), defect) if value.is_finite() => {
                (value, defect.or(doubt).map_or(Quality::Good, Quality::Uncertain))
            }
            (_, defect) => (0.0, Quality::Bad(defect.unwrap_or(Reason::NotFinite))),
        };
        self.out.push(self.origin.feature(feature, unit, self.time, value, quality));
    }
}

fn resolved(level: Result<Option<f64>, Reason>) -> Result<f64, Reason> {
    level?.ok_or(Reason::Resolution)
}

/// A shaft far from the stated speed casts doubt on all that rests on either speed.
fn doubt_of(turning: &Turning) -> Option<Reason> {
    matches!(turning, Ok((_, Diagnosis { shaft: Shaft::Far { .. }, .. }))).then_some(Reason::NoSpeed)
}

impl Origin {
    fn feature(&self, feature: &str, unit: Option<&str>, time: Time, value: f64, quality: Quality) -> Feature {
        let name = format!("{}/{feature}", self.sensor);
        Feature { parent: self.sensor.clone(), name, unit: unit.map(str::to_owned), time, value, quality }
    }

    /// For samples that were too few to make a window, for lack of room: every feature, each without a value.
    ///
    /// It is said once in a window's length, however small the blocks are.
    pub fn describe_as_missing(&self, time: Time, length: Duration, out: &mut Vec<Feature>) {
        let machine = &self.machine;
        let period_of = |time: Time| i128::from(time.0).div_euclid(machine.window(None).as_nanos() as i128);
        if period_of(time) == period_of(time.plus(length)) {
            return;
        }
        let unit = self.unit.as_deref();
        let mut features = Vec::from_iter(STATISTICS.into_iter().zip([unit, unit, None, None]));
        if unit.and_then(metres_per_second_squared).is_some() {
            features.extend([(VELOCITY_RMS, Some("mm/s")), (ENVELOPE_RMS, unit)]);
        }
        features.extend(machine.speed_sensor().map(|_| (STATED_RPM, Some("rpm"))));
        if machine.speed.is_some() {
            features.push((SHAFT_RPM, Some("rpm")));
            features.extend(ORDERS.map(|order| (order, unit)));
        }
        features.extend(machine.bands.iter().map(|band| (band.name.as_str(), unit)));
        if machine.bearing.is_some() {
            for [hz, db] in BearingFault::ALL.map(BearingFault::features) {
                features.extend([(hz, Some("Hz")), (db, Some("dB"))]);
            }
        }
        let missing = |(feature, unit)| self.feature(feature, unit, time, 0.0, Quality::Bad(Reason::Crowded));
        out.extend(features.into_iter().map(missing));
    }
}
