//! Whatever goes into a codec comes back bit for bit: waveforms and events here, columns in `segment::properties`.
//!
//! The inputs are seeded. They lean towards what breaks codecs: lengths around a batch's or a page's end, constants,
//! the ends of each type's range, and floats that are not numbers.

#[path = "../../../../../tests/fuzz/src/packing.rs"]
mod fuzz_target;

use std::sync::Arc;

use fastrand::Rng;
use millrace_model::codec::Input;
use millrace_model::settings::Period;
use millrace_model::{
    Alert, AlertEvent, Body, Changelog, Counter, Definition, Event, Location, Meta, Offset, Quality, Reading,
    Reporting, Samples, SensorId, SensorInfo, SensorType, States, Time, Transition, WaveBlock,
};

use super::{FrameBuilder, pack, unpack};

const EDGE_INTEGERS: [i64; 12] =
    [0, 1, -1, 0x7FFF, 0x8000, -0x8000, 0x7FFF_FFFF, 0x8000_0000, -0x8000_0000, 1 << 60, i64::MAX, i64::MIN];
#[rustfmt::skip]
const EDGE_FLOATS: [f64; 14] = [
    0.0, -0.0, 0.1, 1e-9, 1e15, 999_999_999_999.999, 5e-324, f64::MIN_POSITIVE, f64::MAX, f64::MIN, f32::MAX as f64,
    f64::INFINITY, f64::NEG_INFINITY, f64::NAN,
];
pub(super) const INTEGER_SHAPES: usize = 9;
pub(super) const FLOAT_SHAPES: usize = 8;

fn integer(random: &mut Rng) -> i64 {
    if random.bool() { random.choice(EDGE_INTEGERS).unwrap() } else { random.i64(..) >> random.u32(..64) }
}

fn float(random: &mut Rng) -> f64 {
    if random.bool() { random.choice(EDGE_FLOATS).unwrap() } else { f64::from_bits(random.u64(..)) }
}

pub(super) fn integers(random: &mut Rng, shape: usize, count: usize) -> Vec<i64> {
    let start = integer(random);
    let step = integer(random);
    let noise = 1 << random.u32(..30);
    let mut beats = 0i64;
    let number = |at: i64| match shape % INTEGER_SHAPES {
        0 => ((at as f64 * 0.3).sin() * 900.0) as i64 + random.i64(-40..40),
        1 => start,
        2 => start.wrapping_add(step.wrapping_mul(at)),
        3 => random.i64(-noise..=noise),
        4 => random.i64(..),
        5 => integer(random),
        6 => [start, step][at as usize % 2],
        7 if random.u8(..50) == 0 => integer(random),
        7 => random.i64(-3..3),
        // A jittery clock that skips a beat now and then.
        _ => {
            beats += 1 + i64::from(random.u8(..60) == 0);
            start.wrapping_add(beats.wrapping_mul(step)).wrapping_add(random.i64(-9..9))
        }
    };
    (0..count as i64).map(number).collect()
}

pub(super) fn floats(random: &mut Rng, shape: usize, count: usize) -> Vec<f64> {
    let level = float(random);
    let sample = |steps: i64| match shape % FLOAT_SHAPES {
        0 => steps as f64 * 0.000_162_435_129_7,
        1 => steps as f64 / 1000.0,
        2 => steps as f64 * level,
        3 => level,
        4 => float(random),
        5 => random.f32().into(),
        6 if random.u8(..40) == 0 => float(random),
        6 => steps as f64 / 4096.0,
        _ => random.f64() - 0.5,
    };
    integers(&mut Rng::with_seed(count as u64), 0, count).into_iter().map(sample).collect()
}

pub(super) fn quality(random: &mut Rng) -> Quality {
    std::iter::repeat_with(|| random.u8(..)).find_map(Quality::from_code).unwrap()
}

/// With the type, since equal numbers of another type are not the same samples.
fn bits(samples: &Samples) -> (&'static str, Vec<u64>) {
    match samples {
        Samples::Int(samples) => ("int", samples.iter().map(|sample| *sample as u64).collect()),
        Samples::F32(samples) => ("f32", samples.iter().map(|sample| sample.to_bits().into()).collect()),
        Samples::F64(samples) => ("f64", samples.iter().map(|sample| sample.to_bits()).collect()),
    }
}

fn assert_samples_come_back(samples: &Samples, shape: usize) {
    let sent = bits(samples);
    let got = unpack(Input(&pack(samples)), samples.len());
    assert!(got.is_ok_and(|got| bits(&got) == sent), "{} of {} in shape {shape}", samples.len(), sent.0);
}

fn whole_samples(random: &mut Rng, shape: usize, count: usize) -> Samples {
    let clipped = |number: i64| number.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    Samples::Int(integers(random, shape, count).into_iter().map(clipped).collect())
}

/// From 4,096 on the prediction's order no longer grows, so the next 512 lengths have every tail that there can be.
#[test]
fn a_block_of_every_length_comes_back() {
    let Samples::Int(shaking) = whole_samples(&mut Rng::with_seed(1), 0, 4096 + 512) else { unreachable!() };
    for count in 0..=shaking.len() {
        let sent = Samples::Int(shaking[..count].to_vec());
        assert!(unpack(Input(&pack(&sent)), count) == Ok(sent), "{count} samples");
    }
}

#[test]
fn blocks_of_every_type_and_shape_come_back() {
    let mut random = Rng::with_seed(2);
    let usual = [1, 2, 3, 255, 256, 257, 511, 512, 513, 769, 1025, 2047, 2049, 4097, 4127, 4128, 6667];
    for count in usual.into_iter().chain(Vec::from_iter((0..30).map(|_| random.usize(1..1600)))) {
        for shape in 0..INTEGER_SHAPES {
            assert_samples_come_back(&whole_samples(&mut random, shape, count), shape);
        }
        for shape in 0..FLOAT_SHAPES {
            let doubles = floats(&mut random, shape, count);
            assert_samples_come_back(&Samples::F32(doubles.iter().map(|sample| *sample as f32).collect()), shape);
            assert_samples_come_back(&Samples::F64(doubles), shape);
        }
        let any_bits = (0..count).map(|_| f32::from_bits(random.u32(..) | 0x7F00_0000));
        assert_samples_come_back(&Samples::F32(any_bits.collect()), 0);
    }
}

#[test]
fn blocks_of_several_pages_come_back() {
    let Samples::Int(shaking) = whole_samples(&mut Rng::with_seed(3), 0, 5003) else { unreachable!() };
    for count in [262_144, 262_145, 262_207, 524_289, 4_186_304] {
        let sent = Samples::Int(shaking.repeat(count / shaking.len() + 1)[..count].to_vec());
        assert!(unpack(Input(&pack(&sent)), count) == Ok(sent), "{count} samples");
    }
}

#[test]
fn a_block_that_is_cut_short_or_miscounted_is_corrupt() {
    let packed = pack(&whole_samples(&mut Rng::with_seed(4), 0, 513));
    assert!((0..packed.len()).all(|length| unpack(Input(&packed[..length]), 513).is_err()));
    assert!(unpack(Input(&packed), 514).is_err());
}

fn time(random: &mut Rng) -> Time {
    Time(integer(random))
}

fn text(random: &mut Rng) -> String {
    (0..random.usize(1..9)).map(|_| if random.bool() { random.char('\0'..='~') } else { random.char(..) }).collect()
}

fn meta(random: &mut Rng) -> Arc<Meta> {
    let tags = (0..random.usize(..3)).map(|_| (text(random), text(random))).collect();
    let plain = Meta::new(random.bool().then(|| text(random)), tags);
    if random.bool() {
        return Arc::new(plain);
    }
    let states = (0..random.usize(..3)).map(|_| (integer(random), text(random).into())).collect();
    Arc::new(Meta {
        kind: [None, Some(SensorType::Number), Some(SensorType::Text)][random.usize(..3)],
        description: random.bool().then(|| text(random)),
        states: random.bool().then(|| States(Arc::new(states))),
        on_change: random.bool().then(|| random.bool()),
        counter_max: random.bool().then(|| random.u64(..)),
        silent_after: random.bool().then(|| Period::millis(random.u64(..1 << 40))),
        reporting: Reporting::from_code(random.u64(..1 << 20)),
        overrules_unit: random.bool(),
        ..plain
    })
}

fn change(random: &mut Rng) -> Changelog {
    let id = SensorId(integer(random) as u32);
    // JSON has no other numbers.
    let finite = Some(float(random)).filter(|value| value.is_finite());
    match random.u8(..4) {
        0 => {
            let standing = meta(random);
            let mut layer = || [None, Some(standing.clone()), Some(meta(random))][random.usize(..3)].clone();
            let declared = layer();
            let reported = layer();
            let name = text(random).into();
            let info =
                SensorInfo { id, name, meta: standing, declared, reported, feature: random.bool(), unit_changes: None };
            Changelog::Sensor(Arc::new(info))
        }
        1 => Changelog::Tombstone(id),
        2 => {
            let alert = Alert {
                id: integer(random) as u64,
                raised_at: time(random),
                cleared_at: random.bool().then(|| time(random)),
                value: finite,
                message: text(random),
                ..Alert::default()
            };
            Changelog::Alert(Arc::new(AlertEvent { transition: Transition::Raised, at: time(random), alert }))
        }
        _ => {
            let body = random.bool().then(|| serde_json::json!({ "limit": finite, "count": integer(random) }));
            Changelog::Definition(Arc::new(Definition { kind: text(random).into(), name: text(random), body }))
        }
    }
}

fn body(random: &mut Rng, offset: Offset) -> Body {
    let sensor = SensorId(integer(random) as u32);
    let claimed = random.bool().then(|| time(random));
    let time = time(random);
    match random.u8(..3) {
        0 => Body::Reading(sensor, Reading { offset, time, raw: float(random), quality: quality(random), claimed }),
        1 => {
            let mut whole = || integer(random) as u64;
            let counter = Counter { boot: whole(), sample_index: whole() };
            let location = Location { file: whole(), position: whole(), bytes: whole() as u32 };
            let block = WaveBlock {
                offset,
                time,
                claimed,
                count: whole() as u32,
                hash: whole(),
                counter: random.bool().then_some(counter),
                sample_rate_hz: random.choice([1e-3, 6667.0, 1e9 / 3.0]).unwrap(),
                scale: float(random),
                location,
            };
            Body::Waveform(sensor, Box::new(block))
        }
        _ => Body::Change(change(random)),
    }
}

#[test]
fn events_of_every_kind_come_back_and_a_cut_is_noticed() {
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let after = random.u64(..1 << 62) >> random.u32(..62);
        let mut builder = FrameBuilder::new(after);
        let mut message = after + 1;
        let mut sent = Vec::new();
        for offset in after + 1..=after + random.u64(1..40) {
            if random.bool() {
                message = offset;
            }
            let mut body = body(&mut random, offset);
            let mut text = Some(text(&mut random).into()).filter(|_: &Arc<str>| matches!(body, Body::Reading(..)));
            if let Body::Reading(_, reading) = &mut body {
                text.take_if(|_| !reading.is_text() && random.bool());
                reading.raw = text.as_deref().map_or(reading.raw, Reading::fingerprint);
            }
            let event = Event { offset, arrived: time(&mut random), message, body, text };
            builder.push(&event);
            sent.push(event);
        }
        let (mut frame, _) = builder.finish();
        let mut got = Vec::new();
        assert_eq!(frame.decode(Offset::MAX, |event| got.push(event)), Ok(()), "seed {seed}");
        // As text, since NaN does not equal itself and -0 equals 0.
        assert_eq!(format!("{got:?}"), format!("{sent:?}"), "seed {seed}");
        frame.payload.truncate(random.usize(..frame.payload.len()));
        assert!(frame.decode(Offset::MAX, drop).is_err(), "seed {seed}");
    }
}

#[test]
fn the_fuzz_target_of_packing_takes_any_bytes() {
    let mut random = Rng::with_seed(0);
    for _ in 0..100 {
        let bytes: Vec<u8> = (0..random.usize(..64)).map(|_| random.u8(..)).collect();
        fuzz_target::packing(&bytes);
    }
}
