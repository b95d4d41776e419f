use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2, TAU};
use std::time::Duration;

use millrace_model::{Reason, Time};

use super::*;

const RATE_HZ: f64 = 12_800.0;

fn window(wave: impl FnMut(f64) -> f64) -> Window {
    let samples = (0..12_800).map(|index| f64::from(index) / RATE_HZ).map(wave).collect();
    Window { time: Time(0), sample_rate_hz: RATE_HZ, samples, follows: false }
}

fn sine(hz: f64, seconds: f64) -> f64 {
    (TAU * hz * seconds).sin()
}

fn scores(analyser: &mut Analyser, signal: &Signal, bearing: &Bearing, shaft_hz: f64) -> [Score; 3] {
    let rotation = Rotation::new(signal.seconds(), |_| shaft_hz);
    let band_hz = signal.envelope_band_hz();
    analyser.diagnose(signal, &band_hz, Some(bearing), &rotation, &mut Track::default()).scores.unwrap()
}

#[track_caller]
fn assert_near(got: f64, expected: f64) {
    assert!((got / expected - 1.0).abs() < 1e-3, "{got} is not {expected}");
}

#[test]
fn a_sine_has_its_textbook_features_whatever_its_offset() {
    let signal = Signal::new(&window(|t| 1e7 + sine(100.0, t)), None);
    let mut analyser = Analyser::default();
    assert_near(signal.rms, FRAC_1_SQRT_2);
    assert_near(signal.peak, 1.0);
    assert_near(signal.crest(), SQRT_2);
    assert_near(signal.kurtosis, 1.5);
    assert_near(analyser.periodogram(&signal).velocity_rms(STANDARD_GRAVITY, None), 11.036);
    assert_near(analyser.spectrum(&signal).amplitudes[100].into(), FRAC_1_SQRT_2);
    assert_near(analyser.velocity_spectrum(&signal, STANDARD_GRAVITY).amplitudes[100].into(), 11.036);
}

#[test]
fn velocity_leaves_out_what_lies_outside_its_band() {
    let signal = Signal::new(&window(|t| sine(5.0, t) + sine(100.0, t) + 50.0 * sine(1500.0, t)), None);
    assert_near(Analyser::default().periodogram(&signal).velocity_rms(STANDARD_GRAVITY, Some(601.0)), 11.036);
    // At 5 Hz, a line to each side weighs differently.
    let slow = Analyser::default().periodogram(&signal).velocity_rms(STANDARD_GRAVITY, Some(600.0));
    assert!((slow / (20.0 * 11.036) - 1.0).abs() < 0.03, "{slow}");
}

#[test]
fn the_envelope_of_a_modulated_carrier_is_its_modulation() {
    let signal = Signal::new(&window(|t| 3.0 * sine(30.0, t) + (1.0 + 0.5 * sine(107.0, t)) * sine(4000.0, t)), None);
    let band_hz = signal.envelope_band_hz();
    let mut analyser = Analyser::default();
    assert_near(analyser.envelope_rms(&signal, &band_hz), 1.125f64.sqrt());
    let amplitudes = analyser.envelope_spectrum(&signal, &band_hz).amplitudes;
    assert_near(amplitudes[107].into(), 0.5 * FRAC_1_SQRT_2);
    assert!(amplitudes[30] < 1e-3);
}

#[test]
fn clipping_is_told_from_peaks_that_merely_recur() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = || (0..6).map(|_| rng.f64() - 0.5).sum::<f64>();
    let defect = |window: Window, full_scale| Signal::new(&window, full_scale).defect;
    assert_eq!(defect(window(|t| sine(100.0, t)), None), None);
    assert_eq!(defect(window(|t| (200.0 * sine(13.0, t)).round()), None), None);
    assert_eq!(defect(window(|t| sine(3200.0, t)), None), None);
    assert_eq!(defect(window(|t| sine(10.1, t + 0.01).signum()), None), None);
    assert_eq!(defect(window(|_| noise().round()), None), None);
    assert_eq!(defect(window(|t| sine(100.0, t).min(0.8)), None), Some(Reason::Clipped));
    assert_eq!(defect(window(|_| (1000.0 * noise()).round().max(-1500.0)), None), Some(Reason::Clipped));
    assert_eq!(defect(window(|t| sine(100.0, t)), Some(1.0)), Some(Reason::Clipped));
    assert_eq!(defect(window(|t| if t < 0.3 { noise() } else { 0.0 }), None), Some(Reason::Flat));
}

#[test]
fn impacts_at_a_shaft_order_or_with_the_mains_are_no_bearing_fault() {
    // At 2000 rpm its outer race lies at 236.4 Hz: within the slip of 7 orders, and of 240 Hz.
    let bearing = Bearing::from_geometry(16, 0.331, 2.815, 15.17);
    let mut rng = fastrand::Rng::with_seed(2);
    let mut analyser = Analyser::default();
    for (hz, is_fault) in [(236.4, true), (7.0 * 2000.0 / 60.0, false), (240.0, false)] {
        let strike = |t: f64| (-6.0 * (t * hz).fract()).exp();
        let signal = Signal::new(&window(|t| (0.2 + strike(t)) * (rng.f64() - 0.5)), None);
        let [outer, ..] = scores(&mut analyser, &signal, &bearing, 2000.0 / 60.0);
        assert_eq!(outer.db >= 10.0, is_fault, "{hz} Hz: {outer:?}");
    }
}

#[test]
fn a_ball_and_a_race_that_strike_at_nearly_one_rate_are_told_apart() {
    // Its outer race lies at 5.385 orders, and its ball at 5.464.
    let bearing = Bearing::from_geometry(13, 12.7, 71.5, 15.0);
    let mut rng = fastrand::Rng::with_seed(3);
    let mut analyser = Analyser::default();
    let cage_hz = bearing.frequencies(30.0).cage;
    for (load_swing, expected) in [(0.0, [true, false, false]), (0.5, [false, false, true])] {
        let strike = |t: f64| (-6.0 * (t * 5.42 * 30.0).fract()).exp() * (1.0 + load_swing * sine(cage_hz, t));
        let signal = Signal::new(&window(|t| (0.2 + strike(t)) * (rng.f64() - 0.5)), None);
        let scores = scores(&mut analyser, &signal, &bearing, 30.0);
        assert_eq!(scores.map(|score| score.db >= 10.0), expected, "{scores:?}");
    }
}

#[test]
fn a_sideband_of_a_stronger_line_is_no_fault() {
    // A race that strikes at 5.71 orders, and turns with the shaft, has a sideband on this bearing's ball.
    let bearing = Bearing::from_geometry(9, 7.94, 39.04, 0.0);
    let mut rng = fastrand::Rng::with_seed(4);
    for (carrier_g, is_fault) in [(0.0, true), (2.0, false)] {
        let strike = |t: f64, order: f64| (-6.0 * (t * order * 30.0).fract()).exp();
        let wave = |t| (0.2 + strike(t, 4.71) + carrier_g * strike(t, 5.71)) * (rng.f64() - 0.5);
        let [.., ball] = scores(&mut Analyser::default(), &Signal::new(&window(wave), None), &bearing, 30.0);
        assert_eq!(ball.db >= 10.0, is_fault, "{ball:?}");
    }
}

/// The start in ms and the length of each window, from blocks of 1 kHz samples given the same way.
fn cut(blocks: impl IntoIterator<Item = (i64, usize)>) -> Vec<(i64, usize)> {
    let mut joiner = Joiner::default();
    let mut windows = Vec::new();
    for (start_ms, count) in blocks {
        let time = Time(start_ms * 1_000_000);
        joiner.push(time, 1000.0, &vec![0.0; count], Duration::from_secs(1), |window| windows.push(window));
    }
    windows.extend(joiner.end());
    windows.iter().map(|window| (window.time.0 / 1_000_000, window.samples.len())).collect()
}

#[test]
fn windows_do_not_depend_on_the_size_of_blocks() {
    for size in [1, 40, 300, 1500, 3000] {
        let blocks = (0..3000).step_by(size).map(|start| (start, size));
        assert_eq!(cut(blocks), [(0, 1000), (1000, 1000), (2000, 1000)], "{size}");
    }
}

#[test]
fn jitter_joins_and_a_lost_or_overlapping_block_does_not() {
    assert_eq!(cut([(0, 100), (130, 100), (195, 100)]), [(0, 300)]);
    assert_eq!(cut([(0, 100), (200, 100)]), [(0, 100), (200, 100)]);
    assert_eq!(cut([(0, 100), (0, 100)]), [(0, 100), (0, 100)]);
    assert_eq!(cut([(0, 1005)]), [(0, 1000)]);
}

#[test]
fn what_a_burst_leaves_over_is_no_window_and_a_short_burst_is_one() {
    assert_eq!(
        cut([(0, 1200), (60_000, 2300), (120_000, 400)]),
        [(0, 1000), (60_000, 1000), (61_000, 1000), (120_000, 400)]
    );
    assert_eq!(cut([(0, 1000), (1000, 200), (60_000, 200)]), [(0, 1000), (60_000, 200)]);
}
