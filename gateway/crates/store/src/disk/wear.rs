//! What the store's writes cost the block device: its own pages, and what the file system's journal adds to them.
//!
//! The kernel does not charge the journal to the process that fills it, and the device's own count takes in every other
//! program on the file system. So the journal's part is reckoned here, as ext4 writes it by default.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::PAGE_BYTES;

/// A descriptor, the file's inode, and a commit block.
const INODE_COMMIT_PAGES: u64 = 3;
/// Taking or freeing blocks also journals their bitmap and their group's descriptor.
const ALLOCATION_COMMIT_PAGES: u64 = 5;
/// Any write changes its file's time, and ext4 commits that by itself this often.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// What a sync has to make durable besides data.
#[derive(Clone, Copy, Debug)]
pub(super) enum Metadata {
    Unchanged,
    Size,
    /// A file's blocks, or the folder's names.
    Allocation,
}

#[derive(Debug, Default)]
pub(super) struct Wear {
    pages: AtomicU64,
    /// When the first change was made that the journal has not committed.
    uncommitted_since: Mutex<Option<Instant>>,
}

impl Wear {
    pub fn bytes(&self) -> u64 {
        self.pages.load(Relaxed) * PAGE_BYTES
    }

    pub fn count_write(&self, position: u64, bytes: u64, now: Instant) {
        let pages = (position + bytes).div_ceil(PAGE_BYTES) - position / PAGE_BYTES;
        self.pages.fetch_add(pages, Relaxed);
        let mut uncommitted_since = self.uncommitted_since.lock();
        if uncommitted_since.is_some_and(|since| now >= since + COMMIT_INTERVAL) {
            self.pages.fetch_add(INODE_COMMIT_PAGES, Relaxed);
            *uncommitted_since = None;
        }
        uncommitted_since.get_or_insert(now);
    }

    pub fn count_sync(&self, metadata: Metadata) {
        let pages = match metadata {
            Metadata::Unchanged => return,
            Metadata::Size => INODE_COMMIT_PAGES,
            Metadata::Allocation => ALLOCATION_COMMIT_PAGES,
        };
        self.pages.fetch_add(pages, Relaxed);
        *self.uncommitted_since.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages_for_a_write_each_second(metadata: Metadata) -> u64 {
        let wear = Wear::default();
        let start = Instant::now();
        for second in 0..=100 {
            wear.count_write(100, 50, start + Duration::from_secs(second));
            wear.count_sync(metadata);
        }
        wear.bytes() / PAGE_BYTES
    }

    #[test]
    fn an_append_pays_for_the_journal_each_time_and_an_overwrite_every_five_seconds() {
        assert_eq!(pages_for_a_write_each_second(Metadata::Size), 101 * 4);
        assert_eq!(pages_for_a_write_each_second(Metadata::Unchanged), 101 + 20 * 3);
    }
}
