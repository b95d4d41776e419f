//! What can go wrong with a redb file, sorted by what the store does about it.
//!
//! An I/O error may pass, so the work is tried again. Anything else is damage, and the tables are rebuilt from the stream.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use millrace_model::codec::Corrupt;

use crate::disk::Unreadable;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file must be rebuilt from the stream.
    #[error("the table file is damaged: {0}")]
    Damaged(String),
}

impl From<Corrupt> for TableError {
    fn from(_: Corrupt) -> TableError {
        TableError::Damaged("a value fails its checksum".to_owned())
    }
}

impl From<redb::Error> for TableError {
    fn from(error: redb::Error) -> TableError {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        match error {
            redb::Error::Io(error) if Unreadable::of(&error).is_some() => error.into(),
            // These three kinds are how redb reports a file whose content is wrong.
            redb::Error::Io(error) if !matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) => {
                error.into()
            }
            redb::Error::PreviousIo => io::Error::other(error.to_string()).into(),
            other => TableError::Damaged(other.to_string()),
        }
    }
}

macro_rules! through_redb_error {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for TableError {
            fn from(error: redb::$error) -> TableError {
                redb::Error::from(error).into()
            }
        }
    )*};
}
through_redb_error!(StorageError, TableError, TransactionError, CommitError, CompactionError);

pub(super) type Stored<T> = Result<T, TableError>;

/// Turns redb's panic on a damaged file into an error.
pub(super) fn guarded<T>(work: impl FnOnce() -> Stored<T>) -> Stored<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(TableError::Damaged("redb gave up on it".to_owned())))
}
