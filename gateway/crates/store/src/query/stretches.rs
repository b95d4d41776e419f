//! The stream a stretch at a time, for queries that keep state of their own.
//!
//! A stretch comes either as events in offset order or, more cheaply, as each sensor's runs of readings. No lock is
//! held while a visitor runs, so a slow one never holds up the writer.

use std::io;
use std::ops::ControlFlow;

use millrace_model::{
    Event, Gap, Kinds, Offset, Reading, Selector, SensorId, SensorInfo, Span, Text, Time, ValueRange,
};

use super::event_source::Pruning;
use super::{Queried, QueryError, Reader, check_retained};
use crate::stream::{Extent, Visitor};

/// A run ends with the column that makes it this long.
const RUN_READINGS: usize = 1024;

/// How far one read went.
#[derive(Debug)]
pub struct Stretch {
    pub reached: Offset,
    pub gaps: Vec<Gap>,
}

/// Copies out the next run of one sensor's readings.
struct Run<'a> {
    span: Span,
    wants_values: &'a dyn Fn(&ValueRange) -> bool,
    after: Offset,
    up_to: Offset,
    readings: Vec<Reading>,
}

impl Visitor<Reading> for Run<'_> {
    fn wants(&mut self, extent: &Extent) -> bool {
        let within = extent.last > self.after && extent.first <= self.up_to && extent.times.overlaps(self.span);
        within && self.readings.len() < RUN_READINGS
    }

    fn wants_values(&self, values: &ValueRange) -> bool {
        (self.wants_values)(values)
    }

    #[inline]
    fn keeps(&self, offset: Offset, time: Time) -> bool {
        offset > self.after && offset <= self.up_to && self.span.contains(time)
    }

    fn keeps_all(&self, extent: &Extent) -> bool {
        self.keeps(extent.first, extent.times.min) && self.keeps(extent.last, extent.times.max)
    }

    fn visit(&mut self, readings: &[Reading]) {
        self.readings.extend_from_slice(readings);
    }

    fn take(&mut self, readings: &mut Vec<Reading>) {
        if self.readings.is_empty() { std::mem::swap(&mut self.readings, readings) } else { self.visit(readings) }
    }
}

impl Reader {
    /// Visits the readings in `span` that the next part holds above `after` and up to `up_to`, sensor by sensor.
    ///
    /// Each sensor's come in offset order, and a run's readings have the same text or none.
    /// Nothing has been visited if the error is [`QueryError::Evicted`].
    /// Readings may be left out if their values lie in a range that `wants_values` declines.
    pub fn runs(
        &self,
        (selector, span): (&Selector, Span),
        (after, up_to): (Offset, Offset),
        wants_values: &dyn Fn(&ValueRange) -> bool,
        mut visit: impl FnMut(&SensorInfo, &[Reading], Option<&Text>) -> ControlFlow<()>,
    ) -> Queried<Stretch> {
        let selection = self.select(selector)?;
        let state = self.state()?;
        check_retained(&state, after)?;
        let all = match selector.0.is_empty() {
            true => Vec::from_iter(state.tables.sensors.iter()),
            false => selection.rows(&state.tables),
        };
        let wanted = all.into_iter().filter(|row| row.changed > after && row.times.span.overlaps(span));
        let mut sensors = Vec::from_iter(wanted.map(|row| row.info.clone()));
        let parts = state.parts.clone();
        let mut scanner = self.scanner(&state);
        drop(state);

        // Columns lie in the order of the sensors' numbers.
        sensors.sort_by_key(|sensor| sensor.id);
        let mut reached = up_to;
        let mut visited = false;
        if let Some(part) = parts.iter().find(|part| part.last() > after && part.facts().times.overlaps(span)) {
            reached = up_to.min(part.last());
            let mut run = Run { span, wants_values, after, up_to: reached, readings: Vec::new() };
            'sensors: for sensor in &sensors {
                run.after = after;
                loop {
                    run.readings.clear();
                    if let Err(error) = scanner.scan(part, sensor.id, &mut run) {
                        return Err(if visited { error.into() } else { self.overtaken(after, error) });
                    }
                    let Some(newest) = run.readings.last() else { break };
                    debug_assert!(
                        run.readings.is_sorted_by_key(|reading| reading.offset),
                        "the next run resumes by offset"
                    );
                    run.after = newest.offset;
                    visited = true;
                    let mut visit = |readings: &[Reading], text: Option<&Text>| visit(sensor, readings, text);
                    if scanner.split_by_text(part, sensor.id, &run.readings, &mut visit)?.is_break() {
                        break 'sensors;
                    }
                    if run.readings.len() < RUN_READINGS {
                        break;
                    }
                }
            }
        }

        let mut gaps = [parts.gaps(), scanner.gaps].concat();
        gaps.retain(|gap| gap.last_offset > after && gap.first_offset <= reached && gap.times().overlaps(span));
        Ok(Stretch { reached, gaps })
    }

    /// Tells a file that eviction removed under a read from one that cannot be read.
    fn overtaken(&self, after: Offset, error: io::Error) -> QueryError {
        match self.evicted_up_to() {
            Ok(up_to) if up_to > after => QueryError::Evicted { up_to },
            _ => error.into(),
        }
    }

    /// Visits the next events of `kinds` in order, with readings as corrections have left them.
    /// Readings of other sensors and times may be left out.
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
        let mut source = self.event_source(&state, after, up_to, kinds)?;
        let amendments = self.amendments(&state);
        drop(state);

        let selects = &|id: SensorId| selects(id) || amendments.moves_from(id);
        let pruning = Pruning { selects, span: Some(span), stride: u64::MAX };
        let outcome = source.read(&pruning, |event| {
            if let Some(event) = amendments.trace_event(event) {
                visit(event);
            }
            ControlFlow::Continue(())
        });
        outcome.map_err(|error| self.overtaken(after, error))?;
        Ok(Stretch { reached: source.reached(), gaps: source.into_gaps() })
    }
}
