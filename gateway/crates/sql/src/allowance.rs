//! A query's or a view's part of the memory budget, which follows what it holds row by row.

use millrace_memory::{Memory, Purpose, Reservation};
use millrace_model::settings::Size;

use crate::error::Halt;

/// The budget is asked in steps of this, since each call takes its lock.
const STEP_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Allowance {
    memory: Memory,
    purpose: Purpose,
    reservation: Reservation,
}

impl Allowance {
    pub fn new(memory: &Memory, purpose: Purpose) -> Allowance {
        Allowance { memory: memory.clone(), purpose, reservation: memory.charge(purpose, 0) }
    }

    /// An empty one from the same share.
    pub fn another(&self) -> Allowance {
        Allowance::new(&self.memory, self.purpose)
    }

    /// Grows or shrinks to `bytes`.
    #[inline]
    pub fn cover(&mut self, bytes: usize) -> Result<(), Halt> {
        let held = self.reservation.bytes();
        // The slack keeps a size that wavers around a step from taking the lock each time.
        let is_near_enough = bytes <= held && held - bytes < 2 * STEP_BYTES;
        if is_near_enough { Ok(()) } else { self.resize(bytes) }
    }

    fn resize(&mut self, bytes: usize) -> Result<(), Halt> {
        let size = self.memory.size();
        if bytes > size {
            let size = Size(size as u64);
            return Err(Halt::Limit(format!("the query needs more than memory_size ({size}): ask for less")));
        }
        let rounded_up = bytes.next_multiple_of(STEP_BYTES).min(size);
        self.reservation.try_resize(rounded_up).map_err(Halt::NoRoom)
    }

    /// Whether `bytes` would leave less than a quarter of the share of its own kind, which no other work's end mends.
    pub fn would_crowd_share(&self, bytes: usize) -> bool {
        let usage = self.memory.usage().into_iter().find(|used| used.purpose == self.purpose.as_str());
        let of_others = usage.map_or(0, |used| used.bytes as usize).saturating_sub(self.reservation.bytes());
        of_others + bytes > self.memory.share(self.purpose) / 4 * 3
    }
}
