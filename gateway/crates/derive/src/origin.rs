//! Which source each sensor's readings come through.
//!
//! Two things follow from it: a gate is unknown while its source is down or gone, and a source that is down stands for
//! its sensors. Both must hold for a source that is dead at a start, so the source of such a sensor is stored.

use std::sync::Arc;

use millrace_model::{DefinitionKind, SensorId};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Deriver, Turn};
use crate::rules::RuleKind;

/// Beyond this many sensors, a restart forgets a sensor's source until its next reading.
const STORED_ORIGINS_MAX: usize = 20_000;

/// A hash of a source's key, so that a sensor can hold it without owning anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct SourceId(u64);

impl SourceId {
    /// Of a sender that cannot be said to be there or gone, or of one that is not known.
    pub const NONE: SourceId = SourceId(0);

    pub fn of(key: &str) -> SourceId {
        SourceId(xxh3_64(key.as_bytes()) | 1)
    }
}

/// Where the readings in hand come from.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// History and features, which say nothing of that.
    #[default]
    Unchanged,
    /// Requests, which have no connection to lose.
    Request,
    /// A client of the broker, by its key.
    Client(Arc<str>),
    /// A source that `source` rules watch, by its key.
    Configured(Arc<str>),
}

/// The body of a `source` definition, whose name is the sensor's.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredOrigin {
    pub source: String,
}

impl Deriver {
    /// For the readings that follow.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin_id = match &origin {
            Origin::Unchanged => None,
            Origin::Request => Some(SourceId::NONE),
            Origin::Client(key) | Origin::Configured(key) => Some(SourceId::of(key)),
        };
        self.origin = origin;
    }

    /// After a reading of a watched sensor.
    #[inline]
    pub(super) fn store_origin(&mut self, id: SensorId, turn: &mut Turn<'_>) {
        let origin = self.slots[id.index()].origin;
        if self.sensors[id.index()].considered_origin != origin && self.origin_id == Some(origin) {
            self.store_new_origin(id, turn);
        }
    }

    #[cold]
    fn store_new_origin(&mut self, id: SensorId, turn: &mut Turn<'_>) {
        let sensor = &mut self.sensors[id.index()];
        sensor.considered_origin = self.slots[id.index()].origin;
        let Some(name) = sensor.info.as_ref().map(|info| info.name.clone()) else { return };
        let may_go_stale = sensor.watches.iter().any(|watch| watch.judge.rule.kind == RuleKind::Stale);
        let key = match &self.origin {
            Origin::Client(key) | Origin::Configured(key) if sensor.is_gate => Some(key.clone()),
            Origin::Configured(key) if may_go_stale && self.index.has_source_rules() => Some(key.clone()),
            _ => None,
        };
        let stored = self.ledger.origins.get(&*name).copied();
        match key {
            Some(key) if stored == Some(SourceId::of(&key)) => {}
            Some(key) if stored.is_some() || self.ledger.origins.len() < STORED_ORIGINS_MAX => {
                self.ledger.define(DefinitionKind::Source, &name, StoredOrigin { source: key.to_string() }, turn);
            }
            _ => self.drop_origin(&name, turn),
        }
    }

    pub(super) fn drop_origin(&mut self, sensor: &str, turn: &mut Turn<'_>) {
        if self.ledger.origins.contains_key(sensor) {
            self.ledger.undefine(DefinitionKind::Source, sensor, turn);
        }
    }
}
