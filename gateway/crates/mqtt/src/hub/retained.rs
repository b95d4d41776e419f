//! The last retained message of each topic. They are kept in memory only: the store has the readings.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use millrace_decode::topic;

use super::message::Published;

#[derive(Debug, Default)]
pub struct Retained {
    by_topic: BTreeMap<Box<str>, Arc<Published>>,
    bytes: usize,
}

impl Retained {
    /// False if there is no room. The topic's earlier message goes either way, since it is out of date.
    pub fn set(&mut self, published: &Arc<Published>, bytes_max: usize) -> bool {
        let message = &published.message;
        if let Some(earlier) = self.by_topic.remove(&message.topic) {
            self.bytes -= weight(&earlier);
        }
        if message.payload.is_empty() {
            return true;
        }
        let fits = self.bytes + weight(published) <= bytes_max;
        if fits {
            self.bytes += weight(published);
            self.by_topic.insert(message.topic.clone(), published.clone());
        }
        fits
    }

    pub fn get(&self, topic: &str) -> Option<&Arc<Published>> {
        self.by_topic.get(topic)
    }

    pub fn matching<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = &'a Arc<Published>> {
        let start = filter.split(['+', '#']).next().unwrap_or_default().trim_end_matches('/');
        let candidates = self.by_topic.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        candidates
            .take_while(move |(name, _)| name.starts_with(start))
            .filter(move |(name, _)| topic::matches(filter, name))
            .map(|(_, published)| published)
    }

    pub fn len(&self) -> usize {
        self.by_topic.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn weight(published: &Published) -> usize {
    published.memory_bytes() + published.message.topic.len()
}
