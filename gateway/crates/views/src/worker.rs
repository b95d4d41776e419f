//! The thread that maintains the views: it moves each on in turn, and now and then stores them all in one transaction.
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

use crate::catalog::DefinitionCache;
use crate::error::{SqlError, SqlResult};
use crate::file::FileWriter;
use crate::materialized::MaterializedView;
use crate::retention::Now;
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

struct ViewWorker<'a> {
    shared: &'a Shared,
    definitions: &'a DefinitionCache,
    running: Vec<RunningView>,
    /// All that should be running, by id.
    wanted: BTreeMap<u64, Arc<MaterializedView>>,
    /// Of each view that has been in trouble.
    restarts: BTreeMap<u64, Restarts>,
    stored_at: Instant,
    file_has_dropped_views: bool,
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
        file_has_dropped_views: false,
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
        Ok(is_behind || self.shared.file.is_damaged())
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
            self.file_has_dropped_views = true;
        }
        self.running.retain(|running| wanted.contains_key(&running.view.id));
        self.restarts.retain(|id, _| wanted.contains_key(id));
        self.wanted = wanted;
        let reason = self.why_replace_file();
        if reason.is_some() || (self.file_has_dropped_views && self.wanted.is_empty()) {
            for running in self.running.drain(..) {
                running.view.visible.lock().withdraw();
            }
            shared.file.remove().map_err(TableError::Io)?;
            self.file_has_dropped_views = false;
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
        let at_risk = |offset: u64| evicted > 0 && offset < evicted + (newest.saturating_sub(evicted)) / 2;
        let is_due = |running: &RunningView| {
            let stored = running.header.offset;
            let cursor = running.cursor();
            let replay_is_long = running.unstored_events() > UNSTORED_EVENTS_MAX;
            let outruns_eviction = at_risk(stored) && !at_risk(cursor);
            let has_first_caught_up = stored < running.view.defined_at && cursor >= running.view.defined_at;
            let is_old = !running.is_stored() && self.stored_at.elapsed() > CHECKPOINT_INTERVAL;
            replay_is_long || outruns_eviction || has_first_caught_up || is_old
        };
        let unstored_bytes: u64 = self.running.iter().map(|running| running.unstored_bytes).sum();
        let has_work = self.file_has_dropped_views && !self.running.is_empty();
        Ok(has_work
            || unstored_bytes > UNSTORED_BYTES_MAX.min(self.shared.file.bytes_max / 4)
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
        if self.running.is_empty() || (!self.file_has_dropped_views && self.running.iter().all(RunningView::is_stored))
        {
            return Ok(());
        }
        let flows = self.save_flows();
        assert_eq!(flows.len(), self.running.len(), "each view that runs has its state at its own index");
        let file = &self.shared.file;
        let ids = Vec::from_iter(self.wanted.values().filter(|view| !view.has_failed()).map(|view| view.id));
        let mut sizes = Vec::new();
        file.write(&ids, |writer| {
            sizes = write_rows(&mut self.running, writer, file.bytes_max)?;
            for (index, running) in self.running.iter().enumerate() {
                if let Some(row_bytes) = sizes[index] {
                    running.write_state(writer, row_bytes, &flows[index])?;
                }
            }
            Ok(())
        })?;
        self.stored_at = Instant::now();
        self.file_has_dropped_views = false;
        for (mut running, size) in std::mem::take(&mut self.running).into_iter().zip(sizes) {
            if let Some(row_bytes) = size {
                running.committed(row_bytes);
                self.running.push(running);
            } else {
                let room = Size(file.bytes_max);
                let reason = format!("it does not fit in the {room} that the views have: raise views_size");
                self.restart_or_stop(&running.view, &SqlError::Limit(reason));
            }
        }
        Ok(())
    }
}

/// Writes the changed rows, then drops the largest view's oldest windows until all fit in `bytes_max`.
///
/// Returns what each view's rows take. `None` is for a view that had nothing left to drop, and is gone from the file.
fn write_rows(
    views: &mut [RunningView],
    writer: &mut FileWriter<'_>,
    bytes_max: u64,
) -> Result<Vec<Option<u64>>, TableError> {
    let mut sizes = Vec::new();
    for running in views.iter() {
        sizes.push(Some(running.write_rows(writer)?));
    }
    loop {
        // With its state, its index, and its rows alone.
        let totals = sizes
            .iter()
            .enumerate()
            .filter_map(|(index, size)| size.map(|row_bytes| (row_bytes + views[index].state_bytes, index, row_bytes)));
        let excess = totals.clone().map(|(bytes, ..)| bytes).sum::<u64>().saturating_sub(bytes_max);
        let Some((_, index, row_bytes)) = totals.max().filter(|_| excess > 0) else { return Ok(sizes) };
        let largest = &mut views[index];
        // A quarter at a time, since another view may then be the largest.
        let freed = largest.trim(writer, excess.min(row_bytes / 4))?;
        if freed > 0 {
            sizes[index] = Some(row_bytes.saturating_sub(freed));
        } else {
            largest.view.visible.lock().withdraw();
            writer.drop_view(largest.view.id)?;
            sizes[index] = None;
        }
    }
}
