//! A plant of plain machines: one axis, a fixed speed and blocks of one second.
//!
//! Programs build these types field by field, so they can never gain one. A [`Site`] can.

use std::path::Path;

use serde::Deserialize;

use super::site::{Asset, Fault, History, Site, Via, read};
use crate::signal::Bearing;
use crate::{Error, Seconds};

/// A [`Site`] of plain machines.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default)]
    pub seed: u64,
    pub duration: Option<Seconds>,
    pub history: Option<History>,
    #[serde(rename = "machine")]
    pub machines: Vec<Machine>,
}

/// An [`Asset`] with no drive, bursts or further axes.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    pub name: String,
    pub via: Via,
    pub rpm: f64,
    pub temperature: f64,
    pub bearing: Bearing,
    pub sample_rate_hz: u32,
    pub readings_every: Seconds,
    pub waveform_every: Seconds,
    #[serde(rename = "fault")]
    pub faults: Vec<Fault>,
}

impl Scenario {
    pub fn load(path: &Path) -> Result<Scenario, Error> {
        read(path, Scenario::parse)
    }

    pub fn parse(text: &str) -> Result<Scenario, Error> {
        let scenario: Scenario = toml::from_str(text).map_err(|error| Error::Usage(error.to_string()))?;
        Site::from(scenario.clone()).check()?;
        Ok(scenario)
    }

    /// The plain machines of [`Site::demo`].
    pub fn demo() -> Result<Scenario, Error> {
        let Site { seed, duration, history, machines } = Site::demo()?;
        let plain = machines.into_iter().filter(|asset| Asset::from(Machine::of(asset.clone())) == *asset);
        Ok(Scenario { seed, duration, history, machines: plain.map(Machine::of).collect() })
    }
}

impl Machine {
    fn of(asset: Asset) -> Machine {
        let Asset {
            name, via, rpm, temperature, bearing, sample_rate_hz, readings_every, waveform_every, faults, ..
        } = asset;
        Machine { name, via, rpm, temperature, bearing, sample_rate_hz, readings_every, waveform_every, faults }
    }
}

impl Default for Machine {
    fn default() -> Machine {
        Machine::of(Asset::default())
    }
}

impl From<Scenario> for Site {
    fn from(Scenario { seed, duration, history, machines }: Scenario) -> Site {
        Site { seed, duration, history, machines: machines.into_iter().map(Asset::from).collect() }
    }
}

impl From<Machine> for Asset {
    fn from(machine: Machine) -> Asset {
        let Machine { name, via, rpm, temperature, bearing, sample_rate_hz, readings_every, waveform_every, faults } =
            machine;
        let plain = Asset::default();
        Asset { name, via, rpm, temperature, bearing, sample_rate_hz, readings_every, waveform_every, faults, ..plain }
    }
}
