//! How a machine behaves, as a pure function of the seed and the second.
//!
//! Asking twice gives the same bits, so whatever a later run sends again is a repeat that the gateway drops.

use std::f64::consts::TAU;

use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::site::{Asset, Fault, FaultKind};
use crate::message::{Body, Samples};
use crate::signal::{self, Vibration};

const AMBIENT_CELSIUS: f64 = 24.0;
/// The load rises and falls over this time, and takes speed and temperature with it.
const LOAD_CYCLE_SECONDS: f64 = 3.0 * 3600.0;
const SPEED_SWING: f64 = 0.004;
/// Each waveform's name below its machine's, and how loudly it hears the machine.
const ONE_AXIS: [(&str, f64); 1] = [("vib", 1.0)];
const THREE_AXES: [(&str, f64); 3] = [("vib/x", 0.6), ("vib/y", 1.0), ("vib/z", 0.35)];
/// Clear of the purposes that link faults take for their seeds.
const AXIS_SEED_STEP: u64 = 100;

/// The values that a machine's own electronics report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Gauges {
    pub celsius: f64,
    pub rpm: f64,
    pub velocity_mm_s: f64,
}

/// One machine during one second of the scenario.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    machine: &'a Asset,
    machine_seed: u64,
    second: i64,
}

impl<'a> Moment<'a> {
    pub fn new(machine: &'a Asset, seed: u64, second: i64) -> Moment<'a> {
        Moment { machine, machine_seed: xxh3_64_with_seed(machine.name.as_bytes(), seed), second }
    }

    /// Differs by machine, second and purpose.
    fn seed(&self, purpose: u64) -> u64 {
        xxh3_64_with_seed(&self.second.to_le_bytes(), self.machine_seed.wrapping_add(purpose))
    }

    fn faults(&self, kind: FaultKind) -> impl Iterator<Item = &'a Fault> + use<'a> {
        self.machine.faults.iter().filter(move |fault| fault.kind == kind)
    }

    fn level(&self, kind: FaultKind) -> f64 {
        self.faults(kind).map(|fault| fault.level(self.second)).fold(0.0, f64::max)
    }

    /// The link fault of this kind that strikes now, if any does.
    pub fn strikes(&self, kind: FaultKind) -> Option<&'a Fault> {
        let roll = Rng::with_seed(self.seed(2 + kind as u64)).f64();
        self.faults(kind).find(|fault| roll < fault.level(self.second))
    }

    fn load_angle(&self, second: i64) -> f64 {
        TAU * (second as f64 / LOAD_CYCLE_SECONDS + (self.machine_seed % 1000) as f64 / 1000.0)
    }

    /// The integral of the speed, so that each block starts where the one before it ended.
    fn turns(&self, second: i64) -> f64 {
        let lag_seconds = SPEED_SWING * LOAD_CYCLE_SECONDS / TAU * self.load_angle(second).cos();
        let held_back = self.machine.drive.map_or(0.0, |drive| {
            let radians_per_second = TAU / drive.period.0;
            let seconds = second as f64 - (radians_per_second * second as f64).sin() / radians_per_second;
            (self.machine.rpm - drive.low_rpm) / 120.0 * seconds
        });
        self.machine.rpm / 60.0 * (second as f64 + lag_seconds) - held_back
    }

    /// How fast a drive is changing the speed, in rpm a second.
    fn ramp(&self) -> f64 {
        let rpm = |second| 60.0 * (self.turns(second + 1) - self.turns(second));
        let running = 1.0 - self.level(FaultKind::Stopped);
        self.machine.drive.map_or(0.0, |_| running * (rpm(self.second + 1) - rpm(self.second - 1)) / 2.0)
    }

    fn vibration(&self) -> Vibration {
        use FaultKind::*;
        let turns = self.turns(self.second);
        let running = 1.0 - self.level(Stopped);
        let mean_rpm = running * 60.0 * (self.turns(self.second + 1) - turns);
        let healthy = Vibration::healthy((mean_rpm - self.ramp() / 2.0).max(0.0));
        // A slower machine shakes less.
        let pace = if self.machine.drive.is_some() { mean_rpm / self.machine.rpm } else { running };
        let load = pace * (1.0 + 0.08 * self.load_angle(self.second).sin());
        let [once, twice, thrice] = healthy.harmonics_mm_s;
        let (misalignment, wear) = (self.level(Misalignment), self.wear());
        // A spall grows ever faster.
        let impacts_g = |kind| running * 3.0 * self.level(kind).powi(2);
        Vibration {
            sample_rate_hz: self.machine.sample_rate_hz.into(),
            turns,
            harmonics_mm_s: [
                once + 7.0 * self.level(Imbalance) + misalignment + 0.9 * wear,
                twice + 5.5 * misalignment + 0.4 * wear,
                thrice + 2.0 * misalignment + 0.3 * wear,
            ]
            .map(|rms| rms * load),
            noise_g: 0.003 + healthy.noise_g * load * (1.0 + wear),
            bearing: self.machine.bearing,
            outer_race_g: impacts_g(OuterRace),
            inner_race_g: impacts_g(InnerRace),
            ball_g: impacts_g(Ball),
            ..healthy
        }
    }

    /// A bearing defect shows in heat and overall vibration only late.
    fn wear(&self) -> f64 {
        use FaultKind::*;
        self.level(OuterRace).max(self.level(InnerRace)).max(self.level(Ball)).powi(4)
    }

    pub fn gauges(&self) -> Gauges {
        let (vibration, mut rng) = (self.vibration(), Rng::with_seed(self.seed(0)));
        let mut noise = || rng.f64() - rng.f64();
        let running = 1.0 - self.level(FaultKind::Stopped);
        let faults_celsius =
            40.0 * self.level(FaultKind::Overheating) + 12.0 * self.wear() + 6.0 * self.level(FaultKind::Misalignment);
        let warm = self.machine.temperature + 1.5 * self.load_angle(self.second).sin() + faults_celsius;
        let round = |value: f64, steps: f64| (value * steps).round() / steps;
        Gauges {
            celsius: round(AMBIENT_CELSIUS + running * (warm - AMBIENT_CELSIUS) + 0.15 * noise(), 10.0),
            rpm: (vibration.rpm * (1.0 + 0.0005 * noise())).round(),
            velocity_mm_s: round(vibration.velocity_rms_mm_s() * (1.0 + 0.04 * noise()), 100.0),
        }
    }

    pub fn readings(&self) -> Body {
        let gauges = self.gauges();
        let mut readings = vec![("rpm", gauges.rpm), ("temp", gauges.celsius)];
        // A device with no waveform to send works out the overall level itself.
        readings.extend(self.machine.via.is_modbus().then_some(("velocity", gauges.velocity_mm_s)));
        Body::Readings(readings)
    }

    /// Each with its name below the machine's.
    pub fn waveforms(&self) -> Vec<(&'static str, Body)> {
        let vibration = self.vibration();
        let count = self.machine.burst.unwrap_or(self.machine.sample_rate_hz) as usize;
        let axes = if self.machine.axes == 1 { &ONE_AXIS[..] } else { &THREE_AXES };
        let waveform = |(&(name, gain), axis): (&(&'static str, f64), u64)| {
            let mut samples_g = vibration.ramping_samples_g(self.ramp(), count, self.seed(1 + axis * AXIS_SEED_STEP));
            samples_g.iter_mut().for_each(|sample| *sample *= gain);
            let samples = Samples::I16(signal::quantize(&samples_g));
            let sample_rate_hz = vibration.sample_rate_hz;
            (name, Body::Waveform { unit: "g".to_owned(), sample_rate_hz, scale: signal::G_PER_COUNT, samples })
        };
        axes.iter().zip(0..).map(waveform).collect()
    }
}
