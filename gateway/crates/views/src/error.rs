//! Why a statement gives no answer, by what its sender can do about it.

use millrace_model::Panic;
use millrace_sql::{Halt, StatementError};
use millrace_store::engine::StoreError;
use millrace_store::query::QueryError;
use millrace_store::tables::TableError;

#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    /// Explain it against the statement's text.
    #[error("{}", .0.message)]
    Statement(StatementError),
    /// It must ask for less.
    #[error("{0}")]
    Limit(String),
    /// Try again later.
    #[error("{0}")]
    Busy(String),
    #[error("the query was cancelled")]
    Cancelled,
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Panic(#[from] Panic),
    #[error("the views' file cannot be used: {0}")]
    File(#[from] TableError),
}

pub(super) type SqlResult<T = ()> = Result<T, SqlError>;

impl From<StatementError> for SqlError {
    fn from(mistake: StatementError) -> SqlError {
        SqlError::Statement(mistake)
    }
}

impl From<Halt> for SqlError {
    fn from(halt: Halt) -> SqlError {
        match halt {
            Halt::Limit(message) => SqlError::Limit(message),
            Halt::NoRoom(exhausted) => SqlError::Busy(exhausted.to_string()),
            Halt::Enough | Halt::Cancelled => SqlError::Cancelled,
        }
    }
}
