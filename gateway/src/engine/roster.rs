//! The writer's own view of the catalog, which runs ahead of the tables by the events not yet committed.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

use super::settings::Limits;
use crate::derive::Settings;
use crate::model::{Meta, SensorId, SensorInfo, SensorMap, Span, Time, quote};
use crate::tables::{Coverage, Tables};

#[derive(Debug)]
pub struct Known {
    pub info: Arc<SensorInfo>,
    pub live: bool,
    /// Of the last payload's unit and tags, so that an unchanged hint costs one comparison.
    pub hint_hash: u64,
    /// A reading outside both of these cannot be a repeat.
    pub times: Coverage,
    pub claims: Span,
}

impl Known {
    #[inline]
    pub fn may_hold(&self, given: Time) -> bool {
        self.times.may_hold(given) || self.claims.contains(given)
    }
}

/// A row of the catalog before the config has had its say.
pub struct Layers {
    pub declared: Option<Arc<Meta>>,
    pub reported: Option<Arc<Meta>>,
    pub feature: bool,
}

#[derive(Debug)]
pub struct Roster {
    ids: HashMap<Arc<str>, SensorId>,
    pub sensors: SensorMap<Known>,
    pub settings: Arc<Settings>,
    live: usize,
    bytes: u64,
    sensors_max: usize,
    bytes_max: u64,
    /// Most sensors have no unit and no tags, and share this.
    plain: Arc<Meta>,
}

impl Roster {
    pub fn new(tables: &Tables, settings: Arc<Settings>, limits: &Limits) -> Roster {
        let known = tables.sensors.iter().map(|row| Known {
            info: row.info.clone(),
            live: row.is_live(),
            hint_hash: 0,
            times: row.times,
            claims: row.claims,
        });
        let sensors: SensorMap<Known> = known.map(|known| (known.info.id.index(), known)).collect();
        Roster {
            ids: tables.names.iter().map(|(name, id)| (name.clone(), *id)).collect(),
            live: sensors.iter().filter(|known| known.live).count(),
            sensors,
            settings,
            bytes: tables.catalog_bytes,
            sensors_max: limits.sensors_max,
            bytes_max: limits.catalog_bytes_max,
            plain: Arc::default(),
        }
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<SensorId> {
        self.ids.get(name).copied()
    }

    pub fn live(&self, id: Option<SensorId>) -> Option<&Known> {
        id.map(|id| &self.sensors[id.index()]).filter(|known| known.live)
    }

    #[inline]
    pub fn hash_hint(&self, text: &str) -> u64 {
        self.ids.hasher().hash_one(text)
    }

    /// A deleted sensor comes back without what was said of it.
    pub fn layers(&self, id: Option<SensorId>) -> Layers {
        let info = self.live(id).map(|known| &known.info);
        Layers {
            declared: info.and_then(|info| info.declared.clone()),
            reported: info.and_then(|info| info.reported.clone()),
            feature: info.is_some_and(|info| info.feature),
        }
    }

    /// Creates, revives or changes a sensor. Gives its number, and its new row unless nothing has changed.
    pub fn set(&mut self, name: &str, layers: Layers) -> Result<(SensorId, Option<Arc<SensorInfo>>), String> {
        let found = self.find(name);
        let id = found.unwrap_or(SensorId(self.sensors.end() as u32));
        let earlier = self.sensors.get(id.index());
        let name = earlier.map_or_else(|| Arc::from(name), |known| known.info.name.clone());
        let meta = effective(&self.settings, &name, &layers);
        let Layers { declared, reported, feature } = layers;
        let shared = [reported.as_ref(), declared.as_ref(), Some(&self.plain)]
            .into_iter()
            .flatten()
            .find(|layer| ***layer == meta);
        let meta = shared.cloned().unwrap_or_else(|| Arc::new(meta));
        let info = Arc::new(SensorInfo { id, name, meta, declared, reported, feature });

        let was_live = earlier.is_some_and(|known| known.live);
        let bytes = self.bytes + info.stored_bytes() - earlier.map_or(0, |known| known.info.stored_bytes());
        if was_live && earlier.is_some_and(|known| known.info == info) {
            return Ok((id, None));
        } else if !was_live && self.live >= self.sensors_max {
            return Err(format!(
                "{} would be a new sensor, and sensors_max ({}) is reached",
                quote(&info.name),
                self.sensors_max
            ));
        } else if bytes > self.bytes.max(self.bytes_max) {
            return Err(format!(
                "the catalog has no room for {}: it may take a sixteenth of readings_size",
                quote(&info.name)
            ));
        }
        if found.is_none() {
            self.ids.insert(info.name.clone(), id);
            self.sensors.insert(
                id.index(),
                Known {
                    info: info.clone(),
                    live: false,
                    hint_hash: 0,
                    times: Coverage::default(),
                    claims: Span::EMPTY,
                },
            );
        }
        let known = &mut self.sensors[id.index()];
        (known.info, known.live) = (info.clone(), true);
        (self.bytes, self.live) = (bytes, self.live + usize::from(!was_live));
        Ok((id, Some(info)))
    }

    pub fn delete(&mut self, id: SensorId) {
        let known = &mut self.sensors[id.index()];
        (known.live, known.hint_hash) = (false, 0);
        self.live -= 1;
    }
}

/// Config beats `PUT`, which beats the payload.
pub fn effective(settings: &Settings, name: &str, layers: &Layers) -> Meta {
    let mut meta = layers.reported.as_deref().cloned().unwrap_or_default();
    layers.declared.iter().for_each(|declared| meta.overlay(declared));
    let mut configured = settings.meta(name);
    configured.unit.take_if(|_| layers.feature);
    meta.overlay(&configured);
    meta.unit.take_if(|unit| unit.is_empty());
    meta
}
