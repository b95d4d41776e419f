//! One commit's events as bytes. A frame decodes on its own, so damage to one costs no other.
//!
//! A frame is a list of items, each led by one number. Offsets are dense, so they are counted and not stored, and an
//! arrival is an item only where it changes. The frame's header and checksum are the log's.

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{Body, Event, Kind, Kinds, Offset, Reading, SensorId, Time, WaveBlock};

use super::entry::{Entry, get_change, put_change};

// The low two bits of each item's first number. The third says that it starts a message; the rest is the step from
// the previous sensor's number.
const READING: u64 = 0;
const WAVEFORM: u64 = 1;
const CHANGE: u64 = 2;
const ARRIVAL: u64 = 3;
const STARTS_MESSAGE: u64 = 4;
const ITEM_MASK: u64 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// It holds the offsets above `after`, up to `last`.
    pub after: Offset,
    pub last: Offset,
    pub payload: Vec<u8>,
}

/// What the next item is a difference from.
#[derive(Clone, Debug)]
struct Context {
    arrived: Time,
    sensor: u32,
    reading: Reading,
    block: WaveBlock,
}

impl Context {
    fn new(after: Offset) -> Context {
        Context {
            arrived: Time(0),
            sensor: 0,
            reading: Reading { offset: after, ..Reading::ORIGIN },
            block: WaveBlock { offset: after, ..WaveBlock::ORIGIN },
        }
    }
}

#[derive(Debug)]
pub struct FrameBuilder {
    frame: Frame,
    context: Context,
    kinds: Kinds,
}

/// A point to which a frame that is being built can be cut back.
#[derive(Debug)]
pub struct FrameMark {
    last: Offset,
    bytes: usize,
    context: Context,
    kinds: Kinds,
}

impl FrameBuilder {
    pub fn new(after: Offset) -> FrameBuilder {
        let frame = Frame { after, last: after, payload: Vec::new() };
        FrameBuilder { frame, context: Context::new(after), kinds: Kinds::of(&[]) }
    }

    /// Events come in offset order, with none left out.
    pub fn push(&mut self, event: &Event) {
        let Event { offset, arrived, message, .. } = *event;
        match &event.body {
            Body::Reading(sensor, reading) => {
                self.push_reading(*sensor, reading, arrived, message);
                if reading.is_text() {
                    self.frame.payload.blob(event.text.as_deref().unwrap_or_default().as_bytes());
                }
                return;
            }
            Body::Waveform(sensor, block) => {
                self.lead(WAVEFORM, Some(*sensor), arrived, message == offset);
                block.put(&self.context.block, &mut self.frame.payload);
                self.context.block = **block;
            }
            Body::Change(change) => {
                self.lead(CHANGE, None, arrived, message == offset);
                put_change(change, &mut self.frame.payload);
            }
        }
        self.end_event(event.body.kind(), offset);
    }

    #[inline(always)]
    fn end_event(&mut self, kind: Kind, offset: Offset) {
        debug_assert_eq!(offset, self.frame.last + 1, "decoding finds an event's offset by counting");
        self.kinds = self.kinds.with(kind);
        self.frame.last = offset;
    }

    /// A text reading goes through [`FrameBuilder::push`], since its text must follow it.
    #[inline(always)]
    pub fn push_reading(&mut self, sensor: SensorId, reading: &Reading, arrived: Time, message: Offset) {
        self.lead(READING, Some(sensor), arrived, message == reading.offset);
        reading.put(&self.context.reading, &mut self.frame.payload);
        self.context.reading = *reading;
        self.end_event(Kind::Reading, reading.offset);
    }

    #[inline(always)]
    fn lead(&mut self, item: u64, sensor: Option<SensorId>, arrived: Time, starts_message: bool) {
        let context = &mut self.context;
        let out = &mut self.frame.payload;
        if arrived != context.arrived {
            out.varint(ARRIVAL);
            out.time(arrived, context.arrived);
            context.arrived = arrived;
        }
        let id = sensor.map_or(context.sensor, |SensorId(id)| id);
        let step = id.wrapping_sub(context.sensor) as i32;
        context.sensor = id;
        let zigzagged = ((step << 1) ^ (step >> 31)) as u32;
        let start = if starts_message { STARTS_MESSAGE } else { 0 };
        out.steady_varint(u64::from(zigzagged) << 3 | start | item);
    }

    pub fn bytes(&self) -> usize {
        self.frame.payload.len()
    }

    pub fn mark(&self) -> FrameMark {
        FrameMark { last: self.frame.last, bytes: self.bytes(), context: self.context.clone(), kinds: self.kinds }
    }

    /// Takes back the events since the mark.
    pub fn cut_back(&mut self, mark: FrameMark) {
        debug_assert!(mark.last <= self.frame.last && mark.bytes <= self.bytes(), "the mark lies in this frame");
        self.frame.last = mark.last;
        self.frame.payload.truncate(mark.bytes);
        self.context = mark.context;
        self.kinds = mark.kinds;
    }

    pub fn finish(self) -> (Frame, Kinds) {
        (self.frame, self.kinds)
    }
}

impl Frame {
    /// Visits the events up to `up_to`.
    pub fn decode(&self, up_to: Offset, mut visit: impl FnMut(Event)) -> Decoded<()> {
        let mut input = Input(&self.payload);
        let mut context = Context::new(self.after);
        let mut offset = self.after;
        let mut message = self.after + 1;
        while offset < self.last.min(up_to) {
            let lead = input.steady_varint()?;
            let item = lead & ITEM_MASK;
            let zigzagged = (lead >> 3) as u32;
            let step = (zigzagged >> 1) ^ (zigzagged & 1).wrapping_neg();
            context.sensor = context.sensor.wrapping_add(step);
            if item == ARRIVAL {
                context.arrived = input.time(context.arrived)?;
                continue;
            }
            offset += 1;
            if lead & STARTS_MESSAGE != 0 {
                message = offset;
            }
            let arrived = context.arrived;
            let sensor = SensorId(context.sensor);
            // A call of its own lets an inlined `visit` keep the reading in registers.
            if item == READING {
                context.reading = Reading::get(&context.reading, &mut input)?;
                if !context.reading.is_text() {
                    visit(Event { offset, arrived, message, body: Body::Reading(sensor, context.reading), text: None });
                    continue;
                }
            }
            let mut text = None;
            let body = if item == READING {
                text = Some(input.text()?.into());
                Body::Reading(sensor, context.reading)
            } else if item == WAVEFORM {
                context.block = WaveBlock::get(&context.block, &mut input)?;
                Body::Waveform(sensor, Box::new(context.block))
            } else {
                Body::Change(get_change(&mut input)?)
            };
            visit(Event { offset, arrived, message, body, text });
        }
        if offset == self.last && !input.is_empty() { Err(Corrupt) } else { Ok(()) }
    }
}
