//! Simulated machines at speeds that are wrong, changing, slow, or reported late.

use std::time::Duration;

use millrace_model::{BearingFault, Quality, Reading, Reason, Samples, Span, Time};
use millrace_sim::signal::Vibration;

use super::signals::{BEARING, NO_SPEED, RATE_HZ, block, machine, named, signals, speed};
use crate::{BlockInput, Feature, Signals, SpeedReadings, StatedSpeed};

/// Of the whole signal, sent at once from second 1000.
fn send(signals: &mut Signals, samples: Vec<f64>, speeds: &Vec<Reading>) -> Vec<Feature> {
    let mut out = Vec::new();
    signals.block(block("v", "g", &Samples::F64(samples)), Duration::ZERO, speeds, &mut out);
    out
}

fn last_window(mut features: Vec<Feature>) -> Vec<Feature> {
    let last = features.iter().map(|feature| feature.time).max();
    features.retain(|feature| Some(feature.time) == last);
    features
}

fn damaged(features: &[Feature]) -> Vec<(BearingFault, Quality)> {
    let scores = BearingFault::ALL.map(|fault| (fault, named(features, fault.score_feature())));
    scores.into_iter().filter(|(_, score)| score.value >= 10.0).map(|(fault, score)| (fault, score.quality)).collect()
}

#[track_caller]
fn assert_near(features: &[Feature], name: &str, expected: f64, share: f64) {
    let feature = named(features, name);
    assert!((feature.value / expected - 1.0).abs() <= share, "{feature:?} is not {expected}");
}

fn worn(rpm: f64) -> Vibration {
    Vibration { rpm, noise_g: 0.01, inner_race_g: 0.25, ..machine() }
}

const INNER_RACE: [(BearingFault, Quality); 1] = [(BearingFault::InnerRace, Quality::Good)];

#[test]
fn the_true_speed_is_found_and_one_that_is_far_off_names_no_part() {
    let samples = worn(1780.0).samples_g(25_600, 1);
    let judged = |rpm| last_window(send(&mut signals(&format!("rpm = {rpm}\n{BEARING}")), samples.clone(), NO_SPEED));
    for stated in [1650, 1727, 1900] {
        let features = judged(stated);
        assert_near(&features, "shaft_rpm", 1780.0, 0.002);
        // 0.9 mm/s at 29.67 Hz.
        assert_near(&features, "order_1", 0.0171, 0.05);
        assert_eq!(damaged(&features), INNER_RACE, "{stated}");
    }
    // Here the inner race's line lies where the ball's would.
    let features = judged(2045);
    assert_near(&features, "shaft_rpm", 1780.0, 0.002);
    assert_eq!(named(&features, "shaft_rpm").quality, Quality::Uncertain(Reason::NoSpeed));
    assert_eq!(damaged(&features), [(BearingFault::Ball, Quality::Uncertain(Reason::NoSpeed))]);
}

#[test]
fn orders_and_bands_follow_a_ramp() {
    let bands = "bands = [{ name = 'second', orders = [1.9, 2.1] }, { name = 'ring', hz = [3000, 9000] }]";
    let mut signals = signals(&format!("rpm = 'n'\n{BEARING}\n{bands}"));
    let speeds = Vec::from_iter((0..=3).map(|second| speed((1000 + second, 1200.0 + 150.0 * second as f64))));
    let features = last_window(send(&mut signals, worn(1200.0).ramping_samples_g(150.0, 38_400, 2), &speeds));
    assert_near(&features, "stated_rpm", 1575.0, 1e-9);
    assert_near(&features, "shaft_rpm", 1575.0, 0.002);
    assert_near(&features, "inner_race_hz", 5.4152 * 1575.0 / 60.0, 0.003);
    assert_eq!(damaged(&features), INNER_RACE);
    // 0.35 mm/s at 52.5 Hz.
    assert_near(&features, "second", 0.01177, 0.1);
    assert_eq!(named(&features, "ring").quality, Quality::Bad(Reason::Resolution));
}

#[test]
fn a_burst_waits_for_a_speed_that_comes_just_after_it_and_not_for_ever() {
    let earlier = vec![speed((700, 2045.0))];
    let just_after = vec![speed((700, 2045.0)), speed((1001, 1780.0))];
    for (speeds, uptime, stated) in [(&just_after, 1, 1780.0), (&earlier, 5, 2045.0)] {
        let mut signals = signals(&format!("rpm = 'n'\n{BEARING}"));
        let mut features = send(&mut signals, worn(1780.0).samples_g(12_800, 3), &earlier);
        signals.flush(Some(Duration::from_secs(1)), &earlier, &mut features);
        assert_eq!(features.last().unwrap().name, "v/envelope_rms");
        signals.flush(Some(Duration::from_secs(uptime)), speeds, &mut features);
        assert_near(&features, "stated_rpm", stated, 0.001);
    }

    let samples = Samples::F64(worn(1780.0).samples_g(12_800, 3));
    let mut features = Vec::new();
    let imported = BlockInput { is_backfill: true, ..block("v", "g", &samples) };
    signals("rpm = 'n'").block(imported, Duration::ZERO, &earlier, &mut features);
    assert_near(&features, "stated_rpm", 2045.0, 1e-9);
}

#[test]
fn a_window_takes_no_speed_of_another_time() {
    let window = Span { min: Time::from_secs(1000), max: Time::from_secs(1002) };
    let stated = |readings: &[(i64, f64)], on_change| {
        let readings = readings.iter().copied().map(speed).collect();
        StatedSpeed::reported(window, SpeedReadings { readings, on_change }, Duration::from_secs(900))
    };
    assert_eq!(stated(&[(991, 100.0), (1011, -300.0), (1500, 0.0)], false).rpm(), Some(200.0));
    assert_eq!(stated(&[(1010, 300.0)], false).rpm(), Some(300.0));
    assert_eq!(stated(&[(1290, 300.0)], false).rpm(), None);
    assert_eq!(stated(&[(0, 100.0)], false).rpm(), None);
    assert_eq!(stated(&[(0, 100.0), (1500, 300.0)], true).rpm(), Some(100.0));
    assert_eq!(stated(&[(901, 100.0), (1101, 300.0)], false).doubt(), 1.0);
}

#[test]
fn a_default_window_grows_for_a_slow_machine_and_one_that_is_set_does_not() {
    let samples = worn(150.0).samples_g(4 * RATE_HZ as usize, 4);
    let grown = send(&mut signals(&format!("rpm = 150\n{BEARING}")), samples.clone(), NO_SPEED);
    assert_eq!(grown.iter().filter(|feature| feature.name == "v/rms").count(), 1);
    assert_eq!(damaged(&grown), INNER_RACE);
    let set = send(&mut signals(&format!("rpm = 150\nwindow = '1s'\n{BEARING}")), samples, NO_SPEED);
    assert_eq!(named(&set, "ball_db").quality, Quality::Bad(Reason::Resolution));
}

#[test]
fn a_named_bearing_by_its_makers_figures_is_the_bearing_of_that_geometry() {
    let named = "rpm = '{machine}/{shaft}'\nbearing = '6205'\n[bearing.6205]\nbpfo = 3.585\nbpfi = 5.415\nbsf = 2.357";
    let [by_name, by_geometry] = [named, BEARING].map(|keys| {
        let settings = super::settings(&format!("[[sensor]]\nmatch = '*'\n{keys}"));
        assert_eq!(super::problems(&settings), [""; 0]);
        settings.machine("fan/vib", &[("shaft".to_owned(), "motor".to_owned())].into_iter().collect())
    });
    assert_eq!(by_name.speed_sensor(), Some("fan/motor"));
    let [a, b] = [by_name, by_geometry].map(|machine| machine.bearing.unwrap().frequencies(1.0));
    assert!(BearingFault::ALL.into_iter().all(|fault| (a.of(fault) - b.of(fault)).abs() < 0.001));
    assert!((a.cage - b.cage).abs() < 0.001);
}
