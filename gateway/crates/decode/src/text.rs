//! A file's bytes as numbered lines, whatever its encoding and line ends, in bounded memory.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const CHUNK_BYTES: usize = 64 << 10;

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
    /// A byte order mark beats `encoding`. With neither, UTF-16 is known by its zero bytes.
    pub fn new(mut input: R, encoding: Option<&'static Encoding>, line_bytes_max: usize) -> io::Result<Lines<R>> {
        let mut head = Vec::new();
        input.by_ref().take(512).read_to_end(&mut head)?;
        let zeros = |first: usize| head.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
        let (encoding, mark_bytes) = Encoding::for_bom(&head).unwrap_or_else(|| match encoding {
            Some(encoding) => (encoding, 0),
            None if zeros(1) > head.len() / 4 => (UTF_16LE, 0),
            None if zeros(0) > head.len() / 4 => (UTF_16BE, 0),
            None => (UTF_8, 0),
        });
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
        self.is_at_end = self.input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? < CHUNK_BYTES;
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

    /// A line ends with LF, CR LF, CR CR LF or CR.
    pub fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        let (mut searched, mut is_too_long) = (0, false);
        let length = loop {
            let rest = &self.buffer[self.start..];
            match memchr::memchr2(b'\n', b'\r', &rest[searched..]) {
                Some(at) => break searched + at,
                None if self.is_at_end && rest.is_empty() && !is_too_long => return Ok(None),
                None if self.is_at_end => break rest.len(),
                None if rest.len() > self.line_bytes_max => {
                    (self.start, searched, is_too_long) = (self.buffer.len(), 0, true)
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
        Ok(Some(Line { number: self.number, bytes: (!is_too_long && length <= self.line_bytes_max).then_some(bytes) }))
    }
}

/// UTF-8 if it is, and otherwise Windows-1252. Judged line by line, as a file's first accent may come late.
pub fn legacy_text(bytes: &[u8]) -> Cow<'_, str> {
    std::str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

pub fn encoding(label: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        format!(
            "{} is not an encoding: write one such as utf-8, windows-1250 or shift_jis",
            millrace_model::quote(label)
        )
    })
}
