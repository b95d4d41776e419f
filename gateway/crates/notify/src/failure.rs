//! Why one try at sending failed, by what the sender does next.

use std::time::Duration;

#[derive(Debug)]
pub struct Failure {
    pub why: String,
    pub blame: Blame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// It can be mended at either end, and is waited out. The receiver may ask for a pause.
    Outage(Option<Duration>),
    /// The receiver objects to this message, which must not keep all later ones from their reader.
    Message,
    /// A shorter message may pass.
    Size,
    /// Some recipients have it, and the others never will.
    Recipients,
}

impl Failure {
    pub fn outage(why: String) -> Failure {
        Failure { why, blame: Blame::Outage(None) }
    }
}
