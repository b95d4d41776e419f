//! What a batch's wait in the queue, or another batch's trouble, may and may not do to it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use millrace_derive::Settings;
use millrace_model::{Batch, Hint, Selector, Span};

use super::world::{World, at, everything, poll, readings, waveform};
use crate::disk::{Reach, ReadFault};
use crate::engine::failpoints::{ARMED, Failpoint};
use crate::engine::{StoreError, Urgency};
use crate::query::AlertQuery;

const SECOND: Duration = Duration::from_secs(1);

fn with_block(mut batch: Batch, sensor: &str) -> Batch {
    batch.waveform(sensor, waveform(Some(at(0)), vec![3; 100]), Hint::NONE).unwrap();
    batch
}

#[test]
fn readings_without_a_time_are_dated_when_they_came_however_long_the_writer_stalls() {
    let mut world = World::started();
    for poll in 0..5 {
        world.submit(&readings([("plc", None, f64::from(poll))]), Urgency::Lazy);
        world.pass(SECOND);
    }
    world.turn();
    world.commit().unwrap();
    let times: Vec<_> = world.all_readings().iter().map(|row| row.reading.time).collect();
    assert_eq!(times, [0, 1, 2, 3, 4].map(|second| at(86_400 + second)));
}

#[test]
fn a_sensor_whose_readings_wait_behind_a_backlog_is_not_stale() {
    let mut world = World::started();
    let rule = toml::from_str("name = 'silent'\nmatch = 'plc'\nkind = 'stale'\nafter = '3s'").unwrap();
    world.settings = Arc::new(Settings { rules: vec![rule], ..Settings::default() });
    world.restart();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..6 {
        world.submit(&readings([("plc", None, 1.0)]), Urgency::Lazy);
        // Enough to fill a commit.
        world.submit(&readings((0..15_000).map(|n| ("bulk", Some(at(n)), random.f64()))), Urgency::Lazy);
        world.pass(SECOND);
    }
    for _ in 0..6 {
        world.turn();
        world.pass(Duration::from_millis(150));
    }
    let ever = AlertQuery { all: true, ..AlertQuery::default() };
    assert_eq!(world.reader.alerts(&ever, &everything()).unwrap().rows, []);

    world.pass(3 * SECOND);
    world.turn();
    assert_eq!(world.reader.alerts(&ever, &everything()).unwrap().rows.len(), 1);
}

#[test]
fn a_block_is_no_repeat_of_one_that_was_refused() {
    let mut world = World::started();
    let old = readings([("a", Some(at(0)), 1.0)]);
    world.send(&old);
    world.seal();
    world.restart();
    world.disk.fail_reads(ReadFault { name_ending: ".segment", after_reads: 0, reach: Reach::File });

    let refused = world.submit(&with_block(old, "v"), Urgency::Awaited);
    let same_block = world.submit(&with_block(Batch::new(), "v"), Urgency::Awaited);
    let bystander = world.submit(&with_block(Batch::new(), "w"), Urgency::Awaited);
    world.turn();
    assert!(matches!(poll(pin!(refused)), Some(Err(StoreError::Unavailable(_)))));
    assert!(matches!(poll(pin!(same_block)), Some(Err(StoreError::Unavailable(_)))));
    assert_eq!(poll(pin!(bystander)).unwrap().unwrap().accepted, 1);
    assert_eq!(world.send(&with_block(Batch::new(), "v")).accepted, 1);
}

#[test]
fn a_batch_that_meets_a_bug_again_and_again_is_rejected_whole_and_alone() {
    let mut world = World::started();
    let mut poisoned = Batch::new();
    for second in 0..20 {
        poisoned.waveform("poison", waveform(Some(at(second)), vec![1; 10]), Hint::NONE).unwrap();
        poisoned.end_message();
    }
    let before = world.submit(&with_block(Batch::new(), "v"), Urgency::Lazy);
    ARMED.set(Some((Failpoint::Judging, "poison")));
    let receipt = world.send(&poisoned);
    assert_eq!((receipt.accepted, receipt.rejected), (0, 20));
    assert!(receipt.errors[0].message.contains("an internal error"));
    assert_eq!(poll(pin!(before)).unwrap().unwrap().accepted, 1);
    world.restart();
    let blocks = world.reader.waveform(&Selector::all(), Span::ALL, &everything()).unwrap().rows;
    assert_eq!(Vec::from_iter(blocks.iter().map(|row| row.samples.as_ref().unwrap().peak())), [3.0]);
}

#[test]
fn a_request_that_meets_a_bug_is_told_so_and_costs_no_reading() {
    let mut world = World::started();
    let reading = world.submit(&readings([("a", None, 1.0)]), Urgency::Lazy);
    let engine = world.engine.clone();
    let mut request = pin!(engine.call(|_| std::panic::resume_unwind(Box::new("a bug"))));
    assert!(poll(request.as_mut()).is_none());
    world.turn();
    let answer: Option<Result<((), _), _>> = poll(request);
    assert!(matches!(answer, Some(Err(StoreError::Unavailable(cause))) if cause.contains("internal error")));
    assert_eq!(poll(pin!(reading)).unwrap().unwrap().accepted, 1);
    assert!(world.health().is_ok());
}
