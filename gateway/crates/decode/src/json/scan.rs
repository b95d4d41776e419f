//! Checks that text is JSON, and cuts a payload into its documents.

use millrace_model::quote;

use super::Json;
use crate::sink::{self, Sink, count_lines, text_runs};

const DEPTH_MAX: usize = 32;

/// Gives `read` the payload's one value, or the value on each of its lines. A broken line is rejected alone.
pub fn for_each_document(payload: &[u8], sink: &mut Sink<'_>, mut read: impl FnMut(Json<'_>, &mut Sink<'_>)) {
    let has_lines = memchr::memchr(b'\n', payload.trim_ascii_end()).is_some();
    if has_lines
        && is_indented(payload)
        && let Err(why) = sink::text(payload)
    {
        return sink.reject(why);
    }
    text_runs(payload, sink, |text, mut line, sink| {
        let mut scanner = Scanner { text, at: 0 };
        let mut counted = 0;
        while scanner.peek().is_some() {
            let start = scanner.at;
            if has_lines {
                line += count_lines(&text.as_bytes()[counted..start]);
                counted = start;
            }
            sink.line = has_lines.then_some(line);
            match scanner.document() {
                Ok(document) => read(document, sink),
                Err(expected) => {
                    let rest = &text.as_bytes()[start..];
                    let next_line = memchr::memchr(b'\n', rest).filter(|_| !is_indented(rest));
                    if next_line.is_none() {
                        sink.line = sink.line.map(|line| line + count_lines(&rest[..scanner.at - start]));
                    }
                    sink.reject(scanner.complaint(expected));
                    scanner.at = next_line.map_or(text.len(), |end| start + end);
                }
            }
        }
    });
}

/// Whether the text starts a document that goes on over lines. If it is broken, they must not be taken for documents.
pub fn is_indented(text: &[u8]) -> bool {
    let first_line = text.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
    first_line == b"{" || first_line.starts_with(b"[") && !first_line.ends_with(b"]")
}

/// A payload of one line that is not JSON and does not set out to be, such as `LOT-17`, and why it is no number.
pub fn bare_words(payload: &[u8]) -> Option<(&str, String)> {
    let line = payload.trim_ascii();
    let opens_json = match line {
        [b'[', rest @ ..] => rest.trim_ascii_start().first().is_none_or(|next| b"{[\"-0123456789]".contains(next)),
        _ => line.first().is_none_or(|first| *first == b'{'),
    };
    if opens_json || line.contains(&b'\n') {
        return None;
    }
    let text = sink::text(line).ok()?.trim_ascii();
    let mut scanner = Scanner { text, at: 0 };
    scanner.peek().filter(|first| *first != b'{')?;
    let expected = scanner.document().err()?;
    Some((text, scanner.complaint(expected)))
}

pub fn single_document(text: &str) -> Option<Json<'_>> {
    let mut scanner = Scanner { text, at: 0 };
    scanner.peek()?;
    scanner.document().ok().filter(|_| scanner.peek().is_none())
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

/// An error says what was expected where the scanner stands.
type Scanned<T = ()> = Result<T, &'static str>;

impl<'a> Scanner<'a> {
    fn complaint(&self, expected: &str) -> String {
        let rest = &self.text[self.text.floor_char_boundary(self.at)..];
        match rest[..rest.floor_char_boundary(24)].lines().next() {
            Some(found) => format!("not a number or JSON: expected {expected} at {}", quote(found)),
            None => format!("the JSON is cut short: expected {expected}"),
        }
    }

    fn document(&mut self) -> Scanned<Json<'a>> {
        let start = self.at;
        self.value(0)?;
        let document = &self.text[start..self.at];
        let end = self.at;
        let is_followed_well = match self.peek() {
            None => true,
            Some(b'{') if document.ends_with('}') => true,
            Some(_) => self.text[end..self.at].contains('\n'),
        };
        if is_followed_well { Ok(Json(document)) } else { Err("the end") }
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn peek(&mut self) -> Option<u8> {
        while matches!(self.byte(), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            self.at += 1;
        }
        self.byte()
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Scanned {
        match self.peek() {
            Some(b'0'..=b'9' | b'-' | b'+' | b'.') => self.number(),
            Some(b'"') => self.string(),
            Some(b'[') => self.container(depth, b']'),
            Some(b'{') => self.container(depth, b'}'),
            _ => self.word(&["true", "false", "null"]).or_else(|_| self.not_finite()),
        }
    }

    fn container(&mut self, depth: usize, close: u8) -> Scanned {
        if depth == DEPTH_MAX {
            return Err("at most 32 levels of nesting");
        }
        self.at += 1;
        if close == b']' && self.integers() || self.eat(close) {
            return Ok(());
        }
        loop {
            if close == b'}' {
                if self.peek() != Some(b'"') {
                    return Err("a key in double quotes");
                }
                self.string()?;
                if !self.eat(b':') {
                    return Err("`:`");
                }
            }
            self.value(depth + 1)?;
            if !self.eat(b',') {
                return self.eat(close).then_some(()).ok_or(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" });
            }
        }
    }

    /// Passes the rest of an array, if that is integers and nothing else. A block of samples is most of what is ever
    /// scanned, and judging each pair of bytes without a branch lets the compiler use vector instructions.
    fn integers(&mut self) -> bool {
        let rest = &self.text.as_bytes()[self.at..];
        let [b'0'..=b'9' | b'-', ..] = rest else { return false };
        let inside = &rest[..memchr::memchr2(b']', b'\n', rest).unwrap_or(1)];
        let may_follow = |(&one, &next): (&u8, &u8)| {
            (next.is_ascii_digit())
                | (next == b',') & one.is_ascii_digit()
                | (next == b' ') & (one == b',')
                | (next == b'-') & ((one == b',') | (one == b' '))
        };
        let is_plain = matches!(rest[inside.len() - 1..], [b'0'..=b'9', b']', ..])
            && inside.iter().zip(&inside[1..]).fold(true, |is_plain, pair| is_plain & may_follow(pair));
        self.at += if is_plain { inside.len() + 1 } else { 0 };
        is_plain
    }

    #[inline(always)]
    fn string(&mut self) -> Scanned {
        loop {
            self.at += 1;
            match self.byte() {
                Some(b'"') => break,
                None | Some(..b' ') => return Err("a closing `\"`"),
                Some(b'\\') => {
                    match &self.text.as_bytes()[self.at + 1..] {
                        [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => {}
                        [b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => {}
                        _ => return Err("an escape that JSON knows"),
                    }
                    self.at += 1;
                }
                Some(_) => {}
            }
        }
        self.at += 1;
        Ok(())
    }

    /// More lenient than JSON, as `printf` is: `+1`, `007`, `.5` and `5.` are numbers.
    #[inline]
    fn number(&mut self) -> Scanned {
        self.at += usize::from(matches!(self.byte(), Some(b'-' | b'+')));
        let mut has_digits = self.digits();
        if self.byte() == Some(b'.') {
            self.at += 1;
            has_digits |= self.digits();
            if !has_digits {
                return Err("a digit");
            }
        } else if !has_digits {
            return self.not_finite();
        }
        if matches!(self.byte(), Some(b'e' | b'E')) {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), Some(b'-' | b'+')));
            return self.digits().then_some(()).ok_or("a digit");
        }
        Ok(())
    }

    #[inline]
    fn digits(&mut self) -> bool {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        count > 0
    }

    fn not_finite(&mut self) -> Scanned {
        self.word(&["NaN", "nan", "NAN", "Infinity", "infinity", "Inf", "inf", "INF"])
    }

    fn word(&mut self, words: &[&str]) -> Scanned {
        let rest = &self.text.as_bytes()[self.at..];
        self.at += words.iter().find(|word| rest.starts_with(word.as_bytes())).ok_or("a value")?.len();
        Ok(())
    }
}
