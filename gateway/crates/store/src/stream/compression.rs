//! The calls to the two compressors that stored formats use: pco for numbers, and deflate for the rest.

use std::io::{Read, Write};

use millrace_model::codec::{Corrupt, Decoded, Input};

/// A blob of `count` numbers that pco packed. The count is ours: pco's own is not trusted with an allocation.
pub fn decompress<T: pco::data_types::Number>(input: &mut Input<'_>, count: usize) -> Decoded<Vec<T>> {
    let mut numbers = vec![T::default(); count];
    match pco::standalone::simple_decompress_into(input.blob()?, &mut numbers) {
        Ok(progress) if progress.n_processed == count => Ok(numbers),
        _ => Err(Corrupt),
    }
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
