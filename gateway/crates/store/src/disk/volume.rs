//! A disk with a meter on it, and the few ways of writing that the store uses.
//!
//! The meter knows each file's allocated bytes as of its last sync, so the budgets are checked without a system call.
//! A file is either written in place and synced, or written under a temporary name and published whole. A file that is
//! damaged or given up is quarantined: renamed to end in `.damaged`, and never deleted.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::overlay::Overlay;
use super::unreadable::{FailingFiles, Unopened, try_reading};
use super::wear::{Metadata, Wear};
use super::{Disk, File, Handle};

const PROBE: &str = "probe";
const PROBE_BYTES: usize = 256 << 10;

/// A read is tried this often before its error is passed on.
const READ_TRIES: usize = 3;

/// Allocated bytes, by the budget that they count against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub readings: u64,
    pub waveforms: u64,
    /// Files quarantined. They are never deleted.
    pub damaged: u64,
}

impl Usage {
    pub fn of(files: &[(String, u64)]) -> Usage {
        let mut usage = Usage::default();
        for (name, bytes) in files {
            *usage.share(name) += bytes;
        }
        usage
    }

    pub fn total(&self) -> u64 {
        self.readings + self.waveforms + self.damaged
    }

    fn share(&mut self, name: &str) -> &mut u64 {
        match name.trim_end_matches(Volume::TEMPORARY).rsplit('.').next() {
            Some("samples") => &mut self.waveforms,
            Some("damaged") => &mut self.damaged,
            _ => &mut self.readings,
        }
    }
}

#[derive(Clone, Debug, Default)]
struct Meter {
    files: HashMap<String, u64>,
    usage: Usage,
}

impl Meter {
    fn set(&mut self, name: &str, bytes: u64) {
        self.forget(name);
        *self.usage.share(name) += bytes;
        self.files.insert(name.to_owned(), bytes);
    }

    fn forget(&mut self, name: &str) -> u64 {
        let bytes = self.files.remove(name).unwrap_or(0);
        *self.usage.share(name) -= bytes;
        bytes
    }
}

#[derive(Debug)]
struct Inner {
    disk: Arc<dyn Disk>,
    meter: Mutex<Meter>,
    failing: Mutex<FailingFiles>,
    wear: Wear,
    syncs: AtomicU64,
}

/// Knows each file's size as of its last sync. Clones share one disk.
#[derive(Clone, Debug)]
pub struct Volume(Arc<Inner>);

impl Volume {
    /// Ends the name of a file that is still being written. Recovery removes these.
    pub const TEMPORARY: &str = ".tmp";

    pub fn new(disk: Arc<dyn Disk>) -> Volume {
        Volume(Arc::new(Inner {
            disk,
            meter: Mutex::default(),
            failing: Mutex::default(),
            wear: Wear::default(),
            syncs: 0.into(),
        }))
    }

    /// The same files, with every change to them kept in memory. It neither lists nor renames.
    pub fn overlay(&self) -> Volume {
        let overlay = Volume::new(Arc::new(Overlay::new(self.clone())));
        *overlay.0.meter.lock() = self.0.meter.lock().clone();
        overlay
    }

    /// The files' names in order. It also sets the meter afresh.
    pub fn survey(&self) -> io::Result<Vec<String>> {
        let mut files = self.0.disk.list()?;
        files.sort();
        *self.0.meter.lock() = Meter { usage: Usage::of(&files), files: files.iter().cloned().collect() };
        Ok(files.into_iter().map(|(name, _)| name).collect())
    }

    pub fn usage(&self) -> Usage {
        self.0.meter.lock().usage
    }

    pub fn allocated_bytes(&self, name: &str) -> u64 {
        self.0.meter.lock().files.get(name).copied().unwrap_or(0)
    }

    /// Whether the last survey found this file, or it has been made since.
    pub fn holds(&self, name: &str) -> bool {
        self.0.meter.lock().files.contains_key(name)
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        self.0.disk.free_bytes()
    }

    /// What the writes since the start have cost the block device, the file system's journal included.
    pub fn bytes_written(&self) -> u64 {
        self.0.wear.bytes()
    }

    /// See [`Disk::device_bytes_written`].
    pub fn device_bytes_written(&self) -> Option<u64> {
        self.0.disk.device_bytes_written()
    }

    pub fn syncs(&self) -> u64 {
        self.0.syncs.load(Relaxed)
    }

    pub fn create(&self, name: &str) -> io::Result<Handle> {
        let file = self.0.disk.create(name)?;
        self.0.meter.lock().set(name, 0);
        Ok(Handle::created(file, name, self))
    }

    /// A file that has been given up and does not open comes back as one whose every page is unreadable.
    pub fn open(&self, name: &str) -> io::Result<Handle> {
        let file: Box<dyn File> = match self.read_with_retries(name, 0..0, || self.0.disk.open(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound && self.is_given_up(name) => {
                Box::new(Unopened { bytes: self.allocated_bytes(name) })
            }
            opened => opened?,
        };
        Ok(Handle::opened(file, name, self))
    }

    /// `None` if there is no such file.
    pub fn open_if_present(&self, name: &str) -> io::Result<Option<Handle>> {
        match self.open(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// The whole file, read as by [`Handle::read_or_zeros`]; `None` if there is no such file.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.open_if_present(name)? else { return Ok(None) };
        file.read_or_zeros(0, file.size()?).map(Some)
    }

    /// Tries a read of `range` a few times. Its failure is noted, and comes back as [`super::Unreadable`].
    pub(super) fn read_with_retries<T>(
        &self,
        name: &str,
        range: Range<u64>,
        mut read: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut tries = 0;
        loop {
            tries += 1;
            match read() {
                Ok(value) => return Ok(value),
                // These are the disk's answers, not its failures.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                    return Err(error);
                }
                // An overlay passes on what the volume below it has tried and noted.
                Err(error) if super::Unreadable::of(&error).is_some() => return Err(error),
                Err(error) if tries == READ_TRIES => return Err(self.0.failing.lock().note(name, range, error)),
                Err(_) => {}
            }
        }
    }

    /// Reads again wherever a read has failed. A file that fails still has now waited longer by what `wait` says of
    /// its name, and is given up at [`super::READ_PATIENCE`].
    pub fn retry_unreadable(&self, wait: impl Fn(&str) -> Duration) {
        let failed_ranges = self.0.failing.lock().failed_ranges();
        for (name, range) in failed_ranges {
            match try_reading(&*self.0.disk, &name, range) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    if self.another_file_reads() {
                        self.0.failing.lock().add_wait(&name, wait(&name));
                    }
                }
                _ => self.0.failing.lock().forget(&name),
            }
        }
    }

    /// A disk that has stopped answering altogether has no bad sector, however long that lasts.
    fn another_file_reads(&self) -> bool {
        let files = self.0.meter.lock().files.clone();
        let mut others = files.iter().filter(|(name, bytes)| **bytes > 0 && !self.0.failing.lock().contains(name));
        others.any(|(name, _)| try_reading(&*self.0.disk, name, 0..1).is_ok())
    }

    /// Whether reading a file has failed for so long that its unreadable pages count as damage.
    pub fn is_given_up(&self, name: &str) -> bool {
        self.0.failing.lock().is_given_up(name)
    }

    /// From now on a file is given up at its first failure. For a check that writes nothing and must see all it can.
    pub fn give_up_at_once(&self) {
        self.0.failing.lock().gives_up_at_once = true;
    }

    /// The error of a file whose reads are failing.
    pub fn read_error(&self, name: &str) -> Option<io::Error> {
        self.0.failing.lock().error(name)
    }

    /// The files whose reads are failing, each with its error.
    pub fn unreadable(&self) -> BTreeMap<String, String> {
        self.0.failing.lock().messages()
    }

    /// A file that is already gone is no error. One that was given up may read again, so it is quarantined instead.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        let removed = if self.is_given_up(name) { self.quarantine(name) } else { self.0.disk.remove(name) };
        if let Err(error) = removed
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
        self.0.meter.lock().forget(name);
        self.0.failing.lock().forget(name);
        Ok(())
    }

    /// If it would replace a file that was given up, that is quarantined first.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        if self.is_given_up(to) {
            self.remove(to)?;
        }
        self.0.disk.rename(from, to)?;
        self.0.failing.lock().forget(from);
        self.0.failing.lock().forget(to);
        let mut meter = self.0.meter.lock();
        let bytes = meter.forget(from);
        meter.set(to, bytes);
        Ok(())
    }

    /// Gives a file a name that nothing reads or deletes.
    pub fn quarantine(&self, name: &str) -> io::Result<()> {
        let mut quarantined = format!("{name}.damaged");
        for number in 2.. {
            if !self.holds(&quarantined) {
                break;
            }
            quarantined = format!("{name}.{number}.damaged");
        }
        tracing::warn!(file = quarantined, "a damaged or unreadable file is set aside");
        self.rename(name, &quarantined)
    }

    #[track_caller]
    pub fn sync_folder(&self) -> io::Result<()> {
        if skipped(Location::caller()) {
            return Ok(());
        }
        self.0.syncs.fetch_add(1, Relaxed);
        self.0.wear.count_sync(Metadata::Allocation);
        self.0.disk.sync_folder()
    }

    /// Starts a file that [`Handle::publish`] will put in place.
    pub fn create_temporary(&self, name: &str) -> io::Result<Handle> {
        self.create(&format!("{name}{}", Self::TEMPORARY))
    }

    /// Writes, syncs and removes a file, to learn whether the disk takes writes again.
    pub fn probe(&self) -> io::Result<()> {
        let written = self.create_temporary(PROBE).and_then(|file| {
            file.write_at(0, &vec![0xA5; PROBE_BYTES])?;
            file.sync()
        });
        let removed = self.remove(&format!("{PROBE}{}", Self::TEMPORARY));
        written.and(removed)
    }

    /// Puts a file in place durably. After a crash it is whole, or as it was before.
    pub fn replace(&self, name: &str, parts: &[&[u8]]) -> io::Result<()> {
        let temporary = self.create_temporary(name)?;
        let mut position = 0;
        for part in parts {
            temporary.write_at(position, part)?;
            position += part.len() as u64;
        }
        temporary.publish()
    }

    pub(super) fn count_write(&self, position: u64, bytes: u64) {
        self.0.wear.count_write(position, bytes, Instant::now());
    }

    #[track_caller]
    pub(super) fn sync_file(&self, name: &str, file: &dyn File, has_grown: bool) -> io::Result<()> {
        // The probe's sync makes nothing durable, so no test could miss it.
        if name.starts_with(PROBE) || !skipped(Location::caller()) {
            self.0.syncs.fetch_add(1, Relaxed);
            file.sync()?;
        }
        let bytes = file.allocated_bytes()?;
        let mut meter = self.0.meter.lock();
        if meter.files.get(name).is_some_and(|known| *known != bytes) {
            meter.set(name, bytes);
            self.0.wear.count_sync(Metadata::Allocation);
        } else {
            self.0.wear.count_sync(if has_grown { Metadata::Size } else { Metadata::Unchanged });
        }
        Ok(())
    }
}

#[cfg(not(test))]
fn skipped(_: &'static Location<'static>) -> bool {
    false
}

/// Lets the crash simulation show that it notices the loss of any one sync.
#[cfg(test)]
fn skipped(site: &'static Location<'static>) -> bool {
    super::sync_sites::skipped(site)
}
