//! Why a request, or one of its statements, gives no answer.

use millrace_sql::Halt;
use millrace_store::query::QueryError;
use millrace_views::SqlError;

/// No statement of the request is run.
#[derive(Debug, thiserror::Error)]
#[error("error parsing query: {message} at line {line}, char {column}")]
pub struct ParseError {
    message: String,
    line: usize,
    column: usize,
}

impl ParseError {
    /// `at` is in bytes.
    pub(crate) fn new(text: &str, at: usize, message: impl Into<String>) -> ParseError {
        let before = &text[..text.floor_char_boundary(at)];
        ParseError {
            message: message.into(),
            line: before.matches('\n').count() + 1,
            column: before.chars().rev().take_while(|character| *character != '\n').count() + 1,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Error {
    /// The statement cannot be run as it is written.
    Mistake(String),
    Sql(SqlError),
}

pub(crate) type Outcome<T = ()> = Result<T, Error>;

pub(crate) fn unsupported(what: &str, advice: &str) -> String {
    format!("{what} is not supported: {advice}")
}

impl Error {
    /// What the statement's result says, unless the fault is the gateway's.
    pub fn into_message(self) -> Result<String, SqlError> {
        match self {
            Error::Mistake(message) => Ok(message),
            Error::Sql(SqlError::Limit(message)) => Ok(message),
            // The SQL is well formed, but grows with each series whose other fields are tested.
            Error::Sql(error @ SqlError::Statement(_)) => {
                Ok(format!("its SQL cannot be planned ({error}): test fewer fields in WHERE, or GROUP BY more tags"))
            }
            Error::Sql(error) => Err(error),
        }
    }
}

impl From<String> for Error {
    fn from(message: String) -> Error {
        Error::Mistake(message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Error {
        Error::Mistake(message.to_owned())
    }
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Error {
        Error::Sql(error)
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Error {
        Error::Sql(halt.into())
    }
}

impl From<QueryError> for Error {
    fn from(error: QueryError) -> Error {
        Error::Sql(error.into())
    }
}
