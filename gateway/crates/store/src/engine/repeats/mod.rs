//! Finding the readings that are already stored, at a cost that does not grow with history.
//!
//! A reading at a time that its sensor cannot have had is new, and never comes here. The rest are suspects, and a
//! batch's suspects are looked up together, newest part first, so that no column is decoded twice for them.
//!
//! | Where | How | Exact |
//! |---|---|---|
//! | Not yet committed | `uncommitted`, behind the active log's `sieve` | always |
//! | The active log and the one before | each one's `sieve`, then its columns | always |
//! | Older segments | `directory` finds the columns that span the time; `lookup` searches them | within an allowance |
//!
//! A clock that runs forward puts each time in one or two columns. Only one that goes over the same times again and
//! again (frozen, cycling, restarting, random) can use up the allowance, and an older repeat is then stored again.

mod cache;
mod directory;
mod lookup;
mod sieve;
mod uncommitted;

use std::io;

use cache::Cache;
use directory::Directory;
use lookup::{Allowance, Lookup, Shared};
use millrace_memory::{Purpose, Reservation};
use millrace_model::{NewReading, Offset, Reading, SensorId, Span, Time};
use sieve::{Fingerprint, Sieve};
use uncommitted::Uncommitted;

use crate::stream::{Part, Parts, Scanner};
use crate::tables::SharedState;

/// A device's time and its value's bits.
type Key = (Time, u64);

/// Stands for the value of a bad reading. Stored values are finite, so none has these bits.
const NO_VALUE: u64 = u64::MAX;

pub fn key(given: Time, reading: &NewReading) -> Key {
    (given, if reading.quality.is_bad() { NO_VALUE } else { reading.value.to_bits() })
}

fn stored_key(reading: &Reading) -> Key {
    (reading.claimed.unwrap_or(reading.time), reading.value().map_or(NO_VALUE, f64::to_bits))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspect {
    pub sensor: SensorId,
    pub key: Key,
    /// Its place in the batch.
    pub index: u32,
}

impl Suspect {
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
    /// Of the active log, and of the one before it.
    sieves: [Sieve; 2],
    sieve_readings: u64,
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
            sieves: [Sieve::new(after, readings), Sieve::new(after, 0)],
            sieve_readings: readings,
            uncommitted: Uncommitted::default(),
        }
    }

    /// A new log begins after this offset.
    pub fn rotated(&mut self, after: Offset) {
        self.sieves[1] = Sieve::new(after, self.sieve_readings);
        self.sieves.swap(0, 1);
    }

    #[inline]
    pub fn admitted(&mut self, sensor: SensorId, reading: &Reading) {
        self.uncommitted.push(sensor, stored_key(reading));
    }

    #[inline]
    pub fn is_uncommitted(&mut self, sensor: SensorId, key: Key) -> bool {
        self.uncommitted.contains(sensor, key, &mut self.sieves[0])
    }

    pub fn committed(&mut self) {
        self.uncommitted.drain_into(&mut self.sieves[0]);
    }

    /// Drops what it holds for a sensor that has been purged.
    pub fn forget(&mut self, sensor: SensorId) {
        self.uncommitted.forget(sensor);
    }

    /// Sets `stored[suspect.index]` for each suspect that the retained stream holds. `sensors` is how many there are.
    ///
    /// Returns a sensor whose allowance ran out, if there is one. After an error it can be used again.
    pub fn find(
        &mut self,
        parts: &Parts,
        sensors: usize,
        suspects: &mut Vec<Suspect>,
        stored: &mut [bool],
    ) -> io::Result<Option<SensorId>> {
        self.cache.share_among(sensors);
        let outcome = self.search(parts, suspects, stored);
        self.scanner.rest();
        self.reservation.resize(self.cache.bytes() + self.directory.bytes());
        outcome
    }

    fn search(
        &mut self,
        parts: &Parts,
        suspects: &mut Vec<Suspect>,
        stored: &mut [bool],
    ) -> io::Result<Option<SensorId>> {
        let span = suspects.iter().fold(Span::EMPTY, |span, suspect| span.union(Span::at(suspect.key.0)));
        let mut shared = Shared { scanner: &mut self.scanner, cache: &mut self.cache, stored };
        let mut unsieved = &parts.segments[..];
        for part in parts.iter().rev() {
            let (after, facts) = part.outline(|outline| (outline.after, outline.facts));
            let sieve = self.sieves.iter().find(|sieve| sieve.after == after);
            match (part, sieve) {
                (Part::Sealed(_), None) => break,
                (Part::Sealed(_), Some(_)) => unsieved = &unsieved[..unsieved.len() - 1],
                (Part::Head(_), _) => {}
            }
            if facts.may_hold_given(span) {
                search_whole(part, sieve, suspects, &mut shared)?;
            }
        }
        if !unsieved.iter().any(|segment| segment.outline.facts.may_hold_given(span)) {
            return Ok(None);
        }

        suspects.retain(|suspect| !shared.stored[suspect.index as usize]);
        suspects.sort_unstable();
        let by_sensor = suspects.chunk_by(|a, b| a.sensor == b.sensor);
        let mut lookups = Vec::from_iter(by_sensor.map(|own| Lookup::new(own, Allowance::for_suspects(own.len()))));
        self.directory.search(unsieved, span, &mut lookups, &mut shared)?;
        Ok(lookups.iter().find(|lookup| lookup.was_cut_short()).map(Lookup::sensor))
    }
}

/// Searches one log's worth of readings, whatever that takes, for the suspects that its sieve lets through.
fn search_whole(
    part: Part<'_>,
    sieve: Option<&Sieve>,
    suspects: &[Suspect],
    shared: &mut Shared<'_>,
) -> io::Result<()> {
    let passes = |suspect: &Suspect| sieve.is_none_or(|it| it.may_hold(Fingerprint::of(suspect.sensor, suspect.key)));
    let open = suspects.iter().filter(|suspect| !shared.stored[suspect.index as usize]);
    let mut passed = Vec::from_iter(open.copied().filter(passes));
    passed.sort_unstable();
    for own in passed.chunk_by(|a, b| a.sensor == b.sensor) {
        Lookup::new(own, Allowance::UNLIMITED).search(part, shared)?;
    }
    Ok(())
}
