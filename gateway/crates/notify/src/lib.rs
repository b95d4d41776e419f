//! Reaching a person: webhooks and mail about alerts, and a heartbeat so that a dead gateway is noticed.
//!
//! A notifier follows the stream from a durable cursor, so delivery is at least once and in order. It decides nothing
//! about alerts, and what it has sent is no part of the stream.
//!
//! | Module | Job |
//! |---|---|
//! | `notifier` | Reads the stream, keeps the time, and moves the cursors |
//! | `agenda`, `escalations`, `reminders` | Decide what is sent, and when; no I/O |
//! | `message`, `template` | Put it in words |
//! | `channel` | Gets a message to its receiver, by `webhook` or by `mail` |

mod agenda;
mod channel;
mod cursors;
mod escalations;
mod failure;
mod heartbeat;
mod mail;
mod message;
mod notifier;
mod reminders;
mod settings;
mod template;
#[cfg(test)]
mod tests;
mod webhook;

pub use channel::send_test;
pub use cursors::{enrol, forget_all_but};
pub use heartbeat::{HeartbeatSettings, heartbeat};
pub use message::Dashboard;
pub use notifier::run;
pub use settings::NotifySettings;
