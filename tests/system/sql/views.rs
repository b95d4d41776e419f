//! The life of a view: defined, replaced, dropped, trimmed, damaged and published.

use std::fs;

use millrace_tests::{Gateway, START, millrace, wait_for};
use serde_json::json;

use super::{objects, push, rows, send};
use crate::HOT;

const TOPS: &str = "CREATE TABLE tops AS SELECT sensor, max(value) AS top FROM readings GROUP BY sensor";

#[test]
fn replacing_a_view_reprocesses_what_reads_it_and_dropping_respects_readers() {
    let gateway = Gateway::run("");
    gateway.write(&[("a", 0, 1.0), ("a", 1, 5.0)]);
    send(&gateway, "CREATE STREAM s AS SELECT sensor, value FROM readings").ok();
    send(&gateway, "CREATE TABLE t AS SELECT sensor, sum(value) AS total FROM s GROUP BY sensor").ok();
    assert_eq!(rows(&gateway, "DESCRIBE t"), json!([["sensor", "string"], ["total", "double"]]));
    let mut feed = push(&gateway, "SELECT total FROM t EMIT CHANGES");
    assert_eq!(feed.expect("snapshot")["rows"], json!([{"total": 6.0}]));

    for (sql, naming) in [
        ("CREATE STREAM s AS SELECT * FROM readings", "OR REPLACE"),
        ("CREATE OR REPLACE STREAM s AS SELECT sensor FROM readings", "would break `t`"),
        ("CREATE OR REPLACE STREAM s AS SELECT * FROM s", "nested"),
        ("CREATE TABLE latest AS SELECT * FROM sensors", "built in"),
        ("CREATE TABLE u AS SELECT * FROM readings", "CREATE STREAM"),
        ("CREATE TABLE u AS SELECT count(*) FROM readings WHERE time > '-1h'", "present time"),
        ("DROP STREAM s", "`t` reads `s`"),
        ("DROP STREAM t", "DROP TABLE"),
    ] {
        send(&gateway, sql).refused(400, naming);
    }
    send(&gateway, "CREATE OR REPLACE STREAM s AS SELECT sensor, value * 10 AS value FROM readings").ok();
    assert_eq!(rows(&gateway, "SELECT total FROM t"), json!([[60.0]]));
    assert!(feed.expect("error")["error"]["message"].as_str().unwrap().contains("replaced"));
    for sql in ["DROP TABLE t", "DROP STREAM s", "DROP TABLE IF EXISTS t"] {
        send(&gateway, sql).ok();
    }
    assert_eq!(rows(&gateway, "SHOW VIEWS"), json!([]));
    assert_eq!(gateway.rows("events?kind=definition").iter().filter(|event| event["defines"] == "view").count(), 5);
}

#[test]
fn a_damaged_file_is_rebuilt() {
    let mut gateway = Gateway::run("");
    gateway.write(&[("marked-sensor", 0, 1.0)]);
    send(&gateway, TOPS).ok();
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() / 3),
        |bytes| bytes.fill(0x55),
        |bytes| (0..bytes.len()).for_each(|at| bytes[at] ^= u8::from(bytes[at..].starts_with(b"marked"))),
    ];
    for damage in damages {
        gateway.stop();
        let folder = gateway.path("data");
        millrace(&["verify", "--data-dir", &folder]).succeeded();
        let mut bytes = fs::read(gateway.path("data/views.redb")).unwrap();
        damage(&mut bytes);
        fs::write(gateway.path("data/views.redb"), bytes).unwrap();
        millrace(&["verify", "--data-dir", &folder]).failed(1, "views.redb");
        gateway.start();
        assert_eq!(rows(&gateway, "SELECT * FROM tops"), json!([["marked-sensor", 1.0]]));
    }
}

#[test]
fn retention_and_the_disk_budget_take_the_oldest_windows_and_say_so() {
    let gateway = Gateway::run("[store]\nreadings_size = '16MiB'\nviews_size = '200KiB'\n");
    let view = |name: &str, retention: &str| {
        let window = format!("WINDOW TUMBLING (SIZE 1 SECOND, GRACE PERIOD 0 SECONDS{retention})");
        send(
            &gateway,
            &format!("CREATE TABLE {name} AS SELECT windowstart, sum(value) FROM readings {window} GROUP BY sensor"),
        )
        .ok();
    };
    view("brief", ", RETENTION 9 SECONDS");
    view("long", "");
    gateway.write(&Vec::from_iter((0..12_000).map(|at| ("a", at, (at as f64).sin()))));
    let held =
        |name: &str| send(&gateway, &format!("SELECT count(*) AS n, min(windowstart) AS first FROM {name}")).ok();
    let long =
        wait_for("the view to be trimmed", || Some(held("long")).filter(|answer| answer["complete_from"].is_string()));
    assert!((1000..12_000).contains(&long["rows"][0]["n"].as_u64().unwrap()), "{long}");
    assert_eq!(held("brief")["rows"][0]["n"], 10);
    for answer in [long, held("brief")] {
        assert_eq!(answer["rows"][0]["first"], answer["complete_from"]);
    }
}

#[test]
fn a_clock_that_runs_ahead_costs_other_sensors_no_windows() {
    let gateway = Gateway::run("[store]\nmax_future = '30d'\n");
    let window = "WINDOW TUMBLING (SIZE 1 MINUTE, RETENTION 1 DAY)";
    send(&gateway, &format!("CREATE TABLE t AS SELECT sensor, count(*) FROM readings {window} GROUP BY sensor")).ok();
    let next_week = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 7 * 86_400;
    let readings = json!([{"sensor": "right", "value": 1}, {"sensor": "ahead", "value": 1, "time": next_week}]);
    gateway.post("readings", &readings).ok();
    assert_eq!(rows(&gateway, "SELECT sensor FROM t ORDER BY sensor"), json!([["ahead"], ["right"]]));
}

fn evict_all(gateway: &mut Gateway) {
    gateway.stop();
    gateway.configure("[store]\nmax_age = '1s'\n");
    gateway.start();
    wait_for("eviction", || objects(gateway, "SELECT * FROM readings").is_empty().then_some(()));
    gateway.stop();
    gateway.configure("");
    gateway.start();
}

#[test]
fn only_a_drop_takes_windows_whose_readings_are_gone() {
    let mut gateway = Gateway::run("");
    let minutes = |aggregate: &str| {
        let query = format!("SELECT sensor, {aggregate}(value) AS v FROM s WINDOW TUMBLING (SIZE 1 MINUTE)");
        format!("CREATE OR REPLACE TABLE minutes AS {query} GROUP BY sensor")
    };
    gateway.write(&[("a", 0, 9.0), ("a", 1, 7.0)]);
    send(&gateway, "CREATE STREAM s AS SELECT * FROM readings").ok();
    send(&gateway, &minutes("min")).ok();
    send(&gateway, &minutes("max")).ok();
    evict_all(&mut gateway);
    gateway.write(&[("a", 30, 2.0)]);

    send(&gateway, &minutes("max")).ok();
    send(&gateway, &minutes("sum")).refused(400, "`minutes` would lose its windows");
    send(&gateway, "CREATE OR REPLACE STREAM s AS SELECT * FROM readings WHERE value > 0").refused(400, "`minutes`");
    assert_eq!(rows(&gateway, "SELECT v FROM minutes"), json!([[9.0]]));

    send(&gateway, "DROP TABLE minutes").ok();
    send(&gateway, &minutes("sum")).ok();
    send(&gateway, &minutes("min")).ok();
    assert_eq!(rows(&gateway, "SELECT v FROM minutes"), json!([[2.0]]));
}

#[test]
fn a_view_outlives_its_readings_until_it_is_rebuilt() {
    let mut gateway = Gateway::run("");
    gateway.send("PUT", "sensors?sensor=a", json!({"tags": {"machine": "pump"}}).to_string()).ok();
    gateway.write(&[("a", 0, 9.0)]);
    let query = "SELECT tags['machine'] AS machine, max(value) FROM readings r JOIN sensors s ON r.sensor = s.sensor";
    send(&gateway, &format!("CREATE TABLE tops AS {query} GROUP BY machine")).ok();
    evict_all(&mut gateway);
    gateway.write(&[("a", 1, 2.0)]);
    assert_eq!(rows(&gateway, "SELECT * FROM tops"), json!([["pump", 9.0]]));

    let mut copy = Gateway::new("");
    millrace(&["backup", &copy.path("backup.tar"), "--url", &gateway.url]).succeeded();
    millrace(&["restore", &copy.path("backup.tar"), "--data-dir", &copy.path("data")]).succeeded();
    copy.start();
    assert_eq!(rows(&copy, "SELECT * FROM tops"), json!([["pump", 9.0]]));

    gateway.kill();
    fs::remove_file(gateway.path("data/views.redb")).unwrap();
    gateway.start();
    assert_eq!(rows(&gateway, "SELECT * FROM tops"), json!([["pump", 2.0]]));
    assert_eq!(send(&gateway, "SELECT * FROM tops").ok()["complete_from"], "2026-03-02T09:00:00.000000001Z");
}

#[test]
fn a_published_stream_gets_history_and_rules_and_is_stored_once() {
    let mut gateway = Gateway::run(&HOT.replace("*/temp", "*/rise"));
    gateway.write(&[("air", 0, 20.0), ("a/temp", 1, 120.0)]);
    let rise = "SELECT r.sensor || '/rise' AS sensor, r.time, r.value - l.value AS value FROM readings r \
        JOIN latest l ON l.sensor = 'air'";
    let create =
        |name: &str, query: &str| send(&gateway, &format!("CREATE STREAM {name} WITH (PUBLISH = TRUE) AS {query}"));
    create("rise", rise).refused(400, "cycle");
    create("rise", &format!("{rise} WHERE r.sensor LIKE '%/temp'")).ok();
    create("back", "SELECT 'b/temp' AS sensor, time, value FROM readings WHERE sensor LIKE '%/rise'")
        .refused(400, "cycle");
    create("bare", "SELECT 'x' AS sensor, value FROM readings").refused(400, "`time`");
    assert_eq!((gateway.values("latest")["a/temp/rise"], gateway.rows("alerts").len()), (100.0, 0));

    gateway.write(&[("a/temp", 2, 110.0)]);
    assert_eq!(wait_for("an alert", || gateway.rows("alerts").pop())["value"], 90.0);
    gateway.start();
    gateway.write(&[("a/temp", 3, 50.0)]);
    wait_for("the third", || (gateway.values("latest")["a/temp/rise"] == 30.0).then_some(()));
    let history = format!("SELECT value FROM readings WHERE sensor = 'a/temp/rise' AND time >= {START}");
    assert_eq!(rows(&gateway, &history), json!([[100.0], [90.0], [30.0]]));
}
