//! The protocol, packet by packet.

use millrace_decode::topic;
use millrace_model::MESSAGE_BYTES_MAX;
use millrace_store::engine::StoreError;

use super::bench::{Bench, readings};
use super::packets::{Client, DISCONNECT, PING, packet, step, text, v3, v5};

const NOTHING: [Vec<u8>; 0] = [];

#[test]
fn one_read_is_one_batch_and_only_the_writers_answer_acknowledges_it() {
    let bench = Bench::new("", &[]);
    for client in [Client { level: 3, ..v3("a") }, v3("b"), v5("c")] {
        let mut peer = bench.connect(client);
        let sent = [client.publish(1, 7, "a", "1"), client.publish(0, 0, "b", "2"), client.publish(2, 8, "c", "3")];
        let work = peer.feed(&[&sent.concat(), PING].concat());
        assert_eq!(readings(work.intake.as_ref().unwrap().batch()), ["a=1", "b=2", "c=3"]);
        assert_eq!(peer.receive(), [[0xD0, 0]]);
        peer.session.answered(Ok(()), work.acks);
        assert_eq!(peer.receive(), [step(0x40, 7), step(0x50, 8)]);
        peer.send(&step(0x62, 8));
        assert_eq!(peer.receive(), [step(0x70, 8)]);
    }
}

#[test]
fn packets_may_be_cut_anywhere() {
    let (bench, client) = (Bench::new("", &[]), v5("a"));
    let long = client.publish_with(2, 2, "b", &[1, 1], format!("{:300}", 2).as_bytes());
    let bytes = [client.publish(1, 1, "a", "1"), PING.to_vec(), long].concat();
    for size in 1..40 {
        let mut peer = bench.connect(client);
        assert_eq!(Vec::from_iter(bytes.chunks(size).flat_map(|chunk| peer.send(chunk))), ["a=1", "b=2"]);
        assert_eq!((peer.receive().len(), peer.session.held_bytes()), (3, 0));
    }
}

#[test]
fn a_payload_over_the_limit_is_refused_at_its_head_and_never_held() {
    let (bench, client) = (Bench::new("", &[]), v5("a"));
    let mut peer = bench.connect(client);
    let huge = client.publish_with(2, 1, "huge", &[], &vec![b'1'; MESSAGE_BYTES_MAX + 1]);
    peer.send(&huge[..20]);
    assert_eq!(peer.receive(), [[0x40, 3, 0, 1, 0x97]]);
    let mut stored = Vec::new();
    for chunk in [&huge[20..], &client.publish(1, 2, "small", "5")].concat().chunks(1 << 16) {
        stored.extend(peer.send(chunk));
        assert!(peer.session.held_bytes() < 20, "no more than the start of the small one");
    }
    assert_eq!((stored, peer.receive()), (vec!["small=5".to_owned()], vec![step(0x40, 2)]));
    assert!(peer.session.source.report().rejected_payloads[0].reason.contains("16 MiB"));
}

#[test]
fn a_declared_size_reserves_nothing_and_a_stalled_packet_ends_the_connection() {
    let bench = Bench::new("", &[]);
    let mut peer = bench.connect(v5("a"));
    peer.send(&[0x30, 0xFF, 0xFF, 0xFF, 0x07, 0, 1, b'a', 0]);
    assert_eq!(peer.session.held_bytes(), 9);
    for _ in 0..3 {
        assert!(!peer.session.has_ended());
        bench.wait(10);
        peer.send(b"1");
        peer.session.check(bench.now.get());
    }
    assert_eq!(peer.fault(), 0x8D);
}

#[test]
fn a_breach_of_the_protocol_ends_the_connection_but_spares_what_came_before() {
    let (bench, client) = (Bench::new("", &[]), v5("a"));
    for (breach, code) in [
        (client.connect(), 0x82),
        (client.publish(0, 0, "a/#", "1"), 0x90),
        (client.publish(1, 0, "a", "1"), 0x81),
        (client.publish(3, 1, "a", "1"), 0x81),
        (client.publish_with(0, 0, "", &[0x23, 0, 1], b"1"), 0x94),
        (vec![0x30, 3, 0, 9, b'a'], 0x81),
        (vec![0x30, 0xFF, 0xFF, 0xFF, 0xFF, 1], 0x81),
        (vec![0x82, 0xFF, 0xFF, 0x7F], 0x95),
    ] {
        let mut peer = bench.connect(client);
        let bytes = [client.publish(0, 0, "before", "1"), breach, client.publish(0, 0, "after", "1")].concat();
        assert_eq!((peer.send(&bytes), peer.fault()), (vec!["before=1".to_owned()], code));
    }
}

#[test]
fn qos_2_is_stored_and_passed_on_once_however_often_it_is_sent() {
    let (bench, client) = (Bench::new("", &[]), v3("a").persistent());
    let (mut listener, message) = (bench.subscriber(v3("b"), "#", 0), client.publish(2, 1, "a", "1"));
    let mut peer = bench.connect(client);
    let refused = peer.feed(&message);
    peer.session.answered(Err(StoreError::Full("no room".into())), refused.acks);
    assert!(peer.session.has_ended() && peer.receive().is_empty());
    peer.leave();
    assert_eq!(bench.connect(client).send(&[&message[..], &message].concat()), ["a=1"], "it was not stored at first");
    let mut peer = bench.connect(client);
    assert_eq!((peer.send(&message).len(), peer.receive()), (0, vec![step(0x50, 1)]));
    assert_eq!(listener.receive().len(), 1);
    assert_eq!(peer.send(&[step(0x62, 1), message].concat()), ["a=1"], "a released number is free");
}

#[test]
fn subscriptions_match_as_the_plain_rule_does() {
    let (bench, client, mut random) = (Bench::new("", &[]), v3("a"), fastrand::Rng::with_seed(1));
    let mut name = |levels: &[&str]| {
        Vec::from_iter((0..random.usize(2..5)).map(|_| levels[random.usize(..levels.len())])).join("/")
    };
    let (mut publisher, mut matched) = (bench.connect(v3("publisher")), 0);
    for _ in 0..3000 {
        let (filter, topic) = (name(&["a", "ü", "", "$", "+", "+", "#"]), name(&["a", "a", "ü", "", "$"]));
        let mut peer = bench.connect(client);
        assert_eq!(peer.subscribe(client, &filter, 0) == 0, topic::check_filter(&filter).is_ok());
        let expected = usize::from(topic::check_filter(&filter).is_ok() && topic::matches(&filter, &topic));
        publisher.send(&client.retain(&topic, "1"));
        assert_eq!(peer.receive().len(), expected, "{filter} on {topic}");
        peer.subscribe(client, &filter, 0);
        assert_eq!(peer.receive().len(), expected, "{filter} on the retained {topic}");
        publisher.send(&client.retain(&topic, ""));
        matched += expected;
    }
    assert!(matched > 100);
}

#[test]
fn overlapping_filters_deliver_once_at_the_higher_qos_until_unsubscribed() {
    let (bench, client) = (Bench::new("", &[]), v3("a"));
    let mut peer = bench.subscriber(client, "a/+", 0);
    peer.subscribe(client, "a/#", 1);
    bench.connect(v3("b")).send(&client.publish(2, 9, "a/b", "1"));
    assert_eq!(peer.receive(), [client.publish(1, 1, "a/b", "1")]);
    peer.send(&[client.unsubscribe("a/#"), client.unsubscribe("a/+"), client.publish(0, 0, "a/b", "1")].concat());
    assert_eq!(peer.receive(), [step(0xB0, 1), step(0xB0, 1)]);
    assert!(!bench.shared.hub.lock().has_subscribers());
}

#[test]
fn version_5_options_and_properties_are_honoured() {
    let (bench, client) = (Bench::new("", &[]), v5("a"));
    let mut publisher = bench.subscriber(v5("no-local"), "#", 4);
    let mut peer = bench.connect(Client { properties: &[0x27, 0, 0, 0, 50], ..client });
    let properties = [&[0x02, 0, 0, 0, 10, 0x26], &text("k")[..], &text("v")].concat();
    publisher.send(&client.publish_with(1, 0, "a", &properties, b"1"));
    bench.wait(4);
    peer.send(&packet(0x82, &[&[0, 1, 2, 0x0B, 7], &text("a"), &[0]]));
    let forwarded = [&[0x02, 0, 0, 0, 6, 0x0B, 7, 0x26], &text("k")[..], &text("v")].concat();
    assert_eq!(peer.receive()[1], client.publish_with(1, 0, "a", &forwarded, b"1"));
    bench.wait(6);
    peer.subscribe(client, "a", 0);
    publisher.send(&client.publish(0, 0, "a", &"1".repeat(50)));
    assert_eq!(peer.receive(), NOTHING, "one has expired, and the other is too large for this client");
    assert_eq!(publisher.receive(), NOTHING);
    assert_eq!(peer.subscribe(client, "$share/group/a", 0), 0);
}

#[test]
fn a_persistent_session_gets_what_it_missed_and_what_it_left_unacknowledged() {
    let (bench, client) = (Bench::new("", &[]), v5("a").persistent());
    let (mut peer, mut publisher) = (bench.subscriber(client, "#", 2), bench.connect(v5("b")));
    publisher.send(&[client.publish(1, 1, "t", "1"), client.publish(2, 2, "t", "2")].concat());
    assert_eq!(peer.receive().len(), 2);
    peer.send(&step(0x50, 2));
    peer.leave();
    publisher.send(&[client.publish(0, 0, "t", "lost"), client.publish(1, 3, "t", "3")].concat());

    let mut peer = bench.connect(Client { properties: &[0x11, 0, 0, 0, 100, 0x21, 0, 2], ..client });
    assert_eq!(peer.connack[2], 1);
    assert_eq!(peer.receive(), [client.publish_with(10, 1, "t", &[], b"1"), step(0x62, 2)], "its window is 2");
    peer.send(&step(0x70, 2));
    assert_eq!(peer.receive(), [client.publish(1, 3, "t", "3")]);
    peer.leave();
    bench.wait(100);
    bench.sweep();
    assert_eq!((bench.gauge("held_bytes"), bench.connect(client).connack[2]), (0, 0));
}

#[test]
fn a_will_goes_out_unless_the_client_says_goodbye_or_is_back_within_its_delay() {
    let bench = Bench::new("", &[]);
    let client = Client { will: Some(("up", "0", &[])), keep_alive_s: 10, ..v5("a") };
    let mut peer = bench.connect(client);
    peer.send(DISCONNECT);
    assert!(peer.session.has_ended() && peer.leave().is_none());

    let mut peer = bench.connect(client);
    for (seconds, ended) in [(14, false), (1, true)] {
        bench.wait(seconds);
        peer.session.check(bench.now.get());
        assert_eq!(peer.session.has_ended(), ended);
    }
    assert_eq!(&*peer.leave().unwrap().message.topic, "up");

    let (first, second) = (bench.connect(client), bench.connect(client));
    assert!(first.signal.dismissed.is_cancelled() && second.predecessors_will.is_some());
    assert!(first.leave().is_none() && second.leave().is_some());

    let patient = Client { will: Some(("up", "0", &[0x18, 0, 0, 0, 5])), ..client.persistent() };
    for wills in [0, 1] {
        let peer = bench.connect(patient);
        assert!(peer.predecessors_will.is_none() && peer.leave().is_none());
        bench.wait(4 + wills);
        assert_eq!(bench.sweep().len(), wills as usize);
    }
}

#[test]
fn slow_subscribers_lose_their_oldest_messages_and_harm_nobody_else() {
    let (bench, client) = (Bench::new("queue_size = '64KiB'", &[]), v3("reader"));
    let names = Vec::from_iter((0..10).map(|n| n.to_string()));
    let mut idlers = Vec::from_iter(names.iter().map(|name| bench.subscriber(v3(name), name, 0)));
    let mut reader = bench.subscriber(client, "#", 0);
    for n in 0..1000 {
        let message = client.publish(0, 0, &names[n % 10], &format!("{n:5000}"));
        reader.send(&message);
        assert_eq!(reader.receive(), [message]);
        assert!(bench.gauge("held_bytes") <= 4 * (64 << 10));
    }
    let kept = idlers[9].receive();
    assert!(kept.last().unwrap().ends_with(b" 999"));
    assert_eq!(idlers[9].session.source.report().counters.more["dropped"], 100 - kept.len() as u64);
}

#[test]
fn clients_sessions_and_retained_messages_are_bounded() {
    let bench = Bench::new("clients_max = 2\nretained_size = '4KiB'", &[]);
    for id in ["w", "x", "y", "z"] {
        bench.connect(v3(id).persistent()).leave();
    }
    assert_eq!(bench.gauge("sessions"), 2);
    let (_first, mut second) = (bench.connect(v3("a")), bench.connect(v3("b")));
    assert_eq!([bench.refuse(v3("c")), bench.refuse(v5("c"))], [3, 0x97]);
    bench.connect(v3("a"));
    for n in 0..100 {
        assert_eq!(second.send(&v3("b").retain(&format!("t/{n}"), "1")).len(), 1, "its reading is stored all the same");
    }
    assert!((1..100).contains(&bench.gauge("retained")) && bench.gauge("held_bytes") <= 4096);
    assert!(second.session.source.report().last_error.unwrap().contains("retained_size"));
}

#[test]
fn a_connect_that_cannot_be_served_is_told_why() {
    let bench = Bench::new("", &[]);
    assert_eq!(bench.refuse(Client { level: 6, ..v3("a") }), 1);
    assert_eq!(bench.refuse(v3("").persistent()), 2);
    assert_eq!(bench.refuse(v5(&"x".repeat(256))), 0x85);
    assert!(bench.greet(b"\x16\x03\x01").err().unwrap().message.contains("TLS"));
    assert!(bench.connect(v5("")).connack.windows(5).any(|bytes| bytes == b"auto-"));
}

#[test]
fn version_5_assigns_an_id_even_without_a_clean_start() {
    let bench = Bench::new("", &[]);
    assert_eq!(bench.connect(v5("").persistent()).connack[2..4], [0, 0]);
}

#[test]
fn an_expiry_of_zero_is_none_in_a_message_and_in_a_will() {
    let (bench, client) = (Bench::new("", &[]), v5("a"));
    let others = [&[1, 1, 0x26], &text("\x02")[..], &text("v")].concat();
    let properties = [&others[..], &[2, 0, 0, 0, 0]].concat();
    let mut peer = bench.connect(Client { will: Some(("up", "0", &properties)), ..client });
    assert_eq!(peer.send(&client.publish_with(1, 0, "t", &properties, b"1")), ["t=1"]);
    bench.wait(500);
    peer.subscribe(client, "t", 0);
    assert_eq!(peer.receive(), [client.publish_with(1, 0, "t", &others, b"1")]);
    assert!(peer.leave().is_some());
}

#[test]
fn only_version_3_1_may_mark_a_repeated_request() {
    let bench = Bench::new("", &[]);
    for (level, answers) in [(3, 1), (4, 0)] {
        let client = Client { level, ..v3("a") };
        for mut request in [step(0x62, 1), client.subscribe("t", 0), client.unsubscribe("t")] {
            request[0] |= 8;
            let mut peer = bench.connect(client);
            peer.send(&request);
            assert_eq!((peer.receive().len(), peer.session.has_ended()), (answers, answers == 0));
        }
    }
}
