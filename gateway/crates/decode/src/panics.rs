//! A panic while decoding is a defect of ours, and must cost no more than the message that met it.
//!
//! Every way in goes through [`contain`]. That is sound because nothing shared is left half changed: the sink takes
//! back what the message had added, and a Sparkplug node or a line cache is out of its map while it is worked on, so
//! the unwinding drops it. A node that is forgotten is asked for a rebirth.

use millrace_model::{Panic, catch_panic};

/// The reason for the rejection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("decoding failed with {0}")]
pub struct Panicked(Panic);

pub fn contain<T>(decode: impl FnOnce() -> T) -> Result<T, Panicked> {
    catch_panic(decode).map_err(Panicked)
}

/// In unit tests, decoding this value panics, whichever format carried it.
#[cfg(test)]
pub const TRIPWIRE: f64 = 7_654_321_987.0;

#[cfg(test)]
pub(super) fn trip(value: f64) {
    assert!(value != TRIPWIRE, "tripped by\x1b{value}");
}
