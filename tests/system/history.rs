//! The gateway as a historian: text, states and units, silence, and resampling, by every way in and out.

use millrace_tests::{Gateway, millrace};
use serde_json::{Value, json};

use crate::column;

const PLANT: &str = "timezone = 'Europe/Berlin'\n\
    [[sensor]]\nmatch = '*/batch'\ntype = 'text'\n\
    [[sensor]]\nmatch = '*/state'\nstates = { 0 = 'stopped', 1 = 'running' }\ndescription = 'Drive'\n\
    [[mqtt.map]]\ntopic = 'scanner'\nsensor = 'mapped/batch'\n";
/// 2026-03-02T09:00:00Z, from which `write` counts.
const T0: i64 = 1_772_442_000;

#[track_caller]
fn sql(gateway: &Gateway, text: &str) -> Value {
    gateway.post("sql", &json!({"sql": text})).ok()["rows"].take()
}

fn export(gateway: &Gateway, flags: &str) -> String {
    millrace(&Vec::from_iter(["export", "--url", &gateway.url].into_iter().chain(flags.split(' ')))).succeeded()
}

#[test]
fn text_keeps_its_spelling_from_every_source_and_through_a_restore() {
    let mut gateway = Gateway::run(PLANT);
    let mut device = gateway.device();
    device.publish("bare/batch", "004711");
    device.publish("words/batch", "LOT 17");
    device.publish("scanner", "A-1");
    device.publish("json", json!({"batch": "=Öl", "flow": "012"}));
    assert_eq!(gateway.send("POST", "/write", r#"line batch="a \"b\" \\",flow=1"#).status, 204);
    let texts = json!(["004711", "=Öl", "a \"b\" \\", "A-1", "LOT 17"]);
    assert_eq!(gateway.values("latest?sensor=json/flow")["json/flow"], 12.0);

    let (backup, data) = (gateway.path("backup.tar"), gateway.path("data"));
    for is_restored in [false, true] {
        for route in ["latest?", "readings?", "snapshot?at=now&"] {
            assert_eq!(column(&gateway.rows(&format!("{route}sensor=*/batch")), "text"), texts, "{route}");
        }
        for table in ["latest", "readings"] {
            let rows = sql(&gateway, &format!("SELECT text FROM {table} WHERE text IS NOT NULL ORDER BY sensor"));
            assert_eq!(column(rows.as_array().unwrap(), "text"), texts, "{table}");
        }
        assert!(export(&gateway, "--format csv").contains(",'=Öl,"));
        if !is_restored {
            millrace(&["backup", &backup, "--url", &gateway.url]).succeeded();
            gateway.stop();
            std::fs::remove_dir_all(&data).unwrap();
            millrace(&["restore", &backup, "--data-dir", &data]).succeeded();
            gateway.start();
        }
    }
}

#[test]
fn exported_text_is_imported_as_it_was() {
    let source = Gateway::run(PLANT);
    source.post("readings", &json!([{"sensor": "a/batch", "time": T0, "value": "007"}])).ok();
    source.write(&[("a/state", 0, 1.0)]);
    for name in ["a.jsonl", "a.parquet"] {
        let (copy, file) = (Gateway::run(PLANT), source.path(name));
        export(&source, &format!("-o {file}"));
        millrace(&["import", &file, "--url", &copy.url]).succeeded();
        let rows = copy.rows("readings");
        assert_eq!([column(&rows, "text"), column(&rows, "state")], [json!(["007", null]), json!([null, "running"])]);
    }
}

#[test]
fn text_that_no_sensor_takes_is_counted_and_shown() {
    let gateway = Gateway::run("");
    gateway.post("readings?sensor=a", &json!({"flow": 1, "operator": "Ann"})).ok();
    let source =
        || gateway.rows("sources").into_iter().find(|source| source["counters"]["text_ignored"].is_u64()).unwrap();
    assert_eq!(
        json!([source()["ignored_text"]["sensor"], source()["ignored_text"]["text"]]),
        json!(["a/operator", "Ann"])
    );
    assert_eq!(gateway.send("POST", "readings?sensor=a", "teatime").status, 422);
    assert_eq!(source()["counters"]["text_ignored"], 2);
    assert_eq!(column(source()["rejected_payloads"].as_array().unwrap(), "payload"), json!(["teatime"]));
    assert_eq!(column(&gateway.rows("sensors"), "sensor"), json!(["a/flow"]));
}

#[test]
fn sql_sees_each_readings_own_state_and_unit_and_new_columns_yield() {
    let gateway = Gateway::run(PLANT);
    sql(&gateway, "CREATE TABLE states AS SELECT state, unit, count(*) AS n FROM readings GROUP BY state, unit");
    for (start, unit) in [(0, "psi"), (30, "bar")] {
        let reading = |at: i64| json!({"sensor": "a/state", "time": T0 + at, "value": at / 20, "unit": unit});
        gateway.post("readings", &Value::from_iter((start..start + 30).map(reading))).ok();
    }
    let groups =
        [(None, "bar", 20), (Some("running"), "bar", 10), (Some("running"), "psi", 10), (Some("stopped"), "psi", 20)];
    let groups = Value::from_iter(groups.map(|(state, unit, n)| json!({"state": state, "unit": unit, "n": n})));
    assert_eq!(sql(&gateway, "SELECT * FROM states ORDER BY 1, 2"), groups);
    assert_eq!(sql(&gateway, "SELECT state, unit, count(*) AS n FROM readings GROUP BY 1, 2 ORDER BY 1, 2"), groups);

    let aliased = "SELECT value > 0 AS state, count(*) AS n FROM readings GROUP BY state ORDER BY n";
    assert_eq!(sql(&gateway, aliased), json!([{"state": false, "n": 20}, {"state": true, "n": 40}]));
    assert_eq!(sql(&gateway, "SELECT *, 7 AS text FROM latest")[0]["text"], 7);
    let catalog = json!([{"machine": "a", "type": "number", "description": "Drive"}]);
    assert_eq!(sql(&gateway, "SELECT machine, type, description FROM sensors"), catalog);
}

#[test]
fn feeds_say_when_a_sensor_falls_silent_though_nothing_arrives() {
    let gateway = Gateway::run("[[sensor]]\nmatch = 'a'\nsilent_after = '1h'\n");
    gateway.send("POST", "readings?sensor=b", "1").ok();
    let (mut table, mut overview) = (gateway.feed("tables/latest/changes"), gateway.feed("overview/stream"));
    assert_eq!(table.expect("snapshot")["rows"][0]["silent"], Value::Null);
    overview.expect("snapshot");
    gateway.configure("[[rule]]\nname = 'quiet'\nmatch = 'b'\nkind = 'stale'\nafter = '1s'\n");
    gateway.post("reload", &json!({})).ok();
    assert_eq!(table.expect("change")["row"]["silent"], true);
    while overview.expect("changes")["latest"][0]["row"]["silent"] != true {}
    assert_eq!(gateway.rows("latest")[0]["silent"], true);
}

#[test]
fn the_route_sql_and_an_export_give_the_same_buckets() {
    let gateway = Gateway::run(PLANT);
    gateway.write(&[("a/state", -90_000, 1.0), ("a/state", 600, 0.0), ("a/state", 5400, 1.0), ("=b", 0, 0.25)]);
    let range = format!("from={T0}&to={}&every=1h", T0 + 9000);
    let rows = gateway.rows(&format!("resample?{range}&limit=2"));
    assert_eq!(column(&rows[3..], "on_s"), json!([600.0, 1800.0, 1800.0]));
    assert_eq!(column(&rows[3..], "state"), json!(["running", "stopped", "running"]));
    assert_eq!(sql(&gateway, &format!("SELECT * FROM resample('*', {T0}, {T0} + 9000, '1h')")), json!(rows));

    let flags = format!("--from {T0} --to {} --every 1h", T0 + 9000);
    let lines = export(&gateway, &format!("{flags} --format jsonl"));
    assert_eq!(Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())), rows);
    let wide = export(&gateway, &format!("{flags} --wide starts --format csv"));
    let line = |hour, starts| format!("2026-03-02T{hour}:00:00.000000000Z,0,{starts}\n");
    assert_eq!(wide, ["time,'=b,a/state\n".to_owned(), line("09", 0), line("10", 1), line("11", 0)].concat());

    let spring = |zone| {
        format!(
            "SELECT max(on_s) AS s FROM resample('a/*', '2026-03-28T23:00:00Z', '2026-03-29T23:00:00Z', '1d'{zone})"
        )
    };
    assert_eq!(
        [spring(""), spring(", '+01:00'")].map(|text| sql(&gateway, &text)[0]["s"].take()),
        [82_800.0, 86_400.0]
    );
}

#[test]
fn a_mistake_in_a_resampling_is_named() {
    let gateway = Gateway::run("");
    for (query, naming) in [
        ("every=1h", "`from`"),
        ("from=-1h", "`every`"),
        ("from=-1h&every=0s", "above zero"),
        ("from=-1h&every=1ns", "buckets"),
        ("from=-1h&every=1d&timezone=Mars", "Mars"),
        ("from=-1h&every=1m&wide=median", "time_avg"),
        ("from=-1h&every=1m&hold=0s", "`hold`"),
    ] {
        gateway.get(&format!("resample?{query}")).refused(400, naming);
    }
    for (text, naming) in [
        ("SELECT * FROM resample('a', '-1h')", "from, to, every"),
        ("SELECT * FROM resample('a', 'now', '-1h', '1m')", "reversed"),
        ("CREATE TABLE t AS SELECT * FROM resample('a', '-1h', 'now', '1m')", "pull query"),
    ] {
        gateway.post("sql", &json!({"sql": text})).refused(400, naming);
    }
}
