//! What collections really take, with the allocator's overhead and their empty places. The memory budget rests on these.

/// A node of a B-tree has room for this many entries, and one that is filled in order keeps about half.
const NODE_ENTRIES_MAX: usize = 11;
const NODE_ENTRIES_USUAL: usize = 6;
/// Its length, its place in its parent, and its share of the nodes above.
const NODE_HEADER_BYTES: usize = 32;

/// A block on the heap.
pub(crate) fn block_bytes(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + size_of::<usize>()).next_multiple_of(16) }
}

/// The nodes of a `BTreeMap` or `BTreeSet` with that many entries of type `T`, without what those point to.
pub(crate) fn tree_bytes<T>(entries: usize) -> usize {
    let nodes = if entries <= NODE_ENTRIES_MAX { entries.min(1) } else { entries.div_ceil(NODE_ENTRIES_USUAL) };
    nodes * block_bytes(NODE_HEADER_BYTES + NODE_ENTRIES_MAX * size_of::<T>())
}

/// An `Arc<str>`'s block, as if nothing else shared it.
pub(crate) fn text_bytes(text: &str) -> usize {
    block_bytes(2 * size_of::<usize>() + text.len())
}
