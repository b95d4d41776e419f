//! What a broker finds of the one before it.

use std::time::Duration;

use millrace_model::Time;
use millrace_net::access::{Role, TokenSettings};
use millrace_store::stream::{Record, Saved};
use rmqtt_codec::v5::DisconnectReasonCode as Code;

use super::bench::Bench;
use super::packets::{Client, packet, step, text, v3, v5};
use crate::wire::ProtocolError;

const SAVED_AT: Time = Time::from_secs(1_800_000_000);

fn save(bench: &Bench, is_last: bool) -> Saved {
    let mut hub = bench.shared.hub.lock();
    let mut saved = Saved { stamp: hub.stamp(bench.now.get(), SAVED_AT), ..Saved::default() };
    for record in hub.records(bench.now.get(), is_last) {
        let mut content = Vec::new();
        record.write(&mut content);
        assert!(content.len() <= record.bytes_max());
        assert!(saved.records.insert(record.key(), content).is_none());
    }
    saved
}

/// Returns how many records could not be read.
fn restore(bench: &Bench, saved: Saved, time: Time) -> usize {
    let shared = &bench.shared;
    shared.hub.lock().restore(saved, &shared.access, &shared.status, bench.now.get(), time)
}

fn restart(before: &Bench, down_s: u64, tokens: &[TokenSettings]) -> Bench {
    let bench = Bench::new("", tokens);
    assert_eq!(restore(&bench, save(before, true), SAVED_AT.plus(Duration::from_secs(down_s))), 0);
    bench
}

#[test]
fn a_session_goes_on_where_it_was_through_two_restarts() {
    let (bench, client) = (Bench::new("", &[]), v5("a").persistent());
    let mut peer = bench.connect(client);
    peer.send(&packet(0x82, &[&[0, 1, 2, 0x0B, 7], &text("t"), &[2]]));
    let mut publisher = bench.connect(v5("b"));
    publisher.send(&[client.publish(1, 1, "t", "sent"), client.publish(2, 2, "t", "received")].concat());
    peer.receive();
    peer.send(&step(0x50, 2));
    peer.leave();
    let property = [&[0x26], &text("k")[..], &text("v")].concat();
    publisher.send(&client.publish_with(3, 3, "t", &property, b"waiting"));

    let bench = restart(&restart(&bench, 1, &[]), 1, &[]);
    assert_eq!((bench.gauge("sessions"), bench.gauge("retained")), (1, 1));
    let mut peer = bench.connect(client);
    let packets = peer.receive();
    assert_eq!(peer.connack[2], 1);
    assert_eq!(packets[..2], [client.publish_with(10, 1, "t", &[0x0B, 7], b"sent"), step(0x62, 2)]);
    let id = u16::from_be_bytes([packets[2][5], packets[2][6]]);
    assert_eq!(packets[2..], [client.publish_with(2, id, "t", &[&[0x0B, 7], &property[..]].concat(), b"waiting")]);
    bench.connect(v5("b")).send(&client.publish(0, 0, "t", "new"));
    assert_eq!(peer.receive(), [client.publish_with(0, 0, "t", &[0x0B, 7], b"new")]);
}

#[test]
fn the_time_that_the_gateway_was_down_counts_unless_the_clock_went_back() {
    let bench = Bench::new("", &[]);
    bench.connect(v5("away").persistent()).leave();
    let mut connected = bench.connect(v5("connected").persistent());
    connected.send(&v5("").publish_with(1, 0, "t", &[2, 0, 0, 0, 100], b"1"));
    bench.wait(60);
    let left = |bench: &Bench| (bench.gauge("sessions"), bench.gauge("retained"));
    assert_eq!(left(&restart(&bench, 39, &[])), (2, 1));
    assert_eq!(left(&restart(&bench, 41, &[])), (1, 0));

    let unset = Bench::new("", &[]);
    restore(&unset, save(&bench, true), Time(0));
    for (seconds, expected) in [(39, (2, 1)), (2, (1, 0)), (60, (0, 0))] {
        unset.wait(seconds);
        unset.sweep();
        assert_eq!(left(&unset), expected);
    }
}

#[test]
fn a_qos_2_repeat_is_known_after_a_restart_but_another_message_with_its_id_is_stored() {
    let (bench, client) = (Bench::new("", &[]), v3("a").persistent());
    bench.connect(client).send(&client.publish(2, 7, "t", "1"));
    for (flags, payload, stored) in [(12, b"1", 0), (12, b"2", 1), (4, b"1", 1)] {
        let bench = restart(&bench, 1, &[]);
        let mut peer = bench.connect(client);
        assert_eq!(peer.send(&client.publish_with(flags, 7, "t", &[], payload)).len(), stored);
        assert_eq!(peer.receive(), [step(0x50, 7)]);
    }
}

#[test]
fn ordinary_traffic_leaves_nothing_to_save_and_a_stalled_exchange_does() {
    let (bench, client) = (Bench::new("", &[]), v3("a").persistent());
    let (mut peer, mut listener) = (bench.connect(client), bench.subscriber(v3("b"), "#", 1));
    let idle = save(&bench, false).records;
    peer.send(&client.publish(1, 1, "t", "1"));
    listener.receive();
    assert!(!bench.shared.hub.lock().is_unsaved);

    peer.send(&client.publish(2, 2, "t", "1"));
    assert_eq!(save(&bench, false).records, idle);
    assert!(bench.shared.hub.lock().is_unsaved);
    bench.wait(1);
    assert_ne!(save(&bench, false).records, idle);
    assert!(!bench.shared.hub.lock().is_unsaved);
}

#[test]
fn a_will_goes_out_after_a_restart_unless_its_client_is_back() {
    let willing = |id, topic| Client { will: Some((topic, "0", &[])), ..v5(id) };
    let bench = Bench::new("", &[]);
    let _at_the_crash = [("dead", "a"), ("back", "b"), ("", "c"), ("one-of-two", "d"), ("other", "d")]
        .map(|(id, topic)| bench.connect(willing(id, topic)));
    let mut at_the_stop = bench.connect(willing("stopped", "e"));
    at_the_stop.session.fail(ProtocolError::new(Code::ServerShuttingDown, ""));
    assert!(at_the_stop.leave().is_none());

    let bench = restart(&bench, 1000, &[]);
    let _back = [v5("back"), willing("", "c"), willing("other", "d"), willing("", "d")].map(|new| bench.connect(new));
    bench.wait(29);
    assert!(bench.sweep().is_empty());
    bench.wait(1);
    let mut topics = Vec::from_iter(bench.sweep().into_iter().map(|will| will.message.topic.to_string()));
    topics.sort();
    assert_eq!(topics, ["a", "d", "e"]);
}

#[test]
fn a_session_does_not_outlive_its_rights() {
    let reader = TokenSettings::new("me", "me", Role::Read);
    let narrowed = TokenSettings { subscribe: Some(vec!["plant/#".into()]), ..reader.clone() };
    let bench = Bench::new("", std::slice::from_ref(&reader));
    bench.subscriber(Client { login: Some(("me", "me")), ..v3("a").persistent() }, "#", 1).leave();
    let sessions = [vec![reader], vec![narrowed], vec![]].map(|tokens| restart(&bench, 1, &tokens).gauge("sessions"));
    assert_eq!(sessions, [1, 0, 0]);
}

#[test]
fn a_record_that_is_cut_short_costs_only_itself() {
    let (bench, client) = (Bench::new("", &[]), Client { will: Some(("up", "0", &[])), ..v5("a").persistent() });
    let mut peer = bench.subscriber(client, "t", 1);
    peer.send(&[client.publish(1, 1, "t", "1"), client.retain("kept", "1"), client.retain("too", "1")].concat());
    for (key, content) in save(&bench, true).records {
        for length in 0..content.len() {
            let mut saved = save(&bench, true);
            saved.records.insert(key, content[..length].to_vec());
            let restarted = Bench::new("", &[]);
            assert!(restore(&restarted, saved, SAVED_AT) <= 1);
            assert!(restarted.gauge("retained") >= 1);
        }
    }
}
