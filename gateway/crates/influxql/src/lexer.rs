//! Text to tokens. A bound parameter becomes a literal here, so its value is never read as syntax.

use millrace_model::{Time, quote};
use serde_json::Value;

use crate::Parameters;
use crate::error::ParseError;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, or a name without quotes.
    Word(String),
    Quoted(String),
    Text(String),
    Regex(String),
    Integer(i64),
    Number(f64),
    Duration(i64),
    Symbol(&'static str),
    End,
}

/// The longer before the shorter.
const SYMBOLS: [&str; 23] = [
    "::", "=~", "!~", "!=", "<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "^", "(", ")", ",",
    ";", ".",
];

pub const UNITS_NS: [(&str, i64); 10] = [
    ("ns", 1),
    ("u", 1000),
    ("us", 1000),
    ("µ", 1000),
    ("ms", 1_000_000),
    ("s", Time::SECOND_NS),
    ("m", 60 * Time::SECOND_NS),
    ("h", Time::HOUR_NS),
    ("d", 24 * Time::HOUR_NS),
    ("w", 7 * 24 * Time::HOUR_NS),
];

/// Each with its position in bytes. The last is [`Token::End`].
pub fn tokens(text: &str, parameters: &Parameters) -> Result<Vec<(usize, Token)>, ParseError> {
    let mut tokens: Vec<(usize, Token)> = Vec::new();
    let mut rest = text;
    // One value may be used many times.
    let mut text_bytes = 0;
    loop {
        rest = rest.trim_start();
        let at = text.len() - rest.len();
        let wrong = |message| ParseError::new(text, at, message);
        if rest.is_empty() {
            tokens.push((at, Token::End));
            return Ok(tokens);
        } else if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(inside) = rest.strip_prefix("/*") {
            (_, rest) = inside.split_once("*/").ok_or_else(|| wrong("the comment does not end".to_owned()))?;
        } else {
            let may_be_regex = tokens.last().is_some_and(|(_, last)| precedes_operand(last));
            let token = token(&mut rest, may_be_regex, parameters).map_err(wrong)?;
            if let Token::Text(literal) = &token {
                text_bytes += literal.len();
            }
            if text_bytes > millrace_sql::STATEMENT_BYTES_MAX {
                return Err(wrong("the bound parameters make the query too long".to_owned()));
            }
            tokens.push((at, token));
        }
    }
}

/// After any other token, a `/` divides.
fn precedes_operand(token: &Token) -> bool {
    match token {
        Token::Symbol(symbol) => *symbol != ")",
        Token::Word(word) => ["select", "from", "by"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword)),
        _ => false,
    }
}

fn take_while<'a>(rest: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|character| !belongs(character)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn is_of_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn token(rest: &mut &str, may_be_regex: bool, parameters: &Parameters) -> Result<Token, String> {
    let mut ahead = rest.chars();
    let first = ahead.next().unwrap_or_default();
    let is_digit_next = ahead.next().is_some_and(|next| next.is_ascii_digit());
    match first {
        '"' => enclosed(rest, first).map(Token::Quoted),
        '\'' => enclosed(rest, first).map(Token::Text),
        '/' if may_be_regex => enclosed(rest, first).map(Token::Regex),
        '0'..='9' => number(rest),
        '.' if is_digit_next => number(rest),
        '$' => {
            *rest = &rest[1..];
            bound(take_while(rest, is_of_word), parameters)
        }
        _ if is_of_word(first) => Ok(Token::Word(take_while(rest, is_of_word).to_owned())),
        _ => {
            let symbol = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
            let symbol = symbol.ok_or_else(|| format!("found {}, which means nothing", quote(&first.to_string())))?;
            *rest = &rest[symbol.len()..];
            Ok(Token::Symbol(symbol))
        }
    }
}

fn enclosed(rest: &mut &str, mark: char) -> Result<String, String> {
    let mut characters = rest[1..].chars();
    let mut inside = String::new();
    let mut next = || characters.next().ok_or_else(|| format!("the closing {mark} is missing"));
    loop {
        match next()? {
            character if character == mark => break,
            '\\' => match next()? {
                escaped if escaped == mark => inside.push(mark),
                // A regular expression reads its own escapes.
                escaped if mark == '/' => inside.extend(['\\', escaped]),
                escaped @ ('\\' | '"' | '\'') => inside.push(escaped),
                'n' => inside.push('\n'),
                other => return Err(format!("bad escape \\{}", other.escape_debug())),
            },
            character => inside.push(character),
        }
    }
    *rest = characters.as_str();
    Ok(inside)
}

fn number(rest: &mut &str) -> Result<Token, String> {
    let written = take_while(rest, |character| is_of_word(character) || character == '.');
    let real = || written.parse().ok().filter(|number: &f64| number.is_finite());
    let token = written.parse().ok().map(Token::Integer).or_else(|| real().map(Token::Number));
    let token = token.or_else(|| duration(written).map(Token::Duration));
    token.ok_or_else(|| format!("{} is neither a number nor a duration", quote(written)))
}

/// Such as `1h30m`. It is exact, since a time since 1970 is written in this way too.
fn duration(mut rest: &str) -> Option<i64> {
    let mut nanos = 0i64;
    while !rest.is_empty() {
        let count: i64 = take_while(&mut rest, |character| character.is_ascii_digit()).parse().ok()?;
        let unit = take_while(&mut rest, char::is_alphabetic);
        let (_, unit_ns) = UNITS_NS.iter().find(|(name, _)| *name == unit)?;
        nanos = nanos.checked_add(count.checked_mul(*unit_ns)?)?;
    }
    Some(nanos)
}

fn bound(name: &str, parameters: &Parameters) -> Result<Token, String> {
    let token = match parameters.get(name).ok_or_else(|| format!("missing parameter: {}", quote(name)))? {
        Value::String(text) => Some(Token::Text(text.clone())),
        Value::Bool(truth) => Some(Token::Word(truth.to_string())),
        Value::Number(number) => number.as_i64().map(Token::Integer).or(number.as_f64().map(Token::Number)),
        _ => None,
    };
    token.ok_or_else(|| format!("the parameter {} must be a string, a number or a boolean", quote(name)))
}
