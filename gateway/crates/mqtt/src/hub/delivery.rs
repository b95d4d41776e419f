//! Subscribing, and passing each message on to those who did.

use std::time::Instant;

use millrace_decode::topic;
use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{RetainHandling, SubscribeAckReason};

use super::message::{Message, SharedMessage};
use super::outbox::Delivery;
use super::routes::{Route, Routes};
use super::{Handle, Hub, SessionId, SessionState};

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
        self.retained.get(topic).is_some_and(|shared| !shared.has_expired(now))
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
        let state = self.sessions.get_mut(&handle.session).filter(|state| state.is_held_by(handle));
        let state = state.ok_or(SubscribeAckReason::UnspecifiedError)?;
        let new = !state.filters.contains(filter);
        if new {
            let routes_bytes = self.routes_memory.bytes() + Routes::memory_bytes(filter);
            if state.filters.len() >= FILTERS_PER_SESSION_MAX
                || routes_bytes > ROUTES_BYTES_MAX.min(self.share_bytes / 3 * 2)
            {
                return Err(SubscribeAckReason::QuotaExceeded);
            }
            self.routes_memory.resize(routes_bytes);
            state.filters.insert(filter.into());
        }
        self.routes.insert(filter, handle.session, route);
        let handling = route.options.retain_handling;
        if handling == RetainHandling::AtSubscribe || (handling == RetainHandling::AtSubscribeNew && new) {
            // Retained messages are held anyway, so all of them may wait in the queue.
            let bytes_max = self.limits.queue_bytes + 2 * self.retained.bytes();
            for shared in self.retained.matching(filter) {
                let qos = route.options.qos.min(shared.message.qos);
                let subscription_ids = Vec::from_iter(route.subscription_id);
                let _charge = self.account.charge(size_of::<Delivery>());
                state.deliver(
                    Delivery { shared: shared.clone(), qos, retain: true, subscription_ids, _charge },
                    bytes_max,
                );
            }
            self.shed();
        }
        Ok(())
    }

    /// False if there was no such subscription.
    pub fn unsubscribe(&mut self, handle: Handle, filter: &str) -> bool {
        let Some(state) = self.session_state(handle) else { return false };
        let existed = state.filters.remove(filter);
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
        let shared = SharedMessage::new(message(), &self.account, now);
        let retained_bytes_max = self.limits.retained_bytes.min(self.share_bytes / 2);
        let had_room = if retain { self.retained.set(&shared, retained_bytes_max) } else { true };

        // A session whose filters overlap gets the message once, at the highest QoS among them.
        found.sort_unstable_by_key(|(session, _)| *session);
        for matches in found.chunk_by(|a, b| a.0 == b.0) {
            let routes = || matches.iter().map(|(_, route)| route);
            let highest_qos = routes().fold(QoS::AtMostOnce, |qos, route| qos.max(route.options.qos));
            let qos = highest_qos.min(shared.message.qos);
            let Some(state) = self.sessions.get_mut(&matches[0].0) else { continue };
            // QoS 0 is not queued for a client that is away.
            if state.connection.is_some() || qos != QoS::AtMostOnce {
                let delivery = Delivery {
                    shared: shared.clone(),
                    qos,
                    retain: retain && routes().any(|route| route.options.retain_as_published),
                    subscription_ids: routes().filter_map(|route| route.subscription_id).collect(),
                    _charge: self.account.charge(size_of::<Delivery>()),
                };
                state.deliver(delivery, self.limits.queue_bytes);
            }
        }
        self.shed();
        had_room
    }

    /// Keeps all queues together within their limit and the memory budget, at the cost of whoever is furthest behind.
    fn shed(&mut self) {
        let bytes_max = self.limits.queue_bytes.saturating_mul(QUEUES_MAX).saturating_add(self.retained.bytes());
        let bytes_max = bytes_max.min(self.share_bytes.saturating_sub(self.routes_memory.bytes()));
        while self.account.bytes() > bytes_max
            && let Some(state) = self.sessions.values_mut().max_by_key(|state| state.outbox.bytes())
            && state.outbox.bytes() > 0
        {
            let dropped = state.outbox.shed();
            state.source.count("dropped", dropped);
        }
    }

    /// Passes on a message of the gateway's own, such as a request for a Sparkplug rebirth.
    pub fn announce(&mut self, topic: &str, payload: &[u8], now: Instant) {
        self.publish(None, (topic, false), || Message::new(topic, payload, QoS::AtMostOnce, false), now);
    }
}

impl SessionState {
    fn deliver(&mut self, delivery: Delivery, bytes_max: usize) {
        let dropped = self.outbox.push(delivery, bytes_max);
        if dropped > 0 {
            self.source.count("dropped", dropped);
        }
        if let Some(connection) = &self.connection {
            connection.signal.has_deliveries.notify_one();
        }
    }
}
