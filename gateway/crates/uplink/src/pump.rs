//! The sending half of an uplink: it gets each parcel acknowledged, however long that takes, and then moves its cursor.

use std::sync::Arc;
use std::time::Duration;

use millrace_net::Backoff;
use millrace_status::{Source, State};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::progress::Progress;
use super::record::Parcel;
use super::sink::{Failure, Sink, Tally};

const RETRY_FIRST: Duration = Duration::from_millis(500);
const RETRY_MOST: Duration = Duration::from_secs(30);
/// A `Retry-After` beyond this is taken for a mistake.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);

pub struct Pump {
    pub sink: Sink,
    parcels: mpsc::Receiver<Parcel>,
    progress: Arc<Progress>,
    source: Arc<Source>,
    bytes_per_second: Option<u64>,
    /// When the cap allows the next send.
    ready_at: Instant,
    /// The parcel in hand, and how many of its records are done.
    current: Option<(Parcel, usize)>,
    /// Halved by a failure and doubled by a success, so that a link too slow for a whole parcel still gets on.
    records_max: usize,
    backoff: Backoff,
    failing: bool,
}

impl Pump {
    pub fn new(
        sink: Sink,
        parcels: mpsc::Receiver<Parcel>,
        progress: Arc<Progress>,
        source: Arc<Source>,
        bytes_per_second: Option<u64>,
    ) -> Pump {
        Pump {
            sink,
            parcels,
            progress,
            source,
            bytes_per_second,
            ready_at: Instant::now(),
            current: None,
            records_max: usize::MAX,
            backoff: Backoff::new(RETRY_FIRST, RETRY_MOST),
            failing: false,
        }
    }

    /// Never returns. Dropping it loses nothing, since cursors move only behind acknowledgements.
    pub async fn run(&mut self) {
        loop {
            let Err(failure) = self.step().await else { continue };
            self.source.error(&failure.message);
            self.source.set_state(State::Down);
            self.failing = true;
            let asked = failure.retry_after.unwrap_or_default().min(RETRY_AFTER_MAX);
            sleep(asked + self.backoff.next_delay()).await;
        }
    }

    async fn step(&mut self) -> Result<(), Failure> {
        // While records are being refused, a connection alone is no success.
        if self.sink.connect().await? && !(self.failing && self.current.is_some()) {
            self.source.set_state(State::Up);
        }
        let Some((parcel, done)) = &mut self.current else {
            self.current = self.sink.idle_during(self.parcels.recv()).await?.map(|parcel| (parcel, 0));
            return Ok(());
        };
        let rest = &parcel.records[*done..];
        if rest.is_empty() {
            parcel.through.inspect(|&(lane, offset)| self.progress.advance(lane, offset));
            self.current = None;
            return Ok(());
        }
        if self.ready_at > Instant::now() {
            self.sink.idle_during(sleep_until(self.ready_at)).await?;
        }

        let (records, mut tally, started) =
            (&rest[..rest.len().min(self.records_max)], Tally::default(), Instant::now());
        let sent = self.sink.send(records, &mut tally).await;
        if let Some(cap) = self.bytes_per_second {
            self.ready_at = started + Duration::from_secs_f64(tally.bytes as f64 / cap as f64);
        }
        if sent.is_err() {
            self.records_max = records.len().div_ceil(2);
            return sent;
        }
        *done += records.len();
        (self.records_max, self.failing) = (self.records_max.saturating_mul(2), false);
        self.backoff.reset();
        tally.set_aside.iter().for_each(|refusal| refusal.report(&self.source));
        self.source.saw(records.len() as u64, tally.bytes as u64);
        self.source.set_state(State::Up);
        Ok(())
    }
}
