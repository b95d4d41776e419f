//! Bytes to readings. Nothing here opens a file or a socket, or reads a clock: time is an argument.
//!
//! [`Decoder`] reads MQTT messages. The functions here read HTTP bodies. Each appends one message to a [`Batch`] and
//! counts there what it could not read. Judging a live device's clock is left to the writer. A panic rejects the
//! message that caused it, and nothing else.

// The tests include the fuzz targets, which know this crate by its name.
#[cfg(test)]
extern crate self as millrace_decode;

pub mod calendar;
pub mod csv;
mod decoder;
mod describe;
mod digits;
mod epoch;
mod forwarded;
mod frame;
mod json;
mod line;
mod lone_value;
mod map;
mod packed;
mod panics;
mod plain;
pub mod point;
mod pubsub;
pub mod recording;
mod restamp;
mod senml;
mod sink;
mod sparkplug;
#[cfg(test)]
mod tests;
pub mod text;
pub mod topic;

use std::time::Duration;

pub use decoder::{Decoder, Message, Outcome};
pub use describe::describe;
pub use epoch::Precision;
pub use json::is_indented as is_indented_json;
pub use map::MapSettings;
use millrace_model::{Batch, Time};
pub use panics::{Panicked, contain};
pub use restamp::with_exact_times;
use sink::Sink;
pub use sparkplug::StoredMetric;

/// Reads a number, JSON or binary frames. `topic` names the sensor unless the payload does.
///
/// Returns the reason for the first rejection.
pub fn default_mapping(payload: &[u8], topic: Option<&str>, batch: &mut Batch) -> Option<String> {
    let mut sink = Sink::for_body(batch, payload, None);
    sink.contain(|sink| plain::decode(payload, topic, sink));
    sink.finish()
}

/// Reads InfluxDB's line protocol. Without a `precision`, a timestamp's size gives its unit.
///
/// Returns the reason for the first rejection.
pub fn line_protocol(payload: &[u8], precision: Option<Precision>, batch: &mut Batch) -> Option<String> {
    let mut sink = Sink::new(batch);
    sink.contain(|sink| line::decode(payload, line::LineRules { precision, ..Default::default() }, sink));
    sink.finish()
}

/// Reads SenML's JSON form. The message's topic names the sensor of a record that has no name.
///
/// With `backfill_until`, the batch becomes a backfill. Returns the reason for the first rejection.
pub fn senml_pack(message: Message<'_>, backfill_until: Option<Time>, batch: &mut Batch) -> Option<String> {
    let mut sink = Sink::for_body(batch, message.payload, backfill_until);
    sink.contain(|sink| senml::decode(message, "", sink));
    sink.finish()
}

/// The latest time that a backfill may have. There is none while the gateway's own clock is not set.
pub fn backfill_until(now: Time, max_future: Duration) -> Time {
    if now < Time::GATEWAY_CLOCK_MIN { Time::MAX } else { now.plus(max_future) }
}

/// As [`default_mapping`], but the batch becomes a backfill: what has no time, or a wrong one, is rejected by its line.
pub fn backfill(payload: &[u8], topic: Option<&str>, until: Time, batch: &mut Batch) -> Option<String> {
    let mut sink = Sink::for_backfill(batch, until);
    sink.contain(|sink| plain::decode(payload, topic, sink));
    sink.finish()
}

/// Reads CSV or TSV, and makes the batch a backfill. `until` comes from [`backfill_until`].
pub fn csv_table(payload: &[u8], options: csv::Options, until: Time, batch: &mut Batch) -> Option<String> {
    let mut sink = Sink::for_backfill(batch, until);
    sink.contain(|sink| csv::decode(payload, options, sink));
    sink.finish()
}
