//! SenML (RFC 8428) in its JSON form. A record's sensor is `bn` + `n`.

use std::borrow::Cow;

use millrace_model::{Hint, NewReading, NewText, Time, quote};

use super::Message;
use super::json::{self, Json, Kind};
use super::sink::{Sink, join};

/// Below this, a time counts from now.
const ABSOLUTE_MIN: Time = Time::from_secs(1 << 28);
const VERSION_MAX: f64 = 10.0;

pub(super) fn decode(message: Message<'_>, prefix: &str, sink: &mut Sink<'_>) {
    let mut name = String::new();
    json::for_each_document(message.payload, sink, |pack, sink| {
        // Base fields carry forward, so nothing after an unreadable record could be trusted.
        sink.attempt(|sink| {
            if pack.kind() != Kind::Array {
                return Err("SenML is an array of records".to_owned());
            }
            let mut base = Base::default();
            for (index, record) in pack.items().enumerate() {
                let record = Record::read(record, &mut base).map_err(|why| format!("record {}: {why}", index + 1))?;
                let time = match Time(base.time_ns.saturating_add(record.time_ns)) {
                    time if time >= ABSOLUTE_MIN => Some(time),
                    Time(0) => None,
                    _ if message.replayed => continue,
                    Time(ahead_ns) => Some(Time(message.now.0.saturating_add(ahead_ns))),
                };
                join(&mut name, prefix, &base.name);
                if !name.is_empty() && base.name.is_empty() && !record.name.is_empty() {
                    name.push('/');
                }
                name.push_str(&record.name);
                if name.is_empty() {
                    name.push_str(message.topic);
                }
                if let Some(value) = record.value {
                    let unit = record.unit.as_deref().or(base.unit.as_deref());
                    sink.reading(&name, NewReading::new(time, value), Hint::unit(unit));
                }
                if let Some(text) = &record.text {
                    sink.text(&name, NewText::new(time, text), Hint::NONE);
                }
                if record.has_data {
                    sink.reject(format!(
                        "record {}: {} is a data value, which no sensor holds",
                        index + 1,
                        quote(&name)
                    ));
                }
                if let Some(sum) = record.sum {
                    name.push_str("/sum");
                    sink.reading(&name, NewReading::new(time, sum), Hint::NONE);
                }
            }
            Ok(())
        });
    });
}

#[derive(Default)]
struct Base<'a> {
    name: Cow<'a, str>,
    time_ns: i64,
    unit: Option<Cow<'a, str>>,
    value: Option<f64>,
    sum: Option<f64>,
}

#[derive(Default)]
struct Record<'a> {
    name: Cow<'a, str>,
    time_ns: i64,
    unit: Option<Cow<'a, str>>,
    value: Option<f64>,
    text: Option<Cow<'a, str>>,
    has_data: bool,
    sum: Option<f64>,
}

/// Of a base and a record's own part, a missing one counts as zero (section 4.5.4).
fn resolve(base: Option<f64>, own: Option<f64>) -> Option<f64> {
    base.into_iter().chain(own).reduce(|base, own| base + own)
}

impl<'a> Record<'a> {
    fn read(json: Json<'a>, base: &mut Base<'a>) -> Result<Record<'a>, String> {
        if json.kind() != Kind::Object {
            return Err(format!("{} is not an object", json.quoted()));
        }
        let mut record = Record::default();
        let mut boolean = None;
        for (key, member) in json.members().filter(|(_, member)| member.kind() != Kind::Null) {
            let wrong = |wanted: &str| format!("{key} is {}, not {wanted}", member.quoted());
            let text = || member.text().ok_or_else(|| wrong("text"));
            let number = || member.number().ok_or_else(|| wrong("a number"));
            let nanos = || match Time::from_epoch_text(&text()?, Some(Time::SECOND_NS)) {
                Some(time) => Ok(time.0),
                None => Err(wrong("a number of seconds")),
            };
            match &*key {
                // Checked here, or every later record would copy it only to be rejected.
                "bn" if text()?.len() > 255 => return Err(wrong("a name of up to 255 bytes")),
                "bn" => base.name = text()?,
                "bt" => base.time_ns = nanos()?,
                "bu" => base.unit = Some(text()?),
                "bv" => base.value = Some(number()?),
                "bs" => base.sum = Some(number()?),
                "bver" if number()? > VERSION_MAX => return Err(wrong("a version up to 10")),
                "n" => record.name = text()?,
                "t" => record.time_ns = nanos()?,
                "u" => record.unit = Some(text()?),
                "v" => record.value = Some(number()?),
                "vs" => record.text = member.text(),
                "vd" => record.has_data = true,
                "vb" => boolean = Some(number()?),
                "s" => record.sum = Some(number()?),
                _ if key.ends_with('_') => return Err(format!("{} must be understood, and is not", quote(&key))),
                _ => {}
            }
        }
        let only_sets_bases = json.members().all(|(key, _)| key.starts_with('b'));
        let is_numeric = !only_sets_bases && boolean.is_none() && record.text.is_none() && !record.has_data;
        record.value = resolve(base.value.filter(|_| is_numeric || record.value.is_some()), record.value).or(boolean);
        record.sum = resolve(base.sum.filter(|_| is_numeric || record.sum.is_some()), record.sum);
        Ok(record)
    }
}
