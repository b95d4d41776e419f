//! Reading on from a durable cursor.
//!
//! A follower has two offsets. What the consumer has *taken* is not read again while the process lives. What is
//! *acknowledged* is not read again after a restart either. Reading moves neither, so a read that fails or is cancelled
//! loses nothing, and a consumer can wait for events and for timers of its own in one `select!`.
//!
//! A consumer that finishes with each event at once only acknowledges. One that batches, or sends from another task,
//! takes events first and acknowledges them later through a clone of the cursor.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Gap, Offset};
use millrace_status::{Outage, Source};

use super::cursor::DurableCursor;
use crate::engine::StoreError;
use crate::query::{EventQuery, EventRow, Queried, QueryError, Reader, Step};

const READ_RETRY: Duration = Duration::from_secs(1);

/// Why a consumer cannot start yet. Each cause may pass, so it shows the error and tries again.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Query(#[from] QueryError),
    /// Of the consumer's own parts, such as a certificate that is not there.
    #[error("{0}")]
    Setup(String),
}

/// What one read gives.
#[derive(Debug)]
pub struct Delivery {
    /// In offset order. There may be none.
    pub rows: Vec<EventRow>,
    /// Damage on the way. Sound events may lie within it.
    pub damaged: Vec<Gap>,
    /// What retention took before it could be read. Such a delivery holds nothing else.
    pub evicted: Option<Gap>,
    /// Everything up to here has been given or passed over.
    pub reached: Offset,
}

impl Delivery {
    pub fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.damaged.iter().chain(&self.evicted)
    }
}

pub struct Follower {
    reader: Reader,
    source: Arc<Source>,
    cursor: DurableCursor,
    taken: Offset,
    /// Held while the store cannot be read.
    outage: Option<Outage>,
}

impl Follower {
    /// Goes on after `cursor`, or from the stream's start if that has no offset.
    pub fn new(reader: &Reader, source: &Arc<Source>, cursor: &DurableCursor) -> Follower {
        Follower {
            reader: reader.clone(),
            source: source.clone(),
            cursor: cursor.clone(),
            taken: cursor.get().unwrap_or_default(),
            outage: None,
        }
    }

    pub fn cursor(&self) -> &DurableCursor {
        &self.cursor
    }

    /// The offset that the next read starts after.
    pub fn taken(&self) -> Offset {
        self.taken
    }

    pub fn is_caught_up(&self) -> Queried<bool> {
        Ok(self.taken >= self.reader.offset()?)
    }

    /// Waits until there is something to read. It is for a consumer that reads a table's changes instead of events.
    pub async fn moved(&self) {
        self.reader.moved_past(self.taken).await;
    }

    /// Waits for the events after those taken. Each gap counts in the source's `gaps`.
    pub async fn next(&self, query: &EventQuery) -> Queried<Delivery> {
        let mut stream = self.reader.cursor(self.taken, query.clone());
        let delivery = match stream.next().await? {
            Step::Events(events) => {
                Delivery { rows: events.rows, damaged: events.gaps, evicted: None, reached: events.reached }
            }
            Step::Evicted(gap) => {
                Delivery { rows: Vec::new(), damaged: Vec::new(), reached: gap.last_offset, evicted: Some(gap) }
            }
        };
        debug_assert!(delivery.reached >= self.taken, "a read never goes back");
        for _ in delivery.gaps() {
            self.source.count("gaps", 1);
        }
        Ok(delivery)
    }

    /// Says that the consumer has everything up to `offset` in hand.
    pub fn take(&mut self, offset: Offset) {
        self.taken = offset;
    }

    /// Says that the consumer has finished with everything up to `offset`.
    pub fn acknowledge(&mut self, offset: Offset) {
        self.taken = self.taken.max(offset);
        self.cursor.acknowledge(offset);
    }

    /// Shows the source as down until [`Follower::recovered`], and waits until another try is worth making.
    pub async fn failed(&mut self, error: QueryError) {
        self.outage = Some(self.source.outage(error));
        tokio::time::sleep(READ_RETRY).await;
    }

    /// The consumer says when, since its own reads, such as of a waveform's samples, may be what fails.
    pub fn recovered(&mut self) {
        self.outage = None;
    }
}
