//! Feeds the stream into a flow: as columns where the plan allows it, else event by event.
//!
//! A table that the stream is joined with comes from a private copy, folded on with each event, so a reading meets
//! the table as it was at that reading's offset. The cursor is only in memory: a view stores it with its own state.
//! Only a pull query's join with each reading's own row of the catalog does without that copy.

use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{
    Body, CatalogChange, Changelog, Event, Gap, Kind, Kinds, Matcher, Offset, Pattern, Reading, Selector, SensorId,
    SensorInfo, SensorMap, Span, Text, Time, ValueRange,
};
use millrace_sql::{Allowance, Flow, Halt, Output, Record, Relation, Row, Stamp, reading_row, set_labels, set_reading};
use millrace_store::query::{Queried, QueryError, Reader, Stretch};
use millrace_store::tables::{AmendmentEvent, Tables};

use crate::catalog_history::CatalogHistory;
use crate::error::{SqlError, SqlResult};
use crate::rows::{Entry, alert_entry, feed_entry, latest_entry, sensor_entry};
use crate::table::Losses;

/// About what it keeps for each sensor whose readings matter, and for each sensor and open alert of its tables.
const ROW_BYTES: usize = 256;
const FOLDED_BYTES: usize = 400;
/// The private tables gather rollups that nobody reads. They are thrown away once there are more than this.
const ROLLUP_ROWS_MAX: usize = 1000;
/// How often a query that goes by sensor may go over the stream. Each pass opens every segment again.
const PASSES_MAX: usize = 256;

pub(super) struct StreamInput {
    pub flow: Flow,
    /// Everything up to here has been fed.
    pub cursor: Offset,
    pub losses: Losses,
    /// The source that takes columns, if one does.
    by_columns: Option<usize>,
    catalog_history: Option<CatalogHistory>,
    /// Of each source.
    selectors: Vec<Selector>,
    /// By number, a row to fill in for each sensor whose readings matter.
    rows: SensorMap<(Arc<SensorInfo>, Row)>,
    /// The first sensor number that has not been considered for `rows`.
    next_sensor: usize,
    /// The private copy, if the plan reads tables.
    tables: Option<Tables>,
    /// Whether the tables must be fed whole before the next event.
    needs_tables: bool,
    /// For `rows` and `tables`.
    allowance: Allowance,
}

/// Cuts a sensor's readings where their unit or state changes.
fn runs_alike<'a>(sensor: &'a SensorInfo, mut readings: &'a [Reading]) -> impl Iterator<Item = &'a [Reading]> {
    let may_change = sensor.unit_changes.is_some() || sensor.meta.states.is_some();
    let labels = |reading: &Reading| (sensor.unit_at(reading.offset), sensor.state(reading));
    std::iter::from_fn(move || {
        let first = labels(readings.first()?);
        let change = may_change.then(|| readings.iter().position(|reading| labels(reading) != first)).flatten();
        readings.split_off(..change.unwrap_or(readings.len()))
    })
}

impl StreamInput {
    /// Goes on after `cursor`, where 0 is the start of what is retained. `in_order` gives rows by offset.
    pub fn new(flow: Flow, cursor: Offset, in_order: bool) -> StreamInput {
        let plan = flow.plan();
        StreamInput {
            cursor,
            losses: Losses::default(),
            by_columns: plan.column_source().filter(|_| !in_order),
            catalog_history: None,
            selectors: plan.sources.iter().map(|source| source.selector()).collect(),
            rows: SensorMap::default(),
            next_sensor: 0,
            tables: None,
            needs_tables: plan.reads_tables(),
            allowance: flow.another_allowance(),
            flow,
        }
    }

    pub fn from_now(flow: Flow, reader: &Reader) -> SqlResult<StreamInput> {
        let tables = flow.plan().reads_tables().then(|| reader.fold_now()).transpose()?;
        let cursor = tables.as_ref().map_or_else(|| reader.offset(), |tables| Ok(tables.offset))?;
        let mut input = StreamInput { tables, ..StreamInput::new(flow, cursor, true) };
        input.cover()?;
        Ok(input)
    }

    fn cover(&mut self) -> Result<(), Halt> {
        let folded = self.tables.as_ref().map_or(0, |tables| tables.sensors.count() + tables.open_alerts.len());
        self.allowance.cover(self.rows.count() * ROW_BYTES + folded * FOLDED_BYTES)
    }

    /// Feeds the next stretch, which ends by `up_to`. After an error the flow must not be used again.
    pub fn step(&mut self, reader: &Reader, up_to: Offset, out: &mut Output) -> SqlResult {
        self.flow.interrupted()?;
        let mut fed = Ok(());
        let read = match self.by_columns {
            Some(source) => self.read_columns(reader, source, up_to, &mut fed, out),
            None => self.read_events(reader, up_to, &mut fed, out).map_err(SqlError::from),
        };
        match read {
            Ok(stretch) => {
                self.cursor = self.cursor.max(stretch.reached);
                self.losses.add(None, &stretch.gaps);
            }
            Err(SqlError::Query(QueryError::Evicted { up_to })) => self.skip_evicted(reader, up_to)?,
            Err(other) => return Err(other),
        }
        self.losses.late = self.flow.late();
        Ok(fed?)
    }

    /// Feeds all up to `offset`, then lets time pass until `now`, which was read before that offset was.
    pub fn catch_up(&mut self, reader: &Reader, (now, offset): (Time, Offset), out: &mut Output) -> SqlResult {
        let reader = &reader.corrected_up_to(offset);
        while self.cursor < offset {
            self.step(reader, offset, out)?;
        }
        Ok(self.flow.pass_time(now, out)?)
    }

    /// As [`StreamInput::catch_up`] from the start, for a few sensors at a time, whose rows the flow then lets go.
    pub fn catch_up_by_sensor(&mut self, reader: &Reader, until: (Time, Offset), out: &mut Output) -> SqlResult {
        let source = self.by_columns.expect("a plan that goes by sensor takes columns");
        let selector = self.selectors[source].clone();
        let matcher = Matcher::new(&selector);
        let sensors = reader.sensors_from(0)?;
        let names = Vec::from_iter(sensors.iter().map(|sensor| &sensor.name).filter(|name| matcher.matches(name)));
        for some in names.chunks(names.len().div_ceil(PASSES_MAX).max(1)) {
            self.selectors[source] = Selector(some.iter().map(|name| Pattern(name.to_string())).collect());
            self.cursor = 0;
            self.catch_up(reader, until, out)?;
            self.flow.end_partitions(out)?;
        }
        Ok(())
    }

    fn reading_sources(&self) -> impl Iterator<Item = (&Selector, Span)> {
        let sources = self.flow.plan().sources.iter().zip(&self.selectors);
        sources
            .filter(|(source, _)| source.relation == Relation::Readings)
            .map(|(source, selector)| (selector, source.span))
    }

    /// The time from which all its readings are retained, if some are not.
    pub fn complete_from(&self, reader: &Reader) -> Queried<Option<Time>> {
        let later = |time: Option<Time>, (selector, span): (&Selector, Span)| {
            Ok(time.max(reader.read_snapshot(selector)?.complete_from(span)))
        };
        self.reading_sources().try_fold(None, later)
    }

    /// What bounds the corrections of its readings in a range of the stream, if there are any.
    pub fn corrected(&self, reader: &Reader, range: (Offset, Offset)) -> Queried<Option<Gap>> {
        let found =
            self.reading_sources().map(|source| reader.corrected(source, range)).collect::<Queried<Vec<_>>>()?;
        Ok(found.into_iter().flatten().reduce(|a, b| {
            Gap::new(a.first_offset.min(b.first_offset), a.last_offset.max(b.last_offset), a.times().union(b.times()))
        }))
    }

    fn skip_evicted(&mut self, reader: &Reader, up_to: Offset) -> Queried<()> {
        self.losses.add(self.complete_from(reader)?, &[]);
        self.cursor = up_to;
        self.tables = None;
        self.needs_tables = self.flow.plan().reads_tables();
        Ok(())
    }

    /// The flow's own failure goes to `fed`, since the store's visitors cannot return one.
    fn read_columns(
        &mut self,
        reader: &Reader,
        source: usize,
        up_to: Offset,
        fed: &mut Result<(), Halt>,
        out: &mut Output,
    ) -> SqlResult<Stretch> {
        let range = (self.cursor, up_to);
        let plan = self.flow.plan().clone();
        if plan.reads_tables() && self.catalog_history.is_none() {
            let allowance = self.flow.another_allowance();
            self.catalog_history =
                Some(CatalogHistory::read(reader, &plan.sources[source].selector(), range, allowance)?);
        }
        let StreamInput { flow, catalog_history, selectors, .. } = self;
        let wanted_values = flow.wanted_values();
        let now = Time::now();
        let mut feed = |sensor: &SensorInfo, run: &[Reading], text: Option<&Text>| {
            let Some(history) = catalog_history.as_ref() else { return flow.feed_run(sensor, run, text, now, out) };
            for (version, piece) in history.pieces(sensor, run) {
                // A reading brings its sensor back if that was deleted, so it always finds a row.
                let entry = sensor_entry(version, true);
                for index in (0..plan.sources.len()).rev().filter(|&index| plan.sources[index].is_of_own_sensor) {
                    feed_entry(flow, index, &entry, out)?;
                }
                flow.feed_run(sensor, piece, text, now, out)?;
            }
            Ok(())
        };
        let wants_values = |values: &ValueRange| wanted_values.range().overlaps(values);
        Ok(reader.runs(
            (&selectors[source], plan.sources[source].span),
            range,
            &wants_values,
            |sensor, readings, text| {
                *fed = runs_alike(sensor, readings).try_for_each(|run| feed(sensor, run, text));
                if fed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            },
        )?)
    }

    /// As [`StreamInput::read_columns`].
    fn read_events(
        &mut self,
        reader: &Reader,
        up_to: Offset,
        fed: &mut Result<(), Halt>,
        out: &mut Output,
    ) -> Queried<Stretch> {
        let range = (self.cursor, up_to);
        if self.needs_tables {
            let tables = self.tables.take().map_or_else(|| reader.fold_at(self.cursor), Ok)?;
            if tables.offset > self.cursor {
                return Err(QueryError::Evicted { up_to: tables.offset });
            }
            *fed = self.feed_whole_tables(&tables, out);
            self.tables = Some(tables);
            self.needs_tables = false;
        }
        self.add_new_sensors(reader)?;
        if let Err(halt) = self.cover() {
            *fed = Err(halt);
            return Ok(Stretch { reached: self.cursor, gaps: Vec::new() });
        }
        let selected: SensorMap<()> = self.rows.entries_from(0).map(|(number, _)| (number, ())).collect();
        let kinds = Kinds::of(&[Kind::Reading, Kind::Sensor, Kind::Tombstone, Kind::Alert, Kind::Definition]);
        let sources = self.flow.plan().sources.iter().filter(|source| source.relation.holds_readings());
        let span = sources.fold(Span::EMPTY, |span, source| span.union(source.span));
        let selects = |id: SensorId| selected.contains(id.index());
        let stretch = reader.replay(range, kinds, (&selects, span), |event| {
            if fed.is_ok() {
                *fed = self.event(reader, &event, out);
            }
        });
        if let Some(tables) = &mut self.tables
            && tables.fresh_hour_count() + tables.fresh_alerts.len() > ROLLUP_ROWS_MAX
        {
            tables.take_rollups();
        }
        stretch
    }

    fn add_new_sensors(&mut self, reader: &Reader) -> Queried<()> {
        let sources = self.flow.plan().sources.iter().zip(&self.selectors);
        let of_readings = sources.filter(|(source, _)| source.relation.holds_readings());
        let sensors = reader.sensors_from(self.next_sensor)?;
        let Some(newest) = sensors.last() else { return Ok(()) };
        self.next_sensor = newest.id.index() + 1;
        let matchers = Vec::from_iter(of_readings.map(|(_, selector)| Matcher::new(selector)));
        for sensor in sensors.iter().filter(|sensor| matchers.iter().any(|matcher| matcher.matches(&sensor.name))) {
            self.rows.insert(sensor.id.index(), (sensor.clone(), reading_row(sensor)));
        }
        Ok(())
    }

    fn feed_whole_tables(&mut self, tables: &Tables, out: &mut Output) -> Result<(), Halt> {
        self.feed_table(&Relation::Nothing, || (Row::new(), Some(Row::new())), out)?;
        for row in tables.sensors.iter() {
            self.feed_sensor(tables, row.info.id, out)?;
        }
        for (_, event) in tables.open_alerts.values() {
            self.feed_table(&Relation::Alerts, || alert_entry(&event.alert), out)?;
        }
        Ok(())
    }

    fn feed_table(&mut self, table: &Relation, entry: impl Fn() -> Entry, out: &mut Output) -> Result<(), Halt> {
        for index in (0..self.selectors.len()).rev() {
            let source = &self.flow.plan().sources[index];
            if source.relation == *table && !source.is_fixed() {
                feed_entry(&mut self.flow, index, &entry(), out)?;
            }
        }
        Ok(())
    }

    fn feed_sensor(&mut self, tables: &Tables, id: SensorId, out: &mut Output) -> Result<(), Halt> {
        let row = &tables.sensors[id.index()];
        self.feed_table(&Relation::Sensors, || sensor_entry(&row.info, row.is_live()), out)?;
        self.feed_table(&Relation::Latest, || latest_entry(&row.info, row.latest(), row.last_text.as_ref()), out)
    }

    fn event(&mut self, reader: &Reader, event: &Event, out: &mut Output) -> Result<(), Halt> {
        match (&event.body, event.body.sensor().and_then(|id| self.rows.get_mut(id.index()))) {
            (Body::Reading(..), None) => return Ok(()),
            // A reading shows its sensor's unit and states as the catalog has it now.
            (Body::Change(Changelog::Sensor(info)), Some(row)) => {
                let sensor = reader.sensor_by_id(info.id).ok().flatten().unwrap_or_else(|| info.clone());
                *row = (sensor.clone(), reading_row(&sensor));
            }
            (Body::Change(Changelog::Definition(definition)), _) => {
                if let Ok(Some(CatalogChange::Purge(sensors))) = CatalogChange::read(definition) {
                    for id in sensors.iter() {
                        self.rows.remove(id.index());
                    }
                }
            }
            _ => {}
        }
        if let Some(mut tables) = self.tables.take() {
            // A reading that has been renamed is older than its sensor, and meets the row that the catalog has now.
            if let Body::Reading(id, _) = event.body
                && !tables.sensors.contains(id.index())
                && let Ok(Some(info)) = reader.sensor_by_id(id)
            {
                tables.describe(info, 0);
            }
            let fed = self.fold_event(&mut tables, event, out);
            self.tables = Some(tables);
            fed?;
        }
        match &event.body {
            Body::Reading(id, reading) => self.feed_reading(*id, reading, event, out),
            _ => Ok(()),
        }
    }

    fn fold_event(&mut self, tables: &mut Tables, event: &Event, out: &mut Output) -> Result<(), Halt> {
        let sensor = event.body.sensor().and_then(|id| tables.sensors.get(id.index()));
        let was_live = sensor.is_some_and(|row| row.is_live());
        tables.apply(event);
        match &event.body {
            Body::Reading(id, _) if was_live => {
                let row = &tables.sensors[id.index()];
                self.feed_table(
                    &Relation::Latest,
                    || latest_entry(&row.info, row.latest(), row.last_text.as_ref()),
                    out,
                )
            }
            Body::Change(Changelog::Alert(event)) => {
                self.feed_table(&Relation::Alerts, || alert_entry(&event.alert), out)
            }
            Body::Change(Changelog::Definition(definition)) => match CatalogChange::read(definition) {
                Ok(Some(CatalogChange::Revival(name))) => {
                    tables.names.get(name).map_or(Ok(()), |id| self.feed_sensor(tables, *id, out))
                }
                _ => {
                    let amended = AmendmentEvent::read(definition).into_iter().flat_map(|event| event.last_seen);
                    let mut known = amended.filter(|(id, _)| tables.sensors.contains(id.index()));
                    known.try_for_each(|(id, _)| self.feed_sensor(tables, id, out))
                }
            },
            other => other.sensor().map_or(Ok(()), |id| self.feed_sensor(tables, id, out)),
        }
    }

    fn feed_reading(&mut self, id: SensorId, reading: &Reading, event: &Event, out: &mut Output) -> Result<(), Halt> {
        let Some((sensor, row)) = self.rows.get_mut(id.index()) else { return Ok(()) };
        set_labels(row, sensor, reading, event.text.as_ref());
        set_reading(row, reading);
        let stamp =
            &Stamp { sensor: row[0].clone(), time: reading.time, offset: reading.offset, arrived: event.arrived };
        for index in (0..self.selectors.len()).rev() {
            if self.flow.plan().sources[index].relation == Relation::Readings {
                self.flow.feed(index, Record { key: &[], row: Some(row), stamp }, out)?;
            }
        }
        Ok(())
    }
}
