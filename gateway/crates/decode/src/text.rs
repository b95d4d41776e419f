//! A file's bytes as numbered lines, whatever its encoding and line ends, in bounded memory.
//!
//! `encoding_rs` does all decoding. The encoding is that of the byte order mark, or else the one that the user names.
//! With neither, a file is UTF-16 if it is full of zero bytes, and otherwise each line is UTF-8 or Windows-1252.
//!
//! No statistical detector is asked. A table's few letters beyond ASCII are mostly units, which are no language:
//! `chardetng` takes `x [µm];y [µm]` for Big5 and `m³/h` for Polish, and the sensors would be misnamed in silence.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use millrace_model::quote;

const CHUNK_BYTES: usize = 64 << 10;
/// How much of a file is looked at for its encoding.
const HEAD_BYTES: u64 = 512;

pub struct Lines<R> {
    input: R,
    /// `None` for UTF-8, which passes unchanged, or for whatever [`legacy_text`] is left to tell from it.
    transcoder: Option<encoding_rs::Decoder>,
    buffer: Vec<u8>,
    start: usize,
    is_at_end: bool,
    line_bytes_max: usize,
    number: u64,
}

pub struct Line<'a> {
    /// From 1.
    pub number: u64,
    /// Without its end. `None` if the line is longer than the limit.
    pub bytes: Option<&'a [u8]>,
}

impl<R: Read> Lines<R> {
    /// A byte order mark beats `encoding`.
    pub fn new(mut input: R, encoding: Option<&'static Encoding>, line_bytes_max: usize) -> io::Result<Lines<R>> {
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let unmarked = encoding.or_else(|| unmarked_utf16(&head)).unwrap_or(UTF_8);
        let (encoding, mark_bytes) = Encoding::for_bom(&head).unwrap_or((unmarked, 0));
        let transcoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        let mut lines =
            Lines { input, transcoder, buffer: Vec::new(), start: 0, is_at_end: false, line_bytes_max, number: 0 };
        lines.append(&head[mark_bytes..]);
        Ok(lines)
    }

    fn append(&mut self, bytes: &[u8]) {
        let Some(transcoder) = &mut self.transcoder else { return self.buffer.extend_from_slice(bytes) };
        let mut text = String::with_capacity(transcoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = transcoder.decode_to_string(bytes, &mut text, self.is_at_end);
        self.buffer.extend_from_slice(text.as_bytes());
    }

    fn fill(&mut self) -> io::Result<()> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        self.input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
        self.is_at_end = chunk.len() < CHUNK_BYTES;
        self.append(&chunk);
        Ok(())
    }

    /// At least `bytes` of what follows the last line, if there is so much.
    pub fn peek(&mut self, bytes: usize) -> io::Result<&[u8]> {
        while !self.is_at_end && self.buffer.len() - self.start < bytes {
            self.fill()?;
        }
        Ok(&self.buffer[self.start..])
    }

    /// The next bytes, whatever they are, and fewer only at the end.
    pub fn take(&mut self, bytes: usize) -> io::Result<&[u8]> {
        let count = self.peek(bytes)?.len().min(bytes);
        self.start += count;
        Ok(&self.buffer[self.start - count..self.start])
    }

    /// A line ends with LF, CR LF, CR CR LF or CR.
    pub fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        let mut searched = 0;
        let mut is_too_long = false;
        let length = loop {
            let rest = &self.buffer[self.start..];
            match memchr::memchr2(b'\n', b'\r', &rest[searched..]) {
                Some(at) => break searched + at,
                None if self.is_at_end && rest.is_empty() && !is_too_long => return Ok(None),
                None if self.is_at_end => break rest.len(),
                None if rest.len() > self.line_bytes_max => {
                    // The line is lost anyway, so only its end is still looked for.
                    self.start = self.buffer.len();
                    searched = 0;
                    is_too_long = true;
                }
                None => searched = rest.len(),
            }
            self.fill()?;
        };
        let end_bytes = match self.peek(length + 3)?[length..] {
            [] => 0,
            [b'\r', b'\r', b'\n', ..] => 3,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        let bytes = &self.buffer[self.start..][..length];
        self.start += length + end_bytes;
        self.number += 1;
        let fits = !is_too_long && length <= self.line_bytes_max;
        Ok(Some(Line { number: self.number, bytes: fits.then_some(bytes) }))
    }
}

/// In UTF-16, every other byte of digits and Latin letters is zero. No other text has zeros in such numbers.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let is_mostly_zero = |first: usize| {
        let zeros = head.iter().skip(first).step_by(2).filter(|&&byte| byte == 0);
        zeros.count() > head.len() / 4
    };
    if is_mostly_zero(1) { Some(UTF_16LE) } else { is_mostly_zero(0).then_some(UTF_16BE) }
}

/// UTF-8 if it is, and otherwise Windows-1252. Judged line by line, as a file's first accent may come late.
pub fn legacy_text(bytes: &[u8]) -> Cow<'_, str> {
    let utf8 = UTF_8.decode_without_bom_handling_and_without_replacement(bytes);
    utf8.unwrap_or_else(|| WINDOWS_1252.decode_without_bom_handling(bytes).0)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not an encoding: write one such as utf-8, windows-1250 or shift_jis", quote(.0))]
pub struct UnknownEncoding(String);

pub fn encoding(label: &str) -> Result<&'static Encoding, UnknownEncoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| UnknownEncoding(label.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &[u8]) -> Vec<String> {
        let mut lines = Lines::new(file, None, 1000).unwrap();
        let mut texts = Vec::new();
        while let Some(line) = lines.next_line().unwrap() {
            texts.push(legacy_text(line.bytes.unwrap()).into_owned());
        }
        texts
    }

    #[test]
    fn units_survive_every_encoding_that_needs_no_flag() {
        for header in ["t;°C", "time;x [µm];y [µm]", "time;flow [m³/h]", "time;£", "time;Ø mm;pièce"] {
            let text = format!("{header}\r\n1;2\r\n");
            let files: [Vec<u8>; 4] = [
                text.clone().into_bytes(),
                WINDOWS_1252.encode(&text).0.into_owned(),
                text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            ];
            for file in files {
                assert_eq!(read(&file), [header, "1;2"], "{file:02X?}");
            }
        }
    }

    #[test]
    fn files_that_were_joined_may_differ_in_their_encoding() {
        assert_eq!(read(b"\xC2\xB0C\n\xB0C\n"), ["°C", "°C"]);
    }
}
