//! The stored readings of some sensors, fixed at one offset and read without holding up the writer.
//!
//! A snapshot is a copy of the list of parts, and an offset beyond which it ignores what they hold. It keeps no file
//! from being evicted.

use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_model::{Gap, Offset, Reading, Selector, SensorId, SensorInfo, Span, StreamId, Text, Time};

use super::{Answer, Queried, Reader, ReadingRow};
use crate::stream::{Extent, Part, Parts, Scanner, Within};
use crate::tables::{Retention, SensorRow, State};

#[derive(Debug)]
pub struct ReadSnapshot {
    pub stream_id: StreamId,
    pub offset: Offset,
    /// Sorted by name, each with the span of all its readings. Narrow it before scanning, if that helps.
    pub sensors: Vec<(Arc<SensorInfo>, Span)>,
    pub(super) parts: Parts,
    pub(super) retention: Arc<Retention>,
    pub(super) scanner: Scanner,
}

impl Reader {
    /// From memory.
    pub fn read_snapshot(&self, selector: &Selector) -> Queried<ReadSnapshot> {
        let selection = self.select(selector)?;
        let state = self.state()?;
        Ok(self.read_snapshot_of(&state, selection.rows(&state.tables)))
    }

    pub(super) fn read_snapshot_of(&self, state: &State, sensors: Vec<&SensorRow>) -> ReadSnapshot {
        ReadSnapshot {
            stream_id: state.stream_id,
            offset: state.tables.offset,
            sensors: sensors.into_iter().map(|row| (row.info.clone(), row.times.span)).collect(),
            parts: state.parts.clone(),
            retention: state.retention.clone(),
            scanner: self.scanner(state),
        }
    }
}

/// The parts that may hold a fact in `span`, oldest first.
pub(super) fn parts_within(parts: &Parts, span: Span) -> Vec<(Part<'_>, Extent)> {
    let all = parts.iter().map(|part| (part, part.facts()));
    all.filter(|(_, extent)| extent.times.overlaps(span)).collect()
}

impl ReadSnapshot {
    /// Visits every retained reading in `span`, a run at a time, with its sensor's index in [`ReadSnapshot::sensors`].
    ///
    /// Each sensor's readings come in offset order. If eviction overtakes the scan, it fails as unavailable.
    pub fn scan(&mut self, span: Span, mut visit: impl FnMut(usize, &[Reading]) -> ControlFlow<()>) -> Queried<()> {
        // Columns lie in the order of the sensors' numbers.
        let mut order = Vec::from_iter(0..self.sensors.len());
        order.retain(|&index| self.sensors[index].1.overlaps(span));
        order.sort_by_key(|&index| self.sensors[index].0.id);
        for (part, _) in parts_within(&self.parts, span) {
            for &index in &order {
                let mut stopped = false;
                let visit = |readings: &[Reading]| {
                    if !stopped {
                        stopped = visit(index, readings).is_break();
                    }
                };
                let (sensor, _) = &self.sensors[index];
                self.scanner.scan(part, sensor.id, &mut Within { span, up_to: self.offset, visit })?;
                if stopped {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The text of a reading that a scan gave, or of the last that eviction took of its sensor.
    pub fn text(&mut self, sensor: SensorId, reading: &Reading) -> Queried<Option<Text>> {
        if reading.is_text() && reading.offset <= self.parts.after {
            return Ok(self.evicted(sensor).and_then(|evicted| evicted.last_text));
        }
        Ok(self.scanner.text(&self.parts, sensor, reading)?)
    }

    /// A reading of the sensor at `index` in [`ReadSnapshot::sensors`], with its text.
    pub fn row(&mut self, index: usize, reading: Reading) -> Queried<ReadingRow> {
        let sensor = self.sensors[index].0.clone();
        let text = self.text(sensor.id, &reading)?;
        Ok(ReadingRow::new(sensor, reading, text))
    }

    /// The time from which nothing of these sensors has been evicted, if something in `span` may have been.
    pub fn complete_from(&self, span: Span) -> Option<Time> {
        let evicted = self.sensors.iter().filter_map(|(sensor, _)| self.evicted(sensor.id));
        let spans = evicted.map(|evicted| evicted.times.span).filter(|times| !times.is_empty());
        let newest = spans.map(|times| times.max).max()?;
        (span.min <= newest).then(|| Time(newest.0.saturating_add(1)))
    }

    /// The damage that is known, or that scanning has met.
    pub fn gaps(&self) -> Vec<Gap> {
        [self.parts.gaps(), self.scanner.gaps.clone()].concat()
    }

    /// Wraps rows that cover `span`, saying what retention and damage have taken from it.
    pub fn answer<R>(&self, rows: Vec<R>, span: Span) -> Answer<R> {
        let mut answer = Answer::at(self.stream_id, self.offset, rows);
        answer.complete_from = self.complete_from(span);
        answer.add_gaps(self.gaps(), span);
        answer
    }
}
