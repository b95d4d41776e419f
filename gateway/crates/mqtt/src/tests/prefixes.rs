//! What a token with a prefix can and cannot do to topics.

use futures_util::FutureExt;
use millrace_net::access::{Role, TokenSettings};

use super::bench::{Bench, Peer};
use super::packets::{Client, v5};

const OWN_READING: &str = r#"{"sensor":"hall/x","value":999}"#;

fn bench(settings: &str) -> Bench {
    let token = |name: &str, role, prefix| TokenSettings { prefix, ..TokenSettings::new(name, name, role) };
    let confined = |name: &str| token(name, Role::Ingest, Some(format!("{name}/")));
    Bench::new(settings, &[token("admin", Role::Admin, None), confined("hall"), confined("yard")])
}

fn holder(token: &str) -> Client<'_> {
    Client { login: Some((token, token)), ..v5("same-id") }
}

fn listener<'a>(bench: &'a Bench, id: &'a str) -> Peer<'a> {
    bench.subscriber(Client { id, ..holder("admin") }, "#", 0)
}

/// The topic and payload of each message that is waiting.
fn heard(listener: &mut Peer<'_>) -> Vec<String> {
    let words = |packet: Vec<u8>| {
        let (topic, rest) = packet[4..].split_at(packet[3].into());
        format!("{} {}", topic.escape_ascii(), String::from_utf8_lossy(&rest[1..]))
    };
    listener.receive().into_iter().map(words).collect()
}

fn retained(bench: &Bench) -> Vec<String> {
    heard(&mut listener(bench, "newcomer"))
}

fn with_setpoint() -> Bench {
    let bench = bench("");
    bench.connect(holder("admin")).send(&holder("admin").retain("plant/setpoint", "20"));
    bench
}

#[test]
fn outside_its_prefix_a_reading_is_stored_but_no_topic_is_taken_over() {
    let bench = with_setpoint();
    let mut listener = listener(&bench, "listener");
    listener.receive();
    let mut device = bench.connect(holder("hall"));
    for (topic, is_passed_on) in [("plant/setpoint", false), ("yard/valve", false), ("inbox", true), ("hall/x", true)] {
        assert_eq!(device.send(&holder("hall").retain(topic, OWN_READING)), ["hall/x=999"]);
        assert_eq!(heard(&mut listener).len(), usize::from(is_passed_on), "{topic}");
    }
    device.send(&holder("hall").retain("plant/setpoint", ""));
    assert!(heard(&mut listener).is_empty());
    assert_eq!(retained(&bench), [format!("hall/x {OWN_READING}"), "plant/setpoint 20".to_owned()]);
    let counted = device.session.source.report().counters.more;
    assert_eq!([counted["withheld"], counted["not_retained"]], [2, 1]);

    device.send(&holder("hall").retain("hall/x", ""));
    assert_eq!(retained(&bench), ["plant/setpoint 20"]);
}

#[tokio::test]
async fn a_will_reaches_no_further_than_a_message() {
    let bench = with_setpoint();
    let mut listener = listener(&bench, "listener");
    listener.receive();
    for (topic, payload, is_passed_on) in [
        ("plant/setpoint", OWN_READING, false),
        ("plant/setpoint", "", false),
        ("yard/online", OWN_READING, false),
        ("inbox", OWN_READING, true),
        ("hall/online", "0", true),
    ] {
        let mut will = bench.connect(Client { will: Some((topic, payload, &[])), ..holder("hall") }).leave().unwrap();
        will.message.retain = true;
        bench.shared.publish_will(will).now_or_never();
        assert_eq!(heard(&mut listener).len(), usize::from(is_passed_on), "{topic} {payload}");
    }
    assert_eq!(retained(&bench), ["hall/online 0", "plant/setpoint 20"]);
}

#[test]
fn a_mapped_topic_goes_on_working_for_the_token_whose_sensor_it_names() {
    let bench = bench("map = [{topic = 'lora/{site}/up', sensor = '{site}/level', value = '/v'}]");
    let mut listener = listener(&bench, "listener");
    let mut device = bench.connect(holder("hall"));
    assert_eq!(device.send(&holder("hall").publish(1, 1, "lora/hall/up", r#"{"v":1}"#)), ["hall/level=1"]);
    assert!(device.send(&holder("hall").publish(1, 2, "lora/yard/up", r#"{"v":2}"#)).is_empty());
    assert_eq!(heard(&mut listener), [r#"lora/hall/up {"v":1}"#]);
}

#[test]
fn a_sparkplug_topic_belongs_to_its_group_and_node() {
    let bench = bench("");
    let mut device = bench.connect(holder("hall"));
    for topic in ["spBv1.0/hall/NCMD/node", "spBv1.0/yard/NCMD/node", "spBv1.0/STATE/host"] {
        device.send(&holder("hall").retain(topic, "x"));
    }
    assert_eq!(retained(&bench), ["spBv1.0/hall/NCMD/node x"]);
}

#[test]
fn another_nodes_aliases_are_safe_where_a_map_reads_sparkplug_too() {
    // One metric: its name, alias 1, the type Int32, and the value 5.
    let birth = |name: u8| [0x12, 9, 0x0A, 1, name, 0x10, 1, 0x20, 3, 0x50, 5];
    let data = [0x12, 4, 0x10, 1, 0x50, 6];
    let bench = bench("map = [{topic = 'bridged/#', format = 'sparkplug'}]");
    let send = |token, topic, payload: &[u8]| {
        bench.connect(holder(token)).send(&holder(token).publish_with(0, 0, topic, &[], payload))
    };
    assert_eq!(send("yard", "bridged/yard/NBIRTH/n", &birth(b'a')), ["yard/n/a=5"]);
    assert!(send("hall", "bridged/yard/NBIRTH/n", &birth(b'b')).is_empty());
    assert_eq!(send("yard", "bridged/yard/NDATA/n", &data), ["yard/n/a=6"]);
}

#[test]
fn neither_an_alias_nor_a_client_id_leads_past_the_prefix() {
    let bench = bench("");
    let owner = bench.subscriber(holder("admin").persistent(), "#", 0);
    let mut device = bench.connect(holder("hall").persistent());
    assert_eq!(device.connack[2], 0, "no session is resumed");
    assert!(!owner.signal.dismissed.is_cancelled());
    assert_eq!(device.subscribe(holder("hall"), "yard/#", 0), 0x87);
    assert!(device.send(&holder("hall").publish_with(1, 0, "hall/x", &[0x23, 0, 1], b"1")).is_empty());
    assert_eq!(device.fault(), 0x94);
}
