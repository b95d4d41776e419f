//! One client's side of the protocol: bytes and times go in, and bytes and batches come out.
//!
//! There is no I/O and no clock here. `connection` supplies both, and tests supply them just as well.

mod connect;
mod output;
mod publisher;
mod subscriber;

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::{MESSAGE_BYTES_MAX, Time};
use millrace_net::access::Grant;
use millrace_status::Source;
use rmqtt_codec::v5::{self, DisconnectReasonCode as Code, Packet};

pub use self::connect::{ConnectRequest, Refusal};
pub use self::output::Output;
pub use self::publisher::{Ack, Work};
use super::hub::{Handle, Will};
use super::rights;
use super::shared::Shared;
use super::wire::{self, Frame, Head, ProtocolError, Version};

/// For the topic and properties of a PUBLISH, and for the whole of any other packet.
const HEAD_BYTES_MAX: usize = 128 << 10;
/// A client that leaves this much of its answers unread is not read either.
const ANSWER_BYTES_MAX: usize = 256 << 10;
/// How long a client may stall in the middle of a packet, or leave its socket full.
pub const STALL_MAX: Duration = Duration::from_secs(30);
/// Past that allowance, a packet must keep coming at this rate.
const BYTES_PER_SECOND_MIN: u64 = 2048;

pub struct Session {
    shared: Arc<Shared>,
    version: Version,
    handle: Handle,
    grant: Arc<Grant>,
    pub source: Arc<Source>,
    keep_alive: Duration,
    /// What the client will take: messages unacknowledged, and bytes in a packet.
    window: usize,
    packet_bytes_max: usize,
    /// Whether anything can be waiting for it in the hub.
    listens: bool,
    /// The start of a packet whose end has not come.
    partial: Vec<u8>,
    /// What is still to come of a payload that was refused.
    skip_bytes: usize,
    heard: Instant,
    packet_started: Instant,
    pub output: Output,
    /// `Ok` if the client said goodbye.
    end: Option<Result<(), ProtocolError>>,
}

impl Session {
    /// Takes what one read gave. All the messages in it make one batch.
    pub fn feed(&mut self, input: &[u8], now: Instant, time: Time) -> Work {
        let mut work = Work::new(now, time);
        self.heard = now;
        let skipped = self.skip_bytes.min(input.len());
        self.skip_bytes -= skipped;
        let input = &input[skipped..];

        let mut partial = std::mem::take(&mut self.partial);
        if partial.is_empty() {
            // The usual case: packets are read where they lie, and only an unfinished one is copied.
            let used = self.take_packets(input, &mut work);
            self.begin_packet(&input[used..], now);
        } else {
            partial.extend_from_slice(input);
            match self.take_packets(&partial, &mut work) {
                0 => self.partial = partial,
                used => self.begin_packet(&partial[used..], now),
            }
        }
        self.announce_replies(&mut work);
        work
    }

    fn begin_packet(&mut self, start: &[u8], now: Instant) {
        self.partial = start.to_vec();
        self.packet_started = now;
    }

    /// Returns how many bytes it is done with.
    fn take_packets(&mut self, input: &[u8], work: &mut Work) -> usize {
        let mut used = 0;
        while self.end.is_none() {
            match self.take_packet(&input[used..], work) {
                Ok(Some(bytes)) => used += bytes,
                Ok(None) => return used,
                Err(error) => self.fail(error),
            }
        }
        input.len()
    }

    /// Returns how many bytes it has used, or `None` if the packet needs more.
    fn take_packet(&mut self, input: &[u8], work: &mut Work) -> Result<Option<usize>, ProtocolError> {
        let too_large =
            || ProtocolError::new(Code::PacketTooLarge, "a packet is larger than 128 KiB, apart from its payload");
        let Some(frame) = Frame::read(input)? else { return Ok(None) };
        let packet = &input[..frame.bytes().min(input.len())];
        let body = &packet[frame.header_bytes..];
        let whole = packet.len() == frame.bytes();
        if !frame.is_publish() {
            if frame.body_bytes > HEAD_BYTES_MAX {
                return Err(too_large());
            }
            if !whole {
                return Ok(None);
            }
            let decoded = wire::decode(self.version, packet).map_err(ProtocolError::malformed)?;
            self.control(decoded)?;
            return Ok(Some(packet.len()));
        }

        // A PUBLISH is judged by its head, so that a payload that is refused never has to be held.
        let head = match Head::read(frame, &body[..body.len().min(HEAD_BYTES_MAX)], self.version)? {
            Some(head) => head,
            None if body.len() >= HEAD_BYTES_MAX => return Err(too_large()),
            None if whole => return Err(ProtocolError::malformed("a PUBLISH ends before its payload starts")),
            None => return Ok(None),
        };
        // Version 3 could only acknowledge what is not stored, so a client with the wrong role is disconnected.
        rights::check_publisher(&self.grant).map_err(|why| ProtocolError::new(Code::NotAuthorized, why))?;
        let payload_bytes = frame.body_bytes - head.bytes;
        if payload_bytes > MESSAGE_BYTES_MAX {
            self.refuse_oversized(head, &body[head.bytes..], payload_bytes, work);
            self.skip_bytes = frame.bytes() - packet.len();
        } else if whole {
            self.publish(head, &body[head.bytes..], work)?;
        } else {
            return Ok(None);
        }
        Ok(Some(packet.len()))
    }

    fn control(&mut self, packet: Packet) -> Result<(), ProtocolError> {
        match packet {
            Packet::PingRequest => self.send(Packet::PingResponse),
            Packet::PublishRelease(release) => self.release(release.packet_id.get()),
            Packet::Subscribe(subscribe) => self.subscribe(subscribe)?,
            Packet::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe),
            Packet::PublishReceived(ack) if (ack.reason_code as u8) < 0x80 => self.received(ack.packet_id.get()),
            Packet::PublishAck(ack) | Packet::PublishReceived(ack) => self.delivered(ack.packet_id.get()),
            Packet::PublishComplete(ack) => self.delivered(ack.packet_id.get()),
            Packet::Disconnect(disconnect) => self.goodbye(&disconnect),
            _ => return Err(ProtocolError::new(Code::ProtocolError, "a packet that a connected client must not send")),
        }
        Ok(())
    }

    fn goodbye(&mut self, disconnect: &v5::Disconnect) {
        self.end = Some(Ok(()));
        let mut hub = self.shared.hub.lock();
        let expiry_max = hub.limits.session_expiry;
        let Some(state) = hub.session_state(self.handle) else { return };
        if disconnect.reason_code == Code::NormalDisconnection {
            state.will = None;
        }
        if let Some(seconds) = disconnect.session_expiry_interval_secs.filter(|_| !state.expiry.is_zero()) {
            state.expiry = Duration::from_secs(seconds.into()).min(expiry_max);
        }
    }

    fn send(&mut self, packet: Packet) {
        wire::encode(self.version, packet, &mut self.output.tail);
    }

    /// Ends the connection for a reason of the broker's. The first reason stands.
    pub fn fail(&mut self, error: ProtocolError) {
        self.end.get_or_insert(Err(error));
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn listens(&self) -> bool {
        self.listens
    }

    pub fn wants_input(&self) -> bool {
        self.output.tail.len() < ANSWER_BYTES_MAX
    }

    /// The bytes of an unfinished packet.
    pub fn held_bytes(&self) -> usize {
        self.partial.len()
    }

    /// The size of the unfinished packet, once its header has come.
    pub fn packet_bytes(&self) -> usize {
        Frame::read(&self.partial).ok().flatten().map_or(0, Frame::bytes)
    }

    /// The size of the unfinished packet if `bytes` more will finish it, else 0.
    pub fn completed_by(&self, bytes: usize) -> usize {
        let size = self.packet_bytes();
        if self.partial.len() + bytes >= size { size } else { 0 }
    }

    /// The time for which the broker did not read is not the client's silence.
    pub fn extend_deadline(&mut self, pause: Duration) {
        self.heard += pause;
        self.packet_started += pause;
    }

    /// When the client will have been silent or slow for too long.
    pub fn deadline(&self) -> Instant {
        // MQTT allows one and a half times the keep-alive.
        let silence = self.heard + self.keep_alive + self.keep_alive / 2;
        if self.partial.is_empty() && self.skip_bytes == 0 {
            return silence;
        }
        // A large packet may take longer, but a trickle of bytes must not hold a connection for ever.
        let earned = Duration::from_secs(self.partial.len() as u64 / BYTES_PER_SECOND_MIN);
        silence.min(self.heard.min(self.packet_started + earned) + STALL_MAX)
    }

    /// Ends the connection if its deadline has passed or its token is gone.
    pub fn check(&mut self, now: Instant) {
        if self.grant.revoked.is_cancelled() {
            self.fail(ProtocolError::revoked());
        } else if now >= self.deadline() {
            let why = if self.partial.is_empty() { "was silent past its keep-alive" } else { "stalled in a packet" };
            self.fail(ProtocolError::new(Code::KeepAliveTimeout, format!("the client {why}")));
        }
    }

    /// Lets go of the session. Returns the will if it is due. When the broker stops, the will is deferred.
    pub fn leave(&mut self, now: Instant) -> Option<Will> {
        self.partial = Vec::new();
        let stopping = matches!(&self.end, Some(Err(error)) if error.code == Code::ServerShuttingDown);
        let mut hub = self.shared.hub.lock();
        if stopping {
            hub.defer_will(self.handle, now);
        }
        hub.leave(self.handle, now)
    }

    /// Tells the client and `/sources` why the broker ended the connection, if it did. Nothing may be sent after it.
    pub fn explain(&mut self) {
        let Some(Err(error)) = self.end.clone() else { return };
        if error.code != Code::ServerShuttingDown {
            self.source.error(&error.message);
        }
        let reason_string = (self.packet_bytes_max > error.message.len() + 16).then(|| error.message.into());
        self.send(v5::Disconnect { reason_string, ..v5::Disconnect::new(error.code) }.into());
    }
}
