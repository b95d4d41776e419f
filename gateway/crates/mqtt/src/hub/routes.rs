//! Which sessions want a topic: a tree of topic filters, one level to a node.

use std::collections::HashMap;
use std::num::NonZeroU32;

use rmqtt_codec::v5::SubscriptionOptions;

use super::SessionId;

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub options: SubscriptionOptions,
    /// MQTT's subscription identifier: the client's own number for it, which goes out with what matches it.
    pub subscription_id: Option<NonZeroU32>,
}

/// Walks recurse once for each level of a filter, so the caller bounds their number.
#[derive(Debug, Default)]
pub struct Routes {
    here: HashMap<SessionId, Route>,
    below: HashMap<Box<str>, Routes>,
}

impl Routes {
    /// About what a filter adds to the tree, at most.
    pub fn memory_bytes(filter: &str) -> usize {
        2 * filter.len() + 512 * filter.split('/').count()
    }

    pub fn insert(&mut self, filter: &str, session: SessionId, route: Route) {
        let node = filter.split('/').fold(self, |node, level| node.below.entry(level.into()).or_default());
        node.here.insert(session, route);
    }

    pub fn remove(&mut self, filter: &str, session: SessionId) {
        let (level, rest) = split_level(filter);
        let Some(node) = self.below.get_mut(level) else { return };
        match rest {
            Some(rest) => node.remove(rest, session),
            None => drop(node.here.remove(&session)),
        }
        if node.is_empty() {
            self.below.remove(level);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.here.is_empty() && self.below.is_empty()
    }

    /// Adds every subscription that matches to `found`.
    pub fn find(&self, topic: &str, found: &mut Vec<(SessionId, Route)>) {
        // A filter that starts with a wildcard does not match a topic that starts with `$`.
        self.walk(Some(topic), !topic.starts_with('$'), found);
    }

    fn walk(&self, topic: Option<&str>, wildcards: bool, found: &mut Vec<(SessionId, Route)>) {
        let wildcard = |name| self.below.get(name).filter(|_| wildcards);
        let ends = wildcard("#").into_iter().chain(topic.is_none().then_some(self));
        found.extend(ends.flat_map(|node| &node.here).map(|(session, route)| (*session, *route)));
        if let Some((level, rest)) = topic.map(split_level) {
            for node in self.below.get(level).into_iter().chain(wildcard("+")) {
                node.walk(rest, true, found);
            }
        }
    }
}

fn split_level(topic: &str) -> (&str, Option<&str>) {
    topic.split_once('/').map_or((topic, None), |(level, rest)| (level, Some(rest)))
}
