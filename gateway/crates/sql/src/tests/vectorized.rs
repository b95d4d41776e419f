//! Readings that are fed as a run take the vectorized path, which must agree with the one that goes row by row.

use std::collections::BTreeMap;

use millrace_model::{Quality, Reading, Reason, Time};

use super::{flow_of, sensor_named, stream_row};
use crate::{Mode, Record, Row, Value};

const NUMBERS: [&str; 14] = [
    "value",
    "value * value - 2",
    "10 / value",
    "value % 3",
    "-value",
    "value * 1e308 / 1e308",
    "sqrt(value)",
    "coalesce(value, 7.5)",
    "sign(value)",
    "offset / 7",
    "offset * 9007199254740",
    "CASE WHEN value > 1 THEN 1 ELSE 0 END",
    "CASE WHEN quality = 'good' THEN value END",
    "unix_timestamp(time) % 5",
];
const CONDITIONS: [&str; 10] = [
    "true",
    "value > 2",
    "3 >= value AND value <> 0",
    "NOT (value < -1 OR offset % 3 = 0)",
    "NOT (value > 0 AND offset % 2 = 0)",
    "value NOT BETWEEN -2 AND offset % 5",
    "value IS NULL OR value IN (1, 2.5)",
    "quality = 'good' AND value < 9007199254740993",
    "reason = 'clock' OR (value > 0) = (offset % 2 = 0)",
    "sensor = 'a' OR value > NULL",
];
const KEYS: [&str; 4] = [
    "sensor",
    "time_bucket(INTERVAL '5' MINUTE, time)",
    "date_trunc('hour', time, 'Asia/Kolkata')",
    "time_bucket(INTERVAL '7' MINUTE, time, 'Europe/Berlin')",
];

/// Long stretches of one quality, and others that are mixed.
fn readings() -> Vec<Reading> {
    let mut random = fastrand::Rng::with_seed(7);
    let qualities = [Quality::Good, Quality::Uncertain(Reason::Clock), Quality::Bad(Reason::Timeout)];
    Vec::from_iter((1..2600).map(|offset| Reading {
        offset,
        time: Time::from_secs(offset as i64 + random.i64(-2..=2)),
        raw: f64::from(random.i8(-12..12)) / 2.0,
        quality: qualities[if offset < 1200 { 0 } else { random.usize(..3) }],
        claimed: None,
    }))
}

fn answer(sql: &str, readings: &[Reading], in_runs: bool) -> Vec<Value> {
    let mut flow = flow_of(sql, Mode::Pull);
    let mut rows = BTreeMap::<Row, Row>::new();
    let out = &mut |record: Record<'_>| {
        rows.insert(record.key.to_vec(), record.row.unwrap().to_vec());
        Ok(())
    };
    if in_runs {
        flow.feed_run(&sensor_named("a"), readings, None, Time(0), out).unwrap();
    } else {
        for reading in readings {
            let (row, stamp) = stream_row("a", reading, Time(0));
            flow.feed(0, Record { key: &[], row: Some(&row), stamp: &stamp }, out).unwrap();
        }
    }
    flow.finish(out).unwrap();
    rows.into_values().flatten().collect()
}

#[test]
fn a_run_gives_what_its_readings_give_one_by_one() {
    let readings = readings();
    #[rustfmt::skip]
    let functions = [
        "count", "sum", "avg", "min", "max", "max_time", "earliest_by_offset", "latest_by_offset", "var_pop", "first",
        "last", "median",
    ];
    for (index, number) in NUMBERS.iter().enumerate() {
        let columns = functions.map(|function| format!("{function}({number}) AS {function}_of")).join(", ");
        for (other, condition) in CONDITIONS.iter().enumerate() {
            let key = KEYS[(index + other) % KEYS.len()];
            let sql =
                format!("SELECT {columns}, count(DISTINCT {number}) FROM readings WHERE {condition} GROUP BY {key}");
            let (together, singly) = (answer(&sql, &readings, true), answer(&sql, &readings, false));
            assert!(!singly.is_empty() && together.len() == singly.len(), "{sql}");
            for (a, b) in together.iter().zip(&singly) {
                let near =
                    matches!((a, b), (Value::Double(a), Value::Double(b)) if (a - b).abs() <= 1e-9 * (1.0 + b.abs()));
                assert!(a.kind() == b.kind() && (a == b || near), "{a:?} and {b:?} from {sql}");
            }
        }
    }
}

#[test]
fn a_run_is_cut_where_the_zone_changes_its_clocks() {
    // Newfoundland changed its clocks at a minute past midnight, and Lord Howe changes them by half an hour.
    let changes = [
        ("America/St_Johns", "2010-11-07T02:31:00Z"),
        ("Australia/Lord_Howe", "2026-10-03T15:30:00Z"),
        ("Europe/Berlin", "2026-10-25T01:00:00Z"),
    ];
    for (zone, change) in changes {
        let change: Time = change.parse().unwrap();
        let around = |reading: Reading| Reading {
            time: Time(change.0 + (reading.offset as i64 - 1300) * 20 * Time::SECOND_NS),
            ..reading
        };
        let readings = Vec::from_iter(readings().into_iter().map(around));
        for call in ["date_trunc('day'", "date_trunc('hour'", "date_part('hour'", "time_bucket(INTERVAL 1 DAY"] {
            let sql = format!("SELECT {call}, time, '{zone}') AS bucket, count(*) FROM readings GROUP BY bucket");
            assert_eq!(answer(&sql, &readings, true), answer(&sql, &readings, false), "{sql}");
        }
    }
}
