//! What the senders of a simulation have sent and been told, to hold against the stream.

use std::collections::VecDeque;
use std::pin::Pin;

use millrace_model::{Offset, Time};

use super::model::{Checked, same};
use super::world::poll;
use crate::engine::Ticket;

/// A reading as its device sent it: the sensor, the time, and the value's bits unless it is bad.
pub type Sent = (String, Time, Option<u64>);

/// What must become of a batch, if it is stored.
#[derive(Debug, Default)]
pub struct Expected {
    pub new: Vec<Sent>,
    pub repeats: u64,
    pub rejected: u64,
}

#[derive(Debug)]
enum Told {
    Nothing(Ticket),
    Stored(Offset),
    Refused,
}

/// The batches whose readings have not been seen in the stream yet, or whose answer is still out. Oldest first.
#[derive(Default)]
pub struct Senders(VecDeque<(Expected, Told)>);

impl Senders {
    pub fn add(&mut self, expected: Expected, ticket: Ticket) {
        self.0.push_back((expected, Told::Nothing(ticket)));
    }

    pub fn has_sent(&self, reading: &Sent) -> bool {
        self.0.iter().any(|(expected, _)| expected.new.contains(reading))
    }

    /// Collects the answers that have come. Call it before the process ends.
    pub fn listen(&mut self) -> Checked {
        for (expected, told) in &mut self.0 {
            let Told::Nothing(ticket) = told else { continue };
            match poll(Pin::new(ticket)) {
                None => {}
                Some(Err(_)) => *told = Told::Refused,
                Some(Ok(receipt)) => {
                    *told = Told::Stored(receipt.offset);
                    let counts = (receipt.repeats, receipt.rejected);
                    same("repeats and rejections", counts, (expected.repeats, expected.rejected))?;
                }
            }
        }
        Ok(())
    }

    /// Forgets the batches that a working store has refused, which it must then never store. Returns how many.
    pub fn forget_refused(&mut self) -> usize {
        let before = self.0.len();
        self.0.retain(|(_, told)| !matches!(told, Told::Refused));
        before - self.0.len()
    }

    /// The stream has grown by `readings`, up to `offset`. They must be whole batches, in order, and all that were acknowledged.
    pub fn compare(&mut self, mut readings: &[Sent], offset: Offset) -> Checked {
        for (expected, told) in &mut self.0 {
            if let Some(rest) = readings.strip_prefix(&expected.new[..]) {
                readings = rest;
                expected.new.clear();
            }
            if let Told::Stored(promised) = told {
                same("what is missing of an acknowledged batch", &expected.new[..], &[])?;
                same("an acknowledged offset is in the stream", *promised <= offset, true)?;
            }
        }
        self.0.retain(|(_, told)| !matches!(told, Told::Stored(_)));
        same("readings that are no whole batch", readings, &[])
    }

    /// After a recovery. What was not stored by then is lost to its sender, who knows it.
    pub fn give_up(&mut self) {
        self.0.clear();
    }
}
