//! Whole-system tests. They are one program, so that they are linked once and run side by side.
//!
//! Each file takes one thing that users do, and each test's name is a sentence that holds of the product. A test starts
//! its own gateway and servers with the harness in `tests/src`, and waits for conditions with `wait_for`. What needs no
//! running binary is a unit test, in a module `tests` beside the code.

mod access;
mod alarms;
mod alerts;
mod answers;
mod commands;
mod corrections;
mod faults;
mod feeds;
mod files;
mod formats;
mod fragments;
mod history;
mod imports;
mod influxql;
mod ingest;
mod limits;
mod manual;
mod mapping;
mod modbus;
mod notify;
mod plant;
mod proxy;
mod reload;
mod simulator;
mod sql;
mod store;
mod uplink;
mod vibration;

use std::collections::BTreeMap;

use serde_json::Value;

const HOT: &str = "[[rule]]\nname = 'hot'\nmatch = '*/temp'\nkind = 'threshold'\nabove = 80\ndeadband = 2\n";

fn table<const N: usize>(values: [(&str, f64); N]) -> BTreeMap<String, f64> {
    values.map(|(sensor, value)| (sensor.to_owned(), value)).into()
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

/// A `[[token]]` whose secret is its name and `-secret`.
fn token(name: &str, role: &str) -> String {
    format!("[[token]]\nname = '{name}'\nsecret = '{name}-secret'\nrole = '{role}'\n")
}
