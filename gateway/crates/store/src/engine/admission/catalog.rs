//! The writer's own view of the catalog, which runs ahead of the tables by the events not yet committed.
//!
//! It decides whether a sensor has room: by count, by its share of the disk, and by memory. A deleted sensor counts
//! against none of these for long. It keeps its row, and so its readings, only until the room is wanted, and is then
//! purged.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use millrace_derive::Settings;
use millrace_memory::{Exhausted, Memory, Purpose, Reservation};
use millrace_model::{LabelText, Meta, NewReading, Offset, SensorId, SensorInfo, SensorMap, Span, Time, quote};

use crate::engine::settings::Limits;
use crate::tables::{Coverage, Tables};

/// What a sensor takes besides its name, unit and tags: its rows and index entries here, in the tables and in the
/// deriver, and its series in a head. What rules and waveforms add counts under [`Purpose::Rules`].
const SENSOR_BYTES: usize = 780;
/// The reservation moves in steps, since each move takes a lock.
const RESERVATION_STEP_BYTES: usize = 64 << 10;
const PURGED_AT_ONCE_MAX: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("{} would be a new sensor, and sensors_max ({sensors_max}) is reached", quote(name))]
    SensorsMax { name: Arc<str>, sensors_max: usize },
    #[error("the catalog has no room for {}: it may take a sixteenth of readings_size", quote(name))]
    Disk { name: Arc<str> },
    #[error("the catalog has no room for {}: {cause}", quote(name))]
    Memory { name: Arc<str>, cause: Exhausted },
    /// Purge these, the sensors that were deleted longest ago, and try again.
    #[error("deleted sensors hold the catalog's room")]
    HeldByDeleted(Vec<SensorId>),
}

#[derive(Debug)]
pub struct CatalogEntry {
    pub info: Arc<SensorInfo>,
    pub live: bool,
    /// As `info` has it, where a reading finds it without following a pointer.
    is_text: bool,
    /// Whether it has readings, and a deletion keeps them all out of `latest`.
    pub hidden: bool,
    memory_bytes: u32,
    /// Of its last deletion; meaningless while it is live.
    deleted_at: Offset,
    /// Of the last payload's unit and tags, so that an unchanged hint costs one comparison.
    pub hint_hash: u64,
    /// A reading outside both of these cannot be a repeat.
    pub times: Coverage,
    pub claims: Span,
}

impl CatalogEntry {
    fn new(mut info: Arc<SensorInfo>) -> CatalogEntry {
        // The fold adds these, and rows that are compared here have none.
        if info.unit_changes.is_some() {
            Arc::make_mut(&mut info).unit_changes = None;
        }
        CatalogEntry {
            is_text: info.meta.is_text(),
            info,
            live: false,
            hidden: false,
            memory_bytes: 0,
            deleted_at: 0,
            hint_hash: 0,
            times: Coverage::default(),
            claims: Span::EMPTY,
        }
    }

    #[inline]
    pub fn may_hold(&self, given: Time) -> bool {
        self.times.may_hold(given) || self.claims.contains(given)
    }

    /// No later time can be that of a repeat.
    #[inline]
    pub fn newest(&self) -> Time {
        self.times.span.max.max(self.claims.max)
    }

    /// Whether the reading cannot be a repeat.
    #[inline]
    pub fn is_new(&self, reading: &NewReading) -> bool {
        reading.time.is_none_or(|given| !self.may_hold(given))
    }

    /// Whether it is live, and a payload's unit and tags with this hash would change nothing.
    #[inline]
    pub fn is_up_to_date(&self, hint_hash: Option<u64>) -> bool {
        self.live && hint_hash.is_none_or(|hash| hash == self.hint_hash)
    }

    fn footprint(&self) -> Footprint {
        Footprint { sensors: 1, stored_bytes: self.info.stored_bytes(), memory_bytes: self.memory_bytes as usize }
    }
}

/// What some sensors take.
#[derive(Clone, Copy, Debug, Default)]
struct Footprint {
    sensors: usize,
    stored_bytes: u64,
    memory_bytes: usize,
}

impl Footprint {
    fn plus(self, other: Footprint) -> Footprint {
        Footprint {
            sensors: self.sensors + other.sensors,
            stored_bytes: self.stored_bytes + other.stored_bytes,
            memory_bytes: self.memory_bytes + other.memory_bytes,
        }
    }

    fn minus(self, other: Footprint) -> Footprint {
        Footprint {
            sensors: self.sensors - other.sensors,
            stored_bytes: self.stored_bytes - other.stored_bytes,
            memory_bytes: self.memory_bytes - other.memory_bytes,
        }
    }
}

/// A row of the catalog before the config has had its say.
#[derive(Clone)]
pub struct Layers {
    /// By `PUT`.
    pub declared: Option<Arc<Meta>>,
    /// By payloads.
    pub reported: Option<Arc<Meta>>,
    /// Whether its readings are derived from a waveform.
    pub feature: bool,
}

#[derive(Debug)]
pub struct Catalog {
    ids: HashMap<Arc<str>, SensorId>,
    pub sensors: SensorMap<CatalogEntry>,
    pub settings: Arc<Settings>,
    /// In the order of their deletion.
    deleted: BTreeSet<(Offset, SensorId)>,
    live: Footprint,
    /// Of the live and the deleted together.
    all: Footprint,
    sensors_max: usize,
    bytes_max: u64,
    reservation: Reservation,
}

impl Catalog {
    pub fn new(tables: &Tables, settings: Arc<Settings>, limits: &Limits, memory: &Memory) -> Catalog {
        let mut catalog = Catalog {
            ids: tables.names.iter().map(|(name, id)| (name.clone(), *id)).collect(),
            sensors: SensorMap::default(),
            settings,
            deleted: BTreeSet::new(),
            live: Footprint::default(),
            all: Footprint::default(),
            sensors_max: limits.sensors_max,
            bytes_max: limits.catalog_bytes_max,
            reservation: memory.charge(Purpose::Sensors, 0),
        };
        for row in tables.sensors.iter() {
            let entry = CatalogEntry {
                live: row.is_live(),
                hidden: row.last_seen.is_some() && row.latest().is_none(),
                memory_bytes: catalog.memory_bytes(&row.info) as u32,
                deleted_at: row.deleted_at(),
                times: row.times,
                claims: row.claims,
                ..CatalogEntry::new(row.info.clone())
            };
            catalog.all = catalog.all.plus(entry.footprint());
            if entry.live {
                catalog.live = catalog.live.plus(entry.footprint());
            } else {
                catalog.deleted.insert((entry.deleted_at, row.info.id));
            }
            catalog.sensors.insert(row.info.id.index(), entry);
        }
        catalog.reservation.resize(reserved_for(catalog.all));
        catalog
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<SensorId> {
        self.ids.get(name).copied()
    }

    pub fn live(&self, id: Option<SensorId>) -> Option<&CatalogEntry> {
        id.map(|id| &self.sensors[id.index()]).filter(|entry| entry.live)
    }

    #[inline]
    pub fn hash_hint(&self, text: &str) -> u64 {
        self.ids.hasher().hash_one(text)
    }

    /// Whether the sensor is of type text, once it has taken in what this label says of it.
    #[inline]
    pub fn is_text(&self, id: Option<SensorId>, hint_hash: Option<u64>, label: LabelText<'_>) -> bool {
        match self.live(id) {
            Some(entry) if entry.is_up_to_date(hint_hash) => entry.is_text,
            entry => self.will_be_text(entry.map(|entry| &*entry.info.meta), label),
        }
    }

    #[cold]
    fn will_be_text(&self, meta: Option<&Meta>, label: LabelText<'_>) -> bool {
        let mut merged = match meta {
            Some(meta) => Meta { kind: meta.kind, reporting: meta.reporting, ..Meta::default() },
            None => Meta { kind: self.settings.sensor_type(label.sensor()), ..Meta::default() },
        };
        merged.overlay(&Meta { reporting: label.reporting(), ..Meta::default() });
        merged.is_text()
    }

    /// A deleted sensor comes back without what was said of it.
    pub fn layers(&self, id: Option<SensorId>) -> Layers {
        let info = self.live(id).map(|entry| &entry.info);
        Layers {
            declared: info.and_then(|info| info.declared.clone()),
            reported: info.and_then(|info| info.reported.clone()),
            feature: info.is_some_and(|info| info.feature),
        }
    }

    /// Swaps a row decoded from the log for the equal one held here, so that it is in memory once.
    pub fn share(&self, info: &mut Arc<SensorInfo>) {
        if let Some(entry) = self.sensors.get(info.id.index()).filter(|entry| entry.info == *info) {
            *info = entry.info.clone();
        }
    }

    /// Creates, revives or changes a sensor. Gives its number, and its new row unless nothing has changed.
    pub fn set(&mut self, name: &str, layers: Layers) -> Result<(SensorId, Option<Arc<SensorInfo>>), NoRoom> {
        let id = self.find(name).unwrap_or(SensorId(self.sensors.end() as u32));
        let info = self.row_for(id, name, layers);
        let earlier = self.sensors.get(id.index());
        let earlier_live = earlier.filter(|entry| entry.live);
        if earlier_live.is_some_and(|entry| entry.info == info) {
            return Ok((id, None));
        }
        let footprint =
            Footprint { sensors: 1, stored_bytes: info.stored_bytes(), memory_bytes: self.memory_bytes(&info) };
        let live = self.live.plus(footprint).minus(earlier_live.map(CatalogEntry::footprint).unwrap_or_default());
        let all = self.all.plus(footprint).minus(earlier.map(CatalogEntry::footprint).unwrap_or_default());
        self.take_room(&info, live, all)?;

        self.ids.insert(info.name.clone(), id);
        let entry = self.sensors.get_or_insert_with(id.index(), || CatalogEntry::new(info.clone()));
        self.deleted.remove(&(entry.deleted_at, id));
        entry.info = info.clone();
        entry.live = true;
        entry.is_text = info.meta.is_text();
        entry.memory_bytes = footprint.memory_bytes as u32;
        Ok((id, Some(info)))
    }

    fn row_for(&self, id: SensorId, name: &str, layers: Layers) -> Arc<SensorInfo> {
        let name = self.sensors.get(id.index()).map_or_else(|| Arc::from(name), |entry| entry.info.name.clone());
        let meta = Arc::new(effective_meta(&self.settings, &name, &layers));
        let Layers { declared, reported, feature } = layers;
        let info = Arc::new(SensorInfo { id, name, meta, declared, reported, feature, unit_changes: None });
        info.sharing_layers(self.predecessor(id))
    }

    fn predecessor(&self, id: SensorId) -> Option<&SensorInfo> {
        self.sensors.get(id.index().checked_sub(1)?).map(|entry| &*entry.info)
    }

    fn memory_bytes(&self, info: &SensorInfo) -> usize {
        SENSOR_BYTES + info.name.len() + info.layer_bytes(self.predecessor(info.id))
    }

    /// Moves to these totals for the sake of `sensor`. What does not grow is allowed even beyond a limit.
    fn take_room(&mut self, sensor: &SensorInfo, live: Footprint, all: Footprint) -> Result<(), NoRoom> {
        let name = || sensor.name.clone();
        debug_assert!(live.sensors <= all.sensors, "the live sensors are among all");
        if live.sensors > self.live.sensors.max(self.sensors_max) {
            return Err(NoRoom::SensorsMax { name: name(), sensors_max: self.sensors_max });
        }
        if live.stored_bytes > self.live.stored_bytes.max(self.bytes_max) {
            return Err(NoRoom::Disk { name: name() });
        }
        // The quarter on top lets a full catalog replace a machine without losing the old one's readings at once.
        let is_overfull = all.stored_bytes > self.all.stored_bytes.max(self.bytes_max + self.bytes_max / 4);
        if is_overfull && let Some(deleted) = self.longest_deleted(sensor.id) {
            return Err(NoRoom::HeldByDeleted(deleted));
        }
        if let Err(cause) = self.reservation.try_resize(reserved_for(all)) {
            let purge = self.longest_deleted(sensor.id).map(NoRoom::HeldByDeleted);
            return Err(purge.unwrap_or(NoRoom::Memory { name: name(), cause }));
        }
        self.live = live;
        self.all = all;
        Ok(())
    }

    /// A small part of the deleted sensors, or `None` if none can be purged.
    fn longest_deleted(&self, spared: SensorId) -> Option<Vec<SensorId>> {
        // The highest number stays, since after a start it tells which comes next.
        let may_go = |id: &SensorId| *id != spared && id.index() + 1 < self.sensors.end();
        let count = (self.deleted.len() / 16).clamp(1, PURGED_AT_ONCE_MAX);
        let oldest = Vec::from_iter(self.deleted.iter().map(|(_, id)| *id).filter(may_go).take(count));
        (!oldest.is_empty()).then_some(oldest)
    }

    /// For a live sensor, whose tombstone has this offset.
    pub fn delete(&mut self, id: SensorId, offset: Offset) {
        let entry = &mut self.sensors[id.index()];
        debug_assert!(entry.live, "a sensor leaves the live total once");
        entry.live = false;
        entry.hidden = !entry.times.span.is_empty();
        entry.deleted_at = offset;
        entry.hint_hash = 0;
        self.live = self.live.minus(entry.footprint());
        self.deleted.insert((offset, id));
    }

    /// For a deleted sensor. Gives its name.
    pub fn purge(&mut self, id: SensorId) -> Arc<str> {
        let entry = self.sensors.remove(id.index()).expect("only known sensors are purged");
        debug_assert!(!entry.live, "a sensor is deleted before it is purged");
        self.deleted.remove(&(entry.deleted_at, id));
        // After damage to the stream, a later sensor may have the same name.
        if self.find(&entry.info.name) == Some(id) {
            self.ids.remove(&entry.info.name);
        }
        self.all = self.all.minus(entry.footprint());
        self.reservation.resize(reserved_for(self.all));
        entry.info.name.clone()
    }
}

fn reserved_for(sensors: Footprint) -> usize {
    sensors.memory_bytes.next_multiple_of(RESERVATION_STEP_BYTES)
}

/// Config beats `PUT`, which beats the payload.
pub fn effective_meta(settings: &Settings, name: &str, layers: &Layers) -> Meta {
    let mut meta = layers.reported.as_deref().cloned().unwrap_or_default();
    if let Some(declared) = &layers.declared {
        meta.overlay(declared);
    }

    let mut configured = settings.meta(name);
    if layers.feature {
        // A pattern for a waveform also matches its features, which have units of their own.
        configured.unit = None;
    }
    meta.overlay(&configured);
    let has_unit = |layer: &Option<Arc<Meta>>| layer.as_ref().is_some_and(|layer| layer.unit.is_some());
    meta.overrules_unit = has_unit(&layers.reported) && (has_unit(&layers.declared) || configured.unit.is_some());

    // An empty unit is how a higher layer takes one away.
    if meta.unit.as_deref() == Some("") {
        meta.unit = None;
    }
    meta
}
