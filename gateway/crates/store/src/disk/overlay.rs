//! A disk that reads from a volume and keeps every change in memory.
//!
//! redb writes to whatever it opens, and repairs a file that was not closed. Through this it can open one on a card
//! that has turned read-only, or for a check that must leave the folder as it is.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;

use super::pages::pieces;
use super::{Disk, File, Handle, PAGE_BYTES, Volume};

/// The changed pages that one file may hold: 64 MiB.
const PAGES_MAX: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Overlay {
    below: Volume,
    /// The files opened or created so far. `None` hides one that has been removed.
    files: Mutex<HashMap<String, Option<OverlayFile>>>,
}

impl Overlay {
    pub fn new(below: Volume) -> Overlay {
        Overlay { below, files: Mutex::default() }
    }

    fn add(&self, name: &str, content: Content) -> Box<dyn File> {
        let file = OverlayFile(Arc::new(Mutex::new(content)));
        self.files.lock().insert(name.to_owned(), Some(file.clone()));
        Box::new(file)
    }
}

impl Disk for Overlay {
    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(self.add(name, Content::default()))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        if let Some(known) = self.files.lock().get(name) {
            return Ok(Box::new(known.clone().ok_or(ErrorKind::NotFound)?));
        }
        let original = self.below.open(name)?;
        let size = original.size()?;
        Ok(self.add(name, Content { original: Some(original), original_bytes: size, size, pages: BTreeMap::new() }))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files.lock().insert(name.to_owned(), None);
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(0)
    }
}

#[derive(Debug, Default)]
struct Content {
    original: Option<Handle>,
    /// How much of the original no resize has cut off.
    original_bytes: u64,
    size: u64,
    pages: BTreeMap<u64, Vec<u8>>,
}

impl Content {
    fn page(&self, number: u64) -> io::Result<Vec<u8>> {
        if let Some(changed) = self.pages.get(&number) {
            return Ok(changed.clone());
        }
        let mut page = vec![0; PAGE_BYTES as usize];
        let start = number * PAGE_BYTES;
        let bytes = self.original_bytes.saturating_sub(start).min(PAGE_BYTES) as usize;
        if let Some(original) = self.original.as_ref().filter(|_| bytes > 0) {
            original.read_at(start, &mut page[..bytes])?;
        }
        Ok(page)
    }
}

#[derive(Clone, Debug)]
struct OverlayFile(Arc<Mutex<Content>>);

impl File for OverlayFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().size)
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        self.size()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let content = self.0.lock();
        if position.saturating_add(buffer.len() as u64) > content.size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        for piece in pieces(position, buffer.len()) {
            buffer[piece.in_buffer].copy_from_slice(&content.page(piece.page)?[piece.in_page]);
        }
        Ok(())
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let mut content = self.0.lock();
        for piece in pieces(position, bytes.len()) {
            if content.pages.len() >= PAGES_MAX {
                return Err(io::Error::other("the changes to a file that cannot be written do not fit in memory"));
            }
            let mut page = content.page(piece.page)?;
            page[piece.in_page].copy_from_slice(&bytes[piece.in_buffer]);
            content.pages.insert(piece.page, page);
        }
        content.size = content.size.max(position + bytes.len() as u64);
        Ok(())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let mut content = self.0.lock();
        content.pages.split_off(&size.div_ceil(PAGE_BYTES));
        if let Some(last) = content.pages.get_mut(&(size / PAGE_BYTES)) {
            last[(size % PAGE_BYTES) as usize..].fill(0);
        }
        content.original_bytes = content.original_bytes.min(size);
        content.size = size;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::SimulatedDisk;

    #[test]
    fn it_acts_as_a_file_and_leaves_the_original_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let original: Vec<u8> = (0..20_000).map(|_| random.u8(..)).collect();
        let volume = Volume::new(Arc::new(SimulatedDisk::new(0, u64::MAX)));
        volume.replace("file", &[&original]).unwrap();
        let overlay = volume.overlay();
        let file = overlay.open("file").unwrap();
        let mut expected = original.clone();
        for step in 0..200 {
            let position = random.usize(..30_000);
            if step % 5 == 4 {
                file.resize(position as u64).unwrap();
                expected.resize(position, 0);
            } else {
                let bytes = vec![random.u8(1..); random.usize(1..6000)];
                file.write_at(position as u64, &bytes).unwrap();
                expected.resize(expected.len().max(position + bytes.len()), 0);
                expected[position..][..bytes.len()].copy_from_slice(&bytes);
            }
            assert!(overlay.read("file").unwrap().unwrap() == expected, "step {step}");
        }
        overlay.remove("file").unwrap();
        assert_eq!(overlay.read("file").unwrap(), None);
        assert!(volume.read("file").unwrap().unwrap() == original);
    }
}
