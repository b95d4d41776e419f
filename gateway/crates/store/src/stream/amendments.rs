//! What corrections have done to stored readings, as a list of steps that is applied on the way out.
//!
//! Stored readings never change. An [`Amendment`] says what becomes of one sensor's earlier readings in a span of time,
//! and a reading is *traced* through the amendments in the order of their offsets. So a correction is one small commit
//! however much it covers, and leaving out the later amendments shows what was known before them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{Body, Event, Offset, Reading, SensorId, Span};

use super::outline::Extent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Withdraw,
    /// Text and bad readings stay as they are.
    Rescale {
        scale: f64,
        bias: f64,
    },
    Move(SensorId),
    /// A move of all that the sensor has, with the hourly rows that have outlived their readings.
    Merge(SensorId),
}

impl Effect {
    pub fn target(self) -> Option<SensorId> {
        match self {
            Effect::Move(target) | Effect::Merge(target) => Some(target),
            Effect::Withdraw | Effect::Rescale { .. } => None,
        }
    }

    /// The reading afterwards, whichever sensor it then has.
    #[inline]
    pub fn apply(self, reading: Reading) -> Option<Reading> {
        match (self, reading.value()) {
            (Effect::Withdraw, _) => None,
            (Effect::Rescale { scale, bias }, Some(value)) => Some(Reading { raw: value * scale + bias, ..reading }),
            _ => Some(reading),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Amendment {
    /// Of its own event. It covers the readings below this.
    pub offset: Offset,
    /// Of its correction's event, at which all the amendments of that correction come into force together.
    pub known_at: Offset,
    pub sensor: SensorId,
    pub span: Span,
    pub effect: Effect,
}

impl Amendment {
    #[inline]
    fn covers(&self, reading: &Reading) -> bool {
        reading.offset < self.offset && self.span.contains(reading.time)
    }

    pub(super) fn may_cover(&self, extent: &Extent) -> bool {
        extent.first < self.offset && self.span.overlaps(extent.times)
    }

    pub(super) fn covers_all(&self, extent: &Extent) -> bool {
        extent.last < self.offset && self.span.contains(extent.times.min) && self.span.contains(extent.times.max)
    }

    /// The hours whose rows, as they were folded before it, it erases or merges into another sensor's.
    pub fn hours(&self) -> RangeInclusive<i32> {
        self.span.min.hour()..=self.span.max.hour()
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        out.varint(self.offset);
        out.varint(self.known_at - self.offset);
        out.varint(self.sensor.0.into());
        out.span(self.span, Default::default());
        match self.effect {
            Effect::Withdraw => out.push(0),
            Effect::Rescale { scale, bias } => {
                out.push(1);
                out.value(scale);
                out.value(bias);
            }
            Effect::Move(target) | Effect::Merge(target) => {
                out.push(if self.effect == Effect::Move(target) { 2 } else { 3 });
                out.varint(target.0.into());
            }
        }
    }

    pub fn get(input: &mut Input<'_>) -> Decoded<Amendment> {
        let offset = input.varint()?;
        let known_at = offset.saturating_add(input.varint()?);
        let sensor = SensorId(input.narrow()?);
        let span = input.span(Default::default())?;
        let effect = match input.byte()? {
            0 => Effect::Withdraw,
            1 => Effect::Rescale { scale: input.value()?, bias: input.value()? },
            2 => Effect::Move(SensorId(input.narrow()?)),
            3 => Effect::Merge(SensorId(input.narrow()?)),
            _ => return Err(Corrupt),
        };
        Ok(Amendment { offset, known_at, sensor, span, effect })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amendments {
    /// By sensor, then by offset.
    steps: Vec<Amendment>,
    /// The target and the source of each move, sorted.
    moves: Vec<(SensorId, SensorId)>,
    /// The highest `known_at`, or 0.
    newest: Offset,
}

impl FromIterator<Amendment> for Amendments {
    fn from_iter<I: IntoIterator<Item = Amendment>>(steps: I) -> Amendments {
        let mut steps = Vec::from_iter(steps);
        steps.sort_by_key(|step| (step.sensor, step.offset));
        let mut moves = Vec::from_iter(steps.iter().filter_map(|step| Some((step.effect.target()?, step.sensor))));
        moves.sort_unstable();
        moves.dedup();
        Amendments { newest: steps.iter().map(|step| step.known_at).max().unwrap_or(0), steps, moves }
    }
}

impl Amendments {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn newest(&self) -> Offset {
        self.newest
    }

    pub fn iter(&self) -> impl Iterator<Item = &Amendment> {
        self.steps.iter()
    }

    /// It comes later in the stream than all that are here.
    pub fn add(&mut self, step: Amendment) {
        self.steps.insert(self.steps.partition_point(|earlier| earlier.sensor <= step.sensor), step);
        if let Some(target) = step.effect.target()
            && let Err(index) = self.moves.binary_search(&(target, step.sensor))
        {
            self.moves.insert(index, (target, step.sensor));
        }
        self.newest = self.newest.max(step.known_at);
    }

    pub fn filtered(&self, keeps: impl Fn(&Amendment) -> bool) -> Amendments {
        self.iter().copied().filter(keeps).collect()
    }

    /// Those that were in force at an offset.
    pub fn as_of(self: &Arc<Self>, offset: Offset) -> Arc<Amendments> {
        if self.newest <= offset { self.clone() } else { Arc::new(self.filtered(|step| step.known_at <= offset)) }
    }

    /// Those of one sensor's readings, oldest first.
    #[inline]
    pub fn of(&self, sensor: SensorId) -> &[Amendment] {
        let onwards = &self.steps[self.steps.partition_point(|step| step.sensor < sensor)..];
        &onwards[..onwards.partition_point(|step| step.sensor == sensor)]
    }

    fn sources(&self, sensor: SensorId) -> impl Iterator<Item = SensorId> {
        let onwards = &self.moves[self.moves.partition_point(|(target, _)| *target < sensor)..];
        onwards.iter().take_while(move |(target, _)| *target == sensor).map(|(_, source)| *source)
    }

    /// Those that change a sensor's readings, or move readings to it.
    pub fn involving(&self, sensor: SensorId) -> impl Iterator<Item = &Amendment> {
        let of_sources = self.sources(sensor).flat_map(|source| self.of(source));
        self.of(sensor).iter().chain(of_sources.filter(move |step| step.effect.target() == Some(sensor)))
    }

    #[inline]
    pub fn involves(&self, sensor: SensorId) -> bool {
        !self.is_empty() && self.involving(sensor).next().is_some()
    }

    /// Whether some of the readings that are stored under this sensor are another's.
    pub fn moves_from(&self, sensor: SensorId) -> bool {
        self.of(sensor).iter().any(|step| step.effect.target().is_some())
    }

    /// The sensors under which this one's readings may be stored, itself first.
    pub fn origins(&self, sensor: SensorId) -> Vec<SensorId> {
        let mut origins = vec![sensor];
        let mut done = 0;
        while let Some(&target) = origins.get(done) {
            let new = Vec::from_iter(self.sources(target).filter(|source| !origins.contains(source)));
            origins.extend(new);
            done += 1;
        }
        origins
    }

    /// Those of [`Amendments::origins`] that `picks` wants.
    pub fn lineage(&self, sensor: SensorId, picks: impl Fn(&Amendment) -> bool) -> Amendments {
        self.origins(sensor).into_iter().flat_map(|origin| self.of(origin)).copied().filter(picks).collect()
    }

    /// Whose a stored reading is, and what it says. `None` if it has been withdrawn.
    #[inline]
    pub fn trace(&self, mut sensor: SensorId, mut reading: Reading) -> Option<(SensorId, Reading)> {
        let mut after = 0;
        while let Some(step) = self.of(sensor).iter().find(|step| step.offset > after && step.covers(&reading)) {
            reading = step.effect.apply(reading)?;
            sensor = step.effect.target().unwrap_or(sensor);
            after = step.offset;
        }
        Some((sensor, reading))
    }

    /// Whose a part of an hourly row is, if it was folded by `after`. `None` if an amendment has replaced it.
    pub fn trace_hour(&self, (hour, mut sensor): (i32, SensorId), mut after: Offset) -> Option<(i32, SensorId)> {
        while let Some(step) = self.of(sensor).iter().find(|step| step.offset > after && step.hours().contains(&hour)) {
            let Effect::Merge(target) = step.effect else { return None };
            sensor = target;
            after = step.offset;
        }
        Some((hour, sensor))
    }

    /// As [`Amendments::trace`]. Any event but a reading stays as it is.
    #[inline]
    pub fn trace_event(&self, mut event: Event) -> Option<Event> {
        if let Body::Reading(sensor, reading) = &mut event.body
            && !self.is_empty()
        {
            (*sensor, *reading) = self.trace(*sensor, *reading)?;
        }
        Some(event)
    }
}
