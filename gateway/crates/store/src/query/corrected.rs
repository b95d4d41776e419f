//! What the read side knows of corrections: their list, which of them concern a query, and what planning one must read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::{Gap, Matcher, Offset, Selector, SensorId, Span};

use super::{Answer, Page, Queried, QueryError, ReadSnapshot, Reader, Recorded};
use crate::stream::files::Name;
use crate::stream::{Amendment, Amendments};
use crate::tables::{Base, CorrectionRecord, Evicted, HourKey, Hourly, State};

impl Reader {
    /// A reader of readings that knows no correction made after `offset`, so that a long query sees one history.
    pub fn corrected_up_to(&self, offset: Offset) -> Reader {
        Reader { corrected_up_to: self.corrected_up_to.min(offset), ..self.clone() }
    }

    pub(super) fn amendments(&self, state: &State) -> Arc<Amendments> {
        state.tables.amendments.as_of(self.corrected_up_to)
    }

    /// The corrections that were made in `span`, oldest first. With a selector, those that may concern its sensors.
    pub fn corrections(
        &self,
        selector: &Selector,
        span: Span,
        page: &Page,
    ) -> Queried<Answer<Recorded<CorrectionRecord>>> {
        let wanted = Matcher::new(selector);
        let concerns = |record: &CorrectionRecord| {
            let names = std::iter::once(&record.correction.sensor).chain(&record.correction.rename);
            let covers_one = |name: &String| selector.0.iter().any(|it| Selector::one(name).matches(&it.0));
            names.into_iter().any(|name| wanted.matches(name) || covers_one(name))
        };
        self.deeds(|journal| &journal.corrections, span, page, |record: &CorrectionRecord| record.time, concerns)
    }

    /// The offsets and times that bound what corrections in a range of the stream did to these readings. From memory.
    pub fn corrected(
        &self,
        (selector, span): (&Selector, Span),
        (after, up_to): (Offset, Offset),
    ) -> Queried<Option<Gap>> {
        let state = self.state()?;
        if state.tables.amendments.newest() <= after {
            return Ok(None);
        }
        let mut named = Vec::new();
        let is_due = |step: &&Amendment| step.known_at > after && step.known_at <= up_to && step.span.overlaps(span);
        for step in state.tables.amendments.iter().filter(is_due) {
            let sensors = std::iter::once(step.sensor).chain(step.effect.target());
            named.extend(sensors.filter_map(|id| Some((*step, state.tables.sensors.get(id.index())?.info.clone()))));
        }
        drop(state);

        let wanted = Matcher::new(selector);
        named.retain(|(_, sensor)| wanted.matches(&sensor.name));
        let times = named.iter().fold(Span::EMPTY, |times, (step, _)| times.union(step.span));
        let offsets = || named.iter().map(|(step, _)| step.known_at);
        Ok(offsets().min().zip(offsets().max()).map(|(first, last)| Gap::new(first, last, times)))
    }

    /// What the readings that were evicted before `snapshot` add to these hourly rows.
    pub(crate) fn evicted_hours(
        &self,
        snapshot: &ReadSnapshot,
        keys: &BTreeSet<HourKey>,
    ) -> Queried<BTreeMap<HourKey, Hourly>> {
        let mut rows = BTreeMap::<HourKey, Hourly>::new();
        let Some(&(first_hour, _)) = keys.first() else { return Ok(rows) };
        let volume = &self.shared_state.volume;
        let max_future = self.state()?.tables.max_future;
        let damaged = |_| QueryError::Unavailable("the hourly rows of evicted readings are damaged".to_owned());
        let base = Base::load(volume, max_future)?.map_err(damaged)?;
        if base.tables.offset != snapshot.parts.after {
            return Err(QueryError::Evicted { up_to: base.tables.offset });
        }

        let mut add = |hours: &crate::tables::PackedHours| {
            for (key, part) in hours.iter().filter(|(key, _)| keys.contains(key)) {
                rows.entry(key).and_modify(|row| row.merge(&part)).or_insert(part);
            }
        };
        add(&base.rollups.hours);
        for &name in &base.archives {
            if matches!(name, Name::Hours(_, newest) if newest as i32 >= first_hour) {
                add(&Base::read_archive(volume, name, &base.tables.amendments)?.map_err(damaged)?.rollups.hours);
            }
        }
        Ok(rows)
    }
}

impl ReadSnapshot {
    /// Goes back to an earlier offset, and so to what was known of the readings there.
    pub fn rewind(&mut self, offset: Offset) {
        self.offset = self.offset.min(offset);
        self.scanner.amendments = self.scanner.amendments.as_of(self.offset);
    }

    /// Reads on as if these amendments had been made too.
    pub fn suppose(&mut self, steps: impl Iterator<Item = Amendment>) {
        self.scanner.amendments = Arc::new(self.amendments().iter().copied().chain(steps).collect());
    }

    pub fn amendments(&self) -> &Amendments {
        &self.scanner.amendments
    }

    /// What eviction has taken of a sensor.
    pub fn evicted(&self, sensor: SensorId) -> Option<Evicted> {
        self.retention.evicted(sensor, self.amendments())
    }
}
