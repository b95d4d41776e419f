//! One commit's events as bytes. A frame decodes on its own, so damage to one costs no other.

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
        let (reading, block) =
            (Reading { offset: after, ..Reading::ORIGIN }, WaveBlock { offset: after, ..WaveBlock::ORIGIN });
        Context { arrived: Time(0), sensor: 0, reading, block }
    }
}

#[derive(Debug)]
pub struct FrameBuilder {
    frame: Frame,
    context: Context,
    kinds: Kinds,
}

/// A place in a frame that is being built.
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
            Body::Reading(sensor, reading) => return self.push_reading(*sensor, reading, arrived, message),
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
        (self.kinds, self.frame.last) = (self.kinds.with(event.body.kind()), offset);
    }

    #[inline(always)]
    pub fn push_reading(&mut self, sensor: SensorId, reading: &Reading, arrived: Time, message: Offset) {
        self.lead(READING, Some(sensor), arrived, message == reading.offset);
        reading.put(&self.context.reading, &mut self.frame.payload);
        self.context.reading = *reading;
        (self.kinds, self.frame.last) = (self.kinds.with(Kind::Reading), reading.offset);
    }

    #[inline(always)]
    fn lead(&mut self, item: u64, sensor: Option<SensorId>, arrived: Time, starts_message: bool) {
        let (context, out) = (&mut self.context, &mut self.frame.payload);
        if arrived != context.arrived {
            out.varint(ARRIVAL);
            out.time(arrived, context.arrived);
            context.arrived = arrived;
        }
        let step = sensor.map_or(0, |SensorId(id)| id.wrapping_sub(std::mem::replace(&mut context.sensor, id)) as i32);
        let start = if starts_message { STARTS_MESSAGE } else { 0 };
        out.varint(u64::from((step << 1 ^ step >> 31) as u32) << 3 | start | item);
    }

    pub fn bytes(&self) -> usize {
        self.frame.payload.len()
    }

    pub fn mark(&self) -> FrameMark {
        FrameMark { last: self.frame.last, bytes: self.bytes(), context: self.context.clone(), kinds: self.kinds }
    }

    /// Takes back the events since the mark.
    pub fn cut_back(&mut self, mark: FrameMark) {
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
        let (mut input, mut context) = (Input(&self.payload), Context::new(self.after));
        let (mut offset, mut message) = (self.after, self.after + 1);
        while offset < self.last.min(up_to) {
            let lead = input.varint()?;
            let step = (lead >> 3) as u32;
            context.sensor = context.sensor.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
            if lead & 3 == ARRIVAL {
                context.arrived = input.time(context.arrived)?;
                continue;
            }
            offset += 1;
            if lead & STARTS_MESSAGE != 0 {
                message = offset;
            }
            let (arrived, sensor) = (context.arrived, SensorId(context.sensor));
            // A call of its own lets an inlined `visit` keep the reading in registers.
            if lead & 3 == READING {
                context.reading = Reading::get(&context.reading, &mut input)?;
                visit(Event { offset, arrived, message, body: Body::Reading(sensor, context.reading) });
                continue;
            }
            let body = if lead & 3 == WAVEFORM {
                context.block = WaveBlock::get(&context.block, &mut input)?;
                Body::Waveform(sensor, Box::new(context.block))
            } else {
                Body::Change(get_change(&mut input)?)
            };
            visit(Event { offset, arrived, message, body });
        }
        if offset == self.last && !input.is_empty() { Err(Corrupt) } else { Ok(()) }
    }
}
