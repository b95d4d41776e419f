//! Private copies of the tables, as they are now or as they were earlier, for a query that folds on by itself.
//!
//! An earlier copy is the base with the changelogs folded in. Readings are not replayed: `latest` comes from a
//! snapshot query, and hourly rows are left out.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{Event, Kinds, Offset, Selector, SensorInfo, Span, Time};

use super::event_source::CHANGELOGS;
use super::{Answer, HourlyRow, Queried, QueryError, Reader};
use crate::tables::{Base, Hourly, SensorRow, Tables};

impl Reader {
    /// The sensors from number `first` on, deleted ones too. From memory.
    pub fn sensors_from(&self, first: usize) -> Queried<Vec<Arc<SensorInfo>>> {
        let state = self.state()?;
        let rows = state.tables.sensors.entries_from(first);
        Ok(rows.map(|(_, row)| row.info.clone()).collect())
    }

    /// `latest`, the catalog and the open alerts as they are now, to fold on from. From memory.
    pub fn fold_now(&self) -> Queried<Tables> {
        let state = self.state()?;
        let mut copy = Tables::new(state.tables.max_future);
        copy.offset = state.tables.offset;
        copy.open_alerts = state.tables.open_alerts.clone();
        let rows = Vec::from_iter(state.tables.sensors.iter().cloned());
        drop(state);

        // Indexing the names is the slow half, so it is done without the lock.
        for row in rows {
            let number = row.info.id.index();
            copy.describe(row.info.clone(), row.info_offset);
            copy.sensors[number] = row;
        }
        Ok(copy)
    }

    /// The tables where the retained stream starts.
    fn base_tables(&self) -> Queried<Tables> {
        let state = self.state()?;
        let evicted = state.parts.after;
        let max_future = state.tables.max_future;
        drop(state);

        if evicted == 0 {
            return Ok(Tables::new(max_future));
        }
        let Ok(Base { mut tables, .. }) = Base::load(&self.shared_state.volume, max_future)? else {
            return Err(QueryError::Unavailable("its compacted base is damaged".to_owned()));
        };
        tables.offset = tables.offset.max(evicted);
        Ok(tables)
    }

    /// The base, with the changelogs that `applies` picks folded in up to an offset, or the base's own if that is later.
    fn fold_changelogs(&self, up_to: Offset, applies: impl Fn(&Event) -> bool) -> Queried<Tables> {
        let mut tables = self.base_tables()?;
        let mut reached = tables.offset;
        while reached < up_to {
            let fold = |event| {
                if applies(&event) {
                    tables.apply(&event);
                }
            };
            let stretch = self.replay((reached, up_to), Kinds::of(&CHANGELOGS), (&|_| false, Span::ALL), fold)?;
            reached = stretch.reached.max(reached + 1);
            // No checkpoint will take these, so they would only pile up.
            tables.fresh_alerts.clear();
        }
        tables.offset = reached;
        Ok(tables)
    }

    /// As [`Reader::fold_now`], at an earlier offset, or where the retained stream starts if that is later.
    pub fn fold_at(&self, offset: Offset) -> Queried<Tables> {
        let mut tables = self.fold_changelogs(offset, |_| true)?;
        if offset > self.evicted_up_to()? {
            for latest in self.snapshot(&Selector::all(), None, Some(offset))?.rows {
                if let Some(row) = tables.sensors.get_mut(latest.sensor.id.index()) {
                    row.last_seen = Some(latest.reading);
                    row.last_text = latest.text;
                }
            }
        }
        Ok(tables)
    }

    /// The catalog as it was at a time of arrival.
    pub fn sensors_at(&self, at: Time) -> Queried<Answer<SensorRow>> {
        let mut answer = Answer::new(&*self.state()?, Vec::new());
        let base_reaches = self.base_tables()?.last_arrival;
        let tables = self.fold_changelogs(answer.offset, |event| event.arrived <= at)?;
        answer.rows = tables.sensors.iter().filter(|row| row.is_live()).cloned().collect();
        answer.complete_from = (at < base_reaches).then_some(base_reaches);
        Ok(answer)
    }

    /// The hour that holds `at`, over the readings up to then.
    pub fn hour_until(&self, selector: &Selector, at: Time) -> Queried<Answer<HourlyRow>> {
        self.retrying(|| {
            let mut snapshot = self.read_snapshot(selector)?;
            let span = Span { min: Time::from_hour(at.hour()), max: at };
            let mut hours = BTreeMap::<usize, Hourly>::new();
            snapshot.scan(span, |index, readings| {
                for reading in readings {
                    let Some(value) = reading.value() else { continue };
                    let part = Hourly::of(reading.time, value);
                    hours.entry(index).and_modify(|hour| hour.merge(&part)).or_insert(part);
                }
                ControlFlow::Continue(())
            })?;

            let rows = hours.into_iter().map(|(index, hour)| {
                let (sensor, _) = &snapshot.sensors[index];
                HourlyRow::new(sensor.name.clone(), at.hour(), &hour)
            });
            Ok(snapshot.answer(rows.collect(), span))
        })
    }
}
