//! Changes to `views.redb`. A row changes by the rewriting of its block, so a late reading reaches a window of any age.
//!
//! redb keeps what it replaces until the commit. So that a checkpoint which touches every block needs no room for a
//! second copy of them, its rows may be committed in parts, ahead of its state. That is safe because rows are set, never
//! added to: after a crash the view sets the same rows again from its earlier state, and queries wait for that.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use millrace_model::Time;
use millrace_model::codec::{Corrupt, append_checksum};
use redb::{ReadableTable, TableHandle, WriteTransaction};

use crate::block::{self, Block};
use crate::file::{Changes, ViewFile, entry};
use crate::layout::{self, BLOCKS, BlockEntry, FileResult, INDEX, LOOSE_ROWS, PIECE_BYTES, STATES, entries};

/// How many changed rows are in memory as values at once.
const CHANGES_AT_ONCE: usize = 4 * block::ROWS_MAX;

pub(super) struct FileWriter<'a> {
    file: &'a ViewFile,
    /// `None` only between two transactions.
    write: Option<WriteTransaction>,
    /// Of the blocks that this transaction has replaced.
    replaced_bytes: u64,
}

impl<'a> FileWriter<'a> {
    pub fn begin(file: &'a ViewFile) -> FileResult<FileWriter<'a>> {
        let mut writer = FileWriter { file, write: Some(file.open_to_write()?), replaced_bytes: 0 };
        if writer.write().list_tables()?.any(|table| table.name() == LOOSE_ROWS.name()) {
            writer.pack_loose_rows()?;
        }
        Ok(writer)
    }

    fn write(&self) -> &WriteTransaction {
        self.write.as_ref().expect("a writer is not used after a failed commit")
    }

    pub fn commit(&mut self) -> FileResult<()> {
        self.replaced_bytes = 0;
        Ok(self.write.take().map_or(Ok(()), WriteTransaction::commit)?)
    }

    /// Commits what it has so far if that frees much.
    fn free_replaced(&mut self) -> FileResult<()> {
        if self.replaced_bytes > self.file.room.replaced_bytes_max() {
            self.commit()?;
            self.write = Some(self.file.open_to_write()?);
        }
        Ok(())
    }

    /// A row leaves its table in the transaction that packs it, so a reader finds it in exactly one place.
    fn pack_loose_rows(&mut self) -> FileResult<()> {
        loop {
            let mut table = self.write().open_table(LOOSE_ROWS)?;
            let Some(id) = table.first()?.map(|(place, _)| place.value().0) else { break };
            let rows = layout::loose_rows(&table, id, &(Time::MIN, Vec::new()))?;
            let mut freed = 0;
            for (start, key) in rows.keys() {
                freed += table.remove((id, start.0, &key[..]))?.ok_or(Corrupt)?.value().len() + key.len();
            }
            drop(table);
            self.put_rows(id, rows, true)?;
            self.replaced_bytes += 2 * freed as u64;
            self.free_replaced()?;
        }
        self.write().delete_table(LOOSE_ROWS)?;
        Ok(())
    }

    /// `packed` is the stored form of `block`, whose rows no other block of the view may lie among.
    pub fn put_block(&mut self, id: u64, block: &Block, packed: &[u8]) -> FileResult<()> {
        let (Some((start, key)), Some((last_start, _))) = (block.keys().next(), block.keys().next_back()) else {
            return Ok(());
        };
        let mut blocks = self.write().open_table(BLOCKS)?;
        let last = blocks.range((id, 0, 0)..=(id, u64::MAX, 0))?.next_back().transpose()?;
        let number = last.map_or(0, |(key, _)| key.value().1 + 1);
        for (piece, at) in packed.chunks(PIECE_BYTES).zip(0..) {
            blocks.insert((id, number, at), piece)?;
        }
        let pieces = packed.len().div_ceil(PIECE_BYTES) as u64;
        self.write().open_table(INDEX)?.insert((id, start.0, &key[..]), (number, pieces, last_start.0))?;
        Ok(())
    }

    fn put_rows(&mut self, id: u64, rows: Block, is_at_end: bool) -> FileResult<()> {
        block::split(rows, is_at_end).iter().try_for_each(|block| self.put_block(id, block, &block::pack(block)))
    }

    fn read_block(&self, id: u64, entry: &BlockEntry) -> FileResult<Block> {
        entry.read(&self.write().open_table(BLOCKS)?, id)
    }

    fn remove_block(&mut self, id: u64, entry: &BlockEntry) -> FileResult<()> {
        self.replaced_bytes += entry.bytes();
        let mut blocks = self.write().open_table(BLOCKS)?;
        for at in 0..entry.pieces {
            blocks.remove((id, entry.number, at))?;
        }
        self.write().open_table(INDEX)?.remove((id, entry.first.0.0, &entry.first.1[..]))?;
        Ok(())
    }

    fn take_block(&mut self, id: u64, entry: &BlockEntry) -> FileResult<Block> {
        let block = self.read_block(id, entry)?;
        self.remove_block(id, entry)?;
        Ok(block)
    }

    fn entries_between(&self, id: u64, from: Time, to: Time) -> FileResult<Vec<BlockEntry>> {
        layout::entries_between(&self.write().open_table(INDEX)?, id, from, to)
    }

    /// Leaves out the windows that start before `cutoff`. It may commit, so it comes before a checkpoint's other changes.
    pub fn set_rows(&mut self, id: u64, changes: &Changes, cutoff: Option<Time>) -> FileResult<()> {
        let mut changes = changes.range((cutoff.unwrap_or(Time::MIN), Vec::new())..).peekable();
        while let Some(&(first, _)) = changes.peek() {
            let index = self.write().open_table(INDEX)?;
            let mut home = entries(&index, id, ..=first.clone())?.next_back().transpose()?;
            let mut later = entries(&index, id, (Bound::Excluded(first.clone()), Bound::Unbounded))?;
            if home.is_none() {
                home = later.next().transpose()?;
            }
            let end = later.next().transpose()?.map(|next| next.first);
            drop(later);
            drop(index);

            let mut rows = home.map(|home| self.take_block(id, &home)).transpose()?.unwrap_or_default();
            let belongs = || changes.next_if(|(key, _)| end.as_ref().is_none_or(|end| *key < end));
            for (row_key, row) in std::iter::from_fn(belongs).take(CHANGES_AT_ONCE) {
                match entry(row_key, row.as_deref())? {
                    (key, Some(row)) => rows.insert(row_key.clone(), (key, row)),
                    (_, None) => rows.remove(row_key),
                };
            }
            self.put_rows(id, rows, end.is_none())?;
            self.free_replaced()?;
        }
        Ok(())
    }

    /// Of the windows that start in this range.
    pub fn drop_windows(&mut self, id: u64, starts: Range<Time>) -> FileResult<()> {
        for entry in self.entries_between(id, starts.start, starts.end)? {
            if starts.contains(&entry.first.0) && starts.contains(&entry.last_start) {
                self.remove_block(id, &entry)?;
            } else if entry.first.0 < starts.end {
                let mut rows = self.take_block(id, &entry)?;
                rows.retain(|(start, _), _| !starts.contains(start));
                self.put_rows(id, rows, false)?;
            }
        }
        Ok(())
    }

    pub fn drop_view(&mut self, id: u64) -> FileResult<()> {
        self.write().open_table(STATES)?.retain_in((id, 0)..=(id, u64::MAX), |_, _| false)?;
        self.entries_between(id, Time::MIN, Time::MAX)?.iter().try_for_each(|entry| self.remove_block(id, entry))
    }

    /// What a view's rows take of the file.
    pub fn row_bytes(&self, id: u64) -> FileResult<u64> {
        let index = self.write().open_table(INDEX)?;
        entries(&index, id, ..)?.map(|entry| Ok(entry?.bytes())).sum()
    }

    pub fn bytes_by_view(&self) -> FileResult<BTreeMap<u64, u64>> {
        layout::bytes_by_view(&self.write().open_table(INDEX)?, &self.write().open_table(STATES)?)
    }

    /// The start of a window before which a view's rows take about `bytes`. `None` if it has no second window.
    pub fn cutoff_to_free(&self, id: u64, mut bytes: u64) -> FileResult<Option<Time>> {
        let entries = self.entries_between(id, Time::MIN, Time::MAX)?;
        let Some(oldest) = entries.first().map(|entry| entry.first.0) else { return Ok(None) };
        for entry in &entries {
            if bytes < entry.bytes() && entry.last_start > oldest {
                let block = self.read_block(id, entry)?;
                let rows = block.len() as u64 * bytes / entry.bytes();
                // A window goes whole or not at all.
                return Ok(block.keys().skip(rows as usize).map(|(start, _)| *start).find(|start| *start > oldest));
            }
            bytes = bytes.saturating_sub(entry.bytes());
        }
        Ok(entries.last().map(|entry| entry.last_start).filter(|newest| *newest > oldest))
    }

    pub fn set_state(&mut self, id: u64, mut state: Vec<u8>) -> FileResult<()> {
        append_checksum(&mut state, 0);
        let mut states = self.write().open_table(STATES)?;
        states.retain_in((id, 0)..=(id, u64::MAX), |_, _| false)?;
        for (piece, number) in state.chunks(PIECE_BYTES).zip(0..) {
            states.insert((id, number), piece)?;
        }
        Ok(())
    }
}
