//! Finding the readings that are already stored, at a cost that does not grow with the store.
//!
//! A reading at a time that its sensor cannot have had is new, and never comes here. The rest are candidates, and a
//! batch's candidates are looked up together, newest part first, so that no column is decoded twice for them.
//!
//! | Where | How | Exact |
//! |---|---|---|
//! | Not yet committed | `uncommitted`, behind the active log's Bloom filter | always |
//! | The active log and the one before | each one's Bloom filter, then its columns | always |
//! | Older segments | `directory` finds the columns that span the time; `lookup` searches them | within an allowance |
//! | Times that a correction covers | `amended` reads their columns | always |
//!
//! A clock that runs forward puts each time in one or two columns. Only one that goes over the same times again and
//! again (frozen, cycling, restarting, random) can use up the allowance, and an older repeat is then stored again.

mod amended;
mod bloom;
mod cache;
mod directory;
mod lookup;
mod uncommitted;

use std::io;

use bloom::{BloomFilter, Fingerprint};
use cache::Cache;
use directory::Directory;
use lookup::{Allowance, Lookup, SearchContext};
use millrace_memory::{Purpose, Reservation};
use millrace_model::{NewReading, Offset, Reading, SensorId, Span, Time};
use uncommitted::Uncommitted;

use crate::stream::{Part, Parts, Scanner};
use crate::tables::SharedState;

/// A device's time and its value's bits.
type Key = (Time, u64);

/// Stands for the value of a bad reading. No stored value and no fingerprint of a text has these bits.
const NO_VALUE: u64 = u64::MAX;

pub fn key(given: Time, reading: &NewReading) -> Key {
    (given, if reading.quality.is_bad() { NO_VALUE } else { reading.value.to_bits() })
}

fn stored_key(reading: &Reading) -> Key {
    (reading.claimed.unwrap_or(reading.time), if reading.quality.is_bad() { NO_VALUE } else { reading.raw.to_bits() })
}

/// A reading that may be a repeat. Candidates sort by sensor, then by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub sensor: SensorId,
    pub key: Key,
    /// Its index in the batch.
    pub index: u32,
}

impl Candidate {
    /// How many to look up at once, which bounds the memory that a large batch takes here.
    pub const GROUP_MAX: usize = 128 << 10;
}

#[derive(Debug)]
pub struct Repeats {
    scanner: Scanner,
    cache: Cache,
    directory: Directory,
    /// For the cache and the directory.
    reservation: Reservation,
    /// Over the readings of the active log.
    active_filter: BloomFilter,
    /// Over those of the log before it.
    previous_filter: BloomFilter,
    /// How many readings a filter is sized for.
    filter_readings: u64,
    uncommitted: Uncommitted,
}

impl Repeats {
    /// For a stream that ends at `after`, and logs of about `readings` readings.
    pub fn new(shared_state: &SharedState, after: Offset, readings: u64) -> Repeats {
        Repeats {
            scanner: Scanner::new(&shared_state.volume),
            cache: Cache::default(),
            directory: Directory::default(),
            reservation: shared_state.memory.charge(Purpose::Sensors, 0),
            active_filter: BloomFilter::new(after, readings),
            previous_filter: BloomFilter::new(after, 0),
            filter_readings: readings,
            uncommitted: Uncommitted::default(),
        }
    }

    /// A new log begins after this offset.
    pub fn rotated(&mut self, after: Offset) {
        std::mem::swap(&mut self.active_filter, &mut self.previous_filter);
        self.active_filter.restart(after, self.filter_readings);
    }

    #[inline]
    pub fn admitted(&mut self, sensor: SensorId, reading: &Reading) {
        self.uncommitted.push(sensor, stored_key(reading));
    }

    #[inline]
    pub fn is_uncommitted(&mut self, sensor: SensorId, key: Key) -> bool {
        self.uncommitted.contains(sensor, key, &mut self.active_filter)
    }

    pub fn committed(&mut self) {
        self.uncommitted.drain_into(&mut self.active_filter);
    }

    /// Drops what it holds for a sensor that has been purged.
    pub fn forget(&mut self, sensor: SensorId) {
        self.uncommitted.forget(sensor);
    }

    /// Sets `stored[candidate.index]` for each candidate that the retained stream holds. `sensors` is how many there are.
    ///
    /// Returns a sensor whose allowance ran out, if there is one. After an error it can be used again.
    pub fn find(
        &mut self,
        parts: &Parts,
        sensors: usize,
        candidates: &mut Vec<Candidate>,
        stored: &mut [bool],
    ) -> io::Result<Option<SensorId>> {
        self.cache.share_among(sensors);
        let outcome = self.search(parts, candidates, stored);
        self.scanner.rest();
        self.reservation.resize(self.cache.bytes() + self.directory.bytes());
        outcome
    }

    fn search(
        &mut self,
        parts: &Parts,
        candidates: &mut Vec<Candidate>,
        stored: &mut [bool],
    ) -> io::Result<Option<SensorId>> {
        let span = candidates.iter().fold(Span::EMPTY, |span, candidate| span.union(Span::at(candidate.key.0)));
        let mut context = SearchContext { scanner: &mut self.scanner, cache: &mut self.cache, stored };
        let mut unfiltered = &parts.segments[..];

        // The newest parts are searched whole. What is left in `unfiltered` goes to the directory.
        for part in parts.iter().rev() {
            let (after, facts) = part.outline(|outline| (outline.after, outline.facts));
            let filter = [&self.active_filter, &self.previous_filter].into_iter().find(|filter| filter.after == after);
            match (part, filter) {
                (Part::Sealed(_), None) => break,
                (Part::Sealed(_), Some(_)) => unfiltered = &unfiltered[..unfiltered.len() - 1],
                (Part::Head(_), _) => {}
            }
            if facts.may_hold_given(span) {
                search_whole(part, filter, candidates, &mut context)?;
            }
        }
        if !unfiltered.iter().any(|segment| segment.outline.facts.may_hold_given(span)) {
            return Ok(None);
        }

        candidates.retain(|candidate| !context.stored[candidate.index as usize]);
        candidates.sort_unstable();
        let by_sensor = candidates.chunk_by(|a, b| a.sensor == b.sensor);
        let mut lookups = Vec::from_iter(by_sensor.map(|own| Lookup::new(own, Allowance::for_candidates(own.len()))));
        self.directory.search(unfiltered, span, &mut lookups, &mut context)?;
        Ok(lookups.iter().find(|lookup| lookup.was_cut_short()).map(Lookup::sensor))
    }
}

/// Searches one log's worth of readings, whatever that takes, for the candidates that its Bloom filter lets through.
fn search_whole(
    part: Part<'_>,
    filter: Option<&BloomFilter>,
    candidates: &[Candidate],
    context: &mut SearchContext<'_>,
) -> io::Result<()> {
    let passes =
        |candidate: &Candidate| filter.is_none_or(|it| it.may_hold(Fingerprint::of(candidate.sensor, candidate.key)));
    let open = candidates.iter().filter(|candidate| !context.stored[candidate.index as usize]);
    let mut passed = Vec::from_iter(open.copied().filter(passes));
    passed.sort_unstable();
    for own in passed.chunk_by(|a, b| a.sensor == b.sensor) {
        Lookup::new(own, Allowance::UNLIMITED).search(part, context)?;
    }
    Ok(())
}
