//! The batches of one connection that the writer has not answered yet, each with the acknowledgements that it owes.
//!
//! MQTT wants acknowledgements in the order of their messages, so only the oldest batch is ever polled for them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use millrace_store::engine::StoreError;

use super::intake::Storing;

/// With this many batches awaited, a connection stops reading, and what comes meanwhile makes one larger batch.
const AWAITED_MAX: usize = 64;
/// Nobody waits for the others, which are watched only to report trouble.
const WATCHED_MAX: usize = 8;

pub struct Pending<Ack> {
    awaited: VecDeque<(Storing, Vec<Ack>)>,
    watched: VecDeque<Storing>,
}

impl<Ack> Pending<Ack> {
    pub fn new() -> Pending<Ack> {
        Pending { awaited: VecDeque::new(), watched: VecDeque::new() }
    }

    pub fn push(&mut self, storing: Storing, acks: Vec<Ack>) {
        if !acks.is_empty() {
            self.awaited.push_back((storing, acks));
        } else if self.watched.len() < WATCHED_MAX {
            self.watched.push_back(storing);
        }
    }

    pub fn is_full(&self) -> bool {
        self.awaited.len() >= AWAITED_MAX
    }

    pub fn owes_acks(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    /// The next answer, and the acknowledgements that depend on it. Those come in the order of their messages.
    pub async fn next(&mut self) -> (Result<(), StoreError>, Vec<Ack>) {
        poll_fn(|context| self.poll_next(context)).await
    }

    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<(Result<(), StoreError>, Vec<Ack>)> {
        if let Some((storing, _)) = self.awaited.front_mut()
            && let Poll::Ready(answer) = Pin::new(storing).poll(context)
        {
            let acks = self.awaited.pop_front().map(|(_, acks)| acks).unwrap_or_default();
            if answer.is_err() {
                // To acknowledge a later message would skip these.
                self.awaited.clear();
            }
            return Poll::Ready((answer, acks));
        }
        let Some(storing) = self.watched.front_mut() else { return Poll::Pending };
        let answer = ready!(Pin::new(storing).poll(context));
        self.watched.pop_front();
        Poll::Ready((answer, Vec::new()))
    }
}
