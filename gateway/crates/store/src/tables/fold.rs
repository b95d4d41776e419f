//! The fold's state in memory, and the step that applies one event to it.
//!
//! The step reads no clock and no file, and derives nothing, so the same events always give the same tables. The
//! catalog, `latest`, the open alerts and the definitions are held whole. Rollups are held only until a checkpoint.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::codec::{Decoded, Input, Put};
use millrace_model::{
    AlertEvent, Body, CatalogChange, Changelog, Definition, Event, Gap, Kinds, Offset, Quality, Reading, Reason,
    SensorId, SensorInfo, SensorMap, Text, Time,
};

use super::correction::AmendmentEvent;
use super::fresh::FreshHours;
use super::journal::Journal;
use super::rollups::Rollups;
use super::row::{EncodedRows, SensorRow};
use crate::stream::{Amendment, Amendments, Parts, PlainReadings, Scanner, get_change, put_change};

#[derive(Debug, Default)]
pub struct Tables {
    /// The offset that these reflect.
    pub offset: Offset,
    /// Where time goes on from while the gateway's clock is unset.
    pub last_arrival: Time,
    /// By number.
    pub sensors: SensorMap<SensorRow>,
    /// Every name, deleted or not.
    pub names: BTreeMap<Arc<str>, SensorId>,
    /// Each open alert's last transition, by the alert's id.
    pub open_alerts: BTreeMap<u64, (Offset, Arc<AlertEvent>)>,
    /// By kind and name.
    pub definitions: BTreeMap<(String, String), (Offset, Arc<Definition>)>,
    pub journal: Journal,
    /// Of the corrections in the retained stream. The base holds those that its archives predate.
    pub amendments: Arc<Amendments>,
    /// The damage that the fold has had to step over.
    pub gaps: Vec<Gap>,
    /// About what the sensors' rows take when stored.
    pub catalog_bytes: u64,
    pub max_future: Duration,

    /// Where the last checkpoint was taken. The fields below hold what has happened since.
    pub checkpointed: Offset,
    pub fresh_hours: FreshHours,
    pub fresh_alerts: Vec<(Offset, Arc<AlertEvent>)>,
    pub fresh_journal_bytes: usize,
    /// The offsets of stored alerts and definitions that stand no longer.
    superseded: Vec<Offset>,
    purged: Vec<SensorId>,
}

/// What has changed between two offsets, ready to be stored.
#[derive(Debug, Default)]
pub struct Checkpoint {
    pub offset: Offset,
    /// What [`Tables::load_progress`] reads.
    pub(super) progress: Vec<u8>,
    pub(super) sensors: EncodedRows,
    /// Open alerts, definitions and the journal, by the offset of their event.
    pub(super) standing: Vec<(Offset, Vec<u8>)>,
    pub(super) superseded: Vec<Offset>,
    pub(super) purged: Vec<SensorId>,
    pub rollups: Rollups,
}

impl Tables {
    pub fn new(max_future: Duration) -> Tables {
        Tables { max_future, ..Tables::default() }
    }

    #[inline(always)]
    pub fn apply(&mut self, event: &Event) {
        self.note_arrival(event.arrived);
        match &event.body {
            Body::Reading(sensor, reading) => self.apply_reading(*sensor, reading, event.text.as_ref(), event.arrived),
            // Its peak follows as a reading.
            Body::Waveform(..) => {}
            Body::Change(change) => self.apply_change(change, event.offset, event.arrived),
        }
        self.offset = event.offset;
    }

    /// As [`Tables::apply`] for each, of at least one.
    pub fn apply_plain(&mut self, plain: &PlainReadings) {
        self.note_arrival(plain.arrived);
        for (sensor, reading) in plain.iter() {
            self.apply_reading(sensor, &reading, None, plain.arrived);
        }
        self.offset = plain.last();
    }

    #[inline(always)]
    fn note_arrival(&mut self, arrived: Time) {
        if arrived >= Time::GATEWAY_CLOCK_MIN {
            self.last_arrival = arrived;
        }
    }

    /// Folds the next stretch of the stored stream, up to `up_to` at most.
    pub fn replay(&mut self, scanner: &mut Scanner, parts: &Parts, up_to: Offset) -> io::Result<()> {
        let reached = scanner.replay(parts, (self.offset, up_to), Kinds::ALL, &|_| true, |event| self.apply(&event))?;
        self.offset = reached;
        for gap in scanner.gaps.drain(..) {
            gap.add_to(&mut self.gaps);
        }
        Ok(())
    }

    #[inline(always)]
    fn apply_reading(&mut self, sensor: SensorId, reading: &Reading, text: Option<&Text>, arrived: Time) {
        if reading.quality == Quality::Uncertain(Reason::Clock) {
            self.last_arrival = self.last_arrival.max(reading.time);
        }
        let max_future = self.max_future;
        let row = self.row(sensor, reading.offset);
        if row.latest().is_none_or(|current| reading.supersedes(current, arrived, max_future)) {
            if text.is_some() || row.last_seen.is_some_and(|last| last.is_text()) {
                row.last_text = text.cloned();
            }
            if let Some(before) = &row.last_seen {
                row.pauses.add_newest(before.time, reading.time);
            }
            row.last_seen = Some(*reading);
        } else if reading.time < row.times.span.min {
            // A file may list its newest rows first.
            row.pauses.add_oldest(reading.time, row.times.span.min);
        }
        row.times.include(reading.time);
        if let Some(claimed) = reading.claimed {
            row.claims.include(claimed);
        }
        if let Some(value) = reading.value() {
            self.fresh_hours.add(sensor, reading.time, value);
        }
    }

    fn apply_change(&mut self, change: &Changelog, offset: Offset, arrived: Time) {
        if let Changelog::Definition(definition) = change
            && let Some(event) = AmendmentEvent::read(definition)
        {
            return self.amend(event, arrived);
        }
        match change {
            Changelog::Sensor(info) => self.describe(info.clone(), offset),
            Changelog::Tombstone(sensor) => self.row(*sensor, offset).delete(offset, arrived),
            Changelog::Alert(event) => self.fresh_alerts.push((offset, event.clone())),
            Changelog::Definition(definition) => match CatalogChange::read(definition) {
                Ok(Some(CatalogChange::Revival(name))) => {
                    if let Some(&sensor) = self.names.get(name) {
                        self.row(sensor, offset).revive(offset, arrived);
                    }
                }
                Ok(Some(CatalogChange::Purge(sensors))) => sensors.into_iter().for_each(|sensor| self.purge(sensor)),
                Ok(None) => {}
                Err(error) => tracing::error!("{error}"),
            },
        }
        let mut superseded = Vec::new();
        self.fresh_journal_bytes += self.keep(change, offset, &mut superseded);
        // What came and went since the last checkpoint was never stored.
        self.superseded.extend(superseded.into_iter().filter(|&earlier| earlier <= self.checkpointed));
    }

    /// Puts a change in the table that holds it. Returns the bytes that it adds to the journal.
    fn keep(&mut self, change: &Changelog, offset: Offset, superseded: &mut Vec<Offset>) -> usize {
        if let Changelog::Definition(definition) = change
            && Journal::takes(definition)
        {
            return self.journal.apply(definition, offset, superseded);
        }
        superseded.extend(self.update_standing(change, offset));
        0
    }

    /// Drops a sensor's row. Its hourly rows stay, out of reach, until they are the oldest.
    fn purge(&mut self, sensor: SensorId) {
        let Some(row) = self.sensors.remove(sensor.index()) else { return };
        self.catalog_bytes -= row.info.stored_bytes();
        if self.names.get(&row.info.name) == Some(&sensor) {
            self.names.remove(&row.info.name);
        }
        self.purged.push(sensor);
    }

    /// Keeps an alert or definition for as long as it stands. Returns the offset of the event that it replaces.
    fn update_standing(&mut self, change: &Changelog, offset: Offset) -> Option<Offset> {
        fn set<K: Ord, V>(map: &mut BTreeMap<K, (Offset, V)>, key: K, value: Option<(Offset, V)>) -> Option<Offset> {
            let replaced = match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
            replaced.map(|(offset, _)| offset)
        }
        match change {
            Changelog::Alert(event) => {
                set(&mut self.open_alerts, event.alert.id, event.alert.is_open().then(|| (offset, event.clone())))
            }
            Changelog::Definition(definition) => {
                let key = (definition.kind.to_string(), definition.name.clone());
                set(&mut self.definitions, key, definition.body.is_some().then(|| (offset, definition.clone())))
            }
            Changelog::Sensor(_) | Changelog::Tombstone(_) => None,
        }
    }

    /// Sets a sensor's row in the catalog, as the event at `offset` gave it.
    pub fn describe(&mut self, info: Arc<SensorInfo>, offset: Offset) {
        // Sensors that are made together often have the same unit and tags, which then take memory once.
        let predecessor = info.id.index().checked_sub(1).and_then(|number| self.sensors.get(number));
        let info = info.sharing_layers(predecessor.map(|row| &*row.info));
        let row = self.row(info.id, offset);
        let info = row.with_unit_changes(info, offset);
        let earlier = std::mem::replace(&mut row.info, info.clone());
        row.info_offset = offset;
        self.catalog_bytes = self.catalog_bytes + info.stored_bytes() - earlier.stored_bytes();
        self.names.remove(&earlier.name);
        self.names.insert(info.name.clone(), info.id);
    }

    /// The row that the event at `offset` is about to change.
    #[inline(always)]
    fn row(&mut self, sensor: SensorId, offset: Offset) -> &mut SensorRow {
        let is_known = self.sensors.contains(sensor.index());
        let row = if is_known { &mut self.sensors[sensor.index()] } else { self.add_row(sensor) };
        row.changed = row.changed.max(offset);
        row
    }

    #[cold]
    fn add_row(&mut self, sensor: SensorId) -> &mut SensorRow {
        let row = SensorRow::nameless(sensor);
        self.catalog_bytes += row.info.stored_bytes();
        self.names.entry(row.info.name.clone()).or_insert(row.info.id);
        self.sensors.get_or_insert_with(sensor.index(), || row)
    }

    /// How many parts of hourly rows wait for a checkpoint, besides one for each sensor.
    pub fn fresh_hour_count(&self) -> usize {
        self.fresh_hours.count()
    }

    pub fn take_rollups(&mut self) -> Rollups {
        let (hours, amendments) = self.fresh_hours.take();
        Rollups { hours, amendments, alerts: std::mem::take(&mut self.fresh_alerts) }
    }

    /// Hands over everything that has changed since the last checkpoint.
    pub fn checkpoint(&mut self) -> Checkpoint {
        fn encoded(put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
            let mut bytes = Vec::with_capacity(128);
            put(&mut bytes);
            bytes
        }
        let since = std::mem::replace(&mut self.checkpointed, self.offset);
        let rollups = self.take_rollups();
        let sensors = self.sensors.iter().filter(|row| row.changed > since);
        let standing = self.standing().filter(|(offset, _)| *offset > since);
        let standing = standing.map(|(offset, change)| (offset, encoded(|out| put_change(&change, out))));
        let journal = self.journal.entries().filter(|entry| entry.offset > since);
        let standing = standing.chain(journal.map(|entry| (entry.offset, entry.bytes.to_vec()))).collect();
        self.fresh_journal_bytes = 0;
        Checkpoint {
            offset: self.offset,
            progress: encoded(|out| {
                out.varint(self.offset);
                out.time(self.last_arrival, Time(0));
                out.gaps(&self.gaps);
                for amendment in self.amendments.iter() {
                    amendment.put(out);
                }
            }),
            sensors: sensors.collect(),
            standing,
            superseded: std::mem::take(&mut self.superseded),
            purged: std::mem::take(&mut self.purged),
            rollups,
        }
    }

    /// The definitions in force, then the open alerts.
    pub fn standing(&self) -> impl Iterator<Item = (Offset, Changelog)> {
        let definitions =
            self.definitions.values().map(|(offset, kept)| (*offset, Changelog::Definition(kept.clone())));
        definitions.chain(self.open_alerts.values().map(|(offset, kept)| (*offset, Changelog::Alert(kept.clone()))))
    }

    pub(super) fn load_progress(&mut self, mut input: Input<'_>) -> Decoded<()> {
        self.offset = input.varint()?;
        self.last_arrival = input.time(Time(0))?;
        self.gaps = input.gaps()?;
        let amendments = std::iter::from_fn(|| (!input.is_empty()).then(|| Amendment::get(&mut input)));
        self.amendments = Arc::new(amendments.collect::<Decoded<_>>()?);
        self.checkpointed = self.offset;
        Ok(())
    }

    pub(super) fn load_sensor(&mut self, mut input: Input<'_>) -> Decoded<()> {
        let row = SensorRow::get(&mut input)?;
        self.describe(row.info.clone(), 0);
        let described = &mut self.sensors[row.info.id.index()];
        *described = SensorRow { info: described.info.clone(), ..row };
        Ok(())
    }

    pub(super) fn load_standing(&mut self, offset: Offset, mut input: Input<'_>) -> Decoded<()> {
        self.keep(&get_change(&mut input)?, offset, &mut Vec::new());
        Ok(())
    }
}
