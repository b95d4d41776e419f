//! Millrace: an industrial IoT edge gateway with a time-series store.
//!
//! The stream is the truth and every table is a fold of it. This package holds the commands, the config file and the
//! wiring. The work is done by the crates under `crates/`; `docs/architecture.md` has the map.
//!
//! This library is the inside of the `millrace` binary, exposed for its tests and benchmarks. Programs are written
//! against the config, the commands and the HTTP and MQTT interfaces, not against it.
#![doc(hidden)]

pub mod app;
pub mod cli;
pub mod config;

pub use millrace_decode as decode;
pub use millrace_derive as derive;
pub use millrace_derive::{rules, vibration};
pub use millrace_http as http;
pub use millrace_memory as memory;
pub use millrace_modbus as modbus;
pub use millrace_model as model;
pub use millrace_mqtt as mqtt;
pub use millrace_net as net;
pub use millrace_net::access;
pub use millrace_notify as notify;
#[cfg(feature = "opcua")]
pub use millrace_opcua as opcua;
pub use millrace_sql as sql;
pub use millrace_status as status;
pub use millrace_store::{disk, engine, query, stream, tables};
pub use millrace_uplink as uplink;
pub use millrace_views as views;
