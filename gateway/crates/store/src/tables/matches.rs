//! Which sensors a selector names, worked out away from the lock that a commit takes.
//!
//! A number keeps its name for good, so each sensor is matched once for a selector and the verdict is kept. A feed
//! that asks again after every commit pays only for the sensors made since.

use std::sync::Arc;

use millrace_model::{Matcher, Selector, SensorId, SensorInfo};
use parking_lot::Mutex;

use super::fold::Tables;
use super::shared_state::SharedState;

/// The lock is held for as long as it takes to copy this many pointers.
const SENSORS_PER_LOCK: usize = 1024;
const CACHED_SELECTORS_MAX: usize = 256;
const CACHED_BYTES_MAX: usize = 4 << 20;
/// What a pattern takes besides its text, in the selector and in the matcher.
const PATTERN_BYTES: usize = 160;

/// A selector's verdict on every sensor below some number.
#[derive(Clone, Debug)]
pub struct Matches {
    matcher: Arc<Matcher>,
    /// A bit for each number.
    words: Vec<u64>,
    /// The first number that has not been judged.
    end: usize,
}

impl Matches {
    /// With no verdicts yet.
    pub fn new(selector: &Selector) -> Matches {
        Matches { matcher: Arc::new(Matcher::new(selector)), words: Vec::new(), end: 0 }
    }

    pub fn matcher(&self) -> &Matcher {
        &self.matcher
    }

    /// For any sensor, also one that is newer than the verdicts.
    #[inline]
    pub fn includes(&self, sensor: &SensorInfo) -> bool {
        if sensor.id.index() < self.end { self.includes_number(sensor.id) } else { self.matcher.matches(&sensor.name) }
    }

    /// False for a sensor that is newer than the verdicts: see [`Matches::caught_up`].
    #[inline]
    pub fn includes_number(&self, id: SensorId) -> bool {
        self.words.get(id.index() / 64).is_some_and(|word| word >> (id.index() % 64) & 1 == 1)
    }

    /// With verdicts on the sensors that a commit has made since these were worked out.
    pub fn caught_up(mut self: Arc<Matches>, tables: &Tables) -> Arc<Matches> {
        for (_, row) in tables.sensors.entries_from(self.end) {
            Arc::make_mut(&mut self).judge(&row.info);
        }
        self
    }

    /// Sensors come in the order of their numbers.
    fn judge(&mut self, sensor: &SensorInfo) {
        debug_assert!(sensor.id.index() >= self.end, "the bitmap only grows");
        let number = sensor.id.index();
        if self.matcher.matches(&sensor.name) {
            self.words.resize(number / 64 + 1, 0);
            self.words[number / 64] |= 1 << (number % 64);
        }
        self.end = number + 1;
    }
}

#[derive(Debug)]
struct Cached {
    selector: Selector,
    matches: Arc<Matches>,
    bytes: usize,
}

/// The selectors in recent use, the most recent last.
#[derive(Debug, Default)]
pub(super) struct MatchCache(Mutex<Vec<Cached>>);

impl MatchCache {
    fn get(&self, selector: &Selector) -> Option<Arc<Matches>> {
        let mut entries = self.0.lock();
        let index = entries.iter().rposition(|entry| entry.selector == *selector)?;
        entries[index..].rotate_left(1);
        entries.last().map(|entry| entry.matches.clone())
    }

    fn put(&self, selector: &Selector, matches: Arc<Matches>) {
        let pattern_bytes: usize = selector.0.iter().map(|pattern| 2 * pattern.0.len() + PATTERN_BYTES).sum();
        let bytes = pattern_bytes + size_of_val(&*matches.words);
        if bytes > CACHED_BYTES_MAX {
            return;
        }
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.selector != *selector);
        entries.push(Cached { selector: selector.clone(), matches, bytes });
        let mut held: usize = entries.iter().map(|entry| entry.bytes).sum();
        while entries.len() > CACHED_SELECTORS_MAX || held > CACHED_BYTES_MAX {
            held -= entries.remove(0).bytes;
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl SharedState {
    /// Call it without the lock. The first call for a selector takes time in proportion to the catalog.
    pub fn matches(&self, selector: &Selector) -> Arc<Matches> {
        let cached = self.match_cache.get(selector);
        let mut has_changed = cached.is_none();
        let mut matches = cached.unwrap_or_else(|| Arc::new(Matches::new(selector)));
        loop {
            let sensors = self.sensors_from(matches.end);
            if sensors.is_empty() {
                break;
            }
            let growing = Arc::make_mut(&mut matches);
            for sensor in &sensors {
                growing.judge(sensor);
            }
            has_changed = true;
        }
        if has_changed {
            self.match_cache.put(selector, matches.clone());
        }
        matches
    }

    /// The verdicts, if none remains to be worked out. For a thread that must not be held up.
    pub fn ready_matches(&self, selector: &Selector) -> Option<Arc<Matches>> {
        let matches = self.match_cache.get(selector)?;
        let is_whole = matches.end >= self.read()?.tables.sensors.end();
        is_whole.then_some(matches)
    }

    fn sensors_from(&self, first: usize) -> Vec<Arc<SensorInfo>> {
        let Some(state) = self.read() else { return Vec::new() };
        let rows = state.tables.sensors.entries_from(first).take(SENSORS_PER_LOCK);
        rows.map(|(_, row)| row.info.clone()).collect()
    }
}
