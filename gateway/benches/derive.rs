//! What deriving costs: every feature and diagnosis for 32 channels, and a reading among 1,000 rules.
//!
//! `cargo bench --bench derive`. It runs on one thread and reports the best of several rounds. With `-- noise [ROUNDS]`
//! it counts the `anomaly` rule's false alerts instead, by default in a week of one reading a second.

mod plant;

use std::hint::black_box;
use std::time::Instant;

use millrace::model::{Quality, Samples, Time};
use millrace_sim::signal::{G_PER_COUNT, SAMPLE_RATE_HZ, Vibration, quantize};
use plant::Plant;

const ROUNDS: i64 = 9;
const CHANNELS: usize = 32;
const CHANNELS_PER_MACHINE: usize = 4;
/// Until each channel holds all the revolutions that its speed is measured over.
const WARM_UP_SECONDS: i64 = 9;
const BLOCK_SAMPLES: usize = 512;
const SENSORS: usize = 1000;

fn main() {
    if std::env::args().any(|word| word == "noise") {
        return noise(std::env::args().find_map(|word| word.parse().ok()).unwrap_or(7 * 86_400));
    }
    waveforms();
    let rule = |name: usize, pattern: &str| {
        format!("[[rule]]\nname = '{name}'\nmatch = '{pattern}'\nkind = 'threshold'\nabove = 80\n")
    };
    let own = reading_ns(&rule(0, "*/temp"));
    println!("a reading, with 1 rule that matches it: {own:.1} ns");
    for (what, config) in [
        ("no rules", String::new()),
        ("1,000 rules, none its own", (0..SENSORS).map(|index| rule(index, &format!("*{index}/rpm"))).collect()),
        ("1,000 rules, 1 its own", (0..SENSORS).map(|index| rule(index, &format!("*-{index}/temp"))).collect()),
    ] {
        let ns = reading_ns(&config);
        println!("a reading, with {what}: {ns:.1} ns ({:.2} times that)", ns / own);
    }
}

/// One machine's sensors share nine tenths of their noise, as the features of one waveform may.
fn noise(rounds: i64) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut gaussian = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    for (sensors, shared) in [(1, 0.0), (2, 0.0), (3, 0.0), (8, 0.0), (8, 3.0), (50, 0.0)] {
        let mut plant = Plant::new("rule = [{ name = 'odd', match = '*', kind = 'anomaly', learn = '400s' }]");
        let ids = Vec::from_iter((0..sensors).map(|index| plant.sensor(&format!("machine/{index}"), false)));
        for time in (0..rounds).map(Time::from_secs) {
            let common = shared * gaussian();
            ids.iter().for_each(|&id| plant.message(id, time, 50.0 + common + gaussian(), Quality::Good));
        }
        let kind = if shared > 0.0 { "correlated" } else { "independent" };
        println!("{sensors} {kind} sensors, {rounds} readings each: {} false alerts", plant.raised.len());
    }
}

fn best_seconds(mut round: impl FnMut(i64)) -> f64 {
    let timed = |index| {
        let start = Instant::now();
        round(index);
        start.elapsed().as_secs_f64()
    };
    (0..ROUNDS).map(timed).fold(f64::MAX, f64::min)
}

fn waveforms() {
    let mut plant = Plant::new(
        "[[sensor]]
         match = '*/vib/*'
         rpm = '{machine}/rpm'
         bearing = { balls = 9, ball_diameter = 7.94, pitch_diameter = 39.04 }
         bands = [{ name = 'vanes', orders = [5.8, 6.2] }, { name = 'mesh', hz = [900, 1100] }]
         [[rule]]
         name = 'bearing'
         match = '*'
         kind = 'bearing'
         [[rule]]
         name = 'unbalance'
         match = '*'
         kind = 'unbalance'
         learn = '3s'
         [[rule]]
         name = 'anomaly'
         match = '*'
         kind = 'anomaly'",
    );
    // The speed sensor is 2% out, and its last digit is noise.
    for second in 0..=WARM_UP_SECONDS + ROUNDS {
        plant.report_speed(Time::from_secs(second), 1764.0 + (second % 2) as f64);
    }
    let second = quantize(&Vibration { outer_race_g: 1.0, ..Vibration::healthy(1800.0) }.samples_g(25_600, 1));
    let blocks: Vec<_> =
        second.chunks(BLOCK_SAMPLES).map(|it| Samples::Int(it.iter().map(|&x| x.into()).collect())).collect();
    let names: Vec<_> =
        (0..CHANNELS).map(|channel| format!("machine-{}/vib/{channel}", channel / CHANNELS_PER_MACHINE)).collect();
    let mut send = |second: i64| {
        for (block, index) in blocks.iter().zip(0..) {
            let time = Time(second * Time::SECOND_NS + index * Time::SECOND_NS / blocks.len() as i64);
            for name in &names {
                black_box(plant.waveform(name, time, SAMPLE_RATE_HZ, G_PER_COUNT, block));
            }
        }
    };
    (0..WARM_UP_SECONDS).for_each(&mut send);
    let seconds = best_seconds(|round| send(WARM_UP_SECONDS + round));
    assert_eq!(plant.raised.len(), CHANNELS / CHANNELS_PER_MACHINE, "every machine's fault is named, once");
    println!("{CHANNELS} channels of 25.6 kHz, every feature and diagnosis: {:.1}% of one core", seconds * 100.0);
}

fn reading_ns(config: &str) -> f64 {
    const PASSES: i64 = 200;
    let mut plant = Plant::new(config);
    let ids: Vec<_> = (0..SENSORS).map(|index| plant.sensor(&format!("machine-{index}/temp"), false)).collect();
    let seconds = best_seconds(|round| {
        for time in (0..PASSES).map(|pass| Time::from_secs(round * PASSES + pass)) {
            ids.iter().for_each(|&id| plant.message(id, time, black_box(60.0), Quality::Good));
        }
    });
    seconds * 1e9 / (PASSES as f64 * SENSORS as f64)
}
