//! Tokens, roles and prefixes on the broker.

use millrace_net::access::{Role, TokenSettings};

use super::bench::Bench;
use super::packets::{Client, v3, v5};

fn tokens() -> [TokenSettings; 4] {
    let token = |name: &str, role| TokenSettings::new(name, name, role);
    let confined = TokenSettings { prefix: Some("hall/".into()), ..token("hall", Role::Ingest) };
    [token("ingest", Role::Ingest), token("read", Role::Read), token("admin", Role::Admin), confined]
}

fn holder(token: &str) -> Client<'_> {
    Client { login: Some((token, token)), ..v5("same-id") }
}

#[test]
fn the_door_wants_a_name_and_its_own_secret() {
    let bench = Bench::new("", &tokens());
    let wrong = Some(("read", "admin"));
    let clients = [v3("a"), v5("a"), Client { login: wrong, ..v3("a") }, Client { login: wrong, ..v5("a") }];
    assert_eq!(clients.map(|client| bench.refuse(client)), [5, 0x87, 4, 0x86]);
    assert_eq!(bench.refuse(Client { will: Some(("a", "1", &[])), ..holder("read") }), 0x87);
}

#[test]
fn each_role_does_its_own_job_and_keeps_its_own_sessions() {
    let bench = Bench::new("", &tokens());
    let peers = [("ingest", true, 0x87), ("read", false, 0), ("admin", true, 0)].map(|(token, publishes, code)| {
        let (client, mut peer) = (holder(token), bench.connect(holder(token)));
        assert_eq!(peer.subscribe(client, "#", 0), code, "{token}");
        assert_eq!(peer.send(&client.publish(1, 1, "a", "1")).len(), usize::from(publishes), "{token}");
        assert_eq!(peer.session.has_ended(), !publishes);
        peer
    });
    assert!(peers.iter().all(|peer| !peer.signal.dismissed.is_cancelled()));
}

#[test]
fn a_prefix_confines_sensors_and_what_subscribers_get() {
    let (bench, client) = (Bench::new("", &tokens()), holder("hall"));
    let (mut listener, mut peer) = (bench.subscriber(holder("read"), "#", 0), bench.connect(client));
    for (topic, payload, allowed) in [
        ("hall/a", "1", true),
        ("inbox", r#"{"sensor":"hall/b","value":1}"#, true),
        ("yard/a", "1", false),
        ("hall/a", r#"[{"value":1},{"sensor":"yard/a","value":1}]"#, false),
        ("yard/command", "", false),
        ("spBv1.0/yard/NDEATH/node", "", false),
    ] {
        assert_eq!(peer.send(&client.publish(1, 1, topic, payload)).len(), usize::from(allowed), "{topic} {payload}");
        assert_eq!(peer.receive()[0].get(4), (!allowed).then_some(&0x87));
        assert_eq!(listener.receive().len(), usize::from(allowed));
    }
    let filters = ["spBv1.0/hall/NCMD/node/#", "spBv1.0/STATE/host", "spBv1.0/+/NCMD/#", "spBv1.0/hall/NDATA/node"];
    assert_eq!(filters.map(|filter| peer.subscribe(client, filter, 0)), [0, 0, 0x87, 0x87]);
}

#[test]
fn a_changed_token_loses_its_connections_and_sessions() {
    let bench = Bench::new("", &tokens());
    bench.subscriber(holder("admin").persistent(), "#", 1).leave();
    let (mut reader, writer) = (bench.connect(holder("read")), bench.connect(holder("ingest")));
    let [ingest, _, admin, _] = tokens();
    bench.shared.access.replace(&[ingest, TokenSettings { role: Role::Ingest, ..admin }]);
    reader.session.check(bench.now.get());
    assert_eq!(reader.fault(), 0x87);
    assert_eq!(bench.connect(holder("admin").persistent()).connack[2], 0, "its subscription must not live on");
    bench.sweep();
    assert_eq!([&reader, &writer].map(|peer| peer.signal.dismissed.is_cancelled()), [true, false]);
}

#[test]
fn a_tokens_lists_take_the_place_of_its_role() {
    let filters = |filter: &str| Some(vec![filter.to_owned()]);
    for role in [Role::Ingest, Role::Read, Role::Admin] {
        let token = TokenSettings::new("flow", "flow", role);
        let bench =
            Bench::new("", &[TokenSettings { publish: filters("plant/+"), subscribe: filters("plant/#"), ..token }]);
        let (client, mut peer) = (holder("flow"), bench.connect(holder("flow")));
        let asked = ["plant/+", "$share/g/plant/x/y", "#", "+/a", "$share/g/office", "spBv1.0/g/NCMD/n"];
        assert_eq!(asked.map(|filter| peer.subscribe(client, filter, 0)), [0, 0, 0x87, 0x87, 0x87, 0x87]);
        assert_eq!(peer.send(&client.publish(0, 0, "plant/a", "1")), ["plant/a=1"]);
        assert_eq!(peer.receive().len(), 1);
        assert!(peer.send(&client.publish_with(3, 1, "plant/x/y", &[], b"1")).is_empty());
        assert_eq!((peer.receive(), bench.gauge("retained")), (vec![vec![0x40, 3, 0, 1, 0x87]], 0));
        assert!(peer.session.source.report().rejected_payloads[0].reason.contains("`publish`"));
        assert_eq!(bench.refuse(Client { will: Some(("office", "0", &[])), ..client }), 0x87);
    }
}

#[test]
fn a_sparkplug_node_may_watch_for_its_own_death_only() {
    let (bench, client) = (Bench::new("", &tokens()), holder("hall"));
    let mut peer = bench.connect(client);
    let filters = ["spBv1.0/hall/NDEATH/n", "STATE/host", "spBv1.0/yard/NDEATH/n", "spBv1.0/hall/NDEATH/+", "STATE/#"];
    assert_eq!(filters.map(|filter| peer.subscribe(client, filter, 0)), [0, 0, 0x87, 0x87, 0x87]);
}

#[test]
fn nobody_publishes_among_the_gateways_own_topics() {
    let (bench, client) = (Bench::new("publish = 'edge'", &[]), v5("a"));
    let mut peer = bench.subscriber(client, "#", 0);
    assert!(peer.send(&client.publish_with(3, 1, "edge/latest/a", &[], b"1")).is_empty());
    assert_eq!((peer.receive(), bench.gauge("retained")), (vec![vec![0x40, 3, 0, 1, 0x87]], 0));
    assert_eq!(peer.send(&client.publish(0, 0, "edges/a", "1")), ["edges/a=1"]);
    assert_eq!(bench.refuse(Client { will: Some(("edge/up", "0", &[])), ..client }), 0x87);
    let sampled = bench.shared.status.payloads().samples();
    assert_eq!(Vec::from_iter(sampled.iter().map(|sample| &*sample.topic)), ["edge/latest/a", "edges/a"]);
}
