//! The stream a stretch at a time, and the fold at any place in it, for queries that keep state of their own.
//!
//! No lock is held while a visitor runs, so a slow one never holds up the writer.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{Event, Gap, Kind, Kinds, Offset, Reading, Selector, SensorId, SensorInfo, Span, Time};

use super::{Answer, HourlyRow, Queried, QueryError, Reader};
use crate::stream::{Extent, Part, Scanner, Visitor};
use crate::tables::{Base, Hourly, SensorRow, Tables};

/// A run ends with the column that makes it this long.
const RUN_READINGS: usize = 4096;
const CHANGELOGS: [Kind; 4] = [Kind::Sensor, Kind::Tombstone, Kind::Alert, Kind::Definition];

/// How far one read went.
#[derive(Debug)]
pub struct Stretch {
    pub reached: Offset,
    pub gaps: Vec<Gap>,
}

/// Copies out the next run of one sensor's readings.
struct Run {
    span: Span,
    after: Offset,
    up_to: Offset,
    readings: Vec<Reading>,
}

impl Visitor<Reading> for Run {
    fn wants(&mut self, extent: &Extent) -> bool {
        let within = extent.last > self.after && extent.first <= self.up_to && extent.times.overlaps(self.span);
        within && self.readings.len() < RUN_READINGS
    }

    #[inline]
    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset > self.after && offset <= self.up_to && self.span.contains(time)
    }

    fn visit(&mut self, readings: &[Reading]) {
        self.readings.extend_from_slice(readings);
    }
}

impl Reader {
    /// Visits the readings in `span` that the next part holds above `after` and up to `up_to`, sensor by sensor.
    ///
    /// Each sensor's come in offset order. Nothing has been visited if the error is [`QueryError::Evicted`].
    pub fn runs(
        &self,
        (selector, span): (&Selector, Span),
        (after, up_to): (Offset, Offset),
        mut visit: impl FnMut(&SensorInfo, &[Reading]) -> ControlFlow<()>,
    ) -> Queried<Stretch> {
        let selection = self.select(selector)?;
        let state = self.state()?;
        if after < state.parts.after {
            return Err(QueryError::Evicted { up_to: state.parts.after });
        }
        let all = match selector.0.is_empty() {
            true => Vec::from_iter(state.tables.sensors.iter()),
            false => selection.rows(&state.tables),
        };
        let wanted = all.into_iter().filter(|row| row.changed > after && row.times.span.overlaps(span));
        let (mut sensors, parts) = (Vec::from_iter(wanted.map(|row| row.info.clone())), state.parts.clone());
        drop(state);

        // Columns lie in the order of the sensors' numbers.
        sensors.sort_by_key(|sensor| sensor.id);
        let (mut scanner, mut reached, mut visited) = (Scanner::new(&self.shared_state.volume), up_to, false);
        let mut outlines = parts.iter().map(|part| (part, part.outline(|outline| (outline.last, outline.facts))));
        if let Some((part, (last, _))) = outlines.find(|(_, (last, facts))| *last > after && facts.times.overlaps(span))
        {
            reached = up_to.min(last);
            let mut run = Run { span, after, up_to: reached, readings: Vec::new() };
            'sensors: for sensor in &sensors {
                run.after = after;
                loop {
                    run.readings.clear();
                    if let Err(error) = scanner.scan(part, sensor.id, &mut run) {
                        return Err(if visited { error.into() } else { self.overtaken(after, error) });
                    }
                    let Some(newest) = run.readings.last() else { break };
                    (run.after, visited) = (newest.offset, true);
                    if visit(sensor, &run.readings).is_break() {
                        break 'sensors;
                    } else if run.readings.len() < RUN_READINGS {
                        break;
                    }
                }
            }
        }
        let mut gaps = [parts.gaps(), scanner.gaps].concat();
        gaps.retain(|gap| gap.last_offset > after && gap.first_offset <= reached && gap.times().overlaps(span));
        Ok(Stretch { reached, gaps })
    }

    fn overtaken(&self, after: Offset, error: std::io::Error) -> QueryError {
        match self.evicted_up_to() {
            Ok(up_to) if up_to > after => QueryError::Evicted { up_to },
            _ => error.into(),
        }
    }

    /// Visits the next events of `kinds` in order. Readings of other sensors and times may be left out.
    ///
    /// Nothing has been visited if it fails.
    pub fn replay(
        &self,
        (after, up_to): (Offset, Offset),
        kinds: Kinds,
        (selects, span): (&dyn Fn(SensorId) -> bool, Span),
        mut visit: impl FnMut(Event),
    ) -> Queried<Stretch> {
        let state = self.state()?;
        if after < state.parts.after {
            return Err(QueryError::Evicted { up_to: state.parts.after });
        }
        let (frames, parts) = (state.ring.frames(after, up_to, kinds), state.parts.clone());
        drop(state);
        let Some(frames) = frames else {
            let mut scanner = Scanner::new(&self.shared_state.volume);
            let timely = |part: Part<'_>| part.outline(|outline| outline.facts.times.overlaps(span));
            let changelogs = Vec::from_iter(CHANGELOGS.into_iter().filter(|kind| kinds.contains(*kind)));
            let kinds = if parts.holding_next(after).is_some_and(timely) { kinds } else { Kinds::of(&changelogs) };
            let reached = scanner.replay(&parts, (after, up_to), kinds, selects, visit);
            return Ok(Stretch { reached: reached.map_err(|error| self.overtaken(after, error))?, gaps: scanner.gaps });
        };
        for frame in frames {
            let offer = |event: Event| {
                if event.offset > after && kinds.contains(event.body.kind()) {
                    visit(event);
                }
            };
            frame.decode(up_to, offer).expect("the ring decodes its own bytes");
        }
        Ok(Stretch { reached: up_to, gaps: Vec::new() })
    }

    /// The sensors from number `first` on, deleted ones too. From memory.
    pub fn sensors_from(&self, first: usize) -> Queried<Vec<Arc<SensorInfo>>> {
        Ok(self.state()?.tables.sensors.entries_from(first).map(|(_, row)| row.info.clone()).collect())
    }

    /// `latest`, the catalog and the open alerts as they are now, to fold on from. From memory.
    pub fn fold_now(&self) -> Queried<Tables> {
        let state = self.state()?;
        let mut copy = Tables::new(state.tables.max_future);
        copy.offset = state.tables.offset;
        copy.open_alerts = state.tables.open_alerts.clone();
        let rows = Vec::from_iter(state.tables.sensors.iter().cloned());
        drop(state);
        for row in rows {
            let number = row.info.id.index();
            copy.describe(row.info.clone(), row.info_offset);
            copy.sensors[number] = row;
        }
        Ok(copy)
    }

    /// The base, with the changelogs that `applies` picks folded in up to an offset, or the base's own if that is later.
    fn fold_changelogs(&self, up_to: Offset, mut applies: impl FnMut(&Event) -> bool) -> Queried<Tables> {
        let (evicted, max_future) = self.state().map(|state| (state.parts.after, state.tables.max_future))?;
        let mut tables = Tables::new(max_future);
        if evicted > 0 {
            let base = Base::load(&self.shared_state.volume, max_future)?;
            tables = base.map_err(|_| QueryError::Unavailable("its compacted base is damaged".to_owned()))?.tables;
        }
        let (mut reached, kinds) = (tables.offset.max(evicted), Kinds::of(&CHANGELOGS));
        while reached < up_to {
            let fold = |event| {
                if applies(&event) {
                    tables.apply(&event);
                }
            };
            reached = self.replay((reached, up_to), kinds, (&|_| false, Span::ALL), fold)?.reached.max(reached + 1);
            tables.fresh_alerts.clear();
        }
        tables.offset = reached;
        Ok(tables)
    }

    /// As [`Reader::fold_now`], at an earlier offset, or where the retained stream starts if that is later.
    pub fn fold_at(&self, offset: Offset) -> Queried<Tables> {
        let mut tables = self.fold_changelogs(offset, |_| true)?;
        if offset > self.evicted_up_to()? {
            for row in self.snapshot(&Selector::all(), None, Some(offset))?.rows {
                tables
                    .sensors
                    .get_mut(row.sensor.id.index())
                    .into_iter()
                    .for_each(|to| to.last_seen = Some(row.reading));
            }
        }
        Ok(tables)
    }

    /// The catalog as it was at a time of arrival.
    pub fn sensors_at(&self, at: Time) -> Queried<Answer<SensorRow>> {
        let mut answer = Answer::new(&*self.state()?, Vec::new());
        let base_reaches = self.fold_changelogs(0, |_| true)?.last_arrival;
        let tables = self.fold_changelogs(answer.offset, |event| event.arrived <= at)?;
        answer.rows = tables.sensors.iter().filter(|row| row.is_live()).cloned().collect();
        answer.complete_from = (at < base_reaches).then_some(base_reaches);
        Ok(answer)
    }

    /// The hour that holds `at`, over the readings up to then.
    pub fn hour_until(&self, selector: &Selector, at: Time) -> Queried<Answer<HourlyRow>> {
        self.retrying(|| {
            let (mut snapshot, mut hours) = (self.read_snapshot(selector)?, BTreeMap::<usize, Hourly>::new());
            let span = Span { min: Time::from_hour(at.hour()), max: at };
            snapshot.scan(span, |sensor, readings| {
                for part in readings.iter().filter_map(|reading| Some(Hourly::of(reading.time, reading.value()?))) {
                    hours.entry(sensor).and_modify(|hour| hour.merge(&part)).or_insert(part);
                }
                ControlFlow::Continue(())
            })?;
            let row = |(sensor, hour): (usize, Hourly)| {
                HourlyRow::new(snapshot.sensors[sensor].0.name.clone(), at.hour(), &hour)
            };
            Ok(snapshot.answer(hours.into_iter().map(row).collect(), span))
        })
    }
}
