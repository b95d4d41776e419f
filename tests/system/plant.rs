//! The plant at a glance: machines in order of urgency, and boards.

use millrace_tests::Gateway;
use serde_json::{Value, json};

use crate::{HOT, column, token};

#[test]
fn machines_come_worst_first_and_none_that_is_dead_is_ok() {
    let gateway = Gateway::run(&format!("{HOT}critical = {{ above = 120 }}\n"));
    let send = |sensor: &str, value: f64| gateway.post("readings", &json!([{"sensor": sensor, "value": value}])).ok();
    let describe = |sensor: &str, tags: Value| {
        gateway.send("PUT", &format!("sensors?sensor={sensor}"), json!({ "tags": tags }).to_string()).ok()
    };
    for (machine, value) in [("a", 20.0), ("b", 110.0), ("c", 81.0), ("d", 90.0), ("e", 130.0)] {
        send(&format!("{machine}/temp"), value);
    }
    gateway.post("readings", &json!([{"sensor": "f/flow", "value": 1, "time": "2020-01-01T00:00:00Z"}])).ok();
    gateway.send("POST", "readings?sensor=g/flow", "NaN").ok();
    describe("h/flow", json!({}));
    send("plc/7", 1.0);
    describe("plc/7", json!({"machine": "a", "line": "1", "kind": "bit"}));
    describe("a/temp", json!({"line": "1", "kind": "analog"}));
    gateway.post(&format!("alerts/{}/ack", gateway.rows("alerts?sensor=b/temp")[0]["id"]), &json!({})).ok();

    let rows = gateway.rows("machines");
    assert_eq!(column(&rows, "machine"), json!(["e", "d", "c", "b", "g", "f", "h", "a"]));
    let levels = json!(["critical", "warning", "warning", "warning", "bad", "silent", "silent", "ok"]);
    assert_eq!(column(&rows, "level"), levels);
    assert_eq!((&rows[1]["sensor"], &rows[1]["excess"]), (&json!("d/temp"), &json!(0.125)));
    assert_eq!((&rows[7]["sensors"], &rows[7]["tags"]["line"]), (&json!(2), &json!("1")));
    assert_eq!(rows[7]["tags"]["kind"], Value::Null);

    assert_eq!(column(&gateway.rows("machines?machine=a"), "names"), json!([["a/temp", "plc/7"]]));

    // It goes by what the sensor reads, and not by what raised the alert.
    send("c/temp", 100.0);
    assert_eq!(gateway.rows("machines")[1]["machine"], "c");
    assert_eq!(column(&gateway.rows("machines?at=2020-01-01T00:00:01Z"), "level"), json!(["ok"]));
    assert_eq!(column(&gateway.rows("machines?at=2020-01-02T00:00:00Z"), "level"), json!(["silent"]));
}

#[test]
fn a_board_is_bounded_audited_and_outlives_a_crash() {
    let mut gateway = Gateway::run(&[token("wall", "read"), token("ops", "operate")].concat());
    let board = |items: Value| json!({"span": "8h", "items": items}).to_string();
    let items = json!([{"kind": "trend", "sensors": ["a/temp", "b/temp"]}, {"kind": "value", "sensors": ["a/state"]}]);
    let operator = gateway.with_token("ops-secret");
    gateway.with_token("wall-secret").send("PUT", "boards/x", board(json!([]))).refused(403, "operate");
    operator.send("PUT", "boards/Line%201%2F2", board(items.clone())).ok();

    let value = json!({"kind": "value", "sensors": ["a"]});
    operator.send("PUT", "boards/x", board(json!(vec![value; 25]))).refused(400, "at most 24");
    operator.send("PUT", "boards/x", board(json!([{"kind": "value", "sensors": []}]))).refused(400, "items.0");
    operator.send("PUT", "boards/x", board(json!([{"kind": "trend", "sensors": ["*"]}]))).refused(400, "items.0");
    operator.send("PUT", "boards/%20", board(json!([]))).refused(400, "name");
    operator.send("DELETE", "boards/x", "").refused(404, "no such board");

    gateway.kill();
    gateway.start();
    let operator = gateway.with_token("ops-secret");
    assert_eq!(operator.rows("boards"), [json!({"name": "Line 1/2", "span": "8h", "items": items})]);
    operator.send("DELETE", "boards/Line%201%2F2", "").ok();
    assert!(operator.rows("boards").is_empty());
    let trail = operator.rows("audit");
    assert_eq!((column(&trail, "action"), &trail[1]["before"]["items"]), (json!(["board", "board"]), &items));
    for number in 0..100 {
        operator.send("PUT", &format!("boards/{number}"), board(json!([]))).ok();
    }
    operator.send("PUT", "boards/more", board(json!([]))).refused(409, "100 boards");
}
