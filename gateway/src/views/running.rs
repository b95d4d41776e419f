//! One kept view on the keeper's thread: its flow, and what of it is in the file.

use std::sync::Arc;

use super::error::Done;
use super::file::{Writing, stored_bytes, stored_row};
use super::follower::Follower;
use super::kept::{Changes, Kept};
use super::publish::Publisher;
use super::{Shared, VIEW_STATE_BYTES_MAX, watchdog};
use crate::model::{Offset, Time};
use crate::sql::{Flow, Halt, Mode, Record, Stored, Value, stored_fields};
use crate::status::{Source, SourceKind, State};
use crate::tables::TableError;

/// The most events in one step, after which the other views have their turn.
const STEP_EVENTS_MAX: u64 = 1 << 18;

/// What is stored with a view's state.
#[derive(Clone, Copy, Default)]
pub(super) struct Ledger {
    pub offset: Offset,
    pub row_bytes: u64,
    /// The first and last start of a window that there has ever been.
    starts: Option<(Time, Time)>,
    floor: Option<Time>,
}
stored_fields!(Ledger: offset, row_bytes, starts, floor);

pub(super) struct Running {
    pub kept: Arc<Kept>,
    pub source: Arc<Source>,
    follower: Follower,
    publisher: Option<Publisher>,
    /// Its `offset` and `row_bytes` are those of the last checkpoint.
    pub ledger: Ledger,
    /// About what the rows changed since then will take.
    pub fresh_bytes: u64,
    pub state_bytes: u64,
}

impl Running {
    /// From its last checkpoint, or else from the start of what is retained.
    pub fn start(shared: &Shared, kept: &Arc<Kept>) -> Done<Running> {
        kept.shown.lock().withdraw();
        let mut flow = Flow::new(kept.plan.clone(), Mode::View, VIEW_STATE_BYTES_MAX);
        let newest = shared.reader.offset()?;
        let stored = shared.file.state(kept.id, |input| {
            let (ledger, losses): (Ledger, _) = Stored::get(input)?;
            flow.load(input)?;
            // The stream can be shorter only if damage has taken its end.
            (ledger.offset <= newest).then_some((ledger, losses)).ok_or(crate::stream::codec::Corrupt)
        });
        let (ledger, losses) = stored?.unwrap_or_default();
        let mut follower = Follower::new(flow, ledger.offset, kept.publishes);
        follower.losses = losses;
        let source = shared.status.source(SourceKind::View, &kept.name);
        let inlet = kept.publishes.then(|| shared.engine.ingest().inlet(source.clone(), u64::MAX));
        let publisher = inlet.map(|inlet| Publisher::new(inlet, &kept.plan, kept.defined_at));
        Ok(Running { kept: kept.clone(), source, follower, publisher, ledger, fresh_bytes: 0, state_bytes: 0 })
    }

    pub fn position(&self) -> Offset {
        self.follower.position
    }

    /// Moves towards `newest`, which was read after `now`. After an error it must be started again.
    pub fn step(&mut self, shared: &Shared, (now, newest): (Time, Offset)) -> Done {
        let Running { kept, follower, publisher, .. } = self;
        let (mut changes, mut refusal) = (Changes::new(), None);
        let out = &mut |record: Record<'_>| {
            if let Some(publisher) = publisher {
                refusal = publisher.take(shared, record).err();
                return if refusal.is_some() { Err(Halt::Cancelled) } else { Ok(()) };
            }
            let start = record.key.last().and_then(Value::time).filter(|_| kept.plan.windowed).unwrap_or_default();
            let key = record.key.to_vec().to_bytes();
            let row = record.row.map(|row| stored_row(&key, &row.to_vec()));
            changes.insert((start, key), row);
            if changes.len() as u64 > 8 * STEP_EVENTS_MAX { Err(Halt::state(VIEW_STATE_BYTES_MAX)) } else { Ok(()) }
        };
        follower.flow.interrupt_with(watchdog(&shared.stop));
        let mut advance = || -> Done {
            if follower.position < newest {
                follower.step(&shared.reader, newest.min(follower.position + STEP_EVENTS_MAX), out)?;
            }
            if follower.position >= newest {
                follower.flow.pass_time(now, out)?;
            }
            Ok(follower.flow.flush(out)?)
        };
        advance().map_err(|error| refusal.unwrap_or(error))?;
        self.publisher.iter_mut().try_for_each(|publisher| publisher.store(shared))?;
        self.show(changes, now);
        Ok(())
    }

    fn show(&mut self, changes: Changes, now: Time) {
        for ((start, _), _) in changes.iter().filter(|(_, row)| row.is_some()) {
            let (first, last) = self.ledger.starts.unwrap_or((*start, *start));
            self.ledger.starts = Some((first.min(*start), last.max(*start)));
        }
        if let Some(((_, last), retention)) = self.ledger.starts.zip(self.kept.retention_ns) {
            // One clock that runs ahead must not cost the other sensors their rows.
            self.raise_floor(Time(last.min(now).0.saturating_sub(retention)));
        }
        let mut shown = self.kept.shown.lock();
        let new = changes.iter().filter(|(key, _)| !shown.fresh.contains_key(key));
        self.fresh_bytes +=
            new.map(|((_, key), row)| stored_bytes(key, row.as_deref().unwrap_or_default())).sum::<u64>();
        shown.add(changes);
        (shown.offset, shown.trouble, shown.floor) = (Some(self.follower.position), None, self.ledger.floor);
        shown.losses = self.follower.losses.clone();
        shown.losses.late = self.follower.flow.late();
        self.source.gauge("late", shown.losses.late);
        self.source.gauge("offset", self.follower.position);
        self.source.set_state(State::Up);
        self.kept.moved.notify_all();
    }

    fn raise_floor(&mut self, floor: Time) {
        if self.ledger.starts.is_some_and(|(first, _)| first < floor) {
            self.ledger.floor = self.ledger.floor.max(Some(floor));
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
        let dropped = self.ledger.floor.map_or(Ok(0), |floor| writing.drop_before(id, floor))?;
        let growth = writing.set_rows(id, &fresh, self.ledger.floor)?;
        Ok(self.ledger.row_bytes.saturating_add_signed(growth).saturating_sub(dropped))
    }

    /// Drops its oldest windows to free about `bytes`, and returns how many went.
    pub fn trim(&mut self, writing: &mut Writing<'_>, bytes: u64) -> Result<u64, TableError> {
        let Some(floor) = writing.floor_to_free(self.kept.id, bytes)? else { return Ok(0) };
        self.raise_floor(floor);
        // Before the commit, so that no query finds rows missing without being told.
        let mut shown = self.kept.shown.lock();
        (shown.floor, shown.losses.complete_from) = (self.ledger.floor, self.follower.losses.complete_from);
        drop(shown);
        writing.drop_before(self.kept.id, floor)
    }

    pub fn write_state(&self, writing: &mut Writing<'_>, row_bytes: u64, flow: &[u8]) -> Result<(), TableError> {
        let ledger = Ledger { offset: self.position(), row_bytes, ..self.ledger };
        let mut state = (ledger, self.follower.losses.clone()).to_bytes();
        state.extend_from_slice(flow);
        writing.set_state(self.kept.id, state)
    }

    pub fn committed(&mut self, row_bytes: u64) {
        (self.ledger.offset, self.ledger.row_bytes, self.fresh_bytes) = (self.position(), row_bytes, 0);
        self.kept.shown.lock().fresh = Arc::default();
    }
}
