//! A scenario file: machines, how each one reports, and what goes wrong when.
//!
//! Its times count from the scenario's zero: history lies before it, and the live run after.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;

use crate::signal::{Bearing, SAMPLE_RATE_HZ};
use crate::{Error, Seconds};

/// As many as one Modbus link has unit numbers.
const MACHINES_MAX: usize = 247;
const BURST_MAX: u32 = 1 << 18;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Site {
    #[serde(default)]
    pub seed: u64,
    /// Of the live run. Left out, it goes on until stopped.
    pub duration: Option<Seconds>,
    pub history: Option<History>,
    #[serde(rename = "machine")]
    pub machines: Vec<Asset>,
}

/// The time before the live run, sent thinly and as fast as the gateway takes it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct History {
    pub length: Seconds,
    pub readings_every: Seconds,
    pub waveform_every: Seconds,
}

/// A `[[machine]]` with its sensors.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Asset {
    pub name: String,
    pub via: Via,
    pub rpm: f64,
    /// In °C, when healthy and running.
    pub temperature: f64,
    pub bearing: Bearing,
    pub sample_rate_hz: u32,
    pub readings_every: Seconds,
    /// A block lasts one second, so `1s` is an unbroken signal.
    pub waveform_every: Seconds,
    /// How many samples a block has instead, as from a wireless sensor.
    pub burst: Option<u32>,
    /// 1, or 3 for the waveforms `vib/x`, `vib/y` and `vib/z`.
    pub axes: u8,
    pub drive: Option<Drive>,
    #[serde(rename = "fault")]
    pub faults: Vec<Fault>,
}

/// A variable-speed drive, which takes its machine from `rpm` down to `low_rpm` and back, smoothly and without end.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drive {
    pub low_rpm: f64,
    pub period: Seconds,
}

impl Default for Asset {
    fn default() -> Asset {
        Asset {
            name: String::new(),
            via: Via::Frames,
            rpm: 1480.0,
            temperature: 55.0,
            bearing: Bearing::default(),
            sample_rate_hz: SAMPLE_RATE_HZ as u32,
            readings_every: Seconds(1.0),
            waveform_every: Seconds(1.0),
            burst: None,
            axes: 1,
            drive: None,
            faults: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Json,
    Frames,
    ModbusTcp,
    ModbusRtu,
}

impl Via {
    pub fn is_modbus(self) -> bool {
        matches!(self, Via::ModbusTcp | Via::ModbusRtu)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: FaultKind,
    /// Left out, the fault has always been there.
    pub from: Option<Seconds>,
    /// How long it takes to reach `severity`.
    #[serde(default)]
    pub ramp: Seconds,
    /// Counted from `from`. Left out, it never heals.
    pub lasts: Option<Seconds>,
    /// It starts again at this interval.
    pub every: Option<Seconds>,
    /// From 0 to 1; 1 if left out. For a link, the chance that a message or request is hit.
    pub severity: Option<f64>,
    /// How wrong the clock is, or how late the reply.
    pub by: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    #[serde(alias = "unbalance")]
    Imbalance,
    Misalignment,
    OuterRace,
    InnerRace,
    Ball,
    Overheating,
    Stopped,
    Dropouts,
    Repeats,
    Reordering,
    WrongClock,
    LateReplies,
}

impl Site {
    pub fn load(path: &Path) -> Result<Site, Error> {
        read(path, Site::parse)
    }

    pub fn parse(text: &str) -> Result<Site, Error> {
        let scenario: Site = toml::from_str(text).map_err(|error| Error::Usage(error.to_string()))?;
        scenario.check()?;
        Ok(scenario)
    }

    /// Names every problem at once.
    pub(super) fn check(&self) -> Result<(), Error> {
        let mut problems = Vec::new();
        if !(1..=MACHINES_MAX).contains(&self.machines.len()) {
            problems.push(format!("a scenario needs from 1 to {MACHINES_MAX} machines"));
        }
        let history = self.history.iter().flat_map(|history| {
            [
                ("length", history.length),
                ("readings_every", history.readings_every),
                ("waveform_every", history.waveform_every),
            ]
        });
        problems.extend(history.chain(self.duration.map(|duration| ("duration", duration))).filter_map(not_whole));
        let mut names = HashSet::new();
        for machine in &self.machines {
            let twice = (!names.insert(&machine.name)).then(|| "another machine has the same name".to_owned());
            let own = twice.into_iter().chain(machine.problems());
            problems.extend(own.map(|problem| format!("machine {:?}: {problem}", machine.name)));
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::Usage(problems.join("\n"))) }
    }
}

pub(super) fn read<T>(path: &Path, parse: fn(&str) -> Result<T, Error>) -> Result<T, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
    let parsed = text.and_then(|text| parse(&text).map_err(|error| error.to_string()));
    parsed.map_err(|problem| Error::Usage(format!("{}: {problem}", path.display())))
}

fn not_whole((key, length): (&str, Seconds)) -> Option<String> {
    (length.0 < 1.0 || length.0.fract() != 0.0).then(|| format!("{key} must be a whole number of seconds, from 1s"))
}

fn broken(rules: impl IntoIterator<Item = (bool, &'static str)>) -> impl Iterator<Item = String> {
    rules.into_iter().filter(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned())
}

impl Asset {
    fn problems(&self) -> impl Iterator<Item = String> {
        let Bearing { balls, ball_diameter, pitch_diameter, contact_angle } = self.bearing;
        let plain_name = self.name.chars().all(|c| c.is_alphanumeric() || "-_./ ".contains(c));
        let own = broken([
            (plain_name && (1..=100).contains(&self.name.len()), "name needs 1 to 100 letters, digits, spaces or -_./"),
            ((1.0..=60_000.0).contains(&self.rpm), "rpm must lie between 1 and 60000"),
            ((-100.0..=1000.0).contains(&self.temperature), "temperature must lie between -100 and 1000"),
            ((100..=200_000).contains(&self.sample_rate_hz), "sample_rate_hz must lie between 100 and 200000"),
            ((3..=200).contains(&balls), "a bearing has from 3 to 200 balls"),
            (
                0.0 < ball_diameter && ball_diameter < pitch_diameter,
                "ball_diameter must lie between 0 and pitch_diameter",
            ),
            (pitch_diameter.is_finite(), "pitch_diameter must be finite"),
            ((0.0..=90.0).contains(&contact_angle), "contact_angle must lie between 0 and 90"),
            (matches!(self.axes, 1 | 3), "axes must be 1 or 3"),
            (self.burst.is_none_or(|burst| (1..=BURST_MAX).contains(&burst)), "burst must lie between 1 and 262144"),
            (
                self.burst
                    .is_none_or(|burst| f64::from(burst) <= self.waveform_every.0 * f64::from(self.sample_rate_hz)),
                "a burst must be over before waveform_every brings the next",
            ),
            (
                self.drive.is_none_or(|drive| (1.0..=self.rpm).contains(&drive.low_rpm) && drive.period.0 >= 4.0),
                "a drive needs a low_rpm from 1 to rpm, and a period of 4s or more",
            ),
        ]);
        let periods = [("readings_every", self.readings_every), ("waveform_every", self.waveform_every)];
        let faults = self.faults.iter().zip(1..).flat_map(|(fault, number)| {
            fault.problems(self.via).map(move |problem| format!("fault {number}: {problem}"))
        });
        own.chain(periods.into_iter().filter_map(not_whole)).chain(faults)
    }
}

impl Fault {
    fn problems(&self, via: Via) -> impl Iterator<Item = String> + use<> {
        use FaultKind::*;
        let positive = |length: Option<Seconds>| length.is_none_or(|length| length.0 > 0.0);
        let timed = self.ramp.0 != 0.0 || self.lasts.is_some() || self.every.is_some();
        let needs_mqtt = matches!(self.kind, Repeats | Reordering | WrongClock);
        broken([
            (self.severity.is_none_or(|severity| (0.0..=1.0).contains(&severity)), "severity must lie between 0 and 1"),
            (
                self.ramp.0 >= 0.0 && positive(self.lasts) && positive(self.every),
                "ramp, lasts and every must be positive",
            ),
            (self.from.is_some() || !timed, "ramp, lasts and every need from"),
            (
                self.by.is_some() == matches!(self.kind, WrongClock | LateReplies),
                "wrong_clock and late_replies need by, and no other kind takes it",
            ),
            (!(needs_mqtt && via.is_modbus()), "repeats, reordering and wrong_clock need via = json or frames"),
            (self.kind != LateReplies || via.is_modbus(), "late_replies needs via = modbus_tcp or modbus_rtu"),
        ])
    }

    /// From 0 to 1, at `second` of the scenario.
    pub(super) fn level(&self, second: i64) -> f64 {
        let severity = self.severity.unwrap_or(1.0);
        let Some(from) = self.from else { return severity };
        let age = second as f64 - from.0;
        let age = self.every.map_or(age, |every| age % every.0);
        if (second as f64) < from.0 || self.lasts.is_some_and(|lasts| age >= lasts.0) {
            0.0
        } else if age < self.ramp.0 {
            severity * age / self.ramp.0
        } else {
            severity
        }
    }
}
