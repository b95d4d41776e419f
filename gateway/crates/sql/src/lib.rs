//! The SQL dialect: text to a [`Statement`], a statement to a [`Plan`], and a plan to a running [`Flow`].
//!
//! One set of operators serves pull queries, push queries and views; they differ only in what feeds the flow and what
//! takes its output, which is left to `views`. Nothing here does I/O or reads a clock.
//!
//! The modules are layers, and each uses only those in the rows above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `footprint` | what collections take in memory |
//! | `error`, `limits`, `value` | the vocabulary |
//! | `allowance`, `stored` | a query's part of the memory budget, and its state as bytes |
//! | `expr` | operations and functions, and their evaluation over a row |
//! | `syntax` | a statement as it was written |
//! | `parse` | text to syntax |
//! | `plan` | syntax to steps, with names looked up and types checked |
//! | `flow` | the steps at work: rows in, rows and changes out |
//! | `pull` | a pull query's plans, run one into the other |
//!
//! Expressions are flat lists in postfix order, so nothing that handles one recurses, however deep it is.

mod allowance;
mod error;
mod expr;
mod flow;
mod footprint;
mod limits;
mod parse;
mod plan;
mod pull;
mod stored;
pub mod syntax;
#[cfg(test)]
mod tests;
mod value;

pub use allowance::Allowance;
pub use error::{Halt, StatementError};
pub use flow::{Flow, Mode, Output, Ranking, Record, Stamp, WantedValues};
pub use limits::STATEMENT_BYTES_MAX;
/// For [`stored_fields`].
pub use millrace_model::codec;
pub use parse::{parse, parse_stored, statement_end};
pub use plan::{
    AlertLog, Catalog, Clock, Column, EDITION, FIRST_EDITION, Plan, Relation, Source, plan, reading_row, set_labels,
    set_reading,
};
pub use pull::{Inputs, Pull};
pub use stored::Stored;
pub use syntax::{Create, Name, Select, Shape, Statement};
pub use value::{Row, Type, Value, printed_row_bytes, row_bytes};
