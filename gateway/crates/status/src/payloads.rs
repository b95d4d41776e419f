//! The latest payload of the MQTT topics that were heard last, for someone who is about to write a map.
//!
//! It is a sample. A busy topic is copied only a few times a second, and all topics together have a limit too, so that
//! most messages of a busy gateway cost a hash and one load, and take no lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use millrace_model::Time;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

const TOPICS_MAX: usize = 1000;
const TOPIC_BYTES_MAX: usize = 1024;
const PAYLOAD_BYTES_MAX: usize = 32 << 10;
const BYTES_MAX: usize = 2 << 20;
const COPIES_OF_TOPIC_PER_SECOND_MAX: u64 = 4;
const COPIES_PER_SECOND_MAX: u64 = 2000;
const SLOTS: usize = 4096;

#[derive(Debug)]
pub struct PayloadSample {
    pub topic: Arc<str>,
    pub time: Time,
    /// The size of the whole payload.
    pub bytes: usize,
    /// All of the payload, unless it is large.
    pub start: Box<[u8]>,
}

impl PayloadSample {
    fn weight(&self) -> usize {
        self.topic.len() + self.start.len()
    }
}

#[derive(Default)]
struct Samples {
    /// Each with its number, which rises with every copy.
    by_topic: HashMap<Arc<str>, (u64, Arc<PayloadSample>)>,
    /// Each topic once, under the number of a sample of it. That is brought up to date only when room is needed.
    by_age: BTreeMap<u64, Arc<str>>,
    last_number: u64,
    bytes: usize,
}

impl Samples {
    fn insert(&mut self, topic: &str, payload: &[u8], time: Time) {
        let start = &payload[..payload.len().min(PAYLOAD_BYTES_MAX)];
        let sample = |topic| Arc::new(PayloadSample { topic, time, bytes: payload.len(), start: start.into() });
        self.last_number += 1;
        self.bytes += topic.len() + start.len();
        if let Some((number, held)) = self.by_topic.get_mut(topic) {
            self.bytes -= held.weight();
            *number = self.last_number;
            *held = sample(held.topic.clone());
        } else {
            let topic = Arc::<str>::from(topic);
            self.by_age.insert(self.last_number, topic.clone());
            self.by_topic.insert(topic.clone(), (self.last_number, sample(topic)));
        }
        self.make_room();
    }

    fn make_room(&mut self) {
        while (self.by_topic.len() > TOPICS_MAX || self.bytes > BYTES_MAX)
            && let Some((listed, topic)) = self.by_age.pop_first()
        {
            let (number, sample) = &self.by_topic[&topic];
            if *number == listed {
                self.bytes -= sample.weight();
                self.by_topic.remove(&topic);
            } else {
                self.by_age.insert(*number, topic);
            }
        }
    }
}

/// Counts uses within one period: the period in the high bits, and the count in the low ones.
#[derive(Default)]
struct Quota(AtomicU64);

impl Quota {
    const COUNT_BITS: u32 = 16;

    /// Returns how many uses came before, or `None` if none is left. Two threads may both take the last.
    #[inline]
    fn take(&self, period: u64, uses_max: u64) -> Option<u64> {
        let start = period << Quota::COUNT_BITS;
        let uses = self.0.load(Relaxed).wrapping_sub(start);
        let uses = if uses >> Quota::COUNT_BITS == 0 { uses } else { 0 };
        if uses < uses_max {
            self.0.store(start + uses + 1, Relaxed);
        }
        (uses < uses_max).then_some(uses)
    }
}

pub struct RecentPayloads {
    by_topic: Box<[Quota]>,
    overall: Quota,
    samples: Mutex<Samples>,
}

impl Default for RecentPayloads {
    fn default() -> RecentPayloads {
        let by_topic = (0..SLOTS).map(|_| Quota::default()).collect();
        RecentPayloads { by_topic, overall: Quota::default(), samples: Mutex::default() }
    }
}

impl RecentPayloads {
    /// An empty payload has no fields to pick, and leaves the topic's sample as it is.
    pub fn offer(&self, topic: &str, payload: &[u8], now: Time) {
        let second = (now.0 / Time::SECOND_NS) as u64;
        let hash = xxh3_64(topic.as_bytes());
        // The period includes the topic, so a busy one cannot use up the quota of another in its slot.
        let quota = &self.by_topic[hash as usize % SLOTS];
        let Some(copies) = quota.take(second ^ hash >> 16, COPIES_OF_TOPIC_PER_SECOND_MAX) else { return };
        // Most of the overall quota is kept for first copies, so that busy topics do not hide a quiet one.
        let copies_max = if copies == 0 { COPIES_PER_SECOND_MAX } else { COPIES_PER_SECOND_MAX / 10 };
        let is_useful = !payload.is_empty() && topic.len() <= TOPIC_BYTES_MAX;
        if is_useful && self.overall.take(second, copies_max).is_some() {
            self.samples.lock().insert(topic, payload, now);
        }
    }

    /// Sorted by topic.
    pub fn samples(&self) -> Vec<Arc<PayloadSample>> {
        let mut samples = Vec::from_iter(self.samples.lock().by_topic.values().map(|(_, sample)| sample.clone()));
        samples.sort_by(|a, b| a.topic.cmp(&b.topic));
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_topic_is_sampled_and_cannot_crowd_out_a_quiet_one() {
        let payloads = RecentPayloads::default();
        let listed = || Vec::from_iter(payloads.samples().iter().map(|sample| sample.start[0]));
        for count in 0..10_000_u32 {
            payloads.offer("busy", &count.to_le_bytes(), Time::from_secs(1));
        }
        payloads.offer("quiet", &[7], Time::from_secs(1));
        assert_eq!(listed(), [3, 7]);
        payloads.offer("busy", &[9], Time::from_secs(2));
        assert_eq!(listed(), [9, 7]);
    }

    #[test]
    fn a_topic_that_is_heard_again_keeps_its_place() {
        let payloads = RecentPayloads::default();
        for number in 0..3000 {
            payloads.offer(&format!("once/{number:04}"), &[0], Time::from_secs(number));
            if number % 900 == 0 {
                payloads.offer("again", &[1], Time::from_secs(number));
            }
            assert_eq!(&*payloads.samples()[0].topic, "again");
        }
        assert_eq!(&*payloads.samples()[1].topic, "once/2001");
    }

    #[test]
    fn the_topics_heard_longest_ago_make_room() {
        let payloads = RecentPayloads::default();
        for (payload_bytes, kept) in [(1, TOPICS_MAX), (100_000, 63)] {
            for number in 0..3000 {
                payloads.offer(&format!("{number:04}"), &vec![0; payload_bytes], Time::from_secs(number));
            }
            let samples = payloads.samples();
            assert_eq!((samples.len(), &*samples[kept - 1].topic, samples[0].bytes), (kept, "2999", payload_bytes));
        }
    }
}
