//! Records as InfluxDB's line protocol, in nanoseconds.
//!
//! A reading's measurement is its sensor and its field is `value`, which a Millrace upstream reads as the same sensor.

use std::collections::BTreeMap;
use std::io::Write;

use millrace_model::{Alert, AlertEvent, Quality, Reading, Samples, Text, Time, WaveBlock, quote};
use millrace_store::query::HourlyRow;
use millrace_store::tables::{Correction, CorrectionRecord};

/// Line protocol has no escape for a backslash in a name, and takes a line that starts with `#` for a comment.
fn name(text: &str, special: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let bytes = text.as_bytes();
    for (index, byte) in bytes.iter().enumerate() {
        let escapes_next = *byte == b'\\' && bytes.get(index + 1).is_none_or(|next| b", =".contains(next));
        if escapes_next || byte.is_ascii_control() {
            return Err(format!("line protocol cannot spell {}", quote(text)));
        }
        out.extend(special.contains(byte).then_some(b'\\'));
        out.push(*byte);
    }
    Ok(())
}

/// Each tag with a comma in front.
pub fn tag_set<K: AsRef<str>, V: AsRef<str>>(tags: &BTreeMap<K, V>) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    for (key, value) in tags {
        for (mark, text) in [(b',', key.as_ref()), (b'=', value.as_ref())] {
            if text.is_empty() {
                return Err("a tag's key and value must not be empty".to_owned());
            }
            out.push(mark);
            name(text, b", =", &mut out)?;
        }
    }
    Ok(out)
}

/// Writes lines. Each method may have written a part when it fails.
pub struct Lines {
    tags: BTreeMap<String, String>,
    tag_set: Vec<u8>,
}

fn number(key: &str, value: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(key.as_bytes());
    // JSON's shortest form that reads back the same is valid here too.
    let _ = serde_json::to_writer(out, &value);
}

/// A control character becomes a space, so that a record stays one line.
fn string(key: &str, text: &str, out: &mut Vec<u8>) {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
    let _ = write!(out, "{key}\"{escaped}\"");
}

fn end(time: Time, out: &mut Vec<u8>) {
    out.push(b' ');
    out.extend_from_slice(itoa::Buffer::new().format(time.0).as_bytes());
    out.push(b'\n');
}

impl Lines {
    pub fn new(tags: &BTreeMap<String, String>) -> Result<Lines, String> {
        Ok(Lines { tags: tags.clone(), tag_set: tag_set(tags)? })
    }

    fn series(&self, sensor: &str, suffix: &str, out: &mut Vec<u8>) -> Result<(), String> {
        if sensor.starts_with('#') {
            return Err(format!("line protocol cannot spell {}: set `sensor_prefix`", quote(sensor)));
        }
        name(sensor, b", ", out)?;
        out.extend_from_slice(suffix.as_bytes());
        out.extend_from_slice(&self.tag_set);
        out.push(b' ');
        Ok(())
    }

    pub fn reading(
        &self,
        sensor: &str,
        reading: &Reading,
        (text, state): (Option<&Text>, Option<&Text>),
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        self.series(sensor, "", out)?;
        if let Some(value) = reading.value() {
            number("value=", value, out);
        } else if reading.is_text() {
            string("value=", text.ok_or("damage has taken its text")?, out);
        }
        if let Some(label) = state {
            string(",state=", label, out);
        }
        if let Quality::Uncertain(reason) | Quality::Bad(reason) = reading.quality {
            out.extend((!reading.quality.is_bad()).then_some(b','));
            let _ = write!(out, "quality=\"{}\",reason=\"{}\"", reading.quality.as_str(), reason.as_str());
        }
        end(reading.time, out);
        Ok(())
    }

    /// A line for each finite sample, scaled. It stops once `out` holds more than `bytes_max`.
    pub fn waveform(
        &self,
        sensor: &str,
        (block, samples): (&WaveBlock, &Samples),
        bytes_max: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        for (index, value) in samples.scaled(block.scale).into_iter().enumerate() {
            if value.is_finite() && out.len() <= bytes_max {
                self.series(sensor, "/samples", out)?;
                number("value=", value, out);
                end(Time(block.time.0.saturating_add((index as f64 * 1e9 / block.sample_rate_hz).round() as i64)), out);
            }
        }
        Ok(())
    }

    pub fn hourly(&self, sensor: &str, row: &HourlyRow, out: &mut Vec<u8>) -> Result<(), String> {
        self.series(sensor, "/hourly", out)?;
        for (key, value) in [("max=", row.max), (",min=", row.min), (",mean=", row.mean)] {
            number(key, value, out);
        }
        let _ = write!(out, ",count={}i", row.count);
        end(row.hour, out);
        Ok(())
    }

    /// Line protocol cannot take a point back, so this only tells of the correction.
    pub fn correction(&self, sensor: &str, record: &CorrectionRecord, out: &mut Vec<u8>) -> Result<(), String> {
        let Correction { from, to, scale, bias, rename, note, .. } = &record.correction;
        let mut tags = BTreeMap::from_iter(self.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        tags.insert("sensor", sensor);
        out.extend_from_slice(b"millrace_correction");
        out.extend(tag_set(&tags)?);
        let _ = write!(out, " readings={}i", record.readings);
        for (key, time) in [("from", from), ("to", to)] {
            let _ = time.map(|time| write!(out, ",{key}={}i", time.0));
        }
        for (key, value) in [(",scale=", scale), (",bias=", bias)] {
            value.iter().for_each(|value| number(key, *value, out));
        }
        for (key, text) in [(",rename=", rename), (",by=", &note.by), (",comment=", &note.comment)] {
            text.iter().for_each(|text| string(key, text, out));
        }
        end(record.time, out);
        Ok(())
    }

    pub fn alert(&self, sensor: &str, event: &AlertEvent, out: &mut Vec<u8>) -> Result<(), String> {
        let alert = &event.alert;
        let word = |value: serde_json::Result<serde_json::Value>| {
            value.unwrap_or_default().as_str().unwrap_or_default().to_owned()
        };
        let severity = word(serde_json::to_value(alert.severity));
        let transition = word(serde_json::to_value(event.transition));
        let mut tags = BTreeMap::from_iter(self.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        // As a tag, so that two transitions at one time are two points.
        tags.extend([("rule", &*alert.rule), ("sensor", sensor), ("severity", &severity), ("transition", &transition)]);
        out.extend_from_slice(b"millrace_alert");
        out.extend(tag_set(&tags)?);
        let Alert { id, active, acknowledged, shelved, .. } = alert;
        let _ = write!(out, " id={id}i,active={active},acknowledged={acknowledged},shelved={shelved}");
        string(",message=", &alert.message, out);
        if let Some(value) = alert.value.filter(|value| value.is_finite()) {
            number(",value=", value, out);
        }
        end(event.at, out);
        Ok(())
    }
}
