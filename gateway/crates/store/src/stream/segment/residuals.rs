//! Packs a run of residuals: in one byte if all are zero, in Rice's code if they are noise, and with pco otherwise.
//!
//! The first byte names the form. A run's length is not stored, since its block knows it.

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use pco::data_types::Number;
use pco::{ChunkConfig, DeltaSpec, ModeSpec};

use super::rice;
use super::trend::bits;
use crate::stream::compression::decompress;

/// pco sorts numbers into bins of equal count. Few bins are quick, and enough unless some residuals are far larger than
/// the rest: each of those would widen a bin full of small ones.
const LEVEL_EVEN: usize = 4;
const LEVEL_WITH_OUTLIERS: usize = 9;
/// No block holds more numbers, so a decoder never allocates more.
const NUMBERS_MAX: usize = 1 << 16;

// A run's first byte. For pco it is the width of the numbers in bytes.
const ZEROS: u8 = 0;
const RICE: u8 = 1;
const SKIPS: u8 = 3;

/// Skipped beats are listed one by one while there are this many numbers for each.
const NUMBERS_PER_SKIP_MIN: usize = 24;

/// It keeps the last run that took pco, in both forms. Sensors that are read together have the same residuals in their
/// offsets, and often in their times, so the next block's run is likely to be the same again.
#[derive(Debug, Default)]
pub struct Packer {
    residuals: Vec<i64>,
    bytes: Vec<u8>,
}

impl Packer {
    /// `beat` is what most outliers are expected to be multiples of, give or take the noise.
    pub fn put(&mut self, residuals: &[i64], beat: Option<i64>, out: &mut Vec<u8>) {
        if residuals.iter().all(|residual| *residual == 0) {
            return out.push(ZEROS);
        }
        if residuals != self.residuals {
            if put_with_rice(residuals, out).is_some() {
                return;
            }
            if let Some(beat) = beat
                && put_with_skips(residuals, beat, out).is_some()
            {
                return;
            }
            residuals.clone_into(&mut self.residuals);
            self.bytes.clear();
            put_with_pco(residuals, &mut self.bytes);
        }
        out.raw(&self.bytes);
    }

    pub fn get(&mut self, input: &mut Input<'_>, count: usize, residuals: &mut Vec<i64>) -> Decoded<()> {
        fn get<T: Number + Into<i64>>(input: &mut Input<'_>, count: usize) -> Decoded<Vec<i64>> {
            Ok(decompress::<T>(input, count)?.into_iter().map(Into::into).collect())
        }
        residuals.clear();
        let start = input.0;
        if count > 0 && count == self.residuals.len() && start.starts_with(&self.bytes) {
            input.raw(self.bytes.len())?;
        } else {
            self.residuals = match input.byte()? {
                _ if count > NUMBERS_MAX => return Err(Corrupt),
                ZEROS => {
                    residuals.resize(count, 0);
                    return Ok(());
                }
                RICE => return rice::get(input, count, residuals),
                SKIPS => return get_with_skips(input, count, residuals),
                2 => get::<i16>(input, count)?,
                4 => get::<i32>(input, count)?,
                8 => get::<i64>(input, count)?,
                _ => return Err(Corrupt),
            };
            start[..start.len() - input.0.len()].clone_into(&mut self.bytes);
        }
        residuals.extend_from_slice(&self.residuals);
        Ok(())
    }
}

/// Writes nothing, and gives `None`, if the form does not suit the run. The same holds for [`put_with_skips`].
fn put_with_rice(residuals: &[i64], out: &mut Vec<u8>) -> Option<()> {
    let low_bits = rice::low_bits(residuals)?;
    out.push(RICE);
    rice::put(residuals, low_bits, out);
    Some(())
}

/// For a jittery clock whose sensor skips a beat now and then: the jitter, and then the few places where it skipped.
fn put_with_skips(residuals: &[i64], beat: i64, out: &mut Vec<u8>) -> Option<()> {
    let mut jitter = residuals.to_vec();
    let mut skips = Vec::new();
    for (at, residual) in jitter.iter_mut().enumerate() {
        if residual.unsigned_abs() <= beat.unsigned_abs() / 2 {
            continue;
        }
        let beats = residual.wrapping_add(beat / 2).checked_div_euclid(beat)?;
        *residual = residual.wrapping_sub(beats.wrapping_mul(beat));
        skips.push((at, beats));
    }
    let low_bits = rice::low_bits(&jitter).filter(|_| skips.len() * NUMBERS_PER_SKIP_MIN <= jitter.len())?;
    out.push(SKIPS);
    rice::put(&jitter, low_bits, out);
    out.signed(beat);
    out.count(skips.len());
    let mut previous = 0;
    for (at, beats) in skips {
        out.count(at - previous);
        previous = at;
        out.signed(beats);
    }
    Some(())
}

fn get_with_skips(input: &mut Input<'_>, count: usize, residuals: &mut Vec<i64>) -> Decoded<()> {
    rice::get(input, count, residuals)?;
    let beat = input.signed()?;
    let mut at = 0usize;
    for _ in 0..input.varint()? {
        at = at.saturating_add(input.narrow()?);
        let residual = residuals.get_mut(at).ok_or(Corrupt)?;
        *residual = residual.wrapping_add(input.signed()?.wrapping_mul(beat));
    }
    Ok(())
}

/// pco's tables hold whole numbers, so a narrow type makes a short block much smaller.
fn put_with_pco(residuals: &[i64], out: &mut Vec<u8>) {
    fn put<T: Number>(numbers: &[T], level: usize, out: &mut Vec<u8>) {
        let config = ChunkConfig::default()
            .with_compression_level(level)
            .with_mode_spec(ModeSpec::Classic)
            .with_delta_spec(DeltaSpec::NoOp);
        out.push(size_of::<T>() as u8);
        out.blob(&pco::standalone::simple_compress(numbers, &config).expect("the settings are valid for any integers"));
    }
    let widest = residuals.iter().fold(0, |all, residual| all | residual.unsigned_abs());
    let usual_bits = residuals.iter().map(|&residual| bits(residual) as usize).sum::<usize>() / residuals.len().max(1);
    let level = if bits(widest as i64) as usize > usual_bits + 4 { LEVEL_WITH_OUTLIERS } else { LEVEL_EVEN };
    match widest {
        ..0x8000 => put(&residuals.iter().map(|&residual| residual as i16).collect::<Vec<_>>(), level, out),
        0x8000..0x8000_0000 => put(&residuals.iter().map(|&residual| residual as i32).collect::<Vec<_>>(), level, out),
        _ => put(residuals, level, out),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_come_back_whether_or_not_they_repeat() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut run = |spike: i64| Vec::from_iter((0..300).map(|at| if at == 7 { spike } else { random.i64(-9..9) }));
        let runs = [vec![0; 300], run(1), run(-3002), run(555), run(555), run(1_000_500), run(i64::MIN + 300), vec![]];
        let order = Vec::from_iter((0..200).map(|_| &runs[random.usize(..runs.len())]));
        let (mut writer, mut bytes) = (Packer::default(), Vec::new());
        order.iter().for_each(|run| writer.put(run, Some(1000), &mut bytes));
        let (mut reader, mut input, mut got) = (Packer::default(), Input(&bytes), Vec::new());
        for run in order {
            reader.get(&mut input, run.len(), &mut got).unwrap();
            assert_eq!(&got, run);
        }
        assert!(input.is_empty());
        let forms = runs.map(|run| {
            let mut bytes = Vec::new();
            writer.put(&run, Some(1000), &mut bytes);
            bytes[0]
        });
        assert_eq!(forms, [ZEROS, RICE, SKIPS, 2, 2, 4, 8, ZEROS]);
    }
}
