//! The wills of clients whose connection the broker itself has ended, by stopping or by crashing.
//!
//! Such a client has probably not died, so its will waits for it to come back. If it does not, the will goes out.
//! Otherwise a device that dies while the gateway is down would count as online for ever.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{Key, Will};

/// How long a client has to come back, unless its will asks for longer.
const GRACE: Duration = Duration::from_secs(30);

pub(super) struct Deferred {
    /// It tells the will from others in the journal.
    pub number: u64,
    pub will: Will,
    due: Instant,
}

#[derive(Default)]
pub(super) struct DeferredWills {
    by_client: HashMap<Key, Deferred>,
    /// By token and topic, for a client that comes back under another id. `None` where several wills have the topic.
    by_topic: HashMap<Key, Option<Key>>,
}

fn topic_key(client: &Key, will: &Will) -> Key {
    (client.0.clone(), will.message.topic.clone())
}

impl DeferredWills {
    pub fn defer(&mut self, client: Key, number: u64, will: Will, now: Instant) {
        let sole_owner = self.by_topic.entry(topic_key(&client, &will)).or_insert_with(|| Some(client.clone()));
        sole_owner.take_if(|owner| *owner != client);
        self.by_client.insert(client, Deferred { number, due: now + will.delay.max(GRACE), will });
    }

    /// A client has connected, perhaps with a will.
    pub fn cancel(&mut self, client: &Key, new_will: Option<&Will>) {
        if self.by_client.is_empty() || self.by_client.remove(client).is_some() {
            return;
        }
        if let Some(Some(earlier)) = new_will.and_then(|will| self.by_topic.get(&topic_key(client, will))) {
            self.by_client.remove(earlier);
        }
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Will> {
        let due = self.by_client.extract_if(|_, deferred| now >= deferred.due);
        let wills = Vec::from_iter(due.map(|(_, deferred)| deferred.will));
        if self.by_client.is_empty() {
            *self = DeferredWills::default();
        }
        wills
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Deferred)> {
        self.by_client.iter()
    }
}
