//! All that an operator sees of its flow: somewhere to send rows, and the context that all operators share.

use super::record::{Record, Stamp};
use crate::error::Halt;
use crate::value::{Row, Value};

/// After so many rows, the flow asks whether it is to go on.
const WORK_PER_CHECK: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The input ends. Tables are fed whole, last source first, with a flush after each.
    Pull,
    Push,
    /// As a push query, but the output is stored, so a window's state may go while its row stays.
    View,
}

pub(super) struct Context {
    pub mode: Mode,
    /// Scratch space for evaluating expressions.
    pub stack: Row,
    /// Rows handled, which paces the checks for an interruption and of the state's size.
    pub work: u64,
    /// Rows that came too late for a window.
    pub late: u64,
    pub interrupt: Box<dyn Fn() -> Result<(), Halt> + Send>,
}

impl Context {
    pub fn new(mode: Mode) -> Context {
        Context { mode, stack: Row::new(), work: 0, late: 0, interrupt: Box::new(|| Ok(())) }
    }
}

/// The steps after an operator. It is a trait so that operators need not know of one another.
pub(super) trait Downstream {
    fn context(&mut self) -> &mut Context;

    /// Returns once every later step has dealt with the record.
    fn send(&mut self, record: Record<'_>) -> Result<(), Halt>;

    /// Sets or deletes a table's row.
    fn set(&mut self, key: &[Value], row: Option<&[Value]>) -> Result<(), Halt> {
        self.send(Record { key, row, stamp: &Stamp::default() })
    }

    fn stack(&mut self) -> &mut Row {
        &mut self.context().stack
    }

    /// Any loop that may run long without sending must call this, or its query could not be cancelled.
    fn count_work(&mut self) -> Result<(), Halt> {
        let context = self.context();
        context.work += 1;
        if context.work.is_multiple_of(WORK_PER_CHECK) { (context.interrupt)() } else { Ok(()) }
    }
}
