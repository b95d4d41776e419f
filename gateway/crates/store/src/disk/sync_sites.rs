//! For tests: notes each place in the source that syncs, and can turn one of them off on this thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::Location;

pub type Site = &'static Location<'static>;

thread_local! {
    pub static SEEN: RefCell<BTreeSet<Site>> = const { RefCell::new(BTreeSet::new()) };
    pub static SKIPPED: Cell<Option<Site>> = const { Cell::new(None) };
}

pub(super) fn skipped(site: Site) -> bool {
    SEEN.with_borrow_mut(|seen| seen.insert(site));
    SKIPPED.get() == Some(site)
}
