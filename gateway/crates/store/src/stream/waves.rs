//! The files that hold waveform samples. Each record says whose block it is, so a file can be read without the stream.
//!
//! A record is its length, its sensor, its block, the packed samples and a checksum. Records are only appended, and are
//! synced before the frame that points to them.

use std::io;

use millrace_model::codec::{Corrupt, Decoded, Input, Put, append_checksum, checked};
use millrace_model::{Location, Offset, Samples, SensorId, WaveBlock};

use super::entry::Entry;
use super::files::{HEADER_BYTES, Name, header, length_at};
use super::packing::unpack;
use crate::disk::{Handle, Volume};

/// The waveform file being written. Records gather in memory until the commit.
#[derive(Debug)]
pub struct WaveFile {
    number: Offset,
    file: Option<Handle>,
    written_bytes: u64,
    waiting: Vec<u8>,
}

impl WaveFile {
    /// The file for the samples of events after `after`. Nothing committed can point into an older file of that name.
    pub fn new(after: Offset) -> WaveFile {
        WaveFile { number: after, file: None, written_bytes: 0, waiting: header() }
    }

    pub fn number(&self) -> Offset {
        self.number
    }

    pub fn bytes(&self) -> u64 {
        self.written_bytes + self.waiting_bytes()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting.len() as u64
    }

    /// Adds a block's samples, and sets its location.
    pub fn add(&mut self, sensor: SensorId, block: &mut WaveBlock, packed: &[u8]) {
        let position = self.bytes();
        let start = self.waiting.len();
        // Room for the length, which counts itself and the checksum.
        self.waiting.raw(&[0; 4]);
        self.waiting.varint(sensor.0.into());
        WaveBlock { location: Location::default(), ..*block }.put(&WaveBlock::ORIGIN, &mut self.waiting);
        self.waiting.raw(packed);
        let bytes = (self.waiting.len() - start + 4) as u32;
        self.waiting[start..start + 4].copy_from_slice(&bytes.to_le_bytes());
        append_checksum(&mut self.waiting, start);
        block.location = Location { file: self.number, position, bytes };
    }

    /// Takes back the records that were added since [`WaveFile::waiting_bytes`] gave this figure.
    pub fn cut_back(&mut self, waiting_bytes: u64) {
        debug_assert!(waiting_bytes <= self.waiting_bytes(), "what has been flushed cannot be taken back");
        self.waiting.truncate(waiting_bytes as usize);
    }

    /// Makes the records durable. It comes before the log frame that points to them.
    pub fn flush(&mut self, volume: &Volume) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                let file = volume.create(&Name::Waves(self.number).to_string())?;
                volume.sync_folder()?;
                self.file.insert(file)
            }
        };
        file.write_at(self.written_bytes, &self.waiting)?;
        file.sync()?;
        self.written_bytes += std::mem::take(&mut self.waiting).len() as u64;
        Ok(())
    }
}

fn open_record(record: &[u8]) -> Decoded<(SensorId, WaveBlock, Input<'_>)> {
    let mut input = checked(record)?;
    input.raw(4)?;
    Ok((SensorId(input.narrow()?), WaveBlock::get(&WaveBlock::ORIGIN, &mut input)?, input))
}

/// Visits the records whose checksums hold, up to `end`, each block with its location in this file.
pub fn each_record(
    file: &Handle,
    end: u64,
    mut visit: impl FnMut(SensorId, WaveBlock, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut position = HEADER_BYTES as u64;
    while position < end {
        let bytes = length_at(file, position)?;
        if bytes < 8 || position + bytes > end {
            break;
        }
        let record = file.read_or_zeros(position, bytes)?;
        if let Ok((sensor, mut block, _)) = open_record(&record) {
            block.location.position = position;
            block.location.bytes = bytes as u32;
            visit(sensor, block, &record)?;
        }
        position += bytes;
    }
    Ok(())
}

/// Cuts off the records of events beyond `last`. They were synced for a commit that never finished, and their
/// offsets will be given out again.
pub(super) fn cut_uncommitted(volume: &Volume, number: Offset, last: Offset) -> io::Result<()> {
    let file = volume.open(&Name::Waves(number).to_string())?;
    let mut end = None;
    each_record(&file, file.size()?, |_, block, _| {
        if end.is_none() && block.offset > last {
            end = Some(block.location.position);
        }
        Ok(())
    })?;
    if let Some(end) = end {
        file.resize(end)?;
    }
    // Even with nothing to cut: an earlier recovery may have cut it and not lived to sync it.
    file.sync()
}

#[derive(Clone, Debug, PartialEq)]
pub enum StoredSamples {
    Present(Samples),
    Evicted,
    Damaged,
}

impl StoredSamples {
    pub fn into_samples(self) -> Option<Samples> {
        match self {
            StoredSamples::Present(samples) => Some(samples),
            StoredSamples::Evicted | StoredSamples::Damaged => None,
        }
    }
}

/// Reads blocks' samples, keeping the last file open.
#[derive(Debug)]
pub struct WaveReader {
    volume: Volume,
    file: Option<(Name, Option<Handle>)>,
}

impl WaveReader {
    pub fn new(volume: &Volume) -> WaveReader {
        WaveReader { volume: volume.clone(), file: None }
    }

    /// `name` is the block's waveform file, or the pinned file whose index gave the block.
    pub fn read(&mut self, name: Name, block: &WaveBlock) -> io::Result<StoredSamples> {
        if self.file.as_ref().is_none_or(|(open, _)| *open != name) {
            self.file = Some((name, self.volume.open_if_present(&name.to_string())?));
        }
        let Some((_, Some(file))) = &self.file else { return Ok(StoredSamples::Evicted) };
        let record = file.read_or_zeros(block.location.position, block.location.bytes.into())?;
        let samples = open_record(&record).and_then(|(_, stored, packed)| {
            if stored.hash == block.hash { unpack(packed, block.count as usize) } else { Err(Corrupt) }
        });
        Ok(samples.map_or(StoredSamples::Damaged, StoredSamples::Present))
    }
}
