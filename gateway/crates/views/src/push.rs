//! Push queries: a flow that is fed whenever its client is ready for more, so nothing queues up for a slow one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_memory::Purpose;
use millrace_model::{Gap, Offset, Span, Time};
use millrace_sql::{
    self as sql, Allowance, Flow, Halt, Mode, Record, Relation, Row, Select, StatementError, Stored, Type,
    printed_row_bytes, row_bytes,
};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{SqlError, SqlResult};
use crate::limits::{PUSH_QUERIES_MAX, QUERY_STATE_BYTES_MAX, watchdog};
use crate::shared::Shared;
use crate::stream_input::StreamInput;
use crate::table::{Key, Losses, Table, heading, names_bytes};
use crate::table_input::{TableCursor, TableInput};
use crate::views::Views;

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
    Stream(Box<StreamInput>),
    /// With a cursor for each source.
    Tables(Box<Flow>, Vec<TableCursor>),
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
        let size = |row: Option<&[_]>| row_bytes(key) + row.map_or(0, printed_row_bytes);
        if let Some(earlier) = self.changes.remove(key) {
            self.waiting_bytes -= size(earlier.as_deref());
        }
        match row {
            Some(row) if !self.is_table => self.rows.push((stamp.offset, row.to_vec())),
            None if !self.sent.contains_key(key) => return Ok(()),
            _ => drop(self.changes.insert(key.to_vec(), row.map(<[_]>::to_vec))),
        }
        self.waiting_bytes += size(row);
        let too_large = self.waiting_bytes + self.sent_bytes > QUERY_STATE_BYTES_MAX;
        if too_large { Err(Halt::state(QUERY_STATE_BYTES_MAX)) } else { self.cover() }
    }

    /// The changes that differ from what the client has. They count as sent from here on.
    fn drain_changes(&mut self) -> Vec<(Row, Option<Row>)> {
        self.waiting_bytes = 0;
        let mut differing = Vec::new();
        for (key, row) in std::mem::take(&mut self.changes) {
            let before = self.sent.remove(&key);
            if before.is_some() {
                self.sent_bytes -= row_bytes(&key);
            }
            let hash = row.as_ref().map(|row| xxh3_64(&row.to_bytes()));
            if let Some(hash) = hash {
                self.sent.insert(key.clone(), hash);
                self.sent_bytes += row_bytes(&key);
            }
            if before != hash {
                differing.push((key, row));
            }
        }
        differing
    }
}

pub struct Push {
    pub columns: Vec<(String, Type)>,
    shared: Arc<Shared>,
    input: Input,
    outbox: Outbox,
    cursor: Offset,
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
        let shared = &*self.shared;
        let definitions = self.definitions()?;
        let now = Time::now();
        let plan = Arc::new(sql::plan(select, &definitions.catalog, sql::Clock::new(now, &shared.reader.timezone()))?);
        if let Some(reason) = plan.why_not_continuous() {
            return Err(StatementError::new(0, reason).into());
        }
        let busy = |_| SqlError::Busy(format!("{PUSH_QUERIES_MAX} push queries are running, which is the limit"));
        let slot = self.push_slots.clone().try_acquire_owned().map_err(busy)?;
        let mut flow = Flow::new(plan.clone(), Mode::Push, QUERY_STATE_BYTES_MAX, shared.allowance(Purpose::Queries));
        flow.interrupt_with(watchdog(cancel));

        let mut outbox = Outbox::new(&plan, flow.another_allowance());
        let mut losses = Losses::default();
        let out = &mut |record: Record<'_>| if plan.is_table { outbox.take(record) } else { Ok(()) };
        let mut cursor = shared.reader.offset()?;
        let input = if !plan.reads_stream() {
            let whole = |index| {
                TableInput { shared, flow: &mut flow, index, losses: &mut losses, out }.whole(
                    &definitions,
                    cursor,
                    true,
                )
            };
            let mut cursors = (0..plan.sources.len()).rev().map(whole).collect::<SqlResult<Vec<_>>>()?;
            cursors.reverse();
            flow.flush(out)?;
            Input::Tables(flow.into(), cursors)
        } else if plan.needs_history() {
            let mut input = StreamInput::new(flow, 0, !plan.is_table);
            input.catch_up(&shared.reader, (now, cursor), out)?;
            input.flow.flush(out)?;
            losses = std::mem::take(&mut input.losses);
            Input::Stream(input.into())
        } else {
            let input = StreamInput::from_now(flow, &shared.reader)?;
            cursor = input.cursor;
            Input::Stream(input.into())
        };

        let standing = outbox.drain_changes().into_iter().filter_map(|(key, row)| Some((Key(key), row?)));
        let (keys, rows) = standing.unzip();
        let table =
            Table { keys: Some(keys), ..losses.answer(shared.reader.stream_id()?, cursor, heading(&plan), rows) };
        let push = Push {
            columns: heading(&plan),
            shared: self.shared.clone(),
            input,
            outbox,
            cursor,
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
        let moved = self.shared.reader.moved_past(self.cursor);
        if self.polls { timeout(TIMER_INTERVAL, moved).await.unwrap_or_default() } else { moved.await }
    }

    /// What has happened since the last step, which may be nothing. It blocks, and an error ends the query.
    pub fn step(&mut self) -> Result<Vec<Update>, SqlError> {
        let shared = &*self.shared;
        let started = Instant::now();
        // The clock first: time may pass only up to a moment whose events have all been read.
        let now = Time::now();
        let newest = shared.reader.offset()?;
        let mut updates = Vec::new();
        let out = &mut |record: Record<'_>| self.outbox.take(record);
        match &mut self.input {
            Input::Stream(input) => {
                input.flow.interrupt_with(watchdog(&self.cancel));
                if input.flow.plan().needs_history()
                    && input.corrected(&shared.reader, (self.cursor, newest))?.is_some()
                {
                    return Err(SqlError::Busy(
                        "readings that the query has counted were corrected: run it again".to_owned(),
                    ));
                }
                input.step(&shared.reader.corrected_up_to(newest), newest.min(self.cursor + STEP_EVENTS_MAX), out)?;
                if input.cursor == newest {
                    input.flow.pass_time(now, out)?;
                }
                input.flow.flush(out)?;
                let Losses { complete_from, gaps, .. } = std::mem::take(&mut input.losses);
                let evicted =
                    complete_from.map(|time| Gap::new(self.cursor + 1, input.cursor, Span::between(None, Some(time))));
                updates.extend(evicted.into_iter().chain(gaps).map(Update::Gap));
                self.cursor = input.cursor;
            }
            Input::Tables(flow, cursors) => {
                flow.interrupt_with(watchdog(&self.cancel));
                for (index, cursor) in cursors.iter_mut().enumerate().rev() {
                    TableInput { shared, flow, index, losses: &mut Losses::default(), out }.changes(cursor, newest)?;
                }
                flow.flush(out)?;
                self.cursor = newest;
            }
        }
        // A query that is costly rests longer, so that many of them cannot take a core.
        let rest = if self.outbox.is_table { TABLE_REST } else { STREAM_REST };
        if self.cursor == newest {
            self.not_before = started + rest.max(started.elapsed() * 4).min(Duration::from_secs(1));
        }
        let mut rows = std::mem::take(&mut self.outbox.rows);
        rows.truncate(usize::try_from(self.rows_left).unwrap_or(usize::MAX));
        self.rows_left -= rows.len() as u64;
        updates.extend(rows.into_iter().map(|(offset, row)| Update::Row(offset, row)));
        let changes = self.outbox.drain_changes();
        updates.extend(changes.into_iter().map(|(key, row)| Update::Change(self.cursor, Key(key), row)));
        Ok(updates)
    }
}
