//! Feeds tables into a flow as they stand: each whole, and from then on its changes.

use std::sync::Arc;

use millrace_model::{Alert, Offset, Reading, SensorInfo, Span, Time};
use millrace_sql::{Flow, Halt, Output, Record, Relation, Row, Source, Stamp, Value, reading_row, set_reading};
use millrace_store::query::{AlertQuery, Answer, Changes, HourlyRow, Page, Queried, Reader, ReadingRow};
use serde::Serialize;

use super::catalog::Definitions;
use super::error::Done;
use super::kept::Subscription;
use super::table::Losses;
use super::{Shared, SqlError};

const PAGE_ROWS: usize = 50_000;
/// About what a changed row takes between being looked up and being fed.
const CHANGE_BYTES: usize = 400;

/// A table's row by its key; `None` deletes.
pub(super) type Entry = (Row, Option<Row>);

pub(super) fn latest_entry(sensor: &SensorInfo, reading: Option<&Reading>) -> Entry {
    let row = reading.map(|reading| {
        let mut row = reading_row(sensor);
        set_reading(&mut row, reading);
        row
    });
    (vec![Value::Text(sensor.name.clone())], row)
}

pub(super) fn sensor_entry(sensor: &SensorInfo, is_live: bool) -> Entry {
    let (name, unit) = (Value::Text(sensor.name.clone()), sensor.meta.unit.as_ref().map(Value::text).into());
    (vec![name.clone()], is_live.then(|| vec![name, unit, Value::Tags(sensor.meta.clone())]))
}

pub(super) fn alert_entry(alert: &Alert) -> Entry {
    /// As the API spells it.
    fn word(variant: impl Serialize) -> Value {
        serde_json::to_value(variant).ok().and_then(|word| word.as_str().map(Value::text)).into()
    }
    let row = vec![
        Value::Integer(alert.id as i64),
        Value::text(&alert.rule),
        Value::text(&alert.sensor),
        word(alert.severity),
        Value::Boolean(alert.active),
        Value::Boolean(alert.acknowledged),
        Value::Boolean(alert.shelved),
        Value::Time(alert.raised_at),
        alert.cleared_at.map(Value::Time).into(),
        alert.value.map(Value::double).into(),
        Value::text(&alert.message),
        word(alert.fault),
        word(alert.condition),
        word(&alert.unit),
        Value::Integer(alert.count as i64),
        word(&alert.acknowledged_by),
        alert.shelved_until.map(Value::Time).into(),
    ];
    (row[..1].to_vec(), alert.is_open().then_some(row))
}

fn reading_entry(row: &ReadingRow) -> Entry {
    latest_entry(&row.sensor, Some(&row.reading))
}

fn hour_entry(row: &HourlyRow) -> Entry {
    let key = [Value::Text(row.sensor.clone()), Value::Time(row.hour)];
    let [max, min, mean] = [row.max, row.min, row.mean].map(Value::double);
    let rest = [max, Value::Time(row.max_time), min, mean, Value::Integer(row.count as i64)];
    (key.to_vec(), Some([&key[..], &rest].concat()))
}

pub(super) fn feed_entry(flow: &mut Flow, source: usize, (key, row): &Entry, out: &mut Output) -> Result<(), Halt> {
    flow.feed(source, Record { key, row: row.as_deref(), stamp: &Stamp::default() }, out)
}

/// Where a table's changes go on from.
pub(super) enum Place {
    After(Offset),
    View(Subscription),
}

/// One source of a flow, being fed.
pub(super) struct Feeding<'a, 'o> {
    pub shared: &'a Shared,
    pub flow: &'a mut Flow,
    pub index: usize,
    pub losses: &'a mut Losses,
    pub out: &'a mut Output<'o>,
}

impl Feeding<'_, '_> {
    /// Returns the first page's offset. What changes while later pages are read comes again as a change.
    fn pages<R>(
        &mut self,
        read: impl Fn(&Reader, &Page) -> Queried<Answer<R>>,
        entry: fn(&R) -> Entry,
    ) -> Done<Offset> {
        let (mut cursor, mut first_offset) = (None, None);
        let mut allowance = self.flow.another_allowance();
        loop {
            self.flow.interrupted()?;
            let page = read(&self.shared.reader, &Page::new(Some(PAGE_ROWS), cursor))?;
            allowance.cover(size_of_val(&*page.rows))?;
            self.losses.add(page.complete_from, &page.gaps);
            self.losses.unknown.extend(page.unknown.into_iter().flatten());
            page.rows.iter().try_for_each(|row| feed_entry(self.flow, self.index, &entry(row), self.out))?;
            let offset = *first_offset.get_or_insert(page.offset);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(offset);
            }
        }
    }

    /// Feeds the whole table as it is at `offset` or later. A view's changes are collected only if it `follows`.
    pub fn whole(&mut self, definitions: &Definitions, offset: Offset, follows: bool) -> Done<Place> {
        let plan = self.flow.plan().clone();
        let source @ Source { relation, span, as_of, .. } = &plan.sources[self.index];
        let selector = &source.selector();
        let reached = match (relation, *as_of) {
            (Relation::Latest, None) => self.pages(|reader, _| reader.latest(selector), reading_entry),
            (Relation::Latest, at) => self.pages(|reader, _| reader.snapshot(selector, at, None), reading_entry),
            (Relation::Sensors, None) => {
                self.pages(|reader, page| reader.sensors(selector, page), |row| sensor_entry(&row.0, true))
            }
            (Relation::Sensors, Some(at)) => {
                self.pages(|reader, _| reader.sensors_at(at), |row| sensor_entry(&row.info, true))
            }
            (Relation::Alerts, at) => {
                let query = AlertQuery { selector: selector.clone(), at, ..AlertQuery::default() };
                self.pages(|reader, page| reader.alerts(&query, page), alert_entry)
            }
            (Relation::Hourly, at) => {
                let whole_hours = Span::between(None, at.map(|at| Time::from_hour(at.hour())));
                let span = Span { min: span.min, max: span.max.min(whole_hours.max) };
                if let Some(at) = at {
                    self.pages(|reader, _| reader.hour_until(selector, at), hour_entry)?;
                }
                self.pages(|reader, page| reader.hourly(selector, span, page), hour_entry)
            }
            (Relation::View(name), _) => {
                let kept = definitions.kept.get(name).ok_or_else(|| SqlError::Busy(format!("`{name}` is not kept")))?;
                let snapshot = kept.snapshot(self.shared, offset, follows, &|| self.flow.interrupted())?;
                self.losses.add(snapshot.losses.complete_from.filter(|from| span.min < *from), &snapshot.losses.gaps);
                self.losses.late += snapshot.losses.late;
                let feed = |entry: Entry| Ok(feed_entry(self.flow, self.index, &entry, self.out)?);
                return Ok(snapshot.read(self.shared, *span, feed)?.map_or(Place::After(offset), Place::View));
            }
            (Relation::Nothing | Relation::Readings, _) => {
                feed_entry(self.flow, self.index, &(Row::new(), Some(Row::new())), self.out)?;
                Ok(offset)
            }
        };
        reached.map(Place::After)
    }

    /// Feeds what has changed, up to `offset` at least.
    pub fn changes(&mut self, place: &mut Place, offset: Offset) -> Done {
        fn entries<K, R>(changes: Changes<K, R>, key: fn(K) -> Row, entry: fn(&R) -> Entry) -> (Offset, Vec<Entry>) {
            let all = changes.changes.into_iter();
            (
                changes.offset,
                all.map(|change| change.row.as_ref().map_or_else(|| (key(change.key), None), entry)).collect(),
            )
        }
        let (plan, reader) = (self.flow.plan().clone(), &self.shared.reader);
        let (source, name) = (&plan.sources[self.index], |name: Arc<str>| vec![Value::Text(name)]);
        let changed = match place {
            Place::View(subscription) => subscription.take(self.shared, offset, &|| self.flow.interrupted())?,
            Place::After(since) => {
                let selector = &source.selector();
                let (reached, changed) = match source.relation {
                    Relation::Latest => entries(reader.latest_changes(selector, *since)?, name, reading_entry),
                    Relation::Sensors => {
                        entries(reader.catalog_changes(selector, *since)?, name, |row| sensor_entry(&row.0, true))
                    }
                    Relation::Alerts => entries(
                        reader.alert_changes(selector, *since)?,
                        |id| vec![Value::Integer(id as i64)],
                        alert_entry,
                    ),
                    Relation::Hourly => {
                        let key = |(sensor, hour)| vec![Value::Text(sensor), Value::Time(hour)];
                        entries(reader.hourly_changes(selector, source.span, *since)?, key, hour_entry)
                    }
                    _ => (offset, Vec::new()),
                };
                *since = reached;
                changed
            }
        };
        let mut allowance = self.flow.another_allowance();
        allowance.cover(changed.len() * CHANGE_BYTES)?;
        Ok(changed.iter().try_for_each(|entry| feed_entry(self.flow, self.index, entry, self.out))?)
    }
}
