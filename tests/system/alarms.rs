//! Alarms as a plant runs them: delays, overrides, floods and their causes. The deriver's scripts have the fine points.

use std::time::{SystemTime, UNIX_EPOCH};

use millrace_tests::{Gateway, START, millrace, wait_for};
use serde_json::{Value, json};

use crate::{HOT, column};

fn active(gateway: &Gateway) -> Vec<Value> {
    gateway.rows("alerts").into_iter().filter(|alert| alert["active"] == true).collect()
}

fn wait_for_alert(gateway: &Gateway) -> Value {
    wait_for("an active alert", || active(gateway).pop())
}

#[test]
fn a_delay_completes_after_a_crash_with_no_further_reading() {
    let mut gateway = Gateway::run(&format!("{HOT}for = '1h'"));
    gateway.write(&[("a/temp", 0, 90.0)]);
    gateway.configure(&format!("{HOT}for = '100ms'"));
    gateway.start();
    assert_eq!(wait_for_alert(&gateway)["raised_at"], "2026-03-02T09:00:00.1Z");
}

#[test]
fn an_override_is_checked_judged_at_once_and_on_record() {
    let mut gateway = Gateway::run(&format!("{HOT}critical = {{ above = 100 }}"));
    let route = "rules/hot/override?sensor=b/temp";
    gateway.write(&[("a/temp", 0, 75.0), ("b/temp", 0, 75.0)]);
    for (body, naming) in [
        (r#"{"above": "high"}"#, "above: invalid type: string \"high\", expected a number"),
        (r#"{"critical": {"abov": 1}}"#, "critical.abov"),
        (r#"{"above": 185}"#, "critical.above"),
        (r#"{"for": "soon"}"#, "for: "),
        (r#"{"comment": "nothing"}"#, "needs one of"),
    ] {
        gateway.send("PUT", route, body).refused(422, naming);
    }
    gateway.send("PUT", "rules/hot/override?sensor=b/rpm", r#"{"above": 1}"#).refused(422, "sensor: ");
    gateway.send("PUT", "rules/cold/override", r#"{"above": 1}"#).refused(404, "cold");
    gateway.send("DELETE", route, "").refused(404, "hot");
    assert_eq!(gateway.rows("overrides"), [Value::Null; 0]);

    let version = |gateway: &Gateway| gateway.feed("overview/stream").expect("snapshot")["rules_version"].clone();
    let before = version(&gateway);
    gateway.send("PUT", route, r#"{"above": 70, "comment": "new seal"}"#).ok();
    assert_eq!(
        (column(&active(&gateway), "sensor"), column(&active(&gateway), "limit")),
        (json!(["b/temp"]), json!([70.0]))
    );
    assert_ne!(version(&gateway), before);
    gateway.start();
    let rows = gateway.rows("rules");
    assert_eq!(column(&rows, "overridden"), json!([null, true]));
    assert_eq!(rows[1]["limits"], json!({"above": 70.0, "critical_above": 100.0}));
    gateway.send("DELETE", &format!("{route}&comment=worn"), "").ok();
    assert_eq!(active(&gateway), [Value::Null; 0]);
    assert_eq!(column(&gateway.rows("audit"), "comment"), json!(["new seal", "worn"]));

    gateway.send("PUT", route, r#"{"above": 90}"#).ok();
    gateway.configure("[[rule]]\nname = 'hot'\nmatch = '*/temp'\nkind = 'stale'\nafter = '1h'");
    gateway.start();
    assert_eq!(column(&gateway.rows("overrides"), "problem"), json!(["a rule of kind stale takes no `above`"]));
}

#[test]
fn no_acknowledgement_covers_an_escalation_that_was_not_seen() {
    let mut gateway = Gateway::run(&format!("{HOT}critical = {{ above = 100 }}"));
    gateway.write(&[("a/temp", 0, 90.0), ("b/temp", 0, 90.0)]);
    let seen = gateway.get("alerts").ok();
    let [a, b] = [0, 1].map(|index| seen["rows"][index]["id"].clone());
    gateway.write(&[("a/temp", 1, 110.0)]);
    gateway.start();

    gateway.post(&format!("alerts/{a}/ack"), &json!({"offset": seen["offset"]})).refused(409, "raised");
    for offset in [&seen["offset"], &Value::Null] {
        let answer = gateway.post("alerts/ack", &json!({"ids": [a, b, b, 99_999], "offset": offset, "by": "Ann"})).ok();
        assert_eq!(answer, json!({"acknowledged": [b], "skipped": [a, 99_999]}));
    }
    let counts = gateway.rows("alerts/machines");
    assert_eq!(column(&counts, "machine"), json!(["a", "b"]));
    assert_eq!(column(&counts, "unacknowledged_severity"), json!(["critical", null]));
    let answer = gateway.post("alerts/ack", &json!({"ids": [a], "offset": gateway.get("alerts").ok()["offset"]})).ok();
    assert_eq!(answer["acknowledged"], json!([a]));

    for remark in 0..25 {
        gateway.post(&format!("alerts/{b}/comment"), &json!({"comment": remark.to_string()})).ok();
    }
    let remarks = gateway.get(&format!("alerts/{b}")).ok()["remarks"].clone();
    assert_eq!((&remarks[0]["by"], &remarks[19]["comment"]), (&json!("Ann (127.0.0.1)"), &json!("24")));
}

#[test]
fn a_held_alert_shows_the_present_value_until_its_gates_sender_leaves() {
    let gateway = Gateway::run(&format!("{HOT}while = {{ sensor = '{{machine}}/on' }}"));
    let mut device = gateway.device();
    device.publish("a/temp", 90);
    device.publish("a/on", 0);
    device.publish("a/temp", 30);
    let alert = wait_for_alert(&gateway);
    assert_eq!((&alert["held_reason"], &alert["value"]), (&json!("a/on is 0"), &json!(90.0)));
    assert_eq!((&alert["held"], &alert["present"]["value"]), (&json!(true), &json!(30.0)));
    drop(device);
    wait_for("the gate to be unknown", || (active(&gateway)[0]["held"] == false).then_some(()));
    assert_eq!(gateway.rows("alerts?present=true")[0]["present"]["value"], 30.0);
}

#[test]
fn shelves_and_silences_are_on_record() {
    let gateway = Gateway::run(HOT);
    gateway.write(&[("a/temp", 0, 90.0)]);
    let alert = format!("alerts/{}", active(&gateway)[0]["id"]);
    gateway.post(&format!("{alert}/shelve"), &json!({"for": "1h", "comment": "known"})).ok();
    let silence = gateway.post("silences", &json!({"machine": "a", "for": "2h", "comment": "repair"})).ok();
    assert_eq!(gateway.post(&format!("{alert}/unshelve"), &json!({})).ok()["shelved_until"], silence["until"]);
    gateway.send("DELETE", &format!("silences/{}?comment=done", silence["id"]), "").ok();
    assert_eq!(active(&gateway)[0]["shelved"], false);
    let audit = gateway.rows("audit");
    assert_eq!(column(&audit, "action"), json!(["shelf", "silence", "shelf", "silence"]));
    assert_eq!(column(&audit, "comment"), json!(["known", "repair", null, "done"]));
}

#[test]
fn each_episode_keeps_its_own_times_severity_and_value() {
    let gateway = Gateway::run(&format!("{HOT}critical = {{ above = 100 }}"));
    for (second, value) in [(0, 85.0), (10, 110.0), (20, 90.0), (30, 20.0), (100, 95.0), (160, 20.0), (200, 88.0)] {
        gateway.write(&[("a/temp", second, value)]);
    }
    let brief = |query: &str| {
        let rows = gateway.rows(&format!("alerts/episodes?limit=1&{query}"));
        let minute = |time: &Value| time.as_str().map(|time| time[14..19].to_owned());
        json!(Vec::from_iter(rows.iter().map(|it| {
            json!([minute(&it["raised_at"]), minute(&it["cleared_at"]), it["severity"], it["value"], it["limit"]])
        })))
    };
    let first = json!(["00:00", "00:30", "critical", 110.0, 100.0]);
    let second = json!(["01:40", "02:40", "warning", 95.0, 80.0]);
    assert_eq!(brief(""), json!([first, second, ["03:20", null, "warning", 88.0, 80.0]]));
    assert_eq!(brief(&format!("from={}&to={}", START + 50, START + 170)), json!([second]));
    assert_eq!(brief(&format!("at={}", START + 5)), json!([["00:00", null, "warning", 85.0, 80.0]]));
}

#[test]
fn a_sender_whose_messages_give_no_reading_is_degraded_and_says_why() {
    let gateway = Gateway::run("mqtt = { ignore = ['chat'] }");
    let mut device = gateway.device();
    let client = || gateway.rows("sources").into_iter().find(|row| row["kind"] == "mqtt_client").unwrap();
    device.publish("chat", "hello");
    assert_eq!(client()["state"], "up");
    device.publish("a/temp", "{broken");
    assert_eq!(client()["state"], "degraded");
    assert!(client()["last_error"].as_str().unwrap().starts_with("its messages give no reading: "));
    device.publish("a/temp", 20);
    assert_eq!(client()["state"], "up");
}

#[test]
fn check_warns_of_a_gate_that_nothing_fills_and_names_no_rust_type() {
    let gateway = Gateway::new(&format!("{HOT}while = {{ sensor = '{{line}}/on' }}"));
    let check = || millrace(&["check", "--config", &gateway.path("millrace.toml")]);
    let warned = check();
    assert!(warned.stderr.starts_with("warning: rule \"hot\", while.sensor: "), "{warned:?}");
    warned.succeeded();
    gateway.configure(&format!("{HOT}while = 7\ncritical = 3\nbelow = 'x'\nfor_readings = -1"));
    let report = check().stderr;
    assert_eq!(report.matches("error: ").count(), 4, "{report}");
    assert!(!["struct", "f64", "u32", "Settings"].iter().any(|name| report.contains(name)), "{report}");
}

/// The queries are those of the manual, in its order.
#[test]
fn the_manuals_queries_give_the_figures_of_a_week() {
    let gateway = Gateway::run(HOT);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    // Seconds from the harness's start, for a full hour three days ago.
    let hour = (now - 3 * 86_400) / 3600 * 3600 - START;
    let episode = |sensor: &str, from: i64, to: i64| gateway.write(&[(sensor, from, 90.0), (sensor, to, 20.0)]);
    episode("old/temp", hour - 10 * 86_400, hour - 9 * 86_400);
    for turn in 0..12 {
        episode("chatter/temp", hour + 10 * turn, hour + 10 * turn + 5);
    }
    episode("once/temp", hour + 7200, hour + 7800);
    gateway.write(&[("standing/temp", hour + 10_800, 95.0)]);
    let once = gateway.rows("alerts?sensor=once/temp")[0]["id"].clone();
    gateway.post(&format!("alerts/{once}/ack"), &json!({"comment": "seen"})).ok();

    let ask = |sql: &str| gateway.post("sql", &json!({"sql": sql})).ok()["rows"].as_array().unwrap().clone();
    let manual = include_str!("../../docs/alert/performance.md");
    let answers = Vec::from_iter(manual.split("```sql\n").skip(1).map(|rest| ask(rest.split_once("```").unwrap().0)));
    let [worst, chatter, floods, standing, response, people] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(column(worst, "sensor"), json!(["chatter/temp", "once/temp", "standing/temp"]));
    assert_eq!((column(worst, "episodes"), column(worst, "active_s")), (json!([12, 1, 1]), json!([60.0, 600.0, null])));
    assert_eq!((column(chatter, "sensor"), column(chatter, "episodes")), (json!(["chatter/temp"]), json!([12])));
    assert_eq!(column(floods, "raised"), json!([12]));
    assert_eq!((column(standing, "sensor"), column(standing, "value")), (json!(["standing/temp"]), json!([95.0])));
    assert_eq!((column(response, "episodes"), column(response, "acknowledged")), (json!([14]), json!([1])));
    assert_eq!((column(people, "comment"), column(people, "author")), (json!(["seen"]), json!(["127.0.0.1"])));
    assert_eq!(
        column(&ask("SELECT sensor FROM alert_history WHERE acknowledged AND NOT active"), "sensor"),
        json!(["once/temp"])
    );

    gateway.post("sql", &json!({"sql": "CREATE TABLE t AS SELECT * FROM alert_episodes"})).refused(400, "pull query");
    ask("CREATE TABLE alert_history AS SELECT sensor FROM alerts WHERE active");
    assert_eq!(ask("SELECT * FROM alert_history"), [json!({"sensor": "standing/temp"})]);
}
