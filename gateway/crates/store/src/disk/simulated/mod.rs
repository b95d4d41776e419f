//! A disk in memory that is as unkind as a real one is allowed to be.
//!
//! At a power cut, each unsynced sector and each unsynced change to the folder survives or not on its own, so writes
//! are lost, reordered and torn. A failed sync may forget its pages for good while reads go on showing them, as on Linux.

mod read_faults;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::read_faults::ArmedReadFault;
pub use self::read_faults::{Reach, ReadFault};
use super::pages::{Piece, pieces};
use super::{Disk, File, PAGE_BYTES, Usage};

const PAGE: usize = PAGE_BYTES as usize;
const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteFault {
    /// One operation fails.
    Once,
    /// Every operation fails until [`SimulatedDisk::heal`] or a restart.
    Dead,
    /// Nothing can grow until [`SimulatedDisk::heal`] or a restart.
    Full,
}

#[derive(Clone, Debug, Default)]
struct Content {
    size: u64,
    pages: BTreeMap<u64, Arc<[u8; PAGE]>>,
}

impl Content {
    fn page_mut(&mut self, page: u64) -> &mut [u8; PAGE] {
        Arc::make_mut(self.pages.entry(page).or_insert_with(|| Arc::new([0; PAGE])))
    }

    fn resize(&mut self, size: u64) {
        self.pages.split_off(&size.div_ceil(PAGE_BYTES));
        if let Some(last) = self.pages.get_mut(&(size / PAGE_BYTES)) {
            Arc::make_mut(last)[(size % PAGE_BYTES) as usize..].fill(0);
        }
        self.size = size;
    }
}

/// An inode: what reads see, what a power cut is sure to leave, and the pages in which they may differ.
#[derive(Debug, Default)]
struct Node {
    cached: Content,
    durable: Content,
    dirty: BTreeSet<u64>,
    /// The size that the last resize set. A resize is one change to the inode, so unlike an append it cannot be torn.
    resized_to: Option<u64>,
}

impl Node {
    /// Writes back the dirty sectors that `keeps` picks.
    fn write_back(&mut self, size: u64, mut keeps: impl FnMut() -> bool) {
        for page in std::mem::take(&mut self.dirty) {
            let cached = self.cached.pages.get(&page).map_or([0; PAGE], |bytes| **bytes);
            for start in (0..PAGE).step_by(SECTOR) {
                let survives = keeps();
                if !survives {
                    continue;
                }
                self.durable.page_mut(page)[start..start + SECTOR].copy_from_slice(&cached[start..start + SECTOR]);
            }
        }
        self.durable.resize(size);
    }
}

type Names = BTreeMap<String, usize>;
/// An unsynced change to the folder, which is atomic: the name that goes, and the name that comes.
type Change = (Option<String>, Option<(String, usize)>);

#[derive(Debug)]
struct State {
    random: fastrand::Rng,
    nodes: Vec<Node>,
    names: Names,
    durable_names: Names,
    changes: Vec<Change>,
    /// Files opened before a restart stop working.
    boot: u64,
    operations: u64,
    fault: Option<(u64, WriteFault)>,
    /// A fault that is armed once this many more syncs have begun.
    fault_at_sync: Option<(u64, WriteFault)>,
    read_fault: Option<ArmedReadFault>,
    capacity_bytes: u64,
    peak: Usage,
    reads: u64,
}

impl State {
    /// Counts an operation, and fails it if a fault is due.
    fn operate(&mut self, grows: bool) -> io::Result<()> {
        self.operations += 1;
        match self.fault {
            Some((at, WriteFault::Once)) if self.operations == at => Err(io::Error::other("simulated I/O error")),
            Some((at, WriteFault::Dead)) if self.operations >= at => Err(io::Error::other("simulated dead disk")),
            Some((at, WriteFault::Full)) if self.operations >= at && grows => Err(ErrorKind::StorageFull.into()),
            _ if grows && self.free_bytes() == 0 => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn operate_sync(&mut self) -> io::Result<()> {
        match self.fault_at_sync.take() {
            Some((..=1, fault)) => self.fault = Some((self.operations + 1, fault)),
            later => self.fault_at_sync = later.map(|(left, fault)| (left - 1, fault)),
        }
        self.operate(false)
    }

    fn name_of(names: &Names, node: usize) -> Option<&str> {
        names.iter().find(|(_, named)| **named == node).map(|(name, _)| name.as_str())
    }

    fn look_up(&self, node: usize) -> io::Result<()> {
        self.read_fault.as_ref().map_or(Ok(()), |fault| fault.look_up(node))
    }

    fn files(&self) -> Vec<(String, u64)> {
        self.names.iter().map(|(name, &node)| (name.clone(), self.allocated_bytes(node))).collect()
    }

    fn allocated_bytes(&self, node: usize) -> u64 {
        self.nodes[node].cached.pages.len() as u64 * PAGE_BYTES
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.saturating_sub(self.names.values().map(|&node| self.allocated_bytes(node)).sum())
    }
}

/// Clones share one disk.
#[derive(Clone, Debug)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn new(seed: u64, capacity_bytes: u64) -> SimulatedDisk {
        SimulatedDisk(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            nodes: Vec::new(),
            names: Names::new(),
            durable_names: Names::new(),
            changes: Vec::new(),
            boot: 0,
            operations: 0,
            fault: None,
            fault_at_sync: None,
            read_fault: None,
            capacity_bytes,
            peak: Usage::default(),
            reads: 0,
        })))
    }

    /// A volume in memory that holds a copy of one file, since redb writes to whatever it opens. `None` above 256 MiB.
    pub fn with_copy(volume: &super::Volume, name: &str) -> io::Result<Option<super::Volume>> {
        const PIECE_BYTES: u64 = 4 << 20;
        let original = volume.open(name)?;
        let size = original.size()?;
        if size > 256 << 20 {
            return Ok(None);
        }
        let memory = super::Volume::new(Arc::new(SimulatedDisk::new(0, u64::MAX)));
        let copy = memory.create(name)?;
        for position in (0..size).step_by(PIECE_BYTES as usize) {
            copy.write_at(position, &original.read_or_zeros(position, (size - position).min(PIECE_BYTES))?)?;
        }
        copy.sync()?;
        Ok(Some(memory))
    }

    /// The most that each budget's files have ever held, checked after every write.
    pub fn peak(&self) -> Usage {
        self.0.lock().peak
    }

    /// Arms a fault for the `nth` operation from now, counting from 1.
    pub fn fail(&self, nth: u64, fault: WriteFault) {
        let mut state = self.0.lock();
        state.fault = Some((state.operations + nth, fault));
        state.fault_at_sync = None;
    }

    /// As [`SimulatedDisk::fail`], but counting only syncs, where the most is at stake.
    pub fn fail_sync(&self, nth: u64, fault: WriteFault) {
        let mut state = self.0.lock();
        state.fault = None;
        state.fault_at_sync = Some((nth, fault));
    }

    /// Whether the armed fault has struck.
    pub fn has_failed(&self) -> bool {
        let state = self.0.lock();
        state.fault.is_some_and(|(at, _)| state.operations >= at)
    }

    pub fn heal(&self) {
        let mut state = self.0.lock();
        state.fault = None;
        state.fault_at_sync = None;
    }

    /// It lasts until [`SimulatedDisk::heal_reads`].
    pub fn fail_reads(&self, fault: ReadFault) {
        self.0.lock().read_fault = Some(ArmedReadFault::new(fault));
    }

    /// How many reads have been asked of it.
    pub fn reads(&self) -> u64 {
        self.0.lock().reads
    }

    pub fn has_failed_a_read(&self) -> bool {
        self.0.lock().read_fault.as_ref().is_some_and(|fault| fault.struck.is_some())
    }

    /// If the fault had struck, gives what its file is called by now, unless that has been removed or replaced.
    pub fn heal_reads(&self) -> Option<Option<String>> {
        let mut state = self.0.lock();
        let (node, _) = state.read_fault.take()?.struck?;
        Some(State::name_of(&state.names, node).map(str::to_owned))
    }

    /// Ends the process, as `kill -9` does: what it wrote stays in the cache, no more durable than it was.
    pub fn kill_process(&self) {
        self.heal();
        self.0.lock().boot += 1;
    }

    /// Ends the process, and keeps a random part of what was not synced.
    pub fn cut_power(&self) {
        self.kill_process();
        let State { random, nodes, names, durable_names, changes, .. } = &mut *self.0.lock();
        let survival = [0.0, 0.5, 0.5, 0.95][random.usize(..4)];
        for (goes, comes) in changes.drain(..) {
            let survives = random.f64() < survival;
            if !survives {
                continue;
            }
            if let Some(name) = goes {
                durable_names.remove(&name);
            }
            durable_names.extend(comes);
        }
        names.clone_from(durable_names);
        for (index, node) in nodes.iter_mut().enumerate() {
            if !names.values().any(|&named| named == index) {
                *node = Node::default();
                continue;
            }
            let old = node.durable.size;
            let new = node.cached.size;
            let between = random.u64(old.min(new)..=old.max(new));
            let torn = if node.resized_to == Some(new) { old } else { between };
            let size = [old, new, new, torn][random.usize(..4)];
            let survival = [0.0, 0.5, 0.95, 1.0][random.usize(..4)];
            node.write_back(size, || random.f64() < survival);
            node.cached = node.durable.clone();
        }
    }

    fn file(&self, state: &State, node: usize) -> Box<dyn File> {
        Box::new(SimulatedFile { disk: self.clone(), node, boot: state.boot })
    }

    fn operate(&self, grows: bool) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.operate(grows)?;
        Ok(state)
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.operate(true)?;
        let node = state.nodes.len();
        state.nodes.push(Node::default());
        state.names.insert(name.to_owned(), node);
        state.changes.push((None, Some((name.to_owned(), node))));
        Ok(self.file(&state, node))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let state = self.operate(false)?;
        let node = *state.names.get(name).ok_or(ErrorKind::NotFound)?;
        state.look_up(node)?;
        Ok(self.file(&state, node))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.operate(false)?.files())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.operate(false)?;
        let node = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), node);
        state.changes.push((Some(from.to_owned()), Some((to.to_owned(), node))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.operate(false)?;
        state.names.remove(name).ok_or(ErrorKind::NotFound)?;
        state.changes.push((Some(name.to_owned()), None));
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        state.operate_sync()?;
        state.durable_names = state.names.clone();
        state.changes.clear();
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.operate(false)?.free_bytes())
    }
}

#[derive(Debug)]
struct SimulatedFile {
    disk: SimulatedDisk,
    node: usize,
    boot: u64,
}

impl SimulatedFile {
    fn alive(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.disk.0.lock();
        if state.boot == self.boot { Ok(state) } else { Err(io::Error::other("the process has ended")) }
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.alive()?;
        state.operate(false)?;
        Ok(state)
    }
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        let state = self.operate()?;
        state.look_up(self.node)?;
        Ok(state.nodes[self.node].cached.size)
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(self.operate()?.allocated_bytes(self.node))
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.disk.0.lock().reads += 1;
        let State { nodes, names, read_fault, random, .. } = &mut *self.operate()?;
        let content = &nodes[self.node].cached;
        let end = position + buffer.len() as u64;
        if end > content.size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if let Some(fault) = read_fault {
            let pages = position / PAGE_BYTES..end.div_ceil(PAGE_BYTES);
            fault.read(self.node, State::name_of(names, self.node), pages, random)?;
        }
        for Piece { page, in_page, in_buffer } in pieces(position, buffer.len()) {
            match content.pages.get(&page) {
                Some(bytes) => buffer[in_buffer].copy_from_slice(&bytes[in_page]),
                None => buffer[in_buffer].fill(0),
            }
        }
        Ok(())
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.alive()?;
        let pages = &state.nodes[self.node].cached.pages;
        let grows = pieces(position, bytes.len()).any(|piece| !pages.contains_key(&piece.page));
        let outcome = state.operate(grows);
        // A write that fails may have gone part of the way, in whole sectors.
        let reached = (position + state.random.u64(..=bytes.len() as u64)) / SECTOR as u64 * SECTOR as u64;
        let written = if outcome.is_ok() { bytes.len() } else { reached.saturating_sub(position) as usize };
        let node = &mut state.nodes[self.node];
        for Piece { page, in_page, in_buffer } in pieces(position, written) {
            node.cached.size = node.cached.size.max(position + in_buffer.end as u64);
            node.cached.page_mut(page)[in_page].copy_from_slice(&bytes[in_buffer]);
            node.dirty.insert(page);
        }
        if grows {
            let now = Usage::of(&state.files());
            state.peak.readings = state.peak.readings.max(now.readings);
            state.peak.waveforms = state.peak.waveforms.max(now.waveforms);
        }
        outcome
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let node = &mut self.operate()?.nodes[self.node];
        node.dirty.extend(node.cached.pages.range(size / PAGE_BYTES..).map(|(page, _)| *page));
        node.cached.resize(size);
        node.resized_to = Some(size);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.alive()?;
        let outcome = state.operate_sync();
        let State { random, nodes, .. } = &mut *state;
        let node = &mut nodes[self.node];
        if outcome.is_ok() || random.bool() {
            node.write_back(node.cached.size, || outcome.is_ok() || random.bool());
        }
        outcome
    }
}
