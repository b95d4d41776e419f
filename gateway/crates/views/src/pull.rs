//! Pull queries: flows fed once, to the end, and one page of what comes out.

use std::sync::Arc;

use millrace_memory::Purpose;
use millrace_model::codec::{Decoded, Input};
use millrace_model::{Gap, Offset, Time, TimeZone};
use millrace_sql::{Clock, Flow, Halt, Inputs, Output, Pull, Ranking, Row, Select, Stored, Value, stored_fields};
use millrace_store::query::{Page, PageToken, Reader};
use tokio_util::sync::CancellationToken;

use crate::catalog::Definitions;
use crate::error::{SqlError, SqlResult};
use crate::limits::{QUERY_STATE_BYTES_MAX, watchdog};
use crate::shared::Shared;
use crate::stream_input::StreamInput;
use crate::table::{Losses, Table, heading};
use crate::table_input::TableInput;
use crate::views::Views;

#[derive(Clone, Debug, Default)]
pub struct Paging {
    /// Left out, it is the statement's own LIMIT or the usual page.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// Later pages run the query again, with the first page's time and, over the stream, up to its offset.
#[derive(Default)]
struct PageStart {
    now: Time,
    offset: Offset,
    /// How many rows have been given, and the sort key of the last.
    earlier: Option<(u64, Row)>,
}
stored_fields!(PageStart: now, offset, earlier);

impl PageToken for PageStart {
    fn put_fields(&self, out: &mut Vec<u8>) {
        self.put(out);
    }

    fn get_fields(input: &mut Input<'_>) -> Decoded<PageStart> {
        PageStart::get(input)
    }
}

impl Views {
    /// It blocks.
    pub fn pull(&self, select: &Select, paging: &Paging, cancel: &CancellationToken) -> Result<Table, SqlError> {
        let reader = &self.shared.reader;
        let definitions = self.definitions()?;
        let PageStart { now, offset, earlier } = match &paging.cursor {
            Some(token) => PageStart::from_token(token)?,
            None => PageStart { now: Time::now(), offset: reader.offset()?, earlier: None },
        };
        let newest = reader.offset()?;
        let inputs = Store {
            shared: &self.shared,
            definitions: &definitions,
            now,
            stream_until: offset.min(newest),
            tables_from: newest,
            has_read_stream: false,
            losses: Losses::default(),
            watchdog: watchdog(cancel),
        };
        let allowance = || self.shared.allowance(Purpose::Queries);
        let mut pull = Pull::new(inputs, QUERY_STATE_BYTES_MAX, allowance());
        let plan = pull.plan(select, &definitions.catalog, &Clock::new(now, &reader.timezone()))?;

        let own_limit = plan.limit.map(|limit| usize::try_from(limit).unwrap_or(usize::MAX));
        let page_rows = paging.limit.or(own_limit).unwrap_or(Page::LIMIT_DEFAULT).clamp(1, Page::LIMIT_MAX);
        let given = earlier.as_ref().map_or(0, |(given, _)| *given);
        let mut ranking = Ranking::new(plan.clone(), page_rows, earlier, 2 * QUERY_STATE_BYTES_MAX, allowance());
        pull.fill(&mut ranking)?;

        let Store { has_read_stream, stream_until, losses, .. } = pull.inputs;
        let offset = if has_read_stream { stream_until } else { newest };
        let (rows, last) = ranking.page();
        let next =
            last.map(|key| PageStart { now, offset, earlier: Some((given + rows.len() as u64, key)) }.to_token());
        let mut table = losses.answer(reader.stream_id()?, offset, heading(&plan), rows);
        table.answer.next = next;
        Ok(table.covered_by(ranking.into_allowance())?)
    }
}

/// Several pull queries that make one answer. They read the stream up to one offset, and share one time limit.
pub struct Pulls<'a> {
    shared: &'a Shared,
    now: Time,
    offset: Offset,
    watchdog: Arc<dyn Fn() -> Result<(), Halt> + Send + Sync>,
}

/// What the rows of a query lack.
#[derive(Debug)]
pub struct Lacks {
    /// Retention has taken readings before this time.
    pub complete_from: Option<Time>,
    pub gaps: Vec<Gap>,
}

impl Views {
    pub fn pulls(&self, cancel: &CancellationToken) -> Result<Pulls<'_>, SqlError> {
        let now = Time::now();
        Ok(Pulls {
            shared: &self.shared,
            now,
            offset: self.shared.reader.offset()?,
            watchdog: Arc::new(watchdog(cancel)),
        })
    }
}

impl Pulls<'_> {
    /// What each query may hold, and what the caller should allow itself.
    pub const STATE_BYTES_MAX: usize = QUERY_STATE_BYTES_MAX;

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn reader(&self) -> &Reader {
        &self.shared.reader
    }

    /// Fails once they are cancelled or out of time.
    pub fn interrupted(&self) -> Result<(), Halt> {
        (self.watchdog)()
    }

    /// Gives all rows of a query that reads no view, without pages. It blocks.
    pub fn visit(&self, select: &Select, mut visit: impl FnMut(&[Value]) -> Result<(), Halt>) -> SqlResult<Lacks> {
        self.interrupted()?;
        let definitions = Definitions::default();
        let watchdog = self.watchdog.clone();
        let inputs = Store {
            shared: self.shared,
            definitions: &definitions,
            now: self.now,
            stream_until: self.offset,
            tables_from: self.offset,
            has_read_stream: false,
            losses: Losses::default(),
            watchdog: move || watchdog(),
        };
        let mut pull = Pull::new(inputs, QUERY_STATE_BYTES_MAX, self.shared.allowance(Purpose::Queries));
        let plan = pull.plan(select, &definitions.catalog, &Clock::new(self.now, &TimeZone::UTC))?;
        pull.result(&plan, &mut |record| record.row.map_or(Ok(()), &mut visit))?;
        let Losses { complete_from, gaps, .. } = pull.inputs.losses;
        Ok(Lacks { complete_from, gaps })
    }
}

/// The store as all the plans of one pull query see it.
struct Store<'a, W> {
    shared: &'a Shared,
    definitions: &'a Definitions,
    now: Time,
    stream_until: Offset,
    /// A table is read as it is at this offset or later.
    tables_from: Offset,
    has_read_stream: bool,
    losses: Losses,
    watchdog: W,
}

impl<W: Fn() -> Result<(), Halt> + Clone + Send + 'static> Inputs for Store<'_, W> {
    type Error = SqlError;

    fn table(&mut self, flow: &mut Flow, index: usize, out: &mut Output) -> SqlResult {
        let mut input = TableInput { shared: self.shared, flow, index, losses: &mut self.losses, out };
        input.whole(self.definitions, self.tables_from, false).map(drop)
    }

    fn stream(&mut self, flow: Flow, out: &mut Output) -> SqlResult {
        self.has_read_stream = true;
        let reader = &self.shared.reader;
        let until = (self.now, self.stream_until);
        let mut input = StreamInput::new(flow, 0, false);
        let fed = match input.flow.plan().goes_by_sensor() {
            true => input.catch_up_by_sensor(reader, until, out),
            false => input.catch_up(reader, until, out),
        };
        let outcome = fed.and_then(|()| Ok(input.flow.finish(out)?));
        self.losses.add(input.losses.complete_from, &input.losses.gaps);
        self.losses.late += input.losses.late;
        outcome
    }

    fn watch(&self, flow: &mut Flow) {
        flow.interrupt_with(self.watchdog.clone());
    }
}
