//! InfluxDB's API where InfluxDB is no yardstick: other sensors, retention, roles, limits and the shapes of errors.
//!
//! The language is held against InfluxDB itself in `tests/interop/test_influxql.py`.

use millrace_tests::{Client, Gateway, Reply, START, wait_for};
use serde_json::{Value, json};

use crate::token;

fn send(client: &Client, query: &str) -> Reply {
    let form = url::form_urlencoded::Serializer::new(String::new()).append_pair("q", query).finish();
    client.send("POST", "/query?epoch=s", form)
}

#[track_caller]
fn result(client: &Client, query: &str) -> Value {
    send(client, query).ok()["results"][0].take()
}

#[track_caller]
fn values(client: &Client, query: &str) -> Value {
    result(client, query)["series"][0]["values"].take()
}

#[test]
fn lines_keep_their_measurements_and_other_sensors_are_readings() {
    let mut gateway = Gateway::run("[[sensor]]\nmatch = 'pump/*'\ntags = { hall = '2' }\n");
    gateway.write(&[("pump/temp", 0, 41.5), ("pump/temp", 60, 42.0), ("gone", 0, 1.0)]);
    gateway.post("readings?sensor=pump/temp", &json!({"time": START + 90, "value": null})).ok();
    assert_eq!(gateway.send("POST", "/write", format!("pump rpm=1480 {START}")).status, 204);
    gateway.send("DELETE", "sensors?sensor=gone", []).ok();
    gateway.start();

    assert_eq!(values(&gateway, "SHOW SERIES"), json!([["pump"], ["readings,hall=2,sensor=pump/temp"]]));
    assert_eq!(values(&gateway, "SELECT * FROM pump"), json!([[START, 1480]]));
    let last = "SELECT last(value), sensor FROM readings WHERE hall = '2'";
    assert_eq!(values(&gateway, last), json!([[START + 60, 42, "pump/temp"]]));
    assert_eq!(values(&gateway, "SELECT count(value) FROM readings"), json!([[0, 3]]));
}

#[test]
fn whole_hours_outlive_their_readings_and_the_answer_says_what_is_gone() {
    let mut gateway = Gateway::run("[store]\nmax_age = '1s'\n");
    let last = gateway.write(&[("a", 0, 1.0), ("a", 60, 2.0), ("ab", 120, 6.0), ("b", 0, 50.0), ("a", 7200, 5.0)]);
    wait_for("an eviction", || (gateway.get(&format!("events?after={}", last - 1)).status == 410).then_some(()));
    gateway.configure("");
    gateway.start();
    gateway.write(&[("a", 7300, 7.0), ("a", 10_800, 9.0)]);

    let from = format!("FROM readings WHERE sensor =~ /^a/ AND time >= {START}s AND time < {START}s + 4h");
    let hours = result(&gateway, &format!("SELECT count(value), mean(value), spread(value) {from} GROUP BY time(1h)"));
    let expected =
        json!([[START, 3, 3, 5], [START + 3600, 0, null, null], [START + 7200, 2, 6, 2], [START + 10_800, 1, 9, 0]]);
    assert_eq!(hours["series"][0]["values"], expected);
    let raw = result(&gateway, &format!("SELECT value {from}"));
    assert_eq!(raw["series"][0]["values"], json!([[START + 7300, 7], [START + 10_800, 9]]));
    assert!(raw["messages"][0]["text"].as_str().unwrap().starts_with("retention has taken readings before"));
}

#[test]
fn a_writer_may_only_prepare_to_write_and_a_reader_only_read() {
    let gateway = Gateway::run(&(token("writer", "ingest") + &token("reader", "read")));
    let [writer, reader] = ["writer-secret", "reader-secret"].map(|secret| gateway.with_token(secret));
    send(&writer, "CREATE DATABASE \"plant\" WITH DURATION 3d; SHOW DATABASES").ok();
    send(&writer, "CREATE DATABASE plant; SHOW SERIES").refused(403, "needs the role read");
    writer.get("/query?q=SELECT+a+FROM+b").refused(403, "needs the role read");
    send(&reader, "CREATE DATABASE plant").refused(403, "needs the role ingest");
    gateway.get("/query?q=SHOW+SERIES&u=reader&p=reader-secret").ok();
    assert_eq!(gateway.get("/query?q=SHOW+DATABASES").status, 401);
}

#[test]
fn each_version_of_the_api_has_its_own_shape_of_error() {
    let gateway = Gateway::run(&token("writer", "ingest"));
    for target in ["/write", "/query"] {
        let refusal = gateway.send("POST", target, "a value=1");
        let body = refusal.json();
        assert!(body["error"].is_string() && body["error"] == body["message"], "{body}");
        assert!(["x-influxdb-error", "x-influxdb-version"].iter().all(|name| refusal.headers.contains_key(*name)));
    }
    let second = gateway.with_token("writer-secret").send("POST", "/api/v2/write?precision=days", "a value=1").json();
    assert_eq!(json!([second["code"], second["error"]["code"]]), json!(["invalid", "bad_parameter"]));
    assert_eq!(gateway.get("/health").ok()["status"], "pass");
    assert_eq!([gateway.get("/ping").status, gateway.get("/ping?verbose=true").status], [204, 200]);
}

#[test]
fn a_statement_that_cannot_run_says_why_and_ends_the_request() {
    let gateway = Gateway::run("");
    gateway.write(&[("a", 0, 1.0)]);
    let wide = Vec::from_iter((0..200).map(|n| format!("mean(value) + {n}"))).join(", ");
    let day = format!("FROM readings WHERE time >= {START}s AND time < {START}s + 1d");
    for (statement, cause) in [
        ("SELECT holt_winters(mean(value), 1, 1) FROM readings".to_owned(), "holt_winters() is not supported"),
        ("SELECT value FROM readings WHERE time < 5 OR time > 9".to_owned(), "OR with a condition on time"),
        ("SELECT value FROM readings WHERE sensor =~ /(/".to_owned(), "unclosed group"),
        (format!("SELECT mean(value) {day} GROUP BY time(1ms)"), "more than 1000000 buckets"),
        (format!("SELECT {wide} {day} GROUP BY time(1s)"), "more than 64 MiB"),
    ] {
        let results = send(&gateway, &format!("SHOW SERIES; {statement}; SHOW SERIES")).ok()["results"].take();
        assert!(results[0]["series"].is_array() && results[2]["error"] == "not executed", "{results}");
        assert!(results[1]["error"].as_str().unwrap().contains(cause), "{}", results[1]);
    }
    send(&gateway, "SHOW SERIES; DROP SERIES FROM readings").refused(400, "DROP is not supported");
}
