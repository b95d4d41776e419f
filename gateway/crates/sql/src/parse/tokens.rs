//! Steps through a statement's tokens for the parser, and words the mistake when one is not what it expects.

use millrace_model::{nearest, quote};

use super::lexer::{Lexeme, Token, tokenize};
use super::unsupported::PHRASES;
use crate::error::StatementError;
use crate::limits::NESTING_MAX;
use crate::syntax::Name;

/// These are names only in quotes.
#[rustfmt::skip]
const RESERVED: [&str; 36] = [
    "and", "as", "asc", "between", "by", "case", "cross", "desc", "distinct", "else", "emit", "end", "for", "from",
    "full", "group", "having", "in", "inner", "is", "join", "left", "like", "limit", "not", "on", "or", "order",
    "partition", "right", "select", "then", "union", "when", "where", "window",
];

pub(super) struct Tokens<'a> {
    text: &'a str,
    /// The last is [`Token::End`], and `next` never goes past it.
    lexemes: Vec<Lexeme>,
    next: usize,
    /// The phrases that were looked for at this token, from which a mistake picks its suggestion.
    tried: Vec<&'static str>,
    nesting: usize,
    /// Whether it is the text of a stored view.
    pub is_stored: bool,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Tokens<'a>, StatementError> {
        Ok(Tokens { text, lexemes: tokenize(text)?, next: 0, tried: Vec::new(), nesting: 0, is_stored: false })
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        self.lexemes.get(self.next + ahead).map_or(&Token::End, |lexeme| &lexeme.token)
    }

    /// Where the next token starts.
    pub fn at(&self) -> usize {
        self.lexemes[self.next].start
    }

    /// What was written from `start` to the end of the last token taken.
    pub fn since(&self, start: usize) -> &'a str {
        let last_taken = &self.lexemes[self.next.saturating_sub(1)];
        &self.text[start..last_taken.end.max(start)]
    }

    pub fn skip(&mut self, count: usize) {
        self.next = (self.next + count).min(self.lexemes.len() - 1);
        self.tried.clear();
    }

    pub fn sees(&self, ahead: usize, wanted: &str) -> bool {
        self.has_at(self.next + ahead, wanted)
    }

    /// Whether one of these words or signs comes next. It is not taken.
    pub fn sees_one_of(&mut self, words: &[&'static str]) -> bool {
        self.tried.extend(words);
        words.iter().any(|word| self.sees(0, word))
    }

    fn has_at(&self, index: usize, wanted: &str) -> bool {
        match self.lexemes.get(index).map(|lexeme| &lexeme.token) {
            Some(Token::Word(word)) => word == wanted,
            Some(Token::Sign(sign)) => *sign == wanted,
            _ => false,
        }
    }

    /// Whether the statement has `word.` anywhere.
    pub fn has_qualifier(&self, word: &str) -> bool {
        (0..self.lexemes.len()).any(|index| self.has_at(index, word) && self.has_at(index + 1, "."))
    }

    /// Reads a part that makes the parser recurse.
    pub fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, StatementError>,
    ) -> Result<T, StatementError> {
        if self.nesting == NESTING_MAX {
            return Err(StatementError::new(self.at(), format!("subqueries are nested more than {NESTING_MAX} deep")));
        }
        self.nesting += 1;
        let part = read(self);
        self.nesting -= 1;
        part
    }

    /// Takes these words or signs, which are separated by spaces, if they all come next.
    pub fn take(&mut self, phrase: &'static str) -> bool {
        let comes_next = phrase.split(' ').enumerate().all(|(ahead, word)| self.sees(ahead, word));
        if comes_next {
            self.skip(phrase.split(' ').count());
        } else {
            self.tried.push(phrase);
        }
        comes_next
    }

    /// Takes a phrase word by word, so that a mistake names the word that is missing.
    pub fn expect(&mut self, phrase: &'static str) -> Result<(), StatementError> {
        for word in phrase.split(' ') {
            if !self.take(word) {
                return Err(self.unexpected(&format!("`{}`", word.to_uppercase())));
            }
        }
        Ok(())
    }

    /// Takes the first of these phrases that comes next.
    pub fn take_one_of(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.take(phrase))
    }

    /// Takes the first of these phrases that comes next, and gives what it stands for.
    pub fn choose<T: Clone>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        for (phrase, meaning) in choices {
            if self.take(phrase) {
                return Some(meaning.clone());
            }
        }
        None
    }

    /// An optional clause: if the first word of `phrase` comes next, the rest must follow, and then what `read` takes.
    pub fn clause<T>(
        &mut self,
        phrase: &'static str,
        read: impl FnOnce(&mut Self) -> Result<T, StatementError>,
    ) -> Result<Option<T>, StatementError> {
        let (first, rest) = phrase.split_once(' ').unwrap_or((phrase, ""));
        if !self.take(first) {
            return Ok(None);
        }
        if !rest.is_empty() {
            self.expect(rest)?;
        }
        read(self).map(Some)
    }

    /// One or more of what `read` takes, with commas between them.
    pub fn list<T>(&mut self, read: impl Fn(&mut Self) -> Result<T, StatementError>) -> Result<Vec<T>, StatementError> {
        let mut all = vec![read(self)?];
        while self.take(",") {
            all.push(read(self)?);
        }
        Ok(all)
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

    /// `expected` says what the name is of, should it be missing.
    pub fn name(&mut self, expected: &str) -> Result<Name, StatementError> {
        self.take_name().ok_or_else(|| self.unexpected(expected))
    }

    pub fn unexpected(&self, expected: &str) -> StatementError {
        if let Some(refusal) = self.unsupported() {
            return refusal;
        }
        let next = &self.lexemes[self.next];
        // A misspelt keyword is taken for an alias, so the word before may be the one at fault.
        let previous = &self.lexemes[self.next.saturating_sub(1)];
        if let Some(mistake) = self.misspelling(next).or_else(|| self.misspelling(previous)) {
            return mistake;
        }
        let found = if next.token == Token::End { "the end".to_owned() } else { quote(self.written(next)) };
        StatementError::new(next.start, format!("expected {expected}, but found {found}"))
    }

    /// The refusal, if the next token is part of a phrase of another dialect, or follows one that passed for an alias.
    fn unsupported(&self) -> Option<StatementError> {
        PHRASES.iter().find_map(|(phrase, name, advice)| {
            let words = phrase.split(' ').count();
            let is_at = |first: &usize| phrase.split(' ').zip(*first..).all(|(word, index)| self.has_at(index, word));
            let first = (self.next.saturating_sub(words)..=self.next).find(is_at)?;
            Some(StatementError::unsupported(self.lexemes[first].start, name, advice))
        })
    }

    /// The mistake, if this is nearly a keyword that was looked for.
    fn misspelling(&self, lexeme: &Lexeme) -> Option<StatementError> {
        let Token::Word(word) = &lexeme.token else { return None };
        let keywords = self.tried.iter().filter_map(|phrase| phrase.split(' ').next());
        // Too many names are near a short keyword by chance.
        let long_keywords = keywords.filter(|keyword| keyword.len() > 3);
        let near = nearest(word, long_keywords).filter(|near| near != word)?;
        let message = format!("`{}` is not understood: did you mean {}?", self.written(lexeme), near.to_uppercase());
        Some(StatementError::new(lexeme.start, message))
    }

    fn written(&self, lexeme: &Lexeme) -> &'a str {
        &self.text[lexeme.start..lexeme.end]
    }
}
