//! Pull queries, mistakes, limits and the command.

use millrace_tests::{Gateway, START, millrace, wait_for};
use serde_json::json;

use super::{objects, push, rows, send, tag};
use crate::{HOT, token};

#[test]
fn each_built_in_table_answers_now_and_in_the_past() {
    let gateway = Gateway::run(HOT);
    tag(&gateway, "a/temp", "pump");
    gateway.write(&[("a/temp", 0, 60.0), ("b/temp", 0, 70.0)]);
    gateway.write(&[("a/temp", 60, 90.0), ("a/temp", 3600, 85.0)]);
    let (before, past) =
        (format!("FOR SYSTEM_TIME AS OF {}", START - 1), format!("FOR SYSTEM_TIME AS OF {}", START + 30));
    for (sql, expected) in [
        (format!("SELECT Sensor, VALUE FROM Latest {past}"), json!([["a/temp", 60.0], ["b/temp", 70.0]])),
        (
            "SELECT hour, max, count FROM hourly WHERE sensor = 'a/temp'".into(),
            json!([["09:00:00", 90.0, 2], ["10:00:00", 85.0, 1]]),
        ),
        (format!("SELECT max, count FROM hourly {past} WHERE sensor = 'a/temp'"), json!([[60.0, 1]])),
        ("SELECT tags['machine'] FROM sensors".into(), json!([["pump"], [null]])),
        (format!("SELECT count(*) FROM sensors {before}"), json!([[0]])),
        ("SELECT count(*) FROM sensors FOR SYSTEM_TIME AS OF now()".into(), json!([[2]])),
        ("SELECT count(*) FROM readings JOIN (SELECT 80 AS high) x ON value > high".into(), json!([[2]])),
        ("SELECT rule, severity, active FROM alerts".into(), json!([["hot", "warning", true]])),
        (format!("SELECT rule FROM alerts {before}"), json!([])),
        (
            "SELECT earliest_by_offset(value), latest_by_offset(value), max_time(value), stddev(value) FROM readings \
             WHERE time < '2026-03-02T10:00:00Z' AND value <> 70"
                .into(),
            json!([[60.0, 90.0, "09:01:00", 450f64.sqrt()]]),
        ),
        (
            "SELECT r.value, h.max FROM readings r JOIN hourly h ON h.sensor = r.sensor AND h.hour = \
             time_bucket(INTERVAL 1 HOUR, r.time) WHERE r.sensor = 'a/temp'"
                .into(),
            json!([[60.0, 60.0], [90.0, 90.0], [85.0, 85.0]]),
        ),
    ] {
        assert_eq!(rows(&gateway, &sql), expected, "{sql}");
    }
}

#[test]
fn pages_neither_skip_nor_repeat_and_csv_is_whole() {
    let gateway = Gateway::run("");
    gateway.write(&Vec::from_iter((0..300).map(|at| (["=a", "b", "c"][at as usize % 3], at, (at % 7) as f64))));
    let sql = json!({"sql": "SELECT sensor, offset FROM readings ORDER BY value DESC LIMIT 250 OFFSET 5"});
    let (whole, mut paged, mut target) = (objects(&gateway, sql["sql"].as_str().unwrap()), Vec::new(), String::new());
    for at in 1000.. {
        let mut page = gateway.post(&format!("sql?limit=40{target}"), &sql).ok();
        paged.append(page["rows"].as_array_mut().unwrap());
        let Some(next) = page["next"].as_str() else { break };
        target = format!("&cursor={next}");
        gateway.write(&[("b", at, 2.0)]);
    }
    assert_eq!((whole.len(), &paged), (250, &whole));
    let csv = gateway.post("sql?format=csv&limit=1", &json!({"sql": "SELECT sensor, -1 AS n FROM latest"}));
    assert_eq!(csv.text(), "sensor,n\n'=a,-1\nb,-1\nc,-1\n");
    gateway.post("sql?cursor=x", &sql).refused(400, "cursor");
}

#[test]
fn a_mistake_is_pointed_at_and_explained() {
    let gateway = Gateway::run("");
    for (sql, naming) in [
        (
            "SELECT sensor,\n  valeu FROM latest",
            "did you mean `value`? (line 2, column 3)\n    valeu FROM latest\n    ^",
        ),
        ("SELECT * FROM latest ORDER BY value EMIT CHANGES", "pull query"),
        ("", "found the end"),
    ] {
        send(&gateway, sql).refused(400, naming);
    }
}

#[test]
fn a_query_past_a_limit_ends_and_the_gateway_goes_on() {
    let gateway = Gateway::run("");
    gateway.write(&[("a", 0, 1.0)]);
    for (open, close) in [("(", ")"), ("value + ", ""), ("abs(", ")"), ("- ", ""), ("CASE WHEN TRUE THEN ", " END")] {
        let nested = |depth| format!("SELECT {}value{} AS x FROM latest", open.repeat(depth), close.repeat(depth));
        assert_eq!(objects(&gateway, &nested(1000)).len(), 1);
        send(&gateway, &nested(1001)).refused(400, "1000 deep");
    }
    send(&gateway, &format!("SELECT '{}'", "x".repeat(70_000))).refused(400, "64 KiB");
    send(&gateway, &"SELECT * FROM (".repeat(1000)).refused(400, "nested");

    gateway.write(&Vec::from_iter((1..6000).map(|at| ("a", at, 1.0))));
    let wide = format!("SELECT count(*) FROM readings GROUP BY '{}' || offset", "x".repeat(16_000));
    send(&gateway, &wide).refused(400, "of state");

    let sql = "SELECT value FROM readings EMIT CHANGES";
    let mut feeds = Vec::from_iter((0..32).map(|_| push(&gateway, sql)));
    send(&gateway, sql).refused(503, "32 push queries");
    feeds.pop();
    let body = json!({"sql": sql}).to_string();
    wait_for("a query to end with its client", || {
        (gateway.open("POST", "sql", body.as_bytes()).status() == 200).then_some(())
    });
    gateway.write(&[("a", 9000, 2.0)]);
    assert_eq!(feeds[0].expect("row"), json!({"value": 2.0}));
}

#[test]
fn only_an_admin_defines_views() {
    let gateway = Gateway::run(&(token("reader", "read") + &token("owner", "admin")));
    let (reader, owner) = (gateway.with_token("reader-secret"), gateway.with_token("owner-secret"));
    for sql in ["CREATE STREAM s AS SELECT * FROM readings", "DROP STREAM s"] {
        send(&reader, sql).refused(403, "admin");
        send(&owner, sql).ok();
        send(&reader, "SHOW STREAMS").ok();
    }
}

#[test]
fn the_command_prints_a_table_csv_or_json() {
    let gateway = Gateway::run("");
    gateway.write(&[("温度", 0, 1.5), ("=b", 0, -20.0)]);
    let run = |sql, format| millrace(&["sql", sql, "--url", &gateway.url, "--format", format]);
    let sql = "SELECT value, sensor FROM latest";
    assert_eq!(run(sql, "table").succeeded(), "value | sensor\n------+-------\n-20.0 | =b\n  1.5 | 温度\n");
    assert_eq!(run(sql, "csv").succeeded(), "value,sensor\n-20.0,'=b\n1.5,温度\n");
    let printed: serde_json::Value = serde_json::from_str(&run(sql, "json").succeeded()).unwrap();
    assert_eq!(printed, json!(objects(&gateway, sql)));
    run("SELECT valeu FROM latest", "table").failed(2, "valeu");
}
