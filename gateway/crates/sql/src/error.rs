//! What is wrong with a statement, and why a running one stops.

use millrace_memory::Exhausted;
use millrace_model::nearest;

/// A statement cannot be run as it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// In bytes from the statement's start.
    pub at: usize,
    pub message: String,
}

pub(super) type Checked<T> = Result<T, Mistake>;

impl Mistake {
    pub fn new(at: usize, message: impl Into<String>) -> Mistake {
        Mistake { at, message: message.into() }
    }

    /// Suggests the nearest of the `known` names, or else lists them.
    pub fn unknown<'a>(at: usize, what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Mistake {
        let known = Vec::from_iter(known);
        let advice = match nearest(word, known.iter().copied()) {
            Some(near) => format!(": did you mean `{near}`?"),
            None if (1..=24).contains(&known.len()) => format!(": there are {}", known.join(", ")),
            None => String::new(),
        };
        Mistake::new(at, format!("there is no {what} `{word}`{advice}"))
    }

    /// The message with its line and column, and below it that part of the statement with a mark.
    pub fn explain(&self, statement: &str) -> String {
        const CONTEXT_CHARS: usize = 50;
        let (before, after) = statement.split_at(statement.floor_char_boundary(self.at));
        let start = before.rsplit('\n').next().unwrap_or_default();
        let (line, column) = (before.matches('\n').count() + 1, start.chars().count());
        let end = after.lines().next().unwrap_or_default().chars().take(CONTEXT_CHARS);
        let shown = start.chars().skip(column.saturating_sub(CONTEXT_CHARS)).chain(end);
        let shown = String::from_iter(shown.map(|c| if c.is_control() { ' ' } else { c }));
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
    pub fn state(bytes_max: usize) -> Halt {
        let advice = "narrow it with WHERE, group more coarsely, or give it a shorter GRACE PERIOD";
        Halt::Limit(format!("the query needs more than {} KiB of state: {advice}", bytes_max >> 10))
    }
}

pub(super) type Flowed = Result<(), Halt>;
