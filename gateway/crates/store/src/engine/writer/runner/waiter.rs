//! Whoever waits for the next commit, and how each is told of its outcome.

use std::sync::Arc;

use millrace_memory::Reservation;
use millrace_model::Receipt;
use millrace_status::Source;
use tokio::sync::oneshot;

use crate::engine::inlet::StoreError;
use crate::engine::shared::Reply;
use crate::engine::signal::InFlightBatch;
use crate::engine::writer::Committed;

pub(super) enum Waiter {
    Batch(WaitingBatch),
    Call(Reply),
}

pub(super) struct WaitingBatch {
    pub receipt: Receipt,
    pub source: Arc<Source>,
    pub reply: oneshot::Sender<Result<Receipt, StoreError>>,
    // These two are given back before the sender hears, so that its next batch finds them free.
    pub in_flight: Option<InFlightBatch>,
    pub reservation: Option<Reservation>,
}

impl Waiter {
    pub fn answer(self, outcome: Result<Committed, StoreError>) {
        match self {
            Waiter::Batch(batch) => batch.answer(outcome),
            Waiter::Call(reply) => reply(outcome),
        }
    }
}

impl WaitingBatch {
    fn answer(self, outcome: Result<Committed, StoreError>) {
        drop(self.in_flight);
        drop(self.reservation);
        if outcome.is_ok() {
            self.source.settle(&self.receipt);
        }
        // The sender may have stopped waiting.
        let _ = self.reply.send(outcome.map(|_| self.receipt));
    }
}
