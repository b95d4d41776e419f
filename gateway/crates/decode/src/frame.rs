//! The binary frames of `millrace-shim`, which owns their format.

use millrace_model::{Counter, Hint, NewReading, NewWaveform, Quality, Reason, Samples, Time};
use millrace_shim::frame::{self, Frame};

use super::plain::UNNAMED;
use super::sink::{Sink, join};

/// Frames ahead of a damaged one passed their own checksums, and are kept.
pub(super) fn decode(payload: &[u8], topic: Option<&str>, sink: &mut Sink<'_>) {
    let mut name = String::new();
    for frame in frame::frames(payload) {
        sink.attempt(|sink| match frame.map_err(|error| format!("binary frame: {error}"))? {
            Frame::Readings(readings) => {
                let sensor = stated(readings.sensor).or(topic).ok_or(UNNAMED)?;
                for reading in readings.iter() {
                    let quality = Quality::from_code(reading.quality.code()).unwrap_or(Quality::Bad(Reason::Status));
                    let new = NewReading { time: readings.time_ns.map(Time), value: reading.value.to_f64(), quality };
                    sink.reading(join(&mut name, sensor, reading.name), new, Hint::unit(stated(reading.unit)));
                }
                Ok(())
            }
            Frame::Waveform(frame::Waveform { block, samples }) => {
                let sensor = stated(block.sensor).or(topic).ok_or(UNNAMED)?;
                let waveform = NewWaveform {
                    time: block.time_ns.map(Time),
                    counter: block.counter.map(|at| Counter { boot: at.boot.into(), sample_index: at.sample_index }),
                    sample_rate_hz: block.sample_rate_hz,
                    scale: block.scale,
                    samples: match samples {
                        frame::Samples::I16(packed) => Samples::Int(packed.iter().map(i32::from).collect()),
                        frame::Samples::I32(packed) => Samples::Int(packed.iter().collect()),
                        frame::Samples::F32(packed) => Samples::F32(packed.iter().collect()),
                    },
                };
                sink.waveform(sensor, waveform, Hint::unit(stated(block.unit)));
                Ok(())
            }
        });
    }
}

fn stated(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
