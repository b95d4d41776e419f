//! Cuts a read or write at page boundaries, for the disks that keep their files as pages in memory.

use std::ops::Range;

use super::PAGE_BYTES;

/// The part of a read or write that lies in one page.
pub struct Piece {
    pub page: u64,
    pub in_page: Range<usize>,
    pub in_buffer: Range<usize>,
}

/// In order. No piece is empty.
pub fn pieces(position: u64, bytes: usize) -> impl Iterator<Item = Piece> {
    let end = position + bytes as u64;
    let pages = if bytes == 0 { 0..0 } else { position / PAGE_BYTES..end.div_ceil(PAGE_BYTES) };
    pages.map(move |page| {
        let page_start = page * PAGE_BYTES;
        let from = position.max(page_start);
        let to = end.min(page_start + PAGE_BYTES);
        let counted_from = |origin: u64| (from - origin) as usize..(to - origin) as usize;
        Piece { page, in_page: counted_from(page_start), in_buffer: counted_from(position) }
    })
}
