//! Turns what the store has into records: JSON as in `/events` for Kafka and MQTT, or else line protocol.

use std::sync::Arc;

use bytes::Bytes;
use millrace_model::{Body, Changelog, Gap, MESSAGE_BYTES_MAX, Offset, Samples};
use millrace_store::query::{CatalogRow, EventRow, HourlyRow};
use millrace_store::tables::CorrectionRecord;
use serde::Serialize;
use serde_json::json;

use super::line::Lines;
use super::record::{Record, SetAside, Topic};
use super::settings::{Protocol, UplinkSettings};

/// `Ok(None)` for what this protocol has no form for.
pub type Encoded = Result<Option<Record>, SetAside>;

/// A row with fields added behind its own.
#[derive(Serialize)]
struct With<A, B> {
    #[serde(flatten)]
    row: A,
    #[serde(flatten)]
    more: B,
}

#[derive(Serialize)]
struct SampleField<'a> {
    samples: Option<&'a Samples>,
}

pub struct Encoder {
    lines: Option<Lines>,
    gateway: Arc<str>,
    sensor_prefix: String,
    /// The prefix as it stands inside a JSON string.
    escaped_prefix: String,
    /// What replaces the closing brace of every JSON record.
    signature: String,
}

impl Encoder {
    pub fn new(settings: &UplinkSettings, gateway: &str, stream_id: &str) -> Result<Encoder, String> {
        let quoted = json!(settings.sensor_prefix).to_string();
        Ok(Encoder {
            lines: (settings.protocol()? == Protocol::Influx).then(|| Lines::new(&settings.tags)).transpose()?,
            gateway: gateway.into(),
            sensor_prefix: settings.sensor_prefix.clone(),
            escaped_prefix: quoted[1..quoted.len() - 1].to_owned(),
            signature: format!(",\"stream_id\":\"{stream_id}\",\"gateway\":{}}}", json!(gateway)),
        })
    }

    /// `samples` are those of a waveform, unless they have been evicted.
    pub fn event(&self, row: &EventRow, samples: Option<&Samples>) -> Encoded {
        let body = &row.event.body;
        let offset = row.event.offset;
        if let Body::Change(Changelog::Definition(definition)) = body {
            return CorrectionRecord::of_sensor(definition).map_or(Ok(None), |record| self.correction(record, offset));
        }
        let (topic, sensor) = match (body, &row.sensor) {
            (Body::Change(Changelog::Alert(event)), _) => (Topic::Alerts, &event.alert.sensor.as_str().into()),
            (Body::Reading(..), Some(sensor)) => (Topic::Readings, &sensor.name),
            (Body::Waveform(..), Some(sensor)) => (Topic::Waveforms, &sensor.name),
            (Body::Change(_), Some(sensor)) => (Topic::Sensors, &sensor.name),
            (_, None) => return Ok(None),
        };
        let is_tombstone = matches!(body, Body::Change(Changelog::Tombstone(_)));
        let record = Record { is_tombstone, ..self.blank(topic, sensor, offset) };
        fill(record, |sensor, out| match (&self.lines, body) {
            (None, Body::Waveform(..)) => self.json(&With { row, more: SampleField { samples } }, out),
            (None, _) => self.json(row, out),
            (Some(lines), Body::Reading(_, reading)) => {
                let state = row.sensor.as_ref().and_then(|info| info.state(reading));
                lines.reading(sensor, reading, (row.event.text.as_ref(), state), out)
            }
            (Some(lines), Body::Waveform(_, block)) => {
                lines.waveform(sensor, (block, samples.ok_or("its samples have been evicted")?), MESSAGE_BYTES_MAX, out)
            }
            (Some(lines), Body::Change(Changelog::Alert(event))) => lines.alert(sensor, event, out),
            (Some(_), Body::Change(_)) => Ok(()),
        })
    }

    /// What a correction did to one sensor's records below `offset`.
    fn correction(&self, mut record: CorrectionRecord, offset: Offset) -> Encoded {
        if let Some(name) = &mut record.correction.rename {
            name.insert_str(0, &self.sensor_prefix);
        }
        let sensor = record.correction.sensor.as_str().into();
        fill(self.blank(Topic::Corrections, &sensor, offset), |sensor, out| match &self.lines {
            Some(lines) => lines.correction(sensor, &record, out),
            None => self.json(&With { row: &record, more: json!({ "offset": offset, "kind": "correction" }) }, out),
        })
    }

    /// The row reflects the stream up to `offset`.
    pub fn hourly(&self, row: &HourlyRow, offset: Offset) -> Encoded {
        fill(self.blank(Topic::Hourly, &row.sensor, offset), |sensor, out| match &self.lines {
            Some(lines) => lines.hourly(sensor, row, out),
            None => self.json(&With { row, more: json!({ "offset": offset, "kind": "hourly" }) }, out),
        })
    }

    /// A row of the catalog, or its absence, in place of events that the uplink never saw.
    pub fn catalog(&self, sensor: &Arc<str>, row: Option<&CatalogRow>, offset: Offset) -> Encoded {
        let record = Record { is_tombstone: row.is_none(), ..self.blank(Topic::Sensors, sensor, offset) };
        fill(record, |_, out| match row {
            Some(row) => self.json(&With { row, more: json!({ "offset": offset, "kind": "sensor" }) }, out),
            None => self.json(&json!({ "offset": offset, "kind": "tombstone", "sensor": sensor }), out),
        })
    }

    pub fn gap(&self, gap: &Gap) -> Encoded {
        let offset = gap.last_offset;
        let record = Record { key: self.gateway.clone(), ..self.blank(Topic::Gaps, &self.gateway, offset) };
        fill(record, |_, out| match self.lines {
            Some(_) => Ok(()),
            None => self.json(&With { row: gap, more: json!({ "offset": offset, "kind": "gap" }) }, out),
        })
    }

    fn blank(&self, topic: Topic, sensor: &Arc<str>, offset: Offset) -> Record {
        let key = if self.sensor_prefix.is_empty() {
            sensor.clone()
        } else {
            [&self.sensor_prefix, &**sensor].concat().into()
        };
        Record { topic, key, offset, body: Bytes::new(), is_tombstone: false }
    }

    fn json(&self, row: &impl Serialize, out: &mut Vec<u8>) -> Result<(), String> {
        // Quotes inside a string are escaped, so this can only be a key, and a row's own comes before its tags.
        const SENSOR_KEY: &[u8] = b"\"sensor\":\"";
        serde_json::to_writer(&mut *out, row).map_err(|error| error.to_string())?;
        if !self.escaped_prefix.is_empty()
            && let Some(name_start) = memchr::memmem::find(out, SENSOR_KEY).map(|at| at + SENSOR_KEY.len())
        {
            out.splice(name_start..name_start, self.escaped_prefix.bytes());
        }
        out.pop();
        out.extend_from_slice(self.signature.as_bytes());
        Ok(())
    }
}

fn fill(mut record: Record, write: impl FnOnce(&str, &mut Vec<u8>) -> Result<(), String>) -> Encoded {
    let mut body = Vec::with_capacity(256);
    match write(&record.key, &mut body) {
        Err(reason) => Err(SetAside::one(&record, reason)),
        Ok(()) if body.len() > MESSAGE_BYTES_MAX => Err(SetAside::one(&record, "it takes more than 16 MiB")),
        Ok(()) if body.is_empty() => Ok(None),
        Ok(()) => {
            record.body = body.into();
            Ok(Some(record))
        }
    }
}
