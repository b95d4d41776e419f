//! The default mapping: binary frames, a bare number or word, or JSON that names its own time, sensor and unit.
//!
//! All text is offered, since only the store knows which sensors are of type text.

use std::borrow::Cow;

use millrace_model::{Counter, Hint, NewReading, NewText, NewWaveform, Quality, Reason, Time, quote};

use super::epoch;
use super::json::{self, Gather, Json, Kind};
use super::sink::{Sink, clipped};

pub(super) const UNNAMED: &str =
    "nothing names the sensor: give \"sensor\" in the payload, or ?sensor= (--sensor to an import)";

pub(super) fn decode(payload: &[u8], topic: Option<&str>, sink: &mut Sink<'_>) {
    if millrace_shim::frame::is_frame(payload) {
        return super::frame::decode(payload, topic, sink);
    }
    if let Some(sensor) = topic
        && let Some((words, why)) = json::bare_words(payload)
    {
        return sink.text_or_reject(sensor, NewText::new(None, words), &why, Hint::NONE);
    }
    json::for_each_document(payload, sink, |document, sink| {
        if document.kind() != Kind::Array {
            return sink.attempt(|sink| record(document, topic, sink));
        }
        if document.items().next().is_some_and(|first| first.kind() == Kind::Number) {
            let why = "an array of numbers is no reading: a waveform is {\"sample_rate_hz\": …, \"samples\": […]}";
            return sink.reject(why.to_owned());
        }
        for (index, item) in document.items().enumerate() {
            sink.attempt(|sink| {
                let read = match item.kind() {
                    Kind::Object => record(item, topic, sink),
                    _ => Err(format!("{} is not an object", item.quoted())),
                };
                read.map_err(|why| format!("item {}: {why}", index + 1))
            });
        }
    });
}

fn record(record: Json<'_>, topic: Option<&str>, sink: &mut Sink<'_>) -> Result<(), String> {
    if record.kind() != Kind::Object {
        return if record.kind() == Kind::Null { Ok(()) } else { bare_value(record, topic, sink) };
    }
    let fields = Fields::of(record);
    let sensor = fields.sensor.as_deref().or(topic).ok_or(UNNAMED)?;
    let time = fields.time.map(time).transpose()?;
    let hint = Hint::unit(fields.unit.as_deref());
    if let Some(waveform) = fields.waveform(time)? {
        sink.waveform(sensor, waveform, hint);
        return Ok(());
    }
    let quality = fields.quality.unwrap_or_default();
    fields.for_each_value(sensor, |sensor, Found { number, text, is_main }| {
        let reading = number.map(|value| NewReading { time, value, quality });
        let text = text.map(|text| NewText { quality, ..NewText::new(time, text) });
        sink.reading_or_text(sensor, reading, text, if is_main { hint } else { Hint::NONE });
    })
}

fn bare_value(value: Json<'_>, topic: Option<&str>, sink: &mut Sink<'_>) -> Result<(), String> {
    let spelling = value.bare_spelling();
    let text = spelling.as_deref().map(|text| NewText::new(None, text));
    if let Some(number) = value.number() {
        sink.reading_or_text(topic.ok_or(UNNAMED)?, Some(NewReading::new(None, number)), text, Hint::NONE);
        return Ok(());
    }
    let why = format!("{} is not a number", value.quoted());
    let Some((sensor, text)) = topic.zip(text) else { return Err(why) };
    sink.text_or_reject(sensor, text, &why, Hint::NONE);
    Ok(())
}

pub(super) fn time(value: Json<'_>) -> Result<Time, String> {
    let text = value.text().unwrap_or_default();
    epoch::parse(&text, None).or_else(|| text.parse().ok()).ok_or_else(|| {
        let advice = match text.parse::<jiff::civil::DateTime>() {
            Ok(_) => "has no zone: add `Z` or an offset, or give `timezone` in a [[mqtt.map]]",
            Err(_) => "is not RFC 3339 (2026-03-02T09:15:00Z) or an epoch number",
        };
        format!("the time {} {advice}", value.quoted())
    })
}

const TIME_KEYS: [&str; 3] = ["time", "ts", "timestamp"];

/// One value of a record. A string that spells a number is both.
pub(super) struct Found<'a> {
    pub number: Option<f64>,
    pub text: Option<&'a str>,
    /// It belongs to the record's sensor itself, and not to a name below it.
    pub is_main: bool,
}

/// The members of a record that mean something by their name.
#[derive(Default)]
pub(super) struct Fields<'a> {
    record: Option<Json<'a>>,
    pub sensor: Option<Cow<'a, str>>,
    pub time: Option<Json<'a>>,
    pub unit: Option<Cow<'a, str>>,
    pub quality: Option<Quality>,
    value: Option<Json<'a>>,
    /// What stands in for a missing value in a record that names its sensor, as in the API's rows.
    text: Option<Json<'a>>,
    samples: Option<Json<'a>>,
    has_others: bool,
    /// Values that a map has used for something else, and that are therefore no readings.
    pub spent: &'a [Json<'a>],
}

impl<'a> Fields<'a> {
    pub fn of(record: Json<'a>) -> Fields<'a> {
        let mut fields = Fields { record: Some(record), ..Fields::default() };
        let mut times = [None; TIME_KEYS.len()];
        let mut quality = None;
        let mut reason = None;
        let mut lacks_samples = false;
        for (key, member) in record.members() {
            match (&*key, member.kind()) {
                ("samples", Kind::Array) => fields.samples = Some(member),
                ("samples", Kind::Null) => lacks_samples = true,
                ("value", kind) if kind != Kind::Object && kind != Kind::Array => fields.value = Some(member),
                ("sensor", Kind::Text | Kind::Number) => fields.sensor = member.text(),
                ("unit", Kind::Text) => fields.unit = member.text(),
                ("quality", Kind::Text) if member.number().is_none() => quality = member.text(),
                ("reason", Kind::Text) if member.number().is_none() => reason = member.text(),
                ("text", Kind::Text) => {
                    fields.text = Some(member);
                    fields.has_others = true;
                }
                (key, _) => match TIME_KEYS.iter().position(|name| *name == key) {
                    Some(rank) => times[rank] = member.non_null(),
                    None => fields.has_others = true,
                },
            }
        }
        // The API's row for an evicted block: its rate and count are no readings.
        fields.has_others &= !(lacks_samples && record.members().any(|(key, _)| key == "sample_rate_hz"));
        fields.time = times.into_iter().flatten().next();
        fields.quality =
            quality.as_deref().and_then(|word| quality_from_words(word, reason.as_deref().unwrap_or_default()));
        // Words that are no quality of ours are text like any other.
        fields.has_others |= fields.quality.is_none() && (quality.is_some() || reason.is_some());
        let lacks_value = fields.sensor.is_some() && fields.value.and_then(Json::non_null).is_none();
        fields.text = fields.text.filter(|_| lacks_value);
        fields
    }

    fn members(&self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        self.record.into_iter().flat_map(Json::members)
    }

    fn has_offset(&self) -> bool {
        self.members().any(|(key, _)| key == "offset")
    }

    pub fn waveform(&self, time: Option<Time>) -> Result<Option<NewWaveform>, String> {
        let Some(samples) = self.samples else { return Ok(None) };
        let get = |name: &str| self.members().find(|(key, _)| key == name).and_then(|(_, member)| member.non_null());
        let number = |name: &str| {
            let read = |value: Json<'_>| value.number().ok_or_else(|| format!("{name} is {}", value.quoted()));
            get(name).map(read).transpose().map_err(|why| why + ", not a number")
        };
        Ok(Some(NewWaveform {
            time,
            counter: if time.is_none() { counter(get("boot"), get("sample_index"))? } else { None },
            sample_rate_hz: number("sample_rate_hz")?
                .ok_or("a waveform needs \"sample_rate_hz\" beside \"samples\"")?,
            scale: number("scale")?.unwrap_or(1.0),
            samples: Gather::array(samples)?,
        }))
    }

    /// Visits `value` as `sensor` itself, and every other number and string under its path.
    pub fn for_each_value(&self, sensor: &str, mut visit: impl FnMut(&str, Found<'_>)) -> Result<(), String> {
        let is_bad = self.quality.is_some_and(Quality::is_bad);
        let value = self.value.and_then(|value| value.number().or(is_bad.then_some(0.0)));
        let text = self.text.or(self.value).and_then(Json::spelling);
        visit(sensor, Found { number: value, text: text.as_deref(), is_main: true });
        if !self.has_others {
            return Ok(());
        }
        // A row that a gateway wrote carries its place in that gateway's stream, which is no measurement.
        let is_row = self.sensor.is_some() && self.quality.is_some() && self.value.is_some();
        let mut walk =
            Walk { name: clipped(sensor).to_owned(), spent: self.spent, found: value.is_some(), array: None };
        for (key, member) in self.members() {
            let is_known = match &*key {
                "value" => self.value.is_some(),
                "sensor" => self.sensor.is_some(),
                "unit" => member.kind() == Kind::Text,
                "text" => self.text.is_some(),
                "quality" | "reason" => self.quality.is_some() && member.number().is_none(),
                "offset" | "stream_id" | "arrived" | "claimed_time" => is_row,
                "kind" | "gateway" | "state" => is_row && member.kind() == Kind::Text && self.has_offset(),
                "silent" => is_row && self.has_offset(),
                key => TIME_KEYS.contains(&key),
            };
            if !is_known {
                walk.member(&key, member, &mut visit);
            }
        }
        match walk.array {
            Some(name) if !walk.found => Err(format!("{name} is an array, which takes a [[mqtt.map]] to read")),
            _ => Ok(()),
        }
    }
}

struct Walk<'a> {
    name: String,
    spent: &'a [Json<'a>],
    found: bool,
    /// The first array of data that was passed over.
    array: Option<String>,
}

impl Walk<'_> {
    fn member(&mut self, key: &str, value: Json<'_>, visit: &mut impl FnMut(&str, Found<'_>)) {
        let parent_bytes = self.name.len();
        self.name.push('/');
        self.name.push_str(key);
        match value.kind() {
            Kind::Object => value.members().for_each(|(key, member)| self.member(&key, member, visit)),
            Kind::Array => {
                let holds_data = value.items().next().is_some_and(|first| first.kind() != Kind::Text);
                if holds_data && self.array.is_none() {
                    self.array = Some(quote(key));
                }
            }
            _ if self.spent.iter().any(|spent| spent.is(value)) => {}
            _ => {
                let number = value.number();
                self.found |= number.is_some();
                visit(&self.name, Found { number, text: value.spelling().as_deref(), is_main: false });
            }
        }
        self.name.truncate(parent_bytes);
    }
}

/// Where a device with no clock says a block lies. `boot` may be any number or text that changes at each start.
pub(super) fn counter(boot: Option<Json<'_>>, sample_index: Option<Json<'_>>) -> Result<Option<Counter>, String> {
    let Some(index) = sample_index else { return Ok(None) };
    let sample_index = index.text().and_then(|text| text.parse().ok());
    let sample_index = sample_index.ok_or_else(|| format!("sample_index is {}, not a whole number", index.quoted()))?;
    let boot =
        boot.and_then(Json::text).ok_or("sample_index needs a boot, which changes when the index starts again")?;
    let boot = boot.parse().unwrap_or_else(|_| xxhash_rust::xxh3::xxh3_64(boot.as_bytes()));
    Ok(Some(Counter { boot, sample_index }))
}

/// A row's `quality` and `reason` as the API writes them. A reason that is not ours becomes `status`.
pub(super) fn quality_from_words(quality: &str, reason: &str) -> Option<Quality> {
    let known = || (1..0x80).map_while(|code| Quality::from_code(code)?.reason());
    let reason = || known().find(|known| known.as_str().eq_ignore_ascii_case(reason)).unwrap_or(Reason::Status);
    if quality.eq_ignore_ascii_case("good") {
        Some(Quality::Good)
    } else if quality.eq_ignore_ascii_case("uncertain") {
        Some(Quality::Uncertain(reason()))
    } else {
        quality.eq_ignore_ascii_case("bad").then(|| Quality::Bad(reason()))
    }
}
