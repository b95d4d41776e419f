//! One materialized view on the worker's thread: its flow, and what of it is in the file.
//!
//! Its cursor, its operators' state and its rows are stored together, so each event counts once. Between
//! checkpoints the changed rows are in memory, and after a crash they are made again from the stream.

use std::sync::Arc;

use millrace_memory::Purpose;
use millrace_model::codec::{Corrupt, Decoded, Input};
use millrace_model::{Offset, Time};
use millrace_sql::{Allowance, Flow, Halt, Mode, Record, Stored, Value, stored_fields};
use millrace_status::{Source, SourceKind, State};
use millrace_store::tables::TableError;

use crate::error::SqlResult;
use crate::file::{Changes, stored_bytes, stored_row};
use crate::file_writer::FileWriter;
use crate::limits::{VIEW_STATE_BYTES_MAX, watchdog};
use crate::materialized::{ENTRY_BYTES, MaterializedView};
use crate::publish::{PublishCursor, Publisher};
use crate::retention::{Now, RetentionClock};
use crate::rework::{Remedy, Rework};
use crate::room::{Holding, Room};
use crate::shared::Shared;
use crate::step_size;
use crate::stream_input::StreamInput;
use crate::table::Losses;

/// What is stored with a view's state.
#[derive(Clone, Copy, Default)]
pub(super) struct CheckpointHeader {
    pub offset: Offset,
    pub row_bytes: u64,
    /// The first and last start of a window that there has ever been.
    starts: Option<(Time, Time)>,
    /// Windows that start earlier were dropped to make room.
    trimmed_to: Option<Time>,
}
stored_fields!(CheckpointHeader: offset, row_bytes, starts, trimmed_to);

/// All that a checkpoint holds beside the rows and the flow's state.
#[derive(Default)]
struct Checkpoint {
    header: CheckpointHeader,
    losses: Losses,
    clock: RetentionClock,
    rework: Rework,
}

impl Checkpoint {
    fn load(mut input: Input<'_>, flow: &mut Flow, newest: Offset) -> Decoded<Checkpoint> {
        let (header, losses): (CheckpointHeader, Losses) = Stored::get(&mut input)?;
        flow.load(&mut input)?;
        // Earlier releases stored no clock.
        let clock = if input.is_empty() { RetentionClock::default() } else { Stored::get(&mut input)? };
        let rework = if input.is_empty() { Rework::default() } else { Stored::get(&mut input)? };
        // The stream can be shorter only if damage has taken its end.
        (header.offset <= newest).then_some(Checkpoint { header, losses, clock, rework }).ok_or(Corrupt)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StepOutcome {
    Taken,
    /// The view must be started again: the step gave too much and must be shorter, or a correction sends it back.
    Restart,
}

pub(super) struct RunningView {
    pub view: Arc<MaterializedView>,
    pub source: Arc<Source>,
    input: StreamInput,
    publisher: Option<Publisher>,
    /// A published view's cursor, while the view has yet to regain the state that it had there.
    replays_to: Option<PublishCursor>,
    /// Its `offset` and `row_bytes` are those of the last checkpoint.
    pub header: CheckpointHeader,
    clock: RetentionClock,
    rework: Rework,
    /// Windows that start earlier are not shown, and go at the next checkpoint. It falls if a clock was wrong.
    cutoff: Option<Time>,
    /// About what the rows changed since the last checkpoint will take on disk, and what they take in memory.
    pub unstored_bytes: u64,
    pub unstored_memory_bytes: usize,
    /// For those rows, and for what a step gives.
    allowance: Allowance,
    state_bytes: u64,
    /// Whether windows that its RETENTION asks for are being dropped.
    breaks_retention: bool,
}

impl RunningView {
    /// From its last checkpoint, or else from the start of what is retained.
    pub fn start(shared: &Shared, view: &Arc<MaterializedView>) -> SqlResult<RunningView> {
        view.visible.lock().withdraw();
        let mut flow = new_flow(shared, view);
        let newest = shared.reader.offset()?;
        let state = shared.file.state(view.id)?;
        let state_bytes = state.as_ref().map_or(0, |state| state.len() as u64);
        let loaded = state.map(|state| Checkpoint::load(Input(&state), &mut flow, newest));
        let checkpoint = match loaded {
            None => Checkpoint::default(),
            Some(Ok(checkpoint)) => checkpoint,
            Some(Err(Corrupt)) => {
                tracing::warn!(view = view.name, "its checkpoint does not fit: it is rebuilt from what is retained");
                shared.file.forget(view.id)?;
                flow = new_flow(shared, view);
                Checkpoint::default()
            }
        };
        flow.cover_state()?;
        let mut input = StreamInput::new(flow, checkpoint.header.offset, view.publishes);
        input.losses = checkpoint.losses;
        let source = shared.status.source(SourceKind::View, &view.name);
        let publisher = view.publishes.then(|| Publisher::open(shared, view, source.clone())).transpose()?;
        let published = publisher.as_ref().map(|publisher| publisher.cursor);
        Ok(RunningView {
            view: view.clone(),
            source,
            replays_to: published.filter(|published| published.offset >= input.cursor),
            input,
            publisher,
            header: checkpoint.header,
            clock: checkpoint.clock,
            rework: checkpoint.rework,
            cutoff: None,
            unstored_bytes: 0,
            unstored_memory_bytes: 0,
            allowance: shared.allowance(Purpose::Views),
            state_bytes,
            breaks_retention: false,
        })
    }

    pub fn cursor(&self) -> Offset {
        self.input.cursor
    }

    /// Moves towards `newest`, which was read after `now`. After an error it must be started again.
    pub fn step(&mut self, shared: &Shared, now: Now, newest: Offset) -> SqlResult<StepOutcome> {
        #[cfg(test)]
        assert!(!self.view.panics.load(std::sync::atomic::Ordering::SeqCst), "a bug in a view");
        self.input.flow.interrupt_with(watchdog(&shared.stop));
        if self.replays_to.is_none() && self.follow_corrections(shared, newest)? {
            return Ok(StepOutcome::Restart);
        }
        match self.replays_to {
            Some(published) => self.replay_published(shared, published).map(|()| StepOutcome::Taken),
            None => self.advance(shared, now, newest),
        }
    }

    /// Takes note of the corrections up to `newest`. Returns whether they have sent the view back, in its checkpoint.
    fn follow_corrections(&mut self, shared: &Shared, newest: Offset) -> SqlResult<bool> {
        let (known, cursor) = (self.rework.known, self.cursor());
        if cursor < known {
            return Ok(false);
        }
        self.rework.known = newest;
        let reader = &shared.reader.corrected_up_to(newest);
        let corrected = self.input.corrected(reader, (known, newest))?;
        let Some(corrected) = corrected.filter(|_| cursor > 0 && !self.view.publishes) else { return Ok(false) };

        let evicted = reader.evicted_up_to()?;
        let complete_from = self.input.complete_from(reader)?;
        if cursor < evicted {
            self.input.losses.add(complete_from, &[]);
            self.rework.was_overtaken = true;
        }
        let id = self.view.id;
        let starts = self.starts();
        match self.rework.remedy(&self.view.plan, corrected, complete_from, starts, &mut self.input.losses) {
            Remedy::None => return Ok(false),
            Remedy::StartOver => {
                self.view.visible.lock().withdraw();
                shared.file.forget(id)?;
            }
            Remedy::RedoFrom(from) => {
                let losses = std::mem::take(&mut self.input.losses);
                self.input = StreamInput::new(new_flow(shared, &self.view), evicted, false);
                self.input.losses = losses;
                self.rework = self.rework.keeping(from, cursor);
                let flow = self.save_flow();
                shared.file.commit(|writer| {
                    self.write_rows(writer)?;
                    self.view.visible.lock().withdraw();
                    writer.drop_windows(id, from..Time::MAX)?;
                    self.write_state(writer, writer.row_bytes(id)?, &flow)
                })?;
            }
        }
        Ok(true)
    }

    /// Goes over events whose rows are published already.
    fn replay_published(&mut self, shared: &Shared, published: PublishCursor) -> SqlResult {
        let input = &mut self.input;
        let discard = &mut |_: Record<'_>| Ok(());
        if input.cursor < published.offset {
            input.step(&shared.reader, published.offset.min(input.cursor + step_size::EVENTS_MAX), discard)?;
        }
        if input.cursor >= published.offset {
            input.flow.close_due(Time(published.passed_ns), discard)?;
            self.replays_to = None;
        }
        Ok(input.flow.flush(discard)?)
    }

    pub fn is_behind(&self, newest: Offset) -> bool {
        self.replays_to.is_some() || self.cursor() < newest
    }

    fn step_end(&self, newest: Offset) -> Offset {
        let cursor = self.cursor();
        let end = newest.min(self.rework.step_end(cursor)).min(self.view.step_size.lock().end(cursor)).max(cursor);
        // A batch is backfill or it is not, so no step crosses the view's definition.
        let backfill_end = self.view.defined_at.saturating_sub(1);
        if self.view.publishes && cursor < backfill_end { end.min(backfill_end) } else { end }
    }

    fn advance(&mut self, shared: &Shared, now: Now, newest: Offset) -> SqlResult<StepOutcome> {
        let start = self.cursor();
        let end = self.step_end(newest);
        let was_complete_from = self.input.losses.complete_from;
        let reader = &shared.reader.corrected_up_to(self.rework.known);
        let RunningView { view, input, publisher, allowance, unstored_memory_bytes, .. } = self;
        let mut changes = Changes::new();
        let mut output_bytes = 0;
        let mut is_too_long = false;
        let out = &mut |record: Record<'_>| {
            match publisher {
                Some(publisher) => output_bytes = publisher.take(record)?,
                None => output_bytes += add_change(&mut changes, record, view.plan.windowed),
            }
            is_too_long = output_bytes > step_size::OUTPUT_BYTES_MAX && end > start + 1;
            if is_too_long { Err(Halt::Enough) } else { allowance.cover(*unstored_memory_bytes + output_bytes) }
        };
        let mut feed = || -> SqlResult {
            if start < end {
                input.step(reader, end, out)?;
            }
            if input.cursor >= newest {
                input.flow.pass_time(now.wall, out)?;
            }
            Ok(input.flow.flush(out)?)
        };
        let fed = feed();
        if is_too_long {
            view.step_size.lock().shorten(start, end);
            return Ok(StepOutcome::Restart);
        }
        fed?;
        view.step_size.lock().adapt(start, input.cursor, output_bytes);
        if let Some(publisher) = publisher {
            let time_passed_until = (input.cursor >= newest).then_some(now.wall);
            publisher.store(shared, input.cursor, time_passed_until)?;
        }
        self.rework.was_overtaken |= start > 0 && self.input.losses.complete_from > was_complete_from;
        let changes = self.rework.spare_kept(changes, start, &mut self.input.losses);
        self.show(changes, now);
        self.allowance.cover(self.unstored_memory_bytes)?;
        Ok(StepOutcome::Taken)
    }

    fn show(&mut self, changes: Changes, now: Now) {
        for ((start, _), _) in changes.iter().filter(|(_, row)| row.is_some()) {
            let (first, last) = self.header.starts.unwrap_or((*start, *start));
            self.header.starts = Some((first.min(*start), last.max(*start)));
        }
        // A view that was trimmed by a clock that was ahead must take the present's windows again.
        self.cutoff = self.header.trimmed_to.filter(|cutoff| *cutoff <= now.wall);
        self.apply_retention(now);
        let mut visible = self.view.visible.lock();
        for ((_, key), row) in changes.iter().filter(|(key, _)| !visible.unstored.contains_key(key)) {
            let row = row.as_deref().unwrap_or_default();
            self.unstored_bytes += stored_bytes(key, row);
            self.unstored_memory_bytes += ENTRY_BYTES + key.len() + row.len();
        }
        visible.add(changes);
        visible.offset = Some(self.input.cursor);
        visible.stored_offset = self.header.offset;
        visible.stored_bytes = self.header.row_bytes + self.state_bytes;
        visible.last_error = None;
        visible.cutoff = self.cutoff;
        visible.losses = self.input.losses.clone();
        visible.losses.late = self.input.flow.late();
        self.source.gauge("late", visible.losses.late);
        self.source.gauge("offset", self.input.cursor);
        self.source.set_state(if self.breaks_retention { State::Degraded } else { State::Up });
        self.view.moved.notify_all();
    }

    fn apply_retention(&mut self, now: Now) {
        let Some(retention_ns) = self.view.retention_ns else { return };
        let present = self.clock.advance(now, retention_ns);
        // Windows from now on are whole, whatever a clock that was ahead has dropped.
        if let Some(believed) = self.clock.believed() {
            let complete_from = &mut self.input.losses.complete_from;
            *complete_from = complete_from.map(|from| from.min(believed));
        }
        if let Some((_, newest_start)) = self.header.starts {
            // One clock that runs ahead must not cost the other sensors their rows.
            self.raise_cutoff(Time(newest_start.min(present).0.saturating_sub(retention_ns)));
        }
    }

    fn raise_cutoff(&mut self, cutoff: Time) {
        if self.header.starts.is_some_and(|(first, _)| first < cutoff) {
            self.cutoff = self.cutoff.max(Some(cutoff));
            self.input.losses.add(Some(cutoff), &[]);
        }
    }

    /// The events that a crash would make it go over again.
    pub fn unstored_events(&self) -> u64 {
        assert!(self.header.offset <= self.cursor(), "a view starts at its checkpoint and only moves on");
        self.cursor() - self.header.offset
    }

    pub fn is_stored(&self) -> bool {
        self.header.offset == self.cursor() && self.unstored_bytes == 0
    }

    /// Its operators' state, in stored form.
    pub fn save_flow(&mut self) -> Vec<u8> {
        let mut state = Vec::new();
        self.input.flow.save(&mut state);
        self.state_bytes = state.len() as u64;
        state
    }

    /// What its state takes of `views_size`. Each checkpoint writes it anew, beside the old.
    pub fn state_room(&self) -> u64 {
        2 * self.state_bytes
    }

    /// Writes the rows that have changed. It may commit them.
    pub fn write_rows(&self, writer: &mut FileWriter<'_>) -> Result<(), TableError> {
        let unstored = self.view.visible.lock().unstored.clone();
        writer.set_rows(self.view.id, &unstored, self.cutoff)
    }

    /// Drops the windows that it no longer shows.
    pub fn drop_expired(&self, writer: &mut FileWriter<'_>) -> Result<(), TableError> {
        self.cutoff.map_or(Ok(()), |cutoff| writer.drop_windows(self.view.id, Time::MIN..cutoff))
    }

    /// Gives up the windows before `cutoff`, to make room.
    pub fn trim_to(&mut self, cutoff: Time) {
        self.raise_cutoff(cutoff);
        self.header.trimmed_to = self.cutoff;
        // Before the commit, so that no query finds rows missing without being told.
        let mut visible = self.view.visible.lock();
        visible.cutoff = self.cutoff;
        visible.losses.complete_from = self.input.losses.complete_from;
    }

    /// Of its oldest and its newest window.
    fn starts(&self) -> Option<(Time, Time)> {
        self.header.starts.map(|(first, last)| (first.max(self.cutoff.unwrap_or(first)), last))
    }

    /// Says whether `views_size` is too small for it. `used_bytes` is what all views take.
    pub fn report_shortage(&mut self, room: Room, used_bytes: u64) {
        let Some(starts) = self.starts() else { return };
        let holding = Holding {
            row_bytes: self.header.row_bytes,
            starts,
            is_trimmed: self.cutoff.is_some() && self.header.trimmed_to == self.cutoff,
            retention_ns: self.view.retention_ns,
        };
        let shortage = room.shortage(holding, used_bytes);
        let broken = shortage.as_ref().filter(|shortage| shortage.breaks_retention);
        if let Some(shortage) = broken.filter(|_| !self.breaks_retention) {
            self.source.error(&shortage.message);
            self.source.set_state(State::Degraded);
        }
        self.breaks_retention = broken.is_some();
        self.view.visible.lock().shortage = shortage;
    }

    pub fn write_state(&self, writer: &mut FileWriter<'_>, row_bytes: u64, flow: &[u8]) -> Result<(), TableError> {
        let header = CheckpointHeader { offset: self.cursor(), row_bytes, ..self.header };
        let mut state = (header, self.input.losses.clone()).to_bytes();
        state.extend_from_slice(flow);
        self.clock.put(&mut state);
        self.rework.put(&mut state);
        writer.set_state(self.view.id, state)
    }

    pub fn committed(&mut self, row_bytes: u64) {
        self.header.offset = self.cursor();
        self.header.row_bytes = row_bytes;
        self.unstored_bytes = 0;
        let mut visible = self.view.visible.lock();
        visible.unstored = Arc::default();
        visible.stored_offset = self.header.offset;
        visible.stored_bytes = row_bytes + self.state_bytes;
        drop(visible);
        self.unstored_memory_bytes = 0;
        self.allowance = self.allowance.another();
    }
}

fn new_flow(shared: &Shared, view: &MaterializedView) -> Flow {
    Flow::new(view.plan.clone(), Mode::View, VIEW_STATE_BYTES_MAX, shared.allowance(Purpose::Views))
}

/// Returns the memory that it takes, if it is the first change to its row.
fn add_change(changes: &mut Changes, record: Record<'_>, is_windowed: bool) -> usize {
    let start = record.key.last().and_then(Value::time).filter(|_| is_windowed).unwrap_or_default();
    let key = record.key.to_vec().to_bytes();
    let row = record.row.map(|row| stored_row(&key, &row.to_vec()));
    let bytes = ENTRY_BYTES + key.len() + row.as_ref().map_or(0, Vec::len);
    let earlier = changes.insert((start, key), row);
    if earlier.is_none() { bytes } else { 0 }
}
