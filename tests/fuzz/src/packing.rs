//! What is fuzzed in storing waveforms: any samples come back bit for bit.

use millrace_model::Samples;
use millrace_model::codec::Input;
use millrace_store::stream::{pack, unpack};

/// Past the length from which the prediction's order no longer grows, and a whole batch more.
const COUNT_MAX: usize = 5000;

/// A byte for the type and two for the length. The rest are the samples, repeated until there are enough.
pub fn packing(data: &[u8]) {
    let Some((&[kind, low, high], rest)) = data.split_first_chunk() else { return };
    let count = usize::from(u16::from_le_bytes([low, high])) % COUNT_MAX;
    let bytes = if rest.is_empty() { vec![0; 8 * count] } else { rest.repeat(8 * count / rest.len() + 1) };
    let pairs = bytes.as_chunks().0[..count].iter().map(|pair| i16::from_le_bytes(*pair));
    let fours = bytes.as_chunks::<4>().0[..count].iter().copied();
    let eights = bytes.as_chunks::<8>().0[..count].iter().copied();
    let sent = match kind % 6 {
        0 => Samples::Int(pairs.map(i32::from).collect()),
        1 => Samples::Int(fours.map(i32::from_le_bytes).collect()),
        2 => Samples::F32(fours.map(f32::from_le_bytes).collect()),
        3 => Samples::F64(eights.map(f64::from_le_bytes).collect()),
        4 => Samples::F32(pairs.map(|steps| f32::from(steps) * 0.0173).collect()),
        _ => Samples::F64(pairs.map(|steps| f64::from(steps) / 1000.0).collect()),
    };
    let same = match (unpack(Input(&pack(&sent)), count), &sent) {
        (Ok(Samples::Int(got)), Samples::Int(sent)) => got == *sent,
        (Ok(Samples::F32(got)), Samples::F32(sent)) => {
            got.iter().map(|x| x.to_bits()).eq(sent.iter().map(|x| x.to_bits()))
        }
        (Ok(Samples::F64(got)), Samples::F64(sent)) => {
            got.iter().map(|x| x.to_bits()).eq(sent.iter().map(|x| x.to_bits()))
        }
        _ => false,
    };
    assert!(same, "{count} samples of kind {kind} did not come back");
}
