//! What is fuzzed in decoding. Each target takes any bytes, and panics only if a promise is broken.
//!
//! `cargo fuzz` runs these with coverage; the decoders' own tests include this file and run them on seeded mutations.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use millrace_decode::calendar::Style;
use millrace_decode::recording::{Recording, Take, lvm, uff};
use millrace_decode::text::Lines;
use millrace_decode::{self as decode, Decoder, MapSettings, Message, csv};
use millrace_model::settings::Problems;
use millrace_model::{Batch, Time, check_name};

const NOW: Time = Time::from_secs(1_796_083_200);

/// Maps of every kind, all on one topic.
const MAPS: &str = r#"map = [
    { topic = "t", sensor = "a/{/id}", tags = { kind = "{/type}" }, timezone = "Europe/Berlin" },
    { topic = "t", value = "/v", time = "/at", timezone = "Europe/Berlin", from_unit = "{/u}", unit = "K", scale = "/gain" },
    { topic = "t", records = "/channels", sensor = "{$/device}/{key}", value = "/v", status = "/q", good = [0] },
    { topic = "t", samples = "/data/*/1", sample_rate_hz = "/odr", boot = "/session", sample_index = "/n" },
    { topic = "t", samples = "/data", encoding = "base64", sample_type = "i24", sample_rate_hz = "/rate" },
    { topic = "t", samples = "", encoding = "raw", sample_type = "f16", first_byte = 3, sample_rate_hz = 800 },
    { topic = "t", value = "/data", encoding = "raw", points = [{ name = "p", byte = 1, type = "u8" }] },
    { topic = "t", encoding = "hex", status = "p", good = [1], points = [{ name = "p", byte = 1, type = "f32" }] },
    { topic = "t", format = "senml" },
]"#;

#[derive(serde::Deserialize)]
struct Maps {
    map: Vec<MapSettings>,
}

/// The decoders turn a panic into a rejection, which must not hide it from the tests. libFuzzer stops at the panic itself,
/// and would soon learn to have these words quoted.
fn assert_no_panic(why: &str) {
    assert!(!(cfg!(test) && why.contains("decoding failed with an internal error")), "{why}");
}

/// Whatever was read can be stored, and a rejection is never silent.
fn check(batch: &Batch, rejection: Option<String>) {
    assert_eq!(rejection.is_some(), batch.receipt.rejected > 0);
    rejection.inspect(|why| assert_no_panic(why));
    for item in batch.items() {
        assert!(!item.text().hint().contains(|c: char| c.is_control() && c != '\0'));
        assert_eq!(check_name(item.sensor()), Ok(()));
        assert!(item.reading().is_none_or(|reading| reading.value.is_finite()));
        assert!(item.waveform().is_none_or(|waveform| waveform.check().is_ok()));
    }
    assert!(decode::describe(batch).count() >= batch.len());
}

fn publish(decoder: &Decoder, topic: &str, payload: &[u8]) {
    let mut batch = Batch::new();
    let outcome = decoder.decode(Message { topic, payload, replayed: false, now: NOW }, &mut batch);
    check(&batch, outcome.rejection);
}

/// By its start, since a rejection may quote any words.
fn says_no_json(why: &str) -> bool {
    let after_line = why.strip_prefix("line ").and_then(|rest| rest.split_once(": "));
    after_line.map_or(why, |(_, cause)| cause).starts_with("not a number or JSON: expected")
}

/// The default mapping. What serde_json takes for JSON must be JSON here too.
pub fn payload(data: &[u8]) {
    let mut batch = Batch::new();
    let rejection = decode::default_mapping(data, Some("t"), &mut batch);
    if let Some(why) = rejection.as_ref().filter(|why| says_no_json(why) && !why.contains("nesting")) {
        assert!(serde_json::from_slice::<serde_json::Value>(data).is_err(), "{why}");
    }
    check(&batch, rejection);
    if let Err(why) = decode::with_exact_times(&String::from_utf8_lossy(data), &Style::default()) {
        assert_no_panic(&why);
    }
}

pub fn line(data: &[u8]) {
    let mut batch = Batch::new();
    let rejection = decode::line_protocol(data, None, &mut batch);
    check(&batch, rejection);
}

pub fn maps(data: &[u8]) {
    static DECODER: LazyLock<Decoder> = LazyLock::new(|| {
        let (maps, mut problems) = (toml::from_str::<Maps>(MAPS).unwrap().map, Problems::default());
        maps.iter().for_each(|map| map.check(&mut problems));
        assert_eq!(problems.0, []);
        Decoder::new(&maps, &[])
    });
    publish(&DECODER, "t", data);
}

/// The keys of one map.
pub fn settings(data: &[u8]) {
    if let Ok(map) = toml::from_slice::<MapSettings>(data) {
        let decoder = Decoder::new(&[map], &[]);
        for topic in ["t", "a/b", "site/north/hall"] {
            publish(
                &decoder,
                topic,
                br#"{"id":7,"v":1,"at":"2026-10-25 02:30","data":"9F01FFFF","rate":800,"gain":2}"#,
            );
        }
    }
}

/// Messages of one node, parted by `||`; the first byte of each chooses its kind.
pub fn sparkplug(data: &[u8]) {
    const KINDS: [&str; 6] = ["NBIRTH/n", "NDATA/n", "NDEATH/n", "DBIRTH/n/d", "DDATA/n/d", "DDEATH/n/d"];
    let (decoder, mut rest) = (Decoder::default(), data);
    while let Some((kind, after)) = rest.split_first() {
        let end = after.windows(2).position(|pair| pair == b"||").unwrap_or(after.len());
        publish(&decoder, &format!("spBv1.0/g/{}", KINDS[usize::from(*kind) % KINDS.len()]), &after[..end]);
        rest = after.get(end + 2..).unwrap_or_default();
    }
}

/// Reads a file as `millrace import` does. `format` is `csv`, `json`, `lvm` or `uff`.
pub fn import(format: &str, options: csv::Options, file: &[u8], take: Take<'_>) -> Result<(), String> {
    let open = || Ok(file);
    let recording = options.recording.clone().unwrap_or_default();
    let read = match format {
        "lvm" => return lvm::read(file, None, &options.style, &recording, take),
        "uff" => return uff::read(open, None, &options.style, &recording, take),
        "json" => {
            let records = csv::JsonRecords::new(open, None).map_err(|why| why.to_string())?;
            csv::Table::open(records.ok_or("these are payloads, and no table")?, options)?.read(take)
        }
        _ => csv::Table::open(csv::Delimited::new(open, &options)?, options)?.read(take),
    };
    read.map(drop).map_err(|why| why.to_string())
}

/// A table as an HTTP body, and as a file in each format that is text.
pub fn table(data: &[u8]) {
    let style = Style { zone: "Europe/Berlin".parse().ok(), ..Style::default() };
    let (options, mut batch) = (csv::Options { sensor: "t".to_owned(), style, ..Default::default() }, Batch::new());
    let rejection = decode::csv_table(data, options.clone(), NOW, &mut batch);
    let times = Time::DEVICE_CLOCK_MIN..=NOW;
    for item in batch.items() {
        let time = item.new_text().map_or_else(|| item.reading().and_then(|one| one.time), |text| text.time);
        assert!(time.is_some_and(|time| times.contains(&time)));
    }
    check(&batch, rejection);
    let rate_hz = data.len().is_multiple_of(2).then_some(1000.0);
    let recording = Recording { sensor: Some("t".to_owned()), start: Some(NOW), rate_hz, ..Recording::default() };
    for format in ["csv", "json", "lvm", "uff"] {
        let options = csv::Options { recording: Some(recording.clone()), ..options.clone() };
        let outcome = import(format, options, data, &mut |_, batch| {
            check(batch, batch.receipt.errors.first().map(|error| error.message.clone()));
            ControlFlow::Continue(())
        });
        outcome.unwrap_or_else(|why| assert_no_panic(&why));
    }
    let mut lines = Lines::new(data, None, 16).unwrap();
    while let Some(line) = lines.next_line().unwrap() {
        assert!(line.bytes.is_none_or(|bytes| bytes.len() <= 16 && !bytes.contains(&b'\n')));
    }
}

/// A time that was read prints as one that reads the same.
pub fn time(data: &[u8]) {
    let style = Style { zone: "America/New_York".parse().ok(), ..Style::default() };
    if let Ok(time) = style.exact(&String::from_utf8_lossy(data)) {
        assert_eq!(style.exact(&time.to_string()), Ok(time));
    }
}
