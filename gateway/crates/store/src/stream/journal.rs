//! A set of keyed records that an edge holds in memory, saved now and then. It is no fold of the stream.
//!
//! The owner lists all its records at each save, and only those that differ from the last save are appended, as one
//! frame with one sync. Once the file is mostly outdated records, it is replaced whole. A frame starts on a page and
//! names its own position, so damage costs only the frames that it touches. What a record means is left to the owner.

use std::collections::{BTreeMap, HashMap};
use std::io;

use millrace_model::codec::{Decoded, Input, Put, append_checksum, checked};

use super::files::{HEADER_BYTES, header};
use crate::disk::{Handle, PAGE_BYTES, Volume};

/// A frame's position and size, before its content.
const FRAME_HEAD_BYTES: usize = 16;
/// A frame ends with the record that takes it past this. An appended one costs a sync, so it may be larger.
const REWRITTEN_FRAME_BYTES: usize = 64 << 10;
const APPENDED_FRAME_BYTES: usize = 1 << 20;
/// A record's key and length, at most.
const RECORD_OVERHEAD_BYTES: u64 = 32;
/// The file may grow to twice its live records and this much more before it is rewritten.
const SLACK_BYTES: u64 = 1 << 20;

/// A kind of record, and two numbers that tell it from the others of its kind.
pub type RecordKey = (u8, u64, u64);

pub trait Record {
    fn key(&self) -> RecordKey;
    /// It differs whenever the content does.
    fn version(&self) -> u64;
    fn bytes_max(&self) -> usize;
    fn write(&self, out: &mut Vec<u8>);
}

/// What a journal's file holds.
#[derive(Debug, Default)]
pub struct Saved {
    pub records: BTreeMap<RecordKey, Vec<u8>>,
    /// Of the last save.
    pub stamp: Vec<u8>,
    /// Some records are lost or outdated. The file has been quarantined.
    pub is_damaged: bool,
}

/// Keeps so many bytes of the disk budget free while it runs a write.
pub(crate) type WithRoom = Box<dyn Fn(u64, &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> + Send>;

/// Its calls block on the disk.
pub struct Journal {
    volume: Volume,
    name: &'static str,
    file_bytes_max: u64,
    with_room: WithRoom,
    /// The version of each record in the file.
    versions: HashMap<RecordKey, u64>,
    /// Where the next frame goes. `None` if the file is not known to be sound up to there, and must be rewritten.
    end: Option<u64>,
    is_loaded: bool,
}

/// A record to write, or the key of one that is gone.
type Change<'a, R> = (RecordKey, Option<&'a R>);

impl Journal {
    pub(crate) fn new(volume: Volume, name: &'static str, file_bytes_max: u64, with_room: WithRoom) -> Journal {
        Journal { volume, name, file_bytes_max, with_room, versions: HashMap::new(), end: None, is_loaded: false }
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded
    }

    /// What it takes to remember what the file holds.
    pub fn memory_bytes(&self) -> usize {
        self.versions.capacity() * size_of::<(RecordKey, u64)>()
    }

    /// A file that cannot be read is an error, and stays as it is for the next try.
    pub fn load(&mut self) -> io::Result<Saved> {
        let mut saved = Saved::default();
        if let Some(file) = self.volume.open_if_present(self.name)? {
            read_frames(&file, &mut saved)?;
        }
        if saved.is_damaged {
            self.volume.quarantine(self.name)?;
        }
        self.is_loaded = true;
        Ok(saved)
    }

    /// Makes `records` the file's content, and returns how many found no room. The most valuable come first.
    ///
    /// The `stamp` goes with whatever is written. If no record has changed, it is written only with `must_stamp`.
    pub fn save<R: Record>(&mut self, records: &[R], stamp: &[u8], must_stamp: bool) -> io::Result<usize> {
        assert!(self.is_loaded, "a save would overwrite what has not been read");
        let mut versions = HashMap::with_capacity(records.len());
        let mut kept: Vec<Change<'_, R>> = Vec::new();
        let mut live_bytes = 0;
        for record in records {
            // The last quarter is left for the frames' padding, and for appending.
            if live_bytes + weight(record) <= self.file_bytes_max / 4 * 3 {
                live_bytes += weight(record);
                versions.insert(record.key(), record.version());
                kept.push((record.key(), Some(record)));
            }
        }
        let left_out = records.len() - kept.len();
        if kept.is_empty() && !self.volume.holds(self.name) && self.volume.open_if_present(self.name)?.is_none() {
            return Ok(left_out);
        }

        let changed = kept.iter().copied().filter(|(key, _)| self.versions.get(key) != versions.get(key));
        let gone = self.versions.keys().filter(|key| !versions.contains_key(key)).map(|key| (*key, None));
        let changes = Vec::from_iter(changed.chain(gone));
        if changes.is_empty() && !must_stamp && self.end.is_some() {
            return Ok(left_out);
        }
        let change_bytes = changes.iter().map(|(_, record)| record.map_or(RECORD_OVERHEAD_BYTES, weight)).sum();
        let end_max = self.file_bytes_max.min(2 * live_bytes + SLACK_BYTES);

        // A write that fails may have left anything, so the end is known again only once it has succeeded.
        let append_at = self.end.take().filter(|end| end + padded(change_bytes) <= end_max);
        let mut end = 0;
        (self.with_room)(padded(if append_at.is_some() { change_bytes } else { live_bytes }), &mut || {
            end = match append_at {
                Some(position) => self.append(position, &changes, stamp)?,
                None => self.rewrite(&kept, stamp)?,
            };
            Ok(())
        })?;
        self.end = Some(end);
        self.versions = versions;
        Ok(left_out)
    }

    /// Each frame is synced before the next, so a crash can tear only the last.
    fn append<R: Record>(&self, mut position: u64, mut changes: &[Change<'_, R>], stamp: &[u8]) -> io::Result<u64> {
        let file = self.volume.open(self.name)?;
        loop {
            position = write_frame(&file, position, &mut changes, stamp, APPENDED_FRAME_BYTES)?;
            file.sync()?;
            if changes.is_empty() {
                return Ok(position);
            }
        }
    }

    fn rewrite<R: Record>(&self, mut records: &[Change<'_, R>], stamp: &[u8]) -> io::Result<u64> {
        let file = self.volume.create_temporary(self.name)?;
        file.write_at(0, &header())?;
        let mut position = HEADER_BYTES as u64;
        while !records.is_empty() {
            position = write_frame(&file, position, &mut records, stamp, REWRITTEN_FRAME_BYTES)?;
        }
        // A frame without records ends what was written whole, which tells damage there from a torn append.
        position = write_frame(&file, position, &mut records, stamp, 0)?;
        file.publish()?;
        Ok(position)
    }
}

fn weight(record: &impl Record) -> u64 {
    record.bytes_max() as u64 + RECORD_OVERHEAD_BYTES
}

/// The most that frames take for records of this weight.
fn padded(bytes: u64) -> u64 {
    bytes + bytes / 15 + 3 * PAGE_BYTES
}

/// Takes changes off the front until the frame is full. Returns where the next frame starts.
fn write_frame<R: Record>(
    file: &Handle,
    position: u64,
    changes: &mut &[Change<'_, R>],
    stamp: &[u8],
    full_bytes: usize,
) -> io::Result<u64> {
    let mut frame = [position.to_le_bytes(), [0; 8]].concat();
    frame.blob(stamp);
    let mut content = Vec::new();
    while frame.len() < full_bytes
        && let Some(&((kind, first, second), record)) = changes.split_off_first()
    {
        frame.varint(u64::from(kind) << 1 | u64::from(record.is_some()));
        frame.varint(first);
        frame.varint(second);
        if let Some(record) = record {
            content.clear();
            record.write(&mut content);
            frame.blob(&content);
        }
    }
    let frame_bytes = (frame.len() + size_of::<u32>()) as u64;
    frame[8..FRAME_HEAD_BYTES].copy_from_slice(&frame_bytes.to_le_bytes());
    append_checksum(&mut frame, 0);
    file.write_at(position, &frame)?;
    Ok((position + frame_bytes).next_multiple_of(PAGE_BYTES))
}

fn read_frames(file: &Handle, saved: &mut Saved) -> io::Result<()> {
    let size = file.size()?;
    let mut position = HEADER_BYTES as u64;
    let mut has_skipped = false;
    let mut is_whole = false;
    while position < size {
        let head = file.read_or_zeros(position, FRAME_HEAD_BYTES as u64)?;
        let [claimed, bytes] = [0, 8].map(|at| u64::from_le_bytes(Input(&head[at..]).array().unwrap_or_default()));
        let is_frame = claimed == position && bytes <= size - position;
        let frame = if is_frame { file.read_or_zeros(position, bytes)? } else { Vec::new() };
        if let Ok(changes) = apply_frame(&frame, saved) {
            saved.is_damaged |= has_skipped;
            is_whole |= changes == 0;
            position += bytes;
        } else {
            has_skipped = true;
            position += 1;
        }
        position = position.next_multiple_of(PAGE_BYTES);
    }
    saved.is_damaged |= !is_whole;
    Ok(())
}

/// Returns how many changes the frame held.
fn apply_frame(frame: &[u8], saved: &mut Saved) -> Decoded<usize> {
    let mut input = checked(frame)?;
    input.raw(FRAME_HEAD_BYTES)?;
    saved.stamp = input.blob()?.to_vec();
    let mut changes = 0;
    while !input.is_empty() {
        let head = input.varint()?;
        let key = ((head >> 1) as u8, input.varint()?, input.varint()?);
        if head & 1 == 1 {
            saved.records.insert(key, input.blob()?.to_vec());
        } else {
            saved.records.remove(&key);
        }
        changes += 1;
    }
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::disk::{Reach, ReadFault, SimulatedDisk, WriteFault};

    const NAME: &str = "test.state";

    /// A number, and how many times its version is repeated as its content.
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Filler(u64, u8, usize);

    impl Record for Filler {
        fn key(&self) -> RecordKey {
            (0, self.0, 0)
        }

        fn version(&self) -> u64 {
            (self.2 as u64) << 8 | u64::from(self.1)
        }

        fn bytes_max(&self) -> usize {
            self.2
        }

        fn write(&self, out: &mut Vec<u8>) {
            out.resize(self.2, self.1);
        }
    }

    fn open(disk: &SimulatedDisk) -> Journal {
        let volume = Volume::new(Arc::new(disk.clone()));
        volume.survey().unwrap();
        Journal::new(volume, NAME, 1 << 20, Box::new(|_, write| write()))
    }

    fn fillers(saved: &Saved) -> Vec<Filler> {
        saved.records.iter().map(|(key, content)| Filler(key.1, content[0], content.len())).collect()
    }

    fn filled(disk: &SimulatedDisk, count: u64) -> (Journal, Vec<Filler>) {
        let mut journal = open(disk);
        journal.load().unwrap();
        let records = Vec::from_iter((0..count).map(|number| Filler(number, 1, 1000)));
        journal.save(&records, b"stamp", false).unwrap();
        (journal, records)
    }

    #[test]
    fn after_a_power_cut_it_holds_the_last_save_or_the_one_that_was_cut() {
        let disk = SimulatedDisk::new(1, 1 << 30);
        let mut random = fastrand::Rng::with_seed(1);
        let mut durable: Vec<Filler> = Vec::new();
        let mut attempted = Vec::new();
        for _ in 0..150 {
            let mut journal = open(&disk);
            let saved = journal.load().unwrap();
            assert!(!saved.is_damaged);
            assert!([&durable, &attempted].contains(&&fillers(&saved)));
            durable = fillers(&saved);
            disk.fail(random.u64(1..40), WriteFault::Once);
            while !disk.has_failed() {
                attempted = durable.clone();
                attempted.retain(|_| random.u8(..10) > 0);
                let number = random.u64(..20);
                attempted.retain(|record| record.0 != number);
                attempted.push(Filler(number, random.u8(..), random.usize(1..20_000)));
                attempted.sort_by_key(|record| record.0);
                if journal.save(&attempted, b"", false).is_err() {
                    break;
                }
                durable = attempted.clone();
            }
            disk.cut_power();
        }
    }

    #[test]
    fn a_save_costs_what_has_changed_and_the_file_stays_within_its_limit() {
        let disk = SimulatedDisk::new(1, 1 << 30);
        let (mut journal, mut records) = filled(&disk, 500);
        let volume = journal.volume.clone();
        let (syncs, bytes) = (volume.syncs(), volume.allocated_bytes(NAME));
        journal.save(&records, b"", false).unwrap();
        assert_eq!(volume.syncs(), syncs);
        records[7].1 = 2;
        journal.save(&records, b"", false).unwrap();
        assert_eq!((volume.syncs(), volume.allocated_bytes(NAME)), (syncs + 1, bytes + PAGE_BYTES));

        records.extend((500..1000).map(|number| Filler(number, 1, 1000)));
        for round in 0..200 {
            records[0].1 = round;
            assert_eq!(journal.save(&records, b"", false).unwrap(), 238);
            assert!(volume.allocated_bytes(NAME) <= 1 << 20);
        }
        assert_eq!(fillers(&open(&disk).load().unwrap()), records[..762]);
    }

    #[test]
    fn damage_costs_its_frame_and_the_file_is_kept() {
        let disk = SimulatedDisk::new(1, 1 << 30);
        let (journal, records) = filled(&disk, 300);
        journal.volume.open(NAME).unwrap().write_at(100_000, b"damage").unwrap();
        let saved = open(&disk).load().unwrap();
        assert!(saved.is_damaged && open(&disk).volume.holds("test.state.damaged"));
        assert!((230..300).contains(&saved.records.len()));
        assert!(fillers(&saved).iter().all(|found| records.contains(found)));
    }

    #[test]
    fn a_read_that_fails_is_no_damage() {
        let disk = SimulatedDisk::new(1, 1 << 30);
        let (_, records) = filled(&disk, 300);
        disk.fail_reads(ReadFault { name_ending: NAME, after_reads: 3, reach: Reach::Page });
        let mut journal = open(&disk);
        assert!(journal.load().is_err() && !journal.is_loaded());
        disk.heal_reads();
        let saved = journal.load().unwrap();
        assert_eq!((fillers(&saved), saved.is_damaged, &saved.stamp[..]), (records, false, &b"stamp"[..]));
    }
}
