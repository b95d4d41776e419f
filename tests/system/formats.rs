//! Every released format opens whole: each fixture gives the answers that its own release gave.

use std::fs::{self, File};
use std::path::Path;

use millrace::stream::files::FORMAT;
use millrace_tests::Gateway;
use serde_json::Value;

use crate::store::table_files;

/// A later release may add fields, and nothing else.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn every_format_gives_its_recorded_answers_with_its_tables_and_without() {
    for (format, keep_tables) in (1..=FORMAT).flat_map(|format| [(format, true), (format, false)]) {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/fixtures/format-{format}.tar.gz"));
        let mut gateway = Gateway::new("");
        tar::Archive::new(flate2::read::GzDecoder::new(File::open(fixture).unwrap())).unpack(gateway.path("")).unwrap();
        if !keep_tables {
            table_files(&gateway).iter().for_each(|file| fs::remove_file(file).unwrap());
        }
        gateway.start();
        assert!(fs::read_to_string(gateway.path("data/stream.txt")).unwrap().contains(&format!("format {FORMAT}\n")));
        let recorded: Value = serde_json::from_slice(&fs::read(gateway.path("answers.json")).unwrap()).unwrap();
        for (target, then) in recorded.as_object().unwrap() {
            let now = gateway.get(target).ok();
            assert!(keeps(&now, then) && now.get("gaps").is_none(), "format {format}, {target}: {now}");
        }
        if format >= 2 {
            let ask = |sql: &str| gateway.post("sql", &serde_json::json!({"sql": sql})).ok();
            let (view, again) =
                (ask("SELECT * FROM tops"), ask("SELECT sensor, max(value) FROM readings GROUP BY sensor"));
            assert_eq!((&view["rows"], view.get("complete_from")), (&again["rows"], again.get("complete_from")));
        }
    }
}
