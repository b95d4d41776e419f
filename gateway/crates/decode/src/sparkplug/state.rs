//! What births have told of each node and device. It is kept in memory only: a node can be asked to tell it again.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use millrace_model::Time;

/// Counting a node and each of its devices as a metric too.
pub const NODE_METRICS_MAX: usize = 20_000;
const METRICS_MAX: usize = 100_000;

#[derive(Clone, Default)]
pub struct Known {
    pub datatype: u32,
    pub unit: Option<Arc<str>>,
    pub sample_rate_hz: Option<f64>,
    /// How many readings an array last gave, one for each element.
    pub elements: usize,
}

/// The metrics of one device, or of the node itself.
#[derive(Default)]
pub struct Unit {
    pub metrics: HashMap<Arc<str>, Known>,
    pub aliases: HashMap<u64, Arc<str>>,
    /// When its metrics were last marked bad, by the device's clock.
    pub died: Option<Time>,
}

impl Unit {
    pub fn weight(&self) -> usize {
        1 + self.metrics.len().max(self.aliases.len())
    }

    pub fn forget_metrics(&mut self) {
        *self = Unit { died: self.died, ..Unit::default() };
    }
}

#[derive(Default)]
pub struct Node {
    /// By device; the node's own metrics are under the empty name.
    pub units: HashMap<String, Unit>,
    /// The sum of its units' weights.
    pub weight: usize,
    /// Ties a death to the session whose birth it follows.
    pub session: Option<u64>,
    pub was_born: bool,
    /// The latest death of any of its metrics, for the units that have no record of their own.
    pub died: Option<Time>,
    pub seq: Option<u8>,
    pub heard: Time,
    /// The latest time in the message that arrived at `heard`.
    pub clock: Option<Time>,
    pub rebirth_asked: Option<Time>,
}

impl Node {
    /// What the node's clock reads now. A death timed by it follows the last value and precedes the next birth,
    /// however far that clock is from ours.
    pub fn clock_at(&self, now: Time) -> Option<Time> {
        self.clock.map(|clock| clock.plus(now.since(self.heard)))
    }

    /// Whether to ask for a rebirth now, at most once in `pause`.
    pub fn may_ask(&mut self, now: Time, pause: Duration) -> bool {
        let due = self.rebirth_asked.is_none_or(|asked| now < asked || now.since(asked) >= pause);
        if due {
            self.rebirth_asked = Some(now);
        }
        due
    }
}

#[derive(Default)]
pub struct Nodes {
    by_name: HashMap<String, Node>,
    weight: usize,
}

impl Nodes {
    /// Lends out a node, new if need be, and afterwards forgets the longest silent ones if there is too much.
    pub fn with<T>(&mut self, name: &str, change: impl FnOnce(&mut Node) -> T) -> T {
        let (name, mut node) = match self.by_name.remove_entry(name) {
            Some((name, node)) => {
                self.weight -= 1 + node.weight;
                (name, node)
            }
            None => (name.to_owned(), Node::default()),
        };
        let result = change(&mut node);
        self.weight += 1 + node.weight;
        if self.weight > METRICS_MAX {
            self.make_room();
        }
        self.by_name.insert(name, node);
        result
    }

    /// Frees a tenth at once, so that the sort is rare. Nodes that never had a birth go first.
    fn make_room(&mut self) {
        let mut nodes: Vec<_> = self.by_name.drain().collect();
        nodes.sort_by_key(|(_, node)| (node.was_born, node.heard));
        for (name, node) in nodes {
            if self.weight > METRICS_MAX / 10 * 9 {
                self.weight -= 1 + node.weight;
            } else {
                self.by_name.insert(name, node);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invented_nodes_are_forgotten_before_one_that_was_born() {
        let mut nodes = Nodes::default();
        nodes.with("real", |node| node.was_born = true);
        for index in 0..30 {
            nodes.with(&index.to_string(), |node| (node.weight, node.heard) = (9_999, Time(index + 1)));
        }
        assert!(nodes.by_name.len() <= 11 && nodes.by_name.contains_key("29"));
        assert_eq!(nodes.weight, nodes.by_name.values().map(|node| 1 + node.weight).sum::<usize>());
        assert!(nodes.with("real", |node| node.was_born));
    }
}
