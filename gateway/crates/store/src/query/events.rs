//! The stream itself, in offset order: from the ring while a reader keeps up, from the parts when it does not.

use std::sync::Arc;

use millrace_model::{Body, Changelog, Event, Gap, Kinds, Offset, Selector, SensorId, SensorInfo, Span, Time};

use super::paging::cursor;
use super::{Answer, EventRow, Page, Queried, QueryError, Reader};
use crate::stream::Scanner;
use crate::tables::Matches;

/// One read gives up after passing this many events, so that a rare kind or sensor does not hold a thread for long.
const PASSED_MAX: u64 = 4 << 20;
/// A cursor decodes this little on the async thread, which spares a live alert the trip to another.
const INLINE_BYTES_MAX: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct EventQuery {
    pub kinds: Kinds,
    /// Anything but all sensors leaves out the definitions, which have none.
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

/// Gathers the events that a query picks, until it has enough.
struct Gathering<'a> {
    query: &'a EventQuery,
    /// `None` for all.
    sensors: Option<Arc<Matches>>,
    after: Offset,
    events: Vec<Event>,
}

fn selected(sensors: &Option<Arc<Matches>>, id: SensorId) -> bool {
    sensors.as_ref().is_none_or(|sensors| sensors.includes_number(id))
}

impl Gathering<'_> {
    fn is_full(&self) -> bool {
        self.events.len() >= self.query.limit
    }

    fn offer(&mut self, event: Event) {
        let picked = match (&event.body, event.body.sensor()) {
            (_, Some(id)) => selected(&self.sensors, id),
            (Body::Change(Changelog::Alert(event)), _) => {
                self.sensors.as_ref().is_none_or(|sensors| sensors.matcher().matches(&event.alert.sensor))
            }
            _ => self.sensors.is_none(),
        };
        if picked && event.offset > self.after && self.query.kinds.contains(event.body.kind()) && !self.is_full() {
            self.events.push(event);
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
        if after < state.parts.after {
            return Err(QueryError::Evicted { up_to: state.parts.after });
        }
        let end = state.tables.offset.min(after.saturating_add(PASSED_MAX)).max(after);
        let frames = state.ring.frames(after, end, query.kinds);
        let ring_bytes = frames.as_ref().map(|frames| frames.iter().map(|frame| frame.payload.len()).sum::<usize>());
        if !may_block && ring_bytes.is_none_or(|bytes| bytes > INLINE_BYTES_MAX) {
            return Ok(None);
        }
        let sensors = matches.map(|matches| matches.caught_up(&state.tables));
        let parts = state.parts.clone();
        drop(state);

        let mut gathering = Gathering { query, sensors: sensors.clone(), after, events: Vec::new() };
        let (mut scanner, mut reached, mut stride) =
            (Scanner::new(&self.shared_state.volume), after, query.limit as u64);
        if let Some(frames) = frames {
            for frame in frames {
                if !gathering.is_full() {
                    frame.decode(end, |event| gathering.offer(event)).expect("the ring decodes its own bytes");
                }
            }
            reached = end;
        }
        while reached < end && !gathering.is_full() {
            let (range, selects) = ((reached, end.min(reached + stride)), |id| selected(&sensors, id));
            reached = scanner.replay(&parts, range, query.kinds, &selects, |event| gathering.offer(event))?;
            stride = stride.saturating_mul(4).min(PASSED_MAX);
        }
        if let Some(last) = gathering.events.last().filter(|_| gathering.is_full()) {
            reached = last.offset;
        }

        let tables = &self.state()?.tables;
        let row = |event: Event| {
            let sensor = event.body.sensor().map(|id| match tables.sensors.get(id.index()) {
                Some(row) => row.info.clone(),
                None => Arc::new(SensorInfo::placeholder("purged", id)),
            });
            EventRow { event, sensor }
        };
        scanner.gaps.retain(|gap| gap.first_offset <= reached);
        Ok(Some(Events { rows: gathering.events.into_iter().map(row).collect(), reached, gaps: scanner.gaps }))
    }

    /// A page of the stream. Without `after` it starts at the oldest event retained.
    pub fn events(
        &self,
        after: Option<Offset>,
        kinds: Kinds,
        selector: &Selector,
        page: &Page,
    ) -> Queried<Answer<EventRow>> {
        let (stream_id, newest, evicted) = (self.stream_id()?, self.offset()?, self.evicted_up_to()?);
        let mut reached = page.start()?.map(|start| start.offset).or(after).unwrap_or(evicted);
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
            } else if answer.rows.len() == page.limit {
                return Ok(Answer { next: Some(cursor(newest, ("", Time(0), reached))), ..answer });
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

/// A place in the stream. It holds no events and no files, so a stalled reader costs nothing.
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
                Ok(Step::Evicted(Gap::new(std::mem::replace(&mut self.position, up_to) + 1, up_to, Span::ALL)))
            }
            Err(other) => Err(other),
        }
    }
}
