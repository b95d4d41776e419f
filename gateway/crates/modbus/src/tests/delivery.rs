//! Polls on their way to a writer that refuses, stalls or panics.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use millrace_model::{Batch, Hint, NewReading};
use millrace_outbox::Outbox;
use millrace_status::{Source, SourceKind, State, Status};
use millrace_store::engine::{Ingest, StoreError, Submission};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::bus::{Bus, Transport};
use super::{checked, device, parse, until};

/// Polls a device `d`, with `write` as the writer.
async fn poll_into(write: impl Fn(Submission) + Send + Sync + 'static) -> (Bus, Arc<Source>) {
    let bus = Bus::start(Transport::Tcp).await;
    bus.set(1, 3, 0, &[7]);
    let link = checked(parse(&format!("url='{}';timeout='60s'{}", bus.url, device("d", 1, &[0]))));
    let status = Status::default();
    tokio::spawn(crate::run(link, Ingest::new(write), status.clone(), CancellationToken::new()));
    (bus, status.source(SourceKind::ModbusDevice, "d"))
}

fn counter(source: &Source, name: &str) -> u64 {
    source.report().counters.more.get(name).copied().unwrap_or(0)
}

#[tokio::test]
async fn polls_that_a_recovering_store_refused_are_stored_once_in_order_with_their_own_times() {
    let has_recovered = Arc::new(AtomicBool::new(false));
    let stored = Arc::new(Mutex::new(Vec::new()));
    let is_open = has_recovered.clone();
    let times = stored.clone();
    let (_bus, source) = poll_into(move |submission| {
        let answer = if is_open.load(SeqCst) {
            times.lock().push(submission.batch.received.unwrap());
            Ok(Default::default())
        } else {
            Err(StoreError::Unavailable("it is recovering".to_owned()))
        };
        let _ = submission.reply.send(answer);
    })
    .await;
    until("twenty polls have ended", || counter(&source, "polls") > 20).await;
    let recovered_at = std::time::Instant::now();
    has_recovered.store(true, SeqCst);
    until("a new poll is stored", || stored.lock().last() > Some(&recovered_at)).await;

    let stored = stored.lock();
    assert!(stored.is_sorted_by(|earlier, later| earlier < later));
    assert!(stored[19] < recovered_at);
    assert_eq!(counter(&source, "polls_lost"), 0);
}

#[tokio::test]
async fn a_panic_on_the_way_to_the_writer_is_shown_and_costs_no_poll() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let stored = Arc::new(Mutex::new(Vec::new()));
    let works = is_mended.clone();
    let times = stored.clone();
    let (_bus, source) = poll_into(move |submission| {
        assert!(works.load(SeqCst), "a bug in the inlet");
        times.lock().push(submission.batch.received.unwrap());
    })
    .await;
    until("the device is down", || source.report().state == State::Down).await;
    assert!(source.report().last_error.unwrap().contains("a bug in the inlet"));
    let mended_at = std::time::Instant::now();
    is_mended.store(true, SeqCst);
    until("it is up again", || source.report().state == State::Up && !stored.lock().is_empty()).await;
    assert!(stored.lock()[0] < mended_at);
    assert_eq!(counter(&source, "restarts"), 1);
}

#[tokio::test]
async fn a_store_that_stays_away_costs_the_oldest_polls_and_they_are_counted() {
    let ingest = Ingest::new(|submission| drop(submission.reply.send(Err(StoreError::Full("full".to_owned())))));
    let source = Status::default().source(SourceKind::ModbusDevice, "d");
    let (outbox, delivery) = Outbox::open(&ingest, source.clone(), "polls_lost");
    let mut batch = Batch::new();
    for point in 0..5000 {
        batch.reading(&format!("d/{point:0>100}"), NewReading::new(None, 1.0), Hint::NONE).unwrap();
    }
    let fitting = (4 << 20) / (batch.memory_bytes() as u64 + 512);
    (0..fitting + 3).for_each(|_| outbox.post(batch.clone()));
    tokio::spawn(async move { delivery.deliver(&CancellationToken::new()).await });
    until("three are lost", || counter(&source, "polls_lost") >= 3).await;
    assert!(counter(&source, "polls_lost") < fitting + 3);
    assert!(outbox.take_loss());
}
