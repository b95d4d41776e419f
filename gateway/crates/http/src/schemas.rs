//! The shapes of rows that `query` serializes by hand, for the OpenAPI document. A test holds them to real answers.
#![expect(dead_code, reason = "these types only describe")]

use std::collections::BTreeMap;

use millrace_model::{AlertEvent, Gap, Time};
use utoipa::ToSchema;

#[derive(ToSchema)]
pub struct Table<R> {
    /// Changes when the store is new or restored.
    stream_id: String,
    /// The place in the stream that the rows reflect.
    offset: u64,
    rows: Vec<R>,
    /// There are more rows: ask again with this as `cursor`.
    next: Option<String>,
    /// Retention has taken rows before this time.
    complete_from: Option<Time>,
    /// Of a snapshot: the sensors whose answer retention has taken.
    unknown: Option<Vec<String>>,
    /// Damage that may have taken rows.
    gaps: Option<Vec<Gap>>,
}

#[derive(ToSchema)]
#[schema(rename_all = "snake_case")]
pub enum Quality {
    Good,
    Uncertain,
    Bad,
}

#[derive(ToSchema)]
pub struct Reading {
    sensor: String,
    time: Time,
    /// Null if the quality is bad, and for text.
    #[schema(required)]
    value: Option<f64>,
    quality: Quality,
    offset: u64,
    unit: Option<String>,
    /// Why the quality is not good.
    reason: Option<String>,
    /// What a wrong device clock said.
    claimed_time: Option<Time>,
    /// Of a sensor of type text.
    text: Option<String>,
    /// The value's label among the sensor's `states`.
    state: Option<String>,
    /// In `latest` and a snapshot: true if the reading is older than it should be.
    silent: Option<bool>,
}

#[derive(ToSchema)]
pub struct Bucket {
    sensor: String,
    /// The bucket's start.
    time: Time,
    /// This and the next five are of its readings that are not bad.
    count: Option<u64>,
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    first: Option<f64>,
    last: Option<f64>,
    /// This and the next two were in force at its start.
    value: Option<f64>,
    text: Option<String>,
    state: Option<String>,
    /// Seconds for which a value was in force.
    covered_s: Option<f64>,
    /// The mean over those seconds.
    time_avg: Option<f64>,
    /// Seconds for which it was not 0.
    on_s: Option<f64>,
    /// Steps from 0 to something else.
    starts: Option<u64>,
    /// The sum of its steps. A fall is a wrap with `counter_max`, else a restart from 0.
    increase: Option<f64>,
    /// Null also if it changes within the bucket.
    unit: Option<String>,
    /// `readings`; or, where retention has taken some, `hourly` or `incomplete`, with null for what is not known.
    basis: String,
}

#[derive(ToSchema)]
pub struct Hour {
    sensor: String,
    hour: Time,
    max: f64,
    /// Of the earliest maximum.
    max_time: Time,
    min: f64,
    mean: f64,
    count: u64,
}

#[derive(ToSchema)]
pub struct Waveform {
    sensor: String,
    /// Of the first sample.
    time: Time,
    sample_rate_hz: f64,
    /// A sample times this is in the sensor's unit.
    scale: f64,
    count: u32,
    offset: u64,
    unit: Option<String>,
    claimed_time: Option<Time>,
    boot: Option<u64>,
    sample_index: Option<u64>,
    /// As they were sent; null once evicted, and absent from an event.
    samples: Option<Vec<Option<f64>>>,
}

#[derive(ToSchema)]
pub struct Sensor {
    sensor: String,
    unit: Option<String>,
    tags: BTreeMap<String, String>,
    /// Its `machine` tag, else its name up to the first `/`.
    machine: String,
    /// `text`, or absent for numbers.
    #[schema(rename = "type")]
    kind: Option<String>,
    description: Option<String>,
    /// The labels of whole values.
    states: Option<BTreeMap<String, String>>,
    /// True if it reports only changes.
    on_change: Option<bool>,
    counter_max: Option<u64>,
    silent_after: Option<String>,
    /// True if the gateway computes it from a waveform.
    feature: Option<bool>,
}

#[derive(ToSchema)]
pub struct Tombstone {
    sensor: String,
}

#[derive(ToSchema)]
pub struct Definition {
    /// What kind of thing it is, such as `rule` or `silence`.
    defines: String,
    name: String,
    /// Null drops it.
    body: serde_json::Value,
}

#[derive(ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EventBody {
    Reading(Reading),
    Waveform(Waveform),
    Sensor(Sensor),
    Tombstone(Tombstone),
    Alert(Box<AlertEvent>),
    Definition(Definition),
}

#[derive(ToSchema)]
pub struct Event {
    offset: u64,
    /// By the gateway's clock, which may step back.
    arrived: Time,
    #[serde(flatten)]
    body: EventBody,
}
