//! The repeat check under clocks that go over the same times again: what it costs, and what it still finds.

use millrace_model::{Batch, Time};

use super::world::{World, at, readings};

/// The time that a device gives its reading of this number.
type DeviceClock = fn(i64) -> Time;

const FAULTY_CLOCKS: [(&str, DeviceClock); 4] = [
    ("frozen", |_| at(0)),
    ("cycling", |number| at(number % 30)),
    ("restarting from 1970", |number| Time::from_secs(number % 100)),
    ("random", |number| at(fastrand::Rng::with_seed(number as u64).i64(0..80_000))),
];
const PER_SEGMENT: i64 = 256;

fn sent(sensor: &str, clock: DeviceClock, numbers: impl Iterator<Item = i64>) -> Batch {
    readings(numbers.map(|number| (sensor, Some(clock(number)), number as f64)))
}

/// Each segment holds readings of `faulty`, and of `sound`, whose clock runs forward.
fn grow(world: &mut World, clock: DeviceClock, segments: std::ops::Range<i64>) {
    for segment in segments {
        let numbers = segment * PER_SEGMENT..(segment + 1) * PER_SEGMENT;
        world.send(&sent("faulty", clock, numbers.clone()));
        world.send(&sent("sound", at, numbers));
        world.seal();
    }
}

/// How many reads of the disk a batch takes, and how many repeats it has.
fn cost(world: &mut World, batch: &Batch) -> (u64, u64) {
    let before = world.disk.reads();
    let repeats = world.send(batch).repeats;
    (world.disk.reads() - before, repeats)
}

#[test]
fn a_faulty_clock_costs_the_same_however_long_the_history() {
    for (name, clock) in FAULTY_CLOCKS {
        let mut world = World::started();
        let mut reads_after = |segments: std::ops::Range<i64>| {
            let value = -segments.end as f64;
            grow(&mut world, clock, segments);
            world.restart();
            let (reads, repeats) = cost(&mut world, &readings([("faulty", Some(clock(15)), value)]));
            assert_eq!(repeats, 0, "{name}");
            reads
        };
        let short = reads_after(0..10);
        let long = reads_after(10..40);
        assert!(short > 0 && long <= short + 4, "{name}: {short} reads, then {long}");

        for number in [40, 37, 34].map(|segments| segments * PER_SEGMENT - 1) {
            assert_eq!(world.send(&sent("faulty", clock, [number].into_iter())).repeats, 1, "{name} {number}");
        }
        assert_eq!(
            world.send(&sent("faulty", clock, 0..40 * PER_SEGMENT)).repeats,
            10_240,
            "{name}: a replay of everything"
        );
    }
}

#[test]
fn a_frozen_neighbour_neither_hides_old_repeats_nor_makes_them_dear() {
    let mut world = World::started();
    grow(&mut world, |_| at(0), 0..80);
    world.restart();
    for evicted in [0, 11] {
        (0..evicted).for_each(|_| world.evict_segment().unwrap());
        for segment in evicted..80 {
            let number = (79 + evicted - segment) * PER_SEGMENT + 7;
            assert_eq!(cost(&mut world, &sent("sound", at, [number].into_iter())).1, 1, "{number}");
        }
        let (reads, repeats) =
            cost(&mut world, &readings([("sound", Some(at(12 * PER_SEGMENT + 50)), evicted as f64 + 0.5)]));
        assert!(repeats == 0 && reads <= 20, "{reads} reads");
    }
}

#[test]
fn history_imported_backwards_beside_live_readings_is_found_again() {
    let mut world = World::started();
    for segment in 0..20 {
        world.send(&sent("a", at, -(segment + 1) * 128..-segment * 128));
        world.send(&sent("a", at, 80_000 + segment * 128..80_000 + (segment + 1) * 128));
        world.seal();
    }
    world.restart();
    assert_eq!(world.send(&sent("a", at, [-5].into_iter())).repeats, 1);
}

#[test]
fn every_repeat_within_one_large_batch_is_found() {
    let mut world = World::started();
    let receipt = world.send(&sent("a", |_| at(0), (0..9000).map(|number| number * 7 % 3000)));
    assert_eq!((receipt.accepted, receipt.repeats), (3000, 6000));
}
