//! A correction's events, and their fold.
//!
//! A correction commits as one `amendment` for each sensor that it changes, and then the `correction` itself, which the
//! journal keeps. An amendment carries all that the fold cannot work out without reading: the hourly rows that replace
//! the ones it erases, and the latest readings afterwards.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{Definition, DefinitionKind, Note, Offset, Reading, SensorId, Span, Text, Time};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::base::{Evicted, Retention};
use super::fold::Tables;
use super::packed::PackedHours;
use crate::stream::{Amendment, Amendments, Effect, Entry};

/// What a person asked for. Without `scale`, `bias` or `rename`, the readings are withdrawn.
///
/// Its JSON is a stored format: add fields with a default, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Correction {
    /// A name, in which `*` matches any run of characters.
    pub sensor: String,
    /// Included.
    pub from: Option<Time>,
    /// Not included.
    pub to: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bias: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rename: Option<String>,
    #[serde(flatten)]
    pub note: Note,
}

/// A correction that has been made, or the part of one that concerns a single sensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CorrectionRecord {
    #[serde(flatten)]
    pub correction: Correction,
    /// When it was made, by the gateway's clock.
    pub time: Time,
    /// How many stored readings it changed.
    pub readings: u64,
}

impl CorrectionRecord {
    /// What an event does to one sensor, if it is an amendment.
    pub fn of_sensor(definition: &Definition) -> Option<CorrectionRecord> {
        (definition.kind == DefinitionKind::Amendment).then(|| definition.read().ok())??
    }
}

/// A sensor's latest reading, with its text.
pub type LastSeen = Option<(Reading, Option<Text>)>;

#[derive(Debug)]
pub struct AmendmentEvent {
    pub amendment: Amendment,
    /// Of the sensor and its target, afterwards.
    pub last_seen: Vec<(SensorId, LastSeen)>,
    /// The sensor's rows of the erased hours, and the parts that its target gains.
    pub hours: PackedHours,
}

impl AmendmentEvent {
    const FIELD: &str = "stored";

    pub fn to_definition(&self, record: &CorrectionRecord) -> Definition {
        let mut out = Vec::new();
        self.amendment.put(&mut out);
        out.count(self.last_seen.len());
        for (sensor, last_seen) in &self.last_seen {
            out.varint(sensor.0.into());
            out.count(last_seen.iter().len());
            if let Some((reading, text)) = last_seen {
                reading.put(&Reading::ORIGIN, &mut out);
                out.count(text.iter().len());
                text.iter().for_each(|text| out.blob(text.as_bytes()));
            }
        }
        self.hours.put(&mut out);

        let mut body = serde_json::json!(record);
        body[Self::FIELD] = STANDARD.encode(out).into();
        Definition { kind: DefinitionKind::Amendment, name: record.correction.sensor.clone(), body: Some(body) }
    }

    /// `None` for a definition of any other kind. One that cannot be read is logged.
    pub fn read(definition: &Definition) -> Option<AmendmentEvent> {
        if definition.kind != DefinitionKind::Amendment {
            return None;
        }
        let text = definition.body.as_ref().and_then(|body| body[Self::FIELD].as_str());
        let bytes = text.and_then(|text| STANDARD.decode(text).ok()).ok_or(Corrupt);
        let event = bytes.and_then(|bytes| AmendmentEvent::get(&mut Input(&bytes)));
        event.inspect_err(|_| tracing::error!(sensor = definition.name, "a stored amendment cannot be read")).ok()
    }

    fn get(input: &mut Input<'_>) -> Decoded<AmendmentEvent> {
        let reading = |input: &mut Input<'_>| {
            Ok((Reading::get(&Reading::ORIGIN, input)?, input.list(Input::text)?.pop().map(Text::from)))
        };
        Ok(AmendmentEvent {
            amendment: Amendment::get(input)?,
            last_seen: input.list(|input| Ok((SensorId(input.narrow()?), input.list(reading)?.pop())))?,
            hours: PackedHours::get(input)?,
        })
    }
}

impl Tables {
    pub(super) fn amend(&mut self, event: AmendmentEvent, arrived: Time) {
        let AmendmentEvent { amendment, last_seen, hours } = event;
        Arc::make_mut(&mut self.amendments).add(amendment);
        self.fresh_hours.amend(amendment, hours);

        let source = self.sensors.get(amendment.sensor.index()).cloned();
        if let Some(target) = amendment.effect.target().and_then(|target| self.sensors.get_mut(target.index())) {
            target.receive(source.as_ref(), &amendment, arrived);
        }
        for (sensor, last_seen) in last_seen {
            let Some(row) = self.sensors.get_mut(sensor.index()) else { continue };
            row.changed = row.changed.max(amendment.known_at);
            row.last_seen = last_seen.as_ref().map(|(reading, _)| *reading);
            row.last_text = last_seen.and_then(|(_, text)| text);
        }
    }

    /// Drops the amendments that have been evicted, and all their readings before them.
    pub fn forget_amendments(&mut self, evicted_up_to: Offset) {
        if self.amendments.iter().any(|step| step.offset <= evicted_up_to) {
            self.amendments = Arc::new(self.amendments.filtered(|step| step.offset > evicted_up_to));
        }
    }
}

impl Retention {
    /// What eviction has taken of a sensor, under the amendments that the base has yet to fold.
    pub fn evicted(&self, sensor: SensorId, amendments: &Amendments) -> Option<Evicted> {
        if !amendments.involves(sensor) {
            return self.sensors.get(sensor.index()).cloned();
        }
        let lineage = amendments.lineage(sensor, |step| step.offset > self.offset);
        let mut whole = Evicted::default();
        // The last evicted reading of an origin is all that is known of it. If that is not this sensor's, an earlier one may be.
        let mut unknown_up_to = None;
        let mut contributors = Vec::new();
        let mut last_origin = sensor;
        for origin in lineage.origins(sensor) {
            let Some(stored) = self.sensors.get(origin.index()) else { continue };
            let times = times_that_reach(sensor, origin, stored.times.span, &lineage);
            whole.times.absorb(&stored.times, times);
            let Some(last) = stored.last_seen.filter(|_| !times.is_empty()) else { continue };
            contributors.push((origin, stored.changed));
            whole.changed = whole.changed.max(stored.changed);
            match lineage.trace(origin, last).filter(|(owner, _)| *owner == sensor) {
                None => unknown_up_to = unknown_up_to.max(Some(times.max)),
                Some(_) if whole.last_seen.is_some_and(|held| (held.time, held.offset) > (last.time, last.offset)) => {}
                Some((_, last)) => {
                    last_origin = origin;
                    whole.last_seen = Some(last);
                    whole.last_text = stored.last_text.clone();
                }
            }
        }
        if unknown_up_to.is_some() && unknown_up_to >= whole.last_seen.map(|last| last.time) {
            return Some(Evicted { times: whole.times, last_is_unknown: true, ..Evicted::default() });
        }
        whole.last_is_disputed = whole.last_seen.is_some_and(|last| {
            // After a step of the clock, a reading replaces one with a later time.
            let has_later_rival =
                contributors.iter().any(|&(origin, changed)| origin != last_origin && changed > last.offset);
            let is_regrouped = lineage.iter().any(|step| !matches!(step.effect, Effect::Rescale { .. }));
            has_later_rival || (is_regrouped && last.time < whole.times.span.max)
        });
        Some(whole)
    }
}

/// Of the times of what is stored under `origin`, a span that holds all those which may have become `sensor`'s.
fn times_that_reach(sensor: SensorId, origin: SensorId, stored: Span, lineage: &Amendments) -> Span {
    let moves = lineage.iter().filter(|step| step.effect.target().is_some());
    let last_move = moves.filter(|step| step.sensor == sensor || step.effect.target() == Some(sensor));
    let last_move = last_move.max_by_key(|step| step.offset);
    if last_move.is_some_and(|step| step.sensor == sensor && matches!(step.effect, Effect::Merge(_))) {
        return Span::EMPTY;
    } else if origin == sensor {
        return stored;
    }
    let own_moves = lineage.of(origin).iter().filter(|step| step.effect.target().is_some());
    let moved = own_moves.fold(Span::EMPTY, |moved, step| moved.union(step.span));
    stored.intersection(moved)
}
