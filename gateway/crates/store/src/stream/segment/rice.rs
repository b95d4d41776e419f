//! Rice's code, for residuals that are plain noise. It needs no table, so on a short run it is as small as pco, and it
//! is several times as quick both ways.
//!
//! The zigzagged numbers' low bits come first, and then their high parts in unary. Kept apart, neither waits for the
//! other to be decoded.

use millrace_model::codec::{Corrupt, Decoded, Input, Put, unzigzag, zigzag};

const LOW_BITS_MAX: u32 = 24;
/// A number with a larger high part is an outlier.
const HIGH_PARTS: usize = 32;
/// What pco spends beyond the entropy of its bins: a header and a table, and a little on each number.
const PCO_FIXED_BITS: f32 = 256.0;
const PCO_BITS_EACH: f32 = 0.25;

/// How many low bits to keep, unless the run has outliers or a structure that pco would make use of.
pub fn low_bits(residuals: &[i64]) -> Option<u32> {
    let sum = residuals.iter().fold(0u64, |sum, residual| sum.saturating_add(zigzag(*residual)));
    let mean = sum.checked_div(residuals.len() as u64)?;
    let low_bits = mean.checked_ilog2().filter(|bits| *bits <= LOW_BITS_MAX)?;

    // A histogram with up to four bins for each high part. A number beyond it is an outlier.
    let bin_bits = low_bits.saturating_sub(2);
    let mut bins = [0u32; 4 * HIGH_PARTS];
    let usable = &mut bins[..HIGH_PARTS << (low_bits - bin_bits)];
    for residual in residuals {
        let bin = usize::try_from(zigzag(*residual) >> bin_bits).ok()?;
        *usable.get_mut(bin)? += 1;
    }

    // By how many bits Rice's code would be longer than pco's, whose length is about the histogram's entropy.
    let mut excess = 0.0;
    for (bin, count) in (0u32..).zip(bins).filter(|(_, count)| *count > 0) {
        let count = count as f32;
        let rice_bits = (bin >> (low_bits - bin_bits)) + 1 + low_bits;
        let pco_bits = (residuals.len() as f32 / count).log2() + bin_bits as f32 + PCO_BITS_EACH;
        excess += count * (rice_bits as f32 - pco_bits);
    }
    (excess <= PCO_FIXED_BITS).then_some(low_bits)
}

/// Appends each number's low bits, least significant bit first.
fn put_lows(numbers: impl Iterator<Item = u64>, low_bits: u32, out: &mut Vec<u8>) {
    let mut word = 0u64;
    let mut filled = 0;
    for number in numbers {
        word |= (number & ((1 << low_bits) - 1)) << filled;
        filled += low_bits;
        if filled >= 32 {
            out.raw(&(word as u32).to_le_bytes());
            word >>= 32;
            filled -= 32;
        }
    }
    out.raw(&word.to_le_bytes()[..filled.div_ceil(8) as usize]);
}

/// Appends each high part as so many zeros and a one. They add up to at most `bits_max`.
fn put_highs(highs: impl Iterator<Item = u64>, bits_max: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bits_max.div_ceil(8), 0);
    let unary = &mut out[start..];
    let mut bits = 0;
    for high in highs {
        bits += high as usize;
        unary[bits / 8] |= 1 << (bits % 8);
        bits += 1;
    }
    out.truncate(start + bits.div_ceil(8));
}

/// `low_bits` is what [`low_bits`] gave for these residuals.
pub fn put(residuals: &[i64], low_bits: u32, out: &mut Vec<u8>) {
    let numbers = || residuals.iter().map(|residual| zigzag(*residual));
    // The high parts average less than two, since the mean is less than twice what the low bits hold.
    let highs_bits_max = residuals.len() * 3;
    let mut bytes = Vec::with_capacity((residuals.len() * low_bits as usize + highs_bits_max) / 8 + 2);
    put_lows(numbers(), low_bits, &mut bytes);
    put_highs(numbers().map(|number| number >> low_bits), highs_bits_max, &mut bytes);
    out.push(low_bits as u8);
    out.blob(&bytes);
}

/// What one byte of the unary part says.
#[derive(Clone, Copy)]
struct UnaryByte {
    /// For each of its set bits, a byte with the count of zeros before it.
    zeros_before: u64,
    ones: u8,
    zeros_after: u8,
}

static UNARY_BYTES: [UnaryByte; 256] = {
    let mut table = [UnaryByte { zeros_before: 0, ones: 0, zeros_after: 0 }; 256];
    let mut at = 0;
    while at < 256 * 8 {
        let (byte, bit) = (at / 8, at % 8);
        let entry = &mut table[byte];
        if byte >> bit & 1 == 1 {
            entry.zeros_before |= (entry.zeros_after as u64) << (8 * entry.ones);
            entry.ones += 1;
            entry.zeros_after = 0;
        } else {
            entry.zeros_after += 1;
        }
        at += 1;
    }
    table
};

/// Each set bit ends a high part, which is the count of zeros before it. It goes a byte at a time, without a branch.
fn get_highs(unary: &[u8], count: usize) -> Decoded<Vec<u8>> {
    let mut highs = vec![0; count + 8];
    let mut found = 0;
    let mut zeros = 0u8;
    for &byte in unary {
        let UnaryByte { zeros_before, ones, zeros_after } = UNARY_BYTES[usize::from(byte)];
        let eight = highs.get_mut(found..found + 8).ok_or(Corrupt)?;
        eight.copy_from_slice(&(zeros_before + u64::from(zeros)).to_le_bytes());
        found += usize::from(ones);
        zeros = zeros_after.wrapping_add(if ones == 0 { zeros } else { 0 });
    }
    highs.truncate(count);
    if found == count { Ok(highs) } else { Err(Corrupt) }
}

/// Moves eight fields of up to eight bits each into a byte of their own.
#[inline]
fn spread(fields: u64, bits: usize) -> [u8; 8] {
    let halve = |fields: u64, bits: usize, lanes: u64, distance: u32| {
        let mask = ((1 << bits) - 1) * lanes;
        fields & mask | (fields >> bits & mask) << distance
    };
    let fours = halve(fields, 4 * bits, 1, 32);
    let twos = halve(fours, 2 * bits, 0x0000_0001_0000_0001, 16);
    halve(twos, bits, 0x0001_0001_0001_0001, 8).to_le_bytes()
}

/// The bits from this byte on, with zeros beyond the end.
#[inline]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    let short = || rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    rest.first_chunk().map_or_else(short, |eight| u64::from_le_bytes(*eight))
}

/// Fills the empty `residuals`.
pub fn get(input: &mut Input<'_>, count: usize, residuals: &mut Vec<i64>) -> Decoded<()> {
    debug_assert!(residuals.is_empty());
    let low_bits = usize::from(input.byte()?);
    let bytes = input.blob()?;
    let lows_bytes = (count * low_bits).div_ceil(8);
    if low_bits > LOW_BITS_MAX as usize || lows_bytes > bytes.len() {
        return Err(Corrupt);
    }
    let highs = get_highs(&bytes[lows_bytes..], count)?;
    if low_bits > 8 {
        residuals.extend(highs.iter().zip((0..).step_by(low_bits)).map(|(&high, first_bit)| {
            let low = word_at(bytes, first_bit / 8) >> (first_bit % 8) & ((1 << low_bits) - 1);
            unzigzag(u64::from(high) << low_bits | low)
        }));
        return Ok(());
    }

    // Most noise is this small. In 16 bits, the compiler joins eight numbers at a time.
    let lows = Vec::from_iter((0..count.div_ceil(8)).map(|group| spread(word_at(bytes, group * low_bits), low_bits)));
    let numbers =
        highs.iter().zip(lows.as_flattened()).map(|(&high, &low)| u16::from(high) << low_bits | u16::from(low));
    let narrow = Vec::from_iter(numbers.map(|number| (number >> 1) as i16 ^ -((number & 1) as i16)));
    residuals.extend(narrow.into_iter().map(i64::from));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_of_any_size_comes_back_and_a_cut_is_noticed() {
        let (mut random, mut coded) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let size = random.i64(1..1 << 27) >> random.u32(..27);
            let mut sent = Vec::from_iter((0..random.usize(1..700)).map(|_| random.i64(-size..=size)));
            sent[0] *= random.i64(1..17);
            let Some(low_bits) = low_bits(&sent) else { continue };
            let (mut bytes, mut got) = (Vec::new(), Vec::new());
            put(&sent, low_bits, &mut bytes);
            assert_eq!(get(&mut Input(&bytes), sent.len(), &mut got), Ok(()));
            assert_eq!(got, sent);
            assert_eq!(get(&mut Input(&bytes), sent.len() + 8, &mut Vec::new()), Err(Corrupt));
            coded += 1;
        }
        assert!(coded > 1500, "{coded}");
    }

    #[test]
    fn runs_with_a_structure_or_an_outlier_are_left_to_pco() {
        let mut random = fastrand::Rng::with_seed(2);
        let noise = Vec::from_iter((0..600).map(|_| random.i64(-20..20) + random.i64(-20..20)));
        assert!(low_bits(&noise).is_some());
        assert_eq!(low_bits(&[&noise[..], &[5000]].concat()), None);
        assert_eq!(low_bits(&[&noise[..], &[i64::MIN]].concat()), None);
        assert_eq!(low_bits(&Vec::from_iter(noise.iter().map(|number| number / 20 * 70))), None);
        assert_eq!(low_bits(&Vec::from_iter(noise.iter().map(|number| number / 30))), None);
    }
}
