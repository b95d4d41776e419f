//! Reaching a person: a webhook for each alert transition, and a heartbeat so that a dead gateway is noticed.
//!
//! A notifier follows the stream from a durable cursor, so delivery is at least once and in order. It decides nothing
//! about alerts, and what it has sent is no part of the stream.

mod cursors;
mod heartbeat;
mod message;
mod notifier;
mod reminders;
mod settings;
mod template;
mod webhook;

pub use cursors::{enrol, forget_all_but};
pub use heartbeat::{HeartbeatSettings, heartbeat};
pub use notifier::run;
pub use settings::NotifySettings;
