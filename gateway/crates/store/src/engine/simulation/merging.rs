//! Merging small segments changes no answer, fails no reader, and keeps what is damaged or must expire apart.

use std::ops::ControlFlow;
use std::time::Duration;

use millrace_model::settings::Period;
use millrace_model::{Kinds, Selector, Span};

use super::world::{World, at, readings};
use crate::engine::{Limits, StoreSettings};
use crate::query::EventQuery;

fn segment_files(world: &World) -> Vec<String> {
    let files = world.volume().survey().unwrap();
    files.into_iter().filter(|name| name.ends_with(".segment")).collect()
}

fn send_round(world: &mut World, sensors: usize, round: i64) -> u64 {
    let names = Vec::from_iter((0..sensors).map(|number| format!("s{number}")));
    let values = names.iter().zip(0..).map(|(name, number)| (&**name, Some(at(round)), (number + round % 7) as f64));
    world.send(&readings(values)).repeats
}

fn sealed_rounds(mut world: World, rounds: i64, pause: Duration) -> World {
    for round in 0..rounds {
        send_round(&mut world, 3, round);
        world.seal();
        world.pass(pause);
    }
    world
}

fn events(world: &World) -> Vec<String> {
    let query = EventQuery { kinds: Kinds::ALL, selector: Selector::all(), limit: 100_000 };
    let mut rows = Vec::new();
    let mut reached = 0;
    while reached < world.reader.offset().unwrap() {
        let page = world.reader.read(reached, &query).unwrap();
        assert!(page.gaps.is_empty());
        reached = page.reached;
        rows.extend(page.rows.iter().map(|row| format!("{:?}", row.event)));
    }
    rows
}

#[test]
fn restarts_leave_a_bounded_number_of_segments() {
    let mut world = World::started();
    for round in 0..40 {
        send_round(&mut world, 3, round);
        world.restart();
        let before = events(&world);
        world.merge().unwrap();
        assert_eq!(events(&world), before);
        assert!(segment_files(&world).len() <= 8);
    }
    assert_eq!(world.all_readings().len(), 120);
}

#[test]
fn short_columns_are_joined_once_and_take_less_room() {
    let limits = Limits { log_readings_max: 4000, ..Limits::new(&StoreSettings::default()) };
    let mut world = World::new(1, limits);
    world.recover().unwrap();
    for round in 0..4 * 17 {
        send_round(&mut world, 1000, round);
        world.maintain().unwrap();
    }
    let bytes = |world: &World| segment_files(world).iter().map(|it| world.volume().allocated_bytes(it)).sum::<u64>();
    let (bytes_before, events_before) = (bytes(&world), events(&world));
    assert_eq!(segment_files(&world).len(), 17);
    (0..5).for_each(|_| world.merge().unwrap());
    assert_eq!(segment_files(&world).len(), 3);
    assert!(bytes(&world) < bytes_before / 2, "{} of {bytes_before}", bytes(&world));
    assert!(events(&world) == events_before);
}

#[test]
fn a_reader_keeps_the_files_that_it_began_with() {
    let mut world = sealed_rounds(World::started(), 9, Duration::ZERO);
    let mut snapshot = world.reader.read_snapshot(&Selector::all()).unwrap();
    world.merge().unwrap();
    assert_eq!(segment_files(&world).len(), 10);

    let mut count = 0;
    let counted = snapshot.scan(Span::ALL, |_, readings| {
        count += readings.len();
        ControlFlow::Continue(())
    });
    counted.unwrap();
    assert_eq!(count, 27);
    drop(snapshot);
    world.merge().unwrap();
    assert_eq!(segment_files(&world).len(), 2);
}

#[test]
fn a_recovery_prefers_the_merged_segment_to_what_is_left_of_the_others() {
    let mut world = sealed_rounds(World::started(), 9, Duration::ZERO);
    let (files, before) = (segment_files(&world), events(&world));
    let snapshot = world.reader.read_snapshot(&Selector::all()).unwrap();
    world.merge().unwrap();
    drop(snapshot);
    let middle = files.iter().filter(|name| !name.starts_with("events-0000000000000000")).min().unwrap();
    world.volume().remove(middle).unwrap();
    world.restart();
    assert_eq!(events(&world), before);
    assert_eq!(segment_files(&world).len(), 2);
}

#[test]
fn repeats_are_found_with_what_was_remembered_before_the_merge() {
    let mut world = sealed_rounds(World::started(), 30, Duration::ZERO);
    assert_eq!(send_round(&mut world, 3, 0), 3);
    for _ in 0..4 {
        world.merge().unwrap();
        (0..30).for_each(|round| assert_eq!(send_round(&mut world, 3, round), 3, "round {round}"));
    }
    assert_eq!(segment_files(&world).len(), 2);
}

#[test]
fn a_damaged_segment_is_left_as_it_is() {
    let mut world = sealed_rounds(World::started(), 9, Duration::ZERO);
    let files = segment_files(&world);
    let file = world.volume().open(files.iter().min().unwrap()).unwrap();
    file.write_at(file.size().unwrap() / 2 - 20, &[0xA5; 40]).unwrap();
    world.merge().unwrap();
    assert_eq!(segment_files(&world), files);
}

#[test]
fn segments_that_expire_at_different_times_stay_apart() {
    let settings = StoreSettings { max_age: Some(Period::secs(8000)), ..StoreSettings::default() };
    for (pause_seconds, segments) in [(100, 2), (200, 9)] {
        let mut world = sealed_rounds(World::started_with(&settings), 9, Duration::from_secs(pause_seconds));
        world.merge().unwrap();
        assert_eq!(segment_files(&world).len(), segments);
    }
}
