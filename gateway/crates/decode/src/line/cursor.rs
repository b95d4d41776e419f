//! The pieces of a line: names, values and the timestamp.

use std::borrow::Cow;

use millrace_model::{Time, quote};

use crate::digits::{leading_decimal, leading_whole};
use crate::epoch::{self, Precision};
use crate::sink::count_lines;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub text: &'a str,
    pub at: usize,
    pub line: u64,
}

fn ends_token(byte: u8) -> bool {
    byte <= b' ' || byte == b','
}

fn field_value(text: &str) -> Option<f64> {
    match text.as_bytes().last()? {
        b'i' => text[..text.len() - 1].parse::<i64>().ok().map(|whole| whole as f64),
        b'u' => text[..text.len() - 1].parse::<u64>().ok().map(|whole| whole as f64),
        _ => text.parse().ok().or(match text {
            "t" | "T" | "true" | "True" | "TRUE" => Some(1.0),
            "f" | "F" | "false" | "False" | "FALSE" => Some(0.0),
            _ => None,
        }),
    }
}

// These two take no cursor, so that one can stay in registers for a whole line.
#[inline(never)]
fn unusual_value(text: &str) -> Result<f64, String> {
    field_value(text).ok_or_else(|| format!("{} is not a number, a boolean or a quoted string", quote(text)))
}

#[inline(never)]
fn unusual_time(text: &str, precision: Option<Precision>) -> Result<Option<Time>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    epoch::parse(text, precision).map(Some).ok_or_else(|| format!("{} is not a timestamp", quote(text)))
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The text's end reads as a line's end.
    #[inline]
    pub fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(b'\n')
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.byte() == byte;
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn skip_blanks(&mut self) {
        while matches!(self.byte(), b' ' | b'\t' | b'\r') {
            self.at += 1;
        }
    }

    #[inline]
    fn take_until(&mut self, ends: impl Fn(u8) -> bool) -> &'a str {
        let start = self.at;
        let rest = self.rest();
        self.at += rest.iter().position(|&byte| ends(byte)).unwrap_or(rest.len());
        &self.text[start..self.at]
    }

    #[inline]
    pub fn line_end(&self) -> usize {
        self.at + self.rest().iter().position(|&byte| byte == b'\n').unwrap_or(self.rest().len())
    }

    /// Steps over a number that was read from here, if it is the whole token.
    #[inline]
    fn whole_token<T>(&mut self, found: Option<(T, usize)>) -> Option<T> {
        let (number, length) = found?;
        self.rest().get(length).is_none_or(|&next| ends_token(next)).then(|| {
            self.at += length;
            number
        })
    }

    /// A field's value, unless it is a string.
    #[inline(always)]
    pub fn value(&mut self) -> Result<f64, String> {
        match self.whole_token(leading_decimal(self.rest())) {
            Some(value) => Ok(value),
            None => unusual_value(self.take_until(ends_token)),
        }
    }

    /// What follows the fields: a timestamp or none, and the line's end.
    #[inline(always)]
    pub fn ending(&mut self, precision: Option<Precision>) -> Result<Option<Time>, String> {
        self.skip_blanks();
        let time = match self.whole_token(leading_whole(self.rest())) {
            Some(whole) => Some(epoch::from_whole(whole, precision)),
            None => unusual_time(self.take_until(ends_token), precision)?,
        };
        if self.byte() != b'\n' {
            self.skip_blanks();
        }
        if self.byte() == b'\n' { Ok(time) } else { Err("there is more after the timestamp".to_owned()) }
    }

    /// A name, unless it is empty. A backslash escapes a space, a comma or `=`, and otherwise stays.
    #[inline]
    pub fn word(&mut self, ends_at_equals: bool) -> Option<Cow<'a, str>> {
        let ends = |byte| matches!(byte, b' ' | b',' | b'\n' | b'\\') || (ends_at_equals && byte == b'=');
        let mut word = Cow::Borrowed(self.take_until(ends));
        while self.eat(b'\\') {
            let escaped = Some(self.byte()).filter(|byte| matches!(byte, b' ' | b',' | b'='));
            self.at += usize::from(escaped.is_some());
            word.to_mut().push(char::from(escaped.unwrap_or(b'\\')));
            word.to_mut().push_str(self.take_until(ends));
        }
        Some(word).filter(|word| !word.is_empty())
    }

    /// From after its opening quote. It may span lines. A backslash escapes a quote or itself, and otherwise stays.
    pub fn string(&mut self) -> Result<Cow<'a, str>, &'static str> {
        let rest = self.rest();
        let mut length = 0;
        loop {
            let ahead = rest.get(length..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest));
            length += ahead.ok_or("a string has no closing quote")? + 1;
            if rest[length - 1] == b'"' {
                break;
            }
            length += 1;
        }
        // This quote opens a string on a later line.
        if rest.get(length).is_some_and(|&next| !ends_token(next)) {
            return Err("a string has no closing quote");
        }
        self.line += count_lines(&rest[..length]);
        let inside = &self.text[self.at..][..length - 1];
        self.at += length;
        if !inside.contains('\\') {
            return Ok(inside.into());
        }
        Ok(Vec::from_iter(inside.split("\\\\").map(|piece| piece.replace("\\\"", "\""))).join("\\").into())
    }
}
