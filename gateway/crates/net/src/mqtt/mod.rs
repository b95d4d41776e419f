//! The one adapter around rumqttc: a connection to somebody else's broker, in MQTT 5 or 3.1.1.
//!
//! A [`Link`] is one connection with an event loop of its own, and ends with its first error. So an acknowledgement
//! can never go out on a later connection, where its number might name another message. Requests never wait, which
//! could deadlock the task that polls, and [`Link::next`] is safe to cancel, which rumqttc's `poll` is not.
//! Reconnecting and resubscribing are the caller's job.

mod remote;
mod v3;
mod v5;

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};

pub use self::remote::{Remote, Version};

/// Publications that may wait for their acknowledgement.
pub const IN_FLIGHT_MAX: u16 = 1000;
/// There can be no more acknowledgements outstanding than packet identifiers, so this channel never fills.
const REQUESTS_MAX: usize = (1 << 16) + 2 * IN_FLIGHT_MAX as usize;
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT_S: u64 = 10;
/// The most that MQTT can frame.
const PACKET_BYTES_MAX: usize = (256 << 20) - 1;

/// How a client presents itself.
#[derive(Clone, Debug)]
pub struct Identity {
    pub client_id: String,
    /// Whether the broker keeps the session, and queues for it, between connections.
    pub persistent: bool,
    /// A topic and a payload, to be retained if the broker offers that.
    pub will: Option<(String, Vec<u8>)>,
}

impl Identity {
    /// The same for the same gateway and purpose, and within the 23 letters and digits that every broker takes.
    pub fn client_id(gateway_id: &str, purpose: &str) -> String {
        format!("millrace{:015x}", xxhash_rust::xxh3::xxh3_64(format!("{gateway_id}\0{purpose}").as_bytes()) >> 4)
    }
}

#[derive(Debug)]
pub struct Incoming {
    pub topic: String,
    pub payload: Bytes,
    /// It was sent because of the subscription, not because it is new.
    pub retained: bool,
    /// For [`Link::acknowledge`]; `None` at QoS 0.
    pub id: Option<u16>,
}

#[derive(Debug)]
pub enum Event {
    Message(Incoming),
    /// For each filter, in order, why it was refused, if it was.
    Subscribed(Vec<Option<String>>),
    /// The oldest QoS 1 publication that had no identifier went out under this one.
    Sent(u16),
    Acknowledged(u16, Result<(), Refused>),
    Disconnected,
}

/// A version 5 broker's reason for not taking a publication.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refused {
    pub reason: String,
    /// Whether the fault is the message's own, so that sending it again is pointless.
    pub for_good: bool,
}

/// What differs between rumqttc's two clients. Each answers false if its event loop is gone.
trait Client: Send + Sync {
    fn subscribe(&self, filters: &[String]) -> bool;
    fn publish(&self, topic: String, payload: Bytes, acknowledged: bool, retain: bool) -> bool;
    fn acknowledge(&self, id: u16) -> bool;
    fn disconnect(&self) -> bool;
}

pub struct Link {
    client: Box<dyn Client>,
    events: BoxStream<'static, Result<Event, String>>,
    /// The largest packet that the broker takes, as far as it says.
    pub packet_bytes_max: usize,
    may_retain: bool,
}

impl Link {
    /// Errors name neither the user nor the password.
    pub async fn connect(remote: &Remote, identity: &Identity) -> Result<Link, String> {
        if remote.version == Some(Version::V3) {
            return v3::connect(remote, identity).await;
        }
        match v5::connect(remote, identity).await {
            Err(failure) if failure.may_be_version && remote.version.is_none() => v3::connect(remote, identity).await,
            // The will goes with the first packet, before the broker can say what it offers.
            Err(failure) if failure.refuses_retain => {
                v5::connect(&remote.clone().without_retain(), identity).await.map_err(|failure| failure.message)
            }
            outcome => outcome.map_err(|failure| failure.message),
        }
    }

    /// At QoS 1: with rumqttc, QoS 2 can loop after a reconnection.
    pub fn subscribe(&self, filters: &[String]) -> Result<(), String> {
        requested(self.client.subscribe(filters))
    }

    /// At QoS 1. The caller keeps at most [`IN_FLIGHT_MAX`] unacknowledged.
    ///
    /// `retain` is dropped where the broker offers none, since asking for it would end the connection.
    pub fn publish(&self, topic: String, payload: Bytes, retain: bool) -> Result<(), String> {
        requested(self.client.publish(topic, payload, true, retain && self.may_retain))
    }

    /// At QoS 0.
    pub fn announce(&self, topic: String, payload: Bytes) -> Result<(), String> {
        requested(self.client.publish(topic, payload, false, false))
    }

    pub fn acknowledge(&mut self, id: u16) -> Result<(), String> {
        requested(self.client.acknowledge(id))
    }

    /// Requests and pings go out only while this is awaited.
    pub async fn next(&mut self) -> Result<Event, String> {
        self.events.next().await.unwrap_or_else(|| Err("the connection has ended".to_owned()))
    }

    /// An event that has already come.
    pub fn next_now(&mut self) -> Option<Result<Event, String>> {
        self.next().now_or_never()
    }

    /// Sends what was requested and says goodbye, so that the will stays unsent. It takes a second at most.
    pub async fn close(mut self) {
        if self.client.disconnect() {
            let flushed = async { while self.next().await.is_ok_and(|event| !matches!(event, Event::Disconnected)) {} };
            let _ = tokio::time::timeout(Duration::from_secs(1), flushed).await;
        }
    }
}

fn requested(taken: bool) -> Result<(), String> {
    if taken { Ok(()) } else { Err("the connection takes no more requests".to_owned()) }
}
