//! Turns JSON numbers into a block of samples: integers for as long as they all are, floats otherwise.

use millrace_model::Samples;

use super::{Json, Kind};

#[derive(Default)]
pub struct Gather {
    integers: Vec<i32>,
    /// Takes over, with all the samples so far, at the first that is no 32-bit integer.
    floats: Vec<f64>,
}

impl Gather {
    pub fn array(array: Json<'_>) -> Result<Samples, String> {
        if array.kind() != Kind::Array {
            return Err(format!("the samples are {}, and must be an array of numbers", array.quoted()));
        }
        let mut parts = array.parts(Kind::Array);
        let count = memchr::memchr_iter(b',', parts.0.as_bytes()).count() + 1;
        let mut gather = Gather { integers: Vec::with_capacity(count.min(Samples::COUNT_MAX)), floats: Vec::new() };
        parts.0 = &parts.0[gather.leading_integers(parts.0.as_bytes())..];
        parts.try_for_each(|sample| gather.push(sample))?;
        Ok(gather.finish())
    }

    /// The usual block in one tight loop. Returns how many bytes it took.
    fn leading_integers(&mut self, bytes: &[u8]) -> usize {
        let mut taken = 0;
        while self.integers.len() < Samples::COUNT_MAX {
            let mut at = taken + usize::from(bytes.get(taken) == Some(&b' '));
            let negative = bytes.get(at) == Some(&b'-');
            at += usize::from(negative);
            let first_digit = at;
            let mut size = 0i32;
            while let Some(digit @ b'0'..=b'9') = bytes.get(at) {
                size = size.wrapping_mul(10).wrapping_add(i32::from(digit - b'0'));
                at += 1;
            }
            if bytes.get(at) != Some(&b',') || !(1..=9).contains(&(at - first_digit)) {
                break;
            }
            self.integers.push(if negative { -size } else { size });
            taken = at + 1;
        }
        taken
    }

    pub fn push(&mut self, sample: Json<'_>) -> Result<(), String> {
        let count = self.integers.len() + self.floats.len();
        if count == Samples::COUNT_MAX {
            return Err(format!("a waveform has more than {} samples", Samples::COUNT_MAX));
        }
        if self.floats.is_empty() {
            if let Ok(integer) = sample.0.parse() {
                self.integers.push(integer);
                return Ok(());
            }
            self.floats.reserve_exact(self.integers.capacity());
            self.floats.extend(std::mem::take(&mut self.integers).into_iter().map(f64::from));
        }
        let number = sample.number().ok_or_else(|| format!("sample {count} is {}, not a number", sample.quoted()))?;
        self.floats.push(number);
        Ok(())
    }

    pub fn finish(self) -> Samples {
        if self.floats.is_empty() { Samples::Int(self.integers) } else { Samples::F64(self.floats) }
    }
}
