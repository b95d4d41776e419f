//! Pull queries: a flow fed once, to the end, and one page of what comes out.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_memory::Purpose;
use millrace_model::codec::{Decoded, Input};
use millrace_model::{Offset, Time};
use millrace_sql::{
    self as sql, Allowance, Flow, Halt, Mode, Output, Ranking, Record, Row, Select, Stamp, Stored, row_bytes,
    stored_fields,
};
use millrace_store::query::{Page, PageToken};
use tokio_util::sync::CancellationToken;

use crate::catalog::Definitions;
use crate::error::{SqlError, SqlResult};
use crate::limits::{QUERY_STATE_BYTES_MAX, watchdog};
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
        let plan = Arc::new(sql::plan(select, &definitions.catalog, now)?);
        let offset = reader.offset()?.min(if plan.reads_stream() { offset } else { Offset::MAX });
        let own_limit = plan.limit.map(|limit| usize::try_from(limit).unwrap_or(usize::MAX));
        let page_rows = paging.limit.or(own_limit).unwrap_or(Page::LIMIT_DEFAULT).clamp(1, Page::LIMIT_MAX);
        let given = earlier.as_ref().map_or(0, |(given, _)| *given);

        let allowance = || self.shared.allowance(Purpose::Queries);
        let mut ranking = Ranking::new(plan.clone(), page_rows, earlier, 2 * QUERY_STATE_BYTES_MAX, allowance());
        let mut flow = Flow::new(plan.clone(), Mode::Pull, QUERY_STATE_BYTES_MAX, allowance());
        flow.interrupt_with(watchdog(cancel));
        let mut losses = Losses::default();
        let rank = &mut |record: Record<'_>| ranking.take(record);
        let outcome = match (plan.reads_stream(), plan.is_table && plan.sources.len() > 1) {
            (false, _) => self.read_tables(flow, &definitions, offset, &mut losses, rank),
            (true, false) => self.read_stream(flow, (now, offset), &mut losses, rank),
            (true, true) => pass_final_rows(rank, allowance(), |collect| {
                self.read_stream(flow, (now, offset), &mut losses, collect)
            }),
        };
        match outcome {
            // The ranking stops the flow once it has all that LIMIT asks for.
            Err(SqlError::Cancelled) if !cancel.is_cancelled() => {}
            other => other?,
        }
        let (rows, last) = ranking.page();
        let next =
            last.map(|key| PageStart { now, offset, earlier: Some((given + rows.len() as u64, key)) }.to_token());
        let mut table = losses.answer(reader.stream_id()?, offset, heading(&plan), rows);
        table.answer.next = next;
        Ok(table.covered_by(ranking.into_allowance())?)
    }

    fn read_tables(
        &self,
        mut flow: Flow,
        definitions: &Definitions,
        offset: Offset,
        losses: &mut Losses,
        out: &mut Output,
    ) -> SqlResult {
        for index in (0..flow.plan().sources.len()).rev() {
            TableInput { shared: &self.shared, flow: &mut flow, index, losses, out }.whole(
                definitions,
                offset,
                false,
            )?;
            flow.end_source(index, out)?;
        }
        Ok(())
    }

    fn read_stream(&self, flow: Flow, until: (Time, Offset), losses: &mut Losses, out: &mut Output) -> SqlResult {
        let mut input = StreamInput::new(flow, 0, false);
        let outcome = input.catch_up(&self.shared.reader, until, out).and_then(|()| Ok(input.flow.finish(out)?));
        *losses = input.losses;
        outcome
    }
}

/// A table's rows may be replaced while the stream is replayed, so only those that stand at the end are passed on.
fn pass_final_rows(
    out: &mut Output,
    mut allowance: Allowance,
    fill: impl FnOnce(&mut Output) -> SqlResult,
) -> SqlResult {
    let mut rows = BTreeMap::<Row, Row>::new();
    let mut bytes = 0;
    fill(&mut |Record { key, row, .. }| {
        let size = |row: &[_]| row_bytes(key) + row_bytes(row);
        bytes += row.map_or(0, size);
        bytes -= rows.remove(key).as_deref().map_or(0, size);
        rows.extend(row.map(|row| (key.to_vec(), row.to_vec())));
        if bytes > QUERY_STATE_BYTES_MAX { Err(Halt::state(QUERY_STATE_BYTES_MAX)) } else { allowance.cover(bytes) }
    })?;
    Ok(rows.iter().try_for_each(|(key, row)| out(Record { key, row: Some(row), stamp: &Stamp::default() }))?)
}
