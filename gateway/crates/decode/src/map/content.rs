//! The three things that a record can hold: JSON values, binary points, or a waveform.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use millrace_model::{Hint, NewReading, NewWaveform, Quality, Reason, Samples, quote};

use super::settings::{Encoding, Literal};
use super::template::{Place, Scope};
use super::{Amount, Map, Reads, SampleSource, Status, Wave};
use crate::json::{Gather, Json, Kind};
use crate::plain::{self, Fields, Found};
use crate::point::{Format, Scaling};
use crate::sink::{self, Sink};

const RATE_SUFFIXES: [(&str, f64); 4] = [("khz", 1e3), ("hz", 1.0), ("ksps", 1e3), ("sps", 1.0)];

impl Map {
    /// A single value, or every number and string in an object. Without a `place`, the default mapping fills in for the map.
    pub(super) fn values(
        &self,
        value: Json<'_>,
        place: Option<&Place>,
        scope: &Scope<'_>,
        name: &mut String,
        sink: &mut Sink<'_>,
    ) -> Result<(), String> {
        let spent = || self.context_places().filter_map(|place| place.find(scope)).collect();
        let spent = if value.kind() == Kind::Object { spent() } else { Vec::new() };
        let mut fields = Fields::of(value);
        fields.spent = &spent;
        fields.is_picked = place.is_some();
        if fields.is_time_inferred && (place.is_some() || self.time.is_some()) {
            fields.time = None;
        }
        let silent = Fields::default();
        let context = self.context(scope, if place.is_none() { &fields } else { &silent }, name)?;
        if context.quality.is_bad() {
            fields.quality = Some(context.quality);
        }
        let scaling = match &self.scale {
            Some(scale @ Amount::At(_)) => {
                Scaling::new(scale.read("scale", &[], scope)?, self.settings.bias.unwrap_or(0.0))
            }
            _ => self.scaling,
        };
        let tags = context.tags();
        let hint = |is_main: bool| Hint {
            unit: context.unit.as_deref().or(fields.unit.as_deref().filter(|_| is_main)),
            tags: &tags,
            ..Hint::NONE
        };
        let convert = |raw: f64| match self.settings.invalid.contains(&Literal::Number(raw)) {
            true => Err(Reason::Invalid),
            false => Ok(context.conversion.apply(scaling.apply(raw))),
        };
        if let Some(mut waveform) = fields.waveform(context.time)? {
            waveform.scale = convert(waveform.scale).unwrap_or(waveform.scale);
            sink.waveform(name, waveform, hint(true));
        } else if value.kind() == Kind::Object {
            // A list of records beside the values is left to another map.
            fields.for_each_value(name, |sensor, Found { number, text, is_main }| {
                let is_invalid = |code: &Literal| matches!(code, Literal::Text(code) if Some(&**code) == text);
                let read = match self.settings.invalid.iter().any(is_invalid) {
                    true => Some(Err(Reason::Invalid)),
                    false => text.and_then(|text| self.settings.words.get(text).copied()).or(number).map(convert),
                };
                // A code for "invalid" is no text either.
                let text = text.filter(|_| !matches!(read, Some(Err(_)))).map(|text| context.text(text));
                sink.reading_or_text(sensor, read.map(|read| context.reading(read)), text, hint(is_main));
            })?;
        } else {
            let word = || self.settings.words.get(&*value.text()?).copied();
            let is_payload = scope.root.is_some_and(|root| root.is(value));
            let spelling = if is_payload { value.bare_spelling() } else { value.spelling() };
            let text = spelling.as_deref().map(|text| context.text(text));
            let read = match word().or_else(|| value.number()) {
                _ if self.settings.invalid.iter().any(|code| code.equals(value)) => Err(Reason::Invalid),
                Some(raw) => convert(raw),
                None if context.quality.is_bad() => Err(Reason::Status),
                None => {
                    let advice =
                        if value.kind() == Kind::Array { ": an array takes `records` or `samples`" } else { "" };
                    let why = format!("the value of {} is {}, not a number{advice}", quote(name), value.quoted());
                    let Some(text) = text else { return Err(why) };
                    sink.text_or_reject(name, text, &super::in_record(scope, why), hint(true));
                    return Ok(());
                }
            };
            sink.reading_or_text(name, Some(context.reading(read)), text.filter(|_| read.is_ok()), hint(true));
        }
        Ok(())
    }

    /// The bytes that `found` encodes, or the payload does if it is not JSON.
    pub(super) fn bytes<'a>(
        &self,
        found: Option<Json<'a>>,
        scope: &Scope<'a>,
    ) -> Result<Option<Cow<'a, [u8]>>, String> {
        let encoding = self.settings.encoding.unwrap_or(Encoding::Raw);
        let text = match (found, encoding) {
            (_, Encoding::Raw) if matches!(self.reads, Reads::Bytes) => return Ok(Some(scope.message.payload.into())),
            _ if matches!(self.reads, Reads::Bytes) => {
                sink::text(scope.message.payload)?.trim().trim_matches('"').into()
            }
            (None, _) => return Ok(None),
            (Some(found), Encoding::Raw) => {
                let byte = |item: Json<'_>| item.text()?.parse().ok();
                let bytes =
                    found.items().map(byte).collect::<Option<Vec<u8>>>().filter(|_| found.kind() == Kind::Array);
                return bytes
                    .map(|bytes| Some(bytes.into()))
                    .ok_or(format!("{} is not an array of bytes", found.quoted()));
            }
            (Some(found), _) => found.text().ok_or_else(|| format!("{} is not text", found.quoted()))?,
        };
        let bytes = if encoding == Encoding::Hex {
            let words = text.split(|c: char| c.is_whitespace() || matches!(c, ':' | '-' | ','));
            let digits: String = words.map(|word| word.strip_prefix("0x").unwrap_or(word)).collect();
            hex::decode(digits).map_err(|why| format!("{} is not hex: {why}", quote(&text)))
        } else {
            let digits: String = text.trim_end().trim_end_matches('=').split_whitespace().collect();
            let decoded = STANDARD_NO_PAD.decode(&digits).or_else(|_| URL_SAFE_NO_PAD.decode(&digits));
            decoded.map_err(|_| format!("{} is not base64", quote(&text)))
        };
        Ok(Some(bytes?.into()))
    }

    /// Bytes too few for any point are some other message, so none of its points is believed.
    pub(super) fn points(
        &self,
        bytes: &[u8],
        formats: &[Format],
        scope: &Scope<'_>,
        name: &mut String,
        sink: &mut Sink<'_>,
    ) -> Result<(), String> {
        let value = |index: usize| {
            let point = &self.settings.points[index];
            formats[index].value(bytes, point.byte).ok_or_else(|| {
                let needed = point.byte + point.kind.bytes();
                format!("the data has {} bytes, and the point {} needs {needed}", bytes.len(), quote(&point.name))
            })
        };
        let mut context = self.context(scope, &Fields::default(), name)?;
        let status = if let Some(Status::Point(index)) = self.status { Some((index, value(index)?)) } else { None };
        // The status is a reading too, and says nothing against itself.
        let own_reading = status.map(|(index, status)| (index, context.reading(status)));
        if let Some((_, status)) = status {
            context.lower_quality(self.judge(|code| status.is_ok_and(|status| *code == Literal::Number(status))));
        }
        let sensor_bytes = name.len();
        let tags = context.tags();
        for (index, point) in self.settings.points.iter().enumerate() {
            name.truncate(sensor_bytes);
            name.extend(["/", &point.name]);
            let reading = match own_reading {
                Some((status_index, reading)) if status_index == index => reading,
                _ => context.reading(value(index)?),
            };
            sink.reading(
                name,
                reading,
                Hint { unit: point.unit.as_deref().or(context.unit.as_deref()), tags: &tags, ..Hint::NONE },
            );
        }
        Ok(())
    }

    pub(super) fn wave(
        &self,
        wave: &Wave,
        scope: &Scope<'_>,
        name: &mut String,
        sink: &mut Sink<'_>,
    ) -> Result<(), String> {
        let samples = match (&wave.source, wave.place.find(scope)) {
            (SampleSource::Packed(format), found) => {
                let header_bytes = self.settings.first_byte.unwrap_or(0);
                let unpack = |bytes: Cow<'_, [u8]>| format.samples(bytes.get(header_bytes..).unwrap_or_default());
                self.bytes(found, scope)?.map(unpack).transpose()?
            }
            (_, None) => None,
            (SampleSource::Array, Some(array)) => Some(Gather::array(array)?),
            (SampleSource::Scattered(each), Some(list)) => scattered(list, each, scope)?,
        };
        let Some(samples) = samples else { return Ok(()) };
        let context = self.context(scope, &Fields::default(), name)?;
        let tags = context.tags();
        let hint = Hint { unit: context.unit.as_deref(), tags: &tags, ..Hint::NONE };
        if let Quality::Bad(reason) = context.quality {
            sink.reading(name, NewReading::bad(context.time, reason), hint);
            return Ok(());
        } else if context.conversion.moves_zero() {
            return Err("a waveform cannot be converted between temperature scales".to_owned());
        }
        let counter = match &wave.counter {
            Some((boot, index)) if context.time.is_none() => plain::counter(boot.find(scope), index.find(scope))?,
            _ => None,
        };
        let sample_rate_hz = wave.rate.read("sample_rate_hz", &RATE_SUFFIXES, scope)?;
        let scale = self.scale.as_ref().map_or(Ok(1.0), |scale| scale.read("scale", &[], scope))?;
        let scale = scale * context.conversion.factor;
        sink.waveform(name, NewWaveform { time: context.time, counter, sample_rate_hz, scale, samples }, hint);
        Ok(())
    }
}

/// One sample from each member of an array, or of an object whose keys count up. `None` if no member has one.
fn scattered(list: Json<'_>, each: &Place, scope: &Scope<'_>) -> Result<Option<Samples>, String> {
    let sample = |member| each.find(&Scope { record: Some(member), ..*scope });
    if !list.items().chain(list.members().map(|(_, member)| member)).any(|member| sample(member).is_some()) {
        return Ok(None);
    }
    // An encoder that sorts keys as text puts "10" before "2".
    let numbered = list.members().map(|(key, member)| match key.parse::<u32>() {
        Ok(index) => Ok((index, member)),
        Err(_) => Err(format!("the key {} is not a sample's number", quote(&key))),
    });
    let mut numbered = numbered.collect::<Result<Vec<_>, _>>()?;
    numbered.sort_by_key(|(index, _)| *index);
    if let Some(pair) = numbered.windows(2).find(|pair| pair[1].0 - pair[0].0 != 1) {
        return Err(format!("sample {} is followed by sample {}", pair[0].0, pair[1].0));
    }
    let mut gather = Gather::default();
    for (index, member) in list.items().chain(numbered.into_iter().map(|(_, member)| member)).enumerate() {
        gather.push(sample(member).ok_or_else(|| format!("sample {index} has nothing at {each}"))?)?;
    }
    Ok(Some(gather.finish()))
}
