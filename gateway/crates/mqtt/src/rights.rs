//! Which topics a token may publish and subscribe to: those in its lists, or without a list, those of its role.

use millrace_decode::topic;
use millrace_model::quote;
use millrace_model::settings::Problems;
use millrace_net::access::{Grant, Role, TokenSettings};

use super::hub::split_share;
use super::settings::check_filters;

/// Checks the tokens' lists of topic filters; keys start with an entry's index.
pub fn check_topic_rights(tokens: &[TokenSettings], problems: &mut Problems) {
    for (index, token) in tokens.iter().enumerate() {
        for (key, filters) in [("publish", &token.publish), ("subscribe", &token.subscribe)] {
            let key = format!("{index}.{key}");
            let filters = filters.as_deref().unwrap_or_default();
            check_filters(&key, filters, problems);
            if filters.iter().any(|filter| split_share(filter).0.is_some()) {
                problems.add(key, "leave out `$share/NAME/`: the right to a filter includes sharing it");
            }
        }
    }
}

/// Whether the token may publish at all.
pub fn check_publisher(grant: &Grant) -> Result<(), String> {
    if grant.publish.is_some() || grant.allows(Role::Ingest) {
        return Ok(());
    }
    Err(format!("the role `{}` may not publish", grant.role))
}

pub fn check_topic(grant: &Grant, name: &str) -> Result<(), String> {
    match &grant.publish {
        None => check_publisher(grant),
        Some(filters) if filters.iter().any(|filter| topic::matches(filter, name)) => Ok(()),
        Some(_) => Err(format!("the topic {} is outside this token's `publish`", quote(name))),
    }
}

/// A filter is granted whole or not at all, so that no subscriber misses topics without being told.
pub fn may_subscribe(grant: &Grant, filter: &str) -> bool {
    let (_, filter) = split_share(filter);
    match &grant.subscribe {
        Some(allowed) => allowed.iter().any(|allowed| topic::includes(allowed, filter)),
        None => grant.allows(Role::Read) || is_for_a_sparkplug_node(grant, filter),
    }
}

/// A node listens for its commands, its host's state and its own death, with the token that it publishes with.
fn is_for_a_sparkplug_node(grant: &Grant, filter: &str) -> bool {
    let is_exact = !filter.contains(['+', '#']);
    let is_own = |group: &str, node: &str| {
        grant.prefix.as_ref().is_none_or(|prefix| format!("{group}/{node}/").starts_with(prefix))
    };
    match Vec::from_iter(filter.split('/'))[..] {
        // Before Sparkplug 3, a host's state lay outside the namespace.
        ["spBv1.0", "STATE", _] | ["STATE", _] => is_exact,
        ["spBv1.0", "STATE", ..] => false,
        ["spBv1.0", group, "NCMD" | "DCMD", node, ..] => is_own(group, node),
        ["spBv1.0", group, "NDEATH", node] => is_exact && is_own(group, node),
        _ => false,
    }
}
