//! What is wrong with a statement, and why a running one stops.

use millrace_memory::Exhausted;
use millrace_model::nearest;

/// A statement cannot be run as it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatementError {
    /// In bytes from the statement's start.
    pub at: usize,
    pub message: String,
}

impl StatementError {
    pub fn new(at: usize, message: impl Into<String>) -> StatementError {
        StatementError { at, message: message.into() }
    }

    /// Names what the dialect lacks, with the nearest way to ask it.
    pub fn unsupported(at: usize, what: &str, advice: &str) -> StatementError {
        StatementError::new(at, format!("{what} is not supported: {advice}"))
    }

    /// Suggests the nearest of the `known` names, or else lists them.
    pub fn unknown<'a>(at: usize, what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> StatementError {
        let known = Vec::from_iter(known);
        let advice = match nearest(word, known.iter().copied()) {
            Some(near) => format!(": did you mean `{near}`?"),
            None if (1..=24).contains(&known.len()) => format!(": there are {}", known.join(", ")),
            None => String::new(),
        };
        StatementError::new(at, format!("there is no {what} `{word}`{advice}"))
    }

    /// The message with its line and column, and below it that part of the statement with a mark.
    pub fn explain(&self, statement: &str) -> String {
        const CONTEXT_CHARS: usize = 50;
        let (before, after) = statement.split_at(statement.floor_char_boundary(self.at));
        let line = before.matches('\n').count() + 1;
        let line_before = before.rsplit('\n').next().unwrap_or_default();
        let line_after = after.lines().next().unwrap_or_default();
        let column = line_before.chars().count();

        let left = line_before.chars().skip(column.saturating_sub(CONTEXT_CHARS));
        let right = line_after.chars().take(CONTEXT_CHARS);
        // A tab would shift the mark, and an escape would reach the user's terminal.
        let shown = String::from_iter(left.chain(right).map(|c| if c.is_control() { ' ' } else { c }));
        let indent = " ".repeat(column.min(CONTEXT_CHARS));
        format!("{} (line {line}, column {})\n  {shown}\n  {indent}^", self.message, column + 1)
    }
}

/// Why a flow stops before its input ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    /// Whoever takes the output has all the rows it wants.
    Enough,
    Cancelled,
    /// The message names the limit.
    Limit(String),
    /// Other work holds the memory that it needs.
    NoRoom(Exhausted),
}

impl Halt {
    /// The state of its operators has outgrown `bytes_max`.
    pub fn state(bytes_max: usize) -> Halt {
        let advice = "narrow it with WHERE, group more coarsely, or give it a shorter GRACE PERIOD";
        Halt::Limit(format!("the query needs more than {} KiB of state: {advice}", bytes_max >> 10))
    }
}
