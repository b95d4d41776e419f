//! The bytes of single events, which frames and the table file share. A head has its own for readings, in `chunk`.
//!
//! Facts are written as differences from the one before, so a run decodes only from its start. Changelogs stand alone.
//! Checksums are left to whatever holds the bytes.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::settings::Period;
use millrace_model::{
    AlertEvent, Changelog, Counter, Location, Meta, Offset, Quality, Reading, Reporting, SensorId, SensorInfo,
    SensorType, States, Time, WaveBlock,
};

/// A fact about one sensor: a reading or a waveform block.
pub trait Entry: Copy {
    /// What the first entry of a run is compared with.
    const ORIGIN: Self;

    fn offset(&self) -> Offset;
    fn time(&self) -> Time;
    fn claimed(&self) -> Option<Time>;
    /// Only a reading has one.
    fn value(&self) -> Option<f64> {
        None
    }
    /// Its offset must be above `previous`'s.
    fn put(&self, previous: &Self, out: &mut Vec<u8>);
    fn get(previous: &Self, input: &mut Input<'_>) -> Decoded<Self>;
}

/// A reading's quality's code, doubled, plus one if it claims a time. It is 0 for most.
#[inline(always)]
pub(super) fn flags_of(reading: &Reading) -> u64 {
    u64::from(reading.quality.code()) << 1 | u64::from(reading.claimed.is_some())
}

/// The quality that [`flags_of`] was given, and whether a time is claimed.
#[inline(always)]
pub(super) fn from_flags(flags: u64) -> Decoded<(Quality, bool)> {
    Ok((Quality::from_code((flags >> 1) as u8).ok_or(Corrupt)?, flags & 1 == 1))
}

impl Entry for Reading {
    const ORIGIN: Reading = Reading { offset: 0, time: Time(0), raw: 0.0, quality: Quality::Good, claimed: None };

    fn offset(&self) -> Offset {
        self.offset
    }

    fn time(&self) -> Time {
        self.time
    }

    fn claimed(&self) -> Option<Time> {
        self.claimed
    }

    #[inline(always)]
    fn value(&self) -> Option<f64> {
        Reading::value(self)
    }

    #[inline(always)]
    fn put(&self, previous: &Reading, out: &mut Vec<u8>) {
        debug_assert!(self.offset >= previous.offset, "offsets are written as steps forward");
        // Most readings are good and claim no other time, which takes one bit to say.
        let has_flags = self.quality != Quality::Good || self.claimed.is_some();
        out.steady_varint((self.offset - previous.offset) << 1 | u64::from(has_flags));
        out.time(self.time, previous.time);
        out.value(self.raw);
        if has_flags {
            out.varint(flags_of(self));
            if let Some(claimed) = self.claimed {
                out.time(claimed, previous.claimed.unwrap_or_default());
            }
        }
    }

    #[inline(always)]
    fn get(previous: &Reading, input: &mut Input<'_>) -> Decoded<Reading> {
        let step = input.steady_varint()?;
        let offset = previous.offset.wrapping_add(step >> 1);
        let mut reading = Reading { offset, time: input.time(previous.time)?, raw: input.value()?, ..Reading::ORIGIN };
        if step & 1 == 1 {
            let (quality, is_claimed) = from_flags(input.varint()?)?;
            reading.quality = quality;
            if is_claimed {
                reading.claimed = Some(input.time(previous.claimed.unwrap_or_default())?);
            }
        }
        Ok(reading)
    }
}

// A block's first byte. Its shape is its rate, scale, count and file, which seldom change.
const HAS_CLAIM: u8 = 1;
const HAS_COUNTER: u8 = 2;
const NEW_SHAPE: u8 = 4;

impl Entry for WaveBlock {
    const ORIGIN: WaveBlock = WaveBlock {
        offset: 0,
        time: Time(0),
        claimed: None,
        counter: None,
        sample_rate_hz: 0.0,
        scale: 0.0,
        count: 0,
        hash: 0,
        location: Location { file: 0, position: 0, bytes: 0 },
    };

    fn offset(&self) -> Offset {
        self.offset
    }

    fn time(&self) -> Time {
        self.time
    }

    fn claimed(&self) -> Option<Time> {
        self.claimed
    }

    fn put(&self, previous: &WaveBlock, out: &mut Vec<u8>) {
        let shape = |block: &WaveBlock| (block.sample_rate_hz, block.scale, block.count, block.location.file);
        let new_shape = shape(self) != shape(previous);
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        out.push(
            flag(self.claimed.is_some(), HAS_CLAIM)
                | flag(self.counter.is_some(), HAS_COUNTER)
                | flag(new_shape, NEW_SHAPE),
        );
        out.varint(self.offset - previous.offset);
        out.time(self.time, previous.time);
        if let Some(claimed) = self.claimed {
            out.time(claimed, Time(0));
        }
        if let Some(counter) = self.counter {
            out.varint(counter.boot);
            out.varint(counter.sample_index);
        }
        if new_shape {
            out.value(self.sample_rate_hz);
            out.value(self.scale);
            out.varint(self.count.into());
            out.varint(self.location.file);
        }
        out.raw(&self.hash.to_le_bytes());
        out.varint(self.location.position);
        out.varint(self.location.bytes.into());
    }

    fn get(previous: &WaveBlock, input: &mut Input<'_>) -> Decoded<WaveBlock> {
        let flags = input.byte()?;
        let mut block = WaveBlock { claimed: None, counter: None, ..*previous };
        block.offset = previous.offset.wrapping_add(input.varint()?);
        block.time = input.time(previous.time)?;
        if flags & HAS_CLAIM != 0 {
            block.claimed = Some(input.time(Time(0))?);
        }
        if flags & HAS_COUNTER != 0 {
            block.counter = Some(Counter { boot: input.varint()?, sample_index: input.varint()? });
        }
        if flags & NEW_SHAPE != 0 {
            block.sample_rate_hz = input.value()?;
            block.scale = input.value()?;
            block.count = input.narrow()?;
            block.location.file = input.varint()?;
        }
        block.hash = u64::from_le_bytes(input.array()?);
        block.location.position = input.varint()?;
        block.location.bytes = input.narrow()?;
        Ok(block)
    }
}

fn put_option<T>(item: Option<T>, out: &mut Vec<u8>, put: impl FnOnce(T, &mut Vec<u8>)) {
    out.count(item.is_some().into());
    if let Some(item) = item {
        put(item, out);
    }
}

/// Whether it says more than a unit and tags.
fn has_meaning(meta: &Meta) -> bool {
    *meta != Meta::new(meta.unit.clone(), meta.tags.clone())
}

fn put_meta(meta: &Meta, with_meaning: bool, out: &mut Vec<u8>) {
    out.blob(meta.unit.as_deref().unwrap_or_default().as_bytes());
    out.count(meta.tags.len());
    for (key, value) in meta.tags.iter() {
        out.blob(key.as_bytes());
        out.blob(value.as_bytes());
    }
    if !with_meaning {
        return;
    }
    put_option(meta.kind, out, |kind, out| out.push((kind == SensorType::Text).into()));
    put_option(meta.description.as_ref(), out, |text, out| out.blob(text.as_bytes()));
    put_option(meta.states.as_ref(), out, |states, out| {
        out.count(states.0.len());
        for (value, label) in states.0.iter() {
            out.signed(*value);
            out.blob(label.as_bytes());
        }
    });
    put_option(meta.on_change, out, |on_change, out| out.push(on_change.into()));
    put_option(meta.counter_max, out, |max, out| out.varint(max));
    put_option(meta.silent_after, out, |after, out| out.varint(after.0.as_nanos() as u64));
    out.varint(meta.reporting.code());
    out.push(meta.overrules_unit.into());
}

fn get_meta(input: &mut Input<'_>, with_meaning: bool) -> Decoded<Arc<Meta>> {
    let unit = Some(input.text()?).filter(|unit| !unit.is_empty()).map(str::to_owned);
    let tags = input.list(|input| Ok((input.text()?.to_owned(), input.text()?.to_owned())))?;
    let mut meta = Meta::new(unit, tags.into_iter().collect());
    if with_meaning {
        let states = |input: &mut Input<'_>| input.list(|input| Ok((input.signed()?, input.text()?.into())));
        meta.kind =
            input.list(Input::byte)?.pop().map(|it| if it == 1 { SensorType::Text } else { SensorType::Number });
        meta.description = input.list(Input::text)?.pop().map(str::to_owned);
        meta.states = input.list(states)?.pop().map(|labels| States(Arc::new(labels.into_iter().collect())));
        meta.on_change = input.list(Input::byte)?.pop().map(|it| it == 1);
        meta.counter_max = input.list(Input::varint)?.pop();
        meta.silent_after = input.list(Input::varint)?.pop().map(|nanos| Period(Duration::from_nanos(nanos)));
        meta.reporting = Reporting::from_code(input.varint()?);
        meta.overrules_unit = input.byte()? == 1;
    }
    Ok(Arc::new(meta))
}

// A sensor's flags. With the second, each of its layers goes on after its tags.
const IS_FEATURE: u8 = 1;
const WITH_MEANING: u8 = 2;

// What the config declared and what the device reported are each absent, the same as what is in force, or written out.
const LAYER_ABSENT: u8 = 0;
const LAYER_SAME: u8 = 1;
const LAYER_OWN: u8 = 2;

pub fn put_sensor(info: &SensorInfo, out: &mut Vec<u8>) {
    out.varint(info.id.0.into());
    out.blob(info.name.as_bytes());
    let with_meaning =
        [&info.declared, &info.reported].into_iter().flatten().chain([&info.meta]).any(|it| has_meaning(it));
    out.push((u8::from(with_meaning) * WITH_MEANING) | (u8::from(info.feature) * IS_FEATURE));
    put_meta(&info.meta, with_meaning, out);
    for layer in [&info.declared, &info.reported] {
        match layer {
            None => out.push(LAYER_ABSENT),
            Some(layer) if *layer == info.meta => out.push(LAYER_SAME),
            Some(layer) => {
                out.push(LAYER_OWN);
                put_meta(layer, with_meaning, out);
            }
        }
    }
}

pub fn get_sensor(input: &mut Input<'_>) -> Decoded<Arc<SensorInfo>> {
    let id = SensorId(input.narrow()?);
    let name = input.text()?.into();
    let flags = input.byte()?;
    let feature = flags & IS_FEATURE != 0;
    let with_meaning = flags & WITH_MEANING != 0;
    let meta = get_meta(input, with_meaning)?;
    let mut layer = || match input.byte()? {
        LAYER_ABSENT => Ok(None),
        LAYER_SAME => Ok(Some(meta.clone())),
        _ => get_meta(input, with_meaning).map(Some),
    };
    let declared = layer()?;
    let reported = layer()?;
    Ok(Arc::new(SensorInfo { id, name, meta, declared, reported, feature, unit_changes: None }))
}

const SENSOR: u8 = 0;
const TOMBSTONE: u8 = 1;
const ALERT: u8 = 2;
const DEFINITION: u8 = 3;

pub fn put_change(change: &Changelog, out: &mut Vec<u8>) {
    match change {
        Changelog::Sensor(info) => {
            out.push(SENSOR);
            put_sensor(info, out);
        }
        Changelog::Tombstone(id) => {
            out.push(TOMBSTONE);
            out.varint(id.0.into());
        }
        Changelog::Alert(event) => {
            out.push(ALERT);
            out.blob(&event.to_stored());
        }
        Changelog::Definition(definition) => {
            out.push(DEFINITION);
            out.blob(&serde_json::to_vec(definition).expect("a definition has only text keys"));
        }
    }
}

pub fn get_change(input: &mut Input<'_>) -> Decoded<Changelog> {
    match input.byte()? {
        SENSOR => get_sensor(input).map(Changelog::Sensor),
        TOMBSTONE => Ok(Changelog::Tombstone(SensorId(input.narrow()?))),
        ALERT => Ok(Changelog::Alert(Arc::new(AlertEvent::from_stored(input.blob()?)?))),
        DEFINITION => serde_json::from_slice(input.blob()?).map(Changelog::Definition).map_err(|_| Corrupt),
        _ => Err(Corrupt),
    }
}
