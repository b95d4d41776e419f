//! Legal loads that must stay within the memory budget.

use std::io::{Read, Write};

use millrace_tests::{Gateway, START, wait_for};
use serde_json::{Value, json};

const SMALLEST: &str = "[store]\nmemory_size = '64MiB'\n";

/// Each cell is its row's number.
fn wide_table(rows: i64, columns: usize) -> String {
    let header: String = (0..columns).map(|column| format!(",c{column:03}")).collect();
    let lines: String =
        (0..rows).map(|row| format!("{}{}\n", START + row, format!(",{row}").repeat(columns))).collect();
    format!("time{header}\n{lines}")
}

fn memory_use(gateway: &Gateway, purpose: &str) -> Value {
    let store = gateway.get("store").ok();
    store["memory"].as_array().unwrap().iter().find(|used| used["purpose"] == purpose).unwrap().clone()
}

#[test]
fn an_answer_that_streams_is_whole_and_its_memory_comes_back() {
    let gateway = Gateway::run(SMALLEST);
    gateway.send("POST", "readings?format=csv", wide_table(300, 100)).ok();
    let chart = gateway.get("readings?points=20000").ok();
    let rows = chart["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 30_000);
    for (index, row) in rows.iter().enumerate() {
        assert_eq!(row["sensor"], format!("c{:03}", index / 300));
        assert_eq!(row["value"], (index % 300) as f64);
    }
    assert_eq!(gateway.get("readings?format=csv").text().lines().count(), 30_001);
    assert_eq!(gateway.get("readings?points=20000&format=csv").text().lines().count(), 30_001);
    wait_for("the memory", || (memory_use(&gateway, "answers")["bytes"] == 0).then_some(()));
    assert!(gateway.get("/metrics").text().contains("millrace_memory_bytes{purpose=\"answers\"}"));
}

#[test]
fn a_body_that_decodes_to_far_more_than_it_weighs_is_stored_whole_and_once() {
    let gateway = Gateway::run(SMALLEST);
    let fields: Vec<String> = (0..2000).map(|field| format!("f{field}=1")).collect();
    let line = format!("{} {}\nbroken\n", "m".repeat(240), fields.join(","));
    gateway.send("POST", "/write", line).refused(400, "dropped=1");
    assert_eq!(gateway.rows("readings").len(), 2000);
}

#[test]
fn a_body_too_large_for_a_lowered_budget_is_refused_whole() {
    let gateway = Gateway::run(SMALLEST);
    gateway.send("POST", "/write", "a v=1\n".repeat(1_100_000)).refused(413, "memory_size");
    assert_eq!(gateway.rows("latest").len(), 0);
    assert_eq!(memory_use(&gateway, "imports")["refusals"], 1);
}

#[test]
fn an_mqtt_message_too_large_for_a_lowered_budget_is_listed_and_harms_no_other() {
    let gateway = Gateway::run(SMALLEST);
    let mut device = gateway.device();
    device.publish("a", "1\n".repeat(1_100_000));
    device.publish("b", 1);
    assert_eq!(gateway.rows("latest").len(), 1);
    assert!(gateway.get("sources").text().contains("room for in memory_size"));
}

#[test]
fn tags_that_every_row_would_print_are_counted_before_they_are() {
    let gateway = Gateway::run(SMALLEST);
    let tags = serde_json::Map::from_iter((0..32).map(|number| (format!("{number:0200}"), "v".repeat(200).into())));
    gateway.send("PUT", "sensors?sensor=a", json!({ "tags": tags }).to_string()).ok();
    gateway.write(&Vec::from_iter((0..10_000).map(|second| ("a", second, 1.0))));
    let query = json!({ "sql": "SELECT s.tags FROM readings r JOIN sensors s ON r.sensor = s.sensor" });
    gateway.post("sql?limit=10000", &query).refused(400, "memory_size");
    assert_eq!(gateway.post("sql?limit=100", &query).ok()["rows"].as_array().unwrap().len(), 100);
}

#[test]
fn charts_that_nobody_takes_make_others_wait_but_not_readings_or_alerts() {
    let rule = "[[rule]]\nname = 'hot'\nmatch = 'temp'\nkind = 'threshold'\nabove = 80\n";
    let gateway = Gateway::run(&format!("{SMALLEST}{rule}"));
    let table = wide_table(1500, 100);
    gateway.send("POST", &format!("readings?format=csv&sensor={}", "p".repeat(200)), table).ok();
    let mut charts: Vec<_> = (0..4).map(|_| gateway.socket()).collect();
    for chart in &mut charts {
        chart.write_all(b"GET /api/v1/readings?points=2000 HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    }
    wait_for("a chart to wait", || (memory_use(&gateway, "answers")["waits"] != 0).then_some(()));
    gateway.device().publish("temp", 120);
    assert_eq!(gateway.rows("alerts").len(), 1);
    assert!(memory_use(&gateway, "answers")["bytes"].as_u64().unwrap() <= 32 << 20);
    std::thread::scope(|scope| {
        for mut chart in charts {
            scope.spawn(move || {
                let mut status = [0; 12];
                chart.read_exact(&mut status).unwrap();
                assert!([b"HTTP/1.1 200", b"HTTP/1.1 503"].contains(&&status));
            });
        }
    });
    wait_for("the memory", || (memory_use(&gateway, "answers")["bytes"] == 0).then_some(()));
}

#[test]
fn a_large_mqtt_message_is_stored_under_a_reservation_that_comes_back() {
    let gateway = Gateway::run(SMALLEST);
    let padding = " ".repeat(200);
    let lines: String = (0..6000).map(|n| format!("{{\"time\":{},{padding}\"value\":1}}\n", START + n)).collect();
    let mut device = gateway.device();
    device.publish("a", lines);
    device.publish("b", 1);
    assert_eq!(gateway.rows("readings?sensor=a").len(), 6000);
    for purpose in ["bodies", "imports", "live"] {
        wait_for(purpose, || (memory_use(&gateway, purpose)["bytes"] == 0).then_some(()));
    }
}
