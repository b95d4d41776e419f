//! Shared subscriptions.

use super::bench::{Bench, Peer};
use super::packets::{step, v3, v5};

/// Of payloads of one byte.
fn payloads(peer: &mut Peer<'_>) -> String {
    peer.receive().iter().map(|packet| char::from(packet[packet.len() - 1])).collect()
}

fn publish(bench: &Bench, qos: u8, payloads: &str) {
    let mut publisher = bench.connect(v3("publisher"));
    for (id, payload) in (1..).zip(payloads.chars()) {
        publisher.send(&v3("").publish(qos, id, "t/a", &payload.to_string()));
    }
}

#[test]
fn members_take_turns_and_every_group_and_plain_subscriber_gets_each_message() {
    let bench = Bench::new("", &[]);
    bench.connect(v3("early")).send(&v3("").retain("t/a", "r"));
    let mut peers = [(v3("a"), "$share/g/t/+"), (v5("b"), "$share/g/t/+"), (v5("c"), "$share/h/t/+"), (v5("d"), "t/+")]
        .map(|(client, filter)| bench.subscriber(client, filter, 0));
    publish(&bench, 0, "1234");
    assert_eq!(peers.each_mut().map(payloads), ["13", "24", "1234", "r1234"]);

    peers[0].send(&v3("a").unsubscribe("$share/g/t/+"));
    peers[0].receive();
    publish(&bench, 0, "56");
    assert_eq!(peers.each_mut().map(payloads), ["", "56", "56", "56"]);
    peers.into_iter().for_each(|peer| drop(peer.leave()));
    assert!(!bench.shared.hub.lock().has_subscribers());
}

#[test]
fn what_a_member_leaves_unacknowledged_goes_to_another_unless_it_is_at_qos_2() {
    for (qos, inherited) in [(1, "3"), (2, "")] {
        let bench = Bench::new("", &[]);
        let [mut first, mut second] = ["a", "b"].map(|id| bench.subscriber(v5(id), "$share/g/t/#", qos));
        publish(&bench, qos, "1234");
        assert_eq!([payloads(&mut first), payloads(&mut second)], ["13", "24"]);
        first.send(&step(if qos == 1 { 0x40 } else { 0x50 }, 1));
        publish(&bench, qos, "5");
        first.leave();
        assert_eq!(payloads(&mut second), format!("{inherited}5"));
    }
}

#[test]
fn messages_wait_for_whichever_member_comes_back_first() {
    let bench = Bench::new("", &[]);
    for id in ["a", "b"] {
        bench.subscriber(v5(id).persistent(), "$share/g/t/#", 1).leave();
    }
    publish(&bench, 1, "1234");
    let mut back = bench.connect(v5("b").persistent());
    bench.sweep();
    publish(&bench, 1, "56");
    assert_eq!(payloads(&mut back), "241356");
    assert_eq!(payloads(&mut bench.connect(v5("a").persistent())), "");
}

#[test]
fn a_shared_subscription_needs_a_name_and_a_filter() {
    let (bench, client) = (Bench::new("", &[]), v5("a"));
    let mut peer = bench.connect(client);
    for filter in ["$share/g", "$share/g/", "$share//t", "$share/+/t", "$share/g/#/t"] {
        assert_eq!(peer.subscribe(client, filter, 0), 0x8F, "{filter}");
    }
    peer.send(&client.subscribe("$share/g/t", 4));
    assert_eq!(peer.fault(), 0x82);
}
