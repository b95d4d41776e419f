//! What one subscriber has yet to receive or to acknowledge. It outlives the connection in a persistent session.
//!
//! A delivery waits, is sent, and at QoS 1 or 2 stays in flight until it is acknowledged.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use rmqtt_codec::types::QoS;

use super::message::{Account, Charge, SharedMessage};
use super::routes::Route;

/// Messages sent to a subscriber and not yet acknowledged, unless it asks for fewer.
pub const IN_FLIGHT_MAX: usize = 1000;

#[derive(Debug)]
pub struct Delivery {
    pub shared: Arc<SharedMessage>,
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
    /// The filter of the shared subscription that it came by.
    pub group: Option<Arc<str>>,
    /// Its place among all that its outbox has had.
    pub number: u64,
    /// For the delivery itself; the message has its own.
    pub _charge: Charge,
}

impl Delivery {
    /// For all of a session's routes that match the message. `retain` is the flag that it was published with.
    pub fn new(
        shared: &Arc<SharedMessage>,
        retain: bool,
        routes: impl IntoIterator<Item = Route>,
        account: &Account,
    ) -> Delivery {
        let mut delivery = Delivery {
            shared: shared.clone(),
            qos: QoS::AtMostOnce,
            retain: false,
            subscription_ids: Vec::new(),
            group: None,
            number: 0,
            _charge: account.charge(size_of::<Delivery>()),
        };
        for Route { options, subscription_id } in routes {
            delivery.qos = delivery.qos.max(options.qos.min(shared.message.qos));
            delivery.retain |= retain && options.retain_as_published;
            delivery.subscription_ids.extend(subscription_id);
        }
        delivery
    }

    /// What a new subscription is sent of the past.
    pub fn retained(shared: &Arc<SharedMessage>, route: Route, account: &Account) -> Delivery {
        Delivery { retain: true, ..Delivery::new(shared, true, [route], account) }
    }

    fn weight(&self) -> usize {
        size_of::<Delivery>() + self.shared.memory_bytes()
    }
}

#[derive(Debug)]
struct InFlight {
    id: u16,
    number: u64,
    /// `None` once a QoS 2 message was received, and only its release is open.
    delivery: Option<Delivery>,
}

/// One entry of an outbox.
#[derive(Clone, Copy)]
pub struct Queued<'a> {
    pub number: u64,
    /// 0 until it is sent.
    pub id: u16,
    /// `None` if only its release is open.
    pub delivery: Option<&'a Delivery>,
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
    last_number: u64,
    /// The weight of all deliveries, waiting or in flight.
    bytes: usize,
}

impl Outbox {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes room by dropping the oldest, and returns how many those were. One message alone always fits.
    pub fn push(&mut self, mut delivery: Delivery, bytes_max: usize) -> u64 {
        self.last_number += 1;
        delivery.number = self.last_number;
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

    /// In order, without what is at QoS 0.
    pub fn iter(&self) -> impl Iterator<Item = Queued<'_>> {
        let in_flight = self.in_flight.iter().map(|entry| Queued {
            number: entry.number,
            id: entry.id,
            delivery: entry.delivery.as_ref(),
        });
        let waiting = self.waiting.iter().filter(|delivery| delivery.qos != QoS::AtMostOnce);
        in_flight.chain(waiting.map(|delivery| Queued { number: delivery.number, id: 0, delivery: Some(delivery) }))
    }

    pub fn restore_in_flight(&mut self, id: u16, delivery: Option<Delivery>) {
        self.last_number += 1;
        self.bytes += delivery.as_ref().map_or(0, Delivery::weight);
        self.in_flight.push_back(InFlight { id, number: self.last_number, delivery });
    }

    /// After a crash the client may hold packet ids that were never saved, and would take their reuse for a repeat.
    pub fn skip_ids(&mut self) {
        self.last_id = fastrand::u16(..);
    }

    /// Removes what came by a shared subscription, for a session without a connection.
    ///
    /// A QoS 2 message that has been sent stays, since the client may have it.
    pub fn take_back(&mut self, group: &str) -> Vec<Delivery> {
        let is_shared = |delivery: &Delivery| delivery.group.as_deref() == Some(group);
        let mut taken = Vec::new();
        self.in_flight.retain_mut(|entry| {
            let before = taken.len();
            taken.extend(entry.delivery.take_if(|sent| is_shared(sent) && sent.qos == QoS::AtLeastOnce));
            taken.len() == before
        });
        if self.waiting.iter().any(is_shared) {
            let (shared, own): (VecDeque<_>, _) = self.waiting.drain(..).partition(is_shared);
            self.waiting = own;
            taken.extend(shared);
        }
        self.bytes -= taken.iter().map(Delivery::weight).sum::<usize>();
        self.rewind();
        taken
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
            self.in_flight.push_back(InFlight { id, number: delivery.number, delivery: Some(delivery) });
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
