//! The real disk: a data folder, private to its user and held by one process at a time.
//!
//! Each method is one system call or a few. Retries, counting and the order of syncs are left to the volume.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Disk, File};

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("the data folder {0} is in use: another gateway holds its lock")]
    Held(PathBuf),
    #[error("the data folder {0} is on the root file system, and require_mount is set: is its disk mounted?")]
    NotMounted(PathBuf),
    #[error("cannot use the data folder {0}: {1}")]
    Io(PathBuf, io::Error),
}

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// Holds the lock, which ends with the process however that ends.
    handle: fs::File,
    /// Where Linux counts the I/O of the block device, if the folder is on one.
    device_counters: PathBuf,
}

impl Folder {
    /// Creates the folder if it is missing, and locks it.
    pub fn create(path: &Path) -> Result<Folder, FolderError> {
        let create = || -> io::Result<()> {
            let absolute = std::path::absolute(path)?;
            let missing = absolute.ancestors().take_while(|folder| !folder.exists()).count();
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // A new folder's own name must be durable, or everything in it can vanish with it.
            for parent in absolute.ancestors().skip(1).take(missing) {
                fs::File::open(parent)?.sync_all()?;
            }
            Ok(())
        };
        create().map_err(|error| FolderError::Io(path.to_owned(), error))?;
        Folder::existing(path)
    }

    /// Locks a folder that must exist.
    pub fn existing(path: &Path) -> Result<Folder, FolderError> {
        let failed = |error| FolderError::Io(path.to_owned(), error);
        let handle = fs::File::open(path).map_err(failed)?;
        let device = handle.metadata().map_err(failed)?.dev();
        let device_counters =
            format!("/sys/dev/block/{}:{}/stat", rustix::fs::major(device), rustix::fs::minor(device)).into();
        match handle.try_lock() {
            Ok(()) => Ok(Folder { path: path.to_owned(), handle, device_counters }),
            Err(TryLockError::WouldBlock) => Err(FolderError::Held(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// Fails if the folder would land on the root file system, as it does when its own disk is not mounted.
    pub fn require_mount(path: &Path) -> Result<(), FolderError> {
        let failed = |error| FolderError::Io(path.to_owned(), error);
        let root = fs::metadata("/").map_err(failed)?.dev();
        let absolute = std::path::absolute(path).map_err(failed)?;
        match absolute.ancestors().find_map(|folder| fs::metadata(folder).ok()) {
            Some(nearest) if nearest.dev() != root => Ok(()),
            _ => Err(FolderError::NotMounted(path.to_owned())),
        }
    }
}

impl Disk for Folder {
    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(true).mode(0o600);
        Ok(Box::new(options.open(self.path.join(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let path = self.path.join(name);
        // A failing disk is often remounted read-only, and what it holds can still be served.
        let file = OpenOptions::new().read(true).write(true).open(&path).or_else(|error| match error.kind() {
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => fs::File::open(&path),
            _ => Err(error),
        })?;
        Ok(Box::new(file))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            // A link is followed: what it leads to would otherwise pass for lost.
            match (entry.file_name().into_string(), fs::metadata(entry.path())) {
                (Ok(name), Ok(metadata)) if metadata.is_file() => files.push((name, metadata.blocks() * 512)),
                (_, Err(error)) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(files)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::fstatvfs(&self.handle)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn device_bytes_written(&self) -> Option<u64> {
        const SECTORS_WRITTEN_FIELD: usize = 6;
        let counters = fs::read_to_string(&self.device_counters).ok()?;
        let sectors: u64 = counters.split_whitespace().nth(SECTORS_WRITTEN_FIELD)?.parse().ok()?;
        Some(sectors * 512)
    }
}

/// A write to a file that [`Folder::open`] could only open for reading fails as a "bad file descriptor".
fn explain_read_only(error: io::Error) -> io::Error {
    if rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::BADF) {
        return io::Error::new(ErrorKind::ReadOnlyFilesystem, "the data folder is read-only");
    }
    error
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(self.metadata()?.blocks() * 512)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, position)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, position).map_err(explain_read_only)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
