//! What the fold holds for one sensor.
//!
//! One row serves both the catalog and `latest`. A deletion removes nothing from it: a tombstone only hides what came
//! before, so that a snapshot of an earlier moment, or a revival, still finds it.

use std::sync::Arc;

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Offset, Reading, SensorId, SensorInfo, Span, Time};

use super::coverage::Coverage;
use crate::stream::{Entry, get_sensor, put_sensor};

/// A deletion, or the revival that takes one back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tombstone {
    pub offset: Offset,
    pub arrived: Time,
    /// From this event on, the readings up to here are hidden. For a deletion it is `offset`.
    pub hides_up_to: Offset,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SensorRow {
    pub info: Arc<SensorInfo>,
    /// Of the event that gave `info`; 0 if damage took it.
    pub info_offset: Offset,
    /// The latest reading, even if a tombstone hides it: earlier snapshots still show it.
    pub last_seen: Option<Reading>,
    /// Oldest first; the last [`SensorRow::TOMBSTONES_MAX`].
    pub tombstones: Vec<Tombstone>,
    /// Of every reading ever folded.
    pub times: Coverage,
    /// Of the times that its device claimed and that were not believed.
    pub claims: Span,
    /// Of the last event that touched the row.
    pub changed: Offset,
}

impl SensorRow {
    pub const TOMBSTONES_MAX: usize = 256;

    /// For a sensor whose own event has not been seen. If damage took that, its readings stay within reach.
    pub(super) fn nameless(id: SensorId) -> SensorRow {
        SensorRow {
            info: Arc::new(SensorInfo::placeholder("lost", id)),
            info_offset: 0,
            last_seen: None,
            tombstones: Vec::new(),
            times: Coverage::default(),
            claims: Span::EMPTY,
            changed: 0,
        }
    }

    /// The offset of the last deletion that no revival has taken back, or 0.
    pub fn deleted_at(&self) -> Offset {
        self.tombstones.last().map_or(0, |tombstone| tombstone.hides_up_to)
    }

    /// The offset of the last event that described, deleted or revived it.
    pub fn catalog_offset(&self) -> Offset {
        self.tombstones.last().map_or(0, |tombstone| tombstone.offset).max(self.info_offset)
    }

    pub(super) fn delete(&mut self, offset: Offset, arrived: Time) {
        self.add_tombstone(Tombstone { offset, arrived, hides_up_to: offset });
    }

    /// Takes back the deletions that have come since its latest reading.
    pub(super) fn revive(&mut self, offset: Offset, arrived: Time) {
        let Some(latest) = self.last_seen else { return };
        let before_latest = self.tombstones.iter().rfind(|tombstone| tombstone.offset < latest.offset);
        let hides_up_to = before_latest.map_or(0, |tombstone| tombstone.hides_up_to);
        self.add_tombstone(Tombstone { offset, arrived, hides_up_to });
    }

    fn add_tombstone(&mut self, tombstone: Tombstone) {
        if self.tombstones.len() == SensorRow::TOMBSTONES_MAX {
            self.tombstones.remove(0);
        }
        // Most sensors are deleted once at most.
        self.tombstones.reserve_exact(1);
        self.tombstones.push(tombstone);
    }

    /// Its row in `latest`.
    pub fn latest(&self) -> Option<&Reading> {
        self.last_seen.as_ref().filter(|reading| reading.offset > self.deleted_at())
    }

    /// Whether it is in the catalog.
    pub fn is_live(&self) -> bool {
        self.info_offset > self.deleted_at() || self.latest().is_some()
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        put_sensor(&self.info, out);
        out.varint(self.info_offset);
        out.varint(self.changed);
        out.count(usize::from(self.last_seen.is_some()));
        if let Some(reading) = &self.last_seen {
            reading.put(&Reading::ORIGIN, out);
        }
        out.count(self.tombstones.len());
        for tombstone in &self.tombstones {
            out.varint(tombstone.offset);
            out.time(tombstone.arrived, Time(0));
        }
        self.times.put(out);
        out.span(self.claims, Time(0));
        // Only a sensor that has been revived has these, so other rows read as they did before format 3.
        if self.tombstones.iter().any(|tombstone| tombstone.hides_up_to != tombstone.offset) {
            for tombstone in &self.tombstones {
                out.varint(tombstone.hides_up_to);
            }
        }
    }

    pub(super) fn get(input: &mut Input<'_>) -> Decoded<SensorRow> {
        let tombstone = |input: &mut Input<'_>| {
            let offset = input.varint()?;
            Ok(Tombstone { offset, arrived: input.time(Time(0))?, hides_up_to: offset })
        };
        let mut row = SensorRow {
            info: get_sensor(input)?,
            info_offset: input.varint()?,
            changed: input.varint()?,
            last_seen: input.list(|input| Reading::get(&Reading::ORIGIN, input))?.pop(),
            tombstones: input.list(tombstone)?,
            times: Coverage::get(input)?,
            claims: input.span(Time(0))?,
        };
        if !input.is_empty() {
            for tombstone in &mut row.tombstones {
                tombstone.hides_up_to = input.varint()?;
            }
        }
        Ok(row)
    }
}
