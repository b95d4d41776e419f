//! Subscribing, and passing each message on to those who did.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use millrace_decode::topic;
use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{RetainHandling, SubscribeAckReason};

use super::message::{Account, Message, SharedMessage};
use super::outbox::Delivery;
use super::routes::{Group, Matches, Route, Routes, split_share};
use super::{Handle, Hub, SessionId, SessionState};

const FILTERS_PER_SESSION_MAX: usize = 1000;
const FILTER_BYTES_MAX: usize = 1024;
const FILTER_LEVELS_MAX: usize = 32;
const ROUTES_BYTES_MAX: usize = 32 << 20;
/// All queues together hold this many times what one may.
const QUEUES_MAX: usize = 4;

/// How a message is to be passed on.
#[derive(Clone, Copy)]
pub(super) struct Publication<'a> {
    pub from: Option<SessionId>,
    pub topic: &'a str,
    /// The flag that subscribers see who ask for it as it was published.
    pub retain: bool,
    /// Whether it is queued for sessions that have no connection.
    pub waits_for_absent: bool,
}

impl Hub {
    pub fn has_subscribers(&self) -> bool {
        !self.routes.is_empty()
    }

    pub fn retains(&self, topic: &str, now: Instant) -> bool {
        self.retained.get(topic).is_some_and(|shared| !shared.has_expired(now))
    }

    /// Also queues the retained messages that the subscription is due.
    pub fn subscribe(&mut self, handle: Handle, filter: &str, route: Route) -> Result<(), SubscribeAckReason> {
        self.session_state(handle).ok_or(SubscribeAckReason::UnspecifiedError)?;
        let is_new = self.add_route(handle.session, filter, route)?;
        let is_due = match route.options.retain_handling {
            _ if split_share(filter).0.is_some() => false,
            RetainHandling::AtSubscribe => true,
            RetainHandling::AtSubscribeNew => is_new,
            RetainHandling::NoAtSubscribe => false,
        };
        if is_due && let Some(state) = self.sessions.get_mut(&handle.session) {
            // Retained messages are held anyway, so all of them may wait in the queue.
            let bytes_max = self.limits.queue_bytes + 2 * self.retained.bytes();
            for shared in self.retained.matching(filter) {
                state.deliver(Delivery::retained(shared, route, &self.account), bytes_max);
            }
            self.watchers.ask_for_snapshot(handle.session, filter);
            self.shed();
        }
        Ok(())
    }

    /// Returns whether the session did not have the filter before.
    pub(super) fn add_route(&mut self, id: SessionId, filter: &str, route: Route) -> Result<bool, SubscribeAckReason> {
        let (share, levels) = split_share(filter);
        let too_long = filter.len() > FILTER_BYTES_MAX || levels.split('/').count() > FILTER_LEVELS_MAX;
        let is_misnamed = share.is_some_and(|name| topic::check_name(name).is_err());
        if too_long || is_misnamed || topic::check_filter(levels).is_err() {
            return Err(SubscribeAckReason::TopicFilterInvalid);
        }
        let state = self.sessions.get_mut(&id).ok_or(SubscribeAckReason::UnspecifiedError)?;
        let is_new = !state.filters.contains_key(filter);
        if is_new {
            let routes_bytes = self.routes_memory.bytes() + Routes::memory_bytes(filter);
            if state.filters.len() >= FILTERS_PER_SESSION_MAX
                || routes_bytes > ROUTES_BYTES_MAX.min(self.share_bytes / 3 * 2)
            {
                return Err(SubscribeAckReason::QuotaExceeded);
            }
            self.routes_memory.resize(routes_bytes);
            self.watchers.add(filter);
        }
        state.filters.insert(filter.into(), route);
        self.routes.insert(filter, id, route);
        Ok(is_new)
    }

    /// False if there was no such subscription.
    pub fn unsubscribe(&mut self, handle: Handle, filter: &str) -> bool {
        let Some(state) = self.session_state(handle) else { return false };
        let existed = state.filters.remove(filter).is_some();
        if existed {
            self.remove_route(filter, handle.session);
        }
        existed
    }

    pub(super) fn remove_route(&mut self, filter: &str, session: SessionId) {
        self.routes.remove(filter, session);
        self.routes_memory.resize(self.routes_memory.bytes() - Routes::memory_bytes(filter));
        self.watchers.remove(session, filter);
    }

    /// Passes a message on. It is made only if somebody wants it. False if it was to be retained and found no room.
    pub fn publish(
        &mut self,
        from: Option<SessionId>,
        (topic, retain): (&str, bool),
        message: impl FnOnce() -> Message,
        now: Instant,
    ) -> bool {
        let publication = Publication { from, topic, retain, waits_for_absent: true };
        if !retain {
            self.fan_out(publication, |account| SharedMessage::new(message(), account, now));
            return true;
        }
        let shared = SharedMessage::new(message(), &self.account, now);
        let had_room = self.retain(&shared);
        self.fan_out(publication, |_| shared);
        self.shed();
        had_room
    }

    pub(super) fn retain(&mut self, shared: &Arc<SharedMessage>) -> bool {
        self.is_unsaved = true;
        self.retained.set(shared, self.limits.retained_bytes.min(self.share_bytes / 2))
    }

    pub(super) fn fan_out(
        &mut self,
        publication: Publication<'_>,
        message: impl FnOnce(&Account) -> Arc<SharedMessage>,
    ) {
        let Publication { from, topic, retain, waits_for_absent } = publication;
        let Matches { sessions: mut found, groups } = self.routes.find(topic);
        found.retain(|(session, route)| !(route.options.no_local && Some(*session) == from));
        if found.is_empty() && groups.is_empty() {
            return;
        }
        let shared = message(&self.account);
        let mut queue = |state: &mut SessionState, delivery: Delivery| {
            // QoS 0 is not queued for a client that is away.
            if state.connection.is_some() || (waits_for_absent && delivery.qos != QoS::AtMostOnce) {
                self.is_unsaved |= state.is_persistent();
                state.deliver(delivery, self.limits.queue_bytes);
            }
        };

        // A session whose filters overlap gets the message once, at the highest QoS among them.
        found.sort_unstable_by_key(|(session, _)| *session);
        for matches in found.chunk_by(|a, b| a.0 == b.0) {
            let Some(state) = self.sessions.get_mut(&matches[0].0) else { continue };
            queue(state, Delivery::new(&shared, retain, matches.iter().map(|(_, route)| *route), &self.account));
        }
        for group in groups {
            let Some((state, route)) = next_member(group, &mut self.sessions, None, true) else { continue };
            let delivery = Delivery::new(&shared, retain, [route], &self.account);
            queue(state, Delivery { group: Some(group.filter.clone()), ..delivery });
        }
        drop(shared);
        self.shed();
    }

    /// Gives what a session still has of its shared subscriptions to the other members.
    ///
    /// A session that goes on gives only to members that are connected.
    pub(super) fn hand_over(&mut self, id: SessionId, ends: bool) {
        let Some(state) = self.sessions.get(&id).filter(|state| state.outbox.bytes() > 0) else { return };
        let groups = Vec::from_iter(state.filters.keys().filter_map(|filter| self.routes.group(filter)));
        for group in groups {
            if next_member(group, &mut self.sessions, Some(id), ends).is_none() {
                continue;
            }
            let Some(state) = self.sessions.get_mut(&id) else { return };
            for earlier in state.outbox.take_back(&group.filter) {
                let Some((heir, route)) = next_member(group, &mut self.sessions, Some(id), ends) else { break };
                let delivery = Delivery::new(&earlier.shared, earlier.retain, [route], &self.account);
                heir.deliver(Delivery { group: earlier.group, ..delivery }, self.limits.queue_bytes);
                self.is_unsaved = true;
            }
        }
    }

    /// Keeps all queues together within their limit and the memory budget, at the cost of whoever is furthest behind.
    pub(super) fn shed(&mut self) {
        let bytes_max = self.limits.queue_bytes.saturating_mul(QUEUES_MAX).saturating_add(self.retained.bytes());
        let bytes_max = bytes_max.min(self.share_bytes.saturating_sub(self.routes_memory.bytes()));
        while self.account.bytes() > bytes_max
            && let Some(state) = self.sessions.values_mut().max_by_key(|state| state.outbox.bytes())
            && state.outbox.bytes() > 0
        {
            let dropped = state.outbox.shed();
            state.count_dropped(dropped);
            self.is_unsaved = true;
        }
    }

    /// Passes on a message of the gateway's own, such as a request for a Sparkplug rebirth.
    pub fn announce(&mut self, topic: &str, payload: &[u8], now: Instant) {
        self.publish(None, (topic, false), || Message::new(topic, payload, QoS::AtMostOnce, false), now);
    }
}

/// The member whose turn it is. One that is away is taken only with `or_absent`, and only if none is connected.
fn next_member<'a>(
    group: &Group,
    sessions: &'a mut HashMap<SessionId, SessionState>,
    except: Option<SessionId>,
    or_absent: bool,
) -> Option<(&'a mut SessionState, Route)> {
    let is_connected = |member| sessions.get(&member).is_some_and(|state| state.connection.is_some());
    let connected = group.take_turn(|member| Some(member) != except && is_connected(member));
    let (member, route) = connected.or_else(|| group.take_turn(|member| Some(member) != except && or_absent))?;
    Some((sessions.get_mut(&member)?, route))
}

impl SessionState {
    pub(super) fn deliver(&mut self, delivery: Delivery, bytes_max: usize) {
        let dropped = self.outbox.push(delivery, bytes_max);
        if dropped > 0 {
            self.count_dropped(dropped);
        }
        if let Some(connection) = &self.connection {
            connection.signal.has_deliveries.notify_one();
        }
    }

    fn count_dropped(&mut self, dropped: u64) {
        self.source.count("dropped", dropped);
        self.has_missed = true;
    }
}
