//! `views.redb`: each materialized view's rows, and in the same transaction its state and offset.
//!
//! The file is made when there is first something to store. Keys and values are checksummed together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use millrace_model::codec::{Corrupt, Input, append_checksum, checked};
use millrace_model::{Span, Time, catch_panic};
use millrace_sql::{Row, Stored};
use millrace_store::disk::{Folder, SimulatedDisk, Unreadable, Volume};
use millrace_store::engine::{OpenError, Verdict};
use millrace_store::tables::{Revoker, TableError, open_database};
use parking_lot::Mutex;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction};

use crate::error::{SqlError, SqlResult};
use crate::rows::Entry;

/// The start of a row's window, or 0 without one, and its key in stored form.
pub(super) type RowKey = (Time, Vec<u8>);
/// Rows in their stored form; `None` is a deletion.
pub(super) type Changes = BTreeMap<RowKey, Option<Vec<u8>>>;
/// `None` while there is no file.
pub(super) type FileSnapshot = Option<ReadTransaction>;
type FileResult<T> = Result<T, TableError>;
type Bytes = &'static [u8];

const NAME: &str = "views.redb";
const CACHE_BYTES: usize = 2 << 20;
const FAILED_READS_MAX: u32 = 4;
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

pub(super) fn entry((_, key): &RowKey, row: Option<&[u8]>) -> FileResult<Entry> {
    let read = |bytes| {
        let mut input = checked(bytes)?;
        let row = Row::get(&mut input)?;
        (input.array()? == crc32fast::hash(key).to_le_bytes()).then_some(row).ok_or(Corrupt)
    };
    Ok((Row::get(&mut Input(key))?, row.map(read).transpose()?))
}

struct Opened {
    database: Database,
    revoker: Revoker,
    /// False if the file could not be written, and what redb writes on opening is kept in memory.
    is_writable: bool,
}

impl Opened {
    fn abandon(self) {
        self.revoker.revoke();
        let _ = catch_panic(|| drop(self.database));
    }
}

pub(super) struct ViewFile {
    volume: Volume,
    opened: Mutex<Option<Opened>>,
    /// What rows and states may add up to. redb takes up to three times that, with its copies of changed pages.
    pub bytes_max: u64,
    damaged: AtomicBool,
    /// Since the last commit.
    failed_reads: AtomicU32,
}

impl ViewFile {
    pub fn new(volume: Volume, share_bytes: u64) -> ViewFile {
        let bytes_max = share_bytes / 3;
        ViewFile { volume, opened: Mutex::new(None), bytes_max, damaged: false.into(), failed_reads: 0.into() }
    }

    /// Notes trouble for the worker to act on. A panic counts as damage, so `work` must be little but calls of redb.
    fn guarded<T>(&self, work: impl FnOnce() -> FileResult<T>) -> SqlResult<T> {
        let outcome = catch_panic(work).unwrap_or_else(|_| Err(TableError::Damaged("redb gave up on it".to_owned())));
        let error = match outcome {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        // After an I/O error redb refuses everything until it is opened afresh, and what else it says is in doubt.
        let unusable = self.opened.lock().take_if(|opened| !opened.revoker.is_usable());
        let is_in_doubt = unusable.is_some() || self.volume.read_error(NAME).is_some();
        match &error {
            TableError::Damaged(_) if !is_in_doubt => self.damaged.store(true, SeqCst),
            TableError::Io(error) if Unreadable::of(error).is_some() => {
                self.failed_reads.fetch_add(1, SeqCst);
            }
            _ => {}
        }
        if let Some(unusable) = unusable {
            unusable.abandon();
        }
        Err(error.into())
    }

    fn open(volume: &Volume, is_writable: bool) -> FileResult<Opened> {
        let (database, revoker) = open_database(volume, NAME, CACHE_BYTES)?;
        Ok(Opened { database, revoker, is_writable })
    }

    fn open_to_read(&self) -> FileResult<FileSnapshot> {
        let mut opened = self.opened.lock();
        if opened.is_none() && self.volume.open_if_present(NAME)?.is_some() {
            *opened = Some(match ViewFile::open(&self.volume, true) {
                // The disk is read-only or full.
                Err(TableError::Io(error)) if Unreadable::of(&error).is_none() => {
                    ViewFile::open(&self.volume.overlay(), false)?
                }
                other => other?,
            });
        }
        Ok(opened.as_ref().map(|opened| opened.database.begin_read()).transpose()?)
    }

    fn open_to_write(&self) -> FileResult<WriteTransaction> {
        let mut slot = self.opened.lock();
        if let Some(unfit) = slot.take_if(|opened| !opened.is_writable || !opened.revoker.is_usable()) {
            unfit.abandon();
        }
        let opened = slot.take().map_or_else(|| ViewFile::open(&self.volume, true), Ok)?;
        Ok(slot.insert(opened).database.begin_write()?)
    }

    pub fn close(&self) {
        let _ = catch_panic(|| drop(self.opened.lock().take()));
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(SeqCst)
    }

    /// Whether reading it has failed again and again.
    pub fn is_unreadable(&self) -> bool {
        self.failed_reads.load(SeqCst) >= FAILED_READS_MAX
    }

    /// Whether that has lasted so long that the store counts it as damage.
    pub fn is_given_up(&self) -> bool {
        self.volume.is_given_up(NAME)
    }

    pub fn remove(&self) -> std::io::Result<()> {
        // The lock keeps a query from opening it meanwhile.
        let mut opened = self.opened.lock();
        if let Some(opened) = opened.take() {
            opened.abandon();
        }
        self.volume.remove(NAME)?;
        self.damaged.store(false, SeqCst);
        self.failed_reads.store(0, SeqCst);
        Ok(())
    }

    pub fn begin_read(&self) -> SqlResult<FileSnapshot> {
        self.guarded(|| {
            let read = self.open_to_read()?;
            // A crash may have come before the first commit.
            Ok(read.filter(|read| !matches!(read.open_table(ROWS), Err(redb::TableError::TableDoesNotExist(_)))))
        })
    }

    pub fn rows(
        &self,
        read: &FileSnapshot,
        id: u64,
        span: Span,
        mut visit: impl FnMut(&RowKey, &[u8]) -> SqlResult,
    ) -> SqlResult {
        let Some(read) = read.as_ref().filter(|_| !span.is_empty()) else { return Ok(()) };
        let table = self.guarded(|| Ok(read.open_table(ROWS)?))?;
        let mut range = self.guarded(|| Ok(table.range((id, span.min.0, &[][..])..)?))?;
        let mut row = Vec::new();
        loop {
            let next = self.guarded(|| {
                let Some((key, value)) = range.next().transpose()? else { return Ok(None) };
                let (of, start, key) = key.value();
                value.value().clone_into(&mut row);
                Ok((of == id && start <= span.max.0).then(|| (Time(start), key.to_vec())))
            })?;
            let Some(key) = next else { return Ok(()) };
            let visited = visit(&key, &row);
            if matches!(visited, Err(SqlError::File(TableError::Damaged(_)))) {
                self.damaged.store(true, SeqCst);
            }
            visited?;
        }
    }

    /// A view's stored state, if it has one.
    pub fn state(&self, id: u64) -> SqlResult<Option<Vec<u8>>> {
        let Some(read) = self.begin_read()? else { return Ok(None) };
        self.guarded(|| {
            let mut bytes = Vec::new();
            for piece in read.open_table(STATES)?.range((id, 0)..=(id, u64::MAX))? {
                bytes.extend_from_slice(piece?.1.value());
            }
            if bytes.is_empty() {
                return Ok(None);
            }
            let length = checked(&bytes)?.0.len();
            bytes.truncate(length);
            Ok(Some(bytes))
        })
    }

    fn read_all(&self) -> SqlResult {
        let reading = self.begin_read()?;
        let Some(read) = &reading else { return Ok(()) };
        for id in self.guarded(|| stored_ids(&read.open_table(STATES)?))? {
            self.state(id)?;
            self.rows(&reading, id, Span::ALL, |key, row| Ok(entry(key, Some(row)).map(drop)?))?;
        }
        Ok(())
    }

    pub fn commit(&self, work: impl FnOnce(&mut FileWriter<'_>) -> FileResult<()>) -> SqlResult {
        self.guarded(|| {
            let write = self.open_to_write()?;
            work(&mut FileWriter { rows: write.open_table(ROWS)?, states: write.open_table(STATES)? })?;
            Ok(write.commit()?)
        })?;
        self.failed_reads.store(0, SeqCst);
        Ok(())
    }

    /// Commits what `work` writes, and drops all views but `ids`.
    pub fn write(&self, ids: &[u64], work: impl FnOnce(&mut FileWriter<'_>) -> FileResult<()>) -> SqlResult {
        self.commit(|writer| {
            for id in stored_ids(&writer.states)? {
                if !ids.contains(&id) {
                    writer.drop_view(id)?;
                }
            }
            work(writer)
        })
    }

    pub fn forget(&self, id: u64) -> SqlResult {
        self.commit(|writer| writer.drop_view(id))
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

fn stored_ids(states: &impl ReadableTable<(u64, u64), Bytes>) -> FileResult<BTreeSet<u64>> {
    states.iter()?.map(|piece| Ok(piece?.0.value().0)).collect()
}

pub(super) struct FileWriter<'a> {
    rows: Table<'a, (u64, i64, Bytes), Bytes>,
    states: Table<'a, (u64, u64), Bytes>,
}

impl FileWriter<'_> {
    pub fn drop_view(&mut self, id: u64) -> FileResult<()> {
        self.states.retain_in((id, 0)..=(id, u64::MAX), |_, _| false)?;
        self.drop_before(id, Time::MAX).map(drop)
    }

    /// Returns by how many bytes the view grew.
    pub fn set_rows(&mut self, id: u64, changes: &Changes, cutoff: Option<Time>) -> FileResult<i64> {
        let mut growth = 0;
        for ((start, key), row) in changes.iter().filter(|((start, _), _)| Some(*start) >= cutoff) {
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
    pub fn drop_before(&mut self, id: u64, cutoff: Time) -> FileResult<u64> {
        self.drop_windows(id, Time::MIN..cutoff)
    }

    /// Of the windows that start in this range. Returns how many bytes went.
    pub fn drop_windows(&mut self, id: u64, starts: std::ops::Range<Time>) -> FileResult<u64> {
        let mut bytes = 0;
        self.rows.retain_in((id, starts.start.0, &[][..])..(id, starts.end.0, &[][..]), |(_, _, key), row| {
            bytes += stored_bytes(key, row);
            false
        })?;
        Ok(bytes)
    }

    /// The cutoff below which a view's rows take at least `bytes`, or else its newest window's start.
    pub fn cutoff_to_free(&self, id: u64, bytes: u64) -> FileResult<Option<Time>> {
        let mut below = 0;
        let mut cutoff = None;
        for found in self.rows.range((id, i64::MIN, &[][..])..(id, i64::MAX, &[][..]))? {
            let (key, row) = found?;
            let (_, start, key) = key.value();
            // A window goes whole or not at all.
            let starts_window = cutoff != Some(Time(start));
            cutoff = Some(Time(start));
            if starts_window && below >= bytes {
                break;
            }
            below += stored_bytes(key, row.value());
        }
        Ok(cutoff)
    }

    pub fn set_state(&mut self, id: u64, mut state: Vec<u8>) -> FileResult<()> {
        append_checksum(&mut state, 0);
        self.states.retain_in((id, 0)..=(id, u64::MAX), |_, _| false)?;
        for (piece, number) in state.chunks(PIECE_BYTES).zip(0..) {
            self.states.insert((id, number), piece)?;
        }
        Ok(())
    }
}
