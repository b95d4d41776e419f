//! Rice's code, for residuals that are plain noise. It needs no table, so on a short run it is as small as pco, and it
//! is several times as quick both ways.
//!
//! Each number, zigzagged, is its high part in unary (zeros, then a one) and its low bits, least significant bit first.

use crate::stream::codec::{Corrupt, Decoded, Input, Put, unzigzag, zigzag};

/// Together these keep a number's code within the 57 bits that one load gives.
const LOW_BITS_MAX: u32 = 24;
const HIGH_PARTS: usize = 32;
/// What pco spends beyond the entropy of its bins: a header and a table, and a little on each number.
const PCO_FIXED_BITS: f32 = 256.0;
const PCO_BITS_EACH: f32 = 0.25;

/// How many low bits to keep, unless the run has outliers or a structure that pco would make use of.
pub fn low_bits(residuals: &[i64]) -> Option<u32> {
    let sum = residuals.iter().fold(0u64, |sum, residual| sum.saturating_add(zigzag(*residual)));
    let low_bits = sum.checked_div(residuals.len() as u64)?.checked_ilog2().filter(|bits| *bits <= LOW_BITS_MAX)?;
    let (bin_bits, mut bins) = (low_bits.saturating_sub(2), [0u32; 4 * HIGH_PARTS]);
    let usable = &mut bins[..HIGH_PARTS << (low_bits - bin_bits)];
    for residual in residuals {
        *usable.get_mut(usize::try_from(zigzag(*residual) >> bin_bits).ok()?)? += 1;
    }
    let excess = bins.into_iter().zip(0..).filter(|(count, _)| *count > 0).map(|(count, bin): (u32, u32)| {
        let (ours, count) = ((bin >> (low_bits - bin_bits)) + 1 + low_bits, count as f32);
        let theirs = (residuals.len() as f32 / count).log2() + bin_bits as f32 + PCO_BITS_EACH;
        count * (ours as f32 - theirs)
    });
    (excess.sum::<f32>() <= PCO_FIXED_BITS).then_some(low_bits)
}

/// `low_bits` is what [`low_bits`] gave for these residuals.
pub fn put(residuals: &[i64], low_bits: u32, out: &mut Vec<u8>) {
    // The high parts average less than two, since the mean is less than twice what the low bits hold.
    let mut bytes = vec![0; residuals.len() * (low_bits as usize + 3) / 8 + 9];
    let (mut at, mut word, mut filled) = (0, 0u64, 0);
    for number in residuals.iter().map(|residual| zigzag(*residual)) {
        let high = (number >> low_bits) as u32;
        word |= ((number & ((1 << low_bits) - 1)) << 1 | 1) << (filled + high);
        filled += high + 1 + low_bits;
        bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
        (at, word, filled) = (at + filled as usize / 8, word >> (filled & !7), filled & 7);
    }
    out.push(low_bits as u8);
    out.blob(&bytes[..at + usize::from(filled > 0)]);
}

pub fn get(input: &mut Input<'_>, count: usize, residuals: &mut Vec<i64>) -> Decoded<()> {
    let (low_bits, bytes) = (u32::from(input.byte()?), input.blob()?);
    if low_bits > LOW_BITS_MAX {
        return Err(Corrupt);
    }
    let (padded, mut bit) = ([bytes, &[0; 8]].concat(), 0);
    residuals.extend((0..count).map(|_| {
        let eight = padded.get(bit / 8..).and_then(<[u8]>::first_chunk);
        let word = eight.map_or(0, |eight| u64::from_le_bytes(*eight)) >> (bit % 8);
        let high = (word | 1 << HIGH_PARTS).trailing_zeros();
        bit += (high + 1 + low_bits) as usize;
        unzigzag(u64::from(high) << low_bits | word >> (high + 1) & ((1 << low_bits) - 1))
    }));
    if bit.div_ceil(8) == bytes.len() { Ok(()) } else { Err(Corrupt) }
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
            assert_eq!(get(&mut Input(&bytes), sent.len() + 8, &mut got), Err(Corrupt));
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
