//! `views.redb`: each materialized view's rows, and with them its state and offset.
//!
//! This module opens the file, reads it, and notes what goes wrong with it. `layout` has its tables, and `file_writer`
//! changes them. The file is made when there is first something to store.

use std::collections::BTreeMap;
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
use redb::{CompactionMode, Database, ReadTransaction, ReadableDatabase, WriteTransaction};

use crate::block::{self, Block};
use crate::error::SqlResult;
use crate::file_writer::FileWriter;
use crate::layout::{self, BLOCKS, BlockEntry, FileResult, INDEX, LOOSE_ROWS, STATES, table_if_present};
use crate::room::Room;
use crate::rows::Entry;

/// The start of a row's window, or 0 without one, and its key in stored form.
pub(super) type RowKey = (Time, Vec<u8>);
/// Rows in their stored form; `None` is a deletion.
pub(super) type Changes = BTreeMap<RowKey, Option<Vec<u8>>>;
/// `None` while there is no file.
pub(super) type FileSnapshot = Option<ReadTransaction>;

pub(super) const NAME: &str = "views.redb";
const CACHE_BYTES: usize = 2 << 20;
const FAILED_READS_MAX: u32 = 4;

/// More than a row takes in the file, even before it is packed.
pub(super) fn stored_bytes(key: &[u8], row: &[u8]) -> u64 {
    (key.len() + row.len() + 28) as u64
}

/// A row on its own, with a checksum that covers its key too.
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
    pub room: Room,
    damaged: AtomicBool,
    /// Since the last commit.
    failed_reads: AtomicU32,
}

impl ViewFile {
    pub fn new(volume: Volume, views_size: u64) -> ViewFile {
        let room = Room { views_size };
        ViewFile { volume, opened: Mutex::new(None), room, damaged: false.into(), failed_reads: 0.into() }
    }

    pub fn volume(&self) -> &Volume {
        &self.volume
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

    pub fn open_to_write(&self) -> FileResult<WriteTransaction> {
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

    pub fn is_too_large(&self) -> bool {
        self.volume.allocated_bytes(NAME) > self.room.views_size
    }

    /// Gives back the room of freed pages, unless a query or a backup is reading the file.
    pub fn shrink(&self) -> SqlResult {
        self.guarded(|| {
            let mut opened = self.opened.lock();
            let Some(opened) = opened.as_mut().filter(|opened| opened.is_writable) else { return Ok(()) };
            match opened.database.compact(CompactionMode::Maximum) {
                Ok(_) | Err(redb::CompactionError::TransactionInProgress) => Ok(()),
                Err(error) => Err(error.into()),
            }
        })
    }

    pub fn begin_read(&self) -> SqlResult<FileSnapshot> {
        self.guarded(|| self.open_to_read())
    }

    fn entries(&self, read: &ReadTransaction, id: u64, span: Span) -> SqlResult<Vec<BlockEntry>> {
        self.guarded(|| match table_if_present(read, INDEX)? {
            Some(index) => layout::entries_between(&index, id, span.min, span.max),
            None => Ok(Vec::new()),
        })
    }

    /// Visits the rows that format 2 stored on their own, a block's worth at a time.
    fn loose_rows(
        &self,
        read: &ReadTransaction,
        id: u64,
        span: Span,
        mut visit: impl FnMut(Block) -> SqlResult,
    ) -> SqlResult {
        let Some(table) = self.guarded(|| table_if_present(read, LOOSE_ROWS))? else { return Ok(()) };
        let mut from = (span.min, Vec::new());
        while from.0 <= span.max {
            let rows = self.guarded(|| layout::loose_rows(&table, id, &from))?;
            let Some((start, key)) = rows.keys().next_back() else { break };
            // The least key that sorts after it.
            from = (*start, [&key[..], &[0]].concat());
            visit(rows)?;
        }
        Ok(())
    }

    /// Visits the rows whose window starts in `span`, in order.
    pub fn rows(
        &self,
        read: &FileSnapshot,
        id: u64,
        span: Span,
        mut visit: impl FnMut(&RowKey, Entry) -> SqlResult,
    ) -> SqlResult {
        let Some(read) = read.as_ref().filter(|_| !span.is_empty()) else { return Ok(()) };
        let mut visit_block = |block: Block| {
            let mut rows = block.into_iter().filter(|((start, _), _)| span.contains(*start));
            rows.try_for_each(|(row_key, (key, row))| visit(&row_key, (key, Some(row))))
        };
        for entry in self.entries(read, id, span)? {
            visit_block(self.guarded(|| entry.read(&read.open_table(BLOCKS)?, id))?)?;
        }
        self.loose_rows(read, id, span, visit_block)
    }

    /// Visits all of a view's rows, as blocks in their stored form.
    pub fn packed_blocks(&self, read: &FileSnapshot, id: u64, mut visit: impl FnMut(&[u8]) -> SqlResult) -> SqlResult {
        let Some(read) = read else { return Ok(()) };
        for entry in self.entries(read, id, Span::ALL)? {
            visit(&self.guarded(|| entry.packed(&read.open_table(BLOCKS)?, id))?)?;
        }
        self.loose_rows(read, id, Span::ALL, |rows| visit(&block::pack(&rows)))
    }

    /// A view's stored state, if it has one.
    pub fn state_in(&self, read: &FileSnapshot, id: u64) -> SqlResult<Option<Vec<u8>>> {
        self.guarded(|| read.as_ref().map_or(Ok(None), |read| layout::state(read, id)))
    }

    /// As [`ViewFile::state_in`], for a view that starts. Rows without a state are of a checkpoint that was cut short, and go.
    pub fn state(&self, id: u64) -> SqlResult<Option<Vec<u8>>> {
        let read = self.begin_read()?;
        let state = self.state_in(&read, id)?;
        if let Some(read) = read.filter(|_| state.is_none())
            && !self.entries(&read, id, Span::ALL)?.is_empty()
        {
            self.forget(id)?;
        }
        Ok(state)
    }

    fn read_all(&self) -> SqlResult {
        let reading = self.begin_read()?;
        let Some(read) = &reading else { return Ok(()) };
        let Some(states) = self.guarded(|| table_if_present(read, STATES))? else { return Ok(()) };
        for id in self.guarded(|| layout::stored_ids(&states))? {
            self.state_in(&reading, id)?;
            self.rows(&reading, id, Span::ALL, |_, _| Ok(()))?;
        }
        Ok(())
    }

    pub fn commit<T>(&self, work: impl FnOnce(&mut FileWriter<'_>) -> FileResult<T>) -> SqlResult<T> {
        let outcome = self.guarded(|| {
            let mut writer = FileWriter::begin(self)?;
            let outcome = work(&mut writer)?;
            writer.commit()?;
            Ok(outcome)
        })?;
        self.failed_reads.store(0, SeqCst);
        Ok(outcome)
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
