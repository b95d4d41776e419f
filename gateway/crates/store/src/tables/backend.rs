//! Puts redb on the `disk` seam.
//!
//! Its file thus counts against the budget and meets the simulation's faults like any other. What is stored in it is
//! left to the caller.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use redb::{BackendError, Database, StorageBackend};

use crate::disk::{Handle, Volume};

/// Checking reads the whole file. A larger one relies on its values' own checksums, so that starting stays quick.
const CHECKED_BYTES_MAX: u64 = 64 << 20;

/// It takes no locks of its own: the data folder's lock covers the file.
#[derive(Debug)]
struct Backend(Revoker);

/// Cuts a database off from its file, so that the file can be opened afresh while old readers linger.
#[derive(Clone, Debug)]
pub struct Revoker {
    file: Arc<RwLock<Option<Handle>>>,
    has_failed: Arc<AtomicBool>,
}

impl Revoker {
    pub fn revoke(&self) {
        *self.file.write() = None;
    }

    /// False once it is revoked or has met an I/O error, after which redb refuses everything until it is reopened.
    pub fn is_usable(&self) -> bool {
        !self.has_failed.load(Relaxed) && self.file.read().is_some()
    }

    fn with<T>(&self, act: impl FnOnce(&Handle) -> io::Result<T>) -> Result<T, BackendError> {
        let file = self.file.read();
        let file = file.as_ref().ok_or_else(|| io::Error::other("the tables are being reopened"))?;
        let outcome = act(file);
        if outcome.is_err() {
            self.has_failed.store(true, Relaxed);
        }
        Ok(outcome?)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.with(Handle::size)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.with(|file| file.read_at(offset, out))
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.with(|file| file.resize(len))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.with(|file| file.sync())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.with(|file| file.write_at(offset, data))
    }
}

/// Opens or creates a redb file in the data folder, where it counts against `readings_size`.
///
/// A damaged file may make redb panic, here or later.
pub fn open_database(volume: &Volume, name: &str, cache_bytes: usize) -> Result<(Database, Revoker), redb::Error> {
    let file = match volume.open_if_present(name)? {
        Some(file) => file,
        None => volume.create(name)?,
    };
    let checks_integrity = (1..=CHECKED_BYTES_MAX).contains(&volume.allocated_bytes(name));
    let revoker = Revoker { file: Arc::new(RwLock::new(Some(file))), has_failed: Arc::default() };
    let mut builder = Database::builder();
    builder.set_cache_size(cache_bytes).set_check_integrity_on_open(checks_integrity);
    Ok((builder.create_with_backend(Backend(revoker.clone()))?, revoker))
}
