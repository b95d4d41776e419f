//! The start of a connection: reading its CONNECT, and welcoming or refusing it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use millrace_model::MESSAGE_BYTES_MAX;
use millrace_net::access::{Credentials, Denied, Grant};
use millrace_status::Source;
use rmqtt_codec::error::DecodeError;
use rmqtt_codec::v5::{self, ConnectAckReason as Code, Packet, PublishProperties};

use super::{HEAD_BYTES_MAX, Output, Session};
use crate::hub::{IN_FLIGHT_MAX, Message, NewConnection, Signal, Will, client_source};
use crate::shared::Shared;
use crate::wire::{self, Frame, Version};

/// With its will and its password.
const CONNECT_BYTES_MAX: usize = 16 << 10;
const CLIENT_ID_BYTES_MAX: usize = 255;
/// For a client that asks for no keep-alive, whose socket might otherwise outlive it for ever.
const KEEP_ALIVE_DEFAULT_S: u16 = u16::MAX;

/// Why a client is not let in, and the packet that tells it so, if it speaks MQTT at all.
#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    pub packet: BytesMut,
}

impl Refusal {
    fn silent(message: impl Into<String>) -> Refusal {
        Refusal { message: message.into(), packet: BytesMut::new() }
    }

    fn new(version: Version, reason_code: Code, message: impl Into<String>) -> Refusal {
        let mut refusal = Refusal::silent(message);
        let reason_string = Some(refusal.message.as_str().into());
        let ack = v5::ConnectAck { reason_code, reason_string, ..Default::default() };
        wire::encode(version, ack.into(), &mut refusal.packet);
        refusal
    }
}

/// A CONNECT.
pub struct ConnectRequest {
    version: Version,
    connect: Box<v5::Connect>,
    /// Its length. A client may send more behind it without waiting for the answer.
    pub bytes: usize,
}

impl ConnectRequest {
    /// `None` until the packet is whole.
    pub fn read(input: &[u8]) -> Result<Option<ConnectRequest>, Refusal> {
        match input.first() {
            None | Some(&Frame::CONNECT) => {}
            Some(0x16) => return Err(Refusal::silent("the client speaks TLS, and `[mqtt.tls]` is not set")),
            Some(_) => return Err(Refusal::silent("the first packet is not an MQTT CONNECT")),
        }
        let Some(frame) = Frame::read(input).map_err(|error| Refusal::silent(error.message))? else { return Ok(None) };
        if frame.body_bytes > CONNECT_BYTES_MAX {
            return Err(Refusal::silent("the CONNECT is larger than 16 KiB"));
        }
        let Some(packet) = input.get(..frame.bytes()) else { return Ok(None) };
        let version = wire::version_of(&packet[frame.header_bytes..]);
        let (code, message) = match wire::decode(version, packet) {
            Ok(Packet::Connect(connect)) => return Ok(Some(ConnectRequest { version, connect, bytes: frame.bytes() })),
            Err(DecodeError::UnsupportedProtocolLevel) => {
                (Code::UnsupportedProtocolVersion, "the broker speaks MQTT 3.1, 3.1.1 and 5")
            }
            Err(DecodeError::InvalidClientId) => (Code::ClientIdentifierNotValid, "a session needs a client id"),
            _ => return Err(Refusal::silent("the CONNECT is malformed")),
        };
        Err(Refusal::new(version, code, message))
    }

    pub fn credentials(&self) -> Credentials<'_> {
        match (self.connect.username.as_deref(), self.connect.password.as_deref()) {
            (None, None) => Credentials::None,
            (None, Some(secret)) => Credentials::Secret(secret),
            (Some(name), secret) => Credentials::Login { name, secret: secret.unwrap_or_default() },
        }
    }

    /// The client id and the user name that it gives.
    pub fn names(&self) -> (String, Option<String>) {
        (self.connect.client_id.to_string(), self.connect.username.as_ref().map(ToString::to_string))
    }

    /// For a request that is well formed and cannot be served, whoever makes it.
    fn check(&self) -> Result<(), Refusal> {
        let (code, message) = if self.connect.client_id.len() > CLIENT_ID_BYTES_MAX {
            (Code::ClientIdentifierNotValid, "the client id is longer than 255 bytes")
        } else if self.connect.auth_method.is_some() {
            (Code::BadAuthenticationMethod, "the broker takes only a user name and a password")
        } else {
            return Ok(());
        };
        Err(Refusal::new(self.version, code, message))
    }

    pub fn deny(&self, denied: Denied) -> Refusal {
        let code = match denied {
            Denied::Missing => Code::NotAuthorized,
            Denied::Wrong => Code::BadUserNameOrPassword,
            Denied::Throttled => Code::ConnectionRateExceeded,
        };
        Refusal::new(self.version, code, denied.to_string())
    }

    /// Opens or resumes the client's session. A will that comes with it is a predecessor's, and must go out first.
    pub fn welcome(
        self,
        shared: Arc<Shared>,
        (peer, grant): (IpAddr, Arc<Grant>),
        signal: Arc<Signal>,
        now: Instant,
    ) -> Result<(Session, Option<Will>), Refusal> {
        self.check()?;
        let ConnectRequest { version, connect, .. } = self;
        let assigned = connect.client_id.is_empty().then(|| format!("auto-{:032x}", fastrand::u128(..)));
        let shown = if assigned.is_some() { peer.to_string() } else { connect.client_id.to_string() };
        let source = client_source(&shared.status, &grant, &shown);
        let will = connect.last_will.map(|will| read_will(will, version, &shared, &grant, &source)).transpose()?;

        let mut hub = shared.hub.lock();
        let asked = Duration::from_secs(connect.session_expiry_interval_secs.into());
        let expiry = asked.min(hub.limits.session_expiry);
        let new_connection = NewConnection {
            client_id: assigned.as_deref().unwrap_or(&connect.client_id).into(),
            grant: grant.clone(),
            clean: connect.clean_start,
            expiry,
            will,
            source: source.clone(),
            signal,
        };
        let Some(welcome) = hub.connect(new_connection, now) else {
            let message = format!("the broker has its {} clients: raise `mqtt.clients_max`", hub.limits.clients);
            return Err(Refusal::new(version, Code::QuotaExceeded, message));
        };
        drop(hub);

        let ack = v5::ConnectAck {
            // Version 3.1 has no such flag.
            session_present: welcome.resumed && version != Version::V31,
            session_expiry_interval_secs: (expiry < asked).then_some(expiry.as_secs() as u32),
            assigned_client_id: assigned.map(Into::into),
            server_keepalive_sec: (connect.keep_alive == 0).then_some(KEEP_ALIVE_DEFAULT_S),
            max_packet_size: Some((MESSAGE_BYTES_MAX + HEAD_BYTES_MAX) as u32),
            shared_subscription_available: true,
            ..Default::default()
        };

        let mut output = Output::default();
        wire::encode(version, ack.into(), &mut output.tail);
        let keep_alive_s = if connect.keep_alive == 0 { KEEP_ALIVE_DEFAULT_S } else { connect.keep_alive };
        let session = Session {
            shared,
            version,
            handle: welcome.handle,
            grant,
            source,
            keep_alive: Duration::from_secs(keep_alive_s.into()),
            window: connect.receive_max.map_or(IN_FLIGHT_MAX, |most| IN_FLIGHT_MAX.min(most.get().into())),
            packet_bytes_max: connect.max_packet_size.map_or(usize::MAX, |most| most.get() as usize),
            listens: welcome.resumed,
            partial: Vec::new(),
            skip_bytes: 0,
            heard: now,
            packet_started: now,
            output,
            end: None,
        };
        Ok((session, welcome.will))
    }
}

fn read_will(
    will: v5::LastWill,
    version: Version,
    shared: &Shared,
    grant: &Arc<Grant>,
    source: &Arc<Source>,
) -> Result<Will, Refusal> {
    wire::check_topic(&will.topic).map_err(|error| Refusal::new(version, Code::TopicNameInvalid, error.message))?;
    // Once the client is gone, it could not be told.
    let verdict = shared.mapping.read().check_topic(Some(grant), &will.topic);
    if let Err(why) = verdict {
        return Err(Refusal::new(version, Code::NotAuthorized, format!("its will is refused: {why}")));
    }
    let properties = PublishProperties {
        correlation_data: will.correlation_data,
        message_expiry_interval: will.message_expiry_interval,
        content_type: will.content_type,
        user_properties: will.user_properties,
        is_utf8_payload: will.is_utf8_payload.unwrap_or_default(),
        response_topic: will.response_topic,
        ..Default::default()
    };
    let mut message = Message::new(&will.topic, &will.message, will.qos, will.retain);
    message.properties = (properties != PublishProperties::default()).then(|| Box::new(properties));
    let delay = Duration::from_secs(will.will_delay_interval_sec.unwrap_or(0).into());
    Ok(Will { message, delay, grant: grant.clone(), source: source.clone() })
}
