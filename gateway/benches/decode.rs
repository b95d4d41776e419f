//! What decoding costs for each reading or sample, beside building a `serde_json::Value` from the same bytes.

use std::hint::black_box;
use std::time::Instant;

use millrace::decode::{self, Decoder, Message, csv};
use millrace::model::{Batch, Time};

const START_MS: u64 = 1_772_442_000_000;

/// The best of some runs, in nanoseconds for each of `count` things.
fn best_ns(count: usize, mut run: impl FnMut()) -> f64 {
    let once = |_| {
        let start = Instant::now();
        run();
        start.elapsed().as_secs_f64() * 1e9 / count as f64
    };
    (0..40).map(once).fold(f64::MAX, f64::min)
}

fn report(name: &str, count: usize, payloads: &[String], decode: impl Fn(&[u8], &mut Batch)) {
    let ours = best_ns(count, || {
        let mut batch = Batch::new();
        payloads.iter().for_each(|payload| decode(payload.as_bytes(), &mut batch));
        assert!(!batch.is_empty() && batch.receipt.rejected == 0);
    });
    let as_value = |payload: &String| black_box(serde_json::from_str::<serde_json::Value>(payload)).is_ok();
    if as_value(&payloads[0]) {
        let theirs = best_ns(count, || assert!(payloads.iter().all(as_value)));
        println!("{name:<24}{ours:>8.1} ns, {:.1} times as fast as a Value", theirs / ours);
    } else {
        println!("{name:<24}{ours:>8.1} ns");
    }
}

fn main() {
    const COUNT: usize = 10_000;
    let mut rng = fastrand::Rng::with_seed(1);
    let facts = Vec::from_iter((0..COUNT as u64).map(|i| (i % 1000, START_MS + i, f64::from(rng.u16(..9999)) / 100.0)));
    let each = |write: fn(u64, u64, f64) -> String| Vec::from_iter(facts.iter().map(|&(s, t, v)| write(s, t, v)));
    let map =
        toml::from_str("topic = 'tele/{device}'\nsensor = '{device}/temp'\nvalue = '/value'\ntime = '/ts'").unwrap();
    let decoder = Decoder::new(&[map], &[]);
    let now = Time::now();
    let messages = each(|_, ms, value| format!(r#"{{"ts":{ms},"value":{value}}}"#));
    for (name, topic) in [("JSON message", "plant/s1"), ("mapped JSON message", "tele/oven")] {
        report(name, COUNT, &messages, |payload, batch| {
            decoder.decode(Message { topic, payload, replayed: false, now }, batch);
        });
    }
    let samples = Vec::from_iter((0..COUNT).map(|_| rng.i16(-3000..3000)));
    let block = serde_json::json!({"sample_rate_hz": 25600, "samples": samples}).to_string();
    report("JSON sample", COUNT, &[block], |body, batch| drop(decode::default_mapping(body, Some("a"), batch)));
    let lines = each(|sensor, ms, value| format!("reading,sensor=s{sensor:04} value={value} {ms}000000\n")).concat();
    report("line of line protocol", COUNT, &[lines], |body, batch| drop(decode::line_protocol(body, None, batch)));
    let rows = each(|sensor, ms, value| format!("s{sensor:04},{},{value}\n", Time::from_epoch(ms as i64))).concat();
    report("row of CSV", COUNT, &[format!("sensor,time,value\n{rows}")], |body, batch| {
        decode::csv_table(body, csv::Options::default(), Time::MAX, batch);
    });
}
