//! Subscribes to the variables of OPC UA servers, and hands their changes to the writer. It only reads.
//!
//! One task runs each server. async-opcua speaks the protocol. Reconnecting and publishing are done here, since a lost
//! session must become bad readings at once, and the library would hide it.
//!
//! | Module | Job |
//! |---|---|
//! | `security` | Which endpoint to use, whom to trust, and the gateway's own certificate |
//! | `connection` | One session, and requests cut to the server's limits |
//! | `browse` | Finding variables and their units |
//! | `value`, `node` | What a notification means, and the reading and time that it gets |
//! | `nodes` | A server's nodes, which outlive its sessions |
//! | `survey` | Keeping the monitored items in line with the config and the server |
//! | `subscriber` | The task: connect, subscribe, receive, and start again |

mod browse;
mod connection;
mod error;
mod node;
mod nodes;
mod probe;
mod security;
mod settings;
mod subscriber;
mod survey;
#[cfg(test)]
mod tests;
mod value;

pub use error::ClientError;
pub use probe::{ListedNode, Listing, ProbeQuery, probe};
pub use security::{Mode, Policy};
pub use settings::{ServerSettings, check};
pub use subscriber::run;

/// The folder for the gateway's certificate, within the data folder.
pub const FOLDER: &str = "opcua";
