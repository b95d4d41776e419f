//! The stream itself, in offset order: a read, a page, or a cursor that follows it.
//!
//! Every read is bounded, in rows and in events passed over, and says how far it got. Keeping that offset over a
//! restart is left to the consumer.

use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{Body, Changelog, Event, Gap, Kinds, Offset, Selector, SensorId, SensorInfo, Span, Time};

use super::event_source::Pruning;
use super::paging::{PageStart, PageToken};
use super::{Answer, EventRow, Page, Queried, QueryError, Reader};
use crate::tables::{Correction, CorrectionRecord, Matches};

/// One read gives up after passing this many events, so that a rare kind or sensor does not hold a thread for long.
const PASSED_MAX: u64 = 4 << 20;
/// A cursor decodes this little on the async thread, which spares a live alert the trip to another.
const INLINE_BYTES_MAX: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct EventQuery {
    pub kinds: Kinds,
    /// Anything but all sensors leaves out the definitions, but for the amendments of its sensors.
    pub selector: Selector,
    /// The most rows in one read.
    pub limit: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Events {
    pub rows: Vec<EventRow>,
    /// Everything up to here has been given or passed over.
    pub reached: Offset,
    /// Damage on the way.
    pub gaps: Vec<Gap>,
}

/// The sensors whose events a query picks; `None` for all.
struct SensorFilter(Option<Arc<Matches>>);

impl SensorFilter {
    fn selects(&self, id: SensorId) -> bool {
        self.0.as_ref().is_none_or(|sensors| sensors.includes_number(id))
    }

    fn picks(&self, event: &Event) -> bool {
        let Some(sensors) = &self.0 else { return true };
        match (&event.body, event.body.sensor()) {
            (_, Some(id)) => sensors.includes_number(id),
            (Body::Change(Changelog::Alert(event)), _) => sensors.matcher().matches(&event.alert.sensor),
            (Body::Change(Changelog::Definition(definition)), _) => CorrectionRecord::of_sensor(definition)
                .is_some_and(|record| {
                    let Correction { sensor, rename, .. } = record.correction;
                    std::iter::once(sensor).chain(rename).any(|name| sensors.matcher().matches(&name))
                }),
            _ => false,
        }
    }
}

impl Reader {
    /// The events after `after`, as far as one read goes. It may be none, with `reached` moved on.
    pub fn read(&self, after: Offset, query: &EventQuery) -> Queried<Events> {
        self.retrying(|| Ok(self.gather(after, query, true)?.unwrap_or_default()))
    }

    /// Without `may_block`, gives `None` unless a little of the ring answers it.
    fn gather(&self, after: Offset, query: &EventQuery, may_block: bool) -> Queried<Option<Events>> {
        let matches = if query.selector.0.is_empty() {
            None
        } else if may_block {
            Some(self.shared_state.matches(&query.selector))
        } else {
            let Some(ready) = self.shared_state.ready_matches(&query.selector) else { return Ok(None) };
            Some(ready)
        };

        let state = self.state()?;
        let end = state.tables.offset.min(after.saturating_add(PASSED_MAX)).max(after);
        let mut source = self.event_source(&state, after, end, query.kinds)?;
        if !may_block && source.ring_bytes().is_none_or(|bytes| bytes > INLINE_BYTES_MAX) {
            return Ok(None);
        }
        let filter = SensorFilter(matches.map(|matches| matches.caught_up(&state.tables)));
        drop(state);

        let mut events = Vec::new();
        let mut pruning = Pruning { selects: &|id| filter.selects(id), span: None, stride: query.limit as u64 };
        while source.reached() < end && events.len() < query.limit {
            source.read(&pruning, |event| {
                if events.len() < query.limit && filter.picks(&event) {
                    events.push(event);
                }
                if events.len() < query.limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            // The rarer the wanted events prove, the further each read goes.
            pruning.stride = pruning.stride.saturating_mul(4).min(PASSED_MAX);
        }

        // A full answer may have left out events that the source has passed.
        let reached = match events.last() {
            Some(last) if events.len() == query.limit => last.offset,
            _ => source.reached(),
        };
        debug_assert!((after..=end).contains(&reached), "a read stays within its range");
        let mut gaps = source.into_gaps();
        gaps.retain(|gap| gap.first_offset <= reached);
        Ok(Some(Events { rows: self.with_sensors(events)?, reached, gaps }))
    }

    /// Gives each event its sensor, as the catalog has it now.
    fn with_sensors(&self, events: Vec<Event>) -> Queried<Vec<EventRow>> {
        let state = self.state()?;
        let info = |id: SensorId| match state.tables.sensors.get(id.index()) {
            Some(row) => row.info.clone(),
            None => Arc::new(SensorInfo::placeholder("purged", id)),
        };
        let rows = events.into_iter().map(|event| EventRow { sensor: event.body.sensor().map(info), event });
        Ok(rows.collect())
    }

    /// A page of the stream. Without `after` it starts at the oldest event retained.
    pub fn events(
        &self,
        after: Option<Offset>,
        kinds: Kinds,
        selector: &Selector,
        page: &Page,
    ) -> Queried<Answer<EventRow>> {
        let stream_id = self.stream_id()?;
        let newest = self.offset()?;
        let evicted = self.evicted_up_to()?;
        let resumed = page.start()?.map(|start| start.offset);
        let mut reached = resumed.or(after).unwrap_or(evicted);
        let mut answer = Answer::at(stream_id, newest, Vec::new());
        loop {
            let query = EventQuery { kinds, selector: selector.clone(), limit: page.limit - answer.rows.len() };
            let events = self.read(reached, &query)?;
            reached = events.reached;
            answer.offset = answer.offset.max(events.rows.last().map_or(0, |row| row.event.offset));
            answer.rows.extend(events.rows);
            answer.add_gaps(events.gaps, Span::ALL);
            if reached >= newest {
                return Ok(answer);
            }
            if answer.rows.len() == page.limit {
                let next = PageStart { up_to: newest, sensor: String::new(), time: Time(0), offset: reached };
                return Ok(Answer { next: Some(next.to_token()), ..answer });
            }
        }
    }

    /// Follows the stream from the event after `after`.
    pub fn cursor(&self, after: Offset, query: EventQuery) -> Cursor {
        Cursor { reader: self.clone(), query, position: after }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Events(Events),
    /// Eviction overtook the reader, which goes on after this gap.
    Evicted(Gap),
}

/// A consumer's offset in the stream. It holds no events and no files, so a stalled reader costs nothing.
#[derive(Clone, Debug)]
pub struct Cursor {
    reader: Reader,
    query: EventQuery,
    position: Offset,
}

impl Cursor {
    pub fn position(&self) -> Offset {
        self.position
    }

    /// Waits until the cursor can move. The step may hold no rows. Cancelling it, or an error, loses nothing.
    pub async fn next(&mut self) -> Queried<Step> {
        self.reader.moved_past(self.position).await;
        let outcome = match self.reader.gather(self.position, &self.query, false).transpose() {
            Some(outcome) => outcome,
            None => {
                let Cursor { reader, query, position } = self.clone();
                let read = tokio::task::spawn_blocking(move || reader.read(position, &query));
                read.await.map_err(|error| QueryError::Unavailable(error.to_string()))?
            }
        };
        self.advance(outcome)
    }

    /// As [`Cursor::next`], for a thread of its own. At the end of the stream it gives no rows instead of waiting.
    pub fn next_blocking(&mut self) -> Queried<Step> {
        self.advance(self.reader.read(self.position, &self.query))
    }

    fn advance(&mut self, outcome: Queried<Events>) -> Queried<Step> {
        match outcome {
            Ok(events) => {
                self.position = events.reached;
                Ok(Step::Events(events))
            }
            Err(QueryError::Evicted { up_to }) => {
                let gap = Gap::new(self.position + 1, up_to, Span::ALL);
                self.position = up_to;
                Ok(Step::Evicted(gap))
            }
            Err(other) => Err(other),
        }
    }
}
