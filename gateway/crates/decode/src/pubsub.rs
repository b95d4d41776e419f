//! OPC UA PubSub's JSON, which the default mapping knows by its `"MessageType": "ua-data"`.
//!
//! Each message has a `Payload` of fields. A field is a bare value, or an object with the value, its status and its
//! time. A good status is left out, and so is the value beside a bad one.

use millrace_model::{Hint, NewReading, NewText, Otherwise, Quality, Reason, Time, quote};

use super::json::{Json, Kind};
use super::plain::{self, is_phases};
use super::sink::{Sink, join};

fn member<'a>(object: Json<'a>, name: &str) -> Option<Json<'a>> {
    object.members().find(|(key, _)| key == name)?.1.non_null()
}

/// The messages of a network message that carries data.
pub(super) fn messages(record: Json<'_>) -> Option<Json<'_>> {
    member(record, "MessageType")?.text().filter(|kind| kind == "ua-data").and_then(|_| member(record, "Messages"))
}

/// A field's sensor is `TOPIC/WRITER/FIELD`, since two writers may use one name.
pub(super) fn decode(messages: Json<'_>, topic: &str, sink: &mut Sink<'_>) {
    let mut writer = String::new();
    for message in messages.items().chain((messages.kind() == Kind::Object).then_some(messages)) {
        let id = member(message, "DataSetWriterId").and_then(Json::text);
        let writer = join(&mut writer, topic, &id.unwrap_or_default());
        sink.attempt(|sink| {
            let time = member(message, "Timestamp").map(plain::time).transpose()?;
            let quality = quality(message, Quality::Good)?;
            for (key, field) in member(message, "Payload").into_iter().flat_map(Json::members) {
                sink.attempt(|sink| read_field(field, join(&mut String::new(), writer, &key), time, quality, sink));
            }
            Ok(())
        });
    }
}

/// The top two bits of a status code are its severity.
fn quality(holder: Json<'_>, otherwise: Quality) -> Result<Quality, String> {
    let Some(status) = member(holder, "StatusCode").or_else(|| member(holder, "Status")) else { return Ok(otherwise) };
    let code = if status.kind() == Kind::Object { member(status, "Code") } else { Some(status) };
    match code.map_or(Some(0.0), Json::number).map(|code| code as i64 as u32 >> 30) {
        Some(0) => Ok(otherwise),
        Some(1) => Ok(Quality::Uncertain(Reason::Status)),
        Some(_) => Ok(Quality::Bad(Reason::Status)),
        None => (status.text().and_then(|word| plain::quality_from_words(&word, "")))
            .ok_or_else(|| format!("{} is not a status", status.quoted())),
    }
}

fn read_field(
    field: Json<'_>,
    name: &str,
    time: Option<Time>,
    usual: Quality,
    sink: &mut Sink<'_>,
) -> Result<(), String> {
    let time = member(field, "SourceTimestamp").map(plain::time).transpose()?.or(time);
    let quality = quality(field, usual)?;
    let value =
        if field.kind() == Kind::Object { member(field, "Value").or(member(field, "Body")) } else { field.non_null() };
    // The reversible encoding wraps a value with its type.
    let value = value.map(|value| member(value, "Body").unwrap_or(value));
    let reading = |value: f64| NewReading { time, value, quality };
    match value.map(|value| (value, value.kind())) {
        _ if quality.is_bad() => sink.reading(name, reading(0.0), Hint::NONE),
        None if field.kind() == Kind::Null => {}
        Some((value, Kind::Text)) => {
            let otherwise = value.number().map_or(Otherwise::Ignore, |number| Otherwise::Reading(reading(number)));
            sink.text(name, NewText { time, text: &value.text().unwrap_or_default(), quality, otherwise }, Hint::NONE);
        }
        Some((value, _)) if let Some(number) = value.number() => sink.reading(name, reading(number), Hint::NONE),
        Some((value, _)) if is_phases(value) => {
            for (number, value) in (1..).zip(value.items()).filter_map(|(number, item)| Some((number, item.number()?)))
            {
                sink.reading(&format!("{name}/{number}"), reading(value), Hint::NONE);
            }
        }
        _ => return Err(format!("{} is a structure or a long array, which takes a [[mqtt.map]] to read", quote(name))),
    }
    Ok(())
}
