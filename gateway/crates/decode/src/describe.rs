//! A batch in words, for a dry run.

use std::fmt::Write;

use millrace_model::{Batch, Item, NewWaveform, Otherwise, Time, quote};

const SAMPLES_SHOWN: usize = 6;

/// A line for each reading and waveform, then one for each rejection that the batch lists.
pub fn describe(batch: &Batch) -> impl Iterator<Item = String> {
    let rejections = batch.receipt.errors.iter().map(|rejection| match rejection.line {
        Some(line) => format!("rejected: line {line}: {}", rejection.message),
        None => format!("rejected: {}", rejection.message),
    });
    batch.items().map(item).chain(rejections)
}

fn item(item: Item<'_>) -> String {
    let hint = item.hint();
    let unit = hint.unit.map(|unit| format!(" {}", unit.escape_debug())).unwrap_or_default();
    let mut text = format!("{} = ", item.sensor());
    if let Some(reading) = item.reading() {
        let value = if reading.quality.is_bad() { "null".to_owned() } else { number(reading.value) + &unit };
        text += &(value + &at(reading.time));
        if let Some(reason) = reading.quality.reason() {
            let _ = write!(text, ", {} ({})", reading.quality.as_str(), reason.as_str());
        }
    } else if let Some(new) = item.new_text() {
        let _ = write!(text, "{}{}, if its type is text", quote(new.text), at(new.time));
        if let Otherwise::Reject { why, .. } = new.otherwise {
            let _ = write!(text, "; else rejected: {why}");
        }
    } else if let Some(NewWaveform { time, counter, sample_rate_hz, scale, samples }) = item.waveform() {
        let mut shown = Vec::new();
        samples.for_each(|sample| shown.extend((shown.len() < SAMPLES_SHOWN).then(|| number(sample))));
        shown.extend((samples.len() > SAMPLES_SHOWN).then(|| format!("… {} in all", samples.len())));
        let _ = write!(text, "[{}] × {}{unit}, {sample_rate_hz} Hz{}", shown.join(", "), number(*scale), at(*time));
        if let Some(counter) = counter {
            let _ = write!(text, ", from sample {} of boot {}", counter.sample_index, counter.boot);
        }
    }
    for (key, value) in hint.tags.iter() {
        let _ = write!(text, " #{}={}", key.escape_debug(), value.escape_debug());
    }
    text
}

fn number(value: f64) -> String {
    if value == 0.0 || (1e-9..1e16).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}

fn at(time: Option<Time>) -> String {
    time.map(|time| format!(" at {time}")).unwrap_or_default()
}
