//! WAV recordings, as waveforms: a sensor for each channel, and samples exactly as they are in the file.

use std::io::{Read, Seek, SeekFrom};
use std::time::{Duration, SystemTime};

use millrace_decode::calendar::Style;
use millrace_decode::point::{Format, Order, Type};
use millrace_decode::recording::block_samples;
use millrace_model::{Batch, Hint, NewWaveform, Samples, Time};

use super::{Import, Input, Upload};
use crate::cli::Failure;
use crate::cli::wav::{Header, Notes};

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload<'_>) -> Result<(), Failure> {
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
    let notes = match header.notes.take().filter(|notes| flags.rate.is_none() && fits(notes)) {
        Some(notes) => notes,
        None => plain_notes(&header, count, flags, input)?,
    };
    let shift_ns =
        flags.start.zip(notes.blocks.first()).map_or(0, |(start, (first, _))| start.0.saturating_sub(first.0));
    let sensor = flags.sensor.as_ref().unwrap_or(&notes.sensor);
    let unit = flags.unit.as_deref().or(notes.unit.as_deref());
    let format = Format::plain(header.kind, Order::Dcba);
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(header.data_start))?;
    for &(time, count) in &notes.blocks {
        bytes.resize(count as usize * width * channels, 0);
        file.read_exact(&mut bytes).map_err(|why| input.failure(why))?;
        let mut batch = Batch::new();
        for channel in 0..channels {
            let name = if channels == 1 { sensor.clone() } else { format!("{sensor}/{}", channel + 1) };
            let own: Vec<u8> = bytes.chunks(width).skip(channel).step_by(channels).flatten().copied().collect();
            let mut samples = format.samples(&own)?;
            if let (Samples::Int(samples), Type::U8) = (&mut samples, header.kind) {
                samples.iter_mut().for_each(|sample| *sample -= 128);
            }
            let waveform = NewWaveform {
                time: Some(Time(time.0.saturating_add(shift_ns))),
                counter: None,
                sample_rate_hz: notes.sample_rate_hz,
                scale: flags.scale.unwrap_or(notes.scale),
                samples,
            };
            batch.waveform(&name, waveform, Hint::unit(unit)).map_err(|why| input.failure(why))?;
        }
        if upload.batch(None, &batch).is_break() {
            break;
        }
    }
    if header.is_cut_short {
        upload.reject(None, format!("the file is cut short after {count} samples"));
    }
    Ok(())
}

/// For a file that another program wrote.
fn plain_notes(header: &Header, count: u64, flags: &Import, input: &Input<'_>) -> Result<Notes, Failure> {
    let rate = flags.rate.unwrap_or(header.sample_rate_hz.into());
    // In whole numbers, so that a file gives the same times whenever it is imported.
    let length =
        |samples: u64| Duration::from_nanos_u128(u128::from(samples) * 10u128.pow(15) / (rate * 1e6).round() as u128);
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
    let sensor =
        flags.recording(input).sensor.ok_or_else(|| input.failure("nothing names the sensor: give --sensor"))?;
    let step = block_samples(rate, header.channels) as u64;
    let blocks = (0..count).step_by(step as usize).map(|at| (start.plus(length(at)), step.min(count - at) as u32));
    Ok(Notes { sensor, unit: None, scale: 1.0, sample_rate_hz: rate, blocks: blocks.collect() })
}
