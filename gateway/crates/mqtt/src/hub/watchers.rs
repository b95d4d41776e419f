//! The hub's side of the published topics: which subscriptions reach them, and which of those need a snapshot.
//!
//! The hub holds no copy of these topics. `crate::published` reads the tables, and hands the rows in here.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use millrace_decode::topic;
use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::RetainHandling;
use tokio::sync::Notify;

use super::delivery::Publication;
use super::message::{Message, SharedMessage};
use super::outbox::Delivery;
use super::routes::split_share;
use super::{Hub, SessionId};

/// A session and one of its filters.
pub type Watcher = (SessionId, Box<str>);

#[derive(Default)]
pub(super) struct Watchers {
    prefix: Option<Box<str>>,
    /// How many subscriptions reach below the prefix.
    count: usize,
    need_snapshots: HashSet<Watcher>,
    wake: Arc<Notify>,
}

impl Watchers {
    fn reaches(&self, filter: &str) -> bool {
        self.prefix.as_ref().is_some_and(|prefix| topic::reaches_below(split_share(filter).1, prefix))
    }

    pub fn add(&mut self, filter: &str) {
        if self.reaches(filter) {
            self.count += 1;
            self.wake();
        }
    }

    pub fn remove(&mut self, session: SessionId, filter: &str) {
        if self.reaches(filter) {
            self.count -= 1;
            self.need_snapshots.remove(&(session, filter.into()));
        }
    }

    pub fn ask_for_snapshot(&mut self, session: SessionId, filter: &str) {
        if self.reaches(filter) {
            self.need_snapshots.insert((session, filter.into()));
            self.wake();
        }
    }

    pub fn wake(&self) {
        if self.count > 0 {
            self.wake.notify_one();
        }
    }
}

/// Whether a watcher can take the next part of its snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Gone,
    Full,
    Rows(usize),
}

impl Hub {
    /// Sets where the published topics lie. What it returns is notified when they get a watcher.
    pub fn publish_under(&mut self, prefix: Option<&str>) -> Arc<Notify> {
        self.watchers = Watchers { prefix: prefix.map(Into::into), ..Watchers::default() };
        for state in self.sessions.values_mut() {
            state.has_missed = true;
            state.filters.keys().for_each(|filter| self.watchers.add(filter));
        }
        if let Some(prefix) = prefix {
            self.is_unsaved |= self.retained.remove_where(|shared| topic::is_within(&shared.message.topic, prefix));
        }
        self.watchers.wake.clone()
    }

    pub(super) fn is_published(&self, name: &str) -> bool {
        self.watchers.prefix.as_ref().is_some_and(|prefix| topic::is_within(name, prefix))
    }

    pub fn has_watchers(&self) -> bool {
        self.watchers.count > 0
    }

    /// The new subscriptions, and all those of a session that has missed messages and can take more again.
    pub fn take_snapshot_requests(&mut self) -> HashSet<Watcher> {
        let mut requests = std::mem::take(&mut self.watchers.need_snapshots);
        let bytes_max = self.snapshot_bytes_max();
        for (id, state) in &mut self.sessions {
            if state.has_missed && state.connection.is_some() && state.outbox.bytes() <= bytes_max {
                state.has_missed = false;
                for (filter, route) in &state.filters {
                    let takes_retained = route.options.retain_handling != RetainHandling::NoAtSubscribe;
                    if takes_retained && split_share(filter).0.is_none() && self.watchers.reaches(filter) {
                        requests.insert((*id, filter.clone()));
                    }
                }
            }
        }
        requests
    }

    /// A snapshot leaves most of a queue to live messages.
    fn snapshot_bytes_max(&self) -> usize {
        (self.limits.queue_bytes / 4).min(256 << 10)
    }

    pub fn room_for_snapshot(&self, (id, filter): &Watcher) -> Room {
        const ROW_BYTES: usize = 1024;
        match self.sessions.get(id).filter(|state| state.connection.is_some() && state.filters.contains_key(filter)) {
            None => Room::Gone,
            Some(state) if state.outbox.bytes() > self.snapshot_bytes_max() => Room::Full,
            Some(_) => Room::Rows((self.snapshot_bytes_max() / ROW_BYTES).max(1)),
        }
    }

    /// Each row is a topic and its payload.
    pub fn deliver_snapshot(&mut self, (id, filter): &Watcher, rows: &[(String, Vec<u8>)], now: Instant) {
        let Some(state) = self.sessions.get_mut(id) else { return };
        let Some(&route) = state.filters.get(filter) else { return };
        for (topic, payload) in rows {
            let shared = SharedMessage::new(Message::new(topic, payload, QoS::AtLeastOnce, true), &self.account, now);
            state.deliver(Delivery::retained(&shared, route, &self.account), self.limits.queue_bytes);
        }
        self.shed();
    }

    /// `payload` is called only if somebody wants the topic.
    pub fn publish_row(&mut self, topic: &str, waits_for_absent: bool, payload: impl FnOnce() -> Vec<u8>) {
        let message = || Message::new(topic, &payload(), QoS::AtLeastOnce, true);
        let publication = Publication { from: None, topic, retain: true, waits_for_absent };
        self.fan_out(publication, |account| SharedMessage::expiring(message(), None, account));
    }
}
