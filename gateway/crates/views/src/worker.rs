//! The thread that maintains the views: it moves each on in turn, and now and then stores them all in one checkpoint.
//!
//! Whatever goes wrong with a view, the cure is the same as after a crash: it starts again from its last checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use millrace_model::settings::Size;
use millrace_model::{Offset, catch_panic};
use millrace_net::Restarts;
use millrace_status::{SourceKind, State};
use millrace_store::tables::TableError;

use crate::catalog::DefinitionCache;
use crate::error::{SqlError, SqlResult};
use crate::file_writer::FileWriter;
use crate::materialized::MaterializedView;
use crate::retention::Now;
use crate::room::make_fit;
use crate::running::{RunningView, StepOutcome};
use crate::shared::Shared;

/// Views that nobody waits for are moved on this often, in stretches that are cheaper than single commits.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);
/// A checkpoint is due after this long, or with this many bytes of changed rows or this many events to replay.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30 * 60);
const UNSTORED_BYTES_MAX: u64 = 4 << 20;
const UNSTORED_MEMORY_BYTES_MAX: usize = 8 << 20;
const UNSTORED_EVENTS_MAX: u64 = 20_000_000;
/// Even the smallest store holds more events than this before it first evicts for lack of room.
const EVICTION_EVENTS_MIN: u64 = 1 << 16;

struct ViewWorker<'a> {
    shared: &'a Shared,
    definitions: &'a DefinitionCache,
    running: Vec<RunningView>,
    /// All that should be running, by id.
    wanted: BTreeMap<u64, Arc<MaterializedView>>,
    /// Of each view that has been in trouble.
    restarts: BTreeMap<u64, Restarts>,
    stored_at: Instant,
    /// Whether the file holds views that have been dropped, or more than `views_size`.
    file_needs_pruning: bool,
    /// What the views that do not run had in the file at the last checkpoint.
    stopped_bytes: u64,
}

/// Runs `work`, whose panic is an error like any other.
fn catching_panics<T>(work: impl FnOnce() -> SqlResult<T>) -> SqlResult<T> {
    catch_panic(work)?
}

pub(super) fn run(shared: &Shared, definitions: &DefinitionCache) {
    let mut worker = ViewWorker {
        shared,
        definitions,
        running: Vec::new(),
        wanted: BTreeMap::new(),
        restarts: BTreeMap::new(),
        stored_at: Instant::now(),
        file_needs_pruning: shared.file.is_too_large(),
        stopped_bytes: 0,
    };
    while !shared.stop.is_cancelled() {
        let is_behind = catching_panics(|| worker.turn()).unwrap_or_else(|error| {
            worker.restart_all(&error);
            false
        });
        let publishes = worker.running.iter().any(|running| running.view.publishes);
        shared.rest(match (is_behind, publishes) {
            (true, _) => Duration::ZERO,
            (false, true) => PUBLISH_INTERVAL,
            (false, false) => IDLE_INTERVAL,
        });
    }
    if let Err(error) = catching_panics(|| worker.checkpoint()) {
        tracing::warn!("the views were not stored, and catch up at the next start: {error}");
    }
    shared.file.close();
}

impl ViewWorker<'_> {
    /// Returns whether there is more to do at once. An error is one that all views share.
    fn turn(&mut self) -> SqlResult<bool> {
        self.reconcile()?;
        let now = Now::read();
        let newest = self.shared.reader.offset()?;
        let mut is_behind = false;
        for running in std::mem::take(&mut self.running) {
            is_behind |= self.step(running, now, newest);
        }
        if self.checkpoint_is_due(newest)? {
            let stored = self.checkpoint();
            self.stored_at = Instant::now();
            if !self.shared.file.is_damaged() {
                stored?;
            }
        }
        self.report_shortages();
        Ok(is_behind || self.shared.file.is_damaged())
    }

    fn report_shortages(&mut self) {
        let running_bytes: u64 = self.running.iter().map(|it| it.header.row_bytes + it.state_room()).sum();
        for running in &mut self.running {
            running.report_shortage(self.shared.file.room, running_bytes + self.stopped_bytes);
        }
    }

    /// Returns whether the view has more to do at once.
    fn step(&mut self, mut running: RunningView, now: Now, newest: Offset) -> bool {
        match catching_panics(|| running.step(self.shared, now, newest)) {
            Ok(StepOutcome::Taken) => {
                let is_behind = running.is_behind(newest);
                if !is_behind && let Some(restarts) = self.restarts.get_mut(&running.view.id) {
                    restarts.recovered();
                }
                self.running.push(running);
                is_behind
            }
            Ok(StepOutcome::Restart) => true,
            Err(error) => {
                self.restart_or_stop(&running.view, &error);
                false
            }
        }
    }

    /// Brings what runs in line with the definitions, and with the file if that has to be given up.
    fn reconcile(&mut self) -> SqlResult {
        let shared = self.shared;
        let definitions = self.definitions.current(shared)?;
        let wanted = BTreeMap::from_iter(definitions.materialized.values().map(|view| (view.id, view.clone())));
        for gone in self.wanted.values().filter(|view| !wanted.contains_key(&view.id)) {
            shared.status.remove(SourceKind::View, &gone.name);
            self.file_needs_pruning = true;
        }
        self.running.retain(|running| wanted.contains_key(&running.view.id));
        self.restarts.retain(|id, _| wanted.contains_key(id));
        self.wanted = wanted;
        crate::backup::import(&shared.file, shared.reader.stream_id()?)?;
        let reason = self.why_replace_file();
        if reason.is_some() || (self.file_needs_pruning && self.wanted.is_empty()) {
            for running in self.running.drain(..) {
                running.view.visible.lock().withdraw();
            }
            shared.file.remove().map_err(TableError::Io)?;
            self.file_needs_pruning = false;
        }
        if let Some(reason) = reason {
            tracing::warn!("views.redb {reason}: the views are rebuilt from what is retained");
        }
        for view in definitions.materialized.values() {
            let runs = self.running.iter().any(|running| running.view.id == view.id);
            if runs || view.has_failed() || self.is_pausing(view) {
                continue;
            }
            match catching_panics(|| RunningView::start(shared, view)) {
                Ok(running) => self.running.push(running),
                // The next turn replaces the file.
                Err(_) if shared.file.is_damaged() => {}
                Err(error) => self.restart_or_stop(view, &error),
            }
        }
        Ok(())
    }

    /// Why the file must be replaced, if it must. It may hold rows whose readings are gone, so unreadable is not enough.
    fn why_replace_file(&self) -> Option<&'static str> {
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

    fn is_pausing(&self, view: &MaterializedView) -> bool {
        self.restarts.get(&view.id).is_some_and(|restarts| !restarts.pause().is_zero())
    }

    fn restart_all(&mut self, error: &SqlError) {
        self.running.clear();
        let affected = self.wanted.values().filter(|view| !view.has_failed() && !self.is_pausing(view));
        for view in Vec::from_iter(affected.cloned()) {
            self.restart_or_stop(&view, error);
        }
    }

    /// A view that has met a limit would meet it again, so it stops. Any other starts again after a pause.
    fn restart_or_stop(&mut self, view: &MaterializedView, error: &SqlError) {
        view.visible.lock().withdraw();
        if self.shared.stop.is_cancelled() {
            return;
        }
        let source = self.shared.status.source(SourceKind::View, &view.name);
        if let SqlError::Limit(reason) = error {
            source.set_state(State::Down);
            source.error(reason);
            return view.fail(reason);
        }
        let cause = error.to_string();
        self.restarts.entry(view.id).or_insert_with(|| Restarts::new([source])).failed(&cause);
        view.visible.lock().last_error = Some(cause);
        view.moved.notify_all();
    }

    fn checkpoint_is_due(&self, newest: u64) -> SqlResult<bool> {
        let unstored_memory_bytes: usize = self.running.iter().map(|running| running.unstored_memory_bytes).sum();
        if unstored_memory_bytes > UNSTORED_MEMORY_BYTES_MAX {
            return Ok(true);
        } else if self.shared.engine.health().is_err() {
            // It would fail too, and take away the rows that can still be shown.
            return Ok(false);
        }
        let evicted = self.shared.reader.evicted_up_to()?;
        // A checkpoint that eviction overtakes would leave a hole after a crash.
        let may_evict = evicted > 0 || newest > EVICTION_EVENTS_MIN;
        let wanted_at = self.shared.checkpoint_wanted_at.load(SeqCst);
        let at_risk = |offset: u64| may_evict && offset < evicted + (newest.saturating_sub(evicted)) / 2;
        let is_due = |running: &RunningView| {
            let stored = running.header.offset;
            let cursor = running.cursor();
            let replay_is_long = running.unstored_events() > UNSTORED_EVENTS_MAX;
            let outruns_eviction = at_risk(stored) && !at_risk(cursor);
            let has_first_caught_up = stored < running.view.defined_at && cursor >= running.view.defined_at;
            let is_old = !running.is_stored() && self.stored_at.elapsed() > CHECKPOINT_INTERVAL;
            let is_wanted = stored < wanted_at && cursor >= wanted_at;
            replay_is_long || outruns_eviction || has_first_caught_up || is_old || is_wanted
        };
        let unstored_bytes: u64 = self.running.iter().map(|running| running.unstored_bytes).sum();
        let has_work = self.file_needs_pruning && !self.running.is_empty();
        Ok(has_work
            || unstored_bytes > UNSTORED_BYTES_MAX.min(self.shared.file.room.bytes_max() / 8)
            || self.running.iter().any(is_due))
    }

    /// The state of each view that still runs afterwards.
    fn save_flows(&mut self) -> Vec<Vec<u8>> {
        let mut flows = Vec::new();
        for mut running in std::mem::take(&mut self.running) {
            match catch_panic(|| running.save_flow()) {
                Ok(flow) => {
                    flows.push(flow);
                    self.running.push(running);
                }
                Err(panic) => self.restart_or_stop(&running.view, &panic.into()),
            }
        }
        flows
    }

    fn checkpoint(&mut self) -> SqlResult {
        if self.running.is_empty() || (!self.file_needs_pruning && self.running.iter().all(RunningView::is_stored)) {
            return Ok(());
        }
        let mut flows = self.save_flows();
        assert_eq!(flows.len(), self.running.len(), "each view that runs has its state at its own index");
        let file = &self.shared.file;
        // Dropping rows could not make room for such states, so the largest stops, and keeps its last checkpoint.
        while self.running.iter().map(RunningView::state_room).sum::<u64>() > file.room.bytes_max() {
            let largest = (0..flows.len()).max_by_key(|index| flows[*index].len()).expect("some view has a state");
            flows.remove(largest);
            let running = self.running.remove(largest);
            self.stop_for_lack_of_room(&running.view);
        }

        let sizes = file.commit(|writer| self.write(writer, &flows))?;
        self.stored_at = Instant::now();
        self.file_needs_pruning = false;
        for (mut running, size) in std::mem::take(&mut self.running).into_iter().zip(sizes) {
            if let Some(row_bytes) = size {
                running.committed(row_bytes);
                self.running.push(running);
            } else {
                self.stop_for_lack_of_room(&running.view);
            }
        }
        if file.is_too_large() { file.shrink() } else { Ok(()) }
    }

    /// Returns what the rows of each view that runs take, as [`make_fit`] does.
    fn write(&mut self, writer: &mut FileWriter<'_>, flows: &[Vec<u8>]) -> Result<Vec<Option<u64>>, TableError> {
        self.stopped_bytes = 0;
        for (id, bytes) in writer.bytes_by_view()? {
            if !self.wanted.contains_key(&id) {
                writer.drop_view(id)?;
            } else if self.running.iter().all(|running| running.view.id != id) {
                self.stopped_bytes += bytes;
            }
        }
        self.running.iter().try_for_each(|running| running.write_rows(writer))?;
        // What is dropped goes in one transaction with the states that say so.
        self.running.iter().try_for_each(|running| running.drop_expired(writer))?;
        let sizes = make_fit(&mut self.running, writer, self.shared.file.room.beside(self.stopped_bytes))?;
        for ((running, size), flow) in self.running.iter().zip(&sizes).zip(flows) {
            if let Some(row_bytes) = size {
                running.write_state(writer, *row_bytes, flow)?;
            }
        }
        Ok(sizes)
    }

    fn stop_for_lack_of_room(&mut self, view: &MaterializedView) {
        let room = Size(self.shared.file.room.bytes_max());
        let reason = format!("it does not fit in the {room} that the views have: raise views_size");
        self.restart_or_stop(view, &SqlError::Limit(reason));
    }
}
