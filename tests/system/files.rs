//! Import, export, and the dry run of a payload.

use std::fs;

use millrace_tests::{Finished, Gateway, START, millrace};
use serde_json::{Value, json};

use crate::{HOT, column, table};

pub fn import(gateway: &Gateway, file: &str, flags: &[&str]) -> Finished {
    millrace(&[&["import", file, "--url", &gateway.url], flags].concat())
}

pub fn import_text(gateway: &Gateway, text: &str, flags: &[&str]) -> Finished {
    fs::write(gateway.path("input"), text).unwrap();
    import(gateway, &gateway.path("input"), flags)
}

fn export(gateway: &Gateway, flags: &[&str]) -> Finished {
    millrace(&[&["export", "--url", &gateway.url], flags].concat())
}

fn without_offsets(mut rows: Vec<Value>) -> Vec<Value> {
    rows.iter_mut().for_each(|row| row["offset"] = Value::Null);
    rows
}

#[test]
fn a_long_file_is_stored_once_runs_no_rules_and_lists_its_bad_rows_by_line() {
    let gateway = Gateway::run(HOT);
    let mut rows = Vec::from_iter((0..30_000).map(|second| format!("{},{}\n", START + second, 90 + second % 7)));
    // The command rejects one and the gateway the other, in different requests.
    (rows[5], rows[29_000]) = ("noon,1\n".to_owned(), "2200-01-01T00:00:00Z,1\n".to_owned());
    for counts in ["29998 stored, 0 already there, 2 rejected\n", "0 stored, 29998 already there, 2 rejected\n"] {
        let finished = import_text(&gateway, &format!("time,temp\n{}", rows.concat()), &["--sensor", "oven"]);
        assert_eq!(finished.stdout, counts);
        assert!(finished.stderr.starts_with("line 7: \"noon\" is not a time\n"), "{finished:?}");
        finished.failed(1, "line 29002: the time 2200-01-01T00:00:00Z lies in the future");
    }
    assert_eq!(gateway.values("latest"), table([("oven/temp", 94.0)]));
    assert_eq!(gateway.rows("alerts?all=true"), [Value::Null; 0]);
}

#[test]
fn what_is_ambiguous_stores_nothing_and_names_its_flag() {
    let gateway = Gateway::run("");
    let text = "Date,Time,a\n03/04/2026,10:00,1\n";
    import_text(&gateway, text, &["--timezone", "UTC"]).failed(1, "--date-order");
    import_text(&gateway, text, &["--date-order", "mdy"]).failed(1, "--timezone");
    import_text(&gateway, text, &["--timezone", "Mars/Olympus"]).failed(2, "Mars/Olympus");
    let line = "\n{\"sensor\": \"b\", \"time\": \"2026-03-04 10:00\", \"value\": 2}\n";
    import_text(&gateway, line, &[]).failed(1, "line 2: the time \"2026-03-04 10:00\" has no zone: give --timezone");
    import(&gateway, &gateway.path("missing.csv"), &[]).failed(1, "missing.csv");
    assert_eq!(gateway.values("latest"), table([]));
    for text in [text, line] {
        import_text(&gateway, text, &["--date-order", "mdy", "--timezone", "-05:00"]).succeeded();
    }
    assert_eq!(column(&gateway.rows("readings"), "time"), json!(["2026-03-04T15:00:00Z", "2026-03-04T15:00:00Z"]));
}

#[test]
fn every_format_of_readings_comes_back_as_it_left() {
    let source = Gateway::run("");
    let time = "2026-03-02T09:00:00.123456789Z";
    let readings = json!([
        {"sensor": "=1+1", "time": time, "value": -0.1 - 0.2, "unit": "@°C"},
        {"sensor": "'-a, \"b\"; Öl", "time": time, "value": 1.234},
        {"sensor": "7", "time": time, "value": f64::MIN_POSITIVE},
        {"sensor": "7", "time": START + 1, "value": null, "quality": "bad", "reason": "timeout"},
        {"sensor": "7", "time": START + 2, "value": f64::MAX, "quality": "uncertain", "reason": "clipped"},
    ]);
    source.post("readings", &readings).ok();
    for file in ["all.csv", "all.jsonl", "all.parquet"].map(|name| source.path(name)) {
        export(&source, &["-o", &file]).succeeded();
        let copy = Gateway::run("");
        import(&copy, &file, &[]).succeeded();
        assert_eq!(without_offsets(copy.rows("readings")), without_offsets(source.rows("readings")), "{file}");
        assert_eq!(import(&source, &file, &[]).succeeded(), "0 stored, 5 already there, 0 rejected\n");
    }
    let some =
        export(&source, &["--format", "jsonl", "--sensor", "7", "--from", &(START + 1).to_string(), "--to", "-1s"]);
    assert_eq!(some.succeeded().lines().count(), 2);
}

#[test]
fn waveforms_come_back_with_their_gaps_scale_and_every_digit() {
    let (source, copy) = (Gateway::run(""), Gateway::run(""));
    let kinds = [("short", json!([1, -32768])), ("long", json!([1, 70000])), ("double", json!([0.1 + 0.2, 1e300]))];
    for (sensor, samples) in kinds {
        for time in [START, START + 60] {
            let block = json!({"time": time, "sample_rate_hz": 799.5, "scale": 0.001, "unit": "V", "samples": samples});
            source.post(&format!("readings?sensor={sensor}"), &block).ok();
        }
        let finished = export(&source, &["--sensor", sensor, "-o", &source.path("a.wav")]);
        assert!(finished.stderr.contains("gaps"), "{finished:?}");
        import(&copy, &source.path("a.wav"), &[]).succeeded();
    }
    assert_eq!(without_offsets(copy.rows("waveform")), without_offsets(source.rows("waveform")));
    let lines = export(&source, &["--format", "jsonl", "--waveforms"]).succeeded();
    assert_eq!(import_text(&copy, &lines, &[]).succeeded(), "0 stored, 6 already there, 0 rejected\n");

    let before = fs::read(source.path("a.wav")).unwrap();
    export(&source, &["-o", &source.path("a.wav")]).failed(2, "one sensor");
    assert_eq!(fs::read(source.path("a.wav")).unwrap(), before);
    assert!(!fs::exists(source.path("a.wav.partial")).unwrap());
}

#[test]
fn another_programs_recording_becomes_a_sensor_for_each_channel() {
    let gateway = Gateway::run("");
    for bits in [8, 16, 24, 32] {
        let (file, name) = (gateway.path(&format!("fan{bits}.wav")), format!("fan{bits}"));
        let spec = hound::WavSpec {
            channels: 2,
            sample_rate: 2000,
            bits_per_sample: bits,
            sample_format: hound::SampleFormat::Int,
        };
        let left = Vec::from_iter((0..5000).map(|index| (index % 200 - 100) << (bits - 8)));
        let mut writer = hound::WavWriter::create(&file, spec).unwrap();
        left.iter().flat_map(|&sample: &i32| [sample, -sample]).for_each(|sample| writer.write_sample(sample).unwrap());
        writer.finalize().unwrap();
        assert_eq!(import(&gateway, &file, &[]).succeeded(), "6 stored, 0 already there, 0 rejected\n");
        assert_eq!(import(&gateway, &file, &[]).succeeded(), "0 stored, 6 already there, 0 rejected\n");
        let blocks = gateway.rows(&format!("waveform?sensor={name}/2"));
        let right = blocks.iter().flat_map(|block| block["samples"].as_array().unwrap());
        assert!(right.map(|sample| -sample.as_i64().unwrap() as i32).eq(left));
    }
    import(&gateway, &gateway.path("fan8.wav"), &["--sensor", "a", "--start", &START.to_string()]).succeeded();
    let times = column(&gateway.rows("waveform?sensor=a/1"), "time");
    assert_eq!(times, json!(["2026-03-02T09:00:00Z", "2026-03-02T09:00:01Z", "2026-03-02T09:00:02Z"]));
}

#[test]
fn every_example_runs_the_command_in_its_own_header() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/examples");
    let configs = fs::read_dir(folder).unwrap().filter_map(|file| fs::read_to_string(file.unwrap().path()).ok());
    let commands = Vec::from_iter(
        configs.filter_map(|text| Some(text.split_once("#   millrace check ")?.1.lines().next()?.to_owned())),
    );
    assert!(commands.len() >= 11);
    for command in commands {
        let [_, config, _, topic, _, payload] = Vec::from_iter(command.split(' '))[..] else { panic!("{command}") };
        let topic = topic.trim_matches('\'');
        let (config, payload) = (format!("{folder}/{config}"), format!("{folder}/{payload}"));
        let check = |payload| millrace(&["check", "--config", &config, "--topic", topic, "--payload-file", payload]);
        assert!(check(&payload).succeeded().contains(" = "), "{command}");
        check(&config).failed(1, "error: ");
    }
}
