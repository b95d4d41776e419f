//! Time-series questions: the manual's page of them, and the short cuts that a pull query takes through the store.

use std::fs;

use fastrand::Rng;
use millrace_tests::{Gateway, millrace};
use serde_json::json;

use super::{objects, push, rows, send, tag};

/// The page's code blocks of one language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let opening = format!("```{language}\n");
    page.split(opening.as_str()).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

#[test]
fn the_manuals_questions_get_the_answers_that_it_prints() {
    let page = include_str!("../../../docs/ask/questions.md");
    let gateway = Gateway::run(blocks(page, "toml")[0]);
    let file = gateway.path("night.csv");
    fs::write(&file, blocks(page, "csv")[0]).unwrap();
    millrace(&["import", &file, "--url", &gateway.url]).succeeded();
    for (sensor, area) in [("oven/temp", "bakery"), ("hall/temp", "site")] {
        gateway.send("PUT", &format!("sensors?sensor={sensor}"), json!({"tags": {"area": area}}).to_string()).ok();
    }

    let (questions, answers) = (blocks(page, "sql"), blocks(page, "text"));
    assert_eq!([questions.len(), answers.len()], [page.matches("\n### ").count(); 2]);
    for (sql, answer) in questions.into_iter().zip(answers) {
        let printed = millrace(&["sql", sql, "--url", &gateway.url, "--format", "table"]).succeeded();
        assert_eq!(printed, answer, "{sql}");
    }
}

#[test]
fn a_join_by_columns_sees_the_catalog_as_one_by_events_does() {
    let mut gateway = Gateway::run("");
    let mut random = Rng::with_seed(5);
    let sensors = ["a", "b", "c"];
    for step in 0..60_i64 {
        let sensor = sensors[random.usize(..3)];
        match random.u8(..6) {
            0 | 1 => tag(&gateway, sensor, ["x", "y"][random.usize(..2)]),
            2 => drop(gateway.send("DELETE", &format!("sensors?sensor={sensor}"), [])),
            _ => {}
        }
        let reading = |at: i64| (sensors[random.usize(..3)], step * 20 + at, f64::from(random.u8(..10)));
        gateway.write(&Vec::from_iter((0..20).map(reading)));
        if step % 25 == 24 {
            gateway.stop();
            gateway.start();
        }
    }
    for query in [
        "SELECT s.tags['machine'], count(*), sum(r.value) FROM readings r JOIN sensors s ON KEY GROUP BY 1",
        "SELECT r.offset, s.tags FROM readings r LEFT JOIN sensors s ON KEY AND s.tags['machine'] = 'x'",
        "SELECT r.offset FROM readings r JOIN sensors s ON KEY WHERE s.tags['machine'] = 'y' OR r.value > 7",
        "SELECT r.offset FROM readings r JOIN sensors s ON KEY WHERE s.tags['machine'] = 'y' ORDER BY value LIMIT 9",
    ] {
        // The planner does not see through the second key, and so replays the stream.
        let [by_columns, by_events] =
            ["r.sensor = s.sensor", "r.sensor || '' = s.sensor"].map(|key| rows(&gateway, &query.replace("KEY", key)));
        assert!(by_events.as_array().unwrap().len() > 1, "{query}");
        assert_eq!(by_columns, by_events, "{query}");
    }

    // Going sensor by sensor leaves out no reading, not even a deleted sensor's.
    gateway.send("DELETE", "sensors?sensor=a", []).ok();
    let steps = "SELECT offset, lag(value) OVER (PARTITION BY KEY ORDER BY time) AS before FROM readings";
    let [by_sensor, all_at_once] = ["sensor", "sensor || ''"].map(|key| rows(&gateway, &steps.replace("KEY", key)));
    assert_eq!((by_sensor.as_array().unwrap().len(), &by_sensor), (1200, &all_at_once));
}

#[test]
fn passing_over_columns_by_their_extremes_changes_no_answer() {
    let mut gateway = Gateway::run("");
    let mut random = Rng::with_seed(9);
    for part in 0..3 {
        // Each sensor has a level of its own, and some of its columns have a bad reading.
        let reading = |at: i64| {
            let value = if random.u16(..1500) == 0 { json!("NaN") } else { json!(at % 4 * 10 + random.i64(0..12)) };
            json!({"sensor": format!("s{}", at % 4), "time": 1_772_442_000 + part * 3000 + at, "value": value})
        };
        gateway.post("readings", &(0..3000).map(reading).collect()).ok();
        if part < 2 {
            gateway.stop();
            gateway.start();
        }
    }
    for rest in [
        "WHERE V >= 41",
        "WHERE 0 >= V OR V BETWEEN 20 AND 20.5",
        "WHERE V IS NULL OR V = 11",
        "ORDER BY V DESC LIMIT 150",
        "ORDER BY V LIMIT 20 OFFSET 3",
        "ORDER BY V DESC NULLS FIRST, time DESC LIMIT 20",
        "WHERE V < 25 ORDER BY V DESC, time DESC LIMIT 5",
    ] {
        let ask = |value| rows(&gateway, &format!("SELECT offset, value FROM readings {}", rest.replace('V', value)));
        let every_row_tested = ask("value + 0");
        assert!(every_row_tested.as_array().unwrap().len() > 1, "{rest}");
        assert_eq!(ask("value"), every_row_tested, "{rest}");
    }
}

#[test]
fn pages_of_any_query_stay_the_same_while_the_stream_grows_and_is_sealed() {
    let mut gateway = Gateway::run("");
    gateway.write(&Vec::from_iter((0..90).map(|at| (["a", "b", "c"][at as usize % 3], at / 6, at as f64))));
    let mut at = 1000;
    for sql in [
        "SELECT r.offset FROM readings r JOIN sensors s ON r.sensor = s.sensor",
        "SELECT offset, lag(value) OVER (ORDER BY time) FROM readings",
        "SELECT offset, sum(value) OVER (PARTITION BY sensor ORDER BY time ROWS 2 PRECEDING) FROM readings",
        "SELECT 1 AS part, offset FROM readings UNION ALL SELECT 2, offset FROM readings WHERE value > (SELECT 9)",
        "SELECT a.offset, b.offset FROM readings a ASOF JOIN readings b ON a.time > b.time",
    ] {
        let whole = objects(&gateway, sql);
        let (mut paged, mut cursor) = (Vec::new(), String::new());
        loop {
            let mut page = gateway.post(&format!("sql?limit=50{cursor}"), &json!({"sql": sql})).ok();
            paged.append(page["rows"].as_array_mut().unwrap());
            let Some(next) = page["next"].as_str() else { break };
            at += 1;
            gateway.write(&[("a", at, 0.0)]);
            if cursor.is_empty() {
                gateway.stop();
                gateway.start();
            }
            cursor = format!("&cursor={next}");
        }
        assert!(whole.len() > 50);
        assert_eq!(paged, whole, "{sql}");
    }
}

#[test]
fn the_calendar_is_the_plants_but_a_kept_view_names_its_own() {
    let gateway = Gateway::run("timezone = '+05:30'");
    let days =
        |zone: &str| format!("SELECT extract(minute FROM time{zone}) AS m, last(value) FROM readings GROUP BY m");
    let mut feed = push(&gateway, "SELECT extract(hour FROM time) AS hour FROM readings EMIT CHANGES");
    gateway.write(&[("a", 0, 1.0)]);
    assert_eq!(feed.expect("row"), json!({"hour": 14}));
    assert_eq!(rows(&gateway, &days("")), json!([[30, 1.0]]));
    send(&gateway, &format!("CREATE TABLE t AS {}", days(""))).refused(400, "zone");
    send(&gateway, &format!("CREATE TABLE t AS {}", days(" AT TIME ZONE 'UTC'"))).ok();
    assert_eq!(rows(&gateway, "SELECT * FROM t"), json!([[0, 1.0]]));
}

#[test]
fn queries_of_every_kind_nest_to_the_limit_and_no_further() {
    let gateway = Gateway::run("");
    gateway.write(&[("a", 0, 1.0)]);
    for (open, close) in [
        ("SELECT (", ") AS value"),
        ("SELECT value FROM readings WHERE value IN (", ")"),
        ("SELECT max(value) OVER () AS value FROM (", ") ORDER BY 1 LIMIT 1"),
        ("WITH q AS (", ") SELECT value FROM q"),
    ] {
        let nested = |depth| format!("{}SELECT value FROM readings{}", open.repeat(depth), close.repeat(depth));
        assert_eq!(rows(&gateway, &nested(16)), json!([[1.0]]), "{open}");
        send(&gateway, &nested(17)).refused(400, "nested");
    }
    send(&gateway, &format!("SELECT {}", "sum(1) OVER (ORDER BY ".repeat(2000))).refused(400, "nested");
    send(&gateway, &format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(3000))).refused(400, "too large");
}
