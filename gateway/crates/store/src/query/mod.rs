//! The read side: every answer about the stream and its tables, each at one durable offset.
//!
//! A query takes the shared state's lock only to copy what it needs from memory, and reads files after letting go. So
//! eviction may remove a file under it, and it then runs again. An answer says what retention and damage took from it.
//!
//! Calls block on the disk unless they say otherwise, so async callers run them on the blocking pool. Parsing a
//! request and choosing a status is left to the edges.

mod alerts;
mod backtest;
mod changes;
mod corrected;
mod episodes;
mod event_source;
mod events;
mod hourly;
mod machines;
mod paging;
mod past_tables;
mod people;
mod read_snapshot;
mod readings;
mod resample;
mod rows;
mod selection;
mod silence;
mod snapshot;
mod speeds;
mod standing;
mod stretches;
mod thinning;
mod waveform;
mod window;

use std::io;
use std::sync::Arc;

pub use alerts::AlertQuery;
pub use backtest::BacktestQuery;
pub use changes::{Change, Changes};
pub use episodes::{Episode, TransitionRow};
pub use events::{Cursor, EventQuery, Events, Step};
pub use machines::{Level, MachineRow};
use millrace_memory::Memory;
use millrace_model::{
    Definition, DefinitionKind, Offset, Selector, SensorId, SensorInfo, Span, StreamId, Time, TimeZone,
};
pub use paging::{Page, PageToken};
use parking_lot::MappedRwLockReadGuard;
pub use people::Recorded;
pub(crate) use read_snapshot::ReadSnapshot;
pub use resample::{Basis, BucketRow, Cell, CellType, ResampleColumn, ResampleQuery, Resampler, WideRow};
pub use rows::{Answer, CatalogRow, EventRow, HourlyRow, ReadingRow, WaveformRow};
pub use silence::SilenceJudge;
pub use standing::{AlertRow, MachineAlerts};
pub use stretches::Stretch;
pub use window::PastWindow;

use crate::stream::Scanner;
use crate::tables::{SensorRow, SharedState, State};

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("the events up to offset {up_to} have been evicted")]
    Evicted { up_to: Offset },
    /// Try again later.
    #[error("the store cannot be read: {0}")]
    Unavailable(String),
}

impl From<io::Error> for QueryError {
    fn from(error: io::Error) -> QueryError {
        QueryError::Unavailable(error.to_string())
    }
}

pub type Queried<T> = Result<T, QueryError>;

/// How often a query is run again because eviction overtook it.
const RETRIES_MAX: usize = 8;

/// Fails unless every event above `after` is still in the stream.
fn check_retained(state: &State, after: Offset) -> Queried<()> {
    if after < state.parts.after {
        return Err(QueryError::Evicted { up_to: state.parts.after });
    }
    Ok(())
}

/// Clones share the store.
#[derive(Clone, Debug)]
pub struct Reader {
    shared_state: Arc<SharedState>,
    corrected_up_to: Offset,
}

impl Reader {
    pub fn new(shared_state: Arc<SharedState>) -> Reader {
        Reader { shared_state, corrected_up_to: Offset::MAX }
    }

    pub fn memory(&self) -> &Memory {
        &self.shared_state.memory
    }

    /// The plant's.
    pub fn timezone(&self) -> TimeZone {
        self.shared_state.settings.lock().timezone.clone().unwrap_or(TimeZone::UTC)
    }

    fn state(&self) -> Queried<MappedRwLockReadGuard<'_, State>> {
        self.shared_state.read().ok_or_else(|| QueryError::Unavailable("it is not open".to_owned()))
    }

    /// A scanner that sees readings as corrections have left them.
    fn scanner(&self, state: &State) -> Scanner {
        let mut scanner = Scanner::new(&self.shared_state.volume);
        scanner.amendments = self.amendments(state);
        scanner
    }

    /// Runs a query again if eviction removed a file under it.
    fn retrying<T>(&self, mut query: impl FnMut() -> Queried<T>) -> Queried<T> {
        for _ in 0..RETRIES_MAX {
            let evicted = self.evicted_up_to()?;
            match query() {
                Err(QueryError::Unavailable(_)) if self.evicted_up_to()? > evicted => {}
                outcome => return outcome,
            }
        }
        query()
    }

    /// From memory.
    pub fn stream_id(&self) -> Queried<StreamId> {
        Ok(self.state()?.stream_id)
    }

    /// The offset of the newest durable event. From memory.
    pub fn offset(&self) -> Queried<Offset> {
        Ok(self.state()?.tables.offset)
    }

    /// From memory.
    pub fn evicted_up_to(&self) -> Queried<Offset> {
        Ok(self.state()?.parts.after)
    }

    /// Waits until the stream has gone beyond `offset`.
    pub async fn moved_past(&self, offset: Offset) {
        // The sender lives as long as this reader does.
        let _ = self.shared_state.watch().wait_for(|&newest| newest > offset).await;
    }

    /// A sensor of the catalog, or a deleted one, by its exact name. From memory.
    pub fn sensor(&self, name: &str) -> Queried<Option<SensorRow>> {
        let tables = &self.state()?.tables;
        Ok(tables.names.get(name).map(|id| tables.sensors[id.index()].clone()))
    }

    /// From memory.
    pub fn sensor_by_id(&self, id: SensorId) -> Queried<Option<Arc<SensorInfo>>> {
        Ok(self.state()?.tables.sensors.get(id.index()).map(|row| row.info.clone()))
    }

    /// The definitions of one kind that are in force, by name, each with its event's offset. From memory.
    pub fn definitions(&self, kind: DefinitionKind) -> Queried<Answer<(Offset, Arc<Definition>)>> {
        let kind = kind.as_str();
        let state = self.state()?;
        let all = state.tables.definitions.range((kind.to_owned(), String::new())..);
        Ok(Answer::new(&state, all.take_while(|((of, _), _)| of == kind).map(|(_, kept)| kept.clone()).collect()))
    }

    /// The catalog. From memory.
    pub fn sensors(&self, selector: &Selector, page: &Page) -> Queried<Answer<CatalogRow>> {
        let selection = self.select(selector)?;
        let state = self.state()?;
        let start = page.start()?;
        let last_given = start.as_ref().map(|start| start.sensor.as_str());
        let onwards = selection.rows_from(&state.tables, last_given.unwrap_or(""));
        let due = onwards.filter(|row| row.is_live() && Some(&*row.info.name) != last_given);
        let rows = due.take(page.limit + 1).map(|row| CatalogRow(row.info.clone()));
        let mut answer = Answer::new(&state, rows.collect());
        answer.cut(page.limit, |row| (&row.0.name, Time(0), 0));
        Ok(answer)
    }

    /// Each sensor's latest reading, and whether it is silent at present. From memory.
    pub fn latest(&self, selector: &Selector) -> Queried<Answer<ReadingRow>> {
        let selection = self.select(selector)?;
        let state = self.state()?;
        let rows = Vec::from_iter(selection.rows_from(&state.tables, "").filter_map(silence::unjudged));
        let mut answer = Answer::new(&state, Vec::new());
        let gaps = state.gaps();
        drop(state);

        let judge = self.silence_judge(Time::now());
        answer.rows = rows.into_iter().map(|row| judge.judged(row)).collect();
        // Damage before the oldest of these cannot have taken a later reading.
        let oldest = answer.rows.iter().map(|row| row.reading.time).min();
        answer.add_gaps(gaps, Span::between(oldest, None));
        Ok(answer)
    }
}
