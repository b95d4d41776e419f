//! Millrace: an industrial IoT edge gateway with a time-series store.
//!
//! The stream is the truth and every table is a fold of it. Modules stand on floors, and none imports from a
//! floor above it; `docs/architecture.md` has the map.
//!
//! This library is the inside of the `millrace` binary, exposed for its benchmarks and fuzz targets. Programs are
//! written against the config, the commands and the HTTP and MQTT interfaces, not against it.
#![doc(hidden)]

// Floor 8: arguments and wiring.
pub mod app;
pub mod cli;

// Floor 7: the config file.
pub mod config;

// Floor 6: the edges.
pub mod http;
pub mod modbus;
pub mod mqtt;
pub mod notify;
pub mod uplink;

// Floor 5: SQL at work, on the writer and the read side.
pub mod views;

// Floor 4: the writer and the read side.
pub mod engine;
pub mod query;

// Floor 3: the two verbs.
pub mod derive;
pub mod tables;

// Floor 2: the log, and logic without I/O.
pub mod decode;
pub mod rules;
pub mod sql;
pub mod stream;
pub mod vibration;

// Floor 1: the vocabulary and the seams.
pub mod access;
pub mod disk;
pub mod memory;
pub mod model;
pub mod net;
pub mod status;
