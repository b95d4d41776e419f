//! One sensor's waveform as WAV, in the narrowest sample type that loses nothing.
//!
//! That type is known only at the end, so the samples wait in a temporary file.

use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use millrace_decode::point::Type;
use millrace_model::{Time, quote};
use serde::Deserialize;

use super::pages::Query;
use crate::cli::Failure;
use crate::cli::wav::{self, Notes};

/// Their times are kept in memory, and in the file.
const BLOCKS_MAX: usize = 1_000_000;

#[derive(Deserialize)]
struct Row {
    sensor: String,
    time: Time,
    sample_rate_hz: f64,
    scale: f64,
    unit: Option<String>,
    /// `None` once evicted. JSON has a null for a sample that is not finite.
    samples: Option<Vec<Option<f64>>>,
}

/// `folder` is where the temporary file should go, as the system's may be in memory.
pub fn export(query: &Query, folder: Option<&Path>, out: impl Write) -> Result<(), Failure> {
    let beside = folder.and_then(|folder| tempfile::tempfile_in(Path::new(".").join(folder)).ok());
    let mut spool = BufWriter::new(beside.map_or_else(tempfile::tempfile, Ok)?);
    let mut notes = None;
    let mut evicted = 0;
    let mut kinds = vec![Type::I16, Type::I32, Type::F32];
    query.waveforms(|row: Row| {
        let Row { sensor, time, sample_rate_hz, scale, unit, samples: Some(samples) } = row else {
            evicted += 1;
            return Ok(());
        };
        let first = || Notes { sensor: sensor.clone(), unit, scale, sample_rate_hz, blocks: Vec::new() };
        let notes = notes.get_or_insert_with(first);
        if notes.sensor != sensor {
            let one = quote(&notes.sensor);
            let other = quote(&sensor);
            return Err(Failure::usage(format!("a WAV file holds one sensor: choose {one} or {other} with --sensor")));
        } else if (notes.sample_rate_hz, notes.scale) != (sample_rate_hz, scale) {
            return Err(format!("the rate or scale changes at {time}: export each side with --from and --to").into());
        } else if notes.blocks.len() == BLOCKS_MAX {
            return Err(format!("a WAV file holds at most {BLOCKS_MAX} blocks: give --to {time}").into());
        }
        notes.blocks.push((time, samples.len() as u32));
        for sample in samples.into_iter().map(|sample| sample.unwrap_or(f64::NAN)) {
            kinds.retain(|&kind| holds(kind, sample));
            spool.write_all(&sample.to_le_bytes())?;
        }
        Ok(())
    })?;
    let notes = notes.ok_or_else(|| Failure::other("no samples are stored for that --sensor in that range"))?;
    if evicted > 0 {
        query.note(&format!("retention has taken the samples of {evicted} blocks, which are left out"));
    }
    let breaks = notes.blocks.windows(2).filter(|pair| {
        let seconds = f64::from(pair[0].1) / notes.sample_rate_hz;
        (pair[1].0.since(pair[0].0).as_secs_f64() - seconds).abs() > seconds / 2.0
    });
    if let count @ 1.. = breaks.count() {
        query.note(&format!(
            "the recording has {count} gaps or overlaps; a player runs through them, import keeps them"
        ));
    }
    let mut spool = spool.into_inner().map_err(|error| error.into_error())?;
    spool.rewind()?;
    let (mut spool, mut bytes) = (BufReader::new(spool), [0; 8]);
    let next_sample = || spool.read_exact(&mut bytes).map(|()| f64::from_le_bytes(bytes));
    Ok(wav::write(out, kinds.first().copied().unwrap_or(Type::F64), &notes, next_sample)?)
}

fn holds(kind: Type, sample: f64) -> bool {
    match kind {
        Type::I16 => f64::from(sample as i16) == sample,
        Type::I32 => f64::from(sample as i32) == sample,
        // The gateway writes a 32-bit float as the shortest decimal that names it.
        _ => f64::from(sample as f32) == sample || sample.is_nan() || (sample as f32).to_string().parse() == Ok(sample),
    }
}
