//! What the config says of the machine behind one waveform: its speed, its bearing, and the bands to trend.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use millrace_model::settings::Problems;
use millrace_model::{Span, check_name, quote};
use serde::{Deserialize, Deserializer};

use crate::features::is_built_in;
use crate::speed::{SpeedSensors, StatedSpeed};
use crate::vibration::{Bearing, REVOLUTIONS_MIN, Signal};

/// A slower shaft stands still.
pub(crate) const RUNNING_RPM_MIN: f64 = 1.0;
const WINDOW_DEFAULT: Duration = Duration::from_secs(1);
/// A default window that has to grow takes whole seconds until it holds this many revolutions.
const GROWN_REVOLUTIONS: f64 = 10.0;
const BANDS_MAX: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// As configured; see [`Machine::window`].
    pub(crate) window: Option<Duration>,
    pub speed: Option<Speed>,
    pub speed_max_age: Duration,
    pub bearing: Option<Bearing>,
    pub bands: Vec<Band>,
    pub envelope_band_hz: Option<[f64; 2]>,
    pub running_above: Option<f64>,
    pub full_scale: Option<f64>,
}

/// A shaft's speed in rpm, or the sensor that reports it.
#[derive(Clone, Debug, PartialEq)]
pub enum Speed {
    Fixed(f64),
    /// In the config, `{machine}` and `{TAG}` stand for the waveform's. In a [`Machine`] they are filled in.
    Sensor(String),
}

/// A part of the spectrum whose level is a feature.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Band {
    pub name: String,
    orders: Option<[f64; 2]>,
    hz: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BandRange {
    Orders([f64; 2]),
    Hz([f64; 2]),
}

impl Machine {
    pub fn envelope_band_hz(&self, signal: &Signal) -> RangeInclusive<f64> {
        self.envelope_band_hz.map_or_else(|| signal.envelope_band_hz(), |[low, high]| low..=high)
    }

    /// The length of a full window at that stated speed.
    pub fn window(&self, rpm: Option<f64>) -> Duration {
        let is_slow =
            |rpm: &f64| *rpm >= RUNNING_RPM_MIN && rpm / 60.0 * WINDOW_DEFAULT.as_secs_f64() < REVOLUTIONS_MIN;
        let grown = rpm.filter(is_slow).map(|rpm| Duration::from_secs((GROWN_REVOLUTIONS * 60.0 / rpm).ceil() as u64));
        self.window.or(grown).unwrap_or(WINDOW_DEFAULT)
    }

    pub fn speed_sensor(&self) -> Option<&str> {
        match &self.speed {
            Some(Speed::Sensor(name)) => Some(name),
            _ => None,
        }
    }

    pub fn stated_speed(&self, span: Span, sensors: &dyn SpeedSensors) -> StatedSpeed {
        match &self.speed {
            Some(Speed::Sensor(name)) => StatedSpeed::reported(span, sensors.around(name, span), self.speed_max_age),
            Some(Speed::Fixed(rpm)) => StatedSpeed::fixed(span, Some(*rpm)),
            None => StatedSpeed::fixed(span, None),
        }
    }

    /// Whether any of its features rest on the shaft's speed.
    pub(crate) fn has_orders(&self) -> bool {
        self.speed.is_some() || self.bearing.is_some() || self.bands.iter().any(|band| band.orders.is_some())
    }
}

impl Band {
    /// `None` unless it has exactly one of the two.
    pub fn range(&self) -> Option<BandRange> {
        self.orders.map(BandRange::Orders).xor(self.hz.map(BandRange::Hz))
    }

    pub(crate) fn check_all(bands: &[Band], problems: &mut Problems) {
        if bands.len() > BANDS_MAX {
            problems.add("", format!("{} bands are more than the {BANDS_MAX} allowed", bands.len()));
        }
        let mut names = HashSet::new();
        for (index, band) in bands.iter().enumerate() {
            let is_new = names.insert(&band.name);
            problems.within(index, |problems| band.check(is_new, problems));
        }
    }

    fn check(&self, is_new: bool, problems: &mut Problems) {
        if let Err(error) = check_name(&self.name) {
            problems.add("name", error.to_string());
        } else if self.name.contains('/') {
            problems.add("name", "a band's name is the last part of its sensor's, and holds no /");
        } else if !is_new || is_built_in(&self.name) {
            problems.add("name", format!("the waveform has another feature named {}", quote(&self.name)));
        }
        let (key, [low, high]) = match self.range() {
            Some(BandRange::Orders(ends)) => ("orders", ends),
            Some(BandRange::Hz(ends)) => ("hz", ends),
            None => return problems.add("", "a band needs either `orders` or `hz`"),
        };
        if !(low >= 0.0 && low < high && high.is_finite()) {
            problems.add(key, format!("`{key}` must be [low, high], with low at least 0 and below high"));
        }
    }
}

impl<'de> Deserialize<'de> for Speed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Speed, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let speed = value.as_f64().map(Speed::Fixed).or_else(|| Some(Speed::Sensor(value.as_str()?.to_owned())));
        speed.ok_or_else(|| serde::de::Error::custom("rpm must be a number, or the name of a sensor that reports it"))
    }
}
