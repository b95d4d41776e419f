//! A sensor's name, number, unit and tags.
//!
//! People know a sensor by its name, and the stream by its number. Its unit and tags come in three layers, each over
//! the one before: what payloads report, what the API declares, and what the config says.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::quote;

/// A sensor's number within one stream. Numbers count up from 0, and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SensorId(pub u32);

impl SensorId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the sensor's name is empty")]
    Empty,
    #[error("the sensor name {0} is longer than 255 bytes")]
    TooLong(String),
    #[error("the sensor name {0} holds a control character or `*`")]
    Forbidden(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MetaError {
    #[error("{0} tags are more than the {max} that a sensor may have", max = Meta::TAGS_MAX)]
    TooManyTags(usize),
    #[error("the unit or tag {0} is longer than 255 bytes or holds a NUL")]
    BadText(String),
}

pub(super) const NAME_BYTES_MAX: usize = 255;

pub fn check_name(name: &str) -> Result<(), NameError> {
    // Nearly every name is printable ASCII, and this test of it has no branch.
    let plain = name.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte) & (byte != b'*'));
    match name.len() {
        0 => Err(NameError::Empty),
        bytes if bytes > NAME_BYTES_MAX => Err(NameError::TooLong(quote(name))),
        _ if !plain && name.chars().any(|c| c.is_control() || c == '*') => Err(NameError::Forbidden(quote(name))),
        _ => Ok(()),
    }
}

/// A unit and tags, as one party states them or as they stand in the end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Meta {
    pub unit: Option<String>,
    pub tags: BTreeMap<String, String>,
}

impl Meta {
    pub const TAGS_MAX: usize = 32;
    /// For a unit, a tag's key and a tag's value.
    pub const TEXT_BYTES_MAX: usize = 255;

    /// Lays `over` on top of this, key by key.
    pub fn overlay(&mut self, over: &Meta) {
        if over.unit.is_some() {
            self.unit.clone_from(&over.unit);
        }
        self.tags.extend(over.tags.iter().map(|(key, value)| (key.clone(), value.clone())));
    }

    /// Without control characters, as a payload's unit and tags are kept.
    pub fn cleaned(&self) -> Meta {
        let clean = |text: &String| super::text::cleaned(text).into_owned();
        let tags = self.tags.iter().map(|(key, value)| (clean(key), clean(value))).collect();
        Meta { unit: self.unit.as_ref().map(clean), tags }
    }

    /// Its unit, and the key and value of each tag.
    fn texts(&self) -> impl Iterator<Item = &String> {
        let tags = self.tags.iter().flat_map(|(key, value)| [key, value]);
        self.unit.iter().chain(tags)
    }

    /// About what it takes on the heap.
    fn memory_bytes(&self) -> usize {
        const ALLOCATION_BYTES: usize = 24;
        // A map takes room for eleven entries at a time, and splits a node in half when it is full.
        const NODE_BYTES: usize = 560;
        let nodes = if self.tags.len() <= 11 { self.tags.len().min(1) } else { self.tags.len() / 6 + 2 };
        let text_bytes: usize = self.texts().map(|text| text.len() + ALLOCATION_BYTES).sum();
        size_of::<Meta>() + ALLOCATION_BYTES + nodes * NODE_BYTES + text_bytes
    }

    pub fn check(&self) -> Result<(), MetaError> {
        let tags = Vec::from_iter(self.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        check_meta(self.unit.as_deref(), &tags)
    }
}

pub(super) fn check_meta(unit: Option<&str>, tags: &[(&str, &str)]) -> Result<(), MetaError> {
    if tags.len() > Meta::TAGS_MAX {
        return Err(MetaError::TooManyTags(tags.len()));
    }
    let check = |text: &str| {
        if text.len() > Meta::TEXT_BYTES_MAX || text.bytes().any(|byte| byte == 0) {
            return Err(MetaError::BadText(quote(text)));
        }
        Ok(())
    };
    unit.map_or(Ok(()), check)?;
    tags.iter().try_for_each(|(key, value)| check(key).and_then(|()| check(value)))
}

/// A row of the catalog. The two lower layers are kept so that a change to any layer can be worked out again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SensorInfo {
    pub id: SensorId,
    pub name: Arc<str>,
    /// What stands: the config over `declared` over `reported`.
    pub meta: Arc<Meta>,
    /// What `PUT` said.
    pub declared: Option<Arc<Meta>>,
    /// What payloads said.
    pub reported: Option<Arc<Meta>>,
    /// Whether it is computed from a waveform. Its unit is then its own, whatever pattern in the config matches it.
    pub feature: bool,
}

impl SensorInfo {
    /// Stands in for a sensor whose own row is gone, as `PREFIX/NUMBER`.
    pub fn placeholder(prefix: &str, id: SensorId) -> SensorInfo {
        let name = format!("{prefix}/{}", id.0).into();
        SensorInfo { id, name, meta: Arc::default(), declared: None, reported: None, feature: false }
    }

    fn layers(&self) -> impl Iterator<Item = &Arc<Meta>> {
        std::iter::once(&self.meta).chain(&self.declared).chain(&self.reported)
    }

    /// The same row, whose layers share their memory with equal ones, its own or a neighbour's.
    ///
    /// Sensors that are made one after the other mostly have the same tags, or none.
    pub fn sharing_layers(self: Arc<SensorInfo>, neighbour: Option<&SensorInfo>) -> Arc<SensorInfo> {
        let shared = |layer: &Arc<Meta>| {
            let mut candidates = neighbour.into_iter().flat_map(SensorInfo::layers).chain(self.layers());
            candidates.find(|candidate| *candidate == layer).unwrap_or(layer).clone()
        };
        if self.layers().all(|layer| Arc::ptr_eq(layer, &shared(layer))) {
            return self;
        }
        Arc::new(SensorInfo {
            meta: shared(&self.meta),
            declared: self.declared.as_ref().map(shared),
            reported: self.reported.as_ref().map(shared),
            ..SensorInfo::clone(&self)
        })
    }

    /// About what its layers take in memory, beyond what they share with each other and with a neighbour's.
    pub fn layer_bytes(&self, neighbour: Option<&SensorInfo>) -> usize {
        let mut bytes = 0;
        for (index, layer) in self.layers().enumerate() {
            let mut counted = neighbour.into_iter().flat_map(SensorInfo::layers).chain(self.layers().take(index));
            if !counted.any(|other| Arc::ptr_eq(other, layer)) {
                bytes += layer.memory_bytes();
            }
        }
        bytes
    }

    /// About what its row takes in the tables.
    pub fn stored_bytes(&self) -> u64 {
        const FIXED_BYTES: usize = 64;
        // A layer that equals what stands is not stored again.
        let lower_layers = [&self.declared, &self.reported].into_iter().flatten();
        let stored_layers = lower_layers.filter(|layer| **layer != self.meta).chain([&self.meta]);
        let text_bytes: usize = stored_layers.flat_map(|layer| layer.texts()).map(|text| text.len() + 1).sum();
        (FIXED_BYTES + self.name.len() + text_bytes) as u64
    }
}
