//! Who is silent: now, in the past, and as a feed learns of it.

use std::sync::Arc;
use std::time::Duration;

use millrace_derive::Settings;
use millrace_model::{Batch, Hint, NewReading, Offset, Reporting, Selector, Time};

use super::world::{World, at, readings};

fn send(world: &mut World, sensor: &str, seconds: impl IntoIterator<Item = i64>) {
    world.send(&readings(seconds.into_iter().map(|second| (sensor, Some(at(second)), 1.0))));
}

fn silent(world: &World, time: Option<Time>, offset: Option<Offset>) -> String {
    let rows = world.reader.snapshot_with_silence(&Selector::all(), time, offset, at(1 << 24)).unwrap().rows;
    Vec::from_iter(rows.iter().filter(|row| row.silent).map(|row| &*row.sensor.name)).join(" ")
}

#[test]
fn each_limit_yields_to_the_one_before_it() {
    let mut world = World::started();
    let sensors = ["match = 'told'\nsilent_after = '10s'", "match = '*bit'\non_change = true"];
    let rules = ["name = 'a'\nmatch = 'told'", "name = 'b'\nmatch = '*bit'\nexclude = 'bit'"];
    let rules = rules.map(|rule| format!("{rule}\nkind = 'stale'\nafter = '30s'"));
    world.settings = Arc::new(Settings {
        sensors: sensors.map(|text| toml::from_str(text).unwrap()).into(),
        rules: rules.map(|text| toml::from_str(&text).unwrap()).into(),
        ..Settings::default()
    });
    world.restart();
    for sensor in ["told", "ruled-bit", "bit", "quick"] {
        send(&mut world, sensor, -5..=0);
    }
    send(&mut world, "slow", [-200, -100, 0]);
    send(&mut world, "once", [0]);
    let mut batch = Batch::new();
    let reporting = Reporting { poll_interval: Some(Duration::from_secs(40)), ..Reporting::UNKNOWN };
    batch.reading("polled", NewReading::new(Some(at(0)), 1.0), Hint { reporting, ..Hint::NONE }).unwrap();
    world.send(&batch);

    let limits = [("told", 10), ("ruled-bit", 30), ("quick", 60), ("polled", 120), ("slow", 300), ("once", 900)];
    for (sensor, limit) in limits {
        let is_silent = |second| silent(&world, Some(at(second)), None).split(' ').any(|name| name == sensor);
        assert_eq!((is_silent(limit), is_silent(limit + 1)), (false, true), "{sensor}");
        let judges = [limit, limit + 1].map(|second| world.reader.silence_judge(at(second)));
        let changes = world.reader.silence_changes(&Selector::all(), &judges[0], &judges[1]).unwrap();
        assert_eq!(
            Vec::from_iter(changes.iter().map(|it| (&*it.key, it.row.as_ref().unwrap().silent))),
            [(sensor, true)]
        );
    }
    assert_eq!(silent(&world, Some(at(1 << 23)), None), "once polled quick ruled-bit slow told");
}

#[test]
fn the_past_is_judged_by_the_pace_of_its_own_time() {
    let mut world = World::started();
    send(&mut world, "a", (0..30).map(|minute| minute * 60));
    world.seal();
    send(&mut world, "a", (1..20).map(|hour| hour * 3600));
    world.restart();
    let verdicts = [1740 + 180, 1740 + 181, 19 * 3600 + 3 * 3600, 19 * 3600 + 3 * 3600 + 1];
    assert_eq!(verdicts.map(|second| silent(&world, Some(at(second)), None)), ["", "a", "", "a"]);
}

#[test]
fn the_pace_outlives_the_readings_and_is_learned_from_a_file_that_runs_backwards() {
    let mut world = World::started();
    send(&mut world, "a", (0..10).rev().map(|hour| hour * 3600));
    world.seal();
    world.evict_segment().unwrap();
    assert_eq!(world.all_readings(), []);
    world.restart();
    assert_eq!([12 * 3600, 12 * 3600 + 1].map(|second| silent(&world, Some(at(second)), None)), ["", "a"]);
}

#[test]
fn a_snapshot_at_an_offset_is_judged_at_that_events_arrival() {
    let mut world = World::started();
    let mut offsets = Vec::new();
    for (sensor, pause) in [("a", 10), ("a", 30), ("b", 100), ("b", 10), ("b", 0)] {
        offsets.push(world.send(&readings([(sensor, None, 1.0)])).offset);
        world.pass(Duration::from_secs(pause));
    }
    for _ in 0..2 {
        assert_eq!([2, 3].map(|index| silent(&world, None, Some(offsets[index]))), ["", "a"]);
        world.seal();
        world.restart();
    }
}

#[test]
fn a_clock_that_is_behind_is_heard_from_its_arrival_and_an_import_is_not() {
    let mut world = World::started();
    let heard = |world: &World| {
        let rows = world.reader.latest_heard(&Selector::all(), world.now.arrived).unwrap();
        Vec::from_iter(rows.iter().map(|row| &*row.sensor.name)).join(" ")
    };
    let mut import = readings([("imported", Some(at(0)), 1.0)]);
    import.is_backfill = true;
    world.send(&import);
    send(&mut world, "dying", 0..3);
    world.pass(Duration::from_secs(60));
    send(&mut world, "living", 0..3);
    assert_eq!(heard(&world), "dying living");
    world.pass(Duration::from_secs(1));
    assert_eq!(heard(&world), "living");
}
