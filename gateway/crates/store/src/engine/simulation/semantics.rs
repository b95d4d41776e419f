//! Clocks, repeats, limits on sensors, and retention, case by case.

use std::time::Duration;

use millrace_model::settings::Period;
use millrace_model::{
    Batch, Counter, Definition, DefinitionKind, Hint, Meta, NewReading, NewWaveform, Quality, Reason, Selector, Span,
    Time,
};

use super::world::{World, at, everything, readings, waveform};
use crate::engine::StoreSettings;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[test]
fn a_gateway_that_starts_in_1970_goes_on_from_its_last_arrival() {
    let mut world = World::started();
    world.send(&readings([("a", None, 1.0)]));
    for value in [2.0, 3.0] {
        world.now.arrived = Time::from_secs(5);
        world.restart();
        world.pass(Duration::from_secs(10));
        world.send(&readings([("a", None, value), ("b", Some(at(0).plus(YEAR)), value)]));
        assert_eq!(world.latest("a"), Some(value));
    }
    let all_readings: Vec<_> = world
        .all_readings()
        .iter()
        .map(|row| (row.reading.time.since(at(86_400)).as_secs(), row.reading.quality))
        .collect();
    let doubtful = Quality::Uncertain(Reason::Clock);
    assert_eq!(all_readings[..3], [(0, Quality::Good), (10, doubtful), (20, doubtful)]);
    assert_eq!(all_readings[3].1, Quality::Good, "max_future is off while the clock is unset");
}

#[test]
fn a_clock_that_jumps_ahead_and_back_pins_nothing_and_ages_nothing_away() {
    let mut world =
        World::started_with(&StoreSettings { max_age: Some(Period::secs(30 * 86_400)), ..StoreSettings::default() });
    let present = world.now.arrived;
    for (arrived, value) in [(present, 1.0), (present.plus(5 * YEAR), 2.0), (present.plus(Duration::from_secs(9)), 3.0)]
    {
        world.now.arrived = arrived;
        world.send(&readings([("a", None, value)]));
        world.seal();
    }
    world.send(&readings([("a", Some(at(0)), 4.0)]));
    assert_eq!((world.latest("a"), world.all_readings().len()), (Some(3.0), 4));
    let snapshot = world.reader.snapshot(&Selector::all(), None, Some(world.reader.offset().unwrap())).unwrap();
    assert_eq!(snapshot.rows[0].reading.value(), Some(3.0));
    (0..3).for_each(|_| world.evict_segment().unwrap());
    let snapshot = world.reader.snapshot(&Selector::all(), Some(present.plus(Duration::from_secs(60))), None).unwrap();
    assert_eq!((snapshot.rows[0].reading.value(), snapshot.unknown), (Some(3.0), Some(Vec::new())));
}

#[test]
fn the_age_limit_evicts_but_a_silent_sensor_keeps_its_value() {
    let mut world =
        World::started_with(&StoreSettings { max_age: Some(Period::secs(3600)), ..StoreSettings::default() });
    world.send(&readings([("quiet", None, 42.0)]));
    world.seal();
    world.pass(Duration::from_secs(3000));
    world.send(&readings([("busy", None, 1.0)]));
    world.seal();
    assert_eq!(world.all_readings().len(), 2);
    world.pass(Duration::from_secs(700));
    world.maintain().unwrap();
    let answer = world.reader.readings(&Selector::all(), Span::ALL, &everything()).unwrap();
    assert_eq!((answer.rows.len(), answer.complete_from), (1, Some(Time(at(86_400).0 + 1))));
    let snapshot = world.reader.snapshot(&Selector::one("quiet"), Some(at(86_500)), None).unwrap();
    assert_eq!((world.latest("quiet"), snapshot.rows.len()), (Some(42.0), 1));
}

#[test]
fn history_rejects_a_wrong_time_where_a_live_reading_is_kept() {
    let mut world = World::started();
    let mut batch = readings([("a", Some(Time::from_secs(60)), 1.0)]);
    batch.is_backfill = true;
    assert_eq!(world.send(&batch).rejected, 1);
    batch.is_backfill = false;
    assert_eq!((world.send(&batch).accepted, world.send(&batch).repeats), (1, 1));
    assert_eq!(world.all_readings()[0].reading.claimed, Some(Time::from_secs(60)));
}

#[test]
fn a_long_file_sent_again_in_any_order_stores_nothing() {
    let mut world = World::started();
    let mut numbers = (0..9000).collect::<Vec<i64>>();
    let send = |world: &mut World, numbers: &[i64]| {
        world.send(&readings(numbers.iter().map(|&n| (["a", "b"][n as usize % 2], Some(at(n / 4)), (n % 4) as f64))))
    };
    assert_eq!(send(&mut world, &numbers).accepted, 9000);
    world.seal();
    for _ in 0..2 {
        assert_eq!(numbers.chunks(150).map(|numbers| send(&mut world, numbers).repeats).sum::<u64>(), 9000);
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    }
    assert_eq!(world.send(&readings([("a", Some(at(7)), 0.5)])).accepted, 1);
}

#[test]
fn blocks_without_a_clock_are_placed_by_their_count_across_restarts() {
    let mut world = World::started();
    let send = |world: &mut World, boot, sample_index: u64| {
        let mut batch = Batch::new();
        let counter = Some(Counter { boot, sample_index });
        batch
            .waveform("v", NewWaveform { counter, ..waveform(None, vec![sample_index as i32; 500]) }, Hint::NONE)
            .unwrap();
        world.pass(Duration::from_millis(730));
        world.send(&batch).accepted
    };
    assert_eq!([send(&mut world, 1, 0), send(&mut world, 1, 500), send(&mut world, 1, 500)], [1, 1, 0]);
    world.restart();
    assert_eq!(
        [send(&mut world, 1, 0), send(&mut world, 1, 1500), send(&mut world, 2, 0), send(&mut world, 1, 500)],
        [0, 1, 1, 0]
    );
    let blocks = world.reader.waveform(&Selector::all(), Span::ALL, &everything()).unwrap().rows;
    assert_eq!(
        blocks.iter().map(|row| row.block.time.since(blocks[0].block.time).as_millis()).collect::<Vec<_>>(),
        [0, 500, 1500, 3650]
    );
}

#[test]
fn pinned_samples_outlive_their_file_and_their_events() {
    let mut world = World::started();
    for (name, body) in [
        ("1", serde_json::json!({"id": 1, "sensor": "v", "from": at(3), "to": at(4)})),
        ("periodic", serde_json::json!({"sensor": "*", "every": "10s", "for": "1s"})),
    ] {
        world.writer().admission.define(Definition {
            kind: DefinitionKind::Pin,
            name: name.to_owned(),
            body: Some(body),
        });
    }
    for second in 0..12 {
        let mut batch = Batch::new();
        batch.waveform("v", waveform(Some(at(second)), vec![second as i32; 1000]), Hint::NONE).unwrap();
        world.send(&batch);
    }
    world.seal();
    world.evict_segment().and_then(|()| world.maintain()).unwrap();
    world.restart();
    let blocks = world.reader.waveform(&Selector::all(), Span::ALL, &everything()).unwrap().rows;
    assert_eq!(blocks.iter().map(|row| row.samples.as_ref().unwrap().peak()).collect::<Vec<_>>(), [0.0, 3.0, 10.0]);
}

#[test]
fn put_beats_the_payload_and_deleting_frees_a_place() {
    let mut world = World::started_with(&StoreSettings { sensors_max: 1, ..StoreSettings::default() });
    let meta = Meta { unit: Some("bar".to_owned()), ..Meta::default() };
    assert_eq!(world.writer().admission.describe(&Selector::one("a"), meta), Ok(1));
    let mut batch = readings([("b", None, 1.0)]);
    batch
        .reading("a", NewReading::new(None, 1.0), Hint { unit: Some("psi"), tags: &[("line", "2")], ..Hint::NONE })
        .unwrap();
    assert!(world.send(&batch).errors[0].message.contains("sensors_max"));
    let meta = world.reader.sensor("a").unwrap().unwrap().info.meta.clone();
    assert_eq!((meta.unit.as_deref(), meta.tags.pairs()), (Some("bar"), vec![("line", "2")]));
    world.writer().admission.delete(&Selector::one("*"));
    assert_eq!(world.send(&readings([("b", None, 1.0)])).accepted, 1);
}

#[test]
fn thinning_keeps_a_spike_a_dip_and_an_outage() {
    let mut world = World::started();
    let mut batch = readings((0..5000).map(|n| {
        (
            "a",
            Some(at(n)),
            match n {
                1234 => 99.0,
                4321 => -9.0,
                _ => (n % 7) as f64,
            },
        )
    }));
    batch.reading("a", NewReading::bad(Some(at(77)), Reason::Timeout), Hint::NONE).unwrap();
    world.send(&batch);
    let values: Vec<_> = world
        .reader
        .thinned(&Selector::all(), Span::ALL, 100)
        .unwrap()
        .rows
        .iter()
        .map(|row| row.reading.value())
        .collect();
    assert!(
        (90..=110).contains(&values.len()) && [Some(99.0), Some(-9.0), None].iter().all(|kept| values.contains(kept))
    );
}

#[test]
fn a_table_feed_gives_each_changed_row_once() {
    let mut world = World::started();
    let all = Selector::all();
    let since =
        world.send(&readings([("a", Some(at(10)), 1.0), ("b", Some(at(10)), 2.0), ("c", Some(at(10)), 3.0)])).offset;
    world.seal();
    world.send(&readings([("a", Some(at(11)), 4.0), ("a", Some(at(4000)), 5.0), ("b", Some(at(0)), 6.0)]));
    world.writer().admission.delete(&Selector::one("c"));
    world.commit().unwrap();
    let latest = world.reader.latest_changes(&all, since).unwrap().changes;
    let latest: Vec<_> =
        latest.iter().map(|change| (&*change.key, change.row.as_ref().map(|row| row.reading.raw))).collect();
    assert_eq!(latest, [("a", Some(5.0)), ("c", None)]);
    let hourly = world.reader.hourly_changes(&all, Span::ALL, since).unwrap().changes;
    let hourly: Vec<_> =
        hourly.iter().flat_map(|change| &change.row).map(|row| (&*row.sensor, row.count, row.max)).collect();
    assert_eq!(hourly, [("a", 2, 4.0), ("b", 2, 6.0), ("a", 1, 5.0)]);
}
