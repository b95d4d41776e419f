//! The one seam to the file system: a flat folder of files, real or simulated.
//!
//! Nothing above this module touches the store's files any other way, so the simulated disk sees every write and sync.
//! What the files hold is `stream`'s and `tables`' business.
//!
//! [`Disk`] and [`File`] are what a file system promises, and no more. The rest of the store uses them through a
//! [`Volume`] and its [`Handle`]s, which count bytes and syncs, retry reads, and replace files atomically.

mod folder;
mod handle;
mod overlay;
mod pages;
mod simulated;
#[cfg(test)]
pub(crate) mod sync_sites;
mod unreadable;
mod volume;
mod wear;

use std::fmt::Debug;
use std::io;

pub use folder::Folder;
pub(crate) use folder::FolderError;
pub use handle::Handle;
pub(crate) use handle::Salvaged;
pub use simulated::{Reach, ReadFault, SimulatedDisk, WriteFault};
pub use unreadable::{READ_PATIENCE, Unreadable};
pub(crate) use volume::Usage;
pub use volume::Volume;

/// What a write costs the flash, and a file its budget, is counted in these.
pub const PAGE_BYTES: u64 = 4096;

/// A created, renamed or removed file is certain to stay so only after [`Disk::sync_folder`].
pub trait Disk: Debug + Send + Sync {
    /// Creates an empty file, or empties the one of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Every file's name and allocated bytes.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_folder(&self) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;

    /// What all programs have written to the block device since it appeared, where the kernel tells.
    fn device_bytes_written(&self) -> Option<u64> {
        None
    }
}

/// Written bytes are certain to stay only after [`File::sync`].
pub trait File: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Less than the size where the file has holes.
    fn allocated_bytes(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    fn resize(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}
