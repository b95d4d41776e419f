//! Keeps a bug from harming more than the piece of work that met it.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A bug that was met, in the words of its panic. The log has its place in the source.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an internal error: {0}")]
pub struct Panic(String);

impl From<Box<dyn Any + Send>> for Panic {
    fn from(payload: Box<dyn Any + Send>) -> Panic {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let words = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Panic(words.map_or_else(|| "see the log".to_owned(), super::quote))
    }
}

impl From<Panic> for io::Error {
    fn from(panic: Panic) -> io::Error {
        io::Error::other(panic)
    }
}

/// Runs `work`, and turns its panic into an error. The caller must then distrust whatever `work` could change.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(work)).map_err(Panic::from)
}
