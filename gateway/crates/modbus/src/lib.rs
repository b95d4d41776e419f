//! Modbus in both directions: polls devices over TCP, a serial port, or RTU over TCP, and serves registers to a PLC.
//!
//! One task polls each link, with one request in flight. From the bottom up: `link` gets a reply that can be trusted,
//! `plan` decides which requests to make, `cycle` makes them, `device` turns the replies into readings and posts them
//! to its outbox, and `poller` decides whose turn it is. `server` stands apart from these.
//!
//! Both only read: no request here changes a device, and no client's request changes the gateway.

mod address;
mod backoff;
mod cycle;
mod describe;
mod device;
mod endpoint;
mod error;
mod link;
mod plan;
mod point;
mod poller;
mod probe;
mod profile;
mod server;
mod settings;
#[cfg(test)]
mod tests;
mod warm_up;
mod wire;

pub use address::{Extent, Table, parse_ref};
pub use describe::{describe, sensor_names};
pub use device::retire;
pub use endpoint::Endpoint;
pub use poller::run;
pub use probe::{Interpretation, Probed, ProbedCell, probe};
pub use server::{Binding, Server, ServerSettings};
pub use settings::{LinkSettings, check};
