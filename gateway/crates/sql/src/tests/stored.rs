//! What a view stores, and how much: its text and its operators' state, also as earlier releases left them.

use std::collections::BTreeMap;

use millrace_model::codec::Input;
use millrace_model::{Quality, Reading, Time};

use super::{flow_of, stream_row};
use crate::{Catalog, Flow, Mode, Record, Row, Statement, parse, parse_stored, plan};

/// Feeds a reading of `a` and one of `b` for each second, all arriving at once. Returns what comes out.
fn feed(flow: &mut Flow, seconds: std::ops::Range<i64>) -> Vec<(Row, Row)> {
    let mut rows = Vec::new();
    let out = &mut |record: Record<'_>| {
        rows.extend(record.row.map(|row| (record.key.to_vec(), row.to_vec())));
        Ok(())
    };
    for (second, (index, sensor)) in seconds.flat_map(|second| [(second, (1, "a")), (second, (2, "b"))]) {
        let time = Time::from_secs(second);
        let raw = (second * second % 1009) as f64;
        let reading = Reading { offset: (2 * second + index) as u64, time, raw, quality: Quality::Good, claimed: None };
        let (row, stamp) = &stream_row(sensor, &reading, Time::from_secs(100_000));
        for source in (0..flow.plan().sources.len()).rev() {
            flow.feed(source, Record { key: &[], row: Some(row), stamp }, out).unwrap();
        }
    }
    flow.flush(out).unwrap();
    rows
}

fn restarted(flow: &Flow, sql: &str) -> Flow {
    let mut state = Vec::new();
    flow.save(&mut state);
    let mut next = flow_of(sql, Mode::View);
    next.load(&mut Input(&state)).unwrap();
    next
}

fn join_on(condition: &str) -> String {
    let sides = "readings a JOIN readings b WITHIN 1 SECOND GRACE PERIOD 5 SECONDS";
    format!("SELECT a.time, b.time FROM {sides} ON {condition} WHERE a.sensor = 'a' AND b.sensor = 'b'")
}

#[test]
fn a_join_on_what_varies_with_each_reading_holds_only_the_rows_within_reach() {
    for condition in
        ["a.time = b.time", "a.offset + 1 = b.offset", "epoch(a.time) = epoch(b.time) AND a.quality = b.quality"]
    {
        let mut flow = flow_of(&join_on(condition), Mode::View);
        assert_eq!(feed(&mut flow, 0..100).len(), 100);
        let early = flow.state_bytes();
        assert_eq!(feed(&mut flow, 100..2000).len(), 1900);
        assert_eq!(flow.state_bytes(), early, "{condition}");
    }
}

#[test]
fn rows_that_were_stored_under_a_varying_key_still_find_their_partners() {
    let sql = join_on("a.time + INTERVAL 1 SECOND = b.time");
    // Its state has one key for each side's rows, where this join has none: so had an earlier release's.
    let keyed = join_on("length(a.sensor) = length(b.sensor)");
    for stored_by in [&sql, &keyed] {
        let mut flow = flow_of(stored_by, Mode::View);
        feed(&mut flow, 0..10);
        assert_eq!(feed(&mut restarted(&flow, &sql), 10..20).len(), 10, "{stored_by}");
    }
}

#[test]
fn every_kind_of_accumulator_goes_on_after_a_restart() {
    let sql = "SELECT avg(value), first(value), last(value), arg_max(time, value), median(value), corr(value, time) \
               FROM readings GROUP BY sensor";
    let mut flow = flow_of(sql, Mode::View);
    feed(&mut flow, 0..50);
    let mut next = restarted(&flow, sql);
    let expected = BTreeMap::from_iter(feed(&mut flow, 50..60));
    assert!(expected.len() == 2 && expected.values().flatten().all(|value| !value.is_null()));
    assert_eq!(BTreeMap::from_iter(feed(&mut next, 50..60)), expected);
}

#[test]
fn a_stored_view_keeps_the_plain_join_that_it_was_made_with() {
    for word in ["ASOF", "SEMI", "ANTI", "NATURAL"] {
        let text = format!("CREATE TABLE old AS SELECT time FROM latest {word} JOIN hourly ON time >= hour");
        let is_view = |statement| match statement {
            Ok(Statement::Create(view)) => {
                plan(&view.select, &Catalog::new(), Time(0)).unwrap().why_not_continuous().is_none()
            }
            _ => false,
        };
        assert!(is_view(parse_stored(&text)) && !is_view(parse(&text)), "{word}");
    }
}
