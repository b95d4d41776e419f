//! How a batch reaches the writer, and how its acknowledgement comes back.
//!
//! All inlets share one queue, which is bounded in bytes: a sender that finds it full waits, and that is the backpressure.
//! Each batch gets a [`Ticket`], which resolves when the batch is on disk or cannot be stored. An inlet neither decodes
//! nor retries.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use millrace_memory::{Memory, Purpose, Reservation};
use millrace_model::{Batch, Receipt};
use millrace_status::Source;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Decoded batches waiting for the writer hold at most this much. A larger batch waits until it is alone.
const QUEUE_BYTES_MAX: usize = 8 << 20;
/// What a batch weighs before it holds anything, so that the queue's length is bounded too.
const BATCH_OVERHEAD_BYTES: usize = 512;

/// Why nothing of a batch may be acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Try again later.
    #[error("the disk is full: {0}")]
    Full(String),
    /// Try again later.
    #[error("the store cannot write: {0}")]
    Unavailable(String),
    /// Backfill that would push out newer readings. The store goes on, and the same batch is refused again.
    #[error("{0}")]
    WouldEvict(String),
    #[error("the gateway is stopping")]
    Stopped,
}

impl StoreError {
    /// To store a batch unchecked could count a reading twice, so its sender must try again.
    pub(super) fn repeats_unknown(error: io::Error) -> StoreError {
        StoreError::Unavailable(format!("the check for repeats cannot read what is stored: {error}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Somebody waits for the acknowledgement: commit as soon as possible.
    Awaited,
    /// Nobody does: commit within `sync_interval`.
    Lazy,
}

/// A batch in the writer's queue.
pub struct Submission {
    pub batch: Batch,
    pub urgency: Urgency,
    pub source: Arc<Source>,
    pub new_sensors_max: u64,
    pub reply: oneshot::Sender<Result<Receipt, StoreError>>,
    pub room: Room,
}

/// A batch's share of the queue and of the memory budget, given back when this is dropped.
#[derive(Default)]
pub struct Room {
    _queue: Option<OwnedSemaphorePermit>,
    _memory: Option<Reservation>,
    /// What was set aside for committing a large batch. The writer keeps it until the commit has ended.
    pub(super) reservation: Option<Reservation>,
}

/// Opens inlets. Clones share one queue.
#[derive(Clone)]
pub struct Ingest {
    deliver: Arc<dyn Fn(Submission) + Send + Sync>,
    room: Arc<Semaphore>,
    memory: Memory,
}

impl Ingest {
    /// `deliver` must not block. Dropping a submission answers it with [`StoreError::Stopped`].
    pub fn new(deliver: impl Fn(Submission) + Send + Sync + 'static) -> Ingest {
        Ingest {
            deliver: Arc::new(deliver),
            room: Arc::new(Semaphore::new(QUEUE_BYTES_MAX)),
            memory: Memory::default(),
        }
    }

    /// Counts waiting batches against this budget.
    pub fn within(self, memory: Memory) -> Ingest {
        Ingest { memory, ..self }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// A way in for one connection. Its source may create `new_sensors_max` sensors while the gateway runs.
    pub fn inlet(&self, source: Arc<Source>, new_sensors_max: u64) -> Inlet {
        Inlet { ingest: self.clone(), source, new_sensors_max }
    }
}

/// Batches submitted through one inlet enter the stream in order.
#[derive(Clone)]
pub struct Inlet {
    ingest: Ingest,
    source: Arc<Source>,
    new_sensors_max: u64,
}

impl Inlet {
    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    /// Waits for room in the queue, which is the backpressure, and hands the batch over.
    ///
    /// The writer counts the outcome on the source. Dropping the ticket does not withdraw the batch.
    pub async fn submit(&self, mut batch: Batch, urgency: Urgency) -> Ticket {
        let room = self.room_for(&mut batch, None).await;
        self.hand_over(batch, urgency, room)
    }

    /// As [`Inlet::submit`], for a batch that was decoded under a reservation. It commits at once.
    pub async fn submit_reserved(&self, mut batch: Batch, reservation: Reservation) -> Ticket {
        let room = self.room_for(&mut batch, Some(reservation)).await;
        self.hand_over(batch, Urgency::Awaited, room)
    }

    /// The first half of submitting. It leaves the batch where it is, so that the waiting future stays small.
    pub async fn room_for(&self, batch: &mut Batch, reservation: Option<Reservation>) -> Room {
        batch.received.get_or_insert_with(Instant::now);
        let bytes = batch.memory_bytes() + BATCH_OVERHEAD_BYTES;
        // A batch with a reservation is counted already.
        let charge = reservation.is_none().then(|| self.ingest.memory.charge(Purpose::Live, bytes));
        let permit = self.ingest.room.clone().acquire_many_owned(bytes.min(QUEUE_BYTES_MAX) as u32).await;
        Room { _queue: permit.ok(), _memory: charge, reservation }
    }

    /// The second half, with the room that [`Inlet::room_for`] gave for this batch.
    pub fn hand_over(&self, batch: Batch, urgency: Urgency, room: Room) -> Ticket {
        let (reply, ticket) = oneshot::channel();
        // The commit frees a reservation.
        let urgency = if room.reservation.is_some() { Urgency::Awaited } else { urgency };
        let source = self.source.clone();
        let new_sensors_max = self.new_sensors_max;
        (self.ingest.deliver)(Submission { batch, urgency, source, new_sensors_max, reply, room });
        Ticket(ticket)
    }
}

/// Resolves to a receipt only once the batch is on disk.
#[derive(Debug)]
pub struct Ticket(oneshot::Receiver<Result<Receipt, StoreError>>);

impl Future for Ticket {
    type Output = Result<Receipt, StoreError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or(Err(StoreError::Stopped)))
    }
}
