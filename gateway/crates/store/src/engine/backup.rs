//! A backup is a tar file of the stream's files at one offset, taken while the gateway runs. It has no tables, which
//! are rebuilt, and no identity: a restored store is a new stream.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use millrace_model::quote;

use super::handle::Engine;
use super::maintenance::OpenError;
use super::maintenance::closed;
use crate::disk::{Folder, Handle, Volume};
use crate::stream::Segment;
use crate::stream::files::{FORMAT, Name, write_identity};

/// The first entry holds the format; the last shows that the backup is whole.
const FIRST_ENTRY: &str = "millrace-backup";
const LAST_ENTRY: &str = "end";
/// Files are opened this far ahead of the copy, so that eviction cannot take them from under it.
const OPEN_AHEAD: usize = 64;
const COPY_BYTES: usize = 256 << 10;

/// Reads a file up to the size that its entry declares, though it may be growing.
struct Source<'a> {
    file: &'a Handle,
    position: u64,
    size: u64,
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = (self.size - self.position).min(buffer.len() as u64) as usize;
        // Nothing stands in for what cannot be read: a backup that succeeds is whole.
        self.file.read_at(self.position, &mut buffer[..bytes])?;
        self.position += bytes as u64;
        Ok(bytes)
    }
}

/// Checksums the bytes that pass, since tar does not check content.
struct Summing<T> {
    inner: T,
    sum: crc32fast::Hasher,
}

impl<R: Read> Read for Summing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&count| self.sum.update(&buffer[..count]))
    }
}

struct Archive<W: Write> {
    tar: tar::Builder<W>,
    sum: crc32fast::Hasher,
}

impl<W: Write> Archive<W> {
    fn add(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        self.sum.update(name.as_bytes());
        let mut content = Summing { inner: io::BufReader::with_capacity(COPY_BYTES, content), sum: self.sum.clone() };
        self.tar.append_data(&mut header, name, &mut content)?;
        self.sum = content.sum;
        Ok(())
    }
}

impl Engine {
    /// About how many bytes a backup would take. From memory.
    pub fn backup_bytes(&self) -> u64 {
        let usage = self.shared_state().volume.usage();
        usage.readings + usage.waveforms
    }

    /// Writes a backup of everything durable so far. It blocks, and holds up neither ingest nor eviction.
    pub fn backup(&self, out: impl Write) -> io::Result<()> {
        let shared_state = self.shared_state();
        let volume = &shared_state.volume;
        // With maintenance at rest, the base on disk is the one that the parts follow.
        let maintenance = self.maintenance();
        let state = shared_state.read().ok_or_else(closed)?;
        let sealed = state.parts.segments.iter().map(|segment| segment.name());
        let mut names: VecDeque<Name> =
            [Name::Base].into_iter().chain(state.retention.archives.clone()).chain(sealed).collect();
        names.retain(|name| volume.holds(&name.to_string()));
        let required = names.len();
        names.extend(state.waves.files.keys().map(|&number| Name::Waves(number)));
        names.extend(state.waves.pinned.iter().map(|kept| kept.name()));
        let active = state.waves.active.map(|(number, bytes)| (Name::Waves(number).to_string(), bytes));
        let heads: Vec<_> = state.parts.heads.iter().map(|head| head.read().clone()).collect();
        drop(state);

        let (mut opened, mut count) = (VecDeque::new(), 0);
        let mut open_ahead = |opened: &mut VecDeque<(String, Handle)>| {
            while opened.len() < OPEN_AHEAD
                && let Some(name) = names.pop_front().map(|name| name.to_string())
            {
                count += 1;
                match volume.open_if_present(&name)? {
                    Some(file) => opened.push_back((name, file)),
                    None if count <= required => {
                        return Err(io::Error::other("eviction overtook the backup: try again"));
                    }
                    None => {}
                }
            }
            Ok(())
        };
        open_ahead(&mut opened)?;
        drop(maintenance);

        let mut archive = Archive { tar: tar::Builder::new(out), sum: crc32fast::Hasher::new() };
        let format = format!("{FORMAT}\n");
        archive.add(FIRST_ENTRY, format.len() as u64, format.as_bytes())?;
        for head in heads.into_iter().filter(|head| !head.is_empty()) {
            let (segment, pieces) = Segment::encode(&head);
            let bytes = pieces.concat();
            archive.add(&segment.name().to_string(), bytes.len() as u64, &bytes[..])?;
        }
        while let Some((name, file)) = opened.pop_front() {
            // The active waveform file may have grown since, by samples that no event in the backup points to.
            let size = active
                .as_ref()
                .filter(|(active, _)| *active == name)
                .map_or_else(|| file.size(), |(_, bytes)| Ok(*bytes))?;
            archive.add(&name, size, Source { file: &file, position: 0, size })?;
            open_ahead(&mut opened)?;
        }
        let sum = archive.sum.clone().finalize().to_le_bytes();
        archive.add(LAST_ENTRY, sum.len() as u64, &sum[..])?;
        archive.tar.into_inner()?.flush()
    }
}

/// Unpacks a backup into a folder that holds no store. A backup that is cut short or damaged leaves none behind.
pub fn restore(backup: impl Read, data_dir: &Path) -> Result<(), OpenError> {
    let volume = Volume::new(Arc::new(Folder::create(data_dir)?));
    if let Some(file) = volume.survey()?.into_iter().find(|name| !name.ends_with(Volume::TEMPORARY)) {
        return Err(OpenError::Refused(format!("{} is not empty: it holds {}", data_dir.display(), quote(&file))));
    }
    let mut names = Vec::new();
    let unpacked = unpack(backup, &volume, &mut names);
    for name in &names {
        let temporary = format!("{name}{}", Volume::TEMPORARY);
        if unpacked.is_ok() { volume.rename(&temporary, name)? } else { volume.remove(&temporary)? }
    }
    unpacked?;
    Ok(write_identity(&volume).map(drop)?)
}

fn unpack(backup: impl Read, volume: &Volume, names: &mut Vec<String>) -> Result<(), OpenError> {
    let refused = |cause: &str| OpenError::Refused(format!("the backup cannot be restored: {cause}"));
    let unreadable = |_| refused("it is cut short, damaged, or not a Millrace backup");
    let (mut archive, mut sum, mut buffer) = (tar::Archive::new(backup), crc32fast::Hasher::new(), Vec::new());
    for (index, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        let (name, expected) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), sum.clone().finalize());
        sum.update(name.as_bytes());
        let file = match (index, name.as_str()) {
            (0, FIRST_ENTRY) | (1.., LAST_ENTRY) => None,
            // Only the store's own names are taken, so no entry can point outside the folder.
            (1.., _) if Name::parse(&name).is_some() => {
                names.push(name.clone());
                Some(volume.create_temporary(&name)?)
            }
            _ => return Err(refused(&format!("{} has no place in a Millrace backup", quote(&name)))),
        };
        let mut position = 0;
        loop {
            buffer.clear();
            let count = entry.by_ref().take(COPY_BYTES as u64).read_to_end(&mut buffer).map_err(unreadable)?;
            sum.update(&buffer);
            file.iter().try_for_each(|file| file.write_at(position, &buffer))?;
            position += count as u64;
            if count < COPY_BYTES {
                break;
            }
        }
        match file {
            Some(file) => file.sync()?,
            None if name == LAST_ENTRY && buffer == expected.to_le_bytes() => return Ok(()),
            None if name == LAST_ENTRY => return Err(refused("its checksum does not hold")),
            None if String::from_utf8_lossy(&buffer).trim().parse().is_ok_and(|format: u32| format <= FORMAT) => {}
            None => return Err(refused("it has a newer format: upgrade millrace")),
        }
    }
    Err(refused("it is cut short, or not a Millrace backup"))
}
