//! Round trips through each layer of a block of readings, on the awkward inputs of `stream::properties`.

use fastrand::Rng;
use millrace_model::codec::Input;
use millrace_model::{Quality, Reading, Time};

use super::columns::ColumnBlock;
use super::residuals::Packer;
use super::rice;
use super::trend::Trend;
use crate::stream::properties::{FLOAT_SHAPES, INTEGER_SHAPES, floats, integers, quality};

/// Every short length, and those around the ends of pco's batches and of the longest column and block.
fn lengths() -> impl Iterator<Item = usize> {
    (0..=130).chain([255, 256, 257, 383, 384, 511, 512, 513, 1025, 2047, 2048, 2049, 2431])
}

/// A run of each shape at each length.
fn runs(seed: u64) -> impl Iterator<Item = Vec<i64>> {
    let mut random = Rng::with_seed(seed);
    let cases = lengths().flat_map(|count| (0..INTEGER_SHAPES).map(move |shape| (shape, count)));
    cases.map(move |(shape, count)| integers(&mut random, shape, count))
}

#[test]
fn any_run_comes_back_from_its_trend() {
    let mut previous = Trend::default();
    for sent in (0..4).flat_map(runs) {
        let mut numbers = sent.clone();
        let trend = Trend::extract(&mut numbers);
        let mut bytes = Vec::new();
        trend.put(&previous, &mut bytes);
        assert_eq!(Trend::get(&previous, &mut Input(&bytes)), Ok(trend));
        trend.restore(&mut numbers);
        assert_eq!(numbers, sent);
        previous = trend;
    }
}

#[test]
fn any_run_that_suits_rice_comes_back() {
    let mut coded = 0;
    for sent in (4..8).flat_map(runs) {
        let Some(low_bits) = rice::low_bits(&sent) else { continue };
        let mut bytes = Vec::new();
        rice::put(&sent, low_bits, &mut bytes);
        let mut got = Vec::new();
        assert_eq!(rice::get(&mut Input(&bytes), sent.len(), &mut got), Ok(()));
        assert_eq!(got, sent);
        coded += 1;
    }
    assert!(coded > 500, "{coded}");
}

#[test]
fn any_residuals_come_back_whatever_the_beat() {
    let beats = [None, Some(1), Some(2), Some(1000), Some(i64::MAX)];
    let mut writer = Packer::default();
    let mut reader = Packer::default();
    let mut got = Vec::new();
    for (sent, beat) in runs(8).zip(beats.into_iter().cycle()) {
        let mut bytes = Vec::new();
        writer.put(&sent, beat, &mut bytes);
        let mut input = Input(&bytes);
        assert_eq!(reader.get(&mut input, sent.len(), &mut got), Ok(()));
        assert_eq!(got, sent);
        assert!(input.is_empty());
    }
}

fn column(random: &mut Rng, value_shape: usize, count: usize) -> Vec<Reading> {
    let any_run = |random: &mut Rng| {
        let shape = random.usize(..INTEGER_SHAPES);
        integers(random, shape, count)
    };
    let offsets = any_run(random);
    let times = any_run(random);
    let claims = any_run(random);
    let values = floats(random, value_shape, count);
    let flawed = random.bool();
    let reading = |at: usize| {
        let quality = if flawed && random.bool() { quality(random) } else { Quality::Good };
        let claimed = (flawed && random.bool()).then_some(Time(claims[at]));
        let raw = if quality.is_bad() { 0.0 } else { values[at] };
        Reading { offset: offsets[at] as u64, time: Time(times[at]), raw, quality, claimed }
    };
    (0..count).map(reading).collect()
}

#[test]
fn columns_of_any_length_with_any_values_and_times_come_back() {
    let exactly =
        |reading: &Reading| (reading.offset, reading.time, reading.raw.to_bits(), reading.quality, reading.claimed);
    let mut random = Rng::with_seed(9);
    let mut block = ColumnBlock::default();
    let mut loaded = ColumnBlock::default();
    for count in lengths().skip(1) {
        for value_shape in 0..FLOAT_SHAPES {
            let mut columns = vec![column(&mut random, value_shape, count)];
            if random.bool() {
                columns.push(column(&mut random, value_shape + count, count % 7 + 1));
            }
            let slots = Vec::from_iter(columns.iter().map(|readings| block.push(readings)));
            let mut bytes = Vec::new();
            block.drain_into(&mut bytes);
            assert_eq!(loaded.load(Input(&bytes)), Ok(()));
            for (slot, sent) in slots.into_iter().zip(columns) {
                let mut got = Vec::new();
                assert_eq!(loaded.read(slot, |_, _| true, false, &mut got), Ok(()));
                assert!(got.iter().map(exactly).eq(sent.iter().map(exactly)), "{count} in shape {value_shape}");
            }
        }
    }
}
