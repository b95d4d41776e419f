//! JSON read in place: a value is a checked slice of the payload, and nothing is built from it.
//!
//! serde_json does not serve here. Devices send `NaN` and `Infinity`, which must become bad readings rather than spoil
//! the message, and an epoch number must keep its digits. Writing JSON is left to serde_json.

mod pointer;
mod samples;
mod scan;

use std::borrow::Cow;
use std::ops::Range;

use millrace_model::quote;
pub(super) use pointer::Pointer;
pub(super) use samples::Gather;
pub use scan::is_indented;
pub(super) use scan::{bare_words, for_each_document, single_document};

use super::digits::leading_decimal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Bool,
    Number,
    Text,
    Array,
    Object,
}

/// One well-formed value, without space around it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub const NULL: Json<'static> = Json("null");

    pub fn kind(self) -> Kind {
        match self.0.as_bytes() {
            [b'{', ..] => Kind::Object,
            [b'[', ..] => Kind::Array,
            [b'"', ..] => Kind::Text,
            [b't' | b'f', ..] => Kind::Bool,
            [b'n', b'u', ..] => Kind::Null,
            _ => Kind::Number,
        }
    }

    /// Whether both are the same place in the payload.
    pub fn is(self, other: Json<'_>) -> bool {
        std::ptr::eq(self.0, other.0)
    }

    /// Its bytes' range in the text that it was read from.
    pub fn place_in(self, text: &str) -> Range<usize> {
        let start = self.0.as_ptr().addr() - text.as_ptr().addr();
        start..start + self.0.len()
    }

    pub fn bytes(self) -> usize {
        self.0.len()
    }

    pub fn non_null(self) -> Option<Json<'a>> {
        (self.kind() != Kind::Null).then_some(self)
    }

    /// A string's content, or a number or boolean as it was written.
    #[inline]
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.kind() {
            Kind::Text => Some(unquote(self.0)),
            Kind::Number | Kind::Bool => Some(Cow::Borrowed(self.0)),
            _ => None,
        }
    }

    /// A number, a boolean as 1 or 0, or a number in a string.
    pub fn number(self) -> Option<f64> {
        match self.kind() {
            Kind::Number => match leading_decimal(self.0.as_bytes()) {
                Some((number, length)) if length == self.0.len() => Some(number),
                _ => self.0.parse().ok(),
            },
            Kind::Bool => Some(f64::from(self.0 == "true")),
            Kind::Text => unquote(self.0).trim().parse().ok(),
            _ => None,
        }
    }

    /// What a sensor of type text keeps, where its number would not say the same: a string, or a long run of digits.
    #[inline]
    pub fn spelling(self) -> Option<Cow<'a, str>> {
        const EXACT_DIGITS_MAX: usize = 15;
        match self.kind() {
            Kind::Text => Some(unquote(self.0)),
            Kind::Number if self.0.len() > EXACT_DIGITS_MAX && self.0.bytes().all(|byte| byte.is_ascii_digit()) => {
                self.text()
            }
            _ => None,
        }
    }

    /// As [`Json::spelling`], for a whole payload, which has no quotes to tell `004711` or `1.10` from a number.
    pub fn bare_spelling(self) -> Option<Cow<'a, str>> {
        let is_shortest = match self.0.as_bytes() {
            [b'0', b'0'..=b'9', ..] | [b'.', ..] | [.., b'.'] => false,
            [.., b'0'] if self.0.contains('.') => false,
            all => all.iter().all(|byte| byte.is_ascii_digit() || matches!(byte, b'.' | b'-')),
        };
        self.spelling().or_else(|| self.text().filter(|_| !is_shortest))
    }

    /// An object's keys and values; nothing for any other kind.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        let mut parts = self.parts(Kind::Object);
        std::iter::from_fn(move || Some((unquote(parts.next()?.0), parts.next()?)))
    }

    /// An array's values; nothing for any other kind.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        self.parts(Kind::Array)
    }

    /// The start of the value, for a message.
    pub fn quoted(self) -> String {
        quote(&self.text().unwrap_or(Cow::Borrowed(self.0)))
    }

    fn parts(self, container: Kind) -> Parts<'a> {
        Parts(if self.kind() == container { &self.0[1..self.0.len() - 1] } else { "" })
    }
}

/// The values inside a container, keys among them. The text was checked, so separators need no second look.
struct Parts<'a>(&'a str);

impl<'a> Iterator for Parts<'a> {
    type Item = Json<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Json<'a>> {
        let is_separator = |byte: u8| byte <= b' ' || byte == b',' || byte == b':';
        let bytes = self.0.as_bytes();
        let start = bytes.iter().position(|&byte| !is_separator(byte))?;
        let end = match bytes[start] {
            b'"' => string_end(bytes, start),
            b'[' => container_end(bytes, start, b'[', b']'),
            b'{' => container_end(bytes, start, b'{', b'}'),
            _ => bytes[start..].iter().position(|&byte| is_separator(byte)).map_or(bytes.len(), |at| start + at),
        };
        let (value, rest) = self.0.split_at(end);
        self.0 = rest;
        Some(Json(&value[start..]))
    }
}

#[inline]
fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    bytes.len()
}

fn container_end(bytes: &[u8], start: usize, open: u8, close: u8) -> usize {
    let mut at = start + 1;
    let mut depth = 1;
    while depth > 0 {
        let Some(ahead) = memchr::memchr3(b'"', open, close, &bytes[at..]) else { return bytes.len() };
        at += ahead;
        (at, depth) = match bytes[at] {
            b'"' => (string_end(bytes, at), depth),
            byte if byte == open => (at + 1, depth + 1),
            _ => (at + 1, depth - 1),
        };
    }
    at
}

#[inline(always)]
fn unquote(string: &str) -> Cow<'_, str> {
    let inside = &string[1..string.len() - 1];
    if inside.bytes().any(|byte| byte == b'\\') {
        // Only half a surrogate pair fails here, and it is then kept as it was written.
        serde_json::from_str(string).map_or(Cow::Borrowed(inside), Cow::Owned)
    } else {
        Cow::Borrowed(inside)
    }
}
