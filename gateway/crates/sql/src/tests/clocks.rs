//! Windows and joins under clocks that are wrong: the gateway's, a device's, or both.

use std::collections::BTreeMap;

use millrace_model::codec::Input;
use millrace_model::{Quality, Reading, Time};

use super::{flow_of, stream_row};
use crate::{Flow, Mode, Record, Row};

/// A midnight. All other times here are seconds after it.
const START: i64 = 20_900 * DAY;
const DAY: i64 = 86_400;
const YEAR: i64 = 365 * DAY;

struct Bench {
    sql: String,
    flow: Flow,
    offset: u64,
    table: BTreeMap<Row, Row>,
    stream: Vec<Row>,
}

impl Bench {
    fn new(sql: String) -> Bench {
        Bench { flow: flow_of(&sql, Mode::View), sql, offset: 0, table: BTreeMap::new(), stream: Vec::new() }
    }

    fn counting(window: &str, rest: &str) -> Bench {
        Bench::new(format!("SELECT windowstart, count(*) AS n FROM readings WINDOW {window} {rest}"))
    }

    /// Lets time pass until `arrived`, and feeds a reading if there is one.
    fn step(&mut self, arrived: i64, reading: Option<(&str, i64)>) {
        let arrived = Time::from_secs(START + arrived);
        let out = &mut |record: Record<'_>| {
            match record.row {
                Some(row) if record.key.is_empty() => self.stream.push(row.to_vec()),
                Some(row) => drop(self.table.insert(record.key.to_vec(), row.to_vec())),
                None => drop(self.table.remove(record.key)),
            }
            Ok(())
        };
        self.flow.pass_time(arrived, out).unwrap();
        if let Some((sensor, time)) = reading {
            self.offset += 1;
            let time = Time::from_secs(START + time);
            let reading = Reading { offset: self.offset, time, raw: 1.0, quality: Quality::Good, claimed: None };
            let (row, stamp) = &stream_row(sensor, &reading, arrived);
            for source in (0..self.flow.plan().sources.len()).rev() {
                self.flow.feed(source, Record { key: &[], row: Some(row), stamp }, out).unwrap();
            }
        }
        self.flow.flush(out).unwrap();
    }

    /// Readings that the gateway's clock dates.
    fn poll(&mut self, sensor: &str, times: impl IntoIterator<Item = i64>) {
        times.into_iter().for_each(|time| self.step(time, Some((sensor, time))));
    }

    fn restart(&mut self) {
        let mut state = Vec::new();
        self.flow.save(&mut state);
        self.flow = flow_of(&self.sql, Mode::View);
        self.flow.load(&mut Input(&state)).unwrap();
    }

    fn count_at(&self, start: i64) -> Option<i64> {
        let start = Some(Time::from_secs(START + start));
        self.table.values().find(|row| row[0].time() == start)?[1].integer()
    }
}

#[test]
fn a_window_goes_on_where_it_was_after_the_clock_has_been_ahead() {
    let windows = [
        "TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 0 SECONDS)",
        "HOPPING (SIZE 1 MINUTE, ADVANCE BY 20 SECONDS, GRACE PERIOD 5 SECONDS)",
    ];
    for window in windows {
        for error in [300, DAY, YEAR, 100 * YEAR] {
            let mut bench = Bench::counting(window, "GROUP BY sensor");
            bench.poll("a", 0..70);
            bench.poll("a", error + 70..error + 80);
            bench.restart();
            bench.poll("a", 80..180);
            let counts = [0, 60, 120].map(|start| bench.count_at(start));
            assert_eq!((counts, bench.flow.late()), ([Some(60), Some(50), Some(60)], 0), "{window}, {error} s");
        }
    }
}

#[test]
fn windows_open_and_close_again_after_a_long_time_under_a_clock_that_was_ahead() {
    for (window, rest) in [
        ("TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 0 SECONDS)", "GROUP BY sensor"),
        ("TUMBLING (SIZE 1 MINUTE)", "GROUP BY sensor EMIT FINAL"),
        ("SESSION (30 SECONDS)", "GROUP BY sensor EMIT FINAL"),
    ] {
        let mut bench = Bench::counting(window, rest);
        bench.poll("a", 0..60);
        bench.poll("a", (YEAR..YEAR + 600).step_by(50));
        bench.restart();
        bench.poll("a", 660..720);
        bench.step(800, None);
        assert_eq!([bench.count_at(0), bench.count_at(660)], [Some(60); 2], "{window} {rest}");
    }
}

#[test]
fn a_clock_that_is_set_back_replaces_no_closed_window_with_a_part() {
    let mut bench = Bench::counting("TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 0 SECONDS)", "GROUP BY sensor");
    bench.poll("a", 0..310);
    bench.poll("a", (10..420).step_by(10));
    assert_eq!([60, 240, 300, 360].map(|start| bench.count_at(start)), [60, 60, 16, 6].map(Some));
    assert_eq!(bench.flow.late(), 29);
}

#[test]
fn a_device_whose_clock_stays_set_back_is_believed_after_a_minute() {
    let mut bench = Bench::counting("TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 0 SECONDS)", "GROUP BY sensor");
    bench.poll("a", 0..120);
    (120..240).for_each(|second| bench.step(second, Some(("a", second - YEAR))));
    assert_eq!((bench.count_at(180 - YEAR), bench.flow.late()), (Some(60), 60));
}

#[test]
fn a_frozen_or_lagging_device_keeps_no_final_window_of_the_others_open() {
    let clocks: [fn(i64) -> i64; 2] = [|_| 0, |second| second - YEAR];
    for clock in clocks {
        let mut bench = Bench::counting("TUMBLING (SIZE 1 MINUTE)", "GROUP BY unit EMIT FINAL");
        for second in 0..130 {
            bench.step(second, Some(("wrong", clock(second))));
            bench.poll("right", [second]);
        }
        assert_eq!(bench.count_at(60), Some(60));
    }
}

#[test]
fn a_quiet_sensor_closes_its_window_after_the_gateways_clock_has_stepped_back() {
    let mut bench = Bench::counting("TUMBLING (SIZE 1 MINUTE)", "GROUP BY sensor EMIT FINAL");
    bench.step(YEAR, Some(("a", 10)));
    bench.step(11, None);
    assert_eq!(bench.count_at(0), None);
    bench.step(70, None);
    assert_eq!(bench.count_at(0), Some(1));
}

fn left_join() -> Bench {
    let join = "readings a LEFT JOIN readings b WITHIN 2 SECONDS ON b.sensor = 'b'";
    Bench::new(format!("SELECT a.time AS a, b.time AS b FROM {join} WHERE a.sensor = 'a'"))
}

#[test]
fn a_join_pairs_rows_again_after_the_clock_has_been_ahead() {
    let mut bench = left_join();
    for time in [0, 10, YEAR, YEAR + 10, YEAR + 20, 50, 60] {
        bench.poll("a", [time]);
        bench.poll("b", [time + 1]);
    }
    assert_eq!(bench.stream.len(), 7);
    assert!(bench.stream.iter().all(|row| !row[1].is_null()), "{:?}", bench.stream);
}

#[test]
fn a_left_join_does_not_wait_for_a_partner_whose_clock_is_a_year_behind() {
    let mut bench = left_join();
    for second in 0..20 {
        bench.step(second, Some(("b", second - YEAR)));
        bench.poll("a", [second]);
    }
    assert_eq!(bench.stream.len(), 17);
}
