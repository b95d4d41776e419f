//! How requests come by their part of the memory budget.
//!
//! A job says what it needs as it learns it, through its [`Allowance`]. If that is not free, the job gives up all it
//! holds, the request waits in line for that much, and the job runs again. So no thread ever waits for memory, and
//! nothing waits while it holds some.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_memory::{Arrival, Arrivals, Memory, Purpose, Reservation};
use serde::Serialize;
use tokio::time::Instant;

use super::{ApiError, Workers};

/// This much of a body or an answer never waits, so that large transfers cannot hold up small ones.
const FREE_BYTES: usize = 64 << 10;
/// Nor does this much while a job runs: the number of workers bounds it.
const FREE_WORKING_BYTES: usize = 6 << 20;
const BODY_WAIT_MAX: Duration = Duration::from_secs(30);
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(15);

/// The gateway's memory budget, as requests draw on it.
#[derive(Clone)]
pub(super) struct RequestBudget {
    pub memory: Memory,
    arrivals: Arrivals,
}

/// What one run of a job may hold.
pub(super) struct Allowance {
    reservation: Reservation,
    /// An estimate beyond the whole budget means that the job has to run alone.
    bytes_max: usize,
    /// What the job asked for in vain.
    lacked_bytes: Option<usize>,
}

impl Allowance {
    /// Before the job builds something of this size, all it holds already included.
    pub fn need(&mut self, bytes: usize) -> Result<(), ApiError> {
        self.cover(bytes, FREE_WORKING_BYTES)
    }

    /// Before the job makes JSON of this. Rows share their names and tags, so their text may be far larger than they are.
    pub fn need_json_of(&mut self, value: &impl Serialize) -> Result<(), ApiError> {
        let mut counter = ByteCounter(0);
        serde_json::to_writer(&mut counter, value).map_err(ApiError::internal)?;
        self.need(counter.0)
    }

    /// At the job's end: what stays in memory until the client has taken it.
    pub fn keep(&mut self, bytes: usize) -> Result<(), ApiError> {
        if bytes > FREE_BYTES && self.reservation.bytes() <= FREE_WORKING_BYTES {
            // What was free while the job ran has to be granted now.
            self.reservation.resize(0);
        }
        self.cover(bytes, FREE_BYTES)?;
        self.reservation.resize(bytes);
        Ok(())
    }

    fn cover(&mut self, bytes: usize, free_bytes: usize) -> Result<(), ApiError> {
        let bytes = bytes.min(self.bytes_max);
        if bytes <= free_bytes {
            self.reservation.resize(bytes.max(self.reservation.bytes()));
        } else if !self.reservation.try_grow_in_turn(bytes) {
            self.lacked_bytes = Some(bytes);
            return Err(ApiError::busy("there is no room in memory_size for the answer"));
        }
        Ok(())
    }
}

struct ByteCounter(usize);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.saturating_add(bytes.len());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ReservedBytes {
    bytes: Vec<u8>,
    _reservation: Reservation,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps the reservation until the client has taken the bytes.
pub(super) fn with_reservation(bytes: Vec<u8>, reservation: Reservation) -> Bytes {
    Bytes::from_owner(ReservedBytes { bytes, _reservation: reservation })
}

impl RequestBudget {
    pub fn new(memory: &Memory) -> RequestBudget {
        RequestBudget { memory: memory.clone(), arrivals: Arrivals::new(memory) }
    }

    pub fn arrival(&self) -> Arrival {
        self.arrivals.begin()
    }

    /// Waits until there is room for what has come of a body. `whole_bytes` bounds its final size.
    pub async fn grow(&self, arrival: &mut Arrival, body_bytes: usize, whole_bytes: usize) -> Result<(), ApiError> {
        arrival.count(body_bytes);
        let covered = arrival.cover(body_bytes.saturating_sub(FREE_BYTES), whole_bytes);
        tokio::time::timeout(BODY_WAIT_MAX, covered).await.map_err(|_| {
            self.memory.count_refusal(Purpose::Bodies);
            ApiError::busy("too many large bodies are arriving for memory_size")
        })
    }

    /// Counts the bytes until the client has taken them. Refuses them if there is no room.
    pub fn hold_answer(&self, mut bytes: Vec<u8>) -> Result<Bytes, ApiError> {
        bytes.shrink_to_fit();
        let reservation = match bytes.len() {
            small @ ..=FREE_BYTES => self.memory.charge(Purpose::Answers, small),
            large => self.memory.try_reserve(Purpose::Answers, large)?,
        };
        Ok(with_reservation(bytes, reservation))
    }

    /// Runs a job that makes an answer, as often as it takes to find room for it.
    pub async fn produce<T: Send + 'static>(
        &self,
        workers: &Workers,
        job: impl Fn(&mut Allowance) -> Result<T, ApiError> + Send + Sync + 'static,
    ) -> Result<(T, Reservation), ApiError> {
        let job = Arc::new(job);
        let mut reservation = self.memory.charge(Purpose::Answers, 0);
        let mut first_wait = None;
        loop {
            let mut allowance = Allowance { reservation, bytes_max: self.memory.size(), lacked_bytes: None };
            let job = job.clone();
            let (outcome, allowance) = workers.run(move || Ok((job(&mut allowance), allowance))).await?;
            let Some(lacked_bytes) = allowance.lacked_bytes else { return Ok((outcome?, allowance.reservation)) };
            drop(allowance);
            let waited = first_wait.get_or_insert_with(Instant::now).elapsed();
            // More than is free while working, so that `keep` knows that it was granted.
            let wanted_bytes = lacked_bytes.max(FREE_WORKING_BYTES + 1);
            let patience = ANSWER_WAIT_MAX.saturating_sub(waited);
            reservation = self.memory.reserve(Purpose::Answers, wanted_bytes, patience).await?;
            if patience.is_zero() {
                self.memory.count_refusal(Purpose::Answers);
                return Err(ApiError::busy("the answer keeps outgrowing the room that memory_size has for it"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    #[tokio::test]
    async fn past_the_bound_one_large_body_goes_on_the_next_waits_and_small_ones_pass() {
        let budget = RequestBudget::new(&Memory::default());
        let [mut full, mut second, mut third, mut small] = [(); 4].map(|()| budget.arrival());
        budget.grow(&mut full, FREE_BYTES + 16 * MIB, 17 * MIB).await.unwrap();
        budget.grow(&mut second, FREE_BYTES + 1, 16 * MIB).await.unwrap();
        assert!(budget.grow(&mut third, FREE_BYTES, 16 * MIB).now_or_never().is_some());
        assert!(budget.grow(&mut third, FREE_BYTES + 1, 16 * MIB).now_or_never().is_none());
        assert!(budget.grow(&mut small, MIB, MIB).now_or_never().is_some());
        drop(second);
        assert!(budget.grow(&mut third, FREE_BYTES + 1, 16 * MIB).now_or_never().is_some());
    }

    #[test]
    fn json_is_asked_for_at_its_size_before_it_is_made() {
        let memory = Memory::new(64 << 20);
        let _others = memory.charge(Purpose::Imports, 50 * MIB);
        let reservation = memory.charge(Purpose::Answers, 0);
        let mut allowance = Allowance { reservation, bytes_max: memory.size(), lacked_bytes: None };
        let name = "n".repeat(1021);
        assert!(allowance.need_json_of(&[&name; 10]).is_ok());
        assert!(allowance.need_json_of(&vec![&name; 10 << 10]).is_err());
        assert_eq!(allowance.lacked_bytes, Some(10 * MIB + 1));
    }

    #[test]
    fn answers_count_until_they_are_sent() {
        let budget = RequestBudget::new(&Memory::default());
        let unsent = budget.hold_answer(vec![0; budget.memory.share(Purpose::Answers)]).unwrap();
        assert!(budget.hold_answer(vec![0; FREE_BYTES + 1]).is_err());
        assert!(budget.hold_answer(vec![0; FREE_BYTES]).is_ok());
        drop(unsent);
        assert!(budget.hold_answer(vec![0; FREE_BYTES + 1]).is_ok());
    }

    #[tokio::test]
    async fn a_job_without_room_frees_its_worker_and_runs_again_when_there_is_some() {
        let budget = RequestBudget::new(&Memory::default());
        let workers = Workers::new(1);
        let import = budget.memory.charge(Purpose::Imports, 160 * MIB);
        let runs = Arc::new(AtomicUsize::new(0));
        let counted_runs = runs.clone();
        let mut chart = pin!(budget.produce(&workers, move |allowance| {
            counted_runs.fetch_add(1, SeqCst);
            allowance.need(50 * MIB)?;
            allowance.keep(20 * MIB)
        }));
        assert!(chart.as_mut().now_or_never().is_none());
        let small = |allowance: &mut Allowance| allowance.need(MIB).and_then(|()| allowance.keep(100));
        let lookup = tokio::select! {
            _ = &mut chart => panic!("the chart found room"),
            lookup = budget.produce(&workers, small) => lookup,
        };
        assert_eq!(lookup.unwrap().1.bytes(), 100);
        drop(import);
        assert_eq!(chart.await.unwrap().1.bytes(), 20 * MIB);
        assert_eq!(runs.load(SeqCst), 2);
    }
}
