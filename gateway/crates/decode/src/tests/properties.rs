//! Random readings, written in each format as another program might, come back exactly.

use base64::Engine;
use fastrand::Rng;
use millrace_model::Samples;
use millrace_shim::frame;
use serde_json::json;

use super::sparkplug::{aliased, born, payload, send, whole};
use super::*;

type Fact = (String, Time, f64);

fn name(rng: &mut Rng) -> String {
    let letters = Vec::from_iter("abZ09 ,;=\"'/.-_[]{}:#éÖ€".chars());
    format!("s{}x", String::from_iter((0..rng.usize(..8)).map(|_| letters[rng.usize(..letters.len())])))
}

fn value(rng: &mut Rng) -> f64 {
    match rng.u8(..3) {
        0 => rng.i32(..).into(),
        1 => f64::from(rng.i32(..)) / 100.0,
        _ => Some(f64::from_bits(rng.u64(..))).filter(|value| value.is_finite()).unwrap_or(0.5),
    }
}

fn time(rng: &mut Rng) -> Time {
    Time(rng.i64(Time::DEVICE_CLOCK_MIN.0..NOW.0))
}

fn seconds(time: Time) -> String {
    format!("{}.{:09}", time.0 / Time::SECOND_NS, time.0 % Time::SECOND_NS)
}

fn found(batch: &Batch) -> Vec<Fact> {
    assert_eq!(batch.receipt.errors, []);
    let readings = batch.items().filter_map(|item| Some((item.sensor(), item.reading()?)));
    readings.map(|(sensor, reading)| (sensor.to_owned(), reading.time.unwrap(), reading.value)).collect()
}

fn round_trip(config: &str, write: impl Fn(&[Fact], &mut Rng) -> Vec<u8>) {
    let decoder = decoder(config).unwrap();
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let facts: Vec<_> = (0..rng.usize(1..9)).map(|_| (name(&mut rng), time(&mut rng), value(&mut rng))).collect();
        let payload = write(&facts, &mut rng);
        let mut batch = Batch::new();
        decoder.decode(Message { topic: "t", payload: &payload, replayed: false, now: NOW }, &mut batch);
        assert_eq!(found(&batch), facts, "{}", payload.escape_ascii());
    }
}

#[test]
fn json_in_any_layout() {
    round_trip("", |facts, rng| {
        let records = facts.iter().map(|(sensor, time, value)| {
            let key = rng.choice(["time", "ts", "timestamp"]).unwrap();
            let value = [json!(value), json!(value.to_string())];
            let time = rng.choice([json!(time), json!(time.0), json!(seconds(*time))]);
            json!({"sensor": sensor, key: time, "value": rng.choice(value), "about": {"words": [name(rng)]}})
        });
        let records = Vec::from_iter(records);
        match rng.u8(..3) {
            0 => serde_json::to_vec(&records).unwrap(),
            1 => serde_json::to_vec_pretty(&records).unwrap(),
            _ => records.iter().flat_map(|record| format!("{record}\r\n").into_bytes()).collect(),
        }
    });
}

#[test]
fn mapped_records() {
    let map = "mqtt.map = [{ topic = 't', records = '/a~1b', sensor = '{/0}', time = '/1/at', value = '/2' }]";
    round_trip(map, |facts, _| {
        let records = facts.iter().map(|(sensor, time, value)| json!([sensor, {"at": time}, value]));
        json!({"a/b": Vec::from_iter(records)}).to_string().into()
    });
}

#[test]
fn senml() {
    round_trip("mqtt.map = [{ topic = 't', format = 'senml' }]", |facts, _| {
        let records = facts.iter().map(|(sensor, time, value)| {
            let name = json!(sensor[1..]);
            let time = seconds(Time(time.0 - 7 * Time::SECOND_NS));
            format!(r#"{{"bn":"s","n":{name},"bt":{time},"t":7,"v":{value:e}}}"#)
        });
        format!("[{}]", Vec::from_iter(records).join(",")).into()
    });
}

#[test]
fn line_protocol_with_escapes() {
    round_trip("mqtt.map = [{ topic = 't', format = 'line' }]", |facts, rng| {
        let lines = facts.iter().flat_map(|(sensor, time, value)| {
            let escaped = sensor.replace(',', "\\,").replace(' ', "\\ ");
            format!("{escaped} note={},value={value:e} {}\n", json!(name(rng)), time.0).into_bytes()
        });
        lines.collect()
    });
}

/// A line alone is read in full; in a body, it may take the labels of an earlier one.
#[test]
fn a_body_of_lines_reads_as_its_lines_alone() {
    let series = ["m", "m,a=1", "m,b=2,a=1", "m\\ v=1", "m,a=x\\ v=1", "m,a=1,a=2", "m\\,a=1", "#m", "\tm"];
    let keys = ["v", "value", "v\\=1", "v\\ w", "w"];
    let values = ["1", "-2.50", "3i", "4u", "t", "1e400", "1.2.3", "", "\"a b,w=1\"", "12345678.123456789"];
    let endings = ["", " 1772442001000000000", " 1772442001", "  1772442001000\r", " soon", " 1 2", ","];
    let mut rng = Rng::with_seed(4);
    let mut line = || {
        let fields =
            (0..rng.usize(1..4)).map(|_| format!("{}={}", rng.choice(keys).unwrap(), rng.choice(values).unwrap()));
        let fields = Vec::from_iter(fields).join(",");
        format!("{} {fields}{}\n", rng.choice(series).unwrap(), rng.choice(endings).unwrap())
    };
    let lines = Vec::from_iter((0..20_000).map(|_| line()));
    let mut together = Batch::new();
    let mut alone = Batch::new();
    for body in lines.chunks(7000) {
        line_protocol(body.concat().as_bytes(), None, &mut together);
    }
    // With a prefix, nothing is kept from one body to the next.
    for line in &lines {
        let rules = line::LineRules { prefix: "p", ..Default::default() };
        line::decode(line.as_bytes(), rules, &mut sink::Sink::new(&mut alone));
    }
    let told = |batch: &Batch, prefix: usize| {
        Vec::from_iter(batch.items().map(|item| (item.sensor()[prefix..].to_owned(), item.hint(), item.reading())))
    };
    assert!(told(&together, 0) == told(&alone, 2));
    assert_eq!(together.receipt.rejected, alone.receipt.rejected);
    assert!(together.labels().len() + 200 < together.len(), "no line took an earlier one's labels");
}

#[test]
fn binary_frames() {
    round_trip("", |facts, _| {
        let frames = facts.iter().flat_map(|(sensor, time, value)| {
            let reading = frame::Reading::new("", "", *value);
            frame::encode_readings(&mut [0; 128], sensor, Some(time.0), &[reading]).unwrap().to_vec()
        });
        frames.collect()
    });
}

#[test]
fn csv_as_any_spreadsheet_saves_it() {
    round_trip("mqtt.map = [{ topic = 't', format = 'csv', timezone = '+01:00' }]", |facts, rng| {
        let delimiter = rng.choice([",", ";", "\t", "|"]).unwrap();
        let end = rng.choice(["\n", "\r\n", "\r"]).unwrap();
        let pattern = rng.choice(["%F %T%.f", "%d.%m.%Y %T%.f", "%d %b %Y %I:%M:%S%.f %p", "%Y/%m/%d %T%.f"]).unwrap();
        let mark = rng.choice([".", ","]).unwrap();
        let mut text = format!("{}Sensor{delimiter}Time{delimiter}Value{end}", rng.choice(["", "Hall 2\n\n"]).unwrap());
        for (sensor, time, value) in facts {
            let local = jiff::tz::offset(1).to_datetime(time.timestamp()).strftime(pattern).to_string();
            // A fourth decimal, so that no number could be a count of thousands.
            let number =
                if value.abs() < 1e9 && value.abs() > 1.0 { format!("{value:.20}") } else { format!("{value:.17e}") };
            let cells =
                [sensor, &local, &number.replace('.', mark)].map(|cell| format!("\"{}\"", cell.replace('"', "\"\"")));
            text += &(cells.join(delimiter) + &end.repeat(rng.usize(1..3)));
        }
        match rng.u8(..5) {
            0 => format!("\u{feff}{text}").into(),
            1 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
            2 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            3 => encoding_rs::WINDOWS_1252.encode(&text).0.into(),
            _ => text.into(),
        }
    });
}

#[test]
fn a_table_is_settled_by_a_row_far_down() {
    let rows = (0..5000).map(|row| format!("04/04/2026 {}:{:02}:{:02};{row}\n", row / 3600, row / 60 % 60, row % 60));
    let text = format!("time;a\n{}05/04/2026 0:00;1.234\n13/04/2026 0:00;0,5\n", String::from_iter(rows));
    let mut options = csv::Options::default();
    let mut batch = Batch::new();
    options.style.zone = "UTC".parse().ok();
    csv_table(text.as_bytes(), options, NOW, &mut batch);
    assert_eq!(found(&batch)[5000], ("a".to_owned(), "2026-04-05T00:00:00Z".parse().unwrap(), 1234.0));
}

#[test]
fn samples_in_any_encoding() {
    let packed = |encoding| {
        format!(
            "{{ topic = '{encoding}', samples = '', encoding = '{encoding}', sample_type = 'i32', sample_rate_hz = 1 }}"
        )
    };
    let decoder = decoder(&format!("mqtt.map = [{}]", ["hex", "base64", "raw"].map(packed).join(","))).unwrap();
    let mut rng = Rng::with_seed(2);
    for _ in 0..300 {
        let whole: Vec<i32> = (0..rng.usize(1..30)).map(|_| rng.i32(..) >> rng.u32(..32)).collect();
        let mixed: Vec<f64> = whole.iter().map(|&sample| sample.into()).chain([0.25, value(&mut rng)]).collect();
        let bytes: Vec<u8> = whole.iter().flat_map(|sample| sample.to_be_bytes()).collect();
        let as_json = |samples: String| format!("{{\"samples\": {samples}, \"sample_rate_hz\": 1}}").into_bytes();
        for (topic, payload, expected) in [
            ("json", as_json(format!("{whole:?}")), Samples::Int(whole.clone())),
            ("json", as_json(format!("{whole:#?}").replace(",\n]", "]")), Samples::Int(whole.clone())),
            ("json", as_json(json!(mixed).to_string().replace(".0,", ",")), Samples::F64(mixed)),
            ("hex", hex::encode(&bytes).into(), Samples::Int(whole.clone())),
            ("base64", base64::prelude::BASE64_URL_SAFE.encode(&bytes).into(), Samples::Int(whole.clone())),
            ("raw", bytes.clone(), Samples::Int(whole.clone())),
        ] {
            let mut batch = Batch::new();
            decoder.decode(Message { topic, payload: &payload, replayed: false, now: NOW }, &mut batch);
            assert_eq!(Vec::from_iter(batch.items().map(|item| &item.waveform().unwrap().samples)), [&expected]);
        }
    }
}

#[test]
fn sparkplug_integers_of_every_width_and_sign() {
    let decoder = Decoder::default();
    let mut rng = Rng::with_seed(3);
    for datatype in (1..=8).cycle().take(800) {
        let bits = 8 << ((datatype - 1) % 4);
        let raw = rng.u64(..) >> (64 - bits);
        let value = i128::from(raw) - if datatype <= 4 { i128::from(raw >> (bits - 1)) << bits } else { 0 };
        // Some encoders extend the sign to the field's width, and some do not.
        let sent =
            if bits == 64 { whole(11, raw) } else { whole(10, if rng.bool() { raw } else { (value as u32).into() }) };
        let alias = rng.u64(..);
        send(&decoder, 0, "NBIRTH/n", &payload(0, 0, &[born("x", alias, datatype, &[])]));
        let data = payload(1, 1, &[aliased(alias, sent)]);
        let mut batch = Batch::new();
        decoder.decode(Message { topic: "spBv1.0/g/NDATA/n", payload: &data, replayed: false, now: NOW }, &mut batch);
        assert_eq!(found(&batch), [("g/n/x".to_owned(), Time::from_secs(1_772_442_001), value as f64)]);
    }
}
