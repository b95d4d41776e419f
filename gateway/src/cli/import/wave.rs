//! WAV recordings, as waveforms: a sensor for each channel, and samples exactly as they are in the file.

use std::io::{Read, Seek, SeekFrom};
use std::time::{Duration, SystemTime};

use millrace_decode::calendar::Style;
use millrace_decode::point::{Format, Order, Type};
use millrace_model::{Samples, Time};
use millrace_shim::frame::{self, Block};

use super::{Import, Input, Upload};
use crate::cli::Failure;
use crate::cli::wav::{Header, Notes};

/// Blocks are a second long, unless that is more than this in all channels together.
const BLOCK_SAMPLES_MAX: u64 = 1 << 19;

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload) -> Result<(), Failure> {
    let mut file = input.rewound()?;
    let mut header = Header::read(&mut file).map_err(|why| input.failure(why))?;
    let width = header.kind.bytes();
    let channels = header.channels;
    let count = header.data_bytes / (width * channels) as u64;
    // An editor that cut the recording may have kept the notes, which then no longer describe it.
    let fits = |notes: &Notes| {
        let counts = || notes.blocks.iter().map(|&(_, count)| u64::from(count));
        channels == 1 && counts().sum::<u64>() == count && counts().all(|count| count <= Samples::COUNT_MAX as u64)
    };
    let notes = match header.notes.take().filter(fits) {
        Some(notes) => notes,
        None => plain_notes(&header, count, flags, input)?,
    };
    let shift_ns =
        flags.start.zip(notes.blocks.first()).map_or(0, |(start, (first, _))| start.0.saturating_sub(first.0));
    let sensor = flags.sensor.as_ref().unwrap_or(&notes.sensor);
    let unit = flags.unit.as_deref().or(notes.unit.as_deref()).unwrap_or_default();
    let format = Format::plain(header.kind, Order::Dcba);
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(header.data_start))?;
    for &(time, count) in &notes.blocks {
        bytes.resize(count as usize * width * channels, 0);
        file.read_exact(&mut bytes).map_err(|why| input.failure(why))?;
        for channel in 0..channels {
            let name = if channels == 1 { sensor.clone() } else { format!("{sensor}/{}", channel + 1) };
            let own: Vec<u8> = bytes.chunks(width).skip(channel).step_by(channels).flatten().copied().collect();
            let mut samples = format.samples(&own)?;
            if let (Samples::Int(samples), Type::U8) = (&mut samples, header.kind) {
                samples.iter_mut().for_each(|sample| *sample -= 128);
            }
            let block = Block {
                sensor: &name,
                unit,
                time_ns: Some(time.0.saturating_add(shift_ns)),
                counter: None,
                sample_rate_hz: notes.sample_rate_hz,
                scale: flags.scale.unwrap_or(notes.scale),
            };
            send(&block, &samples, upload)?;
        }
    }
    if header.is_cut_short {
        upload.reject(None, format!("the file is cut short after {count} samples"));
    }
    Ok(())
}

/// For a file that another program wrote.
fn plain_notes(header: &Header, count: u64, flags: &Import, input: &Input<'_>) -> Result<Notes, Failure> {
    let rate = u64::from(header.sample_rate_hz);
    let length = |samples: u64| Duration::from_nanos(samples * 1_000_000_000 / rate);
    let start = match (flags.start, &header.origination) {
        (Some(start), _) => start,
        (None, Some(local)) => {
            let style = Style { zone: flags.timezone.clone(), ..Style::default() };
            style.exact(local).map_err(|why| input.failure(format!("{why}, or --start")))?
        }
        (None, None) if input.path.is_file() => {
            let modified = input.file.metadata()?.modified()?.duration_since(SystemTime::UNIX_EPOCH);
            let start = Time(0).plus(modified.unwrap_or_default()).minus(length(count));
            input.note(&format!(
                "note: taken to end when the file was last changed, so to start at {start}; see --start"
            ));
            start
        }
        (None, None) => return Err(input.failure("nothing says when this was recorded: give --start")),
    };
    let stem = input.path.file_stem().filter(|_| input.path.is_file()).map(|stem| stem.to_string_lossy().into_owned());
    let sensor =
        flags.sensor.clone().or(stem).ok_or_else(|| input.failure("nothing names the sensor: give --sensor"))?;
    let step = rate.max(1024).min(BLOCK_SAMPLES_MAX / header.channels as u64);
    let blocks = (0..count).step_by(step as usize).map(|at| (start.plus(length(at)), step.min(count - at) as u32));
    Ok(Notes { sensor, unit: None, scale: 1.0, sample_rate_hz: rate as f64, blocks: blocks.collect() })
}

fn send(block: &Block<'_>, samples: &Samples, upload: &mut Upload) -> Result<(), Failure> {
    let mut buffer = vec![0; 1024 + samples.len() * 4];
    let is_short = |sample: &i32| i16::try_from(*sample).is_ok();
    let frame = match samples {
        Samples::Int(all) if all.iter().all(is_short) => {
            frame::encode_waveform(&mut buffer, block, all.iter().map(|&sample| sample as i16))
        }
        Samples::Int(all) => frame::encode_waveform(&mut buffer, block, all.iter().copied()),
        Samples::F32(all) => frame::encode_waveform(&mut buffer, block, all.iter().copied()),
        // Frames have no 64-bit samples. `{:?}` keeps every digit, and writes NaN as the gateway reads it.
        Samples::F64(all) => {
            let Block { sensor, unit, time_ns, sample_rate_hz, scale, .. } = *block;
            let sensor = serde_json::Value::from(sensor);
            let unit = serde_json::Value::from(unit);
            let time = Time(time_ns.unwrap_or(0));
            let head = format!(r#""sensor":{sensor},"unit":{unit},"time":"{time}","sample_rate_hz":{sample_rate_hz}"#);
            return upload.whole(format!("{{{head},\"scale\":{scale},\"samples\":{all:?}}}").as_bytes());
        }
    };
    upload.whole(frame.map_err(Failure::other)?)
}
