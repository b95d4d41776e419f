//! What becomes of a deleted sensor later. Both changes are stored as definitions, so `events` shows them.

use serde::{Deserialize, Serialize};

use super::{Definition, DefinitionError, DefinitionKind, SensorId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CatalogChange<'a> {
    /// The sensor of this name was sent a reading that is stored already. Its deletion hides its latest one no longer.
    Revival(&'a str),
    /// These deleted sensors give up their names and rows, to make room. Their numbers are not used again.
    Purge(Vec<SensorId>),
}

#[derive(Serialize, Deserialize)]
struct PurgeBody {
    numbers: Vec<u32>,
}

impl CatalogChange<'_> {
    /// `None` for a definition of any other kind.
    pub fn read(definition: &Definition) -> Result<Option<CatalogChange<'_>>, DefinitionError> {
        match definition.kind {
            DefinitionKind::Revival => Ok(Some(CatalogChange::Revival(&definition.name))),
            DefinitionKind::Purge => {
                let Some(PurgeBody { numbers }) = definition.read()? else { return Ok(None) };
                Ok(Some(CatalogChange::Purge(numbers.into_iter().map(SensorId).collect())))
            }
            _ => Ok(None),
        }
    }

    /// A revival has no body and every purge has the same name, so neither piles up among the definitions in force.
    pub fn to_definition(&self) -> Definition {
        match self {
            CatalogChange::Revival(name) => Definition::dropped(DefinitionKind::Revival, *name),
            CatalogChange::Purge(sensors) => {
                let numbers = Vec::from_iter(sensors.iter().map(|id| id.0));
                Definition::set(DefinitionKind::Purge, "sensors", PurgeBody { numbers })
            }
        }
    }
}
