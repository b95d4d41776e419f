//! One kept view on the keeper's thread: its flow, and what of it is in the file.

use std::sync::Arc;

use millrace_memory::Purpose;
use millrace_model::codec::{Corrupt, Decoded, Input};
use millrace_model::{Offset, Time};
use millrace_sql::{Allowance, Flow, Halt, Mode, Record, Stored, Value, stored_fields};
use millrace_status::{Source, SourceKind, State};
use millrace_store::tables::TableError;

use super::error::Done;
use super::file::{Writing, stored_bytes, stored_row};
use super::follower::Follower;
use super::kept::{Changes, ENTRY_BYTES, MaterializedView};
use super::publish::{Cursor, Publisher};
use super::retention::{Now, RetentionClock};
use super::table::Losses;
use super::{Shared, VIEW_STATE_BYTES_MAX, stride, watchdog};

/// What is stored with a view's state.
#[derive(Clone, Copy, Default)]
pub(super) struct Ledger {
    pub offset: Offset,
    pub row_bytes: u64,
    /// The first and last start of a window that there has ever been.
    starts: Option<(Time, Time)>,
    /// Windows that start earlier were dropped to make room.
    trimmed_to: Option<Time>,
}
stored_fields!(Ledger: offset, row_bytes, starts, trimmed_to);

/// All that a checkpoint holds beside the rows and the flow's state.
#[derive(Default)]
struct Checkpoint {
    ledger: Ledger,
    losses: Losses,
    clock: RetentionClock,
}

impl Checkpoint {
    fn load(mut input: Input<'_>, flow: &mut Flow, newest: Offset) -> Decoded<Checkpoint> {
        let (ledger, losses): (Ledger, Losses) = Stored::get(&mut input)?;
        flow.load(&mut input)?;
        // Earlier releases stored no clock.
        let clock = if input.is_empty() { RetentionClock::default() } else { Stored::get(&mut input)? };
        // The stream can be shorter only if damage has taken its end.
        (ledger.offset <= newest).then_some(Checkpoint { ledger, losses, clock }).ok_or(Corrupt)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stepped {
    Taken,
    /// The step gave too much. The view must be started again, and then takes shorter ones.
    TooLong,
}

pub(super) struct Running {
    pub kept: Arc<MaterializedView>,
    pub source: Arc<Source>,
    follower: Follower,
    publisher: Option<Publisher>,
    /// A published view's cursor, while the view has yet to regain the state that it had there.
    regains: Option<Cursor>,
    /// Its `offset` and `row_bytes` are those of the last checkpoint.
    pub ledger: Ledger,
    clock: RetentionClock,
    /// Windows that start earlier are not shown, and go at the next checkpoint. It falls if a clock was wrong.
    floor: Option<Time>,
    /// About what the rows changed since the last checkpoint will take on disk, and what they take in memory.
    pub fresh_bytes: u64,
    pub fresh_memory_bytes: usize,
    /// For those rows, and for what a step gives.
    allowance: Allowance,
    pub state_bytes: u64,
}

impl Running {
    /// From its last checkpoint, or else from the start of what is retained.
    pub fn start(shared: &Shared, kept: &Arc<MaterializedView>) -> Done<Running> {
        kept.shown.lock().withdraw();
        let new_flow =
            || Flow::new(kept.plan.clone(), Mode::View, VIEW_STATE_BYTES_MAX, shared.allowance(Purpose::Views));
        let mut flow = new_flow();
        let newest = shared.reader.offset()?;
        let checkpoint = match shared
            .file
            .state(kept.id)?
            .map(|state| Checkpoint::load(Input(&state), &mut flow, newest))
        {
            None => Checkpoint::default(),
            Some(Ok(checkpoint)) => checkpoint,
            Some(Err(Corrupt)) => {
                tracing::warn!(view = kept.name, "its checkpoint does not fit: it is rebuilt from what is retained");
                shared.file.forget(kept.id)?;
                flow = new_flow();
                Checkpoint::default()
            }
        };
        flow.cover_state()?;
        let mut follower = Follower::new(flow, checkpoint.ledger.offset, kept.publishes);
        follower.losses = checkpoint.losses;
        let source = shared.status.source(SourceKind::View, &kept.name);
        let publisher = kept.publishes.then(|| Publisher::open(shared, kept, source.clone())).transpose()?;
        let cursor = publisher.as_ref().map(|publisher| publisher.cursor);
        Ok(Running {
            kept: kept.clone(),
            source,
            regains: cursor.filter(|cursor| cursor.offset >= follower.position),
            follower,
            publisher,
            ledger: checkpoint.ledger,
            clock: checkpoint.clock,
            floor: None,
            fresh_bytes: 0,
            fresh_memory_bytes: 0,
            allowance: shared.allowance(Purpose::Views),
            state_bytes: 0,
        })
    }

    pub fn position(&self) -> Offset {
        self.follower.position
    }

    /// Moves towards `newest`, which was read after `now`. After an error it must be started again.
    pub fn step(&mut self, shared: &Shared, now: Now, newest: Offset) -> Done<Stepped> {
        #[cfg(test)]
        assert!(!self.kept.panics.load(std::sync::atomic::Ordering::SeqCst), "a bug in a view");
        self.follower.flow.interrupt_with(watchdog(&shared.stop));
        match self.regains {
            Some(cursor) => self.regain(shared, cursor).map(|()| Stepped::Taken),
            None => self.advance(shared, now, newest),
        }
    }

    /// Goes over events whose rows are published already.
    fn regain(&mut self, shared: &Shared, cursor: Cursor) -> Done {
        let follower = &mut self.follower;
        let discard = &mut |_: Record<'_>| Ok(());
        if follower.position < cursor.offset {
            follower.step(&shared.reader, cursor.offset.min(follower.position + stride::EVENTS_MAX), discard)?;
        }
        if follower.position >= cursor.offset {
            follower.flow.close_due(Time(cursor.passed_ns), discard)?;
            self.regains = None;
        }
        Ok(follower.flow.flush(discard)?)
    }

    pub fn is_behind(&self, newest: Offset) -> bool {
        self.regains.is_some() || self.position() < newest
    }

    fn step_end(&self, newest: Offset) -> Offset {
        let position = self.position();
        let end = newest.min(self.kept.stride.lock().end(position)).max(position);
        // A batch is history or it is not.
        let history_end = self.kept.defined_at.saturating_sub(1);
        if self.kept.publishes && position < history_end { end.min(history_end) } else { end }
    }

    fn advance(&mut self, shared: &Shared, now: Now, newest: Offset) -> Done<Stepped> {
        let start = self.position();
        let end = self.step_end(newest);
        let Running { kept, follower, publisher, allowance, fresh_memory_bytes, .. } = self;
        let mut changes = Changes::new();
        let mut output_bytes = 0;
        let mut is_too_long = false;
        let out = &mut |record: Record<'_>| {
            match publisher {
                Some(publisher) => output_bytes = publisher.take(record)?,
                None => output_bytes += add_change(&mut changes, record, kept.plan.windowed),
            }
            is_too_long = output_bytes > stride::OUTPUT_BYTES_MAX && end > start + 1;
            if is_too_long { Err(Halt::Enough) } else { allowance.cover(*fresh_memory_bytes + output_bytes) }
        };
        let mut feed = || -> Done {
            if start < end {
                follower.step(&shared.reader, end, out)?;
            }
            if follower.position >= newest {
                follower.flow.pass_time(now.wall, out)?;
            }
            Ok(follower.flow.flush(out)?)
        };
        let fed = feed();
        if is_too_long {
            kept.stride.lock().shorten(start, end);
            return Ok(Stepped::TooLong);
        }
        fed?;
        kept.stride.lock().adapt(start, follower.position, output_bytes);
        if let Some(publisher) = publisher {
            publisher.store(shared, follower.position, (follower.position >= newest).then_some(now.wall))?;
        }
        self.show(changes, now);
        self.allowance.cover(self.fresh_memory_bytes)?;
        Ok(Stepped::Taken)
    }

    fn show(&mut self, changes: Changes, now: Now) {
        for ((start, _), _) in changes.iter().filter(|(_, row)| row.is_some()) {
            let (first, last) = self.ledger.starts.unwrap_or((*start, *start));
            self.ledger.starts = Some((first.min(*start), last.max(*start)));
        }
        // A view that was trimmed by a clock that was ahead must take the present's windows again.
        self.floor = self.ledger.trimmed_to.filter(|floor| *floor <= now.wall);
        self.apply_retention(now);
        let mut shown = self.kept.shown.lock();
        for ((_, key), row) in changes.iter().filter(|(key, _)| !shown.fresh.contains_key(key)) {
            let row = row.as_deref().unwrap_or_default();
            self.fresh_bytes += stored_bytes(key, row);
            self.fresh_memory_bytes += ENTRY_BYTES + key.len() + row.len();
        }
        shown.add(changes);
        shown.offset = Some(self.follower.position);
        shown.trouble = None;
        shown.floor = self.floor;
        shown.losses = self.follower.losses.clone();
        shown.losses.late = self.follower.flow.late();
        self.source.gauge("late", shown.losses.late);
        self.source.gauge("offset", self.follower.position);
        self.source.set_state(State::Up);
        self.kept.moved.notify_all();
    }

    fn apply_retention(&mut self, now: Now) {
        let Some(retention_ns) = self.kept.retention_ns else { return };
        let present = self.clock.advance(now, retention_ns);
        // Windows from now on are whole, whatever a clock that was ahead has dropped.
        if let Some(believed) = self.clock.believed() {
            let complete_from = &mut self.follower.losses.complete_from;
            *complete_from = complete_from.map(|from| from.min(believed));
        }
        if let Some((_, newest_start)) = self.ledger.starts {
            // One clock that runs ahead must not cost the other sensors their rows.
            self.raise_floor(Time(newest_start.min(present).0.saturating_sub(retention_ns)));
        }
    }

    fn raise_floor(&mut self, floor: Time) {
        if self.ledger.starts.is_some_and(|(first, _)| first < floor) {
            self.floor = self.floor.max(Some(floor));
            self.follower.losses.add(Some(floor), &[]);
        }
    }

    pub fn is_stored(&self) -> bool {
        self.ledger.offset == self.position() && self.fresh_bytes == 0
    }

    /// Its operators' state, in stored form.
    pub fn save_flow(&mut self) -> Vec<u8> {
        let mut state = Vec::new();
        self.follower.flow.save(&mut state);
        self.state_bytes = state.len() as u64;
        state
    }

    /// Writes the rows that have changed, and returns what all its rows then take.
    pub fn write_rows(&self, writing: &mut Writing<'_>) -> Result<u64, TableError> {
        let (fresh, id) = (self.kept.shown.lock().fresh.clone(), self.kept.id);
        let dropped = self.floor.map_or(Ok(0), |floor| writing.drop_before(id, floor))?;
        let growth = writing.set_rows(id, &fresh, self.floor)?;
        Ok(self.ledger.row_bytes.saturating_add_signed(growth).saturating_sub(dropped))
    }

    /// Drops its oldest windows to free about `bytes`, and returns how many went.
    pub fn trim(&mut self, writing: &mut Writing<'_>, bytes: u64) -> Result<u64, TableError> {
        let Some(floor) = writing.floor_to_free(self.kept.id, bytes)? else { return Ok(0) };
        self.raise_floor(floor);
        self.ledger.trimmed_to = self.floor;
        // Before the commit, so that no query finds rows missing without being told.
        let mut shown = self.kept.shown.lock();
        (shown.floor, shown.losses.complete_from) = (self.floor, self.follower.losses.complete_from);
        drop(shown);
        writing.drop_before(self.kept.id, floor)
    }

    pub fn write_state(&self, writing: &mut Writing<'_>, row_bytes: u64, flow: &[u8]) -> Result<(), TableError> {
        let ledger = Ledger { offset: self.position(), row_bytes, ..self.ledger };
        let mut state = (ledger, self.follower.losses.clone()).to_bytes();
        state.extend_from_slice(flow);
        self.clock.put(&mut state);
        writing.set_state(self.kept.id, state)
    }

    pub fn committed(&mut self, row_bytes: u64) {
        (self.ledger.offset, self.ledger.row_bytes, self.fresh_bytes) = (self.position(), row_bytes, 0);
        self.kept.shown.lock().fresh = Arc::default();
        self.fresh_memory_bytes = 0;
        self.allowance = self.allowance.another();
    }
}

/// Returns the memory that it takes, if it is the first change to its row.
fn add_change(changes: &mut Changes, record: Record<'_>, is_windowed: bool) -> usize {
    let start = record.key.last().and_then(Value::time).filter(|_| is_windowed).unwrap_or_default();
    let key = record.key.to_vec().to_bytes();
    let row = record.row.map(|row| stored_row(&key, &row.to_vec()));
    let bytes = ENTRY_BYTES + key.len() + row.as_ref().map_or(0, Vec::len);
    changes.insert((start, key), row).map_or(bytes, |_| 0)
}
