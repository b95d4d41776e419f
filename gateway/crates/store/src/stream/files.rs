//! What the files of a data folder are called, how each begins, and the file that names the stream.
//!
//! The names alone say which offsets the folder holds, so there is no manifest to keep in step with them.

use std::{fmt, io};

use millrace_model::codec::{Corrupt, Decoded, Input, append_checksum, checked};
use millrace_model::{Offset, StreamId};

use crate::disk::{Handle, Volume};
use crate::stream::compression::{deflate, inflate};

/// The version of every stored format. A release reads all earlier ones.
pub const FORMAT: u32 = 3;
pub const HEADER_BYTES: usize = 16;
pub const IDENTITY: &str = "stream.txt";
const MAGIC: &[u8; 8] = b"MILLRACE";

/// A file that holds a part of the stream. Offsets are written with 16 digits, so names sort in stream order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// The fold's state where the retained stream begins.
    Base,
    /// Hourly rows that left the base when it stood at this offset, and the newest hour among them.
    Hours(Offset, u64),
    /// Alert transitions that left the base when it stood at this offset.
    Alerts(Offset),
    /// Holds the events after the first offset, up to the second.
    Segment(Offset, Offset),
    /// Holds the events after this offset.
    Log(Offset),
    /// Holds samples of the events after this offset.
    Waves(Offset),
    /// Holds what was pinned in the waveform file of that number.
    PinnedFile(Offset),
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Name::Base => write!(out, "base.state"),
            Name::Hours(offset, hour) => write!(out, "base-{offset:016}-{hour}.hours"),
            Name::Alerts(offset) => write!(out, "base-{offset:016}.alerts"),
            Name::Segment(after, last) => write!(out, "events-{after:016}-{last:016}.segment"),
            Name::Log(after) => write!(out, "events-{after:016}.log"),
            Name::Waves(after) => write!(out, "waves-{after:016}.samples"),
            Name::PinnedFile(after) => write!(out, "pinned-{after:016}.samples"),
        }
    }
}

impl Name {
    pub fn parse(text: &str) -> Option<Name> {
        let mut numbers = text.split(['-', '.']).filter_map(|part| part.parse().ok());
        let a = numbers.next().unwrap_or(0);
        let b = numbers.next().unwrap_or(0);
        // Whichever name prints as the text is the one, so that parsing cannot drift from printing.
        [
            Name::Base,
            Name::Hours(a, b),
            Name::Alerts(a),
            Name::Segment(a, b),
            Name::Log(a),
            Name::Waves(a),
            Name::PinnedFile(a),
        ]
        .into_iter()
        .find(|name| name.to_string() == text)
    }
}

pub fn header() -> Vec<u8> {
    let mut header = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
    append_checksum(&mut header, 0);
    header
}

/// The four-byte length that lies at `position`; 0 if the file ends before it.
pub(super) fn length_at(file: &Handle, position: u64) -> io::Result<u64> {
    Ok(u32::from_le_bytes(Input(&file.read_or_zeros(position, 4)?).array().unwrap_or_default()).into())
}

/// The format that a file's first bytes declare, if their checksum holds.
fn declared_format(bytes: &[u8]) -> Decoded<u32> {
    let mut input = checked(bytes)?;
    if input.raw(MAGIC.len())? == MAGIC { Ok(u32::from_le_bytes(input.array()?)) } else { Err(Corrupt) }
}

/// Writes a small file that cannot be rebuilt. It holds its content twice, so that one damaged place costs nothing.
pub fn write_doubled(volume: &Volume, name: Name, content: &[u8]) -> io::Result<()> {
    let mut copy = deflate(content);
    append_checksum(&mut copy, 0);
    volume.replace(&name.to_string(), &[&header(), &copy, &copy])
}

/// The content of a file from [`write_doubled`]. A missing file is corrupt too.
pub fn read_doubled(volume: &Volume, name: Name) -> io::Result<Decoded<Vec<u8>>> {
    let Some(file) = volume.open_if_present(&name.to_string())? else { return Ok(Err(Corrupt)) };
    let copy_bytes = file.size()?.saturating_sub(HEADER_BYTES as u64) / 2;
    either_copy(|copy| {
        let bytes = file.read_or_zeros(HEADER_BYTES as u64 + copy as u64 * copy_bytes, copy_bytes)?;
        Ok(checked(&bytes).and_then(|Input(packed)| inflate(packed)))
    })
}

/// Reads copy 0 of something stored twice, and copy 1 if need be. It is corrupt only if both could be read.
pub(super) fn either_copy<T>(mut read: impl FnMut(usize) -> io::Result<Decoded<T>>) -> io::Result<Decoded<T>> {
    match read(0) {
        Ok(Ok(content)) => Ok(Ok(content)),
        Ok(Err(Corrupt)) => read(1),
        Err(error) => read(1)?.map(Ok).map_err(|Corrupt| error),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("the data folder has format {0}, and this release reads up to format {FORMAT}: upgrade millrace")]
    Newer(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The stream's identity, or `None` if it has none or has lost it. Writes nothing.
pub fn read_identity(volume: &Volume, names: &[Name]) -> Result<Option<StreamId>, IdentityError> {
    let bytes = volume.read(IDENTITY)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let field = |key| text.lines().find_map(|line| line.strip_prefix(key));
    let mut format = field("format ").and_then(|number| number.parse::<u32>().ok());
    if format.is_none() {
        // Without the identity file, the other files' headers still tell a newer release's folder.
        for name in names {
            let start = volume.open(&name.to_string())?.read_or_zeros(0, HEADER_BYTES as u64)?;
            format = format.max(declared_format(&start).ok());
        }
    }
    match format {
        Some(format) if format > FORMAT => Err(IdentityError::Newer(format)),
        _ => Ok(field("stream ").and_then(|id| u64::from_str_radix(id, 16).ok()).map(StreamId)),
    }
}

pub fn new_stream_id() -> StreamId {
    use std::hash::{BuildHasher, RandomState};
    // The standard hasher is seeded by the system, so boxes that start alike, clock and all, still differ.
    StreamId(RandomState::new().hash_one(std::process::id()))
}

/// Gives the folder a new identity.
pub fn write_identity(volume: &Volume) -> io::Result<StreamId> {
    upgrade_identity(volume, new_stream_id())
}

/// Marks the folder with the present format before anything is written in it, so that an earlier release refuses it.
pub fn upgrade_identity(volume: &Volume, id: StreamId) -> io::Result<StreamId> {
    let text = format!("Millrace data folder\nformat {FORMAT}\nstream {id}\n");
    if volume.read(IDENTITY)?.is_none_or(|found| found != text.as_bytes()) {
        volume.replace(IDENTITY, &[text.as_bytes()])?;
    }
    Ok(id)
}
