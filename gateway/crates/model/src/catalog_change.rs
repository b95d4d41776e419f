//! What becomes of a deleted sensor later. Both changes are stored as definitions, so `events` shows them.

use serde::Deserialize;
use serde_json::json;

use super::{Definition, SensorId};

const REVIVAL: &str = "revival";
const PURGE: &str = "purge";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CatalogChange<'a> {
    /// The sensor of this name was sent a reading that is stored already. Its deletion hides its latest one no longer.
    Revival(&'a str),
    /// These deleted sensors give up their names and rows, to make room. Their numbers are not used again.
    Purge(Vec<SensorId>),
}

#[derive(Deserialize)]
struct PurgeBody {
    numbers: Vec<u32>,
}

impl CatalogChange<'_> {
    /// `None` for a definition of any other kind.
    pub fn read(definition: &Definition) -> Option<CatalogChange<'_>> {
        match definition.kind.as_str() {
            REVIVAL => Some(CatalogChange::Revival(&definition.name)),
            PURGE => {
                let body = PurgeBody::deserialize(definition.body.as_ref()?).ok()?;
                Some(CatalogChange::Purge(body.numbers.into_iter().map(SensorId).collect()))
            }
            _ => None,
        }
    }

    /// A revival has no body and every purge has the same name, so neither piles up among the definitions in force.
    pub fn to_definition(&self) -> Definition {
        match self {
            CatalogChange::Revival(name) => Definition { kind: REVIVAL.into(), name: (*name).into(), body: None },
            CatalogChange::Purge(sensors) => {
                let numbers = Vec::from_iter(sensors.iter().map(|id| id.0));
                Definition { kind: PURGE.into(), name: "sensors".into(), body: Some(json!({ "numbers": numbers })) }
            }
        }
    }
}
