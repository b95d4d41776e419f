//! Text in registers, two bytes to each.

use encoding_rs::Encoding;

#[derive(Clone, Copy, Debug)]
pub struct TextFormat {
    /// One in which a zero byte is always a NUL.
    pub encoding: &'static Encoding,
    pub swaps_bytes: bool,
}

impl TextFormat {
    /// Up to the first NUL, without the spaces that pad it. `None` if the bytes are not of the encoding.
    pub fn decode(self, registers: &[u8]) -> Option<String> {
        let mut bytes = registers.to_vec();
        if self.swaps_bytes {
            bytes.chunks_exact_mut(2).for_each(<[u8]>::reverse);
        }
        let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
        let text = self.encoding.decode_without_bom_handling_and_without_replacement(&bytes[..end])?;
        Some(text.trim_matches(' ').to_owned())
    }
}
