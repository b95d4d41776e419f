//! Which sessions want a topic: a tree of topic filters, one level to a node.
//!
//! A shared subscription, `$share/NAME/FILTER`, lies at its filter's node as a group whose members take turns.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::Arc;

use rmqtt_codec::v5::SubscriptionOptions;

use super::SessionId;

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub options: SubscriptionOptions,
    /// MQTT's subscription identifier: the client's own number for it, which goes out with what matches it.
    pub subscription_id: Option<NonZeroU32>,
}

/// The name of a shared subscription, if it is one, and the filter that topics are matched against.
pub fn split_share(filter: &str) -> (Option<&str>, &str) {
    let Some(rest) = filter.strip_prefix("$share/") else { return (None, filter) };
    let (name, filter) = split_level(rest);
    (Some(name), filter.unwrap_or_default())
}

/// The sessions that share one subscription.
#[derive(Debug)]
pub struct Group {
    /// With `$share/NAME/` in front.
    pub filter: Arc<str>,
    members: BTreeMap<SessionId, Route>,
    last_served: Cell<SessionId>,
}

impl Group {
    /// Gives the turn to the next member that is fit for it.
    pub fn take_turn(&self, is_fit: impl Fn(SessionId) -> bool) -> Option<(SessionId, Route)> {
        let last = self.last_served.get();
        let mut in_turn = self.members.range(last + 1..).chain(self.members.range(..=last));
        let (&member, &route) = in_turn.find(|(member, _)| is_fit(**member))?;
        self.last_served.set(member);
        Some((member, route))
    }
}

/// The subscriptions that match a topic.
#[derive(Default)]
pub struct Matches<'a> {
    pub sessions: Vec<(SessionId, Route)>,
    pub groups: Vec<&'a Group>,
}

/// Walks recurse once for each level of a filter, so the caller bounds their number.
#[derive(Debug, Default)]
pub struct Routes {
    here: HashMap<SessionId, Route>,
    groups: BTreeMap<Box<str>, Box<Group>>,
    below: HashMap<Box<str>, Routes>,
}

impl Routes {
    /// About what a filter adds to the tree, at most.
    pub fn memory_bytes(filter: &str) -> usize {
        2 * filter.len() + 640 * filter.split('/').count()
    }

    pub fn insert(&mut self, filter: &str, session: SessionId, route: Route) {
        let (share, levels) = split_share(filter);
        let node = levels.split('/').fold(self, |node, level| node.below.entry(level.into()).or_default());
        let Some(name) = share else {
            node.here.insert(session, route);
            return;
        };
        let new = || Box::new(Group { filter: filter.into(), members: BTreeMap::new(), last_served: Cell::new(0) });
        node.groups.entry(name.into()).or_insert_with(new).members.insert(session, route);
    }

    pub fn remove(&mut self, filter: &str, session: SessionId) {
        let (share, levels) = split_share(filter);
        self.remove_below(levels, share, session);
    }

    fn remove_below(&mut self, levels: &str, share: Option<&str>, session: SessionId) {
        let (level, rest) = split_level(levels);
        let Some(node) = self.below.get_mut(level) else { return };
        match (rest, share) {
            (Some(rest), _) => node.remove_below(rest, share, session),
            (None, Some(name)) => node.leave_group(name, session),
            (None, None) => drop(node.here.remove(&session)),
        }
        if node.is_empty() {
            self.below.remove(level);
        }
    }

    fn leave_group(&mut self, name: &str, session: SessionId) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.members.remove(&session);
        if group.members.is_empty() {
            self.groups.remove(name);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.here.is_empty() && self.below.is_empty() && self.groups.is_empty()
    }

    /// `None` unless the filter is that of a shared subscription with members.
    pub fn group(&self, filter: &str) -> Option<&Group> {
        let (share, levels) = split_share(filter);
        let name = share?;
        let node = levels.split('/').try_fold(self, |node, level| node.below.get(level))?;
        node.groups.get(name).map(|group| &**group)
    }

    pub fn find(&self, topic: &str) -> Matches<'_> {
        let mut found = Matches::default();
        // A filter that starts with a wildcard does not match a topic that starts with `$`.
        self.walk(Some(topic), !topic.starts_with('$'), &mut found);
        found
    }

    fn walk<'a>(&'a self, topic: Option<&str>, wildcards: bool, found: &mut Matches<'a>) {
        let wildcard = |name| self.below.get(name).filter(|_| wildcards);
        for end in wildcard("#").into_iter().chain(topic.is_none().then_some(self)) {
            found.sessions.extend(end.here.iter().map(|(session, route)| (*session, *route)));
            found.groups.extend(end.groups.values().map(|group| &**group));
        }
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
