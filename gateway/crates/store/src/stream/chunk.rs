//! The bytes of one sensor's facts in a head. A chunk decodes only from its start.
//!
//! A sensor's next reading is mostly one more step on in offset and in time, with a value near the last. Only the
//! difference from that is written, which takes three or four bytes. These bytes are never stored.

use millrace_model::codec::{Decoded, Input, Put, unzigzag, zigzag};
use millrace_model::{Offset, Quality, Reading, Time, WaveBlock};

use super::entry::{Entry, flags_of, from_flags};
use super::form::Form;

/// A fact that a head holds.
pub trait Chunked: Entry {
    /// What the next fact of a chunk is a difference from.
    type Context: Clone + std::fmt::Debug;

    const START: Self::Context;
    /// Few enough that finding one is cheap, and enough that their bounds weigh little.
    const IN_CHUNK_MAX: u32;

    fn put_in_chunk(&self, context: &mut Self::Context, out: &mut Vec<u8>);

    /// Decodes a whole chunk onto the end of `entries`.
    fn get_chunk(input: Input<'_>, entries: &mut Vec<Self>) -> Decoded<()>;
}

/// These chunks are stored as they are, since most of a block's bytes are its hash.
impl Chunked for WaveBlock {
    type Context = WaveBlock;

    const START: WaveBlock = WaveBlock::ORIGIN;
    const IN_CHUNK_MAX: u32 = 64;

    fn put_in_chunk(&self, previous: &mut WaveBlock, out: &mut Vec<u8>) {
        self.put(previous, out);
        *previous = *self;
    }

    fn get_chunk(mut input: Input<'_>, blocks: &mut Vec<WaveBlock>) -> Decoded<()> {
        let mut previous = WaveBlock::ORIGIN;
        while !input.is_empty() {
            previous = WaveBlock::get(&previous, &mut input)?;
            blocks.push(previous);
        }
        Ok(())
    }
}

// The low two bits of a reading's first number. Without `IN_FULL`, the rest is by how much its value has changed.
/// The step from the last offset follows, since it is not the same as before.
const NEW_STEP: u64 = 1;
/// The rest is its form, its quality, and whether it claims a time. The value and the claim follow.
const IN_FULL: u64 = 2;

#[derive(Clone, Debug)]
pub struct Forecast {
    offset: Offset,
    time: Time,
    time_step: i64,
    /// The last value, in `form`.
    integer: i64,
    claim: Time,
    /// A larger step is never taken for a repeated one.
    offset_step: u32,
    form: Form,
}

impl Forecast {
    #[inline(always)]
    fn next_time(&self) -> Time {
        Time(self.time.0.wrapping_add(self.time_step))
    }

    #[inline(always)]
    fn advance(&mut self, offset_step: u64, time: Time) {
        // The first time is no step from anything.
        self.time_step = if self.offset == 0 { 0 } else { time.0.wrapping_sub(self.time.0) };
        self.time = time;
        self.offset += offset_step;
        self.offset_step = offset_step as u32;
    }

    #[inline(never)]
    fn put_in_full(&mut self, reading: Reading, lead: u64, out: &mut Vec<u8>) {
        let in_same_form = self.form.integer(reading.raw).map(|integer| (self.form, integer));
        (self.form, self.integer) = in_same_form.unwrap_or_else(|| Form::shortest(reading.raw));
        out.varint((flags_of(&reading) << 4 | u64::from(self.form.0)) << 2 | IN_FULL | lead);
        out.signed(self.integer);
        if let Some(claimed) = reading.claimed {
            out.time(claimed, self.claim);
            self.claim = claimed;
        }
    }

    #[inline(always)]
    fn get_in_full(&mut self, lead: u64, input: &mut Input<'_>) -> Decoded<(Quality, Option<Time>)> {
        self.form = Form(lead as u8 & 15);
        self.integer = unzigzag(input.varint()?);
        let (quality, is_claimed) = from_flags(lead >> 4)?;
        if is_claimed {
            self.claim = input.time(self.claim)?;
        }
        Ok((quality, is_claimed.then_some(self.claim)))
    }
}

impl Chunked for Reading {
    type Context = Forecast;

    const START: Forecast =
        Forecast { offset: 0, time: Time(0), time_step: 0, integer: 0, claim: Time(0), offset_step: 0, form: Form(0) };
    const IN_CHUNK_MAX: u32 = 128;

    #[inline(always)]
    fn put_in_chunk(&self, forecast: &mut Forecast, out: &mut Vec<u8>) {
        debug_assert!(self.offset > forecast.offset, "offsets are written as steps forward");
        let offset_step = self.offset - forecast.offset;
        let lead = if offset_step == u64::from(forecast.offset_step) { 0 } else { NEW_STEP };
        let is_plain = self.quality == Quality::Good && self.claimed.is_none();
        let change_to = |integer: i64| zigzag(integer.wrapping_sub(forecast.integer));
        match forecast.form.integer(self.raw) {
            Some(integer) if is_plain && change_to(integer) >> 62 == 0 => {
                out.small_varint(change_to(integer) << 2 | lead);
                forecast.integer = integer;
            }
            _ => forecast.put_in_full(*self, lead, out),
        }
        if lead == NEW_STEP {
            out.varint(offset_step);
        }
        out.time(self.time, forecast.next_time());
        forecast.advance(offset_step, self.time);
    }

    fn get_chunk(mut input: Input<'_>, readings: &mut Vec<Reading>) -> Decoded<()> {
        let mut forecast = Reading::START;
        while !input.is_empty() {
            let lead = input.small_varint()?;
            let (quality, claimed) = if lead & IN_FULL == 0 {
                forecast.integer = forecast.integer.wrapping_add(unzigzag(lead >> 2));
                (Quality::Good, None)
            } else {
                forecast.get_in_full(lead >> 2, &mut input)?
            };
            let offset_step = if lead & NEW_STEP == 0 { forecast.offset_step.into() } else { input.varint()? };
            let time = input.time(forecast.next_time())?;
            forecast.advance(offset_step, time);
            let raw = forecast.form.value(forecast.integer);
            readings.push(Reading { offset: forecast.offset, time, raw, quality, claimed });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::properties::{FLOAT_SHAPES, INTEGER_SHAPES, floats, integers, quality};

    fn chunk_of(readings: &[Reading]) -> Vec<u8> {
        let (mut forecast, mut bytes) = (Reading::START, Vec::new());
        readings.iter().for_each(|reading| reading.put_in_chunk(&mut forecast, &mut bytes));
        bytes
    }

    #[test]
    fn any_readings_come_back_bit_for_bit() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.usize(1..130);
            let (time_shape, value_shape) = (random.usize(..INTEGER_SHAPES), random.usize(..FLOAT_SHAPES));
            let times = integers(&mut random, time_shape, count);
            let values = floats(&mut random, value_shape, count);
            let steps = [1, 1000, 1 << 32, (1 << 32) + 1000].map(|step| if seed % 3 == 0 { 1000 } else { step });
            let mut offset = random.u64(..1 << 52) >> random.u32(..53);
            let sent = Vec::from_iter(times.into_iter().zip(values).map(|(time, raw)| {
                offset += random.choice(steps).unwrap();
                let quality = if random.u8(..9) == 0 { quality(&mut random) } else { Quality::Good };
                let claimed = (random.u8(..9) == 0).then(|| Time(random.i64(..)));
                Reading { offset, time: Time(time), raw, quality, claimed }
            }));
            let mut got = Vec::new();
            assert_eq!(Reading::get_chunk(Input(&chunk_of(&sent)), &mut got), Ok(()), "seed {seed}");
            assert_eq!(got, sent, "seed {seed}");
        }
    }

    #[test]
    fn a_steady_sensor_takes_two_bytes_a_reading() {
        let reading = |tick: i64| Reading {
            offset: 7_000_000 + tick as u64 * 1000,
            time: Time::from_secs(1_772_442_000 + tick * 600),
            raw: (6000 + tick % 7) as f64 / 100.0,
            ..Reading::ORIGIN
        };
        let bytes = chunk_of(&Vec::from_iter((0..128).map(reading))).len();
        assert!(bytes <= 2 * 128 + 20, "{bytes}");
    }
}
