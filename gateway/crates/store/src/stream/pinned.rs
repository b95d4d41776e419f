//! Pinned waveforms. When a waveform file is evicted, the blocks that a pin covers move to a file of their own,
//! with an index, so that they outlive even the events that described them.

use std::io;
use std::sync::OnceLock;

use millrace_model::codec::{Put, append_checksum, checked};
use millrace_model::{Location, Offset, SensorId, Span, WaveBlock};

use super::entry::Entry;
use super::files::{HEADER_BYTES, Name, header, length_at};
use super::waves::each_record;
use crate::disk::{Handle, Volume};

/// A file of pinned blocks.
#[derive(Debug)]
pub struct PinnedFile {
    pub number: Offset,
    /// Of the blocks' starts; known once the index has been read.
    times: OnceLock<Span>,
}

impl PinnedFile {
    pub fn new(number: Offset) -> PinnedFile {
        PinnedFile { number, times: OnceLock::new() }
    }

    pub fn may_overlap(&self, span: Span) -> bool {
        self.times.get().is_none_or(|times| times.overlaps(span))
    }

    pub fn name(&self) -> Name {
        Name::PinnedFile(self.number)
    }

    /// Copies the blocks that `keeps` picks out of a waveform file, until they fill `bytes_max`.
    pub fn extract(
        volume: &Volume,
        number: Offset,
        bytes_max: u64,
        mut keeps: impl FnMut(SensorId, &WaveBlock) -> bool,
    ) -> io::Result<Option<PinnedFile>> {
        let Some(source) = volume.open_if_present(&Name::Waves(number).to_string())? else { return Ok(None) };
        let pinned = PinnedFile::new(number);
        let mut index = Vec::new();
        // Most waveform files have nothing pinned, so the file is made only for the first block.
        let mut draft = None::<Handle>;
        let mut position = HEADER_BYTES as u64;
        each_record(&source, source.size()?, |sensor, block, record| {
            if position + (record.len() + index.len()) as u64 <= bytes_max && keeps(sensor, &block) {
                let file = match &draft {
                    Some(file) => file,
                    None => draft.insert(volume.create_temporary(&pinned.name().to_string())?),
                };
                file.write_at(position, record)?;
                index.varint(sensor.0.into());
                let location = Location { file: number, position, bytes: record.len() as u32 };
                WaveBlock { location, ..block }.put(&WaveBlock::ORIGIN, &mut index);
                position += record.len() as u64;
            }
            Ok(())
        })?;
        let Some(file) = draft else { return Ok(None) };
        append_checksum(&mut index, 0);
        let length = (index.len() as u32).to_le_bytes();
        file.write_at(0, &header())?;
        file.write_at(position, &[&index[..], &length].concat())?;
        file.publish()?;
        Ok(Some(pinned))
    }

    /// Its blocks, located in this file; none once it has been evicted.
    pub fn blocks(&self, volume: &Volume) -> io::Result<Vec<(SensorId, WaveBlock)>> {
        let Some(file) = volume.open_if_present(&self.name().to_string())? else { return Ok(Vec::new()) };
        let end = file.size()?.saturating_sub(4);
        let bytes = length_at(&file, end)?.min(end);
        let mut blocks = Vec::new();
        let indexed = checked(&file.read_or_zeros(end - bytes, bytes)?).and_then(|mut input| {
            while !input.is_empty() {
                blocks.push((SensorId(input.narrow()?), WaveBlock::get(&WaveBlock::ORIGIN, &mut input)?));
            }
            Ok(())
        });
        if indexed.is_err() {
            // The records describe themselves, so a damaged index costs only time.
            each_record(&file, end, |sensor, block, _| {
                let location = Location { file: self.number, ..block.location };
                blocks.push((sensor, WaveBlock { location, ..block }));
                Ok(())
            })?;
        }
        // What could not be read may be there next time.
        if !volume.is_given_up(&self.name().to_string()) {
            let times = blocks.iter().fold(Span::EMPTY, |times, (_, block)| times.union(Span::at(block.time)));
            self.times.get_or_init(|| times);
        }
        Ok(blocks)
    }
}
