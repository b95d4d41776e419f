//! What one subscriber has yet to receive or to acknowledge. It outlives the connection in a persistent session.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use rmqtt_codec::types::QoS;

use super::message::{Charge, Published};

/// Messages sent to a subscriber and not yet acknowledged, unless it asks for fewer.
pub const IN_FLIGHT_MAX: usize = 1000;

#[derive(Debug)]
pub struct Delivery {
    pub published: Arc<Published>,
    pub qos: QoS,
    pub retain: bool,
    pub labels: Vec<NonZeroU32>,
    /// For the delivery itself; the message has its own.
    pub _charge: Charge,
}

impl Delivery {
    fn weight(&self) -> usize {
        size_of::<Delivery>() + self.published.memory_bytes()
    }
}

#[derive(Debug)]
struct Flight {
    id: u16,
    /// `None` once a QoS 2 message was received, and only its release is open.
    delivery: Option<Delivery>,
}

pub enum Outgoing<'a> {
    Publish { delivery: &'a Delivery, id: u16, again: bool },
    Release(u16),
}

#[derive(Debug, Default)]
pub struct Outbox {
    waiting: VecDeque<Delivery>,
    flights: VecDeque<Flight>,
    /// How many of `flights` went out on this connection. The rest are sent again.
    sent: usize,
    last_id: u16,
    bytes: usize,
}

impl Outbox {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes room by dropping the oldest, and returns how many those were. One message alone always fits.
    pub fn push(&mut self, delivery: Delivery, bytes_max: usize) -> u64 {
        let dropped = self.shrink_to(bytes_max.saturating_sub(delivery.weight()));
        self.bytes += delivery.weight();
        self.waiting.push_back(delivery);
        dropped
    }

    fn shrink_to(&mut self, bytes: usize) -> u64 {
        let mut dropped = 0;
        while self.bytes > bytes
            && let Some(oldest) = self.waiting.pop_front()
        {
            self.bytes -= oldest.weight();
            dropped += 1;
        }
        dropped
    }

    /// Gives memory back: half of it, or if nothing is waiting, all that is unacknowledged. Returns how many went.
    pub fn shed(&mut self) -> u64 {
        if !self.waiting.is_empty() {
            return self.shrink_to(self.bytes / 2);
        }
        (self.sent, self.bytes) = (0, 0);
        std::mem::take(&mut self.flights).len() as u64
    }

    /// A new connection starts with what the last one left unacknowledged.
    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// Offers `send` the next packet, if the window has room for one. A message that it refuses is dropped.
    pub fn send_next(&mut self, window: usize, now: Instant, mut send: impl FnMut(Outgoing<'_>) -> bool) -> bool {
        if let Some(flight) = self.flights.get(self.sent) {
            if self.sent >= window {
                return false;
            }
            let id = flight.id;
            let publish = |delivery| Outgoing::Publish { delivery, id, again: true };
            if send(flight.delivery.as_ref().map_or(Outgoing::Release(id), publish)) {
                self.sent += 1;
            } else {
                self.finish(id);
            }
            return true;
        }
        let full = self.flights.len() >= window;
        let Some(delivery) = self.waiting.pop_front_if(|next| !full || next.qos == QoS::AtMostOnce) else {
            if self.waiting.is_empty() {
                self.waiting.shrink_to(16);
            }
            return false;
        };
        let id = if delivery.qos == QoS::AtMostOnce { 0 } else { self.free_id() };
        let sent =
            !delivery.published.has_expired(now) && send(Outgoing::Publish { delivery: &delivery, id, again: false });
        if sent && id != 0 {
            self.flights.push_back(Flight { id, delivery: Some(delivery) });
            self.sent += 1;
        } else {
            self.bytes -= delivery.weight();
        }
        true
    }

    fn free_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id % u16::MAX + 1;
            if self.flights.iter().all(|flight| flight.id != self.last_id) {
                return self.last_id;
            }
        }
    }

    /// The subscriber has a QoS 2 message, which must never be sent again.
    pub fn received(&mut self, id: u16) {
        let flight = self.flights.iter_mut().find(|flight| flight.id == id);
        self.bytes -= flight.and_then(|flight| flight.delivery.take()).map_or(0, |delivery| delivery.weight());
    }

    pub fn finish(&mut self, id: u16) {
        self.received(id);
        if let Some(index) = self.flights.iter().position(|flight| flight.id == id) {
            self.flights.remove(index);
            self.sent -= usize::from(index < self.sent);
        }
    }
}
