//! Years of hourly rows, budgets that change, imports into a full store, and retention under wrong clocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use millrace_model::settings::{Period, Size};
use millrace_model::{Batch, Hint, Selector, Span, Time};

use super::world::{World, at, everything, readings, waveform};
use crate::engine::{Limits, StoreError, StoreSettings};
use crate::query::{Answer, HourlyRow, Page};
use crate::tables::TableFile;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn sized(bytes: u64) -> StoreSettings {
    StoreSettings { readings_size: Size(bytes), waveforms_size: Size(bytes), ..StoreSettings::default() }
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("s{number}")).collect()
}

/// A reading of each sensor in each of these hours, which count from `T0`.
fn hours_of(names: &[String], hours: Range<i64>) -> Batch {
    let hour_of_all = |hour: i64| names.iter().map(move |name| (name.as_str(), Some(at(hour * 3600)), hour as f64));
    readings(hours.flat_map(hour_of_all))
}

/// Readings that do not compress, a second apart.
fn noise(sensor: &str, seconds: Range<i64>) -> Batch {
    let mut random = fastrand::Rng::with_seed(seconds.start as u64);
    readings(seconds.map(|second| (sensor, Some(at(second)), random.f64())))
}

fn as_history(mut batch: Batch) -> Batch {
    batch.is_backfill = true;
    batch
}

fn hourly(world: &World, sensor: &str) -> Answer<HourlyRow> {
    world.reader.hourly(&Selector::one(sensor), Span::ALL, &everything()).unwrap()
}

fn reading_count(world: &World, sensor: &str) -> usize {
    world.reader.readings(&Selector::one(sensor), Span::ALL, &everything()).unwrap().rows.len()
}

fn checkpoint(world: &World) {
    world.maintenance.lock().attempt(|maintenance| maintenance.checkpoint()).unwrap();
}

fn assert_rebuilds_alike(world: &mut World) {
    let before = hourly(world, "*");
    world.kill();
    world.volume().remove(TableFile::NAME).unwrap();
    world.recover().unwrap();
    let after = hourly(world, "*");
    assert_eq!((after.rows.len(), after.complete_from), (before.rows.len(), before.complete_from));
    assert!(after.rows == before.rows);
}

#[test]
fn pages_give_each_row_once_wherever_its_parts_are() {
    let mut world = World::started();
    let mut random = fastrand::Rng::with_seed(1);
    let names = names(40);
    let mut wanted = BTreeMap::<(&str, Time), u64>::new();
    for round in 0..12 {
        // Many hours of one sensor go straight to it; the scattered ones are staged, and moved now and then.
        let long = random.usize(..names.len());
        let mut keys: Vec<(usize, i64)> = (-200..-100).map(|hour| (long, hour)).collect();
        keys.extend((0..30).map(|_| (random.usize(..names.len()), random.i64(-200..0))));
        let timed =
            keys.iter().zip(0..).map(|(&(sensor, hour), nth)| (&*names[sensor], at(hour * 3600 + round * 200 + nth)));
        let timed: Vec<(&str, Time)> = timed.collect();
        timed.iter().for_each(|&(name, time)| *wanted.entry((name, Time::from_hour(time.hour()))).or_default() += 1);
        world.send(&readings(timed.iter().map(|&(name, time)| (name, Some(time), 1.0))));
        if round < 11 {
            checkpoint(&world);
        }
    }
    for limit in [7, 100, 100_000] {
        let mut rows = Vec::new();
        let mut page = Some(Page::new(Some(limit), None));
        while let Some(asked) = page {
            let answer = world.reader.hourly(&Selector::all(), Span::ALL, &asked).unwrap();
            rows.extend(answer.rows);
            page = answer.next.map(|cursor| Page::new(Some(limit), Some(cursor)));
        }
        assert!(rows.iter().map(|row| ((&*row.sensor, row.hour), row.count)).eq(wanted.clone()), "pages of {limit}");
    }
}

#[test]
fn an_import_sorted_by_sensor_writes_about_as_much_as_one_sorted_by_time() {
    let names = names(32);
    let written = |batches: Vec<Batch>| {
        let mut world = World::started();
        for batch in &batches {
            world.send(batch);
            checkpoint(&world);
        }
        world.volume().bytes_written()
    };
    let by_sensor = written(names.chunks(2).map(|names| hours_of(names, -1600..0)).collect());
    let by_time = written((-16..0).map(|part| hours_of(&names, part * 100..part * 100 + 100)).collect());
    assert!(by_sensor < 2 * by_time, "{by_sensor} against {by_time}");
}

#[test]
fn a_lowered_budget_keeps_the_newest_readings_that_fit() {
    const LOWERED: u64 = 2 << 20;
    let mut world = World::started();
    world.send(&hours_of(&names(100), -1500..0));
    world.seal();
    // One segment that is too large for the new budget by itself.
    world.send(&noise("a", -200_000..0));
    world.seal();
    assert!(world.volume().usage().readings > LOWERED * 3 / 2);
    world.limits = Limits::new(&sized(LOWERED));
    world.restart();
    world.maintain().unwrap();
    assert!(world.volume().usage().readings < LOWERED);

    let kept = world.reader.readings(&Selector::one("a"), Span::ALL, &everything()).unwrap().rows;
    assert!(kept.len() > 10_000, "{}", kept.len());
    assert!(kept.iter().map(|row| row.reading.time).eq((-(kept.len() as i64)..0).map(at)));
    assert_rebuilds_alike(&mut world);
    assert_eq!(reading_count(&world, "a"), kept.len());
}

#[test]
fn a_raised_budget_restores_the_hours_of_the_readings_still_held() {
    let mut world = World::new(1, Limits { hour_bytes_max: 20_000, ..Limits::new(&StoreSettings::default()) });
    world.recover().unwrap();
    for hours in [-600..-400, -400..-200, -200..0] {
        world.send(&hours_of(&names(10), hours));
        world.seal();
    }
    world.evict_segment().unwrap();
    assert!(hourly(&world, "s1").rows.len() < 200);

    world.limits = Limits::new(&StoreSettings::default());
    world.restart();
    let restored = hourly(&world, "s1");
    assert!(restored.rows.iter().map(|row| (row.max, row.count)).eq((-400..0).map(|hour| (f64::from(hour), 1))));
    assert_eq!(restored.complete_from, Some(at(-400 * 3600)));

    world.send(&as_history(hours_of(&["new".to_owned()], -900..-890)));
    world.seal();
    assert_eq!(hourly(&world, "new").rows.len(), 10);
    assert_rebuilds_alike(&mut world);
}

#[test]
fn a_budget_raised_a_little_restores_the_newest_hours_that_fit() {
    let mut world = World::new(1, Limits { hour_bytes_max: 10_000, ..Limits::new(&StoreSettings::default()) });
    world.recover().unwrap();
    world.send(&hours_of(&names(10), -600..0));
    world.seal();
    let before = hourly(&world, "s1").rows.len();
    world.limits.hour_bytes_max = 40_000;
    world.restart();
    let after = hourly(&world, "s1");
    assert!(after.rows.len() > 2 * before && after.rows.len() < 600, "{before}, then {}", after.rows.len());
    assert_eq!(after.complete_from, Some(at(-3600 * after.rows.len() as i64)));
    assert_rebuilds_alike(&mut world);
}

/// Imports noise from a year ago until it is refused. Returns the batch that was.
fn import_until_refused(world: &mut World) -> Option<Batch> {
    let start = -(YEAR.as_secs() as i64);
    (0..100).map(|part| as_history(noise("old", start + part * 4000..start + part * 4000 + 4000))).find(|batch| {
        let outcome = world.try_send(batch);
        world.maintain().unwrap();
        assert!(matches!(outcome, Ok(_) | Err(StoreError::WouldEvict(_))), "{outcome:?}");
        outcome.is_err()
    })
}

#[test]
fn old_history_does_not_push_out_today_unless_it_is_told_to() {
    let mut world = World::started_with(&sized(4 << 20));
    world.send(&noise("today", 0..4000));
    let mut refused = import_until_refused(&mut world).unwrap();
    world.seal();
    assert_eq!(reading_count(&world, "today"), 4000);
    let imported = reading_count(&world, "old");
    assert_eq!(world.send(&readings([("live", None, 1.0)])).accepted, 1);
    let start = -(YEAR.as_secs() as i64);
    assert_eq!(world.send(&as_history(noise("old", start..start + 4000))).repeats, 4000);

    refused.evict = true;
    assert_eq!(world.send(&refused).accepted, 4000);
    for part in 1..50 {
        world.send(&noise("more", part * 4000..part * 4000 + 4000));
        world.maintain().unwrap();
    }
    let capacity = world.all_readings().len();
    assert!(imported > capacity / 2, "refused at {imported} readings, where {capacity} fit");
}

#[test]
fn history_may_push_out_what_arrived_over_a_day_ago_and_its_own_older_part() {
    let mut world = World::started_with(&sized(2 << 20));
    world.send(&noise("earlier", 0..4000));
    world.seal();
    world.pass(DAY + HOUR);
    assert!(import_until_refused(&mut world).is_none());
    assert_eq!(reading_count(&world, "earlier"), 0);
}

#[test]
fn today_stays_guarded_for_a_day_after_the_clock_leaps_ahead() {
    let mut world = World::started_with(&sized(2 << 20));
    world.send(&noise("today", 0..4000));
    world.seal();
    world.now.arrived = world.now.arrived.plus(YEAR);
    assert!(import_until_refused(&mut world).is_some());
    assert_eq!(reading_count(&world, "today"), 4000);
    world.pass(DAY + HOUR);
    assert!(import_until_refused(&mut world).is_none());
}

#[test]
fn old_waveforms_do_not_push_out_those_of_today() {
    let mut world = World::started_with(&StoreSettings { waveforms_size: Size(1 << 20), ..StoreSettings::default() });
    let mut random = fastrand::Rng::with_seed(1);
    let mut block = |second: i64| {
        let mut batch = Batch::new();
        let samples = (0..8000).map(|_| random.i32(..)).collect();
        batch.waveform("v", waveform(Some(at(second)), samples), Hint::NONE).unwrap();
        batch
    };
    world.send(&block(0));
    let oldest_file = |world: &World| *world.engine.shared_state().read().unwrap().waves.files.keys().next().unwrap();
    let of_today = oldest_file(&world);
    let mut outcomes = (1..100).map(|nth| world.try_send(&as_history(block(nth * 10 - 1_000_000))));
    assert!(outcomes.any(|outcome| matches!(outcome, Err(StoreError::WouldEvict(_)))));
    world.maintain().unwrap();
    assert_eq!(oldest_file(&world), of_today);
}

/// Each of ten sensors reports once an hour, by the gateway's clock.
fn run_for_hours(world: &mut World, hours: usize) {
    let names = names(10);
    for hour in 0..hours {
        world.pass(HOUR);
        let time = world.now.arrived;
        world.send(&readings(names.iter().map(|name| (name.as_str(), Some(time), 1.0))));
        if hour % 10 == 9 {
            world.seal();
            world.evict_segment().unwrap();
        }
    }
}

fn assert_has_last_hours(world: &World, hours: i32) {
    let now = world.now.arrived.hour();
    let span = Span::between(Some(Time::from_hour(now - hours + 1)), Some(Time::from_hour(now + 1)));
    let answer = world.reader.hourly(&Selector::one("s1"), span, &everything()).unwrap();
    assert_eq!((answer.rows.len(), answer.complete_from, answer.gaps), (hours as usize, None, Vec::new()));
}

#[test]
fn hours_from_a_wrong_clock_leave_no_cut_off_in_the_way_of_true_ones() {
    for error in [YEAR, 174 * YEAR, 15 * DAY] {
        let limits = Limits { hour_bytes_max: 8000, inline_bytes_max: 400, ..Limits::new(&StoreSettings::default()) };
        let mut world = World::new(1, limits);
        world.recover().unwrap();
        run_for_hours(&mut world, 20);
        world.now.arrived = world.now.arrived.plus(error);
        run_for_hours(&mut world, 150);
        assert_has_last_hours(&world, 10);
        world.now.arrived = world.now.arrived.minus(error);
        for _ in 0..5 {
            run_for_hours(&mut world, 20);
            assert_has_last_hours(&world, 5);
        }
        assert_rebuilds_alike(&mut world);
    }
}

#[test]
fn hours_that_were_cut_for_lying_ahead_are_kept_once_they_come_and_say_what_they_lack() {
    let limits = Limits { hour_bytes_max: 8000, inline_bytes_max: 400, ..Limits::new(&StoreSettings::default()) };
    let mut world = World::new(1, limits);
    world.recover().unwrap();
    world.now.arrived = world.now.arrived.plus(10 * DAY);
    run_for_hours(&mut world, 150);
    world.now.arrived = world.now.arrived.minus(10 * DAY);
    run_for_hours(&mut world, 100);
    let this_hour = Time::from_hour(world.now.arrived.hour());
    let answer = hourly(&world, "s1");
    assert!(answer.rows.iter().any(|row| row.hour == this_hour));
    assert!(answer.complete_from > Some(this_hour), "{:?}", answer.complete_from);
}

#[test]
fn readings_dated_far_ahead_do_not_lift_the_cut_off() {
    let limits = Limits { hour_bytes_max: 8000, inline_bytes_max: 400, ..Limits::new(&StoreSettings::default()) };
    let mut world = World::new(1, limits);
    world.recover().unwrap();
    for _ in 0..30 {
        // Only a gateway whose own clock is not set believes such a time.
        let true_time = std::mem::replace(&mut world.now.arrived, Time(0));
        world.send(&readings([("wrong", Some(true_time.plus(174 * YEAR)), 1.0)]));
        world.now.arrived = true_time;
        run_for_hours(&mut world, 10);
        assert_has_last_hours(&world, 5);
    }
    let archives = world.engine.shared_state().read().unwrap().retention.archives.len();
    assert!(archives < 10, "{archives}");
    assert_rebuilds_alike(&mut world);
}

fn aged(max_age: Duration) -> World {
    let mut world = World::started_with(&StoreSettings { max_age: Some(Period(max_age)), ..StoreSettings::default() });
    world.send(&readings([("a", None, 1.0)]));
    world.seal();
    world
}

#[test]
fn no_error_of_the_clock_hastens_or_stops_the_age_limit() {
    let now = at(86_400);
    for wrong in [now.plus(2 * HOUR), now.plus(YEAR), now.plus(174 * YEAR), now.minus(30 * DAY), Time(0)] {
        for restarts in [false, true] {
            let mut world = aged(HOUR);
            world.now.arrived = wrong;
            if restarts {
                world.restart();
            }
            world.send(&readings([("a", None, 2.0)]));
            world.seal();
            world.pass(HOUR - Duration::from_secs(1));
            world.maintain().unwrap();
            assert_eq!(world.all_readings().len(), 2, "{wrong}");
            world.now.arrived = now.plus(HOUR);
            world.pass(Duration::from_secs(2));
            world.maintain().unwrap();
            assert_eq!(world.all_readings().len(), 0, "{wrong}");
        }
    }
}

#[test]
fn the_age_limit_holds_for_a_gateway_that_never_runs_that_long() {
    let mut world = aged(10 * DAY);
    for _ in 0..20 {
        world.pass(DAY);
        world.restart();
        world.send(&readings([("a", None, 2.0)]));
        world.seal();
    }
    assert_eq!(world.all_readings().len(), 11);
}
