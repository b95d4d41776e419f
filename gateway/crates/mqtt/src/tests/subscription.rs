//! Reading from another broker, which the test plays. Most of these guard against a default or a habit of rumqttc.

use millrace_model::MESSAGE_BYTES_MAX;
use millrace_status::State;
use millrace_store::engine::StoreError;
use rmqtt_codec::v5::{Connect, Packet};
use tokio::net::TcpListener;

use super::packets::{Client, packet, step, v3, v5};
use super::rig::{Rig, Wire, soon, store};
use crate::wire::{self, Version};

struct Upstream {
    socket: TcpListener,
    speaks: Client<'static>,
}

async fn start(speaks: Client<'static>) -> (Upstream, Rig) {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("mqtt://me:s%40cret@{}", socket.local_addr().unwrap());
    let rig = Rig::start(&format!("[[subscribe]]\nurl = '{url}'\ntopics = ['a/#', '$share/g/Öl/#']")).await;
    (Upstream { socket, speaks }, rig)
}

impl Upstream {
    /// Takes a client up to the SUBACK, which has these codes. It refuses a version that is too new.
    async fn accept(&self, codes: [u8; 2]) -> (Wire, Box<Connect>) {
        loop {
            let mut wire = Wire(soon(self.socket.accept()).await.unwrap().0);
            let connect = wire.receive().await.unwrap();
            let version = wire::version_of(&connect[2..]);
            if version == Version::V5 && self.speaks.level < 5 {
                wire.send(&[0x20, 2, 0, 1]).await;
                continue;
            }
            let Ok(Packet::Connect(connect)) = wire::decode(version, &connect) else { panic!("not a CONNECT") };
            let properties = if version == Version::V5 { &[0][..] } else { &[] };
            wire.send(&packet(0x20, &[&[1, 0], properties])).await;
            let Ok(Packet::Subscribe(subscribe)) = wire::decode(version, &wire.receive().await.unwrap()) else {
                panic!("not a SUBSCRIBE")
            };
            assert!(subscribe.topic_filters.iter().all(|(_, options)| options.qos as u8 == 1));
            wire.send(&packet(0x90, &[&subscribe.packet_id.get().to_be_bytes(), properties, &codes])).await;
            return (wire, connect);
        }
    }
}

#[tokio::test]
async fn the_session_persists_and_announces_its_limits() {
    let (upstream, rig) = start(v5("")).await;
    let (_wire, connect) = upstream.accept([1, 1]).await;
    assert!(!connect.clean_start && connect.session_expiry_interval_secs >= 86_400 && connect.keep_alive >= 5);
    assert!(connect.receive_max.unwrap().get() > 1000 && connect.topic_alias_max == 0);
    assert!(connect.max_packet_size.unwrap().get() as usize > MESSAGE_BYTES_MAX);
    assert_eq!((connect.username.unwrap(), connect.password.unwrap()), ("me".into(), "s@cret".into()));
    let report = rig.source(|source| source.name.starts_with("mqtt://") && source.state == State::Up).await;
    assert!(!format!("{report:?}").contains("cret"));
}

#[tokio::test]
async fn only_what_is_stored_is_acknowledged_and_only_on_its_own_connection() {
    for speaks in [v3(""), v5("")] {
        let (upstream, mut rig) = start(speaks).await;
        let (mut first, before) = upstream.accept([1, 1]).await;
        first.send(&speaks.publish(1, 1, "a", "1")).await;
        let late = rig.submission().await;
        drop(first);

        let (mut second, after) = upstream.accept([1, 1]).await;
        assert_eq!((before.client_id, after.clean_start), (after.client_id, false));
        store(late);
        second.send(&speaks.publish(1, 2, "Öl/temp", "2")).await;
        assert_eq!(store(rig.submission().await), ["Öl/temp=2"]);
        assert_eq!(second.receive().await, Some(step(0x40, 2)));

        second.send(&speaks.publish(1, 3, "a", "3")).await;
        rig.submission().await.reply.send(Err(StoreError::Unavailable("it broke".into()))).unwrap();
        assert_eq!(second.receive().await, None);
    }
}

#[tokio::test]
async fn thousands_in_flight_are_acknowledged_in_order() {
    let (upstream, mut rig) = start(v5("")).await;
    let (mut wire, _) = upstream.accept([1, 1]).await;
    wire.send(&Vec::from_iter((1..=5000).flat_map(|id| upstream.speaks.publish(1, id, "a", "1")))).await;
    let mut stored = 0;
    while stored < 5000 {
        stored += store(rig.submission().await).len();
    }
    for id in 1..=5000 {
        assert_eq!(wire.receive().await, Some(step(0x40, id)));
    }
}

#[tokio::test]
async fn oversized_replayed_and_unwanted_messages_are_acknowledged_and_not_stored() {
    let (upstream, mut rig) = start(v3("")).await;
    let ((mut wire, _), speaks) = (upstream.accept([1, 1]).await, upstream.speaks);
    wire.send(&speaks.publish_with(2, 1, "a", &[], &vec![b'1'; MESSAGE_BYTES_MAX + 1])).await;
    wire.send(&speaks.publish_with(3, 2, "a", &[], b"2")).await;
    wire.send(&speaks.publish(1, 3, "dropped/from/the/config", "3")).await;
    wire.send(&speaks.publish(1, 4, "a", &format!("{:20000}", 4))).await;
    assert_eq!(store(rig.submission().await), ["a=4"]);
    for id in 1..=4 {
        assert_eq!(wire.receive().await, Some(step(0x40, id)));
    }
    rig.source(|source| source.rejected_payloads.iter().any(|entry| entry.reason.contains("16 MiB"))).await;
}

#[tokio::test]
async fn a_refused_filter_is_reported() {
    for speaks in [v3(""), v5("")] {
        let (upstream, rig) = start(speaks).await;
        let _connection = upstream.accept([0x80, 1]).await;
        let report = rig.source(|source| source.state == State::Degraded).await;
        assert!(report.last_error.unwrap().contains("refused the subscription to \"a/#\""));
    }
}
