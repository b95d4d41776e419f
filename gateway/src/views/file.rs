//! `views.redb`: each kept view's rows, and in the same transaction its state and offset.
//!
//! The file is made when there is first something to store. Keys and values are checksummed together.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::SqlError;
use super::error::Done;
use super::kept::Changes;
use super::sources::Entry;
use crate::disk::{Folder, SimulatedDisk, Volume};
use crate::engine::{OpenError, Verdict};
use crate::model::{Span, Time};
use crate::sql::{Row, Stored};
use crate::stream::codec::{Corrupt, Input, append_checksum, checked};
use crate::tables::{Revoker, TableError, open_database};

/// The start of a row's window, or 0 without one, and its key in stored form.
pub(super) type RowKey = (Time, Vec<u8>);
/// `None` while there is no file.
pub(super) type Reading = Option<ReadTransaction>;
type Filed<T> = Result<T, TableError>;
type Bytes = &'static [u8];

const NAME: &str = "views.redb";
const CACHE_BYTES: usize = 2 << 20;
/// By view, window and key.
const ROWS: TableDefinition<(u64, i64, Bytes), Bytes> = TableDefinition::new("rows");
/// By view and piece. Pieces keep redb from rounding a large value up to a power of two.
const STATES: TableDefinition<(u64, u64), Bytes> = TableDefinition::new("states");
const PIECE_BYTES: usize = 16_000;

/// What a row takes in the file, before redb's half-filled pages.
pub(super) fn stored_bytes(key: &[u8], row: &[u8]) -> u64 {
    (key.len() + row.len() + 28) as u64
}

pub(super) fn stored_row(key: &[u8], row: &Row) -> Vec<u8> {
    let mut bytes = row.to_bytes();
    bytes.extend(crc32fast::hash(key).to_le_bytes());
    append_checksum(&mut bytes, 0);
    bytes
}

pub(super) fn entry((_, key): &RowKey, row: Option<&[u8]>) -> Filed<Entry> {
    let read = |bytes| {
        let mut input = checked(bytes)?;
        let row = Row::get(&mut input)?;
        (input.array()? == crc32fast::hash(key).to_le_bytes()).then_some(row).ok_or(Corrupt)
    };
    Ok((Row::get(&mut Input(key))?, row.map(read).transpose()?))
}

pub(super) struct ViewFile {
    volume: Volume,
    database: Mutex<Option<(Database, Revoker)>>,
    /// What rows and states may add up to. redb takes up to three times that, with its copies of changed pages.
    pub bytes_max: u64,
    damaged: AtomicBool,
}

impl ViewFile {
    pub fn new(volume: Volume, share_bytes: u64) -> ViewFile {
        ViewFile { volume, database: Mutex::new(None), bytes_max: share_bytes / 3, damaged: false.into() }
    }

    /// Notes damage for the keeper to act on. After a failed write, redb has to be opened afresh.
    fn guarded<T>(&self, work: impl FnOnce() -> Done<T>) -> Done<T> {
        let gave_up = |_| Err(TableError::Damaged("redb gave up on it".to_owned()).into());
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(gave_up).inspect_err(|error| match error {
            SqlError::File(TableError::Damaged(_)) => self.damaged.store(true, SeqCst),
            SqlError::File(TableError::Io(_)) => self.abandon(),
            _ => {}
        })
    }

    fn with_database<T>(&self, create: bool, work: impl FnOnce(&Database) -> Filed<T>) -> Filed<Option<T>> {
        let mut open = self.database.lock();
        if open.is_none() && (create || self.volume.open_if_present(NAME)?.is_some()) {
            *open = Some(open_database(&self.volume, NAME, CACHE_BYTES)?);
        }
        open.as_ref().map(|(database, _)| work(database)).transpose()
    }

    fn abandon(&self) {
        if let Some((database, revoker)) = self.database.lock().take() {
            revoker.revoke();
            let _ = catch_unwind(AssertUnwindSafe(|| drop(database)));
        }
    }

    pub fn close(&self) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.database.lock().take())));
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(SeqCst)
    }

    pub fn remove(&self) -> std::io::Result<()> {
        self.abandon();
        if self.volume.open_if_present(NAME)?.is_some() {
            self.volume.remove(NAME)?;
        }
        self.damaged.store(false, SeqCst);
        Ok(())
    }

    pub fn begin_read(&self) -> Done<Reading> {
        self.guarded(|| {
            let read = self.with_database(false, |database| Ok(database.begin_read()?))?;
            // A crash may have come before the first commit.
            Ok(read.filter(|read| !matches!(read.open_table(ROWS), Err(redb::TableError::TableDoesNotExist(_)))))
        })
    }

    pub fn rows(&self, read: &Reading, id: u64, span: Span, mut visit: impl FnMut(&RowKey, &[u8]) -> Done) -> Done {
        let Some(read) = read.as_ref().filter(|_| !span.is_empty()) else { return Ok(()) };
        self.guarded(|| {
            let table = read.open_table(ROWS).map_err(TableError::from)?;
            for found in table.range((id, span.min.0, &[][..])..).map_err(TableError::from)? {
                let (key, row) = found.map_err(TableError::from)?;
                let (of, start, key) = key.value();
                if of != id || start > span.max.0 {
                    break;
                }
                visit(&(Time(start), key.to_vec()), row.value())?;
            }
            Ok(())
        })
    }

    /// What `take` makes of a view's stored state, if it has one.
    pub fn state<T>(&self, id: u64, take: impl FnOnce(&mut Input<'_>) -> Result<T, Corrupt>) -> Done<Option<T>> {
        let Some(read) = self.begin_read()? else { return Ok(None) };
        let load = || -> Filed<Option<T>> {
            let mut bytes = Vec::new();
            for piece in read.open_table(STATES)?.range((id, 0)..=(id, u64::MAX))? {
                bytes.extend_from_slice(piece?.1.value());
            }
            Ok((!bytes.is_empty()).then(|| take(&mut checked(&bytes)?)).transpose()?)
        };
        self.guarded(|| Ok(load()?))
    }

    fn read_all(&self) -> Done {
        let reading = self.begin_read()?;
        let Some(read) = &reading else { return Ok(()) };
        for id in self.guarded(|| Ok(stored_ids(&read.open_table(STATES).map_err(TableError::from)?)?))? {
            self.state(id, |_| Ok(()))?;
            self.rows(&reading, id, Span::ALL, |key, row| Ok(entry(key, Some(row)).map(drop)?))?;
        }
        Ok(())
    }

    /// Commits what `work` writes, and drops all views but `ids`.
    pub fn write(&self, ids: &[u64], work: impl FnOnce(&mut Writing<'_>) -> Filed<()>) -> Done {
        let commit = || -> Filed<()> {
            let Some(write) = self.with_database(true, |database| Ok(database.begin_write()?))? else { return Ok(()) };
            let mut writing = Writing { rows: write.open_table(ROWS)?, states: write.open_table(STATES)? };
            let stored = stored_ids(&writing.states)?;
            stored.into_iter().filter(|id| !ids.contains(id)).try_for_each(|id| writing.drop_view(id))?;
            work(&mut writing)?;
            drop(writing);
            Ok(write.commit()?)
        };
        self.guarded(|| Ok(commit()?))
    }
}

/// Checks every row and state in a stopped gateway's folder, and adds what it finds to `verdict`. Writes nothing.
pub fn verify(data_dir: &Path, verdict: &mut Verdict) -> Result<(), OpenError> {
    let volume = Volume::new(Arc::new(Folder::existing(data_dir)?));
    if volume.open_if_present(NAME)?.is_none() {
        return Ok(());
    }
    let Some(memory) = SimulatedDisk::with_copy(&volume, NAME)? else {
        verdict.notes.push(format!("{NAME} is too large to be checked here; its rows are checked as they are read"));
        return Ok(());
    };
    if ViewFile::new(memory, 0).read_all().is_err() {
        verdict.problems.push(format!("{NAME} is damaged; the gateway rebuilds the views from what is retained"));
    }
    Ok(())
}

fn stored_ids(states: &impl ReadableTable<(u64, u64), Bytes>) -> Filed<BTreeSet<u64>> {
    states.iter()?.map(|piece| Ok(piece?.0.value().0)).collect()
}

pub(super) struct Writing<'a> {
    rows: Table<'a, (u64, i64, Bytes), Bytes>,
    states: Table<'a, (u64, u64), Bytes>,
}

impl Writing<'_> {
    pub fn drop_view(&mut self, id: u64) -> Filed<()> {
        self.states.retain_in((id, 0)..=(id, u64::MAX), |_, _| false)?;
        self.drop_before(id, Time::MAX).map(drop)
    }

    /// Returns by how many bytes the view grew.
    pub fn set_rows(&mut self, id: u64, changes: &Changes, floor: Option<Time>) -> Filed<i64> {
        let mut growth = 0;
        for ((start, key), row) in changes.iter().filter(|((start, _), _)| Some(*start) >= floor) {
            let before = match row {
                Some(row) => self.rows.insert((id, start.0, &key[..]), &row[..])?,
                None => self.rows.remove((id, start.0, &key[..]))?,
            };
            growth += row.as_ref().map_or(0, |row| stored_bytes(key, row)) as i64;
            growth -= before.map_or(0, |row| stored_bytes(key, row.value())) as i64;
        }
        Ok(growth)
    }

    /// Returns how many bytes went.
    pub fn drop_before(&mut self, id: u64, floor: Time) -> Filed<u64> {
        let mut bytes = 0;
        self.rows.retain_in((id, i64::MIN, &[][..])..(id, floor.0, &[][..]), |(_, _, key), row| {
            bytes += stored_bytes(key, row);
            false
        })?;
        Ok(bytes)
    }

    /// The floor below which a view's rows take at least `bytes`, or else its newest window's start.
    pub fn floor_to_free(&self, id: u64, bytes: u64) -> Filed<Option<Time>> {
        let (mut below, mut floor) = (0, None);
        for found in self.rows.range((id, i64::MIN, &[][..])..(id, i64::MAX, &[][..]))? {
            let (key, row) = found?;
            let (_, start, key) = key.value();
            if floor.replace(Time(start)) != Some(Time(start)) && below >= bytes {
                break;
            }
            below += stored_bytes(key, row.value());
        }
        Ok(floor)
    }

    pub fn set_state(&mut self, id: u64, mut state: Vec<u8>) -> Filed<()> {
        append_checksum(&mut state, 0);
        self.states.retain_in((id, 0)..=(id, u64::MAX), |_, _| false)?;
        for (piece, number) in state.chunks(PIECE_BYTES).zip(0..) {
            self.states.insert((id, number), piece)?;
        }
        Ok(())
    }
}
