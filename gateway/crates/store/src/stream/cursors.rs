//! How far each uplink and notifier has got. This is no fold of the stream, so it has a file of its own.
//!
//! The file is small, and is replaced whole at each change. What a cursor means is left to the consumer that names it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use millrace_model::codec::{Decoded, Put, append_checksum, checked};
use millrace_model::{Offset, StreamId};
use parking_lot::Mutex;

use super::files::{HEADER_BYTES, header};
use crate::disk::Volume;

type Positions = BTreeMap<String, Offset>;

/// Durable named offsets. Its calls block on the disk. Clones share the file.
#[derive(Clone, Debug)]
pub struct Cursors {
    volume: Volume,
    stream_id: StreamId,
    positions: Arc<Mutex<Positions>>,
    were_lost: bool,
}

impl Cursors {
    pub(crate) const FILE: &str = "cursors.state";

    /// Cursors that are damaged, or belong to another stream, are forgotten: their readers start again.
    /// A file that cannot be read is an error.
    pub fn open(volume: &Volume, stream_id: StreamId) -> io::Result<Cursors> {
        let bytes = volume.read(Cursors::FILE)?.unwrap_or_default();
        let stored = decode(&bytes);
        let were_lost = stored.is_err() && !bytes.is_empty();
        let positions = match stored {
            Ok((id, positions)) if id == stream_id => positions,
            _ if bytes.is_empty() => Positions::new(),
            _ => {
                tracing::warn!("the saved cursors are damaged or belong to another stream; their readers start again");
                Positions::new()
            }
        };
        Ok(Cursors { volume: volume.clone(), stream_id, positions: Arc::new(Mutex::new(positions)), were_lost })
    }

    /// The file's content, for a backup.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        encode(self.stream_id, &self.positions.lock())
    }

    /// Gives a backup's cursors to the stream that was restored from it, whose offsets so far are the same.
    pub(crate) fn hand_over(volume: &Volume, stream_id: StreamId) -> io::Result<()> {
        match decode(&volume.read(Cursors::FILE)?.unwrap_or_default()) {
            Ok((_, positions)) => volume.replace(Cursors::FILE, &[&encode(stream_id, &positions)]),
            // An older backup has none.
            Err(_) => Ok(()),
        }
    }

    /// Whether the file was damaged or given up, so that a reader without a cursor may not be a new one.
    pub fn were_lost(&self) -> bool {
        self.were_lost
    }

    pub fn get(&self, name: &str) -> Option<Offset> {
        self.positions.lock().get(name).copied()
    }

    /// Each change costs the flash a page and two syncs, so a busy reader saves its cursor only now and then.
    pub fn set(&self, name: &str, offset: Offset) -> io::Result<()> {
        self.change(|positions| positions.extend([(name.to_owned(), offset)]))
    }

    /// Forgets the cursors whose names `keeps` refuses.
    pub fn retain(&self, keeps: impl Fn(&str) -> bool) -> io::Result<()> {
        self.change(|positions| positions.retain(|name, _| keeps(name)))
    }

    fn change(&self, change: impl FnOnce(&mut Positions)) -> io::Result<()> {
        let mut saved = self.positions.lock();
        let mut positions = saved.clone();
        change(&mut positions);
        if positions != *saved {
            self.volume.replace(Cursors::FILE, &[&encode(self.stream_id, &positions)])?;
            // Only once it is durable, so that a failed write is tried again.
            *saved = positions;
        }
        Ok(())
    }
}

fn encode(stream_id: StreamId, positions: &Positions) -> Vec<u8> {
    let mut bytes = header();
    bytes.varint(stream_id.0);
    bytes.count(positions.len());
    for (name, offset) in positions {
        bytes.blob(name.as_bytes());
        bytes.varint(*offset);
    }
    append_checksum(&mut bytes, HEADER_BYTES);
    bytes
}

fn decode(file: &[u8]) -> Decoded<(StreamId, Positions)> {
    let mut input = checked(file.get(HEADER_BYTES..).unwrap_or_default())?;
    let stream_id = StreamId(input.varint()?);
    let positions = input.list(|input| Ok((input.text()?.to_owned(), input.varint()?)))?;
    Ok((stream_id, positions.into_iter().collect()))
}
