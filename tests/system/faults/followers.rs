//! What follows the stream, and the log: a crash, a reader that has stalled, and budgets that are small.

use std::io::{BufRead, BufReader, Write};
use std::process::Child;

use millrace_tests::{Client, Gateway, Reply, wait_for};
use serde_json::{Value, json};

fn sql(client: &Client, sql: &str) -> Reply {
    client.post("sql", &json!({"sql": sql}))
}

fn values(client: &Client, sensor: &str) -> Vec<Value> {
    client.rows(&format!("readings?sensor={sensor}")).iter().map(|row| row["value"].clone()).collect()
}

#[test]
fn a_published_view_derives_nothing_again_after_a_crash_or_the_loss_of_its_file() {
    let mut gateway = Gateway::run("");
    let value = "CASE WHEN unit = 'F' THEN (value - 32) / 1.8 ELSE value END AS value";
    let query = format!("SELECT sensor || '/c' AS sensor, time, {value} FROM readings WHERE sensor LIKE '%/temp'");
    sql(&gateway, &format!("CREATE STREAM c WITH (PUBLISH = TRUE) AS {query}")).ok();
    gateway.write(&[("m/temp", 0, 212.0)]);
    wait_for("the first", || values(&gateway, "m/temp/c").pop());
    gateway.send("PUT", "sensors?sensor=m/temp", json!({"unit": "F"}).to_string()).ok();

    let mut expected = vec![212.0];
    for second in [1, 2] {
        if second == 2 {
            gateway.stop();
            std::fs::remove_file(gateway.path("data/views.redb")).unwrap();
        }
        gateway.start();
        gateway.write(&[("m/temp", second, 32.0)]);
        expected.push(0.0);
        wait_for("the next", || (values(&gateway, "m/temp/c").len() >= expected.len()).then_some(()));
        sql(&gateway, "SHOW VIEWS").ok();
        assert_eq!(values(&gateway, "m/temp/c"), expected);
    }
}

#[test]
fn views_size_is_what_the_views_have() {
    let gateway = Gateway::run("[store]\nviews_size = '300KiB'\n");
    let window = "WINDOW TUMBLING (SIZE 1 SECOND, GRACE PERIOD 0 SECONDS)";
    sql(&gateway, &format!("CREATE TABLE t AS SELECT sum(value) FROM readings {window} GROUP BY sensor")).ok();
    gateway.write(&Vec::from_iter((0..30_000).map(|at| ("a", at, (at as f64).sin()))));
    let held = || sql(&gateway, "SELECT count(*) AS n FROM t").ok();
    let answer = wait_for("the view to be trimmed", || Some(held()).filter(|it| it["complete_from"].is_string()));
    assert!((10_000..30_000).contains(&answer["rows"][0]["n"].as_u64().unwrap()), "{answer}");
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_log_that_nobody_reads_stops_neither_ingest_nor_a_stop() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut command = millrace_tests::command();
    command.args(["run", "--http", "127.0.0.1:0", "--mqtt", "127.0.0.1:0", "--data-dir"]).arg(folder.path());
    let mut process = Killed(command.stderr(writer.try_clone().unwrap()).spawn().unwrap());
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.split_once("ready http=")?.1.split_once(' ')?.0.to_owned()));
    let client = Client::new(address.unwrap());

    // This is what a pipe holds, so the next line blocks.
    writer.write_all(&[b'x'; 16 * 4096]).unwrap();
    for second in 0..3 {
        // A reload is always logged.
        client.post("reload", &json!({})).ok();
        client.write(&[("a", second, 1.0)]);
    }
    rustix::process::kill_process(rustix::process::Pid::from_child(&process.0), rustix::process::Signal::TERM).unwrap();
    assert!(wait_for("the gateway to stop", || process.0.try_wait().unwrap()).success());
}
