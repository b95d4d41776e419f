//! Which batches an edge admits by hand, and that this changes nothing but who does the work.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use millrace_model::{Batch, Selector, Span};
use millrace_status::{SourceKind, Status};

use super::world::{World, at, everything, poll, readings};
use crate::disk::SimulatedDisk;
use crate::engine::failpoints::{ARMED, Failpoint};
use crate::engine::{Engine, Ingest, StoreSettings, Urgency};
use crate::query::Reader;

/// It knows `a` and `a/temp`, each with a reading at second 0.
fn world() -> World {
    let mut world = World::started();
    world.send(&readings([("a", Some(at(0)), 1.0), ("a/temp", Some(at(0)), 1.0)]));
    world
}

fn has_admitted(world: &mut World) -> bool {
    !world.writer().admission.pending.is_empty()
}

#[test]
fn a_batch_that_is_admitted_by_hand_is_neither_answered_nor_seen_before_its_commit() {
    let mut world = world();
    let mut ticket = pin!(world.submit_to_idle(&readings([("a", Some(at(1)), 2.0)]), Urgency::Awaited));
    assert!(has_admitted(&mut world));
    assert!(poll(ticket.as_mut()).is_none());
    assert_eq!(world.latest("a"), Some(1.0));
    world.turn();
    assert_eq!(poll(ticket).unwrap().unwrap().accepted, 1);
    assert_eq!(world.latest("a"), Some(2.0));
}

#[test]
fn what_may_take_long_is_left_to_the_writers_thread() {
    let mut backfill = readings([("a", Some(at(1)), 2.0)]);
    backfill.is_backfill = true;
    let perhaps_a_repeat = readings([("a", Some(at(1)), 2.0), ("a", Some(at(0)), 2.0)]);
    let new_sensor = readings([("b", Some(at(1)), 2.0)]);
    let long = readings((1..100).map(|second| ("a", Some(at(second)), 2.0)));
    for batch in [backfill, perhaps_a_repeat, new_sensor, long] {
        let mut world = world();
        let ticket = world.submit_to_idle(&batch, Urgency::Awaited);
        assert!(!has_admitted(&mut world), "{batch:?}");
        world.turn();
        assert_eq!(poll(pin!(ticket)).unwrap().unwrap().accepted, batch.len() as u64);
    }
}

#[test]
fn a_brief_batch_does_not_overtake_one_that_waits() {
    let mut world = world();
    world.submit(&readings([("a", None, 2.0)]), Urgency::Awaited);
    world.submit_to_idle(&readings([("a", None, 3.0)]), Urgency::Awaited);
    world.turn();
    assert_eq!(world.latest("a"), Some(3.0));
}

#[test]
fn a_bug_that_is_met_by_hand_costs_only_its_message() {
    let mut world = world();
    let before = world.submit_to_idle(&readings([("a/temp", Some(at(1)), 2.0)]), Urgency::Lazy);
    ARMED.set(Some((Failpoint::Judging, "a")));
    assert_eq!(world.send(&readings([("a", Some(at(1)), 2.0)])).rejected, 1);
    assert_eq!(poll(pin!(before)).unwrap().unwrap().accepted, 1);
    assert_eq!((world.latest("a"), world.latest("a/temp")), (Some(1.0), Some(2.0)));
}

#[test]
fn the_writers_thread_is_woken_only_when_the_commit_becomes_due_sooner() {
    let (sender, submissions) = mpsc::channel();
    let ingest = Ingest::new(move |submission| sender.send(submission).unwrap());
    let inlet = ingest.inlet(Status::default().source(SourceKind::Http, "test"), u64::MAX);
    let wakes = |batches: &[(&str, f64, Urgency)]| {
        let mut world = world();
        Vec::from_iter(batches.iter().map(|&(sensor, value, urgency)| {
            poll(pin!(inlet.submit(readings([(sensor, None, value)]), urgency))).unwrap();
            let mut submission = submissions.recv().unwrap();
            submission.batch.received = None;
            world.runner().take_by_hand(submission)
        }))
    };
    let (lazy, awaited) = (Urgency::Lazy, Urgency::Awaited);
    assert_eq!(wakes(&[("a", 2.0, lazy), ("a", 3.0, awaited), ("a", 4.0, awaited)]), [false, true, false]);
    assert_eq!(wakes(&[("a/temp", 70.0, lazy), ("a/temp", 90.0, lazy)]), [false, true], "an alert is due at once");
}

#[test]
fn a_job_that_comes_late_in_a_turn_waits_for_the_next_which_follows_at_once() {
    for (lateness, joins) in [(Duration::ZERO, true), (Duration::from_millis(5), false)] {
        let mut world = world();
        let (delay, engine) = (world.delay(lateness), world.engine.clone());
        let inlet = engine.ingest().inlet(Status::default().source(SourceKind::Http, "late"), u64::MAX);
        poll(pin!(engine.call(move |_| {
            delay();
            poll(pin!(inlet.submit(Batch::new(), Urgency::Awaited)));
        })));
        assert_eq!(world.runner().turn() == Some(Duration::ZERO), !joins, "{lateness:?}");
    }
}

/// On real threads, where batches change between the two ways by chance.
#[test]
fn each_senders_batches_keep_their_order_whichever_way_they_go() {
    let settings = StoreSettings { small_syncs_per_second: 1e9, ..StoreSettings::default() };
    let engine = Engine::on_disk(Arc::new(SimulatedDisk::new(1, 1 << 40)), &settings, Arc::default()).unwrap();
    let send = |sensor: &str| {
        let inlet = engine.ingest().inlet(Status::default().source(SourceKind::Http, sensor), u64::MAX);
        let mut random = fastrand::Rng::with_seed(sensor.len() as u64);
        let mut next = 0;
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            for _ in 0..400 {
                let count = if random.u8(..8) == 0 { 70 } else { 1 };
                let batch = readings((next..next + count).map(|second| (sensor, Some(at(second)), 0.0)));
                next += count;
                let ticket = inlet.submit(batch, Urgency::Awaited).await;
                if random.bool() {
                    assert_eq!(ticket.await.unwrap().accepted, count as u64);
                }
            }
        });
        next as usize
    };
    let sensors = ["a", "bb", "ccc"];
    let sent = std::thread::scope(|scope| sensors.map(|name| scope.spawn(move || send(name))).map(|it| it.join()));
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(engine.call(|_| ())).unwrap();
    for (sensor, sent) in sensors.into_iter().zip(sent) {
        let rows = Reader::new(engine.shared_state()).readings(&Selector::one(sensor), Span::ALL, &everything());
        let offsets = Vec::from_iter(rows.unwrap().rows.iter().map(|row| row.reading.offset));
        assert_eq!(offsets.len(), sent.unwrap());
        assert!(offsets.is_sorted(), "{sensor}");
    }
    engine.stop().unwrap();
}
