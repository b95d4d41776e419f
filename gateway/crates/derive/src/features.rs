//! Which features a window yields, what they are called, and how far each can be trusted.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{BearingFault, Quality, Reading, Reason, Time};

use super::Machine;
use crate::vibration::{Analyser, STANDARD_GRAVITY, Score, Signal, Window, metres_per_second_squared};

/// A machine at rest shows only its sensor's noise and the mains, at a few mg.
const RUNNING_ABOVE_G: f64 = 0.01;
const RUNNING_ABOVE_RPM: f64 = 1.0;
/// A shorter window has no spectrum, so some of its features would be missing without a word.
const CROWDED_WINDOW_MIN: Duration = Duration::from_millis(100);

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

/// Looks up a sensor's latest reading.
pub type Latest<'a> = &'a dyn Fn(&str) -> Option<Reading>;

/// Where a window comes from.
pub struct Origin {
    pub sensor: Arc<str>,
    pub unit: Option<String>,
    pub machine: Machine,
}

impl Origin {
    pub fn describe(&self, window: &Window, analyser: &mut Analyser, latest: Latest<'_>, out: &mut Vec<Feature>) {
        let signal = Signal::new(window, self.machine.full_scale);
        let unit = self.unit.as_deref();
        let mut add = |feature: &str, unit: Option<&str>, value: Result<f64, Reason>| {
            let (value, quality) = match (value, signal.defect) {
                (Err(reason), _) | (_, Some(reason @ Reason::NotFinite)) => (0.0, Quality::Bad(reason)),
                (Ok(value), defect) if value.is_finite() => (value, defect.map_or(Quality::Good, Quality::Uncertain)),
                (_, defect) => (0.0, Quality::Bad(defect.unwrap_or(Reason::NotFinite))),
            };
            let parent = self.sensor.clone();
            let name = format!("{}/{feature}", self.sensor);
            out.push(Feature { parent, name, unit: unit.map(str::to_owned), time: window.time, value, quality });
        };
        add("rms", unit, Ok(signal.rms));
        add("peak", unit, Ok(signal.peak));
        add("crest", None, Ok(signal.crest()));
        add("kurtosis", None, Ok(signal.kurtosis));
        if let Some(unit_m_s2) = unit.and_then(metres_per_second_squared).filter(|_| signal.has_spectrum()) {
            add("velocity_rms", Some("mm/s"), Ok(analyser.velocity_rms(&signal, unit_m_s2)));
            add("envelope_rms", unit, Ok(analyser.envelope_rms(&signal, &self.machine.envelope_band_hz(&signal))));
        }
        if let Some(scores) = self.diagnose(&signal, self.machine.rpm(window.time, latest), analyser) {
            for fault in BearingFault::ALL {
                let [hz, db] = fault.features();
                let score = scores.map(|scores| scores[fault as usize]);
                add(hz, Some("Hz"), score.map(|score| score.hz));
                add(db, Some("dB"), score.map(|score| score.db));
            }
        }
    }

    /// For a window that was cut short for lack of room. What it still yields is uncertain, and the rest is bad.
    pub fn describe_crowded(
        &self,
        window: &Window,
        analyser: &mut Analyser,
        latest: Latest<'_>,
        out: &mut Vec<Feature>,
    ) {
        let length = Window::span(window.samples.len(), window.sample_rate_hz);
        if window.is_too_short() || length < CROWDED_WINDOW_MIN {
            // Said once in a window's length, however small the blocks are.
            let period_of = |time: Time| i128::from(time.0).div_euclid(self.machine.window.as_nanos() as i128);
            if period_of(window.time) != period_of(window.time.plus(length)) {
                self.describe_as_missing(window.time, out);
            }
            return;
        }
        let first = out.len();
        self.describe(window, analyser, latest, out);
        for feature in &mut out[first..] {
            feature.quality = match feature.quality {
                Quality::Good => Quality::Uncertain(Reason::Crowded),
                Quality::Bad(Reason::Resolution) => Quality::Bad(Reason::Crowded),
                other => other,
            };
        }
    }

    /// The features that [`Origin::describe`] would give, each without a value.
    fn describe_as_missing(&self, time: Time, out: &mut Vec<Feature>) {
        let unit = self.unit.as_deref();
        let mut features = vec![("rms", unit), ("peak", unit), ("crest", None), ("kurtosis", None)];
        if unit.and_then(metres_per_second_squared).is_some() {
            features.extend([("velocity_rms", Some("mm/s")), ("envelope_rms", unit)]);
        }
        if self.machine.bearing.is_some() {
            for [hz, db] in BearingFault::ALL.map(BearingFault::features) {
                features.extend([(hz, Some("Hz")), (db, Some("dB"))]);
            }
        }
        out.extend(features.into_iter().map(|(feature, unit)| Feature {
            parent: self.sensor.clone(),
            name: format!("{}/{feature}", self.sensor),
            unit: unit.map(str::to_owned),
            time,
            value: 0.0,
            quality: Quality::Bad(Reason::Crowded),
        }));
    }

    /// `None` if no bearing is configured.
    fn diagnose(
        &self,
        signal: &Signal,
        rpm: Option<f64>,
        analyser: &mut Analyser,
    ) -> Option<Result<[Score; 3], Reason>> {
        let bearing = self.machine.bearing?;
        let unit_m_s2 = self.unit.as_deref().and_then(metres_per_second_squared).unwrap_or(STANDARD_GRAVITY);
        let running_above = self.machine.running_above.unwrap_or(RUNNING_ABOVE_G * STANDARD_GRAVITY / unit_m_s2);
        let stopped = signal.rms <= running_above || rpm.is_some_and(|rpm| rpm < RUNNING_ABOVE_RPM);
        Some(match (signal.defect, rpm) {
            (Some(defect), _) => Err(defect),
            _ if stopped => Err(Reason::Stopped),
            (_, None) => Err(Reason::NoSpeed),
            (_, Some(rpm)) => {
                let band_hz = self.machine.envelope_band_hz(signal);
                analyser.diagnose(signal, &band_hz, &bearing, rpm / 60.0).ok_or(Reason::Resolution)
            }
        })
    }
}
