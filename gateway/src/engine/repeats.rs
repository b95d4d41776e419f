//! Finding the readings that are already stored, exactly.
//!
//! A reading at a time that its sensor cannot have had is new, and never comes here. For the rest, a batch's suspects are
//! looked up together, so that no column is decoded twice for one batch.

use std::io;

use foldhash::{HashMap, HashSet};

use super::sieve::{Fingerprint, Sieve};
use crate::model::{NewReading, Offset, Point, SensorId, Span, Time};
use crate::stream::{Extent, Part, Parts, Scanner, Visitor};

/// A device's time and its value's bits.
type Key = (Time, u64);

/// Stands for the value of a bad reading. Stored values are finite, so none has these bits.
const NO_VALUE: u64 = u64::MAX;
/// The cache of sealed columns holds this many keys, 16 bytes each.
const CACHED_KEYS_MAX: usize = 256 << 10;

const LINEAR_SEARCHES_MAX: u32 = 32;

pub fn key(given: Time, reading: &NewReading) -> Key {
    (given, if reading.quality.is_bad() { NO_VALUE } else { reading.value.to_bits() })
}

fn stored_key(point: &Point) -> Key {
    (point.claimed.unwrap_or(point.time), point.value().map_or(NO_VALUE, f64::to_bits))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspect {
    pub sensor: SensorId,
    pub key: Key,
    /// Its place in the batch.
    pub index: u32,
}

/// All of a column's keys within a span. A sender that is behind, or sends a file again, asks for its neighbours next.
#[derive(Debug)]
struct Slice {
    span: Span,
    keys: Vec<Key>,
}

#[derive(Debug, Default)]
struct Cache {
    /// By the column's first offset.
    slices: HashMap<Offset, Slice>,
    keys: usize,
}

#[derive(Debug)]
pub struct Repeats {
    scanner: Scanner,
    cache: Cache,
    /// Of the active log, and of the one before it.
    sieves: [Sieve; 2],
    sieve_readings: u64,
    /// The readings admitted since the last commit.
    uncommitted: Vec<(SensorId, Key)>,
    /// How many of them are in the sieve. Adding many at once lets the cache misses overlap.
    sieved: usize,
    /// By sensor, the latest time among those that are not. Only a reading at or before it can repeat one.
    unsieved_up_to: Vec<Time>,
    /// They move here once searching them one by one has cost more than hashing them would.
    indexed: HashSet<(SensorId, Key)>,
    searches: u32,
}

impl Repeats {
    /// For a stream that ends at `after`, and logs of about `readings` readings.
    pub fn new(scanner: Scanner, after: Offset, readings: u64) -> Repeats {
        let (sieves, (cache, uncommitted, unsieved_up_to, indexed)) =
            ([Sieve::new(after, readings), Sieve::new(after, 0)], Default::default());
        Repeats {
            scanner,
            cache,
            sieves,
            sieve_readings: readings,
            uncommitted,
            sieved: 0,
            unsieved_up_to,
            indexed,
            searches: 0,
        }
    }

    /// A new log begins after this offset.
    pub fn rotated(&mut self, after: Offset) {
        self.sieves[1] = Sieve::new(after, self.sieve_readings);
        self.sieves.swap(0, 1);
    }

    #[inline]
    pub fn admitted(&mut self, sensor: SensorId, point: &Point) {
        let key = stored_key(point);
        self.uncommitted.push((sensor, key));
        if self.unsieved_up_to.len() <= sensor.index() {
            self.unsieved_up_to.resize(sensor.index() + 1, Time::MIN);
        }
        let up_to = &mut self.unsieved_up_to[sensor.index()];
        *up_to = key.0.max(*up_to);
    }

    fn fill_sieve(&mut self) {
        for &(sensor, key) in &self.uncommitted[std::mem::replace(&mut self.sieved, self.uncommitted.len())..] {
            self.sieves[0].add(Fingerprint::of(sensor, key));
            self.unsieved_up_to[sensor.index()] = Time::MIN;
        }
    }

    #[inline]
    pub fn is_uncommitted(&mut self, sensor: SensorId, key: Key) -> bool {
        if self.unsieved_up_to.get(sensor.index()).is_some_and(|up_to| key.0 <= *up_to) {
            self.fill_sieve();
        } else if self.sieved == 0 && self.indexed.is_empty() {
            return false;
        }
        if !self.sieves[0].may_hold(Fingerprint::of(sensor, key)) {
            return false;
        }
        self.searches += 1;
        if self.searches > LINEAR_SEARCHES_MAX {
            self.fill_sieve();
            self.indexed.extend(self.uncommitted.drain(..));
            self.sieved = 0;
        }
        self.indexed.contains(&(sensor, key)) || self.uncommitted.contains(&(sensor, key))
    }

    pub fn committed(&mut self) {
        self.fill_sieve();
        self.uncommitted.clear();
        self.uncommitted.shrink_to(1 << 16);
        (self.sieved, self.indexed, self.searches) = (0, HashSet::default(), 0);
    }

    /// Sets `stored[suspect.index]` for each suspect that the retained stream holds. `sensors` is how many there are.
    pub fn find(&mut self, parts: &Parts, sensors: usize, suspects: &[Suspect], stored: &mut [bool]) -> io::Result<()> {
        // Every sensor may be behind at once, and a cache that cannot hold a slice of each would help none.
        let slice_keys = (CACHED_KEYS_MAX / 2 / sensors.max(1)).max(4);
        let span = suspects.iter().fold(Span::EMPTY, |span, suspect| span.union(Span::at(suspect.key.0)));
        let mut sorted = None;
        for part in parts.iter() {
            let (after, facts) = part.outline(|outline| (outline.after, outline.facts));
            if !facts.may_hold_given(span) {
                continue;
            }
            match self.sieves.iter().find(|sieve| sieve.after == after) {
                Some(sieve) => {
                    let passes = |suspect: &&Suspect| sieve.may_hold(Fingerprint::of(suspect.sensor, suspect.key));
                    self.search(part, &in_order(suspects.iter().filter(passes)), slice_keys, stored)?;
                }
                None => {
                    self.search(part, sorted.get_or_insert_with(|| in_order(suspects.iter())), slice_keys, stored)?
                }
            }
        }
        Ok(())
    }

    fn search(
        &mut self,
        part: Part<'_>,
        suspects: &[Suspect],
        slice_keys: usize,
        stored: &mut [bool],
    ) -> io::Result<()> {
        let whole = match part {
            Part::Sealed(segment) => Some(&segment.outline.facts),
            Part::Head(_) => None,
        };
        let scanned = suspects.chunk_by(|a, b| a.sensor == b.sensor).try_for_each(|suspects| {
            let mut lookup = Lookup { suspects, stored, whole, cache: &mut self.cache, slice_keys };
            self.scanner.scan(part, suspects[0].sensor, &mut lookup)
        });
        self.scanner.rest();
        // A segment evicted just now holds nothing that is retained.
        scanned.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
}

fn in_order<'a>(suspects: impl Iterator<Item = &'a Suspect>) -> Vec<Suspect> {
    let mut sorted: Vec<Suspect> = suspects.copied().collect();
    sorted.sort_unstable();
    sorted
}

struct Lookup<'a> {
    /// One sensor's, sorted.
    suspects: &'a [Suspect],
    stored: &'a mut [bool],
    /// The extent of the whole part, if it is sealed.
    whole: Option<&'a Extent>,
    cache: &'a mut Cache,
    slice_keys: usize,
}

/// Those that a column with this extent may hold.
fn within<'a>(suspects: &'a [Suspect], extent: &Extent) -> &'a [Suspect] {
    let span = extent.times.union(extent.claims);
    let rest = &suspects[suspects.partition_point(|suspect| suspect.key.0 < span.min)..];
    &rest[..rest.partition_point(|suspect| suspect.key.0 <= span.max)]
}

fn mark(suspects: &[Suspect], keys: &[Key], stored: &mut [bool]) {
    let found = suspects.iter().filter(|suspect| keys.binary_search(&suspect.key).is_ok());
    found.for_each(|suspect| stored[suspect.index as usize] = true);
}

impl Visitor<Point> for Lookup<'_> {
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        let suspects = within(self.suspects, extent);
        if !suspects.iter().any(|suspect| extent.may_hold_given(Span::at(suspect.key.0))) {
            return false;
        }
        let cached = self.whole.filter(|whole| *whole != extent).and_then(|_| self.cache.slices.get(&extent.first));
        let covers = |slice: &&Slice| suspects.iter().all(|suspect| slice.span.contains(suspect.key.0));
        cached.filter(covers).inspect(|slice| mark(suspects, &slice.keys, self.stored)).is_none()
    }

    fn visit(&mut self, points: &[Point]) {
        let extent = Extent::of(points);
        let suspects = within(self.suspects, &extent);
        let (Some(first), Some(last)) = (suspects.first(), suspects.last()) else { return };
        if self.whole.is_none() {
            for key in points.iter().map(stored_key).filter(|key| (first.key.0..=last.key.0).contains(&key.0)) {
                let equal = suspects[suspects.partition_point(|suspect| suspect.key < key)..].iter();
                equal
                    .take_while(|suspect| suspect.key == key)
                    .for_each(|suspect| self.stored[suspect.index as usize] = true);
            }
            return;
        }
        let mut keys: Vec<Key> = points.iter().map(stored_key).collect();
        keys.sort_unstable();
        mark(suspects, &keys, self.stored);

        let middle = keys.partition_point(|key| key.0 <= last.key.0);
        let (start, end) = (middle.saturating_sub(self.slice_keys / 4), (middle + self.slice_keys).min(keys.len()));
        let min = keys[..start].last().map_or(Time::MIN, |before| Time(before.0.0.saturating_add(1)));
        let max = keys.get(end).map_or(Time::MAX, |after| Time(after.0.0.saturating_sub(1)));
        if self.cache.keys > CACHED_KEYS_MAX {
            *self.cache = Cache::default();
        }
        let slice = Slice { span: Span { min, max }, keys: keys[start..end].to_vec() };
        // Each slice also weighs about four keys.
        self.cache.keys += slice.keys.len() + 4;
        self.cache.keys -= self.cache.slices.insert(extent.first, slice).map_or(0, |old| old.keys.len() + 4);
    }
}
