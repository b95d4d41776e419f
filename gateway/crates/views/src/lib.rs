//! Runs SQL against the store: pull queries, push queries, and the views that are maintained.
//!
//! What a statement means is worked out in `millrace-sql`, which gives a *flow*: operators that rows are fed into.
//! This crate feeds the flows and takes what comes out. It follows the stream as any reader does, so no query can hold
//! up the writer.
//!
//! Only a table made from a stream, and a published stream, are materialized. Other views are written out in the query
//! that reads them.
//!
//! Each layer imports only from those below it.
//!
//! | Layer | Modules |
//! |---|---|
//! | Statements | `pull`, `push`, `show`, `define`, `publish_check`, `backup` |
//! | The handle | `views` |
//! | The views' thread | `worker`, `room`, `running`, `rework`, `publish` |
//! | Feeding a flow | `stream_input`, `table_input` |
//! | The views in force | `catalog`, `materialized` |
//! | What all share | `shared`, `file`, `file_writer`, `layout`, `block` |
//! | Parts | `rows`, `table`, `retention`, `step_size`, `limits`, `error` |

mod alert_log;
mod backup;
mod block;
mod catalog;
mod catalog_history;
mod define;
mod error;
#[cfg(test)]
mod faults;
mod file;
#[cfg(test)]
mod file_tests;
mod file_writer;
mod layout;
mod limits;
mod materialized;
mod publish;
mod publish_check;
mod pull;
mod push;
mod replace;
mod retention;
mod rework;
mod room;
mod rows;
mod running;
mod shared;
mod show;
#[cfg(test)]
mod simulation;
mod step_size;
mod stream_input;
mod table;
mod table_input;
mod views;
mod worker;

pub use backup::restore;
pub use error::SqlError;
pub use file::verify;
pub use pull::{Lacks, Paging, Pulls};
pub use push::{Push, Update};
pub use table::{Key, Named, Table};
pub use views::Views;
