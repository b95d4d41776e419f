//! Faults on reads alone. Writes and syncs go on working, and the bytes are never harmed.

use std::io;
use std::ops::Range;

/// Which read is struck, and what follows from it. It belongs to the disk, so it outlasts the process.
#[derive(Clone, Debug)]
pub struct ReadFault {
    /// Only files whose names end so are struck.
    pub name_ending: &'static str,
    /// So many reads of those files succeed first.
    pub after_reads: u64,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// So many reads of the struck file fail, and then it has passed.
    Passing(u64),
    /// Every read that touches the struck page.
    Page,
    /// Every read of the struck file.
    File,
    /// The struck file can also no longer be opened or measured.
    Inode,
}

#[derive(Debug)]
pub(super) struct ArmedReadFault {
    fault: ReadFault,
    /// The file and the page, once it has struck.
    pub struck: Option<(usize, u64)>,
}

fn failure() -> io::Result<()> {
    Err(io::Error::other("simulated read error"))
}

impl ArmedReadFault {
    pub fn new(fault: ReadFault) -> ArmedReadFault {
        ArmedReadFault { fault, struck: None }
    }

    /// `name` is `None` for a file that has been removed.
    pub fn read(
        &mut self,
        node: usize,
        name: Option<&str>,
        pages: Range<u64>,
        dice: &mut fastrand::Rng,
    ) -> io::Result<()> {
        let is_candidate = name.is_some_and(|name| name.ends_with(self.fault.name_ending)) && !pages.is_empty();
        if self.struck.is_none() && is_candidate {
            match self.fault.after_reads.checked_sub(1) {
                Some(left) => self.fault.after_reads = left,
                None => self.struck = Some((node, dice.u64(pages.clone()))),
            }
        }
        let Some((_, page)) = self.struck.filter(|(struck, _)| *struck == node) else { return Ok(()) };
        match &mut self.fault.reach {
            Reach::Passing(0) => Ok(()),
            Reach::Passing(left) => {
                *left -= 1;
                failure()
            }
            Reach::Page if !pages.contains(&page) => Ok(()),
            Reach::Page | Reach::File | Reach::Inode => failure(),
        }
    }

    /// For opening and measuring.
    pub fn look_up(&self, node: usize) -> io::Result<()> {
        let is_struck = self.struck.is_some_and(|(struck, _)| struck == node);
        if is_struck && self.fault.reach == Reach::Inode { failure() } else { Ok(()) }
    }
}
