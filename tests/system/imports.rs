//! What `millrace import` shows and refuses, and its way with text and samples. Layouts are tested in the decoder.

use std::fs;

use millrace_tests::{Gateway, START, millrace};
use serde_json::json;

use crate::column;
use crate::files::{import, import_text};

const METER: &str = "no,time,Register,kWh\n1,1772442000,in,1.5\n2,1772442000,out,2\n3,1772442900,in,Bad\n";

#[test]
fn a_dry_run_needs_no_gateway_and_an_import_lists_the_same_sensors() {
    let gateway = Gateway::run("");
    let file = gateway.path("meter.csv");
    fs::write(&file, METER).unwrap();
    let sensors = "in/kWh: 2 readings, 1 bad, from 2026-03-02T09:00:00Z to 2026-03-02T09:15:00Z\n\
        out/kWh: 1 reading, from 2026-03-02T09:00:00Z to 2026-03-02T09:00:00Z\n";
    let shown = millrace(&["import", &file, "--dry-run", "--url", "nowhere"]).succeeded();
    for part in ["\"no\": ignored", "the sensor \"{Register}/kWh\"", "line 3: out/kWh = 2 at", sensors] {
        assert!(shown.contains(part), "{part} in {shown}");
    }
    import(&gateway, &file, &["--dry-run"]).succeeded();
    assert!(gateway.rows("readings").is_empty());
    assert_eq!(import(&gateway, &file, &[]).stderr, sensors);
    assert_eq!(column(&gateway.rows("readings?sensor=in/kWh"), "value"), json!([1.5, null]));
}

#[test]
fn text_is_kept_by_its_sensors_and_rejected_where_a_number_belongs() {
    let gateway = Gateway::run("[[sensor]]\nmatch = \"lot\"\ntype = \"text\"\n");
    let text = "time,lot,count,note\n1772442000,004711,007,fine\n1772442001,Error,warm,\n1772442002,A-2,Error,\n";
    import_text(&gateway, text, &[]).failed(1, "line 3: column \"count\": \"warm\" is not a number");
    assert_eq!(column(&gateway.rows("readings?sensor=lot"), "text"), json!(["004711", "Error", "A-2"]));
    assert_eq!(column(&gateway.rows("readings?sensor=count"), "value"), json!([7.0, null]));
    assert_eq!(column(&gateway.rows("latest"), "sensor"), json!(["count", "lot"]));
}

#[test]
fn columns_of_seconds_and_samples_become_waveforms_that_keep_their_gap() {
    let gateway = Gateway::run("");
    let rows = (0..3000)
        .chain(5000..6000)
        .map(|at| format!("{:.4};{};{}\n", f64::from(at) / 2048.0, at % 7, f64::from(at) / 8.0));
    let text = format!("Time (s);x [g];y\n{}", String::from_iter(rows)).replace('.', ",");
    let start = START.to_string();
    import_text(&gateway, &text, &[]).failed(1, "--start");
    for counts in ["6 stored, 0 already there, 0 rejected\n", "0 stored, 6 already there, 0 rejected\n"] {
        assert_eq!(import_text(&gateway, &text, &["--sensor", "fan", "--start", &start]).succeeded(), counts);
    }
    let blocks = gateway.rows("waveform?sensor=fan/y");
    let times = ["2026-03-02T09:00:00Z", "2026-03-02T09:00:01Z", "2026-03-02T09:00:02.4414Z"];
    assert_eq!(column(&blocks, "time"), json!(times));
    assert_eq!(column(&blocks, "sample_rate_hz"), json!([2048.0, 2048.0, 2048.0]));
    assert_eq!(blocks[2]["samples"][1].as_f64(), Some(625.125));
    assert_eq!(gateway.rows("waveform?sensor=fan/x")[0]["unit"], "g");
}

#[test]
fn a_binary_format_is_refused_by_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("data").display().to_string();
    let starts: [(&[u8], &str); 5] = [
        (b"TDSm\x0e\0\0\0", "TDMS"),
        (b"MATLAB 5.0 MAT-file", "MAT"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"\x01\x02\x03\x04\x05", "binary"),
        (b"PK\x03\x04 and no more", "damaged"),
    ];
    for (start, name) in starts {
        fs::write(&file, start).unwrap();
        millrace(&["import", &file, "--dry-run"]).failed(1, name);
    }
}
