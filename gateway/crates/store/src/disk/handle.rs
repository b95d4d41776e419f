//! An open file of a volume. Its writes are metered, and its failed reads are errors that name it.
//!
//! [`Handle::read_at`] gives the file's own bytes or fails. Only [`Handle::read_or_zeros`] and [`Handle::salvage`] put
//! zeros in the place of what is lost, for callers whose checksums then tell.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{File, PAGE_BYTES, Volume};

/// What could be read of a part of a file.
#[derive(Debug, Default)]
pub struct Salvaged {
    pub bytes: Vec<u8>,
    /// Where in the file the last unreadable page ends, if zeros stand for any.
    pub unreadable_up_to: Option<u64>,
}

#[derive(Debug)]
pub struct Handle {
    file: Box<dyn File>,
    name: String,
    volume: Volume,
    /// A write beyond this is known to make the file longer.
    end: AtomicU64,
    /// Since the last sync.
    has_grown: AtomicBool,
}

impl Handle {
    pub(super) fn created(file: Box<dyn File>, name: &str, volume: &Volume) -> Handle {
        Handle { file, name: name.to_owned(), volume: volume.clone(), end: 0.into(), has_grown: false.into() }
    }

    pub(super) fn opened(file: Box<dyn File>, name: &str, volume: &Volume) -> Handle {
        Handle { end: u64::MAX.into(), ..Handle::created(file, name, volume) }
    }

    pub fn size(&self) -> io::Result<u64> {
        match self.volume.read_with_retries(&self.name, 0..0, || self.file.size()) {
            // No file but redb's has holes, so this covers all its bytes.
            Err(_) if self.volume.is_given_up(&self.name) => Ok(self.volume.allocated_bytes(&self.name)),
            size => size,
        }
    }

    /// Fills `buffer` with the file's own bytes, or fails.
    pub fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let range = position..position.saturating_add(buffer.len() as u64);
        self.volume.read_with_retries(&self.name, range, || self.file.read_at(position, buffer))
    }

    /// Reads for a caller that checks checksums, and reports what fails them as damage.
    ///
    /// A part beyond the end comes back as zeros. A failed read is an error, until the volume has given the file up:
    /// only then do zeros stand for its unreadable pages.
    pub fn read_or_zeros(&self, position: u64, bytes: u64) -> io::Result<Vec<u8>> {
        Ok(self.salvage(position, bytes)?.bytes)
    }

    /// As [`Handle::read_or_zeros`], for a caller that must tell unreadable pages from stored zeros.
    pub fn salvage(&self, position: u64, bytes: u64) -> io::Result<Salvaged> {
        let mut buffer = vec![0; usize::try_from(bytes).map_err(io::Error::other)?];
        match self.read_at(position, &mut buffer) {
            Ok(()) => return Ok(Salvaged { bytes: buffer, unreadable_up_to: None }),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof || self.volume.is_given_up(&self.name) => {}
            Err(error) => return Err(error),
        }

        // Page by page, so that one bad sector costs no more than its page.
        buffer.fill(0);
        let end = self.size()?.min(position.saturating_add(bytes));
        let mut unreadable_up_to = None;
        let mut start = position;
        while start < end {
            let stop = (start + 1).next_multiple_of(PAGE_BYTES).min(end);
            let page = &mut buffer[(start - position) as usize..(stop - position) as usize];
            match self.read_at(start, page) {
                Ok(()) => {}
                Err(_) if self.volume.is_given_up(&self.name) => {
                    page.fill(0);
                    unreadable_up_to = Some(stop);
                }
                Err(error) => return Err(error),
            }
            start = stop;
        }
        Ok(Salvaged { bytes: buffer, unreadable_up_to })
    }

    pub fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.volume.count_write(position, bytes.len() as u64);
        let end = position + bytes.len() as u64;
        let earlier_end = self.end.fetch_max(end, Relaxed);
        self.has_grown.fetch_or(end > earlier_end, Relaxed);
        self.file.write_at(position, bytes)
    }

    pub fn resize(&self, size: u64) -> io::Result<()> {
        self.file.resize(size)
    }

    #[track_caller]
    pub fn sync(&self) -> io::Result<()> {
        let has_grown = self.has_grown.swap(false, Relaxed);
        self.volume.sync_file(&self.name, &*self.file, has_grown)
    }

    /// Makes a [`Volume::create_temporary`] durable under its real name.
    pub fn publish(self) -> io::Result<()> {
        debug_assert!(self.name.ends_with(Volume::TEMPORARY), "only a temporary file is published");
        // The bytes first, or a crash could leave the name on a file that is not whole.
        self.sync()?;
        self.volume.rename(&self.name, self.name.trim_end_matches(Volume::TEMPORARY))?;
        self.volume.sync_folder()
    }
}
