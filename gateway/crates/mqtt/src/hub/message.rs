//! A published message as subscribers share it, and the account of the memory that such messages hold.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use millrace_memory::{Memory, Purpose, Reservation};
use millrace_model::codec::{Corrupt, Decoded};
use parking_lot::Mutex;
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::PublishProperties;

use crate::wire::{self, Frame, Head, NO_EXPIRY, Version};

#[derive(Clone, Debug)]
pub struct Message {
    pub topic: Box<str>,
    pub payload: Box<[u8]>,
    pub qos: QoS,
    pub retain: bool,
    pub properties: Option<Box<PublishProperties>>,
}

impl Message {
    /// A copy, which does not keep the buffer that it was read from alive.
    pub fn new(topic: &str, payload: &[u8], qos: QoS, retain: bool) -> Message {
        Message { topic: topic.into(), payload: payload.into(), qos, retain, properties: None }
    }

    /// Its PUBLISH, without the payload.
    pub fn head(&self) -> Publish {
        Publish {
            dup: false,
            retain: self.retain,
            qos: self.qos,
            topic: (*self.topic).into(),
            packet_id: (self.qos != QoS::AtMostOnce).then_some(NonZeroU16::MIN),
            payload: Bytes::new(),
            properties: self.properties.as_deref().cloned(),
        }
    }

    /// Appends its stored form, which is a PUBLISH of version 5.
    pub fn put_packet(&self, out: &mut Vec<u8>) {
        if let Some(head) = wire::encode_head(Version::V5, self.head(), self.payload.len()) {
            out.extend_from_slice(&head);
            out.extend_from_slice(&self.payload);
        }
    }

    pub fn from_packet(packet: &[u8]) -> Decoded<Message> {
        let frame = Frame::read(packet).ok().flatten().filter(|frame| frame.bytes() == packet.len()).ok_or(Corrupt)?;
        let body = &packet[frame.header_bytes..];
        let head = Head::read(frame, body, Version::V5).ok().flatten().ok_or(Corrupt)?;
        let properties = head.properties().map_err(|_| Corrupt)?;
        Ok(Message { properties, ..Message::new(head.topic, &body[head.bytes..], head.qos, head.retain) })
    }

    fn memory_bytes(&self) -> usize {
        let properties = self.properties.as_ref().map_or(0, |properties| {
            let texts = properties.content_type.iter().chain(&properties.response_topic).map(|text| text.len());
            let pairs = properties.user_properties.iter().map(|pair| size_of_val(pair) + pair.0.len() + pair.1.len());
            let correlation = properties.correlation_data.iter().map(Bytes::len);
            size_of::<PublishProperties>() + texts.chain(pairs).chain(correlation).sum::<usize>()
        });
        size_of::<SharedMessage>() + self.topic.len() + self.payload.len() + properties
    }
}

/// The memory budget is told in steps of this size, which spares most messages its lock.
const STEP_BYTES: usize = 64 << 10;

/// Bytes held, by however many owners.
#[derive(Clone, Debug)]
pub struct Account(Arc<Balance>);

#[derive(Debug)]
struct Balance {
    bytes: AtomicUsize,
    reservation: Mutex<Reservation>,
    messages: AtomicU64,
}

impl Account {
    pub fn new(memory: &Memory) -> Account {
        let reservation = Mutex::new(memory.charge(Purpose::Broker, 0));
        Account(Arc::new(Balance { bytes: AtomicUsize::new(0), reservation, messages: AtomicU64::new(0) }))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Ordering::Relaxed)
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        let before = self.0.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.report(before, before + bytes);
        Charge { account: self.clone(), bytes }
    }

    fn report(&self, before: usize, after: usize) {
        if before / STEP_BYTES != after / STEP_BYTES {
            let mut reservation = self.0.reservation.lock();
            reservation.resize(self.bytes() / STEP_BYTES * STEP_BYTES);
        }
    }
}

/// Counts in its account until it is dropped.
#[derive(Debug)]
pub struct Charge {
    account: Account,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        let before = self.account.0.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.account.report(before, before - self.bytes);
    }
}

/// The one copy of a message that all queues and the retained set share. It is in the account until the last lets go.
#[derive(Debug)]
pub struct SharedMessage {
    pub message: Message,
    pub expires: Option<Instant>,
    /// It tells the message from others in the journal.
    pub number: u64,
    charge: Charge,
}

impl SharedMessage {
    pub fn new(message: Message, account: &Account, now: Instant) -> Arc<SharedMessage> {
        let lifetime = message.properties.as_ref().and_then(|properties| properties.message_expiry_interval);
        let lifetime = lifetime.filter(|seconds| *seconds != NO_EXPIRY);
        let expires = lifetime.and_then(|seconds| now.checked_add(Duration::from_secs(seconds.get().into())));
        SharedMessage::expiring(message, expires, account)
    }

    pub fn expiring(message: Message, expires: Option<Instant>, account: &Account) -> Arc<SharedMessage> {
        let number = account.0.messages.fetch_add(1, Ordering::Relaxed);
        Arc::new(SharedMessage { charge: account.charge(message.memory_bytes()), message, expires, number })
    }

    pub fn memory_bytes(&self) -> usize {
        self.charge.bytes
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.expires.is_some_and(|expires| now >= expires)
    }

    /// The payload without a copy. It stays in the account until the last socket has taken it.
    pub fn shared_payload(self: &Arc<SharedMessage>) -> Bytes {
        struct Payload(Arc<SharedMessage>);
        impl AsRef<[u8]> for Payload {
            fn as_ref(&self) -> &[u8] {
                &self.0.message.payload
            }
        }
        Bytes::from_owner(Payload(self.clone()))
    }
}
