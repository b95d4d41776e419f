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

/// Appends codes of up to 56 bits, least significant bit first, that add up to at most `bits_max`.
#[inline]
fn put_codes(codes: impl Iterator<Item = (u64, u32)>, bits_max: usize, out: &mut Vec<u8>) {
    let mut at = out.len();
    let mut word = 0u64;
    let mut filled = 0;
    out.resize(at + bits_max / 8 + 8, 0);
    for (code, bits) in codes {
        debug_assert!(bits <= 56, "a code and an unfinished byte fit one word");
        word |= code << filled;
        filled += bits;
        // Writing the whole word each time spares a branch. Only its finished bytes are stepped over.
        out[at..at + 8].copy_from_slice(&word.to_le_bytes());
        at += filled as usize / 8;
        word >>= filled & !7;
        filled &= 7;
    }
    out.truncate(at + usize::from(filled > 0));
}

/// `low_bits` is what [`low_bits`] gave for these residuals.
pub fn put(residuals: &[i64], low_bits: u32, out: &mut Vec<u8>) {
    let numbers = || residuals.iter().map(|residual| zigzag(*residual));
    let mut bytes = Vec::new();
    let lows = numbers().map(|number| (number & ((1 << low_bits) - 1), low_bits));
    put_codes(lows, residuals.len() * low_bits as usize, &mut bytes);
    // The high parts average less than two, since the mean is less than twice what the low bits hold.
    let highs = numbers().map(|number| (1 << (number >> low_bits), (number >> low_bits) as u32 + 1));
    put_codes(highs, residuals.len() * 3, &mut bytes);
    out.push(low_bits as u8);
    out.blob(&bytes);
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
    // The padding lets whole words be read at the very end.
    let padded = [bytes, &[0; 8]].concat();

    // Each set bit ends a high part, which is the count of zeros before it.
    let mut next = 0;
    for (eight, start) in padded[lows_bytes..].as_chunks().0.iter().zip((0i64..).step_by(64)) {
        let mut word = u64::from_le_bytes(*eight);
        residuals.extend((0..word.count_ones()).map(|_| {
            let one = start + i64::from(word.trailing_zeros());
            word &= word - 1;
            let high = one - next;
            next = one + 1;
            high
        }));
    }
    if residuals.len() != count {
        return Err(Corrupt);
    }

    for (at, slot) in residuals.iter_mut().enumerate() {
        let first_bit = at * low_bits;
        let four = padded[first_bit / 8..].first_chunk().map_or(0, |four| u32::from_le_bytes(*four));
        let low = (four >> (first_bit % 8)) & ((1 << low_bits) - 1);
        *slot = unzigzag((*slot as u64) << low_bits | u64::from(low));
    }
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
