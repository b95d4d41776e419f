//! One sensor's part in a correction: which of its readings change, and what its hourly rows are afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{Reading, SensorId, SensorInfo, Span, quote};

use crate::engine::EditError;
use crate::stream::Effect;
use crate::tables::{Hourly, PackedHours};

/// The sensor that readings move to.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: Arc<str>,
    /// Counts down from the highest number, for a sensor that does not exist yet.
    pub id: SensorId,
    pub exists: bool,
    /// Its own row if it is in the catalog, and else the one whose unit and tags it takes over.
    pub described_by: Arc<SensorInfo>,
}

#[derive(Debug)]
pub struct Subject {
    pub info: Arc<SensorInfo>,
    pub effect: Effect,
    pub target: Option<Target>,
    pub readings: u64,
    /// Of the readings that change. For a merge, of all that the sensor has ever had.
    pub times: Span,
    /// By hour: the rows of what the sensor keeps, and of what it hands to its target.
    pub(super) kept: BTreeMap<i32, Hourly>,
    moved: BTreeMap<i32, Hourly>,
}

fn add(rows: &mut BTreeMap<i32, Hourly>, reading: &Reading) {
    if let Some(value) = reading.value() {
        let part = Hourly::of(reading.time, value);
        rows.entry(reading.time.hour()).and_modify(|row| row.merge(&part)).or_insert(part);
    }
}

impl Subject {
    pub(super) fn new(info: Arc<SensorInfo>, effect: Effect, target: Option<Target>) -> Subject {
        Subject { info, effect, target, readings: 0, times: Span::EMPTY, kept: BTreeMap::new(), moved: BTreeMap::new() }
    }

    /// It must be given every reading of each hour that `span` touches.
    #[inline]
    pub(super) fn take(&mut self, reading: &Reading, span: Span) -> Result<(), EditError> {
        let is_spared = matches!(self.effect, Effect::Rescale { .. }) && reading.value().is_none();
        if is_spared || !span.contains(reading.time) {
            add(&mut self.kept, reading);
            return Ok(());
        }
        self.readings += 1;
        self.times.include(reading.time);
        if let Some(target) = &self.target {
            self.check_units(self.info.unit_at(reading.offset), target.described_by.unit_at(reading.offset))?;
        }
        match (self.effect, self.effect.apply(*reading)) {
            (Effect::Rescale { .. }, Some(scaled)) if !scaled.raw.is_finite() => {
                let reading = format!("the reading of {} at {}", quote(&self.info.name), reading.time);
                return Err(EditError::Invalid(format!("{reading} would be too large for a number")));
            }
            (Effect::Rescale { .. }, Some(scaled)) => add(&mut self.kept, &scaled),
            (Effect::Move(_), _) => add(&mut self.moved, reading),
            _ => {}
        }
        Ok(())
    }

    /// A moved reading is shown with its new sensor's unit, which must not turn 58 psi into 58 bar.
    pub(super) fn check_units(&self, own: Option<&str>, new: Option<&str>) -> Result<(), EditError> {
        match (own, new, &self.target) {
            (Some(own), Some(new), Some(target)) if own != new => Err(EditError::Invalid(format!(
                "readings of {} are in {}, and {} would show them in {}: rescale them and set their unit first",
                quote(&self.info.name),
                quote(own),
                quote(&target.name),
                quote(new),
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn row_count(&self) -> usize {
        self.kept.len() + self.moved.len()
    }

    /// The rows of the hours that its amendment erases, and the parts that `target` gains.
    pub fn hours(&self, target: Option<SensorId>) -> PackedHours {
        let erased = self.times.min.hour()..=self.times.max.hour();
        let kept = self.kept.iter().filter(|(hour, _)| erased.contains(*hour));
        let kept = kept.map(|(hour, row)| ((*hour, self.info.id), *row));
        let moved = self.moved.iter().filter_map(|(hour, row)| Some(((*hour, target?), *row)));
        PackedHours::from_parts(kept.chain(moved).collect())
    }
}
