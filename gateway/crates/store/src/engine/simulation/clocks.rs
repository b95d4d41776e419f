//! Whatever the system clock does, a reading with no time of its own is the latest and is judged, by every reader.

use std::time::Duration;

use millrace_model::{Selector, Span, Time};

use super::world::{World, at, everything, readings};
use crate::engine::clock::whole_millis;
use crate::query::{AlertQuery, BacktestQuery};

const YEAR_2200: Time = Time::from_secs(7_258_118_400);
const STEPS: u64 = 40;

fn step_clock(world: &mut World, random: &mut fastrand::Rng) {
    let size = Duration::from_secs_f64(10f64.powf(random.f64() * 9.0 - 3.0));
    let before = world.now.arrived;
    let choices = [before.plus(size), before.minus(size), before, at(86_400), Time::from_secs(5), YEAR_2200];
    world.now.arrived = whole_millis(choices[random.usize(..choices.len())]);
}

fn is_hot(world: &World) -> bool {
    world.reader.alerts(&AlertQuery::default(), &everything()).unwrap().rows.iter().any(|alert| alert.active)
}

#[test]
fn untimed_readings_are_latest_and_judged_through_steps_of_every_size() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::started();
        let mut written = Vec::new();
        for step in 0..STEPS {
            world.pass(Duration::from_millis(random.u64(1..2000)));
            step_clock(&mut world, &mut random);
            match random.u8(..10) {
                0 => world.seal(),
                1 => world.restart(),
                // The clock has a value that no event shows.
                2 => {
                    world.turn();
                    step_clock(&mut world, &mut random);
                }
                _ => {}
            }
            let value = if step % 2 == 0 { 100.0 + step as f64 } else { step as f64 };
            let receipt = world.send(&readings([("a/temp", None, value)]));
            written.push((receipt.offset, value));
            assert_eq!(world.latest("a/temp"), Some(value), "seed {seed}, step {step}");
            assert_eq!(is_hot(&world), value > 80.0, "seed {seed}, step {step}");
        }
        for (offset, value) in written {
            let snapshot = world.reader.snapshot(&Selector::all(), None, Some(offset)).unwrap();
            assert_eq!(snapshot.rows[0].reading.value(), Some(value), "seed {seed}, offset {offset}");
        }
        let query = BacktestQuery { rules: world.settings.rules.clone(), span: Span::ALL, acknowledge: true };
        let episodes = world.reader.backtest(query, world.now.arrived, || false).unwrap().rows;
        assert_eq!(episodes.len() as u64, STEPS / 2, "seed {seed}");
    }
}
