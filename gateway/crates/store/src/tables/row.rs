//! What the fold holds for one sensor.
//!
//! One row serves both the catalog and `latest`. A deletion removes nothing from it: a tombstone only hides what came
//! before, so that a snapshot of an earlier moment, or a revival, still finds it.

use std::ops::Range;
use std::sync::Arc;

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{Offset, Reading, SensorId, SensorInfo, Span, Text, Time, UnitChange};

use super::coverage::Coverage;
use super::pauses::Pauses;
use crate::stream::{Amendment, Entry, get_sensor, put_sensor};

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
    /// Of `last_seen`, if that is a text reading.
    pub last_text: Option<Text>,
    /// Oldest first; the last [`SensorRow::TOMBSTONES_MAX`].
    pub tombstones: Vec<Tombstone>,
    /// Of every reading ever folded.
    pub times: Coverage,
    /// The last few before `last_seen`.
    pub pauses: Pauses,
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
            last_text: None,
            tombstones: Vec::new(),
            times: Coverage::default(),
            pauses: Pauses::default(),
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

    /// Takes back the deletions that hide its latest reading. It never puts one in force that was taken back before.
    pub(super) fn revive(&mut self, offset: Offset, arrived: Time) {
        let Some(latest) = self.last_seen else { return };
        let last_shown = self.tombstones.iter().rfind(|tombstone| tombstone.hides_up_to < latest.offset);
        let hides_up_to = last_shown.map_or(0, |tombstone| tombstone.hides_up_to);
        self.add_tombstone(Tombstone { offset, arrived, hides_up_to });
    }

    /// Makes room for the readings that an amendment moves here from `source`, unless that has been purged.
    pub(super) fn receive(&mut self, source: Option<&SensorRow>, amendment: &Amendment, arrived: Time) {
        if let Some(source) = source {
            if self.last_seen.is_none() {
                Arc::make_mut(&mut self.info).unit_changes.clone_from(&source.info.unit_changes);
                self.pauses = source.pauses;
            }
            self.claims = self.claims.union(source.claims);
        }
        self.times.absorb(&source.map(|source| source.times).unwrap_or_default(), amendment.span);
        // They may be older than a deletion of this name, as when a rename is taken back.
        // After a step back of the clock, a snapshot may see this event and not the one that took a deletion back.
        if self.tombstones.last().is_some_and(|last| last.hides_up_to > 0 || last.arrived > arrived) {
            self.add_tombstone(Tombstone { offset: amendment.offset, arrived, hides_up_to: 0 });
        }
    }

    fn add_tombstone(&mut self, tombstone: Tombstone) {
        if self.tombstones.len() == SensorRow::TOMBSTONES_MAX {
            self.tombstones.remove(0);
        }
        // Most sensors are deleted once at most.
        self.tombstones.reserve_exact(1);
        self.tombstones.push(tombstone);
    }

    /// The row that the event at `offset` gives, with the units that this sensor's earlier readings came with.
    pub(super) fn with_unit_changes(&self, mut info: Arc<SensorInfo>, offset: Offset) -> Arc<SensorInfo> {
        let before = self.info.reported_unit();
        // A feature that had no unit gets one when its waveform is labelled, which holds for all its readings.
        let is_labelled_late = info.feature && before.is_none();
        let mut changes = self.info.unit_changes.clone();
        if before != info.reported_unit() && self.last_seen.is_some() && !is_labelled_late {
            let mut longer = changes.as_deref().unwrap_or_default().to_vec();
            longer.push(UnitChange { offset, before: before.map(Text::from) });
            if longer.len() > SensorInfo::UNIT_CHANGES_MAX {
                // The oldest stretch then spans two units, so it can show neither.
                longer.remove(0);
                longer[0].before = None;
            }
            changes = Some(longer.into());
        }
        if changes.is_some() {
            Arc::make_mut(&mut info).unit_changes = changes;
        }
        info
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
        // A row without any of what follows reads as it did before format 3.
        let is_revived = self.tombstones.iter().any(|tombstone| tombstone.hides_up_to != tombstone.offset);
        if !is_revived && self.last_text.is_none() && self.info.unit_changes.is_none() && self.pauses.is_empty() {
            return;
        }
        for tombstone in &self.tombstones {
            out.varint(tombstone.hides_up_to);
        }
        out.count(usize::from(self.last_text.is_some()));
        if let Some(text) = &self.last_text {
            out.blob(text.as_bytes());
        }
        let unit_changes = self.info.unit_changes.as_deref().unwrap_or_default();
        out.count(unit_changes.len());
        for change in unit_changes {
            out.varint(change.offset);
            out.blob(change.before.as_deref().unwrap_or_default().as_bytes());
        }
        self.pauses.put(out);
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
            last_text: None,
            tombstones: input.list(tombstone)?,
            times: Coverage::get(input)?,
            pauses: Pauses::default(),
            claims: input.span(Time(0))?,
        };
        if !input.is_empty() {
            for tombstone in &mut row.tombstones {
                tombstone.hides_up_to = input.varint()?;
            }
        }
        if !input.is_empty() {
            row.last_text = input.list(Input::text)?.pop().map(Text::from);
            let unit_changes = input.list(|input| {
                let offset = input.varint()?;
                Ok(UnitChange { offset, before: Some(input.text()?).filter(|unit| !unit.is_empty()).map(Text::from) })
            })?;
            Arc::make_mut(&mut row.info).unit_changes = (!unit_changes.is_empty()).then(|| unit_changes.into());
            row.pauses = Pauses::get(input)?;
        }
        Ok(row)
    }
}

/// Rows in their stored form. They share one buffer, since a checkpoint may hold every sensor's.
#[derive(Debug, Default)]
pub(super) struct EncodedRows {
    bytes: Vec<u8>,
    places: Vec<(SensorId, Range<usize>)>,
}

impl EncodedRows {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (SensorId, &[u8])> {
        self.places.iter().map(|(sensor, place)| (*sensor, &self.bytes[place.clone()]))
    }
}

impl<'a> FromIterator<&'a SensorRow> for EncodedRows {
    fn from_iter<I: IntoIterator<Item = &'a SensorRow>>(rows: I) -> EncodedRows {
        let mut encoded = EncodedRows::default();
        for row in rows {
            let start = encoded.bytes.len();
            row.put(&mut encoded.bytes);
            encoded.places.push((row.info.id, start..encoded.bytes.len()));
        }
        encoded
    }
}
