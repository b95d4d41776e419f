//! Correcting history, notes and the audit trail, as an engineer uses them.

use millrace_tests::{Gateway, millrace};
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
    let start = millrace_tests::START;
    let resampled = admin.rows(&format!("resample?from={start}&to={}&every=1m", start + 60));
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
