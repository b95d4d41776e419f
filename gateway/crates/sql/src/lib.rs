//! The SQL dialect: text to a [`Statement`], a statement to a [`Plan`], and a plan to a running [`Flow`].
//!
//! One set of operators serves pull queries, push queries and views; they differ only in what feeds the flow and what
//! takes its output, which is left to `views`. Nothing here does I/O or reads a clock.
//!
//! Expressions are flat lists in postfix order, so nothing that handles one recurses, however deep it is.

mod allowance;
mod error;
mod expr;
mod flow;
mod function;
mod parse;
mod plan;
mod stored;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

pub use allowance::Allowance;
pub use error::{Halt, Mistake};
pub use flow::{Flow, Mode, Output, Ranking, Record, Stamp};
/// For [`stored_fields`].
pub use millrace_model::codec;
pub use parse::{parse, statement_end};
pub use plan::{Catalog, Column, Plan, Relation, Source, plan, reading_row, set_reading};
pub use stored::Stored;
pub(crate) use syntax::Emit;
pub use syntax::{Create, Name, Select, Shape, Statement};
pub use value::{Row, Type, Value, row_bytes};

pub const STATEMENT_BYTES_MAX: usize = 64 << 10;
/// How deep an expression may be nested or chained.
const DEPTH_MAX: usize = 1000;
/// How deep subqueries and views may be nested.
const NESTING_MAX: usize = 16;
