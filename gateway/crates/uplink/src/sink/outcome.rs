//! What comes of sending records, whatever the far end.

use std::time::Duration;

use crate::record::SetAside;

/// Nothing may be skipped: the same records are to be sent again.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    /// How long the far end asks to be left alone.
    pub retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(message: String) -> Failure {
        Failure { message, retry_after: None }
    }
}

/// What a send cost and what it left out, whether or not it succeeded.
#[derive(Debug, Default)]
pub struct Tally {
    pub bytes: usize,
    pub set_aside: Vec<SetAside>,
}
