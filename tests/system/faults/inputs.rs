//! Odd input that must harm only itself.

use millrace_tests::{Gateway, millrace};
use serde_json::json;

const TIME: &str = "2026-01-05T00:00:00Z";

#[track_caller]
fn assert_harmless(text: &str, from: &str) {
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'), "{from}: {text:?}");
}

#[test]
fn blocks_with_a_short_last_batch_are_stored_and_survive_a_kill() {
    let mut gateway = Gateway::run("");
    let shaking = |count: usize| Vec::from_iter((0..count).map(|at| ((at as f64 * 0.3).sin() * 900.0) as i32));
    let counts = [513, 4097, 6667];
    for count in counts {
        let block =
            json!({"sensor": format!("v{count}"), "time": TIME, "sample_rate_hz": count, "samples": shaking(count)});
        gateway.post("readings", &block).ok();
    }
    gateway.kill();
    gateway.start();
    for count in counts {
        assert_eq!(gateway.rows(&format!("waveform?sensor=v{count}"))[0]["samples"], json!(shaking(count)));
    }
}

#[test]
fn a_unit_or_tag_loses_its_control_characters_and_the_reading_is_kept() {
    let gateway = Gateway::run("");
    gateway.post("readings", &json!({"sensor": "json", "value": 1, "unit": "bar\0\0"})).ok();
    gateway.device().publish("mqtt", json!({"value": 2, "unit": "\u{1b}[2J\u{9b}K"}));
    gateway.send("POST", "readings?format=csv", format!("sensor,time,value,unit\ncsv,{TIME},3,a\u{7}b\n")).ok();
    gateway.send("PUT", "sensors?sensor=put", json!({"unit": "\t=1+1", "tags": {"k\r": "a\nb"}}).to_string()).ok();
    let sensors = gateway.rows("sensors");
    assert_eq!(Vec::from_iter(sensors.iter().map(|row| &row["unit"])), ["a b", "bar", "[2J K", "=1+1"]);
    assert_eq!(sensors[3]["tags"], json!({"k": "a b"}));
    assert_eq!(gateway.values("latest").len(), 3);
    assert!(gateway.get("sensors?format=csv").text().contains("put,'=1+1,"));
}

/// The config's units and tags are stored as they are written, as those of payloads once were.
#[test]
fn stored_control_characters_reach_no_csv_terminal_or_log() {
    let gateway = Gateway::run(
        r#"
        [[sensor]]
        match = "a"
        unit = "\t=1\u001b[2J\u009b"
        tags = { "k\u007f" = "\u009b2J" }
        [[rule]]
        name = "hot"
        kind = "threshold"
        match = "a"
        above = 1
        "#,
    );
    gateway.post("readings", &json!({"sensor": "a", "value": 5})).ok();
    gateway.device().publish("a\u{1b}[2J\nforged", "\u{1b}[2J");
    for table in ["latest", "readings", "sensors", "events", "alerts"] {
        let text = gateway.get(&format!("{table}?format=csv")).text();
        assert!(text.contains(",' =1 [2J "), "{table}: {text:?}");
        assert_harmless(&text, table);
    }
    let query = "SELECT unit, tags FROM sensors";
    assert_harmless(&gateway.post("sql?format=csv", &json!({"sql": query})).text(), query);
    for command in [
        &["sql", "--format", "table", query][..],
        &["sql", "--format", "csv", query],
        &["sql", "--format", "json", query],
        &["export", "--format", "csv"],
        &["export", "--format", "jsonl"],
    ] {
        let text = millrace(&[command, &["--url", &gateway.url]].concat()).succeeded();
        assert!(text.contains("[2J"), "{command:?}: {text:?}");
        assert_harmless(&text, &command.join(" "));
    }
    let log = millrace_tests::wait_for("the rejection", || Some(gateway.log()).filter(|log| log.contains("forged")));
    assert!(!log.contains("\nforged"));
    assert_harmless(&log, "the log");
}
