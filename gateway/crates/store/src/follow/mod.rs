//! Keeping up with the store: the stream from a durable cursor, and a table whole and then its changes.
//!
//! Nothing is pushed and nothing is queued. A consumer holds an offset and reads on from it when it is ready, so a
//! slow one costs no memory and never holds up the writer. Eviction may overtake it, and then it is told of the gap.
//!
//! | Type | Job |
//! |---|---|
//! | [`DurableCursor`] | The offset up to which a named consumer has finished, across restarts |
//! | [`Follower`] | Reads on from such a cursor, and shows gaps and failed reads on the consumer's source |
//! | [`Autosave`] | Writes cursors to disk now and then |
//! | [`TableFeed`] | A table whole, in [`Pages`], then the rows that have changed since an offset |
//!
//! A cursor is saved after the work that it stands for, so delivery is at least once. That is not enough for a
//! materialized view, which must count each event once: it stores its cursor in one transaction with its rows.

mod autosave;
mod cursor;
mod follower;
mod pages;
mod table;
#[cfg(test)]
mod tests;

pub use autosave::Autosave;
pub use cursor::{DurableCursor, forget_cursors, register_cursor};
pub use follower::{Delivery, Follower, StartError};
pub use pages::Pages;
pub use table::{AlertFeed, CatalogFeed, HourlyFeed, LatestFeed, TableFeed, TableUpdate};
