//! The sending half of an uplink: it gets each batch acknowledged, however long that takes, and then moves its cursor.

use std::sync::Arc;
use std::time::Duration;

use millrace_net::Backoff;
use millrace_status::{Source, State};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::record::RecordBatch;
use super::sink::{Failure, Sink, Tally};

const RETRY_FIRST: Duration = Duration::from_millis(500);
const RETRY_MOST: Duration = Duration::from_secs(30);
/// A `Retry-After` beyond this is taken for a mistake.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);

pub struct Sender {
    pub sink: Sink,
    batches: mpsc::Receiver<RecordBatch>,
    source: Arc<Source>,
    bytes_per_second: Option<u64>,
    /// When the cap allows the next send.
    ready_at: Instant,
    /// The batch in hand, and how many of its records are done.
    current: Option<(RecordBatch, usize)>,
    /// Halved by a failure and doubled by a success, so that a link too slow for a whole batch still gets on.
    records_max: usize,
    backoff: Backoff,
    is_failing: bool,
}

impl Sender {
    pub fn new(
        sink: Sink,
        batches: mpsc::Receiver<RecordBatch>,
        source: Arc<Source>,
        bytes_per_second: Option<u64>,
    ) -> Sender {
        Sender {
            sink,
            batches,
            source,
            bytes_per_second,
            ready_at: Instant::now(),
            current: None,
            records_max: usize::MAX,
            backoff: Backoff::new(RETRY_FIRST, RETRY_MOST),
            is_failing: false,
        }
    }

    /// Never returns. Dropping it loses nothing, since cursors move only behind acknowledgements.
    pub async fn run(&mut self) {
        loop {
            let Err(failure) = self.step().await else { continue };
            self.source.error(&failure.message);
            self.source.set_state(State::Down);
            self.is_failing = true;
            let asked = failure.retry_after.unwrap_or_default().min(RETRY_AFTER_MAX);
            sleep(asked + self.backoff.next_delay()).await;
        }
    }

    async fn step(&mut self) -> Result<(), Failure> {
        let is_connected = self.sink.connect().await?;
        // While records are being refused, a connection alone is no success.
        let is_refused = self.is_failing && self.current.is_some();
        if is_connected && !is_refused {
            self.source.set_state(State::Up);
        }
        let Some((batch, done)) = &mut self.current else {
            self.current = self.sink.idle_during(self.batches.recv()).await?.map(|batch| (batch, 0));
            return Ok(());
        };
        let rest = &batch.records[*done..];
        if rest.is_empty() {
            if let Some((cursor, offset)) = &batch.through {
                cursor.acknowledge(*offset);
            }
            self.current = None;
            return Ok(());
        }
        if self.ready_at > Instant::now() {
            self.sink.idle_during(sleep_until(self.ready_at)).await?;
        }

        let records = &rest[..rest.len().min(self.records_max)];
        let mut tally = Tally::default();
        let started = Instant::now();
        let sent = self.sink.send(records, &mut tally).await;
        if let Some(cap) = self.bytes_per_second {
            self.ready_at = started + Duration::from_secs_f64(tally.bytes as f64 / cap as f64);
        }
        if sent.is_err() {
            self.records_max = records.len().div_ceil(2);
            return sent;
        }
        *done += records.len();
        self.records_max = self.records_max.saturating_mul(2);
        self.is_failing = false;
        self.backoff.reset();
        for set_aside in &tally.set_aside {
            set_aside.report(&self.source);
        }
        self.source.saw(records.len() as u64, tally.bytes as u64);
        self.source.set_state(State::Up);
        Ok(())
    }
}
