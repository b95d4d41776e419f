//! A run of messages on its way into the store, from a client of the broker or from another broker alike.
//!
//! An [`Intake`] decodes messages into one batch. Submitting it gives a [`Storing`], which resolves once it is on disk.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use millrace_decode::{Decoder, Message, topic};
use millrace_memory::{Memory, Reservation};
use millrace_model::{Batch, MESSAGE_BYTES_MAX, Time, quote};
use millrace_net::access::Grant;
use millrace_status::{Source, Status};
use millrace_store::engine::{Inlet, StoreError, Ticket, Urgency};

use super::rights;
use super::settings::MqttSettings;
use super::shared::SMALL_MESSAGE_BYTES_MAX;

/// More of a payload than `/sources` shows.
const EXCERPT_BYTES: usize = 600;
/// Of the writer's rejections in one batch, this many are listed. All are counted.
const SHOWN_MAX: usize = 3;

/// What the config makes of a topic. A reload replaces it whole, so an intake takes hold of it only once.
pub struct Mapping {
    pub decoder: Decoder,
    /// The prefix of the topics that the gateway publishes itself.
    pub published: Option<String>,
    /// It keeps a sample of each topic's payloads.
    pub status: Status,
    pub memory: Memory,
}

impl Mapping {
    pub fn new(decoder: Decoder, settings: &MqttSettings, status: &Status, memory: &Memory) -> Mapping {
        Mapping { decoder, published: settings.publish.clone(), status: status.clone(), memory: memory.clone() }
    }

    /// Whether a message on this topic is taken at all. Another broker's come without a grant.
    pub fn check_topic(&self, grant: Option<&Grant>, name: &str) -> Result<(), String> {
        if self.published.as_ref().is_some_and(|prefix| topic::is_within(name, prefix)) {
            return Err(format!("the topic {} is under `mqtt.publish`, where only the gateway publishes", quote(name)));
        }
        grant.map_or(Ok(()), |grant| rights::check_topic(grant, name))
    }
}

/// Gathers messages into one batch.
pub struct Intake {
    mapping: Arc<Mapping>,
    source: Arc<Source>,
    now: Time,
    batch: Batch,
    messages: u64,
    /// Those that were not meant to give a reading.
    excused: u64,
    bytes: u64,
    first: Excerpt,
    /// What the decoder wants published in return.
    pub replies: Vec<(String, Vec<u8>)>,
}

impl Intake {
    pub fn new(mapping: Arc<Mapping>, source: Arc<Source>, now: Time) -> Intake {
        Intake {
            mapping,
            source,
            now,
            batch: Batch::default(),
            messages: 0,
            excused: 0,
            bytes: 0,
            first: Excerpt::default(),
            replies: Vec::new(),
        }
    }

    /// Takes a message from another broker.
    pub fn take(&mut self, topic: &str, payload: &[u8], replayed: bool) {
        if self.admit(None, topic, payload) {
            self.decode(topic, payload, replayed);
        }
    }

    /// False if the topic is closed to the sender, which is counted and listed.
    fn admit(&mut self, grant: Option<&Grant>, topic: &str, payload: &[u8]) -> bool {
        self.mapping.status.payloads().offer(topic, payload, self.now);
        let Err(reason) = self.mapping.check_topic(grant, topic) else { return true };
        self.count(payload.len());
        self.reject(topic, payload, &reason);
        false
    }

    /// A message that cannot be read is counted and listed.
    fn decode(&mut self, topic: &str, payload: &[u8], replayed: bool) {
        if payload.len() > MESSAGE_BYTES_MAX {
            return self.refuse_oversized(topic, payload, payload.len());
        }
        if self.messages == 0 {
            self.first = Excerpt::new(topic, payload);
        }
        self.count(payload.len());
        let message = Message { topic, payload, replayed, now: self.now };
        let items_before = self.batch.len();
        let outcome = self.mapping.decoder.decode(message, &mut self.batch);
        if payload.len() > SMALL_MESSAGE_BYTES_MAX && self.exceeds_memory() {
            self.batch.truncate(items_before);
            return self.reject(topic, payload, &self.mapping.memory.refuse_message());
        }
        let gave_nothing = self.batch.len() == items_before && outcome.rejection.is_none();
        self.excused += u64::from(gave_nothing && self.mapping.decoder.may_give_nothing(message));
        self.batch.end_message();
        if let Some(reason) = outcome.rejection {
            self.source.show_rejected(topic, payload, &reason);
        }
        self.replies.extend(outcome.replies);
    }

    fn exceeds_memory(&self) -> bool {
        self.mapping.memory.message_bytes_max().is_some_and(|bytes_max| self.batch.commit_bytes() > bytes_max)
    }

    /// Takes a message from a token's holder. False if it reaches beyond the token's rights and was refused whole.
    pub fn take_from(&mut self, grant: &Grant, topic: &str, payload: &[u8]) -> bool {
        if !self.admit(Some(grant), topic, payload) {
            return false;
        }
        let Some(prefix) = &grant.prefix else {
            self.decode(topic, payload, false);
            return true;
        };
        let outside = || format!("this token writes only under {}, not to the topic {}", quote(prefix), quote(topic));
        let first_item = self.batch.len();
        let sparkplug = self.mapping.decoder.sparkplug_prefix(topic);
        let verdict = if sparkplug.as_ref().is_some_and(|names| !names.starts_with(prefix)) {
            // Decoding it would change what is known of another node's aliases.
            self.count(payload.len());
            Err(outside())
        } else {
            self.decode(topic, payload, false);
            // Subscribers get a message even if it names no sensor, so then its topic is what counts.
            let named = self.batch.len() > first_item || sparkplug.is_some() || topic.starts_with(prefix);
            if named { grant.confine(&self.batch, first_item) } else { Err(outside()) }
        };
        if let Err(reason) = &verdict {
            self.batch.truncate(first_item);
            self.reject(topic, payload, reason);
        }
        verdict.is_ok()
    }

    pub fn refuse_oversized(&mut self, topic: &str, start: &[u8], payload_bytes: usize) {
        self.count(payload_bytes);
        self.reject(topic, start, &format!("the payload has {payload_bytes} bytes, and the limit is 16 MiB"));
    }

    fn count(&mut self, payload_bytes: usize) {
        self.messages += 1;
        self.bytes += payload_bytes as u64;
    }

    fn reject(&mut self, topic: &str, payload: &[u8], reason: &str) {
        self.batch.receipt.rejected += 1;
        self.source.show_rejected(topic, payload, reason);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    #[cfg(test)]
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Hands the batch to the writer, waiting for room in its queue. A large message was decoded under `reservation`.
    ///
    /// The batch stays in its box while it waits, which keeps each client's task small.
    pub async fn submit(
        mut self: Box<Self>,
        inlet: &Inlet,
        urgency: Urgency,
        received: Instant,
        mut reservation: Option<Reservation>,
    ) -> Storing {
        self.batch.received = Some(received);
        self.source.excuse(self.excused);
        self.source.saw(self.messages, self.bytes);
        // These were listed with their payloads. Any in the writer's receipt are then the writer's own.
        self.batch.receipt.errors.clear();
        if self.batch.is_empty() {
            self.source.settle(&self.batch.receipt);
            return Storing { ticket: None, source: self.source, lone: Excerpt::default() };
        }
        if let Some(reservation) = &mut reservation {
            reservation.resize(self.batch.commit_bytes());
        }
        let room = inlet.room_for(&mut self.batch, reservation).await;
        let ticket = Some(inlet.hand_over(self.batch, urgency, room));
        let lone = if self.messages == 1 { self.first } else { Excerpt::default() };
        Storing { ticket, source: self.source, lone }
    }
}

/// A message's topic and the start of its payload, in one allocation.
#[derive(Default)]
struct Excerpt {
    bytes: Vec<u8>,
    topic_bytes: usize,
}

impl Excerpt {
    fn new(topic: &str, payload: &[u8]) -> Excerpt {
        let start = &payload[..payload.len().min(EXCERPT_BYTES)];
        Excerpt { bytes: [topic.as_bytes(), start].concat(), topic_bytes: topic.len() }
    }

    fn show_rejected(&self, source: &Source, reason: &str) {
        let (topic, payload) = self.bytes.split_at(self.topic_bytes);
        source.show_rejected(&String::from_utf8_lossy(topic), payload, reason);
    }
}

/// Resolves to `Ok` once the messages may be acknowledged.
pub struct Storing {
    ticket: Option<Ticket>,
    source: Arc<Source>,
    /// Empty unless there was only one message: the receipt does not say which one it rejects.
    lone: Excerpt,
}

impl Future for Storing {
    type Output = Result<(), StoreError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(ticket) = &mut self.ticket else { return Poll::Ready(Ok(())) };
        let receipt = ready!(Pin::new(ticket).poll(context))?;
        for error in receipt.errors.iter().take(SHOWN_MAX) {
            // Of several messages, only one that was text for a sensor of numbers can still be told.
            let text = receipt.untaken_text.as_deref().filter(|text| text.rejection.as_ref() == Some(&error.message));
            match text.filter(|_| self.lone.bytes.is_empty()) {
                Some(text) => self.source.show_rejected(&text.sensor, text.text.as_bytes(), &error.message),
                None => self.lone.show_rejected(&self.source, &error.message),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// Runs work that is long in proportion to `bytes` without holding up the other tasks of this thread.
pub fn block_if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    const BRIEF_BYTES_MAX: usize = 1 << 20;
    let threaded = || tokio::runtime::Handle::current().runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread;
    if bytes > BRIEF_BYTES_MAX && threaded() { tokio::task::block_in_place(work) } else { work() }
}
