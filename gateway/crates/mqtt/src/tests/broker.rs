//! The built-in broker over real sockets.

use millrace_model::settings::Problems;
use millrace_model::{MESSAGE_BYTES_MAX, Receipt};
use millrace_net::access::{Role, TokenSettings};
use millrace_store::engine::{StoreError, Urgency};
use tokio::net::TcpStream;

use super::packets::{Client, PING, step, v3, v5};
use super::rig::{Rig, Wire, settings, store};
use crate::MqttSettings;

/// An answered ping shows that nothing else was sent before it.
async fn assert_quiet(wire: &mut Wire) {
    wire.send(PING).await;
    assert_eq!(wire.receive().await.unwrap(), [0xD0, 0]);
}

#[tokio::test]
async fn acknowledgements_keep_their_order_and_do_not_wait_for_qos_0() {
    let (mut rig, client) = (Rig::start("source_sensors_max = 7").await, v3("a"));
    let (mut wire, mut held) = (rig.connect(client).await, Vec::new());
    for (qos, id) in [(0, 0), (1, 1), (1, 2)] {
        wire.send(&client.publish(qos, id, "a", "1")).await;
        held.push(rig.submission().await);
    }
    let seen = Vec::from_iter(held.iter().map(|submission| (submission.urgency, submission.new_sensors_max)));
    assert_eq!(seen, [(Urgency::Lazy, 7), (Urgency::Awaited, 7), (Urgency::Awaited, 7)]);
    store(held.pop().unwrap());
    assert_quiet(&mut wire).await;
    store(held.pop().unwrap());
    assert_eq!([wire.receive().await, wire.receive().await], [Some(step(0x40, 1)), Some(step(0x40, 2))]);
}

#[tokio::test]
async fn after_a_store_error_nothing_is_acknowledged() {
    let (mut rig, client) = (Rig::start("").await, v3("a"));
    let mut wire = rig.connect(client).await;
    wire.send(&client.publish(1, 1, "a", "1")).await;
    let first = rig.submission().await;
    wire.send(&client.publish(1, 2, "a", "2")).await;
    store(rig.submission().await);
    first.reply.send(Err(StoreError::Full("no room".into()))).unwrap();
    assert_eq!(wire.receive().await, None);
    rig.source(|source| source.last_error.as_deref() == Some("the disk is full: no room")).await;
}

#[tokio::test]
async fn what_the_decoder_or_the_writer_rejects_is_acknowledged_and_listed() {
    let (mut rig, client) = (Rig::start("").await, v3("device"));
    let mut wire = rig.connect(client).await;
    wire.send(&client.publish(1, 1, "broken", "{")).await;
    assert_eq!(wire.receive().await, Some(step(0x40, 1)));
    wire.send(&client.publish(1, 2, "new", "1")).await;
    let mut receipt = Receipt::default();
    receipt.reject(None, "too many sensors");
    rig.submission().await.reply.send(Ok(receipt)).unwrap();
    assert_eq!(wire.receive().await, Some(step(0x40, 2)));
    let report = rig.source(|source| source.name == "device").await;
    let listed = Vec::from_iter(report.rejected_payloads.iter().map(|entry| (&*entry.topic, &*entry.payload)));
    assert_eq!(listed, [("new", "1"), ("broken", "{")]);
    assert_eq!((report.counters.messages, &*report.rejected_payloads[0].reason), (2, "too many sensors"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_largest_payloads_from_several_clients_at_once_all_get_through() {
    let (mut rig, client) = (Rig::start("").await, v3(""));
    let mut listener = rig.connect(client).await;
    listener.send(&client.subscribe("0", 0)).await;
    listener.receive().await;
    let mut payload = vec![0xFF; MESSAGE_BYTES_MAX];
    payload[0] = b'?';
    let mut senders = tokio::task::JoinSet::new();
    for topic in ["0", "1", "2", "3"] {
        let mut wire = rig.connect(client).await;
        let bytes = [client.publish_with(2, 1, topic, &[], &payload), client.publish(0, 0, "done", "1")].concat();
        senders.spawn(async move {
            wire.send(&bytes).await;
            wire.receive().await
        });
    }
    for _ in 0..4 {
        assert_eq!(store(rig.submission().await), ["done=1"]);
    }
    assert_eq!(senders.join_all().await, vec![Some(step(0x40, 1)); 4]);
    assert!(listener.receive().await.unwrap().ends_with(&payload));
}

#[tokio::test]
async fn a_takeover_closes_the_old_socket_and_its_will_is_stored_first() {
    let mut rig = Rig::start("").await;
    let client = Client { will: Some(("up", "0", &[])), ..v5("a") };
    let mut old = rig.connect(client).await;
    let mut new = Wire(TcpStream::connect(rig.mqtt.address().unwrap()).await.unwrap());
    new.send(&[client.connect(), client.publish(0, 0, "up", "1")].concat()).await;
    assert_eq!(old.receive().await.unwrap()[2], 0x8E);
    assert_eq!([store(rig.submission().await), store(rig.submission().await)], [["up=0"], ["up=1"]]);
    drop(new);
    assert_eq!(store(rig.submission().await), ["up=0"]);
}

#[tokio::test]
async fn a_refused_client_is_listed_once_by_its_names_and_never_by_a_secret() {
    let rig = Rig::start("").await;
    rig.mqtt.shared.access.replace(&[TokenSettings::new("me", "s3cret", Role::Ingest)]);
    for (tries, user) in (1..).zip(["fan", "fan", "s3cret"]) {
        let mut wire = Wire(TcpStream::connect(rig.mqtt.address().unwrap()).await.unwrap());
        wire.send(&Client { login: Some((user, "guess")), ..v3("fan-3") }.connect()).await;
        rig.source(|source| source.refused_clients.iter().map(|client| client.tries).sum::<u64>() == tries).await;
    }
    let report = rig.source(|source| source.name == "broker").await;
    let listed = report.refused_clients.iter().map(|one| (one.client_id.as_deref(), one.user.as_deref(), one.tries));
    let expected = [(Some("fan-3"), Some("(a token's secret)"), 1), (Some("fan-3"), Some("fan"), 2)];
    assert_eq!(Vec::from_iter(listed), expected);
    let shown = format!("{report:?}");
    assert!(!shown.contains("s3cret") && !shown.contains("guess"));
}

#[tokio::test]
async fn a_silent_client_is_dropped() {
    let rig = Rig::start("").await;
    let mut wire = rig.connect(Client { keep_alive_s: 1, ..v5("a") }).await;
    assert_eq!(wire.receive().await.unwrap()[2], 0x8D);
    assert_eq!(wire.receive().await, None);
}

#[tokio::test]
async fn a_reload_swaps_the_maps_under_a_client_and_a_failed_one_changes_nothing() {
    let (mut rig, client) = (Rig::start("").await, v3("a"));
    let mut wire = rig.connect(client).await;
    let mapped = settings("[[map]]\ntopic = 'a'\nsensor = 'mapped'\nvalue = '/v'");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let clash = MqttSettings { listen: taken.local_addr().ok(), ..mapped.clone() };
    for (settings, works, expected) in [(clash, false, "a/v=1"), (mapped, true, "mapped=1")] {
        assert_eq!(rig.mqtt.reload(&settings).await.is_ok(), works);
        wire.send(&client.publish(0, 0, "a", r#"{"v":1}"#)).await;
        assert_eq!(store(rig.submission().await), [expected]);
    }
}

#[tokio::test]
async fn stopping_still_acknowledges_what_was_submitted() {
    let (mut rig, client) = (Rig::start("").await, v5("a"));
    let mut wire = rig.connect(client).await;
    wire.send(&client.publish(1, 1, "a", "1")).await;
    let (submission, address) = (rig.submission().await, rig.mqtt.address().unwrap());
    let stopping = tokio::spawn(rig.mqtt.stop());
    while TcpStream::connect(address).await.is_ok() {}
    store(submission);
    assert_eq!(wire.receive().await, Some(step(0x40, 1)));
    assert_eq!(wire.receive().await.unwrap()[2], 0x8B);
    stopping.await.unwrap();
}

#[test]
fn every_mistake_in_the_settings_is_named() {
    let text = "clients_max = 0\nignore = ['a/#/b']\n[[subscribe]]\nurl = 'http://h'\ntopics = []\n\
                [[subscribe]]\nurl = 'mqtt://h/plant'\ntopics = ['a+']\nclient_id = ''";
    let mut problems = Problems::default();
    settings(text).check(&mut problems);
    let keys = Vec::from_iter(problems.0.iter().map(|problem| problem.key.trim_start_matches("subscribe.")));
    assert_eq!(keys, ["clients_max", "0.url", "0.topics", "1.url", "1.topics.0", "1.client_id", "ignore.0"]);
    assert_eq!(toml::from_str::<MqttSettings>("listen = false").unwrap().listen, None);
    assert!(toml::from_str::<MqttSettings>("listen = 'here'").unwrap_err().to_string().contains("here"));
}
