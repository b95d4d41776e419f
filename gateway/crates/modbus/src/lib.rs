//! Polls Modbus devices over TCP, a serial port, or RTU over TCP, and hands their points to the writer.
//!
//! One task runs each link, with one request in flight. From the bottom up: `link` gets a reply that can be trusted,
//! `plan` decides which requests to make, `cycle` makes them, `device` turns the replies into readings, `outbox`
//! gets them stored, and `poller` decides whose turn it is. It only reads: no request here changes a device.

mod address;
mod backoff;
mod cycle;
mod describe;
mod device;
mod endpoint;
mod error;
mod link;
mod outbox;
mod plan;
mod point;
mod poller;
mod probe;
mod profile;
mod settings;
#[cfg(test)]
mod tests;
mod wire;

pub use address::{Extent, Table, parse_ref};
pub use describe::{describe, sensor_names};
pub use endpoint::Endpoint;
pub use poller::run;
pub use probe::probe;
pub use settings::{LinkSettings, check};
