//! One budget for all the memory that grows with what clients send and ask: `[store] memory_size`.
//!
//! Whoever holds such memory holds a [`Reservation`] beside it. There are three ways to get one:
//!
//! | Call | When there is no room | For |
//! |---|---|---|
//! | [`Memory::reserve`] | waits in line, for a limited time | work that has not begun |
//! | [`Memory::try_reserve`], [`Reservation::try_resize`] | refuses at once | work that grows as it goes |
//! | [`Memory::charge`], [`Reservation::resize`] | counts it anyway, so that others make way | what is already there |
//!
//! Nothing waits while it grows, and every wait ends, so there is no deadlock. `ledger` has the rule for what fits.
//! The budget counts estimates that callers make. It leaves out what has a fixed size, such as the active log's head.

mod allocator;
mod arrival;
mod ledger;
mod pool;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use allocator::tune_allocator;
pub use arrival::{Arrival, Arrivals};
use ledger::Ledger;
pub use ledger::Purpose;
use millrace_model::settings::Size;
use parking_lot::Mutex;
pub(crate) use pool::{Claim, Pool};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::timeout;
use utoipa::ToSchema;

/// Work that ends by itself does so in this time. What a stalled client holds is not worth keeping others waiting for.
const RIGHT_OF_WAY_MAX: Duration = Duration::from_secs(10);

/// The budget has no room. Unless the purpose is [`Purpose::Sensors`], the same call may succeed later.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "there is no room in memory_size ({size}) for {wanted} more of {}: {} hold {most_held}",
    purpose.description(),
    largest_holder.description()
)]
pub struct Exhausted {
    pub purpose: Purpose,
    wanted: Size,
    size: Size,
    largest_holder: Purpose,
    most_held: Size,
}

/// How one purpose stands.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct MemoryUse {
    pub purpose: &'static str,
    pub bytes: u64,
    /// These two count from the start.
    pub waits: u64,
    pub refusals: u64,
}

/// Clones share one budget.
#[derive(Clone, Debug)]
pub struct Memory(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    size: usize,
    ledger: Mutex<Ledger>,
    released: Notify,
    much_released: Notify,
    /// Waiters of one purpose pass its line in turn, so that small ones cannot keep a large one out.
    lines: [tokio::sync::Mutex<()>; Purpose::COUNT],
    /// Held by the waiter for whom other purposes have to make way. Live ingest neither takes nor heeds it.
    right_of_way: tokio::sync::Mutex<()>,
    large_messages: Pool,
}

impl Default for Memory {
    fn default() -> Memory {
        Memory::new(Memory::SIZE_DEFAULT)
    }
}

impl Memory {
    pub const SIZE_DEFAULT: u64 = 192 << 20;

    pub fn new(size_bytes: u64) -> Memory {
        // Half the address space leaves room to add sizes up on a 32-bit machine.
        let size = size_bytes.min(usize::MAX as u64 / 2) as usize;
        Memory(Arc::new(Shared {
            size,
            ledger: Mutex::new(Ledger::new(size)),
            released: Notify::new(),
            much_released: Notify::new(),
            lines: Default::default(),
            right_of_way: Default::default(),
            large_messages: Pool::new(size / 12),
        }))
    }

    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The most that a purpose may hold, save for one piece of work that runs alone.
    pub fn share(&self, purpose: Purpose) -> usize {
        purpose.ceiling(self.size())
    }

    /// The most that one piece of work can get by waiting, with the sensors and rules that there are.
    pub fn largest_piece(&self) -> usize {
        self.0.ledger.lock().largest_piece()
    }

    /// The most that committing one message may take. The default budget is made for the largest, so it sets no limit.
    pub fn message_bytes_max(&self) -> Option<usize> {
        Some(self.largest_piece()).filter(|bytes| (*bytes as u64) < Memory::SIZE_DEFAULT)
    }

    /// Why a message beyond [`Memory::message_bytes_max`] is not stored. It is counted as a refusal.
    pub fn refuse_message(&self) -> String {
        self.count_refusal(Purpose::Imports);
        let size = Size(self.size() as u64);
        format!("storing the message takes more than there is room for in memory_size, {size}: send it in parts")
    }

    /// Counts memory whether or not it fits. Something else must bound it.
    pub fn charge(&self, purpose: Purpose, bytes: usize) -> Reservation {
        self.0.ledger.lock().add(purpose, bytes);
        self.reservation(purpose, bytes)
    }

    pub fn try_reserve(&self, purpose: Purpose, bytes: usize) -> Result<Reservation, Exhausted> {
        let mut reservation = self.reservation(purpose, 0);
        reservation.try_resize(bytes)?;
        Ok(reservation)
    }

    /// Waits for room, at most for `patience`. Dropping the future gives up the place in line.
    pub async fn reserve(&self, purpose: Purpose, bytes: usize, patience: Duration) -> Result<Reservation, Exhausted> {
        if self.0.ledger.lock().take_guaranteed(purpose, bytes) {
            return Ok(self.reservation(purpose, bytes));
        }
        if self.is_unopposed(purpose) && self.0.ledger.lock().take(purpose, 0, bytes) {
            return Ok(self.reservation(purpose, bytes));
        }
        self.0.ledger.lock().count_wait(purpose);
        match timeout(patience, self.take_in_turn(purpose, bytes)).await {
            Ok(()) => Ok(self.reservation(purpose, bytes)),
            Err(_) => Err(self.0.ledger.lock().refuse(purpose, bytes)),
        }
    }

    /// Whether another small message may be decoded. Its batch is charged when it is submitted.
    pub fn has_live_room(&self) -> bool {
        self.0.ledger.lock().has_live_room()
    }

    /// Waits until [`Memory::has_live_room`], which depends on the writer alone.
    pub async fn live_room(&self) {
        if !self.has_live_room() {
            self.0.ledger.lock().count_wait(Purpose::Live);
            self.until(|ledger| ledger.has_live_room()).await;
        }
    }

    pub fn usage(&self) -> Vec<MemoryUse> {
        self.0.ledger.lock().usage()
    }

    /// For a refusal that the caller decided on.
    pub fn count_refusal(&self, purpose: Purpose) {
        self.0.ledger.lock().refuse(purpose, 0);
    }

    /// What a message takes to decode and commit, if it is as dense as the shortest lines of line protocol.
    ///
    /// It is at most half of what can be had, since subscribers and views may hold the rest for as long as they like.
    pub fn bound_for_message(&self, payload_bytes: usize) -> usize {
        let densest = payload_bytes.saturating_mul(12).saturating_add(4 << 10);
        // Most messages are small, and are spared the lock.
        if densest <= self.size() / 16 { densest } else { densest.min(self.largest_piece() / 2) }
    }

    /// Whether a write of the present that needs this much counts as live, or has to wait like an import.
    pub fn purpose_of_write(&self, bytes: usize) -> Purpose {
        if bytes <= self.share(Purpose::Live) / 3 * 2 { Purpose::Live } else { Purpose::Imports }
    }

    /// Waits until the purposes have fallen well below their peaks since it last returned. It is for one caller.
    async fn much_released(&self) {
        self.0.much_released.notified().await;
    }

    /// Whether nobody waits whom this purpose would overtake.
    fn is_unopposed(&self, purpose: Purpose) -> bool {
        let is_first = self.0.lines[purpose as usize].try_lock().is_ok();
        is_first && (purpose == Purpose::Live || self.0.right_of_way.try_lock().is_ok())
    }

    async fn take_in_turn(&self, purpose: Purpose, bytes: usize) {
        let take = || self.until(|ledger| ledger.take(purpose, 0, bytes));
        let _turn = self.0.lines[purpose as usize].lock().await;
        if purpose != Purpose::Live {
            // While only its own kind is in the way, others gain it nothing by waiting.
            self.until(|ledger| ledger.is_own_share_free(purpose, bytes)).await;
            let _right_of_way = self.0.right_of_way.lock().await;
            if timeout(RIGHT_OF_WAY_MAX, take()).await.is_ok() {
                return;
            }
        }
        take().await;
    }

    async fn until(&self, mut attempt: impl FnMut(&mut Ledger) -> bool) {
        loop {
            // Listening begins before the attempt, so that no release is missed.
            let released = self.0.released.notified();
            if attempt(&mut self.0.ledger.lock()) {
                return;
            }
            released.await;
        }
    }

    fn reservation(&self, purpose: Purpose, bytes: usize) -> Reservation {
        Reservation { memory: self.clone(), purpose, bytes }
    }
}

/// A part of the budget, given back when this is dropped.
#[derive(Debug)]
#[must_use = "the memory counts only while the reservation is kept"]
pub struct Reservation {
    memory: Memory,
    purpose: Purpose,
    bytes: usize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Shrinking always succeeds. After a refusal it holds what it held before.
    pub fn try_resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        if bytes <= self.bytes {
            self.resize(bytes);
            return Ok(());
        }
        let more = bytes - self.bytes;
        let mut ledger = self.memory.0.ledger.lock();
        if !ledger.take(self.purpose, self.bytes, more) {
            return Err(ledger.refuse(self.purpose, more));
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Grows to at least `bytes`, if that fits and overtakes nobody. For work that will otherwise wait in line itself.
    pub fn try_grow_in_turn(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes {
            return true;
        }
        let more = bytes - self.bytes;
        let is_first = self.memory.is_unopposed(self.purpose);
        let mut ledger = self.memory.0.ledger.lock();
        let is_granted = if is_first {
            ledger.take(self.purpose, self.bytes, more)
        } else {
            ledger.take_guaranteed(self.purpose, more)
        };
        if is_granted {
            self.bytes = bytes;
        }
        is_granted
    }

    /// Sets it to what is really held, whether or not that fits.
    pub fn resize(&mut self, bytes: usize) {
        let shared = &self.memory.0;
        if bytes > self.bytes {
            shared.ledger.lock().add(self.purpose, bytes - self.bytes);
        } else if bytes < self.bytes {
            let mut ledger = shared.ledger.lock();
            ledger.remove(self.purpose, self.bytes - bytes);
            let has_ebbed = ledger.take_ebb();
            drop(ledger);
            shared.released.notify_waiters();
            if has_ebbed {
                shared.much_released.notify_one();
            }
        }
        self.bytes = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
