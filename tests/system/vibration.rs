//! From a simulated bearing's blocks to features, an alert with its evidence, and spectra.

use millrace_sim::signal::{G_PER_COUNT, Vibration, quantize};
use millrace_tests::{Gateway, START, wait_for};
use serde_json::{Value, json};

const RATE_HZ: usize = 12_800;
const CONFIG: &str = "
    [[sensor]]
    match = 'pump/vib*'
    unit = 'g'
    tags = { machine = 'pump' }
    rpm = 'pump/rpm'
    bearing = { balls = 9, ball_diameter = 7.94, pitch_diameter = 39.04 }

    [[rule]]
    name = 'bearing'
    match = '*/vib'
    kind = 'bearing'
";

/// The frequency of the highest line above `from_hz`.
fn top_hz(spectrum: &Value, from_hz: usize) -> f64 {
    let lines = spectrum["amplitudes"].as_array().unwrap().iter().map(|line| line.as_f64().unwrap()).enumerate();
    lines.skip(from_hz).max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0 as f64
        * spectrum["resolution_hz"].as_f64().unwrap()
}

#[test]
fn a_worn_bearing_is_named_pinned_and_shown() {
    let mut gateway = Gateway::run(CONFIG);
    gateway.write(&[("pump/rpm", 0, 1800.0)]);
    let worn = Vibration { sample_rate_hz: RATE_HZ as f64, outer_race_g: 1.5, ..Vibration::healthy(1800.0) };
    // Blocks of 0.3 s, so that windows start in the middle of one.
    for (block, index) in quantize(&worn.samples_g(RATE_HZ * 33 / 10, 1)).chunks(RATE_HZ * 3 / 10).zip(0..) {
        let time_ms = START * 1000 + 300 * index;
        let block = json!({"time": time_ms, "sample_rate_hz": RATE_HZ, "scale": G_PER_COUNT, "samples": block});
        gateway.post("readings?sensor=pump/vib", &block).ok();
    }
    gateway.start();

    let velocity = &gateway.rows("sensors?sensor=pump/vib/velocity_rms")[0];
    assert_eq!((&velocity["unit"], &velocity["tags"]["machine"]), (&json!("mm/s"), &json!("pump")));
    let alert = &gateway.rows("alerts")[0];
    // It strikes at 107.54 Hz, and the search moves in steps of 0.08.
    let says = |hz| alert["message"].as_str().unwrap().starts_with(&format!("outer race, {hz} Hz and 2 harmonics, "));
    assert!(says(107.5) || says(107.6), "{alert}");
    let evidence =
        json!({"sensor": "pump/vib/outer_race_db", "time": "2026-03-02T09:00:02Z", "waveforms": ["pump/vib"]});
    assert_eq!((&alert["fault"], &alert["evidence"]), (&json!("outer_race"), &evidence));
    assert_eq!(gateway.rows("pins")[0]["alert"], alert["id"]);
    let replayed = gateway.post("backtest", &json!({"rules": gateway.get("rules").ok()["rules"]})).ok();
    assert_eq!(replayed["rows"][0]["message"], alert["message"]);

    let spectrum = |kind: &str| gateway.get(&format!("spectrum?sensor=pump/vib&at={START}999&kind={kind}")).ok();
    assert_eq!((top_hz(&spectrum("velocity"), 10), &spectrum("velocity")["unit"]), (30.0, &json!("mm/s")));
    assert!((top_hz(&spectrum("acceleration"), 0) - 3800.0).abs() < 200.0);
    let envelope = gateway.get(&format!("spectrum?sensor=pump/vib&at={}.1&kind=envelope", START + 1)).ok();
    assert!((top_hz(&envelope, 0) - envelope["fault_frequencies"]["outer_race"].as_f64().unwrap()).abs() < 1.0);
    assert_eq!((&envelope["time"], &envelope["end"]), (&json!("2026-03-02T09:00:01Z"), &json!("2026-03-02T09:00:02Z")));
    let newest = gateway.get("spectrum?sensor=pump/vib").ok();
    assert_eq!((&newest["stated_hz"], &newest["time"]), (&json!(30.0), &json!("2026-03-02T09:00:02Z")));
    assert!((newest["shaft_hz"].as_f64().unwrap() - 30.0).abs() < 0.05, "{}", newest["shaft_hz"]);

    gateway.get(&format!("spectrum?sensor=pump/vib&at={}", START - 1)).refused(404, "pump/vib");
    gateway.get("spectrum?sensor=pump/rpm").refused(404, "pump/rpm");
    gateway.get("spectrum?sensor=pump/*").refused(400, "sensor");
    gateway.get("spectrum?sensor=pump/vib&kind=cepstrum").refused(400, "cepstrum");
}

#[test]
fn a_burst_is_judged_at_the_measured_speed_of_its_own_time_whenever_that_is_reported() {
    let worn = Vibration { sample_rate_hz: RATE_HZ as f64, outer_race_g: 1.5, ..Vibration::healthy(1800.0) };
    let samples = quantize(&worn.samples_g(RATE_HZ * 32 / 10, 1));
    let burst = json!({"sensor": "pump/vib", "time": START, "sample_rate_hz": RATE_HZ, "scale": G_PER_COUNT, "samples": samples});
    // The sensor reads 3% low. At 1370 rpm, the outer race's line would be the ball's.
    let speeds = [(-300, 1370), (0, 1746), (4, 1746), (300, 1370)];
    let speeds = speeds.map(|(at, rpm)| json!({"sensor": "pump/rpm", "time": START + at, "value": rpm}));
    let together = Value::from_iter([&burst].into_iter().chain(&speeds).cloned());
    for messages in
        [vec![json!(speeds), burst.clone()], vec![together], vec![json!(speeds[0]), burst.clone(), json!(speeds)]]
    {
        let gateway = Gateway::run(CONFIG);
        messages.iter().for_each(|message| drop(gateway.post("readings", message).ok()));
        let alert = wait_for("the alert", || gateway.rows("alerts").pop());
        assert_eq!((&alert["fault"], &alert["stage"]), (&json!("outer_race"), &json!("named")));

        let measured = gateway.rows("latest?sensor=pump/vib/shaft_rpm")[0]["value"].as_f64().unwrap();
        let spectrum = gateway.get("spectrum?sensor=pump/vib").ok();
        assert!((measured - 1800.0).abs() < 3.0 && spectrum["shaft_measured"] == true, "{measured}");
        assert!((spectrum["shaft_hz"].as_f64().unwrap() * 60.0 - measured).abs() < 1e-6);
        let reason = gateway.rows("rules")[0]["reason"].to_string();
        assert!(reason.contains("% above the stated speed of 1746 rpm"), "{reason}");
    }
}

#[test]
fn a_pin_is_made_and_dropped_by_hand() {
    let mut gateway = Gateway::run("");
    gateway.post("readings?sensor=v", &json!({"time": START, "sample_rate_hz": 8, "samples": [1, 2]})).ok();
    let pin = gateway.post("pins", &json!({"sensor": "v", "from": START, "to": START + 1, "comment": "new"})).ok();
    gateway.post("pins", &json!({"sensor": "w", "from": "-1h", "to": "now"})).refused(404, "w");
    gateway.post("pins", &json!({"sensor": "v", "from": "now", "to": "-1h"})).refused(400, "from");

    gateway.start();
    assert_eq!(gateway.send("DELETE", &format!("pins/{}", pin["id"]), "").ok(), pin);
    assert_eq!(gateway.rows("pins"), [Value::Null; 0]);
}

#[test]
fn a_block_that_would_fill_too_many_windows_is_rejected_alone() {
    let gateway = Gateway::run("");
    let block =
        |sensor, count| json!({"sensor": sensor, "time": START, "sample_rate_hz": 8, "samples": vec![1; count]});
    let reply = gateway.post("readings", &json!([block("short", 8), block("long", 8 * 25_000)]));
    assert!(reply.status == 422 && reply.text().contains("25000 windows"), "{}", reply.text());
    assert_eq!(Vec::from_iter(gateway.values("latest?sensor=*/rms").into_keys()), ["short/rms"]);
}
