//! Windows and joins in event time.

use millrace_tests::{Gateway, wait_for};
use serde_json::json;

use super::{push, rows, send, tag};

fn counts(window: &str) -> String {
    format!("SELECT sensor, windowstart, windowend, count(*) AS n FROM readings WINDOW {window} GROUP BY sensor")
}

#[test]
fn a_late_reading_revises_its_window_within_grace_and_is_counted_beyond_it() {
    let gateway = Gateway::run("");
    let query = counts("TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 30 SECONDS)");
    send(&gateway, &format!("CREATE TABLE minutes AS {query}")).ok();
    // The clock of `b` is an hour ahead, which closes nothing of `a`.
    for (sensor, at) in [("a", 0), ("b", 3600), ("a", 89), ("a", 10), ("a", 90), ("a", 20)] {
        gateway.write(&[(sensor, at, 1.0)]);
    }
    let expected =
        json!([["a", "09:00:00", "09:01:00", 2], ["a", "09:01:00", "09:02:00", 2], ["b", "10:00:00", "10:01:00", 1]]);
    for sql in [&*query, "SELECT * FROM minutes"] {
        assert_eq!((rows(&gateway, sql), send(&gateway, sql).ok()["late"].clone()), (expected.clone(), json!(1)));
    }
}

#[test]
fn a_reading_bridges_two_sessions_of_a_view() {
    let gateway = Gateway::run("");
    gateway.write(&[("a", 0, 1.0), ("a", 50, 1.0)]);
    send(&gateway, &format!("CREATE TABLE runs AS {}", counts("SESSION (30 SECONDS)"))).ok();
    let mut feed = gateway.feed("tables/runs/changes");
    assert_eq!(feed.expect("snapshot")["rows"].as_array().unwrap().len(), 2);
    gateway.write(&[("a", 30, 1.0)]);
    assert_eq!(feed.expect("change")["row"]["n"], 3);
    assert_eq!(feed.expect("change"), json!({"key": ["a", "2026-03-02T09:00:50Z"], "row": null}));
    assert_eq!(rows(&gateway, "SELECT * FROM runs"), json!([["a", "09:00:00", "09:00:50", 3]]));
}

#[test]
fn a_final_window_is_shown_once_its_sensor_has_moved_on_or_gone_quiet() {
    let gateway = Gateway::run("");
    let query = counts("TUMBLING (SIZE 1 HOUR)") + " EMIT FINAL";
    send(&gateway, &format!("CREATE TABLE hours AS {query}")).ok();
    let mut feed = push(&gateway, &query);
    assert_eq!(feed.expect("snapshot")["rows"], json!([]));
    gateway.write(&[("a", 0, 1.0), ("a", 5, 1.0), ("a", 3600, 1.0), ("a", 6, 1.0), ("quiet", 3599, 1.0)]);
    assert_eq!(feed.expect("change")["row"]["n"], 2);
    assert_eq!(feed.expect("change")["row"]["sensor"], "quiet");
    let closed = json!([["a", 2], ["quiet", 1]]);
    wait_for("the view to close both", || (rows(&gateway, "SELECT sensor, n FROM hours") == closed).then_some(()));
}

#[test]
fn a_stream_sees_a_table_as_it_was_at_each_reading() {
    let gateway = Gateway::run("");
    send(&gateway, "CREATE TABLE tops AS SELECT sensor, max(value) AS top FROM readings GROUP BY sensor").ok();
    gateway.write(&[("a", 0, 5.0), ("air", 1, 20.0), ("a", 2, 3.0)]);
    tag(&gateway, "a", "pump");
    gateway.write(&[("air", 3, 21.0), ("a", 4, 9.0)]);
    let sql = "SELECT s.tags['machine'] AS machine, l.value AS air, top FROM readings r JOIN sensors s ON s.sensor = \
        r.sensor LEFT JOIN latest l ON l.sensor = 'air' JOIN tops t ON t.sensor = r.sensor WHERE r.sensor = 'a'";
    assert_eq!(rows(&gateway, sql), json!([[null, null, 5.0], [null, 20.0, 5.0], ["pump", 21.0, 9.0]]));
    let mut feed = push(&gateway, &format!("{sql} EMIT CHANGES LIMIT 1"));
    gateway.write(&[("a", 5, 1.0), ("air", 6, 22.0), ("a", 7, 1.0)]);
    assert_eq!(feed.expect("row"), json!({"machine": "pump", "air": 21.0, "top": 9.0}));
    assert_eq!(feed.next(), None);
}

#[test]
fn a_left_join_of_streams_gives_up_on_a_row_once_no_partner_can_come() {
    let gateway = Gateway::run("");
    let sql = "SELECT a.value AS a, b.value AS b FROM readings a LEFT JOIN readings b WITHIN 10 MINUTES ON \
        b.sensor = 'b' WHERE a.sensor = 'a'";
    let mut feed = push(&gateway, &format!("{sql} EMIT CHANGES"));
    gateway.write(&[("a", 0, 1.0), ("a", 2000, 2.0), ("b", 600, 10.0), ("b", 2601, 20.0)]);
    assert_eq!([feed.expect("row"), feed.expect("row")], [json!({"a": 1.0, "b": 10.0}), json!({"a": 2.0, "b": null})]);
    assert_eq!(rows(&gateway, sql), json!([[1.0, 10.0], [2.0, null]]));
}
