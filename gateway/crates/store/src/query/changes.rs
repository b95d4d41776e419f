//! Tables back into streams: the rows that differ between an earlier offset and now.
//!
//! A feed sends a table whole, then calls one of these each time [`Reader::moved_past`] returns. Changes to one key
//! are merged, so a slow reader is sent less and nothing queues up for it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{Alert, Offset, Reading, Selector, SensorId, Span, Time};
use serde::Serialize;

use super::hourly::hours_within;
use super::silence::unjudged;
use super::{CatalogRow, HourlyRow, Queried, QueryError, Reader, ReadingRow, check_retained};
use crate::stream::{Extent, Visitor};
use crate::tables::{HourKey, Hourly, SensorRow};

/// A feed is told of so many corrected hourly rows one by one.
const CORRECTED_HOURS_MAX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change<K, R> {
    pub key: K,
    /// `None` for a deletion.
    pub row: Option<R>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Changes<K, R> {
    /// Where to go on from.
    pub offset: Offset,
    pub changes: Vec<Change<K, R>>,
}

/// Notes the hours in which one sensor has had readings between two offsets.
struct TouchedHours<'a> {
    sensor: SensorId,
    after: Offset,
    up_to: Offset,
    span: Span,
    rows: &'a mut BTreeMap<HourKey, Option<Hourly>>,
}

impl Visitor<Reading> for TouchedHours<'_> {
    const IN_OFFSET_ORDER: bool = false;

    fn wants(&mut self, extent: &Extent) -> bool {
        extent.last > self.after && extent.times.overlaps(self.span)
    }

    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset > self.after && offset <= self.up_to && self.span.contains(time)
    }

    fn visit(&mut self, readings: &[Reading]) {
        let good = readings.iter().filter(|reading| reading.value().is_some());
        self.rows.extend(good.map(|reading| ((reading.time.hour(), self.sensor), None)));
    }
}

impl Reader {
    /// `row_since` gives a sensor's row and the offset at which it came about, or `None` if it has no row.
    fn sensor_changes<R>(
        &self,
        selector: &Selector,
        since: Offset,
        follows_corrections: bool,
        row_since: impl Fn(&SensorRow) -> Option<(Offset, R)>,
    ) -> Queried<Changes<Arc<str>, R>> {
        let matches = self.shared_state.matches(selector);
        let tables = &self.state()?.tables;
        let touched = tables.sensors.iter().filter(|row| row.changed > since && matches.includes(&row.info));
        let changes = touched.filter_map(|row| {
            let (offset, current) = match row_since(row) {
                Some((offset, current)) => (offset, Some(current)),
                None => (row.deleted_at(), None),
            };
            let is_corrected = || tables.amendments.involving(row.info.id).any(|step| step.known_at > since);
            (offset > since || (follows_corrections && is_corrected()))
                .then(|| Change { key: row.info.name.clone(), row: current })
        });
        Ok(Changes { offset: tables.offset, changes: changes.collect() })
    }

    /// From memory.
    pub fn latest_changes(&self, selector: &Selector, since: Offset) -> Queried<Changes<Arc<str>, ReadingRow>> {
        let Changes { offset, changes } = self.sensor_changes(selector, since, true, |row| {
            // The row shows the unit too, so a change in the catalog changes it.
            Some((row.latest()?.offset.max(row.catalog_offset()), unjudged(row)?))
        })?;
        let judge = self.silence_judge(Time::now());
        let judged = |Change { key, row }| Change { key, row: Option::map(row, |row| judge.judged(row)) };
        Ok(Changes { offset, changes: changes.into_iter().map(judged).collect() })
    }

    /// From memory.
    pub fn catalog_changes(&self, selector: &Selector, since: Offset) -> Queried<Changes<Arc<str>, CatalogRow>> {
        self.sensor_changes(selector, since, false, |row| {
            row.is_live().then(|| (row.info_offset, CatalogRow(row.info.clone())))
        })
    }

    /// Of the open alerts, by id: one that closes is a deletion.
    pub fn alert_changes(&self, selector: &Selector, since: Offset) -> Queried<Changes<u64, Alert>> {
        let (offset, events) = self.alerts_changed(since)?;
        let matches = self.shared_state.matches(selector);
        let alerts = events.iter().map(|event| &event.alert).filter(|alert| matches.matcher().matches(&alert.sensor));
        let changes = alerts.map(|alert| Change { key: alert.id, row: alert.is_open().then(|| alert.clone()) });
        Ok(Changes { offset, changes: changes.collect() })
    }

    /// Keyed by sensor and hour. If eviction or a long correction has overtaken `since`, the feed must send the table
    /// whole again.
    pub fn hourly_changes(
        &self,
        selector: &Selector,
        span: Span,
        since: Offset,
    ) -> Queried<Changes<(Arc<str>, Time), HourlyRow>> {
        self.retrying(|| {
            let selection = self.select(selector)?;
            let state = self.state()?;
            check_retained(&state, since)?;
            let mut touched = selection.rows(&state.tables);
            touched.retain(|row| row.changed > since);
            touched.sort_by_key(|row| row.info.id);
            let hours = hours_within(&state, span);
            let ids: Vec<SensorId> = touched.iter().map(|row| row.info.id).collect();
            let table = self.hourly_table(&state, |(_, sensor)| ids.binary_search(sensor).is_ok())?;
            let mut snapshot = self.read_snapshot_of(&state, touched);
            drop(state);

            // The readings since then say which rows have changed.
            let span = Span::between(Some(Time::from_hour(*hours.start())), Some(Time::from_hour(hours.end() + 1)));
            let mut rows = BTreeMap::new();
            for &sensor in &ids {
                for step in snapshot.amendments().involving(sensor).filter(|step| step.known_at > since) {
                    let amended = *hours.start().max(step.hours().start())..=*hours.end().min(step.hours().end());
                    rows.extend(amended.take(CORRECTED_HOURS_MAX + 1).map(|hour| ((hour, sensor), None)));
                    if rows.len() > CORRECTED_HOURS_MAX {
                        return Err(QueryError::Evicted { up_to: step.known_at });
                    }
                }
            }
            for part in snapshot.parts.iter().filter(|part| part.last() > since) {
                for &sensor in &ids {
                    let mut touched =
                        TouchedHours { sensor, after: since, up_to: snapshot.offset, span, rows: &mut rows };
                    snapshot.scanner.scan(part, sensor, &mut touched)?;
                }
            }

            // The table says what those rows are.
            if let Some(&(first, _)) = rows.keys().next()
                && let Some(&(last, _)) = rows.keys().next_back()
            {
                self.hourly_parts(&table, first..=last, &ids, |key, part| {
                    match rows.get_mut(&key) {
                        Some(Some(row)) => row.merge(&part),
                        Some(row) => *row = Some(part),
                        None => {}
                    }
                    ControlFlow::Continue(())
                })?;
            }

            let changes = rows.into_iter().filter_map(|((hour, id), row)| {
                let (sensor, _) = &snapshot.sensors[ids.binary_search(&id).ok()?];
                let row = row.map(|row| HourlyRow::new(sensor.name.clone(), hour, &row));
                let is_amended = || snapshot.amendments().of(id).iter().any(|step| step.hours().contains(&hour));
                (row.is_some() || is_amended())
                    .then(|| Change { key: (sensor.name.clone(), Time::from_hour(hour)), row })
            });
            Ok(Changes { offset: snapshot.offset, changes: changes.collect() })
        })
    }
}
