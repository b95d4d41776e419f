//! Feeds the stream into a flow: as columns where the plan allows it, else event by event.
//!
//! A table that the stream is joined with comes from a fold of the follower's own, which moves on with each event.

use std::ops::ControlFlow;

use millrace_model::{
    Body, CatalogChange, Changelog, Event, Kind, Kinds, Matcher, Offset, Reading, Selector, SensorId, SensorMap, Span,
    Time,
};
use millrace_sql::{Allowance, Flow, Halt, Output, Record, Relation, Row, Stamp, reading_row, set_reading};
use millrace_store::query::{Queried, QueryError, Reader, Stretch};
use millrace_store::tables::Tables;

use super::error::Done;
use super::sources::{alert_entry, feed_entry, latest_entry, sensor_entry};
use super::table::Losses;

/// About what it keeps for each sensor whose readings matter, and for each sensor and open alert of its fold.
const ROW_BYTES: usize = 256;
const FOLDED_BYTES: usize = 400;

pub(super) struct Follower {
    pub flow: Flow,
    /// Everything up to here has been fed.
    pub position: Offset,
    pub losses: Losses,
    by_columns: bool,
    /// Of each source.
    selectors: Vec<Selector>,
    /// By number, a row to fill in for each sensor whose readings matter.
    rows: SensorMap<Row>,
    /// The first sensor number that has not been considered for `rows`.
    unmet: usize,
    fold: Option<Tables>,
    /// Whether the tables must be fed whole before the next event.
    unprimed: bool,
    /// For `rows` and `fold`.
    allowance: Allowance,
}

impl Follower {
    /// Goes on after `position`, where 0 is the start of what is retained. `in_order` gives rows by offset.
    pub fn new(flow: Flow, position: Offset, in_order: bool) -> Follower {
        let plan = flow.plan();
        let (by_columns, unprimed) = (plan.takes_columns() && !in_order, plan.reads_tables());
        let selectors = plan.sources.iter().map(|source| source.selector()).collect();
        let (losses, rows, fold) = Default::default();
        let allowance = flow.another_allowance();
        Follower { allowance, flow, position, losses, by_columns, selectors, rows, unmet: 0, fold, unprimed }
    }

    pub fn from_now(flow: Flow, reader: &Reader) -> Done<Follower> {
        let fold = flow.plan().reads_tables().then(|| reader.fold_now()).transpose()?;
        let position = fold.as_ref().map_or_else(|| reader.offset(), |fold| Ok(fold.offset))?;
        let mut follower = Follower { fold, ..Follower::new(flow, position, true) };
        follower.cover()?;
        Ok(follower)
    }

    fn cover(&mut self) -> Result<(), Halt> {
        let folded = self.fold.as_ref().map_or(0, |fold| fold.sensors.count() + fold.open_alerts.len());
        self.allowance.cover(self.rows.count() * ROW_BYTES + folded * FOLDED_BYTES)
    }

    /// Feeds the next stretch, which ends by `up_to`. After an error the flow must not be used again.
    pub fn step(&mut self, reader: &Reader, up_to: Offset, out: &mut Output) -> Done {
        self.flow.interrupted()?;
        let mut flowed = Ok(());
        match self.read(reader, up_to, &mut flowed, out) {
            Ok(stretch) => {
                self.position = self.position.max(stretch.reached);
                self.losses.add(None, &stretch.gaps);
            }
            Err(QueryError::Evicted { up_to }) => self.skip_evicted(reader, up_to)?,
            Err(other) => return Err(other.into()),
        }
        self.losses.late = self.flow.late();
        Ok(flowed?)
    }

    /// Feeds all up to `offset`, then lets time pass until `now`, which was read before that offset was.
    pub fn catch_up(&mut self, reader: &Reader, (now, offset): (Time, Offset), out: &mut Output) -> Done {
        while self.position < offset {
            self.step(reader, offset, out)?;
        }
        Ok(self.flow.pass_time(now, out)?)
    }

    fn skip_evicted(&mut self, reader: &Reader, up_to: Offset) -> Queried<()> {
        let sources = self.flow.plan().sources.iter().zip(&self.selectors);
        for (source, selector) in sources.filter(|(source, _)| source.relation == Relation::Readings) {
            self.losses.add(reader.read_snapshot(selector)?.complete_from(source.span), &[]);
        }
        (self.position, self.fold, self.unprimed) = (up_to, None, self.flow.plan().reads_tables());
        Ok(())
    }

    fn read(
        &mut self,
        reader: &Reader,
        up_to: Offset,
        flowed: &mut Result<(), Halt>,
        out: &mut Output,
    ) -> Queried<Stretch> {
        let range = (self.position, up_to);
        if self.by_columns {
            let now = Time::now();
            return reader.runs((&self.selectors[0], self.flow.plan().sources[0].span), range, |sensor, points| {
                *flowed = self.flow.feed_run(sensor, points, now, out);
                if flowed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
        }
        if self.unprimed {
            let fold = self.fold.take().map_or_else(|| reader.fold_at(self.position), Ok)?;
            if fold.offset > self.position {
                return Err(QueryError::Evicted { up_to: fold.offset });
            }
            *flowed = self.prime(&fold, out);
            (self.fold, self.unprimed) = (Some(fold), false);
        }
        self.meet_sensors(reader)?;
        if let Err(halt) = self.cover() {
            *flowed = Err(halt);
            return Ok(Stretch { reached: self.position, gaps: Vec::new() });
        }
        let selected: SensorMap<()> = self.rows.entries_from(0).map(|(number, _)| (number, ())).collect();
        let kinds = Kinds::of(&[Kind::Reading, Kind::Sensor, Kind::Tombstone, Kind::Alert, Kind::Definition]);
        let sources = self.flow.plan().sources.iter().filter(|source| source.relation.holds_readings());
        let span = sources.fold(Span::EMPTY, |span, source| span.union(source.span));
        let selects = |id: SensorId| selected.contains(id.index());
        let stretch = reader.replay(range, kinds, (&selects, span), |event| {
            if flowed.is_ok() {
                *flowed = self.event(reader, &event, out);
            }
        });
        // The fold's history is of no use here.
        let grown = self.fold.as_mut().filter(|fold| fold.fresh_hour_count() + fold.fresh_alerts.len() > 1000);
        grown.map(Tables::take_rollups);
        stretch
    }

    fn meet_sensors(&mut self, reader: &Reader) -> Queried<()> {
        let sources = self.flow.plan().sources.iter().zip(&self.selectors);
        let of_readings = sources.filter(|(source, _)| source.relation.holds_readings());
        let sensors = reader.sensors_from(self.unmet)?;
        let Some(newest) = sensors.last() else { return Ok(()) };
        self.unmet = newest.id.index() + 1;
        let matchers = Vec::from_iter(of_readings.map(|(_, selector)| Matcher::new(selector)));
        for sensor in sensors.iter().filter(|sensor| matchers.iter().any(|matcher| matcher.matches(&sensor.name))) {
            self.rows.insert(sensor.id.index(), reading_row(sensor));
        }
        Ok(())
    }

    fn prime(&mut self, fold: &Tables, out: &mut Output) -> Result<(), Halt> {
        fold.sensors.iter().try_for_each(|row| self.feed_sensor(fold, row.info.id, out))?;
        let mut alerts = fold.open_alerts.values();
        alerts.try_for_each(|(_, event)| self.feed_table(&Relation::Alerts, || alert_entry(&event.alert), out))
    }

    fn feed_table(
        &mut self,
        table: &Relation,
        entry: impl Fn() -> (Row, Option<Row>),
        out: &mut Output,
    ) -> Result<(), Halt> {
        for index in (0..self.selectors.len()).rev() {
            if self.flow.plan().sources[index].relation == *table {
                feed_entry(&mut self.flow, index, &entry(), out)?;
            }
        }
        Ok(())
    }

    fn feed_sensor(&mut self, fold: &Tables, id: SensorId, out: &mut Output) -> Result<(), Halt> {
        let row = &fold.sensors[id.index()];
        self.feed_table(&Relation::Sensors, || sensor_entry(&row.info, row.is_live()), out)?;
        self.feed_table(&Relation::Latest, || latest_entry(&row.info, row.latest()), out)
    }

    fn event(&mut self, reader: &Reader, event: &Event, out: &mut Output) -> Result<(), Halt> {
        match (&event.body, event.body.sensor().and_then(|id| self.rows.get_mut(id.index()))) {
            (Body::Reading(..), None) => return Ok(()),
            // A reading shows its sensor's unit as the catalog has it now.
            (Body::Change(Changelog::Sensor(info)), Some(row)) => {
                *row = reading_row(reader.sensor_by_id(info.id).ok().flatten().as_ref().unwrap_or(info));
            }
            (Body::Change(Changelog::Definition(definition)), _) => {
                if let Some(CatalogChange::Purge(sensors)) = CatalogChange::read(definition) {
                    sensors.iter().for_each(|id| drop(self.rows.remove(id.index())));
                }
            }
            _ => {}
        }
        if let Some(mut fold) = self.fold.take() {
            let fed = self.fold_event(&mut fold, event, out);
            self.fold = Some(fold);
            fed?;
        }
        match &event.body {
            Body::Reading(id, reading) => self.feed_reading(*id, reading, event.arrived, out),
            _ => Ok(()),
        }
    }

    fn fold_event(&mut self, fold: &mut Tables, event: &Event, out: &mut Output) -> Result<(), Halt> {
        let sensor = event.body.sensor().and_then(|id| fold.sensors.get(id.index()));
        let was_live = sensor.is_some_and(|row| row.is_live());
        fold.apply(event);
        match &event.body {
            Body::Reading(id, _) if was_live => {
                let row = &fold.sensors[id.index()];
                self.feed_table(&Relation::Latest, || latest_entry(&row.info, row.latest()), out)
            }
            Body::Change(Changelog::Alert(event)) => {
                self.feed_table(&Relation::Alerts, || alert_entry(&event.alert), out)
            }
            Body::Change(Changelog::Definition(definition)) => match CatalogChange::read(definition) {
                Some(CatalogChange::Revival(name)) => {
                    fold.names.get(name).map_or(Ok(()), |id| self.feed_sensor(fold, *id, out))
                }
                _ => Ok(()),
            },
            other => other.sensor().map_or(Ok(()), |id| self.feed_sensor(fold, id, out)),
        }
    }

    fn feed_reading(&mut self, id: SensorId, reading: &Reading, arrived: Time, out: &mut Output) -> Result<(), Halt> {
        let Some(row) = self.rows.get_mut(id.index()) else { return Ok(()) };
        set_reading(row, reading);
        let stamp = &Stamp { sensor: row[0].clone(), time: reading.time, offset: reading.offset, arrived };
        for index in (0..self.selectors.len()).rev() {
            if self.flow.plan().sources[index].relation == Relation::Readings {
                self.flow.feed(index, Record { key: &[], row: Some(row), stamp }, out)?;
            }
        }
        Ok(())
    }
}
