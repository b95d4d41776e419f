//! Hourly rows: what redb holds, merged with what has been folded since its checkpoint.
//!
//! A row may lie in several parts: stored, in the checkpoint on its way to the file, and fresh. A query takes all three
//! at one offset under the lock, and merges them after it. No reading is read.

use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use millrace_model::{Gap, Offset, Selector, SensorId, Span, Time};

use super::paging::PageStart;
use super::{Answer, HourlyRow, Page, Queried, Reader};
use crate::stream::Amendments;
use crate::tables::{HourKey, Hourly, PackedHours, RetentionCutoff, SensorRow, State, TableSnapshot};

/// The hours whose start lies in `span`, from the retention cut-off on.
pub(super) fn hours_within(state: &State, span: Span) -> RangeInclusive<i32> {
    let first = Time(span.min.0.saturating_sub(1)).hour() + 1;
    first.max(state.retention.cutoff.hour)..=span.max.hour()
}

/// The hourly table at one offset, for at least the keys that were asked for.
pub(super) struct HourlyTable {
    stored: TableSnapshot,
    fresh: Vec<(HourKey, Hourly)>,
    /// Each with the offset above which `amendments` apply to it.
    packed: Vec<(Offset, PackedHours)>,
    /// Those that have not reached `stored`.
    amendments: Amendments,
    cutoff: RetentionCutoff,
}

/// A sensor that may have rows on this page or a later one.
struct Candidate {
    name: Arc<str>,
    id: SensorId,
    first_hour: i32,
    /// It has no more rows than this.
    hours: usize,
}

impl Candidate {
    fn of(row: &SensorRow, start: &Option<PageStart>, hours: &RangeInclusive<i32>) -> Option<Candidate> {
        let (after, _) = PageStart::resume(start, &row.info.name)?;
        let times = row.times.span;
        let first_hour = (after.hour() + 1).max(*hours.start()).max(times.min.hour());
        let last_hour = times.max.hour().min(*hours.end());
        let hours = usize::try_from(last_hour.checked_sub(first_hour)?).ok()? + 1;
        Some(Candidate { name: row.info.name.clone(), id: row.info.id, first_hour, hours })
    }
}

/// Gathers the parts of the first so many rows, by a sensor's rank and the hour. Parts come in any order.
struct FirstRows {
    parts: Vec<((u32, i32), Hourly)>,
    room: usize,
    /// No row after this is among the first.
    last: Option<(u32, i32)>,
}

impl FirstRows {
    fn add(&mut self, key: (u32, i32), part: Hourly) -> ControlFlow<()> {
        if self.last.is_some_and(|last| key > last) {
            return ControlFlow::Break(());
        }
        self.parts.push((key, part));
        if self.parts.len() > self.room + self.room / 4 {
            self.settle();
        }
        ControlFlow::Continue(())
    }

    /// Leaves whole rows, in order. The parts of each are merged in the order in which they came.
    fn settle(&mut self) {
        self.parts.sort_by_key(|(key, _)| *key);
        self.parts.dedup_by(|(key, part), (earlier_key, earlier)| {
            let is_same_row = key == earlier_key;
            if is_same_row {
                earlier.merge(part);
            }
            is_same_row
        });
        self.parts.truncate(self.room);
        self.last = self.parts.get(self.room - 1).map(|(key, _)| *key);
    }
}

/// How many of the first candidates it takes to have `rows` rows, if they have one for every hour.
fn enough_for(candidates: &[Candidate], rows: usize) -> usize {
    let mut expected = 0;
    for (index, candidate) in candidates.iter().enumerate() {
        expected += candidate.hours;
        if expected >= rows {
            return index + 1;
        }
    }
    candidates.len()
}

impl Reader {
    pub(super) fn hourly_table(&self, state: &State, wants: impl Fn(&HourKey) -> bool) -> Queried<HourlyTable> {
        let stored = state.file.snapshot().map_err(|error| self.shared_state.report(error))?;
        // A checkpoint that has reached the file meanwhile must not be counted twice.
        let flushing = state.flushing.iter().filter(|checkpoint| checkpoint.offset > stored.offset);
        let flushing = flushing.map(|checkpoint| (checkpoint.offset, checkpoint.rollups.hours.clone()));
        // No fresh row is older than the last checkpoint.
        let checkpointed = state.tables.checkpointed;
        let fresh =
            state.tables.fresh_hours.packed().iter().map(|(offset, rows)| (checkpointed.max(*offset), rows.clone()));
        let packed = flushing.chain(fresh).collect();
        let amendments = state.tables.amendments.filtered(|step| step.offset > stored.offset);
        let fresh = state.tables.fresh_hours.unpacked().filter(|(key, _)| wants(key)).collect();
        Ok(HourlyTable { stored, fresh, packed, amendments, cutoff: state.retention.cutoff })
    }

    /// Visits the parts of these sensors' rows. A row is its parts merged. `Break` says that the sensor's later hours
    /// are not wanted either, though a few may still come.
    pub(super) fn hourly_parts(
        &self,
        table: &HourlyTable,
        hours: RangeInclusive<i32>,
        sensors: &[SensorId],
        mut visit: impl FnMut(HourKey, Hourly) -> ControlFlow<()>,
    ) -> Queried<()> {
        let mut visit_kept = |key: HourKey, part| {
            if table.cutoff.keeps(key.0) { visit(key, part) } else { ControlFlow::Continue(()) }
        };
        let HourlyTable { stored, amendments, .. } = table;
        let wanted: HashSet<SensorId> = sensors.iter().copied().collect();
        let origins = sensors.iter().filter(|id| amendments.involves(**id)).flat_map(|&id| amendments.origins(id));
        let others: HashSet<SensorId> = origins.filter(|id| !wanted.contains(id)).collect();
        let stored_under = Vec::from_iter(sensors.iter().copied().chain(others));
        let visit_stored = |key: HourKey, part| match amendments.trace_hour(key, stored.offset) {
            Some(traced) if wanted.contains(&traced.1) => {
                let flow = visit_kept(traced, part);
                // A `Break` is about the sensor whose row it has become.
                if traced == key { flow } else { ControlFlow::Continue(()) }
            }
            _ => ControlFlow::Continue(()),
        };
        stored.hours(hours.clone(), &stored_under, visit_stored).map_err(|error| self.shared_state.report(error))?;

        let packed = table.packed.iter().flat_map(|(offset, rows)| {
            rows.iter().filter_map(move |(key, part)| Some((amendments.trace_hour(key, *offset)?, part)))
        });
        let unstored = packed.chain(table.fresh.iter().copied());
        for (key, part) in unstored.filter(|((hour, sensor), _)| hours.contains(hour) && wanted.contains(sensor)) {
            let _ = visit_kept(key, part);
        }
        Ok(())
    }

    /// The rows of the hours that start in `span`.
    pub fn hourly(&self, selector: &Selector, span: Span, page: &Page) -> Queried<Answer<HourlyRow>> {
        let selection = self.select(selector)?;
        let start = page.start()?;
        let state = self.state()?;
        let hours = hours_within(&state, span);
        let selected = selection.rows(&state.tables).into_iter();
        let candidates: Vec<Candidate> = selected.filter_map(|row| Candidate::of(row, &start, &hours)).collect();
        let wanted: HashSet<SensorId> = candidates.iter().map(|candidate| candidate.id).collect();
        let table = self.hourly_table(&state, |(hour, sensor)| hours.contains(hour) && wanted.contains(sensor))?;

        let mut answer = Answer::new(&state, Vec::new());
        answer.complete_from = table.cutoff.hours_complete_from().filter(|from| span.min < *from);
        let covered = Span { min: span.min, max: Time::from_hour(hours.end().saturating_add(1)) };
        let mut gaps = state.gaps();
        gaps.extend(skipped_hours(&state));
        answer.add_gaps(gaps, covered);
        drop(state);

        // Some parts are not ordered by sensor, so they are gone through once for a group that should fill the page.
        let mut waiting = &candidates[..];
        let mut rows_sought = page.limit + 1;
        while !waiting.is_empty() && answer.rows.len() <= page.limit {
            let (group, later) = waiting.split_at(enough_for(waiting, rows_sought));
            let room = page.limit + 1 - answer.rows.len();
            answer.rows.extend(self.first_rows(&table, group, *hours.end(), room)?);
            waiting = later;
            // These sensors had hours without rows, so the next may too.
            rows_sought = rows_sought.saturating_mul(2);
        }
        answer.cut(page.limit, |row| (&row.sensor, row.hour, 0));
        Ok(answer)
    }

    /// The first `room` rows of these sensors, by sensor and hour.
    fn first_rows(
        &self,
        table: &HourlyTable,
        group: &[Candidate],
        last_hour: i32,
        room: usize,
    ) -> Queried<impl Iterator<Item = HourlyRow>> {
        let sensors: Vec<SensorId> = group.iter().map(|candidate| candidate.id).collect();
        let ranks: HashMap<SensorId, u32> = sensors.iter().copied().zip(0..).collect();
        let first_hour = group.iter().map(|candidate| candidate.first_hour).min().unwrap_or(i32::MAX);
        let expected: usize = group.iter().map(|candidate| candidate.hours).fold(0, usize::saturating_add);
        let mut rows = FirstRows { parts: Vec::with_capacity(expected.min(room)), room, last: None };
        self.hourly_parts(table, first_hour..=last_hour, &sensors, |(hour, sensor), part| {
            let rank = ranks[&sensor];
            if hour < group[rank as usize].first_hour {
                return ControlFlow::Continue(());
            }
            rows.add((rank, hour), part)
        })?;
        rows.settle();
        Ok(rows
            .parts
            .into_iter()
            .map(|((rank, hour), row)| HourlyRow::new(group[rank as usize].name.clone(), hour, &row)))
    }
}

/// The hours that were dropped for lying ahead of the gateway's clock.
fn skipped_hours(state: &State) -> Option<Gap> {
    let hours = state.retention.cutoff.skipped();
    let times = Span::between(Some(Time::from_hour(hours.start)), Some(Time::from_hour(hours.end)));
    (!hours.is_empty()).then(|| Gap::new(1, state.tables.offset, times))
}
