//! What one subscriber has yet to receive or to acknowledge. It outlives the connection in a persistent session.
//!
//! A delivery waits, is sent, and at QoS 1 or 2 stays in flight until it is acknowledged.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use rmqtt_codec::types::QoS;

use super::message::{Charge, SharedMessage};

/// Messages sent to a subscriber and not yet acknowledged, unless it asks for fewer.
pub const IN_FLIGHT_MAX: usize = 1000;

#[derive(Debug)]
pub struct Delivery {
    pub shared: Arc<SharedMessage>,
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
    /// For the delivery itself; the message has its own.
    pub _charge: Charge,
}

impl Delivery {
    fn weight(&self) -> usize {
        size_of::<Delivery>() + self.shared.memory_bytes()
    }
}

#[derive(Debug)]
struct InFlight {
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
    in_flight: VecDeque<InFlight>,
    /// How many of `in_flight` went out on this connection. The rest are sent again.
    sent: usize,
    last_id: u16,
    /// The weight of all deliveries, waiting or in flight.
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
        self.sent = 0;
        self.bytes = 0;
        std::mem::take(&mut self.in_flight).len() as u64
    }

    /// A new connection starts with what the last one left unacknowledged.
    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// Offers `send` the next packet, if the window has room for one. A message that it refuses is dropped.
    pub fn send_next(&mut self, window: usize, now: Instant, mut send: impl FnMut(Outgoing<'_>) -> bool) -> bool {
        if let Some(entry) = self.in_flight.get(self.sent) {
            if self.sent >= window {
                return false;
            }
            let id = entry.id;
            let publish = |delivery| Outgoing::Publish { delivery, id, again: true };
            if send(entry.delivery.as_ref().map_or(Outgoing::Release(id), publish)) {
                self.sent += 1;
            } else {
                self.finish(id);
            }
            return true;
        }

        // QoS 0 is never in flight, so it needs no room in the window.
        let full = self.in_flight.len() >= window;
        let Some(delivery) = self.waiting.pop_front_if(|next| !full || next.qos == QoS::AtMostOnce) else {
            if self.waiting.is_empty() {
                self.waiting.shrink_to(16);
            }
            return false;
        };
        let id = if delivery.qos == QoS::AtMostOnce { 0 } else { self.free_id() };
        let publish = Outgoing::Publish { delivery: &delivery, id, again: false };
        let sent = if delivery.shared.has_expired(now) { false } else { send(publish) };
        if sent && id != 0 {
            self.in_flight.push_back(InFlight { id, delivery: Some(delivery) });
            self.sent += 1;
        } else {
            self.bytes -= delivery.weight();
        }
        true
    }

    fn free_id(&mut self) -> u16 {
        debug_assert!(self.in_flight.len() < IN_FLIGHT_MAX, "the window leaves ids free, so the search ends");
        loop {
            self.last_id = self.last_id % u16::MAX + 1;
            if self.in_flight.iter().all(|entry| entry.id != self.last_id) {
                return self.last_id;
            }
        }
    }

    /// The subscriber has a QoS 2 message, which must never be sent again.
    pub fn received(&mut self, id: u16) {
        let Some(entry) = self.in_flight.iter_mut().find(|entry| entry.id == id) else { return };
        if let Some(delivery) = entry.delivery.take() {
            self.bytes -= delivery.weight();
        }
    }

    pub fn finish(&mut self, id: u16) {
        self.received(id);
        if let Some(index) = self.in_flight.iter().position(|entry| entry.id == id) {
            self.in_flight.remove(index);
            self.sent -= usize::from(index < self.sent);
        }
    }
}
