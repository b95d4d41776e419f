//! The calls to the two compressors that stored formats use: pco for numbers, and deflate for the rest.

use std::io::{Read, Write};

use millrace_model::codec::{Corrupt, Decoded, Input, Put};

/// A blob of `count` numbers that pco packed. The count is ours: pco's own is not trusted with an allocation.
pub fn decompress<T: pco::data_types::Number>(input: &mut Input<'_>, count: usize) -> Decoded<Vec<T>> {
    let mut numbers = vec![T::default(); count];
    match pco::standalone::simple_decompress_into(input.blob()?, &mut numbers) {
        Ok(progress) if progress.n_processed == count => Ok(numbers),
        _ => Err(Corrupt),
    }
}

/// A blob in which pco has found the numbers' pattern by itself. No numbers take no bytes.
fn compress<T: pco::data_types::Number>(numbers: &[T], out: &mut Vec<u8>) {
    if !numbers.is_empty() {
        let config = pco::ChunkConfig::default();
        out.blob(&pco::standalone::simple_compress(numbers, &config).expect("the default settings suit any numbers"));
    }
}

// Not generic, so that other crates do not compile pco again.
pub fn put_integers(numbers: &[i64], out: &mut Vec<u8>) {
    compress(numbers, out);
}

pub fn put_floats(numbers: &[f64], out: &mut Vec<u8>) {
    compress(numbers, out);
}

pub fn get_integers(input: &mut Input<'_>, count: usize) -> Decoded<Vec<i64>> {
    if count == 0 { Ok(Vec::new()) } else { decompress(input, count) }
}

pub fn get_floats(input: &mut Input<'_>, count: usize) -> Decoded<Vec<f64>> {
    if count == 0 { Ok(Vec::new()) } else { decompress(input, count) }
}

pub fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(3));
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory cannot fail")
}

/// For bytes whose checksum has held.
pub fn inflate(bytes: &[u8]) -> Decoded<Vec<u8>> {
    let mut plain = Vec::new();
    flate2::read::DeflateDecoder::new(bytes).read_to_end(&mut plain).map_err(|_| Corrupt)?;
    Ok(plain)
}
