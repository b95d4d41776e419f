//! The default mapping: binary frames, a bare number or word, or JSON that names its own time, sensor and unit.
//!
//! All text is offered, since only the store knows which sensors are of type text.

use std::borrow::Cow;

use millrace_model::{Counter, Hint, NewReading, NewText, NewWaveform, Otherwise, Quality, Reason, Time, quote};

use super::json::{self, Gather, Json, Kind};
use super::sink::{Sink, clipped};
use super::{epoch, forwarded, lone_value};

pub(super) const UNNAMED: &str =
    "nothing names the sensor: give \"sensor\" in the payload, or ?sensor= (--sensor to an import)";

pub(super) fn decode(payload: &[u8], topic: Option<&str>, sink: &mut Sink<'_>) {
    if millrace_shim::frame::is_frame(payload) {
        return super::frame::decode(payload, topic, sink);
    }
    if let Some(sensor) = topic
        && let Some(reading) = lone_value::reading(payload)
    {
        return sink.reading(sensor, reading, Hint::NONE);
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
    if fields.may_be_forwarded {
        forwarded::check_record(record)?;
    }
    let sensor = fields.sensor.as_deref().or(topic).ok_or(UNNAMED)?;
    if let Some(messages) = fields.has_list.then(|| super::pubsub::messages(record)).flatten() {
        super::pubsub::decode(messages, sensor, sink);
        return Ok(());
    }
    let time = fields.time.map(time).transpose()?;
    let hint = Hint::unit(fields.unit.as_deref());
    if let Some(waveform) = fields.waveform(time)? {
        sink.waveform(sensor, waveform, hint);
        return Ok(());
    }
    let quality = fields.quality.unwrap_or_default();
    if sink.backfill_until.is_some()
        && let Some((text, otherwise)) = fields.text_and_otherwise()
    {
        let why = otherwise.text().unwrap_or_default();
        let otherwise = match otherwise.number().filter(|_| otherwise.kind() == Kind::Number) {
            Some(value) => Otherwise::Reading(NewReading { time, value, quality }),
            None if otherwise.kind() == Kind::Null => Otherwise::Reading(NewReading::bad(time, Reason::Invalid)),
            None => Otherwise::Reject { line: sink.line, why: &why },
        };
        sink.text(sensor, NewText { time, text: &text, quality, otherwise }, hint);
        return Ok(());
    }
    let unread = fields.for_each_value(sensor, |sensor, Found { number, text, is_main }| {
        let reading = number.map(|value| NewReading { time, value, quality });
        let text = text.map(|text| NewText { quality, ..NewText::new(time, text) });
        sink.reading_or_text(sensor, reading, text, if is_main { hint } else { Hint::NONE });
    })?;
    unread.into_iter().for_each(|why| sink.reject(why));
    Ok(())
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

pub(super) const TIME_KEYS: [&str; 3] = ["time", "ts", "timestamp"];
/// From 2015 to 2100. Under a key such as `Time`, a number outside is more likely a count or a duration.
const PLAUSIBLE: std::ops::Range<Time> = Time::from_secs(1_420_070_400)..Time::from_secs(4_102_444_800);
const PHASES_MAX: usize = 8;

fn is_time_key(key: &str) -> bool {
    TIME_KEYS.iter().any(|name| name.eq_ignore_ascii_case(key))
}

/// Whether it is a short array of numbers, such as a meter's phases.
pub(super) fn is_phases(array: Json<'_>) -> bool {
    let is_number = |item: Json<'_>| matches!(item.kind(), Kind::Number | Kind::Bool);
    array.items().nth(PHASES_MAX).is_none()
        && array.items().any(is_number)
        && array.items().all(|item| is_number(item) || item.kind() == Kind::Null)
}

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
    /// Whether the time's key has capitals, so that it counts only because [`time`] reads it.
    pub is_time_inferred: bool,
    pub unit: Option<Cow<'a, str>>,
    pub quality: Option<Quality>,
    value: Option<Json<'a>>,
    /// What stands in for a missing value in a record that names its sensor, as in the API's rows.
    text: Option<Json<'a>>,
    samples: Option<Json<'a>>,
    has_others: bool,
    has_list: bool,
    may_be_forwarded: bool,
    /// Whether a map has picked the object, so that even an array alone in it is meant to be read.
    pub is_picked: bool,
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
        let mut inferred_time = None;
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
                    None => {
                        fields.has_others = true;
                        fields.has_list |= key == "Messages";
                        fields.may_be_forwarded |= forwarded::is_mark(key);
                        let is_plausible = || time(member).is_ok_and(|time| PLAUSIBLE.contains(&time));
                        if inferred_time.is_none() && is_time_key(key) && is_plausible() {
                            inferred_time = Some(member);
                        }
                    }
                },
            }
        }
        // The API's row for an evicted block: its rate and count are no readings.
        fields.has_others &= !(lacks_samples && record.members().any(|(key, _)| key == "sample_rate_hz"));
        fields.time = times.into_iter().flatten().next();
        fields.is_time_inferred = fields.time.is_none() && inferred_time.is_some();
        fields.time = fields.time.or(inferred_time);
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

    /// In history, `otherwise` says what a sensor of numbers gets for the text: a number, null for a bad reading,
    /// or the reason to reject it.
    fn text_and_otherwise(&self) -> Option<(Cow<'a, str>, Json<'a>)> {
        let text = self.text?.text()?;
        Some((text, self.members().find(|(key, _)| key == "otherwise")?.1))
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
    ///
    /// What was visited stands if it gives a reason for a rejection, which is for a list of records beside it.
    pub fn for_each_value(
        &self,
        sensor: &str,
        mut visit: impl FnMut(&str, Found<'_>),
    ) -> Result<Option<String>, String> {
        let is_bad = self.quality.is_some_and(Quality::is_bad);
        let value = self.value.and_then(|value| value.number().or(is_bad.then_some(0.0)));
        let text = self.text.or(self.value).and_then(Json::spelling);
        visit(sensor, Found { number: value, text: text.as_deref(), is_main: true });
        if !self.has_others {
            return Ok(None);
        }
        // A row that a gateway wrote carries its place in that gateway's stream, which is no measurement.
        let is_row = self.sensor.is_some() && self.quality.is_some() && self.value.is_some();
        let mut walk = Walk {
            name: clipped(sensor).to_owned(),
            spent: self.spent,
            null_is_bad: is_bad && self.value.is_none(),
            found: value.is_some(),
            array: None,
        };
        let mut records = None;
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
                key => TIME_KEYS.contains(&key) || self.time.is_some_and(|time| time.is(member)),
            };
            if member.kind() == Kind::Array && !self.is_picked && self.members().nth(1).is_none() {
                walk.pass_over(&key, member);
            } else if !is_known {
                let is_reading = |item: Json<'_>| {
                    item.members().any(|(key, _)| is_time_key(&key) || key.eq_ignore_ascii_case("value"))
                };
                records = records.or_else(|| member.items().next().is_some_and(is_reading).then(|| quote(&key)));
                walk.member(&key, member, &mut visit);
            }
        }
        let complain = |name: String| format!("{name} is an array, which takes a [[mqtt.map]] to read");
        match walk.array {
            Some(name) if !walk.found => Err(complain(name)),
            _ => Ok(records.map(complain)),
        }
    }
}

struct Walk<'a> {
    name: String,
    spent: &'a [Json<'a>],
    /// Beside a bad quality, a null is a bad reading.
    null_is_bad: bool,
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
            Kind::Array if is_phases(value) => {
                value.items().zip(1..).for_each(|(item, number)| self.member(&number.to_string(), item, visit));
            }
            Kind::Array => self.pass_over(key, value),
            _ if self.spent.iter().any(|spent| spent.is(value)) => {}
            _ => {
                let number = value.number().or((self.null_is_bad && value.kind() == Kind::Null).then_some(0.0));
                self.found |= number.is_some();
                visit(&self.name, Found { number, text: value.spelling().as_deref(), is_main: false });
            }
        }
        self.name.truncate(parent_bytes);
    }

    fn pass_over(&mut self, key: &str, array: Json<'_>) {
        let holds_data = array.items().next().is_some_and(|first| first.kind() != Kind::Text);
        if holds_data && self.array.is_none() {
            self.array = Some(quote(key));
        }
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

/// A `quality` and `reason` as the API writes them, or a word of OPC's such as `Bad_NotConnected`.
///
/// A reason that is not ours becomes `status`.
pub(super) fn quality_from_words(quality: &str, reason: &str) -> Option<Quality> {
    let known = || (1..0x80).map_while(|code| Quality::from_code(code)?.reason());
    let reason = || known().find(|known| known.as_str().eq_ignore_ascii_case(reason)).unwrap_or(Reason::Status);
    let quality = quality.strip_prefix("OPC_QUALITY_").unwrap_or(quality);
    let starts_with = |word: &str| quality.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    if starts_with("good") || quality.eq_ignore_ascii_case("ok") {
        Some(Quality::Good)
    } else if ["uncertain", "questionable", "doubtful"].into_iter().any(starts_with) {
        Some(Quality::Uncertain(reason()))
    } else {
        starts_with("bad").then(|| Quality::Bad(reason()))
    }
}
