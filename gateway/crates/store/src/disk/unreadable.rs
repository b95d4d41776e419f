//! Reads that fail: the error that they give, and how long each file has been failing.
//!
//! A failed read says nothing of the bytes, so it is an error to retry or report. But a bad sector never reads again,
//! and nobody is there to help. So a file that goes on failing while others can be read is *given up*: its unreadable
//! pages then count as damage, which answers report as gaps. Such a file is never deleted or overwritten, and it is
//! trusted again as soon as the place that failed can be read.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Duration;

use super::{Disk, File};

/// How long a file may fail before it is given up.
pub const READ_PATIENCE: Duration = Duration::from_secs(600);

/// What an `io::Error` holds if a file could not be opened, measured or read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{file} cannot be read: {cause}")]
pub struct Unreadable {
    pub file: String,
    cause: String,
}

impl Unreadable {
    pub fn of(error: &io::Error) -> Option<&Unreadable> {
        error.get_ref()?.downcast_ref()
    }
}

#[derive(Debug)]
struct Failing {
    /// The bytes that failed first. Empty if the file could not be opened or measured.
    range: Range<u64>,
    error: Unreadable,
    waited: Duration,
}

/// The files whose last known read failed.
#[derive(Debug, Default)]
pub(super) struct FailingFiles {
    files: BTreeMap<String, Failing>,
    /// Gives each file up at its first failure.
    pub gives_up_at_once: bool,
}

impl FailingFiles {
    /// Notes a failure, and makes the error that names its file.
    pub fn note(&mut self, name: &str, range: Range<u64>, cause: io::Error) -> io::Error {
        let kind = cause.kind();
        let error = Unreadable { file: name.to_owned(), cause: cause.to_string() };
        // Wrong permissions are a person's doing, and waiting tells nothing about them.
        if kind != ErrorKind::PermissionDenied || self.gives_up_at_once {
            let waited = if self.gives_up_at_once { READ_PATIENCE } else { Duration::ZERO };
            self.files.entry(name.to_owned()).or_insert_with(|| Failing { range, error: error.clone(), waited });
        }
        io::Error::new(kind, error)
    }

    pub fn forget(&mut self, name: &str) {
        self.files.remove(name);
    }

    pub fn contains(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn is_given_up(&self, name: &str) -> bool {
        self.files.get(name).is_some_and(|file| file.waited >= READ_PATIENCE)
    }

    pub fn failed_ranges(&self) -> Vec<(String, Range<u64>)> {
        self.files.iter().map(|(name, file)| (name.clone(), file.range.clone())).collect()
    }

    pub fn error(&self, name: &str) -> Option<io::Error> {
        self.files.get(name).map(|file| io::Error::other(file.error.clone()))
    }

    pub fn messages(&self) -> BTreeMap<String, String> {
        self.files.iter().map(|(name, file)| (name.clone(), file.error.to_string())).collect()
    }

    pub fn add_wait(&mut self, name: &str, wait: Duration) {
        let Some(file) = self.files.get_mut(name).filter(|file| file.waited < READ_PATIENCE) else { return };
        file.waited += wait;
        if file.waited >= READ_PATIENCE {
            tracing::error!("{}; the store goes on without what is unreadable, and keeps the file", file.error);
        }
    }
}

/// Opens a file afresh and reads as much of `range` as it holds.
pub(super) fn try_reading(disk: &dyn Disk, name: &str, range: Range<u64>) -> io::Result<()> {
    let file = disk.open(name)?;
    let bytes = range.end.min(file.size()?).saturating_sub(range.start);
    if bytes == 0 {
        return Ok(());
    }
    file.read_at(range.start, &mut vec![0; bytes as usize])
}

/// Stands in for a file that has been given up and does not even open: every page of it is unreadable.
#[derive(Debug)]
pub(super) struct Unopened {
    pub bytes: u64,
}

impl Unopened {
    fn error() -> io::Error {
        io::Error::other("it does not open")
    }
}

impl File for Unopened {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes)
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(self.bytes)
    }

    fn read_at(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(Unopened::error())
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(Unopened::error())
    }

    fn resize(&self, _: u64) -> io::Result<()> {
        Err(Unopened::error())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
