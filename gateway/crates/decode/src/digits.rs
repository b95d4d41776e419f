//! The plainest numbers, read from the front of a text without first finding their end.
//!
//! Each function gives the number and its length, or `None` to leave the text to a full parser.

/// So many digits cannot overflow a `u64`.
const WHOLE_DIGITS_MAX: usize = 19;
/// So many digits and their divisor are exact as floats, and so their quotient is rounded correctly.
const DECIMAL_DIGITS_MAX: usize = 15;
const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

/// The value of eight bytes, if all are digits.
#[inline]
fn eight_digits(bytes: [u8; 8]) -> Option<u64> {
    let digits = u64::from_le_bytes(bytes) ^ (EACH_BYTE * u64::from(b'0'));
    if (digits | digits.wrapping_add(EACH_BYTE * 6)) & (EACH_BYTE * 0xF0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some((fours & 0xFFFF) * 10_000 + (fours >> 32))
}

/// Appends the digits from `at` on to `value`. Gives where they end.
#[inline]
fn append_digits(bytes: &[u8], mut at: usize, value: &mut u64) -> usize {
    while let Some(digit) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')).filter(|digit| *digit < 10) {
        *value = value.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    at
}

/// Digits without a sign.
#[inline(always)]
pub(super) fn leading_whole(bytes: &[u8]) -> Option<(i64, usize)> {
    let mut value = 0;
    let mut length = 0;
    for eight in bytes.as_chunks().0.iter().take(WHOLE_DIGITS_MAX / 8).map_while(|eight| eight_digits(*eight)) {
        value = value * 100_000_000 + eight;
        length += 8;
    }
    let length = append_digits(bytes, length, &mut value);
    Some((value.try_into().ok()?, length)).filter(|_| (1..=WHOLE_DIGITS_MAX).contains(&length))
}

/// Digits with an optional minus and point, but no exponent.
#[inline(always)]
pub(super) fn leading_decimal(bytes: &[u8]) -> Option<(f64, usize)> {
    const DIVISORS: [f64; DECIMAL_DIGITS_MAX + 1] =
        [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let start = usize::from(bytes.first() == Some(&b'-'));
    let mut digits = 0;
    let point = append_digits(bytes, start, &mut digits);
    let end = if bytes.get(point) == Some(&b'.') { append_digits(bytes, point + 1, &mut digits) } else { point };
    let places = end.saturating_sub(point + 1);
    if !(1..=DECIMAL_DIGITS_MAX).contains(&(point - start + places)) {
        return None;
    }
    let size = digits as i64 as f64 / DIVISORS[places];
    Some((if start == 1 { -size } else { size }, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut found = [0; 2];
        for _ in 0..100_000 {
            let character = |_| match random.u8(..12) {
                0 => random.choice(['-', '.', '.', ' ', '/', ':', 'é', 'ÿ', '\0']).unwrap(),
                _ => random.digit(10),
            };
            let text: String = (0..found[0] % 24).map(character).collect();
            let digits = &text[..text.bytes().take_while(u8::is_ascii_digit).count()];
            let expected = digits.parse().ok().filter(|_| digits.len() < 20).map(|whole| (whole, digits.len()));
            assert_eq!(leading_whole(text.as_bytes()), expected, "{text}");
            found[0] += 1;
            if let Some((value, length)) = leading_decimal(text.as_bytes()) {
                assert_eq!(Ok(value.to_bits()), text[..length].parse().map(f64::to_bits), "{text}");
                assert!(!text[length..].starts_with(|next: char| next.is_ascii_digit()), "{text}");
                found[1] += 1;
            }
        }
        assert!(found[1] > found[0] / 2);
    }
}
