//! From simulated waveforms to features.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{BearingFault, Quality, Reading, Reason, Samples, Tags, Time};
use millrace_sim::signal::Vibration;

use crate::vibration::Window;
use crate::{BlockInput, Feature, Signals};

pub const BEARING: &str = "bearing = { balls = 9, ball_diameter = 7.94, pitch_diameter = 39.04 }";
pub const RATE_HZ: f64 = 12_800.0;
pub const NO_SPEED: &Vec<Reading> = &Vec::new();

pub fn machine() -> Vibration {
    Vibration { sample_rate_hz: RATE_HZ, ..Vibration::healthy(1780.0) }
}

pub fn signals(keys: &str) -> Signals {
    Signals::new(Arc::new(super::settings(&format!("[[sensor]]\nmatch = 'v*'\n{keys}"))))
}

pub fn block<'a>(sensor: &'a str, unit: &'a str, samples: &'a Samples) -> BlockInput<'a> {
    let time = Time::from_secs(1000);
    BlockInput {
        sensor,
        unit: Some(unit),
        tags: Tags::NONE,
        time,
        sample_rate_hz: RATE_HZ,
        scale: 1.0,
        samples,
        is_backfill: false,
    }
}

pub fn speed((second, raw): (i64, f64)) -> Reading {
    Reading { offset: 1, time: Time::from_secs(second), raw, quality: Quality::Good, claimed: None }
}

/// Of one window, beside a speed sensor that last said `rpm` at that second.
fn features(keys: &str, unit: &str, samples: Vec<f64>, rpm: Option<(i64, f64)>) -> Vec<Feature> {
    let speeds = Vec::from_iter(rpm.map(speed));
    let mut signals = signals(keys);
    let mut out = Vec::new();
    signals.block(block("v", unit, &Samples::F64(samples)), Duration::ZERO, &speeds, &mut out);
    signals.flush(None, &speeds, &mut out);
    out
}

pub fn named<'a>(features: &'a [Feature], name: &str) -> &'a Feature {
    features.iter().find(|feature| feature.name == format!("v/{name}")).unwrap()
}

#[test]
fn velocity_is_the_same_in_every_unit_of_acceleration_and_absent_in_others() {
    let in_g = Vibration { noise_g: 0.0, ..machine() }.samples_g(12_800, 1);
    for (unit, scale) in [("g", 1.0), ("mg", 1000.0), ("m/s²", 9.80665)] {
        let features = features("", unit, in_g.iter().map(|g| g * scale).collect(), None);
        let velocity = named(&features, "velocity_rms");
        assert!((velocity.value / machine().velocity_rms_mm_s() - 1.0).abs() < 0.01, "{velocity:?}");
        assert_eq!((velocity.unit.as_deref(), named(&features, "rms").unit.as_deref()), (Some("mm/s"), Some(unit)));
    }
    let names: Vec<_> = features("", "V", in_g, None).into_iter().map(|feature| feature.name).collect();
    assert_eq!(names, ["v/rms", "v/peak", "v/crest", "v/kurtosis"]);
}

#[test]
fn each_damaged_part_scores_and_no_other_does() {
    let damaged = [
        (None, machine()),
        (Some(BearingFault::OuterRace), Vibration { outer_race_g: 1.0, ..machine() }),
        (Some(BearingFault::InnerRace), Vibration { inner_race_g: 1.0, ..machine() }),
        (Some(BearingFault::Ball), Vibration { ball_g: 1.0, ..machine() }),
    ];
    for (truth, vibration) in damaged {
        // The speed sensor is 1% out.
        let features =
            features(&format!("rpm = 'n'\n{BEARING}"), "g", vibration.samples_g(12_800, 2), Some((990, 1798.0)));
        for fault in BearingFault::ALL {
            let score = named(&features, fault.features()[1]);
            assert_eq!(
                (score.quality, score.value >= 10.0),
                (Quality::Good, truth == Some(fault)),
                "{truth:?} {score:?}"
            );
        }
        if truth == Some(BearingFault::OuterRace) {
            assert!((named(&features, "outer_race_hz").value - 3.5848 * 1780.0 / 60.0).abs() < 0.3);
        }
    }
}

#[test]
fn no_diagnosis_is_made_from_a_faulty_sensor_a_stopped_machine_or_an_unknown_speed() {
    let worn = Vibration { outer_race_g: 2.0, ..machine() }.samples_g(12_800, 3);
    let changed = |change: fn(f64) -> f64| worn.iter().copied().map(change).collect::<Vec<_>>();
    let running = Some((1000, 1780.0));
    for (samples, rpm, reason, rms_quality) in [
        (changed(|g| g.clamp(-1.0, 1.0)), running, Reason::Clipped, Quality::Uncertain(Reason::Clipped)),
        (changed(|_| 0.1), running, Reason::Flat, Quality::Uncertain(Reason::Flat)),
        (changed(|g| g.ln()), running, Reason::NotFinite, Quality::Bad(Reason::NotFinite)),
        (changed(|g| 1.0 + g / 200.0), running, Reason::Stopped, Quality::Good),
        (worn.clone(), Some((1000, 0.0)), Reason::Stopped, Quality::Good),
        (worn.clone(), Some((0, 1780.0)), Reason::NoSpeed, Quality::Good),
        (worn.clone(), None, Reason::NoSpeed, Quality::Good),
        (worn[..1500].to_vec(), running, Reason::Resolution, Quality::Good),
        (worn.clone(), Some((1000, 1e300)), Reason::Resolution, Quality::Good),
    ] {
        let features = features(&format!("rpm = 'n'\n{BEARING}"), "g", samples, rpm);
        assert_eq!(named(&features, "outer_race_db").quality, Quality::Bad(reason));
        assert_eq!(named(&features, "rms").quality, rms_quality);
        assert!(features.iter().all(|feature| feature.value.is_finite()));
    }
}

#[test]
fn silence_ends_a_window() {
    let mut signals = signals("");
    let mut out = Vec::new();
    signals.block(block("v", "V", &Samples::F64(machine().samples_g(6400, 4))), Duration::ZERO, NO_SPEED, &mut out);
    signals.flush(Some(Duration::from_secs(2)), NO_SPEED, &mut out);
    assert_eq!(out, []);
    signals.flush(Some(Duration::from_secs(3)), NO_SPEED, &mut out);
    assert_eq!(named(&out, "rms").time, Time::from_secs(1000));
}

/// The qualities of each channel's `rms`, when all send `blocks` blocks of `length` samples in turn.
fn rms_of_channels(channels: usize, blocks: usize, length: usize) -> Vec<Vec<Quality>> {
    let mut signals = signals("window = '20s'");
    let samples = Samples::Int((0..length as i32).map(|index| index * 37 % 1009).collect());
    let names: Vec<_> = (0..channels).map(|channel| format!("v{channel}")).collect();
    let mut out = Vec::new();
    for index in 0..blocks {
        let uptime = Window::span(index * length, RATE_HZ);
        for name in &names {
            let input = BlockInput { time: Time::from_secs(1000).plus(uptime), ..block(name, "V", &samples) };
            signals.block(input, uptime, NO_SPEED, &mut out);
        }
    }
    let qualities = |name| out.iter().filter(|it| it.name == format!("{name}/rms")).map(|it| it.quality).collect();
    names.iter().map(qualities).collect()
}

#[test]
fn one_channel_too_many_costs_only_itself_its_windows_and_says_so() {
    let qualities = rms_of_channels(17, 4, 128_000);
    assert_eq!(qualities[..16], vec![vec![Quality::Good; 2]; 16]);
    assert_eq!(qualities[16], [Quality::Uncertain(Reason::Crowded); 4]);
}

#[test]
fn a_crowded_channel_with_tiny_blocks_says_so_once_a_window() {
    let mut signals = signals("window = '20s'");
    let samples = Samples::Int((0..16).collect());
    let mut out = Vec::new();
    for index in 0..100 {
        // Only the first block reaches across a multiple of 20 s.
        let time = Time(1_019_999_000_000).plus(Window::span(index * 16, RATE_HZ));
        for channel in 0..17 {
            let name = format!("v{channel}");
            signals.block(BlockInput { time, ..block(&name, "g", &samples) }, Duration::ZERO, NO_SPEED, &mut out);
        }
    }
    assert!(out.iter().all(|it| &*it.parent == "v16" && it.quality == Quality::Bad(Reason::Crowded)), "{out:?}");
    assert_eq!(out.len(), 6);

    // Silence frees the room.
    signals.flush(Some(Duration::from_secs(3)), NO_SPEED, &mut out);
    out.clear();
    signals.block(block("v16", "g", &Samples::Int((0..2000).collect())), Duration::from_secs(3), NO_SPEED, &mut out);
    assert_eq!(out, []);
}

#[test]
fn short_blocks_of_a_frozen_clock_fill_whole_windows() {
    let mut signals = signals("");
    let mut out = Vec::new();
    for samples in machine().samples_g(640 + 25_600, 5).chunks(640) {
        signals.block(block("v", "g", &Samples::F64(samples.to_vec())), Duration::ZERO, NO_SPEED, &mut out);
    }
    let velocities = out.iter().filter(|feature| feature.name == "v/velocity_rms");
    assert_eq!(Vec::from_iter(velocities.map(|feature| feature.time)), [Time::from_secs(1000); 2]);
}
