//! The `anomaly` rule on machines of noisy sensors.

use std::ops::Range;

use super::bench::Bench;

const RULE: &str = "rule = [{ name = 'odd', match = '*', kind = 'anomaly', by = 'machine', learn = '200s' }]";

struct Plant {
    bench: Bench,
    rng: fastrand::Rng,
}

impl Plant {
    fn new() -> Plant {
        Plant { bench: Bench::new(RULE), rng: fastrand::Rng::with_seed(7) }
    }

    /// Each sensor is its name, the seconds between its readings, and how many deviations it lies above 50.
    fn run(&mut self, seconds: Range<u32>, sensors: &[(&str, u32, f64)]) -> Vec<String> {
        let mut output = Vec::new();
        for second in seconds {
            let mut line = second.to_string();
            for (name, _, shift) in sensors.iter().filter(|(_, pace, _)| second % pace == 0) {
                let noise = (0..12).map(|_| self.rng.f64()).sum::<f64>() - 6.0;
                line += &format!(" {name}={}", 50.0 + shift + noise);
            }
            output.extend(self.bench.run(&line));
        }
        output
    }
}

#[track_caller]
fn assert_one(output: &[String], seconds: Range<u32>, words: &str) {
    let [line] = output else { panic!("{output:?}") };
    let (at, rest) = line.split_once(' ').unwrap();
    assert!(seconds.contains(&at.parse().unwrap()) && rest.starts_with(words), "{line}");
}

#[test]
fn a_machine_has_one_alert_that_names_what_moved_and_outlasts_a_restart() {
    let mut plant = Plant::new();
    let machine = |a, b| [("m/a", 1, a), ("m/b", 1, b), ("m/c", 1, 0.0), ("m/d", 1, 0.0), ("other/a", 1, 0.0)];
    assert_eq!(plant.run(0..300, &machine(0.0, 0.0)), [""; 0]);
    let raised = plant.run(300..400, &machine(-3.0, 6.0));
    assert_one(&raised, 314..322, "raised #1 odd m/b, Warning: unlike its normal: m/b up to 5");
    assert!(raised[0].contains(", m/a down to 4") && !raised[0].contains("m/c"), "{raised:?}");

    plant.bench.run("restart");
    // Another sensor leads by now, and what is abnormal has not become the normal.
    assert_eq!(plant.run(400..900, &machine(6.0, 0.0)), [""; 0]);
    assert_one(&plant.run(900..1000, &machine(0.0, 0.0)), 900..920, "cleared #1");
    assert_eq!(plant.bench.run("backtest"), ["as live"]);
}

#[test]
fn a_slow_or_dead_sensor_holds_no_fast_one_up_and_a_slow_one_counts_in_its_own_readings() {
    let mut plant = Plant::new();
    let machine = |fast, slow| [("m/fast", 1, fast), ("m/slow", 10, slow), ("m/dead", 1, 0.0)];
    assert_eq!(plant.run(0..600, &machine(0.0, 0.0)), [""; 0]);
    assert_one(&plant.run(600..650, &machine(6.0, 0.0)[..2]), 614..625, "raised #1 odd m/fast");
    assert_one(&plant.run(650..800, &machine(0.0, 0.0)[..2]), 650..670, "cleared #1");
    assert_one(&plant.run(800..1100, &machine(0.0, 9.0)[..2]), 940..990, "raised #2 odd m/slow");
}

#[test]
fn noise_and_a_wild_value_raise_nothing_on_a_lone_sensor_or_a_pair() {
    let mut plant = Plant::new();
    let sensors = |wild| [("lone", 1, wild), ("pair/a", 1, wild), ("pair/b", 3, 0.0)];
    assert_eq!(plant.run(0..1000, &sensors(0.0)), [""; 0]);
    assert_eq!(plant.run(1000..1001, &sensors(1e300)), [""; 0]);
    assert_eq!(plant.run(1001..20_000, &sensors(0.0)), [""; 0]);
    assert_one(&plant.run(20_000..20_100, &sensors(3.0)[..1]), 20_014..20_040, "raised #1 odd lone");
}
