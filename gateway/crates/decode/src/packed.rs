//! A run of binary numbers as a block of samples.

use millrace_model::Samples;

use super::point::{Format, Type};

impl Format {
    /// All of `bytes`, in the narrowest form that holds the type. For a format without scale or bias.
    pub fn samples(&self, bytes: &[u8]) -> Result<Samples, String> {
        let kind = self.kind();
        let width = self.kind().bytes();
        if !bytes.len().is_multiple_of(width) {
            return Err(format!("{} bytes are not a whole number of {kind} samples", bytes.len()));
        } else if bytes.len() / width > Samples::COUNT_MAX {
            return Err(format!("a waveform has more than {} samples", Samples::COUNT_MAX));
        }
        let values = bytes.chunks_exact(width).map(|raw| self.value(raw, 0).and_then(Result::ok).unwrap_or(f64::NAN));
        Ok(match kind {
            Type::F16 | Type::F32 => Samples::F32(values.map(|value| value as f32).collect()),
            _ if width < 4 || kind == Type::I32 => Samples::Int(values.map(|value| value as i32).collect()),
            _ => Samples::F64(values.collect()),
        })
    }
}
