//! The read routes: their rows, pages, formats and errors.

use std::collections::BTreeMap;

use millrace_tests::{Gateway, START};
use serde_json::json;

use crate::{HOT, column, table};

type Fact = (String, i64, f64);

fn fold_latest(facts: &[Fact], at: i64) -> BTreeMap<String, f64> {
    let mut known = Vec::from_iter(facts.iter().filter(|fact| fact.1 <= at));
    known.sort_by_key(|fact| fact.1);
    known.into_iter().map(|(sensor, _, value)| (sensor.clone(), *value)).collect()
}

#[test]
fn tables_and_snapshots_equal_a_naive_fold_before_and_after_a_kill_and_a_stop() {
    let (mut gateway, mut random) = (Gateway::run(""), fastrand::Rng::with_seed(7));
    let facts =
        Vec::from_iter((0..1200).map(|_| (format!("s{}", random.u8(..12)), random.i64(0..10_000), random.f64())));
    let offsets = Vec::from_iter(facts.chunks(200).map(|message| gateway.write(message)));
    let mut hours = BTreeMap::<_, Vec<f64>>::new();
    facts.iter().for_each(|(sensor, at, value)| hours.entry((sensor, at / 3600)).or_default().push(*value));
    let extreme = |values: &[f64], pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick);
    let hours = Vec::from_iter(
        hours.iter().map(|((sensor, _), v)| json!([sensor, extreme(v, f64::min), extreme(v, f64::max), v.len()])),
    );
    for round in 0..3 {
        assert_eq!(gateway.values("latest"), fold_latest(&facts, i64::MAX));
        let hourly = gateway.rows("hourly?limit=7");
        assert_eq!(Vec::from_iter(hourly.iter().map(|r| json!([r["sensor"], r["min"], r["max"], r["count"]]))), hours);
        for (messages, offset) in (1..).zip(&offsets) {
            let (known, at) = (&facts[..messages * 200], random.i64(0..10_000));
            let snapshot = |query: String| gateway.values(&format!("snapshot?{query}"));
            assert_eq!(snapshot(format!("at={}", START + at)), fold_latest(&facts, at));
            assert_eq!(snapshot(format!("offset={offset}")), fold_latest(known, i64::MAX));
            assert_eq!(snapshot(format!("offset={offset}&at={}", START + at)), fold_latest(known, at));
        }
        if round == 1 {
            gateway.stop();
        }
        gateway.start();
    }
}

#[test]
fn a_row_holds_what_applies_and_no_more() {
    let gateway = Gateway::run("");
    let good =
        gateway.post("readings?sensor=a", &json!({"time": "2026-03-02T09:15:00.25Z", "value": 1.5, "unit": "°C"}));
    gateway.post("readings?sensor=b", &json!({"time": "2099-01-01T00:00:00Z", "value": 2})).ok();
    let rows = gateway.rows("latest");
    let (time, offset) = ("2026-03-02T09:15:00.25Z", &good.ok()["offset"]);
    assert_eq!(
        rows[0],
        json!({"sensor": "a", "time": time, "value": 1.5, "quality": "good", "offset": offset, "unit": "°C", "silent": true})
    );
    assert_eq!(
        json!([rows[1]["quality"], rows[1]["reason"], rows[1]["claimed_time"]]),
        json!(["uncertain", "clock", "2099-01-01T00:00:00Z"])
    );
}

#[test]
fn pages_join_up_and_csv_is_whole() {
    let gateway = Gateway::run("");
    gateway.write(&Vec::from_iter((0..25_000).map(|n| (["b", "=a,\"1\"", "c"][n % 3], n as i64 / 6, n as f64))));
    let first = gateway.get("readings").ok();
    assert!(first["rows"].as_array().unwrap().len() == 10_000 && first["next"].is_string());
    let whole = gateway.rows("readings?limit=25000");
    assert!(whole.len() == 25_000 && gateway.rows("readings?limit=3333") == whole);
    let csv = gateway.get("readings?format=csv&limit=5").text();
    let mut lines = csv.lines();
    assert!(lines.next().unwrap().starts_with("sensor,time,value,quality,offset"));
    assert!(lines.next().unwrap().starts_with("\"'=a,\"\"1\"\"\",2026-03-02T09:00:00.000000000Z,1"));
    assert_eq!(lines.count(), 24_999);
}

#[test]
fn selectors_ranges_and_thinning_choose_the_rows() {
    let gateway = Gateway::run("");
    gateway.write(&Vec::from_iter((0..3000).map(|at| ("a/x", at, if at == 1234 { 99.0 } else { (at % 5) as f64 }))));
    gateway.write(&[("a/y", 0, 7.0), ("b/x", 0, 8.0), ("c", 0, 9.0)]);
    assert_eq!(gateway.values("latest?sensor=*/y&sensor=c"), table([("a/y", 7.0), ("c", 9.0)]));
    let range = gateway.rows(&format!("readings?sensor=a/x&from={}&to={}", START + 1, START + 4));
    assert_eq!(column(&range, "value"), json!([1.0, 2.0, 3.0]));
    let thinned = gateway.rows("readings?sensor=a/x&points=50");
    assert!((20..=110).contains(&thinned.len()) && thinned.iter().any(|row| row["value"] == 99.0));
}

#[test]
fn the_catalog_is_layered_and_a_tombstone_spares_history() {
    let gateway = Gateway::run("[[sensor]]\nmatch = 'a'\ntags = { site = 'config' }\n");
    gateway.post("readings?sensor=a", &json!({"time": START, "value": 1, "unit": "payload"})).ok();
    gateway.send("PUT", "sensors?sensor=a", r#"{"unit": "put", "tags": {"site": "put", "line": "2"}}"#).ok();
    gateway.send("PUT", "sensors?sensor=new", "{}").ok();
    let catalog = gateway.rows("sensors?limit=1");
    assert_eq!(json!([catalog[0]["unit"], catalog[0]["tags"]]), json!(["put", {"site": "config", "line": "2"}]));
    assert_eq!(column(&catalog, "sensor"), json!(["a", "new"]));
    gateway.send("DELETE", "sensors", []).refused(400, "sensor");
    gateway.send("PUT", "sensors?sensor=a", r#"{"units": "g"}"#).refused(400, "units");
    gateway.send("DELETE", "sensors?sensor=a", []).ok();
    assert_eq!((gateway.rows("latest").len(), gateway.rows("readings").len()), (0, 1));
}

#[test]
fn alerts_are_listed_open_at_a_time_or_all() {
    let gateway = Gateway::run(HOT);
    gateway.write(&[("a/temp", 0, 90.0)]);
    gateway.write(&[("b/temp", 100, 90.0)]);
    let sensors = |query: &str| column(&gateway.rows(&format!("alerts?{query}")), "sensor");
    assert_eq!(sensors("limit=1"), json!(["a/temp", "b/temp"]));
    assert_eq!(sensors("sensor=b/*"), json!(["b/temp"]));
    assert_eq!(sensors(&format!("at={}", START + 50)), json!(["a/temp"]));
    assert_eq!(sensors(&format!("all=true&to={}", START + 50)), json!(["a/temp"]));
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let gateway = Gateway::run("");
    for (target, status, naming) in [
        ("snapshot?at=teatime", 400, "teatime"),
        ("snapshot", 400, "`at`"),
        ("readings?sensr=a", 400, "did you mean `sensor`"),
        ("latest?at=now", 400, "\"at\""),
        ("readings?limit=0", 400, "`limit`"),
        ("readings?cursor=nonsense", 400, "cursor"),
        ("readings?points=many", 400, "`points`"),
        ("hourly?format=xml", 400, "xml"),
        ("events?kind=rumour", 400, "rumour"),
        ("events?after=-1", 400, "`after`"),
        ("events?stream_id=0000000000000000", 409, "stream"),
        ("tables/nothing/changes", 404, "nothing"),
        ("tables/%FF/changes", 400, "UTF-8"),
        ("nothing", 404, "/api/v1/nothing"),
    ] {
        gateway.get(target).refused(status, naming);
    }
    gateway.send("POST", "latest", []).refused(405, "POST");
}
