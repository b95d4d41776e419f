//! Settings, formats and cursors. Delivery is tested on the whole gateway, in `tests/system/uplink.rs`.

use std::sync::Arc;

use millrace_decode::line_protocol;
use millrace_model::settings::Problems;
use millrace_model::{Batch, Body, Event, Quality, Reading, Reason, SensorId, SensorInfo, StreamId, Time};
use millrace_store::disk::{SimulatedDisk, Volume, WriteFault};
use millrace_store::follow::DurableCursor;
use millrace_store::query::EventRow;
use millrace_store::stream::Cursors;
use serde_json::{Value, json};

use super::UplinkSettings;
use super::cursors::UplinkCursors;
use super::encode::Encoder;

const INFLUX: &str = "url = 'http://host/write'";

fn settings(text: &str) -> UplinkSettings {
    toml::from_str(&format!("name = 'up'\n{text}")).unwrap()
}

fn reading(sensor: &str, value: f64, quality: Quality) -> EventRow {
    let (id, time) = (SensorId(0), Time(1_772_442_000_000_000_001));
    let sensor = SensorInfo {
        id,
        name: sensor.into(),
        meta: Arc::default(),
        declared: None,
        reported: None,
        feature: false,
        unit_changes: None,
    };
    let body = Body::Reading(id, Reading { offset: 7, time, raw: value, quality, claimed: None });
    EventRow { event: Event { offset: 7, arrived: time, message: 7, body, text: None }, sensor: Some(Arc::new(sensor)) }
}

/// `None` if it is set aside.
fn encode(settings_text: &str, row: &EventRow) -> Option<String> {
    let record = Encoder::new(&settings(settings_text), "hall \"2\"", "00ff").unwrap().event(row, None).ok()?;
    Some(String::from_utf8(record.unwrap().body.to_vec()).unwrap())
}

#[test]
fn json_is_the_event_with_its_origin() {
    let row = reading("a\"sensor\":\"b", 41.5, Quality::Good);
    let mut expected = json!(row);
    expected["sensor"] = json!("x\"/a\"sensor\":\"b");
    (expected["stream_id"], expected["gateway"]) = (json!("00ff"), json!("hall \"2\""));
    let text = encode("url = 'mqtt://host/site'\nsensor_prefix = 'x\"/'", &row).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected);
}

#[test]
fn a_bad_reading_has_no_value_in_line_protocol() {
    let tagged = format!("{INFLUX}\ntags = {{ site = 'a b' }}");
    for (quality, fields) in [
        (Quality::Good, "value=2.0"),
        (Quality::Uncertain(Reason::Clock), r#"value=2.0,quality="uncertain",reason="clock""#),
        (Quality::Bad(Reason::Timeout), r#"quality="bad",reason="timeout""#),
    ] {
        let expected = format!("p\\,7/temp,site=a\\ b {fields} 1772442000000000001\n");
        assert_eq!(encode(&tagged, &reading("p,7/temp", 2.0, quality)), Some(expected));
    }
}

#[test]
fn a_line_reads_back_as_the_same_reading_or_is_set_aside() {
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), [0, 0]);
    for _ in 0..3000 {
        let name: String = (0..random.usize(1..6))
            .filter_map(|_| random.choice(['a', 'ü', '/', ' ', ',', '=', '\\', '"', '#']))
            .collect();
        let value = Some(f64::from_bits(random.u64(..))).filter(|value| value.is_finite()).unwrap_or(0.0);
        let line = encode(INFLUX, &reading(&name, value, Quality::Good));
        outcomes[usize::from(line.is_some())] += 1;
        let Some(line) = line else {
            assert!(name.starts_with('#') || name.contains('\\'), "{name}");
            continue;
        };
        let mut batch = Batch::new();
        assert_eq!(line_protocol(line.as_bytes(), None, &mut batch), None);
        let read = Vec::from_iter(batch.items().map(|item| (item.sensor(), item.reading().unwrap().value)));
        assert_eq!(read, [(&*name, value)]);
    }
    assert!(outcomes.iter().all(|count| *count > 100));
}

#[test]
fn a_crash_during_a_save_never_looks_like_a_start_in_mid_stream() {
    for nth in 1.. {
        let disk = SimulatedDisk::new(nth, 1 << 20);
        let open_file = || Cursors::open(&Volume::new(Arc::new(disk.clone())), StreamId(1)).unwrap();
        let load = |file: &Cursors| UplinkCursors::load(file, &settings("url = 'mqtt://host/site'"), 0, 9);
        let file = open_file();
        let cursors = load(&file);
        cursors.catalog.acknowledge(0);
        cursors.events.acknowledge(7);
        disk.fail(nth, WriteFault::Dead);
        let finished = DurableCursor::write_all(&cursors.in_saving_order(), &file).is_ok();
        disk.kill_process();
        let reloaded = load(&open_file());
        let found = [reloaded.events.get(), reloaded.catalog.get()];
        assert_ne!(found, [Some(7), None], "after a crash at operation {nth}");
        if finished {
            assert!(nth > 1 && found == [Some(7), Some(0)]);
            break;
        }
    }
}

#[test]
fn a_mistake_in_the_settings_names_its_key_and_no_secret() {
    for (text, key, naming) in [
        ("url = 'amqp://me:hush@host/x'", "url", "amqp"),
        ("url = 'mqtt://me:hush@host'", "url", "prefix"),
        ("url = 'mqtt://host/a/+'", "url", "wildcard"),
        ("url = 'http://host'", "url", "/write"),
        ("url = 'http://host/write?precision=s&p=hush'", "url", "nanoseconds"),
        ("url = 'http://host/write'\ntls = {}", "url", "https"),
        ("url = 'mqtt://host/a'\ntoken = 'hush'", "token", "Influx"),
        ("url = 'http://host/write'\nkinds = ['sensor']", "kinds", "sensor"),
        ("url = 'http://host/write'\ntags = { a = '' }", "tags", "empty"),
        ("url = 'http://host/write'\nsensor_prefix = '*'", "sensor_prefix", "*"),
    ] {
        let mut problems = Problems::default();
        UplinkSettings::check_all(&[settings(text)], &mut problems);
        let [problem] = &problems.0[..] else { panic!("{text}: {problems:?}") };
        assert!(problem.key == format!("0.{key}") && problem.message.contains(naming), "{text}: {problem:?}");
        assert!(!problem.message.contains("hush"));
    }
}

#[test]
fn a_correction_goes_out_under_the_prefixed_names_and_no_other_definition_does() {
    use millrace_model::{Changelog, Definition, DefinitionKind};
    let body =
        json!({"sensor": "pmup", "rename": "pump", "time": Time(5), "readings": 2, "by": "a\"b", "stored": "AA=="});
    let row = |kind| {
        let body = Body::Change(Changelog::Definition(Definition::set(kind, "pmup", &body).into()));
        EventRow { event: Event { offset: 7, arrived: Time(5), message: 7, body, text: None }, sensor: None }
    };
    let amendment = row(DefinitionKind::Amendment);
    let text = encode("url = 'mqtt://host/site'\nsensor_prefix = 'x/'", &amendment).unwrap();
    let record: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        ["kind", "sensor", "rename"].map(|key| record[key].as_str().unwrap()),
        ["correction", "x/pmup", "x/pump"]
    );
    assert!(record.get("stored").is_none());
    let line = "millrace_correction,sensor=pmup readings=2i,rename=\"pump\",by=\"a\\\"b\" 5\n";
    assert_eq!(encode(INFLUX, &amendment).unwrap(), line);
    let encoder = Encoder::new(&settings(INFLUX), "", "").unwrap();
    assert!(encoder.event(&row(DefinitionKind::Correction), None).unwrap().is_none());
}
