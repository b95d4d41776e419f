//! Push queries: a flow that is fed whenever its client is ready for more, so nothing queues up for a slow one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_memory::Purpose;
use millrace_model::{Gap, Offset, Span, Time};
use millrace_sql::{
    self as sql, Allowance, Flow, Halt, Mistake, Mode, Record, Relation, Row, Select, Stored, Type, row_bytes,
};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::error::Done;
use super::follower::Follower;
use super::sources::{Feeding, Place};
use super::table::{Key, Losses, heading, names_bytes};
use super::{PUSH_QUERIES_MAX, QUERY_STATE_BYTES_MAX, Shared, SqlError, Table, Views, watchdog};

/// The most events that one step reads.
const STEP_EVENTS_MAX: u64 = 1 << 15;
/// A table's changes are merged for at least this long, and a stream's rows gathered.
const TABLE_REST: Duration = Duration::from_millis(50);
const STREAM_REST: Duration = Duration::from_millis(5);
/// How often time is let pass while the stream stands still.
const TIMER_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub enum Update {
    Snapshot(Box<Table>),
    Row(Offset, Row),
    /// Without a row it is a deletion.
    Change(Offset, Key, Option<Row>),
    Gap(Gap),
}

enum Input {
    Stream(Box<Follower>),
    /// With a place for each source.
    Tables(Box<Flow>, Vec<Place>),
}

/// What has come out of the flow and is not yet sent.
struct Outbox {
    is_table: bool,
    rows: Vec<(Offset, Row)>,
    changes: BTreeMap<Row, Option<Row>>,
    /// A hash of each row that the client has, so that what changes nothing is not sent.
    sent: BTreeMap<Row, u64>,
    waiting_bytes: usize,
    sent_bytes: usize,
    names_bytes: usize,
    /// It also covers the text of what was last given, until the client has taken that.
    allowance: Allowance,
}

impl Outbox {
    fn new(plan: &sql::Plan, allowance: Allowance) -> Outbox {
        Outbox {
            is_table: plan.is_table,
            rows: Vec::new(),
            changes: BTreeMap::new(),
            sent: BTreeMap::new(),
            waiting_bytes: 0,
            sent_bytes: 0,
            names_bytes: names_bytes(&heading(plan)),
            allowance,
        }
    }

    fn cover(&mut self) -> Result<(), Halt> {
        let text_bytes = self.waiting_bytes + (self.rows.len() + self.changes.len()) * self.names_bytes;
        self.allowance.cover(self.sent_bytes + self.waiting_bytes + text_bytes)
    }

    fn take(&mut self, Record { key, row, stamp }: Record<'_>) -> Result<(), Halt> {
        let size = |row: Option<&[_]>| row_bytes(key) + row.map_or(0, row_bytes);
        self.waiting_bytes -= self.changes.remove(key).map_or(0, |earlier| size(earlier.as_deref()));
        match row {
            Some(row) if !self.is_table => self.rows.push((stamp.offset, row.to_vec())),
            None if !self.sent.contains_key(key) => return Ok(()),
            _ => drop(self.changes.insert(key.to_vec(), row.map(<[_]>::to_vec))),
        }
        self.waiting_bytes += size(row);
        let too_large = self.waiting_bytes + self.sent_bytes > QUERY_STATE_BYTES_MAX;
        if too_large { Err(Halt::state(QUERY_STATE_BYTES_MAX)) } else { self.cover() }
    }

    fn drain_changes(&mut self) -> impl Iterator<Item = (Row, Option<Row>)> {
        self.waiting_bytes = 0;
        std::mem::take(&mut self.changes).into_iter().filter(|(key, row)| {
            let (before, hash) = (self.sent.remove(key), row.as_ref().map(|row| xxh3_64(&row.to_bytes())));
            self.sent.extend(hash.map(|hash| (key.clone(), hash)));
            self.sent_bytes =
                self.sent_bytes + hash.map_or(0, |_| row_bytes(key)) - before.map_or(0, |_| row_bytes(key));
            before != hash
        })
    }
}

pub struct Push {
    pub columns: Vec<(String, Type)>,
    shared: Arc<Shared>,
    input: Input,
    outbox: Outbox,
    position: Offset,
    /// Of a stream query's LIMIT.
    rows_left: u64,
    /// Whether it must look again even though the stream has not moved.
    polls: bool,
    not_before: Instant,
    cancel: CancellationToken,
    _slot: OwnedSemaphorePermit,
}

impl Views {
    /// Starts a push query, and gives a table's snapshot. It blocks.
    pub fn push(&self, select: &Select, cancel: &CancellationToken) -> Result<(Push, Option<Update>), SqlError> {
        let (shared, definitions, now) = (&*self.shared, self.shared.definitions()?, Time::now());
        let plan = Arc::new(sql::plan(select, &definitions.catalog, now)?);
        plan.why_not_continuous().map_or(Ok(()), |reason| Err(Mistake::new(0, reason)))?;
        let busy = |_| SqlError::Busy(format!("{PUSH_QUERIES_MAX} push queries are running, which is the limit"));
        let slot = shared.push_slots.clone().try_acquire_owned().map_err(busy)?;
        let mut flow = Flow::new(plan.clone(), Mode::Push, QUERY_STATE_BYTES_MAX, shared.allowance(Purpose::Queries));
        flow.interrupt_with(watchdog(cancel));

        let mut outbox = Outbox::new(&plan, flow.another_allowance());
        let mut losses = Losses::default();
        let out = &mut |record: Record<'_>| if plan.is_table { outbox.take(record) } else { Ok(()) };
        let mut position = shared.reader.offset()?;
        let input = if !plan.reads_stream() {
            let whole = |index| {
                Feeding { shared, flow: &mut flow, index, losses: &mut losses, out }.whole(&definitions, position, true)
            };
            let mut places = (0..plan.sources.len()).rev().map(whole).collect::<Done<Vec<_>>>()?;
            places.reverse();
            flow.flush(out)?;
            Input::Tables(flow.into(), places)
        } else if plan.needs_history() {
            let mut follower = Follower::new(flow, 0, !plan.is_table);
            follower.catch_up(&shared.reader, (now, position), out)?;
            follower.flow.flush(out)?;
            losses = std::mem::take(&mut follower.losses);
            Input::Stream(follower.into())
        } else {
            let follower = Follower::from_now(flow, &shared.reader)?;
            position = follower.position;
            Input::Stream(follower.into())
        };

        let (keys, rows) = outbox.drain_changes().filter_map(|(key, row)| Some((Key(key), row?))).unzip();
        let table =
            Table { keys: Some(keys), ..losses.answer(shared.reader.stream_id()?, position, heading(&plan), rows) };
        let push = Push {
            columns: heading(&plan),
            shared: self.shared.clone(),
            input,
            outbox,
            position,
            rows_left: plan.limit.unwrap_or(u64::MAX),
            polls: plan.has_timers() || plan.sources.iter().any(|source| matches!(source.relation, Relation::View(_))),
            not_before: Instant::now(),
            cancel: cancel.clone(),
            _slot: slot,
        };
        Ok((push, plan.is_table.then(|| Update::Snapshot(table.into()))))
    }
}

impl Push {
    /// Whether it has given all that its LIMIT asks for.
    pub fn is_over(&self) -> bool {
        self.rows_left == 0
    }

    /// Waits until [`Push::step`] may have something.
    pub async fn ready(&mut self) {
        // It only gives memory back here. If it could not, the next step would say so.
        let _ = self.outbox.cover();
        sleep_until(self.not_before).await;
        let moved = self.shared.reader.moved_past(self.position);
        if self.polls { timeout(TIMER_INTERVAL, moved).await.unwrap_or_default() } else { moved.await }
    }

    /// What has happened since the last step, which may be nothing. It blocks, and an error ends the query.
    pub fn step(&mut self) -> Result<Vec<Update>, SqlError> {
        let (shared, started, now) = (&*self.shared, Instant::now(), Time::now());
        let (newest, mut updates) = (shared.reader.offset()?, Vec::new());
        let out = &mut |record: Record<'_>| self.outbox.take(record);
        match &mut self.input {
            Input::Stream(follower) => {
                follower.flow.interrupt_with(watchdog(&self.cancel));
                follower.step(&shared.reader, newest.min(self.position + STEP_EVENTS_MAX), out)?;
                if follower.position == newest {
                    follower.flow.pass_time(now, out)?;
                }
                follower.flow.flush(out)?;
                let Losses { complete_from, gaps, .. } = std::mem::take(&mut follower.losses);
                let evicted = complete_from
                    .map(|time| Gap::new(self.position + 1, follower.position, Span::between(None, Some(time))));
                updates.extend(evicted.into_iter().chain(gaps).map(Update::Gap));
                self.position = follower.position;
            }
            Input::Tables(flow, places) => {
                flow.interrupt_with(watchdog(&self.cancel));
                for (index, place) in places.iter_mut().enumerate().rev() {
                    Feeding { shared, flow, index, losses: &mut Losses::default(), out }.changes(place, newest)?;
                }
                flow.flush(out)?;
                self.position = newest;
            }
        }
        // A query that is costly rests longer, so that many of them cannot take a core.
        let rest = if self.outbox.is_table { TABLE_REST } else { STREAM_REST };
        if self.position == newest {
            self.not_before = started + rest.max(started.elapsed() * 4).min(Duration::from_secs(1));
        }
        let rows = std::mem::take(&mut self.outbox.rows)
            .into_iter()
            .take(usize::try_from(self.rows_left).unwrap_or(usize::MAX));
        updates.extend(rows.inspect(|_| self.rows_left -= 1).map(|(offset, row)| Update::Row(offset, row)));
        updates.extend(self.outbox.drain_changes().map(|(key, row)| Update::Change(self.position, Key(key), row)));
        Ok(updates)
    }
}
