use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::Purpose::{Answers, Imports, Live, Queries, Sensors};
use super::*;

const MIB: usize = 1 << 20;
const PATIENT: Duration = Duration::from_secs(10);

fn use_of(memory: &Memory, purpose: Purpose) -> MemoryUse {
    memory.usage().remove(purpose as usize)
}

#[test]
fn a_refusal_names_what_is_in_the_way_and_is_counted() {
    let memory = Memory::default();
    let _import = memory.try_reserve(Imports, 120 * MIB).unwrap();
    let mut query = memory.try_reserve(Queries, 10 * MIB).unwrap();
    let refusal = query.try_resize(60 * MIB).unwrap_err().to_string();
    assert_eq!(
        refusal,
        "there is no room in memory_size (192MiB) for 50MiB more of SQL queries: large writes hold 120MiB"
    );
    assert_eq!(use_of(&memory, Queries).bytes, 10 << 20);
    assert_eq!(use_of(&memory, Queries).refusals, 1);
    drop(query);
    assert_eq!(use_of(&memory, Queries).bytes, 0);
}

#[tokio::test]
async fn live_ingest_new_sensors_and_small_answers_pass_whatever_is_held_or_waiting() {
    let memory = Memory::default();
    let _import = memory.try_reserve(Imports, 192 * MIB).unwrap();
    let mut chart = pin!(memory.reserve(Answers, 50 * MIB, PATIENT));
    assert!(chart.as_mut().now_or_never().is_none());
    assert!(memory.reserve(Live, 20 * MIB, PATIENT).now_or_never().unwrap().is_ok());
    assert!(memory.reserve(Answers, MIB, PATIENT).now_or_never().unwrap().is_ok());
    assert!(memory.try_reserve(Sensors, MIB).is_ok());
    assert!(memory.try_reserve(Sensors, memory.share(Sensors) + 1).is_err());
}

#[tokio::test]
async fn large_work_runs_alone_and_is_not_overtaken() {
    let memory = Memory::default();
    let _sensors = memory.charge(Sensors, 20 * MIB);
    let chart = memory.try_reserve(Answers, 20 * MIB).unwrap();
    let mut large = pin!(memory.reserve(Imports, 160 * MIB, PATIENT));
    let mut small = pin!(memory.reserve(Imports, MIB, PATIENT));
    assert!(large.as_mut().now_or_never().is_none());
    assert!(small.as_mut().now_or_never().is_none());
    drop(chart);
    let large = large.await.unwrap();
    assert!(small.as_mut().now_or_never().is_none());
    drop(large);
    assert!(small.await.is_ok());
}

#[tokio::test]
async fn answers_that_wait_for_each_other_hold_up_no_import() {
    let memory = Memory::default();
    let _stalled = memory.try_reserve(Answers, memory.share(Answers)).unwrap();
    let mut chart = pin!(memory.reserve(Answers, MIB, PATIENT));
    assert!(chart.as_mut().now_or_never().is_none());
    assert!(memory.reserve(Imports, 10 * MIB, PATIENT).now_or_never().unwrap().is_ok());
}

#[tokio::test]
async fn new_charts_make_way_for_an_import_that_waits() {
    let memory = Memory::default();
    let _chart = memory.try_reserve(Answers, 20 * MIB).unwrap();
    let mut import = pin!(memory.reserve(Imports, 150 * MIB, PATIENT));
    assert!(import.as_mut().now_or_never().is_none());
    assert!(memory.reserve(Answers, 20 * MIB, PATIENT).now_or_never().is_none());
    assert!(!memory.charge(Answers, 0).try_grow_in_turn(20 * MIB));
}

#[tokio::test]
async fn a_wait_ends_in_a_refusal_and_frees_the_line() {
    let memory = Memory::default();
    let _query = memory.try_reserve(Queries, 90 * MIB).unwrap();
    assert!(memory.reserve(Imports, 150 * MIB, Duration::from_millis(1)).await.is_err());
    assert!(memory.reserve(Imports, MIB, PATIENT).await.is_ok());
    assert_eq!(use_of(&memory, Imports).waits, 1);
}

#[tokio::test]
async fn decoding_pauses_while_the_writer_is_behind() {
    let memory = Memory::default();
    let queued = memory.charge(Live, memory.share(Live));
    let mut room = pin!(memory.live_room());
    assert!(room.as_mut().now_or_never().is_none());
    drop(queued);
    assert!(room.now_or_never().is_some());
}

#[test]
fn work_that_runs_alone_leaves_room_for_sensors_and_rules() {
    let memory = Memory::new(800);
    assert!(memory.try_reserve(Purpose::Imports, 800).is_ok());
    let _few = memory.charge(Purpose::Sensors, 25);
    assert_eq!(memory.largest_piece(), 800);
    let _more = memory.charge(Purpose::Sensors, 100);
    assert_eq!(memory.largest_piece(), 600);
    let _rules = memory.charge(Purpose::Rules, 325);
    assert_eq!(memory.largest_piece(), 300);
    assert!(memory.try_reserve(Purpose::Imports, 301).is_err());
    assert!(memory.try_reserve(Purpose::Imports, 300).is_ok());
    let _alerts = memory.charge(Purpose::Rules, 300);
    assert_eq!(memory.largest_piece(), 200);
}

#[test]
fn the_default_budget_takes_any_message_until_sensors_need_the_room() {
    let memory = Memory::default();
    assert_eq!(memory.message_bytes_max(), None);
    let _sensors = memory.charge(Sensors, 26 * MIB);
    assert_eq!(memory.message_bytes_max(), Some(152 * MIB));
    assert_eq!(Memory::new(64 << 20).message_bytes_max(), Some(64 * MIB));
}

#[test]
fn pages_are_given_back_after_large_work_and_not_for_steady_traffic() {
    let memory = Memory::default();
    for _ in 0..100 {
        drop(memory.charge(Live, MIB));
    }
    assert!(memory.much_released().now_or_never().is_none());

    // The import is as large, but cannot use the query's small blocks.
    let query = memory.charge(Queries, 60 * MIB);
    let _import = memory.charge(Imports, 60 * MIB);
    drop(query);
    assert!(memory.much_released().now_or_never().is_some());
    drop(memory.charge(Live, MIB));
    assert!(memory.much_released().now_or_never().is_none());
}
