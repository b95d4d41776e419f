//! Every released format opens whole: each fixture gives the answers that its own release gave.

use std::fs::{self, File};
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};

use millrace::stream::files::FORMAT;
use millrace_tests::{Gateway, PATIENCE, serve_http, wait_for};
use rumqttc::mqttbytes::QoS;
use rumqttc::mqttbytes::v4::{Packet, Subscribe};
use serde_json::{Map, Value, json};

use crate::store::table_files;

/// A later release may add fields, and nothing else.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

/// Not started yet. The channel has what its webhook is sent.
fn unpacked(format: u32) -> (Gateway, Receiver<Value>) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/fixtures/format-{format}.tar.gz"));
    let mut gateway = Gateway::new("");
    tar::Archive::new(flate2::read::GzDecoder::new(File::open(fixture).unwrap())).unpack(gateway.path("")).unwrap();
    let (sender, notifications) = channel();
    let hook = serve_http(move |request| {
        // Not every test listens.
        let _ = sender.send(serde_json::from_slice(&request.body).unwrap());
        ("200 OK".to_owned(), String::new())
    });
    gateway.set_variable("HOOK", &hook);
    (gateway, notifications)
}

fn recorded(gateway: &Gateway, file: &str) -> Map<String, Value> {
    serde_json::from_slice(&fs::read(gateway.path(file)).unwrap()).unwrap()
}

#[test]
fn every_format_gives_its_recorded_answers_with_its_tables_and_without() {
    for (format, keep_tables) in (1..=FORMAT).flat_map(|format| [(format, true), (format, false)]) {
        let (mut gateway, _) = unpacked(format);
        if !keep_tables {
            table_files(&gateway).iter().for_each(|file| fs::remove_file(file).unwrap());
        }
        gateway.start();
        assert!(fs::read_to_string(gateway.path("data/stream.txt")).unwrap().contains(&format!("format {FORMAT}\n")));
        for (target, then) in &recorded(&gateway, "answers.json") {
            let now = gateway.get(target).ok();
            assert!(keeps(&now, then) && now.get("gaps").is_none(), "format {format}, {target}: {now}");
        }
        if format >= 2 {
            let ask = |sql: &str| gateway.post("sql", &json!({"sql": sql})).ok();
            let (view, again) =
                (ask("SELECT * FROM tops"), ask("SELECT sensor, max(value) FROM readings GROUP BY sensor"));
            assert_eq!((&view["rows"], view.get("complete_from")), (&again["rows"], again.get("complete_from")));
        }
    }
}

#[test]
fn what_was_under_way_in_format_3_goes_on() {
    let (mut gateway, notifications) = unpacked(3);
    gateway.start();
    // These have windows whose readings are gone.
    for (sql, then) in &recorded(&gateway, "statements.json") {
        let now = gateway.post("sql", &json!({"sql": sql})).ok();
        assert!(keeps(&now, then), "{sql}: {now}");
    }

    let mut panel = gateway.device();
    panel.send(&Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new("recipe", QoS::AtMostOnce) }));
    let packets = [panel.receive(), panel.receive()];
    let is_retained = |packet: &Packet| matches!(packet, Packet::Publish(it) if it.retain && it.payload == "rye");
    assert!(packets.iter().flatten().any(is_retained), "{packets:?}");

    // Overrides from the base, a segment and the log.
    for oven in ["oven-0/temp", "oven-1000/temp", "oven-2000/temp"] {
        gateway.write(&[(oven, 3000, 90.0)]);
        assert!(gateway.rows(&format!("alerts?sensor={oven}")).is_empty());
        gateway.write(&[(oven, 3001, 96.0)]);
        while notifications.recv_timeout(PATIENCE).unwrap()["sensor"] != oven {}
    }
    gateway.write(&[("meter/new", 3000, 1.0)]);
    assert_eq!(gateway.rows("sensors?sensor=meter/new")[0]["counter_max"], 65535.0, "a fragment is in force");

    gateway.write(&[("pump/temp", 3000, 1.0)]);
    wait_for("the published view", || (gateway.values("latest")["pump/doubled"] == 2.0).then_some(()));
    assert_eq!(gateway.rows("readings?sensor=pump/doubled").len(), gateway.rows("readings?sensor=pump/temp").len());
}
