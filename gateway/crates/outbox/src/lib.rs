//! A device's messages on their way to the disk, so that reading a device never waits for the store.
//!
//! A message is a Modbus poll or an OPC UA notification. The edge posts each to its [`Outbox`] and goes on. The
//! [`Delivery`] hands them to the writer in order, and keeps each until it is committed: what a failed store refused is
//! handed over again, with its own time. Past a bound, the oldest are lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures_util::FutureExt;
use millrace_memory::{Purpose, Reservation};
use millrace_model::{Batch, Receipt};
use millrace_net::{Backoff, Next, Supervisor};
use millrace_status::Source;
use millrace_store::engine::{Ingest, Inlet, StoreError, Ticket, Urgency};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

/// What one device, and all devices together, may hold. A device's newest message is held whatever it weighs.
const DEVICE_BYTES_MAX: usize = 4 << 20;
const ALL_BYTES_MAX: usize = 16 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 512;
/// An older message is not offered again, in case it is itself what the store cannot take.
const REFUSED_AGE_MAX: Duration = Duration::from_secs(600);
/// The delivery task takes messages as they come. This many wait for it only while it is being restarted.
const POSTED_MAX: usize = 64;
/// The writer commits before more batches than this wait for it.
const RELEASED_MAX: usize = 4096;
const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MOST: Duration = Duration::from_secs(1);
const SHUTDOWN_WAIT_MAX: Duration = Duration::from_secs(3);

static ALL_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A message, counted against the bounds for as long as it is held.
struct Message {
    batch: Batch,
    bytes: usize,
    device_bytes: Arc<AtomicUsize>,
    _memory: Reservation,
}

impl Drop for Message {
    fn drop(&mut self) {
        self.device_bytes.fetch_sub(self.bytes, Relaxed);
        ALL_BYTES.fetch_sub(self.bytes, Relaxed);
    }
}

/// The device's end.
#[derive(Clone)]
pub struct Outbox {
    posted: mpsc::Sender<Message>,
    ingest: Ingest,
    device_bytes: Arc<AtomicUsize>,
    losses: Arc<Losses>,
}

struct Losses {
    source: Arc<Source>,
    counter: &'static str,
    are_new: AtomicBool,
}

impl Losses {
    fn count(&self, cause: impl std::fmt::Display) {
        self.source.count(self.counter, 1);
        self.source.error(format_args!("readings were not stored: {cause}"));
        self.are_new.store(true, Relaxed);
    }
}

impl Outbox {
    /// Each message that is never stored adds to the source's `loss_counter`.
    pub fn open(ingest: &Ingest, source: Arc<Source>, loss_counter: &'static str) -> (Outbox, Delivery) {
        let (sender, receiver) = mpsc::channel(POSTED_MAX);
        let losses = Arc::new(Losses { source: source.clone(), counter: loss_counter, are_new: false.into() });
        let outbox = Outbox { posted: sender, ingest: ingest.clone(), device_bytes: Arc::default(), losses };
        let delivery = Delivery {
            // The edge itself limits how many sensors a device has.
            inlet: ingest.inlet(source, u64::MAX),
            posted: receiver,
            device_bytes: outbox.device_bytes.clone(),
            losses: outbox.losses.clone(),
            released: VecDeque::new(),
            refused: VecDeque::new(),
            submitted: VecDeque::new(),
            waiting: VecDeque::new(),
            backoff: Backoff::new(RETRY_FIRST, RETRY_MOST),
            retry_at: Instant::now(),
        };
        (outbox, delivery)
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.losses.source
    }

    pub fn post(&self, batch: Batch) {
        let bytes = batch.memory_bytes() + MESSAGE_OVERHEAD_BYTES;
        self.device_bytes.fetch_add(bytes, Relaxed);
        ALL_BYTES.fetch_add(bytes, Relaxed);
        let memory = self.ingest.memory().charge(Purpose::Bodies, bytes);
        let message = Message { batch, bytes, device_bytes: self.device_bytes.clone(), _memory: memory };
        if self.posted.try_send(message).is_err() {
            self.losses.count("too many are waiting");
        }
    }

    /// Whether a message has been lost since this was last asked.
    pub fn take_loss(&self) -> bool {
        self.losses.are_new.swap(false, Relaxed)
    }
}

/// The writer's end. Its queues are listed from the oldest messages to the newest.
pub struct Delivery {
    inlet: Inlet,
    posted: mpsc::Receiver<Message>,
    device_bytes: Arc<AtomicUsize>,
    losses: Arc<Losses>,
    /// With the writer, and no longer held here: they are lost if their commit fails.
    released: VecDeque<Ticket>,
    refused: VecDeque<Message>,
    submitted: VecDeque<(Message, Ticket)>,
    waiting: VecDeque<Message>,
    backoff: Backoff,
    retry_at: Instant,
}

impl Delivery {
    /// Delivers until `stop`, and then offers the writer what is left.
    pub async fn deliver(mut self, stop: &CancellationToken) {
        let mut supervisor = Supervisor::new([self.source().clone()], stop);
        while supervisor.watch_until_stop(self.run()).await == Next::Restart {}
        self.finish().await;
    }

    fn source(&self) -> &Arc<Source> {
        self.inlet.source()
    }

    /// Never returns. Dropping it loses nothing.
    async fn run(&mut self) {
        loop {
            self.settle_released();
            self.shed();
            // Refused messages go first again, once the fate of all that were submitted with them is known.
            if self.submitted.is_empty() && !self.refused.is_empty() {
                self.refused.append(&mut self.waiting);
                self.waiting = std::mem::take(&mut self.refused);
                self.retry_at = Instant::now() + self.backoff.next_delay();
            }
            let next = self.waiting.front().filter(|_| self.refused.is_empty());
            tokio::select! {
                biased;
                Some(answer) = oldest_answer(&mut self.submitted) => self.settle(answer),
                Some(ticket) = submit(&self.inlet, next, self.retry_at) => {
                    self.submitted.extend(self.waiting.pop_front().map(|message| (message, ticket)));
                }
                Some(message) = self.posted.recv() => self.waiting.push_back(message),
                else => std::future::pending().await,
            }
        }
    }

    fn settle(&mut self, answer: Result<Receipt, StoreError>) {
        let Some((message, _)) = self.submitted.pop_front() else { return };
        let is_stale = message.batch.received.is_some_and(|received| received.elapsed() > REFUSED_AGE_MAX);
        match answer {
            Ok(_) => self.backoff.reset(),
            Err(error) if is_stale || error == StoreError::Stopped => self.losses.count(error),
            Err(error) => {
                if self.refused.is_empty() {
                    self.source().error(format_args!("readings are held back: {error}"));
                }
                self.refused.push_back(message);
            }
        }
    }

    fn settle_released(&mut self) {
        while let Some(answer) = self.released.front_mut().and_then(FutureExt::now_or_never) {
            self.released.pop_front();
            if let Err(error) = answer {
                self.losses.count(error);
            }
        }
    }

    fn is_over_bounds(&self) -> bool {
        let held = self.refused.len() + self.submitted.len() + self.waiting.len();
        held > 1 && (self.device_bytes.load(Relaxed) > DEVICE_BYTES_MAX || ALL_BYTES.load(Relaxed) > ALL_BYTES_MAX)
    }

    /// Those that the writer has go first, since they are likely to be stored all the same.
    fn shed(&mut self) {
        while self.is_over_bounds() {
            if let Some((_, ticket)) = self.submitted.pop_front() {
                if self.released.len() == RELEASED_MAX {
                    self.released.pop_front();
                }
                self.released.push_back(ticket);
            } else {
                let oldest = if self.refused.is_empty() { &mut self.waiting } else { &mut self.refused };
                oldest.pop_front();
                self.losses.count("the store has taken none for too long");
            }
        }
    }

    /// Offers the writer what is still held, one last time.
    async fn finish(mut self) {
        let mut rest = std::mem::take(&mut self.refused);
        rest.append(&mut self.waiting);
        rest.extend(std::iter::from_fn(|| self.posted.try_recv().ok()));
        let hand_over = async {
            while let Some(message) = rest.front() {
                drop(self.inlet.submit(message.batch.clone(), Urgency::Lazy).await);
                rest.pop_front();
            }
        };
        if timeout(SHUTDOWN_WAIT_MAX, hand_over).await.is_err() {
            rest.iter().for_each(|_| self.losses.count("its link was stopped while the store took none"));
        }
    }
}

async fn oldest_answer(submitted: &mut VecDeque<(Message, Ticket)>) -> Option<Result<Receipt, StoreError>> {
    let (_, ticket) = submitted.front_mut()?;
    Some(ticket.await)
}

/// Nothing has been submitted if it is cancelled.
async fn submit(inlet: &Inlet, message: Option<&Message>, not_before: Instant) -> Option<Ticket> {
    let message = message?;
    if not_before > Instant::now() {
        sleep_until(not_before).await;
    }
    Some(inlet.submit(message.batch.clone(), Urgency::Lazy).await)
}
