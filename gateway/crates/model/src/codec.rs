//! The small encodings that every stored format is made of. All are little-endian and the same on every machine.
//!
//! [`Put`] writes and [`Input`] reads. Numbers are varints, and the low bits of some say how to read the rest:
//!
//! | Of a | The low bits | Hold |
//! |---|---|---|
//! | value | 4 | how many digits follow the decimal point, or that a raw `f32` or `f64` follows |
//! | time | 2 | the unit of its distance from a base time, or that a raw `i64` follows |

use crate::{Gap, Span, Time};

/// Stored bytes are not what was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

pub type Decoded<T> = Result<T, Corrupt>;

pub const POWERS_OF_TEN: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
const RAW_F32: u64 = 14;
const RAW_F64: u64 = 15;
const TIME_UNITS_NS: [i64; 3] = [1, 1_000_000, Time::SECOND_NS];
const RAW_TIME: u64 = 3;

#[inline]
pub fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[inline]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// The integer that gives back exactly `value` when divided by ten to the `exponent`, if there is one.
#[inline]
pub fn scale_exactly(value: f64, exponent: usize) -> Option<i64> {
    let (whole, exact) = scale(value, exponent);
    exact.then_some(whole)
}

/// As [`scale_exactly`] without a branch, so that a loop over a column is vectorised.
#[inline]
pub fn scale(value: f64, exponent: usize) -> (i64, bool) {
    // At this size a float has no fraction, so adding it rounds, and leaves the integer in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let scaled = value * POWERS_OF_TEN[exponent];
    let rounded = scaled + ROUNDER;
    let back = (rounded - ROUNDER) / POWERS_OF_TEN[exponent];
    let whole = rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
    let is_exact = (scaled.abs() < 1e15) & (back.to_bits() == value.to_bits());
    (whole, is_exact)
}

/// How many zeros each group of three digits ends in.
static ENDING_ZEROS: [u8; 1000] = {
    let mut zeros = [0; 1000];
    let mut tens = 0;
    while tens < 100 {
        zeros[10 * tens] = 1 + (tens % 10 == 0) as u8 + (tens == 0) as u8;
        tens += 1;
    }
    zeros
};
/// The inverse of five modulo 2^64. Multiplying by it divides any multiple of five.
const FIFTH: i64 = 0xCCCC_CCCC_CCCC_CCCD_u64 as i64;
const FIFTHS: [i64; 4] = [1, FIFTH, FIFTH.wrapping_pow(2), FIFTH.wrapping_pow(3)];

/// The shortest decimal that is exactly `value`: its digits, and how many of them follow the point.
#[inline]
pub fn decimal(value: f64) -> Option<(i64, usize)> {
    if let Some(digits) = scale_exactly(value, 3) {
        // A loop's end would be mispredicted whenever a reading happens to end in zero.
        let zeros = usize::from(ENDING_ZEROS[(digits.unsigned_abs() % 1000) as usize]);
        return Some(((digits >> zeros).wrapping_mul(FIFTHS[zeros]), 3 - zeros));
    }
    let mut exponent = 9;
    let mut digits = scale_exactly(value, exponent)?;
    while exponent > 0 && digits % 10 == 0 {
        digits /= 10;
        exponent -= 1;
    }
    Some((digits, exponent))
}

pub fn is_f32(value: f64) -> bool {
    f64::from(value as f32).to_bits() == value.to_bits()
}

pub trait Put {
    fn varint(&mut self, number: u64);
    fn raw(&mut self, bytes: &[u8]);

    /// The same bytes as [`Put::varint`]. It is quicker for a number that seldom changes its size, and slower for noise.
    #[inline(always)]
    fn steady_varint(&mut self, number: u64) {
        if number < 0x80 { self.raw(&[number as u8]) } else { self.varint(number) }
    }

    /// The same bytes again. It is quicker for noise that mostly takes one byte or two.
    fn small_varint(&mut self, number: u64);

    fn signed(&mut self, number: i64) {
        self.varint(zigzag(number));
    }

    fn count(&mut self, count: usize) {
        self.varint(count as u64);
    }

    /// Bytes, after their length.
    fn blob(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.raw(bytes);
    }

    /// Any `f64`, bit for bit; short if it is a short decimal or an `f32`.
    #[inline(always)]
    fn value(&mut self, value: f64) {
        match decimal(value) {
            Some((digits, exponent)) => self.varint(zigzag(digits) << 4 | exponent as u64),
            None if is_f32(value) => {
                self.varint(RAW_F32);
                self.raw(&(value as f32).to_le_bytes());
            }
            None => {
                self.varint(RAW_F64);
                self.raw(&value.to_le_bytes());
            }
        }
    }

    /// A time as its distance from `base`, in the largest unit that divides it.
    #[inline(always)]
    fn time(&mut self, time: Time, base: Time) {
        let distance = time.0.wrapping_sub(base.0);
        if distance % Time::SECOND_NS == 0 {
            self.small_varint(zigzag(distance / Time::SECOND_NS) << 2 | 2);
        } else if distance % 1_000_000 == 0 {
            self.small_varint(zigzag(distance / 1_000_000) << 2 | 1);
        } else if distance.unsigned_abs() < 1 << 60 {
            self.varint(zigzag(distance) << 2);
        } else {
            self.varint(RAW_TIME);
            self.raw(&distance.to_le_bytes());
        }
    }

    fn span(&mut self, span: Span, base: Time) {
        self.varint((!span.is_empty()).into());
        if !span.is_empty() {
            self.time(span.min, base);
            self.time(span.max, span.min);
        }
    }

    fn gaps(&mut self, gaps: &[Gap]) {
        self.count(gaps.len());
        for gap in gaps {
            self.varint(gap.first_offset);
            self.varint(gap.last_offset);
            self.span(gap.times(), Time(0));
        }
    }
}

/// The bit of each of four bytes that says that another follows.
const CONTINUED: u32 = 0x8080_8080;

impl Put for Vec<u8> {
    /// Up to four bytes are written without a branch on their number, which noise in the data would mispredict.
    #[inline(always)]
    fn varint(&mut self, mut number: u64) {
        let spread = |bits: u32| {
            let halves = bits & 0x3FFF | (bits << 2) & 0x3FFF_0000;
            halves & 0x007F_007F | (halves << 1) & 0x7F00_7F00
        };
        while number >= 1 << 28 {
            self.extend_from_slice(&(spread(number as u32) | CONTINUED).to_le_bytes());
            number >>= 28;
        }
        let start = self.len();
        let word = spread(number as u32);
        let more = u32::from(word >= 1 << 8) + u32::from(word >= 1 << 16) + u32::from(word >= 1 << 24);
        self.extend_from_slice(&(word | CONTINUED & ((1 << (8 * more)) - 1)).to_le_bytes());
        self.truncate(start + 1 + more as usize);
    }

    #[inline(always)]
    fn small_varint(&mut self, number: u64) {
        if number >= 1 << 14 {
            return self.varint(number);
        }
        let more = u16::from(number >= 0x80);
        let end = self.len() + 1 + usize::from(more);
        // Adding the high bits to themselves moves them up by one.
        let word = number as u16 + (number as u16 & 0x3F80);
        self.extend_from_slice(&(word | more << 7).to_le_bytes());
        self.truncate(end);
    }

    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Reads what [`Put`] wrote.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn raw(&mut self, count: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..count).ok_or(Corrupt)
    }

    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.raw(N)?.try_into().map_err(|_| Corrupt)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Decoded<u8> {
        self.0.split_off_first().copied().ok_or(Corrupt)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Decoded<u64> {
        let word = self.0.first_chunk().map_or(CONTINUED, |four| u32::from_le_bytes(*four));
        let ends = !word & CONTINUED;
        if ends == 0 {
            // On a copy, so that a failure consumes nothing and `self` can stay in registers.
            let mut ahead = *self;
            let number = ahead.long_varint()?;
            *self = ahead;
            return Ok(number);
        }
        self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
        let bytes = word & (ends ^ (ends - 1));
        let halves = bytes & 0x007F_007F | (bytes & 0x7F00_7F00) >> 1;
        Ok((halves & 0x3FFF | (halves & 0x3FFF_0000) >> 2).into())
    }

    /// As [`Input::varint`], for what [`Put::steady_varint`] suits.
    #[inline(always)]
    pub fn steady_varint(&mut self) -> Decoded<u64> {
        if matches!(self.0, [..0x80, ..]) { self.byte().map(u64::from) } else { self.varint() }
    }

    /// As [`Input::varint`], for what [`Put::small_varint`] suits.
    #[inline(always)]
    pub fn small_varint(&mut self) -> Decoded<u64> {
        let word = self.0.first_chunk().map_or(0x8080, |two| u64::from(u16::from_le_bytes(*two)));
        if word & 0x8080 == 0x8080 {
            return self.varint();
        }
        let more = word >> 7 & 1;
        self.0 = &self.0[1 + more as usize..];
        Ok(word & 0x7F | word >> 1 & 0x3F80 & more.wrapping_neg())
    }

    fn long_varint(&mut self) -> Decoded<u64> {
        let mut number = 0;
        let mut shift = 0;
        while shift < 64 {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(Corrupt)
    }

    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Decoded<T> {
        self.varint()?.try_into().map_err(|_| Corrupt)
    }

    pub fn signed(&mut self) -> Decoded<i64> {
        self.varint().map(unzigzag)
    }

    pub fn blob(&mut self) -> Decoded<&'a [u8]> {
        let count = self.narrow()?;
        self.raw(count)
    }

    pub fn text(&mut self) -> Decoded<&'a str> {
        std::str::from_utf8(self.blob()?).map_err(|_| Corrupt)
    }

    /// A count, then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        let count: usize = self.narrow()?;
        let mut items = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    #[inline(always)]
    pub fn value(&mut self) -> Decoded<f64> {
        match self.varint()? {
            RAW_F32 => Ok(f32::from_le_bytes(self.array()?).into()),
            RAW_F64 => Ok(f64::from_le_bytes(self.array()?)),
            code => Ok(unzigzag(code >> 4) as f64 / POWERS_OF_TEN.get(code as usize & 15).ok_or(Corrupt)?),
        }
    }

    #[inline(always)]
    pub fn time(&mut self, base: Time) -> Decoded<Time> {
        let code = self.small_varint()?;
        let distance = match TIME_UNITS_NS.get(code as usize & 3) {
            Some(unit) => unzigzag(code >> 2).wrapping_mul(*unit),
            None => i64::from_le_bytes(self.array()?),
        };
        Ok(Time(base.0.wrapping_add(distance)))
    }

    pub fn span(&mut self, base: Time) -> Decoded<Span> {
        if self.byte()? == 0 {
            return Ok(Span::EMPTY);
        }
        let min = self.time(base)?;
        Ok(Span { min, max: self.time(min)? })
    }

    pub fn gaps(&mut self) -> Decoded<Vec<Gap>> {
        self.list(|input| Ok(Gap::new(input.varint()?, input.varint()?, input.span(Time(0))?)))
    }
}

/// Ends the bytes from `start` on with their checksum. It is inverted, so that zeros never pass.
pub fn append_checksum(bytes: &mut Vec<u8>, start: usize) {
    let checksum = !crc32fast::hash(&bytes[start..]);
    bytes.raw(&checksum.to_le_bytes());
}

/// The bytes before their checksum, if it holds.
pub fn checked(bytes: &[u8]) -> Decoded<Input<'_>> {
    match bytes.split_last_chunk() {
        Some((body, checksum)) if !crc32fast::hash(body) == u32::from_le_bytes(*checksum) => Ok(Input(body)),
        _ => Err(Corrupt),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_times_come_back_bit_for_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = [0.0, -0.0, 0.1, 1e-9, 1e15, f64::MAX, f64::MIN_POSITIVE, 5e-324, 999_999.999_999_999, -36.4];
        for round in 0..50_000 {
            let value = match round % 4 {
                0 => edges[round / 4 % edges.len()],
                1 => random.i64(-1 << 50..1 << 50).wrapping_shr(random.u32(..50)) as f64 / POWERS_OF_TEN[round % 9],
                2 => random.f32().into(),
                _ => f64::from_bits(random.u64(..)),
            };
            let (time, base) = (Time(random.i64(..) >> random.u32(..64)), Time(random.i64(..) >> random.u32(..64)));
            let mut bytes = Vec::new();
            bytes.value(value);
            bytes.time(time, base);
            let mut input = Input(&bytes);
            assert_eq!((input.value().map(f64::to_bits), input.time(base)), (Ok(value.to_bits()), Ok(time)));
            assert!(input.is_empty());
        }
    }

    #[test]
    fn a_varint_is_seven_bits_a_byte_and_no_longer_than_it_must_be() {
        for number in (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit, 0xA5C3_96E1_5A3C_691E >> bit]) {
            let (mut bytes, mut expected) = (Vec::new(), Vec::new());
            bytes.varint(number);
            prost::encoding::encode_varint(number, &mut expected);
            assert_eq!(bytes, expected);
            bytes.clear();
            bytes.small_varint(number);
            assert_eq!(bytes, expected);
            bytes.clear();
            bytes.steady_varint(number);
            assert_eq!((&bytes, Input(&bytes).steady_varint()), (&expected, Ok(number)));
            for after in [&[][..], &[0xFF; 9], &[0; 9]] {
                let followed = [&bytes, after].concat();
                for read in [Input::varint, Input::small_varint] {
                    let mut input = Input(&followed);
                    assert_eq!((read(&mut input), input.0), (Ok(number), after));
                }
            }
            let cut = Input(&bytes[..bytes.len() - 1]);
            assert_eq!([Input::varint, Input::small_varint].map(|read| read(&mut { cut })), [Err(Corrupt); 2]);
        }
    }

    #[test]
    fn a_decimal_has_no_more_places_than_it_needs() {
        for thousandths in (-3000..3000).chain([999_999_999_999_000, -999_999_999_999_990]) {
            let zeros = (0..=3).rfind(|&zeros| thousandths % 10_i64.pow(zeros) == 0).unwrap();
            let shortest = (thousandths / 10_i64.pow(zeros), 3 - zeros as usize);
            assert_eq!(decimal(thousandths as f64 / 1000.0), Some(shortest));
        }
    }

    #[test]
    fn zeros_fail_their_checksum() {
        assert!((0..64).all(|count| checked(&vec![0; count]).is_err()));
    }
}
