//! A sensor's name and number, and what is said of it: its unit, its tags, and what its readings mean.
//!
//! People know a sensor by its name, and the stream by its number. What is said of it comes in three layers, each over
//! the one before: what payloads report, what the API declares, and what the config says.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::settings::Period;
use super::{Offset, Reading, Reporting, SensorType, States, Tags, Text, quote};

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
    #[error("the description is longer than {max} bytes", max = Meta::DESCRIPTION_BYTES_MAX)]
    LongDescription,
    #[error("{0} states are more than the {max} that a sensor may have", max = States::COUNT_MAX)]
    TooManyStates(usize),
    #[error("the state {0} is not a whole number: write the value first, as in {{ 0 = \"stopped\" }}")]
    StateValue(String),
    #[error("the label of state {0} is empty or longer than 255 bytes")]
    StateLabel(i64),
    #[error("state {0} has two labels")]
    StateTwice(i64),
    #[error("{0} must be above zero")]
    Zero(&'static str),
    #[error("{0} is for numbers, and the sensor's type is text")]
    NotForText(&'static str),
}

pub(super) const NAME_BYTES_MAX: usize = 255;

#[inline]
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

/// A sensor's machine: its `machine` tag, else the part of its name before the first `/`, else its whole name.
pub fn machine_of<'a>(name: &'a str, tags: &'a Tags) -> &'a str {
    match tags.get("machine") {
        Some(machine) if !machine.is_empty() => machine,
        _ => name.split_once('/').map_or(name, |(first, _)| first),
    }
}

/// What is said of a sensor, as one party states it or as it stands in the end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Meta {
    pub unit: Option<String>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SensorType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The labels of whole values.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub states: Option<States>,
    /// As written out in the config or by `PUT`: it reports only changes, so its value holds until the next reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_change: Option<bool>,
    /// It is a counter that wraps to 0 after this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter_max: Option<u64>,
    /// It is silent once its reading is older than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub silent_after: Option<Period>,
    #[serde(skip)]
    pub reporting: Reporting,
    /// The unit that stands was set by `PUT` or the config, over one from a payload.
    #[serde(skip)]
    pub overrules_unit: bool,
}

impl Meta {
    pub const TAGS_MAX: usize = 32;
    /// For a unit, a tag's key and a tag's value.
    pub const TEXT_BYTES_MAX: usize = 255;
    pub const DESCRIPTION_BYTES_MAX: usize = 1024;

    pub fn new(unit: Option<String>, tags: Tags) -> Meta {
        Meta { unit, tags, ..Meta::default() }
    }

    pub fn is_text(&self) -> bool {
        self.kind.map_or(self.reporting.is_text, |kind| kind == SensorType::Text)
    }

    /// Whether it reports only changes, be that written out or said by its source.
    pub fn is_on_change(&self) -> bool {
        self.on_change.unwrap_or(self.reporting.on_change)
    }

    /// Lays `over` on top of this, key by key.
    pub fn overlay(&mut self, over: &Meta) {
        if over.unit.is_some() {
            self.unit.clone_from(&over.unit);
        }
        self.tags.extend(over.tags.iter().map(|(key, value)| (key.clone(), value.clone())));
        self.kind = over.kind.or(self.kind);
        self.description = over.description.clone().or(self.description.take());
        self.states = over.states.clone().or(self.states.take());
        self.on_change = over.on_change.or(self.on_change);
        self.counter_max = over.counter_max.or(self.counter_max);
        self.silent_after = over.silent_after.or(self.silent_after);
        if over.reporting != Reporting::UNKNOWN {
            self.reporting = over.reporting;
        }
    }

    /// Without control characters, as a payload's unit and tags are kept.
    pub fn cleaned(&self) -> Meta {
        let clean = |text: &String| super::text::cleaned(text).into_owned();
        let tags = self.tags.iter().map(|(key, value)| (clean(key), clean(value))).collect();
        Meta {
            unit: self.unit.as_ref().map(clean),
            tags,
            description: self.description.as_ref().map(clean),
            ..self.clone()
        }
    }

    /// Its unit and description, the key and value of each tag, and each state's label.
    fn texts(&self) -> impl Iterator<Item = &str> {
        let tags = self.tags.iter().flat_map(|(key, value)| [key, value]);
        let labels = self.states.iter().flat_map(|states| states.0.values()).map(|label| &**label);
        self.unit.iter().chain(&self.description).chain(tags).map(String::as_str).chain(labels)
    }

    /// About what it takes on the heap.
    fn memory_bytes(&self) -> usize {
        const ALLOCATION_BYTES: usize = 24;
        let tags_bytes = self.tags.len() * size_of::<(String, String)>() + ALLOCATION_BYTES;
        let text_bytes: usize = self.texts().map(|text| text.len() + ALLOCATION_BYTES).sum();
        size_of::<Meta>() + ALLOCATION_BYTES + tags_bytes + text_bytes
    }

    pub fn check(&self) -> Result<(), MetaError> {
        if self.description.as_ref().is_some_and(|text| text.len() > Meta::DESCRIPTION_BYTES_MAX) {
            return Err(MetaError::LongDescription);
        }
        if self.counter_max == Some(0) {
            return Err(MetaError::Zero("counter_max"));
        }
        if self.silent_after.is_some_and(|after| after.0.is_zero()) {
            return Err(MetaError::Zero("silent_after"));
        }
        for (key, is_set) in [("states", self.states.is_some()), ("counter_max", self.counter_max.is_some())] {
            if is_set && self.kind == Some(SensorType::Text) {
                return Err(MetaError::NotForText(key));
            }
        }
        check_meta(self.unit.as_deref(), &self.tags.pairs())
    }
}

#[inline]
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

/// Payloads began to give another unit at this offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitChange {
    pub offset: Offset,
    /// Of the readings below `offset`, back to the change before.
    pub before: Option<Text>,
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
    /// Oldest first. The fold works them out, so a sensor's event has none.
    pub unit_changes: Option<Arc<[UnitChange]>>,
}

impl SensorInfo {
    /// Readings from before so many changes of unit are shown without one.
    pub const UNIT_CHANGES_MAX: usize = 256;

    /// A sensor of which nothing has been said.
    pub fn new(id: SensorId, name: impl Into<Arc<str>>) -> SensorInfo {
        let name = name.into();
        SensorInfo {
            id,
            name,
            meta: Arc::default(),
            declared: None,
            reported: None,
            feature: false,
            unit_changes: None,
        }
    }

    pub fn machine(&self) -> &str {
        machine_of(&self.name, &self.meta.tags)
    }

    /// The label of a reading's value.
    #[inline]
    pub fn state(&self, reading: &Reading) -> Option<&Text> {
        self.meta.states.as_ref()?.label(reading.value()?)
    }

    /// The unit that payloads gave last.
    pub fn reported_unit(&self) -> Option<&str> {
        self.reported.as_ref()?.unit.as_deref()
    }

    /// The unit of the reading or waveform at `offset`: the one that `PUT` or the config set, or else the one it came with.
    #[inline]
    pub fn unit_at(&self, offset: Offset) -> Option<&str> {
        let unit = self.meta.unit.as_deref();
        let Some(changes) = &self.unit_changes else { return unit };
        if self.meta.overrules_unit || unit != self.reported_unit() {
            return unit;
        }
        let next_change = changes.get(changes.partition_point(|change| change.offset <= offset));
        next_change.map_or(unit, |change| change.before.as_deref())
    }

    /// Stands in for a sensor whose own row is gone, as `PREFIX/NUMBER`.
    pub fn placeholder(prefix: &str, id: SensorId) -> SensorInfo {
        SensorInfo::new(id, format!("{prefix}/{}", id.0))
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
