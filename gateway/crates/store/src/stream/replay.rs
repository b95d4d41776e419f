//! Columns back into the stream: a stretch of one part's events, in their original order.
//!
//! A part holds its events by sensor. A replay gathers those of a range of offsets from every column, and then emits
//! them in order, each with its message and arrival. So nothing is emitted if a read fails.

use std::collections::BTreeMap;
use std::io;

use millrace_model::codec::{Decoded, Input};
use millrace_model::{Body, Event, Gap, Kind, Kinds, Offset, Quality, Reading, SensorId, Span, Text, Time, WaveBlock};

use super::entry::get_change;
use super::files::either_copy;
use super::head::Head;
use super::outline::Extent;
use super::parts::{Part, Parts};
use super::runs::{get_messages, runs_within};
use super::scan::{Scanner, Visitor};
use super::segment::{Segment, get_sealed_messages};
use crate::stream::compression::inflate;

/// A pass decodes every column that it touches, so longer stretches are cheaper; this one takes 6 MiB.
const STRETCH_READINGS_MAX: u64 = 1 << 18;

#[derive(Clone, Copy)]
struct Slot {
    time: Time,
    raw: f64,
    sensor: SensorId,
    quality: Quality,
    filled: bool,
}

/// The events above `after` and up to `up_to`, gathered in any order.
struct Stretch<'a> {
    after: Offset,
    up_to: Offset,
    kinds: Kinds,
    selects: &'a dyn Fn(SensorId) -> bool,
    /// The sensor whose facts are being gathered.
    sensor: SensorId,
    /// Readings, by offset. Offsets are dense, so this needs no sorting.
    slots: Vec<Slot>,
    /// Whatever does not fit a slot.
    others: BTreeMap<Offset, Body>,
    /// Of the text readings among `others`.
    texts: BTreeMap<Offset, Text>,
    /// Each message's first offset and its arrival, in order.
    messages: Vec<(Offset, Time)>,
}

impl Stretch<'_> {
    fn touches(&self, first: Offset, last: Offset) -> bool {
        first <= self.up_to && last > self.after
    }

    fn add_changes(&mut self, mut input: Input<'_>) -> Decoded<()> {
        let mut offset = 0;
        while !input.is_empty() {
            offset += input.varint()?;
            let body = Body::Change(get_change(&mut input)?);
            if self.touches(offset, offset) && self.kinds.contains(body.kind()) {
                self.others.insert(offset, body);
            }
        }
        Ok(())
    }

    fn wants_changes(&self) -> bool {
        self.kinds.overlaps(Kinds::of(&[Kind::Sensor, Kind::Tombstone, Kind::Alert, Kind::Definition]))
    }

    /// `fallback_arrival` is for events whose message damage has taken.
    fn emit(self, fallback_arrival: Time, mut visit: impl FnMut(Event)) {
        let mut others = self.others.into_iter().peekable();
        let mut texts = self.texts;
        let mut messages = self.messages.into_iter().peekable();
        let mut current = (self.after + 1, fallback_arrival);
        let mut emit = |offset, body, text| {
            while let Some(next) = messages.next_if(|(first, _)| *first <= offset) {
                current = next;
            }
            let (message, arrived) = current;
            visit(Event { offset, arrived, message, body, text });
        };
        for (slot, offset) in self.slots.iter().zip(self.after + 1..).filter(|(slot, _)| slot.filled) {
            while let Some((earlier, body)) = others.next_if(|(other, _)| *other < offset) {
                emit(earlier, body, texts.remove(&earlier));
            }
            let reading = Reading { offset, time: slot.time, raw: slot.raw, quality: slot.quality, claimed: None };
            emit(offset, Body::Reading(slot.sensor, reading), None);
        }
        others.for_each(|(offset, body)| emit(offset, body, texts.remove(&offset)));
    }
}

impl Visitor<Reading> for Stretch<'_> {
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        self.kinds.contains(Kind::Reading) && self.touches(extent.first, extent.last)
    }

    fn keeps(&self, offset: Offset, _: Time) -> bool {
        self.touches(offset, offset)
    }

    fn visit(&mut self, readings: &[Reading]) {
        let sensor = self.sensor;
        for reading in readings {
            let Reading { offset, time, raw, quality, claimed } = *reading;
            debug_assert!(self.touches(offset, offset), "`keeps` lets through only what has a slot");
            // A claimed time and text are rare, and would make every slot larger.
            if claimed.is_some() || reading.is_text() {
                self.others.insert(offset, Body::Reading(sensor, *reading));
            } else {
                self.slots[(offset - self.after - 1) as usize] = Slot { time, raw, sensor, quality, filled: true };
            }
        }
    }
}

impl Visitor<WaveBlock> for Stretch<'_> {
    fn wants(&mut self, extent: &Extent) -> bool {
        self.kinds.contains(Kind::Waveform) && self.touches(extent.first, extent.last)
    }

    fn keeps(&self, offset: Offset, _: Time) -> bool {
        self.touches(offset, offset)
    }

    fn visit(&mut self, blocks: &[WaveBlock]) {
        self.others.extend(blocks.iter().map(|block| (block.offset, Body::Waveform(self.sensor, Box::new(*block)))));
    }
}

impl Scanner {
    /// Visits events of `kinds` from `after` on, and returns how far it got: at most `up_to`, and one part's worth.
    ///
    /// `selects` narrows the readings and waveforms. Damage on the way is added to [`Scanner::gaps`].
    pub fn replay(
        &mut self,
        parts: &Parts,
        (after, up_to): (Offset, Offset),
        kinds: Kinds,
        selects: &dyn Fn(SensorId) -> bool,
        visit: impl FnMut(Event),
    ) -> io::Result<Offset> {
        let Some(part) = parts.holding_next(after).filter(|_| up_to > after) else { return Ok(after) };
        let outline = part.outline(Clone::clone);
        let mut up_to = up_to.min(outline.last);
        let mut slots = Vec::new();
        if kinds.contains(Kind::Reading) {
            up_to = up_to.min(after + STRETCH_READINGS_MAX);
            let empty = Slot { time: Time(0), raw: 0.0, sensor: SensorId(0), quality: Quality::Good, filled: false };
            slots.resize((up_to - after) as usize, empty);
        }

        let mut stretch = Stretch {
            after,
            up_to,
            kinds,
            selects,
            sensor: SensorId(0),
            slots,
            others: BTreeMap::new(),
            texts: BTreeMap::new(),
            messages: Vec::new(),
        };
        match part {
            Part::Head(head) => self.gather_head(&head.read(), &mut stretch).expect("a head decodes its own bytes"),
            Part::Sealed(segment) => self.gather_segment(segment, &mut stretch)?,
        }
        self.gather_texts(part, &mut stretch)?;
        for gap in outline.gaps.iter().filter(|gap| stretch.touches(gap.first_offset, gap.last_offset)) {
            self.note(*gap);
        }
        stretch.emit(outline.last_arrival, visit);
        Ok(up_to)
    }

    fn gather_texts(&mut self, part: Part<'_>, stretch: &mut Stretch<'_>) -> io::Result<()> {
        let mut wanted = Vec::from_iter(stretch.others.values().filter_map(|body| match body {
            Body::Reading(sensor, reading) if reading.is_text() => Some((*sensor, reading)),
            _ => None,
        }));
        // In the order in which they are stored, so that each page is read once.
        wanted.sort_by_key(|(sensor, _)| *sensor);
        for (sensor, reading) in wanted {
            stretch.texts.extend(self.text_in(part, sensor, reading)?.map(|text| (reading.offset, text)));
        }
        Ok(())
    }

    fn gather_head(&mut self, head: &Head, stretch: &mut Stretch<'_>) -> Decoded<()> {
        if stretch.kinds.overlaps(Kinds::FACTS) {
            for sensor in 0..head.readings.sensors().max(head.blocks.sensors()) {
                stretch.sensor = SensorId(sensor as u32);
                if (stretch.selects)(stretch.sensor) {
                    self.scan_series::<Reading, _>(head, sensor, stretch);
                    self.scan_series::<WaveBlock, _>(head, sensor, stretch);
                }
            }
        }
        if stretch.wants_changes() {
            let runs = runs_within(&head.changes.runs, stretch.after, stretch.up_to);
            runs.iter().try_for_each(|(_, run)| stretch.add_changes(Input(run)))?;
        }
        let runs = runs_within(&head.messages.starts.runs, stretch.after, stretch.up_to);
        runs.iter().try_for_each(|(_, run)| get_messages(Input(run), &mut stretch.messages))
    }

    fn gather_segment(&mut self, segment: &Segment, stretch: &mut Stretch<'_>) -> io::Result<()> {
        let pages = if stretch.kinds.overlaps(Kinds::FACTS) { segment.pages.len() } else { 0 };
        for page in 0..pages {
            for entry in self.page(segment, page)?.iter().filter(|entry| (stretch.selects)(entry.sensor)) {
                stretch.sensor = entry.sensor;
                self.scan_column::<Reading, _>(segment, entry, stretch)?;
                self.scan_column::<WaveBlock, _>(segment, entry, stretch)?;
            }
        }
        // Damage to a changelog or to the messages tells nothing of which events it touched.
        let whole = Gap::new(segment.outline.after + 1, segment.outline.last, Span::ALL);
        if stretch.wants_changes() {
            for (_, copies) in runs_within(&segment.changes, stretch.after, stretch.up_to) {
                let file = self.file(segment)?;
                let mut add = |Input(run): Input<'_>| stretch.add_changes(Input(&inflate(run)?));
                let added = either_copy(|copy| segment.read(&file, copies[copy], &mut add))?;
                if added.is_err() {
                    self.note(whole);
                }
            }
        }
        if !stretch.slots.is_empty() || !stretch.others.is_empty() {
            for (_, section) in runs_within(&segment.messages, stretch.after, stretch.up_to) {
                let file = self.file(segment)?;
                let added = segment.read(&file, *section, |input| get_sealed_messages(input, &mut stretch.messages))?;
                if added.is_err() {
                    self.note(whole);
                }
            }
        }
        Ok(())
    }
}
