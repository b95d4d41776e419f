//! What passes from operator to operator.
//!
//! A stream's rows have no key and are only added. A table's rows are set or deleted by key, and deleting what is not
//! there is harmless.

use millrace_model::{Offset, Time};

use crate::error::Halt;
use crate::plan::Plan;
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

impl Stamp {
    /// What tells its reading from all others, and orders the rows of a stream.
    pub(super) fn identity(&self) -> [Value; 3] {
        [self.sensor.clone(), Value::Time(self.time), Value::Integer(self.offset as i64)]
    }

    pub(super) fn of_identity(identity: &[Value]) -> Option<Stamp> {
        let [sensor, Value::Time(time), Value::Integer(offset)] = identity else { return None };
        Some(Stamp { sensor: sensor.clone(), time: *time, offset: *offset as Offset, arrived: Time::default() })
    }
}

/// Tells apart the rows that a pull query makes of a stream, in the same way each time that it is run.
pub(crate) struct StreamRows {
    /// One reading may give several rows, but only through a join. A join of streams gives them far apart, but always
    /// in the same order. Columns come in an order that changes as the stream is sealed, but keep those rows together.
    comes_by_columns: bool,
    last_offset: Offset,
    serial: i64,
}

impl StreamRows {
    pub fn new(plan: &Plan) -> StreamRows {
        StreamRows { comes_by_columns: plan.column_source().is_some(), last_offset: 0, serial: 0 }
    }

    /// Of the next row.
    pub fn identity(&mut self, stamp: &Stamp) -> [Value; 4] {
        let starts_anew = self.comes_by_columns && stamp.offset != self.last_offset;
        self.serial = if starts_anew { 0 } else { self.serial + 1 };
        self.last_offset = stamp.offset;
        let [sensor, time, offset] = stamp.identity();
        [sensor, time, offset, Value::Integer(self.serial)]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub key: &'a [Value],
    /// `None` deletes.
    pub row: Option<&'a [Value]>,
    pub stamp: &'a Stamp,
}

/// Takes what a flow gives, and may stop it.
pub type Output<'a> = dyn FnMut(Record<'_>) -> Result<(), Halt> + 'a;
