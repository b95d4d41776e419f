//! A Kafka quota: the broker deals with a batch, and in the same reply asks for a pause.
//!
//! rskafka drops such a reply unread and sends the batch again, which is throttled in its turn, without end. Its only
//! sign of that is a line of its log. So the call is stopped at that line. Whether the batch was stored is then unknown,
//! since the reply may have held an error, and is never assumed: the batch is found in the partition, or is sent again
//! once the quota has room.

use std::cell::Cell;
use std::fmt::Debug;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::Poll;
use std::time::Duration;

use millrace_model::settings::Period;
use rskafka::client::partition::{OffsetAt, PartitionClient};
use rskafka::record::Record;
use tokio::time::{sleep, timeout};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record as SpanValues};
use tracing::{Dispatch, Event, Metadata, Subscriber, dispatcher};

use super::outcome::Failure;

/// By default a broker measures a client's rate over this time, so a rest this long leaves the quota whole.
const QUOTA_WINDOW: Duration = Duration::from_secs(11);
const PAUSE_MAX: Duration = Duration::from_secs(600);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How far from a partition's end a batch is looked for: as its last, and then behind other gateways' records.
const SEARCH_DEPTHS: [i64; 2] = [1, 2000];
const FETCH_BYTES_MAX: i32 = 1 << 20;

/// The pause that the broker asked for.
pub struct Throttled(pub Duration);

thread_local! {
    /// Set by the listener during one poll of a call, and taken at the poll's end.
    static ASKED: Cell<Option<Duration>> = const { Cell::new(None) };
}

static LISTENER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Listener));

/// Runs a call of rskafka to its end, or to the first reply that asks for a pause.
pub async fn unless_throttled<T>(call: impl Future<Output = T>) -> Result<T, Throttled> {
    let mut call = pin!(call);
    poll_fn(|context| match (dispatcher::with_default(&LISTENER, || call.as_mut().poll(context)), ASKED.take()) {
        (Poll::Pending, Some(pause)) => Poll::Ready(Err(Throttled(pause.min(PAUSE_MAX)))),
        (polled, _) => polled.map(Ok),
    })
    .await
}

/// Makes the pause, and succeeds if the throttled batch that ends in `last` is in the partition.
pub async fn confirm(partition: &PartitionClient, last: &Record, pause: Duration) -> Result<(), Failure> {
    sleep(pause).await;
    if matches!(timeout(SEARCH_TIMEOUT, unless_throttled(find(partition, last))).await, Ok(Ok(Some(())))) {
        return Ok(());
    }
    let message = format!(
        "the broker throttled a batch, which could not be read back and will be sent again: \
         let this user read {}, or set `bytes_per_second` below the quota",
        partition.topic()
    );
    Err(Failure { message, retry_after: Some(QUOTA_WINDOW) })
}

/// A batch is stored whole or not at all, and a consumer sees only what all in-sync replicas have.
async fn find(partition: &PartitionClient, wanted: &Record) -> Option<()> {
    // A topic may put the broker's own time on a record.
    let is_wanted = |it: &Record| (&it.key, &it.value, &it.headers) == (&wanted.key, &wanted.value, &wanted.headers);
    let start = partition.get_offset(OffsetAt::Earliest).await.ok()?;
    let end = partition.get_offset(OffsetAt::Latest).await.ok()?;
    for depth in SEARCH_DEPTHS {
        let mut next = end.saturating_sub(depth).max(start);
        while next < end {
            let (records, _) = partition.fetch_records(next, 1..FETCH_BYTES_MAX, 0).await.ok()?;
            if records.iter().any(|found| is_wanted(&found.record)) {
                return Some(());
            }
            next = records.last()?.offset.checked_add(1)?;
        }
    }
    None
}

/// Hears the one line of rskafka's log that has the field `throttle`.
struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == "rskafka::backoff"
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "throttle" {
                ASKED.set(Some(Period::try_from(format!("{value:?}")).map_or(QUOTA_WINDOW, |pause| pause.0)));
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &SpanValues<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
