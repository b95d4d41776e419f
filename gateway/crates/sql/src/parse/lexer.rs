//! Cuts text into words, numbers, strings and signs, and drops the space and comments between them.

use millrace_model::quote;

use crate::error::StatementError;
use crate::value::Value;

/// A sign comes before any shorter one that it starts with.
#[rustfmt::skip]
const SIGNS: [&str; 21] =
    ["<=", ">=", "<>", "!=", "==", "||", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", "[", "]", ",", ".", ";"];
const NAME_BYTES_MAX: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// In lower case.
    Word(String),
    /// A name in double quotes or backticks, in lower case. It is never a keyword.
    Quoted(String),
    Literal(Value),
    Sign(&'static str),
    End,
}

/// A token, and the bytes of the statement that it stands for.
pub(super) struct Lexeme {
    pub token: Token,
    pub start: usize,
    pub end: usize,
}

/// The last is [`Token::End`].
pub(super) fn tokenize(text: &str) -> Result<Vec<Lexeme>, StatementError> {
    let mut lexemes = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let (token, length) = token_at(text, start)?;
        let end = start + length;
        if let Some(token) = token {
            lexemes.push(Lexeme { token, start, end });
        }
        start = end;
    }
    lexemes.push(Lexeme { token: Token::End, start, end: start });
    Ok(lexemes)
}

/// Where the first statement of a script ends, just after its `;`. `None` if it has not ended yet.
pub fn statement_end(script: &str) -> Option<usize> {
    let mut at = 0;
    while let Some(first) = script[at..].chars().next() {
        at += match token_at(script, at) {
            Ok((Some(Token::Sign(";")), _)) => return Some(at + 1),
            Ok((_, length)) => length,
            // A later line may yet close the quote or the comment.
            Err(_) if matches!(first, '\'' | '"' | '`' | '/') => return None,
            // Parsing will report it.
            Err(_) => first.len_utf8(),
        };
    }
    None
}

/// The token that starts at `at` and its length, or no token for space and comments.
fn token_at(statement: &str, at: usize) -> Result<(Option<Token>, usize), StatementError> {
    let text = &statement[at..];
    let unclosed = |what: &str| StatementError::new(at, format!("this {what} is never closed"));
    let (token, length) = match text.chars().next().unwrap_or(' ') {
        space if space.is_whitespace() => return Ok((None, space.len_utf8())),
        '-' if text.starts_with("--") => return Ok((None, text.find('\n').unwrap_or(text.len()))),
        '/' if text.starts_with("/*") => {
            let inside = text[2..].find("*/").ok_or_else(|| unclosed("comment"))?;
            return Ok((None, inside + "/**/".len()));
        }
        '\'' => {
            let (inside, length) = quoted(text, '\'').ok_or_else(|| unclosed("quote"))?;
            (Token::Literal(Value::text(inside)), length)
        }
        mark @ ('"' | '`') => {
            let (inside, length) = quoted(text, mark).ok_or_else(|| unclosed("quote"))?;
            if inside.is_empty() || inside.contains(char::is_control) {
                return Err(StatementError::new(at, "a name cannot be empty or hold a control character"));
            }
            (Token::Quoted(inside.to_lowercase()), length)
        }
        _ if starts_with_number(text) => {
            let digits = leading_number(text);
            let value =
                number(digits).ok_or_else(|| StatementError::new(at, format!("{} is not a number", quote(digits))))?;
            (Token::Literal(value), digits.len())
        }
        first if first.is_alphabetic() || first == '_' => {
            let length = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
            (Token::Word(text[..length].to_lowercase()), length)
        }
        ':' if text.starts_with("::") => return Err(StatementError::unsupported(at, "`::`", "write CAST(x AS type)")),
        other => {
            let sign = SIGNS.into_iter().find(|sign| text.starts_with(sign));
            let sign = sign.ok_or_else(|| StatementError::new(at, format!("{other:?} means nothing here")))?;
            (Token::Sign(sign), sign.len())
        }
    };
    if let Token::Word(name) | Token::Quoted(name) = &token
        && name.len() > NAME_BYTES_MAX
    {
        return Err(StatementError::new(at, format!("a name may be {NAME_BYTES_MAX} bytes long")));
    }
    Ok((Some(token), length))
}

/// The text between quotes, where a doubled quote stands for one, and the length of it all.
fn quoted(text: &str, mark: char) -> Option<(String, usize)> {
    let mut inside = String::new();
    let mut rest = text.strip_prefix(mark)?;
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

fn starts_with_number(text: &str) -> bool {
    text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit())
}

/// It takes in letters too, so that `1x` is a mistake and not a number with an alias.
fn leading_number(text: &str) -> &str {
    let bytes = text.as_bytes();
    let is_inside = |at: usize| match bytes[at] {
        b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte.is_ascii_alphanumeric() || byte == b'.',
    };
    let length = (1..text.len()).find(|&at| !is_inside(at)).unwrap_or(text.len());
    &text[..length]
}

/// An integer if it can be one, else a finite double.
fn number(digits: &str) -> Option<Value> {
    if let Ok(whole) = digits.parse() {
        return Some(Value::Integer(whole));
    }
    let double: f64 = digits.parse().ok()?;
    double.is_finite().then_some(Value::Double(double))
}
