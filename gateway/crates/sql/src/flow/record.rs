//! What passes from operator to operator.
//!
//! A stream's rows have no key and are only added. A table's rows are set or deleted by key, and deleting what is not
//! there is harmless.

use millrace_model::{Offset, Time};

use crate::error::Halt;
use crate::stored_fields;
use crate::value::Value;

/// The reading that a stream's row comes from. A table's rows have the default.
#[derive(Clone, Debug, Default)]
pub struct Stamp {
    pub sensor: Value,
    pub time: Time,
    pub offset: Offset,
    /// By the gateway's clock, where `time` may be by the sensor's.
    pub arrived: Time,
}
stored_fields!(Stamp: sensor, time, offset, arrived);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub key: &'a [Value],
    /// `None` deletes.
    pub row: Option<&'a [Value]>,
    pub stamp: &'a Stamp,
}

/// Takes what a flow gives, and may stop it.
pub type Output<'a> = dyn FnMut(Record<'_>) -> Result<(), Halt> + 'a;
