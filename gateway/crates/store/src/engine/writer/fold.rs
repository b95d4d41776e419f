//! A committed frame's way into the head and the tables.
//!
//! What is folded is decoded from what was logged, so the tables cannot differ from a replay.

use std::sync::Arc;

use millrace_model::codec::Decoded;
use millrace_model::{Body, Changelog, SensorInfo};

use crate::stream::{Frame, FrameReader, Head, PlainReadings};
use crate::tables::Tables;

/// `share` may swap a sensor's row for an equal one that is in memory already.
pub fn fold(frame: &Frame, head: &mut Head, tables: &mut Tables, share: impl Fn(&mut Arc<SensorInfo>)) -> Decoded<()> {
    debug_assert_eq!(tables.offset, frame.after, "a frame is folded where the last one ended");
    let mut reader = FrameReader::new(frame);
    let mut plain = PlainReadings::default();
    loop {
        reader.next_plain(&mut plain);
        if !plain.is_empty() {
            head.push_plain(&plain);
            tables.apply_plain(&plain);
            continue;
        }
        let Some(mut event) = reader.next_event()? else { return Ok(()) };
        if let Body::Change(Changelog::Sensor(info)) = &mut event.body {
            share(info);
        }
        head.push(&event);
        tables.apply(&event);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use millrace_model::{Event, Quality, Reading, Reason, SensorId, Time};

    use super::*;
    use crate::stream::{FrameBuilder, Segment};

    /// One in `odds` of them is not plain, and as many start a message or arrive at another time.
    fn events(random: &mut fastrand::Rng, odds: u32) -> Vec<Event> {
        // The gateway's clock is unset at the first.
        let starts = [Time::from_secs(1000), Time::GATEWAY_CLOCK_MIN];
        let (mut arrived, mut message) = (starts[random.usize(..2)], 1);
        let event = |offset| {
            if random.u32(..odds) == 0 {
                arrived = Time(arrived.0 + random.i64(0..5000) * 1_000_000);
                message = offset;
            }
            message = if random.u32(..odds) == 0 { offset } else { message };
            let time = Time(arrived.0 + random.i64(-4000..500) * Time::SECOND_NS);
            let raw = if random.bool() { random.f64() } else { f64::from(random.i16(..)) / 100.0 };
            let mut reading = Reading { offset, time, raw, quality: Quality::Good, claimed: None };
            let sensor = SensorId(random.u32(..5));
            let mut text = None;
            match random.u32(..5 * odds) {
                0 => reading.quality = Quality::Uncertain(Reason::Clock),
                1 => reading = Reading { raw: 0.0, quality: Quality::Bad(Reason::Timeout), ..reading },
                2 => reading.claimed = Some(Time(random.i64(..))),
                3 => (reading.raw, text) = (Reading::fingerprint("on"), Some("on".into())),
                4 => return Event { offset, arrived, message, body: Body::Change(Changelog::Tombstone(sensor)), text },
                _ => {}
            }
            Event { offset, arrived, message, body: Body::Reading(sensor, reading), text }
        };
        (1..700).map(event).collect()
    }

    #[test]
    fn a_frame_folds_as_its_events_do_one_by_one() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let empty = || (Head::new(0), Tables::new(Duration::from_secs(300)));
            let (mut whole, mut singly) = (empty(), empty());
            let mut builder = FrameBuilder::new(0);
            for event in events(&mut random, [2, 10, 100, 5000][seed as usize % 4]) {
                builder.push(&event);
                singly.0.push(&event);
                singly.1.apply(&event);
            }
            let (mut frame, _) = builder.finish();
            assert_eq!(fold(&frame, &mut whole.0, &mut whole.1, |_| {}), Ok(()));
            let [whole, singly] = [whole, singly].map(|(head, mut tables)| {
                (format!("{:?} {:?}", head.outline, tables.checkpoint()), Segment::encode(&head).1)
            });
            assert!(whole == singly, "seed {seed}");

            if random.bool() {
                frame.payload.truncate(random.usize(..frame.payload.len()));
            } else {
                frame.payload.push(0);
            }
            let (mut head, mut tables) = empty();
            assert!(fold(&frame, &mut head, &mut tables, |_| {}).is_err(), "seed {seed}");
            assert!(frame.decode(frame.last, drop).is_err(), "seed {seed}");
        }
    }
}
