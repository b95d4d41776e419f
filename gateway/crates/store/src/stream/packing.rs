//! Waveform samples packed without loss. Floats that sit on a converter's steps are packed as those steps.
//!
//! A grid is guessed from the samples, and each sample is stored as its steps and a correction to its bits. So a wrong
//! guess costs room and never a digit. The compression itself is pco's.

use millrace_model::codec::{Corrupt, Decoded, Input, POWERS_OF_TEN, Put, decimal};
use millrace_model::{NewWaveform, Samples};
use pco::data_types::Number;
use pco::{ChunkConfig, DeltaSpec, ModeSpec, PagingSpec};
use xxhash_rust::xxh3::Xxh3Default;

use crate::stream::compression::decompress;

// The first byte: the samples' type in its low two bits, and how they were packed above that.
const INT: u8 = 0;
const F32: u8 = 1;
const F64: u8 = 2;
const PLAIN: u8 = 0;
const MULTIPLIED: u8 = 4;
const DIVIDED: u8 = 8;

/// pco predicts this many samples at a time.
const PREDICTION_BATCH: usize = 512;
/// pco's own default. Longer pages compress no better.
const PAGE_SAMPLES_MAX: usize = 1 << 18;

/// Identifies a block's content. Equal numbers hash alike, whichever type carried them.
pub fn hash_samples(waveform: &NewWaveform) -> u64 {
    let mut hasher = Xxh3Default::new();
    // The hasher is much faster on long pieces than on eight bytes at a time.
    let mut buffer = Vec::with_capacity(4096);
    buffer.extend([waveform.sample_rate_hz, waveform.scale].iter().flat_map(|number| number.to_le_bytes()));
    waveform.samples.for_each(|sample| {
        if buffer.len() == buffer.capacity() {
            hasher.update(&buffer);
            buffer.clear();
        }
        buffer.extend_from_slice(&sample.to_le_bytes());
    });
    hasher.update(&buffer);
    hasher.digest()
}

/// The lengths of the pages for `count` numbers, each of which is predicted from the `order` before it.
///
/// pco 1.1 panics if a page's last batch is shorter than the order. Such a tail becomes a page of its own, which is too
/// short for pco to try a prediction on. A reader needs to know nothing of this: every page states its length.
fn page_lengths(count: usize, order: usize) -> Vec<usize> {
    let pages = count.div_ceil(PAGE_SAMPLES_MAX);
    let mut lengths = Vec::new();
    for page in 0..pages {
        let length = count / pages + usize::from(page < count % pages);
        let tail = length % PREDICTION_BATCH;
        if tail < order {
            lengths.extend([length - tail, tail]);
        } else {
            lengths.push(length);
        }
    }
    lengths.retain(|length| *length > 0);
    lengths
}

fn config(count: usize) -> ChunkConfig {
    // Each bin and each weight costs some bytes, which a short block cannot earn back.
    let level = if count < 2048 { 3 } else { 6 };
    ChunkConfig::default()
        .with_compression_level(level)
        .with_mode_spec(ModeSpec::Classic)
        .with_delta_spec(DeltaSpec::NoOp)
}

fn compress<T: Number>(numbers: &[T], out: &mut Vec<u8>) {
    let packed = pco::standalone::simple_compress(numbers, &config(numbers.len()));
    out.blob(&packed.expect("plain settings are valid for any numbers"));
}

/// Vibration is mostly resonances, which a linear prediction from the last samples removes.
fn compress_steps(steps: &[i32], out: &mut Vec<u8>) {
    let order = (steps.len() / 128).min(32);
    if order < 2 {
        return compress(steps, out);
    }
    let predicting = config(steps.len())
        .with_delta_spec(DeltaSpec::TryConv1(order))
        .with_paging_spec(PagingSpec::Exact(page_lengths(steps.len(), order)));
    match pco::standalone::simple_compress(steps, &predicting) {
        Ok(packed) => out.blob(&packed),
        // pco refuses weights that might overflow.
        Err(_) => compress(steps, out),
    }
}

/// How a whole number of steps becomes a sample.
#[derive(Clone, Copy)]
struct Grid {
    /// [`MULTIPLIED`] or [`DIVIDED`].
    how: u8,
    factor: f64,
    /// Whether the samples are `f32`.
    single: bool,
}

/// Samples on a grid.
struct Fit {
    grid: Grid,
    steps: Vec<i32>,
    /// By how much each sample's bits differ from what its steps give: a last digit, now and then.
    corrections: Vec<i64>,
}

impl Fit {
    fn is_exact(&self) -> bool {
        self.corrections.iter().all(|&correction| correction == 0)
    }
}

impl Grid {
    /// The sample's bits, in its own width.
    fn bits(&self, steps: i32) -> i64 {
        let sample = if self.how == DIVIDED { f64::from(steps) / self.factor } else { f64::from(steps) * self.factor };
        self.bits_of(sample)
    }

    fn bits_of(&self, sample: f64) -> i64 {
        if self.single { (sample as f32).to_bits().into() } else { sample.to_bits() as i64 }
    }

    /// `None` if too many samples lie off the grid.
    fn fit(self, samples: &[f64]) -> Option<Fit> {
        let per_unit = if self.how == DIVIDED { self.factor } else { 1.0 / self.factor };
        let mut fit = Fit {
            grid: self,
            steps: Vec::with_capacity(samples.len()),
            corrections: Vec::with_capacity(samples.len()),
        };
        let mut misfits = 0;
        for &sample in samples {
            let steps = (sample * per_unit + 0.5f64.copysign(sample)) as i32;
            let correction = self.bits_of(sample).wrapping_sub(self.bits(steps));
            misfits += usize::from(correction.unsigned_abs() > 2);
            if misfits > samples.len() / 16 {
                return None;
            }
            fit.steps.push(steps);
            fit.corrections.push(correction);
        }
        Some(fit)
    }
}

/// The step of which all samples seem to be multiples.
fn converter_step(samples: &[f64]) -> Option<f64> {
    let mut sizes: Vec<f64> = samples.iter().step_by(samples.len() / 1024 + 1).map(|sample| sample.abs()).collect();
    sizes.push(0.0);
    sizes.sort_unstable_by(f64::total_cmp);
    sizes.dedup();
    let mut step = sizes.windows(2).map(|pair| pair[1] - pair[0]).min_by(f64::total_cmp)?;
    // The smallest difference carries its neighbours' rounding. Ever larger multiples give it ever more exactly.
    let mut total_size = 0.0;
    let mut total_steps = 0.0;
    for size in &sizes[1..] {
        total_size += size;
        total_steps += (size / step).round();
        step = total_size / total_steps;
    }
    // For `f64` samples the sums' own rounding matters, and one quotient is closer.
    let largest = sizes[sizes.len() - 1];
    let quotient = largest / (largest / step).round();
    Some(if (quotient / step - 1.0).abs() < 1e-12 { quotient } else { step }).filter(|step| step.is_normal())
}

/// Writes nothing, and gives `None`, if the samples lie on no grid.
fn pack_on_grid(samples: &[f64], kind: u8, out: &mut Vec<u8>) -> Option<()> {
    let single = kind == F32;
    let decimal_grid = || {
        let places = samples.iter().take(64).try_fold(0, |most, &sample| Some(decimal(sample.abs())?.1.max(most)))?;
        Some(Grid { how: DIVIDED, factor: POWERS_OF_TEN[places], single })
    };
    let stepped_grid = || converter_step(samples).map(|factor| Grid { how: MULTIPLIED, factor, single });
    let fit_to = |grid: Option<Grid>| grid?.fit(samples);
    let fit = match fit_to(stepped_grid()) {
        Some(exact) if exact.is_exact() => exact,
        // Where the step is a decimal place, dividing needs no corrections.
        Some(near) => fit_to(decimal_grid().filter(|grid| grid.factor * near.grid.factor < 1.5)).unwrap_or(near),
        None => fit_to(decimal_grid())?,
    };

    out.push(kind | fit.grid.how);
    out.value(fit.grid.factor);
    compress_steps(&fit.steps, out);
    if !fit.is_exact() {
        compress(&fit.corrections, out);
    }
    Some(())
}

pub fn pack(samples: &Samples) -> Vec<u8> {
    let mut out = Vec::new();
    match samples {
        Samples::Int(steps) => {
            out.push(INT);
            compress_steps(steps, &mut out);
        }
        Samples::F32(floats) => {
            // Widening would change a NaN's bits.
            let is_finite = floats.iter().all(|sample| sample.is_finite());
            let on_grid = if is_finite { pack_on_grid(&samples.scaled(1.0), F32, &mut out) } else { None };
            if on_grid.is_none() {
                out.push(F32);
                compress(floats, &mut out);
            }
        }
        Samples::F64(floats) => {
            if pack_on_grid(floats, F64, &mut out).is_none() {
                out.push(F64);
                compress(floats, &mut out);
            }
        }
    }
    out
}

/// For bytes whose checksum has held.
pub fn unpack(mut input: Input<'_>, count: usize) -> Decoded<Samples> {
    let lead = input.byte()?;
    match (lead & 3, lead & !3) {
        _ if count > Samples::COUNT_MAX => Err(Corrupt),
        (INT, PLAIN) => decompress(&mut input, count).map(Samples::Int),
        (F32, PLAIN) => decompress(&mut input, count).map(Samples::F32),
        (F64, PLAIN) => decompress(&mut input, count).map(Samples::F64),
        (kind @ (F32 | F64), how @ (MULTIPLIED | DIVIDED)) => {
            let grid = Grid { how, factor: input.value()?, single: kind == F32 };
            let steps: Vec<i32> = decompress(&mut input, count)?;
            let corrections = if input.is_empty() { vec![0i64; count] } else { decompress(&mut input, count)? };
            let bits =
                steps.into_iter().zip(corrections).map(|(steps, correction)| grid.bits(steps).wrapping_add(correction));
            Ok(match grid.single {
                true => Samples::F32(bits.map(|bits| f32::from_bits(bits as u32)).collect()),
                false => Samples::F64(bits.map(|bits| f64::from_bits(bits as u64)).collect()),
            })
        }
        _ => Err(Corrupt),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(random: &mut fastrand::Rng, count: usize) -> Vec<i32> {
        (0..count).map(|index| ((index as f64 * 0.3).sin() * 900.0) as i32 + random.i32(-40..40)).collect()
    }

    fn round_trip(samples: &Samples) -> usize {
        let packed = pack(samples);
        assert_eq!(format!("{:?}", unpack(Input(&packed), samples.len()).unwrap()), format!("{samples:?}"));
        packed.len()
    }

    #[test]
    fn floats_on_a_step_cost_little_more_than_the_steps() {
        let steps = steps(&mut fastrand::Rng::with_seed(1), 8000);
        let floats = |convert: fn(f64) -> f64| steps.iter().map(|&step| convert(step.into())).collect::<Vec<_>>();
        let single = floats(|step| step * 0.000_162_435_129_7).into_iter().map(|sample| sample as f32).collect();
        let baseline = round_trip(&Samples::Int(steps.clone()));
        for samples in [
            Samples::F32(single),
            Samples::F64(floats(|step| step / 1000.0)),
            Samples::F64(floats(|step| step / 4096.0)),
        ] {
            assert!(round_trip(&samples) < baseline * 5 / 4);
        }
    }

    #[test]
    fn a_short_last_batch_costs_no_compression() {
        let steps = steps(&mut fastrand::Rng::with_seed(1), 25_631);
        for (whole_batches, tail) in [(512, 1), (4096, 1), (6656, 11), (25_600, 1), (25_600, 31)] {
            let without_tail = round_trip(&Samples::Int(steps[..whole_batches].to_vec()));
            let with_tail = round_trip(&Samples::Int(steps[..whole_batches + tail].to_vec()));
            assert!(with_tail <= without_tail + 32 + 4 * tail, "{with_tail} bytes against {without_tail}");
        }
    }

    #[test]
    fn no_page_of_any_block_ends_in_a_batch_that_pco_cannot_predict() {
        let long = (0..=Samples::COUNT_MAX).rev().step_by(101);
        for count in (0..5000).chain(long) {
            let lengths = page_lengths(count, 32);
            assert_eq!(lengths.iter().sum::<usize>(), count);
            for length in lengths {
                let tail = length % PREDICTION_BATCH;
                assert!((1..32).contains(&length) || !(1..32).contains(&tail), "a page of {length} in {count}");
            }
        }
    }

    /// So blocks that were stored with pco's own paging are among those that the round trips cover.
    #[test]
    fn pages_without_a_short_tail_are_as_pco_would_cut_them() {
        for count in [256, 544, 25_600, 262_144, 262_401, 1_000_001, Samples::COUNT_MAX] {
            assert_eq!(page_lengths(count, 32), PagingSpec::default().n_per_page(count).unwrap());
        }
    }

    #[test]
    fn anything_comes_back_bit_for_bit() {
        let edges = [0.0, -0.0, f64::MAX, f64::MIN, 5e-324, f64::INFINITY, f64::NAN, 0.5];
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = [1, 2, 31, 300, 5000][seed as usize % 5];
            let mut on_grid: Vec<_> =
                steps(&mut random, count).into_iter().map(|step| f64::from(step) * 0.0173).collect();
            on_grid[random.usize(..count)] = edges[random.usize(..edges.len())];
            round_trip(&Samples::F32(on_grid.iter().map(|&sample| sample as f32).collect()));
            round_trip(&Samples::F64(on_grid));
            round_trip(&Samples::F64((0..count).map(|_| random.f64()).collect()));
            round_trip(&Samples::Int((0..count).map(|_| random.i32(..)).collect()));
            round_trip(&Samples::Int(vec![[i32::MIN, 0, i32::MAX][seed as usize % 3]; count]));
        }
    }
}
