//! The tables in `views.redb`, and how they are read.
//!
//! A view's rows are in order of window and key, and cut into blocks. An index finds a block by its first row. A block's
//! bytes are cut into pieces of one page, so that redb rounds nothing up and any freed page fits any later piece.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeBounds};

use millrace_model::Time;
use millrace_model::codec::{Corrupt, checked};
use millrace_store::disk::PAGE_BYTES;
use millrace_store::tables::TableError;
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition};

use crate::block::{self, Block};
use crate::file::RowKey;

pub(super) type FileResult<T> = Result<T, TableError>;
type Bytes = &'static [u8];
/// A view, a window's start and a key.
type Place = (u64, i64, Bytes);
/// A block's number, its pieces, and the start of its last window.
type Indexed = (u64, u64, i64);

/// By the place of a block's first row.
pub(super) const INDEX: TableDefinition<Place, Indexed> = TableDefinition::new("index");
/// By view, block and piece.
pub(super) const BLOCKS: TableDefinition<(u64, u64, u64), Bytes> = TableDefinition::new("blocks");
/// By view and piece.
pub(super) const STATES: TableDefinition<(u64, u64), Bytes> = TableDefinition::new("states");
/// Format 2 stored each row on its own. The first write moves them into blocks.
pub(super) const LOOSE_ROWS: TableDefinition<Place, Bytes> = TableDefinition::new("rows");
/// With its key and redb's header, a piece fills a page.
pub(super) const PIECE_BYTES: usize = PAGE_BYTES as usize - 64;

/// What the index says of a block.
#[derive(Clone, Debug)]
pub(super) struct BlockEntry {
    pub first: RowKey,
    pub last_start: Time,
    pub number: u64,
    pub pieces: u64,
}

impl BlockEntry {
    /// What it takes of the file.
    pub fn bytes(&self) -> u64 {
        self.pieces * PAGE_BYTES
    }

    pub fn packed(&self, blocks: &impl ReadableTable<(u64, u64, u64), Bytes>, id: u64) -> FileResult<Vec<u8>> {
        let mut bytes = Vec::new();
        for piece in blocks.range((id, self.number, 0)..(id, self.number, self.pieces))? {
            bytes.extend_from_slice(piece?.1.value());
        }
        checked(&bytes)?;
        Ok(bytes)
    }

    pub fn read(&self, blocks: &impl ReadableTable<(u64, u64, u64), Bytes>, id: u64) -> FileResult<Block> {
        let block = block::unpack(&self.packed(blocks, id)?)?;
        // The index has no checksum of its own.
        let last_start = block.keys().next_back().map(|(start, _)| *start);
        let is_as_indexed = block.keys().next() == Some(&self.first) && last_start == Some(self.last_start);
        Ok(is_as_indexed.then_some(block).ok_or(Corrupt)?)
    }
}

/// A view's blocks whose first row is in `firsts`, in order.
pub(super) fn entries<'a, T: ReadableTable<Place, Indexed>, R: RangeBounds<RowKey>>(
    index: &'a T,
    id: u64,
    firsts: R,
) -> FileResult<impl DoubleEndedIterator<Item = FileResult<BlockEntry>> + use<'a, T, R>> {
    fn bound(id: u64, bound: Bound<&RowKey>) -> Bound<(u64, i64, &[u8])> {
        bound.map(|(start, key)| (id, start.0, &key[..]))
    }
    // A stored key begins with its count of values, so none sorts after this one.
    const LAST_KEY: &[u8] = &[u8::MAX; 10];
    let from = match bound(id, firsts.start_bound()) {
        Bound::Unbounded => Bound::Included((id, i64::MIN, &[][..])),
        from => from,
    };
    let to = match bound(id, firsts.end_bound()) {
        Bound::Unbounded => Bound::Included((id, i64::MAX, LAST_KEY)),
        to => to,
    };
    Ok(index.range((from, to))?.map(|found| {
        let (place, indexed) = found?;
        let (_, start, key) = place.value();
        let (number, pieces, last_start) = indexed.value();
        Ok(BlockEntry { first: (Time(start), key.to_vec()), last_start: Time(last_start), number, pieces })
    }))
}

/// The blocks that may hold a window which starts from `from` to `to`.
pub(super) fn entries_between(
    index: &impl ReadableTable<Place, Indexed>,
    id: u64,
    from: Time,
    to: Time,
) -> FileResult<Vec<BlockEntry>> {
    let edge = (from, Vec::new());
    let before = entries(index, id, ..edge.clone())?.next_back().transpose()?;
    let mut found = Vec::from_iter(before.filter(|entry| entry.last_start >= from));
    for entry in entries(index, id, edge..)? {
        let entry = entry?;
        if entry.first.0 > to {
            break;
        }
        found.push(entry);
    }
    Ok(found)
}

/// What each view takes of the file, with its state.
pub(super) fn bytes_by_view(
    index: &impl ReadableTable<Place, Indexed>,
    states: &impl ReadableTable<(u64, u64), Bytes>,
) -> FileResult<BTreeMap<u64, u64>> {
    let mut bytes = BTreeMap::new();
    for found in index.iter()? {
        let (place, indexed) = found?;
        *bytes.entry(place.value().0).or_default() += indexed.value().1 * PAGE_BYTES;
    }
    for found in states.iter()? {
        let (key, piece) = found?;
        *bytes.entry(key.value().0).or_default() += piece.value().len() as u64;
    }
    Ok(bytes)
}

pub(super) fn stored_ids(states: &impl ReadableTable<(u64, u64), Bytes>) -> FileResult<BTreeSet<u64>> {
    states.iter()?.map(|piece| Ok(piece?.0.value().0)).collect()
}

pub(super) fn state(read: &ReadTransaction, id: u64) -> FileResult<Option<Vec<u8>>> {
    let Some(states) = table_if_present(read, STATES)? else { return Ok(None) };
    let mut bytes = Vec::new();
    for piece in states.range((id, 0)..=(id, u64::MAX))? {
        bytes.extend_from_slice(piece?.1.value());
    }
    if bytes.is_empty() {
        return Ok(None);
    }
    let length = checked(&bytes)?.0.len();
    bytes.truncate(length);
    Ok(Some(bytes))
}

/// A view's loose rows from `from` on, as many as fill a block.
pub(super) fn loose_rows(rows: &impl ReadableTable<Place, Bytes>, id: u64, from: &RowKey) -> FileResult<Block> {
    let mut block = Block::new();
    for found in rows.range((id, from.0.0, &from.1[..])..)?.take(block::ROWS_MAX) {
        let (place, row) = found?;
        let (of, start, key) = place.value();
        if of != id {
            break;
        }
        let row_key = (Time(start), key.to_vec());
        let (key, row) = crate::file::entry(&row_key, Some(row.value()))?;
        block.insert(row_key, (key, row.unwrap_or_default()));
    }
    Ok(block)
}

/// A table is missing before its first commit, and from a file of another format.
pub(super) fn table_if_present<K: redb::Key + 'static, V: redb::Value + 'static>(
    read: &ReadTransaction,
    table: TableDefinition<K, V>,
) -> FileResult<Option<ReadOnlyTable<K, V>>> {
    match read.open_table(table) {
        Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
        opened => Ok(Some(opened?)),
    }
}
