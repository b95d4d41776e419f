//! Correcting history, notes and the audit trail, as an engineer uses them.

use millrace_tests::{Gateway, START, millrace};
use serde_json::json;

use crate::{HOT, column, table, token};

#[test]
fn only_an_engineer_corrects_and_every_answer_follows_and_it_is_on_record() {
    let gateway =
        Gateway::run(&[HOT, &token("ops", "operate"), &token("eng", "engineer"), &token("root", "admin")].concat());
    let [operator, engineer, admin] = ["ops", "eng", "root"].map(|name| gateway.with_token(&format!("{name}-secret")));
    let sql = |text: &str| admin.post("sql", &json!({ "sql": text })).ok();
    sql("CREATE TABLE tops AS SELECT sensor, max(value) AS top FROM readings GROUP BY sensor");
    let known = admin.write(&[("a/tmep", 0, 8.0), ("a/temp", 1, 50.0), ("a/tmep", 2, 9.0)]);
    assert_eq!(
        column(sql("SELECT top FROM tops ORDER BY sensor")["rows"].as_array().unwrap(), "top"),
        json!([50.0, 9.0])
    );
    operator.post("notes", &json!({"sensor": "a/tmep", "text": "probe replaced"})).ok();

    let rescale = json!({"sensor": "a/tmep", "scale": 10, "comment": "tenths"});
    operator.post("corrections", &rescale).refused(403, "engineer");
    assert_eq!(engineer.post("corrections?dry_run=true", &rescale).ok()["readings"], 2);
    engineer.post("corrections", &json!({"sensor": "a/tmep"})).refused(400, "`from` and `to`");
    engineer.post("corrections", &rescale).ok();
    engineer.post("corrections", &json!({"sensor": "a/tmep", "rename": "a/temp"})).ok();

    assert_eq!(column(&admin.rows("readings?sensor=a/temp"), "value"), json!([80.0, 50.0, 90.0]));
    assert_eq!(admin.values("latest"), table([("a/temp", 90.0)]));
    assert_eq!(admin.values(&format!("snapshot?offset={known}")), table([("a/temp", 50.0), ("a/tmep", 9.0)]));
    assert_eq!(sql("SELECT * FROM tops")["rows"], json!([{"sensor": "a/temp", "top": 90.0}]));
    let joined = sql("SELECT count(*) AS n FROM readings r JOIN latest l ON r.sensor = l.sensor WHERE r.value > 60");
    assert_eq!(joined["rows"][0]["n"], 2);
    let resampled = admin.rows(&format!("resample?from={START}&to={}&every=1m", START + 60));
    assert_eq!((column(&resampled, "sensor"), column(&resampled, "max")), (json!(["a/temp"]), json!([90.0])));
    assert!(admin.rows("alerts").is_empty());
    assert_eq!(column(&admin.rows("notes"), "sensor"), json!(["a/temp"]));
    assert_eq!(column(&admin.rows("corrections"), "by"), json!(["eng", "eng"]));
    assert_eq!(column(&admin.rows("audit"), "action"), json!(["view", "correction", "correction"]));
}

#[test]
fn the_command_says_beforehand_what_it_will_do_and_lists_what_it_did() {
    let gateway = Gateway::run("");
    gateway.write(&[("t", 0, 1.0), ("t", 1, 2.0)]);
    let correct = |arguments: &[&str]| millrace(&[&["correct", "--url", &gateway.url], arguments].concat());
    assert!(correct(&["t", "--bias", "-1.5", "--dry-run"]).succeeded().starts_with("2 readings of 1 sensor would be"));
    correct(&["t", "--scale", "NaN", "--from", "0", "--to", "now"]).failed(2, "finite");
    correct(&["t", "--from", "now", "--to", "-1h"]).failed(2, "reversed");
    assert_eq!(gateway.values("latest"), table([("t", 2.0)]));

    correct(&["t", "--bias", "-1.5", "--comment", "offset"]).succeeded();
    assert_eq!(gateway.values("latest"), table([("t", 0.5)]));
    assert!(correct(&[]).succeeded().ends_with("t: 2 rescaled by × 1 + -1.5  offset\n"));
}

#[test]
fn an_export_has_the_corrected_readings() {
    let gateway = Gateway::run("");
    gateway.write(&[("typo", 0, 1.0), ("typo", 1, 3276.7), ("typo", 2, 3.0)]);
    gateway.post("corrections", &json!({"sensor": "typo", "from": START + 1, "to": START + 2})).ok();
    gateway.post("corrections", &json!({"sensor": "typo", "scale": 2.5})).ok();
    gateway.post("corrections", &json!({"sensor": "typo", "rename": "t"})).ok();

    let text = millrace(&["export", "--format", "csv", "--url", &gateway.url]).succeeded();
    let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split(','))));
    let cells = |name: &str| {
        let index = lines[0].iter().position(|heading| *heading == name).unwrap();
        Vec::from_iter(lines[1..].iter().map(|line| line[index]))
    };
    assert_eq!((cells("sensor"), cells("value")), (vec!["t", "t"], vec!["2.5", "7.5"]));
}

#[test]
fn readings_that_arrive_during_a_correction_are_all_stored_and_corrected_up_to_its_offset() {
    const STORED: i64 = 50_000;
    let gateway = Gateway::run("");
    gateway.write(&Vec::from_iter((1..=STORED).map(|n| ("t", -60 * n, 1.0))));
    let (corrected, sent) = std::thread::scope(|scope| {
        let correcting = scope.spawn(|| gateway.post("corrections", &json!({"sensor": "t", "scale": 2})).ok());
        let mut sent = 0;
        let mut is_last = false;
        while !is_last {
            is_last = correcting.is_finished();
            gateway.write(&[("t", sent, 1.0)]);
            sent += 1;
        }
        (correcting.join().unwrap(), sent)
    });

    let during = gateway.rows(&format!("readings?from={START}"));
    assert_eq!(during.len() as i64, sent);
    let is_covered = |row: &&serde_json::Value| row["offset"].as_u64() < corrected["offset"].as_u64();
    assert!(during.iter().all(|row| row["value"] == if is_covered(&row) { 2.0 } else { 1.0 }));
    let covered = during.iter().filter(is_covered).count() as i64;
    assert_eq!(corrected["readings"], STORED + covered);
    let sum = |row: &serde_json::Value| row["mean"].as_f64().unwrap() * row["count"].as_f64().unwrap();
    assert_eq!(gateway.rows("hourly").iter().map(sum).sum::<f64>().round() as i64, 2 * STORED + covered + sent);
}
