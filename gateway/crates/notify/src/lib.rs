//! Reaching a person: a webhook for each alert transition, and a heartbeat so that a dead gateway is noticed.
//!
//! A notifier follows the stream from a durable cursor, so delivery is at least once and in order. It decides nothing
//! about alerts, and what it has sent is no part of the stream.

mod heartbeat;
mod message;
mod notifier;
mod places;
mod reminders;
mod settings;
mod template;
mod webhook;

pub use heartbeat::{HeartbeatSettings, heartbeat};
pub use notifier::run;
pub use places::{enrol, forget_all_but};
pub use settings::NotifySettings;
