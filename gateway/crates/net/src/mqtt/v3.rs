//! A link in MQTT 3.1.1.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use rumqttc::{
    AsyncClient, LastWill, MqttOptions, Outgoing, Packet, Publish, QoS, SubscribeFilter, SubscribeReasonCode,
};

use super::{
    CONNECT_TIMEOUT_S, Client, Event, IN_FLIGHT_MAX, Identity, Incoming, KEEP_ALIVE, Link, PACKET_BYTES_MAX,
    REQUESTS_MAX, Remote,
};
use crate::describe;

pub(super) async fn connect(remote: &Remote, identity: &Identity) -> Result<Link, String> {
    let mut options = MqttOptions::new(&identity.client_id, &remote.host, remote.port);
    options
        .set_transport(remote.transport())
        .set_keep_alive(KEEP_ALIVE)
        .set_clean_session(!identity.persistent)
        .set_manual_acks(true)
        .set_inflight(IN_FLIGHT_MAX)
        // This version cannot tell the broker a limit. A packet over ours would end the link and come again for ever.
        .set_max_packet_size(PACKET_BYTES_MAX, PACKET_BYTES_MAX);
    if let Some(login) = &remote.login {
        options.set_credentials(&login.username, login.password.expose());
    }
    if let Some((topic, payload)) = identity.will.clone() {
        options.set_last_will(LastWill::new(topic, payload, QoS::AtLeastOnce, remote.may_retain));
    }
    let (client, mut event_loop) = AsyncClient::new(options, REQUESTS_MAX);
    event_loop.network_options.set_tcp_nodelay(true);
    event_loop.network_options.set_connection_timeout(CONNECT_TIMEOUT_S);
    event_loop.poll().await.map_err(|error| describe(&error))?;

    // The loop is dropped with its first error, since polling it again would reconnect.
    let events = stream::try_unfold(Box::new(event_loop), async |mut event_loop| {
        loop {
            if let Some(event) = translate(event_loop.poll().await.map_err(|error| describe(&error))?) {
                return Ok(Some((event, event_loop)));
            }
        }
    });
    Ok(Link {
        client: Box::new(client),
        events: events.boxed(),
        packet_bytes_max: PACKET_BYTES_MAX,
        may_retain: remote.may_retain,
    })
}

fn translate(event: rumqttc::Event) -> Option<Event> {
    Some(match event {
        rumqttc::Event::Incoming(Packet::Publish(Publish { topic, payload, retain, qos, pkid, .. })) => {
            Event::Message(Incoming { topic, payload, retained: retain, id: (qos != QoS::AtMostOnce).then_some(pkid) })
        }
        rumqttc::Event::Incoming(Packet::SubAck(ack)) => {
            let refusal = |code| (code == SubscribeReasonCode::Failure).then(|| "no reason given".to_owned());
            Event::Subscribed(ack.return_codes.into_iter().map(refusal).collect())
        }
        rumqttc::Event::Incoming(Packet::PubAck(ack)) => Event::Acknowledged(ack.pkid, Ok(())),
        rumqttc::Event::Outgoing(Outgoing::Publish(id @ 1..)) => Event::Sent(id),
        rumqttc::Event::Outgoing(Outgoing::Disconnect) => Event::Disconnected,
        _ => return None,
    })
}

impl Client for AsyncClient {
    fn subscribe(&self, filters: &[String]) -> bool {
        self.try_subscribe_many(filters.iter().map(|filter| SubscribeFilter::new(filter.clone(), QoS::AtLeastOnce)))
            .is_ok()
    }

    fn publish(&self, topic: String, payload: Bytes, acknowledged: bool, retain: bool) -> bool {
        self.try_publish(topic, if acknowledged { QoS::AtLeastOnce } else { QoS::AtMostOnce }, retain, payload).is_ok()
    }

    fn acknowledge(&self, id: u16) -> bool {
        self.try_ack(&Publish { pkid: id, ..Publish::new("", QoS::AtLeastOnce, "") }).is_ok()
    }

    fn disconnect(&self) -> bool {
        self.try_disconnect().is_ok()
    }
}
