//! Subscribing, and passing each message on to those who did.

use std::time::Instant;

use millrace_decode::topic;
use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{RetainHandling, SubscribeAckReason};

use super::message::{Message, Published};
use super::outbox::Delivery;
use super::routes::{Route, Routes};
use super::{Handle, Hub, SessionId, Slot};

const FILTERS_PER_SESSION_MAX: usize = 1000;
const FILTER_BYTES_MAX: usize = 1024;
const FILTER_LEVELS_MAX: usize = 32;
const ROUTES_BYTES_MAX: usize = 32 << 20;
/// All queues together hold this many times what one may.
const QUEUES_MAX: usize = 4;

impl Hub {
    pub fn has_subscribers(&self) -> bool {
        !self.routes.is_empty()
    }

    pub fn retains(&self, topic: &str, now: Instant) -> bool {
        self.retained.get(topic).is_some_and(|published| !published.has_expired(now))
    }

    /// Also queues the retained messages that the subscription is due.
    pub fn subscribe(&mut self, handle: Handle, filter: &str, route: Route) -> Result<(), SubscribeAckReason> {
        if filter.starts_with("$share/") {
            return Err(SubscribeAckReason::SharedSubscriptionNotSupported);
        }
        let too_long = filter.len() > FILTER_BYTES_MAX || filter.split('/').count() > FILTER_LEVELS_MAX;
        if too_long || topic::check_filter(filter).is_err() {
            return Err(SubscribeAckReason::TopicFilterInvalid);
        }
        let slot = self.slots.get_mut(&handle.session).filter(|slot| slot.is_held_by(handle));
        let slot = slot.ok_or(SubscribeAckReason::UnspecifiedError)?;
        let new = !slot.filters.contains(filter);
        if new {
            let routes_bytes = self.routes_memory.bytes() + Routes::memory_bytes(filter);
            if slot.filters.len() >= FILTERS_PER_SESSION_MAX
                || routes_bytes > ROUTES_BYTES_MAX.min(self.share_bytes / 3 * 2)
            {
                return Err(SubscribeAckReason::QuotaExceeded);
            }
            self.routes_memory.resize(routes_bytes);
            slot.filters.insert(filter.into());
        }
        self.routes.insert(filter, handle.session, route);
        let handling = route.options.retain_handling;
        if handling == RetainHandling::AtSubscribe || (handling == RetainHandling::AtSubscribeNew && new) {
            // Retained messages are held anyway, so all of them may wait in the queue.
            let bytes_max = self.limits.queue_bytes + 2 * self.retained.bytes();
            for published in self.retained.matching(filter) {
                let (qos, labels) = (route.options.qos.min(published.message.qos), Vec::from_iter(route.label));
                let _charge = self.account.charge(size_of::<Delivery>());
                slot.deliver(Delivery { published: published.clone(), qos, retain: true, labels, _charge }, bytes_max);
            }
            self.shed();
        }
        Ok(())
    }

    /// False if there was no such subscription.
    pub fn unsubscribe(&mut self, handle: Handle, filter: &str) -> bool {
        let existed = self.slot(handle).is_some_and(|slot| slot.filters.remove(filter));
        if existed {
            self.remove_route(filter, handle.session);
        }
        existed
    }

    pub(super) fn remove_route(&mut self, filter: &str, session: SessionId) {
        self.routes.remove(filter, session);
        self.routes_memory.resize(self.routes_memory.bytes() - Routes::memory_bytes(filter));
    }

    /// Passes a message on. It is made only if somebody wants it. False if it was to be retained and found no room.
    pub fn publish(
        &mut self,
        from: Option<SessionId>,
        (topic, retain): (&str, bool),
        message: impl FnOnce() -> Message,
        now: Instant,
    ) -> bool {
        let mut found = Vec::new();
        self.routes.find(topic, &mut found);
        found.retain(|(session, route)| !(route.options.no_local && Some(*session) == from));
        if found.is_empty() && !retain {
            return true;
        }
        let published = Published::new(message(), &self.account, now);
        let kept = !retain || self.retained.set(&published, self.limits.retained_bytes.min(self.share_bytes / 2));
        // A session whose filters overlap gets the message once, at the highest QoS among them.
        found.sort_unstable_by_key(|(session, _)| *session);
        for matches in found.chunk_by(|a, b| a.0 == b.0) {
            let routes = || matches.iter().map(|(_, route)| route);
            let qos =
                routes().fold(QoS::AtMostOnce, |qos, route| qos.max(route.options.qos)).min(published.message.qos);
            let Some(slot) = self.slots.get_mut(&matches[0].0) else { continue };
            if slot.connection.is_some() || qos != QoS::AtMostOnce {
                let delivery = Delivery {
                    published: published.clone(),
                    qos,
                    retain: retain && routes().any(|route| route.options.retain_as_published),
                    labels: routes().filter_map(|route| route.label).collect(),
                    _charge: self.account.charge(size_of::<Delivery>()),
                };
                slot.deliver(delivery, self.limits.queue_bytes);
            }
        }
        self.shed();
        kept
    }

    /// Keeps all queues together within their limit and the memory budget, at the cost of whoever is furthest behind.
    fn shed(&mut self) {
        let bytes_max = self.limits.queue_bytes.saturating_mul(QUEUES_MAX).saturating_add(self.retained.bytes());
        let bytes_max = bytes_max.min(self.share_bytes.saturating_sub(self.routes_memory.bytes()));
        while self.account.bytes() > bytes_max
            && let Some(slot) = self.slots.values_mut().max_by_key(|slot| slot.outbox.bytes())
            && slot.outbox.bytes() > 0
        {
            let dropped = slot.outbox.shed();
            slot.source.count("dropped", dropped);
        }
    }

    /// Passes on a message of the gateway's own, such as a request for a Sparkplug rebirth.
    pub fn announce(&mut self, topic: &str, payload: &[u8], now: Instant) {
        self.publish(None, (topic, false), || Message::new(topic, payload, QoS::AtMostOnce, false), now);
    }
}

impl Slot {
    fn deliver(&mut self, delivery: Delivery, bytes_max: usize) {
        let dropped = self.outbox.push(delivery, bytes_max);
        if dropped > 0 {
            self.source.count("dropped", dropped);
        }
        if let Some(connection) = &self.connection {
            connection.signal.mail.notify_one();
        }
    }
}
