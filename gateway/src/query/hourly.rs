//! Hourly rows: what redb holds, merged with what has been folded since its checkpoint.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::paging::Start;
use super::{Answer, HourlyRow, Page, Queried, Reader};
use crate::model::{Selector, SensorId, SharedSort, Span, Time};
use crate::tables::{HourKey, Hourly, State, TableSnapshot};

/// The hours whose start lies in `span`, above the floor.
pub(super) fn hours_within(state: &State, span: Span) -> RangeInclusive<i32> {
    let first = Time(span.min.0.saturating_sub(1)).hour() + 1;
    first.max(state.retention.floors.hour)..=span.max.hour()
}

/// The hourly table at one offset, for the keys that were asked for.
pub(super) struct HourlyTable {
    stored: TableSnapshot,
    fresh: Vec<(HourKey, Hourly)>,
}

impl Reader {
    pub(super) fn hourly_table(&self, state: &State, wants: impl Fn(&HourKey) -> bool) -> Queried<HourlyTable> {
        let stored = state.file.snapshot().map_err(|error| self.published.report(error))?;
        let flushing = state.flushing.iter().filter(|checkpoint| checkpoint.offset > stored.offset);
        let parts = flushing.flat_map(|checkpoint| checkpoint.history.hours.iter().copied());
        let fresh = parts.chain(state.tables.fresh_hours()).filter(|(key, _)| wants(key)).collect();
        Ok(HourlyTable { stored, fresh })
    }

    /// Visits the parts of at least these sensors' rows. A row is its parts merged.
    pub(super) fn hourly_parts(
        &self,
        table: &HourlyTable,
        hours: RangeInclusive<i32>,
        mut sensors: Vec<SensorId>,
        mut visit: impl FnMut(HourKey, Hourly),
    ) -> Queried<()> {
        sensors.shared_sort();
        table.stored.hours(hours, &sensors, &mut visit).map_err(|error| self.published.report(error))?;
        table.fresh.iter().for_each(|(key, part)| visit(*key, *part));
        Ok(())
    }

    /// The rows of the hours that start in `span`.
    pub fn hourly(&self, selector: &Selector, span: Span, page: &Page) -> Queried<Answer<HourlyRow>> {
        let selection = self.select(selector)?;
        let (state, start) = (self.state()?, page.start()?);
        let hours = hours_within(&state, span);
        // Each sensor that may have rows, with the first hour of them that is wanted, and about how many there are.
        let sensors: Vec<(Arc<str>, SensorId, i32, usize)> = (selection.rows(&state.tables).into_iter())
            .filter_map(|row| {
                let (after, _) = Start::resume(&start, &row.info.name)?;
                let first = (after.hour() + 1).max(*hours.start()).max(row.times.span.min.hour());
                let count = usize::try_from(row.times.span.max.hour().min(*hours.end()).checked_sub(first)?).ok()? + 1;
                Some((row.info.name.clone(), row.info.id, first, count))
            })
            .collect();
        let ranks: HashMap<SensorId, usize> =
            sensors.iter().enumerate().map(|(rank, sensor)| (sensor.1, rank)).collect();
        let table = self.hourly_table(&state, |(hour, sensor)| hours.contains(hour) && ranks.contains_key(sensor))?;
        let (mut answer, floor) = (Answer::new(&state, Vec::new()), state.retention.floors.hour);
        answer.complete_from = (floor > i32::MIN && span.min < Time::from_hour(floor)).then(|| Time::from_hour(floor));
        let covered = Span { min: span.min, max: Time::from_hour(hours.end().saturating_add(1)) };
        answer.add_gaps(state.gaps(), covered);
        drop(state);

        // The table is keyed by hour first, so a page takes a pass for a group of sensors that should about fill it.
        let (mut next, mut appetite) = (0, page.limit + 1);
        while next < sensors.len() && answer.rows.len() <= page.limit {
            let (first, mut expected) = (next, 0);
            while next < sensors.len() && expected < appetite {
                (expected, next) = (expected.saturating_add(sensors[next].3), next + 1);
            }
            let (room, group) = (page.limit + 1 - answer.rows.len(), &sensors[first..next]);
            let from = group.iter().map(|sensor| sensor.2).min().unwrap_or(i32::MAX);
            let mut rows = BTreeMap::<(usize, i32), Hourly>::new();
            self.hourly_parts(
                &table,
                from..=*hours.end(),
                group.iter().map(|sensor| sensor.1).collect(),
                |(hour, id), part| {
                    if let Some(&rank) =
                        ranks.get(&id).filter(|&&rank| (first..next).contains(&rank) && hour >= sensors[rank].2)
                    {
                        rows.entry((rank, hour)).and_modify(|row| row.merge(&part)).or_insert(part);
                        if rows.len() > room {
                            rows.pop_last();
                        }
                    }
                },
            )?;
            answer
                .rows
                .extend(rows.iter().map(|(&(rank, hour), row)| HourlyRow::new(sensors[rank].0.clone(), hour, row)));
            appetite = appetite.saturating_mul(2);
        }
        answer.cut(page.limit, |row| (&row.sensor, row.hour, 0));
        Ok(answer)
    }
}
