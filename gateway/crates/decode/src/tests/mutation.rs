//! Runs the fuzz targets on seeded mutations of the scripts' inputs.
//!
//! `MILLRACE_FUZZ_SECONDS` keeps each target going for that long, and `MILLRACE_FUZZ_SEED` takes another path.

#[path = "../../../../../tests/fuzz/src/decode.rs"]
pub(super) mod targets;

use std::time::Instant;

use fastrand::Rng;

use super::scripts::{scripts, steps};
use super::sparkplug::{aliased, payload, rich_birth, whole};

const ROUNDS_MIN: u64 = 2000;
const WORDS: &str = "\" \\ , ; : = . - + e 0 9 { } [ ] \n \r \t ' é 月 \u{a0} \u{feff} \\u T Z pm null NaN 1e999 \
    18446744073709551615 -9223372036854775808 99999999999 0000 9999 / ~ * # $ ||";

fn seeds(commands: &[&str]) -> Vec<Vec<u8>> {
    let scripts = scripts();
    let all = scripts.iter().flat_map(|(_, script)| steps(script));
    all.filter(|step| commands.contains(&step.command) && !step.input.is_empty()).map(|step| step.input).collect()
}

fn mutate(rng: &mut Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = rng.choice(seeds).unwrap().clone();
    for _ in 0..1 << rng.u32(..4) {
        let start = rng.usize(..=bytes.len());
        let end = if rng.u8(..20) == 0 { bytes.len() } else { bytes.len().min(start + rng.usize(..4)) };
        let other = rng.choice(seeds).unwrap();
        let replacement = match rng.u8(..5) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => other[rng.usize(..other.len())..].iter().take(rng.usize(..40)).copied().collect(),
            3 => bytes[start..end].repeat(rng.usize(2..40)),
            _ => rng.choice(Vec::from_iter(WORDS.split(' ').chain([" "]))).unwrap().into(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

fn drive(target: fn(&[u8]), seeds: &[Vec<u8>]) {
    let setting = |name: &str| std::env::var(name).map_or(0, |text| text.parse::<u64>().unwrap());
    let seconds = setting("MILLRACE_FUZZ_SECONDS");
    let mut rng = Rng::with_seed(setting("MILLRACE_FUZZ_SEED"));
    let start = Instant::now();
    let mut rounds = 0;
    while rounds < ROUNDS_MIN || start.elapsed().as_secs() < seconds {
        let input = mutate(&mut rng, seeds);
        assert!(std::panic::catch_unwind(|| target(&input)).is_ok(), "round {rounds}: b\"{}\"", input.escape_ascii());
        rounds += 1;
    }
    println!("{rounds} inputs");
}

#[test]
fn default_mapping() {
    drive(targets::payload, &seeds(&["publish", "post", "history"]));
}

#[test]
fn what_fuzzing_has_found() {
    targets::payload(br#"{"time":"not a number or JSON: expected","value":1}"#);
}

#[test]
fn line_protocol() {
    drive(targets::line, &seeds(&["write"]));
}

#[test]
fn maps() {
    drive(targets::maps, &seeds(&["publish"]));
}

#[test]
fn map_settings() {
    drive(targets::settings, &seeds(&["map"]));
}

#[test]
fn tables() {
    drive(targets::table, &seeds(&["csv", "import"]));
}

#[test]
fn times() {
    let lines = seeds(&["times"]).join(&b'\n');
    drive(targets::time, &Vec::from_iter(lines.split(|&byte| byte == b'\n').map(Vec::from)));
}

#[test]
fn sparkplug() {
    let data = payload(1, 1, &[aliased(2, whole(11, 5)), aliased(9, whole(10, 1))]);
    let life = |kind: u8| [&[kind][..], &rich_birth(), b"||", &[kind + 1], &data, b"||", &[kind + 2]].concat();
    drive(targets::sparkplug, &[life(0), life(3), [life(3), life(0), life(3)].join(&b"||"[..])]);
}
