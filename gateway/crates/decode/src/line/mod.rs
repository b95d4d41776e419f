//! InfluxDB's line protocol. A line stands or falls as one, and the others go on.
//!
//! `vib,asset=p7 rms=2.4,value=1` gives `vib/asset=p7/rms` and `vib/asset=p7`. A string field is offered as text.

mod cursor;
mod rules;
mod shapes;

use std::borrow::Cow;

use cursor::Cursor;
use millrace_model::{Hint, Meta, NewReading, NewText, Quality, Reporting, Time, quote};
pub(super) use rules::{Judge, LineRules, LineStatus};
use shapes::Shapes;

use super::epoch::Precision;
use super::forwarded;
use super::sink::{Sink, count_lines, text_runs};

/// Room for this many readings is made on the strength of a guess at the lines, which may all be blank.
const RESERVED_MAX: usize = 1 << 16;
/// The guess is from so much of the start.
const SAMPLED_BYTES: usize = 4 << 10;

pub(super) fn decode(payload: &[u8], rules: LineRules<'_>, sink: &mut Sink<'_>) {
    let sampled_lines = count_lines(&payload[..payload.len().min(SAMPLED_BYTES)]) as usize + 1;
    sink.reserve(sampled_lines.saturating_mul(payload.len().div_ceil(SAMPLED_BYTES)).min(RESERVED_MAX));
    if rules.changes_nothing() {
        Shapes::with_spare(|shapes| read_lines(payload, rules, shapes, sink));
    } else {
        read_lines(payload, rules, &mut Shapes::default(), sink);
    }
}

fn read_lines(payload: &[u8], rules: LineRules<'_>, shapes: &mut Shapes, sink: &mut Sink<'_>) {
    let precision = rules.precision;
    text_runs(payload, sink, |text, line, sink| {
        let mut cursor = Cursor { text, at: 0, line };
        let mut parsed = Line::default();
        loop {
            cursor = shapes.read_known(cursor, precision, sink);
            if cursor.at >= text.len() {
                return;
            }
            if !matches!(cursor.byte(), b'#' | b'\n') {
                let start = cursor.at;
                let rest = cursor.rest();
                match parsed.read(&mut cursor, precision) {
                    Ok(time) => {
                        let mark = sink.mark();
                        let quality = parsed.take_status(rules);
                        parsed.emit(rules, time, quality, sink);
                        let items = sink.items_since(mark);
                        let may_recur = rules.changes_nothing() || cursor.at + 1 < text.len();
                        let is_all_numbers = parsed.strings.is_empty() && rules.status.is_none();
                        if may_recur && is_all_numbers && items.len() == parsed.fields.len() {
                            shapes.learn(rest, parsed.fields.iter().map(|field| field.lead).zip(items));
                        }
                    }
                    Err(why) => sink.reject(format!("{why}, in {}", quote(&text[start..cursor.line_end()]))),
                }
            }
            cursor.at = cursor.line_end() + 1;
            cursor.line += 1;
        }
    });
}

struct Field<'a> {
    /// The bytes from the value before it, or from the line's start.
    lead: &'a [u8],
    key: Cow<'a, str>,
    value: f64,
}

/// One line, in buffers that the next line uses again.
#[derive(Default)]
struct Line<'a> {
    measurement: Cow<'a, str>,
    tags: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    fields: Vec<Field<'a>>,
    /// The string fields, each by its key.
    strings: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    sensor: String,
}

impl<'a> Line<'a> {
    fn read(&mut self, cursor: &mut Cursor<'a>, precision: Option<Precision>) -> Result<Option<Time>, String> {
        let mut lead_start = cursor.at;
        self.tags.clear();
        self.fields.clear();
        self.strings.clear();
        self.measurement = cursor.word(false).ok_or("the measurement is missing")?;
        forwarded::check_measurement(&self.measurement)?;
        while cursor.eat(b',') {
            let key = cursor.word(true).filter(|_| cursor.eat(b'='));
            let tag = key.zip(cursor.word(false)).ok_or("a tag is not key=value")?;
            if self.tags.len() == Meta::TAGS_MAX {
                return Err(format!("there are more than {} tags", Meta::TAGS_MAX));
            }
            self.tags.push(tag);
        }
        self.tags.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = self.tags.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(format!("the tag {} stands twice", quote(&pair[0].0)));
        }
        cursor.skip_blanks();
        loop {
            let key = cursor.word(true).filter(|_| cursor.eat(b'=')).ok_or("expected a field, as key=value")?;
            if cursor.eat(b'"') {
                self.strings.push((key, cursor.string()?));
            } else {
                let lead = &cursor.text.as_bytes()[lead_start..cursor.at];
                self.fields.push(Field { lead, key, value: cursor.value()? });
                lead_start = cursor.at;
            }
            if !cursor.eat(b',') {
                return cursor.ending(precision);
            }
        }
    }

    /// Gives the line's quality, and takes out the field or tag that says it.
    fn take_status(&mut self, rules: LineRules<'_>) -> Quality {
        let Some((key, judge)) = rules.status else { return Quality::Good };
        let number = self.fields.iter().find(|field| field.key == key).map(|field| LineStatus::Number(field.value));
        let text = self.strings.iter().chain(&self.tags).find(|(name, _)| name == key);
        let quality = judge(number.or(text.map(|(_, text)| LineStatus::Text(text))));
        self.tags.retain(|(name, _)| name != key);
        // Alone in its line it has no sensor to speak of, and stays a reading so that it does not vanish.
        if !self.has_other_than(key) {
            return Quality::Good;
        }
        self.fields.retain(|field| field.key != key);
        self.strings.retain(|(name, _)| name != key);
        quality
    }

    fn has_other_than(&self, key: &str) -> bool {
        self.fields
            .iter()
            .map(|field| &field.key)
            .chain(self.strings.iter().map(|(name, _)| name))
            .any(|name| name != key)
    }

    fn emit(&mut self, rules: LineRules<'_>, time: Option<Time>, quality: Quality, sink: &mut Sink<'_>) {
        // Clearing room for 32 tags would cost more than reading a usual line does.
        if self.tags.len() <= 4 {
            self.emit_with::<4>(rules, time, quality, sink);
        } else {
            self.emit_with::<{ Meta::TAGS_MAX }>(rules, time, quality, sink);
        }
    }

    fn emit_with<const N: usize>(
        &mut self,
        rules: LineRules<'_>,
        time: Option<Time>,
        quality: Quality,
        sink: &mut Sink<'_>,
    ) {
        let LineRules { prefix, omit_tags, .. } = rules;
        let sensor = &mut self.sensor;
        let mut tags = [("", ""); N];
        sensor.clear();
        if !prefix.is_empty() {
            sensor.extend([prefix, "/"]);
        }
        sensor.push_str(&self.measurement);
        for (tag, (key, value)) in tags.iter_mut().zip(&self.tags) {
            *tag = (key, value);
            if omit_tags.iter().any(|omitted| omitted == key) {
                continue;
            }
            sensor.push('/');
            sensor.push_str(key);
            sensor.push('=');
            sensor.push_str(value);
        }
        let series_bytes = sensor.len();
        let hint = |key: &str| {
            // The name alone does not say where the measurement ends, and InfluxQL must know.
            let line_field_bytes = if key == "value" { Some(0) } else { key.len().try_into().ok() };
            let reporting = Reporting { line_field_bytes, ..Reporting::UNKNOWN };
            Hint { unit: None, tags: &tags[..self.tags.len()], reporting }
        };
        let name_field = |sensor: &mut String, key: &str| {
            sensor.truncate(series_bytes);
            if key != "value" {
                sensor.push('/');
                sensor.push_str(key);
            }
        };
        for Field { key, value, .. } in &self.fields {
            name_field(sensor, key);
            sink.reading(sensor, NewReading { time, value: *value, quality }, hint(key));
        }
        for (key, text) in &self.strings {
            name_field(sensor, key);
            sink.text(sensor, NewText { quality, ..NewText::new(time, text) }, hint(key));
        }
    }
}
