//! A backup is a tar file of the stream's files at one offset, taken while the gateway runs. It has no tables, which
//! are rebuilt, and no identity: a restored store is a new stream. The SQL views, which cannot be rebuilt, add records
//! that the store carries without reading them. The cursors go along, so that nothing is forwarded all over again.
//!
//! Its first entry names the format, and its last holds a checksum of all the names and bytes before it. A restore
//! unpacks under temporary names, and renames them only once that checksum holds.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use millrace_model::{StreamId, quote};

use super::handle::Engine;
use super::maintenance::OpenError;
use super::maintenance::closed;
use crate::disk::{Folder, Handle, Volume};
use crate::stream::files::{FORMAT, Name, write_identity};
use crate::stream::{Cursors, Segment};

/// The first entry holds the format; the last shows that the backup is whole.
const FIRST_ENTRY: &str = "millrace-backup";
const LAST_ENTRY: &str = "end";
/// With a number, it names an entry that holds a record of the views.
const VIEWS_ENTRY: &str = "views-";
/// Where a restore leaves those records, one after another, for the views to take up.
pub const RESTORED_VIEWS: &str = "views.restored";
/// Files are opened this far ahead of the copy, so that eviction cannot take them from under it.
const OPEN_AHEAD: usize = 64;
const COPY_BYTES: usize = 256 << 10;

/// Reads a file up to the size that its entry declares, though it may be growing.
struct FileReader<'a> {
    file: &'a Handle,
    position: u64,
    size: u64,
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = (self.size - self.position).min(buffer.len() as u64) as usize;
        // Nothing stands in for what cannot be read: a backup that succeeds is whole.
        self.file.read_at(self.position, &mut buffer[..bytes])?;
        self.position += bytes as u64;
        Ok(bytes)
    }
}

/// Checksums the bytes that pass, since tar does not check content.
struct ChecksumReader<T> {
    inner: T,
    sum: crc32fast::Hasher,
}

impl<R: Read> Read for ChecksumReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.sum.update(&buffer[..count]);
        Ok(count)
    }
}

struct BackupWriter<W: Write> {
    tar: tar::Builder<W>,
    sum: crc32fast::Hasher,
}

impl<W: Write> BackupWriter<W> {
    fn add(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        self.sum.update(name.as_bytes());
        let mut content =
            ChecksumReader { inner: io::BufReader::with_capacity(COPY_BYTES, content), sum: self.sum.clone() };
        self.tar.append_data(&mut header, name, &mut content)?;
        self.sum = content.sum;
        Ok(())
    }
}

/// The files still to be copied, in order. The next few are held open.
struct FileQueue<'a> {
    volume: &'a Volume,
    /// Without one of these the stream would have a hole.
    required: VecDeque<Name>,
    /// Waveform files. One that is evicted meanwhile is missing from the backup as it is from the store.
    optional: VecDeque<Name>,
    opened: VecDeque<(String, Handle)>,
}

impl FileQueue<'_> {
    fn open_ahead(&mut self) -> io::Result<()> {
        while self.opened.len() < OPEN_AHEAD {
            let is_required = !self.required.is_empty();
            let names = if is_required { &mut self.required } else { &mut self.optional };
            let Some(name) = names.pop_front() else { break };
            let name = name.to_string();
            match self.volume.open_if_present(&name)? {
                Some(file) => self.opened.push_back((name, file)),
                None if is_required => return Err(io::Error::other("eviction overtook the backup: try again")),
                None => {}
            }
        }
        Ok(())
    }
}

impl Engine {
    /// About how many bytes a backup would take. From memory.
    pub fn backup_bytes(&self) -> u64 {
        let usage = self.shared_state().volume.usage();
        usage.readings + usage.waveforms
    }

    /// Writes a backup of the stream alone.
    pub fn backup(&self, out: impl Write) -> io::Result<()> {
        self.backup_with(out, |_| Ok(()))
    }

    /// Writes a backup of everything durable so far. It blocks, and holds up neither ingest nor eviction.
    ///
    /// `views` is given a function to call with each record of the views.
    pub fn backup_with(
        &self,
        out: impl Write,
        views: impl FnOnce(&mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<()> {
        let shared_state = self.shared_state();
        let volume = &shared_state.volume;
        // Before the stream's end is fixed, so that no cursor lies beyond it.
        let cursors = shared_state.read().ok_or_else(closed)?.cursors.clone();
        let cursors = cursors.to_bytes();
        // With maintenance at rest, the base on disk is the one that the parts follow.
        let maintenance = self.maintenance();
        let state = shared_state.read().ok_or_else(closed)?;
        let mut required = VecDeque::from([Name::Base]);
        required.extend(&state.retention.archives);
        // While they are held, a merge leaves their files.
        let segments = state.parts.segments.clone();
        required.extend(segments.iter().map(|segment| segment.name()));
        required.retain(|name| volume.holds(&name.to_string()));
        let mut optional = VecDeque::from_iter(state.waves.files.keys().map(|&number| Name::Waves(number)));
        optional.extend(state.waves.pinned.iter().map(|pinned| pinned.name()));
        let active = state.waves.active.map(|(number, bytes)| (Name::Waves(number).to_string(), bytes));
        let heads: Vec<_> = state.parts.heads.iter().map(|head| head.read().clone()).collect();
        drop(state);

        let mut files = FileQueue { volume, required, optional, opened: VecDeque::new() };
        files.open_ahead()?;
        drop(maintenance);

        let mut archive = BackupWriter { tar: tar::Builder::new(out), sum: crc32fast::Hasher::new() };
        let format = format!("{FORMAT}\n");
        archive.add(FIRST_ENTRY, format.len() as u64, format.as_bytes())?;
        let mut records = 0;
        views(&mut |record| {
            records += 1;
            archive.add(&format!("{VIEWS_ENTRY}{records}"), record.len() as u64, record)
        })?;
        archive.add(Cursors::FILE, cursors.len() as u64, &cursors[..])?;
        // Logs go in as the segments that they would become.
        for head in heads.into_iter().filter(|head| !head.is_empty()) {
            let (segment, pieces) = Segment::encode(&head);
            let bytes = pieces.concat();
            archive.add(&segment.name().to_string(), bytes.len() as u64, &bytes[..])?;
        }
        while let Some((name, file)) = files.opened.pop_front() {
            // The active waveform file may have grown since, by samples that no event in the backup points to.
            let size = match &active {
                Some((active_name, bytes)) if *active_name == name => *bytes,
                _ => file.size()?,
            };
            archive.add(&name, size, FileReader { file: &file, position: 0, size })?;
            files.open_ahead()?;
        }
        let sum = archive.sum.clone().finalize().to_le_bytes();
        archive.add(LAST_ENTRY, sum.len() as u64, &sum[..])?;
        archive.tar.into_inner()?.flush()
    }
}

/// Unpacks a backup into a folder that holds no store. A backup that is cut short or damaged leaves none behind.
pub fn restore(backup: impl Read, data_dir: &Path) -> Result<(), OpenError> {
    restore_onto(backup, &empty_volume(data_dir)?).map(drop)
}

/// A folder to restore into, which is made if need be.
pub fn empty_volume(data_dir: &Path) -> Result<Volume, OpenError> {
    let volume = Volume::new(Arc::new(Folder::create(data_dir)?));
    if let Some(file) = volume.survey()?.into_iter().find(|name| !name.ends_with(Volume::TEMPORARY)) {
        return Err(OpenError::Refused(format!("{} is not empty: it holds {}", data_dir.display(), quote(&file))));
    }
    Ok(volume)
}

/// As [`restore`]. Returns the new stream's id.
pub fn restore_onto(backup: impl Read, volume: &Volume) -> Result<StreamId, OpenError> {
    let mut names = Vec::new();
    let unpacked = unpack(backup, volume, &mut names);
    for name in &names {
        let temporary = format!("{name}{}", Volume::TEMPORARY);
        if unpacked.is_ok() { volume.rename(&temporary, name)? } else { volume.remove(&temporary)? }
    }
    unpacked?;
    let stream_id = write_identity(volume)?;
    Cursors::hand_over(volume, stream_id)?;
    Ok(stream_id)
}

fn refused(cause: &str) -> OpenError {
    OpenError::Refused(format!("the backup cannot be restored: {cause}"))
}

fn unreadable(_: io::Error) -> OpenError {
    refused("it is cut short, damaged, or not a Millrace backup")
}

/// Writes each file under its temporary name. `names` lists those begun, also after an error.
fn unpack(backup: impl Read, volume: &Volume, names: &mut Vec<String>) -> Result<(), OpenError> {
    let mut archive = tar::Archive::new(backup);
    let mut sum = crc32fast::Hasher::new();
    let mut views = None;
    for (index, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let entry = entry.map_err(unreadable)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let sum_before = sum.clone().finalize();
        sum.update(name.as_bytes());

        match (index, name.as_str()) {
            (0, FIRST_ENTRY) => {
                let content = copy_entry(entry, None, &mut sum)?;
                let format = String::from_utf8_lossy(&content).trim().parse::<u32>();
                if !format.is_ok_and(|format| format <= FORMAT) {
                    return Err(refused("it has a newer format: upgrade millrace"));
                }
            }
            (1.., LAST_ENTRY) => {
                let content = copy_entry(entry, None, &mut sum)?;
                if content != sum_before.to_le_bytes() {
                    return Err(refused("its checksum does not hold"));
                }
                return Ok(views.as_ref().map_or(Ok(()), Handle::sync)?);
            }
            (1.., _) if name.starts_with(VIEWS_ENTRY) => {
                if views.is_none() {
                    names.push(RESTORED_VIEWS.to_owned());
                    views = Some(volume.create_temporary(RESTORED_VIEWS)?);
                }
                copy_entry(entry, views.as_ref(), &mut sum)?;
            }
            // Only the store's own names are taken, so no entry can point outside the folder.
            (1.., _) if Name::parse(&name).is_some() || name == Cursors::FILE => {
                names.push(name.clone());
                let file = volume.create_temporary(&name)?;
                copy_entry(entry, Some(&file), &mut sum)?;
                file.sync()?;
            }
            _ => return Err(refused(&format!("{} has no place in a Millrace backup", quote(&name)))),
        }
    }
    Err(refused("it is cut short, or not a Millrace backup"))
}

/// Reads an entry in pieces, onto the end of `file` if there is one. Returns the last piece, which is all of a small entry.
fn copy_entry(mut entry: impl Read, file: Option<&Handle>, sum: &mut crc32fast::Hasher) -> Result<Vec<u8>, OpenError> {
    let mut piece = Vec::new();
    let mut position = file.map_or(Ok(0), Handle::size)?;
    loop {
        piece.clear();
        let count = entry.by_ref().take(COPY_BYTES as u64).read_to_end(&mut piece).map_err(unreadable)?;
        sum.update(&piece);
        if let Some(file) = file {
            file.write_at(position, &piece)?;
        }
        position += count as u64;
        if count < COPY_BYTES {
            return Ok(piece);
        }
    }
}
