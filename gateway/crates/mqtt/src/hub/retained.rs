//! The last retained message of each topic.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use millrace_decode::topic;

use super::message::SharedMessage;

#[derive(Debug, Default)]
pub struct Retained {
    by_topic: BTreeMap<Box<str>, Arc<SharedMessage>>,
    bytes: usize,
    /// No message expires before this.
    next_expiry: Option<Instant>,
}

impl Retained {
    /// False if there is no room. The topic's earlier message goes either way, since it is out of date.
    pub fn set(&mut self, shared: &Arc<SharedMessage>, bytes_max: usize) -> bool {
        let message = &shared.message;
        if let Some(earlier) = self.by_topic.remove(&message.topic) {
            self.bytes -= weight(&earlier);
        }
        if message.payload.is_empty() {
            return true;
        }
        let fits = self.bytes + weight(shared) <= bytes_max;
        if fits {
            self.bytes += weight(shared);
            self.next_expiry = self.next_expiry.into_iter().chain(shared.expires).min();
            self.by_topic.insert(message.topic.clone(), shared.clone());
        }
        fits
    }

    /// Returns whether it has removed any.
    pub fn remove_where(&mut self, goes: impl Fn(&SharedMessage) -> bool) -> bool {
        let before = self.len();
        self.by_topic.retain(|_, shared| !goes(shared));
        self.bytes = self.iter().map(|shared| weight(shared)).sum();
        self.next_expiry = self.iter().filter_map(|shared| shared.expires).min();
        self.len() < before
    }

    pub fn remove_expired(&mut self, now: Instant) -> bool {
        self.next_expiry.is_some_and(|expiry| now >= expiry) && self.remove_where(|shared| shared.has_expired(now))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<SharedMessage>> {
        self.by_topic.values()
    }

    pub fn get(&self, topic: &str) -> Option<&Arc<SharedMessage>> {
        self.by_topic.get(topic)
    }

    pub fn matching<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = &'a Arc<SharedMessage>> {
        let start = filter.split(['+', '#']).next().unwrap_or_default().trim_end_matches('/');
        let candidates = self.by_topic.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        candidates
            .take_while(move |(name, _)| name.starts_with(start))
            .filter(move |(name, _)| topic::matches(filter, name))
            .map(|(_, shared)| shared)
    }

    pub fn len(&self) -> usize {
        self.by_topic.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn weight(shared: &SharedMessage) -> usize {
    shared.memory_bytes() + shared.message.topic.len()
}
