//! MQTT packets as bytes. Version 3 packets are lifted to their version 5 form, so the rest of the broker knows one.
//!
//! `rmqtt-codec` reads and writes packets, but is handed only whole ones, each in a buffer of its own: left to itself
//! it reserves whatever size a packet declares, and its slices keep the whole read buffer alive. The head of a PUBLISH
//! is read here, in place, which costs no allocation and lets an oversized payload be skipped.

mod leniency;

use bytes::{BufMut, BytesMut};
use millrace_decode::topic;
use rmqtt_codec::error::DecodeError;
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::{DisconnectReasonCode as Code, Packet, PublishProperties};
use rmqtt_codec::{v3, v5};
use tokio_util::codec::{Decoder, Encoder};

pub use self::leniency::NO_EXPIRY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V31,
    V311,
    V5,
}

/// Why the broker ends a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProtocolError {
    pub code: Code,
    pub message: String,
}

impl ProtocolError {
    pub fn new(code: Code, message: impl Into<String>) -> ProtocolError {
        ProtocolError { code, message: message.into() }
    }

    pub fn revoked() -> ProtocolError {
        ProtocolError::new(Code::NotAuthorized, "the config's tokens changed: connect again")
    }

    pub fn malformed(what: impl std::fmt::Display) -> ProtocolError {
        ProtocolError::new(Code::MalformedPacket, format!("malformed packet: {what}"))
    }
}

/// A packet's fixed header.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub first: u8,
    pub header_bytes: usize,
    pub body_bytes: usize,
}

impl Frame {
    pub const CONNECT: u8 = 0x10;

    /// `None` until the header is whole.
    pub fn read(bytes: &[u8]) -> Result<Option<Frame>, ProtocolError> {
        let Some((&first, rest)) = bytes.split_first() else { return Ok(None) };
        Ok(read_length(rest)?.map(|(body_bytes, width)| Frame { first, header_bytes: 1 + width, body_bytes }))
    }

    pub fn is_publish(self) -> bool {
        self.first >> 4 == 3
    }

    pub fn bytes(self) -> usize {
        self.header_bytes + self.body_bytes
    }
}

/// MQTT's variable byte integer, and how many bytes it takes. `None` until it is whole.
fn read_length(bytes: &[u8]) -> Result<Option<(usize, usize)>, ProtocolError> {
    let mut length = 0;
    for (index, &byte) in bytes.iter().take(4).enumerate() {
        length |= usize::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((length, index + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(ProtocolError::malformed("its length takes more than four bytes")) }
}

pub fn write_length(mut length: usize, out: &mut BytesMut) {
    while length >= 0x80 {
        out.put_u8(length as u8 | 0x80);
        length >>= 7;
    }
    out.put_u8(length as u8);
}

/// All of a PUBLISH but its payload.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub topic: &'a str,
    pub qos: QoS,
    pub retain: bool,
    /// The client may have sent it before.
    pub dup: bool,
    /// 0 at QoS 0.
    pub id: u16,
    /// With their length in front; empty if there are none.
    properties: &'a [u8],
    pub bytes: usize,
}

impl<'a> Head<'a> {
    /// `None` if `body` ends before the head does.
    pub fn read(frame: Frame, body: &'a [u8], version: Version) -> Result<Option<Head<'a>>, ProtocolError> {
        let qos = QoS::try_from(frame.first >> 1 & 3).map_err(|_| ProtocolError::malformed("there is no QoS 3"))?;
        let Some((length, rest)) = body.split_first_chunk() else { return Ok(None) };
        let Some((topic, mut rest)) = rest.split_at_checked(u16::from_be_bytes(*length).into()) else {
            return Ok(None);
        };
        let mut id = 0;
        if qos != QoS::AtMostOnce {
            let Some((number, after)) = rest.split_first_chunk() else { return Ok(None) };
            id = u16::from_be_bytes(*number);
            rest = after;
            if id == 0 {
                return Err(ProtocolError::malformed("a packet identifier is 0"));
            }
        }
        let mut properties = &[][..];
        if version == Version::V5 {
            let Some((length, width)) = read_length(rest)? else { return Ok(None) };
            let Some((all, after)) = rest.split_at_checked(width + length) else { return Ok(None) };
            if length > 0 {
                properties = all;
            }
            rest = after;
        }
        let topic = str::from_utf8(topic).map_err(|_| ProtocolError::malformed("a topic is not UTF-8"))?;
        let (retain, dup) = (frame.first & 1 != 0, frame.first & 8 != 0);
        Ok(Some(Head { topic, qos, retain, dup, id, properties, bytes: body.len() - rest.len() }))
    }

    pub fn properties(&self) -> Result<Option<Box<PublishProperties>>, ProtocolError> {
        if self.properties.is_empty() {
            return Ok(None);
        }
        // The codec reads properties only as part of a packet.
        let mut packet = BytesMut::from(&[0x30][..]);
        write_length(2 + self.properties.len(), &mut packet);
        packet.put_u16(0);
        let properties_at = packet.len();
        packet.put_slice(self.properties);
        leniency::mend_expiry(&mut packet[properties_at..]);
        let Packet::Publish(publish) = decode(Version::V5, &packet).map_err(ProtocolError::malformed)? else {
            return Ok(None);
        };
        match publish.properties {
            Some(properties) if properties.topic_alias.is_some() => {
                Err(ProtocolError::new(Code::TopicAliasInvalid, "the broker offers no topic aliases"))
            }
            Some(properties) if !properties.subscription_ids.is_empty() => {
                Err(ProtocolError::new(Code::ProtocolError, "a client's PUBLISH carries a subscription identifier"))
            }
            properties => Ok(properties.map(Box::new)),
        }
    }
}

pub fn check_topic(name: &str) -> Result<(), ProtocolError> {
    topic::check_name(name).map_err(|message| ProtocolError::new(Code::TopicNameInvalid, message))
}

/// The version that the body of a CONNECT asks for. One that is not known is answered as version 3.1.1.
pub fn version_of(connect: &[u8]) -> Version {
    if connect.starts_with(b"\0\x04MQTT\x05") {
        Version::V5
    } else if connect.starts_with(b"\0\x06MQIsdp") {
        Version::V31
    } else {
        Version::V311
    }
}

/// Reads one whole packet.
pub fn decode(version: Version, packet: &[u8]) -> Result<Packet, DecodeError> {
    let mut packet = BytesMut::from(packet);
    leniency::mend(version, &mut packet);
    let decoded = match version {
        Version::V5 => v5::Codec::default().decode(&mut packet)?.map(|(packet, _)| packet),
        Version::V31 | Version::V311 => v3::Codec::default().decode(&mut packet)?.and_then(|(packet, _)| lift(packet)),
    };
    decoded.ok_or(DecodeError::UnsupportedPacketType)
}

fn lift(packet: v3::Packet) -> Option<Packet> {
    let ack = |packet_id| v5::PublishAck { packet_id, ..Default::default() };
    let release = |packet_id| v5::PublishAck2 { packet_id, ..Default::default() };
    Some(match packet {
        v3::Packet::Connect(connect) => Packet::from(v5::Connect {
            clean_start: connect.clean_session,
            session_expiry_interval_secs: if connect.clean_session { 0 } else { u32::MAX },
            keep_alive: connect.keep_alive,
            client_id: connect.client_id,
            username: connect.username,
            password: connect.password,
            last_will: connect.last_will.map(|will| v5::LastWill {
                qos: will.qos,
                retain: will.retain,
                topic: will.topic,
                message: will.message,
                will_delay_interval_sec: None,
                correlation_data: None,
                message_expiry_interval: None,
                content_type: None,
                user_properties: Vec::new(),
                is_utf8_payload: None,
                response_topic: None,
            }),
            ..Default::default()
        }),
        v3::Packet::PublishAck { packet_id } => Packet::PublishAck(ack(packet_id)),
        v3::Packet::PublishReceived { packet_id } => Packet::PublishReceived(ack(packet_id)),
        v3::Packet::PublishRelease { packet_id } => Packet::PublishRelease(release(packet_id)),
        v3::Packet::PublishComplete { packet_id } => Packet::PublishComplete(release(packet_id)),
        v3::Packet::Subscribe { packet_id, topic_filters } => {
            let options = |(filter, qos)| (filter, v5::SubscriptionOptions { qos, ..Default::default() });
            let topic_filters = topic_filters.into_iter().map(options).collect();
            Packet::Subscribe(v5::Subscribe { packet_id, id: None, user_properties: Vec::new(), topic_filters })
        }
        v3::Packet::Unsubscribe { packet_id, topic_filters } => {
            Packet::Unsubscribe(v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters })
        }
        v3::Packet::PingRequest => Packet::PingRequest,
        v3::Packet::Disconnect => Packet::Disconnect(v5::Disconnect::default()),
        _ => return None,
    })
}

/// Appends a packet, unless the version has no such packet or the codec cannot write it.
pub fn encode(version: Version, packet: Packet, out: &mut BytesMut) {
    let start = out.len();
    let written = match version {
        Version::V5 => v5::Codec::default().encode(packet, out),
        Version::V31 | Version::V311 => lower(packet).map_or(Ok(()), |packet| v3::Codec::default().encode(packet, out)),
    };
    if written.is_err() {
        out.truncate(start);
    }
}

fn lower(packet: Packet) -> Option<v3::Packet> {
    use v3::ConnectAckReason as Old;
    use v5::ConnectAckReason as New;
    Some(match packet {
        Packet::ConnectAck(ack) => v3::Packet::ConnectAck(v3::ConnectAck {
            session_present: ack.session_present,
            return_code: match ack.reason_code {
                New::Success => Old::ConnectionAccepted,
                New::UnsupportedProtocolVersion => Old::UnacceptableProtocolVersion,
                New::ClientIdentifierNotValid => Old::IdentifierRejected,
                New::BadUserNameOrPassword => Old::BadUserNameOrPassword,
                New::NotAuthorized | New::BadAuthenticationMethod => Old::NotAuthorized,
                _ => Old::ServiceUnavailable,
            },
        }),
        Packet::Publish(publish) => v3::Packet::Publish(publish),
        Packet::SubscribeAck(ack) => {
            let granted = |code| {
                QoS::try_from(code as u8).map_or(v3::SubscribeReturnCode::Failure, v3::SubscribeReturnCode::Success)
            };
            v3::Packet::SubscribeAck { packet_id: ack.packet_id, status: ack.status.into_iter().map(granted).collect() }
        }
        Packet::UnsubscribeAck(ack) => v3::Packet::UnsubscribeAck { packet_id: ack.packet_id },
        Packet::PingResponse => v3::Packet::PingResponse,
        _ => return None,
    })
}

/// The start of a PUBLISH whose payload the caller sends after it, so that subscribers can share one copy.
pub fn encode_head(version: Version, head: Publish, payload_bytes: usize) -> Option<BytesMut> {
    let mut bare = BytesMut::new();
    encode(version, Packet::from(head), &mut bare);
    let frame = Frame::read(&bare).ok()??;
    let mut out = BytesMut::with_capacity(bare.len() + 3);
    out.put_u8(frame.first);
    write_length(frame.body_bytes + payload_bytes, &mut out);
    out.put_slice(&bare[frame.header_bytes..]);
    Some(out)
}

/// The four packets that step a message through QoS 1 or 2, by their first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Ack = 0x40,
    Received = 0x50,
    Release = 0x62,
    Complete = 0x70,
}

/// Version 3 has no place for the `reason`.
pub fn encode_step(version: Version, step: Step, id: u16, reason: u8, out: &mut BytesMut) {
    let [high, low] = id.to_be_bytes();
    if version == Version::V5 && reason != 0 {
        out.put_slice(&[step as u8, 3, high, low, reason]);
    } else {
        out.put_slice(&[step as u8, 2, high, low]);
    }
}
