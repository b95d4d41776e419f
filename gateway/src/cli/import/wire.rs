//! A batch's items as the gateway reads them back: JSON, or for samples that fit one, a binary frame.

use std::io::{self, Write};

use millrace_model::{Item, NewWaveform, Otherwise, Quality, Samples};
use millrace_shim::frame::{self, Block};

fn unit<'a>(item: Item<'a>) -> Option<&'a str> {
    item.text().hint().split_terminator('\0').next().filter(|unit| !unit.is_empty())
}

/// `None` unless the item is a waveform that a frame can hold. Frames have no 64-bit samples.
pub fn frame(item: Item<'_>) -> Option<Vec<u8>> {
    let NewWaveform { time, sample_rate_hz, scale, ref samples, .. } = *item.waveform()?;
    let unit = unit(item).unwrap_or_default();
    let block =
        Block { sensor: item.sensor(), unit, time_ns: time.map(|time| time.0), counter: None, sample_rate_hz, scale };
    let mut buffer = vec![0; 1024 + samples.len() * 4];
    let is_short = |sample: &i32| i16::try_from(*sample).is_ok();
    let frame = match samples {
        Samples::Int(all) if all.iter().all(is_short) => {
            frame::encode_waveform(&mut buffer, &block, all.iter().map(|&sample| sample as i16))
        }
        Samples::Int(all) => frame::encode_waveform(&mut buffer, &block, all.iter().copied()),
        Samples::F32(all) => frame::encode_waveform(&mut buffer, &block, all.iter().copied()),
        Samples::F64(_) => return None,
    };
    frame.ok().map(|frame| frame.to_vec())
}

/// One line of JSON, without its end.
pub fn json(out: &mut Vec<u8>, item: Item<'_>) -> io::Result<()> {
    out.extend(b"{\"sensor\":");
    serde_json::to_writer(&mut *out, item.sensor())?;
    let mut member = |key: &str, value: &dyn Fn(&mut Vec<u8>) -> serde_json::Result<()>| {
        out.extend([b",\"", key.as_bytes(), b"\":"].into_iter().flatten());
        value(out)
    };
    let (time, quality) = if let Some(new) = item.new_text() {
        member("text", &|out| serde_json::to_writer(out, new.text))?;
        match new.otherwise {
            Otherwise::Reading(reading) if reading.quality.is_bad() => {
                member("otherwise", &|out| serde_json::to_writer(out, &()))?
            }
            Otherwise::Reading(reading) => member("otherwise", &|out| serde_json::to_writer(out, &reading.value))?,
            Otherwise::Reject { why, .. } => member("otherwise", &|out| serde_json::to_writer(out, why))?,
            Otherwise::Ignore => {}
        }
        (new.time, new.quality)
    } else if let Some(reading) = item.reading() {
        member("value", &|out| serde_json::to_writer(out, &reading.value))?;
        (reading.time, reading.quality)
    } else {
        (item.waveform().and_then(|waveform| waveform.time), Quality::Good)
    };
    member("time", &|out| serde_json::to_writer(out, &time.map(|time| time.0)))?;
    if let Some(unit) = unit(item) {
        member("unit", &|out| serde_json::to_writer(out, unit))?;
    }
    if let Some(reason) = quality.reason() {
        write!(out, ",\"quality\":\"{}\",\"reason\":\"{}\"", quality.as_str(), reason.as_str())?;
    }
    if let Some(NewWaveform { sample_rate_hz, scale, samples, .. }) = item.waveform() {
        let mut all = Vec::with_capacity(samples.len());
        samples.for_each(|sample| all.push(sample));
        // `{:?}` keeps every digit, and writes NaN as the gateway reads it.
        write!(out, ",\"sample_rate_hz\":{sample_rate_hz},\"scale\":{scale},\"samples\":{all:?}")?;
    }
    out.write_all(b"}")
}
