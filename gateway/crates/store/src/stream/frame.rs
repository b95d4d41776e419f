//! One commit's events as bytes. A frame decodes on its own, so damage to one costs no other.
//!
//! A frame is a list of items, each led by one number. Offsets are dense, so they are counted and not stored, and an
//! arrival is an item only where it changes. The frame's header and checksum are the log's.

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{Body, Event, Kind, Kinds, Offset, Reading, SensorId, Time, WaveBlock};

use super::entry::{Entry, get_change, put_change};
use super::plain::PlainReadings;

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
        let mut reader = FrameReader::new(self);
        // Asking for one beyond the last shows whether bytes are left over.
        while (reader.offset < up_to || reader.offset == self.last)
            && let Some(event) = reader.next_event()?
        {
            visit(event);
        }
        Ok(())
    }
}

/// The sensor of the item with this first number.
#[inline(always)]
fn sensor_after(previous: u32, lead: u64) -> u32 {
    let zigzagged = (lead >> 3) as u32;
    previous.wrapping_add((zigzagged >> 1) ^ (zigzagged & 1).wrapping_neg())
}

pub struct FrameReader<'a> {
    input: Input<'a>,
    context: Context,
    /// Of the last event that was read, and of its message.
    offset: Offset,
    message: Offset,
    last: Offset,
}

impl<'a> FrameReader<'a> {
    pub fn new(frame: &'a Frame) -> FrameReader<'a> {
        let Frame { after, last, ref payload } = *frame;
        FrameReader { input: Input(payload), context: Context::new(after), offset: after, message: after + 1, last }
    }

    /// `None` at the frame's end.
    #[inline]
    pub fn next_event(&mut self) -> Decoded<Option<Event>> {
        let FrameReader { input, context, .. } = self;
        if self.offset >= self.last {
            return if input.is_empty() { Ok(None) } else { Err(Corrupt) };
        }
        let mut lead = input.steady_varint()?;
        while lead & ITEM_MASK == ARRIVAL {
            context.arrived = input.time(context.arrived)?;
            lead = input.steady_varint()?;
        }
        context.sensor = sensor_after(context.sensor, lead);
        self.offset += 1;
        if lead & STARTS_MESSAGE != 0 {
            self.message = self.offset;
        }

        let sensor = SensorId(context.sensor);
        let mut text = None;
        let body = match lead & ITEM_MASK {
            READING => {
                context.reading = Reading::get(&context.reading, input)?;
                if context.reading.is_text() {
                    text = Some(input.text()?.into());
                }
                Body::Reading(sensor, context.reading)
            }
            WAVEFORM => {
                context.block = WaveBlock::get(&context.block, input)?;
                Body::Waveform(sensor, Box::new(context.block))
            }
            _ => Body::Change(get_change(input)?),
        };
        Ok(Some(Event { offset: self.offset, arrived: context.arrived, message: self.message, body, text }))
    }

    /// Fills `plain` with the plain readings that come next, if any do. All else is left to [`Self::next_event`].
    pub fn next_plain(&mut self, plain: &mut PlainReadings) {
        plain.restart(self.offset, self.context.arrived);
        // Copies, which stay in registers.
        let mut input = self.input;
        let mut sensor = self.context.sensor;
        let mut previous = self.context.reading;
        while !plain.is_full() && plain.last() < self.last {
            let mut ahead = input;
            let Some(lead) = ahead.steady_varint().ok().filter(|lead| lead & ITEM_MASK == READING) else { break };
            let Some(reading) = Reading::get(&previous, &mut ahead).ok().filter(PlainReadings::takes) else { break };
            input = ahead;
            sensor = sensor_after(sensor, lead);
            previous = reading;
            plain.push(SensorId(sensor), &reading, lead & STARTS_MESSAGE != 0);
        }
        self.input = input;
        self.context.sensor = sensor;
        self.context.reading = previous;
        self.offset = plain.last();
        self.message = plain.message_starts().next_back().unwrap_or(self.message);
    }
}
