//! Cuts a statement into words, numbers, strings and signs, and steps through them.

use millrace_model::{nearest, quote};

use crate::error::Checked;
use crate::{Mistake, Name, Value};

#[rustfmt::skip]
const SIGNS: [&str; 21] =
    ["<=", ">=", "<>", "!=", "==", "||", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", "[", "]", ",", ".", ";"];

/// These are names only in quotes.
#[rustfmt::skip]
const RESERVED: [&str; 36] = [
    "and", "as", "asc", "between", "by", "case", "cross", "desc", "distinct", "else", "emit", "end", "for", "from",
    "full", "group", "having", "in", "inner", "is", "join", "left", "like", "limit", "not", "on", "or", "order",
    "partition", "right", "select", "then", "union", "when", "where", "window",
];
const NAME_BYTES_MAX: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// In lower case.
    Word(String),
    Quoted(String),
    Literal(Value),
    Sign(&'static str),
    End,
}

/// The text between quotes, where a doubled quote stands for one, and the length of it all.
fn quoted(text: &str, mark: char) -> Option<(String, usize)> {
    let (mut inside, mut rest) = (String::new(), &text[1..]);
    loop {
        let (part, after) = rest.split_once(mark)?;
        inside += part;
        match after.strip_prefix(mark) {
            Some(more) => rest = more,
            None => return Some((inside, text.len() - after.len())),
        }
        inside.push(mark);
    }
}

fn number(text: &str) -> Result<(Token, usize), String> {
    let bytes = text.as_bytes();
    let in_number = |at: usize| match bytes[at] {
        b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte.is_ascii_alphanumeric() || byte == b'.',
    };
    let digits = &text[..(1..text.len()).find(|&at| !in_number(at)).unwrap_or(text.len())];
    let double = || digits.parse().ok().map(Value::double).filter(|value| !value.is_null());
    let value = digits.parse().ok().map(Value::Integer).or_else(double);
    Ok((Token::Literal(value.ok_or_else(|| format!("{} is not a number", quote(digits)))?), digits.len()))
}

/// The token that `text` starts with and its length, or no token for space and comments.
fn first_token(text: &str) -> Result<(Option<Token>, usize), String> {
    let unclosed = |what: &str| format!("this {what} is never closed");
    let (token, length) = match text.chars().next().unwrap_or(' ') {
        space if space.is_whitespace() => return Ok((None, space.len_utf8())),
        '-' if text.starts_with("--") => return Ok((None, text.find('\n').unwrap_or(text.len()))),
        '/' if text.starts_with("/*") => return Ok((None, text[2..].find("*/").ok_or(unclosed("comment"))? + 4)),
        mark @ ('\'' | '"' | '`') => match quoted(text, mark).ok_or_else(|| unclosed("quote"))? {
            (inside, length) if mark == '\'' => (Token::Literal(Value::text(inside)), length),
            (inside, _) if inside.is_empty() || inside.contains(char::is_control) => {
                return Err("a name cannot be empty or hold a control character".to_owned());
            }
            (inside, length) => (Token::Quoted(inside.to_lowercase()), length),
        },
        _ if text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit()) => number(text)?,
        first if first.is_alphabetic() || first == '_' => {
            let length = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
            (Token::Word(text[..length].to_lowercase()), length)
        }
        other => {
            let sign = SIGNS.into_iter().find(|sign| text.starts_with(sign));
            sign.map(|sign| (Token::Sign(sign), sign.len())).ok_or_else(|| format!("{other:?} means nothing here"))?
        }
    };
    match &token {
        Token::Word(name) | Token::Quoted(name) if name.len() > NAME_BYTES_MAX => {
            Err(format!("a name may be {NAME_BYTES_MAX} bytes long"))
        }
        _ => Ok((Some(token), length)),
    }
}

/// Where the first statement of a script ends, just after its `;`. `None` if it has not ended yet.
pub fn statement_end(script: &str) -> Option<usize> {
    let mut at = 0;
    while let Some(first) = script[at..].chars().next() {
        at += match first_token(&script[at..]) {
            Ok((Some(Token::Sign(";")), _)) => return Some(at + 1),
            Ok((_, length)) => length,
            Err(_) if matches!(first, '\'' | '"' | '`' | '/') => return None,
            Err(_) => first.len_utf8(),
        };
    }
    None
}

pub(super) struct Tokens<'a> {
    text: &'a str,
    /// Each with its start and end. The last is [`Token::End`].
    tokens: Vec<(Token, usize, usize)>,
    next: usize,
    /// The words that were looked for at this place, from which an error picks its suggestion.
    tried: Vec<&'static str>,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Checked<Tokens<'a>> {
        let (mut tokens, mut at) = (Vec::new(), 0);
        while at < text.len() {
            let (token, length) = first_token(&text[at..]).map_err(|message| Mistake::new(at, message))?;
            tokens.extend(token.map(|token| (token, at, at + length)));
            at += length;
        }
        tokens.push((Token::End, at, at));
        Ok(Tokens { text, tokens, next: 0, tried: Vec::new() })
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        self.tokens.get(self.next + ahead).map_or(&Token::End, |(token, ..)| token)
    }

    pub fn at(&self) -> usize {
        self.tokens[self.next].1
    }

    /// What was written from `start` to the end of the last token taken.
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.tokens[self.next.saturating_sub(1)].2.max(start)]
    }

    pub fn skip(&mut self, count: usize) {
        self.next = (self.next + count).min(self.tokens.len() - 1);
        self.tried.clear();
    }

    pub fn sees(&self, ahead: usize, wanted: &str) -> bool {
        matches!(self.peek(ahead), Token::Word(word) if word == wanted)
            || matches!(self.peek(ahead), Token::Sign(sign) if *sign == wanted)
    }

    /// Takes these words or signs, which are separated by spaces, if they all come next.
    pub fn take(&mut self, phrase: &'static str) -> bool {
        let matched = phrase.split(' ').enumerate().take_while(|(ahead, word)| self.sees(*ahead, word)).count();
        let whole = matched == phrase.split(' ').count();
        if whole {
            self.skip(matched);
        } else {
            self.tried.push(phrase);
        }
        whole
    }

    pub fn expect(&mut self, phrase: &'static str) -> Checked<()> {
        let missing = phrase.split(' ').find(|word| !self.take(word));
        missing.map_or(Ok(()), |word| Err(self.unexpected(&format!("`{}`", word.to_uppercase()))))
    }

    /// Takes the first of these phrases that comes next.
    pub fn choose<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.take(phrase)).map(|(_, choice)| *choice)
    }

    pub fn take_name(&mut self) -> Option<Name> {
        let name = match self.peek(0) {
            Token::Word(word) if RESERVED.contains(&word.as_str()) => return None,
            Token::Word(text) | Token::Quoted(text) => Name { text: text.clone(), at: self.at() },
            _ => return None,
        };
        self.skip(1);
        Some(name)
    }

    pub fn name(&mut self, of: &str) -> Checked<Name> {
        self.take_name().ok_or_else(|| self.unexpected(of))
    }

    pub fn unexpected(&self, expected: &str) -> Mistake {
        let (token, start, end) = &self.tokens[self.next];
        let found = if *token == Token::End { "the end".to_owned() } else { quote(&self.text[*start..*end]) };
        // A misspelt keyword is taken for an alias, so the word before may be the one at fault.
        let suspects = [self.next, self.next.saturating_sub(1)].into_iter().filter_map(|index| {
            let (Token::Word(word), at, _) = &self.tokens[index] else { return None };
            let keywords = self.tried.iter().filter_map(|phrase| phrase.split(' ').next());
            let near = nearest(word, keywords.filter(|keyword| keyword.len() > 3)).filter(|near| near != word)?;
            let written = &self.text[*at..self.tokens[index].2];
            Some(Mistake::new(*at, format!("`{written}` is not understood: did you mean {}?", near.to_uppercase())))
        });
        let plain = || Mistake::new(*start, format!("expected {expected}, but found {found}"));
        suspects.into_iter().next().unwrap_or_else(plain)
    }
}
