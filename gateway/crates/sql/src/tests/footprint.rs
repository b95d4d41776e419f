//! What a flow says that its state takes, against what it has allocated.
//!
//! OVER and ASOF JOIN are left out. They hold a few long lists, whose spare room is allocated but never touched.

use millrace_model::{Quality, Reading, Time};

use super::{flow_of, stream_row};
use crate::{Mode, Record, Relation, Row, Stamp};

/// What the allocator adds to a block, on average.
const BLOCK_OVERHEAD_BYTES: i64 = 16;

fn stream(sensors: u64, readings: u64) -> Vec<(Row, Stamp)> {
    let row = |number: u64| {
        let time = Time::from_secs(1_772_442_000 + (number / sensors) as i64);
        let reading = Reading { offset: number + 1, time, raw: number as f64, quality: Quality::Good, claimed: None };
        stream_row(&format!("hall/{:05}", number % sensors), &reading, time)
    };
    (0..readings).map(row).collect()
}

/// The bytes counted for each byte allocated.
fn counted_share(sql: &str, mode: Mode, stream: &[(Row, Stamp)]) -> f64 {
    let mut flow = flow_of(sql, mode);
    let plan = flow.plan().clone();
    let allocated = allocation_counter::measure(|| {
        for (row, stamp) in stream {
            for (index, source) in plan.sources.iter().enumerate().rev() {
                let key = if source.relation == Relation::Latest { &row[..1] } else { &[] };
                flow.feed(index, Record { key, row: Some(row), stamp }, &mut |_| Ok(())).unwrap();
            }
        }
    });
    flow.state_bytes() as f64 / (allocated.bytes_current + allocated.count_current * BLOCK_OVERHEAD_BYTES) as f64
}

#[test]
fn a_state_is_counted_as_about_what_it_takes() {
    let queries = [
        (Mode::Pull, "SELECT sensor, time, max(value) FROM readings GROUP BY sensor, time"),
        (Mode::Pull, "SELECT sensor, count(DISTINCT value), median(value) FROM readings GROUP BY sensor"),
        (Mode::Pull, "SELECT count(DISTINCT sensor || CAST(value AS STRING)) FROM readings"),
        (Mode::Pull, "SELECT sensor, first(value), corr(value, value) FROM readings GROUP BY sensor"),
        (Mode::Pull, "SELECT sensor, avg(value) FROM readings WINDOW TUMBLING (SIZE 1 SECOND) GROUP BY sensor"),
        (
            Mode::View,
            "SELECT sensor, max(value) FROM readings WINDOW TUMBLING (SIZE 1 SECOND, GRACE PERIOD 1 HOUR) GROUP BY sensor",
        ),
        (Mode::View, "SELECT sensor, count(*) FROM readings WINDOW SESSION (1 MINUTE) GROUP BY sensor"),
        (Mode::View, "SELECT a.value FROM readings a JOIN readings b WITHIN 1 SECOND ON a.sensor = b.sensor"),
        (Mode::View, "SELECT r.value, l.value FROM readings r JOIN latest l ON r.sensor = l.sensor"),
        (Mode::View, "SELECT value, count(*) FROM latest GROUP BY value"),
    ];
    let mut misses = Vec::new();
    for sensors in [200, 6000] {
        let stream = stream(sensors, 6000);
        for (mode, sql) in queries {
            let share = counted_share(sql, mode, &stream);
            if !(0.9..2.0).contains(&share) {
                misses.push(format!("{share:.2} with {sensors} sensors: {sql}"));
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}
