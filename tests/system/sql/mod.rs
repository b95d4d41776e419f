//! SQL over a running gateway: the store's tables, views, feeds, pages and limits.
//!
//! The language itself is tested by the scripts in `gateway/crates/sql/src/tests/scripts`, and pull queries are held
//! against SQLite in `tests/interop/test_sql.py`, and against DuckDB in `tests/interop/test_series.py`.

mod properties;
mod pull;
mod series;
mod views;
mod windows;

use millrace_tests::{Client, Feed, Reply};
use serde_json::{Value, json};

fn send(client: &Client, sql: &str) -> Reply {
    client.post("sql", &json!({"sql": sql}))
}

/// The rows of all pages, as objects.
#[track_caller]
fn objects(client: &Client, sql: &str) -> Vec<Value> {
    let (mut rows, mut page) = (Vec::new(), send(client, sql).ok());
    loop {
        rows.append(page["rows"].as_array_mut().unwrap());
        let Some(next) = page["next"].as_str() else { return rows };
        page = client.post(&format!("sql?cursor={next}"), &json!({"sql": sql})).ok();
    }
}

/// One page's rows, as arrays. A time on the first day is cut down to its clock.
#[track_caller]
fn rows(client: &Client, sql: &str) -> Value {
    let answer = send(client, sql).ok();
    let cell = |value: &Value| match value.as_str().and_then(|text| text.strip_prefix("2026-03-02T")) {
        Some(clock) => clock.trim_end_matches('Z').into(),
        None => value.clone(),
    };
    let names = answer["columns"].as_array().unwrap().iter().map(|column| column["name"].as_str().unwrap());
    let row = |row: &Value| Value::from_iter(names.clone().map(|name| cell(&row[name])));
    answer["rows"].as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
fn push(client: &Client, sql: &str) -> Feed {
    let mut response = client.open("POST", "sql", json!({"sql": sql}).to_string().as_bytes());
    assert_eq!(response.status(), 200, "{:?}", response.body_mut().read_to_string());
    Feed::new(response)
}

fn tag(client: &Client, sensor: &str, machine: &str) {
    let body = json!({"tags": {"machine": machine}}).to_string();
    client.send("PUT", &format!("sensors?sensor={sensor}"), body).ok();
}
