//! Finds the columns that tell a table's series apart, whatever they are called.
//!
//! One series has one row for a time. So a column belongs in the name if rows of the same time differ in it. Such rows
//! may lie far apart, so hashes of them are kept. To bound that, a long file keeps only the times whose hash ends in
//! so many zeros: a time is then kept with all its rows, or not at all.

use foldhash::{HashMap, HashSet};
use millrace_model::Time;
use xxhash_rust::xxh3::xxh3_64;

use super::row::Row;
use crate::calendar::{Resolved, Style};

pub const CANDIDATES_MAX: usize = 16;
const HASHES_MAX: usize = 1 << 18;

/// How a column's label changes from row to row.
#[derive(Clone, Copy, Default)]
struct Changes {
    last: u64,
    count: u64,
    /// Of those, the ones at which time stepped forward, and back.
    steps: [u64; 2],
}

pub struct Labels {
    pub candidates: Vec<usize>,
    /// For each row that is kept, the hash of its time, and then those of its candidates' cells.
    hashes: Vec<u64>,
    time_mask: u64,
    rows: u64,
    changes: Vec<Changes>,
    last_time: Option<Time>,
    /// Steps forward and back between all rows.
    steps: [u64; 2],
}

/// What a column does for rows that the names so far leave with the same time.
pub enum Verdict {
    /// These columns tell them apart.
    Names(Vec<usize>),
    /// This one differs among them, and yet most stay alike.
    Unclear(usize),
}

impl Labels {
    pub fn new(candidates: Vec<usize>) -> Labels {
        let changes = vec![Changes::default(); candidates.len()];
        Labels { candidates, hashes: Vec::new(), time_mask: 0, rows: 0, changes, last_time: None, steps: [0; 2] }
    }

    pub fn see(&mut self, row: &Row, time_text: &str, style: &Style) {
        let time = match style.read(time_text) {
            Ok(Resolved::Exact(time)) => Some(time),
            // The end of summer time repeats an hour of one series.
            Ok(Resolved::Twice { .. }) => return,
            _ => None,
        };
        let step =
            self.last_time.zip(time).filter(|(last, time)| last != time).map(|(last, time)| usize::from(time < last));
        self.last_time = time;
        step.inspect(|&way| self.steps[way] += 1);

        let time_hash = xxh3_64(time_text.as_bytes());
        let is_kept = time_hash & self.time_mask == 0 && self.hashes.len() < 2 * HASHES_MAX;
        self.hashes.extend(is_kept.then_some(time_hash));
        for (&column, changes) in self.candidates.iter().zip(&mut self.changes) {
            let label = xxh3_64(row.cell(column).as_bytes());
            self.hashes.extend(is_kept.then_some(label));
            if self.rows > 0 && label != changes.last {
                changes.count += 1;
                step.inspect(|&way| changes.steps[way] += 1);
            }
            changes.last = label;
        }
        self.rows += 1;
        if is_kept && self.hashes.len() >= HASHES_MAX {
            self.thin_out();
        }
    }

    fn thin_out(&mut self) {
        let mask = self.time_mask << 1 | 1;
        let kept = Vec::from_iter(self.kept().filter(|row| row[0] & mask == 0).flatten().copied());
        // A file of very few times must not lose them all.
        if kept.len() >= HASHES_MAX / 8 && kept.len() < self.hashes.len() {
            self.hashes = kept;
            self.time_mask = mask;
        } else {
            self.hashes.truncate(self.hashes.len() / 2 / self.stride() * self.stride());
        }
    }

    fn stride(&self) -> usize {
        self.candidates.len() + 1
    }

    fn kept(&self) -> impl ExactSizeIterator<Item = &[u64]> {
        self.hashes.chunks_exact(self.stride())
    }

    /// The places in a kept row of those columns that are candidates.
    fn places(&self, columns: &[usize]) -> Vec<usize> {
        columns.iter().filter_map(|column| Some(1 + self.candidates.iter().position(|own| own == column)?)).collect()
    }

    fn distinct(&self, places: &[usize]) -> usize {
        HashSet::from_iter(self.kept().map(|row| combined(row, places))).len()
    }

    /// Whether one name of `names` comes with several labels of `column`.
    pub fn divides(&self, names: &[usize], column: usize) -> bool {
        self.distinct(&self.places(&[names, &[column]].concat())) > self.distinct(&self.places(names))
    }

    /// Which of `others` it takes to tell apart rows with the same time and `names`.
    pub fn tell_apart(&self, names: &[usize], others: &[usize]) -> Verdict {
        let mut key = [&[0][..], &self.places(names)].concat();
        let rows = self.kept().len();
        let alike_before = rows - self.distinct(&key);
        let mut alike = alike_before;
        let mut added = Vec::new();
        let mut is_widespread = false;
        while alike > 0 {
            let labels = self.places(others).into_iter().filter(|place| !key.contains(place));
            let labels = labels.filter_map(|place| Some((place, self.rows_told_apart(&key, place)?)));
            let left_alike = |place: usize| rows - self.distinct(&[&key[..], &[place]].concat());
            let Some((left, place, told)) = labels.map(|(place, told)| (left_alike(place), place, told)).min() else {
                break;
            };
            alike = left;
            key.push(place);
            added.push(self.candidates[place - 1]);
            is_widespread |= told * 2 >= rows;
        }
        match added.first() {
            Some(&first) if alike * 2 > alike_before && is_widespread => Verdict::Unclear(first),
            _ if alike * 2 > alike_before => Verdict::Names(Vec::new()),
            _ => Verdict::Names(added),
        }
    }

    /// Whether nearly every time has one row for each of the column's few labels, and no more.
    pub fn numbers_rows(&self, names: &[usize], column: usize) -> bool {
        let key = [&[0][..], &self.places(names)].concat();
        let place = self.places(&[column]);
        let rows = self.kept().len();
        let groups = self.distinct(&key);
        let labels = self.distinct(&place);
        let is_full = groups >= 2 && labels >= 2 && groups * labels * 4 <= rows * 5;
        is_full && self.distinct(&[key, place].concat()) == rows
    }

    /// How many rows share their `key` with one of another label, if the column is like a name at all.
    fn rows_told_apart(&self, key: &[usize], place: usize) -> Option<usize> {
        // For each key: its first label, whether it has another, and its rows.
        let mut groups = HashMap::<u64, (u64, bool, usize)>::default();
        for row in self.kept() {
            let group = groups.entry(combined(row, key)).or_insert((row[place], false, 0));
            group.1 |= group.0 != row[place];
            group.2 += 1;
        }
        // For each label: its rows, and those of them that it tells apart.
        let mut labels = HashMap::<u64, (usize, usize)>::default();
        for row in self.kept() {
            let label = labels.entry(row[place]).or_default();
            label.0 += 1;
            label.1 += usize::from(groups[&combined(row, key)].1);
        }
        let rows = self.kept().len();
        let largest_group = groups.values().map(|group| group.2).max()?;
        let is_identifier = labels.len() * 2 > rows && labels.len() > 2 * largest_group;
        // One remark that happens to share its time with a reading is no series.
        let told_min = if rows > 20 { 2 } else { 1 };
        let has_series = labels.values().any(|&(all, told)| told >= told_min && told * 2 >= all);
        (has_series && !is_identifier).then(|| labels.values().map(|label| label.1).sum())
    }

    fn changes_of(&self, column: usize) -> Changes {
        self.places(&[column]).first().map_or_else(Changes::default, |place| self.changes[place - 1])
    }

    /// Whether time starts again where the label changes, as in a file that is sorted by series.
    pub fn restarts_time(&self, column: usize) -> bool {
        let changes = self.changes_of(column);
        let within = [0, 1].map(|way| self.steps[way] - changes.steps[way]);
        let against = usize::from(within[0] >= within[1]);
        within[1 - against] > 0
            && within[against] < changes.steps[against]
            && changes.steps[against] * 2 > changes.count
    }

    /// Whether a few labels take turns, as in a file of several series that is sorted by time.
    pub fn takes_turns(&self, column: usize) -> bool {
        let changes = self.changes_of(column).count;
        changes >= 2 && changes * 3 >= self.rows && self.distinct(&self.places(&[column])) * 3 <= self.kept().len() * 2
    }
}

fn combined(row: &[u64], places: &[usize]) -> u64 {
    places.iter().fold(0, |hash, &place| (hash.rotate_left(23) ^ row[place]).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}
