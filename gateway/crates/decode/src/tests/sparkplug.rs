//! Sparkplug's life cycle, on messages that are encoded here field by field.

use std::io::Read;

use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use prost::encoding::encode_varint;

use super::*;

/// 2026-03-02T09:00:00Z.
const MS: u64 = 1_772_442_000_000;

pub fn whole(field: u64, value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    [field << 3, value].into_iter().for_each(|number| encode_varint(number, &mut out));
    out
}

pub fn bytes(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    [field << 3 | 2, content.as_ref().len() as u64].into_iter().for_each(|number| encode_varint(number, &mut out));
    [&out, content.as_ref()].concat()
}

fn double(value: f64) -> Vec<u8> {
    [&[13 << 3 | 1][..], &value.to_le_bytes()].concat()
}

fn property(key: &str, value: Vec<u8>) -> Vec<u8> {
    bytes(9, [bytes(1, key), bytes(2, value)].concat())
}

pub fn born(name: &str, alias: u64, datatype: u64, rest: &[Vec<u8>]) -> Vec<u8> {
    bytes(2, [bytes(1, name), whole(2, alias), whole(4, datatype), rest.concat()].concat())
}

pub fn aliased(alias: u64, value: Vec<u8>) -> Vec<u8> {
    bytes(2, [whole(2, alias), value].concat())
}

fn session(number: u64) -> Vec<u8> {
    bytes(2, [bytes(1, "bdSeq"), whole(4, 8), whole(11, number)].concat())
}

pub fn payload(second: u64, seq: u64, metrics: &[Vec<u8>]) -> Vec<u8> {
    [whole(1, MS + second * 1000), metrics.concat(), whole(3, seq % 256)].concat()
}

/// The node's clock is months behind the gateway's; `second` counts on both.
pub fn send(decoder: &Decoder, second: u64, topic: &str, payload: &[u8]) -> Vec<String> {
    let topic = &format!("spBv1.0/g/{topic}");
    let now = NOW.plus(Duration::from_secs(second));
    let lines = publish(decoder, Message { topic, payload, replayed: false, now });
    lines.iter().map(|line| line.replace("2026-03-02T09:00", "")).collect()
}

/// A birth with every kind of metric.
pub fn rich_birth() -> Vec<u8> {
    let samples = [1i16, -2, 3].map(i16::to_le_bytes).concat();
    let metrics = [
        session(3),
        born("Node Control/Rebirth", 1, 11, &[whole(14, 0)]),
        born("temp", 2, 10, &[double(41.5), property("engUnit", bytes(8, "°C"))]),
        born("label", 3, 12, &[bytes(15, "pump")]),
        born("gone", 4, 9, &[whole(7, 1)]),
        born("stale", 5, 11, &[whole(14, 1), property("Quality", whole(3, 500))]),
        born("vib", 6, 23, &[bytes(16, &samples), property("sample_rate_hz", whole(3, 800))]),
        born("flags", 7, 32, &[bytes(16, [2, 0, 0, 0, 0b0100_0000])]),
        born("motor", 8, 19, &[bytes(18, born("rpm", 9, 6, &[whole(10, 1480)]))]),
        born("Motor", 10, 19, &[bytes(18, [born("rpm", 11, 6, &[whole(10, 0)]), whole(5, 1)].concat())]),
    ];
    payload(0, 0, &metrics)
}

#[test]
fn a_birth_gives_a_reading_for_every_kind_of_number() {
    let expected = [
        "g/n/temp = 41.5 °C at :00Z",
        "g/n/label = \"pump\" at :00Z, if its type is text",
        "g/n/gone = null at :00Z, bad (null)",
        "g/n/stale = 1 at :00Z, uncertain (status)",
        "g/n/vib = [1, -2, 3] × 1, 800 Hz at :00Z",
        "g/n/flags/0 = 0 at :00Z",
        "g/n/flags/1 = 1 at :00Z",
        "g/n/motor/rpm = 1480 at :00Z",
    ];
    let decoder = Decoder::default();
    assert_eq!(send(&decoder, 0, "NBIRTH/n", &rich_birth()), expected);
    let data = payload(1, 1, &[aliased(2, double(42.0)), aliased(1, whole(14, 0))]);
    assert_eq!(send(&decoder, 1, "NDATA/n", &data), ["g/n/temp = 42 °C at :01Z"]);
    let mut dead = send(&decoder, 9, "NDEATH/n", &session(3));
    assert_eq!(dead.remove(3), "g/n/label = \"\" at :09Z, if its type is text");
    let names = ["flags/0", "flags/1", "gone", "motor/rpm", "stale", "temp", "vib"];
    assert_eq!(dead, names.map(|name| format!("g/n/{name} = null at :09Z, bad (offline)")));
}

#[test]
fn a_death_counts_only_for_its_session_and_a_birth_undoes_it() {
    let decoder = Decoder::default();
    // The value last changed at second 0, as its own timestamp says in every birth.
    let metric = [born("x", 1, 3, &[whole(3, MS), whole(10, 5)])];
    send(&decoder, 0, "NBIRTH/n", &payload(0, 0, &[session(1)]));
    assert_eq!(send(&decoder, 0, "DBIRTH/n/d", &payload(0, 1, &metric)), ["g/n/d/x = 5 at :00Z"]);
    assert_eq!(send(&decoder, 1, "NDEATH/n", &session(0)), [""; 0]);
    assert_eq!(send(&decoder, 2, "NDEATH/n", &payload(0, 0, &[session(1)])), ["g/n/d/x = null at :02Z, bad (offline)"]);
    send(&decoder, 5, "NBIRTH/n", &payload(5, 0, &[session(2)]));
    assert_eq!(send(&decoder, 5, "DBIRTH/n/d", &payload(5, 1, &metric)), ["g/n/d/x = 5 at :05Z"]);
    assert_eq!(send(&decoder, 7, "DDEATH/n/d", &payload(7, 2, &[])), ["g/n/d/x = null at :07Z, bad (offline)"]);
}

#[test]
fn a_farewell_may_carry_the_number_of_the_next_session() {
    let decoder = Decoder::default();
    send(&decoder, 1, "NBIRTH/n", &payload(1, 0, &[session(255), born("x", 1, 10, &[double(1.0)])]));
    assert_eq!(send(&decoder, 2, "NDEATH/n", &payload(0, 0, &[session(0)])), [""; 0]);
    assert_eq!(send(&decoder, 3, "NDEATH/n", &payload(3, 0, &[session(0)])), ["g/n/x = null at :03Z, bad (offline)"]);
}

#[test]
fn an_unknown_alias_asks_for_a_rebirth_but_not_every_time() {
    let decoder = Decoder::default();
    let data = |second| send(&decoder, second, "NDATA/n", &payload(second, second, &[aliased(7, whole(10, 1))]));
    let rejected = "rejected: no birth of \"g/n\" has told what alias 7 means";
    for second in 0..7 {
        let expected = [rejected, "reply on spBv1.0/g/NCMD/n"];
        assert_eq!(data(second), expected[..if second % 5 == 0 { 2 } else { 1 }]);
    }
    let message = Message { topic: "spBv1.0/g/NDATA/m", payload: &aliased(7, whole(10, 1)), replayed: false, now: NOW };
    let stamp = NOW.0 as u64 / 1_000_000;
    let command = [bytes(1, "Node Control/Rebirth"), whole(3, stamp), whole(4, 11), whole(14, 1)].concat();
    assert_eq!(decoder.decode(message, &mut Batch::new()).replies[0].1, [whole(1, stamp), bytes(2, command)].concat());
}

#[test]
fn a_new_birth_drops_the_old_aliases_and_a_missed_message_asks_for_one() {
    let decoder = Decoder::default();
    send(&decoder, 0, "NBIRTH/n", &payload(0, 0, &[born("old", 1, 10, &[double(1.0)])]));
    send(&decoder, 1, "NBIRTH/n", &payload(1, 0, &[born("new", 1, 10, &[double(1.0)])]));
    let data = |seq| send(&decoder, 2, "NDATA/n", &payload(2, seq, &[aliased(1, double(2.0))]));
    assert_eq!(data(1), ["g/n/new = 2 at :02Z"]);
    assert_eq!(data(1), ["g/n/new = 2 at :02Z"]);
    assert_eq!(data(3), ["g/n/new = 2 at :02Z", "reply on spBv1.0/g/NCMD/n"]);
}

#[test]
fn commands_and_host_states_are_no_readings() {
    let decoder = Decoder::default();
    assert_eq!(send(&decoder, 0, "NCMD/n", &payload(0, 0, &[born("x", 1, 10, &[double(1.0)])])), [""; 0]);
    let state = Message { topic: "spBv1.0/STATE/scada", payload: b"{\"online\":true}", replayed: false, now: NOW };
    assert_eq!(publish(&decoder, state), [""; 0]);
    assert!(send(&decoder, 0, "NDATA/n", b"{\"x\":1}")[0].starts_with("rejected: not Sparkplug B"));
}

#[test]
fn a_node_that_invents_metrics_meets_a_limit() {
    let metrics: Vec<_> = (0..20_010).map(|index| born(&index.to_string(), index, 11, &[whole(14, 1)])).collect();
    let message = Message { topic: "spBv1.0/g/NBIRTH/n", payload: &payload(0, 0, &metrics), replayed: false, now: NOW };
    let mut batch = Batch::new();
    assert!(Decoder::default().decode(message, &mut batch).rejection.unwrap().contains("20000 metrics"));
    assert_eq!((batch.len(), batch.receipt.rejected), (19_999, 11));
}

fn packed(mut encoder: impl Read) -> Vec<u8> {
    let mut body = Vec::new();
    encoder.read_to_end(&mut body).unwrap();
    body
}

#[test]
fn a_compressed_payload_reads_as_the_plain_one_or_is_rejected_with_its_reason() {
    let read = |algorithm: Option<&str>, body: &[u8]| {
        let named = algorithm.map(|name| born("algorithm", 0, 12, &[bytes(15, name)])).unwrap_or_default();
        send(&Decoder::default(), 0, "NBIRTH/n", &[named, bytes(4, "SPBV1.0_COMPRESSED"), bytes(5, body)].concat())
    };
    let deflate = |plain: &[u8]| packed(ZlibEncoder::new(plain, Compression::fast()));
    let birth = rich_birth();
    let plain = send(&Decoder::default(), 0, "NBIRTH/n", &birth);
    assert_eq!(read(None, &deflate(&birth)), plain);
    assert_eq!(read(Some("gzip"), &packed(GzEncoder::new(&birth[..], Compression::fast()))), plain);
    for (lines, reason) in [
        (read(Some("LZ4"), &deflate(&birth)), "neither DEFLATE nor GZIP"),
        (read(None, &deflate(&birth)[..100]), "damaged"),
        (read(None, &deflate(&vec![0; 5 << 20])), "over 4 MiB"),
        (send(&Decoder::default(), 0, "NDATA/n", &bytes(5, "private")), "only a body"),
    ] {
        assert!(lines.len() == 1 && lines[0].contains(reason), "{lines:?}");
    }
}

#[test]
fn a_death_and_a_birth_reach_what_was_stored_before_the_start() {
    let restarted = || {
        let decoder = Decoder::default();
        let stored = |sensor: &str, second: u64, is_offline| StoredMetric {
            sensor: sensor.into(),
            time: Time::from_secs((MS / 1000 + second) as i64),
            is_offline,
        };
        let rows = [
            stored("g/n/x", 5, false),
            stored("g/n/d/y", 2, false),
            stored("g/n/z", 3, true),
            stored("g/nn/x", 9, false),
        ];
        decoder.recall_with(move |_| rows.to_vec());
        decoder
    };
    let dead = send(&restarted(), 20, "NDEATH/n", &payload(0, 0, &[session(1)]));
    assert_eq!(dead, ["x", "d/y"].map(|name| format!("g/n/{name} = null at :05.001Z, bad (offline)")));
    assert_eq!(send(&restarted(), 20, "DDEATH/n/d", &payload(20, 0, &[])), ["g/n/d/y = null at :20Z, bad (offline)"]);

    // The value is older than the death that it must undo.
    let decoder = restarted();
    let birth = payload(20, 0, &[born("z", 1, 3, &[whole(3, MS), whole(10, 5)])]);
    assert_eq!(send(&decoder, 20, "NBIRTH/n", &birth), ["g/n/z = 5 at :20Z"]);
    assert_eq!(send(&decoder, 21, "NDEATH/n", &[]).len(), 3);
}

#[test]
fn no_metric_stays_good_or_goes_missing_without_a_word() {
    let decoder = Decoder::default();
    let number = |name, alias| born(name, alias, 10, &[double(1.0)]);
    let birth = payload(0, 0, &[number("x", 1), number("y", 2), born("table", 3, 16, &[bytes(17, [])])]);
    assert_eq!(send(&decoder, 0, "NBIRTH/n", &birth)[2], "rejected: \"table\": a data set cannot be stored");
    let failed = payload(1, 1, &[aliased(1, property("Quality", whole(3, 0)))]);
    assert_eq!(send(&decoder, 1, "NDATA/n", &failed), ["g/n/x = null at :01Z, bad (status)"]);
    let without_y = send(&decoder, 2, "NBIRTH/n", &payload(2, 0, &[number("x", 1)]));
    assert_eq!(without_y, ["g/n/x = 1 at :02Z", "g/n/y = null at :02Z, bad (offline)"]);
}
