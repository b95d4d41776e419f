//! A link in MQTT 5.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use millrace_model::MESSAGE_BYTES_MAX;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    ConnectReturnCode, Filter, LastWill, Packet, PubAck, PubAckReason, Publish, SubscribeReasonCode,
};
use rumqttc::v5::{self, AsyncClient, ConnectionError, MqttOptions};
use rumqttc::{NetworkOptions, Outgoing};

use super::{
    CONNECT_TIMEOUT_S, Client, Event, IN_FLIGHT_MAX, Identity, Incoming, KEEP_ALIVE, Link, PACKET_BYTES_MAX,
    REQUESTS_MAX, Refused, Remote,
};
use crate::describe;

/// Without it, Mosquitto lets a subscriber have 20 messages in flight: 20 for each sync of the disk.
const RECEIVE_MAX: u16 = 16_384;
const SESSION_EXPIRY_S: u32 = 30 * 86_400;
/// The broker drops what is larger than we announce. Some room above our own limit lets us see and report a near miss.
const INCOMING_BYTES_MAX: u32 = MESSAGE_BYTES_MAX as u32 + (4 << 20);

pub(super) struct Failure {
    pub message: String,
    /// An older broker answers version 5 in its own format, or just hangs up.
    pub may_be_version: bool,
    pub refuses_retain: bool,
}

pub(super) async fn connect(remote: &Remote, identity: &Identity) -> Result<Link, Failure> {
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    let mut options = MqttOptions::new(&identity.client_id, &remote.host, remote.port);
    options
        .set_transport(remote.transport())
        .set_network_options(network)
        .set_connection_timeout(CONNECT_TIMEOUT_S)
        .set_keep_alive(KEEP_ALIVE)
        .set_clean_start(!identity.persistent)
        .set_session_expiry_interval(identity.persistent.then_some(SESSION_EXPIRY_S))
        .set_manual_acks(true)
        .set_receive_maximum(Some(RECEIVE_MAX))
        .set_max_packet_size(Some(INCOMING_BYTES_MAX))
        // rumqttc allocates a slot for each, 14 MB by default.
        .set_outgoing_inflight_upper_limit(IN_FLIGHT_MAX);
    if let Some(login) = &remote.login {
        options.set_credentials(&login.username, login.password.expose());
    }
    if let Some((topic, payload)) = identity.will.clone() {
        options.set_last_will(LastWill::new(topic, payload, QoS::AtLeastOnce, remote.may_retain, None));
    }
    let (client, mut event_loop) = AsyncClient::new(options, REQUESTS_MAX);
    let offer = match event_loop.poll().await {
        Ok(v5::Event::Incoming(Packet::ConnAck(ack))) => ack.properties,
        Ok(_) => None,
        Err(error) => {
            let refuses_retain =
                matches!(error, ConnectionError::ConnectionRefused(ConnectReturnCode::RetainNotSupported));
            return Err(Failure { message: describe(&error), may_be_version: may_be_version(&error), refuses_retain });
        }
    };
    let limit = offer.as_ref().and_then(|offer| offer.max_packet_size);
    let may_retain = remote.may_retain && offer.is_none_or(|offer| offer.retain_available != Some(0));

    // The loop is dropped with its first error, since polling it again would reconnect.
    let events = stream::try_unfold(Box::new(event_loop), async |mut event_loop| {
        loop {
            if let Some(event) = translate(event_loop.poll().await.map_err(|error| describe(&error))?) {
                return Ok(Some((event, event_loop)));
            }
        }
    });
    let packet_bytes_max = limit.map_or(PACKET_BYTES_MAX, |limit| limit as usize);
    Ok(Link { client: Box::new(client), events: events.boxed(), packet_bytes_max, may_retain })
}

fn may_be_version(error: &ConnectionError) -> bool {
    use ConnectReturnCode::{MalformedPacket, ProtocolError, RefusedProtocolVersion, UnsupportedProtocolVersion};
    match error {
        ConnectionError::ConnectionRefused(code) => {
            matches!(code, RefusedProtocolVersion | UnsupportedProtocolVersion | ProtocolError | MalformedPacket)
        }
        other => matches!(other, ConnectionError::MqttState(_)),
    }
}

fn translate(event: v5::Event) -> Option<Event> {
    Some(match event {
        v5::Event::Incoming(Packet::Publish(publish)) => Event::Message(Incoming {
            topic: String::from_utf8_lossy(&publish.topic).into_owned(),
            payload: publish.payload,
            retained: publish.retain,
            id: (publish.qos != QoS::AtMostOnce).then_some(publish.pkid),
        }),
        v5::Event::Incoming(Packet::SubAck(ack)) => {
            let refusal = |code| (!matches!(code, SubscribeReasonCode::Success(_))).then(|| format!("{code:?}"));
            Event::Subscribed(ack.return_codes.into_iter().map(refusal).collect())
        }
        v5::Event::Incoming(Packet::PubAck(PubAck { pkid, reason, .. })) => {
            let taken = matches!(reason, PubAckReason::Success | PubAckReason::NoMatchingSubscribers);
            let for_good = matches!(reason, PubAckReason::TopicNameInvalid | PubAckReason::PayloadFormatInvalid);
            Event::Acknowledged(
                pkid,
                if taken { Ok(()) } else { Err(Refused { reason: format!("{reason:?}"), for_good }) },
            )
        }
        v5::Event::Outgoing(Outgoing::Publish(id @ 1..)) => Event::Sent(id),
        v5::Event::Outgoing(Outgoing::Disconnect) => Event::Disconnected,
        _ => return None,
    })
}

impl Client for AsyncClient {
    fn subscribe(&self, filters: &[String]) -> bool {
        self.try_subscribe_many(filters.iter().map(|filter| Filter::new(filter, QoS::AtLeastOnce))).is_ok()
    }

    fn publish(&self, topic: String, payload: Bytes, acknowledged: bool, retain: bool) -> bool {
        self.try_publish(topic, if acknowledged { QoS::AtLeastOnce } else { QoS::AtMostOnce }, retain, payload).is_ok()
    }

    fn acknowledge(&self, id: u16) -> bool {
        self.try_ack(&Publish { pkid: id, qos: QoS::AtLeastOnce, ..Publish::default() }).is_ok()
    }

    fn disconnect(&self) -> bool {
        self.try_disconnect().is_ok()
    }
}
