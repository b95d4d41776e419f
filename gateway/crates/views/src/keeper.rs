//! The thread that keeps the views: it moves each on in turn, and now and then stores them all in one transaction.
//!
//! Whatever goes wrong with a view, the cure is the same as after a crash: it starts again from its last checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::settings::Size;
use millrace_model::{Offset, catch_panic};
use millrace_net::Restarts;
use millrace_status::{SourceKind, State};
use millrace_store::tables::TableError;

use super::error::Done;
use super::kept::MaterializedView;
use super::retention::Now;
use super::running::{Running, Stepped};
use super::{Shared, SqlError};

/// Views that nobody waits for are moved on this often, in stretches that are cheaper than single commits.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);
/// A checkpoint is due after this long, or with this many bytes of changed rows or this many events to replay.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30 * 60);
const FRESH_BYTES_MAX: u64 = 4 << 20;
const FRESH_MEMORY_BYTES_MAX: usize = 8 << 20;
const UNSTORED_EVENTS_MAX: u64 = 20_000_000;

struct ViewWorker<'a> {
    shared: &'a Shared,
    running: Vec<Running>,
    /// All that should be running, by id.
    wanted: BTreeMap<u64, Arc<MaterializedView>>,
    /// Of each view that has been in trouble.
    restarts: BTreeMap<u64, Restarts>,
    stored_at: Instant,
    /// Whether the file holds a view that is no more.
    untidy: bool,
}

/// Runs `work`, whose panic is an error like any other.
fn contained<T>(work: impl FnOnce() -> Done<T>) -> Done<T> {
    catch_panic(work)?
}

pub(super) fn run(shared: &Shared) {
    let mut keeper = ViewWorker {
        shared,
        running: Vec::new(),
        wanted: BTreeMap::new(),
        restarts: BTreeMap::new(),
        stored_at: Instant::now(),
        untidy: false,
    };
    while !shared.stop.is_cancelled() {
        let is_behind = contained(|| keeper.turn()).unwrap_or_else(|error| {
            keeper.set_all_back(&error);
            false
        });
        let publishes = keeper.running.iter().any(|view| view.kept.publishes);
        let mut wanted = shared.wanted.0.lock();
        if !is_behind && !*wanted {
            shared.wanted.1.wait_for(&mut wanted, if publishes { PUBLISH_INTERVAL } else { IDLE_INTERVAL });
        }
        *wanted = false;
    }
    if let Err(error) = contained(|| keeper.checkpoint()) {
        tracing::warn!("the views were not stored, and catch up at the next start: {error}");
    }
    shared.file.close();
}

impl ViewWorker<'_> {
    /// Returns whether there is more to do at once. An error is one that all views share.
    fn turn(&mut self) -> Done<bool> {
        self.reconcile()?;
        let now = Now::read();
        let newest = self.shared.reader.offset()?;
        let mut is_behind = false;
        for view in std::mem::take(&mut self.running) {
            is_behind |= self.step(view, now, newest);
        }
        if self.checkpoint_is_due(newest)? {
            let stored = self.checkpoint();
            self.stored_at = Instant::now();
            if !self.shared.file.is_damaged() {
                stored?;
            }
        }
        Ok(is_behind || self.shared.file.is_damaged())
    }

    /// Returns whether the view has more to do at once.
    fn step(&mut self, mut view: Running, now: Now, newest: Offset) -> bool {
        match contained(|| view.step(self.shared, now, newest)) {
            Ok(Stepped::Taken) => {
                let is_behind = view.is_behind(newest);
                if !is_behind && let Some(restarts) = self.restarts.get_mut(&view.kept.id) {
                    restarts.recovered();
                }
                self.running.push(view);
                is_behind
            }
            Ok(Stepped::TooLong) => true,
            Err(error) => {
                self.set_back(&view.kept, &error);
                false
            }
        }
    }

    /// Brings what runs in line with the definitions, and with the file if that has to be given up.
    fn reconcile(&mut self) -> Done {
        let shared = self.shared;
        let definitions = shared.definitions()?;
        let wanted = BTreeMap::from_iter(definitions.kept.values().map(|kept| (kept.id, kept.clone())));
        for gone in self.wanted.values().filter(|kept| !wanted.contains_key(&kept.id)) {
            shared.status.remove(SourceKind::View, &gone.name);
            self.untidy = true;
        }
        self.running.retain(|view| wanted.contains_key(&view.kept.id));
        self.restarts.retain(|id, _| wanted.contains_key(id));
        self.wanted = wanted;
        let fault = self.file_fault();
        if fault.is_some() || (self.untidy && self.wanted.is_empty()) {
            self.running.drain(..).for_each(|view| view.kept.shown.lock().withdraw());
            shared.file.remove().map_err(TableError::Io)?;
            self.untidy = false;
        }
        if let Some(fault) = fault {
            tracing::warn!("views.redb {fault}: the views are rebuilt from what is retained");
        }
        for kept in definitions.kept.values() {
            let runs = self.running.iter().any(|view| view.kept.id == kept.id);
            if runs || kept.has_failed() || self.is_pausing(kept) {
                continue;
            }
            match contained(|| Running::start(shared, kept)) {
                Ok(view) => self.running.push(view),
                // The next turn replaces the file.
                Err(_) if shared.file.is_damaged() => {}
                Err(error) => self.set_back(kept, &error),
            }
        }
        Ok(())
    }

    /// Why the file must be replaced, if it must. It may hold rows whose readings are gone, so unreadable is not enough.
    fn file_fault(&self) -> Option<&'static str> {
        let Shared { file, engine, .. } = self.shared;
        let stream_is_whole = || {
            let stats = engine.stats();
            engine.health().is_ok() && stats.evicted_up_to == 0 && stats.gaps.is_empty()
        };
        if file.is_damaged() {
            Some("is damaged")
        } else if file.is_given_up() || (file.is_unreadable() && stream_is_whole()) {
            Some("cannot be read")
        } else {
            None
        }
    }

    fn is_pausing(&self, kept: &MaterializedView) -> bool {
        self.restarts.get(&kept.id).is_some_and(|restarts| !restarts.pause().is_zero())
    }

    fn set_all_back(&mut self, error: &SqlError) {
        self.running.clear();
        let affected = self.wanted.values().filter(|kept| !kept.has_failed() && !self.is_pausing(kept));
        for kept in Vec::from_iter(affected.cloned()) {
            self.set_back(&kept, error);
        }
    }

    fn set_back(&mut self, kept: &MaterializedView, error: &SqlError) {
        kept.shown.lock().withdraw();
        if self.shared.stop.is_cancelled() {
            return;
        }
        let source = self.shared.status.source(SourceKind::View, &kept.name);
        if let SqlError::Limit(reason) = error {
            source.set_state(State::Down);
            source.error(reason);
            return kept.fail(reason);
        }
        let cause = error.to_string();
        self.restarts.entry(kept.id).or_insert_with(|| Restarts::new([source])).failed(&cause);
        kept.shown.lock().trouble = Some(cause);
        kept.moved.notify_all();
    }

    fn checkpoint_is_due(&self, newest: u64) -> Done<bool> {
        let fresh_memory_bytes: usize = self.running.iter().map(|view| view.fresh_memory_bytes).sum();
        if fresh_memory_bytes > FRESH_MEMORY_BYTES_MAX {
            return Ok(true);
        } else if self.shared.engine.health().is_err() {
            // It would fail too, and take away the rows that can still be shown.
            return Ok(false);
        }
        let evicted = self.shared.reader.evicted_up_to()?;
        // A checkpoint that eviction overtakes would leave a hole after a crash.
        let at_risk = |offset: u64| evicted > 0 && offset < evicted + (newest.saturating_sub(evicted)) / 2;
        let is_due = |view: &Running| {
            let (stored, position) = (view.ledger.offset, view.position());
            position - stored > UNSTORED_EVENTS_MAX
                || (at_risk(stored) && !at_risk(position))
                || (stored < view.kept.defined_at && position >= view.kept.defined_at)
                || (!view.is_stored() && self.stored_at.elapsed() > CHECKPOINT_INTERVAL)
        };
        let fresh_bytes: u64 = self.running.iter().map(|view| view.fresh_bytes).sum();
        let has_work = self.untidy && !self.running.is_empty();
        Ok(has_work
            || fresh_bytes > FRESH_BYTES_MAX.min(self.shared.file.bytes_max / 4)
            || self.running.iter().any(is_due))
    }

    /// The state of each view that still runs afterwards.
    fn save_flows(&mut self) -> Vec<Vec<u8>> {
        let mut flows = Vec::new();
        for mut view in std::mem::take(&mut self.running) {
            match catch_panic(|| view.save_flow()) {
                Ok(flow) => {
                    flows.push(flow);
                    self.running.push(view);
                }
                Err(panic) => self.set_back(&view.kept, &panic.into()),
            }
        }
        flows
    }

    fn checkpoint(&mut self) -> Done {
        if self.running.is_empty() || (!self.untidy && self.running.iter().all(Running::is_stored)) {
            return Ok(());
        }
        let flows = self.save_flows();
        let (file, views) = (&self.shared.file, &mut self.running);
        let (mut row_bytes, mut too_large) = (Vec::new(), Vec::new());
        let ids = Vec::from_iter(self.wanted.values().filter(|kept| !kept.has_failed()).map(|kept| kept.id));
        file.write(&ids, |writing| {
            row_bytes = views.iter().map(|view| view.write_rows(writing)).collect::<Result<_, _>>()?;
            loop {
                let sizes = (0..views.len()).map(|index| (row_bytes[index] + views[index].state_bytes, index));
                let sizes = sizes.filter(|(_, index)| !too_large.contains(index));
                let excess = sizes.clone().map(|(bytes, _)| bytes).sum::<u64>().saturating_sub(file.bytes_max);
                let Some((_, largest)) = sizes.max().filter(|_| excess > 0) else { break };
                let freed = views[largest].trim(writing, excess.min(row_bytes[largest] / 4))?;
                row_bytes[largest] = row_bytes[largest].saturating_sub(freed);
                if freed == 0 {
                    views[largest].kept.shown.lock().withdraw();
                    writing.drop_view(views[largest].kept.id)?;
                    too_large.push(largest);
                }
            }
            let mut fitting = views.iter().enumerate().filter(|(index, _)| !too_large.contains(index));
            fitting.try_for_each(|(index, view)| view.write_state(writing, row_bytes[index], &flows[index]))
        })?;
        (self.stored_at, self.untidy) = (Instant::now(), false);
        for (index, mut view) in std::mem::take(&mut self.running).into_iter().enumerate() {
            if too_large.contains(&index) {
                let room = Size(file.bytes_max);
                let reason = format!("it does not fit in the {room} that the views have: raise views_size");
                self.set_back(&view.kept, &SqlError::Limit(reason));
            } else {
                view.committed(row_bytes[index]);
                self.running.push(view);
            }
        }
        Ok(())
    }
}
