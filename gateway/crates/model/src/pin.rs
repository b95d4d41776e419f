//! Stretches of waveform that outlive eviction.
//!
//! The deriver sets pins, as definitions of the kind `pin`, and the store honours them when it evicts a waveform
//! file. Both read them through [`PinDefinition`]. A range is named by its id, and a periodic pin `keep:PATTERN`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::settings::Period;
use super::{Definition, DefinitionError, DefinitionKind, Note, Pattern, Span, Time, WaveBlock};

// One range of one waveform. Its JSON is stored: add fields with a default, and rename none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pin {
    pub id: u64,
    pub sensor: String,
    pub from: Time,
    pub to: Time,
    /// The alert that made it, if no person did.
    pub alert: Option<u64>,
    #[serde(flatten)]
    pub note: Note,
}

/// The first `length` of each period of `every`, counted from 1970. It comes from a `keep` key in the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeriodicPin {
    pub sensor: Pattern,
    pub every: Period,
    #[serde(rename = "for")]
    pub length: Period,
}

/// What a definition of the kind `pin` sets.
#[derive(Clone, Debug, PartialEq)]
pub enum PinDefinition {
    Range(Pin),
    Periodic(PeriodicPin),
}

impl PeriodicPin {
    /// The name of its definition.
    pub fn name(&self) -> String {
        format!("keep:{}", self.sensor.0)
    }

    fn overlaps(&self, samples: Span) -> bool {
        let every = (self.every.0.as_nanos() as i64).max(1);
        let starts_inside = samples.min.0.rem_euclid(every) < self.length.0.as_nanos() as i64;
        let reaches_next_period = samples.min.0.div_euclid(every) < samples.max.0.div_euclid(every);
        starts_inside || reaches_next_period
    }
}

impl PinDefinition {
    /// The id of the range that a definition of this name sets or drops. `None` for a periodic pin.
    pub fn range_id(name: &str) -> Option<u64> {
        name.parse().ok()
    }

    /// `None` if the definition drops a pin.
    pub fn read(definition: &Definition) -> Result<Option<PinDefinition>, DefinitionError> {
        debug_assert_eq!(definition.kind, DefinitionKind::Pin);
        Ok(match PinDefinition::range_id(&definition.name) {
            Some(_) => definition.read()?.map(PinDefinition::Range),
            None => definition.read()?.map(PinDefinition::Periodic),
        })
    }

    /// Whether it covers any sample of that sensor's block.
    pub fn covers(&self, sensor: &str, block: &WaveBlock) -> bool {
        let last_instant = Time(block.end().0.saturating_sub(1));
        let samples = Span { min: block.time, max: last_instant.max(block.time) };
        match self {
            PinDefinition::Range(pin) => {
                Span::between(Some(pin.from), Some(pin.to)).overlaps(samples) && pin.sensor == sensor
            }
            PinDefinition::Periodic(pin) => pin.overlaps(samples) && pin.sensor.matches(sensor),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    const RANGE: &str = concat!(
        r#"{"kind":"pin","name":"7","body":{"alert":3,"by":null,"comment":null,"#,
        r#""from":"1970-01-01T00:00:03Z","id":7,"sensor":"v","to":"1970-01-01T00:00:05Z"}}"#
    );
    const PERIODIC: &str = r#"{"kind":"pin","name":"keep:v*","body":{"every":"4s","for":"1s","sensor":"v*"}}"#;

    fn read(stored: &str) -> Result<Option<PinDefinition>, DefinitionError> {
        PinDefinition::read(&serde_json::from_str(stored).unwrap())
    }

    /// Which of ten blocks, each a second long, it covers.
    fn covered_seconds(stored: &str, sensor: &str) -> Vec<i64> {
        let pin = read(stored).unwrap().unwrap();
        let block = |second| WaveBlock {
            offset: 1,
            time: Time::from_secs(second),
            claimed: None,
            counter: None,
            sample_rate_hz: 100.0,
            scale: 1.0,
            count: 100,
            hash: 0,
            location: Location::default(),
        };
        (0..10).filter(|second| pin.covers(sensor, &block(*second))).collect()
    }

    #[test]
    fn both_kinds_of_pin_keep_their_stored_bytes() {
        for stored in [RANGE, PERIODIC] {
            let definition = match read(stored).unwrap().unwrap() {
                PinDefinition::Range(pin) => Definition::set(DefinitionKind::Pin, pin.id.to_string(), pin),
                PinDefinition::Periodic(pin) => Definition::set(DefinitionKind::Pin, pin.name(), pin),
            };
            assert_eq!(serde_json::to_string(&definition).unwrap(), stored);
        }
    }

    #[test]
    fn a_pin_covers_its_times_on_its_sensors() {
        assert_eq!(covered_seconds(RANGE, "v"), [3, 4]);
        assert!(covered_seconds(RANGE, "v2").is_empty());
        assert_eq!(covered_seconds(PERIODIC, "v2"), [0, 4, 8]);
        assert!(covered_seconds(PERIODIC, "w").is_empty());
    }

    #[test]
    fn a_pin_that_cannot_be_read_says_why() {
        let error = read(&RANGE.replace("\"to\"", "\"till\"")).unwrap_err();
        assert_eq!(error.to_string(), r#"the stored pin "7" cannot be read: missing field `to`"#);
    }
}
