//! Answers and their rows, and the JSON that each is everywhere: over HTTP, in SSE, and on an uplink.
//!
//! The field names here are the public interface. No stored format depends on them.

use std::sync::Arc;

use millrace_model::{
    Body, Changelog, Event, Extremes, Gap, Offset, Reading, Samples, SensorInfo, Span, StreamId, Text, Time, WaveBlock,
};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::tables::{Hourly, SensorRow, State};

#[derive(Clone, Debug, Serialize)]
pub struct Answer<R> {
    pub stream_id: StreamId,
    /// The offset that the rows reflect.
    pub offset: Offset,
    pub rows: Vec<R>,
    /// The page token that leads to the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// Retention has taken rows before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complete_from: Option<Time>,
    /// Of a snapshot: the sensors whose answer retention has taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown: Option<Vec<Arc<str>>>,
    /// Damage that may have taken rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

impl<R> Answer<R> {
    pub(super) fn new(state: &State, rows: Vec<R>) -> Answer<R> {
        Answer::at(state.stream_id, state.tables.offset, rows)
    }

    pub fn at(stream_id: StreamId, offset: Offset, rows: Vec<R>) -> Answer<R> {
        Answer { stream_id, offset, rows, next: None, complete_from: None, unknown: None, gaps: Vec::new() }
    }

    /// Adds those of `gaps` that may have held something in `span`.
    pub(super) fn add_gaps(&mut self, gaps: Vec<Gap>, span: Span) {
        for gap in gaps {
            if gap.first_offset <= self.offset && gap.times().overlaps(span) {
                gap.add_to(&mut self.gaps);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReadingRow {
    pub sensor: Arc<SensorInfo>,
    pub reading: Reading,
    /// Of a text reading, unless damage has taken it.
    pub text: Option<Text>,
    /// Only a row of `latest` or of a snapshot can be.
    pub silent: bool,
}

impl ReadingRow {
    pub fn latest(row: &SensorRow) -> Option<ReadingRow> {
        row.latest().map(|&reading| ReadingRow::new(row.info.clone(), reading, row.last_text.clone()))
    }

    pub fn new(sensor: Arc<SensorInfo>, reading: Reading, text: Option<Text>) -> ReadingRow {
        ReadingRow { sensor, reading, text, silent: false }
    }

    /// Not generic, so that it is compiled here, for speed, and not in a crate that is built for size.
    pub fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(out, self)
    }
}

fn optional<M: SerializeMap>(map: &mut M, key: &'static str, value: Option<impl Serialize>) -> Result<(), M::Error> {
    value.map_or(Ok(()), |value| map.serialize_entry(key, &value))
}

fn reading_fields<M: SerializeMap>(
    map: &mut M,
    sensor: &SensorInfo,
    reading: &Reading,
    text: Option<&Text>,
) -> Result<(), M::Error> {
    map.serialize_entry("sensor", &sensor.name)?;
    map.serialize_entry("time", &reading.time)?;
    map.serialize_entry("value", &reading.value())?;
    map.serialize_entry("quality", reading.quality.as_str())?;
    optional(map, "text", text)?;
    optional(map, "state", sensor.state(reading))?;
    optional(map, "unit", sensor.unit_at(reading.offset))?;
    optional(map, "reason", reading.quality.reason().map(|reason| reason.as_str()))?;
    optional(map, "claimed_time", reading.claimed)
}

fn block_fields<M: SerializeMap>(map: &mut M, sensor: &SensorInfo, block: &WaveBlock) -> Result<(), M::Error> {
    map.serialize_entry("sensor", &sensor.name)?;
    map.serialize_entry("time", &block.time)?;
    map.serialize_entry("sample_rate_hz", &block.sample_rate_hz)?;
    map.serialize_entry("scale", &block.scale)?;
    map.serialize_entry("count", &block.count)?;
    optional(map, "unit", sensor.unit_at(block.offset))?;
    optional(map, "claimed_time", block.claimed)?;
    optional(map, "boot", block.counter.map(|counter| counter.boot))?;
    optional(map, "sample_index", block.counter.map(|counter| counter.sample_index))
}

fn catalog_fields<M: SerializeMap>(map: &mut M, sensor: &SensorInfo) -> Result<(), M::Error> {
    map.serialize_entry("sensor", &sensor.name)?;
    map.serialize_entry("unit", &sensor.meta.unit)?;
    map.serialize_entry("tags", &sensor.meta.tags)?;
    map.serialize_entry("machine", sensor.machine())?;
    let meta = &sensor.meta;
    optional(map, "type", meta.is_text().then_some("text"))?;
    optional(map, "description", meta.description.as_ref())?;
    optional(map, "states", meta.states.as_ref())?;
    optional(map, "on_change", meta.is_on_change().then_some(true))?;
    optional(map, "counter_max", meta.counter_max)?;
    optional(map, "silent_after", meta.silent_after)?;
    optional(map, "feature", sensor.feature.then_some(true))
}

impl Serialize for ReadingRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        reading_fields(&mut map, &self.sensor, &self.reading, self.text.as_ref())?;
        optional(&mut map, "silent", self.silent.then_some(true))?;
        map.serialize_entry("offset", &self.reading.offset)?;
        map.end()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CatalogRow(pub Arc<SensorInfo>);

impl Serialize for CatalogRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        catalog_fields(&mut map, &self.0)?;
        map.end()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HourlyRow {
    pub sensor: Arc<str>,
    pub hour: Time,
    pub max: f64,
    pub max_time: Time,
    pub min: f64,
    pub mean: f64,
    pub count: u64,
}

impl HourlyRow {
    /// What serde makes of it. A page has thousands of rows, and so the keys and times are not searched for escapes.
    pub fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        out.extend_from_slice(br#"{"sensor":"#);
        serde_json::to_writer(&mut *out, &self.sensor)?;
        out.extend_from_slice(br#","hour":"#);
        self.hour.write_json(out);
        out.extend_from_slice(br#","max":"#);
        serde_json::to_writer(&mut *out, &self.max)?;
        out.extend_from_slice(br#","max_time":"#);
        self.max_time.write_json(out);
        out.extend_from_slice(br#","min":"#);
        serde_json::to_writer(&mut *out, &self.min)?;
        out.extend_from_slice(br#","mean":"#);
        serde_json::to_writer(&mut *out, &self.mean)?;
        out.extend_from_slice(br#","count":"#);
        serde_json::to_writer(&mut *out, &self.count)?;
        out.push(b'}');
        Ok(())
    }

    pub(super) fn new(sensor: Arc<str>, hour: i32, row: &Hourly) -> HourlyRow {
        let Extremes { min, max } = row.extremes;
        HourlyRow {
            sensor,
            hour: Time::from_hour(hour),
            max: max.value,
            max_time: max.time,
            min,
            mean: row.mean(),
            count: row.count,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct WaveformRow {
    pub sensor: Arc<SensorInfo>,
    pub block: WaveBlock,
    /// `None` once evicted, or if damaged.
    pub samples: Option<Samples>,
}

impl Serialize for WaveformRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        block_fields(&mut map, &self.sensor, &self.block)?;
        map.serialize_entry("offset", &self.block.offset)?;
        map.serialize_entry("samples", &self.samples)?;
        map.end()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventRow {
    pub event: Event,
    /// The sensor of a reading, waveform or tombstone, as the catalog has it now.
    pub sensor: Option<Arc<SensorInfo>>,
}

impl EventRow {
    pub fn sensor_name(&self) -> Option<&str> {
        match &self.event.body {
            Body::Change(Changelog::Alert(event)) => Some(&event.alert.sensor),
            _ => self.sensor.as_ref().map(|sensor| &*sensor.name),
        }
    }
}

/// The fields that follow an event's offset, kind and arrival.
struct EventFields<'a>(&'a EventRow);

impl Serialize for EventFields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Body::Change(Changelog::Alert(event)) = &self.0.event.body {
            return event.serialize(serializer);
        }
        let mut map = serializer.serialize_map(None)?;
        match (&self.0.event.body, &self.0.sensor) {
            (Body::Reading(_, reading), Some(sensor)) => {
                reading_fields(&mut map, sensor, reading, self.0.event.text.as_ref())?
            }
            (Body::Waveform(_, block), Some(sensor)) => block_fields(&mut map, sensor, block)?,
            (Body::Change(Changelog::Sensor(sensor)), _) => catalog_fields(&mut map, sensor)?,
            (Body::Change(Changelog::Definition(definition)), _) => {
                map.serialize_entry("defines", &definition.kind)?;
                map.serialize_entry("name", &definition.name)?;
                map.serialize_entry("body", &definition.body)?;
            }
            _ => map.serialize_entry("sensor", &self.0.sensor_name())?,
        }
        map.end()
    }
}

impl Serialize for EventRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Whole<'a> {
            offset: Offset,
            kind: &'static str,
            arrived: Time,
            #[serde(flatten)]
            fields: EventFields<'a>,
        }
        let Event { offset, arrived, body, .. } = &self.event;
        Whole { offset: *offset, kind: body.kind().as_str(), arrived: *arrived, fields: EventFields(self) }
            .serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hourly_row_is_written_as_serde_writes_it() {
        let times = [Time::MIN, Time(0), Time(1_772_442_000_120_000_000), Time::MAX];
        for (max_time, value) in times.into_iter().zip([0.0, -1e308, 36.4, 5e-324]) {
            let row = HourlyRow::new("a \"ö\"\\".into(), max_time.hour(), &Hourly::of(max_time, value));
            let row = HourlyRow { min: -2.0, mean: 0.1, ..row };
            let mut written = Vec::new();
            row.write_json(&mut written).unwrap();
            assert_eq!(String::from_utf8(written).unwrap(), serde_json::to_string(&row).unwrap());
        }
    }
}
